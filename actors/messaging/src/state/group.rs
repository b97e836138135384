//! A consumer group's place in one partition: its last commit here, and what other regions have acked since.
//!
//! The subscription's [`Cursor`] starts again at each commit, and takes in the acks that come after it.

use std::ops::Range;

use geminga_log::OffsetSet;
use geminga_protocol::admin::Commit;
use geminga_protocol::{Offset, Timestamp};

use super::{Cursor, CursorChange};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupState {
    /// The last commit in this region and generation.
    pub(super) commit: Option<Commit>,
    /// The part of the log that was below it when it came.
    pub(super) covered_to: Offset,
    /// Whether another region has been heard from since.
    pub is_overtaken: bool,
    /// It outlasts generations, since the group comes back to it if it is split.
    pub reached: Option<Reached>,
}

/// How far a group has got in this region, whatever it has read in others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reached {
    pub offset: Offset,
    /// When a consumer here started from it or committed it. It is `None` if a reset put the group there.
    pub at: Option<Timestamp>,
}

/// A step of a group, which the state ledger holds.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupChange {
    /// A commit, and its offset brought within the log.
    Committed(Commit, Offset),
    /// A generation has begun, so nothing from before counts.
    Reset,
    /// Other regions say that these are done. Nothing below the offset can be read any more.
    AckedElsewhere(OffsetSet, Offset),
    Reached(Reached),
}

/// The offset that a commit stands for in a log that ends at `end`.
pub fn within(commit: &Commit, end: Offset) -> Offset {
    Offset::try_from(commit.offset).unwrap_or(0).min(end)
}

/// A commit that nobody gave, and so has no metadata.
pub fn commit_at(offset: Offset) -> Commit {
    Commit { offset: i64::try_from(offset).unwrap_or(i64::MAX), metadata: String::new() }
}

/// A position that is not below the log, where a client's `auto.offset.reset` could send it to the end.
pub fn not_below(position: Commit, earliest: Offset) -> Commit {
    if within(&position, Offset::MAX) < earliest { commit_at(earliest) } else { position }
}

impl GroupState {
    /// That of a group which came from another region. Where it has no commit it has read nothing, so its position
    /// is the start of the log.
    pub fn imported() -> Self {
        Self { is_overtaken: true, ..Self::default() }
    }

    pub fn apply(&mut self, change: &GroupChange, cursor: &mut Cursor) {
        match change {
            GroupChange::Committed(commit, offset) => {
                self.commit = Some(commit.clone());
                self.covered_to = *offset;
                self.is_overtaken = false;
                *cursor = Cursor::at(*offset);
            }
            GroupChange::Reset => {
                *self = Self { reached: self.reached, ..Self::default() };
                *cursor = Cursor::default();
            }
            GroupChange::Reached(reached) => self.reached = Some(*reached),
            GroupChange::AckedElsewhere(done, earliest) => {
                self.is_overtaken = true;
                cursor.raise_floor(*earliest);
                cursor.apply(&CursorChange::AckedElsewhere(done.clone()));
            }
        }
    }

    /// Where the group goes on: the commit as it was given, unless later acks from elsewhere lead past it.
    pub fn position(&self, cursor: &Cursor, earliest: Offset) -> Option<Commit> {
        let elsewhere = self.is_overtaken.then(|| commit_at(cursor.next_open(earliest)));
        let is_further = |than: &Commit| self.commit.as_ref().is_none_or(|own| than.offset > own.offset);
        elsewhere.filter(is_further).or_else(|| self.commit.clone())
    }

    /// Where it goes on if nothing that it has read in other regions counts.
    pub fn own_position(&self, earliest: Offset) -> Commit {
        let reached = || commit_at(self.reached.map_or(0, |reached| reached.offset));
        not_below(self.commit.clone().unwrap_or_else(reached), earliest)
    }

    /// How far it had got, if its last commit was stored by version 0.1. That kept no [`Reached`], and no time.
    pub fn reached_in_v1(&self) -> Option<Reached> {
        let is_from_v1 = self.commit.is_some() && self.reached.is_none();
        is_from_v1.then_some(Reached { offset: self.covered_to, at: Some(Timestamp(0)) })
    }

    /// Whether a commit goes on from where a consumer had got to here, and not from another region's `position`.
    pub fn goes_on_behind(&self, commit: &Commit, position: &Commit) -> bool {
        let follows =
            |reached: Reached| reached.at.is_some() && reached.offset <= within(commit, Offset::MAX);
        self.reached.is_some_and(follows) && commit.offset < position.offset
    }

    /// Whether a commit would change nothing.
    pub fn has(&self, commit: &Commit, end: Offset) -> bool {
        !self.is_overtaken && self.commit.as_ref() == Some(commit) && self.covered_to == within(commit, end)
    }

