//! A simulated process: a tokio runtime of its own, whose clock moves only when it is told to.
//!
//! So to freeze a process is not to run it, and to kill it is to drop the runtime with all its tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use geminga_protocol::Timestamp;
use geminga_runtime::{Clock, WallClock};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, advance, sleep_until};

use super::observer;

/// The time of day at which every run begins.
pub const DAWN: Timestamp = Timestamp(1_800_000_000_000);

pub struct Process {
    name: Arc<str>,
    runtime: Runtime,
    /// The simulation's time at its start, and its own clock then.
    birth: (Duration, Instant),
}

impl Process {
    pub fn start(name: &str, now: Duration) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime with no threads and no sockets starts");
        let birth = (now, runtime.block_on(async { Instant::now() }));
        Self { name: name.into(), runtime, birth }
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// The time of day, for use in this process only.
    pub fn clock(&self) -> Clock {
        self.clock_on(0, Arc::default())
    }

    /// The same, on a machine whose wall clock may be wrong.
    pub fn clock_on(&self, machine: u64, error_ms: Arc<AtomicI64>) -> Clock {
        Clock::new(WallClock::Simulated { time: DAWN + self.birth.0, at: self.birth.1, machine, error_ms })
    }

    /// Runs its tasks from one time to another. If it was frozen, its timers all fire late, at `from`.
    pub fn run(&self, from: Duration, to: Duration) {
        self.run_beside(from, to, async |_| ());
    }

    /// The same, along with `work`, which gets the end of the span on the process's clock.
    pub fn run_beside<T>(&self, from: Duration, to: Duration, work: impl AsyncFnOnce(Instant) -> T) -> T {
        let [start, end] = [from, to].map(|time| self.birth.1 + (time - self.birth.0));
        observer::enter(&self.name, from);
        self.runtime.block_on(async {
            let frozen_for = start - Instant::now();
            if !frozen_for.is_zero() {
                advance(frozen_for).await;
            }
            let output = work(end).await;
            sleep_until(end).await;
            output
        })
    }
}
