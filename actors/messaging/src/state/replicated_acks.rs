//! What a partition knows of a replicated subscription in terms that hold in every region: origin ids.
//!
//! Within a generation, acks only add up, so they may come in any order and any number of times.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_catalog::{Ended, SubscriptionKind};
use geminga_entry::Entry;
use geminga_log::OffsetSet;
use geminga_log::{Frontier, IdSet, ids};
use geminga_protocol::{Offset, Origin, Region, SubscriptionName, Timestamp};

use super::{Cursor, CursorChange, GroupChange};

/// A stretch of a subscription's history in which nothing that is done becomes undone. The highest wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    /// How often a subscription of this name has been deleted.
    pub deletions: u64,
    /// Whether it has been made again since. If not, this is a tombstone.
    pub alive: bool,
    /// The latest seek, switchover or split since the name was last deleted: a counter that is no less than its time,
    /// and where it was made.
    pub seek: Option<(u64, Region)>,
    /// For a tombstone, when the subscription was deleted.
    pub deleted: Timestamp,
    pub kind: SubscriptionKind,
    /// Which of the three `seek` is.
    pub cause: Cause,
}

/// What begins a generation. Only groups have switchovers and splits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    #[default]
    Seek,
    /// The group runs in the region that began the generation, and the others follow its commits.
    Switchover,
    /// The group has a position of its own in each region.
    Split,
}

impl Generation {
    pub fn tombstone(Ended { deletions, at }: Ended) -> Self {
        Self { deletions, deleted: at, ..Self::default() }
    }

    pub fn is_of_consumer_group(&self) -> bool {
        self.kind == SubscriptionKind::ConsumerGroup
    }

    /// Whether two regions gave the name to different kinds at once. Each then keeps its own.
    fn clashes_with(&self, other: &Self) -> bool {
        self.alive && other.alive && self.deletions == other.deletions && self.kind != other.kind
    }
}

/// What one region tells another of a subscription in one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct AckUpdate {
    /// The subscription.
    pub subscription: SubscriptionName,
    /// The generation that this speaks of.
    pub generation: Generation,
    /// What is done without having been acked. It counts only where the generation is new, except that
    /// a group's starts add up. A group has none until a member has started or it has committed.
    pub start: Option<Frontier>,
    /// Some or all of what has been acked.
    pub acked: IdSet,
}

/// Every region's acks of one subscription, and how far they and its cursor have taken each other in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicatedAcks {
    pub generation: Generation,
    /// The start that another region gave. It is empty if the generation began here, and `None` until told.
    pub start: Option<Frontier>,
    /// The start that this region gives.
    pub start_offset: Offset,
    /// What any region has acked.
    pub acked: IdSet,
    /// Acks made here that are not in `acked` yet.
    pub untranslated: OffsetSet,
    /// Whether the cursor is still that of an earlier generation.
    pub seek_due: bool,
    /// The parts of `start` and `acked` that the cursor lacks, mostly because their messages have not come.
    pub skipping: Frontier,
    pub waiting: IdSet,
    /// Whether a group's commit here has replaced all that was acked elsewhere. Another region's next one restores it.
    pub overruled: bool,
}

/// A step of a [`ReplicatedAcks`], which the state ledger holds.
#[derive(Clone, Debug, PartialEq)]
pub enum AckChange {
    /// A generation began: here at an offset, or else in another region.
    Began(Generation, Option<Offset>),
    Started(Frontier),
    Received(IdSet),
    /// These offsets, which were acked here, are these ids.
    Translated(OffsetSet, IdSet),
    /// The cursor has everything below this.
    Applied(Frontier),
    /// The messages below this are gone, and every remote region has their acks.
    Pruned(Frontier),
    /// The subscription has outlived an older deletion, and goes on as it is, with that one counted.
    Renewed(u64),
    /// A group here has committed past these offsets.
    Committed(OffsetSet),
    /// A group here is past all that is below this, which it did not read or is gone.
    Passed(Frontier),
    /// No region keeps a message of these origins, and the log has dropped their marks.
    OriginsForgotten(BTreeSet<Origin>),
    /// A group's generation began here, with the acks of the last. Those that the cursor lacks no longer move it.
    Continued(Generation),
}

