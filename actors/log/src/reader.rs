//! The one way to read a partition's committed entries, whatever the protocol.
//!
//! Reads run in the reader's task and never pass through the partition's mailbox, except to borrow the
//! actor of a ledger that the tail cache cannot stand in for.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_entry::Entry;
use geminga_ledger::{EntryData, EntryId, LedgerError, LedgerHandle, LedgerId};
use geminga_protocol::{Offset, Origin, Result};
use geminga_runtime::{Credit, MemoryPool, watch};
use parking_lot::{Mutex, RwLock};

use crate::cache::Tail;
use crate::scope::Sieve;
use crate::{ReadAhead, Scope, Segment, SegmentKind, Snapshot, ids};

/// The most that one read returns, apart from its last entry.
pub const READ_BYTES_MAX: usize = 4 << 20;
/// A read of this size that starts where another ended is taken to be one of many.
const STREAMING_BYTES_MIN: usize = 512 << 10;
/// How many places where a read ended are remembered, to spare the next read a search.
const HINTS_MAX: usize = 64;

/// Finds the actor that reads a ledger of so many entries, or `None` once the partition has ended.
pub type LedgerSource = Box<dyn Fn(LedgerId, u64) -> BoxFuture<'static, Option<LedgerHandle>> + Send + Sync>;

/// What to read.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// The first offset wanted.
    pub from: Offset,
    /// Stop after the entry that passes this many bytes.
    pub bytes_max: usize,
    /// A reader passes [`Page::scope`] back.
    pub scope: Scope,
}

/// The result of a read.
#[derive(Debug)]
pub struct Page {
    /// The offsets that it speaks for. One that none of its entries holds has expired, was compacted away or is lost.
    pub span: Range<Offset>,
    /// In order. The first may begin before the span.
    pub entries: Vec<Arc<Entry>>,
    /// Their size in memory.
    pub bytes: usize,
    /// The credit for that memory. Keep it, or [cover](Credit::cover) a body with it, while a body is held.
    pub credit: Arc<Credit>,
    /// The next [`Read::scope`].
    pub scope: Scope,
    /// Whether each offset of the span that has no message here has none in any region: it was compacted away or aborted,
    /// or is a marker's. None has expired or is lost.
    pub lacks_only_compacted: bool,
    /// Where its reader's [readable](Snapshot::readable) offsets began after the read. The first entry may begin earlier.
    pub readable_from: Offset,
}

impl Page {
    pub fn new(span: Range<Offset>, entries: Vec<Arc<Entry>>, credit: Credit) -> Self {
        let bytes = entries.iter().map(|entry| entry.memory_bytes()).sum();
        Self {
            span,
            entries,
            bytes,
            credit: Arc::new(credit),
            scope: Scope::Log,
            lacks_only_compacted: false,
            readable_from: 0,
        }
    }

    /// The offsets of one of its entries that are for its reader, ascending.
    pub fn offsets_of(&self, entry: &Entry) -> Vec<Range<Offset>> {
        entry.envelope.offsets_from(self.span.start.max(self.readable_from))
    }

    /// Whether retention or a deletion has passed the offset that was asked for.
    pub fn starts_too_early(&self) -> bool {
        self.span.start < self.readable_from
    }

    /// The index of the first entry that ends after `offset`. A right `guess` spares a search, which misses the
    /// processor's cache at each step.
    pub fn find(&self, offset: Offset, guess: usize) -> usize {
        match self.entries.get(guess) {
            Some(entry) if entry.envelope.offset == offset => guess,
            _ => self.entries.partition_point(|entry| entry.envelope.end() <= offset),
        }
    }
}

/// What all readers of one loaded partition share.
pub struct LogReader {
    /// The lock is held only to take or replace the `Arc`.
    snapshot: RwLock<Arc<Snapshot>>,
    /// The origin of what is published here.
    pub origin: Origin,
    /// The sequence of `origin` from which no other region can have been sent anything.
    pub offered: AtomicU64,
    /// Whether some offsets that are kept are known to be lost. Those within a ledger are known once a read has met them.
    has_holes: AtomicBool,
    /// The stable offset, and the end.
    ends: watch::Sender<(Offset, Offset)>,
    tail: Tail,
    pub ahead: ReadAhead,
    ledgers: LedgerSource,
    /// The ledger, offset and entry at which recent reads began and ended.
    pub(crate) hints: Mutex<VecDeque<(LedgerId, Offset, EntryId)>>,
}

