//! One region that is restored from a backup or a snapshot, with no word to anyone, or that runs twice.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_client::{Acks, Position, Sent};
use geminga_integration::{eventually, within};
use geminga_metadata::Reach;
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, numbered, sorted};

async fn assert_no_gap(instance: &Instance, regions: &[&str]) {
    for region in regions {
        assert_eq!(instance.admin(region).geo_status(None).await.unwrap().gaps, [], "in {region}");
    }
}

/// Publishes `values` under a name, numbered from `first`, and returns how many were stored.
async fn send_numbered(instance: &Instance, values: &[String], first: u64) -> usize {
    let producer = instance.client("us").producer::<String>(TOPIC).name("import").open().await.unwrap();
    let mut stored = 0;
    for (sequence, value) in (first..).zip(values) {
        let sent = producer.message(value).sequence(sequence).send().await.unwrap().await.unwrap();
        stored += usize::from(sent != Sent::Duplicate);
    }
    producer.close().await.unwrap();
    stored
}

#[tokio::test(start_paused = true)]
async fn a_region_rolled_back_while_the_other_is_away_ends_with_all_that_either_confirmed() {
    // More than were lost, and fewer.
    for count in [15, 5] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        let (old, new) = (numbered("old", 20), numbered("new", count));
        instance.send("us", &old[..10]).await;
        instance.ack("us", 0, |_| true).await;
        instance.unloaded().await;
        let backup = instance.back_up("us");
        instance.send("us", &old[10..]).await;
        instance.ack("eu", 20, |value| value != "old13").await;
        instance.unloaded().await;

        instance.crash("eu-0").await;
        instance.restore(&backup).await;
        assert_eq!(instance.read("us").await, old[..10]);
        instance.send("us", &new).await;
        instance.restart("us-0").await;
        instance.boot("eu-0").await;
        instance.unloaded().await;
        for region in ["us", "eu"] {
            instance.expect(region, &[&old, &new]).await;
            assert_eq!(instance.unacked(region).await, sorted(new.iter().chain([&old[13]])), "in {region}");
        }
        assert_no_gap(&instance, &["us", "eu"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_region_gets_back_what_it_lacks_though_no_client_uses_the_topic() {
    for writer in ["us", "eu"] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        let values = numbered("m", 10);
        instance.send(writer, &values[..5]).await;
        instance.unloaded().await;
        let backup = instance.back_up("us");
        instance.send(writer, &values[5..]).await;
        instance.unloaded().await;

        // The same backup serves twice, so the second time brings back an incarnation that eu has seen end.
        for _ in 0..2 {
            instance.restore(&backup).await;
            sleep(Duration::from_secs(30)).await;
            instance.crash("eu-0").await;
            assert_eq!(instance.read("us").await, values, "written in {writer}");
            instance.boot("eu-0").await;
            instance.unloaded().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_a_busy_region_is_made_good_when_the_other_returns_long_after() {
    // Only acks come after the snapshot, or messages too.
    for later in [0, 5] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        let values = numbered("m", 10 + later);
        instance.send("us", &values[..10]).await;
        instance.ack("us", 0, |_| true).await;
        instance.level("us", "eu").await;
        sleep(Duration::from_secs(2)).await;
        let backup = instance.back_up("us");
        instance.send("us", &values[10..]).await;
        instance.ack("us", values.len(), |value| value != "m3").await;
        instance.unloaded().await;

        instance.crash("eu-0").await;
        instance.restore(&backup).await;
        sleep(Duration::from_secs(120)).await;
        instance.boot("eu-0").await;
        sleep(Duration::from_secs(30)).await;
        instance.crash("eu-0").await;
        assert_eq!(instance.read("us").await, values);
        assert_eq!(instance.unacked("us").await, ["m3"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_region_passes_on_to_a_third_what_only_the_second_had() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    instance.cut("us", "ap");
    instance.send("us", &values[5..]).await;
    instance.level("us", "eu").await;
    instance.restore(&backup).await;
    instance.heal("us", "ap");
    instance.unloaded().await;
    for region in ["us", "eu", "ap"] {
        instance.expect(region, &[&values]).await;
    }
    assert_no_gap(&instance, &["us", "eu", "ap"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_restored_queue_does_not_deliver_again_what_was_acked_and_removed_since() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    create_queue(&instance).await;
    instance.send("us", &numbered("m", 10)).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    instance.ack("us", 10, |_| true).await;
    let is_empty = async || instance.admin("eu").describe_partition(TOPIC, 0).await.unwrap().bytes == 0;
    eventually("eu had removed them", async || is_empty().await.then_some(())).await;
    instance.unloaded().await;

    instance.restore(&backup).await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(instance.unacked("us").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_was_past_the_backup_misses_nothing_that_takes_its_offsets() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (old, new) = (numbered("old", 10), numbered("new", 10));
    instance.send("us", &old[..5]).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    instance.send("us", &old[5..]).await;
    let mut reader = instance.client("us").reader::<String>(TOPIC).follow(true).open().await.unwrap();
    let mut read = async |count| {
        let mut values = Vec::new();
        for _ in 0..count {
            values.push(within(reader.receive()).await.unwrap().unwrap().value().unwrap().unwrap());
        }
        values
    };
    assert_eq!(read(10).await, old);
    instance.level("us", "eu").await;

    instance.restore(&backup).await;
    instance.expect("us", &[&old]).await;
    instance.send("us", &new).await;
    assert_eq!(read(10).await, new);
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_a_lone_region_goes_back_though_nothing_tells_the_region_of_its_restore() {
    let mut instance = Instance::start(&["us"]).await;
    let (old, new) = (numbered("old", 10), numbered("new", 8));
    instance.send("us", &old[..5]).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    instance.send("us", &old[5..]).await;
    let mut reader = instance.client("us").reader::<String>(TOPIC).follow(true).open().await.unwrap();
    let mut next = async || within(reader.receive()).await.unwrap().unwrap().value().unwrap().unwrap();
    for value in &old {
        assert_eq!(next().await, *value);
    }

    instance.restore(&backup).await;
    instance.send("us", &new).await;
    for value in &new {
        assert_eq!(next().await, *value);
    }
}

#[tokio::test(start_paused = true)]
async fn acks_that_a_consumer_makes_after_a_restore_hide_no_new_message_at_their_offsets() {
    // The log grows past what was delivered, or does not.
    for count in [8, 2] {
        let mut instance = Instance::start(&["us"]).await;
        let (old, new) = (numbered("old", 10), numbered("new", count));
        instance.send("us", &old[..5]).await;
        instance.ack("us", 5, |_| true).await;
        instance.unloaded().await;
        let backup = instance.back_up("us");
        instance.send("us", &old[5..]).await;
        let app = instance.client_builder("us").network(instance.wan.host("app-0")).connect_lazily().unwrap();
        let mut consumer = app.consumer::<String>(TOPIC, "s").open().await.unwrap();
        let mut received = Vec::new();
        for _ in 5..10 {
            received.push(within(consumer.receive()).await.unwrap());
        }

        // The new messages are in place before the consumer can return.
        instance.cut("us", "app");
        instance.restore(&backup).await;
        instance.send("us", &new).await;
        received.iter().for_each(|message| message.ack());
        instance.heal("us", "app");
        for value in &new {
            assert_eq!(within(consumer.receive()).await.unwrap().value().unwrap().unwrap(), *value);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_does_not_say_that_a_restored_region_has_caught_up_before_it_has_asked() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    instance.send("us", &values[5..]).await;
    instance.unloaded().await;
    instance.admin("eu").pause_link("us").await.unwrap();
    instance.restore(&backup).await;
    sleep(Duration::from_secs(30)).await;
    assert!(instance.link("eu", "us").await.lag.messages >= 5);

    instance.admin("eu").resume_link("us").await.unwrap();
    instance.level("eu", "us").await;
    assert_eq!(instance.read("us").await, values);
}

#[tokio::test(start_paused = true)]
async fn a_compacted_reader_that_starts_in_the_view_gets_the_rest_of_it_when_the_log_is_gone() {
    let instance = Instance::start(&["us"]).await;
    let (admin, client, keys) = (instance.admin("us"), instance.client("us"), numbered("k", 10));
    let producer = client.producer::<String>(TOPIC).open().await.unwrap();
    for key in &keys {
        producer.message(key).key(key.as_str()).send().await.unwrap().await.unwrap();
    }
    admin.compact_topic(TOPIC).await.unwrap();
    let mut queue = Policies::default();
    queue.retention_ms = Some(Limit::Max(0));
    admin.update_topic(TOPIC, None, queue).await.unwrap();
    let is_gone =
        async || (admin.describe_partition(TOPIC, 0).await.unwrap().start_offset == 10).then_some(());
    eventually("the log was gone", is_gone).await;

    let reader = client.reader::<String>(TOPIC).compacted(true).start(Position::Offset(3));
    let (mut reader, mut read) = (reader.open().await.unwrap(), Vec::new());
    while let Some(message) = within(reader.receive()).await.unwrap() {
        read.push(message.value().unwrap().unwrap());
    }
    assert_eq!(read, keys[3..]);
}

#[tokio::test(start_paused = true)]
async fn messages_that_come_back_never_make_a_producers_new_ones_count_as_duplicates() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (old, new) = (numbered("old", 10), numbered("new", 3));
    send_numbered(&instance, &old[..5], 0).await;
    instance.unloaded().await;
    let backup = instance.back_up("us");
    send_numbered(&instance, &old[5..], 5).await;
    instance.unloaded().await;

    instance.cut("us", "eu");
    instance.restore(&backup).await;
    assert_eq!(send_numbered(&instance, &old[..5], 0).await, 0);
    assert_eq!(send_numbered(&instance, &new[..1], 5).await, 1);
    instance.heal("us", "eu");
    instance.expect("us", &[&old, &new[..1]]).await;
    instance.restart("us-0").await;
    assert_eq!(send_numbered(&instance, &new, 5).await, 2);
}

#[tokio::test(start_paused = true)]
async fn restarts_and_crashes_are_never_taken_for_a_restore() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let mut all = Vec::new();
    let slice = async |instance: &Instance| {
        instance.client("us").scan(TOPIC).await.unwrap().extent(0, false).await.unwrap().origin
    };
    instance.ack("us", 0, |_| true).await;
    let log = slice(&instance).await;
    for round in 0..6 {
        let (writer, restarted) = (["us", "eu"][round % 2], ["us-0", "eu-0"][round / 2 % 2]);
        all.push(numbered(&format!("r{round}-"), 3));
        instance.send(writer, &all[round]).await;
        instance.restart(restarted).await;
        if round % 3 == 0 {
            instance.unloaded().await;
        }
    }
    instance.unloaded().await;
    instance.expect("us", &all.iter().map(Vec::as_slice).collect::<Vec<_>>()).await;
    assert_eq!(slice(&instance).await, log);
}

async fn create_queue(instance: &Instance) {
    let mut queue = Policies::default();
    queue.retention_ms = Some(Limit::Max(0));
    instance.admin("us").create_topic(TOPIC, None, queue).await.unwrap();
    instance.ack("us", 0, |_| true).await;
}

/// Publishes in each of many starts of us, and acks all of it.
async fn use_up_origins(instance: &mut Instance, acked_in: &str) {
    for start in 0..30 {
        instance.send("us", &numbered(&format!("s{start}-"), 2)).await;
        instance.ack(acked_in, 2, |_| true).await;
        instance.unloaded().await;
        instance.restart("us-0").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_retired_region_that_returns_after_many_starts_does_not_bring_acked_messages_back() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    create_queue(&instance).await;
    instance.send("us", &numbered("old", 3)).await;
    instance.unloaded().await;
    instance.crash("eu-0").await;
    instance.admin("us").retire_region("eu").await.unwrap();
    instance.ack("us", 3, |_| true).await;
    use_up_origins(&mut instance, "us").await;

    instance.boot("eu-0").await;
    instance.admin("us").reinstate_region("eu").await.unwrap();
    instance.send("eu", &numbered("new", 1)).await;
    instance.level("eu", "us").await;
    assert_eq!(instance.unacked("us").await, ["new0"]);
}

#[tokio::test(start_paused = true)]
async fn the_origins_of_past_starts_are_forgotten_once_no_region_keeps_their_messages() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    create_queue(&instance).await;
    use_up_origins(&mut instance, "eu").await;
    for region in ["us", "eu"] {
        assert_eq!(instance.unacked(region).await, [""; 0]);
        let origins = instance.partition(region).await.extent().marks.len();
        assert!((16..=18).contains(&origins), "{region} remembers {origins} origins");
    }
    assert_no_gap(&instance, &["us", "eu"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_second_copy_that_starts_just_after_the_region_has_restarted_is_the_one_that_is_refused() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("m", 5)).await;
    instance.unloaded().await;
    instance.copy(&instance.back_up("us"), "copy");
    instance.cut("us", "copy");
    instance.restart("us-0").await;
    let refusal = instance.try_boot("copy-0").await.unwrap_err().to_string();
    assert!(refusal.contains("region us is already running at us-0"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_second_copy_of_a_running_region_is_refused_however_often_it_is_started() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values[..5]).await;
    instance.unloaded().await;
    instance.copy(&instance.back_up("us"), "copy");
    // Otherwise its storage node would find its twin first.
    instance.cut("us", "copy");
    for _ in 0..3 {
        let refusal = instance.try_boot("copy-0").await.unwrap_err().to_string();
        assert!(refusal.contains("region us is already running at us-0"), "{refusal}");
    }
    let producer =
        instance.client("us").producer::<String>(TOPIC).acks(Acks::Regions(2)).open().await.unwrap();
    for value in &values[5..] {
        within(producer.send(value).await.unwrap()).await.unwrap();
    }
    instance.expect("eu", &[&values]).await;

    // Once the first has stopped, the copy is a restore like any other.
    drop(producer);
    instance.crash("us-0").await;
    instance.boot("copy-0").await;
    instance.expect("copy", &[&values]).await;
}

#[tokio::test(start_paused = true)]
async fn two_copies_that_start_without_the_global_store_lose_nothing_and_one_stops_when_it_is_back() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (old, first, second) = (numbered("old", 5), numbered("first", 5), numbered("second", 5));
    instance.send("us", &old).await;
    instance.unloaded().await;
    instance.copy(&instance.back_up("us"), "copy");
    // Otherwise its storage node would find its twin first.
    instance.cut("us", "copy");
    instance.reach_global(Reach::CutOff);
    instance.boot("copy-0").await;
    for (site, values) in [("us", &first), ("copy", &second)] {
        let producer = instance.client(site).producer::<String>(TOPIC).acks(Acks::Regions(2));
        let producer = producer.open().await.unwrap();
        for value in values {
            within(producer.send(value).await.unwrap()).await.unwrap();
        }
    }
    instance.expect("eu", &[&old, &first, &second]).await;

    instance.reach_global(Reach::Connected);
    let failure = within(instance.node("copy-0").failed()).await.to_string();
    assert!(failure.contains("region us is already running"), "{failure}");
    instance.crash("copy-0").await;
    instance.expect("us", &[&old, &first, &second]).await;
}
