//! Giving up storage nodes, and saying which offsets go with them.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use geminga_cluster::records::{CHAINS, ChainEntry, linked_ledger};
use geminga_entry::Entry;
use geminga_ledger::{EntryData, Hole, LedgerId};
use geminga_metadata::Metadata;
use geminga_protocol::Result;
use geminga_protocol::admin::{LossReport, LostOffsets};

use crate::Broker;

impl Broker {
    /// Says what giving up the storage nodes with these ids or addresses would lose, and with `accept_loss` does it.
    pub async fn give_up(&self, nodes: &[String], accept_loss: bool) -> Result<LossReport> {
        let extents = read_extents(&self.shared.services.metadata).await?;
        let locate = |ledger, hole: Hole| {
            let envelope = |data: Option<EntryData>| Some(Entry::decode(data?).ok()?.envelope);
            // A ledger that is newer than the listing has no known bounds.
            let whole = extents.get(&ledger).copied().unwrap_or(LostOffsets { start: 0, end: None });
            LostOffsets {
                start: envelope(hole.before).map_or(whole.start, |before| before.end()),
                end: envelope(hole.after).map(|after| after.offset).or(whole.end),
            }
        };
        let services = &self.shared.services;
        let give_up = |accept_loss| services.ledgers.give_up(nodes, accept_loss, &locate);
        if !accept_loss || self.homes().all().is_empty() || give_up(false).await?.ledgers == 0 {
            return Ok(give_up(accept_loss).await?);
        }
        // Before, in case this broker dies, and after, since a copy may be found whole in between.
        services.lineage.note_loss().await?;
        let report = give_up(true).await?;
        services.lineage.note_loss().await.map(|()| report)
    }

    /// What the region has lost with storage nodes that were given up.
    pub async fn losses(&self) -> Result<LossReport> {
        Ok(self.shared.services.ledgers.losses(|_| true).await?)
    }
}

/// The offsets that would be lost with the whole of each ledger of messages, as far as the chains say.
async fn read_extents(metadata: &Metadata) -> Result<BTreeMap<LedgerId, LostOffsets>> {
    let mut extents = BTreeMap::new();
    // A partition's links are listed together, oldest first.
    let (mut partition, mut sealed_to) = (String::new(), 0);
    let mut pages = metadata.pages::<ChainEntry>(CHAINS, Metadata::PAGE_MAX);
    while let Some(page) = pages.try_next().await? {
        for (key, link) in page.items {
            let of = key.split_inclusive('/').take(2).collect();
            if of != partition {
                (partition, sealed_to) = (of, 0);
            }
            let extent = match link.value {
                ChainEntry::Data(Some(segment)) => {
                    sealed_to = segment.end.max(sealed_to);
                    LostOffsets { start: segment.start, end: Some(segment.end) }
                }
                ChainEntry::Data(None) => LostOffsets { start: sealed_to, end: None },
                ChainEntry::Compacted(Some(view)) => LostOffsets { start: view.start, end: Some(view.end) },
                ChainEntry::Rewriting(_) | ChainEntry::Compacted(None) | ChainEntry::State => continue,
            };
            extents.extend(linked_ledger(&key).map(|ledger| (ledger, extent)));
        }
    }
    Ok(extents)
}
