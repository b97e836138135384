//! Empties the trash, oldest first, for a storage node that is nearly full.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use geminga_catalog::ChoreKind;
use geminga_ledger::{Shortage, shortages};
use geminga_protocol::{Result, TopicId};
use tokio::time::sleep;

use super::LOOK_EVERY;
use super::shelve::ledgers_of;
use crate::RegionServices;

/// How long a storage node gets to hear of deletions and count its room again.
const SETTLE_TIME: Duration = Duration::from_secs(5);

/// It asks nothing while the trash is known to be empty.
pub(super) async fn watch_disks(services: &RegionServices, is_empty: &AtomicBool) {
    let mut used_before = BTreeMap::new();
    loop {
        sleep(LOOK_EVERY).await;
        if !services.cluster.is_first() || is_empty.load(Ordering::Relaxed) {
            continue;
        }
        // One node at a time, since what is erased for it gives the others room too.
        for shortage in shortages(&services.ledgers).await {
            let before = used_before.insert(shortage.node.clone(), shortage.bytes_used);
            // What it is still reclaiming may be enough.
            if before.is_some_and(|before| shortage.bytes_used < before) {
                continue;
            }
            match make_room(services, &shortage).await {
                Ok(false) => {}
                Ok(true) => {
                    settle(services).await;
                    break;
                }
                Err(error) => tracing::debug!("the trash will be emptied later: {error}"),
            }
        }
    }
}

/// Erases about as much as the node lacks. False if the trash has nothing on it.
async fn make_room(services: &RegionServices, shortage: &Shortage) -> Result<bool> {
    let bin = services.catalog.trash().bin();
    let mut oldest_first = Vec::new();
    let mut pages = bin.pages();
    while let Some(page) = pages.try_next().await? {
        oldest_first.extend(page.items.into_iter().map(|(_, entry)| entry));
    }
    oldest_first.sort_by_key(|entry| (entry.value.may_be_unmeant(), entry.value.order));
    let (mut lacking, mut has_erased) = (shortage.bytes, false);
    for entry in &oldest_first {
        if lacking == 0 {
            break;
        }
        if has_data_on(services, entry.value.id, &shortage.node).await?
            && bin.erase(entry, "a disk is nearly full").await?
        {
            let (node, topic) = (&shortage.node, &entry.value.topic);
            tracing::warn!("storage node {node} is nearly full, so {topic} is erased from the trash early");
            // One that has not been measured may be enough by itself.
            lacking = entry.value.size.map_or(0, |size| lacking.saturating_sub(size.bytes));
            has_erased = true;
        }
    }
    Ok(has_erased)
}

async fn has_data_on(services: &RegionServices, topic: TopicId, node: &String) -> Result<bool> {
    for (ledger, _) in ledgers_of(services, topic).await? {
        let copies = services.ledgers.describe(ledger).await?;
        if copies.in_sync.contains(node) || copies.out_of_sync.contains(node) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Waits until what has been erased shows as room.
async fn settle(services: &RegionServices) {
    let is_erasing = async || match services.catalog.chores(None).await {
        Ok(chores) => chores.iter().any(|chore| matches!(chore.kind, ChoreKind::TopicDeleted { .. })),
        Err(_) => true,
    };
    while is_erasing().await {
        sleep(LOOK_EVERY).await;
    }
    sleep(SETTLE_TIME).await;
}
