//! Ledger records in the metadata store, and the keys that go with them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::TryStreamExt;
use geminga_metadata::{Condition, Error, Metadata, Outcome, Txn, Versioned};
use geminga_storage::{LedgerId, NodeId};
use parking_lot::Mutex;

use crate::LedgerError;
pub(crate) use crate::format::Holders;
use crate::record::{Record, State};

pub(crate) const RECORDS: &str = "ledgers/records/";
/// A marker for each ledger whose record shows work for repair, so that finding those needs no scan.
pub(crate) const REPAIRS: &str = "ledgers/repairs/";
/// The holders of each ledger that has gained one. A deletion cannot compare the record's revision, since
/// its caller's transaction can be tried only once, so it finds here any holder that it raced with.
pub(crate) const GAINED_HOLDERS: &str = "ledgers/holders/";
const REMEMBERED_MAX: usize = 4096;

/// What storage nodes do with a deleted ledger's bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Removal {
    /// They stay until their space is worth reclaiming.
    Delete,
    /// They are overwritten at once.
    Erase,
}

impl Removal {
    pub const ALL: [Self; 2] = [Self::Erase, Self::Delete];

    /// Where its deletion records are, which storage nodes have yet to hear of.
    pub fn records(self) -> &'static str {
        match self {
            Self::Delete => "ledgers/deletions/",
            Self::Erase => "ledgers/erasures/",
        }
    }

    /// Where its notes are, under a node's id and the first ledger of the note.
    pub fn notes(self) -> &'static str {
        match self {
            Self::Delete => "ledgers/untold/",
            Self::Erase => "ledgers/untold-erasures/",
        }
    }
}

pub(crate) fn key(prefix: &str, id: LedgerId) -> String {
    format!("{prefix}{:020}", id.0)
}

pub(crate) fn id_of(key: &str) -> Option<LedgerId> {
    key.parse().ok().map(LedgerId)
}

pub(crate) struct Records {
    pub metadata: Metadata,
    /// The newest closed ledgers seen here, so that reading them needs no metadata.
    remembered: Mutex<Remembered>,
}

