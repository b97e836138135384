//! Who gets the disk: while writes are queueing up, work that can wait lets them catch up first.

use std::time::Duration;

use geminga_runtime::watch;
use tokio::time::{Instant, timeout_at};

/// Writes that are still behind after this long would take all that the disk has, so the rest get their share again.
/// It is less than a broker waits before it asks another node to read the same.
const YIELD_MAX: Duration = Duration::from_millis(100);

/// Since when writes have been behind, if they are.
#[derive(Default)]
pub(crate) struct Priority(watch::Sender<Option<Instant>>);

impl Priority {
    pub(super) fn note(&self, is_behind: bool) {
        self.0.send_if_modified(|since| {
            let changed = since.is_some() != is_behind;
            if changed {
                *since = is_behind.then(Instant::now);
            }
            changed
        });
    }

    /// Waits until writes have caught up, or have had their time.
    pub(crate) async fn give_way(&self) {
        let Some(since) = *self.0.borrow() else { return };
        let mut state = self.0.subscribe();
        drop(timeout_at(since + YIELD_MAX, state.wait_for(|now| *now != Some(since))).await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_waits_for_a_passing_queue_of_writes_and_not_for_a_lasting_one() {
        let (priority, soon) = (Priority::default(), Duration::from_millis(30));
        let waited = async || {
            let began = Instant::now();
            priority.give_way().await;
            began.elapsed()
        };
        assert_eq!(waited().await, Duration::ZERO);

        priority.note(true);
        let flap = async {
            tokio::time::sleep(soon).await;
            [false, true].map(|is_behind| priority.note(is_behind))
        };
        assert_eq!(futures::join!(waited(), flap).0, soon);

        assert_eq!(waited().await, YIELD_MAX);
        priority.note(true);
        assert_eq!(waited().await, Duration::ZERO);
    }
}
