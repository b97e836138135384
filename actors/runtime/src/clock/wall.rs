//! A machine's wall clock, as it is: it may be wrong, and may step either way.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use geminga_protocol::Timestamp;
use tokio::time::Instant;

/// Linux gives every process of a running kernel the same random id here, in containers too.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What a machine says the time is. A server takes its time from [`super::Clock`] instead.
#[derive(Clone, Debug)]
pub enum WallClock {
    /// This machine's.
    System,
    /// One that follows tokio's clock.
    Simulated {
        /// The true time at the instant `at`.
        time: Timestamp,
        /// An instant of tokio's clock.
        at: Instant,
        /// Tells it from the clocks of other machines.
        machine: u64,
        /// How far ahead of the true time it reads. A test changes this to make it step.
        error_ms: Arc<AtomicI64>,
    },
}

impl WallClock {
    /// What it reads.
    #[allow(clippy::disallowed_methods)] // This is the one place that reads the machine's clock.
    pub fn now(&self) -> Timestamp {
        match self {
            Self::System => std::time::SystemTime::now().into(),
            Self::Simulated { time, at, error_ms, .. } => {
                super::shifted(*time + at.elapsed(), error_ms.load(Ordering::Relaxed))
            }
        }
    }

    /// A reading, and the instant of tokio's clock that it goes with.
    pub(super) fn origin(&self) -> (Timestamp, Instant) {
        match self {
            Self::System => (self.now(), Instant::now()),
            Self::Simulated { time, at, error_ms, .. } => {
                (super::shifted(*time, error_ms.load(Ordering::Relaxed)), *at)
            }
        }
    }

    /// The same for all processes that share this clock. Where the system does not tell, all machines count
    /// as one, and so none can vouch for another.
    pub(super) fn machine(&self) -> u64 {
        match self {
            Self::System => {
                let id = std::fs::read_to_string(BOOT_ID).unwrap_or_default();
                let digits: String = id.chars().filter(char::is_ascii_hexdigit).take(16).collect();
                u64::from_str_radix(&digits, 16).unwrap_or(0)
            }
            Self::Simulated { machine, .. } => *machine,
        }
    }
}
