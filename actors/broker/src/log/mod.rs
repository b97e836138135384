//! A partition's committed entries, as its readers see them.
//!
//! Reads run in the reader's task and never pass through the partition's mailbox, except to borrow the
//! actor of a ledger that the tail cache cannot stand in for.

mod ahead;
mod cache;
mod delays;
mod index;
pub(crate) mod origins;
mod restricted;
mod search;
mod spans;
mod translate;
mod window;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_entry::Entry;
use geminga_ledger::{EntryData, EntryId, LedgerError, LedgerHandle, LedgerId};
use geminga_protocol::{Offset, Origin, Result};
use geminga_runtime::{Credit, Share, watch};
use parking_lot::{Mutex, RwLock};

pub(crate) use ahead::ReadAhead;
pub(crate) use cache::{Cache, Tail};
pub(crate) use delays::Delays;
pub(crate) use index::{Checkpoint, Index, Marks, ProducerMark, Segment};
pub(crate) use restricted::Restricted;
pub(crate) use spans::ChunkSpans;
pub(crate) use translate::Translator;
pub(crate) use window::{StoredBatch, Window};

/// The most that one read returns, apart from its last entry.
pub(crate) const READ_BYTES_MAX: usize = 4 << 20;
/// A read of this size that starts where another ended is taken to be one of many.
const STREAMING_BYTES_MIN: usize = 512 << 10;
/// How many places where a read ended are remembered, to spare the next read a search.
const HINTS_MAX: usize = 64;

/// Finds the actor that reads a ledger of so many entries, or `None` once the partition has ended.
pub(crate) type LedgerSource =
    Box<dyn Fn(LedgerId, u64) -> BoxFuture<'static, Option<LedgerHandle>> + Send + Sync>;

/// What to read.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// The first offset wanted.
    pub from: Offset,
    /// Stop after the entry that passes this many bytes.
    pub bytes_max: usize,
    /// Read the compacted view below this offset, and where the log is gone.
    ///
    /// A reader starts with `Offset::MAX`, and then passes [`Page::view_end`] back. A newer view would lack
    /// the tombstones of keys that it has seen.
    pub compacted: Option<Offset>,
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
    /// The next [`Read::compacted`].
    pub view_end: Option<Offset>,
    /// No reader gets the messages below this offset, though the first entry may begin with some.
    pub deleted_to: Offset,
}

impl Page {
    pub(crate) fn new(span: Range<Offset>, entries: Vec<Arc<Entry>>, credit: Credit) -> Self {
        let bytes = entries.iter().map(|entry| entry.memory_bytes()).sum();
        Self { span, entries, bytes, credit: Arc::new(credit), view_end: None, deleted_to: 0 }
    }

    /// The index of the first entry that ends after `offset`. A right `guess` spares a search, which misses the
    /// processor's cache at each step.
    pub(crate) fn find(&self, offset: Offset, guess: usize) -> usize {
        match self.entries.get(guess) {
            Some(entry) if entry.envelope.offset == offset => guess,
            _ => self.entries.partition_point(|entry| entry.envelope.end() <= offset),
        }
    }
}

pub(crate) struct Log {
    pub index: RwLock<Index>,
    /// The origin of what is published here.
    pub origin: Origin,
    /// See [`crate::PartitionHandle::offered`].
    pub offered: AtomicU64,
    /// See [`crate::Extent::has_holes`].
    has_holes: AtomicBool,
    end: watch::Sender<Offset>,
    tail: Tail,
    pub ahead: ReadAhead,
    ledgers: LedgerSource,
    /// The ledger, offset and entry at which recent reads began and ended.
    hints: Mutex<VecDeque<(LedgerId, Offset, EntryId)>>,
}

impl Log {
    pub fn new(index: Index, origin: Origin, tail: Tail, ahead: ReadAhead, ledgers: LedgerSource) -> Self {
        let end = watch::Sender::new(index.marks.end);
        let offered = crate::ids::at(&index.marks.origins, &origin).into();
        Self {
            has_holes: index.has_holes().into(),
            index: RwLock::new(index),
            origin,
            offered,
            end,
            tail,
            ahead,
            ledgers,
            hints: Mutex::default(),
        }
    }

    /// The offsets that are kept and committed.
    pub fn range(&self) -> Range<Offset> {
        let index = self.index.read();
        index.marks.start..index.marks.end
    }

