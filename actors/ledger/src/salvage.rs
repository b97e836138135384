//! Finding out from the storage nodes which ledgers there are, when the metadata store is older than they are.
//!
//! The store's records are hints here: a ledger may since have been closed, moved or deleted, and others made.
//! The nodes take no writes meanwhile, and every ledger is fenced before it is measured.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use geminga_metadata::{Gate, StoreRecovery, Txn};
use geminga_protocol::RangeSet;
use geminga_storage::{EntryData, EntryId, LedgerId, NodeId, NodeRecord, Read, ReadOutcome, StorageError};
use tokio::time::{Instant, sleep};

use crate::deletion::undelivered;
use crate::format::Preface;
use crate::read::{fetch, is_deleted_on};
use crate::record::{Fragment, Record, State};
use crate::repair::ledgers_on;
use crate::roster::Seen;
use crate::{LedgerClass, LedgerError, LedgerSpec, Ledgers, records};

/// Nodes that the store does not list get this long to join. They look at it several times a second.
const MUSTER_TIME_MIN: Duration = Duration::from_secs(3);
/// Those that it lists get this long.
const MUSTER_TIME_MAX: Duration = Duration::from_secs(10);
const MUSTER_EVERY: Duration = Duration::from_millis(250);
const LEDGERS_AT_ONCE: usize = 16;
const READ_BYTES: usize = 1 << 20;

/// The storage nodes that take part in a recovery, and the way to rewrite the ledgers' records.
pub struct Salvage {
    ledgers: Ledgers,
    present: Vec<NodeId>,
}

/// One ledger that the store or a storage node knows of.
#[derive(Debug)]
pub struct Found {
    /// Which.
    pub id: LedgerId,
    /// Whether its deletion is recorded, in the store or on some node.
    pub is_deleted: bool,
    /// How many entries, from the first, the nodes have between them. The last may not have been committed.
    pub entries: u64,
    /// How many of those are known to be committed, or are on a whole quorum of nodes.
    pub firm_entries: u64,
    /// Whether no committed entry can be missing from `entries`.
    pub is_whole: bool,
    record: Option<Record>,
    /// It is read only for a ledger that has no record.
    preface: Option<Preface>,
    held: BTreeMap<NodeId, RangeSet>,
}

impl Found {
    /// Whether the store has a record of it.
    pub fn is_listed(&self) -> bool {
        self.record.is_some()
    }

    /// What its owner said of it, unless it is listed.
    pub fn description(&self) -> Option<&Bytes> {
        self.preface.as_ref().map(|preface| &preface.description)
    }

    /// Whether none of the nodes that take part has a single entry of it.
    pub fn is_void(&self) -> bool {
        self.held.values().all(RangeSet::is_empty)
    }

    /// Whether the store's record says all that the nodes do.
    pub fn is_as_listed(&self) -> bool {
        let knows_holders = |record: &Record| self.held.keys().all(|node| record.holders.contains(node));
        !self.is_deleted && self.closed_at().is_some() && self.record.as_ref().is_some_and(knows_holders)
    }

    fn closed_at(&self) -> Option<u64> {
        match self.record.as_ref()?.state {
            State::Closed(entries) => Some(entries),
            State::Open | State::Recovering => None,
        }
    }

    fn holders(&self) -> BTreeSet<NodeId> {
        let listed = self.record.iter().flat_map(|record| record.holders.iter().copied());
        listed.chain(self.preface.iter().flat_map(Preface::nodes)).chain(self.held.keys().copied()).collect()
    }

    /// A ledger with neither a record nor a preface is taken to have had the copies that were found.
    fn spec(&self) -> LedgerSpec {
        let replicas = u8::try_from(self.held.len()).unwrap_or(u8::MAX).max(1);
        match (&self.record, &self.preface) {
            (Some(record), _) => record.spec.clone(),
            (None, Some(preface)) => preface.spec(),
            (None, None) => LedgerSpec {
                replicas,
                ack_quorum: replicas / 2 + 1,
                class: LedgerClass::Data,
                label: "recovered data".into(),
            },
        }
    }

    /// How many entries, from the first, are each on as many nodes as commit one.
    fn on_a_quorum(&self) -> u64 {
        let quorum = usize::from(self.spec().ack_quorum);
        let runs = || self.held.values().flat_map(RangeSet::iter);
        let lacks_quorum = |entry: &EntryId| runs().filter(|run| run.contains(entry)).count() < quorum;
        runs().map(|run| run.end).chain([0]).filter(lacks_quorum).min().unwrap_or(0)
    }

    /// Its record, closed with this many entries, on the nodes that have most of them. Repair fills those in.
    fn closed_record(&self, entries: u64) -> Record {
        let mut record = self.record.clone().unwrap_or_else(|| Record::new(self.spec(), Vec::new()));
        record.holders = self.holders();
        let lack = |node: &NodeId| self.held[node].gaps(0..entries).count();
        let mut nodes: Vec<_> = self.held.keys().copied().collect();
        nodes.sort_by_cached_key(lack);
        nodes.truncate(record.replicas());
        let doubted: Vec<_> = nodes.iter().copied().filter(|node| lack(node) > 0).collect();
        record.fragments = vec![Fragment { first: 0, nodes }];
        record.doubted.clear();
        record.close(entries, &doubted);
        record
    }

