use std::collections::BTreeSet;

use geminga_integration::Server;
use geminga_integration::cluster::publish;

use super::{assert_holds, await_copies, ledgers, one_broker};

#[tokio::test(flavor = "multi_thread")]
async fn too_few_nodes_is_refused_with_advice_that_helps_and_changes_no_policy() {
    let mut cluster = one_broker(2, "").await;
    let refused = cluster.run("produce t", "lost\n");
    let flag = refused.stderr.split('`').nth(1).unwrap_or_default().to_owned();
    refused.fails(1, &["3 storage nodes", "has 2", "start more storage nodes"]);
    cluster.run("cluster health", "").fails(1, &["cannot store", "has 2"]);

    cluster.brokers[0].kill();
    let etcd = cluster.etcd.urls().join(",");
    cluster.brokers[0] = Server::start(&format!("serve --region us --role broker --etcd {etcd} {flag}"));
    cluster.run("topic create strict --replicas 3 --ack-quorum 3", "").ok();
    for topic in ["t", "strict"] {
        cluster.run(&format!("produce {topic}"), "kept\n").ok();
        assert_eq!(cluster.run(&format!("read {topic}"), "").ok(), "kept\n");
    }
    assert!(cluster.run("topic describe strict", "").ok().contains("2 of 2 (3 asked for), quorum 2"));
    assert!(cluster.run("cluster status", "").ok().contains("fewer replicas than asked for"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_region_that_was_short_of_nodes_stores_once_they_have_started() {
    let mut cluster = one_broker(2, "").await;
    cluster.run("produce late", "lost\n").fails(1, &["start more storage nodes"]);
    cluster.add_storage("");
    cluster.run("produce late", "kept\n").ok();
    assert_eq!(cluster.run("read late", "").ok(), "kept\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_has_its_own_replicas_and_quorum_or_else_its_namespaces() {
    let cluster = one_broker(4, "").await;
    cluster.run("namespace create public/light --replicas 2 --ack-quorum 1", "").ok();
    cluster.run("topic create public/light/heavy --replicas 4 --ack-quorum 3", "").ok();
    let client = cluster.client().await;
    for (number, topic, copies, quorum) in
        [(0, "t", 3, 2), (1, "public/light/t", 2, 1), (2, "public/light/heavy", 4, 3)]
    {
        publish(&client, topic, number..number + 1).await;
        let ledger = ledgers(&client, topic).await.remove(0);
        assert_eq!((ledger.in_sync.len(), ledger.ack_quorum), (copies, quorum), "{topic}");
        await_copies(&cluster, &[0, 1, 2, 3], number..number + 1, copies).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_spread_over_zones_so_that_losing_one_loses_nothing() {
    let mut cluster = one_broker(0, "").await;
    ["a", "a", "a", "b", "c"].iter().for_each(|zone| cluster.add_storage(&format!("--zone {zone}")));
    let client = cluster.create_topic("t", 6).await;
    let nodes = client.admin().cluster_status().await.unwrap().storage_nodes;
    publish(&client, "t", 0..300).await;

    let zone_of = |id: &String| nodes.iter().find(|node| node.id == *id).unwrap().zone.as_deref().unwrap();
    for ledger in ledgers(&client, "t").await {
        assert_eq!(ledger.in_sync.iter().map(zone_of).collect::<BTreeSet<_>>(), ["a", "b", "c"].into());
    }
    await_copies(&cluster, &[3, 4], 0..300, 2).await;

    cluster.storage[..3].iter_mut().for_each(|node| node.kill());
    cluster.brokers[0].restart();
    publish(&client, "t", 300..400).await;
    assert_holds(&client, "t", 0..400).await;
}
