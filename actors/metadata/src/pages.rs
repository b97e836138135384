//! Reading all that is under a prefix, a page at a time.

use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use crate::{Result, Revision, Versioned};

/// Some records in key order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    /// Each key, without the prefix that was listed, and its record.
    pub items: Vec<(String, Versioned<T>)>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<String>,
    /// The store's revision at the read.
    pub revision: Revision,
}

/// The pages of a listing, of which there is at least one. Each is read when it is asked for, so they are not of one
/// revision. A read that fails does not end the stream: whoever asks again gets another try at the same page.
pub type Pages<'a, T> = BoxStream<'a, Result<Page<T>>>;

/// The pages from the key after `start` on, given how to read the page that follows a key.
pub(crate) fn pages<'a, T, F>(
    start: Option<String>,
    read: impl Fn(Option<String>) -> F + Send + 'a,
) -> Pages<'a, T>
where
    F: Future<Output = Result<Page<T>>> + Send + 'a,
    T: Send + 'a,
{
    // The state is where the next page begins, or `None` after the last.
    let step = move |place: Option<Option<String>>| {
        let reading = place.clone().map(&read);
        async move {
            let page = reading?.await;
            let next_place = match &page {
                Ok(page) => page.next.clone().map(Some),
                Err(_) => place,
            };
            Some((page, next_place))
        }
    };
    stream::unfold(Some(start), step).boxed()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::Error;

    #[tokio::test]
    async fn a_page_that_fails_is_read_again_and_the_last_ends_the_stream() {
        let reads = AtomicUsize::new(0);
        let read = |after: Option<String>| {
            let page = match (reads.fetch_add(1, Ordering::Relaxed), after.as_deref()) {
                (0, Some("a")) => Ok(Some("b".to_owned())),
                (1, Some("b")) => Err(Error::Unavailable("away".into())),
                (2, Some("b")) => Ok(None),
                other => panic!("{other:?}"),
            };
            std::future::ready(page.map(|next| Page::<()> { items: Vec::new(), next, revision: Revision(1) }))
        };
        let outcomes: Vec<_> = pages(Some("a".into()), read).map(|page| page.is_ok()).collect().await;
        assert_eq!(outcomes, [true, false, true]);
    }
}
