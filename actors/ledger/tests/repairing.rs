//! Repair, decommissioning and deletion.

use std::time::Duration;

use geminga_ledger::{LedgerConfig, LedgerError, LedgerId};
use geminga_protocol::admin::StorageNodeState;
use geminga_storage::{EntryData, StorageNode};
use tokio::time::sleep;

use crate::broker::{Broker, assert_reads};
use crate::cluster::{Cluster, within};

async fn state_of(broker: &Broker, id: &str) -> StorageNodeState {
    let nodes = broker.ledgers.status().await.unwrap().storage_nodes;
    nodes.iter().find(|node| node.id == id).unwrap().state
}

async fn is_empty(cluster: &Cluster, at: usize) -> bool {
    cluster.nodes[at].local.ledgers(None, 1).await == Ok(vec![])
}

async fn copies(cluster: &Cluster, id: LedgerId, entries: u64) -> usize {
    let holds = (0..cluster.nodes.len()).map(|at| cluster.holds(at, id, entries));
    futures::future::join_all(holds).await.into_iter().filter(|holds| *holds).count()
}

#[tokio::test(start_paused = true)]
async fn a_dead_nodes_copies_are_made_again_after_the_delay_in_open_and_closed_ledgers() {
    let mut cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let closed = broker.filled(3, 2, 3000).await;
    let mut idle = broker.open(3, 2).await;
    idle.write(10, 100).await.unwrap();
    let spare = cluster.add("").await;
    cluster.kill(0).await;

    sleep(Duration::from_secs(20)).await;
    assert!(is_empty(&cluster, spare).await);
    assert_eq!(state_of(&broker, &cluster.nodes[0].id()).await, StorageNodeState::Down);
    assert_eq!(broker.ledgers.status().await.unwrap().under_replicated_ledgers, 2);

    broker.healed_within(15).await;
    assert!(cluster.holds(spare, closed, 3000).await && cluster.holds(spare, idle.id, 10).await);
    idle.write(1, 100).await.unwrap();
    assert_eq!(broker.keys("ledgers/repairs/").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_behind_at_the_close_gets_what_it_missed() {
    let mut cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    writer.write(10, 100).await.unwrap();
    cluster.kill(2).await;
    writer.append(10, 100);
    writer.handle.close().await.unwrap();

    cluster.restart(2).await;
    broker.healed_within(5).await;
    assert!(cluster.holds(2, writer.id, 20).await);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_come_back_empty_in_turn_lose_nothing() {
    let mut cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let closed = broker.filled(3, 2, 100).await;
    let mut writer = broker.open(3, 2).await;
    for at in 0..3 {
        let old = cluster.nodes[at].id();
        writer.append(10, 100);
        cluster.wipe(at).await;
        writer.write(10, 100).await.unwrap();
        broker.healed_within(10).await;
        assert_eq!(state_of(&broker, &old).await, StorageNodeState::Left);
    }
    assert_reads(&broker.reader(closed, 100), 100).await;
    assert_reads(&writer.handle, 60).await;
}

#[tokio::test(start_paused = true)]
async fn damage_that_the_scrubber_finds_is_repaired_in_open_and_closed_ledgers() {
    for close in [false, true] {
        let cluster = Cluster::of(3).await;
        let broker = cluster.broker().await;
        let mut writer = broker.open(3, 3).await;
        writer.write(10, 100_000).await.unwrap();
        if close {
            writer.handle.close().await.unwrap();
        }
        broker.repairer.stop();
        assert!(cluster.nodes[0].disk.flip_bit(&cluster.segment(0).0, 550_000 * 8));
        let is_found = async || cluster.nodes[0].local.status().await.unwrap().damaged == [writer.id];
        within(130, "the scrubber finds it", is_found).await;
        let copies = broker.ledgers.status().await.unwrap().under_replicated.remove(0);
        assert_eq!(copies.out_of_sync, [cluster.nodes[0].id()]);

        cluster.broker().await.healed_within(5).await;
        cluster.kill(1).await;
        cluster.kill(2).await;
        assert_reads(&writer.handle, 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_was_wholly_in_the_lost_end_of_a_log_is_copied_back() {
    let mut cluster = Cluster::of(2).await;
    let broker = cluster.broker().await;
    broker.filled(2, 2, 100).await;
    let (segment, length) = cluster.segment(0);
    let lost = broker.filled(2, 2, 100).await;
    sleep(Duration::from_secs(30)).await;
    cluster.kill(0).await;
    assert!(cluster.nodes[0].disk.truncate(&segment, length));
    cluster.restart(0).await;

    within(10, "it is back", async || cluster.holds(0, lost, 100).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_leaving_node_is_emptied_under_load_and_with_a_ledger_that_has_no_writer() {
    let mut cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let closed = broker.filled(3, 2, 100).await;
    let (mut busy, mut abandoned) = (broker.open(3, 2).await, broker.open(3, 2).await);
    abandoned.write(10, 100).await.unwrap();
    abandoned.handle.stop();
    let (id, address) = (cluster.nodes[0].id(), cluster.nodes[0].address.clone());
    let refusal = broker.ledgers.decommission(&address, true).await.unwrap_err();
    assert!(refusal.to_string().contains("start another storage node"));
    assert!(matches!(broker.ledgers.decommission("nowhere:1", true).await, Err(LedgerError::Invalid(_))));

    cluster.add("").await;
    busy.write(10, 100).await.unwrap();
    broker.ledgers.decommission(&address, true).await.unwrap();
    assert!(busy.trickle(3, 100).await < Duration::from_millis(50));
    assert_eq!(state_of(&broker, &id).await, StorageNodeState::Leaving);
    assert!(!broker.in_sync(broker.open(3, 2).await.id).await.contains(&id));
    within(180, "it has left", async || state_of(&broker, &id).await == StorageNodeState::Left).await;

    busy.write(1, 100).await.unwrap();
    cluster.kill(0).await;
    for (id, entries) in [(closed, 100), (abandoned.id, 10), (busy.id, busy.appended - 1)] {
        assert_eq!(copies(&cluster, id, entries).await, 3);
    }
    broker.ledgers.decommission(&id, false).await.unwrap();
    assert_eq!(state_of(&broker, &id).await, StorageNodeState::Down);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_reaches_live_nodes_at_once_and_a_dead_one_when_it_returns() {
    let mut cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let mut ids = Vec::new();
    for _ in 0..70 {
        ids.push(broker.filled(3, 3, 1).await);
    }
    cluster.kill(2).await;
    for id in ids.iter().chain(&ids) {
        broker.delete(*id).await.unwrap();
    }
    assert_eq!(broker.keys("linked/").await, 0);
    assert_eq!(broker.recover(ids[0]).await, Err(LedgerError::Deleted));
    assert_eq!(broker.reader(ids[0], 1).read(0, 1).await, Err(LedgerError::Deleted));
    within(1, "two are told", async || is_empty(&cluster, 0).await && is_empty(&cluster, 1).await).await;

    sleep(Duration::from_secs(100)).await;
    cluster.restart(2).await;
    within(2, "the third is told", async || is_empty(&cluster, 2).await).await;
    // What stays is the repairer's lease.
    within(1, "the records are cleared", async || broker.keys("ledgers/").await == 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_erased_ledger_leaves_every_disk_even_of_a_node_that_was_down_or_is_an_old_copy() {
    let mut cluster = Cluster::of(4).await;
    let broker = cluster.broker().await;
    let (kept, writer) = (broker.filled(4, 4, 100).await, broker.open(4, 4).await);
    writer.handle.append(vec![EntryData { head: "head".into(), body: "a secret".into() }]);
    assert_eq!(writer.handle.close().await, Ok(1));
    let has_it = |cluster: &Cluster, at: usize| cluster.nodes[at].disk.contains(b"a secret");
    assert!((0..4).all(|at| has_it(&cluster, at)));
    let old_copy = cluster.nodes[3].disk.snapshot(1);
    cluster.kill(2).await;

    broker.ledgers.erase(writer.id, None, broker.metadata.txn()).await.unwrap();
    assert_eq!(broker.recover(writer.id).await, Err(LedgerError::Deleted));
    within(3, "three have lost it", async || [0, 1, 3].iter().all(|at| !has_it(&cluster, *at))).await;
    sleep(Duration::from_secs(100)).await;
    cluster.restart(2).await;
    within(5, "the one that was down has lost it", async || !has_it(&cluster, 2)).await;
    assert_eq!(broker.keys("ledgers/erasures/").await + broker.keys("ledgers/untold-erasures/").await, 0);

    cluster.kill(3).await;
    cluster.nodes[3].disk = old_copy;
    assert!(has_it(&cluster, 3));
    cluster.restart(3).await;
    within(30, "the old copy has lost it", async || !has_it(&cluster, 3)).await;
    assert_reads(&broker.reader(kept, 100), 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_in_the_middle_of_a_repair_leaves_no_copy() {
    let mut cluster = Cluster::of(2).await;
    let gone = cluster.nodes[1].id();
    let broker =
        cluster.broker_with(LedgerConfig { repair_bytes_per_second: 4 << 20, ..Default::default() }).await;
    let id = broker.filled(2, 2, 5000).await;
    cluster.wipe(1).await;
    within(10, "the copy has begun", async || !is_empty(&cluster, 1).await).await;
    assert!(!cluster.holds(1, id, 5000).await);

    broker.delete(id).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    assert!(is_empty(&cluster, 0).await && is_empty(&cluster, 1).await);

    // The deletion waits for the node's earlier life until the operator gives that up.
    assert_eq!(broker.keys("ledgers/untold/").await, 1);
    broker.ledgers.decommission(&gone, true).await.unwrap();
    within(1, "the records are cleared", async || broker.keys("ledgers/").await == 2).await;
}

#[tokio::test(start_paused = true)]
async fn another_broker_takes_the_work_over() {
    let cluster = Cluster::of(1).await;
    let first = cluster.broker().await;
    let id = first.filled(1, 1, 1).await;
    let second = cluster.broker().await;
    first.repairer.stop();
    second.delete(id).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!(!is_empty(&cluster, 0).await, "the second works while the first still has its lease");
    within(5, "the node is told", async || is_empty(&cluster, 0).await).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_writes_nothing_even_with_work_that_cannot_be_done() {
    let cluster = Cluster::of(3).await;
    let (_standby, broker) = (cluster.broker().await, cluster.broker().await);
    let deleted = broker.filled(3, 2, 10).await;
    cluster.kill(0).await;
    broker.filled(3, 2, 10).await;
    broker.open(3, 2).await.write(1, 10).await.unwrap();
    broker.delete(deleted).await.unwrap();
    sleep(Duration::from_secs(60)).await;

    let marks = async || {
        let revision = broker.metadata.list_keys("", None, 1).await.unwrap().revision;
        (revision, cluster.nodes[1].disk.syncs())
    };
    let before = marks().await;
    sleep(Duration::from_secs(200)).await;
    assert_eq!(marks().await, before);
}
