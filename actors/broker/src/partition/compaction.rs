//! Reads and writes the log for compaction, whose rules are in [`geminga_log::compaction`].

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use geminga_cluster::OwnedPartition;
use geminga_cluster::records::ChainEntry;
use geminga_entry::Entry;
use geminga_log::compaction::{Marking, Marks, Rewriter, Rivals, RunEnds};
use geminga_log::{OffsetSet, Read, Scope, Segment};
use geminga_protocol::{Offset, Result};
use geminga_runtime::{Credit, watch};

use super::PartitionMsg;
use crate::PartitionHandle;

const READ_BYTES: usize = 1 << 20;

/// How many entries the new ledger has committed.
pub(crate) type Progress = watch::Sender<Result<u64>>;

/// Goes through the entries at some offsets as they are in their ledgers, a page at a time.
pub(crate) struct Scan<'a> {
    partition: &'a PartitionHandle,
    rest: Range<Offset>,
    /// It covers the last page.
    credit: Arc<Credit>,
}

impl<'a> Scan<'a> {
    pub fn new(partition: &'a PartitionHandle, offsets: Range<Offset>) -> Self {
        Self { partition, rest: offsets, credit: Arc::default() }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Arc<Entry>>>> {
        self.credit = Arc::default();
        if self.rest.is_empty() {
            return Ok(None);
        }
        // The cache answers at once, and each page takes a while to open.
        tokio::task::yield_now().await;
        let read = Read { from: self.rest.start, bytes_max: READ_BYTES, scope: Scope::Ledgers };
        let mut page = self.partition.0.log.read(read, &self.partition.0.shared.budget.reads).await?;
        page.entries.retain(|entry| entry.envelope.offset < self.rest.end);
        self.rest.start = page.span.end;
        self.credit = page.credit;
        Ok(Some(page.entries))
    }
}

/// Makes one pass of a round that is to end at `round_to`.
pub(super) async fn mark(partition: &PartitionHandle, round_to: Offset) -> Result<Box<Marks>> {
    let (log, memory) = (&partition.0.log, &partition.0.shared.budget.compaction);
    let before = log.snapshot().compacted.clone();
    let bytes = Marking::bytes_for(round_to - before.to, memory.size());
    let _credit = memory.take(bytes).await;
    let mut stretch = Scan::new(partition, log.first_chunk(before.to).await?..round_to);
    let mut marking = Marking::new(before, bytes);
    loop {
        let Some(entries) = stretch.next().await? else {
            marking.reach(round_to);
            break;
        };
        if !entries.iter().all(|entry| marking.learn(entry)) {
            break;
        }
    }
    drop(stretch);

    let mut whole = Scan::new(partition, 0..marking.end());
    while let Some(entries) = whole.next().await? {
        for entry in entries {
            marking.mark(&entry);
        }
    }
    Ok(Box::new(marking.finish()))
}

/// Writes a ledger with what is left of some segments, and records that it takes their place.
pub(super) async fn rewrite(
    partition: &PartitionHandle,
    owned: &OwnedPartition,
    sources: Vec<Segment>,
    garbage: OffsetSet,
) -> Result<Segment> {
    let offsets = sources[0].start..sources[sources.len() - 1].end;
    let (mut scan, mut ends) = (Scan::new(partition, offsets.clone()), RunEnds::default());
    while let Some(entries) = scan.next().await? {
        for entry in entries {
            ends.note(&entry.envelope);
        }
    }

    let mut rewriter = Rewriter::new(sources, garbage, ends);
    let open = owned.create(&partition.topic(), ChainEntry::Rewriting(rewriter.plan().clone())).await?;
    let id = open.id();
    let (progress, mut committed) = watch::channel(Ok(0));
    let ledger = partition.0.address.ask(|reply| PartitionMsg::WriteCompacted(open, progress, reply));
    let ledger = ledger.await.ok_or_else(crate::moved)?;
    let mut scan = Scan::new(partition, offsets);
    while let Some(entries) = scan.next().await? {
        let mut left = Vec::new();
        for entry in entries {
            left.extend(rewriter.rewrite(&entry)?.map(|entry| entry.encode()));
        }
        ledger.append(left);
        let written = rewriter.entries();
        let settled = |progress: &Result<u64>| !progress.as_ref().is_ok_and(|entries| *entries < written);
        committed.wait_for(settled).await.map_err(|_| crate::moved())??;
    }
    let segment = rewriter.finish(id);
    owned.seal(id, Some(ledger), ChainEntry::Data(Some(segment.clone()))).await?;
    Ok(segment)
}

/// Reads what may overrule some entries of other regions, until little is left for the partition itself to take in.
pub(super) async fn find_rivals(
    partition: &PartitionHandle,
    arrivals: Vec<Entry>,
    known: Option<Box<Rivals>>,
) -> Result<Box<Rivals>> {
    let (log, memory) = (&partition.0.log, &partition.0.shared.budget.compaction);
    let mut rivals = match known {
        Some(rivals) => rivals,
        None => {
            let since = arrivals.iter().map(|entry| entry.envelope.write_time()).min().unwrap_or_default();
            Box::new(Rivals::new(since, log.written_from(since).await?))
        }
    };
    loop {
        let end = log.stored().end;
        let mut scan = Scan::new(partition, rivals.next..end);
        while let Some(entries) = scan.next().await? {
            for entry in entries {
                rivals.note(&entry);
            }
            // Replication must not wait for a round to give its memory back.
            rivals
                .pay(&arrivals, |bytes| memory.take(bytes).now_or_never().filter(|_| bytes <= memory.size()));
        }
        rivals.next = rivals.next.max(end);
        if log.snapshot().bytes_from(rivals.next) <= READ_BYTES as u64 {
            return Ok(rivals);
        }
    }
}
