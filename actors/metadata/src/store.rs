//! The trait that every store implements.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{Result, Versioned};

/// The store's logical time. Every write gets one that is above all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Revision(pub u64);

/// A lease. When it expires or is revoked, the keys under it are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(pub u64);

/// What must hold for a transaction to apply. Its key is absolute, so any handle on the store can use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The whole key.
    pub key: String,
    /// What is asked of it.
    pub expect: Expect,
}

/// What a [`Condition`] asks of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// It was last written at this revision.
    At(Revision),
    /// It was last written at this revision or a later one.
    AtLeast(Revision),
    /// It does not exist.
    Absent,
    /// It exists.
    Exists,
}

impl From<Revision> for Expect {
    fn from(revision: Revision) -> Self {
        Self::At(revision)
    }
}

impl From<Option<Revision>> for Expect {
    fn from(revision: Option<Revision>) -> Self {
        revision.map_or(Self::Absent, Self::At)
    }
}

/// What a transaction does to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Sets it, under this lease or none, whatever it was under before.
    Put(Bytes, Option<LeaseId>),
    /// Deletes it, if it exists.
    Delete,
}

/// Writes that apply together, and only if every condition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    /// What must hold.
    pub conditions: Vec<Condition>,
    /// What happens to each key.
    pub ops: BTreeMap<String, Op>,
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a conflict means that nothing was written"]
pub enum Outcome {
    /// It applied, and every key that it put is now at this revision.
    Committed(Revision),
    /// A condition did not hold. It did not apply and never will.
    Conflict,
}

impl Outcome {
    /// The revision, if it applied.
    pub fn committed(self) -> Option<Revision> {
        match self {
            Self::Committed(revision) => Some(revision),
            Self::Conflict => None,
        }
    }
}

/// Some keys in order, as of one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawPage {
    /// Whole keys and their values.
    pub items: Vec<(String, Versioned<Bytes>)>,
    /// Whether more keys follow.
    pub more: bool,
    /// The store's revision at the read.
    pub revision: Revision,
}

/// A hint that something is worth reading again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// This key was put or deleted.
    Key(String),
    /// Any key may have changed.
    Missed,
}

/// Hints about the keys under a prefix.
pub type Changes = BoxStream<'static, Change>;

/// A linearizable key-value store with leases.
///
/// [`crate::Metadata`] bounds every call in time by dropping it, so a call must be safe to drop.
#[async_trait]
pub trait MetadataStore: Send + Sync + 'static {
    /// Reads one key.
    async fn get(&self, key: &str) -> Result<Option<Versioned<Bytes>>>;

    /// Reads up to `limit` keys (at least 1) that start with `prefix` and sort after `after`.
    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<RawPage>;

    /// Applies a transaction. After [`crate::Error::Unknown`], or if dropped, it may apply at any later time.
    async fn transact(&self, transaction: &Transaction) -> Result<Outcome>;

    /// Makes a lease that lasts at least `ttl`. Ids are not reused.
    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    /// Starts a lease's time over, or fails with [`crate::Error::LeaseExpired`].
    async fn keep_alive(&self, lease: LeaseId) -> Result<()>;

    /// Ends a lease now, if it has not ended.
    async fn revoke(&self, lease: LeaseId) -> Result<()>;

    /// Hints at every change made after this returns. A stream that cannot keep that promise yields
    /// [`Change::Missed`] or ends.
    async fn watch(&self, prefix: &str) -> Result<Changes>;

    /// The size of its database, if it is a store that stops writing at some size.
    async fn bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }
}
