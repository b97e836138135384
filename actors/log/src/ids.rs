//! Sets of origin ids within one partition.

use std::collections::BTreeMap;
use std::ops::{BitOrAssign, Range, SubAssign};

use geminga_protocol::Origin;
pub use geminga_protocol::messaging::Frontier;

use crate::offsets::OffsetSet;

/// The sequences of each origin, of which none is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdSet(BTreeMap<Origin, OffsetSet>);

impl IdSet {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What it holds of one origin.
    pub fn of(&self, origin: &Origin) -> Option<&OffsetSet> {
        self.0.get(origin)
    }

    /// Each origin with its sequences.
    pub fn iter(&self) -> impl Iterator<Item = (&Origin, &OffsetSet)> {
        self.0.iter()
    }

    /// Adds a range of one origin's sequences.
    pub fn insert_range(&mut self, origin: &Origin, sequences: Range<u64>) {
        if !sequences.is_empty() {
            self.0.entry(origin.clone()).or_default().insert_range(sequences);
        }
    }

    /// The first of an origin's sequences, from `from` on, that it does not hold.
    pub fn first_absent(&self, origin: &Origin, from: u64) -> u64 {
        self.of(origin).map_or(from, |held| held.first_absent(from))
    }

    /// Keeps only the highest `runs_max` runs of each origin.
    pub fn keep_latest_runs(&mut self, runs_max: usize) {
        self.edit(|_, held| {
            let excess = held.ranges().count().saturating_sub(runs_max);
            let kept_from = held.ranges().nth(excess).map_or(u64::MAX, |run| run.start);
            held.remove_range(0..kept_from);
        });
    }

    /// What it holds of some origins.
    pub fn of_origins<'a>(&self, origins: impl Iterator<Item = &'a Origin>) -> Self {
        origins.filter_map(|origin| Some((origin.clone(), self.of(origin)?.clone()))).collect()
    }

    /// Whether it holds an id below a frontier.
    pub fn reaches_below(&self, frontier: &Frontier) -> bool {
        self.0.iter().any(|(origin, held)| held.first().is_some_and(|first| first < at(frontier, origin)))
    }

    /// What it holds below a frontier.
    #[must_use]
    pub fn below(&self, frontier: &Frontier) -> Self {
        let mut below = self.clone();
        below.edit(|origin, held| _ = held.remove_range(at(frontier, origin)..u64::MAX));
        below
    }

    /// Removes what is below a frontier.
    pub fn remove_below(&mut self, frontier: &Frontier) {
        self.edit(|origin, held| _ = held.remove_range(0..at(frontier, origin)));
    }

    /// Turns dense stretches into runs.
    pub fn shrink(&mut self) {
        self.edit(|_, held| held.shrink());
    }

    /// About its size when serialized.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(origin, held)| origin.region.as_str().len() + 16 + held.bytes()).sum()
    }

    /// Cuts it into sets of about `bytes_max` at most. An empty set gives one that is empty.
    pub fn split(self, bytes_max: usize) -> Vec<Self> {
        if self.bytes() <= bytes_max {
            return vec![self];
        }
        let (mut rest, mut pieces) = (Vec::from_iter(self.0), Vec::new());
        while let Some((origin, mut low)) = rest.pop() {
            match low.first().zip(low.last()) {
                Some((first, last)) if first < last && low.bytes() > bytes_max => {
                    let (middle, mut high) = (first + (last - first).div_ceil(2), low.clone());
                    low.remove_range(middle..u64::MAX);
                    high.remove_range(0..middle);
                    rest.extend([(origin.clone(), high), (origin, low)]);
                }
                _ => pieces.push(Self([(origin, low)].into())),
            }
        }
        pieces
    }

    fn edit(&mut self, change: impl Fn(&Origin, &mut OffsetSet)) {
        self.0.retain(|origin, held| {
            change(origin, held);
            !held.is_empty()
        });
    }
}

/// Where a frontier is for one origin.
pub fn at(frontier: &Frontier, origin: &Origin) -> u64 {
    frontier.get(origin).copied().unwrap_or(0)
}

/// Whether all that is below `other` is below `frontier`.
pub fn covers(frontier: &Frontier, other: &Frontier) -> bool {
    other.iter().all(|(origin, sequence)| *sequence <= at(frontier, origin))
}

/// Moves a frontier up to a sequence, unless it is past that.
pub fn raise(frontier: &mut Frontier, origin: &Origin, sequence: u64) {
    if sequence > at(frontier, origin) {
        frontier.insert(origin.clone(), sequence);
    }
}

impl FromIterator<(Origin, OffsetSet)> for IdSet {
    fn from_iter<I: IntoIterator<Item = (Origin, OffsetSet)>>(origins: I) -> Self {
        Self(origins.into_iter().filter(|(_, held)| !held.is_empty()).collect())
    }
}

impl BitOrAssign<&Self> for IdSet {
    fn bitor_assign(&mut self, other: &Self) {
        for (origin, more) in other.0.iter().filter(|(_, more)| !more.is_empty()) {
            *self.0.entry(origin.clone()).or_default() |= more;
        }
    }
}

impl SubAssign<&Self> for IdSet {
    fn sub_assign(&mut self, other: &Self) {
        self.edit(|origin, held| other.of(origin).into_iter().for_each(|gone| *held -= gone));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::origin;

    #[test]
    fn the_lowest_runs_go_first() {
        let of_us = |runs: &[Range<u64>]| IdSet::from_iter([(origin("us"), runs.iter().cloned().collect())]);
        let mut ids = of_us(&[0..2, 4..6, 8..9]);
        ids.keep_latest_runs(2);
        assert_eq!(ids, of_us(&[4..6, 8..9]));
    }

    #[test]
    fn a_large_set_splits_into_small_ones_that_add_up_to_it() {
        let mut ids = IdSet::default();
        (0..60_000).for_each(|hole| ids.insert_range(&origin("us"), hole * 50..hole * 50 + 49));
        ids.insert_range(&origin("eu"), 5..9);
        let (pieces, mut joined) = (ids.clone().split(20_000), IdSet::default());
        assert!(pieces.len() > 10 && pieces.iter().all(|piece| piece.bytes() <= 20_100));
        pieces.iter().for_each(|piece| joined |= piece);
        assert_eq!(joined, ids);
    }
}