    /// Its record with the end left open. Every node that may have more is in the tail, so a takeover waits until
    /// enough of them have answered.
    fn undecided_record(&self) -> Record {
        if let Some(closed) = self.record.as_ref().filter(|_| self.closed_at().is_some()) {
            return Record { holders: self.holders(), ..closed.clone() };
        }
        let mut record = self.closed_record(self.entries);
        record.state = State::Recovering;
        record.fragments.push(Fragment { first: self.entries, nodes: self.holders().into_iter().collect() });
        record
    }
}

impl Salvage {
    /// Waits for the storage nodes to join the recovery of the store behind `gate`.
    pub async fn muster(
        ledgers: &Ledgers,
        gate: &Gate,
        recovery: &StoreRecovery,
    ) -> Result<Self, LedgerError> {
        let ledgers =
            Ledgers::new(recovery.metadata().clone(), ledgers.0.env.clone(), ledgers.0.config.clone());
        let mut salvage = Self { ledgers, present: Vec::new() };
        let began = Instant::now();
        loop {
            // A node that has not joined may answer all the same, and go on taking writes.
            let joined = StoreRecovery::members(gate).await?;
            let directory = &salvage.ledgers.0.directory;
            directory.list().await?;
            join_all(directory.ids().into_iter().map(|id| directory.probe(id))).await;
            let takes_part = |id: &NodeId| {
                joined.contains(&id.to_string()) && matches!(directory.standing(*id).seen, Seen::Answering(_))
            };
            salvage.present = directory.ids().into_iter().filter(takes_part).collect();
            let is_complete = !salvage.present.is_empty() && salvage.absent([]).is_empty();
            if began.elapsed() >= if is_complete { MUSTER_TIME_MIN } else { MUSTER_TIME_MAX } {
                return Ok(salvage);
            }
            sleep(MUSTER_EVERY).await;
        }
    }

    /// The nodes that take part, each as its id and address.
    pub fn present(&self) -> Vec<String> {
        self.present.iter().map(|node| self.name(*node)).collect()
    }

