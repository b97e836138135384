//! What the log holds, ledger by ledger. It takes only what is synced, and a checkpoint is a copy of it.
//!
//! Applying the same events again, in order, changes nothing. So a checkpoint may be taken at any moment,
//! and recovery replays whole segments over it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::format::checkpoint::{self, Checkpoint, Reaches};
use crate::format::index::Index;
use crate::format::{Flaw, Mark, SegmentId};
use crate::ranges::Ranges;
use crate::{EntryId, LedgerId, NodeId, ReadOutcome, StorageError};

/// The most segments in one [`Area`], and so the most indexes that finding an entry consults.
const AREA_SEGMENTS_MAX: u64 = 16;

/// Neighbouring segments, of which one has an entry's latest copy. Only their indexes know which, so that
/// memory holds one item for gigabytes of a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Area(SegmentId, SegmentId);

impl Area {
    pub(super) fn segments(self) -> RangeInclusive<SegmentId> {
        self.0..=self.1
    }

    fn join(self, other: Self) -> Option<Self> {
        Some(Self(self.0.min(other.0), self.1.max(other.1)))
            .filter(|both| both.1 - both.0 < AREA_SEGMENTS_MAX)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(super) held: Ranges<Area>,
    pub(super) committed: Option<EntryId>,
    pub(super) fenced: bool,
    /// The node may have lost entries that it cannot name.
    suspect: bool,
    /// Counts the times that held entries were written again. A reader that sees it change looks again.
    pub(super) moves: u32,
    /// The segments that may have some copy of its entries, the latest or not.
    reach: Range<SegmentId>,
}

/// A deleted ledger whose entries have yet to be overwritten.
#[derive(Debug)]
pub(super) struct Erasure {
    reach: Range<SegmentId>,
    /// The round that is under way covers all of it.
    is_begun: bool,
}

fn widen(reach: &mut Range<SegmentId>, segment: SegmentId) {
    let start = if reach.is_empty() { segment } else { reach.start.min(segment) };
    *reach = start..reach.end.max(segment + 1);
}

#[derive(Debug, Default)]
pub(super) struct Damage {
    entries: Ranges<()>,
    /// There may be more than `entries`, so only a repair's word clears it.
    unbounded: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SegmentUse {
    /// Where its last synced group ends.
    pub(super) length: u32,
    /// The bytes of its records, less those of ledgers that were deleted before it was last counted.
    pub(super) live: u32,
    /// A ledger that may be in it has been deleted since.
    pub(super) uncounted: bool,
    /// Counting has found deleted entries in it.
    pub(super) had_deletion: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    pub(super) ledgers: BTreeMap<LedgerId, Ledger>,
    deleted: RoaringTreemap,
    pub(super) erasures: BTreeMap<LedgerId, Erasure>,
    pub(super) damaged: BTreeMap<LedgerId, Damage>,
    pub(super) segments: BTreeMap<SegmentId, SegmentUse>,
    /// The first segment that recovery scans. Those before it are closed and have an index file.
    pub(super) replay_from: SegmentId,
    /// What `replay_from` is in both copies of the checkpoint, or less.
    pub(super) checkpointed_to: SegmentId,
    /// The number of the next segment to begin.
    pub(super) next_segment: SegmentId,
    /// Counts checkpoints.
    pub(super) generation: u64,
    /// The indexes that have no file yet, or a damaged one.
    pub(super) indexes: BTreeMap<SegmentId, Arc<Index>>,
    /// The segment that is being written.
    pub(super) active: Option<SegmentId>,
    /// The last segment to which a write failed, and may have left a part of its group.
    pub(super) torn: Option<SegmentId>,
    /// Segments with signs of damage, which the scrubber takes next.
    pub(super) doubted: BTreeSet<SegmentId>,
    /// Something has changed that the log does not record, or that lets files go.
    pub(super) wants_checkpoint: bool,
}

/// What is known of an entry without reading anything.
pub(super) enum Whereabouts {
    /// It and the entries up to `end` are in `area`, as of the ledger's `moves`.
    Held {
        area: Area,
        end: EntryId,
        moves: u32,
    },
    Lacking(ReadOutcome),
}

impl Table {
    /// All of it that outlasts the process.
    pub(crate) fn to_checkpoint(&self, node: NodeId) -> (Checkpoint, Reaches) {
        let ledgers = self.ledgers.iter().map(|(id, ledger)| checkpoint::Ledger {
            id: *id,
            held: ledger
                .held
                .from(0)
                .iter()
                .map(|(entries, area)| (entries.clone(), area.0, area.1))
                .collect(),
            committed: ledger.committed,
            fenced: ledger.fenced,
            suspect: ledger.suspect,
        });
        let damaged = self.damaged.iter().map(|(id, damage)| checkpoint::Damage {
            ledger: *id,
            entries: damage.entries.from(0).iter().map(|(entries, ())| entries.clone()).collect(),
            unbounded: damage.unbounded,
        });
        let segments = self.segments.iter().map(|(id, segment)| checkpoint::Segment {
            id: *id,
            length: segment.length,
            live: segment.live,
            uncounted: segment.uncounted,
        });
        let mut deleted = Vec::new();
        self.deleted.serialize_into(&mut deleted).expect("writing to memory cannot fail");
        let reaches = Reaches {
            held: self.ledgers.values().map(|ledger| ledger.reach.clone()).collect(),
            erasing: self.erasures.iter().map(|(id, erasure)| (*id, erasure.reach.clone())).collect(),
        };
        let checkpoint = Checkpoint {
            node,
            ledgers: ledgers.collect(),
            deleted: deleted.into(),
            damaged: damaged.collect(),
            segments: segments.collect(),
            replay_from: self.replay_from,
            next_segment: self.next_segment,
            generation: self.generation,
            doubted: self.doubted.iter().copied().collect(),
        };
        (checkpoint, reaches)
    }

