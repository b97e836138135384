//! Deleted topics, with their messages and acks, in every region.

use std::time::Duration;

use geminga_client::ErrorCode;
use geminga_client::admin::{Limit, Policies};
use geminga_integration::eventually;
use geminga_metadata::{MemoryStore, Reach};
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, held_in, numbered, sorted};

async fn values(instance: &Instance, region: &str, topic: &str) -> Vec<String> {
    let messages = instance.messages(region, topic).await;
    messages.iter().map(|message| message.value().unwrap().unwrap()).collect()
}

async fn has_topic(instance: &Instance, region: &str, topic: &str) {
    eventually("the topic was there", async || instance.admin(region).topic_config(topic).await.ok()).await;
}

async fn trash_comes_to_hold(instance: &Instance, region: &str, count: usize) {
    let admin = instance.admin(region);
    let holds = async || (admin.list_trash().await.unwrap().len() == count).then_some(());
    eventually(&format!("the trash of {region} held {count}"), holds).await;
}

async fn is_erased(instance: &Instance, region: &str) {
    let erased = async || instance.admin(region).cluster_status().await.ok().filter(|it| it.ledgers == 0);
    eventually(&format!("{region} had no ledgers"), erased).await;
}

fn kept_for(seconds: u64) -> Policies {
    let mut policies = Policies::default();
    policies.trash_ms = Some(Limit::Max(seconds * 1000));
    policies
}

