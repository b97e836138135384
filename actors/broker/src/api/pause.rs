//! Slows a producer whose protocol has no safe way to be told "too fast".

use std::time::Duration;

use geminga_entry::Entry;
use tokio::time::{Instant, sleep_until};

use super::PartitionHandle;

/// How soon a pause ends once the rate has been raised.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// The wait that a producer owes for a batch that was let in over the publish rate.
#[derive(Clone)]
pub struct Pause {
    partition: PartitionHandle,
    until: Instant,
}

impl Pause {
    /// Charges the partition's publish rate for an entry, and returns the pause that pays for it, if any is due.
    pub(super) fn after(partition: &PartitionHandle, entry: &Entry) -> Option<Self> {
        let now = partition.0.shared.services.env.clock.steady();
        let limit = &mut partition.0.publish_rate.lock().limit;
        limit.charge(entry.envelope.count.into(), entry.body.len() as u64, now);
        let until = Instant::now() + limit.closed_until(now)?.since(now);
        Some(Self { partition: partition.clone(), until })
    }

    /// When it ends at the latest.
    pub fn until(&self) -> Instant {
        self.until
    }

    /// How long it still lasts. A refund or a higher rate shortens that.
    pub fn left(&self) -> Duration {
        let served = &self.partition.0;
        let now = served.shared.services.env.clock.steady();
        let closed = served.publish_rate.lock().limit.closed_until(now);
        closed.map_or(Duration::ZERO, |until| until.since(now)).min(self.until.duration_since(Instant::now()))
    }

    /// Waits it out.
    pub async fn wait(self) {
        while !self.left().is_zero() {
            sleep_until(self.until.min(Instant::now() + LOOK_AGAIN)).await;
        }
    }
}
