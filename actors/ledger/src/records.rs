//! Ledger records in the metadata store, and the keys that go with them.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{Condition, Error, Metadata, Outcome, Txn, Versioned};
use geminga_storage::{LedgerId, NodeId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::LedgerError;
use crate::record::{Record, State};

const RECORDS: &str = "ledgers/records/";
/// A marker for each ledger whose record shows work for repair, so that finding those needs no scan.
pub(crate) const REPAIRS: &str = "ledgers/repairs/";
/// The deletion records that storage nodes have yet to hear of.
pub(crate) const DELETIONS: &str = "ledgers/deletions/";
/// The holders of each ledger that has gained one. A deletion cannot compare the record's revision, since
/// its caller's transaction can be tried only once, so it finds here any holder that it raced with.
pub(crate) const GAINED_HOLDERS: &str = "ledgers/holders/";
/// Written for each new ledger, whose id is the revision of that write.
const ID_SOURCE: &str = "ledgers/last-id";
const REMEMBERED_MAX: usize = 4096;

impl geminga_metadata::Record for Record {
    const KIND: &'static str = "ledger";
}

/// The nodes that may have part of a ledger.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Holders(pub BTreeSet<NodeId>);

impl geminga_metadata::Record for Holders {
    const KIND: &'static str = "ledger holders";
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
    remembered: Mutex<BTreeMap<LedgerId, Record>>,
}

impl Records {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, remembered: Mutex::default() }
    }

    pub async fn create(
        &self,
        record: Record,
        guard: &Condition,
        link: impl Fn(LedgerId, Txn) -> Txn,
    ) -> Result<(LedgerId, Record), LedgerError> {
        let drawn = self.metadata.txn().when(guard.clone()).put(ID_SOURCE, &()).commit().await?;
        let id = LedgerId(drawn.committed().ok_or(LedgerError::Fenced)?.0);
        let txn = link(id, self.write(id, &record).when(guard.clone()).when_absent(&key(RECORDS, id)));
        self.settle(&txn, id, true).await.map(|()| (id, record))
    }

    pub async fn delete(&self, id: LedgerId, txn: Txn) -> Result<(), LedgerError> {
        let txn = match self.load(id).await {
            Ok(record) => txn.put(&key(DELETIONS, id), &Holders(record.holders)),
            Err(LedgerError::Deleted) => txn,
            Err(error) => return Err(error),
        };
        self.settle(&txn.delete(&key(RECORDS, id)).delete(&key(REPAIRS, id)), id, false).await?;
        self.remembered.lock().remove(&id);
        Ok(())
    }

    /// Commits a transaction that carries the caller's writes, and so must not be left in doubt: it could
    /// otherwise apply after the caller's next one.
    async fn settle(&self, txn: &Txn, id: LedgerId, exists_after: bool) -> Result<(), LedgerError> {
        match txn.commit_patiently().await {
            Ok(Outcome::Committed(_)) => Ok(()),
            Ok(Outcome::Conflict) => Err(LedgerError::Fenced),
            Err(error @ Error::Unknown(_)) => match patiently(|| self.get(id)).await? {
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
        self.remembered.lock().get(&id).cloned()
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
            let mut txn =
                self.write(id, &record).when_at(&key(RECORDS, id), revision).when_all(guard.cloned());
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
        let mut after = None;
        loop {
            let page = self.metadata.list::<Record>(RECORDS, after.as_deref(), Metadata::PAGE_MAX).await?;
            for (key, record) in &page.items {
                id_of(key).into_iter().for_each(|id| visit(id, &record.value));
            }
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn get(&self, id: LedgerId) -> Result<Option<Versioned<Record>>, LedgerError> {
        let record = self.metadata.get::<Record>(&key(RECORDS, id)).await?;
        match &record {
            Some(record) => self.remember(id, &record.value),
            None => drop(self.remembered.lock().remove(&id)),
        }
        Ok(record)
    }

    fn write(&self, id: LedgerId, record: &Record) -> Txn {
        let txn = self.metadata.txn().put(&key(RECORDS, id), record);
        if record.needs_repair() { txn.put(&key(REPAIRS, id), &()) } else { txn.delete(&key(REPAIRS, id)) }
    }

    fn remember(&self, id: LedgerId, record: &Record) {
        if let State::Closed(_) = record.state {
            let mut remembered = self.remembered.lock();
            remembered.insert(id, record.clone());
            if remembered.len() > REMEMBERED_MAX {
                remembered.pop_first();
            }
        }
    }
}

/// Repeats an attempt for as long as it is `Unavailable`.
pub(crate) async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T, LedgerError>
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
