//! One moment as a node sees it, and the ages that follow from it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::Timestamp;

use super::{ABSENCE_MAX, Doubt, shifted};

/// A stamp that is further ahead than this was not made by a clock that is merely a little off.
const AHEAD_MIN: Duration = Duration::from_secs(10);

/// What a node holds the time to be. Each offset is in milliseconds from the steady time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Belief {
    pub offset: i64,
    /// The lowest and highest of the times that may be the true one.
    pub earliest: i64,
    pub latest: i64,
    /// The time that ages are measured at: no node that disputes the time is behind it.
    pub agreed: i64,
    /// In order, and none overlaps another.
    pub gaps: Vec<Range<Timestamp>>,
    pub doubt: Option<Doubt>,
}

/// A moment, from [`super::Clock::time`].
#[derive(Clone, Debug, Default)]
pub struct Time {
    pub(super) steady: Timestamp,
    pub(super) belief: Arc<Belief>,
    /// How often the clock had changed its belief.
    pub(super) changes: u64,
}

impl Time {
    /// A moment on a clock that has always been right.
    pub fn at(time: Timestamp) -> Self {
        Self { steady: time, ..Self::default() }
    }

    /// Moves on to a later steady time, under the same belief.
    pub fn advance_to(&mut self, steady: Timestamp) {
        self.steady = steady;
    }

    /// As [`super::Clock::steady`].
    pub fn steady(&self) -> Timestamp {
        self.steady
    }

    /// As [`super::Clock::now`].
    pub fn now(&self) -> Timestamp {
        shifted(self.steady, self.belief.offset)
    }

    /// The earliest that it may be. Unless the time is in doubt, this is [`Time::now`].
    pub fn earliest(&self) -> Timestamp {
        shifted(self.steady, self.belief.earliest)
    }

    /// The latest that it may be.
    pub fn latest(&self) -> Timestamp {
        shifted(self.steady, self.belief.latest)
    }

    /// Why the time is in doubt, if it is.
    pub fn doubt(&self) -> Option<&Doubt> {
        self.belief.doubt.as_ref()
    }

    /// Whether there is a [`Time::doubt`].
    pub fn is_in_doubt(&self) -> bool {
        self.belief.doubt.is_some()
    }

    /// Whether a stamp lies so far in the future that a wrong clock must have made it.
    pub fn is_ahead(&self, stamp: Timestamp) -> bool {
        !self.is_in_doubt() && stamp > self.now() + AHEAD_MIN
    }

    /// How old a stamp surely is. The longest gap since then does not count, and nor does any of over a month.
    ///
    /// A message is stored at 10:00. At 10:05 the wall clock jumps to 18:05, and at 10:15 the node believes
    /// that it is 18:15, so the gap is 10:15..18:15. At 18:20 the message is 20 minutes old. That is right if
    /// the wall clock is wrong now, and also if it was wrong before. If the machine slept, it is too little.
    ///
    /// A clock's error lies within one gap, so leaving out the longest leaves out at least the error. The other
    /// gaps can count: a machine that is off for 16 hours each night erases 16 hours late, however long it keeps.
    pub fn age(&self, stamp: Timestamp) -> Duration {
        self.between(stamp, shifted(self.steady, self.belief.agreed))
    }

    /// The time from one stamp to another, less the gaps between them that do not count.
    pub fn between(&self, from: Timestamp, to: Timestamp) -> Duration {
        let overlap = |gap: Range<Timestamp>| gap.end.since(gap.start.max(from));
        to.since(from).saturating_sub(self.uncounted_before(to).map(overlap).sum())
    }

    /// The parts of the gaps before a time that do not count as age, the latest first. Going back from `to`, each
    /// gap counts for as long as the longest that has been passed, so the rest add up to the longest.
    fn uncounted_before(&self, to: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        let mut longest = Duration::ZERO;
        self.belief.gaps.iter().rev().filter(move |gap| gap.start < to).map(move |gap| {
            let end = gap.end.min(to);
            if gap.end.since(gap.start) > ABSENCE_MAX {
                return gap.start..end;
            }
            let length = end.since(gap.start);
            let uncounted = length.saturating_sub(longest);
            longest = longest.max(length);
            gap.start..gap.start + uncounted
        })
    }

    /// The latest stamp whose [`Time::age`] is at least `age`, if any stamp can be so old.
    pub fn cutoff(&self, age: Duration) -> Option<Timestamp> {
        let mut reached = shifted(self.steady, self.belief.agreed);
        let mut left = age;
        for gap in self.uncounted_before(reached) {
            let watched = reached.since(gap.end);
            if watched >= left {
                break;
            }
            left -= watched;
            reached = reached.min(gap.start);
        }
        reached.0.checked_sub(u64::try_from(left.as_millis()).ok()?).map(Timestamp)
    }

    /// The time at which a stamp will have an age, or the present if it has that already.
    pub fn when_aged(&self, stamp: Timestamp, age: Duration) -> Timestamp {
        self.now().max(stamp) + age.saturating_sub(self.age(stamp))
    }

    /// The steady time at which a delayed message is due. Its producer gave it `published` and `due`, and
    /// this region `stored`.
    ///
    /// While the time is in doubt, the message waits until it is due by every clock that may be right. But it
    /// also goes once it has been stored for as long as its producer asked it to wait, which needs no time of
    /// day: so neither a clock that is ahead sends it early, nor one that is behind holds it up.
    pub fn steady_when_due(&self, due: Timestamp, published: Timestamp, stored: Timestamp) -> Timestamp {
        let by_earliest = due.since(self.earliest());
        let by_delay = due.since(published).saturating_sub(self.between(stored, self.now()));
        self.steady + by_earliest.min(by_delay).max(due.since(self.latest()))
    }
}