impl Records {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, remembered: Mutex::default() }
    }

    pub async fn create(
        &self,
        id: LedgerId,
        record: &Record,
        guard: &Condition,
        link: impl Fn(LedgerId, Txn) -> Txn,
    ) -> Result<(), LedgerError> {
        let txn = put(self.metadata.txn(), id, record).when(guard.clone()).when_absent(&key(RECORDS, id));
        self.settle(&link(id, txn), id, true).await
    }

    pub async fn delete(&self, id: LedgerId, removal: Removal, txn: Txn) -> Result<(), LedgerError> {
        let txn = match self.load(id).await {
            Ok(record) => note_deletion(txn, id, removal, record.holders),
            Err(LedgerError::Deleted) => txn,
            Err(error) => return Err(error),
        };
        self.settle(&remove(txn, id), id, false).await?;
        self.remembered.lock().remove(id);
        Ok(())
    }

    /// Commits a transaction that carries the caller's writes, and so must not be left in doubt: it could
    /// otherwise apply after the caller's next one.
    async fn settle(&self, txn: &Txn, id: LedgerId, exists_after: bool) -> Result<(), LedgerError> {
        match txn.commit_retrying().await {
            Ok(Outcome::Committed(_)) => Ok(()),
            Ok(Outcome::Conflict) => Err(LedgerError::Fenced),
            Err(error @ Error::Unknown(_)) => match retry_while_unavailable(|| self.get(id)).await? {
                record if record.is_some() == exists_after => Ok(()),
                _ => Err(error.into()),
            },
            Err(error) => Err(error.into()),
        }
    }

    pub async fn load(&self, id: LedgerId) -> Result<Record, LedgerError> {
        Ok(self.get(id).await?.ok_or(LedgerError::Deleted)?.value)
    }

    /// A closed ledger's record as it was last seen. Its length is right, and repair may have moved copies.
    pub fn remembered(&self, id: LedgerId) -> Option<Record> {
        self.remembered.lock().records.get(&id).cloned()
    }

    /// Edits a record by compare-and-swap, and returns it. An edit that changes nothing writes nothing.
    ///
    /// After `Unavailable` the edit may have applied or may yet, so it must be safe to make again.
    pub async fn update(
        &self,
        id: LedgerId,
        guard: Option<&Condition>,
        edit: impl Fn(&mut Record) -> Result<(), LedgerError>,
    ) -> Result<Record, LedgerError> {
        let mut refused_at = None;
        loop {
            let Versioned { value: before, revision } = self.get(id).await?.ok_or(LedgerError::Deleted)?;
            if refused_at == Some(revision) {
                // The record is as it was, so it was the guard that failed.
                return Err(LedgerError::Fenced);
            }
            let mut record = before.clone();
            edit(&mut record)?;
            if record == before {
                return Ok(record);
            }
            let mut txn = put(self.metadata.txn(), id, &record)
                .when_at(&key(RECORDS, id), revision)
                .when_all(guard.cloned());
            if record.holders != before.holders {
                txn = txn.put(&key(GAINED_HOLDERS, id), &Holders(record.holders.clone()));
            }
            if txn.commit().await?.committed().is_some() {
                self.remember(id, &record);
                return Ok(record);
            }
            refused_at = Some(revision);
        }
    }

    /// Notes a node as a holder. This comes before anything is sent to it, or a deletion would miss it.
    pub async fn add_holder(&self, id: LedgerId, node: NodeId) -> Result<(), LedgerError> {
        let add = |record: &mut Record| {
            record.holders.insert(node);
            Ok(())
        };
        self.update(id, None, add).await.map(drop)
    }

    /// Visits every record, a page at a time.
    pub async fn scan(&self, mut visit: impl FnMut(LedgerId, &Record)) -> Result<(), LedgerError> {
        let mut pages = self.metadata.pages::<Record>(RECORDS, Metadata::PAGE_MAX);
        while let Some(page) = pages.try_next().await? {
            for (key, record) in &page.items {
                id_of(key).into_iter().for_each(|id| visit(id, &record.value));
            }
        }
        Ok(())
    }

    async fn get(&self, id: LedgerId) -> Result<Option<Versioned<Record>>, LedgerError> {
        let record = self.metadata.get::<Record>(&key(RECORDS, id)).await?;
        match &record {
            Some(record) => self.remember(id, &record.value),
            None => self.remembered.lock().remove(id),
        }
        Ok(record)
    }

    fn remember(&self, id: LedgerId, record: &Record) {
        if let State::Closed(_) = record.state {
            self.remembered.lock().insert(id, record.clone());
        }
    }
}

/// The last records to be put in.
#[derive(Default)]
struct Remembered {
    records: BTreeMap<LedgerId, Record>,
    /// Oldest first. It may name some that have been removed.
    order: VecDeque<LedgerId>,
}

impl Remembered {
    fn insert(&mut self, id: LedgerId, record: Record) {
        if self.records.insert(id, record).is_none() {
            self.order.push_back(id);
        }
        if self.order.len() > REMEMBERED_MAX
            && let Some(oldest) = self.order.pop_front()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, id: LedgerId) {
        self.records.remove(&id);
    }
}

/// Adds the writing of a record, and of its marker for repair.
pub(crate) fn put(txn: Txn, id: LedgerId, record: &Record) -> Txn {
    let txn = txn.put(&key(RECORDS, id), record);
    if record.needs_repair() { txn.put(&key(REPAIRS, id), &()) } else { txn.delete(&key(REPAIRS, id)) }
}

/// Adds the removal of a record. That alone erases nothing on any node.
pub(crate) fn remove(txn: Txn, id: LedgerId) -> Txn {
    txn.delete(&key(RECORDS, id)).delete(&key(REPAIRS, id))
}

/// Adds the record on whose word these nodes are told to delete a ledger.
pub(crate) fn note_deletion(txn: Txn, id: LedgerId, removal: Removal, holders: BTreeSet<NodeId>) -> Txn {
    txn.put(&key(removal.records(), id), &Holders(holders))
}

/// Repeats an attempt for as long as it is `Unavailable`.
pub(crate) async fn retry_while_unavailable<T, F>(attempt: impl Fn() -> F) -> Result<T, LedgerError>
where
    F: Future<Output = Result<T, LedgerError>>,
{
    let mut backoff = crate::directory::RETRY;
    loop {
        match attempt().await {
            Err(LedgerError::Unavailable(_)) => backoff.wait().await,
            result => return result,
        }
    }
}
