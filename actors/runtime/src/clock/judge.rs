//! The rule for which time a node believes. It is a plain value: readings and the steady time go in.
//!
//! 1. The time advances by the monotonic clock, and follows the wall clock only while the two agree.
//! 2. It moves at once to a time that more wall clocks read, if some other node is sure of that time.
//! 3. It moves to its own wall clock's reading once that has held for [`PROBATION`] and has more support.
//! 4. A node starts from its wall clock, but not before the time that its region last stored. A start that
//!    lies over [`RESTART_MAX`] after that time, or before it, is on trial for as long, or until
//!    a start that much later bears it out.
//! 5. What the time skips when it moves forward is a gap. So is the time between the stored one and the start,
//!    unless another node vouches for it.

use std::ops::Range;
use std::time::Duration;

use geminga_protocol::Timestamp;

use super::time::Belief;
use super::witnesses::{Witness, Witnesses};
use super::{ABSENCE_MAX, Doubt, Memory, RESTART_MAX, Reading, Skew, agree, offset_of, shifted};

/// Long enough for a machine that has booted to get the time from the network.
pub(super) const PROBATION: Duration = Duration::from_secs(600);
/// The same for a node that other machines have agreed with, and that has only lost touch with them.
const PROBATION_WHEN_CUT_OFF: Duration = Duration::from_secs(24 * 3600);
/// Two clocks are not read at the same instant, so a smaller difference means nothing.
const JITTER_MS: u64 = 50;
/// Beyond this the oldest gap counts as age. That many later starts and steps have all read a later time.
const GAPS_MAX: usize = 128;

/// Offsets are in milliseconds from the steady time.
#[derive(Debug)]
pub(super) struct Judge {
    machine: u64,
    offset: i64,
    wall: i64,
    /// The steady time since which the wall clock has neither stepped nor been outvoted.
    wall_held_since: Timestamp,
    watched_since: Timestamp,
    confirmed: bool,
    gaps: Vec<Range<Timestamp>>,
    start: Start,
    witnesses: Witnesses,
}

#[derive(Debug)]
enum Start {
    Unchecked,
    OnTrial(Trial),
    Over,
}

#[derive(Debug)]
struct Trial {
    /// The time if the node was not away at all.
    floor: i64,
    /// From the stored time to the start.
    away: Range<Timestamp>,
    /// Whether the stored time is known to have been right. If not, the stamps made then may be too early.
    was_confirmed: bool,
    /// What the wall clock read when it began, which may have been at an earlier start.
    began: Timestamp,
    /// The steady time at which it ends.
    until: Timestamp,
}

impl Judge {
    /// The steady time starts at the wall clock's reading.
    pub fn new(machine: u64, steady: Timestamp) -> Self {
        Self {
            machine,
            offset: 0,
            wall: 0,
            wall_held_since: steady,
            watched_since: steady,
            confirmed: false,
            gaps: Vec::new(),
            start: Start::Over,
            witnesses: Witnesses::new(machine),
        }
    }

    pub fn await_memory(&mut self) {
        self.start = Start::Unchecked;
    }

    /// Checks the start against what the region remembers. Nothing has been stamped yet.
    pub fn resume(&mut self, memory: Option<&Memory>, steady: Timestamp) {
        self.start = Start::Over;
        self.gaps.clear();
        if let Some(memory) = memory {
            let memory = &borne_out(memory, shifted(steady, self.wall));
            let floor = offset_of(memory.time, steady);
            if self.witnesses.sure_of(self.offset).next().is_none() {
                self.offset = self.wall_or(floor);
                self.watched_since = shifted(steady, self.offset);
            }
            if !is_quick_restart(floor, self.offset) || !agree(self.offset, self.wall) {
                let away = memory.time..shifted(steady, self.offset);
                let began = memory.start_on_trial.unwrap_or(away.end);
                let (was_confirmed, until) = (memory.confirmed, steady + PROBATION);
                self.start = Start::OnTrial(Trial { floor, away, was_confirmed, began, until });
            }
            self.add_gaps(&memory.gaps, steady);
        }
        self.review(steady);
    }

    /// Takes in gaps that this or another node of the region has met.
    pub fn add_gaps(&mut self, gaps: &[Range<Timestamp>], steady: Timestamp) {
        self.gaps.extend_from_slice(gaps);
        tidy(&mut self.gaps, shifted(steady, self.offset));
    }

