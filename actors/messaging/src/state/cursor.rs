//! What a subscription has finished with in one partition.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_log::{OffsetSet, Snapshot};
use geminga_protocol::Offset;
use geminga_protocol::transaction::TransactionId;

use super::UndecidedAcks;

/// A floor, below which everything is done, and the done offsets above it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    pub(super) floor: Offset,
    pub(super) above: OffsetSet,
    /// The offsets that are not done and have been redelivered, by how often.
    pub(super) redeliveries: BTreeMap<u32, OffsetSet>,
    pub(super) seeks: u64,
    /// From this offset on, all that is done was acked. Below it lie its start, its seeks and what it has skipped.
    pub(super) acked_from: Offset,
    /// A seek drops them, as it undoes any other ack.
    pub(super) undecided: UndecidedAcks,
}

/// A step in a cursor's life, which the state ledger holds.
#[derive(Clone, Debug, PartialEq)]
pub enum CursorChange {
    /// A consumer finished these, or an operator did for it.
    Acked(OffsetSet),
    /// These are done though nobody acked them: they expired, or are no longer there.
    Skipped(OffsetSet),
    /// These go out once more.
    Redelivered(OffsetSet),
    /// Everything before this offset is done, and nothing else.
    Sought(Offset),
    /// Another region says that these are done.
    AckedElsewhere(OffsetSet),
    /// The seek just before has this stamp: see [`Cursor::seeks`].
    Stamped(u64),
    /// These are acked if the transaction commits.
    Staged(TransactionId, OffsetSet),
    /// The transaction has ended. If it has committed, its acks are in the change before.
    Unstaged(TransactionId),
}

impl Cursor {
    pub fn at(floor: Offset) -> Self {
        Self { floor, acked_from: floor, ..Self::default() }
    }

    /// The first offset that is not done.
    pub fn floor(&self) -> Offset {
        self.floor
    }

    /// The offset after the last that is done.
    pub fn done_end(&self) -> Offset {
        self.above.last().map_or(self.floor, |last| last + 1)
    }

    /// Offsets that are known to have been acked. Those below one that was skipped cannot be told from it.
    pub fn surely_acked(&self) -> OffsetSet {
        let span = self.acked_from..self.done_end();
        let mut acked = OffsetSet::from(span.clone());
        acked -= &self.open_in(span);
        acked
    }

    /// The stamp of its latest seek, or 0. It rises with each and is no less than the seek's time, and a
    /// replicated seek has the same one in every region.
    pub fn seeks(&self) -> u64 {
        self.seeks
    }

    pub fn undecided(&self) -> &UndecidedAcks {
        &self.undecided
    }

    pub fn is_done(&self, offset: Offset) -> bool {
        offset < self.floor || self.above.contains(offset)
    }

    /// The first offset from `from` on that is not done.
    pub fn next_open(&self, from: Offset) -> Offset {
        self.above.first_absent(from.max(self.floor))
    }

    /// The offsets of a range that are not done.
    pub fn open_in(&self, range: Range<Offset>) -> OffsetSet {
        let mut open = OffsetSet::from(range.start.max(self.floor)..range.end);
        self.remove_done(&mut open);
        open
    }

    /// How many offsets of a range are not done.
    pub fn backlog(&self, range: Range<Offset>) -> u64 {
        let start = range.start.max(self.floor).min(range.end);
        range.end - start - self.above.count_in(start..range.end)
    }

    /// How many messages from `start` on a consumer could get, and are not done.
    pub fn messages_left(&self, start: Offset, log: &Snapshot) -> u64 {
        let range = start.max(self.floor).min(log.stable())..log.stable();
        let mut hidden = log.transactions.hidden_in(range.clone());
        self.remove_done(&mut hidden);
        self.backlog(range) - hidden.len()
    }

    pub fn remove_done(&self, offsets: &mut OffsetSet) {
        offsets.remove_range(0..self.floor);
        *offsets -= &self.above;
    }

    /// Divides offsets by how often they have been redelivered.
    pub fn by_redeliveries(&self, mut offsets: OffsetSet) -> Vec<(u32, OffsetSet)> {
        let mut parts = Vec::new();
        for (count, level) in &self.redeliveries {
            let part = &offsets & level;
            offsets -= &part;
            parts.push((*count, part));
        }
        parts.push((0, offsets));
        parts.retain(|(_, part)| !part.is_empty());
        parts
    }

    /// Counts all below an offset as done.
    pub fn raise_floor(&mut self, floor: Offset) {
        self.floor = self.next_open(floor);
        self.above.remove_range(0..self.floor);
    }

    pub fn apply(&mut self, change: &CursorChange) {
        if let CursorChange::Skipped(offsets) = change
            && let Some(last) = offsets.last()
        {
            self.acked_from = self.acked_from.max(last + 1);
        }
        match change {
            CursorChange::Acked(offsets)
            | CursorChange::Skipped(offsets)
            | CursorChange::AckedElsewhere(offsets) => {
                self.above |= offsets;
                self.floor = self.above.first_absent(self.floor);
                self.above.remove_range(0..self.floor);
                self.forget_redeliveries(offsets);
            }
            CursorChange::Redelivered(offsets) => {
                let mut offsets = offsets.clone();
                self.remove_done(&mut offsets);
                let parts = self.by_redeliveries(offsets.clone());
                self.forget_redeliveries(&offsets);
                for (count, part) in parts {
                    *self.redeliveries.entry(count.saturating_add(1)).or_default() |= &part;
                }
            }
            CursorChange::Sought(offset) => {
                *self = Self { seeks: self.seeks.saturating_add(1), ..Self::at(*offset) }
            }
            CursorChange::Stamped(stamp) => self.seeks = self.seeks.max(*stamp),
            CursorChange::Staged(transaction, offsets) => self.undecided.add(*transaction, offsets),
            CursorChange::Unstaged(transaction) => self.undecided.remove(*transaction),
        }
    }

    fn forget_redeliveries(&mut self, offsets: &OffsetSet) {
        self.redeliveries.retain(|_, level| {
            *level -= offsets;
            !level.is_empty()
        });
    }
}