impl ReplicatedAcks {
    pub fn apply(&mut self, change: &AckChange) {
        match change {
            AckChange::Began(generation, here) => {
                *self = Self {
                    generation: generation.clone(),
                    start: here.map(|_| Frontier::new()),
                    start_offset: here.unwrap_or(0),
                    seek_due: generation.seek.is_some(),
                    ..Self::default()
                }
            }
            AckChange::Continued(generation) => {
                self.generation = generation.clone();
                self.start.get_or_insert_default();
                self.seek_due = false;
                self.skipping.clear();
                self.waiting = IdSet::default();
            }
            AckChange::Started(start) => {
                self.restore();
                self.skipping = self.raise_start(start).clone();
            }
            AckChange::Passed(passed) => _ = self.raise_start(passed),
            AckChange::Committed(offsets) => self.untranslated |= offsets,
            AckChange::Received(ids) => {
                self.restore();
                self.acked |= ids;
                self.waiting |= ids;
            }
            AckChange::Translated(offsets, ids) => {
                self.untranslated -= offsets;
                self.acked |= ids;
            }
            AckChange::Applied(marks) => {
                self.waiting.remove_below(marks);
                self.skipping.retain(|origin, below| *below > ids::at(marks, origin));
            }
            AckChange::Renewed(deletions) => self.generation.deletions = *deletions,
            AckChange::OriginsForgotten(origins) => {
                let all_of_them = origins.iter().map(|origin| (origin.clone(), u64::MAX)).collect();
                self.acked.remove_below(&all_of_them);
                self.waiting.remove_below(&all_of_them);
                for frontier in self.start.iter_mut().chain([&mut self.skipping]) {
                    frontier.retain(|origin, _| !origins.contains(origin));
                }
            }
            AckChange::Pruned(kept) => {
                self.acked.remove_below(kept);
                self.waiting.remove_below(kept);
            }
        }
    }

    fn raise_start(&mut self, to: &Frontier) -> &Frontier {
        let start = self.start.get_or_insert_default();
        to.iter().for_each(|(origin, sequence)| ids::raise(start, origin, *sequence));
        start
    }

    fn restore(&mut self) {
        if std::mem::take(&mut self.overruled) {
            self.waiting |= &self.acked;
            self.skipping = self.start.clone().unwrap_or_default();
        }
    }

    /// Whether a start would tell a group nothing new.
    pub fn has_passed(&self, frontier: &Frontier) -> bool {
        self.start.as_ref().is_some_and(|start| ids::covers(start, frontier))
    }

    pub fn follow_group(&mut self, change: &GroupChange) {
        match change {
            GroupChange::Committed(..) => self.overruled = true,
            GroupChange::Reset => self.seek_due = false,
            GroupChange::AckedElsewhere(..) | GroupChange::Reached(_) => {}
        }
    }

    /// Takes in a change that has made the subscription's cursor into `cursor`.
    pub fn follow(&mut self, change: &CursorChange, cursor: &Cursor) {
        match change {
            CursorChange::Sought(_) => self.seek_due = false,
            CursorChange::Acked(offsets) if !self.seek_due => self.untranslated |= offsets,
            // After a seek, the start is the same in every region and so cannot move.
            CursorChange::Skipped(offsets) if self.generation.seek.is_none() => {
                let below_floor = offsets.ranges_in(0..cursor.floor()).last();
                self.start_offset = self.start_offset.max(below_floor.map_or(0, |skipped| skipped.end));
            }
            _ => {}
        }
    }

