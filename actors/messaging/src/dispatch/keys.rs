//! Key_Shared: which consumer owns a key slot, and when a slot's next message may go.
//!
//! A slot's messages go out in the order of their offsets, to one consumer at a time. One that cannot go
//! yet is parked with its slot, as an offset only, and dispatch moves on, so a stuck key blocks no other.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use geminga_log::OffsetSet;
use geminga_protocol::messaging::ConsumerOptions;
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp, keys};

use super::ConsumerId;

/// How many points on the ring of slots each consumer gets when the broker divides them.
const POINTS: usize = 128;
/// Reading ahead stops at this many parked messages. They cost about two bytes each.
const PARKED_MAX: u64 = 32 << 20;
/// The bound when more than [`FEW_SLOTS`] have messages parked, since sparse sets cost more per offset.
const PARKED_SPARSE_MAX: u64 = 1 << 20;
const FEW_SLOTS: usize = 1024;

#[derive(Default)]
struct Slot {
    /// Who holds its messages, and how many.
    holder: Option<(ConsumerId, u64)>,
    parked: OffsetSet,
    /// Until when it waits for a nacked message.
    paused: Option<Timestamp>,
    /// Whether it waits for a transaction that has acked its next message.
    is_undecided: bool,
    /// Where it stands in [`KeyOrder::ready`].
    listed: Option<(ConsumerId, Offset)>,
}

#[derive(Default)]
pub(super) struct KeyOrder {
    /// Each range's last slot, ascending. They are apart from `owners` so that a search stays in the cache.
    ends: Vec<u16>,
    /// Each range's first slot and owner.
    owners: Vec<(u16, ConsumerId)>,
    /// The slots that have messages held or parked.
    slots: BTreeMap<u16, Box<Slot>>,
    held: BTreeMap<Offset, u16>,
    /// The first parked offset of each slot that waits for nothing but its owner's credit.
    ready: BTreeSet<(ConsumerId, Offset, u16)>,
    pauses: BTreeSet<(Timestamp, u16)>,
    /// The slots that may be waiting for a transaction.
    undecided: BTreeSet<u16>,
    parked: u64,
    parked_slots: usize,
}

