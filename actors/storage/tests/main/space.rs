//! Reclaiming, and a disk that is full.

use std::time::Duration;

use futures::future::try_join_all;
use geminga_storage::AppendClass::{Recovery, Repair, State};
use geminga_storage::{Config, Health, LedgerId, SimDisk, StorageError, StorageNode};
use tokio::time::Instant;

use crate::harness::{Calls, Node, small_segments, until};

fn log_bytes(node: &Node) -> u64 {
    node.files(".log").iter().map(|(_, bytes)| bytes).sum()
}

/// Appends to four ledgers in turn until the node is full, and returns how many entries each has.
async fn fill(node: &Node) -> u64 {
    for id in 0.. {
        for ledger in 1..=4 {
            match node.put(ledger, id..id + 1, 8000).await {
                Err(StorageError::Full) => return id,
                other => other.unwrap(),
            }
        }
    }
    unreachable!()
}

async fn small_disk() -> Node {
    let disk = SimDisk::new(0);
    disk.set_capacity(4 << 20);
    Node::open(disk, Config::default()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn sparse_segments_are_rewritten_at_the_set_speed_and_marks_outlive_them() {
    let mut node = Node::new(Config { reclaim_bytes_per_second: 50_000, ..small_segments() }).await;
    node.fence(LedgerId(3)).await.unwrap();
    node.delete(vec![LedgerId(4)]).await.unwrap();
    for id in 0..100 {
        try_join_all([node.put(1, id..id + 1, 4000), node.put(2, id..id + 1, 16_000)]).await.unwrap();
    }
    let (first, began) = (node.files(".log")[0].clone(), Instant::now());
    assert!(log_bytes(&node) > 2_000_000);
    node.delete(vec![LedgerId(2)]).await.unwrap();
    until("the log has shrunk", async || log_bytes(&node) < 600_000 && node.files(".log")[0] != first).await;
    assert!(began.elapsed() > Duration::from_secs(6), "{:?}", began.elapsed());
    assert!((400_000..450_000).contains(&node.status().await.unwrap().bytes_live));

    node.lose_power().await;
    node.assert_holds(1, 0..100, 4000).await;
    assert_eq!(node.fence(LedgerId(1)).await, Ok(Some(98)));
    node.assert_fenced(3).await;
    node.assert_deleted(2).await;
    node.assert_deleted(4).await;
}

#[tokio::test(start_paused = true)]
async fn an_emptied_node_gives_back_even_its_active_segment_and_keeps_deletions_compact() {
    let mut node = Node::new(Config::default()).await;
    for id in 0..20 {
        node.put(1, id..id + 1, 500_000).await.unwrap();
    }
    for thousand in 0..100 {
        node.delete((thousand * 1000..(thousand + 1) * 1000).map(LedgerId).collect()).await.unwrap();
    }
    until("the entries' space is back", async || node.disk.used_bytes() < 5 << 20).await;
    node.lose_power().await;
    assert!(node.files("checkpoint.0")[0].1 < 20_000);
    node.assert_deleted(99_999).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_dead_segment_goes_in_steps_and_a_power_loss_among_them_harms_nothing() {
    let mut node = Node::new(Config::default()).await;
    for id in 0..140 {
        node.put(1, id..id + 1, 500_000).await.unwrap();
    }
    node.restart().await;
    node.put(2, 0..3, 1000).await.unwrap();
    let (name, length) = node.files(".log").into_iter().max_by_key(|(_, length)| *length).unwrap();
    assert!(length > 24 << 20, "{length}");
    node.delete(vec![LedgerId(1)]).await.unwrap();
    while node.files(&name)[0].1 == length {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    // A step that finishes another segment has less left for this one.
    assert!(node.files(&name)[0].1 >= length - (8 << 20), "{:?} of {length}", node.files(&name));

    node.lose_power().await;
    assert_eq!(node.files(&name), []);
    node.assert_holds(2, 0..3, 1000).await;
    node.assert_deleted(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_data_serves_the_rest_restarts_and_resumes() {
    let mut node = small_disk().await;
    let count = fill(&node).await;
    assert!(count * 4 * 8000 > 5 << 19, "{count}");
    for round in 0..3 {
        assert_eq!(node.status().await.unwrap().health, Health::Full);
        assert_eq!(node.put(5, 0..1, 10).await, Err(StorageError::Full));
        assert_eq!(node.put_as(Repair, 5, 0..1, 10).await, Err(StorageError::Full));
        node.put_as(State, 6, round..round + 1, 100).await.unwrap();
        node.fence(LedgerId(7 + round)).await.unwrap();
        node.put_as(Recovery, 7 + round, 0..1, 100).await.unwrap();
        node.assert_holds(1, 0..count, 8000).await;
        node.lose_power().await;
    }
    // No segment is left dead or even half so, and room must come from rewriting.
    node.delete(vec![LedgerId(2)]).await.unwrap();
    until("it has room", async || node.health() == Health::Up).await;
    node.put(5, 0..1, 10).await.unwrap();
    for ledger in [1, 3, 4] {
        node.assert_holds(ledger, 0..count, 8000).await;
    }
}

async fn copy_on_write_disk() -> Node {
    let disk = SimDisk::new(0);
    disk.copy_on_write();
    disk.set_capacity(4 << 20);
    Node::open(disk, Config::default()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_reserves_nothing_keeps_the_whole_reserve_and_resumes() {
    let node = copy_on_write_disk().await;
    let count = fill(&node).await;
    assert_eq!(node.health(), Health::Full);
    // The reserve is 1 MiB, of which the ballast is a quarter.
    assert!((4 << 20) - node.disk.used_bytes() > 700 << 10, "{}", node.disk.used_bytes());
    node.delete(vec![LedgerId(2), LedgerId(3)]).await.unwrap();
    until("it has room", async || node.health() == Health::Up).await;
    node.put(5, 0..1, 10).await.unwrap();
    node.assert_holds(1, 0..count, 8000).await;
}

#[tokio::test(start_paused = true)]
async fn a_write_into_allocated_space_that_finds_none_is_refused_and_the_node_resumes() {
    for goes_on_writing in [false, true] {
        let mut node = copy_on_write_disk().await;
        node.put(1, 0..10, 1000).await.unwrap();
        until("the ballast is written", async || node.disk.used_bytes() > 256 << 10).await;
        // Another program fills the disk twice, each time before the node has looked. The ballast covers the first.
        node.disk.set_capacity(node.disk.used_bytes());
        node.put(1, 10..20, 1000).await.unwrap();
        node.disk.set_capacity(node.disk.used_bytes() + 10_000);
        assert_eq!(node.put_as(State, 2, 0..20, 1000).await, Err(StorageError::Full));
        assert_eq!(node.health(), Health::Full);

        node.disk.set_capacity(4 << 20);
        until("it has room", async || node.health() == Health::Up).await;
        let end = 20 + u64::from(goes_on_writing);
        if goes_on_writing {
            node.put(1, 20..end, 1000).await.unwrap();
        }
        node.lose_power().await;
        node.assert_holds(1, 0..end, 1000).await;
        assert_eq!((node.ranges(2).await, node.status().await.unwrap().damaged), (vec![], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn state_cannot_take_the_room_that_reclaiming_needs() {
    let node = small_disk().await;
    fill(&node).await;
    let mut next = 0;
    while node.put_as(State, 6, next..next + 1, 8000).await.is_ok() {
        next += 1;
    }
    assert!(next > 20, "{next}");
    node.delete(vec![LedgerId(1), LedgerId(2)]).await.unwrap();
    until("it has room", async || node.health() == Health::Up).await;
    node.assert_holds(6, 0..next, 8000).await;
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_something_else_has_filled_still_restarts_acks_and_deletes() {
    let mut node = Node::new(Config::default()).await;
    node.put(1, 0..10, 100_000).await.unwrap();
    until("the ballast is there", async || node.disk.files().iter().any(|(name, _)| name == "ballast")).await;
    node.shutdown().await.unwrap();
    node.disk.set_capacity(node.disk.used_bytes());
    node.restart().await;
    node.disk.set_capacity(node.disk.used_bytes() + (100 << 10));
    until("it is full", async || node.health() == Health::Full).await;
    node.put_as(State, 2, 0..1, 100).await.unwrap();
    node.assert_holds(1, 0..10, 100_000).await;
    node.delete(vec![LedgerId(1)]).await.unwrap();
    until("it has room", async || node.health() == Health::Up).await;
}