impl LogReader {
    pub fn new(
        snapshot: Arc<Snapshot>,
        origin: Origin,
        tail: Tail,
        ahead: ReadAhead,
        ledgers: LedgerSource,
    ) -> Self {
        Self {
            has_holes: snapshot.has_holes().into(),
            offered: ids::at(&snapshot.origins, &origin).into(),
            ends: watch::Sender::new((snapshot.stable(), snapshot.end())),
            snapshot: RwLock::new(snapshot),
            origin,
            tail,
            ahead,
            ledgers,
            hints: Mutex::default(),
        }
    }

    /// The log as it is now.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// The offsets that are kept and stable.
    pub fn range(&self) -> Range<Offset> {
        self.snapshot.read().range()
    }

    /// The same, with what is kept for its key and what is not stable yet.
    pub fn stored(&self) -> Range<Offset> {
        self.snapshot.read().stored()
    }

    /// Gives readers a newer snapshot. `committed` has the entries that it adds to the last.
    pub fn publish(&self, snapshot: Arc<Snapshot>, committed: Vec<Arc<Entry>>) {
        let ends = (snapshot.stable(), snapshot.end());
        // The cache comes first, since it is all that a topic has which stores nothing.
        if !committed.is_empty() {
            self.tail.push(committed);
        }
        // The older one is freed after the lock is released.
        let older = std::mem::replace(&mut *self.snapshot.write(), snapshot);
        if (older.stable(), older.end()) != ends {
            self.ends.send_replace(ends);
        }
    }

    /// The offset of the oldest entry that the cache still has.
    pub fn cached_from(&self) -> Option<Offset> {
        self.tail.start()
    }

    pub fn has_holes(&self) -> bool {
        self.has_holes.load(Ordering::Acquire)
    }

    /// Waits until a scope reaches past `offset`.
    pub async fn wait_for(&self, offset: Offset, scope: Scope) {
        let has_passed =
            |&(stable, end): &(Offset, Offset)| offset < if scope.is_stable() { stable } else { end };
        // The sender is in `self`, so the channel is open.
        drop(self.ends.subscribe().wait_for(has_passed).await);
    }

    /// Reads under credit from `share`. The span is empty only at the end of the log.
    pub async fn read(&self, read: Read, share: &MemoryPool) -> Result<Page> {
        let bytes_max = read.bytes_max.clamp(1, READ_BYTES_MAX);
        let read = Read { bytes_max, scope: read.scope.fixed(&self.snapshot()), ..read };
        let mut credit = share.take(read.bytes_max).await;
        let (entries, next) = self.read_entries(read).await?;
        let bytes = entries.iter().map(|entry| entry.memory_bytes()).sum();
        if bytes > read.bytes_max {
            // Readers that waited for more while holding some could wait for each other for ever.
            drop(credit);
            credit = share.take(bytes).await;
        }
        credit.shrink_to(bytes);
        let log = self.snapshot();
        let readable_from = log.readable(read.scope).start;
        let lacks_only_compacted = read.from >= readable_from && !self.has_holes();
        let page = Page::new(read.from..next, entries, credit);
        Ok(Page { scope: read.scope, lacks_only_compacted, readable_from, ..page })
    }

    /// Like [`Self::read`], with no credit. It also returns the offset at which the next read goes on.
    pub async fn read_entries(&self, mut read: Read) -> Result<(Vec<Arc<Entry>>, Offset)> {
        loop {
            // The marks and the ledgers must be of one moment, since a rewrite takes away both.
            let log = self.snapshot();
            let sieve = Sieve::new(&log, read.scope);
            let Range { start, end } = log.readable(read.scope);
            let mut from = sieve.first_shown(read.from.max(start));
            if matches!(read.scope, Scope::Log | Scope::Table(_)) && from < end {
                from = log.transactions.aborted().first_absent(from);
            }
            if from >= end {
                return Ok((Vec::new(), from));
            }
            let segment = log.segment_at(from);
            let mut entries = match segment.filter(|_| log.is_table()) {
                None => self.tail.read(from..end, read.bytes_max),
                Some(segment) if segment.kind == SegmentKind::Appended => {
                    self.tail.read(from..segment.end.min(end), read.bytes_max)
                }
                // The cache has the entries as they were.
                Some(_) => Vec::new(),
            };
            if entries.is_empty() {
                let Some(segment) = segment else {
                    // This is the end, or what a non-persistent topic has lost from the cache.
                    let cached_from = self.tail.start().map_or(log.end(), |start| start.min(log.end()));
                    return Ok((Vec::new(), cached_from.max(from)));
                };
                entries = match self.read_segment(segment, from, read.bytes_max).await {
                    Ok(entries) => entries,
                    Err(error) if self.holds(segment.ledger) => return Err(error),
                    // Retention or compaction removed the ledger during the read.
                    Err(_) => continue,
                };
                entries.truncate(entries.partition_point(|entry| entry.envelope.offset < end));
                read.from = segment.end.min(end);
            }
            read.from = entries.last().map_or(read.from, |last| last.envelope.end());
            log.transactions.screen(&mut entries, read.scope);
            if sieve.is_active {
                let sifted = entries.into_iter().filter_map(|entry| sieve.sift(entry).transpose());
                entries = sifted.collect::<Result<_>>()?;
            }
            if !entries.is_empty() {
                return Ok((entries, read.from));
            }
        }
    }

