//! Regions that join, leave, are lost and come back, and topics that change meanwhile.

use std::time::Duration;

use geminga_client::ErrorCode;
use geminga_client::admin::{Limit, LinkState, Policies};
use geminga_integration::eventually;
use geminga_metadata::Reach;
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, held_in, numbered, sorted};

#[tokio::test(start_paused = true)]
async fn a_region_that_joins_late_gets_what_is_kept_and_the_rest_is_a_recorded_gap() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (admin, mut brief) = (instance.admin("us"), Policies::default());
    brief.retention_ms = Some(Limit::Max(300_000));
    admin.create_topic(TOPIC, None, brief).await.unwrap();
    instance.send("us", &numbered("gone", 7)).await;
    sleep(Duration::from_secs(320)).await;
    let (us, eu) = (numbered("us", 20), numbered("eu", 20));
    futures::join!(instance.send("us", &us), instance.send("eu", &eu));
    instance.unloaded().await;

    instance.boot("ap-0").await;
    admin.update_namespace("public/default", held_in(&["us", "eu", "ap"])).await.unwrap();
    instance.expect("ap", &[&us, &eu]).await;
    let gaps = admin.geo_status(None).await.unwrap().gaps;
    let [gap] = &gaps[..] else { panic!("{gaps:?}") };
    assert!(
        gap.region.as_str() == "ap" && gap.first.ends_with("/0/0") && gap.last.ends_with("/0/6"),
        "{gap:?}"
    );
    assert_eq!(instance.admin("eu").geo_status(None).await.unwrap().gaps, []);

    admin.delete_topic(TOPIC).await.unwrap();
    assert_eq!(admin.geo_status(None).await.unwrap().gaps, []);
}

