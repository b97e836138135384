//! Kafka's DeleteRecords takes messages from every reader in every region, and is no gap.

use std::time::Duration;

use geminga_integration::eventually;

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
