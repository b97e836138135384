//! Finding out what a ledger loses with some storage nodes, by asking the others. It changes nothing.

use std::collections::BTreeSet;

use futures::future::join_all;
use geminga_protocol::RangeSet;
use geminga_storage::{EntryData, EntryId, LedgerId, NodeId, Read, ReadOutcome};

use crate::format::Preface;
use crate::ledgers::Shared;
use crate::read::fetch;
use crate::record::{Fragment, Record, State};
use crate::roster::{Roster, Seen};
use crate::{LedgerClass, LedgerError};

/// How many holes of one ledger are told apart. The last stands for all the rest.
const HOLES_MAX: usize = 8;

/// A run of lost entries, by the entries on either side of it.
#[derive(Debug)]
pub struct Hole {
    /// `None` at the start of the ledger.
    pub before: Option<EntryData>,
    /// `None` at its end.
    pub after: Option<EntryData>,
}

/// What a ledger loses.
pub(super) struct Harm {
    /// The entries that no node has, with those that were written off before. See [`Record::lost`].
    pub lost: RangeSet,
    /// Where its settled entries end or, if `cut_tail` is set, where the last that any node has ends.
    pub end: EntryId,
    /// Its tail, if a whole quorum of that is gone, so that nobody can say where it ended.
    pub cut_tail: Option<Fragment>,
}

impl Harm {
    pub fn entries_kept(&self) -> u64 {
        self.lost.gaps(0..self.end).count()
    }
}

pub(super) struct Assessor<'a> {
    shared: &'a Shared,
    /// The nodes that were named and do not answer.
    pub silent: BTreeSet<NodeId>,
    /// Those that were named and do.
    pub answering: BTreeSet<NodeId>,
    /// `silent`, and those that were given up before and have not returned.
    gone: BTreeSet<NodeId>,
}

impl<'a> Assessor<'a> {
    /// For the nodes with these ids or addresses.
    pub async fn of(shared: &'a Shared, names: &[String]) -> Result<Self, LedgerError> {
        let directory = &shared.directory;
        directory.list().await?;
        // A survey would not wait long enough to tell a slow node from a silent one.
        join_all(directory.ids().into_iter().map(|id| directory.probe(id))).await;
        let answers = |id: &NodeId| matches!(directory.standing(*id).seen, Seen::Answering(_));

        let (mut silent, mut answering) = (BTreeSet::new(), BTreeSet::new());
        for name in names {
            let named: Vec<_> =
                directory.roster(|roster| roster.named(name).map(|it| it.record.id).collect());
            if named.is_empty() {
                return Err(LedgerError::no_such_node(name));
            }
            // After a disk was replaced, an address means the node that was lost and not the one that has it now.
            if named.iter().all(answers) {
                answering.extend(named);
            } else {
                silent.extend(named.into_iter().filter(|id| !answers(id)));
            }
        }
        let earlier =
            directory.ids().into_iter().filter(|id| directory.standing(*id).given_up && !answers(id));
        let gone = earlier.chain(silent.iter().copied()).collect();
        Ok(Self { shared, silent, answering, gone })
    }

    /// The ids of the nodes that were named.
    pub fn named(&self) -> Vec<String> {
        self.silent.union(&self.answering).map(NodeId::to_string).collect()
    }

    pub fn is_gone(&self, node: NodeId) -> bool {
        self.gone.contains(&node)
    }

    /// False if the record alone shows that other nodes have all of it.
    pub fn is_suspect(&self, id: LedgerId, record: &Record) -> bool {
        let is_named = |node: &NodeId| self.silent.contains(node) || self.answering.contains(node);
        let is_sound = |node: &NodeId| {
            let serves =
                |roster: &mut Roster| roster.standing(*node).serves_reads() && !roster.is_damaged(*node, id);
            !is_named(node) && !record.doubted.contains(node) && self.shared.directory.roster(serves)
        };
        record.nodes().iter().any(is_named)
            && (record.tail().is_some() || record.settled().any(|(_, nodes)| !nodes.iter().any(is_sound)))
    }