    pub fn look(&mut self, wall: Timestamp, steady: Timestamp) {
        let before = std::mem::replace(&mut self.wall, offset_of(wall, steady));
        if agree(self.wall, self.offset) && self.wall.abs_diff(self.offset) > JITTER_MS {
            self.offset = self.wall;
        }
        if !agree(before, self.wall) {
            self.wall_held_since = steady;
            self.start_again(steady);
        }
        self.witnesses.forget_silent(steady);
        self.review(steady);
    }

    /// It counts from the next look on.
    pub fn hear(&mut self, name: &str, reading: Reading, asked: Timestamp, steady: Timestamp) {
        self.witnesses.hear(name, reading, asked, steady);
    }

    pub fn reading(&self, steady: Timestamp) -> Reading {
        Reading {
            time: shifted(steady, self.offset),
            wall: shifted(steady, self.wall),
            watched_since: self.watched_since,
            machine: self.machine,
            confirmed: self.confirmed,
        }
    }

    pub fn memory(&self, steady: Timestamp) -> Memory {
        let (time, confirmed, start_on_trial) = match &self.start {
            Start::OnTrial(trial) => (trial.away.start, trial.was_confirmed, Some(trial.began)),
            _ => (shifted(steady, self.offset), self.confirmed, None),
        };
        Memory { time, confirmed, gaps: self.gaps.clone(), start_on_trial }
    }

    pub fn belief(&self, steady: Timestamp) -> Belief {
        let offset = self.offset;
        let mut belief = Belief {
            offset,
            earliest: offset,
            latest: offset,
            agreed: offset,
            gaps: self.gaps.clone(),
            doubt: None,
        };
        let mut rivals = Vec::new();
        match &self.start {
            Start::Unchecked => {
                return Belief { agreed: i64::MIN, doubt: Some(Doubt::Unchecked), ..belief };
            }
            Start::OnTrial(trial) => {
                belief.gaps.push(trial.away.clone());
                tidy(&mut belief.gaps, shifted(steady, offset));
                rivals.push((trial.floor, Doubt::Away(Skew(offset - trial.floor))));
            }
            Start::Over => {}
        }
        if !agree(self.wall, offset) && !self.is_outvoted() {
            rivals.push((self.wall, Doubt::Stepped(Skew(self.wall - offset))));
        }
        let own_rank = self.rank(offset, self.confirmed);
        for (name, witness) in self.dissenters().filter(|(_, witness)| self.rank_of(witness) >= own_rank) {
            belief.agreed = belief.agreed.min(witness.offset);
            rivals.push((witness.offset, Doubt::Disputed(name.clone(), Skew(witness.offset - offset))));
        }
        for (rival, doubt) in rivals {
            belief.earliest = belief.earliest.min(rival);
            belief.latest = belief.latest.max(rival);
            belief.doubt = Some(doubt);
        }
        belief
    }

    /// The wall clocks that are off, by the names of their nodes. This node's own has no name.
    pub fn wrong_walls(&self) -> Vec<(Option<String>, Skew)> {
        let others = self.witnesses.all().map(|(name, witness)| (Some(name), witness.wall));
        let wrong = others.chain([(None, self.wall)]).filter(|(_, wall)| !agree(*wall, self.offset));
        wrong.map(|(name, wall)| (name.cloned(), Skew(wall - self.offset))).collect()
    }

    /// The wall clock's reading, unless that is before `floor`.
    fn wall_or(&self, floor: i64) -> i64 {
        if self.wall > floor || agree(self.wall, floor) { self.wall } else { floor }
    }

    /// A start on trial rests on one reading of the wall clock, so the next reading is just as good.
    fn start_again(&mut self, steady: Timestamp) {
        let Start::OnTrial(trial) = &mut self.start else { return };
        trial.until = steady + PROBATION;
        let floor = trial.floor;
        self.move_to(self.wall_or(floor), "the wall clock, which was set after the start", steady);
        if is_quick_restart(floor, self.wall) {
            self.end_trial(true, steady);
        }
    }