    pub(crate) fn from_checkpoint(stored: Checkpoint, reaches: Reaches) -> Result<Self, Flaw> {
        let held_reaches = reaches.held.into_iter().chain(std::iter::repeat(0..stored.next_segment));
        let erasures =
            reaches.erasing.into_iter().map(|(id, reach)| (id, Erasure { reach, is_begun: false }));
        let ledgers = stored.ledgers.into_iter().zip(held_reaches).map(|(ledger, reach)| {
            let checkpoint::Ledger { id, held, committed, fenced, suspect } = ledger;
            let held = held.into_iter().map(|(entries, first, last)| (entries, Area(first, last)));
            (id, Ledger { held: Ranges::of_sorted(held), committed, fenced, suspect, moves: 0, reach })
        });
        let damaged = stored.damaged.into_iter().map(|damage| {
            let entries = Ranges::of_sorted(damage.entries.into_iter().map(|entries| (entries, ())));
            (damage.ledger, Damage { entries, unbounded: damage.unbounded })
        });
        let segments = stored.segments.into_iter().map(|segment| {
            let checkpoint::Segment { id, length, live, uncounted } = segment;
            (id, SegmentUse { length, live, uncounted, ..SegmentUse::default() })
        });
        Ok(Self {
            ledgers: ledgers.collect(),
            deleted: RoaringTreemap::deserialize_from(&stored.deleted[..]).map_err(|_| Flaw::Damaged)?,
            erasures: erasures.collect(),
            damaged: damaged.collect(),
            segments: segments.collect(),
            replay_from: stored.replay_from,
            next_segment: stored.next_segment,
            generation: stored.generation,
            doubted: stored.doubted.into_iter().collect(),
            ..Self::default()
        })
    }

    /// The highest ledger id that it has ever heard of.
    pub(crate) fn newest(&self) -> Option<LedgerId> {
        self.ledgers
            .range(..LedgerId::PROBE)
            .next_back()
            .map(|(id, _)| *id)
            .max(self.deleted.max().map(LedgerId))
    }

    pub(super) fn is_deleted(&self, ledger: LedgerId) -> bool {
        self.deleted.contains(ledger.0)
    }

    fn open(&mut self, ledger: LedgerId) -> Option<&mut Ledger> {
        (!self.is_deleted(ledger)).then(|| self.ledgers.entry(ledger).or_default())
    }

    pub(super) fn apply(&mut self, mark: &Mark) {
        match *mark {
            Mark::Begun { .. } => {}
            Mark::Opened(ledger) => _ = self.open(ledger),
            Mark::Fenced(ledger) => self.open(ledger).into_iter().for_each(|ledger| ledger.fenced = true),
            Mark::Deleted(id) => self.delete(id),
            Mark::Erased(id) => {
                let reach = match (self.erasures.get(&id), self.ledgers.get(&id)) {
                    (Some(Erasure { reach, .. }), _) | (_, Some(Ledger { reach, .. })) => reach.clone(),
                    // Where it was has been forgotten.
                    _ if self.is_deleted(id) => 0..self.next_segment,
                    _ => 0..0,
                };
                self.erasures.insert(id, Erasure { reach, is_begun: false });
                self.delete(id);
            }
        }
    }

    fn delete(&mut self, id: LedgerId) {
        self.deleted.insert(id.0);
        self.damaged.remove(&id);
        for (_, area) in self.ledgers.remove(&id).unwrap_or_default().held.from(0) {
            self.segments.range_mut(area.segments()).for_each(|(_, segment)| segment.uncounted = true);
        }
    }

    /// The ledgers to erase, and the segments that may have their entries, in ascending order.
    pub(super) fn begin_erasures(&mut self) -> (BTreeSet<LedgerId>, VecDeque<SegmentId>) {
        self.erasures.values_mut().for_each(|erasure| erasure.is_begun = true);
        let mut reaches: Vec<_> = self.erasures.values().map(|erasure| erasure.reach.clone()).collect();
        reaches.sort_by_key(|reach| reach.start);
        let (mut segments, mut next) = (VecDeque::new(), 0);
        for reach in reaches {
            if next < reach.end {
                segments.extend(self.segments.range(next.max(reach.start)..reach.end).map(|(id, _)| *id));
                next = reach.end;
            }
        }
        (self.erasures.keys().copied().collect(), segments)
    }

