//! Kafka's DeleteRecords takes messages from every reader in every region, and is no gap.

use std::time::Duration;

use geminga_broker::{IdSet, Replicated};
use geminga_client::Position;
use geminga_client::admin::{Limit, Policies};
use geminga_integration::eventually;
use geminga_runtime::Credit;

use super::instance::{Instance, TOPIC, numbered};

impl Instance {
    async fn delete_below(&self, region: &str, offset: u64) {
        self.partition(region).await.delete_to(offset).await.unwrap();
    }

    /// Publishes the values as one batch.
    async fn send_together(&self, region: &str, values: &[String]) {
        let producer = self.client(region).producer::<String>(TOPIC).linger(Duration::from_secs(1));
        let producer = producer.open().await.unwrap();
        for value in values {
            drop(producer.message(value).send().await.unwrap());
        }
        producer.close().await.unwrap();
    }

    async fn send_to_us_alone(&self, value: &str) {
        let producer = self.client("us").producer::<String>(TOPIC).open().await.unwrap();
        drop(producer.message(value).regions(["us"]).send().await.unwrap());
        producer.close().await.unwrap();
    }

    async fn expect_start(&self, region: &str, offset: u64) {
        let is_there = async || (self.partition(region).await.range().start == offset).then_some(());
        eventually(&format!("{region} started at {offset}"), is_there).await;
    }

