//! Opening ledgers, and writing them while nodes and metadata fail.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_ledger::{LedgerClass, LedgerConfig, LedgerError, LedgerSpec};
use geminga_metadata::{Faults, Reach};
use tokio::time::{Instant, sleep, timeout};

use crate::broker::{assert_reads, spec};
use crate::cluster::{Cluster, within};

const BRIEF: Duration = Duration::from_millis(500);

#[tokio::test(start_paused = true)]
async fn entries_of_every_size_reach_every_replica() {
    let cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    writer.append(17_000, 1);
    writer.append(3, (5 << 20) + 1000);
    (0..100).for_each(|_| writer.append(1, 100));
    assert_eq!(writer.handle.close().await, Ok(17_103));

    assert_reads(&writer.handle, 17_103).await;
    for at in 0..3 {
        assert!(cluster.holds(at, writer.id, 17_103).await);
    }
    assert!(!broker.ledgers.describe(writer.id).await.unwrap().under_replicated);
}

#[tokio::test(start_paused = true)]
async fn ledgers_span_zones_and_spread_over_nodes() {
    let cluster = Cluster::in_zones(&["a", "a", "b", "b", "c", "c"], 1).await;
    let broker = cluster.broker().await;
    for _ in 0..20 {
        let nodes = broker.in_sync(broker.open(3, 2).await.id).await;
        let zones: BTreeSet<_> = nodes.iter().map(|id| &cluster.nodes[cluster.index_of(id)].zone).collect();
        assert_eq!(zones.len(), 3);
    }
    let status = broker.ledgers.status().await.unwrap();
    assert_eq!(status.storage_nodes.iter().map(|node| node.ledgers).collect::<Vec<_>>(), [10; 6]);
}