    /// Whether a commit goes back.
    ///
    /// Other regions' acks count only against the first commit here, and only if no member makes it: a consumer that merely
    /// runs behind another region's would otherwise reset the group there.
    pub fn goes_back(&self, commit: &Commit, from_outside: bool, position: &Commit) -> bool {
        let before = self.commit.as_ref().or(from_outside.then_some(position));
        before.is_some_and(|before| commit.offset < before.offset)
    }

    /// The offsets that a commit covers and that the last did not. One below the log stands for all that is gone.
    pub fn newly_covered(&self, commit: &Commit, log: Range<Offset>) -> Range<Offset> {
        match within(commit, log.end) {
            // What it passed cannot be told from what it did not, and another region may still keep both.
            offset if offset < log.start => 0..0,
            offset => self.covered_to.max(log.start.saturating_sub(1)).min(offset)..offset,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Place(GroupState, Cursor);

    fn commit(offset: i64) -> Commit {
        Commit { offset, metadata: "note".into() }
    }

    impl Place {
        fn commit(&mut self, offset: i64) {
            self.0.apply(&GroupChange::Committed(commit(offset), within(&commit(offset), 100)), &mut self.1);
        }

        fn ack_elsewhere(&mut self, done: Range<Offset>, earliest: Offset) {
            self.0.apply(&GroupChange::AckedElsewhere(done.into(), earliest), &mut self.1);
        }

        fn offset(&self, earliest: Offset) -> Option<i64> {
            self.0.position(&self.1, earliest).map(|commit| commit.offset)
        }
    }

    #[test]
    fn a_commit_comes_back_as_it_was_given() {
        let mut place = Place::default();
        assert_eq!(place.offset(0), None);
        for offset in [10, 3, 5000, -2, i64::MAX] {
            place.commit(offset);
            assert_eq!(place.0.position(&place.1, 50), Some(commit(offset)));
        }
    }

    #[test]
    fn only_later_claims_that_adjoin_a_commit_advance_it() {
        let mut place = Place::default();
        place.ack_elsewhere(0..30, 0);
        place.commit(10);
        place.ack_elsewhere(12..20, 0);
        assert_eq!(place.0.position(&place.1, 0), Some(commit(10)));
        place.ack_elsewhere(10..12, 0);
        assert_eq!(place.0.position(&place.1, 0), Some(Commit { offset: 20, metadata: String::new() }));
    }

    #[test]
    fn a_position_from_claims_is_never_below_the_log() {
        let mut place = Place::default();
        place.ack_elsewhere(0..0, 0);
        assert_eq!([place.offset(0), place.offset(40)], [Some(0), Some(40)]);
        place.ack_elsewhere(40..45, 40);
        assert_eq!(place.offset(40), Some(45));
    }

    #[test]
    fn running_behind_another_region_is_not_going_back() {
        let mut place = Place::default();
        // From a member, and from outside.
        let goes_back = |place: &Place, offset| {
            let position = place.0.position(&place.1, 0).unwrap();
            [false, true].map(|from_outside| place.0.goes_back(&commit(offset), from_outside, &position))
        };
        place.ack_elsewhere(0..20, 0);
        assert_eq!([19, 20].map(|offset| goes_back(&place, offset)), [[false, true], [false; 2]]);
        place.commit(10);
        place.ack_elsewhere(0..30, 0);
        assert_eq!([9, 10, 11].map(|offset| goes_back(&place, offset)), [[true; 2], [false; 2], [false; 2]]);
    }

    #[test]
    fn a_regions_own_position_outlasts_a_generation_and_is_never_below_the_log() {
        let mut place = Place::default();
        place.commit(10);
        place.0.apply(&GroupChange::Reached(Reached { offset: 10, at: None }), &mut place.1);
        assert_eq!([0, 20].map(|earliest| place.0.own_position(earliest)), [commit(10), commit_at(20)]);
        place.0.apply(&GroupChange::Reset, &mut place.1);
        place.ack_elsewhere(0..30, 0);
        assert_eq!((place.offset(0), place.0.own_position(0)), (Some(30), commit_at(10)));
    }

    #[test]
    fn a_commit_claims_only_what_the_log_has_or_had() {
        let mut place = Place::default();
        let covered = |place: &Place, offset, log| place.0.newly_covered(&commit(offset), log);
        assert_eq!(covered(&place, 5000, 0..100), 0..100);
        assert_eq!([covered(&place, 39, 40..100), covered(&place, 40, 40..100)], [0..0, 39..40]);
        place.commit(5000);
        assert_eq!(covered(&place, 5001, 40..120), 100..120);
        assert!(covered(&place, 70, 40..120).is_empty());
    }
}
