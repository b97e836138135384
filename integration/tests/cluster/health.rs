//! What the commands and `/ready` say on a bad day, and the command that ends one.

use std::io::{Read, Write};

use geminga_integration::cluster::Cluster;
use geminga_integration::{Ended, eventually};

use super::one_broker;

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
    cluster.run("topic create t", "").fails(1, &["database space exceeded", "alarm disarm"]);
    assert!(cluster.run("geo status", "").ok().contains("database space exceeded"));
    assert!(get(&cluster, "/metrics").contains(r#"kind="metadata-refuses-writes",severity="critical"} 1"#));

    cluster.etcd.set_full(false).await;
    eventually("it was healthy", async || (cluster.run("cluster health", "").code == Some(0)).then_some(()))
        .await;
    cluster.run("topic create t", "").ok();

    // A broker that is alone cannot tell an outage from being replaced.
    cluster.etcd.kill(0);
    let not_ready = |response: &String| response.contains(" 503 ") && response.ends_with("broker-cut-off\n");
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
    assert!(stdout(&health).contains("partition-unloadable"), "{}", stdout(&health));
    health.fails(1, &["problems"]);

    let asked = cluster.run(&format!("cluster give-up {node}"), "");
    assert!(
        ["may lose", "public/default/t/", "any after those kept"]
            .iter()
            .all(|it| stdout(&asked).contains(it))
    );
    asked.fails(1, &["nothing was changed", "--accept-loss"]);
    assert!(cluster.run(&format!("cluster give-up {node} --accept-loss"), "").ok().contains("have lost"));
    cluster.run("produce t", "b\n").ok();
    assert_eq!(cluster.run("read t", "").ok(), "b\n");
    cluster.run("topic describe t", "").ok();
    assert!(cluster.run("cluster status", "").ok().contains("given-up"));
    assert!(cluster.run("cluster losses", "").ok().contains("from 0"));
    eventually("it was healthy", async || (cluster.run("cluster health", "").code == Some(0)).then_some(()))
        .await;
}
