//! What must become true of a healed region, beyond what its producers and consumers can see.

use std::time::Duration;

use geminga_client::ErrorCode;
use geminga_metadata::{Metadata, MetadataStore};
use geminga_storage::{LedgerId, StorageNode};

use super::world::World;
use crate::check::Site;

/// Repair and deletion are in no hurry: they also run on timers of up to a minute.
const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until a region has all its brokers and can place a ledger.
pub fn ready(world: &mut World, region: usize, site: &Site) {
    let nodes = || world.machines.iter().filter(|machine| machine.region == region).map(|it| it.config.role);
    let wanted =
        (nodes().filter(|it| it.has_broker()).count(), nodes().filter(|it| it.has_storage()).count());
    world.demand("every node joins", PATIENCE, |world| {
        let status =
            world.complete(site.client().admin().cluster_status()).map_err(|error| error.to_string())?;
        let all = status.brokers.len() == wanted.0 && status.storage_nodes.len() >= wanted.1;
        if all { Ok(()) } else { Err(format!("{status:?}")) }
    });
}

pub fn fully_replicated(world: &mut World, site: &Site) {
    world.demand("every ledger has all its copies", PATIENCE, |world| {
        let status =
            world.complete(site.client().admin().cluster_status()).map_err(|error| error.to_string())?;
        if status.under_replicated_ledgers == 0 { Ok(()) } else { Err(format!("{status:?}")) }
    });
}

/// Deletes a topic, and purges it from the trash.
pub fn delete(world: &mut World, site: &Site, topic: &str) {
    world.demand("the topic is deleted", PATIENCE, |world| {
        match world.complete(site.client().admin().delete_topic(topic)) {
            Err(error) if error.code() != ErrorCode::NOT_FOUND => Err(error.to_string()),
            _ => Ok(()),
        }
    });
    world.demand("the topic is purged", PATIENCE, |world| {
        match world.complete(site.client().admin().purge_topic(topic, None)) {
            Err(error) if error.code() != ErrorCode::NOT_FOUND => Err(error.to_string()),
            _ => Ok(()),
        }
    });
}

/// Once every topic is purged, no record of a partition or a ledger is left, and no node holds an entry.
pub fn nothing_left(world: &mut World) {
    world.demand("deleted topics leave nothing behind", PATIENCE, |world| {
        for store in world.regions.iter().map(|region| region.store.memory.clone()).collect::<Vec<_>>() {
            let page = world
                .complete(store.list("", None, Metadata::PAGE_MAX))
                .map_err(|error| error.to_string())?;
            let keys = page.items.iter().map(|(key, _)| key);
            let left: Vec<_> =
                keys.filter(|key| TOPIC_KEYS.iter().any(|prefix| key.starts_with(prefix))).collect();
            if !left.is_empty() {
                return Err(format!("the metadata store has {left:?}"));
            }
        }
        for at in 0..world.machines.len() {
            let Some(held) = world.machines[at].ask_storage(|node| node.ledgers(None, 100)) else { continue };
            let held = world.complete(held).map_err(|error| error.to_string())?;
            // A health check leaves its one entry.
            if !held.as_ref().is_ok_and(|held| held.iter().all(|ledger| *ledger == LedgerId::PROBE)) {
                return Err(format!("{} holds {held:?}", world.machines[at].name));
            }
        }
        Ok(())
    });
}

/// The keys that exist only for a topic's sake.
const TOPIC_KEYS: &[&str] = &[
    "owners/",
    "chains/",
    "backlogs/",
    "wake/",
    "ledgers/records/",
    "ledgers/repairs/",
    "ledgers/holders/",
    "catalog/ids/",
    "catalog/subscriptions/",
    "catalog/chores/",
    "catalog/trash/",
];
