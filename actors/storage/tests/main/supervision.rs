//! Actors that die, and nodes that stop.

use std::time::Duration;

use futures::future::try_join_all;
use geminga_metadata::Metadata;
use geminga_storage::{
    Config, Health, LedgerId, NodeLiveness, NodeRecord, Options, SimDisk, Storage, StorageError, StorageNode,
};

use crate::harness::{Calls, Node, env, small_segments, until};

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_actor_loses_nothing_and_fails_no_call() {
    let mut node = Node::new(small_segments()).await;
    let mut next = 0;
    for kind in ["log writer", "reclaimer", "scrubber", "storage"].repeat(5) {
        let find = || node.root.tree().walk().into_iter().find(|actor| actor.kind() == kind);
        until("the actor runs", async || find().is_some()).await;
        let parent = node
            .root
            .tree()
            .walk()
            .into_iter()
            .find(|actor| actor.children().iter().any(|child| child.kind() == kind));
        let parent = parent.unwrap();
        let (failures, mut answers) = (parent.child_failures(), Vec::new());
        for step in 0..20 {
            // Ledger 1 stays, and each of the others is deleted a few steps after its append.
            answers.extend([node.put(1, next..next + 1, 500), node.delete(vec![LedgerId(next + 2)])]);
            drop(node.put(next + 10, 0..1, 5000));
            next += 1;
            if step == 10 {
                find().unwrap().inject_panic();
            }
            tokio::time::sleep(Duration::from_micros(700)).await;
        }
        try_join_all(answers).await.unwrap();
        until("the actor has failed", async || parent.child_failures() > failures).await;
    }
    until("space is still reclaimed", async || node.files(".log").len() < 12).await;
    node.lose_power().await;
    node.assert_holds(1, 0..next, 500).await;
}

#[tokio::test(start_paused = true)]
async fn calls_fail_instead_of_hanging_once_the_parent_has_stopped() {
    let node = Node::new(Config::default()).await;
    node.put(1, 0..1, 10).await.unwrap();
    node.root.stop();
    until("calls fail", async || node.status().await.is_err()).await;
    assert!(matches!(node.put(1, 1..2, 10).await, Err(StorageError::Unreachable(_))));
}

#[tokio::test(start_paused = true)]
async fn shutdown_writes_what_is_queued_and_then_refuses() {
    let mut node = Node::new(small_segments()).await;
    let queued = try_join_all((0..100).map(|id| node.put(1, id..id + 1, 100_000)));
    node.shutdown().await.unwrap();
    queued.await.unwrap();
    assert!(matches!(node.put(1, 100..101, 10).await, Err(StorageError::Unreachable(_))));
    node.lose_power().await;
    node.assert_holds(1, 0..100, 100_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_registers_reports_its_health_and_leaves() {
    let (disk, metadata) = (SimDisk::new(1), Metadata::in_memory());
    let storage = Storage::open_on(disk.mount(), Config::default(), &env(1)).await.unwrap();
    let (node, _root) =
        storage.spawn(Options { metadata: Some(metadata.clone()), zone: "b".into(), ..Options::default() });
    let id = node.id();
    let health = async || {
        metadata.get::<NodeLiveness>(&NodeLiveness::key_of(id)).await.unwrap().map(|live| live.value.health)
    };
    node.registered().await.unwrap();
    assert_eq!(health().await, Some(Health::Up));
    disk.set_capacity(1 << 20);
    until("it is listed as full", async || health().await == Some(Health::Full)).await;
    node.shutdown().await.unwrap();
    assert_eq!(health().await, None);
    let record = metadata.get::<NodeRecord>(&NodeRecord::key_of(id)).await.unwrap().unwrap();
    assert_eq!(
        record.value,
        NodeRecord { id, address: None, zone: "b".into(), level: geminga_runtime::Level::NEWEST }
    );
}