    /// The steps that take in what is new in an update.
    pub fn news(known: Option<&Self>, update: AckUpdate) -> Vec<AckChange> {
        let AckUpdate { generation, start, mut acked, .. } = update;
        let (mut changes, mut wants_start) = (Vec::new(), true);
        match known {
            Some(known) if known.generation > generation || known.generation.clashes_with(&generation) => {
                return changes;
            }
            Some(known) if known.generation == generation => {
                acked -= &known.acked;
                wants_start = match &start {
                    Some(start) if generation.is_of_consumer_group() => !known.has_passed(start),
                    _ => known.start.is_none(),
                };
            }
            _ => changes.push(AckChange::Began(generation, None)),
        }
        changes.extend(start.filter(|_| wants_start).map(AckChange::Started));
        changes.extend((!acked.is_empty()).then_some(AckChange::Received(acked)));
        changes
    }

    /// Whether the cursor may lack something.
    pub fn is_waiting(&self) -> bool {
        self.seek_due || !self.skipping.is_empty() || !self.waiting.is_empty()
    }

    /// The ids below `marks` that the cursor may lack. The log holds none below `kept`.
    pub fn due(&self, kept: &Frontier, marks: &Frontier) -> IdSet {
        let mut due = self.waiting.below(marks);
        for (origin, below) in &self.skipping {
            due.insert_range(origin, ids::at(kept, origin)..ids::at(marks, origin).min(*below));
        }
        due
    }

    /// The offsets of new entries that were acked elsewhere before they came.
    pub fn done_among(&self, entries: &[Arc<Entry>]) -> OffsetSet {
        let mut done = OffsetSet::default();
        for envelope in entries.iter().map(|entry| &entry.envelope) {
            let (first, end) = (envelope.origin_sequence, envelope.origin_end());
            let skipped = first..ids::at(&self.skipping, &envelope.origin).clamp(first, end);
            let acked =
                self.waiting.of(&envelope.origin).into_iter().flat_map(|ids| ids.ranges_in(first..end));
            for run in acked.chain([skipped]) {
                done.insert_range(envelope.offset + (run.start - first)..envelope.offset + (run.end - first));
            }
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use geminga_log::fixtures::{origin, seeded};

    /// Regions agree on a generation's start, so it is a function of the generation here.
    fn update() -> impl Strategy<Value = AckUpdate> {
        let seek = prop::option::of((0..2u64, prop::sample::select(vec!["us", "eu"])));
        let ranges = prop::collection::vec((prop::sample::select(vec!["us", "eu"]), 0..50u64, 0..9u64), 0..4);
        (0..2u64, seek, any::<bool>(), ranges).prop_map(|(deletions, seek, whole, ranges)| {
            let mut acked = IdSet::default();
            ranges
                .into_iter()
                .for_each(|(of, first, count)| acked.insert_range(&origin(of), first..first + count));
            let start = whole.then(|| [(origin("us"), 1 + deletions + seek.map_or(0, |seek| seek.0))].into());
            let seek = seek.map(|(counter, region)| (counter, region.parse().unwrap()));
            let generation = Generation { deletions, alive: true, seek, ..Generation::default() };
            AckUpdate { subscription: "s".parse().unwrap(), generation, start, acked }
        })
    }

    fn merged(updates: impl IntoIterator<Item = AckUpdate>) -> Option<ReplicatedAcks> {
        let mut known = None::<ReplicatedAcks>;
        for update in updates {
            let news = ReplicatedAcks::news(known.as_ref(), update);
            news.iter().for_each(|change| known.get_or_insert_default().apply(change));
        }
        known
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn updates_add_up_to_the_same_in_any_order_and_a_repeat_is_no_news(
            (updates, shuffled) in prop::collection::vec(update(), 1..12)
                .prop_flat_map(|updates| (Just(updates.clone()), Just(updates).prop_shuffle())),
        ) {
            let known = merged(updates.clone());
            prop_assert_eq!(&known, &merged(shuffled));
            let newest = updates.iter().map(|update| update.generation.clone()).max().unwrap();
            let mut acked = IdSet::default();
            updates.iter().filter(|update| update.generation == newest).for_each(|update| acked |= &update.acked);
            prop_assert_eq!(&known.as_ref().unwrap().acked, &acked);
            prop_assert!(updates.into_iter().all(|update| ReplicatedAcks::news(known.as_ref(), update).is_empty()));
        }
    }
}
