//! A region's metadata store comes back empty or older.

use std::ops::Range;
use std::process::Command;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, Server, Signal, eventually};
use serde_json::{Value, json};

use super::{advises, lines};

const LAYOUT: Layout = Layout { etcd: 1, brokers: 1, storage: 3, flags: "" };
const EMPTY: &str = "the metadata store is empty";
const OLDER: &str = "the metadata store is older than the region's data";

/// What a topic's messages are, so that none can pass for another topic's.
fn messages(topic: &str, numbers: Range<u32>) -> String {
    numbers.map(|number| format!("{topic} {number}\n")).collect()
}

fn fill(cluster: &Cluster, topic: &str, numbers: Range<u32>) {
    cluster.run(&format!("produce {topic} --batch-messages 50"), messages(topic, numbers)).ok();
}

#[track_caller]
fn assert_holds(cluster: &Cluster, topic: &str, numbers: Range<u32>) {
    assert_eq!(cluster.run(&format!("read {topic}"), "").ok(), messages(topic, numbers));
}

fn all_say(cluster: &Cluster, words: &str) {
    for node in cluster.brokers.iter().chain(&cluster.storage) {
        node.process().wait_for_stderr(words);
    }
}

async fn until_healthy(cluster: &Cluster) {
    eventually("the region is healthy", async || {
        (cluster.run("cluster health", "").code == Some(0)).then_some(())
    })
    .await;
}

