//! The metrics of the node itself: its actors, its memory and its disk.

use std::collections::BTreeMap;

use geminga_runtime::{ActorTree, Budget};
use geminga_storage::{Health, LocalNode, StorageNode};
use geminga_telemetry::Metrics;

pub(super) fn actors(tree: &ActorTree, metrics: &mut Metrics) {
    metrics.gauge("build_info", "Always 1").add([("version", env!("CARGO_PKG_VERSION"))], true);
    let (actors, mut kinds, mut failures) = (tree.walk(), BTreeMap::<_, u64>::new(), tree.failures());
    let mut listeners = BTreeMap::<_, u64>::new();
    for actor in &actors {
        *kinds.entry(actor.kind()).or_default() += 1;
        failures.entry(actor.kind()).or_default();
        if actor.kind() == "listener" {
            *listeners.entry(actor.name()).or_default() += actor.children().len() as u64;
        }
    }
    let family = metrics.gauge("connections", "Open connections");
    listeners.into_iter().for_each(|(name, count)| family.add([("listener", name)], count));
    let family = metrics.gauge("actors", "Actors that run");
    kinds.into_iter().for_each(|(kind, count)| family.add([("kind", kind)], count));
    let family = metrics.counter("actor_restarts_total", "Actors that failed, for their parents to replace");
    failures.into_iter().for_each(|(kind, count)| family.add([("kind", kind)], count));
}

pub(super) fn memory(budget: &Budget, groups_used: usize, metrics: &mut Metrics) {
    let Budget {
        publish,
        replication_in,
        replication_out,
        reads,
        read_ahead,
        storage,
        exports,
        compaction,
        control,
        cache_bytes: _,
        group_bytes,
    } = budget;
    let shares = [
        ("publish", publish),
        ("replication_in", replication_in),
        ("replication_out", replication_out),
        ("reads", reads),
        ("read_ahead", read_ahead),
        ("storage", storage),
        ("exports", exports),
        ("compaction", compaction),
        ("control", control),
    ];
    let mut shares = Vec::from(shares.map(|(name, share)| (name, share.size(), share.used())));
    shares.push(("groups", *group_bytes, groups_used));
    let family = metrics.gauge("memory_budget_bytes", "The size of a share of the memory budget");
    shares.iter().for_each(|(name, size, _)| family.add([("share", name)], *size as u64));
    let family = metrics.gauge("memory_used_bytes", "How much of the share is in use");
    shares.iter().for_each(|(name, _, used)| family.add([("share", name)], *used as u64));
}

pub(super) async fn storage(node: &LocalNode, metrics: &mut Metrics) {
    metrics.histogram("storage_sync_seconds", "Writing and syncing one group of entries", node.syncs());
    let Ok(status) = node.status().await else { return };
    for (name, help, value) in [
        ("used_bytes", "The size of the log on disk", status.bytes_used),
        ("live_bytes", "The part of the log that is not deleted", status.bytes_live),
        ("free_bytes", "How much more the log may take", status.bytes_free),
        ("damaged_ledgers", "Ledgers that have lost entries on this disk", status.damaged.len() as u64),
        ("full", "Whether it refuses messages for want of space", (status.health == Health::Full).into()),
        ("failed", "Whether a write failed and it has stopped", (status.health == Health::Failed).into()),
    ] {
        metrics.gauge(&format!("storage_{name}"), help).add([], value);
    }
}