    pub(crate) fn holds(&self, ledger: LedgerId) -> bool {
        self.snapshot().segments.iter().any(|segment| segment.ledger == ledger)
    }

    async fn read_segment(
        &self,
        segment: &Segment,
        from: Offset,
        bytes_max: usize,
    ) -> Result<Vec<Arc<Entry>>> {
        let first = self.entry_ending_after(segment, from).await?;
        let follows = self.hints.lock().contains(&(segment.ledger, from, first));
        let (first, entries) = self.entries(segment, first, bytes_max).await?;
        let (Some(head), Some(last)) = (entries.first(), entries.last()) else { return Ok(entries) };
        let (end, next) = (last.envelope.end(), first + entries.len() as u64);
        {
            let mut hints = self.hints.lock();
            hints.extend([(segment.ledger, head.envelope.offset, first), (segment.ledger, end, next)]);
            let excess = hints.len().saturating_sub(HINTS_MAX);
            hints.drain(..excess);
        }
        let is_cached = self.tail.start().is_some_and(|start| start <= end);
        if follows
            && bytes_max >= STREAMING_BYTES_MIN
            && next < segment.entries
            && !is_cached
            && let Some(credit) = self.ahead.wants(segment.ledger, next)
            && let Some(ledger) = (self.ledgers)(segment.ledger, segment.entries).await
        {
            let reading = ledger.read(next, READ_BYTES_MAX).map(Result::unwrap_or_default);
            self.ahead.keep(segment.ledger, next, credit, reading.boxed());
        }
        Ok(entries)
    }

    /// Entries of a segment from `first` on, past any that are lost, and the id of the first. There are none only at
    /// the segment's end.
    pub(crate) async fn entries(
        &self,
        segment: &Segment,
        mut first: EntryId,
        bytes_max: usize,
    ) -> Result<(EntryId, Vec<Arc<Entry>>)> {
        while first < segment.entries {
            // The ledger may have committed more than the index has taken in.
            let count_max = (segment.entries - first) as usize;
            let read = match self.ahead.take(segment.ledger, first, count_max, bytes_max).await {
                Some(stored) => Ok(stored),
                None => {
                    let ledger = (self.ledgers)(segment.ledger, segment.entries).await;
                    ledger.ok_or_else(crate::moved)?.read(first, bytes_max).await
                }
            };
            match read {
                Ok(mut stored) => {
                    stored.truncate(fitting(stored.iter().take(count_max), bytes_max));
                    let entries = stored.into_iter().map(|data| Entry::decode(data).map(Arc::new));
                    return Ok((first, entries.collect::<Result<_>>()?));
                }
                Err(LedgerError::Lost { until }) => {
                    self.has_holes.store(true, Ordering::Release);
                    first = until;
                }
                Err(LedgerError::Deleted) => return Err(crate::moved()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok((segment.entries, Vec::new()))
    }
}

/// Says of the size of one entry after another whether it still fits in `bytes_max`. The first always does.
pub(crate) fn within(bytes_max: usize) -> impl FnMut(usize) -> bool {
    let mut bytes = 0;
    move |more| {
        let is_first = bytes == 0;
        bytes += more;
        is_first || bytes <= bytes_max
    }
}

/// How many of these are [`within`] `bytes_max` once they are decoded.
pub(crate) fn fitting<'a>(stored: impl Iterator<Item = &'a EntryData>, bytes_max: usize) -> usize {
    let mut fits = within(bytes_max);
    stored.take_while(|data| fits(Entry::memory_bytes_for(&data.body))).count()
}
