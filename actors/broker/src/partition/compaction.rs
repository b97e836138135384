//! Compaction: a new ledger that holds the latest message of each key, under the offsets that they had.
//!
//! A round reads the log past the present view to learn the latest offsets, then copies what survives from
//! the view and that stretch of log. Only the stretch's keys are held in memory, and they bound its length.

use std::ops::Range;

use geminga_cluster::OwnedPartition;
use geminga_cluster::records::ChainEntry;
use geminga_log::{LatestByKey, Read, Segment};
use geminga_protocol::{Offset, Result};
use geminga_runtime::watch;

use super::PartitionMsg;
use crate::PartitionHandle;

/// How much memory one round's keys may take.
const KEYS_BYTES_MAX: usize = 32 << 20;
const READ_BYTES: usize = 1 << 20;

/// How many entries the new ledger has committed.
pub(crate) type Progress = watch::Sender<Result<u64>>;

pub(super) async fn run(
    partition: &PartitionHandle,
    owned: &OwnedPartition,
    stretch: Range<Offset>,
) -> Result<Segment> {
    let read = async |from| {
        let read = Read { from, bytes_max: READ_BYTES, compacted: Some(Offset::MAX) };
        partition.0.log.read(read, &partition.0.shared.budget.reads).await
    };
    let (mut latest, mut end) = (LatestByKey::default(), 0);
    while end < stretch.end && latest.bytes() < KEYS_BYTES_MAX {
        let page = read(end).await?;
        page.entries.iter().for_each(|entry| latest.note(entry, entry.envelope.offset < stretch.start));
        end = page.span.end;
    }

    let open = owned.create(&partition.topic(), ChainEntry::Compacted(None)).await?;
    let mut view = Segment::empty(open.id(), 0);
    let (progress, mut committed) = watch::channel(Ok(0));
    let ledger = partition.0.address.ask(|reply| PartitionMsg::WriteCompacted(open, progress, reply));
    let ledger = ledger.await.ok_or_else(crate::moved)?;
    let mut next = 0;
    while next < end {
        let page = read(next).await?;
        let mut survivors = Vec::new();
        for entry in page.entries.iter().filter(|entry| entry.envelope.offset < end) {
            survivors.extend(
                latest.survivors(entry)?.inspect(|entry| view.add(entry)).map(|entry| entry.encode()),
            );
        }
        ledger.append(survivors);
        let settled =
            |progress: &Result<u64>| !progress.as_ref().is_ok_and(|entries| *entries < view.entries);
        committed.wait_for(settled).await.map_err(|_| crate::moved())??;
        next = page.span.end;
    }
    view.end = end;
    owned.seal(view.ledger, Some(ledger), ChainEntry::Compacted(Some(view.clone()))).await?;
    Ok(view)
}