    fn review(&mut self, steady: Timestamp) {
        self.confirm();
        let own_rank = self.rank(self.offset, self.confirmed);
        let best = self.dissenters().max_by_key(|(_, witness)| self.rank_of(witness));
        // One clock that no other ever agreed with is followed only by a node that has nothing better to go by.
        let is_better = |witness: &Witness| {
            let (support, confirmed) = self.rank_of(witness);
            (support, confirmed) > own_rank
                && (support >= 2 || confirmed || !matches!(self.start, Start::Over))
        };
        if let Some((name, witness)) = best.filter(|(_, witness)| is_better(witness)) {
            let (name, offset) = (name.clone(), witness.offset);
            self.move_to(if agree(offset, self.wall) { self.wall } else { offset }, &name, steady);
            self.confirm();
        }

        if self.is_outvoted() {
            self.wall_held_since = steady;
        }
        let support = self.witnesses.support(self.wall, self.wall);
        let probation = if self.confirmed && support < 2 { PROBATION_WHEN_CUT_OFF } else { PROBATION };
        if !agree(self.wall, self.offset)
            && steady.since(self.wall_held_since) >= probation
            && support > self.witnesses.support(self.offset, self.wall)
        {
            self.move_to(self.wall, "the wall clock, which has kept to its new time", steady);
        }

        if let Start::OnTrial(trial) = &self.start {
            let ran_through =
                |witness: &Witness| witness.reading.watched_since <= trial.away.start + RESTART_MAX;
            let is_vouched_for = (self.confirmed && trial.was_confirmed)
                || self.witnesses.sure_of(self.offset).any(ran_through);
            if is_vouched_for || self.confirmed || steady >= trial.until {
                self.end_trial(!is_vouched_for, steady);
            }
        }
    }

    fn confirm(&mut self) {
        self.confirmed |=
            self.witnesses.sure_of(self.offset).any(|witness| self.witnesses.is_elsewhere(witness));
    }

    fn end_trial(&mut self, leaves_a_gap: bool, steady: Timestamp) {
        if let Start::OnTrial(trial) = std::mem::replace(&mut self.start, Start::Over)
            && leaves_a_gap
        {
            self.add_gaps(&[trial.away], steady);
        }
    }

    fn move_to(&mut self, offset: i64, source: &str, steady: Timestamp) {
        if agree(offset, self.offset) {
            return;
        }
        let skew = Skew(offset - self.offset);
        tracing::warn!(
            "taking the time from {source}: it is {skew} this node's, and nothing is erased early for that"
        );
        let skipped = shifted(steady, self.offset)..shifted(steady, offset);
        self.offset = offset;
        self.confirmed = false;
        self.watched_since = skipped.end;
        if let Start::OnTrial(trial) = &mut self.start {
            trial.away.end = trial.away.end.min(skipped.end);
        }
        self.add_gaps(&[skipped], steady);
    }

    /// Whether the wall clock is off, and other nodes bear out the time that this one has kept.
    fn is_outvoted(&self) -> bool {
        !agree(self.wall, self.offset)
            && self.witnesses.sure_of(self.offset).next().is_some()
            && self.witnesses.support(self.offset, self.wall) >= self.witnesses.support(self.wall, self.wall)
    }

    /// The nodes that are sure of another time.
    fn dissenters(&self) -> impl Iterator<Item = (&String, &Witness)> {
        self.witnesses.sure().filter(|(_, witness)| !agree(witness.offset, self.offset))
    }

    /// Of two times with equal support, one that two machines once agreed on beats one that they never did.
    fn rank(&self, offset: i64, confirmed: bool) -> (usize, bool) {
        (self.witnesses.support(offset, self.wall), confirmed)
    }

    fn rank_of(&self, witness: &Witness) -> (usize, bool) {
        self.rank(witness.offset, witness.reading.confirmed)
    }
}

/// Believes an earlier start that was on trial, if the wall clock has gone on from it for as long as a trial lasts.
/// Otherwise a node that never runs for that long would never let anything age.
fn borne_out(memory: &Memory, wall: Timestamp) -> Memory {
    let start_on_trial = memory.start_on_trial.filter(|began| (*began..*began + ABSENCE_MAX).contains(&wall));
    match start_on_trial {
        Some(began) if wall.since(began) >= PROBATION && began > memory.time => {
            let gaps = memory.gaps.iter().cloned().chain([memory.time..began]).collect();
            Memory { time: began, confirmed: false, gaps, start_on_trial: None }
        }
        _ => Memory { start_on_trial, ..memory.clone() },
    }
}

fn is_quick_restart(floor: i64, offset: i64) -> bool {
    agree(offset, floor) || (0..=RESTART_MAX.as_millis() as i64).contains(&(offset - floor))
}

/// Sorts gaps, joins those that overlap, and cuts off what lies after `now`, since that is yet to be watched.
fn tidy(gaps: &mut Vec<Range<Timestamp>>, now: Timestamp) {
    for gap in gaps.iter_mut() {
        gap.end = gap.end.min(now);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps.sort_by_key(|gap| gap.start);
    gaps.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    gaps.drain(..gaps.len().saturating_sub(GAPS_MAX));
}