    async fn expect_no_gap(&self, region: &str) {
        let status = self.admin(region).geo_status(None).await.unwrap();
        assert!(status.gaps.is_empty(), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_that_lags_gets_none_of_what_was_deleted_meanwhile() {
    let (mut instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 30));
    instance.send("us", &all[..10]).await;
    instance.level("us", "eu").await;
    drop(instance.consumer("eu").await);
    instance.cut("us", "eu");
    instance.send("us", &all[10..20]).await;
    instance.send_together("us", &all[20..]).await;
    instance.delete_below("us", 25).await;
    assert_eq!(instance.read("us").await, all[25..]);
    assert_eq!(instance.unacked("us").await, all[25..]);

    instance.crash("us-0").await;
    instance.boot("us-0").await;
    instance.heal("us", "eu");
    instance.level("us", "eu").await;
    assert_eq!(instance.read("eu").await, all[25..]);
    assert_eq!(instance.unacked("eu").await, all[25..]);
    // It has the ten from before the cut, and the batch that the deletion ends in.
    assert_eq!(instance.partition("eu").await.range(), 15..20);
    instance.expect_no_gap("us").await;
    instance.expect_no_gap("eu").await;
    instance.unloaded().await;

    instance.wipe("eu").await;
    instance.boot("eu-0").await;
    instance.expect("eu", &[&all[25..]]).await;
    instance.level("us", "eu").await;
    instance.expect_no_gap("us").await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_in_a_standby_is_passed_on_and_frees_the_space() {
    let (instance, all) = (Instance::start(&["us", "eu", "ap"]).await, numbered("m", 10));
    instance.send("us", &all).await;
    instance.level("us", "eu").await;
    instance.level("us", "ap").await;
    instance.cut("eu", "ap");
    for below in [4, 10] {
        instance.delete_below("eu", below).await;
        instance.level("eu", "us").await;
        instance.level("us", "ap").await;
        for region in ["us", "eu", "ap"] {
            assert_eq!(instance.read(region).await, all[below as usize..], "in {region}");
        }
    }
    let bytes = async || instance.admin("ap").describe_partition(TOPIC, 0).await.unwrap().bytes;
    eventually("the space came back", async || (bytes().await == 0).then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_never_takes_a_message_that_its_region_had_not_seen() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (us, eu) = (numbered("us", 4), numbered("eu", 1));
    instance.send("us", &us[..2]).await;
    instance.level("us", "eu").await;
    instance.cut("us", "eu");
    instance.send("eu", &eu).await;
    instance.send("us", &us[2..]).await;
    instance.delete_below("us", 3).await;
    instance.heal("us", "eu");
    instance.level("us", "eu").await;
    instance.level("eu", "us").await;
    for region in ["us", "eu"] {
        instance.expect(region, &[&us[3..], &eu]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_what_had_expired_in_its_region_and_follows_once_that_has_gone() {
    let (instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 10));
    let mut brief = Policies::default();
    (brief.retention_ms, brief.ledger_age_ms) = (Some(Limit::Max(90_000)), Some(60_000));
    instance.admin("us").update_namespace("public/default", brief).await.unwrap();
    let client = instance.client("us");
    let holder = client.consumer::<String>(TOPIC, "only-us").replicated(false).start(Position::Earliest);
    holder.open().await.unwrap().close().await.unwrap();
    instance.send("us", &all[..5]).await;
    instance.level("us", "eu").await;
    tokio::time::sleep(Duration::from_secs(95)).await;
    instance.expect_start("eu", 5).await;

    instance.send("us", &all[5..]).await;
    instance.level("us", "eu").await;
    instance.delete_below("eu", 6).await;
    instance.level("eu", "us").await;
    assert_eq!(instance.read("us").await, all);

    let mut holder = client.consumer::<String>(TOPIC, "only-us").replicated(false).open().await.unwrap();
    for _ in 0..5 {
        holder.receive().await.unwrap().ack();
    }
    holder.close().await.unwrap();
    instance.expect_start("us", 6).await;
    for below in 7..=10 {
        instance.delete_below("eu", below).await;
        instance.level("eu", "us").await;
        assert_eq!(instance.read("us").await, all[below as usize..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_what_was_not_meant_for_its_region() {
    let (instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 3));
    instance.send_to_us_alone(&all[0]).await;
    instance.send("us", &all[1..]).await;
    instance.level("us", "eu").await;
    instance.delete_below("eu", 1).await;
    instance.level("eu", "us").await;
    assert_eq!(instance.read("us").await, all);
    assert_eq!(instance.read("eu").await, all[2..]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_ends_at_a_message_which_a_region_lacks_is_applied_there() {
    let (instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 10));
    instance.send("us", &all[..5]).await;
    instance.send_to_us_alone(&all[5]).await;
    instance.send("us", &all[6..]).await;
    instance.level("us", "eu").await;
    instance.delete_below("us", 5).await;
    instance.level("us", "eu").await;
    assert_eq!(instance.read("eu").await, all[6..]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_of_ids_that_were_never_sent_is_refused() {
    let (instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 4));
    instance.send("us", &all[..2]).await;
    instance.level("us", "eu").await;
    let (us, mut ids) = (instance.partition("us").await, IdSet::default());
    ids.insert_range(us.origin(), 0..100);
    assert!(us.merge_deleted("eu", ids).await.is_err());
    instance.send("us", &all[2..]).await;
    assert_eq!(instance.read("us").await, all);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_has_diverged_takes_no_deletion() {
    let (mut instance, all) = (Instance::start(&["us", "eu"]).await, numbered("m", 3));
    instance.send("us", &all[..2]).await;
    instance.level("us", "eu").await;
    // An attached producer keeps us under one origin.
    let _producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    // Now eu has a message that us does not remember writing, as after us was put back with its memory.
    let eu = instance.partition("eu").await;
    let mut entry = (*eu.entry(1, geminga_broker::Scope::Log).await.unwrap().unwrap()).clone();
    entry.envelope.origin_sequence = 100;
    eu.replicate(vec![Replicated { follows: 2, entry }], Credit::default()).await.unwrap();
    instance.restart("eu-0").await;
    instance.send("us", &all[2..]).await;
    let says_diverged = async |from, to| {
        format!("{:?}", instance.link(from, to).await).contains("under the same ids").then_some(())
    };
    eventually("us knew that it has diverged", async || says_diverged("us", "eu").await).await;

    instance.delete_below("eu", 2).await;
    eventually("eu was refused", async || says_diverged("eu", "us").await).await;
    assert_eq!(instance.read("us").await, all);
}