#[tokio::test(start_paused = true)]
async fn a_region_rebuilt_under_its_name_gets_its_history_and_acks_back_with_no_command() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    let (old, eu, new) = (numbered("old", 20), numbered("eu", 20), numbered("new", 20));
    futures::join!(instance.send("us", &old[..10]), instance.send("eu", &eu));
    instance.ack("us", 30, |value| value.starts_with("eu")).await;
    instance.unloaded().await;
    instance.cut("us", "ap");
    instance.send("us", &old[10..]).await;
    instance.level("us", "eu").await;
    instance.wipe("us").await;
    sleep(Duration::from_secs(60)).await;

    instance.heal("us", "ap");
    instance.boot("us-0").await;
    instance.send("us", &new).await;
    instance.unloaded().await;
    for region in ["us", "eu", "ap"] {
        instance.expect(region, &[&old, &eu, &new]).await;
        assert_eq!(instance.unacked(region).await, sorted(old.iter().chain(&new)), "in {region}");
        assert_eq!(instance.admin(region).geo_status(None).await.unwrap().gaps, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retired_regions_messages_that_reached_one_survivor_reach_all_and_it_can_return() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    let (us, eu) = (numbered("us", 30), numbered("eu", 10));
    instance.send("us", &us[..10]).await;
    instance.unloaded().await;
    instance.cut("us", "ap");
    instance.send("us", &us[10..20]).await;
    instance.level("us", "eu").await;
    instance.cut("us", "eu");
    instance.send("us", &us[20..]).await;
    instance.crash("us-0").await;
    instance.send("eu", &eu).await;

    instance.admin("ap").retire_region("us").await.unwrap();
    instance.unloaded().await;
    instance.expect("ap", &[&us[..20], &eu]).await;
    assert_eq!(instance.link("eu", "us").await.state, LinkState::Retired);

    ["eu", "ap"].iter().for_each(|region| instance.heal("us", region));
    instance.boot("us-0").await;
    let refused =
        async || instance.link("us", "eu").await.stuck.filter(|why| why.contains("region reinstate us"));
    eventually("the retired region was refused", refused).await;
    instance.expect("eu", &[&us[..20], &eu]).await;
    instance.admin("us").reinstate_region("us").await.unwrap();
    for region in ["us", "eu", "ap"] {
        instance.expect(region, &[&us, &eu]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_deleted_and_made_again_during_a_cut_takes_nothing_for_a_duplicate() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("old", 20)).await;
    instance.ack("us", 20, |_| true).await;
    instance.level("us", "eu").await;
    instance.cut("us", "eu");
    instance.send("eu", &numbered("stale", 5)).await;
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    let new = numbered("new", 5);
    instance.send("us", &new).await;
    instance.heal("us", "eu");
    instance.unloaded().await;
    instance.expect("us", &[&new]).await;
    assert_eq!(instance.unacked("eu").await, new);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_was_down_catches_up_with_new_partitions_and_a_deleted_topic_stays_deleted() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (admin, values) = (instance.admin("us"), numbered("m", 40));
    instance.ack("us", 0, |_| true).await;
    instance.cut("us", "eu");
    let doomed = instance.client("eu").producer::<String>("doomed").open().await.unwrap();
    doomed.send("unshipped").await.unwrap().await.unwrap();
    doomed.close().await.unwrap();
    instance.crash("eu-0").await;
    admin.delete_topic("doomed").await.unwrap();
    admin.update_topic(TOPIC, Some(4), Policies::default()).await.unwrap();
    instance.send("us", &values).await;
    instance.ack("us", 40, |value| value != "m7").await;

    instance.heal("us", "eu");
    instance.boot("eu-0").await;
    instance.unloaded().await;
    assert_eq!(sorted(&instance.read("eu").await), sorted(&values));
    assert_eq!(instance.unacked("eu").await, ["m7"]);
    for region in ["us", "eu"] {
        assert_eq!(
            instance.admin(region).topic_config("doomed").await.unwrap_err().code(),
            ErrorCode::NOT_FOUND
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_taken_off_a_topic_keeps_its_copy_until_the_topic_is_purged() {
    let instance = Instance::start(&["us", "eu", "ap"]).await;
    let (admin, before, after) = (instance.admin("us"), numbered("before", 10), numbered("after", 10));
    instance.send("eu", &before).await;
    instance.unloaded().await;
    admin.remove_region(TOPIC, "eu").await.unwrap();
    instance.send("us", &after).await;
    instance.unloaded().await;
    instance.expect("ap", &[&before, &after]).await;
    instance.expect("eu", &[&before]).await;

    admin.delete_topic(TOPIC).await.unwrap();
    admin.purge_topic(TOPIC, None).await.unwrap();
    let erased =
        async || instance.admin("eu").cluster_status().await.ok().filter(|status| status.ledgers == 0);
    eventually("the copy was erased", erased).await;
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_really_this_region_is_refused() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.wan.misroute("eu-0:7653", "us-0:7653");
    instance.restart("us-0").await;
    let values = numbered("m", 10);
    instance.send("us", &values).await;
    sleep(Duration::from_secs(30)).await;
    let link = instance.link("us", "eu").await;
    assert!(link.stuck.as_ref().is_some_and(|why| why.contains("this is region us, not eu")), "{link:?}");
    assert_eq!((link.lag.messages, instance.read("us").await), (10, values));
}

#[tokio::test(start_paused = true)]
async fn without_the_global_store_all_goes_on_and_a_topic_made_meanwhile_waits_in_plain_sight() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.unloaded().await;
    instance.reach_global(Reach::CutOff);
    instance.send("us", &values[5..]).await;
    instance.ack("eu", 10, |value| value != "m7").await;
    instance.level("eu", "us").await;
    assert_eq!(instance.unacked("us").await, ["m7"]);

    let producer = instance.client("us").producer::<String>("new").open().await.unwrap();
    producer.send("first").await.unwrap().await.unwrap();
    let link = instance.link("us", "eu").await;
    assert!(
        link.lag.messages == 1 && link.stuck.as_ref().is_some_and(|why| why.contains("global store")),
        "{link:?}"
    );
    instance.reach_global(Reach::Connected);
    instance.level("us", "eu").await;
    assert_eq!(instance.messages("eu", "new").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_was_retired_or_off_a_queue_gets_the_acks_made_meanwhile() {
    for is_retired in [true, false] {
        let (mut instance, values) = (Instance::start(&["us", "eu"]).await, numbered("m", 10));
        let (admin, mut queue) = (instance.admin("us"), Policies::default());
        queue.retention_ms = Some(Limit::Max(0));
        admin.create_topic(TOPIC, None, queue).await.unwrap();
        instance.ack("us", 0, |_| true).await;
        instance.level("us", "eu").await;
        instance.send("us", &values).await;
        instance.unloaded().await;
        match is_retired {
            true => admin.retire_region("eu").await.unwrap(),
            false => admin.remove_region(TOPIC, "eu").await.unwrap(),
        }
        instance.ack("us", 10, |_| true).await;
        let is_empty = async || (admin.describe_partition(TOPIC, 0).await.unwrap().bytes == 0).then_some(());
        eventually("the queue was empty", is_empty).await;
        sleep(Duration::from_secs(30)).await;
        instance.restart("us-0").await;
        assert_eq!(instance.unacked("eu").await, values);

        let admin = instance.admin("us");
        match is_retired {
            true => admin.reinstate_region("eu").await.unwrap(),
            false => admin.update_topic(TOPIC, None, held_in(&["us", "eu"])).await.unwrap(),
        }
        let backlog = async || instance.admin("eu").describe_subscription(TOPIC, "s").await.unwrap().backlog;
        eventually("eu had the acks", async || (backlog().await == 0).then_some(())).await;
    }
}
