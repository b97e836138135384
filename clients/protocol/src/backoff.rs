//! Waits that grow while something keeps failing.

use std::time::Duration;

/// A wait that doubles with each use, up to a cap.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The wait after a reset, which is `first` or nothing.
    start: Duration,
    first: Duration,
    next: Duration,
    max: Duration,
}

impl Backoff {
    /// Starts at `first` and never passes `max`.
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { start: first, first, next: first, max }
    }

    /// Starts with no wait at all, and goes on as [`Backoff::new`] starts.
    pub const fn immediate_then(first: Duration, max: Duration) -> Self {
        Self { start: Duration::ZERO, first, next: Duration::ZERO, max }
    }

    /// The next wait.
    pub fn step(&mut self) -> Duration {
        let wait = self.next;
        self.next = wait.saturating_mul(2).max(self.first).min(self.max);
        wait
    }

    /// Sleeps for the next wait.
    pub async fn wait(&mut self) {
        let wait = self.step();
        // Even a sleep of no time would last until the timer's next tick.
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.next = self.start;
    }
}

impl Default for Backoff {
    /// From 10 ms to 1 s.
    fn default() -> Self {
        Self::new(Duration::from_millis(10), Duration::from_secs(1))
    }
}
