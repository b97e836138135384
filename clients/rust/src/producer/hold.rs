//! With batching off, messages wait for the answer to a small call, so as to share the next.

use std::time::Duration;

use tokio::time::Instant;

use super::batcher::HOLD_MAX;

/// One partition's wait. Distance alone never makes it longer than [`HOLD_MAX`]. A broker that is falling behind
/// does, since more calls would only slow it further.
#[derive(Debug, Default)]
pub(super) struct Hold {
    pub until: Option<Instant>,
    quickest: Option<Duration>,
    /// How much longer than that the last call took.
    queued: Duration,
}

impl Hold {
    pub fn begin(&mut self, now: Instant) {
        self.until = Some(now + HOLD_MAX + 2 * self.queued);
    }

    pub fn answered(&mut self, took: Duration) {
        let quickest = self.quickest.map_or(took, |quickest| quickest.min(took));
        (self.quickest, self.queued) = (Some(quickest), took - quickest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_the_brokers_queues_and_not_with_distance() {
        let (mut hold, now) = (Hold::default(), Instant::now());
        let waits = [150, 150, 250, 151, 10, 150].map(|took| {
            hold.answered(Duration::from_millis(took));
            hold.begin(now);
            (hold.until.unwrap() - now).as_millis()
        });
        assert_eq!(waits, [50, 50, 250, 52, 50, 330]);
    }
}
