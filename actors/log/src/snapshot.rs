//! A partition's log at one moment, as every reader sees it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use geminga_protocol::{Offset, Origin, Timestamp};

use crate::{
    Chain, ChunkSpans, Compacted, Frontier, IdSet, Scope, Segment, SegmentKind, SharedOffsets, Transactions,
    ids,
};

/// The offsets that bound what may be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watermarks {
    /// The oldest offset that retention keeps. Below it, a compacted partition has only each key's latest message.
    pub start: Offset,
    /// What is below this offset goes, even if it is the latest of its key.
    pub deleted_to: Offset,
    /// The offset after the last committed message: the high watermark.
    pub committed: Offset,
}

/// It never changes once a reader has it, so a reader holds no lock. A copy shares all that grows with the log, which
/// makes one for each commit cheap.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub watermarks: Watermarks,
    /// When the last message was stored.
    pub last_append: Timestamp,
    /// The latest write time of any entry.
    pub latest_write: Timestamp,
    /// For each origin, the sequence after the last one stored.
    pub origins: Arc<Frontier>,
    /// The ids that are deleted in every region, whether or not their messages have come here.
    pub deleted: Arc<IdSet>,
    pub segments: Chain,
    pub compacted: Arc<Compacted>,
    /// Whether no reader gets what is superseded. It follows the topic's policy, and is not stored.
    pub is_compacted_in_place: bool,
    /// Delayed messages that no subscription needs to read yet.
    pub delayed: SharedOffsets,
    /// Chunks and delayed messages, which are delivered out of the order of offsets.
    pub out_of_order: SharedOffsets,
    pub chunk_spans: Arc<ChunkSpans>,
    pub transactions: Arc<Transactions>,
    /// In a standby, the offset below which its home has said that every region in sync has the log. What follows may
    /// yet be cut off. It is not stored.
    pub confirmed_to: Option<Offset>,
}

impl Snapshot {
    /// The oldest offset that retention keeps.
    pub fn start(&self) -> Offset {
        self.watermarks.start
    }

    /// The offset after the last committed entry.
    pub fn end(&self) -> Offset {
        self.watermarks.committed
    }

    /// The offset below which every transaction is decided. It is where consumers stop.
    pub fn stable(&self) -> Offset {
        let undecided = self.transactions.first_open().into_iter().chain(self.confirmed_to).min();
        undecided.map_or(self.end(), |first| first.max(self.start()).min(self.end()))
    }

    /// The offsets that retention keeps, and that are stable.
    pub fn range(&self) -> Range<Offset> {
        self.start()..self.stable()
    }

    /// Where the oldest ledger begins. Retention may have moved [`Self::start`] into that ledger.
    pub fn chain_start(&self) -> Offset {
        self.segments.front().map_or(self.end(), |oldest| oldest.start)
    }

    /// Whether each key's latest message outlives retention.
    pub fn is_table(&self) -> bool {
        self.compacted.keeps_from.is_some()
    }

    /// Whether the first message of the log may be a deleted one.
    pub fn may_begin_deleted(&self) -> bool {
        let is_touched = |(origin, held): &(Origin, Range<u64>)| {
            self.deleted.of(origin).is_some_and(|sequences| sequences.count_in(held.clone()) > 0)
        };
        self.segment_at(self.earliest()).is_some_and(|first| first.origins.iter().any(is_touched))
    }

    /// The oldest offset that any reader may get.
    pub fn earliest(&self) -> Offset {
        match self.compacted.keeps_from {
            Some(offset) => offset.max(self.chain_start()).max(self.watermarks.deleted_to).min(self.start()),
            None => self.start(),
        }
    }

    /// The offsets that are kept, by retention or for their keys.
    pub fn stored(&self) -> Range<Offset> {
        self.earliest()..self.end()
    }

    /// The offsets that a reader may ask for.
    pub fn readable(&self, scope: Scope) -> Range<Offset> {
        let start = match scope {
            Scope::Log | Scope::Uncommitted => self.start(),
            Scope::Table(_) | Scope::Decided | Scope::Stored | Scope::Copy => self.earliest(),
            Scope::Ledgers => self.chain_start(),
        };
        start..if scope.is_stable() { self.stable() } else { self.end() }
    }

    /// The offset below which no reader gets anything.
    pub fn deleted_to(&self) -> Offset {
        self.watermarks.deleted_to.min(self.start())
    }

    /// For each origin, the sequence after its last in the segments that `accepts` takes, from the oldest on.
    pub fn reached_in(&self, accepts: impl Fn(&Segment) -> bool) -> Frontier {
        let mut reached = Frontier::new();
        let segments = self.segments.iter().take_while(|segment| accepts(segment));
        for (origin, held) in segments.flat_map(|segment| &segment.origins) {
            ids::raise(&mut reached, origin, held.end);
        }
        reached
    }

    /// For each origin, the first sequence that is in a ledger or still to come.
    pub fn kept_from(&self) -> Frontier {
        let mut kept = Frontier::clone(&self.origins);
        let spans = self.segments.iter().rev().flat_map(|segment| &segment.origins);
        kept.extend(spans.map(|(origin, held)| (origin.clone(), held.start)));
        kept
    }

    /// The origins of the ledgers that reach past an offset.
    pub fn origins_past(&self, offset: Offset) -> BTreeSet<Origin> {
        let later =
            self.segments.iter().rev().take_while(|segment| segment.end > offset || segment.entries == 0);
        later.flat_map(|segment| &segment.origins).map(|(origin, _)| origin.clone()).collect()
    }

    /// What was in the ledgers that have been removed.
    pub fn gone(&self) -> Frontier {
        if self.chain_start() == 0 { Frontier::new() } else { self.kept_from() }
    }

    /// Whether some offset that is kept lies in no segment, or was lost before its segment was rewritten.
    pub fn has_holes(&self) -> bool {
        let ends = [self.earliest()].into_iter().chain(self.segments.iter().map(|segment| segment.end));
        let starts = self.segments.iter().map(|segment| segment.start).chain([self.end()]);
        ends.zip(starts).any(|(end, start)| end < start)
            || self.segments.iter().any(|segment| segment.has_losses)
    }

    /// Where the last segment ends that compaction has written.
    pub fn rewritten_to(&self) -> Offset {
        self.segments.iter().rfind(|segment| segment.kind != SegmentKind::Appended).map_or(0, |last| last.end)
    }

    /// The segment that holds an offset, or else the next.
    pub fn segment_at(&self, offset: Offset) -> Option<&Segment> {
        self.segments.first_ending_after(offset)
    }

    /// About how many bytes there are from an offset on.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let later =
            self.segments.iter().rev().take_while(|segment| segment.end > offset || segment.entries == 0);
        later.map(|segment| segment.bytes_from(offset)).sum()
    }

    /// The lowest offset from which there are about `bytes` at most.
    pub fn offset_leaving(&self, mut bytes: u64) -> Offset {
        for segment in self.segments.iter().rev() {
            if segment.bytes > bytes {
                let messages =
                    u128::from(segment.end - segment.start) * u128::from(bytes) / u128::from(segment.bytes);
                return segment.end - messages as u64;
            }
            bytes -= segment.bytes;
        }
        0
    }
}
