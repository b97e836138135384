//! A figure that takes long to find, so that a reading need not wait for it, and readings share the work.

use std::time::Duration;

use geminga_protocol::Result;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

/// Work that is done within this time is done again for each reading.
const CHEAP: Duration = Duration::from_millis(500);
/// Other work then rests for this many times the excess.
const REST: u32 = 30;

pub(super) struct Slow<T>(Mutex<State<T>>);

/// The figure unless finding it failed, and until when it will do.
type Found<T> = Option<(T, Instant)>;

struct State<T> {
    running: JoinSet<Found<T>>,
    last: Found<T>,
}

impl<T: Clone + Send + 'static> Slow<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { running: JoinSet::new(), last: None }))
    }

    /// A new figure if there is one by `until`, and otherwise the last.
    pub async fn get(
        &self,
        until: Instant,
        find: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Option<T> {
        let State { running, last } = &mut *self.0.lock().await;
        if let Some(ended) = running.try_join_next() {
            *last = ended.ok().flatten();
        }
        if running.is_empty() && last.as_ref().is_none_or(|(_, due)| *due <= Instant::now()) {
            running.spawn(async move {
                let began = Instant::now();
                let figure = find.await.ok()?;
                Some((figure, Instant::now() + began.elapsed().saturating_sub(CHEAP) * REST))
            });
        }
        if let Ok(Some(ended)) = timeout_at(until, running.join_next()).await {
            *last = ended.ok().flatten();
        }
        last.as_ref().map(|(figure, _)| figure.clone())
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::Error;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn cheap_work_is_always_fresh_and_costly_work_goes_on_behind_and_rests() {
        let (slow, second) = (Slow::new(), Duration::from_secs(1));
        let get = async |seconds: u32, figure: Result<u32>| {
            let find = async move {
                sleep(second * seconds).await;
                figure
            };
            slow.get(Instant::now() + 2 * second, find).await
        };
        assert_eq!(
            [get(0, Ok(1)).await, get(0, Ok(2)).await, get(5, Ok(3)).await],
            [Some(1), Some(2), Some(2)]
        );
        sleep(60 * second).await;
        assert_eq!(get(0, Ok(4)).await, Some(3));
        sleep(120 * second).await;
        assert_eq!([get(0, Ok(5)).await, get(0, Err(Error::unavailable("away"))).await], [Some(5), None]);
    }
}
