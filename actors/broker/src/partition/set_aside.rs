//! Puts the messages that a standby has and its home has not into the trash, before the standby drops them.

use std::ops::Range;

use geminga_catalog::Aside;
use geminga_cluster::records::ChainEntry;
use geminga_cluster::{OwnedPartition, Removal};
use geminga_entry::Entry;
use geminga_log::{Segment, ids};
use geminga_messaging::partition::home::Offer;
use geminga_metadata::retry_conflicts_among;
use geminga_protocol::admin::SetAsidePart;
use geminga_protocol::{Offset, Result};
use geminga_runtime::watch;

use super::{PartitionMsg, Scan};
use crate::PartitionHandle;

/// It may be repeated. The messages keep their ids, and are numbered from offset 0.
pub(super) async fn set_aside(
    partition: &PartitionHandle,
    owned: &OwnedPartition,
    offsets: Range<Offset>,
    offer: &Offer,
) -> Result<()> {
    let topic = partition.topic();
    let _stays_loaded = partition.0.waiting_readers.enter();
    // Until it is given away, a load takes it for a compaction's that was not finished, and deletes it.
    let open = owned.create(&topic, ChainEntry::Compacted(None)).await?;
    let mut segment = Segment::empty(open.id(), 0);
    let (progress, mut committed) = watch::channel(Ok(0));
    let ledger = partition.0.address.ask(|reply| PartitionMsg::WriteAside(open, progress, reply));
    let ledger = ledger.await.ok_or_else(crate::moved)?;

    let (mut scan, mut found) = (Scan::new(partition, offsets), None::<SetAsidePart>);
    while let Some(entries) = scan.next().await? {
        let mut kept = Vec::new();
        for entry in entries.iter().filter(|entry| is_lacked(entry, offer)) {
            let envelope = &entry.envelope;
            let part = found.get_or_insert_with(|| SetAsidePart {
                partition: partition.index(),
                offsets: envelope.offset..envelope.offset,
                messages: 0,
                first: format!("{}/{}/{}", envelope.origin, partition.index(), envelope.origin_sequence),
            });
            part.offsets.end = envelope.end();
            part.messages += envelope.offsets_from(0).iter().map(|run| run.end - run.start).sum::<u64>();
            let entry = placed_after(&segment, entry);
            segment.add(&entry);
            kept.push(entry.encode());
        }
        ledger.append(kept);
        let settled = |progress: &Result<u64>| !progress.as_ref().is_ok_and(|done| *done < segment.entries);
        committed.wait_for(settled).await.map_err(|_| crate::moved())??;
    }
    ledger.close().await?;

    let is_given = match &found {
        Some(part) => give_to_trash(partition, owned, &segment, offer.term, part).await?,
        None => false,
    };
    if !is_given {
        return owned.delete(vec![segment.ledger], Removal::of_data(&topic)).await;
    }
    if let Some(SetAsidePart { partition, offsets, messages, .. }) = found {
        tracing::warn!(
            "partition {partition} of {} had {messages} messages at offsets {offsets:?} that its home has not: they are \
             set aside in the trash, see `geminga geo status`",
            topic.name
        );
    }
    Ok(())
}

fn is_lacked(Entry { envelope, .. }: &Entry, offer: &Offer) -> bool {
    !envelope.is_emptied() && envelope.origin_end() > ids::at(&offer.origins, &envelope.origin)
}

/// An entry as the next of a segment. One whose transaction is open is kept, since that may have been committed.
fn placed_after(segment: &Segment, entry: &Entry) -> Entry {
    let mut entry = entry.clone();
    let envelope = &mut entry.envelope;
    envelope.offset = segment.end;
    envelope.append_time = envelope.append_time.max(segment.last_append);
    envelope.time_mark = envelope.max_time.max(segment.max_time);
    envelope.compacted_before = 0;
    envelope.transaction = None;
    entry
}

/// False if the trash has these messages already.
async fn give_to_trash(
    partition: &PartitionHandle,
    owned: &OwnedPartition,
    segment: &Segment,
    term: u64,
    part: &SetAsidePart,
) -> Result<bool> {
    let (topic, trash) = (partition.topic(), owned.services.catalog.trash());
    // Each other partition can get in first once, and so can the trash's upkeep after it.
    retry_conflicts_among(2 * topic.partitions as usize, format!("the trash of {}", topic.name), || async {
        match trash.aside(&topic, term, part).await? {
            Aside::Done => Ok(Some(false)),
            Aside::Into(id, txn) => Ok(owned.give_away(segment.clone(), id, *txn).await?.then_some(true)),
        }
    })
    .await
}