impl KeyOrder {
    /// Checks that a consumer's slots fit in with those of the others.
    pub fn admit<'a>(
        new: &ConsumerOptions,
        others: impl Iterator<Item = &'a ConsumerOptions>,
        conflict: ErrorCode,
    ) -> Result<()> {
        let mut ranges: Vec<_> = new.key_slots.iter().map(|range| (range.clone(), &new.name)).collect();
        if let Some((range, _)) = ranges.iter().find(|(range, _)| range.is_empty()) {
            return Err(Error::invalid(format!("the key slots {range:?} are backwards")));
        }
        for other in others {
            if other.key_slots.is_empty() != new.key_slots.is_empty() {
                let message = format!(
                    "either every consumer names its key slots or none does, and {} differs",
                    other.name
                );
                return Err(Error::new(conflict, message));
            }
            ranges.extend(other.key_slots.iter().map(|range| (range.clone(), &other.name)));
        }
        ranges.sort_by_key(|(range, _)| *range.start());
        match ranges.array_windows().find(|[(left, _), (right, _)]| left.end() >= right.start()) {
            Some([(left, one), (right, other)]) => Err(Error::new(
                conflict,
                format!("the key slots {left:?} of {one} overlap {right:?} of {other}"),
            )),
            None => Ok(()),
        }
    }

    /// Divides the slots. Points depend on names alone, so a newcomer takes slots and moves no others.
    pub fn assign<'a>(&mut self, consumers: impl Iterator<Item = (ConsumerId, &'a ConsumerOptions)>) {
        let (mut ranges, mut points, mut namesakes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (id, options) in consumers {
            ranges.extend(options.key_slots.iter().map(|range| (*range.end(), (*range.start(), id))));
            let namesake: &mut u32 =
                namesakes.entry(&options.name).and_modify(|count| *count += 1).or_default();
            for point in (0..POINTS).filter(|_| options.key_slots.is_empty()) {
                let seed = format!("{}/{namesake}/{point}", options.name);
                points.entry(keys::slot_for(Some(seed.as_bytes()))).or_insert(id);
            }
        }
        if let Some(first) = points.values().next().copied() {
            points.entry(u16::MAX).or_insert(first);
        }
        let mut start = 0;
        for (end, id) in points {
            ranges.insert(end, (start, id));
            start = end.saturating_add(1);
        }
        (self.ends, self.owners) = ranges.into_iter().unzip();
        for slot in self.slots.keys().copied().collect::<Vec<_>>() {
            self.change(slot, |_| {});
        }
    }

    fn owner(&self, slot: u16) -> Option<ConsumerId> {
        owner_of(slot, &self.ends, &self.owners)
    }

    /// The consumer that a message may go to now, given credit.
    pub fn destination(&self, slot: u16, offset: Offset) -> Option<ConsumerId> {
        let owner = self.owner(slot)?;
        let clear = |state: &Slot| {
            state.is_open_to(owner) && state.parked.first().is_none_or(|first| offset <= first)
        };
        self.slots.get(&slot).map(Box::as_ref).is_none_or(clear).then_some(owner)
    }

    pub fn is_parked(&self, slot: u16, offset: Offset) -> bool {
        self.parked > 0 && self.slots.get(&slot).is_some_and(|state| state.parked.contains(offset))
    }

    pub fn any_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The lowest parked offset that waits for nothing but this consumer's credit, and its slot.
    pub fn next_ready(&self, id: ConsumerId) -> Option<(Offset, u16)> {
        let (_, offset, slot) = self.ready.range((id, 0, 0)..=(id, Offset::MAX, u16::MAX)).next()?;
        Some((*offset, *slot))
    }

    pub fn is_in_use(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.parked >= if self.parked_slots > FEW_SLOTS { PARKED_SPARSE_MAX } else { PARKED_MAX }
    }

    pub fn park(&mut self, slot: u16, offset: Offset) {
        self.change(slot, |state| state.parked.insert(offset));
    }

    /// Forgets a slot's parked offsets below `end`.
    pub fn unpark_below(&mut self, slot: u16, end: Offset) {
        self.change(slot, |state| _ = state.parked.remove_range(0..end));
    }

    /// Forgets every parked offset below `end`, if they are what stops reading ahead.
    pub fn make_room(&mut self, end: Offset) {
        if self.is_full() {
            self.slots
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|slot| self.unpark_below(slot, end));
        }
    }

    /// Takes the offsets that are parked anywhere out of `offsets`.
    pub fn remove_parked(&self, offsets: &mut OffsetSet) {
        self.slots.values().for_each(|state| *offsets -= &state.parked);
    }

    pub fn hold(&mut self, slot: u16, offset: Offset, id: ConsumerId) {
        self.held.insert(offset, slot);
        self.change(slot, |state| {
            state.parked.remove(offset);
            state.holder.get_or_insert((id, 0)).1 += 1;
        });
    }

    /// Ends the hold on a message. With `again`, it is parked, and its slot waits until then if that is set.
    pub fn release(&mut self, offset: Offset, again: Option<Option<Timestamp>>) {
        let Some(slot) = self.held.remove(&offset) else { return };
        self.change(slot, |state| {
            state.holder = state.holder.map(|(id, count)| (id, count - 1)).filter(|(_, count)| *count > 0);
            if let Some(until) = again {
                state.parked.insert(offset);
                state.paused = state.paused.max(until);
            }
        });
    }

    /// Keeps a slot's parked messages back until [`Self::note_decision`].
    pub fn await_decision(&mut self, slot: u16) {
        self.undecided.insert(slot);
        self.change(slot, |state| state.is_undecided = true);
    }

    /// Takes in that some transaction has ended. A slot that waits for another will be found to do so again.
    pub fn note_decision(&mut self) {
        for slot in std::mem::take(&mut self.undecided) {
            self.change(slot, |state| state.is_undecided = false);
        }
    }

    pub fn next_resume(&self) -> Option<Timestamp> {
        self.pauses.first().map(|(until, _)| *until)
    }

    pub fn resume(&mut self, now: Timestamp) {
        while let Some((_, slot)) = self.pauses.first().copied().filter(|(until, _)| *until <= now) {
            self.change(slot, |state| state.paused = None);
        }
    }

    /// How many slots have moved away from a consumer and wait for its acks.
    pub fn blocked_by(&self, id: ConsumerId) -> u64 {
        let holds = |state: &Slot| state.holder.is_some_and(|(holder, _)| holder == id);
        self.slots.iter().filter(|(slot, state)| holds(state) && self.owner(**slot) != Some(id)).count()
            as u64
    }

    /// Changes a slot, and keeps everything that is derived from it in step.
    fn change(&mut self, slot: u16, change: impl FnOnce(&mut Slot)) {
        let mut entry = match self.slots.entry(slot) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Box::default()),
        };
        let state = &mut **entry.get_mut();
        let (was_parked, was_paused) = (state.parked.len(), state.paused);
        change(state);
        let parked = state.parked.len();
        self.parked = self.parked + parked - was_parked;
        self.parked_slots = self.parked_slots + usize::from(parked > 0) - usize::from(was_parked > 0);
        state.paused = state.paused.filter(|_| parked > 0);
        if state.paused != was_paused {
            was_paused.map(|until| self.pauses.remove(&(until, slot)));
            self.pauses.extend(state.paused.map(|until| (until, slot)));
        }
        let listed = state.parked.first().and_then(|first| {
            let owner = owner_of(slot, &self.ends, &self.owners)?;
            state.is_open_to(owner).then_some((owner, first))
        });
        if listed != state.listed {
            state.listed.map(|(id, offset)| self.ready.remove(&(id, offset, slot)));
            self.ready.extend(listed.map(|(id, offset)| (id, offset, slot)));
            state.listed = listed;
        }
        if state.holder.is_none() && parked == 0 {
            entry.remove();
        }
    }
}

fn owner_of(slot: u16, ends: &[u16], owners: &[(u16, ConsumerId)]) -> Option<ConsumerId> {
    let (start, id) = owners.get(ends.partition_point(|end| *end < slot))?;
    (*start <= slot).then_some(*id)
}

impl Slot {
    fn is_open_to(&self, owner: ConsumerId) -> bool {
        self.paused.is_none() && !self.is_undecided && self.holder.is_none_or(|(holder, _)| holder == owner)
    }
}
