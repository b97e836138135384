//! The clocks of other nodes, and how much support a time has among them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_protocol::Timestamp;

use super::{agree, offset_of};

/// A reading whose call took longer says too little of when it was taken.
const ROUND_TRIP_MAX: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(60);
const WITNESSES_MAX: usize = 1024;

/// What one node tells another of its clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The time that it believes.
    pub time: Timestamp,
    /// What its wall clock reads.
    pub wall: Timestamp,
    /// Since when its time has followed its monotonic clock without a break.
    pub watched_since: Timestamp,
    /// The same for nodes that share a wall clock.
    pub machine: u64,
    /// Whether a node on another machine has agreed with its time.
    pub confirmed: bool,
}

/// A reading, with its times as offsets from this node's steady time, so that they stay true as time passes.
#[derive(Debug)]
pub(super) struct Witness {
    pub offset: i64,
    pub wall: i64,
    pub reading: Reading,
    heard: Timestamp,
}

#[derive(Debug)]
pub(super) struct Witnesses {
    own_machine: u64,
    by_name: BTreeMap<String, Witness>,
}

impl Witnesses {
    pub fn new(own_machine: u64) -> Self {
        Self { own_machine, by_name: BTreeMap::new() }
    }

    /// Takes in a reading that was made between two steady times.
    ///
    /// It counts as made at the later one. A node that takes its time from it is then a little behind, and never
    /// ahead, so it sends no delayed message early.
    pub fn hear(&mut self, name: &str, reading: Reading, asked: Timestamp, heard: Timestamp) {
        let has_room = self.by_name.len() < WITNESSES_MAX || self.by_name.contains_key(name);
        if heard.since(asked) <= ROUND_TRIP_MAX && has_room {
            let offset = offset_of(reading.time, heard);
            let wall = offset_of(reading.wall, heard);
            self.by_name.insert(name.into(), Witness { offset, wall, reading, heard });
        }
    }

    pub fn forget_silent(&mut self, steady: Timestamp) {
        self.by_name.retain(|_, witness| steady.since(witness.heard) < FORGET_AFTER);
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Witness)> {
        self.by_name.iter()
    }

    /// Those whose own two clocks agree. One whose wall clock has stepped does not know the time itself.
    pub fn sure(&self) -> impl Iterator<Item = (&String, &Witness)> {
        self.all().filter(|(_, witness)| agree(witness.offset, witness.wall))
    }

    /// Those that are sure of this time.
    pub fn sure_of(&self, offset: i64) -> impl Iterator<Item = &Witness> {
        self.sure().map(|(_, witness)| witness).filter(move |witness| agree(witness.offset, offset))
    }

    pub fn is_elsewhere(&self, witness: &Witness) -> bool {
        witness.reading.machine != self.own_machine
    }

    /// How many wall clocks read a time, this node's own among them.
    ///
    /// A machine counts once, however many nodes it runs. But if all nodes seem to be on one machine, then
    /// each counts, since a disagreement among them shows that they do not share a clock after all.
    pub fn support(&self, offset: i64, own_wall: i64) -> usize {
        let walls = self.by_name.values().map(|witness| (witness.reading.machine, witness.wall));
        let machines = walls
            .chain([(self.own_machine, own_wall)])
            .filter(|(_, wall)| agree(*wall, offset))
            .map(|(machine, _)| machine);
        if self.by_name.values().any(|witness| self.is_elsewhere(witness)) {
            machines.collect::<BTreeSet<_>>().len()
        } else {
            machines.count()
        }
    }
}
