//! One pass of a round: it learns the keys of a stretch of the log, and then marks what their latest writes supersede.
//!
//! Only the stretch's keys are held in memory, and they bound its length. A round takes as many passes as it needs
//! before anything is rewritten, so more keys than fit in memory cost more reading, and no more writing.

use std::sync::Arc;

use geminga_entry::Entry;
use geminga_protocol::Offset;

use super::Compacted;
use super::keys::{LatestByKey, Writes};
use crate::OffsetSet;

/// What a pass has found.
#[derive(Debug, Default)]
pub struct Marks {
    /// Where its stretch ends.
    pub to: Offset,
    pub superseded: OffsetSet,
    /// The tombstones below `to` that nothing supersedes.
    pub tombstones: OffsetSet,
}

/// It is given the stretch with [`Self::learn`], and then the whole log up to the stretch's end with [`Self::mark`].
pub struct Marking {
    before: Arc<Compacted>,
    latest: LatestByKey,
    keys_max: usize,
    learnt: Writes,
    marked: Writes,
    marks: Marks,
}

impl Marking {
    /// The memory to give a stretch of so many offsets, if no more than `bytes_max` is to be had.
    pub fn bytes_for(offsets: u64, bytes_max: usize) -> usize {
        let keys = offsets.min(LatestByKey::keys_within(bytes_max) as u64);
        LatestByKey::bytes_for(keys as usize)
    }

    /// Its stretch begins where the last one ended.
    pub fn new(before: Arc<Compacted>, bytes_max: usize) -> Self {
        let keys_max = LatestByKey::keys_within(bytes_max);
        let mut latest = LatestByKey::default();
        latest.places.reserve(keys_max);
        let marks = Marks { to: before.to, ..Marks::default() };
        Self { before, latest, keys_max, learnt: Writes::default(), marked: Writes::default(), marks }
    }

    /// Takes in the next entry, and says whether there was room for it. Where chunks of a message lie on both sides of
    /// the stretch's start, the entries are given from its first chunk on.
    pub fn learn(&mut self, entry: &Entry) -> bool {
        let envelope = &entry.envelope;
        let keys = self.latest.places.len();
        if keys > 0 && keys + envelope.count as usize > self.keys_max {
            return false;
        }
        let place = self.latest.place(envelope);
        for write in self.learnt.of(entry) {
            if write.is_whole
                && write.offset >= self.before.to
                && !self.before.superseded.contains(write.offset)
            {
                self.latest.offer(write.key, place.at(write.offset));
            }
        }
        self.marks.to = self.marks.to.max(envelope.end());
        true
    }

    /// Says that the stretch has no more entries before `end`.
    pub fn reach(&mut self, end: Offset) {
        self.marks.to = self.marks.to.max(end);
    }

    /// Where the stretch ends.
    pub fn end(&self) -> Offset {
        self.marks.to
    }

    pub fn mark(&mut self, entry: &Entry) {
        let envelope = &entry.envelope;
        if envelope.chunk.is_none() && self.before.superseded.first_absent(envelope.offset) >= envelope.end()
        {
            return;
        }
        let first = self.latest.place(envelope);
        for write in self.marked.of(entry) {
            let place = first.at(write.offset);
            // The migration of version 0.1's view marks all that the view had dropped as tombstones.
            let was_dropped = !write.is_tombstone && self.before.tombstones.contains(write.offset);
            if was_dropped
                || self.before.superseded.contains(write.offset)
                || self.latest.has_later(write.key, place)
            {
                self.marks.superseded |= &write.earlier_chunks;
                self.marks.superseded.insert(write.offset);
            } else if write.is_whole {
                // It may lie before the stretch, and have been written after all that has arrived since.
                self.latest.places.entry(write.key).and_modify(|latest| *latest = place);
                if write.is_tombstone {
                    self.marks.tombstones.insert(write.offset);
                }
            }
        }
    }

    pub fn finish(mut self) -> Marks {
        self.marks.superseded.shrink();
        self.marks
    }
}
