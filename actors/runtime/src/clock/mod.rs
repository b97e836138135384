//! A node's time, which no single wrong wall clock can move far.
//!
//! The **steady** time is the monotonic clock. The time of day is that plus an offset, which changes only when
//! [`judge`] has reason to believe another time. A **gap** is a stretch of the time of day that no monotonic
//! clock saw pass and no second machine vouched for. Any one gap may be a clock's error: see [`Time::age`].

mod doubt;
mod judge;
#[cfg(test)]
mod tests;
mod time;
mod wall;
mod wire;
mod witnesses;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use geminga_protocol::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::doubt::{Doubt, Skew};
use self::judge::Judge;
use self::time::Belief;
pub use self::time::Time;
pub use self::wall::WallClock;
pub use self::wire::TaggedReading;
pub use self::witnesses::Reading;

/// A node that starts within this long after the time that its region last stored believes its wall clock.
pub const RESTART_MAX: Duration = Duration::from_secs(300);
/// The longest that an idle partition sleeps for any reason but its retention and its TTL, such as a clock in doubt.
pub const WAKE_AGAIN: Duration = Duration::from_secs(3600);
/// A gap that is longer is more likely a clock's error than a machine that was off.
const ABSENCE_MAX: Duration = Duration::from_secs(31 * 86_400);
/// Clocks that are this close agree.
const TOLERANCE_MS: u64 = 2000;
/// A look at the wall clock that took longer was interrupted, and would pass for a step.
const LOOK_TIME_MAX: Duration = Duration::from_millis(20);
/// Offsets are cut to this, which is millions of years, so that no sum of two overflows.
const OFFSET_MAX_MS: i64 = 1 << 60;

/// What a region keeps of its time, so that a node can check its wall clock when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The time at which it was taken.
    pub time: Timestamp,
    /// Whether two machines agreed on that time.
    pub confirmed: bool,
    /// The gaps before it, oldest first.
    pub gaps: Vec<Range<Timestamp>>,
    /// What a wall clock read at a later start, which has yet to be believed.
    pub start_on_trial: Option<Timestamp>,
}

/// One node's clock. Clones share it.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    wall: WallClock,
    /// The steady time at an instant.
    origin: (Timestamp, Instant),
    /// The belief's offset, and how often the belief has changed, so that the hot path takes no lock.
    offset: AtomicI64,
    changes: AtomicU64,
    belief: Mutex<Arc<Belief>>,
    judge: Mutex<Judge>,
}

impl Clock {
    /// A clock that starts from what a wall clock reads.
    pub fn new(wall: WallClock) -> Self {
        let origin = wall.origin();
        let judge = Mutex::new(Judge::new(wall.machine(), origin.0));
        Self(Arc::new(Shared {
            wall,
            origin,
            offset: 0.into(),
            changes: 0.into(),
            belief: Mutex::default(),
            judge,
        }))
    }

    /// A clock that reads `time` now and follows tokio's.
    pub fn starting_at(time: Timestamp) -> Self {
        Self::new(WallClock::Simulated { time, at: Instant::now(), machine: 0, error_ms: Arc::default() })
    }

    /// A time that never steps, for rates and time-outs. It means nothing to another process.
    pub fn steady(&self) -> Timestamp {
        self.0.origin.0 + self.0.origin.1.elapsed()
    }

    /// The time of day. It steps, either way, only when the node comes to believe another time.
    pub fn now(&self) -> Timestamp {
        shifted(self.steady(), self.0.offset.load(Ordering::Relaxed))
    }

    /// The present, with all that is known of how sure it is.
    pub fn time(&self) -> Time {
        let belief = self.0.belief.lock();
        Time {
            steady: self.steady(),
            belief: belief.clone(),
            changes: self.0.changes.load(Ordering::Relaxed),
        }
    }

    /// Brings a [`Clock::time`] up to the present, as cheaply as [`Clock::now`]. Says whether the node has
    /// changed its mind about the time since.
    pub fn refresh(&self, time: &mut Time) -> bool {
        let has_changed = time.changes != self.0.changes.load(Ordering::Relaxed);
        if has_changed {
            *time = self.time();
        } else {
            time.advance_to(self.steady());
        }
        has_changed
    }

