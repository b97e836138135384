//! A partition's committed entries, as its readers see them.
//!
//! Reads run in the reader's task and never pass through the partition's mailbox, except to borrow the
//! actor of a ledger that the tail cache cannot stand in for.

mod cache;
mod delays;
mod index;
mod search;
mod spans;
mod translate;
mod window;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures::future::BoxFuture;
use geminga_entry::Entry;
use geminga_ledger::{EntryId, LedgerError, LedgerHandle, LedgerId};
use geminga_protocol::{Error, Offset, Origin, Result};
use geminga_runtime::{Credit, Share, watch};
use parking_lot::{Mutex, RwLock};

pub(crate) use cache::{Cache, Tail};
pub(crate) use delays::Delays;
pub(crate) use index::{Checkpoint, Index, Marks, ProducerMark, Segment};
pub(crate) use translate::Translator;
pub(crate) use window::Window;

/// The most that one read returns, apart from its last entry.
pub(crate) const READ_BYTES_MAX: usize = 4 << 20;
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
    /// The offsets that it speaks for. One that none of its entries holds has expired or was compacted away.
    pub span: Range<Offset>,
    /// In order. The first may begin before the span.
    pub entries: Vec<Arc<Entry>>,
    /// Their size in memory.
    pub bytes: usize,
    /// The credit for that memory. Keep it, or [cover](Credit::cover) a body with it, while a body is held.
    pub credit: Arc<Credit>,
    /// The next [`Read::compacted`].
    pub view_end: Option<Offset>,
}

impl Page {
    pub(crate) fn new(span: Range<Offset>, entries: Vec<Arc<Entry>>, credit: Credit) -> Self {
        let bytes = entries.iter().map(|entry| entry.memory_bytes()).sum();
        Self { span, entries, bytes, credit: Arc::new(credit), view_end: None }
    }
}

pub(crate) struct Log {
    pub index: RwLock<Index>,
    /// The origin of what is published here.
    pub origin: Origin,
    /// See [`crate::PartitionHandle::offered`].
    pub offered: AtomicU64,
    end: watch::Sender<Offset>,
    tail: Tail,
    ledgers: LedgerSource,
    /// The ledger, offset and entry at which recent reads began and ended.
    hints: Mutex<VecDeque<(LedgerId, Offset, EntryId)>>,
}

impl Log {
    pub fn new(index: Index, origin: Origin, tail: Tail, ledgers: LedgerSource) -> Self {
        let end = watch::Sender::new(index.marks.end);
        let offered = crate::ids::at(&index.marks.origins, &origin).into();
        Self { index: RwLock::new(index), origin, offered, end, tail, ledgers, hints: Mutex::default() }
    }

    /// The offsets that are kept and committed.
    pub fn range(&self) -> Range<Offset> {
        let index = self.index.read();
        index.marks.start..index.marks.end
    }

    /// Makes committed entries readable.
    pub fn extend(&self, entries: Vec<Arc<Entry>>) {
        let mut index = self.index.write();
        entries.iter().for_each(|entry| index.add(entry, &self.origin));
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
        Ok(Page { view_end: compacted, ..Page::new(read.from..next, entries, credit) })
    }

    pub async fn read_entries(
        &self,
        Read { from, bytes_max, compacted }: Read,
    ) -> Result<(Vec<Arc<Entry>>, Offset)> {
        loop {
            let (segment, from, end) = {
                let index = self.index.read();
                let from = from.max(index.deleted_to());
                let view_end = compacted.map_or(0, |end| end.max(index.marks.start));
                match index.compacted.as_ref().filter(|view| from < view_end.min(view.end)) {
                    Some(view) => (view.clone(), from, view_end.min(view.end)),
                    None => {
                        let from = from.max(index.marks.start);
                        let cached = self.tail.read(from, bytes_max);
                        if let Some(next) = cached.last().map(|last| last.envelope.end()) {
                            return Ok((cached, next));
                        }
                        match index.segment_at(from) {
                            Some(segment) => (segment.clone(), from, segment.end),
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
        if first == segment.entries {
            return Ok(Vec::new());
        }
        let entries = self.entries(segment, first, bytes_max).await?;
        let mut hints = self.hints.lock();
        if let (Some(head), Some(last)) = (entries.first(), entries.last()) {
            hints.push_back((segment.ledger, head.envelope.offset, first));
            hints.push_back((segment.ledger, last.envelope.end(), first + entries.len() as u64));
        }
        let excess = hints.len().saturating_sub(HINTS_MAX);
        hints.drain(..excess);
        Ok(entries)
    }

    /// At least one entry of a segment, from `first` on.
    async fn entries(&self, segment: &Segment, first: EntryId, bytes_max: usize) -> Result<Vec<Arc<Entry>>> {
        let ledger = (self.ledgers)(segment.ledger, segment.entries).await.ok_or_else(crate::moved)?;
        let mut stored = ledger.read(first, bytes_max).await.map_err(|error| match error {
            LedgerError::Deleted => crate::moved(),
            other => Error::from(other),
        })?;
        // The ledger may have committed more than the index has taken in.
        stored.truncate((segment.entries - first) as usize);
        let entries: Result<Vec<_>> =
            stored.into_iter().map(|data| Entry::decode(data).map(Arc::new)).collect();
        Ok(fill(entries?.into_iter(), bytes_max))
    }
}

/// Takes entries while they fit in `bytes_max`, and at least one.
fn fill(entries: impl Iterator<Item = Arc<Entry>>, bytes_max: usize) -> Vec<Arc<Entry>> {
    let mut bytes = 0;
    let fits = |entry: &Arc<Entry>| {
        let first = bytes == 0;
        bytes += entry.memory_bytes();
        first || bytes <= bytes_max
    };
    entries.take_while(fits).collect()
}
