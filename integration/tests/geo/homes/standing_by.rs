//! A home and its standbys while all are up, and while a standby is not.

use std::time::Duration;

use geminga_client::admin::{HomeSettings, Limit, Policies};
use geminga_client::{Acks, ErrorCode, Position};
use geminga_integration::{eventually, within};
use geminga_metadata::Reach;
use tokio::time::{Instant, sleep, timeout};

use super::{NAMESPACE, await_home, expect_everywhere, start, status};
use crate::geo::instance::{TOPIC, held_in, numbered};

const REGIONS: [&str; 3] = ["us", "eu", "ap"];

#[tokio::test(start_paused = true)]
async fn a_client_of_any_region_writes_in_the_home_and_every_region_has_the_same_offsets() {
    let instance = start(&REGIONS, HomeSettings::default()).await;
    let values = numbered("m", 30);
    for (region, some) in REGIONS.iter().zip(values.chunks(10)) {
        instance.send(region, some).await;
    }
    expect_everywhere(&instance, &REGIONS, &values).await;
    assert!(
        instance.messages("ap", TOPIC).await.iter().all(|message| message.origin().region.as_str() == "us")
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_is_read_while_its_home_is_away() {
    let never = HomeSettings { failover_after_ms: Some(Limit::Unlimited), ..HomeSettings::default() };
    let mut instance = start(&["us", "eu"], never).await;
    let values = numbered("m", 5);
    instance.send("us", &values).await;
    instance.unloaded().await;
    instance.crash("us-0").await;
    sleep(Duration::from_secs(60)).await;
    instance.restart("eu-0").await;
    assert_eq!(instance.read("eu").await, values);
    let told = eventually("eu said why", async || status(&instance, "eu").await.unprotected).await;
    assert!(told.contains("us, does not answer"), "{told}");
}

#[tokio::test(start_paused = true)]
async fn a_publish_and_an_ack_each_take_one_round_trip() {
    let instance = start(&["us", "eu"], HomeSettings::default()).await;
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    let mut consumer = instance.consumer("us").await;
    instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(30));
    let round_trip = Duration::from_millis(60)..Duration::from_millis(75);
    for value in numbered("m", 5) {
        let began = Instant::now();
        producer.message(&value).send().await.unwrap().await.unwrap();
        assert!(round_trip.contains(&began.elapsed()), "{:?}", began.elapsed());
    }
    within(consumer.receive()).await.unwrap().ack();
    let began = Instant::now();
    consumer.close().await.unwrap();
    assert!(round_trip.contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_confirmed_or_shown_until_a_silent_standby_is_dropped_and_another_then_takes_its_place() {
    let instance = start(&REGIONS, HomeSettings::default()).await;
    let values = numbered("m", 2);
    instance.send("us", &values[..1]).await;
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    instance.cut("us", "eu");
    let mut sent = producer.message(&values[1]).send().await.unwrap();
    assert!(timeout(Duration::from_secs(3), &mut sent).await.is_err());
    for region in REGIONS {
        assert_eq!(instance.read(region).await, values[..1], "in {region}");
    }
    within(sent).await.unwrap();
    assert!(!status(&instance, "us").await.in_sync.contains(&"eu".parse().unwrap()));
    assert_eq!(await_home(&instance, "us", "us", &["us", "ap"]).await.term, 1);

    instance.heal("us", "eu");
    expect_everywhere(&instance, &REGIONS, &values).await;
}

#[tokio::test(start_paused = true)]
async fn a_home_that_is_alone_says_so_and_its_standby_catches_up_on_idle_partitions_too() {
    let mut instance = start(&["us", "eu"], HomeSettings::default()).await;
    let values = numbered("m", 20);
    instance.send("us", &values[..10]).await;
    instance.crash("eu-0").await;
    instance.send("us", &values[10..]).await;
    instance.ack("us", 15, |_| true).await;
    assert!(status(&instance, "us").await.unprotected.unwrap().contains("only us is in sync"));
    let problems = instance.node("us-0").problems().list();
    assert!(problems.iter().any(|problem| problem.kind.name == "home-unprotected"), "{problems:?}");
    instance.unloaded().await;

    instance.boot("eu-0").await;
    assert_eq!(await_home(&instance, "eu", "us", &["us", "eu"]).await.unprotected, None);
    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;
    assert_eq!(instance.read("eu").await, values);
    assert_eq!(instance.unacked("eu").await, values[15..]);
}

#[tokio::test(start_paused = true)]
async fn with_too_few_regions_in_sync_writes_are_refused_until_one_is_back() {
    let mut instance =
        start(&["us", "eu"], HomeSettings { min_sync_regions: Some(2), ..HomeSettings::default() }).await;
    let values = numbered("m", 2);
    instance.send("us", &values[..1]).await;
    let producer = instance
        .client("us")
        .producer::<String>(TOPIC)
        .send_timeout(Duration::from_secs(3))
        .open()
        .await
        .unwrap();
    instance.crash("eu-0").await;
    await_home(&instance, "us", "us", &["us"]).await;
    let refusal = within(producer.message("refused").send().await.unwrap()).await.unwrap_err();
    assert!(refusal.to_string().contains("too few regions"), "{refusal}");
    assert_eq!(instance.read("us").await, values[..1]);

    instance.restart("us-0").await;
    assert_eq!(instance.read("us").await, values[..1]);
    instance.boot("eu-0").await;
    instance.send("us", &values[1..]).await;
    expect_everywhere(&instance, &["us", "eu"], &values).await;
}

#[tokio::test(start_paused = true)]
async fn with_the_global_store_down_writes_go_on_and_nothing_changes() {
    let mut instance = start(&["us", "eu"], HomeSettings::default()).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.reach_global(Reach::CutOff);
    sleep(Duration::from_secs(120)).await;
    instance.send("eu", &values[5..]).await;
    instance.ack("eu", 3, |_| true).await;
    expect_everywhere(&instance, &["us", "eu"], &values).await;
    assert!(status(&instance, "eu").await.unprotected.unwrap().contains("global store"));
    let refusal = instance.client("us").producer::<String>("new").open().await.unwrap_err();
    assert!(refusal.to_string().contains("until the global store is back"), "{refusal}");
    instance.reach_global(Reach::Connected);
    sleep(Duration::from_secs(30)).await;
    assert_eq!(await_home(&instance, "eu", "us", &["us", "eu"]).await.term, 1);
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_made_and_deleted_through_a_standby_and_in_it() {
    let mut instance = start(&["us", "eu"], HomeSettings::default()).await;
    let admin = instance.admin("eu");
    admin.create_topic(TOPIC, Some(3), Policies::default()).await.unwrap();
    admin.create_subscription(TOPIC, "s", Position::Latest, false).await.unwrap();
    assert_eq!(admin.list_subscriptions(TOPIC).await.unwrap(), ["s".parse().unwrap()]);
    assert_eq!(admin.list_groups(NAMESPACE).await.unwrap(), []);
    admin.delete_subscription(TOPIC, "s").await.unwrap();
    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;
    assert_eq!(admin.list_subscriptions(TOPIC).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn retention_in_a_standby_follows_its_home() {
    let instance = start(&["us", "eu"], HomeSettings::default()).await;
    let mut policies = Policies::default();
    policies.retention_ms = Some(Limit::Max(1000));
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    let values = numbered("m", 10);
    instance.ack("us", 0, |_| true).await;
    instance.send("us", &values).await;
    sleep(Duration::from_secs(300)).await;
    assert_eq!(instance.read("eu").await, values);
    instance.ack("us", 10, |_| true).await;
    sleep(Duration::from_secs(300)).await;
    assert_eq!(instance.read("eu").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_in_the_namespace_can_choose_its_own_regions() {
    let instance = start(&REGIONS, HomeSettings::default()).await;
    let admin = instance.admin("us");
    let refusal = admin.create_topic(TOPIC, None, held_in(&["us"])).await.unwrap_err();
    assert!(refusal.to_string().contains("has a home"), "{refusal}");
    let refusal = admin.update_namespace(NAMESPACE, held_in(&["eu", "ap"])).await.unwrap_err();
    assert!(refusal.to_string().contains("keep it in --regions"), "{refusal}");

    let producer =
        instance.client("us").producer::<String>(TOPIC).acks(Acks::Regions(3)).open().await.unwrap();
    within(producer.message("all").send().await.unwrap()).await.unwrap();
    let refusal =
        within(producer.message("some").regions(["us", "eu"]).send().await.unwrap()).await.unwrap_err();
    assert_eq!(refusal.reason().code(), ErrorCode::INVALID, "{refusal}");

    admin.update_namespace(NAMESPACE, held_in(&["us", "ap"])).await.unwrap();
    await_home(&instance, "us", "us", &["us", "ap"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_cannot_be_shut_out_of_a_region_that_keeps_a_namespace_with_a_home() {
    let instance = start(&["us", "eu"], HomeSettings::default()).await;
    let admin = instance.admin("us");
    let refusal = admin.allow_regions("public", Some(&["eu"])).await.unwrap_err();
    assert!(refusal.to_string().contains("public/default has a home, and is kept in us"), "{refusal}");
    admin.allow_regions("public", Some(&["eu", "us"])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_rejoins_though_the_links_actor_failed_while_it_was_away() {
    let mut instance = start(&["us", "eu"], HomeSettings::default()).await;
    let values = numbered("m", 2);
    instance.crash("eu-0").await;
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    within(producer.message(&values[0]).send().await.unwrap()).await.unwrap();
    instance.node("us-0").tree().walk().iter().find(|actor| actor.kind() == "link").unwrap().inject_panic();
    instance.boot("eu-0").await;
    await_home(&instance, "us", "us", &["us", "eu"]).await;
    within(producer.message(&values[1]).send().await.unwrap()).await.unwrap();
    expect_everywhere(&instance, &["us", "eu"], &values).await;
}
