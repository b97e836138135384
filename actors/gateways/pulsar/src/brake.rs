//! Stops the reading of a connection while one of its producers is over a publish rate.
//!
//! What the client sends meanwhile waits in its socket. Once read it would hold the node's credit for the whole pause.

use std::time::Duration;

use geminga_runtime::watch;
use tokio::time::{Instant, timeout};

/// One connection's. It is on while any [`Braking`] of it lasts.
#[derive(Clone, Default)]
pub(crate) struct Brake(watch::Sender<usize>);

pub(crate) struct Braking(Brake);

impl Drop for Braking {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl Brake {
    pub fn apply(&self) -> Braking {
        self.0.send_modify(|count| *count += 1);
        Braking(self.clone())
    }

    pub fn is_on(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn released(&self) {
        if self.is_on() {
            // The sender is in `self`, so the wait cannot fail.
            self.0.subscribe().wait_for(|count| *count == 0).await.ok();
        }
    }

    /// Sleeps, and does not count the time for which the brake is on.
    pub async fn sleep_while_released(&self, mut left: Duration) {
        let mut count = self.0.subscribe();
        loop {
            self.released().await;
            let since = Instant::now();
            if timeout(left, count.wait_for(|count| *count > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(since.elapsed());
        }
    }
}
