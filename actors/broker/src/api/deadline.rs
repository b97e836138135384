//! How long a request that is for many partitions keeps trying.
//!
//! No fixed time suits both one partition and 10,000 that have to be loaded. The last of those would fail for want of a turn,
//! and so again in each repeat. So a request goes on for as long as partitions answer, and gives up when none has for a while.

use futures::{StreamExt, stream};
use geminga_protocol::{Error, Remedy, Result};
use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep_until};

use super::commits::{CALLS_AT_ONCE, PATIENCE, RETRIES};

/// It outlasts the takeover of a dead broker's partitions. librdkafka fails a commit that it is told to repeat.
const COMMIT_PATIENCE: Duration = Duration::from_secs(12);

/// It is its patience after the request began, or after the last answer.
pub(super) struct Deadline {
    at: Mutex<Instant>,
    patience: Duration,
}

impl Deadline {
    pub fn new() -> Self {
        Self::with(PATIENCE)
    }

    pub fn of_commit() -> Self {
        Self::with(COMMIT_PATIENCE)
    }

    fn with(patience: Duration) -> Self {
        Self { at: Mutex::new(Instant::now() + patience), patience }
    }

    pub fn at(&self) -> Instant {
        *self.at.lock()
    }

    fn has_passed(&self) -> bool {
        Instant::now() >= self.at()
    }

    async fn passed(&self) {
        while !self.has_passed() {
            sleep_until(self.at()).await;
        }
    }

    /// Repeats one partition's try until it is answered, or the deadline passes.
    pub async fn repeat<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let (mut backoff, mut last) = (RETRIES, None);
        // A try that began after the deadline would be cut off, and could still land after the client's next commit.
        while !self.has_passed() {
            let tried = tokio::select! {
                biased;
                tried = attempt() => tried,
                () = self.passed() => break,
            };
            match tried {
                Err(error) if error.remedy() == Remedy::Retry => last = Some(error),
                answer => {
                    *self.at.lock() = Instant::now() + self.patience;
                    return answer;
                }
            }
            backoff.wait().await;
        }
        Err(last.unwrap_or_else(|| Error::unavailable("the partition's owner has not answered")))
    }
}

/// Makes a call for each partition, and returns the outcomes in their order. One that is slow holds up no other.
pub(super) async fn for_each<T, F: Future>(partitions: Vec<T>, call: impl Fn(T) -> F) -> Vec<F::Output> {
    let numbered = |(at, partition)| {
        let called = call(partition);
        async move { (at, called.await) }
    };
    let calls = stream::iter(partitions).enumerate().map(numbered);
    let mut outcomes: Vec<(usize, _)> = calls.buffer_unordered(CALLS_AT_ONCE).collect().await;
    outcomes.sort_unstable_by_key(|(at, _)| *at);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_partition_that_never_answers_fails_alone_and_only_after_the_last_answer() {
        let (began, deadline) = (Instant::now(), &Deadline::new());
        let call = |index| {
            deadline.repeat(move || async move {
                if index == 0 {
                    pending::<()>().await;
                }
                sleep(Duration::from_secs(1)).await;
                Ok(index)
            })
        };
        // Beside the first, they take ten turns of a second.
        let count = 10 * (CALLS_AT_ONCE - 1);
        let outcomes = for_each((0..=count).collect(), call).await;
        assert_eq!(outcomes[0].as_ref().unwrap_err().remedy(), Remedy::Retry);
        assert_eq!(outcomes[1..], Vec::from_iter((1..=count).map(Ok)));
        assert_eq!(began.elapsed(), Duration::from_secs(10) + PATIENCE);
    }
}
