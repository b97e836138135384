//! What a consumer has acked in one partition, by origin id, which still means something in another region.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use geminga_protocol::RangeSet;
use geminga_protocol::messaging::Delivery;

use crate::{Offset, Origin};

/// The most ranges of each origin, and the most runs. The oldest go first, which can only cause a repeat.
const RANGES_MAX: usize = 1 << 14;

#[derive(Debug, Default)]
pub(super) struct AckHistory {
    acked: Ids,
    /// The acks that are on their way, by the round that carries them.
    rounds: VecDeque<(u64, Ids)>,
    /// The acks that were made for a region that was left, and that no region has confirmed.
    owed: Ids,
    /// What a cumulative ack would cover, by generation and first offset.
    runs: BTreeMap<(u64, Offset), (Origin, Range<u64>)>,
}

/// An ack as the application made it.
pub(super) struct Acked<'a> {
    pub origin: &'a Origin,
    pub sequence: u64,
    /// For a cumulative ack, the message's generation and offset.
    pub through: Option<(u64, Offset)>,
}

impl AckHistory {
    /// Notes a batch whose messages a later cumulative ack covers.
    pub fn delivered(&mut self, generation: u64, delivery: &Delivery) {
        let sequence = |offset: Offset| delivery.sequence.wrapping_add(offset.wrapping_sub(delivery.offset));
        for wanted in delivery.wanted.iter().filter(|wanted| !wanted.is_empty()) {
            let (key, sequences) = ((generation, wanted.start), sequence(wanted.start)..sequence(wanted.end));
            match self.runs.range_mut(..key).next_back() {
                Some(((of, start), (origin, run)))
                    if (*of, start + (run.end - run.start)) == key
                        && (&*origin, run.end) == (&delivery.origin, sequences.start) =>
                {
                    run.end = sequences.end
                }
                _ => drop(self.runs.insert(key, (delivery.origin.clone(), sequences))),
            }
            if self.runs.len() > RANGES_MAX {
                self.runs.pop_first();
            }
        }
    }

    /// Notes an ack that `round` carries, or that nothing does since its region was left.
    pub fn ack(&mut self, Acked { origin, sequence, through }: Acked<'_>, round: Option<u64>) {
        if let Some(round) = round.filter(|round| self.rounds.back().is_none_or(|(last, _)| last != round)) {
            self.rounds.push_back((round, Ids::default()));
        }
        let unconfirmed = round.and(self.rounds.back_mut()).map_or(&mut self.owed, |(_, ids)| ids);
        let mut add = |origin: &Origin, sequences: Range<u64>| {
            self.acked.insert(origin, sequences.clone());
            unconfirmed.insert(origin, sequences);
        };
        add(origin, sequence..sequence + 1);
        let Some((generation, last)) = through else { return };
        while let Some(key) =
            self.runs.range((generation, 0)..=(generation, last)).next().map(|(key, _)| *key)
            && let Some((origin, run)) = self.runs.remove(&key)
        {
            let end = run.end.min(run.start + (last + 1 - key.1));
            add(&origin, run.start..end);
            if end < run.end {
                self.runs.insert((generation, last + 1), (origin, end..run.end));
            }
        }
    }

    /// Notes that the rounds up to this one are durable.
    pub fn confirm(&mut self, done: u64) {
        while let Some((_, ids)) = self.rounds.pop_front_if(|(round, _)| *round <= done) {
            self.owed.remove(&ids);
        }
    }

    /// Notes that the rounds on their way will never be answered.
    pub fn strand(&mut self) {
        for (origin, ranges) in self.rounds.drain(..).flat_map(|(_, ids)| ids.0) {
            ranges.iter().for_each(|sequences| self.owed.insert(&origin, sequences));
        }
    }

    /// Drops what a seek has undone. What is owed stays, to be reported.
    pub fn forget(&mut self) {
        *self = Self { owed: std::mem::take(&mut self.owed), ..Self::default() };
    }

    pub fn is_acked(&self, origin: &Origin, sequence: u64) -> bool {
        self.acked.0.get(origin).is_some_and(|ranges| ranges.contains(sequence))
    }

    /// Whether anything has come to be owed since the last call, and still is.
    pub fn take_owed(&mut self) -> bool {
        std::mem::take(&mut self.owed).0.values().any(|ranges| !ranges.is_empty())
    }
}

#[derive(Debug, Default)]
struct Ids(BTreeMap<Origin, RangeSet>);

impl Ids {
    fn insert(&mut self, origin: &Origin, sequences: Range<u64>) {
        let ranges = match self.0.get_mut(origin) {
            Some(ranges) => ranges,
            None => self.0.entry(origin.clone()).or_default(),
        };
        ranges.insert(sequences);
        if ranges.len() > RANGES_MAX {
            ranges.take(1);
        }
    }

    fn remove(&mut self, other: &Self) {
        for (origin, ranges) in &mut self.0 {
            other.0.get(origin).into_iter().flat_map(RangeSet::iter).for_each(|range| ranges.remove(range));
        }
    }
}
