//! Bringing one ledger back to its number of copies: copy first, then change the record.
//!
//! Nothing here removes an entry from a node, and a node leaves a fragment only for one that has been seen
//! to hold all of it. So it is safe beside the writer, a recovery, a deletion and another broker's repair.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::future::join_all;
use geminga_protocol::RangeSet;
use geminga_runtime::time_at_rate;
use geminga_storage::{Append, AppendClass, EntryId, LedgerId, NodeId, Read, StorageError};

use super::queue::MENDING_MAX;
use crate::ledgers::Shared;
use crate::read::fetch;
use crate::record::{Fragment, Record};
use crate::{LedgerError, takeover};

const COPY_BYTES: usize = 1 << 20;

/// What is left to do for a ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Whole,
    /// It waits for a node, for space or for metadata.
    Later,
    /// It is open, and its writer, if it has one, should have moved on from this tail.
    Unattended(Fragment),
}

/// Why a node does not hold all that it should.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lack {
    Unasked,
    Space,
    Entries,
}

/// Mends a ledger. If its tail is still `abandoned`, it is recovered first.
pub(super) async fn mend(shared: &Shared, id: LedgerId, abandoned: Option<Fragment>) -> Verdict {
    let attempt = async {
        let mut record = shared.records.load(id).await?;
        if abandoned.is_some() && record.tail() == abandoned.as_ref() {
            tracing::info!("closing ledger {id} to repair it, since nothing is writing it");
            takeover::recover(shared, id, None).await?;
            record = shared.records.load(id).await?;
        }
        let region_size = shared.directory.roster(|roster| roster.size());
        if record.can_grow(region_size) {
            let grow = |record: &mut Record| {
                record.grow(region_size);
                Ok(())
            };
            record = shared.records.update(id, None, grow).await?;
            shared.census_wanted.notify_one();
        }
        shared.directory.learn(&record.holders).await?;
        Mender { shared, id, record: &record, held: BTreeMap::new(), lacking: BTreeMap::new() }.run().await
    };
    match attempt.await {
        Ok(verdict) => verdict,
        Err(LedgerError::Deleted) => Verdict::Whole,
        Err(error) => {
            tracing::debug!("cannot repair ledger {id} yet: {error}");
            Verdict::Later
        }
    }
}

struct Mender<'a> {
    shared: &'a Shared,
    id: LedgerId,
    record: &'a Record,
    /// What each node that answered held when it was asked.
    held: BTreeMap<NodeId, RangeSet>,
    lacking: BTreeMap<NodeId, Lack>,
}

