//! Migrates the compacted view of version 0.1, which was one ledger beside the log.
//!
//! What it has from before the log becomes the chain's first segment, where it lies. What it lacks of the log is marked
//! as tombstones are: a reader that begins with nothing passes over those messages, as it did, and they leave in time.

use geminga_entry::Entry;
use geminga_log::compaction::Marks;
use geminga_log::{Index, OffsetSet, Segment, SegmentKind};
use geminga_protocol::{Offset, Timestamp};

/// It is given the view's entries.
pub(super) struct OldView {
    end: Offset,
    chain_start: Offset,
    before_the_log: Segment,
    dropped: OffsetSet,
}

impl OldView {
    pub fn new(view: &Segment, index: &Index) -> Self {
        let (chain_start, end) = (index.log().chain_start(), view.end.min(index.log().end()));
        Self {
            end,
            chain_start,
            before_the_log: Segment::empty(view.ledger, 0),
            dropped: (chain_start..end.max(chain_start)).into(),
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        if entry.envelope.offset < self.chain_start {
            self.before_the_log.add(entry);
        }
        for held in entry.envelope.offsets_from(0) {
            self.dropped.remove_range(held);
        }
    }

    /// Changes the index, and returns the segment that the view's ledger now is, unless that is of no more use.
    pub fn finish(self, index: &mut Index, now: Timestamp) -> Option<Segment> {
        let gone = index.log().gone();
        if !index.log().is_table() {
            let marks = Marks { to: self.end, superseded: OffsetSet::default(), tombstones: self.dropped };
            let compacted = index.edit_compacted();
            compacted.add(&marks, 0, now);
            // The view kept no tombstone.
            compacted.expired_to = self.chain_start;
        }
        let first = self.before_the_log;
        if first.entries == 0 {
            return None;
        }
        let segment = Segment {
            end: self.chain_start,
            origins: gone
                .into_iter()
                .filter(|(_, end)| *end > 0)
                .map(|(origin, end)| (origin, 0..end))
                .collect(),
            kind: SegmentKind::View,
            sealed: true,
            ..first
        };
        index.edit().segments.replace(segment.clone());
        Some(segment)
    }
}
