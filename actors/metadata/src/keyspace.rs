//! The rules of a store that lives in one process: revisions, conditions, leases and hints.
//!
//! Keys under a lease stay in memory, since no lease outlives the process. The others are in a [`Table`].

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::{
    Change, Changes, Error, Expect, LeaseId, Op, Outcome, RawPage, Result, Revision, Transaction, Versioned,
};

/// A watcher that is this far behind is cut off, which tells it that it has missed changes.
const HINTS_MAX: usize = 4096;

pub(crate) type Stored = Versioned<Bytes>;

/// Where the keys with no lease are kept.
pub(crate) trait Table {
    fn get(&self, key: &str) -> Result<Option<Stored>>;
    fn scan(&self, prefix: &str, from: Bound<&str>, limit: usize) -> Result<Vec<(String, Stored)>>;
}

pub(crate) trait TableMut: Table {
    fn set(&mut self, key: &str, stored: Option<Stored>) -> Result<()>;
}

impl Table for BTreeMap<String, Stored> {
    fn get(&self, key: &str) -> Result<Option<Stored>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn scan(&self, prefix: &str, from: Bound<&str>, limit: usize) -> Result<Vec<(String, Stored)>> {
        let range = self.range::<str, _>((from, Bound::Unbounded));
        let found = range.take_while(|(key, _)| key.starts_with(prefix)).take(limit);
        Ok(found.map(|(key, stored)| (key.clone(), stored.clone())).collect())
    }
}

impl TableMut for BTreeMap<String, Stored> {
    fn set(&mut self, key: &str, stored: Option<Stored>) -> Result<()> {
        match stored {
            Some(stored) => self.insert(key.to_owned(), stored),
            None => self.remove(key),
        };
        Ok(())
    }
}

#[derive(Clone)]
struct Lease {
    ttl: Duration,
    expires: Instant,
}

/// What some keys held in memory before a transaction.
pub(crate) type Undo = Vec<(String, Option<(Stored, LeaseId)>)>;

pub(crate) struct Keyspace {
    /// The last revision or lease id that was given out. They share one counter.
    clock: u64,
    /// Added to lease ids, so that none is given out again after a restore.
    lease_base: u64,
    leases: BTreeMap<LeaseId, Lease>,
    leased: BTreeMap<String, Stored>,
    holders: BTreeMap<String, LeaseId>,
    watchers: Vec<(String, mpsc::Sender<Change>)>,
}

impl Keyspace {
    pub(crate) fn starting_after(clock: u64) -> Self {
        let (leases, leased, holders, watchers) = Default::default();
        Self { clock, lease_base: 0, leases, leased, holders, watchers }
    }

    /// Everything but the watchers.
    pub(crate) fn copy(&self) -> Self {
        Self {
            leases: self.leases.clone(),
            leased: self.leased.clone(),
            holders: self.holders.clone(),
            watchers: Vec::new(),
            ..*self
        }
    }

    /// Becomes a copy of another. Its watches end, and the copy's leases, which it returns, start over.
    pub(crate) fn restore(&mut self, other: &Self, now: Instant) -> Vec<LeaseId> {
        let lease_base = other.lease_base.max((self.clock + self.lease_base).saturating_sub(other.clock));
        *self = Self { lease_base, ..other.copy() };
        for lease in self.leases.values_mut() {
            lease.expires = now + lease.ttl;
        }
        self.leases.keys().copied().collect()
    }

    pub(crate) fn get(&self, table: &impl Table, key: &str) -> Result<Option<Stored>> {
        self.leased.get(key).map_or_else(|| table.get(key), |stored| Ok(Some(stored.clone())))
    }

