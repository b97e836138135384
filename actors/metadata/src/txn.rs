//! Building a transaction and committing it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use geminga_runtime::Backoff;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use crate::commit::Progress;
use crate::handle::bounded;
use crate::record::encode;
use crate::unknown::Carry;
use crate::{Condition, Error, Expect, LeaseId, Metadata, Op, Outcome, Record, Result, Transaction};

/// The longest that [`Txn::commit`] takes.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(7);

/// Writes that apply together, at most once, and only if every condition holds.
///
/// Of several writes to one key, the last counts.
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Txn {
    metadata: Metadata,
    transaction: Transaction,
    /// The keys whose stored records may have fields that this build does not know.
    carriers: BTreeMap<String, Carry>,
    /// The transaction with those fields. It is settled before it is first sent.
    completed: OnceCell<Transaction>,
    progress: Mutex<Progress>,
}

impl Txn {
    /// The most writes, and the most conditions. etcd takes 128 of each.
    pub const OPS_MAX: usize = 120;

    /// The most bytes of keys and values. etcd takes 1.5 MiB.
    pub const BYTES_MAX: usize = 1 << 20;

    pub(crate) fn new(metadata: Metadata) -> Self {
        Self {
            metadata,
            transaction: Transaction::default(),
            carriers: BTreeMap::new(),
            completed: OnceCell::new(),
            progress: Mutex::default(),
        }
    }

    /// Requires a condition, which may come from a handle with another scope.
    pub fn when(mut self, condition: Condition) -> Self {
        self.transaction.conditions.push(condition);
        self
    }

    /// Requires each of some conditions.
    pub fn when_all(self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        conditions.into_iter().fold(self, Self::when)
    }

    /// Requires a key to be at a revision. With an optional revision, `None` requires it to be absent.
    pub fn when_at(self, key: &str, revision: impl Into<Expect>) -> Self {
        let condition = self.metadata.condition(key, revision);
        self.when(condition)
    }

    /// Requires a key not to exist.
    pub fn when_absent(self, key: &str) -> Self {
        self.when_at(key, Expect::Absent)
    }

    /// Requires a key to exist.
    pub fn when_exists(self, key: &str) -> Self {
        self.when_at(key, Expect::Exists)
    }

    /// Writes a record.
    ///
    /// If the transaction requires that key to be at a revision, this is a change to the record that was read there,
    /// and the fields of it that `T` does not know are kept. To start it afresh, delete the key first.
    pub fn put<T: Record>(mut self, key: &str, record: &T) -> Self {
        let carrier = self.metadata.newer_kinds.carrier::<T>();
        let absolute = self.metadata.absolute(key);
        if !matches!(self.transaction.ops.get(&absolute), Some(Op::Delete)) {
            self.carriers.extend(carrier.map(|carry| (absolute, carry)));
        }
        self.op(key, Op::Put(encode(record), None))
    }

    /// Writes a record that is deleted when the lease ends.
    #[cfg(test)]
    pub(crate) fn put_leased<T: Record>(self, key: &str, record: &T, lease: LeaseId) -> Self {
        self.put_encoded(key, encode(record), lease)
    }

    /// Deletes a key, if it exists.
    pub fn delete(mut self, key: &str) -> Self {
        self.carriers.remove(&self.metadata.absolute(key));
        self.op(key, Op::Delete)
    }

    /// Takes in the conditions and writes of another that has not been sent, and may have another scope.
    pub fn and(mut self, other: Self) -> Self {
        self.transaction.conditions.extend(other.transaction.conditions);
        self.transaction.ops.extend(other.transaction.ops);
        self.carriers.extend(other.carriers);
        self
    }

    pub(crate) fn put_encoded(self, key: &str, value: Bytes, lease: LeaseId) -> Self {
        self.op(key, Op::Put(value, Some(lease)))
    }

    fn op(mut self, key: &str, op: Op) -> Self {
        self.transaction.ops.insert(self.metadata.absolute(key), op);
        self
    }

    /// Commits, and after a time-out or a lost reply finds out whether that happened.
    ///
    /// [`Error::Unknown`] means that the store stayed away for too long to tell. Calling this again on the
    /// same value, also after dropping a call, goes on from there: it never applies twice, and never
    /// conflicts with itself. A transaction that is built anew has neither guarantee.
    pub async fn commit(&self) -> Result<Outcome> {
        self.check_limits()?;
        let mut progress = self.progress.lock().await;
        let attempt = async {
            let transaction = match self.carriers.is_empty() {
                true => &self.transaction,
                false => self.completed.get_or_try_init(|| self.with_unknown_fields()).await?,
            };
            self.metadata.committer.commit(transaction, &mut progress).await
        };
        timeout(COMMIT_TIME_MAX, attempt).await.unwrap_or_else(|_| Err(progress.give_up()))
    }

    /// Like [`Txn::commit`], but waits for as long as the store is away.
    ///
    /// It ends in [`Error::Unknown`] only if the store has lost the evidence, which it keeps for at least
    /// half an hour. The transaction can then no longer apply, so what the caller reads back is final.
    pub async fn commit_retrying(&self) -> Result<Outcome> {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            match self.commit().await {
                Err(error) if error.is_transient() && !self.progress.lock().await.is_untraceable() => {
                    backoff.wait().await;
                }
                result => return result,
            }
        }
    }

    /// Fails with [`Error::Refused`] if the store would refuse the transaction. It changes nothing.
    ///
    /// etcd checks its quota and the role's rights before it looks at the conditions, so this sends the transaction
    /// with one that never holds. A store that has no quota has no roles either, and is sent nothing.
    pub async fn rehearse(self) -> Result<()> {
        if self.metadata.bytes().await == Ok(None) {
            return Ok(());
        }
        let doomed = self.when_at("rehearsal", crate::Revision(0));
        bounded(doomed.metadata.committer.store.transact(&doomed.transaction)).await.map(drop)
    }

    async fn with_unknown_fields(&self) -> Result<Transaction> {
        let mut transaction = self.transaction.clone();
        for Condition { key, expect } in &self.transaction.conditions {
            // If the record is at another revision by now, the transaction fails whatever it writes.
            if let (Expect::At(_), Some(carry)) = (expect, self.carriers.get(key))
                && let Some(Op::Put(value, None)) = transaction.ops.get_mut(key)
                && let Some(stored) = bounded(self.metadata.committer.store.get(key)).await?
                && let Some(carried) = carry(key, &stored.value, value)
            {
                *value = carried;
            }
        }
        Ok(transaction)
    }

    fn check_limits(&self) -> Result<()> {
        let Transaction { conditions, ops } = &self.transaction;
        let value_bytes = |op: &Op| if let Op::Put(value, _) = op { value.len() } else { 0 };
        let bytes = ops.iter().map(|(key, op)| key.len() + value_bytes(op)).sum::<usize>()
            + conditions.iter().map(|condition| condition.key.len()).sum::<usize>();
        let count = ops.len().max(conditions.len());
        if count > Self::OPS_MAX || bytes > Self::BYTES_MAX {
            return Err(Error::TooLarge(format!(
                "a metadata transaction has {count} operations and {bytes} bytes: keep it to {} and {}",
                Self::OPS_MAX,
                Self::BYTES_MAX
            )));
        }
        Ok(())
    }
}
