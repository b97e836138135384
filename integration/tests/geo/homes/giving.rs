//! Giving a namespace a home.

use geminga_client::Position;
use geminga_client::admin::{HomeSettings, Limit, Policies};
use geminga_integration::{eventually, within};

use super::{NAMESPACE, at, await_home, expect_everywhere, start};
use crate::geo::instance::{Instance, TOPIC, held_in, numbered};

const BOTH: [&str; 2] = ["us", "eu"];

#[tokio::test(start_paused = true)]
async fn the_only_writer_becomes_the_home_under_its_clients_and_nothing_is_copied_twice() {
    let mut instance = Instance::start(&BOTH).await;
    let values = Vec::from_iter(numbered("m", 10).into_iter().map(|value| value.repeat(50_000)));
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    for value in &values[..9] {
        within(producer.message(value).send().await.unwrap()).await.unwrap();
    }
    instance.ack("us", 4, |_| true).await;
    instance.level("us", "eu").await;

    let shipped = instance.wan.way("us", "eu", |way| way.bytes);
    instance.admin("eu").set_home(NAMESPACE, at("us")).await.unwrap();
    await_home(&instance, "eu", "us", &BOTH).await;
    assert!(instance.wan.way("us", "eu", |way| way.bytes) - shipped < 100_000);
    within(producer.message(&values[9]).send().await.unwrap()).await.unwrap();
    expect_everywhere(&instance, &BOTH, &values).await;

    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;
    assert!(instance.unacked("eu").await == values[4..]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_began_late_is_made_again_at_the_homes_offsets() {
    let instance = Instance::start(&BOTH).await;
    let admin = instance.admin("us");
    admin.update_namespace(NAMESPACE, held_in(&["us"])).await.unwrap();
    let mut policies = Policies::default();
    policies.retention_ms = Some(Limit::Max(0));
    admin.create_topic(TOPIC, None, policies).await.unwrap();
    let values = numbered("m", 10);
    instance.ack("us", 0, |_| true).await;
    instance.send("us", &values[..5]).await;
    instance.ack("us", 5, |_| true).await;
    eventually("they had expired", async || instance.read("us").await.is_empty().then_some(())).await;
    instance.send("us", &values[5..]).await;
    admin.update_namespace(NAMESPACE, held_in(&BOTH)).await.unwrap();
    instance.expect("eu", &[&values[5..]]).await;
    assert_eq!(instance.messages("eu", TOPIC).await[0].offset(), 0);

    admin.set_home(NAMESPACE, at("us")).await.unwrap();
    await_home(&instance, "eu", "us", &BOTH).await;
    expect_everywhere(&instance, &BOTH, &values[5..]).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_refused_with_advice_while_another_region_has_something_of_its_own() {
    let mut instance = Instance::start(&BOTH).await;
    let refusal = async |instance: &Instance, home| {
        instance.admin("us").set_home(NAMESPACE, at(home)).await.unwrap_err().to_string()
    };
    instance.send("eu", &numbered("m", 1)).await;
    instance.unloaded().await;
    assert!(refusal(&instance, "us").await.contains("give it --home eu"));
    instance.admin("us").create_subscription(TOPIC, "own", Position::Earliest, false).await.unwrap();
    assert!(refusal(&instance, "eu").await.contains("own of topic public/default/t reads only in us"));
    instance.admin("us").delete_subscription(TOPIC, "own").await.unwrap();
    instance.admin("us").create_topic("near", None, held_in(&["us"])).await.unwrap();
    assert!(refusal(&instance, "eu").await.contains("has regions of its own"));
    instance.admin("us").delete_topic("near").await.unwrap();
    instance.crash("eu-0").await;
    assert!(refusal(&instance, "us").await.contains("eu has to say whether it has written"));
    assert_eq!(instance.admin("us").describe_namespace(NAMESPACE).await.unwrap().home, None);

    instance.boot("eu-0").await;
    instance.admin("us").set_home(NAMESPACE, at("eu")).await.unwrap();
    await_home(&instance, "us", "eu", &BOTH).await;
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_hold_are_refused_and_change_nothing() {
    let instance = start(&BOTH, HomeSettings::default()).await;
    let (admin, none) = (instance.admin("us"), HomeSettings::default);
    let before = super::status(&instance, "us").await;
    for (settings, advice) in [
        (at("eu"), "geminga geo switch"),
        (HomeSettings { sync_regions: Some(3), ..none() }, "is in 2 region(s)"),
        (HomeSettings { min_sync_regions: Some(0), ..none() }, "from 1 to --sync-regions"),
        (HomeSettings { failover_after_ms: Some(Limit::Max(10)), ..none() }, "at least 1s"),
    ] {
        let refusal = admin.set_home(NAMESPACE, settings).await.unwrap_err().to_string();
        assert!(refusal.contains(advice), "{refusal}");
    }
    assert_eq!(super::status(&instance, "us").await, before);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_deleted_and_made_again_has_no_home() {
    let instance = start(&BOTH, HomeSettings::default()).await;
    let admin = instance.admin("us");
    admin.delete_namespace(NAMESPACE).await.unwrap();
    admin.create_namespace(NAMESPACE, held_in(&BOTH)).await.unwrap();
    for region in BOTH {
        let has_none = async || {
            instance.admin(region).describe_namespace(NAMESPACE).await.ok()?.home.is_none().then_some(())
        };
        eventually("its home was over", has_none).await;
    }
    instance.send("eu", &numbered("m", 1)).await;
    assert_eq!(instance.messages("eu", TOPIC).await[0].origin().region.as_str(), "eu");
}
