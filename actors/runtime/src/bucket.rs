//! The one rule by which anything is kept to a rate.

use std::time::Duration;

/// How long an amount takes at a rate. A rate of 0 counts as 1.
pub fn time_at_rate(amount: u64, per_second: u64) -> Duration {
    let nanos = u128::from(amount) * 1_000_000_000 / u128::from(per_second.max(1));
    Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
}

/// An allowance that comes back as time passes, and that may be overdrawn.
///
/// Work goes whenever the bucket is not in debt, and is charged its [`time_at_rate`] afterwards. So at 10 messages a
/// second with a burst of 1 s, a batch of 30 passes after a quiet spell, and the next waits for 2 s.
///
/// It reads no clock. Its times are counted from any fixed moment that its owner chooses.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeakyBucket {
    spent_to: Duration,
}

impl LeakyBucket {
    /// The time up to which the allowance is spent. It is in debt until then.
    pub fn spent_to(&self) -> Duration {
        self.spent_to
    }

    /// Spends `cost`. Of the time that has gone unused before `now`, no more than `burst` pays for it.
    pub fn charge(&mut self, cost: Duration, now: Duration, burst: Duration) {
        self.spent_to = self.spent_to.max(now.saturating_sub(burst)).saturating_add(cost);
    }

    /// Takes back the charge for work that did not go after all.
    pub fn refund(&mut self, cost: Duration) {
        self.spent_to = self.spent_to.saturating_sub(cost);
    }

    /// Starts over at `now`, with no debt and nothing saved.
    pub fn restart(&mut self, now: Duration) {
        self.spent_to = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_spell_saves_one_burst_and_the_rest_is_debt() {
        let seconds = Duration::from_secs;
        let mut bucket = LeakyBucket::default();
        bucket.charge(time_at_rate(30, 10), seconds(100), seconds(1));
        assert_eq!(bucket.spent_to(), seconds(102));
        bucket.charge(time_at_rate(10, 10), seconds(101), seconds(1));
        assert_eq!(bucket.spent_to(), seconds(103));
        bucket.refund(seconds(1));
        assert_eq!(bucket.spent_to(), seconds(102));
    }

    #[test]
    fn no_amount_or_rate_overflows() {
        assert_eq!(time_at_rate(u64::MAX, 0), Duration::from_nanos(u64::MAX));
    }
}
