//! Erasing, judged by searching the files.

use std::time::Duration;

use futures::future::try_join_all;
use geminga_storage::AppendClass::Repair;
use geminga_storage::{Config, LedgerId, SimDisk, StorageError, StorageNode};
use tokio::time::sleep;

use crate::harness::{Calls, Node, small_segments, trace_of, until};

const SECRET: u64 = 100_001;
const KEPT: u64 = 2;
const PROMPTLY: Duration = Duration::from_secs(3);

fn has_secret(node: &Node) -> bool {
    node.disk.contains(&trace_of(SECRET))
}

/// A little of the secret among much that stays, so that no segment is worth reclaiming.
async fn mixed(config: Config, entries: u64) -> Node {
    let node = Node::new(config).await;
    for id in 0..entries {
        try_join_all([node.put(SECRET, id..id + 1, 100), node.put(KEPT, id..id + 1, 7000)]).await.unwrap();
    }
    node
}

async fn erase(node: &Node) {
    assert!(has_secret(node));
    node.erase(vec![LedgerId(SECRET)]).await.unwrap();
}

async fn assert_only_the_secret_is_gone(node: &mut Node, entries: u64) {
    sleep(PROMPTLY).await;
    assert!(!has_secret(node));
    node.lose_power().await;
    assert!(!has_secret(node));
    node.assert_deleted(SECRET).await;
    node.assert_holds(KEPT, 0..entries, 7000).await;
    assert_eq!(node.status().await.unwrap().damaged, []);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_leaves_the_bytes_in_the_open_segment_and_an_erasure_does_not() {
    let mut node = mixed(Config::default(), 5).await;
    node.delete(vec![LedgerId(SECRET)]).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    erase(&node).await;
    assert_only_the_secret_is_gone(&mut node, 5).await;
}

#[tokio::test(start_paused = true)]
async fn many_erasures_move_nothing_and_share_their_syncs() {
    let mut node = mixed(small_segments(), 70).await;
    try_join_all((1000..1100).map(|ledger| node.put(ledger, 0..1, 20))).await.unwrap();
    sleep(PROMPTLY).await;
    let closed = |node: &Node| node.files(".log")[..9].to_vec();
    let (before, syncs) = (closed(&node), node.disk.syncs());
    erase(&node).await;
    for ledger in 1000..1100 {
        node.erase(vec![LedgerId(ledger)]).await.unwrap();
    }
    sleep(PROMPTLY).await;
    assert!((1000..1100).all(|ledger| !node.disk.contains(&trace_of(ledger))));
    assert_eq!(closed(&node), before);
    // Each call's mark takes two, and its segments and their checkpoints some more.
    assert!(node.disk.syncs() - syncs < 2 * 101 + 90, "{}", node.disk.syncs() - syncs);
    assert_only_the_secret_is_gone(&mut node, 70).await;
}

#[tokio::test(start_paused = true)]
async fn copies_that_later_ones_replaced_go_too_even_with_no_index() {
    for loses_indexes in [false, true] {
        let mut node = Node::new(small_segments()).await;
        for _ in 0..2 {
            try_join_all([node.put_as(Repair, SECRET, 0..3, 100), node.put(KEPT, 0..1, 7000)]).await.unwrap();
        }
        for id in 1..200 {
            node.put(KEPT, id..id + 1, 7000).await.unwrap();
        }
        node.put_as(Repair, SECRET, 0..3, 100).await.unwrap();
        node.restart().await;
        erase(&node).await;
        for (name, _) in node.files(".index").into_iter().filter(|_| loses_indexes) {
            node.disk.remove(&name);
        }
        assert_only_the_secret_is_gone(&mut node, 200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_index_is_rebuilt_past_erased_entries() {
    let mut node = mixed(small_segments(), 30).await;
    erase(&node).await;
    until("it is gone", async || !has_secret(&node)).await;
    for (name, _) in node.files(".index") {
        node.disk.remove(&name);
    }
    assert_only_the_secret_is_gone(&mut node, 30).await;
}

#[tokio::test(start_paused = true)]
async fn an_erasure_goes_on_after_a_power_loss_at_any_of_its_syncs() {
    for syncs in 0.. {
        let mut node = mixed(small_segments(), 20).await;
        node.disk.set_sync_time(Duration::from_millis(10));
        erase(&node).await;
        let last = node.disk.syncs() + syncs;
        while node.disk.syncs() < last && has_secret(&node) {
            sleep(Duration::from_millis(2)).await;
        }
        let was_done = !has_secret(&node);
        node.lose_power().await;
        assert_only_the_secret_is_gone(&mut node, 20).await;
        if was_done {
            return assert!(syncs > 5, "{syncs}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_append_that_raced_with_the_erasure_goes_too_however_late_it_lands() {
    let mut node = mixed(small_segments(), 20).await;
    sleep(PROMPTLY).await;
    node.disk.set_sync_time(Duration::from_millis(100));
    let erased = node.erase(vec![LedgerId(SECRET)]);
    sleep(Duration::from_millis(10)).await;
    let late = [node.put(SECRET, 20..21, 100), node.put(KEPT, 20..30, 7000)];
    erased.await.unwrap();
    node.disk.set_sync_time(Duration::from_millis(1));
    assert_eq!(futures::future::join_all(late).await, [Err(StorageError::Deleted(LedgerId(SECRET))), Ok(())]);
    assert_only_the_secret_is_gone(&mut node, 30).await;
}

#[tokio::test(start_paused = true)]
async fn what_a_write_that_found_no_space_left_behind_goes_too() {
    let disk = SimDisk::new(0);
    disk.copy_on_write();
    disk.set_capacity(4 << 20);
    let mut node = Node::open(disk, Config::default()).await.unwrap();
    node.put(KEPT, 0..1, 7000).await.unwrap();
    until("the ballast is written", async || node.disk.used_bytes() > 256 << 10).await;
    // The ballast covers the first time that another program fills the disk.
    node.disk.set_capacity(node.disk.used_bytes());
    node.put(KEPT, 1..2, 7000).await.unwrap();
    node.disk.set_capacity(node.disk.used_bytes() + 10_000);
    let refused = node.put_as(geminga_storage::AppendClass::State, SECRET, 0..20, 1000).await;
    assert_eq!(refused, Err(StorageError::Full));
    node.disk.set_capacity(4 << 20);
    erase(&node).await;
    assert_only_the_secret_is_gone(&mut node, 2).await;
}
