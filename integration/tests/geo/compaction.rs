//! Compacted topics: in one region over time and restarts, and in several that must agree.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_client::admin::{Limit, PartitionInfo, Policies};
use geminga_client::{Consumer, ErrorCode, Message, Position};
use geminga_integration::{eventually, within};
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, held_in};

type Table = BTreeMap<String, String>;

/// The tests' times are multiples of this.
const TICK: Duration = Duration::from_secs(2);
const TICK_MS: u64 = TICK.as_millis() as u64;

/// Compacted as Kafka does it, or else beside a log that is kept for a tick. Tombstones stay for 20.
async fn create(instance: &Instance, is_in_place: bool, change: impl FnOnce(&mut Policies)) {
    let mut set = Policies::default();
    set.retention_ms = Some(Limit::Max(TICK_MS));
    set.ledger_age_ms = Some(TICK_MS);
    set.tombstone_retention_ms = Some(20 * TICK_MS);
    set.compaction_in_place = Some(is_in_place);
    set.compaction_dirty_percent = Some(0);
    set.compaction_bytes = (!is_in_place).then_some(Limit::Max(1));
    change(&mut set);
    instance.admin("us").create_topic(TOPIC, None, set).await.unwrap();
}

/// Each write is `key=value`, or a key alone to delete it, and has a batch of its own.
async fn write(instance: &Instance, region: &str, writes: &str) {
    let producer = instance.client(region).producer::<String>(TOPIC).batch_messages(1).open().await.unwrap();
    for write in writes.split_whitespace() {
        let message = match write.split_once('=') {
            Some((key, value)) => producer.message(value).key(key),
            None => producer.null_message().key(write),
        };
        drop(message.send().await.unwrap());
    }
    within(producer.close()).await.unwrap();
}

fn many(prefix: &str, count: usize, value: &str) -> String {
    (0..count).map(|number| format!("{prefix}{number}={value} ")).collect()
}

fn shown(message: &Message<String>) -> String {
    let key = String::from_utf8_lossy(message.key().unwrap()).into_owned();
    message.value().unwrap().map_or(key.clone(), |value| format!("{key}={value}"))
}

fn table(writes: &str) -> Table {
    let mut table = Table::new();
    for write in writes.split_whitespace() {
        match write.split_once('=') {
            Some((key, value)) => table.insert(key.into(), value.into()),
            None => table.remove(write),
        };
    }
    table
}

async fn read_from(
    instance: &Instance,
    region: &str,
    compacted: bool,
    start: Position,
) -> geminga_client::Result<String> {
    let reader = instance.client(region).reader::<String>(TOPIC).compacted(compacted).start(start);
    let (mut reader, mut writes) = (reader.open().await?, Vec::new());
    while let Some(message) = within(reader.receive()).await? {
        writes.push(shown(&message));
    }
    Ok(writes.join(" "))
}

async fn read(instance: &Instance, region: &str, compacted: bool) -> String {
    read_from(instance, region, compacted, Position::Earliest).await.unwrap()
}

async fn subscribe(instance: &Instance, region: &str) -> Consumer<String> {
    instance
        .client(region)
        .consumer(TOPIC, "s")
        .compacted(true)
        .start(Position::Earliest)
        .open()
        .await
        .unwrap()
}

/// What a compacted subscription delivers until nothing more comes.
async fn consume(instance: &Instance, region: &str, acks: bool) -> String {
    let (mut consumer, mut writes) = (subscribe(instance, region).await, Vec::new());
    while let Ok(message) = tokio::time::timeout(Duration::from_secs(3), consumer.receive()).await {
        let message = message.unwrap();
        writes.push(shown(&message));
        if acks {
            message.ack();
        }
    }
    consumer.close().await.unwrap();
    writes.join(" ")
}

async fn describe(instance: &Instance, region: &str) -> PartitionInfo {
    instance.admin(region).describe_partition(TOPIC, 0).await.unwrap()
}

async fn assert_no_gap(instance: &Instance, regions: &[&str]) {
    for region in regions {
        assert_eq!(instance.admin(region).geo_status(None).await.unwrap().gaps, [], "in {region}");
    }
}

