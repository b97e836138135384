//! Regions that join an instance, and a global store that is restored or runs twice, with real messages.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_integration::eventually;
use geminga_metadata::MemoryStore;
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, held_in, numbered};
use crate::operating::advises;

fn retaining(time: Limit) -> Policies {
    let mut policies = Policies::default();
    policies.retention_ms = Some(time);
    policies
}

#[tokio::test(start_paused = true)]
async fn a_region_that_joins_keeps_its_history_whatever_the_instance_retains() {
    let mut instance = Instance::start(&["eu"]).await;
    let old = numbered("old", 100);
    instance.admin("eu").update_namespace("public/default", retaining(Limit::Max(60_000))).await.unwrap();
    instance.boot_with("us-0", None).await;
    instance.admin("us").update_tenant("public", retaining(Limit::Unlimited)).await.unwrap();
    instance.send("us", &old).await;
    sleep(Duration::from_secs(300)).await;

    instance.restart("us-0").await;
    instance.admin("us").update_namespace("public/default", held_in(&["us", "eu"])).await.unwrap();
    sleep(Duration::from_secs(300)).await;
    for region in ["us", "eu"] {
        instance.expect(region, &[&old]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_of_an_instance_starts_without_the_global_store_only_once_it_is_retired() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.crash("us-0").await;
    let refusal = instance.try_boot_with("us-0", None).await.unwrap_err().to_string();
    assert!(refusal.contains(advises("this broker has no global store")), "{refusal}");

    instance.boot("us-0").await;
    instance.admin("eu").retire_region("us").await.unwrap();
    let knows = async || {
        let problems = instance.admin("us").geo_status(None).await.unwrap().problems;
        problems.into_iter().find(|problem| problem.kind == "region-retired")
    };
    eventually("us knew that it is retired", knows).await;
    let refusal = instance.admin("us").retire_region("eu").await.unwrap_err().to_string();
    assert!(refusal.contains("is itself retired"), "{refusal}");
    instance.crash("us-0").await;
    instance.boot_with("us-0", None).await;
}

#[tokio::test(start_paused = true)]
async fn a_recovered_region_has_the_instances_topics_before_it_serves() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (admin, new) = (instance.admin("us"), numbered("new", 5));
    instance.send("us", &numbered("old", 5)).await;
    instance.unloaded().await;
    let backup = instance.store("us-0").snapshot();
    admin.delete_topic(TOPIC).await.unwrap();
    admin.purge_topic(TOPIC, None).await.unwrap();
    admin.create_topic(TOPIC, None, retaining(Limit::Unlimited)).await.unwrap();
    instance.restart("eu-0").await;

    instance.store("us-0").restore(&backup);
    assert!(admin.recover_cluster(false).await.unwrap().recovered);
    assert_eq!(admin.health().await.unwrap().cannot_store, None);
    instance.send("us", &new).await;
    sleep(Duration::from_secs(90)).await;
    for region in ["us", "eu"] {
        instance.expect(region, &[&new]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_from_when_a_name_was_deleted_erases_no_later_topic_of_that_name() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (first, second) = (numbered("first", 10), numbered("second", 10));
    instance.send("us", &numbered("deleted", 5)).await;
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
    let backup = instance.uplink("us-0").snapshot();
    instance.send("us", &first).await;
    instance.level("us", "eu").await;

    instance.uplink("us-0").restore(&backup);
    sleep(Duration::from_secs(60)).await;
    instance.send("eu", &second).await;
    for region in ["us", "eu"] {
        instance.expect(region, &[&first, &second]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn regions_on_two_copies_of_the_global_store_say_so_and_refuse_changes_until_they_share_one() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (before, during) = (numbered("before", 5), numbered("during", 5));
    instance.send("us", &before).await;
    let copy = MemoryStore::new();
    copy.restore(&instance.uplink("us-0").snapshot());
    instance.crash("eu-0").await;
    instance.boot_with("eu-0", Some(copy)).await;

    let is_apart = |instance: &Instance, host| {
        instance
            .node(host)
            .problems()
            .list()
            .iter()
            .any(|problem| problem.kind.name == advises("global-store-twice"))
    };
    for (region, host) in [("us", "us-0"), ("eu", "eu-0")] {
        eventually("it was noticed", async || is_apart(&instance, host).then_some(())).await;
        let refusal = instance.admin(region).delete_topic(TOPIC).await.unwrap_err().to_string();
        assert!(refusal.contains("different copies of the global store"), "{refusal}");
        let status = instance.admin(region).geo_status(None).await.unwrap();
        assert!(status.problems.iter().any(|problem| problem.kind == "global-store-twice"), "{status:?}");
    }
    instance.send("eu", &during).await;
    instance.expect("us", &[&before, &during]).await;

    instance.restart("eu-0").await;
    eventually("it was over", async || (!is_apart(&instance, "us-0")).then_some(())).await;
    instance.admin("us").delete_topic(TOPIC).await.unwrap();
}
