//! What the commands and `/ready` say on a bad day, and the command that ends one.

use std::io::{Read, Write};
use std::process::Command;

use geminga_integration::cluster::Cluster;
use geminga_integration::{Ended, Process, eventually};

use super::one_broker;
use crate::operating::advises;

fn stdout(ended: &Ended) -> String {
    String::from_utf8_lossy(&ended.stdout).into_owned()
}

fn get(cluster: &Cluster, path: &str) -> String {
    let mut socket = std::net::TcpStream::connect(cluster.brokers[0].http_address()).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_etcd_is_named_by_a_change_by_health_and_by_a_metric() {
    let mut cluster = one_broker(1, "--default-replicas 1").await;
    cluster.etcd.set_full(true).await;
    cluster.run("cluster health", "").fails(1, &["cannot store", "database space exceeded"]);
    cluster.run("topic create t", "").fails(1, &["database space exceeded", advises("alarm disarm")]);
    assert!(cluster.run("geo status", "").ok().contains("database space exceeded"));
    let series = format!(r#"kind="{}",severity="critical"}} 1"#, advises("metadata-refuses-writes"));
    assert!(get(&cluster, "/metrics").contains(&series));

    for command in ["compact 2", "defrag", "alarm disarm"] {
        advises(&format!("etcdctl {}", command.trim_end_matches('2')));
        let mut etcdctl = Command::new("etcdctl");
        Process::run(etcdctl.args(["--endpoints", &cluster.etcd.urls()[0]]).args(command.split(' ')), "")
            .ok();
    }
    eventually("it was healthy", async || (cluster.run("cluster health", "").code == Some(0)).then_some(()))
        .await;
    cluster.run("topic create t", "").ok();

    // A broker that is alone cannot tell an outage from being replaced.
    cluster.etcd.kill(0);
    let not_ready = |response: &String| {
        response.contains(" 503 ") && response.trim_end().ends_with(advises("broker-cut-off"))
    };
    eventually("it was not ready", async || Some(get(&cluster, "/ready")).filter(not_ready)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_lead_from_partitions_that_cannot_load_to_a_region_that_serves() {
    let mut cluster = one_broker(4, "").await;
    cluster.run("topic create t --partitions 4 --replicas 1", "").ok();
    cluster.run("produce t", "a\n").ok();
    let partitions = cluster.client().await.admin().describe_topic("t").await.unwrap().partitions;
    let node = &partitions.iter().find(|it| it.end_offset == 1).unwrap().ledgers[0].copies.in_sync[0];
    let victim = cluster.storage_index(node).await;
    cluster.brokers[0].kill();
    cluster.storage[victim].kill();
    cluster.brokers[0].restart();

    let described = cluster.run("topic describe t", "");
    assert!(
        ["COMPACTED TO", "UNAVAILABLE PARTITION", "give-up"].iter().all(|it| stdout(&described).contains(it))
    );
    described.fails(1, &["of 4 partitions are unavailable"]);
    let health = cluster.run("cluster health", "");
    assert!(stdout(&health).contains(advises("partition-unloadable")), "{}", stdout(&health));
    health.fails(1, &["problems"]);

    let asked = cluster.run(&format!("cluster give-up {node}"), "");
    assert!(
        ["may lose", "public/default/t/", "any after those kept"]
            .iter()
            .all(|it| stdout(&asked).contains(it))
    );
    asked.fails(1, &["nothing was changed", "--accept-loss"]);
    assert!(
        cluster
            .run(&format!("{} {node} {}", advises("cluster give-up"), advises("--accept-loss")), "")
            .ok()
            .contains("have lost")
    );
    cluster.run("produce t", "b\n").ok();
    assert_eq!(cluster.run("read t", "").ok(), "b\n");
    cluster.run("topic describe t", "").ok();
    assert!(cluster.run("cluster status", "").ok().contains("given-up"));
    assert!(cluster.run("cluster losses", "").ok().contains("from 0"));
    eventually("it was healthy", async || (cluster.run("cluster health", "").code == Some(0)).then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kafka_consumer_and_an_export_pass_over_what_was_given_up() {
    let mut cluster = one_broker(3, "").await;
    cluster.run("topic create t --replicas 1", "").ok();
    let admin = cluster.client().await.admin();
    for lines in ["a\n", "b\nc\n", "d\n"] {
        cluster.run("produce t", lines).ok();
        admin.unload_partition("t", 0).await.unwrap();
    }
    let ledgers = admin.describe_partition("t", 0).await.unwrap().ledgers;
    let node = &ledgers[1].copies.in_sync[0];
    let kept = ledgers.iter().zip(["a\n", "b\nc\n", "d\n"]).filter(|(it, _)| it.copies.in_sync[0] != *node);
    let kept: String = kept.map(|(_, lines)| lines).collect();
    let victim = cluster.storage_index(node).await;
    cluster.storage[victim].kill();
    assert!(cluster.run(&format!("cluster give-up {node} --accept-loss"), "").ok().contains("1 to 2"));
    cluster.run("produce t", "e\n").ok();

    let kafka = cluster.brokers[0].kafka_address(0);
    let consumed = Process::run(Command::new("kcat").args(["-C", "-e", "-q", "-t", "t", "-b", &kafka]), "");
    assert_eq!(consumed.ok(), format!("{kept}e\n"));
    let file = cluster.brokers[0].directory().join("t.parquet");
    let export = cluster.run(&format!("export t --output {}", file.display()), "");
    // An export begins at the first message that is left, so it has no gap if the node had the first ledger too.
    let has_gap = kept.starts_with('a');
    assert_eq!((export.code, export.stderr.contains("expired")), (Some(0), has_gap), "{}", export.stderr);
}
