//! All the groups of one internal partition. A request costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, SubscriptionName, Timestamp};
use geminga_runtime::{Rng, Time};

use crate::assignment::Wanted;
use crate::format::Part;
use crate::group::FIRST_EPOCHS;
use crate::{Change, Group, Summary, Turn, Usage};

/// How many idle groups are remembered before they are known to have commits. Any request can make one.
pub(crate) const UNREVIEWED_MAX: usize = 1024;

/// The memory that groups may take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// What is left for all of them.
    pub free: usize,
    /// The most that one may have.
    pub group_max: usize,
}

/// A group, with what the indexes have of it.
#[derive(Default)]
struct Slot {
    group: Group,
    bytes: usize,
    deadline: Option<Timestamp>,
    is_unreviewed: bool,
}

pub struct Groups {
    slots: BTreeMap<SubscriptionName, Slot>,
    rng: Rng,
    bytes: usize,
    unreviewed: usize,
    deadlines: BTreeSet<(Timestamp, SubscriptionName)>,
    /// Those that have changed since [`Groups::take_changes`].
    unstored: BTreeSet<SubscriptionName>,
    /// Those whose topics are to be looked up.
    lookups: BTreeSet<SubscriptionName>,
}

impl Groups {
    /// Goes on from the values that an internal partition has under [`crate::KEY_PREFIX`].
    pub fn restore(values: Vec<(String, Bytes)>, rng: Rng, time: &Time) -> Result<Self> {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in values {
            let (name, part) = Part::of_key(&key)?;
            by_group.entry(name).or_default().push((part, value));
        }
        let (slots, deadlines, unstored, lookups) = Default::default();
        let mut groups = Self { slots, rng, bytes: 0, unreviewed: 0, deadlines, unstored, lookups };
        for (name, parts) in by_group {
            let group = Group::restore(&parts, time.steady())?;
            groups.slots.insert(name.clone(), Slot { group, ..Slot::default() });
            groups.end_turn(&name, time);
        }
        groups.note_topics_changed();
        Ok(groups)
    }

    /// Gives a group a turn. One that is not known is empty.
    pub fn visit<T>(
        &mut self,
        name: &SubscriptionName,
        room: Room,
        time: &Time,
        visit: impl FnOnce(&mut Group, &Turn) -> T,
    ) -> T {
        let slot = self.slots.entry(name.clone()).or_default();
        let room = room.free.min(room.group_max.saturating_sub(slot.bytes));
        let outcome =
            visit(&mut slot.group, &Turn { time, first_epochs: FIRST_EPOCHS, rng: &self.rng, room });
        self.end_turn(name, time);
        outcome
    }

    /// Brings the indexes up to date with a group.
    fn end_turn(&mut self, name: &SubscriptionName, time: &Time) {
        let Slot { group, bytes, deadline, is_unreviewed } =
            self.slots.get_mut(name).expect("it has had a turn");
        group.end_turn(time);
        self.unreviewed -= usize::from(*is_unreviewed);
        if group.is_unreviewed() && self.unreviewed >= UNREVIEWED_MAX {
            group.forget_usage();
        }
        *is_unreviewed = group.is_unreviewed();
        self.unreviewed += usize::from(*is_unreviewed);
        self.bytes -= std::mem::replace(bytes, group.bytes());
        self.bytes += *bytes;
        if let Some(former) = std::mem::replace(deadline, group.next_deadline()) {
            self.deadlines.remove(&(former, name.clone()));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, name.clone())));
        if group.consumer.awaits_topics() {
            self.lookups.insert(name.clone());
        }
        if group.has_changes() {
            self.unstored.insert(name.clone());
        } else if group.is_blank() {
            self.slots.remove(name);
        }
    }

    /// What their members cost, which is 0 if there are none.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The steady time at which [`Groups::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn tick(&mut self, time: &Time) {
        let due = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= time.steady());
        for name in Vec::from_iter(due.map(|(_, name)| name.clone())) {
            self.slots.get_mut(&name).expect("it has a deadline").group.tick(time.steady());
            self.end_turn(&name, time);
        }
    }

    pub fn is_unstored(&self, name: &SubscriptionName) -> bool {
        self.unstored.contains(name)
    }

    /// The groups that have changed, and what to store for them in one write.
    pub fn take_changes(&mut self) -> (BTreeSet<SubscriptionName>, Vec<Change>) {
        let (names, mut changes) = (std::mem::take(&mut self.unstored), Vec::new());
        for name in &names {
            let group = &mut self.slots.get_mut(name).expect("a group stays while it has changes").group;
            changes.extend(group.take_changes().into_iter().map(|(part, value)| (part.key(name), value)));
            if group.is_blank() {
                self.slots.remove(name);
            }
        }
        (names, changes)
    }

    /// Has the topics of every group looked up again.
    pub fn note_topics_changed(&mut self) {
        let assigning = self.slots.iter().filter(|(_, slot)| slot.group.consumer.member_count() > 0);
        self.lookups.extend(assigning.map(|(name, _)| name.clone()));
    }

    /// What to look up, and pass to each group's `set_topics`.
    pub fn take_lookups(&mut self) -> Vec<(SubscriptionName, Wanted)> {
        let wanted = |name| self.slots.get(&name).map(|slot| (name, slot.group.consumer.wanted()));
        std::mem::take(&mut self.lookups).into_iter().filter_map(wanted).collect()
    }

    pub fn summaries(&self) -> Vec<(SubscriptionName, Summary)> {
        self.slots.iter().map(|(name, slot)| (name.clone(), slot.group.summary())).collect()
    }

    /// Each idle group that may come to expire, with the time of day at which to look whether it has.
    pub fn reviews<'a>(
        &'a self,
        retention: Option<Duration>,
        time: &'a Time,
    ) -> impl Iterator<Item = (Timestamp, &'a SubscriptionName, &'a Usage)> {
        self.slots.iter().filter_map(move |(name, slot)| {
            let usage = slot.group.idle_usage()?;
            Some((usage.review_at(retention, time)?, name, usage))
        })
    }
}