    /// For erasing by age: whatever was stamped at or before the answer is surely that old.
    pub fn cutoff(&self, age: Duration) -> Option<Timestamp> {
        self.time().cutoff(age)
    }

    /// Compares the time with the wall clock and with what has been heard. Someone does this every second.
    pub fn look(&self) {
        self.judge(|judge, steady| {
            let wall = self.0.wall.now();
            if self.steady().since(steady) <= LOOK_TIME_MAX {
                judge.look(wall, steady);
            }
        });
    }

    /// What to tell another node.
    pub fn reading(&self) -> Reading {
        self.look();
        self.0.judge.lock().reading(self.steady())
    }

    /// Takes in the reading that another node has just answered with. It was `asked` at that steady time.
    pub fn hear(&self, node: &str, reading: Reading, asked: Timestamp) {
        self.0.judge.lock().hear(node, reading, asked, self.steady());
    }

    /// The wall clocks that are known to be wrong, by the names given to [`Clock::hear`]. The node's own has
    /// no name. While the time is in doubt, none is known to be.
    pub fn wrong_walls(&self) -> Vec<(Option<String>, Skew)> {
        if self.time().is_in_doubt() { Vec::new() } else { self.0.judge.lock().wrong_walls() }
    }

    /// Lets nothing age until [`Clock::resume`].
    pub fn await_memory(&self) {
        self.judge(|judge, _| judge.await_memory());
    }

    /// Checks the time against what the region remembers, if anything. It comes before anything is stamped.
    pub fn resume(&self, memory: Option<&Memory>) {
        self.look();
        self.judge(|judge, steady| judge.resume(memory, steady));
    }

    /// Takes in the gaps that other nodes of the region have met.
    pub fn add_gaps(&self, gaps: &[Range<Timestamp>]) {
        self.judge(|judge, steady| judge.add_gaps(gaps, steady));
    }

    /// What the region should remember. Of a time that is in doubt, that is at most when the node started.
    pub fn memory(&self) -> Option<Memory> {
        let judge = self.0.judge.lock();
        let time = self.time();
        match time.doubt() {
            None | Some(Doubt::Away(_)) => Some(judge.memory(time.steady)),
            Some(_) => None,
        }
    }

    /// Tells the judge something, and publishes what it then believes.
    fn judge(&self, tell: impl FnOnce(&mut Judge, Timestamp)) {
        let mut judge = self.0.judge.lock();
        let steady = self.steady();
        tell(&mut judge, steady);
        let new = judge.belief(steady);
        let mut belief = self.0.belief.lock();
        if differ(&belief, &new) {
            self.0.offset.store(new.offset, Ordering::Relaxed);
            self.0.changes.fetch_add(1, Ordering::Relaxed);
            *belief = Arc::new(new);
        }
    }
}

/// Each reading of another node's clock comes out a little differently, which is no change of belief.
fn differ(old: &Belief, new: &Belief) -> bool {
    let kind = |belief: &Belief| belief.doubt.as_ref().map(std::mem::discriminant);
    let bounds = [(old.earliest, new.earliest), (old.latest, new.latest), (old.agreed, new.agreed)];
    old.offset != new.offset
        || old.gaps != new.gaps
        || kind(old) != kind(new)
        || bounds.into_iter().any(|(old, new)| !agree(old, new))
}

fn agree(one: i64, other: i64) -> bool {
    one.abs_diff(other) <= TOLERANCE_MS
}

fn shifted(time: Timestamp, offset_ms: i64) -> Timestamp {
    Timestamp(time.0.saturating_add_signed(offset_ms))
}

fn offset_of(time: Timestamp, steady: Timestamp) -> i64 {
    (i128::from(time.0) - i128::from(steady.0)).clamp((-OFFSET_MAX_MS).into(), OFFSET_MAX_MS.into()) as i64
}