impl Mender<'_> {
    async fn run(mut self) -> Result<Verdict, LedgerError> {
        let (record, directory) = (self.record, &self.shared.directory);
        let damaged: Vec<_> = directory.roster(|roster| {
            record.holders.iter().copied().filter(|node| roster.is_damaged(*node, self.id)).collect()
        });
        let nodes = record.nodes();
        let held = join_all(nodes.iter().map(|node| self.ask(*node))).await;
        self.held = nodes.into_iter().zip(held).filter_map(|(node, held)| Some((node, held?))).collect();

        let mut ensembles = Vec::new();
        for (entries, nodes) in record.settled() {
            ensembles.push(self.mend_settled(entries, nodes).await?);
        }
        if let Some(tail) = record.tail() {
            self.mend_tail(tail).await;
        }
        let mended = self.swap(&ensembles).await?;
        let in_use = mended.nodes();
        self.lacking.retain(|node, _| in_use.contains(node));
        for &node in damaged.iter().filter(|node| !self.lacking.contains_key(node)) {
            // A node of the tail cannot vouch for where the ledger ends, so it counts once that is closed.
            if mended.tail().is_none_or(|tail| !tail.nodes.contains(&node)) {
                drop(directory.call(node, |it| it.repaired(self.id)).await);
                directory.probe(node).await;
            }
        }
        let unwanted = in_use.iter().any(|node| directory.standing(*node).is_unwanted());
        Ok(match mended.tail() {
            Some(tail)
                if self.has_spare_for(tail) || damaged.iter().any(|node| tail.nodes.contains(node)) =>
            {
                Verdict::Unattended(tail.clone())
            }
            // `repaired` also clears damage that was found during the copy, which only another look shows.
            _ if !damaged.is_empty() => Verdict::Later,
            _ if unwanted || mended.needs_repair() || !self.lacking.is_empty() => Verdict::Later,
            // It is open, and grows once its partition has moved on to a ledger with more copies.
            _ if mended.can_grow(directory.roster(|roster| roster.size())) => Verdict::Later,
            _ => Verdict::Whole,
        })
    }

    /// Fills in a settled fragment's nodes and makes new copies. Returns the nodes that it should have.
    async fn mend_settled(
        &mut self,
        entries: Range<EntryId>,
        was: &[NodeId],
    ) -> Result<Vec<NodeId>, LedgerError> {
        let (mut nodes, mut unwanted) = (Vec::new(), Vec::new());
        for &node in was {
            let stays = !self.shared.directory.standing(node).is_unwanted()
                && self.complete(node, entries.clone()).await != Err(Lack::Space);
            if stays { &mut nodes } else { &mut unwanted }.push(node);
        }
        let mut spares = nodes.clone();
        self.shared.directory.roster(|roster| roster.top_up_copies(&mut spares, self.record, was));
        for spare in spares.split_off(nodes.len()) {
            self.shared.records.add_holder(self.id, spare).await?;
            let Some(held) = self.ask(spare).await else { continue };
            if self.copy(spare, held.gaps(entries.clone())).await.is_ok() {
                nodes.push(spare);
            }
        }
        unwanted.sort_by_key(|node| !self.held.contains_key(node));
        for node in unwanted.into_iter().take(self.record.replicas().saturating_sub(nodes.len())) {
            // It stays for want of a spare, and nothing here has shown that it is complete.
            self.lacking.entry(node).or_insert(Lack::Unasked);
            nodes.push(node);
        }
        Ok(nodes)
    }

    /// Gives each node of the tail what another has. Nobody here knows how much of that is committed, and
    /// it does not matter: a writer counts only its own acks, and a recovery may keep any entry it finds.
    async fn mend_tail(&mut self, tail: &Fragment) {
        let held = tail.nodes.iter().map(|node| self.held.get(node));
        let all_answered = held.clone().all(|held| held.is_some());
        let mut entries: RangeSet = held.flatten().flat_map(RangeSet::iter).collect();
        entries.remove(0..tail.first);
        for &node in &tail.nodes {
            for run in entries.iter() {
                let _ = self.complete(node, run).await;
            }
            if !all_answered {
                self.lacking.entry(node).or_insert(Lack::Unasked);
            }
        }
    }

    /// Gives a node whichever of these entries it lacks, and notes it if that fails.
    async fn complete(&mut self, node: NodeId, entries: Range<EntryId>) -> Result<(), Lack> {
        let result = match self.held.get(&node) {
            Some(held) => self.copy(node, held.gaps(entries)).await,
            None => Err(Lack::Unasked),
        };
        self.lacking.extend(result.err().map(|lack| (node, lack)));
        result
    }

    async fn copy(&self, to: NodeId, mut gaps: RangeSet) -> Result<(), Lack> {
        let (directory, ledger) = (&self.shared.directory, self.id);
        let mut sources: Vec<_> = self.record.holders.iter().copied().filter(|node| *node != to).collect();
        sources.retain(|node| directory.standing(*node).serves_reads());
        for lost in &self.record.lost {
            gaps.remove(lost.clone());
        }
        for Range { start: mut first, end } in gaps.iter() {
            while first < end {
                let has_it = |held: &RangeSet| held.contains(first);
                sources.sort_by_key(|node| !self.held.get(node).is_some_and(has_it));
                let read = Read { ledger, first, last: end - 1, bytes_max: COPY_BYTES, fence: false };
                let (_, entries) = fetch(directory, &sources, read).await.map_err(|_| Lack::Entries)?;
                let append = Append {
                    ledger,
                    first,
                    entries,
                    committed: None,
                    class: AppendClass::Repair,
                    recoveries: None,
                    traces: Vec::new(),
                };
                first += append.entries.len() as u64;
                let share = self.shared.config.repair_bytes_per_second / MENDING_MAX as u64;
                let pace = tokio::time::sleep(time_at_rate(append.bytes() as u64, share));
                match directory.call(to, |node| node.append(append)).await {
                    Ok(()) => pace.await,
                    Err(StorageError::Full) => return Err(Lack::Space),
                    Err(_) => return Err(Lack::Entries),
                }
            }
        }
        Ok(())
    }

    /// Writes the new ensembles and doubts, unless the record has moved on from the one that was checked.
    async fn swap(&self, ensembles: &[Vec<NodeId>]) -> Result<Record, LedgerError> {
        let was = self.record;
        let doubted =
            self.lacking.iter().filter(|(node, lack)| **lack != Lack::Unasked || was.doubted.contains(node));
        let doubted: BTreeSet<_> = doubted.map(|(node, _)| *node).collect();
        let edit = |record: &mut Record| {
            if (record.state, &record.fragments, &record.doubted) != (was.state, &was.fragments, &was.doubted)
            {
                return Err(LedgerError::Unavailable("its record changed during the copy".into()));
            }
            record.doubted.clone_from(&doubted);
            record.resettle(ensembles);
            Ok(())
        };
        self.shared.records.update(self.id, None, edit).await
    }

    async fn ask(&self, node: NodeId) -> Option<RangeSet> {
        self.shared.directory.held(node, self.id).await
    }

    fn has_spare_for(&self, tail: &Fragment) -> bool {
        self.shared.directory.roster(|roster| {
            let mut nodes = tail.nodes.clone();
            nodes.retain(|node| !roster.standing(*node).is_unwanted());
            let staying = nodes.len();
            roster.top_up_copies(&mut nodes, self.record, &tail.nodes);
            nodes.len() > staying
        })
    }
}
