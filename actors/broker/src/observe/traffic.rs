//! Counts what passes through a broker, a batch at a time, for a bounded number of topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use geminga_protocol::{ErrorCode, Result, TopicName};
use geminga_runtime::{Latencies, Latency};
use parking_lot::Mutex;

use crate::Broker;

/// A way that messages take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// From producers, once committed.
    In,
    /// From other regions, once committed.
    Replicated,
    /// To consumers and readers.
    Out,
}

/// Messages and bytes, by [`Flow`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume([[u64; 2]; 3]);

impl Volume {
    /// How many messages and chunks took a way.
    pub fn messages(&self, flow: Flow) -> u64 {
        self.0[flow as usize][0]
    }

    /// The size of their batches, as stored.
    pub fn bytes(&self, flow: Flow) -> u64 {
        self.0[flow as usize][1]
    }

    fn plus(mut self, other: Self) -> Self {
        let pairs = self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened());
        pairs.for_each(|(sum, more)| *sum += more);
        self
    }
}

/// What has passed through a broker since it started.
#[derive(Clone, Debug)]
pub struct Traffic {
    /// All of it.
    pub total: Volume,
    /// That of up to [`Traffic::TOPICS_MAX`] topics. One that is not loaded gives its place up to one that is.
    pub topics: Vec<(TopicName, Volume)>,
    /// That of the topics which found no place.
    pub other: Volume,
    /// How long the publishes that succeeded took.
    pub publishes: Latencies,
    /// How many failed, for each reason that any did.
    pub refusals: Vec<(ErrorCode, u64)>,
    /// How many messages share groups have given up on.
    pub archived: u64,
}

impl Traffic {
    /// How many topics are counted apart.
    pub const TOPICS_MAX: usize = 1000;
}

#[derive(Debug, Default)]
pub(crate) struct Counters([[AtomicU64; 2]; 3]);

impl Counters {
    pub fn add(&self, flow: Flow, messages: u64, bytes: u64) {
        self.0[flow as usize][0].fetch_add(messages, Relaxed);
        self.0[flow as usize][1].fetch_add(bytes, Relaxed);
    }

    fn read(&self) -> Volume {
        Volume(self.0.each_ref().map(|pair| pair.each_ref().map(|count| count.load(Relaxed))))
    }
}

#[derive(Default)]
pub(crate) struct Meters {
    /// With the sum of the topics that have given their places up.
    topics: Mutex<(BTreeMap<TopicName, Arc<Counters>>, Volume)>,
    other: Arc<Counters>,
    publishes: Latency,
    refusals: Mutex<Vec<(ErrorCode, u64)>>,
    pub archived: Arc<AtomicU64>,
}

impl Meters {
    /// What a partition counts in while it is loaded.
    pub fn counters(&self, topic: &TopicName) -> Arc<Counters> {
        let (named, retired) = &mut *self.topics.lock();
        if named.len() >= Traffic::TOPICS_MAX && !named.contains_key(topic) {
            match named.extract_if(.., |_, counters| Arc::strong_count(counters) == 1).next() {
                Some((_, unused)) => *retired = retired.plus(unused.read()),
                None => return self.other.clone(),
            }
        }
        named.entry(topic.clone()).or_default().clone()
    }

    pub fn answered<T>(&self, outcome: &Result<T>, took: Duration) {
        let Err(error) = outcome else { return self.publishes.record(took) };
        let mut refusals = self.refusals.lock();
        match refusals.iter_mut().find(|(code, _)| *code == error.code()) {
            Some((_, count)) => *count += 1,
            None => refusals.push((error.code(), 1)),
        }
    }

    fn read(&self) -> Traffic {
        let ((named, retired), other) = (&*self.topics.lock(), self.other.read());
        let topics: Vec<_> = named.iter().map(|(name, counters)| (name.clone(), counters.read())).collect();
        let total = topics.iter().fold(retired.plus(other), |sum, (_, volume)| sum.plus(*volume));
        Traffic {
            total,
            topics,
            other,
            publishes: self.publishes.read(),
            refusals: self.refusals.lock().clone(),
            archived: self.archived.load(Relaxed),
        }
    }
}

impl Broker {
    /// What has passed through it.
    pub fn traffic(&self) -> Traffic {
        self.shared.traffic.read()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_beyond_the_cap_share_a_count_until_one_unloads_and_the_total_stays_right() {
        let meters = Meters::default();
        let load = |number: usize| {
            let counters = meters.counters(&format!("t{number}").parse().unwrap());
            counters.add(Flow::In, 1, 10);
            counters
        };
        let mut loaded: Vec<_> = (0..Traffic::TOPICS_MAX + 5).map(load).collect();
        assert_eq!(meters.read().other.messages(Flow::In), 5);

        loaded.remove(0);
        loaded.push(load(9999));
        let Traffic { total, topics, other, .. } = meters.read();
        assert_eq!((topics.len(), other.messages(Flow::In)), (Traffic::TOPICS_MAX, 5));
        assert!(topics.iter().any(|(name, _)| name.as_str().ends_with("t9999")));
        assert_eq!((total.messages(Flow::In), total.bytes(Flow::In)), (1006, 10_060));
    }
}