    pub(super) fn finish_erasures(&mut self) {
        self.erasures.retain(|_, erasure| !erasure.is_begun);
        self.wants_checkpoint = true;
    }

    /// Notes that `segment` has bytes of a ledger, whether or not they can be read.
    pub(super) fn note_reach(&mut self, id: LedgerId, segment: SegmentId) {
        if let Some(ledger) = self.open(id) {
            widen(&mut ledger.reach, segment);
        } else if let Some(erasure) = self.erasures.get_mut(&id) {
            widen(&mut erasure.reach, segment);
        }
    }

    /// Notes that `segment` has the latest copies of these entries.
    pub(super) fn store(&mut self, id: LedgerId, entries: Range<EntryId>, segment: SegmentId) {
        let Some(ledger) = self.open(id) else {
            self.segments.entry(segment).or_default().uncounted = true;
            return self.note_reach(id, segment);
        };
        widen(&mut ledger.reach, segment);
        if ledger.held.insert(entries.clone(), Area(segment, segment), Area::join) {
            ledger.moves = ledger.moves.wrapping_add(1);
        }
        if let Some(damage) = self.damaged.get_mut(&id)
            && damage.entries.remove(&entries)
            && damage.entries.is_empty()
            && !damage.unbounded
        {
            self.damaged.remove(&id);
        }
    }

    pub(super) fn note_committed(&mut self, ledger: LedgerId, committed: Option<EntryId>) {
        if let Some(ledger) = self.ledgers.get_mut(&ledger) {
            ledger.committed = ledger.committed.max(committed);
        }
    }

    /// Notes that the node no longer has these entries.
    pub(super) fn lose(&mut self, id: LedgerId, entries: Range<EntryId>) {
        if let Some(ledger) = self.open(id) {
            ledger.held.remove(&entries);
            self.damaged.entry(id).or_default().entries.insert(entries, (), |(), ()| Some(()));
            self.wants_checkpoint = true;
        }
    }

    /// Notes that a part of the log is gone, with no record of which entries were in it.
    pub(super) fn suspect_all(&mut self) {
        for (id, ledger) in &mut self.ledgers {
            ledger.suspect = true;
            self.damaged.entry(*id).or_default().unbounded = true;
        }
        self.wants_checkpoint = true;
    }

    /// Notes that the table is from an earlier time. It may lack any entry of the `assigned` ledgers, and any
    /// ledger that it has may have been fenced or deleted since.
    pub(super) fn distrust(&mut self, assigned: &[LedgerId]) {
        for id in assigned {
            if let Some(ledger) = self.open(*id) {
                ledger.suspect = true;
                self.damaged.entry(*id).or_default().unbounded = true;
            }
        }
        for (_, ledger) in self.ledgers.range_mut(..LedgerId::PROBE) {
            ledger.fenced = true;
        }
        self.wants_checkpoint = true;
    }

    /// Forgets a segment that has no latest copy of anything. Its files go after the next checkpoint.
    pub(super) fn retire(&mut self, segment: SegmentId) {
        self.segments.remove(&segment);
        self.indexes.remove(&segment);
        self.wants_checkpoint = true;
    }

    pub(crate) fn repaired(&mut self, id: LedgerId) {
        if let (Some(_), Some(ledger)) = (self.damaged.remove(&id), self.ledgers.get_mut(&id)) {
            // What was damaged and not written again is forgotten here, and must not turn into "absent".
            ledger.suspect = true;
            self.wants_checkpoint = true;
        }
    }

    pub(super) fn find(&self, id: LedgerId, entry: EntryId) -> Result<Whereabouts, StorageError> {
        let Some(ledger) = self.ledgers.get(&id) else {
            let absent = Whereabouts::Lacking(ReadOutcome::Absent);
            return if self.is_deleted(id) { Err(StorageError::Deleted(id)) } else { Ok(absent) };
        };
        Ok(if let Some((entries, area)) = ledger.held.get(entry) {
            Whereabouts::Held { area: *area, end: entries.end, moves: ledger.moves }
        } else if self.damaged.get(&id).is_some_and(|damage| damage.entries.get(entry).is_some()) {
            Whereabouts::Lacking(ReadOutcome::Damaged)
        } else {
            Whereabouts::Lacking(if ledger.suspect { ReadOutcome::Unknown } else { ReadOutcome::Absent })
        })
    }

    pub(crate) fn held(&self, ledger: LedgerId) -> Vec<Range<EntryId>> {
        self.ledgers.get(&ledger).map(|ledger| ledger.held.ids()).unwrap_or_default()
    }

    pub(crate) fn ledgers_after(&self, after: Option<LedgerId>) -> impl Iterator<Item = LedgerId> {
        use std::ops::Bound::{Excluded, Unbounded};
        self.ledgers.range((after.map_or(Unbounded, Excluded), Unbounded)).map(|(id, _)| *id)
    }
}