fn outcomes(report: &Value) -> Vec<String> {
    let topics = report["topics"].as_array().unwrap().iter();
    topics
        .map(|it| format!("{} {}", it["outcome"].as_str().unwrap(), it["topic"].as_str().unwrap()))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_write_nothing_while_etcd_is_empty_and_go_on_with_every_topic_whole_when_the_real_one_returns()
{
    let mut cluster = Cluster::start(LAYOUT).await;
    let topics: Vec<_> = (0..20).map(|number| format!("old-{number}")).collect();
    topics.iter().for_each(|topic| fill(&cluster, topic, 0..10));

    let aside = tempfile::tempdir().unwrap();
    cluster.etcd.replace(&aside.path().join("real"), None).await;
    for topic in ["new-0", "new-1", "old-0"] {
        // A loaded partition may still take this, into the ledger that the real store knows.
        let published = cluster.run(&format!("produce {topic} --timeout 1s"), messages(topic, 10..11));
        assert!(topic == "old-0" || published.code == Some(1), "{published:?}");
    }
    all_say(&cluster, EMPTY);
    cluster.run("cluster health", "").fails(1, &[EMPTY, advises("geminga cluster recover")]);
    for _ in 0..2 {
        cluster.storage[0].spawn().wait_for_stderr(EMPTY);
    }

    cluster.etcd.bring_back(&aside.path().join("real")).await;
    until_healthy(&cluster).await;
    assert!(cluster.run("read old-0", "").ok().starts_with(&messages("old-0", 0..10)));
    for topic in &topics[1..] {
        fill(&cluster, topic, 10..20);
        assert_holds(&cluster, topic, 0..20);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_etcd_is_refused_until_it_is_recovered_and_then_every_topic_has_its_own_messages_and_acks() {
    let mut cluster = Cluster::start(LAYOUT).await;
    for command in [
        "tenant create acme",
        "namespace create acme/secret",
        "topic create orders --ledger-size 4KiB",
        "topic create brief --retention-time 1s",
    ] {
        cluster.run(command, "").ok();
    }
    fill(&cluster, "orders", 0..500);
    fill(&cluster, "reused", 0..10);
    fill(&cluster, "lengthened", 0..10);
    let backup = tempfile::tempdir().unwrap();
    let snapshot = backup.path().join("etcd.db");
    cluster.etcd.save(&snapshot);

    fill(&cluster, "orders", 500..2000);
    cluster.run("consume orders -s audit --from earliest --count 700", "").ok();
    cluster.run("topic update brief --retention-time 30d", "").ok();
    fill(&cluster, "brief", 0..10);
    let state_ledger = || {
        cluster.run("topic describe lengthened --json", "").json()["partition_details"][0]["state_ledger"]
            .clone()
    };
    let before = state_ledger();
    cluster.run("topic update lengthened --retention-time 30d", "").ok();
    eventually("a ledger had the new policy", async || {
        (state_ledger()["ledger"] != before["ledger"]).then_some(())
    })
    .await;
    cluster.run("topic delete reused", "").ok();
    fill(&cluster, "reused", 10..20);
    let secrets: Vec<_> = (0..10).map(|number| format!("acme/secret/s{number}")).collect();
    secrets.iter().for_each(|topic| fill(&cluster, topic, 0..10));
    let written = cluster.run("read orders --format json", "").ok();

    cluster.etcd.replace(&backup.path().join("lost"), Some(&snapshot)).await;
    cluster.run("produce early --timeout 1s", "never\n").fails(1, &[]);
    all_say(&cluster, OLDER);
    for _ in 0..2 {
        for node in cluster.brokers.iter_mut().chain(&mut cluster.storage[..2]) {
            node.spawn().wait_for_stderr(OLDER);
        }
    }
    let report = cluster.run("cluster recover --json", "").json();
    let mut expected = vec!["trashed public/default/reused".to_owned()];
    expected.extend(secrets.iter().map(|topic| format!("recreated {topic}")));
    expected.push("recreated public/default/reused".into());
    expected.extend(["brief", "lengthened"].map(|topic| format!("policies-raised public/default/{topic}")));
    assert_eq!(outcomes(&report), expected);
    assert_eq!(report["storage_nodes"].as_array().unwrap().len(), 3);

    until_healthy(&cluster).await;
    assert_eq!(cluster.run("cluster recover --json", "").json()["recovered"], false);
    let fresh: Vec<_> = (0..15).map(|number| format!("new-{number}")).collect();
    fresh.iter().for_each(|topic| fill(&cluster, topic, 0..10));
    for topic in fresh.iter().chain(&secrets).map(String::as_str).chain(["brief", "lengthened"]) {
        assert_holds(&cluster, topic, 0..10);
    }
    assert_holds(&cluster, "reused", 10..20);
    assert_eq!(cluster.run("read orders --format json", "").ok(), written);
    fill(&cluster, "orders", 2000..2100);
    assert_eq!(cluster.run("consume orders -s audit --count 1400", "").ok(), messages("orders", 700..2100));
    cluster.run("trash restore reused --as second", "").ok();
    assert_eq!(cluster.run("read second", "").ok(), messages("reused", 0..10));

    let again = cluster.run("cluster recover --force --json", "").json();
    assert_eq!((&again["ledgers_put_back"], &again["topics"]), (&json!(0), &json!([])));
    assert_holds(&cluster, "orders", 0..2100);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_backup_at_all_the_topics_come_back_and_a_missing_storage_node_must_be_waived() {
    let mut cluster = Cluster::start(LAYOUT).await;
    for command in [
        "tenant create acme",
        "namespace create acme/shop",
        "topic create acme/shop/prices --ttl 30d --compaction-in-place true",
    ] {
        cluster.run(command, "").ok();
    }
    let prices = "acme/shop/prices";
    cluster.run(&format!("produce {prices} --key pear"), "1\n2\n3\n").ok();
    cluster.run(&format!("topic compact {prices}"), "").ok();
    fill(&cluster, "orders", 0..100);
    cluster.run("consume orders -s audit --from earliest --count 40", "").ok();

    cluster.brokers.iter_mut().chain(&mut cluster.storage).for_each(Server::kill);
    let aside = tempfile::tempdir().unwrap();
    cluster.etcd.replace(&aside.path().join("lost"), None).await;
    for node in &mut cluster.storage[..2] {
        node.spawn().wait_for_stderr(EMPTY);
    }
    // It has no disk, so it cannot know. The name that it gives away is taken back.
    cluster.brokers[0].restart();
    cluster.run("topic create orders", "").ok();

    cluster.run("cluster recover", "").fails(1, &[advises("the recovery lacks storage node"), "--force"]);
    advises("geminga cluster recover --force");
    let report = cluster.run("cluster recover --force --json", "").json();
    assert_eq!(outcomes(&report), ["recreated acme/shop/prices", "recreated public/default/orders"]);
    assert_eq!(report["absent_nodes"].as_array().unwrap().len(), 1);
    cluster.storage[2].restart();
    until_healthy(&cluster).await;

    fill(&cluster, "orders", 100..110);
    assert_eq!(cluster.run("consume orders -s audit --count 70", "").ok(), messages("orders", 40..110));
    assert_eq!(cluster.run(&format!("read {prices} --compacted"), "").ok(), "3\n");
    let described = cluster.run(&format!("topic describe {prices} --json"), "").json();
    assert_eq!(described["policies"]["ttl_ms"], 30 * 86_400_000_u64);
    cluster.status_when("every ledger has its copies", |status| status.under_replicated_ledgers == 0).await;
}

#[test]
fn a_single_node_recovers_an_older_and_a_lost_embedded_store() {
    let (mut server, backup) = (Server::start("serve --region us"), tempfile::tempdir().unwrap());
    let (store, copy) = (server.directory().join("metadata.redb"), backup.path().join("metadata.redb"));
    server.run("produce orders", lines(0..10)).ok();
    assert_eq!(server.stop(Signal::TERM).code, Some(0));
    std::fs::copy(&store, &copy).unwrap();
    server.restart();
    server.run("consume orders -s audit --from earliest --count 5", "").ok();

    for (round, refusal) in (1..).zip([OLDER, EMPTY]) {
        server.run("produce orders", lines(10 * round..10 * round + 10)).ok();
        server.kill();
        match refusal {
            OLDER => std::fs::copy(&copy, &store).map(drop).unwrap(),
            _ => std::fs::remove_file(&store).unwrap(),
        }
        for _ in 0..2 {
            server.spawn().wait_for_stderr(refusal);
        }
        assert!(server.run("cluster recover", "").ok().starts_with("region us is recovered"));
        server.process().wait_for_stdout(" is ready");
        assert_eq!(server.run("read orders", "").ok(), lines(0..10 * round + 10));
    }
    assert_eq!(server.run("consume orders -s audit --count 25", "").ok(), lines(5..30));
}

#[test]
fn a_single_node_whose_storage_directory_is_empty_does_not_start() {
    let mut server = Server::start("serve --region us");
    server.run("produce orders", lines(0..10)).ok();
    server.kill();
    let (storage, aside) = (server.directory().join("storage"), server.directory().join("aside"));
    std::fs::rename(&storage, &aside).unwrap();
    std::fs::create_dir_all(storage.join("lost+found")).unwrap();
    Process::run(&mut server.command(), "").fails(1, &["is missing or empty"]);

    std::fs::remove_dir_all(&storage).unwrap();
    std::fs::rename(&aside, &storage).unwrap();
    server.restart();
    assert_eq!(server.run("read orders", "").ok(), lines(0..10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_region_of_several_that_loses_its_store_takes_the_instances_settings_and_replicates_again() {
    let global = geminga_metadata::testing::Etcd::start(1).await;
    let start =
        |region| Server::start(&format!("serve --region {region} --global-etcd {}", global.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    us.run("namespace update public/default --regions us,eu", "").ok();
    us.run("role grant reader public/default --rights consume", "").ok();
    us.run("topic create orders --retention-time 1h", "").ok();
    us.run("produce orders --acks regions:2", lines(0..10)).ok();
    let settings = |server: &Server| {
        let topic = server.run("topic describe orders --json", "").json();
        (topic["policies"].clone(), server.run("role list public/default --json", "").json())
    };
    let before = settings(&eu);

    us.kill();
    std::fs::remove_file(us.directory().join("metadata.redb")).unwrap();
    us.spawn().wait_for_stderr(EMPTY);
    eu.run("produce orders", lines(10..20)).ok();
    us.run("cluster recover", "").ok();
    us.process().wait_for_stdout(" is ready");

    assert_eq!(us.run("consume orders -s audit --from earliest --count 20", "").ok(), lines(0..20));
    us.run("produce orders --acks regions:2", lines(20..30)).ok();
    assert_eq!(eu.run("read orders", "").ok(), lines(0..30));
    eventually("us has the instance's settings", async || (settings(&us) == before).then_some(())).await;
    assert_eq!(settings(&eu), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_regions_refill_a_global_etcd_that_has_lost_its_data() {
    let mut global = geminga_metadata::testing::Etcd::start(1).await;
    let url = global.urls()[0].clone();
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {url}"));
    let us = start("us");
    us.run("topic create orders --retention-time 30d", "").ok();
    us.run("produce orders", lines(0..10)).ok();

    let aside = tempfile::tempdir().unwrap();
    global.replace(&aside.path().join("lost"), None).await;
    us.process()
        .wait_for_stderr(&format!("{} topic public/default/orders", advises("the global store lacked")));
    let eu = start("eu");
    us.run("topic update orders --regions us,eu", "").ok();
    assert_eq!(eu.run("consume orders -s audit --from earliest --count 10", "").ok(), lines(0..10));
    let described = eu.run("topic describe orders --json", "").json();
    assert_eq!(described["policies"]["retention_ms"], 30 * 86_400_000_u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn when_a_node_returns_with_offsets_that_were_given_out_again_its_messages_go_to_the_trash() {
    fork_and_recover(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_they_do_when_compaction_has_rewritten_their_ledger() {
    fork_and_recover(true).await;
}

async fn fork_and_recover(compacts: bool) {
    let mut cluster = Cluster::start(Layout { storage: 1, flags: "--default-replicas 1", ..LAYOUT }).await;
    cluster.run("topic create orders", "").ok();
    assert_eq!(cluster.storage[0].stop(Signal::TERM).code, Some(0));
    let backup = tempfile::tempdir().unwrap();
    let snapshot = backup.path().join("etcd.db");
    cluster.etcd.save(&snapshot);
    cluster.add_storage("");
    fill(&cluster, "orders", 0..10);
    cluster.run("produce orders --key pear", "1\n2\n").ok();
    if compacts {
        cluster.run("topic update orders --compaction-in-place true", "").ok();
        cluster.run("topic compact orders", "").ok();
    }

    // No node that runs knows of anything after the backup.
    cluster.brokers[0].kill();
    cluster.storage[1].kill();
    cluster.etcd.replace(&backup.path().join("lost"), Some(&snapshot)).await;
    cluster.storage[0].restart();
    cluster.brokers[0].restart();
    fill(&cluster, "orders", 10..15);

    cluster.storage[1].spawn();
    all_say(&cluster, advises(OLDER));
    let mut expected = vec!["trashed public/default/orders"];
    expected.extend(compacts.then_some("policies-raised public/default/orders"));
    assert_eq!(outcomes(&cluster.run("cluster recover --json", "").json()), expected);
    assert_holds(&cluster, "orders", 10..15);
    cluster.run("trash restore orders --as earlier", "").ok();
    assert_eq!(cluster.run("trash list --json", "").json(), json!([]));
    let pears = if compacts { "2\n" } else { "1\n2\n" };
    assert_eq!(cluster.run("read earlier", "").ok(), messages("orders", 0..10) + pears);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_given_another_regions_etcd_stays_out_of_it() {
    let (mut ours, theirs) =
        (Cluster::start(LAYOUT).await, Cluster::start(Layout { storage: 1, ..LAYOUT }).await);
    fill(&ours, "orders", 0..10);
    ours.storage[0].kill();
    let stray =
        Server::prepare(&format!("serve --region us --role storage --etcd {}", theirs.etcd.urls()[0]));
    let stray = Process::spawn(stray.command().env("GEMINGA_DATA_DIR", ours.storage[0].directory()));
    stray.wait_for_stderr(advises("is not the one that this node's data belongs to"));
    assert_eq!(theirs.status_when("a broker answers", |_| true).await.storage_nodes.len(), 1);
    drop(stray);
    ours.storage[0].restart();
    assert_holds(&ours, "orders", 0..10);
}

#[test]
fn the_messages_of_version_0_1_go_to_the_trash_when_their_store_is_lost() {
    let mut server = Server::prepare("dev --regions us,eu");
    let archive = super::file("integration/fixtures/0.1.0.tar.gz");
    Process::run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(server.directory()), "").ok();
    std::fs::remove_file(server.directory().join("regions/us/metadata.redb")).unwrap();
    server.spawn().wait_for_stderr(advises(EMPTY));

    let report = server.run("cluster recover --json", "").json();
    let topics = report["topics"].as_array().unwrap();
    assert!(!topics.is_empty() && report["ledgers_put_back"] == topics.len(), "{report}");
    for topic in topics.iter().map(|it| it["topic"].as_str().unwrap()) {
        server.run(&format!("trash restore {topic}"), "").ok();
        assert_ne!(server.run(&format!("read {topic} --format json"), "").ok(), "", "{topic}");
    }
}
