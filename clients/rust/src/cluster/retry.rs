//! Repeating a request for as long as that may help.

use std::time::Duration;

use geminga_protocol::Backoff;
use tokio::time::Instant;

use crate::tasks::sleep_until;
use crate::{Error, ErrorCode, Remedy, Result};

const WAIT_FIRST: Duration = Duration::from_millis(5);
/// Low, so that work resumes promptly however long a broker was away.
const WAIT_MAX: Duration = Duration::from_millis(250);
/// The waits before each try at something, the first try included.
pub(crate) const RETRIES: Backoff = Backoff::immediate_then(WAIT_FIRST, WAIT_MAX);

/// How long to keep at a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    /// Until this time, even if a try is under way.
    Until(Instant),
    /// A try may take any time, but tries that keep failing end after this long.
    WhileFailing(Duration),
    Forever,
}

/// Whether a request may be made again when the last try may have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    Safe,
    Unsafe,
}

/// Runs `attempt` until it succeeds or fails for good. Its argument says whether it has failed before.
pub(crate) async fn retry<T, F>(
    patience: Patience,
    repeat: Repeat,
    mut attempt: impl FnMut(bool) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = if let Patience::Until(deadline) = patience { Some(deadline) } else { None };
    let mut backoff = RETRIES;
    let mut last: Option<Error> = None;
    let mut first_failure = None;
    loop {
        let next_try = async {
            backoff.wait().await;
            attempt(last.is_some()).await
        };
        let error = tokio::select! {
            biased;
            tried = next_try => match tried {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
            () = sleep_until(deadline) => return Err(timed_out(last, repeat)),
        };
        let in_doubt = error.code() == ErrorCode::OUTCOME_UNKNOWN;
        if error.remedy() != Remedy::Retry || (in_doubt && repeat == Repeat::Unsafe) {
            return Err(error);
        }
        tracing::debug!("trying again: {error}");
        last = Some(error);
        let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
        let over = match patience {
            // No try so far had an effect, and one that the deadline cut off would leave that in doubt.
            Patience::Until(deadline) => repeat == Repeat::Unsafe && Instant::now() + 2 * WAIT_MAX > deadline,
            Patience::WhileFailing(limit) => failing_for >= limit,
            Patience::Forever => false,
        };
        if over {
            return Err(timed_out(last, Repeat::Safe));
        }
    }
}

fn timed_out(last: Option<Error>, repeat: Repeat) -> Error {
    let why = last.map_or_else(|| "the broker did not answer".into(), |error| error.to_string());
    let code = if repeat == Repeat::Safe { ErrorCode::UNAVAILABLE } else { ErrorCode::OUTCOME_UNKNOWN };
    Error::new(code, format!("timed out: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How a request ends whose every try fails with `code`, or hangs with `None`, and how many tries it took.
    async fn outcome(repeat: Repeat, code: Option<ErrorCode>) -> (ErrorCode, u32) {
        let mut tries = 0;
        let attempt = |_| {
            tries += 1;
            async move {
                match code {
                    Some(code) => Err::<(), _>(Error::new(code, "failed")),
                    None => std::future::pending().await,
                }
            }
        };
        let patience = Patience::Until(Instant::now() + Duration::from_secs(10));
        (retry(patience, repeat, attempt).await.unwrap_err().code(), tries)
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_may_pass_is_tried_again_and_about_four_times_a_second() {
        assert_eq!(outcome(Repeat::Safe, Some(ErrorCode::BUSY)).await, (ErrorCode::BUSY, 1));
        let (code, tries) = outcome(Repeat::Safe, Some(ErrorCode::OUTCOME_UNKNOWN)).await;
        assert!(code == ErrorCode::UNAVAILABLE && (40..50).contains(&tries), "{code:?} after {tries}");
    }

    #[tokio::test(start_paused = true)]
    async fn an_unsafe_request_is_never_repeated_in_doubt_and_in_doubt_only_if_it_may_have_worked() {
        for lost in [Some(ErrorCode::OUTCOME_UNKNOWN), None] {
            assert_eq!(outcome(Repeat::Unsafe, lost).await, (ErrorCode::OUTCOME_UNKNOWN, 1));
        }
        assert_eq!(outcome(Repeat::Unsafe, Some(ErrorCode::NOT_OWNER)).await.0, ErrorCode::UNAVAILABLE);
    }
}
