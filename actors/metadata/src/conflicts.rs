//! Starting a change over when another writer has got in first.

use std::fmt::Display;

use geminga_protocol::{Error, Result};

/// How often a change is tried before it fails.
const ATTEMPTS_MAX: usize = 64;

/// Repeats an attempt that reads, decides, and writes on the condition that what it read is unchanged.
///
/// The attempt gives `None` if another write got in first. If that keeps happening, the change fails as unavailable,
/// with a message that names `what` was to be changed.
pub async fn retry_conflicts<T, F>(what: impl Display, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    retry_conflicts_among(0, what, attempt).await
}

/// Like [`retry_conflicts`], where each of some `rivals` is expected to get in first once.
pub async fn retry_conflicts_among<T, F>(
    rivals: usize,
    what: impl Display,
    mut attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    for _ in 0..ATTEMPTS_MAX + rivals {
        if let Some(outcome) = attempt().await? {
            return Ok(outcome);
        }
    }
    Err(contended(what))
}

/// The error of a change to `what` that gives up because others got in first.
pub fn contended(what: impl Display) -> Error {
    Error::unavailable(format!("{what} is being changed by many others at once: try again"))
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use geminga_protocol::ErrorCode;

    use super::*;

    async fn lose(races: usize, rivals: usize) -> Result<usize> {
        let mut attempts = 0;
        retry_conflicts_among(rivals, "it", || {
            attempts += 1;
            ready(Ok((attempts > races).then_some(attempts)))
        })
        .await
    }

    #[tokio::test]
    async fn a_change_that_keeps_losing_gives_up_and_each_rival_adds_an_attempt() {
        assert_eq!(lose(2, 0).await.unwrap(), 3);
        assert_eq!(lose(ATTEMPTS_MAX, 0).await.unwrap_err().code(), ErrorCode::UNAVAILABLE);
        assert_eq!(lose(ATTEMPTS_MAX, 1).await.unwrap(), ATTEMPTS_MAX + 1);
    }
}
