//! Taking a ledger over from a writer that may still be running.

use std::time::Duration;

use geminga_ledger::LedgerError;
use geminga_metadata::Reach;
use tokio::time::{Instant, sleep};

use crate::broker::assert_reads;
use crate::cluster::{Cluster, within};

#[tokio::test(start_paused = true)]
async fn a_stale_writer_commits_nothing_after_a_takeover() {
    for (replicas, ack_quorum) in [(1, 1), (2, 1), (2, 2), (3, 2), (3, 3)] {
        let cluster = Cluster::of(3).await;
        let old = cluster.broker().await;
        let mut writer = old.open(replicas, ack_quorum).await;
        writer.write(10, 100).await.unwrap();
        writer.write(10, 1 << 20).await.unwrap();
        old.store.set_reach(Reach::CutOff);

        let new = cluster.broker().await;
        assert_eq!(new.recover(writer.id).await, Ok(20));
        assert_eq!(writer.write(1, 100).await, Err(LedgerError::Fenced));
        assert_eq!(writer.committed(), 20);
        assert_reads(&new.reader(writer.id, 20), 20).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_node_does_not_delay_a_takeover() {
    let cluster = Cluster::of(3).await;
    let mut writer = cluster.broker().await.open(3, 2).await;
    cluster.freeze(0, true);
    writer.write(10, 100).await.unwrap();

    let started = Instant::now();
    assert_eq!(cluster.broker().await.recover(writer.id).await, Ok(10));
    assert!(started.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn an_entry_on_one_node_that_is_kept_is_written_back_to_a_quorum() {
    let mut cluster = Cluster::of(3).await;
    let mut writer = cluster.broker().await.open(3, 2).await;
    writer.write(5, 100).await.unwrap();
    cluster.kill(1).await;
    cluster.kill(2).await;
    writer.append(1, 100);
    within(1, "one node has the entry", async || cluster.holds(0, writer.id, 6).await).await;
    writer.handle.stop();
    cluster.restart(1).await;

    let new = cluster.broker().await;
    assert_eq!(new.recover(writer.id).await, Ok(6));
    cluster.kill(0).await;
    assert_reads(&new.reader(writer.id, 6), 6).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_came_back_empty_is_no_evidence() {
    let mut cluster = Cluster::of(3).await;
    let mut writer = cluster.broker().await.open(3, 2).await;
    cluster.kill(2).await;
    writer.write(10, 100).await.unwrap();
    writer.handle.stop();
    cluster.restart(2).await;
    cluster.kill(0).await;
    cluster.wipe(1).await;

    let new = cluster.broker().await;
    assert!(matches!(new.recover(writer.id).await, Err(LedgerError::Unavailable(_))));
    cluster.restart(0).await;
    assert_eq!(new.recover(writer.id).await, Ok(10));
    new.healed_within(10).await;
    for at in 0..3 {
        assert!(cluster.holds(at, writer.id, 10).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lost_the_end_of_its_log_is_no_evidence() {
    let mut cluster = Cluster::of(3).await;
    let old = cluster.broker().await;
    let mut writer = old.open(3, 2).await;
    cluster.kill(2).await;
    for _ in 0..10 {
        writer.write(1, 10_000).await.unwrap();
    }
    writer.handle.stop();
    cluster.kill(0).await;
    cluster.nodes[1].local.shutdown().await.unwrap();
    let (segment, length) = cluster.segment(1);
    assert!(cluster.nodes[1].disk.truncate(&segment, length / 2));
    cluster.restart(1).await;
    cluster.restart(2).await;

    let new = cluster.broker().await;
    assert!(matches!(new.recover(writer.id).await, Err(LedgerError::Unavailable(_))));
    cluster.restart(0).await;
    assert_eq!(new.recover(writer.id).await, Ok(10));
    new.healed_within(10).await;
    assert!(cluster.holds(1, writer.id, 10).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_back_that_lacks_its_quorum_uses_a_spare() {
    let cluster = Cluster::of(3).await;
    let old = cluster.broker().await;
    let mut writer = old.open(2, 2).await;
    writer.write(5, 100).await.unwrap();
    writer.write(5, 100).await.unwrap();
    writer.handle.stop();
    let dead = cluster.index_of(&old.in_sync(writer.id).await[0]);
    cluster.kill(dead).await;

    let new = cluster.broker().await;
    assert_eq!(new.recover(writer.id).await, Ok(10));
    assert_reads(&new.reader(writer.id, 10), 10).await;
    new.healed_within(40).await;
    for at in (0..3).filter(|at| *at != dead) {
        assert!(cluster.holds(at, writer.id, 10).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_cannot_escape_a_fence_by_changing_its_ensemble() {
    let mut cluster = Cluster::of(2).await;
    let broker = cluster.broker().await;
    let mut writer = broker.open(1, 1).await;
    writer.write(5, 100).await.unwrap();
    let used = cluster.index_of(&broker.in_sync(writer.id).await[0]);
    cluster.kill(used).await;
    // The guard still holds, so only the mark on the ledger can stop the writer.
    assert!(matches!(broker.recover(writer.id).await, Err(LedgerError::Unavailable(_))));

    assert_eq!(writer.write(1, 100).await, Err(LedgerError::Fenced));
    cluster.restart(used).await;
    assert_eq!(broker.recover(writer.id).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn racing_recoveries_agree() {
    for head_start in 0..8 {
        let cluster = Cluster::in_zones(&[""; 3], head_start).await;
        let broker = cluster.broker().await;
        let mut writer = broker.open(3, 2).await;
        let id = writer.id;
        let late = async {
            sleep(Duration::from_millis(head_start)).await;
            broker.recover(id).await
        };
        let writing = async { while writer.write(3, 100).await.is_ok() {} };
        let ((), first, second) = tokio::join!(biased; writing, broker.recover(id), late);
        assert_eq!(first, second);
        assert!(first.clone().unwrap() >= writer.committed());
        let entries = first.unwrap();
        assert_reads(&broker.reader(id, entries), entries).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_ledger_needs_no_storage_node_to_recover() {
    let cluster = Cluster::of(1).await;
    let broker = cluster.broker().await;
    let (empty, full) = (broker.filled(1, 1, 0).await, broker.filled(1, 1, 7).await);
    cluster.kill(0).await;
    assert_eq!((broker.recover(empty).await, broker.recover(full).await), (Ok(0), Ok(7)));
}
