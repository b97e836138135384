//! The rate limit on messages and bytes, for publishing and for dispatch.

use std::time::Duration;

use geminga_protocol::Timestamp;
use geminga_protocol::policy::Limit;
use geminga_runtime::{LeakyBucket, time_at_rate};

/// How much may go at once after a quiet spell.
const BURST: Duration = Duration::from_secs(1);

/// Lets a whole batch through whenever it is not in debt, so a batch above the rate still passes.
#[derive(Debug, Default)]
pub struct RateLimit {
    /// Messages and bytes a second.
    rates: [Option<u64>; 2],
    /// Its times are counted from `Timestamp(0)`.
    bucket: LeakyBucket,
}

impl RateLimit {
    pub fn set(&mut self, messages_per_s: Limit, bytes_per_s: Limit) {
        let rates = [messages_per_s.get(), bytes_per_s.get()];
        if rates != self.rates {
            *self = Self { rates, bucket: LeakyBucket::default() };
        }
    }

    /// When the next batch may go, if that is not now.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        Some(Timestamp(0) + self.bucket.spent_to()).filter(|until| *until > now)
    }

    pub fn charge(&mut self, messages: u64, bytes: u64, now: Timestamp) {
        if let Some(cost) = self.cost(messages, bytes) {
            self.bucket.charge(cost, Duration::from_millis(now.0), BURST);
        }
    }

    /// Takes back the charge for a batch that did not go after all.
    pub fn refund(&mut self, messages: u64, bytes: u64) {
        self.bucket.refund(self.cost(messages, bytes).unwrap_or_default());
    }

    /// What a batch costs under the tighter of the limits, if there is one.
    fn cost(&self, messages: u64, bytes: u64) -> Option<Duration> {
        let cost = |(amount, rate): (u64, Option<u64>)| Some(time_at_rate(amount, rate?));
        [messages, bytes].into_iter().zip(self.rates).filter_map(cost).max()
    }
}

/// The limit on a partition's producers, which are of two kinds: those that are refused and send again, and those that
/// are let in and then pause.
#[derive(Debug, Default)]
pub struct PublishRate {
    pub limit: RateLimit,
    /// When the limit was to open, as the first batch was refused. Producers that pause take turns and can keep it
    /// closed for ever, so one batch is admitted from then on whatever they have added since.
    promised: Option<Timestamp>,
}

impl PublishRate {
    /// Charges for a batch whose producer cannot pause, unless it has to be refused.
    pub fn admit(&mut self, messages: u64, bytes: u64, now: Timestamp) -> bool {
        if self.limit.closed_until(now).is_some_and(|until| *self.promised.get_or_insert(until) > now) {
            return false;
        }
        self.promised = None;
        self.limit.charge(messages, bytes, now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_that_pause_do_not_shut_out_one_that_is_refused() {
        let mut rate = PublishRate::default();
        rate.limit.set(Limit::Max(10), Limit::Unlimited);
        rate.limit.charge(20, 0, Timestamp(1000));
        assert!(!rate.admit(1, 0, Timestamp(1000)));
        rate.limit.charge(20, 0, Timestamp(1500));
        assert_eq!([1999, 2000, 2000].map(|now| rate.admit(1, 0, Timestamp(now))), [false, true, false]);
    }
}
