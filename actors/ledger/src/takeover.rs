//! Drives a [`Recovery`] against storage nodes, and closes the ledger.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_metadata::Condition;
use geminga_storage::{
    Answer, Append, AppendClass, EntryData, EntryId, LedgerId, NodeId, READ_BYTES_MAX, Read, ReadOutcome,
    StorageError, StorageNode,
};
use tokio::time::timeout;

use crate::ledgers::Shared;
use crate::record::{Change, Fragment, Record, State};
use crate::recovery::{Finding, Recovery};
use crate::{LedgerClass, LedgerError, LedgerSpec};

/// How long a write-back that lacks its quorum waits before it tries a spare as well.
const SPARE_AFTER: Duration = Duration::from_secs(1);

pub(crate) async fn recover(
    shared: &Shared,
    id: LedgerId,
    guard: Option<&Condition>,
) -> Result<u64, LedgerError> {
    // Once this is written the writer cannot change the ensemble, so the tail is the one to fence.
    let mark = |record: &mut Record| {
        if record.state == State::Open {
            record.state = State::Recovering;
        }
        Ok(())
    };
    let mut record = shared.records.update(id, guard, mark).await?;
    if let Some(tail) = record.tail().cloned() {
        shared.directory.learn(&record.nodes()).await?;
        let spec = LedgerSpec { class: LedgerClass::State, ..record.spec.clone() };
        let mut takeover =
            Takeover { shared, id, spec, targets: tail.nodes.clone(), tail, changes: Vec::new() };
        let entries = takeover.find_end().await?;
        record = shared.records.update(id, guard, |record| takeover.close(record, entries)).await?;
    }
    match record.state {
        // If two recoveries raced, this is the first one's answer.
        State::Closed(entries) => Ok(entries),
        _ => Err(LedgerError::Damaged(format!("the record of ledger {id} names no storage nodes"))),
    }
}

struct Takeover<'a> {
    shared: &'a Shared,
    id: LedgerId,
    spec: LedgerSpec,
    /// Where evidence comes from. A spare's lack of an entry is none.
    tail: Fragment,
    /// Where entries are written back.
    targets: Vec<NodeId>,
    /// The spares that were brought in. Metadata hears of them only with the close, since another
    /// recovery must find the same tail as this one.
    changes: Vec<Change>,
}