#[tokio::test(start_paused = true)]
async fn k1_a_region_that_is_added_or_rebuilt_gets_keys_that_are_older_than_retention() {
    for (is_in_place, is_by_hand) in [(true, false), (false, false), (false, true)] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        create(&instance, is_in_place, |set| {
            set.compaction_bytes = set.compaction_bytes.filter(|_| !is_by_hand)
        })
        .await;
        let writes = [many("k", 200, "old"), many("k", 100, "new"), "k7 k199".into()].concat();
        write(&instance, "us", &writes).await;
        if is_by_hand {
            instance.admin("us").compact_topic(TOPIC).await.unwrap();
        }
        sleep(40 * TICK).await;

        instance.boot("ap-0").await;
        instance.admin("us").update_namespace("public/default", held_in(&["us", "eu", "ap"])).await.unwrap();
        instance.wipe("eu").await;
        sleep(2 * TICK).await;
        instance.boot("eu-0").await;
        sleep(40 * TICK).await;
        for region in ["us", "eu", "ap"] {
            let found = table(&read(&instance, region, true).await);
            assert!(found == table(&writes), "{region} has {} keys, {is_in_place} {is_by_hand}", found.len());
        }
        assert_no_gap(&instance, &["us", "eu", "ap"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn k2_the_later_of_two_crossing_writes_wins_in_both_regions_before_and_after_compaction() {
    for is_in_place in [true, false] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        create(&instance, is_in_place, |set| set.ledger_age_ms = None).await;
        write(&instance, "us", "count=100 gone=1").await;
        instance.level("us", "eu").await;
        instance.cut("us", "eu");
        write(&instance, "us", "count=105 gone=2 own=us").await;
        instance.crash("us-0").await;
        sleep(Duration::from_secs(1)).await;
        write(&instance, "eu", "count=1100 gone").await;
        instance.restart("eu-0").await;

        instance.heal("us", "eu");
        instance.boot("us-0").await;
        instance.level("us", "eu").await;
        instance.level("eu", "us").await;
        for region in ["us", "eu"] {
            let expected = table("count=1100 own=us");
            assert_eq!(table(&read(&instance, region, !is_in_place).await), expected, "in {region}");
            instance.admin(region).compact_topic(TOPIC).await.unwrap();
            instance.restart(&format!("{region}-0")).await;
            assert_eq!(table(&read(&instance, region, true).await), expected, "in {region}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn regions_that_write_the_same_keys_at_once_end_with_one_table() {
    let instance = Instance::start(&["us", "eu", "ap"]).await;
    create(&instance, true, |set| set.ledger_age_ms = None).await;
    let keep_writing = async |region: &str| {
        for round in 0..20 {
            write(&instance, region, &format!("{} k{round}", many("k", 30, &format!("{region}{round}"))))
                .await;
        }
    };
    futures::join!(keep_writing("us"), keep_writing("eu"), keep_writing("ap"));
    sleep(Duration::from_secs(5)).await;
    let in_us = table(&read(&instance, "us", false).await);
    assert!(in_us.len() >= 29);
    for region in ["eu", "ap"] {
        assert_eq!(table(&read(&instance, region, false).await), in_us, "in {region}");
    }
}

#[tokio::test(start_paused = true)]
async fn k3_a_subscription_that_resumes_gets_the_tombstone_whether_or_not_it_had_acked() {
    for (is_in_place, acks) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut instance = Instance::start(&["us"]).await;
        create(&instance, is_in_place, |_| {}).await;
        write(&instance, "us", "a=1 b=1").await;
        assert_eq!(consume(&instance, "us", acks).await, "a=1 b=1");
        write(&instance, "us", "a c=1").await;
        instance.admin("us").compact_topic(TOPIC).await.unwrap();
        sleep(40 * TICK).await;
        instance.restart("us-0").await;
        assert_eq!(consume(&instance, "us", true).await, if acks { "a c=1" } else { "b=1 a c=1" });
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_fails_over_before_its_first_ack_gets_the_tombstone() {
    for is_in_place in [true, false] {
        let instance = Instance::start(&["us", "eu"]).await;
        create(&instance, is_in_place, |_| {}).await;
        write(&instance, "us", "a=1 b=1").await;
        assert_eq!(consume(&instance, "us", false).await, "a=1 b=1");
        write(&instance, "us", "a c=1").await;
        instance.level("us", "eu").await;
        instance.admin("eu").compact_topic(TOPIC).await.unwrap();
        assert_eq!(consume(&instance, "eu", true).await, "b=1 a c=1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_resumes_gets_tombstones_while_they_are_kept_and_is_then_told() {
    for is_in_place in [true, false] {
        let mut instance = Instance::start(&["us"]).await;
        create(&instance, is_in_place, |_| {}).await;
        write(&instance, "us", "a=1 b=1 a c=1").await;
        sleep(8 * TICK).await;
        instance.restart("us-0").await;
        let resumed = async |offset| read_from(&instance, "us", true, Position::Offset(offset)).await;
        assert_eq!(resumed(1).await.unwrap(), "b=1 a c=1");
        assert_eq!(read(&instance, "us", true).await, "b=1 c=1");

        sleep(40 * TICK).await;
        let refusal = resumed(1).await.unwrap_err();
        assert!(
            refusal.code() == ErrorCode::INVALID && refusal.to_string().contains("tombstones"),
            "{refusal}"
        );
        assert_eq!(resumed(3).await.unwrap(), "c=1");
        assert_eq!(read(&instance, "us", true).await, "b=1 c=1");
    }
}

#[tokio::test(start_paused = true)]
async fn k4_the_space_returns_with_no_retention_and_offsets_and_ids_stay() {
    let mut instance = Instance::start(&["us"]).await;
    create(&instance, true, |set| set.compaction_dirty_percent = None).await;
    for round in 0..30 {
        write(&instance, "us", &many("k", 10, &format!("{round}{}", "x".repeat(100)))).await;
    }
    let places = |messages: &[Message<String>]| -> Vec<_> {
        messages.iter().map(|message| (message.offset(), message.id(), shown(message))).collect()
    };
    let (before, bytes) = (instance.messages("us", TOPIC).await, describe(&instance, "us").await.bytes);
    sleep(40 * TICK).await;
    instance.restart("us-0").await;
    assert_eq!(places(&instance.messages("us", TOPIC).await), places(&before[290..]));
    let after = describe(&instance, "us").await;
    assert!(after.bytes <= bytes / 25 && after.start_offset == 0, "{after:?}");
}

#[tokio::test(start_paused = true)]
async fn both_lags_hold_though_the_partition_is_idle_and_little_is_new() {
    let instance = Instance::start(&["us"]).await;
    create(&instance, true, |set| {
        set.ledger_age_ms = None;
        set.compaction_dirty_percent = Some(100);
        set.compaction_lag_min_ms = Some(10 * TICK_MS);
        set.compaction_lag_max_ms = Some(Limit::Max(30 * TICK_MS));
    })
    .await;
    write(&instance, "us", "a=1 secret=1").await;
    sleep(30 * TICK).await;
    write(&instance, "us", "secret").await;
    sleep(8 * TICK).await;
    instance.admin("us").compact_topic(TOPIC).await.unwrap();
    assert_eq!(read(&instance, "us", false).await, "a=1 secret=1 secret");
    sleep(22 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, "a=1 secret");
}

#[tokio::test(start_paused = true)]
async fn the_whole_log_stays_readable_for_its_retention_and_then_only_the_table_takes_room() {
    let instance = Instance::start(&["us"]).await;
    create(&instance, false, |set| set.retention_ms = Some(Limit::Max(15 * TICK_MS))).await;
    let writes = many("k", 5, "1").repeat(40);
    write(&instance, "us", &writes).await;
    sleep(8 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, writes.trim());
    assert_eq!(read(&instance, "us", true).await, many("k", 5, "1").trim());
    let bytes = describe(&instance, "us").await.bytes;

    sleep(20 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, "");
    assert_eq!(read(&instance, "us", true).await, many("k", 5, "1").trim());
    assert_eq!(describe(&instance, "us").await.bytes, bytes / 40);

    let mut in_place = Policies::default();
    in_place.compaction_in_place = Some(true);
    instance.admin("us").update_topic(TOPIC, None, in_place).await.unwrap();
    let has_begun = async || (describe(&instance, "us").await.start_offset == 0).then_some(());
    eventually("the log began with the table", has_begun).await;
    assert_eq!(read(&instance, "us", false).await, many("k", 5, "1").trim());
}

#[tokio::test(start_paused = true)]
async fn many_small_ledgers_become_few() {
    let instance = Instance::start(&["us"]).await;
    create(&instance, true, |_| {}).await;
    for number in 0..40 {
        write(&instance, "us", &format!("k{number}=1")).await;
        sleep(2 * TICK).await;
    }
    assert_eq!(read(&instance, "us", false).await, many("k", 40, "1").trim());
    assert!(describe(&instance, "us").await.ledgers.len() <= 17);
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_outlasts_an_older_write_that_a_cut_holds_back() {
    let instance = Instance::start(&["us", "eu"]).await;
    create(&instance, true, |_| {}).await;
    write(&instance, "us", "a=1").await;
    instance.level("us", "eu").await;
    instance.admin("eu").pause_link("us").await.unwrap();
    write(&instance, "eu", "k=old").await;
    sleep(2 * TICK).await;
    write(&instance, "us", "k").await;
    sleep(40 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, "a=1 k");

    instance.admin("eu").resume_link("us").await.unwrap();
    sleep(40 * TICK).await;
    for region in ["us", "eu"] {
        assert_eq!(read(&instance, region, false).await, "a=1", "in {region}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_restored_from_before_a_tombstone_that_has_expired_gives_the_key_up() {
    for is_in_place in [true, false] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        create(&instance, is_in_place, |_| {}).await;
        write(&instance, "us", "a=1 b=1").await;
        write(&instance, "eu", "c=1").await;
        sleep(8 * TICK).await;
        let backup = instance.back_up("eu");
        write(&instance, "us", "a c d=1").await;
        sleep(40 * TICK).await;

        instance.restore(&backup).await;
        sleep(8 * TICK).await;
        for region in ["us", "eu"] {
            assert_eq!(table(&read(&instance, region, true).await), table("b=1 d=1"), "in {region}");
        }
        assert_no_gap(&instance, &["us", "eu"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_are_compacted_away_between_acked_ones_leave_every_regions_backlog() {
    for compacted_regions in [&["us"][..], &["us", "eu"]] {
        let instance = Instance::start(&["us", "eu"]).await;
        create(&instance, true, |set| set.ledger_age_ms = None).await;
        let mut consumer = subscribe(&instance, "us").await;
        write(&instance, "us", "a=old b=1 c=old d=1 a=new c=new").await;
        for _ in 0..6 {
            let message = within(consumer.receive()).await.unwrap();
            if !shown(&message).ends_with("old") {
                message.ack();
            }
        }
        consumer.close().await.unwrap();
        instance.level("us", "eu").await;
        for region in compacted_regions {
            instance.admin(region).compact_topic(TOPIC).await.unwrap();
        }

        assert_eq!(consume(&instance, "us", true).await, "");
        instance.level("us", "eu").await;
        let backlog = instance.admin("eu").describe_subscription(TOPIC, "s").await.unwrap().backlog;
        assert_eq!(backlog, 0, "compacted in {compacted_regions:?}");
        assert_eq!(consume(&instance, "eu", true).await, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_fails_over_gets_no_value_that_it_had_passed_as_superseded() {
    let instance = Instance::start(&["us", "eu"]).await;
    create(&instance, false, |set| {
        set.compaction_bytes = None;
        set.retention_ms = None;
    })
    .await;
    write(&instance, "us", "a=1 b=1 a=2 b").await;
    instance.admin("us").compact_topic(TOPIC).await.unwrap();
    assert_eq!(consume(&instance, "us", true).await, "a=2 b");
    write(&instance, "us", "c=1").await;
    instance.level("us", "eu").await;
    assert_eq!(consume(&instance, "eu", true).await, "c=1");
}

#[tokio::test(start_paused = true)]
async fn a_value_that_was_overruled_stays_so_in_a_rebuilt_region_after_its_tombstone_has_expired() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    create(&instance, true, |set| set.compaction_dirty_percent = None).await;
    write(&instance, "us", &many("k", 20, "1")).await;
    instance.level("us", "eu").await;
    instance.admin("eu").pause_link("us").await.unwrap();
    write(&instance, "eu", "gone=old").await;
    sleep(TICK).await;
    write(&instance, "us", "gone").await;
    instance.admin("us").compact_topic(TOPIC).await.unwrap();
    instance.admin("eu").resume_link("us").await.unwrap();
    sleep(40 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, many("k", 20, "1").trim());

    instance.wipe("eu").await;
    sleep(2 * TICK).await;
    instance.boot("eu-0").await;
    sleep(20 * TICK).await;
    assert_eq!(read(&instance, "eu", false).await, many("k", 20, "1").trim());
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_waits_for_a_region_that_has_not_got_it_from_its_own() {
    let instance = Instance::start(&["us", "eu", "ap"]).await;
    create(&instance, true, |_| {}).await;
    write(&instance, "ap", "a=1 b=1").await;
    instance.level("ap", "eu").await;
    instance.cut("ap", "eu");
    write(&instance, "ap", "a b=2").await;
    sleep(40 * TICK).await;
    assert_eq!(read(&instance, "us", false).await, "a b=2");
    assert_eq!(read(&instance, "eu", false).await, "a=1 b=1");
}

#[tokio::test(start_paused = true)]
async fn a_read_to_the_present_end_misses_no_key_that_is_overwritten_and_compacted_meanwhile() {
    for compacted in [false, true] {
        let instance = Instance::start(&["us"]).await;
        create(&instance, true, |set| set.ledger_age_ms = None).await;
        // More than a reader fetches ahead.
        write(&instance, "us", &(many("large", 12, &"x".repeat(1 << 20)) + "k=old last=1")).await;
        let mut reader =
            instance.client("us").reader::<String>(TOPIC).compacted(compacted).open().await.unwrap();
        within(reader.receive()).await.unwrap();
        write(&instance, "us", "k=new").await;
        instance.admin("us").compact_topic(TOPIC).await.unwrap();
        let mut rest = Vec::new();
        while let Some(message) = within(reader.receive()).await.unwrap() {
            rest.push(shown(&message));
        }
        assert_eq!(rest[11..], ["last=1", "k=new"]);
    }
}