    /// The nodes that take no part, of those that the store lists or that these ledgers say they were put on.
    pub fn absent<'a>(&self, found: impl IntoIterator<Item = &'a Found>) -> Vec<String> {
        let mut nodes: BTreeSet<_> = self.ledgers.0.directory.ids().into_iter().collect();
        nodes.extend(found.into_iter().flat_map(|found| &found.preface).flat_map(Preface::nodes));
        nodes.into_iter().filter(|node| self.is_absent(*node)).map(|node| self.name(node)).collect()
    }

    /// Fences every ledger, and says what there is of it.
    pub async fn survey(&self) -> Result<BTreeMap<LedgerId, Found>, LedgerError> {
        let shared = &self.ledgers.0;
        let mut known = BTreeMap::<LedgerId, (Option<Record>, Vec<NodeId>)>::new();
        shared.records.scan(|id, record| known.entry(id).or_default().0 = Some(record.clone())).await?;
        for &node in &self.present {
            let silent = || LedgerError::Unavailable(format!("storage node {node} has stopped answering"));
            for id in ledgers_on(shared, node).await.ok_or_else(silent)? {
                known.entry(id).or_default().1.push(node);
            }
        }
        known.remove(&LedgerId::PROBE);
        let deleted = undelivered(&shared.records.metadata).await?;
        let examine = |(id, (record, holders))| self.examine(id, record, holders, deleted.contains(&id));
        let found = stream::iter(known).map(examine).buffered(LEDGERS_AT_ONCE);
        found.map_ok(|found| (found.id, found)).try_collect().await
    }

    async fn examine(
        &self,
        id: LedgerId,
        record: Option<Record>,
        holders: Vec<NodeId>,
        is_deleted: bool,
    ) -> Result<Found, LedgerError> {
        let directory = &self.ledgers.0.directory;
        let held = holders.iter().map(|node| (*node, RangeSet::default())).collect();
        let mut found = Found {
            id,
            is_deleted,
            entries: 0,
            firm_entries: 0,
            is_whole: false,
            record,
            preface: None,
            held,
        };
        if is_deleted || is_deleted_on(directory, &self.present, id).await? {
            found.is_deleted = true;
            return Ok(found);
        }
        let committed = match found.closed_at() {
            Some(entries) => entries,
            None => self.fence(&mut found).await?,
        };
        let held = try_join_all(found.held.keys().map(|node| directory.call(*node, |to| to.held(id))));
        for (held, answer) in found.held.values_mut().zip(held.await.map_err(unanswered)?) {
            *held = RangeSet::from_iter(answer);
        }
        let all: RangeSet = found.held.values().flat_map(RangeSet::iter).collect();
        let unbroken = all.iter().next().filter(|run| run.start == 0).map_or(0, |run| run.end);
        found.entries = unbroken.min(found.closed_at().unwrap_or(u64::MAX));
        if found.record.is_none() && found.entries > 0 {
            found.preface = match self.fetch(&found, 0, 1).await {
                Ok(mut first) => Preface::detach(id, &mut first[0]).unwrap_or(None),
                Err(LedgerError::Damaged(_)) => None,
                Err(error) => return Err(error),
            };
        }
        found.firm_entries = committed.max(found.on_a_quorum()).min(found.entries);
        found.is_whole =
            found.entries >= committed && (found.closed_at().is_some() || self.has_no_more(&found).await?);
        Ok(found)
    }

    /// Returns how many entries the nodes know to be committed. What they were still writing is then on their disks.
    async fn fence(&self, found: &mut Found) -> Result<u64, LedgerError> {
        let (directory, id, holders) = (&self.ledgers.0.directory, found.id, found.holders());
        let nodes = self.present.iter().filter(|node| holders.contains(node));
        let fences: Vec<_> = nodes.map(|node| (*node, directory.call(*node, |to| to.fence(id)))).collect();
        let mut committed = 0;
        for (node, fence) in fences {
            found.held.entry(node).or_default();
            match fence.await {
                Ok(last) => committed = committed.max(last.map_or(0, |last| last.saturating_add(1))),
                // It takes no writes either.
                Err(StorageError::Failed(_)) => {}
                Err(error) => return Err(unanswered(error)),
            }
        }
        Ok(committed)
    }

    /// Whether fewer than a quorum of a ledger's nodes can ever have had the entry after those that were found.
    async fn has_no_more(&self, found: &Found) -> Result<bool, LedgerError> {
        let (directory, holders) = (&self.ledgers.0.directory, found.holders());
        let next =
            Read { ledger: found.id, first: found.entries, last: found.entries, bytes_max: 1, fence: false };
        let asked = self.present.iter().filter(|node| holders.contains(node));
        let answers = try_join_all(asked.map(|node| directory.call(*node, |from| from.read(next))));
        let answers = answers.await.map_err(unanswered)?;
        let never_had_it = answers.iter().filter(|answer| matches!(answer, ReadOutcome::Absent)).count();
        Ok(holders.len() - never_had_it < found.spec().ack_quorum.into())
    }

    /// Reads a run of a ledger's entries, from one that is below [`Found::entries`].
    pub async fn read(&self, found: &Found, first: EntryId) -> Result<Vec<EntryData>, LedgerError> {
        let mut entries = self.fetch(found, first, READ_BYTES).await?;
        if first == 0 {
            Preface::detach(found.id, &mut entries[0])?;
        }
        Ok(entries)
    }

    /// Records a ledger as closed with this many entries, together with `also`.
    pub async fn close(&self, found: &Found, entries: u64, also: Txn) -> Result<(), LedgerError> {
        commit(records::put(also, found.id, &found.closed_record(entries))).await
    }

    /// Records a ledger of which some may be missing, together with `also`. Nothing of it is given up.
    pub async fn leave_undecided(&self, found: &Found, mut also: Txn) -> Result<(), LedgerError> {
        // An operator can give up only a node that the store lists.
        let listed = self.ledgers.0.directory.ids();
        for id in found.holders().into_iter().filter(|node| !listed.contains(node)) {
            also = also.put(
                &NodeRecord::key_of(id),
                &NodeRecord { id, address: None, zone: String::new(), level: Default::default() },
            );
        }
        commit(records::put(also, found.id, &found.undecided_record())).await
    }

    /// Deletes a ledger from the store and from every node that may have it, together with `also`.
    pub async fn delete(&self, found: &Found, also: Txn) -> Result<(), LedgerError> {
        let txn = records::remove(also, found.id);
        commit(records::note_deletion(txn, found.id, records::Removal::Delete, found.holders())).await
    }

    /// The run is never empty.
    async fn fetch(
        &self,
        found: &Found,
        first: EntryId,
        bytes_max: usize,
    ) -> Result<Vec<EntryData>, LedgerError> {
        let has_it = |(_, held): &(&NodeId, &RangeSet)| held.contains(first);
        let nodes: Vec<_> = found.held.iter().filter(has_it).map(|(node, _)| *node).collect();
        let read = Read { ledger: found.id, first, last: found.entries - 1, bytes_max, fence: false };
        Ok(fetch(&self.ledgers.0.directory, &nodes, read).await?.1)
    }

    /// A node that is leaving, or in whose place another answers, is not waited for.
    fn is_absent(&self, node: NodeId) -> bool {
        let standing = self.ledgers.0.directory.standing(node);
        !self.present.contains(&node) && !standing.leaving && standing.seen != Seen::Replaced
    }

    fn name(&self, node: NodeId) -> String {
        let address =
            self.ledgers.0.directory.roster(|roster| roster.nodes.get(&node)?.record.address.clone());
        address.map_or_else(|| node.to_string(), |address| format!("{node} at {address}"))
    }
}

async fn commit(txn: Txn) -> Result<(), LedgerError> {
    let superseded = || LedgerError::Unavailable("another recovery has taken over".into());
    txn.commit().await?.committed().map(drop).ok_or_else(superseded)
}

fn unanswered(error: StorageError) -> LedgerError {
    LedgerError::Unavailable(error.to_string())
}
