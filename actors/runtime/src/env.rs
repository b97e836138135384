//! The clock, randomness and network, which are passed in so that a seed replays a simulation.
//!
//! For spans of time, use `tokio::time`, which a simulation pauses and steps.

use std::sync::Arc;

use geminga_protocol::Timestamp;
use geminga_protocol::rpc::{Network, Tcp};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng as _, SeedableRng};

use crate::clock::{Clock, WallClock};
use crate::trace::Tracer;
use crate::{Levels, Problems};

/// The world outside a node, apart from its disk and its metadata store.
#[derive(Clone, Debug)]
pub struct Env {
    /// The time of day.
    pub clock: Clock,
    /// The source of ids and choices.
    pub rng: Rng,
    /// The way to other nodes.
    pub network: Arc<dyn Network>,
    /// Where its spans go.
    pub tracer: Tracer,
    /// Where it says what is wrong with it.
    pub problems: Problems,
    /// Which formats it reads, and which it may write.
    pub levels: Levels,
}

impl Env {
    /// The machine's clock, entropy and TCP.
    pub fn real() -> Self {
        Self {
            clock: Clock::new(WallClock::System),
            rng: Rng::from(StdRng::from_os_rng()),
            network: Arc::new(Tcp),
            tracer: Tracer::default(),
            problems: Problems::default(),
            levels: Levels::default(),
        }
    }

    /// Seeded randomness, and a clock that follows tokio's from a fixed date.
    pub fn simulated(seed: u64, network: Arc<dyn Network>) -> Self {
        Self {
            clock: Clock::starting_at(Timestamp(1_800_000_000_000)),
            rng: Rng::seeded(seed),
            network,
            tracer: Tracer::default(),
            problems: Problems::default(),
            levels: Levels::default(),
        }
    }
}

/// Random numbers. Clones share one stream.
#[derive(Clone, Debug)]
pub struct Rng(Arc<Mutex<StdRng>>);

impl Rng {
    /// A stream that the seed fixes.
    pub fn seeded(seed: u64) -> Self {
        StdRng::seed_from_u64(seed).into()
    }

    /// Any 64 bits.
    pub fn u64(&self) -> u64 {
        self.0.lock().random()
    }

    /// A number below `bound`, or 0 if that is 0.
    pub fn below(&self, bound: u64) -> u64 {
        self.0.lock().random_range(0..bound.max(1))
    }
}

impl From<StdRng> for Rng {
    fn from(rng: StdRng) -> Self {
        Self(Arc::new(Mutex::new(rng)))
    }
}