    pub fn has_holes(&self) -> bool {
        self.has_holes.load(Ordering::Acquire)
    }

    /// Makes committed entries readable.
    pub fn extend(&self, entries: Vec<Arc<Entry>>) {
        let mut index = self.index.write();
        entries.iter().for_each(|entry| index.add(entry, &self.origin.region));
        self.tail.push(entries);
        let end = index.marks.end;
        drop(index);
        self.end.send_replace(end);
    }

    /// Moves the start up to what the cache still has, for a topic that stores nothing.
    pub fn forget_uncached(&self) {
        let marks = &mut self.index.write().marks;
        marks.start = self.tail.start().unwrap_or(marks.end);
    }

    /// Waits until there is a message at or after `offset`.
    pub async fn wait_for(&self, offset: Offset) {
        // The sender is in `self`, so the channel is open.
        drop(self.end.subscribe().wait_for(|end| *end > offset).await);
    }

    /// Reads under credit from `share`. The span is empty only at the end of the log.
    pub async fn read(&self, read: Read, share: &Share) -> Result<Page> {
        let view_end = |end: Offset| end.min(self.index.read().compacted.as_ref().map_or(0, |view| view.end));
        let (bytes_max, compacted) = (read.bytes_max.clamp(1, READ_BYTES_MAX), read.compacted.map(view_end));
        let read = Read { bytes_max, compacted, ..read };
        let mut credit = share.take(read.bytes_max).await;
        let (entries, next) = self.read_entries(read).await?;
        let bytes = entries.iter().map(|entry| entry.memory_bytes()).sum();
        if bytes > read.bytes_max {
            // Readers that waited for more while holding some could wait for each other for ever.
            drop(credit);
            credit = share.take(bytes).await;
        }
        credit.shrink_to(bytes);
        let deleted_to = self.index.read().deleted_to();
        Ok(Page { view_end: compacted, deleted_to, ..Page::new(read.from..next, entries, credit) })
    }

    pub async fn read_entries(
        &self,
        Read { from: mut wanted, bytes_max, compacted }: Read,
    ) -> Result<(Vec<Arc<Entry>>, Offset)> {
        loop {
            let (segment, from, end, is_view) = {
                let index = self.index.read();
                let from = wanted.max(index.deleted_to());
                let view_end = compacted.map_or(0, |end| end.max(index.marks.start));
                match index.compacted.as_ref().filter(|view| from < view_end.min(view.end)) {
                    Some(view) => (view.clone(), from, view_end.min(view.end), true),
                    None => {
                        let from = from.max(index.marks.start);
                        let cached = self.tail.read(from, bytes_max);
                        if let Some(next) = cached.last().map(|last| last.envelope.end()) {
                            return Ok((cached, next));
                        }
                        match index.segment_at(from) {
                            Some(segment) => (segment.clone(), from, segment.end, false),
                            // The end, or what a non-persistent topic has lost from the cache.
                            None => {
                                return Ok((
                                    Vec::new(),
                                    self.tail.start().unwrap_or(index.marks.end).max(from),
                                ));
                            }
                        }
                    }
                }
            };
            match self.read_segment(&segment, from, bytes_max).await {
                // The rest of the segment is lost.
                Ok(entries) if entries.is_empty() && !is_view => wanted = end,
                Ok(mut entries) => {
                    entries.retain(|entry| entry.envelope.offset < end);
                    let next = entries.last().map_or(end, |last| last.envelope.end());
                    return Ok((entries, next));
                }
                Err(error) if self.holds(segment.ledger) => return Err(error),
                // Retention or compaction removed the ledger during the read.
                Err(_) => {}
            }
        }
    }

    fn holds(&self, ledger: LedgerId) -> bool {
        let index = self.index.read();
        index.segments.iter().chain(&index.compacted).any(|segment| segment.ledger == ledger)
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
    async fn entries(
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
fn within(bytes_max: usize) -> impl FnMut(usize) -> bool {
    let mut bytes = 0;
    move |more| {
        let is_first = bytes == 0;
        bytes += more;
        is_first || bytes <= bytes_max
    }
}

/// How many of these are [`within`] `bytes_max` once they are decoded.
fn fitting<'a>(stored: impl Iterator<Item = &'a EntryData>, bytes_max: usize) -> usize {
    let mut fits = within(bytes_max);
    stored.take_while(|data| fits(Entry::memory_bytes_for(&data.body))).count()
}
