//! A cached copy of a small set of keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_runtime::{Backoff, watch};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::pages::pages;
use crate::{Metadata, Record, Result, Revision, Versioned};

/// How long a view goes without a read when no hint comes.
const RECONCILE_EVERY: Duration = Duration::from_secs(5);
/// How many waiting hints one read answers.
const HINTS_PER_READ: usize = 1024;

/// What a [`View`] holds: records by key, without the view's prefix.
pub type Contents<T> = Arc<BTreeMap<String, Versioned<T>>>;

/// A copy of the records under a prefix. It keeps its last contents while the store is down.
///
/// It follows the store while [`View::run`] is being polled. Clones share the copy. A record that cannot be
/// read is logged and left out, so that it does not hide the others.
pub struct View<T>(Arc<Shared<T>>);

struct Shared<T> {
    metadata: Metadata,
    prefix: String,
    contents: watch::Sender<Contents<T>>,
    /// How many reads were taken in, and the revision of the last.
    installed: Mutex<(u64, Revision)>,
}

impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Record> View<T> {
    /// A view that is empty until its first read.
    pub fn new(metadata: Metadata, prefix: &str) -> Self {
        let (contents, installed) = Default::default();
        Self(Arc::new(Shared { metadata, prefix: prefix.to_owned(), contents, installed }))
    }

    /// The last contents.
    pub fn current(&self) -> Contents<T> {
        self.0.contents.borrow().clone()
    }

    /// Whether the store was ever read. Until then, empty contents say nothing.
    pub fn is_loaded(&self) -> bool {
        self.0.installed.lock().0 > 0
    }

    /// The contents, which count as changed at the first read and whenever a key does.
    pub fn watch(&self) -> watch::Receiver<Contents<T>> {
        self.0.contents.subscribe()
    }

    /// Reads the store now. The result reflects every write that finished before the call.
    pub async fn refresh(&self) -> Result<Contents<T>> {
        let reads_before = self.0.installed.lock().0;
        let (fresh, revision) = self.read().await?;
        let mut installed = self.0.installed.lock();
        // Revisions order only reads that overlap, because a store that is restored goes back in time.
        if installed.0 == reads_before || installed.1 <= revision {
            self.0.contents.send_if_modified(|contents| {
                let same = contents.len() == fresh.len()
                    && contents.iter().zip(&fresh).all(|(a, b)| a.0 == b.0 && a.1.revision == b.1.revision);
                *contents = Arc::new(fresh);
                !same || installed.0 == 0
            });
            *installed = (installed.0 + 1, revision);
        }
        Ok(self.current())
    }

    /// Follows the store for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<T> {
        let this = self.clone();
        async move {
            let mut hints = this.0.metadata.watch(&this.0.prefix).ready_chunks(HINTS_PER_READ);
            loop {
                let mut backoff = Backoff::default();
                while let Err(error) = this.refresh().await {
                    tracing::debug!("cannot read {}: {error}", this.0.prefix);
                    backoff.wait().await;
                }
                drop(timeout(RECONCILE_EVERY, hints.next()).await);
            }
        }
    }

    async fn read(&self) -> Result<(BTreeMap<String, Versioned<T>>, Revision)> {
        let Shared { metadata, prefix, .. } = &*self.0;
        let mut records = BTreeMap::new();
        let mut first_revision = None;
        let mut pages = pages(None, |after| async move {
            metadata.list_with(prefix, after.as_deref(), Metadata::PAGE_MAX, |_, raw| Ok(raw.clone())).await
        });
        while let Some(page) = pages.try_next().await? {
            first_revision.get_or_insert(page.revision);
            for (key, stored) in page.items {
                match metadata.newer_kinds.decode(&format!("{prefix}{key}"), &stored) {
                    Ok(record) => drop(records.insert(key, record)),
                    Err(error) => tracing::error!("{error}"),
                }
            }
        }
        Ok((records, first_revision.expect("a listing has at least one page")))
    }
}