    /// Asks every node that may have part of a ledger, and says what it would lose, if that is anything new.
    pub async fn assess(&self, id: LedgerId, record: &Record) -> Result<Option<Harm>, LedgerError> {
        let asked: Vec<_> = record.holders.difference(&self.gone).copied().collect();
        let answers = join_all(asked.iter().map(|node| self.shared.directory.held(*node, id))).await;
        let held: RangeSet = answers.iter().flatten().flat_map(RangeSet::iter).collect();
        let held_end = held.end();

        let cut_tail = match record.tail() {
            Some(tail) if self.has_lost_a_quorum(id, record, tail, held_end).await => Some(tail.clone()),
            _ => None,
        };
        let settled_end = record.settled().last().map_or(0, |(entries, _)| entries.end);
        let end = if cut_tail.is_some() { settled_end.max(held_end) } else { settled_end };
        let mut lost = held.gaps(0..end);
        lost.extend(record.lost.iter().cloned());
        if cut_tail.is_some() {
            lost.insert(end..EntryId::MAX);
        }
        if lost.iter().eq(record.lost.iter().cloned()) {
            return Ok(None);
        }
        let in_use = record.nodes();
        let unheard =
            asked.iter().zip(&answers).find(|(node, answer)| answer.is_none() && in_use.contains(node));
        if let Some((node, _)) = unheard {
            return Err(LedgerError::Invalid(format!(
                "storage node {node} does not answer either, and may have what {} would lose: bring it back \
                 first, or name it too",
                record.spec.label
            )));
        }
        Ok(Some(Harm { lost, end, cut_tail }))
    }

    /// Whether an entry could have been committed on nodes that are all gone or have lost it. If not, a recovery finds
    /// the end with no help.
    async fn has_lost_a_quorum(
        &self,
        id: LedgerId,
        record: &Record,
        tail: &Fragment,
        held_end: EntryId,
    ) -> bool {
        let directory = &self.shared.directory;
        let mut lacking = tail.nodes.iter().filter(|node| self.gone.contains(node)).count();
        // While a ledger has its writer, that knows the end, and moves on by itself from a node with damage.
        if record.state == State::Recovering {
            let first = held_end.max(tail.first);
            let read = Read { ledger: id, first, last: EntryId::MAX, bytes_max: 1, fence: false };
            for node in tail.nodes.iter().filter(|node| self.answering.contains(node)) {
                let outcome = directory.call(*node, |it| it.read(read)).await;
                let has_holes = directory.roster(|roster| roster.is_damaged(*node, id));
                if has_holes || matches!(outcome, Ok(ReadOutcome::Unknown | ReadOutcome::Damaged)) {
                    lacking += 1;
                }
            }
        }
        lacking >= record.ack_quorum()
    }

    /// Reads what is left around the lost entries of a ledger of data.
    pub async fn holes(&self, id: LedgerId, record: &Record, harm: &Harm) -> Result<Vec<Hole>, LedgerError> {
        if record.spec.class == LedgerClass::State {
            return Ok(Vec::new());
        }
        let mut runs: Vec<_> = harm.lost.iter().collect();
        if runs.len() > HOLES_MAX {
            runs[HOLES_MAX - 1].end = runs[runs.len() - 1].end;
            runs.truncate(HOLES_MAX);
        }
        let mut holes = Vec::new();
        for run in runs {
            let before = match run.start.checked_sub(1) {
                Some(entry) => self.entry(id, record, entry).await?,
                None => None,
            };
            let may_follow = run.end < harm.end || (record.tail().is_some() && harm.cut_tail.is_none());
            let after = if may_follow { self.entry(id, record, run.end).await? } else { None };
            holes.push(Hole { before, after });
        }
        Ok(holes)
    }

    async fn entry(
        &self,
        id: LedgerId,
        record: &Record,
        entry: EntryId,
    ) -> Result<Option<EntryData>, LedgerError> {
        let directory = &self.shared.directory;
        let holders = record.holders.difference(&self.gone).copied();
        let nodes: Vec<_> = holders.filter(|node| directory.standing(*node).serves_reads()).collect();
        let read = Read { ledger: id, first: entry, last: entry, bytes_max: 1, fence: false };
        let mut found = match fetch(directory, &nodes, read).await {
            Ok((_, mut entries)) => entries.swap_remove(0),
            Err(LedgerError::Damaged(_) | LedgerError::Deleted) => return Ok(None),
            Err(error) => return Err(error),
        };
        if entry == 0 {
            Preface::detach(id, &mut found)?;
        }
        Ok(Some(found))
    }
}
