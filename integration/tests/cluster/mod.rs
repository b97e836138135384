//! A region of separate processes, as its users and operators see it.

mod acks;
mod brokers;
mod damage;
mod faults;
mod full;
mod health;
mod placement;
mod repair;
mod reports;

use std::ops::Range;

use geminga_client::Client;
use geminga_client::admin::ReplicaInfo;
use geminga_integration::cluster::{Cluster, Layout, copies_in, read_numbers};
use geminga_integration::{Signal, eventually};

async fn one_broker(storage: usize, flags: &'static str) -> Cluster {
    Cluster::start(Layout { brokers: 1, storage, flags, ..Layout::default() }).await
}

async fn assert_holds(client: &Client, topic: &str, numbers: Range<u64>) {
    assert_eq!(read_numbers(client, topic).await, numbers.collect::<Vec<_>>());
}

/// The copies of each of a topic's data ledgers.
async fn ledgers(client: &Client, topic: &str) -> Vec<ReplicaInfo> {
    let partitions = client.admin().describe_topic(topic).await.unwrap().partitions;
    partitions.into_iter().flat_map(|partition| partition.ledgers).map(|ledger| ledger.copies).collect()
}

/// Waits until each of these messages is in the files of at least `count` of these storage nodes.
async fn await_copies(cluster: &Cluster, nodes: &[usize], numbers: Range<u64>, count: usize) {
    eventually(&format!("nodes {nodes:?} held {count} copies of {numbers:?}"), async || {
        let files: Vec<_> = nodes.iter().map(|node| copies_in(cluster.storage[*node].directory())).collect();
        let copies = |number| files.iter().filter(|files| files.contains_key(&number)).count();
        numbers.clone().all(|number| copies(number) >= count).then_some(())
    })
    .await;
}

async fn await_repair(cluster: &Cluster) {
    cluster.status_when("nothing was under-replicated", |status| status.under_replicated_ledgers == 0).await;
}

/// Checks that one storage node serves all of topic `t`, with nothing cached and the others dead.
async fn assert_serves_alone(cluster: &mut Cluster, node: usize, numbers: Range<u64>) {
    assert_eq!(cluster.brokers[0].stop(Signal::TERM).code, Some(0));
    cluster.brokers[0].restart();
    let client = cluster.client().await;
    client.admin().describe_topic("t").await.unwrap();
    (0..cluster.storage.len()).filter(|other| *other != node).for_each(|other| cluster.storage[other].kill());
    assert_holds(&client, "t", numbers).await;
}
