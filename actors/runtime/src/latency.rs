//! A histogram of how long something takes, which any thread may add to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BUCKETS: usize = Latency::BOUNDS_US.len() + 1;

/// Counts durations by size.
#[derive(Debug, Default)]
pub struct Latency {
    counts: [AtomicU64; BUCKETS],
    sum_us: AtomicU64,
}

/// What a [`Latency`] has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// How many were within each bound and over the one before, and then how many were over all.
    pub counts: [u64; BUCKETS],
    /// Their sum.
    pub sum: Duration,
}

impl Latency {
    /// The buckets' upper bounds, in microseconds.
    pub const BOUNDS_US: [u64; 16] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
        2_500_000, 5_000_000, 10_000_000,
    ];

    /// Counts one.
    pub fn record(&self, took: Duration) {
        let took_us = took.as_micros() as u64;
        self.counts[Self::BOUNDS_US.partition_point(|bound| *bound < took_us)].fetch_add(1, Relaxed);
        self.sum_us.fetch_add(took_us, Relaxed);
    }

    /// The counts so far.
    pub fn read(&self) -> Latencies {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        Latencies { counts, sum: Duration::from_micros(self.sum_us.load(Relaxed)) }
    }
}
