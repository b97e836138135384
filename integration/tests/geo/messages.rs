//! What crosses, and that it crosses once whatever fails on the way.

use std::time::Duration;

use geminga_client::Compression;
use geminga_client::admin::Policies;
use geminga_integration::{eventually, within};
use tokio::time::{Instant, sleep};

use super::instance::{Instance, TOPIC, held_in, numbered};

#[tokio::test(start_paused = true)]
async fn three_regions_in_a_mesh_hold_each_message_once_and_then_go_idle() {
    let instance = Instance::start(&["us", "eu", "ap"]).await;
    let (us, eu, ap) = (numbered("us", 200), numbered("eu", 200), numbered("ap", 200));
    futures::join!(instance.send("us", &us), instance.send("eu", &eu), instance.send("ap", &ap));
    instance.unloaded().await;

    let sent = || instance.wan.way("us", "eu", |way| way.bytes);
    let before = sent();
    sleep(Duration::from_secs(100)).await;
    assert_eq!(
        (sent() - before) / 100,
        4 * 8 + 2 * 4 + 7,
        "an idle link carries one heartbeat a second on each connection, and the time every 5 s"
    );
    for region in ["us", "eu", "ap"] {
        instance.expect(region, &[&us, &eu, &ap]).await;
    }
    let ids = async |region| {
        let mut ids: Vec<_> =
            instance.messages(region, TOPIC).await.iter().map(|message| message.id()).collect();
        ids.sort();
        ids
    };
    assert_eq!(ids("us").await, ids("ap").await);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_kind_of_geo_actor_loses_and_repeats_nothing() {
    for kind in ["replicator", "link", "geo", "connection", "listener"] {
        let instance = Instance::start(&["us", "eu"]).await;
        instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(30));
        let (us, eu) = (numbered("us", 60), numbered("eu", 60));
        for (us, eu) in us.chunks(20).zip(eu.chunks(20)) {
            futures::join!(instance.send("us", us), instance.send("eu", eu));
            for host in ["us-0", "eu-0"] {
                let parts = instance.node(host).tree().children();
                let of_geo = parts.iter().filter(|part| part.kind() == "geo" || part.name() == "peer");
                let find =
                    async || of_geo.clone().flat_map(|part| part.walk()).find(|actor| actor.kind() == kind);
                eventually(&format!("there was a {kind}"), find).await.inject_panic();
            }
            sleep(Duration::from_millis(200)).await;
        }
        instance.unloaded().await;
        instance.expect("us", &[&us, &eu]).await;
        instance.expect("eu", &[&us, &eu]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn lost_replies_and_then_a_crash_on_either_side_cause_no_repeats() {
    for victim in ["us-0", "eu-0"] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        let values = numbered("m", 90);
        instance.send("us", &values[..30]).await;
        instance.expect("eu", &[&values[..30]]).await;
        instance.wan.way("eu", "us", |way| way.loses_replies = true);
        instance.send("us", &values[30..60]).await;
        instance.expect("eu", &[&values[..60]]).await;
        instance.restart(victim).await;
        instance.heal("us", "eu");
        instance.send("us", &values[60..]).await;
        instance.unloaded().await;
        instance.expect("eu", &[&values]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_ships_after_a_restart_though_no_client_opens_the_topic() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 50);
    instance.cut("us", "eu");
    instance.send("us", &values).await;
    instance.restart("us-0").await;
    sleep(Duration::from_secs(120)).await;
    instance.heal("us", "eu");
    instance.unloaded().await;
    instance.crash("us-0").await;
    assert_eq!(instance.read("eu").await, values);
}

#[tokio::test(start_paused = true)]
async fn shipping_follows_the_other_regions_partitions_from_broker_to_broker() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.admin("us").create_topic(TOPIC, Some(4), Policies::default()).await.unwrap();
    let mut values = numbered("m", 120);
    instance.send("us", &values[..40]).await;
    instance.boot("eu-1").await;
    instance.send("us", &values[40..80]).await;
    let moved = async || (instance.node("eu-1").broker().unwrap().serving().len() == 2).then_some(());
    eventually("the new broker had its share", moved).await;
    instance.crash("eu-1").await;
    instance.send("us", &values[80..]).await;
    instance.unloaded().await;
    let mut held = instance.read("eu").await;
    held.sort();
    values.sort();
    assert_eq!(held, values);
}

#[tokio::test(start_paused = true)]
async fn a_long_round_trip_is_paid_once_and_not_for_each_batch() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(75));
    instance.send("us", &numbered("first", 1)).await;
    instance.expect("eu", &[&numbered("first", 1)]).await;
    let start = Instant::now();
    instance.send("us", &vec!["x".repeat(256 << 10); 160]).await;
    let end = async || instance.admin("eu").describe_partition(TOPIC, 0).await.unwrap().end_offset;
    eventually("all 40 MiB arrived", async || (end().await == 161).then_some(())).await;
    assert!(start.elapsed() < Duration::from_millis(450), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn batched_compressed_chunked_and_delayed_messages_all_cross() {
    let instance = Instance::start(&["us", "eu"]).await;
    let producer =
        instance.client("us").producer::<String>(TOPIC).compression(Compression::Lz4).open().await.unwrap();
    let (small, large, start) = (numbered("m", 100), "y".repeat(11 << 20), Instant::now());
    producer.message("later").deliver_after(Duration::from_secs(30)).send().await.unwrap();
    for value in small.iter().chain([&large]) {
        drop(producer.message(value).key("k").header("h", "v").send().await.unwrap());
    }
    producer.close().await.unwrap();

    let consumer =
        instance.client("eu").consumer::<String>(TOPIC, "s").start(geminga_client::Position::Earliest);
    let mut consumer = consumer.open().await.unwrap();
    for value in small.iter().chain([&large]) {
        let message = within(consumer.receive()).await.unwrap();
        assert!(message.value().unwrap().as_ref() == Some(value));
        assert_eq!((message.key(), message.header("h")), (Some(&b"k"[..]), Some(&b"v"[..])));
    }
    assert_eq!(within(consumer.receive()).await.unwrap().value().unwrap().unwrap(), "later");
    assert!(start.elapsed() >= Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_topic_narrows_its_namespaces_regions_and_a_message_its_topics() {
    let instance = Instance::start(&["us", "eu", "ap", "sa"]).await;
    instance.admin("us").create_topic(TOPIC, None, held_in(&["us", "eu", "ap"])).await.unwrap();
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    for (value, regions) in [("a", "us"), ("b", "eu"), ("c", "ap,sa"), ("d", "eu,ap"), ("e", "us")] {
        producer.message(value).regions(regions.split(',')).send().await.unwrap();
    }
    producer.close().await.unwrap();
    instance.unloaded().await;
    for (region, held) in [("us", "abcde"), ("eu", "bd"), ("ap", "cd"), ("sa", "")] {
        assert_eq!(instance.read(region).await.concat(), held, "in {region}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_way_replication_ships_only_from_its_source() {
    let instance = Instance::start(&["us", "eu"]).await;
    let mut policies = Policies::default();
    policies.source_regions = held_in(&["us"]).regions;
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    let (us, eu) = (numbered("us", 10), numbered("eu", 10));
    futures::join!(instance.send("us", &us), instance.send("eu", &eu));
    instance.unloaded().await;
    instance.expect("us", &[&us]).await;
    instance.expect("eu", &[&us, &eu]).await;
}

#[tokio::test(start_paused = true)]
async fn a_chunked_message_does_not_expire_while_a_slow_link_holds_the_rest() {
    let (instance, mut policies) = (Instance::start(&["us", "eu"]).await, Policies::default());
    policies.chunk_expiry_ms = Some(2000);
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    instance.admin("us").limit_link("eu", Some(400 << 10)).await.unwrap();
    let (mut consumer, large, start) = (instance.consumer("eu").await, ["y".repeat(6 << 20)], Instant::now());
    instance.send("us", &large).await;
    assert!(within(consumer.receive()).await.unwrap().value().unwrap().as_ref() == large.first());
    assert!(start.elapsed() > Duration::from_secs(4), "{:?}", start.elapsed());
}