#[tokio::test(start_paused = true)]
async fn too_few_registered_nodes_are_refused_until_one_is_added() {
    let mut cluster = Cluster::of(2).await;
    let broker = cluster.broker().await;
    let error = broker.try_open(spec(3, 2)).await.err().unwrap();
    assert_eq!(error, LedgerError::TooFewNodes { registered: 2, replicas: 3 });
    assert!(error.to_string().contains("start more storage nodes"));
    assert!(matches!(broker.try_open(spec(1, 2)).await, Err(LedgerError::Invalid(_))));

    cluster.add("").await;
    broker.open(3, 2).await.write(1, 10).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_ledger_opens_on_its_ack_quorum_and_grows_when_a_node_returns() {
    let mut cluster = Cluster::of(3).await;
    cluster.kill(2).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    writer.write(10, 100).await.unwrap();
    assert!(broker.ledgers.describe(writer.id).await.unwrap().under_replicated);

    cluster.restart(2).await;
    broker.healed_within(5).await;
    writer.write(10, 100).await.unwrap();
    within(1, "the node has it all", async || cluster.holds(2, writer.id, 20).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_owner_creates_closes_and_deletes_nothing() {
    let cluster = Cluster::of(1).await;
    let old = cluster.broker().await;
    let (closed, open) = (old.filled(1, 1, 5).await, old.open(1, 1).await);
    let new = cluster.broker().await;

    assert_eq!(old.try_open(spec(1, 1)).await.err(), Some(LedgerError::Fenced));
    assert_eq!(old.delete(closed).await, Err(LedgerError::Fenced));
    assert_eq!(open.handle.close().await, Err(LedgerError::Fenced));
    assert_eq!(old.recover(open.id).await, Err(LedgerError::Fenced));
    assert_eq!(new.keys("linked/").await, 2);
    assert_ne!(new.open(1, 1).await.id, open.id);
    assert_reads(&new.reader(closed, 5), 5).await;
}

#[tokio::test(start_paused = true)]
async fn lost_and_late_metadata_replies_make_each_ledger_once() {
    let cluster = Cluster::of(1).await;
    let broker = cluster.broker().await;
    broker.filled(1, 1, 1).await;
    let late_max = Duration::from_secs(2);
    broker.store.set_faults(Faults {
        lost_reply_percent: 20,
        late_percent: 20,
        late_max,
        ..Faults::default()
    });
    let mut made = 1;
    for _ in 0..50 {
        if let Ok(mut writer) = broker.try_open(spec(1, 1)).await {
            writer.append(3, 10);
            assert_eq!(writer.handle.close().await, Ok(3));
            made += 1;
        }
    }
    broker.store.set_faults(Faults::default());
    sleep(late_max).await;
    assert!(made > 25);
    assert_eq!((broker.keys("linked/").await, broker.keys("ledgers/records/").await), (made, made));
}

#[tokio::test(start_paused = true)]
async fn the_only_node_may_restart_drop_connections_or_lose_an_actor() {
    let mut cluster = Cluster::of(1).await;
    let mut writer = cluster.broker().await.open(1, 1).await;
    writer.append(50, 1000);
    cluster.kill(0).await;
    writer.append(50, 1000);
    sleep(Duration::from_secs(5)).await;
    cluster.restart(0).await;
    assert!(writer.flush().await.unwrap() < BRIEF);

    writer.append(50, 1000);
    cluster.wires.break_connections(&cluster.nodes[0].address);
    assert!(writer.flush().await.unwrap() < BRIEF);

    writer.append(50, 1000);
    cluster.nodes[0].actor.tree().children()[0].inject_panic();
    assert!(writer.flush().await.unwrap() < BRIEF);
    assert_reads(&writer.handle, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_writer_without_its_quorum_fails_after_ten_seconds() {
    let cluster = Cluster::of(3).await;
    let mut writer = cluster.broker().await.open(3, 2).await;
    writer.write(5, 10).await.unwrap();
    cluster.kill(0).await;
    cluster.freeze(1, true);

    let started = Instant::now();
    assert!(matches!(writer.write(1, 10).await, Err(LedgerError::Unavailable(_))));
    assert_eq!(started.elapsed().as_secs(), 10);
    assert_reads(&writer.handle, 5).await;
}

#[tokio::test(start_paused = true)]
async fn losing_one_of_three_nodes_with_no_spare_stalls_nothing() {
    let cluster = Cluster::of(3).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    writer.write(5, 10).await.unwrap();
    cluster.kill(1).await;

    assert!(writer.trickle(5, 1000).await < Duration::from_millis(20));
    let copies = broker.ledgers.describe(writer.id).await.unwrap();
    assert_eq!((copies.out_of_sync, copies.under_replicated), (vec![cluster.nodes[1].id()], true));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_node_under_load_stalls_commits_briefly_and_is_replaced() {
    for (replicas, ack_quorum) in [(3, 2), (3, 3), (2, 2)] {
        let cluster = Cluster::of(4).await;
        let broker = cluster.broker().await;
        let mut writer = broker.open(replicas, ack_quorum).await;
        writer.write(5, 10).await.unwrap();
        let before = broker.in_sync(writer.id).await;
        cluster.freeze(cluster.index_of(&before[0]), true);

        assert!(writer.trickle(1, 512 << 10).await < BRIEF);
        assert!(broker.in_sync(writer.id).await.iter().any(|node| !before.contains(node)));
        assert_reads(&writer.handle, writer.appended).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_all_writers_keep_for_a_frozen_node_is_bounded() {
    let cluster = Cluster::of(3).await;
    let broker = cluster.broker_with(LedgerConfig { lag_bytes_max: 1 << 20, ..Default::default() }).await;
    let mut writers = Vec::new();
    for _ in 0..8 {
        writers.push(broker.open(3, 2).await);
    }
    cluster.freeze(0, true);
    writers.iter_mut().for_each(|writer| writer.append(1, 300 << 10));
    for writer in &mut writers {
        assert!(writer.flush().await.unwrap() < BRIEF);
    }
    // Three entries fit, so five writers have had to let the node go, long before it counts as silent.
    let moved_on = async || broker.keys("ledgers/repairs/").await == 5;
    assert!(timeout(BRIEF, within(1, "five ledgers move on", moved_on)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn disks_that_are_all_slow_keep_their_ledger() {
    let cluster = Cluster::of(4).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    let before = broker.ledgers.describe(writer.id).await.unwrap();
    cluster.nodes.iter().for_each(|node| node.disk.set_sync_time(Duration::from_secs(2)));
    for _ in 0..5 {
        writer.write(10, 1 << 20).await.unwrap();
    }
    assert_eq!(broker.ledgers.describe(writer.id).await.unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_sync_fails_is_replaced() {
    let cluster = Cluster::of(2).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(1, 1).await;
    writer.write(5, 10).await.unwrap();
    cluster.nodes[cluster.index_of(&broker.in_sync(writer.id).await[0])].disk.fail_syncs(true);

    assert!(writer.write(5, 10).await.unwrap() < BRIEF);
    assert_reads(&writer.handle, 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_metadata_outage_stops_no_ledger_that_has_a_quorum_of_any_of_its_nodes() {
    let mut cluster = Cluster::of(4).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(3, 2).await;
    let nodes: Vec<_> = broker.in_sync(writer.id).await.iter().map(|id| cluster.index_of(id)).collect();
    broker.store.set_reach(Reach::CutOff);

    cluster.kill(nodes[0]).await;
    writer.write(20, 512 << 10).await.unwrap();
    assert!(writer.trickle(20, 100).await < BRIEF);
    cluster.restart(nodes[0]).await;
    cluster.kill(nodes[1]).await;
    assert!(writer.trickle(5, 100).await < BRIEF);
    assert_reads(&writer.handle, writer.appended).await;

    let mut closing = Box::pin(writer.handle.close());
    assert!(timeout(Duration::from_secs(30), &mut closing).await.is_err());
    broker.store.set_reach(Reach::Connected);
    assert_eq!(closing.await, Ok(writer.appended));
    broker.healed_within(60).await;
    assert!(cluster.holds(nodes[0], writer.id, writer.appended).await);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_data_takes_state_and_resumes_after_a_deletion() {
    let mut cluster = Cluster::of(1).await;
    cluster.nodes[0].disk.set_capacity(32 << 20);
    cluster.restart(0).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(1, 1).await;
    let started = Instant::now();
    while writer.write(1, 256 << 10).await.is_ok() {}
    assert_eq!(writer.flush().await, Err(LedgerError::Full));
    assert!(started.elapsed() < Duration::from_secs(2));

    assert_eq!(broker.try_open(spec(1, 1)).await.err(), Some(LedgerError::Full));
    let mut state = broker.try_open(LedgerSpec { class: LedgerClass::State, ..spec(1, 1) }).await.unwrap();
    state.write(10, 100).await.unwrap();
    assert_eq!(broker.recover(writer.id).await, Ok(writer.committed()));
    assert_reads(&broker.reader(writer.id, writer.committed()), writer.committed()).await;

    broker.delete(writer.id).await.unwrap();
    within(5, "a ledger opens", async || broker.try_open(spec(1, 1)).await.is_ok()).await;
    broker.filled(1, 1, 1000).await;
}

#[tokio::test(start_paused = true)]
async fn a_writer_moves_from_a_full_node_to_a_spare() {
    let mut cluster = Cluster::of(1).await;
    cluster.nodes[0].disk.set_capacity(16 << 20);
    cluster.restart(0).await;
    let mut writer = cluster.broker().await.open(1, 1).await;
    cluster.add("").await;
    assert!(writer.trickle(2, 256 << 10).await < BRIEF);
    assert!(!cluster.holds(0, writer.id, writer.appended).await);
    assert_reads(&writer.handle, writer.appended).await;
}