impl Takeover<'_> {
    async fn find_end(&mut self) -> Result<u64, LedgerError> {
        let id = self.id;
        let mut recovery = Recovery::new(&self.tail, self.spec.ack_quorum.into());
        let needed = recovery.needed();
        let fenced = |node, committed| recovery.fenced(node, committed).then_some(()).ok_or("is fenced");
        self.ask_tail(needed, |node| node.fence(id), fenced).await?;
        loop {
            let first = recovery.next();
            let read = Read { ledger: id, first, last: EntryId::MAX, bytes_max: READ_BYTES_MAX, fence: true };
            let weigh = |node, outcome| {
                let says = match outcome {
                    ReadOutcome::Absent => "lacks the next entry",
                    ReadOutcome::Damaged => "has a damaged copy of the next entry",
                    _ => "has lost data",
                };
                recovery.read(node, outcome).map(|finding| (node, finding)).ok_or(says)
            };
            match self.ask_tail(needed, |node| node.read(read), weigh).await? {
                (_, Finding::End(entries)) => return Ok(entries),
                (source, Finding::Keep(entries)) => {
                    recovery.kept(entries.len());
                    self.write_back(source, first, entries).await?;
                }
            }
        }
    }

    /// Asks every node of the tail, until `weigh` has heard enough.
    async fn ask_tail<A: Send + 'static, T>(
        &self,
        needed: usize,
        call: impl Fn(&dyn StorageNode) -> Answer<A>,
        mut weigh: impl FnMut(NodeId, A) -> Result<T, &'static str>,
    ) -> Result<T, LedgerError> {
        let mut answers = FuturesUnordered::new();
        for &node in &self.tail.nodes {
            answers.push(self.shared.directory.call(node, &call).map(move |answer| (node, answer)));
        }
        let mut heard = Vec::new();
        while let Some((node, answer)) = answers.next().await {
            match answer.map(|answer| weigh(node, answer)) {
                Ok(Ok(verdict)) => return Ok(verdict),
                Ok(Err(says)) => heard.push(format!("{node} {says}")),
                Err(StorageError::Deleted(_)) => return Err(LedgerError::Deleted),
                Err(error) => heard.push(format!("{node}: {error}")),
            }
        }
        Err(LedgerError::Unavailable(format!(
            "finding the end of ledger {} needs clear answers from {needed} of its storage nodes ({}): bring \
             them back, or if they are lost for good, see `geminga cluster give-up`",
            self.id,
            heard.join("; ")
        )))
    }

    async fn write_back(
        &mut self,
        source: NodeId,
        first: EntryId,
        entries: Vec<EntryData>,
    ) -> Result<(), LedgerError> {
        let (shared, quorum) = (self.shared, usize::from(self.spec.ack_quorum));
        // It claims no commit: an entry that is kept here may yet be cut by a recovery that closes first.
        let append = Append {
            ledger: self.id,
            first,
            entries,
            committed: None,
            class: AppendClass::Recovery,
            recoveries: None,
            traces: Vec::new(),
        };
        let send =
            |node| shared.directory.call(node, |to| to.append(append.clone())).map(move |it| (node, it));
        let mut holding = BTreeSet::from([source]);
        let mut tried = self.targets.clone();
        let mut answers: FuturesUnordered<_> =
            tried.iter().copied().filter(|node| *node != source).map(send).collect();
        let mut reason = String::new();
        while self.targets.iter().filter(|node| holding.contains(node)).count() < quorum {
            match timeout(SPARE_AFTER, answers.next()).await {
                Ok(Some((node, Ok(())))) => drop(holding.insert(node)),
                Ok(Some((_, Err(StorageError::Deleted(_))))) => return Err(LedgerError::Deleted),
                Ok(Some((node, Err(error)))) => reason = format!("{node}: {error}"),
                Ok(None) | Err(_) => match self.enlist(first, &holding, &tried).await? {
                    Some(spare) => {
                        tried.push(spare);
                        answers.push(send(spare));
                    }
                    None if answers.is_empty() => {
                        return Err(LedgerError::Unavailable(format!(
                            "recovering ledger {} needs {quorum} storage nodes that can write ({reason}): \
                             bring one back or add one",
                            self.id
                        )));
                    }
                    None => {}
                },
            }
        }
        Ok(())
    }

    /// Puts a spare in the place of a target that lacks the entries from `first`.
    async fn enlist(
        &mut self,
        first: EntryId,
        holding: &BTreeSet<NodeId>,
        tried: &[NodeId],
    ) -> Result<Option<NodeId>, LedgerError> {
        let Some(at) = self.targets.iter().position(|node| !holding.contains(node)) else { return Ok(None) };
        let mut nodes = self.targets.clone();
        nodes.remove(at);
        self.shared.directory.roster(|roster| roster.top_up(&mut nodes, &self.spec, tried));
        let Some(&spare) = nodes.get(self.targets.len() - 1) else { return Ok(None) };
        self.shared.records.add_holder(self.id, spare).await?;
        self.targets.remove(at);
        self.targets.push(spare);
        let fragment = Fragment { first, nodes: self.targets.clone() };
        self.changes.push(Change { fragment, doubted: Vec::new() });
        Ok(Some(spare))
    }

    fn close(&self, record: &mut Record, entries: u64) -> Result<(), LedgerError> {
        if record.state == State::Recovering {
            self.changes.iter().for_each(|change| record.change(change));
            // Nobody knows how far behind a node was, unless every entry needed every node.
            let all_have_all = self.tail.nodes.len() == record.ack_quorum();
            let doubted = self.tail.nodes.iter().chain(&self.targets).copied().filter(|_| !all_have_all);
            record.close(entries, &doubted.collect::<Vec<_>>());
        }
        Ok(())
    }
}
