//! Reading while nodes and metadata fail.

use std::time::Duration;

use geminga_ledger::{LedgerConfig, LedgerError};
use geminga_metadata::Reach;
use geminga_storage::StorageNode;
use tokio::time::Instant;

use crate::broker::assert_reads;
use crate::cluster::{Cluster, within};

#[tokio::test(start_paused = true)]
async fn an_entry_that_one_node_has_synced_is_not_read() {
    let cluster = Cluster::of(2).await;
    let mut writer = cluster.broker().await.open(2, 2).await;
    writer.write(5, 10).await.unwrap();
    cluster.freeze(1, true);
    writer.append(5, 10);
    within(1, "one node has them", async || cluster.holds(0, writer.id, 10).await).await;
    assert_reads(&writer.handle, 5).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_moves_on_from_frozen_nodes_once() {
    for survivor in 0..3 {
        let cluster = Cluster::of(3).await;
        let broker = cluster.broker().await;
        let id = broker.filled(3, 2, 5000).await;
        (0..3).filter(|at| *at != survivor).for_each(|at| cluster.freeze(at, true));

        let started = Instant::now();
        assert_reads(&broker.reader(id, 5000), 5000).await;
        assert!(started.elapsed() < Duration::from_millis(400));
    }
}

#[tokio::test(start_paused = true)]
async fn the_local_node_is_called_directly_and_read_first() {
    for local in 0..3 {
        let cluster = Cluster::of(3).await;
        let node = std::sync::Arc::new(cluster.nodes[local].local.clone());
        let broker = cluster.broker_with(LedgerConfig { local: Some(node), ..Default::default() }).await;
        let id = broker.filled(3, 3, 10).await;
        (0..3).for_each(|at| cluster.freeze(at, true));

        let started = Instant::now();
        assert_reads(&broker.reader(id, 10), 10).await;
        assert!(started.elapsed() < Duration::from_millis(50));
    }
}

#[tokio::test(start_paused = true)]
async fn closed_ledgers_are_read_during_a_metadata_outage() {
    let cluster = Cluster::of(4).await;
    let old = cluster.broker().await;
    let id = old.filled(2, 2, 3000).await;
    let new = cluster.broker().await;
    new.ledgers.status().await.unwrap();
    old.store.set_reach(Reach::CutOff);
    new.store.set_reach(Reach::CutOff);

    assert_reads(&old.reader(id, 3000), 3000).await;
    assert_reads(&new.reader(id, 3000), 3000).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_follows_copies_that_repair_has_moved() {
    let mut cluster = Cluster::of(1).await;
    let broker = cluster.broker().await;
    let id = broker.filled(1, 1, 10).await;
    let reader = broker.reader(id, 10);
    assert_reads(&reader, 10).await;

    cluster.add("").await;
    broker.ledgers.decommission(&cluster.nodes[0].id(), true).await.unwrap();
    within(10, "it has moved", async || broker.in_sync(id).await == [cluster.nodes[1].id()]).await;
    cluster.kill(0).await;
    assert_reads(&reader, 10).await;
}

#[tokio::test(start_paused = true)]
async fn damage_to_the_only_copy_is_an_error_and_is_reported() {
    let cluster = Cluster::of(1).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(1, 1).await;
    writer.write(1, 1 << 20).await.unwrap();
    writer.handle.close().await.unwrap();
    let (segment, length) = cluster.segment(0);
    assert!(cluster.nodes[0].disk.flip_bit(&segment, length / 2 * 8));

    assert!(matches!(writer.handle.read(0, 1).await, Err(LedgerError::Damaged(_))));
    assert_eq!(cluster.nodes[0].local.status().await.unwrap().damaged, [writer.id]);
    assert_eq!(broker.ledgers.status().await.unwrap().under_replicated[0].ledger, writer.id.0);
}
