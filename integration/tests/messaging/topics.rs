//! Policies, compaction, non-persistent topics and deletion.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use geminga_client::SubscriptionType::Exclusive;
use geminga_client::admin::BacklogAction;
use tokio::time::Instant;

use super::*;

fn disk_bytes(directory: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => disk_bytes(&entry.path()),
        found => found.map_or(0, |found| found.blocks() * 512),
    };
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(size).sum()
}

/// Publishes numbers that are padded to 64 KiB, each once the last is stored.
async fn bulk(rig: &Rig, numbers: Range<u64>) {
    let producer = rig.producer().await;
    for number in numbers {
        send(&producer, &format!("{number}{}", " ".repeat(64 << 10))).await.unwrap();
    }
}

async fn starts_at(rig: &Rig, offsets: Range<u64>) {
    eventually("the start moved", async || {
        offsets.contains(&rig.partition().await.start_offset).then_some(())
    })
    .await;
}

async fn ledgers(rig: &Rig) -> u64 {
    rig.admin.cluster_status().await.unwrap().ledgers
}

rule! {
    async fn a_topic_inherits_policies_and_may_override_them(rig) {
        rig.admin.create_tenant("acme", None, policies(|set| set.ttl_ms = Some(Limit::Max(60_000)))).await.unwrap();
        let shop = policies(|set| (set.auto_create, set.retention_ms) = (Some(false), Some(Limit::Max(1))));
        rig.admin.create_namespace("acme/shop", shop).await.unwrap();
        rig.admin.create_topic("acme/shop/t", None, policies(|set| set.retention_ms = Some(Limit::Unlimited))).await.unwrap();
        rig.fault().await;
        let effective = rig.admin.topic_config("acme/shop/t").await.unwrap().effective;
        assert_eq!((effective.ttl_ms, effective.retention_ms), (Limit::Max(60_000), Limit::Unlimited));
        assert_eq!(code(rig.client.producer::<String>("acme/shop/other").open().await), Some(ErrorCode::NOT_FOUND));
    }

    async fn retention_by_time_frees_the_disk(rig) {
        bulk(rig, 0..1000).await;
        assert!(disk_bytes(rig.region.directory()) > 64_000_000);
        rig.admin.update_topic("t", None, policies(|set| set.retention_ms = Some(Limit::Max(500)))).await.unwrap();
        rig.fault().await;
        eventually("the space came back", async || (disk_bytes(rig.region.directory()) < 32_000_000).then_some(())).await;
        rig.fault().await;
        rig.admin.update_topic("t", None, policies(|set| set.retention_ms = Some(Limit::Unlimited))).await.unwrap();
        assert!(matches!(send(&rig.producer().await, "next").await, Ok(Sent::Stored { offset: 1000, .. })));
        assert_eq!(rig.read().await, ["next"]);
    }

    async fn retention_by_size_keeps_the_newest_and_all_that_is_unacked(rig) {
        rig.create(1, |set| (set.retention_bytes, set.ledger_bytes) = (Some(Limit::Max(1 << 20)), Some(256 << 10))).await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        bulk(rig, 0..64).await;
        finish(&mut consumer, 20).await;
        rig.fault().await;
        starts_at(rig, 20..21).await;
        assert_eq!(finish(&mut consumer, 44).await, Vec::from_iter(20..64));
        starts_at(rig, 24..49).await;
    }

    async fn a_ledger_rolls_over_by_age(rig) {
        rig.create(1, |set| set.ledger_age_ms = Some(1000)).await;
        rig.fault().await;
        rig.batch(0..3).await;
        eventually("it was sealed", async || (!rig.partition().await.ledgers[0].open).then_some(())).await;
        assert_eq!(rig.read().await, ["0", "1", "2"]);
    }

    async fn a_queue_keeps_a_message_until_every_subscription_has_acked_it(rig) {
        rig.create(1, |set| set.retention_ms = Some(Limit::Max(0))).await;
        let mut slow = rig.client.consumer::<String>("t", "slow").open().await.unwrap();
        let mut fast = rig.consumer(Exclusive).open().await.unwrap();
        rig.batch(0..5).await;
        finish(&mut fast, 5).await;
        finish(&mut slow, 3).await;
        rig.fault().await;
        starts_at(rig, 3..4).await;
        assert_eq!(rig.read().await, ["3", "4"]);
        assert_eq!(finish(&mut slow, 2).await, [3, 4]);
        eventually("its ledger went", async || (rig.partition().await.bytes == 0).then_some(())).await;
    }

    async fn the_ttl_skips_what_stays_unacked(rig) {
        rig.create(1, |set| set.ttl_ms = Some(Limit::Max(500))).await;
        rig.admin.create_subscription("t", "s", Position::Earliest, false).await.unwrap();
        rig.singly(0..5).await;
        rig.fault().await;
        eventually("they expired", async || (rig.subscription().await.backlog == 0).then_some(())).await;
        rig.admin.update_topic("t", None, policies(|set| set.ttl_ms = Some(Limit::Unlimited))).await.unwrap();
        rig.batch(5..6).await;
        assert_eq!(finish(&mut rig.consumer(Exclusive).open().await.unwrap(), 1).await, [5]);
        assert_eq!(rig.read().await.len(), 6);
    }

    async fn the_ttl_of_a_delayed_message_counts_from_when_it_is_due(rig) {
        rig.create(1, |set| set.ttl_ms = Some(Limit::Max(500))).await;
        rig.admin.create_subscription("t", "s", Position::Earliest, false).await.unwrap();
        let producer = rig.producer().await;
        for delay_s in [86_400, 2, 0] {
            producer.message("0").deliver_after(Duration::from_secs(delay_s)).send().await.unwrap();
        }
        producer.close().await.unwrap();
        rig.fault().await;
        eventually("two expired", async || (rig.subscription().await.backlog <= 1).then_some(())).await;
        let left = rig.subscription().await;
        assert_eq!((left.backlog, left.delayed), (1, 1));
    }

    async fn a_full_backlog_refuses_producers_until_it_is_consumed(rig) {
        rig.create(1, |set| set.backlog_bytes = Some(Limit::Max(200 << 10))).await;
        rig.admin.create_subscription("t", "s", Position::Earliest, false).await.unwrap();
        bulk(rig, 0..4).await;
        rig.fault().await;
        let producer = rig.producer().await;
        assert_eq!(refusal(send(&producer, "4").await), ErrorCode::QUOTA_EXCEEDED);
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        finish(&mut consumer, 4).await;
        send(&producer, "5").await.unwrap();
        assert_eq!(finish(&mut consumer, 1).await, [5]);
    }

    async fn a_full_backlog_can_drop_its_oldest_instead(rig) {
        rig.create(1, |set| (set.backlog_bytes, set.backlog_action) = (Some(Limit::Max(200 << 10)), Some(BacklogAction::DropOldest))).await;
        rig.admin.create_subscription("t", "s", Position::Earliest, false).await.unwrap();
        bulk(rig, 0..10).await;
        rig.fault().await;
        eventually("the oldest went", async || (rig.subscription().await.backlog == 3).then_some(())).await;
        assert_eq!(finish(&mut rig.consumer(Exclusive).open().await.unwrap(), 3).await, [7, 8, 9]);
    }

    async fn rates_are_limited_and_nothing_is_lost_to_them(rig) {
        let limit = Some(Limit::Max(50));
        rig.create(1, |set| (set.publish_messages_per_s, set.dispatch_messages_per_s) = (limit, limit)).await;
        rig.fault().await;
        // A second's worth may go at once.
        let (start, least) = (Instant::now(), Duration::from_millis(950));
        rig.singly(0..100).await;
        assert!(start.elapsed() > least);
        let start = Instant::now();
        assert_eq!(finish(&mut rig.consumer(Exclusive).open().await.unwrap(), 100).await, Vec::from_iter(0..100));
        assert!(start.elapsed() > least);
    }

    async fn compaction_keeps_the_latest_of_each_key_under_its_offset(rig) {
        let producer = rig.client.producer::<String>("t").linger(Duration::from_secs(3600)).open().await.unwrap();
        for (key, value) in [("a", "0"), ("b", "1"), ("c", "2"), ("a", "3")] {
            producer.message(value).key(key).send().await.unwrap();
        }
        producer.send("4").await.unwrap();
        producer.flush().await.unwrap();
        rig.admin.compact_topic("t").await.unwrap();
        producer.null_message().key("b").send().await.unwrap();
        producer.message("6").key("d").send().await.unwrap();
        producer.flush().await.unwrap();
        rig.admin.compact_topic("t").await.unwrap();
        producer.message("7").key("c").send().await.unwrap();
        producer.close().await.unwrap();
        // The view outlives the log that it came from.
        rig.admin.update_topic("t", None, policies(|set| (set.retention_ms, set.compaction_bytes) = (Some(Limit::Max(0)), Some(Limit::Max(1 << 20))))).await.unwrap();
        starts_at(rig, 7..8).await;
        rig.fault().await;

        let mut consumer = rig.consumer(Exclusive).compacted(true).open().await.unwrap();
        let held = take(&mut consumer, 5).await;
        assert_eq!(held.iter().map(|message| (message.offset(), number(message))).collect::<Vec<_>>(), [2, 3, 4, 6, 7].map(|at| (at, at)));
        let table = rig.client.table::<String>("t").await.unwrap();
        assert_eq!(["a", "b", "c"].map(|key| table.get(key).unwrap()), [Some("3".into()), None, Some("7".into())]);
    }

    async fn a_view_takes_in_what_retention_is_about_to_remove(rig) {
        let producer = rig.producer().await;
        producer.message("0").key("a").send().await.unwrap();
        producer.message("1").key("b").send().await.unwrap();
        producer.flush().await.unwrap();
        rig.admin.compact_topic("t").await.unwrap();
        producer.null_message().key("a").send().await.unwrap();
        producer.message("3").key("b").send().await.unwrap();
        producer.close().await.unwrap();
        rig.admin.update_topic("t", None, policies(|set| set.retention_ms = Some(Limit::Max(0)))).await.unwrap();
        rig.fault().await;
        starts_at(rig, 4..5).await;
        let table = rig.client.table::<String>("t").await.unwrap();
        assert_eq!(["a", "b"].map(|key| table.get(key).unwrap()), [None, Some("3".into())]);
    }

    async fn a_consumer_of_the_view_gets_tombstones_that_a_later_compaction_removed(rig) {
        let producer = rig.client.producer::<String>("t").batch_messages(1).open().await.unwrap();
        producer.message("0").key("a").send().await.unwrap();
        producer.flush().await.unwrap();
        rig.admin.compact_topic("t").await.unwrap();
        rig.fault().await;
        let mut consumer = rig.consumer(Exclusive).compacted(true).unacked_max(1).open().await.unwrap();
        let first = next(&mut consumer).await;
        producer.null_message().key("a").send().await.unwrap();
        producer.message("2").key("b").send().await.unwrap();
        producer.close().await.unwrap();
        rig.admin.compact_topic("t").await.unwrap();
        first.ack();
        assert_eq!(next(&mut consumer).await.value().unwrap(), None);
    }

    async fn neither_a_delayed_message_nor_a_large_one_wedges_a_quota(rig) {
        rig.create(1, |set| set.backlog_bytes = Some(Limit::Max(1 << 20))).await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        let producer = rig.producer().await;
        producer.message("9").deliver_after(Duration::from_secs(86_400)).send().await.unwrap();
        for number in 0..40 {
            send(&producer, &format!("{number}{}", " ".repeat(64 << 10))).await.unwrap();
            assert_eq!(finish(&mut consumer, 1).await, [number]);
        }
        rig.fault().await;
        send(&producer, &format!("40{}", " ".repeat(12 << 20))).await.unwrap();
        assert_eq!(finish(&mut consumer, 1).await, [40]);
    }

    async fn compaction_starts_by_itself_at_its_threshold(rig) {
        rig.create(1, |set| set.compaction_bytes = Some(Limit::Max(1000))).await;
        let producer = rig.client.producer::<String>("t").linger(Duration::from_secs(3600)).open().await.unwrap();
        for value in 0..500 {
            producer.message(&value.to_string()).key("k").send().await.unwrap();
        }
        producer.close().await.unwrap();
        rig.fault().await;
        eventually("it was compacted", async || (rig.partition().await.compacted_to == Some(500)).then_some(())).await;
        let mut reader = rig.client.reader::<String>("t").compacted(true).open().await.unwrap();
        assert_eq!(reader.receive().await.unwrap().unwrap().offset(), 499);
    }

    async fn a_non_persistent_topic_serves_only_those_who_are_attached(rig) {
        let topic = "non-persistent://live";
        let producer = rig.client.producer::<String>(topic).open().await.unwrap();
        assert_eq!(send(&producer, "0").await.unwrap(), Sent::Accepted);
        let mut consumer = rig.client.consumer::<String>(topic, "s").start(Position::Earliest).open().await.unwrap();
        for value in [1, 2] {
            send(&producer, &value.to_string()).await.unwrap();
            assert_eq!(finish(&mut consumer, 1).await, [value]);
            rig.fault().await;
            eventually("the consumer is attached", async || {
                let subscriptions = rig.admin.describe_partition(topic, 0).await.unwrap().subscriptions;
                subscriptions.first().filter(|found| found.consumers.len() == 1).map(drop)
            })
            .await;
        }
        assert_eq!(ledgers(rig).await, 0);
    }

    async fn purging_a_deleted_topic_removes_its_ledgers_and_cursors(rig) {
        rig.create(8, |_| {}).await;
        rig.singly(0..16).await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        finish(&mut consumer, 16).await;
        assert_eq!(ledgers(rig).await, 16);
        rig.admin.delete_topic("t").await.unwrap();
        rig.fault().await;
        assert_eq!(code(within(consumer.receive()).await), Some(ErrorCode::NOT_FOUND));
        assert!(ledgers(rig).await >= 16);
        rig.admin.purge_topic("t", None).await.unwrap();
        eventually("its ledgers went", async || (ledgers(rig).await == 0).then_some(())).await;

        rig.batch(20..21).await;
        assert_eq!(rig.admin.list_subscriptions("t").await.unwrap(), []);
        assert_eq!(next(&mut rig.consumer(Exclusive).open().await.unwrap()).await.offset(), 0);
    }
}