#[tokio::test(start_paused = true)]
async fn a_topic_deleted_through_the_standby_is_restored_everywhere_with_its_acks_and_policies() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (old, new) = (numbered("old", 20), numbered("new", 5));
    instance.admin("us").create_topic(TOPIC, None, kept_for(3600)).await.unwrap();
    instance.send("us", &old).await;
    instance.ack("us", 20, |value| value != "old7").await;
    instance.level("us", "eu").await;

    instance.admin("eu").delete_topic(TOPIC).await.unwrap();
    sleep(Duration::from_secs(90)).await;
    instance.restart("us-0").await;
    let [trashed] = &instance.admin("us").list_trash().await.unwrap()[..] else {
        panic!("one is in the trash")
    };
    assert!(trashed.bytes > Some(0) && !trashed.heard_late, "{trashed:?}");
    assert_eq!(instance.admin("us").topic_config(TOPIC).await.unwrap_err().code(), ErrorCode::NOT_FOUND);

    instance.admin("us").restore_topic(TOPIC, None, None).await.unwrap();
    instance.send("eu", &new).await;
    for region in ["us", "eu"] {
        instance.expect(region, &[&old, &new]).await;
        assert_eq!(instance.unacked(region).await, sorted(new.iter().chain([&old[7]])), "in {region}");
        assert_eq!(instance.admin(region).topic_config(TOPIC).await.unwrap().policies, kept_for(3600));
        assert_eq!(instance.admin(region).list_trash().await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_cut_off_region_confirmed_to_a_deleted_topic_is_reported_and_restorable() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (old, meanwhile, new) = (numbered("old", 10), numbered("meanwhile", 100), numbered("new", 5));
    instance.send("us", &old).await;
    instance.level("us", "eu").await;
    instance.cut("us", "eu");
    instance.uplink("eu-0").set_reach(Reach::CutOff);
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    instance.send("us", &new).await;
    instance.send("eu", &meanwhile).await;

    instance.heal("us", "eu");
    instance.uplink("eu-0").set_reach(Reach::Connected);
    let eu = instance.admin("eu");
    let reported =
        eventually("it was reported", async || eu.geo_status(None).await.unwrap().trashed.pop()).await;
    assert_eq!(reported.topic, TOPIC.parse().unwrap());
    let warning =
        || instance.node("eu-0").problems().list().into_iter().find(|it| it.kind.name == "trash-heard-late");
    let warned = eventually("it was a problem", async || warning()).await;
    assert!(warned.message.contains(&format!("trash restore public/default/t --id {}", reported.id)));
    assert_eq!(instance.admin("us").geo_status(None).await.unwrap().trashed, []);

    eu.restore_topic(TOPIC, Some(&reported.id), Some("rescued")).await.unwrap();
    for region in ["us", "eu"] {
        instance.expect(region, &[&new]).await;
        let all = async || Some(values(&instance, region, "rescued").await).filter(|held| held.len() >= 110);
        assert_eq!(eventually("all was back", all).await, [&old[..], &meanwhile].concat());
    }
    assert_eq!(eu.geo_status(None).await.unwrap().trashed, []);
    eventually("the problem was over", async || warning().is_none().then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_erases_in_a_region_that_was_down() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("m", 10)).await;
    instance.level("us", "eu").await;
    instance.crash("eu-0").await;
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    instance.admin("us").purge_topic(TOPIC, None).await.unwrap();
    is_erased(&instance, "us").await;
    instance.boot("eu-0").await;
    is_erased(&instance, "eu").await;
    assert_eq!(instance.admin("eu").list_trash().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_purge_spares_what_a_cut_off_region_confirmed_after_the_deletion() {
    // It is purged at once by its trash time, while eu is cut off, or after eu has heard of the deletion.
    for (trash_s, is_purged_in_the_cut) in [(0, false), (3600, true), (3600, false)] {
        let instance = Instance::start(&["us", "eu"]).await;
        let (us, eu, meanwhile) = (instance.admin("us"), instance.admin("eu"), numbered("meanwhile", 10));
        us.create_topic(TOPIC, None, kept_for(trash_s)).await.unwrap();
        has_topic(&instance, "eu", TOPIC).await;
        instance.cut("us", "eu");
        instance.uplink("eu-0").set_reach(Reach::CutOff);
        us.delete_topic(TOPIC).await.unwrap();
        if is_purged_in_the_cut {
            us.purge_topic(TOPIC, None).await.unwrap();
        }
        sleep(Duration::from_secs(10)).await;
        instance.send("eu", &meanwhile).await;

        instance.heal("us", "eu");
        instance.uplink("eu-0").set_reach(Reach::Connected);
        trash_comes_to_hold(&instance, "eu", 1).await;
        if trash_s > 0 && !is_purged_in_the_cut {
            us.purge_topic(TOPIC, None).await.unwrap();
        }
        sleep(Duration::from_secs(90)).await;
        assert_eq!(eu.geo_status(None).await.unwrap().trashed.len(), 1);
        if trash_s == 0 {
            // Nor does a recovery of that region's store take it for purged.
            instance.store("eu-0").restore(&MemoryStore::new().snapshot());
            eu.recover_cluster(false).await.unwrap();
            sleep(Duration::from_secs(90)).await;
        }
        if is_purged_in_the_cut {
            eu.purge_topic(TOPIC, None).await.unwrap();
            is_erased(&instance, "eu").await;
        } else {
            eu.restore_topic(TOPIC, None, None).await.unwrap();
            has_topic(&instance, "us", TOPIC).await;
            instance.expect("us", &[&meanwhile]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_region_keeps_it_for_the_trash_time_and_fills_those_that_no_longer_do() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let sent = numbered("m", 10);
    instance.admin("us").create_topic(TOPIC, None, kept_for(300)).await.unwrap();
    instance.send("us", &sent).await;
    instance.ack("us", 10, |value| value != "m7").await;
    instance.unloaded().await;
    instance.crash("eu-0").await;
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    sleep(Duration::from_secs(295)).await;
    assert_eq!(instance.admin("us").list_trash().await.unwrap().len(), 1);
    is_erased(&instance, "us").await;

    instance.boot("eu-0").await;
    trash_comes_to_hold(&instance, "eu", 1).await;
    sleep(Duration::from_secs(200)).await;
    instance.admin("eu").restore_topic(TOPIC, None, None).await.unwrap();
    has_topic(&instance, "us", TOPIC).await;
    instance.expect("us", &[&sent]).await;
    instance.level("eu", "us").await;
    assert_eq!(instance.unacked("us").await, ["m7"]);
}

/// Publishes 10 MiB in 40 messages.
async fn fill(instance: &Instance, topic: &str) {
    let producer = instance.client("us").producer::<String>(topic).open().await.unwrap();
    let value = "x".repeat(256 << 10);
    for _ in 0..40 {
        producer.send(&value).await.unwrap().await.unwrap();
    }
    producer.close().await.unwrap();
}

/// It still takes messages: with its ballast of 2 MiB, this is just over its reserve.
fn nearly_fill_the_disk(instance: &Instance) {
    let disk = instance.disk("us");
    disk.set_capacity(disk.used_bytes() + (254 << 20));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_nearly_full_keeps_longest_what_was_confirmed_after_its_deletion() {
    let instance = Instance::start(&["us", "eu"]).await;
    let admin = instance.admin("us");
    for topic in ["late", "meant", "live"] {
        admin.create_topic(topic, None, held_in(&["us"])).await.unwrap();
    }
    has_topic(&instance, "eu", "late").await;
    fill(&instance, "meant").await;
    instance.uplink("us-0").set_reach(Reach::CutOff);
    instance.admin("eu").delete_topic("late").await.unwrap();
    fill(&instance, "late").await;
    fill(&instance, "live").await;
    sleep(Duration::from_secs(10)).await;
    instance.uplink("us-0").set_reach(Reach::Connected);
    trash_comes_to_hold(&instance, "us", 1).await;
    admin.delete_topic("meant").await.unwrap();
    sleep(Duration::from_secs(60)).await;

    nearly_fill_the_disk(&instance);
    trash_comes_to_hold(&instance, "us", 1).await;
    admin.restore_topic("late", None, None).await.unwrap();
    assert_eq!(values(&instance, "us", "late").await.len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_nearly_full_empties_the_trash_oldest_first_and_no_further() {
    let instance = Instance::start(&["us"]).await;
    let admin = instance.admin("us");
    for topic in ["b", "a", "live"] {
        fill(&instance, topic).await;
    }
    admin.delete_topic("b").await.unwrap();
    admin.delete_topic("a").await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(admin.list_trash().await.unwrap().len(), 2);

    nearly_fill_the_disk(&instance);
    trash_comes_to_hold(&instance, "us", 1).await;
    sleep(Duration::from_secs(120)).await;
    admin.restore_topic("a", None, None).await.unwrap();
    assert_eq!(values(&instance, "us", "a").await.len(), 40);
}

#[tokio::test(start_paused = true)]
async fn clients_of_a_topic_that_comes_back_under_another_name_do_not_follow_it() {
    let instance = Instance::start(&["us", "eu"]).await;
    let producer = instance.client("eu").producer::<String>(TOPIC).open().await.unwrap();
    producer.send("before").await.unwrap().await.unwrap();
    instance.uplink("eu-0").set_reach(Reach::CutOff);
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    instance.admin("us").restore_topic(TOPIC, None, Some("other")).await.unwrap();
    instance.uplink("eu-0").set_reach(Reach::Connected);
    has_topic(&instance, "eu", "other").await;
    assert_eq!(values(&instance, "eu", "other").await, ["before"]);
    assert!(async { producer.send("after").await?.await }.await.is_err());
}
