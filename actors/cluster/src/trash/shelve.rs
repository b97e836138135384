//! Puts a deleted topic's partitions in the state of ones that are idle for good, and measures them.

use futures::TryStreamExt;
use geminga_catalog::{Trashed, TrashedSize};
use geminga_entry::Entry;
use geminga_ledger::{LedgerId, estimate_bytes, last_entry};
use geminga_metadata::{Condition, Outcome, Txn, Versioned};
use geminga_protocol::{Error, Result, TopicId};

use crate::RegionServices;
use crate::records::{AWAKE, CHAINS, ChainEntry, OWNERS, Ownership, PartitionKey, linked_ledger};

/// It can stop anywhere and start over. A restore wakes the partitions again.
pub(super) async fn shelve(services: &RegionServices, entry: &Versioned<Trashed>) -> Result<TrashedSize> {
    let still_deleted = services.catalog.trash().unchanged(entry);
    release_partitions(services, entry.value.id, &still_deleted).await?;
    let mut size = TrashedSize::default();
    for (ledger, link) in ledgers_of(services, entry.value.id).await? {
        size.ledgers += 1;
        // Repair and decommissioning can finish only with a ledger that is closed.
        let (bytes, last_append) = match link {
            ChainEntry::Data(Some(segment)) | ChainEntry::Compacted(Some(segment)) => {
                (segment.bytes, Some(segment.last_append).filter(|_| segment.entries > 0))
            }
            ChainEntry::Data(None) | ChainEntry::Rewriting(_) | ChainEntry::Compacted(None) => {
                let entries = services.ledgers.recover(ledger, still_deleted.clone()).await?;
                let last =
                    last_entry(&services.ledgers, ledger, entries).await?.map(Entry::decode).transpose()?;
                let bytes = estimate_bytes(&services.ledgers, ledger, entries).await?;
                (bytes, last.map(|last| last.envelope.append_time))
            }
            ChainEntry::State => {
                services.ledgers.recover(ledger, still_deleted.clone()).await.map(|_| (0, None))?
            }
        };
        size.bytes += bytes;
        size.last_append = size.last_append.max(last_append);
    }
    Ok(size)
}

pub(super) async fn ledgers_of(
    services: &RegionServices,
    topic: TopicId,
) -> Result<Vec<(LedgerId, ChainEntry)>> {
    let links = services.metadata.list_all::<ChainEntry>(&format!("{CHAINS}{topic}/")).await?;
    Ok(links.into_iter().filter_map(|(key, link)| Some((linked_ledger(&key)?, link.value))).collect())
}

/// Ends each partition's ownership, which stops its last owner's writes, and drops its alarms and its backlogs.
async fn release_partitions(
    services: &RegionServices,
    topic: TopicId,
    still_deleted: &Condition,
) -> Result<()> {
    let prefix = format!("{OWNERS}{topic}/");
    let mut pages = services.metadata.pages::<Ownership>(&prefix, Txn::OPS_MAX / 5);
    while let Some(page) = pages.try_next().await? {
        let mut txn = services.metadata.txn().when(still_deleted.clone());
        for (index, stored) in &page.items {
            let Ok(index) = index.parse() else { continue };
            let key = PartitionKey { topic, index };
            txn = txn
                .when_at(&key.owner_key(), stored.revision)
                .put(&key.owner_key(), &Ownership { owner: None, wake: None, ..stored.value.clone() })
                .delete(&key.backlog_key())
                .delete(&key.wake_key(AWAKE))
                .delete(&key.wake_key(stored.value.wake.unwrap_or(AWAKE)));
        }
        if !page.items.is_empty() && txn.commit().await? == Outcome::Conflict {
            return Err(Error::unavailable("it was restored, or a partition was being unloaded"));
        }
    }
    Ok(())
}