    pub(crate) fn list(
        &self,
        table: &impl Table,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<RawPage> {
        let from = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let mut items = table.scan(prefix, from, limit.saturating_add(1))?;
        items.extend(self.leased.scan(prefix, from, limit.saturating_add(1))?);
        items.sort_by(|a, b| a.0.cmp(&b.0));
        let more = items.len() > limit;
        items.truncate(limit);
        Ok(RawPage { items, more, revision: Revision(self.clock) })
    }

    pub(crate) fn transact(
        &mut self,
        table: &mut impl TableMut,
        transaction: &Transaction,
    ) -> Result<Outcome> {
        for condition in &transaction.conditions {
            let found = self.get(table, &condition.key)?.map(|stored| stored.revision);
            let holds = match condition.expect {
                Expect::At(revision) => found == Some(revision),
                Expect::AtLeast(revision) => found >= Some(revision),
                Expect::Absent => found.is_none(),
                Expect::Exists => found.is_some(),
            };
            if !holds {
                return Ok(Outcome::Conflict);
            }
        }
        let is_dead = |op: &Op| matches!(op, Op::Put(_, Some(lease)) if !self.leases.contains_key(lease));
        if transaction.ops.values().any(is_dead) {
            return Err(Error::LeaseExpired);
        }
        self.clock += 1;
        let revision = Revision(self.clock);
        for (key, op) in &transaction.ops {
            let existed = self.get(table, key)?.is_some();
            if self.holders.remove(key).is_some() {
                self.leased.remove(key);
            } else if existed && !matches!(op, Op::Put(_, None)) {
                table.set(key, None)?;
            }
            match op.clone() {
                Op::Put(value, None) => table.set(key, Some(Versioned { value, revision }))?,
                Op::Put(value, Some(lease)) => {
                    self.leased.insert(key.clone(), Versioned { value, revision });
                    self.holders.insert(key.clone(), lease);
                }
                Op::Delete if !existed => continue,
                Op::Delete => {}
            }
            self.hint(key);
        }
        Ok(Outcome::Committed(revision))
    }

    pub(crate) fn clock(&self) -> u64 {
        self.clock
    }

    /// How to take back a transaction's effects in memory, should the table fail to keep the rest.
    pub(crate) fn undo_for(&self, transaction: &Transaction) -> Undo {
        let before = |key| self.leased.get::<String>(key).cloned().zip(self.holders.get(key).copied());
        transaction.ops.keys().map(|key| (key.clone(), before(key))).collect()
    }

    pub(crate) fn undo(&mut self, undo: Undo) {
        for (key, before) in undo.into_iter().rev() {
            self.leased.remove(&key);
            self.holders.remove(&key);
            if let Some((stored, lease)) = before.filter(|(_, lease)| self.leases.contains_key(lease)) {
                self.leased.insert(key.clone(), stored);
                self.holders.insert(key.clone(), lease);
            }
            self.hint(&key);
        }
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.leases.values().map(|lease| lease.expires).min()
    }

    pub(crate) fn grant(&mut self, ttl: Duration, now: Instant) -> LeaseId {
        self.clock += 1;
        let lease = LeaseId(self.clock + self.lease_base);
        self.leases.insert(lease, Lease { ttl, expires: now + ttl });
        lease
    }

    pub(crate) fn keep_alive(&mut self, lease: LeaseId, now: Instant) -> Result<()> {
        let lease = self.leases.get_mut(&lease).ok_or(Error::LeaseExpired)?;
        lease.expires = now + lease.ttl;
        Ok(())
    }

    pub(crate) fn revoke(&mut self, lease: LeaseId) {
        if self.leases.remove(&lease).is_none() {
            return;
        }
        self.clock += 1;
        let keys: Vec<_> = self.holders.extract_if(.., |_, holder| *holder == lease).collect();
        for (key, _) in keys {
            self.leased.remove(&key);
            self.hint(&key);
        }
    }

    /// Revokes the leases whose time of expiry `is_due` accepts.
    pub(crate) fn expire(&mut self, is_due: impl Fn(Instant) -> bool) {
        let due: Vec<_> =
            self.leases.iter().filter(|(_, lease)| is_due(lease.expires)).map(|(id, _)| *id).collect();
        due.into_iter().for_each(|lease| self.revoke(lease));
    }

    pub(crate) fn expiry(&self, lease: LeaseId) -> Option<Instant> {
        self.leases.get(&lease).map(|lease| lease.expires)
    }

    pub(crate) fn watch(&mut self, prefix: &str) -> Changes {
        let (sender, mut receiver) = mpsc::channel(HINTS_MAX);
        self.watchers.retain(|(_, watcher)| !watcher.is_closed());
        self.watchers.push((prefix.to_owned(), sender));
        futures::stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed()
    }

    fn hint(&mut self, key: &str) {
        self.watchers.retain(|(prefix, watcher)| {
            !key.starts_with(prefix) || watcher.try_send(Change::Key(key.to_owned())).is_ok()
        });
    }
}
