//! The handle that code holds: scoped, typed and bounded in time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use geminga_runtime::{Backoff, Rng};
use tokio::time::timeout;

use crate::commit::Committer;
use crate::gate::{Gate, Gated};
use crate::pages::{Page, Pages, pages};
use crate::unknown::NewerKinds;
use crate::{Change, Changes, Condition, Error, Expect, LeaseId, MemoryStore, MetadataStore, RawPage};
use crate::{Record, Result, Txn, Versioned};

/// The longest that one call on the store may take.
pub(crate) const CALL_TIME_MAX: Duration = Duration::from_secs(3);

/// Gives up on a call that is safe to repeat.
pub(crate) async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::Unavailable(format!("no answer in {CALL_TIME_MAX:?}"));
    timeout(CALL_TIME_MAX, call).await.map_err(silent)?
}

/// The keys under one prefix of a store. Every key that it takes or returns is relative to that prefix.
#[derive(Clone)]
pub struct Metadata {
    pub(crate) committer: Arc<Committer>,
    pub(crate) newer_kinds: NewerKinds,
    prefix: Arc<str>,
    gate: Option<Gate>,
    /// A condition of every transaction.
    required: Option<Arc<Condition>>,
}

impl Metadata {
    /// The most records in one page.
    pub const PAGE_MAX: usize = 500;

    /// The whole of a store.
    pub fn new(store: impl MetadataStore) -> Self {
        let committer = Arc::new(Committer::new(Arc::new(store)));
        Self { committer, newer_kinds: NewerKinds::default(), prefix: "".into(), gate: None, required: None }
    }

    /// A new, empty [`MemoryStore`].
    pub fn in_memory() -> Self {
        Self::new(MemoryStore::new())
    }

    /// The keys under `name/`.
    #[must_use]
    pub fn scoped(&self, name: &str) -> Self {
        let prefix = format!("{}{}/", self.prefix, name.trim_end_matches('/')).into();
        Self { prefix, ..self.clone() }
    }

    /// The same keys behind a [`Gate`], unless they are behind one already. The identity is kept in this scope.
    #[must_use]
    pub fn guarded(&self, rng: Rng) -> Self {
        if self.gate.is_some() {
            return self.clone();
        }
        let gate = Gate::new(self.clone(), rng);
        let store = Gated { gate: gate.clone(), store: self.committer.store.clone() };
        Self { committer: Arc::new(Committer::new(Arc::new(store))), gate: Some(gate), ..self.clone() }
    }

    /// The gate that it is behind, if any.
    pub fn gate(&self) -> Option<&Gate> {
        self.gate.as_ref()
    }

    /// The same keys, whose every transaction has this condition.
    pub(crate) fn requiring(&self, condition: Condition) -> Self {
        Self { required: Some(Arc::new(condition)), ..self.clone() }
    }

    /// Reads one record.
    pub async fn get<T: Record>(&self, key: &str) -> Result<Option<Versioned<T>>> {
        let key = self.absolute(key);
        bounded(self.store().get(&key))
            .await?
            .map(|stored| self.newer_kinds.decode(&key, &stored))
            .transpose()
    }

