//! What compaction has found out about a log.

use std::collections::VecDeque;

use geminga_protocol::{Offset, Timestamp};

use super::Marks;
use super::keys::Key;
use crate::{Frontier, OffsetSet, SharedOffsets};

/// Beyond this many rounds, the tombstones of some wait for those of the next.
const ROUNDS_MAX: usize = 64;
/// Beyond this many readers, the one that began first is forgotten, and then needs every tombstone. Subscriptions are
/// counted apart, so that readers never crowd one out.
const READERS_MAX: usize = 1024;

/// Stands for a subscription or a named reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReaderKey(pub u64);

impl ReaderKey {
    pub fn of_reader(name: &str) -> Self {
        Self(Key::of(name.as_bytes()).short() & !1)
    }

    /// After each seek, a subscription begins anew.
    pub fn of_subscription(id: u64, seeks: u64) -> Self {
        Self(Key::of([id.to_le_bytes(), seeks.to_le_bytes()].as_flattened()).short() | 1)
    }

    fn is_like(self, other: Self) -> bool {
        self.0 & 1 == other.0 & 1
    }
}

/// It is part of each checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compacted {
    /// Once the partition has been compacted, the offset from which each key's latest message outlives retention.
    pub keeps_from: Option<Offset>,
    /// Every message that one below this offset supersedes is marked.
    pub to: Offset,
    /// And every message that one below this offset supersedes has left the ledgers.
    pub cleaned_to: Offset,
    /// The messages that are of no more use, and still in a ledger.
    pub superseded: SharedOffsets,
    /// The tombstones that are the latest of their keys.
    pub tombstones: SharedOffsets,
    /// For each round that found new tombstones, where it ended and when. Their age counts from then.
    pub rounds: VecDeque<(Offset, Timestamp)>,
    /// A reader that has got no further than before this offset may have missed a tombstone that has expired.
    pub expired_to: Offset,
    /// So may a region that has got no further than before these sequences.
    pub expired_ids: Frontier,
    /// For each reader of the table, the offset from which it needs tombstones.
    pub readers: VecDeque<(ReaderKey, Offset)>,
}

impl Compacted {
    /// Takes in what a round has found, in a log that starts at `start`.
    pub fn add(&mut self, marks: &Marks, start: Offset, now: Timestamp) {
        self.keeps_from.get_or_insert(start);
        self.tombstones.insert(&marks.tombstones);
        if marks.tombstones.last().is_some_and(|last| last >= self.to) {
            self.add_round(marks.to, now);
        }
        self.to = self.to.max(marks.to);
        self.supersede(&marks.superseded);
        self.note_cleaned();
    }

    fn add_round(&mut self, end: Offset, now: Timestamp) {
        if self.rounds.len() == ROUNDS_MAX {
            let wait_for_next = |place: &usize| self.rounds[place + 1].1.since(self.rounds[*place].1);
            let least_delayed = (0..ROUNDS_MAX - 1).min_by_key(wait_for_next).unwrap_or(0);
            self.rounds.remove(least_delayed);
        }
        self.rounds.push_back((end, now));
    }

    pub fn supersede(&mut self, offsets: &OffsetSet) {
        self.superseded.insert(offsets);
        self.tombstones.remove(offsets);
    }

    /// Takes in that these messages have left the ledgers.
    pub fn forget(&mut self, removed: &OffsetSet) {
        self.superseded.remove(removed);
        self.note_cleaned();
    }

    /// Forgets the messages of the ledgers that retention has removed.
    pub(crate) fn trim(&mut self, chain_start: Offset) {
        self.superseded.remove_below(chain_start);
        self.tombstones.remove_below(chain_start);
        self.forget_empty_rounds();
        self.note_cleaned();
    }

    fn note_cleaned(&mut self) {
        let first_left = self.superseded.first().unwrap_or(Offset::MAX);
        self.cleaned_to = self.cleaned_to.max(self.to.min(first_left));
    }

    /// Gives up the tombstones below an offset. What they deleted must have left the ledgers of every region.
    pub fn expire_tombstones(&mut self, below: Offset, ids: Frontier) {
        assert!(below <= self.cleaned_to, "tombstones expire before the values that they delete have gone");
        let expired = self.tombstones.within(0..below);
        self.expired_to = self.expired_to.max(expired.last().map_or(0, |last| last + 1));
        self.expired_ids = ids;
        self.supersede(&expired);
        self.forget_empty_rounds();
    }

    fn forget_empty_rounds(&mut self) {
        let first = self.tombstones.first().unwrap_or(Offset::MAX);
        self.rounds.retain(|(end, _)| *end > first);
    }

    /// The offset from which a reader needs tombstones, if it is known.
    pub fn tombstones_for(&self, reader: ReaderKey) -> Option<Offset> {
        self.readers.iter().find(|(key, _)| *key == reader).map(|(_, from)| *from)
    }

    /// Readers may share a name, which then stands for the one that needs most.
    pub fn note_reader(&mut self, reader: ReaderKey, tombstones_from: Offset) {
        let from = self.tombstones_for(reader).map_or(tombstones_from, |known| known.min(tombstones_from));
        self.readers.retain(|(key, _)| *key != reader);
        let alike: Vec<_> =
            (0..self.readers.len()).filter(|place| self.readers[*place].0.is_like(reader)).collect();
        if alike.len() >= READERS_MAX {
            self.readers.remove(alike[0]);
        }
        self.readers.push_back((reader, from));
    }
}