#[tokio::test]
async fn a_crowded_broker_unloads_idle_partitions_early_and_keeps_those_in_use() {
    // This much memory is crowded by more than 20 partitions.
    let region = TestRegion::start_with(|config| {
        (config.memory_bytes, config.idle_timeout) = (2 << 20, Duration::from_secs(3600));
    })
    .await;
    let client = region.client().await;
    let rig = Rig { admin: client.admin(), client, region, kills: false };
    let in_use = rig.client.producer::<String>("used").open().await.unwrap();
    let loaded = || rig.region.node().tree().walk().into_iter().filter(|actor| actor.kind() == "partition");
    let used = loaded().next().unwrap();
    rig.create(40, |_| {}).await;
    rig.singly(0..40).await;
    eventually("the crowd is gone", async || (loaded().count() <= 20).then_some(())).await;
    assert!(loaded().any(|actor| actor == used));
    assert_eq!(rig.read().await.len(), 40);
    in_use.close().await.unwrap();
}

#[tokio::test]
async fn a_reader_that_waits_keeps_its_partition_loaded() {
    let region = TestRegion::start_with(|config| config.idle_timeout = Duration::from_secs(1)).await;
    let client = region.client().await;
    let loaded = || region.node().tree().walk().into_iter().filter(|actor| actor.kind() == "partition");
    client.producer::<String>("awaited").open().await.unwrap().close().await.unwrap();
    let mut reader = client.reader::<String>("awaited").follow(true).open().await.unwrap();
    let awaited = loaded().next().unwrap();
    let others_come_and_go = async {
        for topic in ["one", "two"] {
            client.producer::<String>(topic).open().await.unwrap().close().await.unwrap();
            eventually("it was unloaded", async || (loaded().count() <= 1).then_some(())).await;
        }
    };
    tokio::select! {
        received = reader.receive() => panic!("nothing was sent: {received:?}"),
        () = others_come_and_go => assert_eq!(loaded().collect::<Vec<_>>(), [awaited]),
    }
}

#[tokio::test]
async fn an_idle_partition_is_unloaded_and_wakes_for_its_retention() {
    let region = TestRegion::start_with(|config| config.idle_timeout = Duration::ZERO).await;
    let client = region.client().await;
    let rig = Rig { admin: client.admin(), client, region, kills: false };
    let is_loaded = || rig.region.node().tree().walk().iter().any(|actor| actor.kind() == "partition");
    rig.batch(0..3).await;
    eventually("it was unloaded", async || (!is_loaded()).then_some(())).await;
    assert_eq!(rig.read().await, ["0", "1", "2"]);
    eventually("it was unloaded again", async || (!is_loaded()).then_some(())).await;

    // The change wakes it, and it sleeps again until the ledger with the messages can go.
    rig.admin
        .update_topic("t", None, policies(|set| set.retention_ms = Some(Limit::Max(8000))))
        .await
        .unwrap();
    eventually("only its two empty ledgers are left", async || {
        (ledgers(&rig).await == 2 && !is_loaded()).then_some(())
    })
    .await;
    assert_eq!(rig.partition().await.start_offset, 3);
}