    /// Reads up to `limit` records under `prefix`, and at most [`Metadata::PAGE_MAX`]. `after` and the keys
    /// that come back leave the prefix out.
    pub async fn list<T: Record>(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<T>> {
        self.list_with(prefix, after, limit, |key, stored| self.newer_kinds.decode(key, stored)).await
    }

    /// Like [`Metadata::list`], for the keys and revisions alone, whatever their records' types.
    pub async fn list_keys(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<()>> {
        let revision_only =
            |_: &str, stored: &Versioned<Bytes>| Ok(Versioned { value: (), revision: stored.revision });
        self.list_with(prefix, after, limit, revision_only).await
    }

    /// Every page of [`Metadata::list`].
    pub fn pages<'a, T: Record>(&'a self, prefix: &'a str, limit: usize) -> Pages<'a, T> {
        pages(None, move |after| async move { self.list(prefix, after.as_deref(), limit).await })
    }

    /// Every page of [`Metadata::list_keys`], from the key after `after` on.
    pub fn key_pages<'a>(&'a self, prefix: &'a str, after: Option<String>, limit: usize) -> Pages<'a, ()> {
        pages(after, move |after| async move { self.list_keys(prefix, after.as_deref(), limit).await })
    }

    /// Reads every record under `prefix`, page by page, so not as of one revision.
    pub async fn list_all<T: Record>(&self, prefix: &str) -> Result<Vec<(String, Versioned<T>)>> {
        let mut items = Vec::new();
        let mut pages = self.pages(prefix, Self::PAGE_MAX);
        while let Some(page) = pages.try_next().await? {
            items.extend(page.items);
        }
        Ok(items)
    }

    pub(crate) async fn list_with<T>(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
        read: impl Fn(&str, &Versioned<Bytes>) -> Result<Versioned<T>>,
    ) -> Result<Page<T>> {
        let prefix = self.absolute(prefix);
        let after = after.map(|after| format!("{prefix}{after}"));
        let RawPage { items, more, revision } =
            bounded(self.store().list(&prefix, after.as_deref(), limit.clamp(1, Self::PAGE_MAX))).await?;
        let items = items
            .iter()
            .map(|(key, stored)| {
                Ok((key.strip_prefix(&prefix).unwrap_or(key).to_owned(), read(key, stored)?))
            })
            .collect::<Result<Vec<_>>>()?;
        let next = items.last().filter(|_| more).map(|(key, _)| key.clone());
        Ok(Page { items, next, revision })
    }

    /// Starts a transaction.
    pub fn txn(&self) -> Txn {
        Txn::new(self.clone()).when_all(self.required.as_deref().cloned())
    }

    /// A condition on a key, from an [`Expect`], a [`Revision`], or an optional one where `None` is absent.
    pub fn condition(&self, key: &str, expect: impl Into<Expect>) -> Condition {
        Condition { key: self.absolute(key), expect: expect.into() }
    }

    /// Makes a lease. Most callers want a [`crate::Session`].
    pub async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        bounded(self.store().grant(ttl)).await
    }

    /// Starts a lease's time over, or fails with [`Error::LeaseExpired`].
    pub async fn keep_alive(&self, lease: LeaseId) -> Result<()> {
        bounded(self.store().keep_alive(lease)).await
    }

    /// Ends a lease now.
    pub async fn revoke(&self, lease: LeaseId) -> Result<()> {
        bounded(self.store().revoke(lease)).await
    }

    /// The size of the whole store's database, if it is one that stops writing at some size.
    pub async fn bytes(&self) -> Result<Option<u64>> {
        bounded(self.store().bytes()).await
    }

    /// Hints at changes under `prefix`, whose keys leave the prefix out. The stream never ends: it connects
    /// by itself, and yields [`Change::Missed`] each time that it has, the first time included.
    pub fn watch(&self, prefix: &str) -> Changes {
        let (this, prefix) = (self.clone(), self.absolute(prefix));
        let strip = prefix.len();
        let connections = futures::stream::unfold(false, move |again| {
            let (this, prefix) = (this.clone(), prefix.clone());
            async move {
                let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
                if again {
                    backoff.wait().await;
                }
                loop {
                    match bounded(this.store().watch(&prefix)).await {
                        Ok(changes) => {
                            return Some((futures::stream::iter([Change::Missed]).chain(changes), true));
                        }
                        Err(_) => backoff.wait().await,
                    }
                }
            }
        });
        let relative = move |change| match change {
            Change::Key(key) => key.get(strip..).map_or(Change::Missed, |key| Change::Key(key.to_owned())),
            Change::Missed => Change::Missed,
        };
        connections.flatten().map(relative).boxed()
    }

    pub(crate) fn absolute(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn store(&self) -> &dyn MetadataStore {
        &*self.committer.store
    }
}

impl std::fmt::Debug for Metadata {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Metadata({:?})", self.prefix)
    }
}
