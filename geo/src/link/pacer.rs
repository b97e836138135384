//! A link's bandwidth limit. Topics take turns, and within a topic its partitions do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::TopicId;
use geminga_runtime::{LeakyBucket, time_at_rate, watch};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};

/// The most that one turn ships, apart from its last entry.
const TURN_BYTES_MAX: u64 = 1 << 20;
/// Under a limit, a turn is about this much of the link's time, and so is a burst after a quiet spell.
const TURN: Duration = Duration::from_millis(20);

pub(crate) struct Pacer {
    bytes_per_s: watch::Sender<Option<u64>>,
    /// Both kinds of lock are first come, first served.
    allowance: Arc<Queue<Allowance>>,
    topics: Mutex<BTreeMap<TopicId, Arc<Queue<()>>>>,
}

struct Allowance {
    bucket: LeakyBucket,
    /// The moment from which the bucket's times are counted.
    epoch: Instant,
}

/// The right to ship next.
pub(crate) struct Turn(Option<(u64, OwnedMutexGuard<Allowance>)>);

impl Pacer {
    pub fn new() -> Self {
        Self {
            bytes_per_s: Default::default(),
            allowance: Arc::new(Queue::new(Allowance {
                bucket: LeakyBucket::default(),
                epoch: Instant::now(),
            })),
            topics: Mutex::default(),
        }
    }

    pub fn set(&self, bytes_per_s: Option<u64>) {
        self.bytes_per_s.send_if_modified(|rate| std::mem::replace(rate, bytes_per_s) != bytes_per_s);
    }

    pub async fn turn(&self, topic: TopicId) -> Turn {
        if self.bytes_per_s.borrow().is_none() {
            return Turn(None);
        }
        let queue = {
            let mut topics = self.topics.lock();
            topics.retain(|_, queue| Arc::strong_count(queue) > 1);
            topics.entry(topic).or_default().clone()
        };
        let _first_of_its_topic = queue.lock().await;
        let mut allowance = self.allowance.clone().lock_owned().await;
        let Allowance { bucket, epoch } = &mut *allowance;
        let mut rate = self.bytes_per_s.subscribe();
        if rate.borrow().is_some() {
            tokio::select! {
                biased;
                () = sleep_until(*epoch + bucket.spent_to()) => {}
                // A debt run up under one limit is not paid under the next.
                _ = rate.changed() => bucket.restart(epoch.elapsed()),
            }
        }
        Turn(rate.borrow().map(|rate| (rate, allowance)))
    }
}

impl Turn {
    pub fn bytes(&self) -> usize {
        let limited = |(rate, _): &(u64, _)| rate.saturating_mul(TURN.as_millis() as u64) / 1000;
        self.0.as_ref().map_or(TURN_BYTES_MAX, limited).clamp(1, TURN_BYTES_MAX) as usize
    }

    pub fn spend(self, bytes: u64) {
        if let Some((rate, mut allowance)) = self.0 {
            let now = allowance.epoch.elapsed();
            allowance.bucket.charge(time_at_rate(bytes, rate), now, TURN);
        }
    }
}
