//! The rules of a ledger's record: its quorum, its state, and which nodes hold which entries.

use std::collections::BTreeSet;
use std::ops::Range;

use geminga_storage::{EntryId, NodeId};

pub(crate) use crate::format::{Fragment, Record, State};
pub use crate::format::{LedgerClass, LedgerSpec};

/// A new ensemble, and the nodes that may have missed entries before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub fragment: Fragment,
    pub doubted: Vec<NodeId>,
}

impl Record {
    pub fn new(spec: LedgerSpec, nodes: Vec<NodeId>) -> Self {
        let holders = nodes.iter().copied().collect();
        let fragments = vec![Fragment { first: 0, nodes }];
        let doubted = BTreeSet::new();
        Self {
            spec,
            state: State::Open,
            fragments,
            doubted,
            holders,
            wanted_replicas: None,
            lost: Vec::new(),
        }
    }

    pub fn replicas(&self) -> usize {
        self.spec.replicas.into()
    }

    pub fn ack_quorum(&self) -> usize {
        self.spec.ack_quorum.into()
    }

    pub fn tail(&self) -> Option<&Fragment> {
        self.fragments.last().filter(|_| !matches!(self.state, State::Closed(_)))
    }

    /// Each fragment's entries and nodes. The tail's entries end at `EntryId::MAX`.
    pub fn spans(&self) -> impl Iterator<Item = (Range<EntryId>, &[NodeId])> {
        let end = if let State::Closed(entries) = self.state { entries } else { EntryId::MAX };
        let ends = self.fragments.iter().skip(1).map(|next| next.first).chain([end]);
        self.fragments.iter().zip(ends).map(|(fragment, end)| (fragment.first..end, &*fragment.nodes))
    }

    pub fn settled(&self) -> impl Iterator<Item = (Range<EntryId>, &[NodeId])> {
        self.spans().filter(|(entries, _)| entries.end != EntryId::MAX)
    }

    /// The nodes of each fragment that has an entry which is not lost.
    pub fn kept_on(&self) -> impl Iterator<Item = &[NodeId]> {
        let is_lost = |entries: &Range<EntryId>| {
            self.lost.iter().any(|run| run.start <= entries.start && entries.end <= run.end)
        };
        self.spans().filter(move |(entries, _)| !is_lost(entries)).map(|(_, nodes)| nodes)
    }

    /// The nodes that should hold some of it.
    pub fn nodes(&self) -> BTreeSet<NodeId> {
        self.fragments.iter().flat_map(|fragment| &fragment.nodes).copied().collect()
    }

    /// Whether the record alone shows work for repair.
    pub fn needs_repair(&self) -> bool {
        !self.doubted.is_empty() || self.spans().any(|(_, nodes)| nodes.len() < self.replicas())
    }

    /// Whether a region of this many storage nodes can give it more of the replicas that were asked for.
    pub fn can_grow(&self, region_size: u8) -> bool {
        self.wanted_replicas.is_some() && self.spec.replicas < region_size
    }

    /// Gives a closed ledger as many of those as fit, for repair to make.
    pub fn grow(&mut self, region_size: u8) {
        if let Some(wanted) = self.wanted_replicas
            && self.tail().is_none()
        {
            self.spec.replicas = wanted.min(region_size).max(self.spec.replicas);
            self.wanted_replicas = (self.spec.replicas < wanted).then_some(wanted);
        }
    }

    /// Starts a new tail. Doing it twice is the same as doing it once.
    pub fn change(&mut self, change: &Change) {
        if self.tail() == Some(&change.fragment) {
            return;
        }
        self.fragments.pop_if(|tail| tail.first == change.fragment.first);
        self.fragments.push(change.fragment.clone());
        self.holders.extend(&change.fragment.nodes);
        self.doubt(&change.doubted);
    }

    pub fn close(&mut self, entries: u64, doubted: &[NodeId]) {
        self.state = State::Closed(entries);
        self.fragments.retain(|fragment| fragment.first < entries);
        self.doubt(doubted);
    }

    /// Gives the settled fragments new nodes, in order, and joins neighbours that now have the same.
    pub fn resettle(&mut self, ensembles: &[Vec<NodeId>]) {
        let tail = self.fragments.split_off(ensembles.len());
        for (fragment, nodes) in self.fragments.iter_mut().zip(ensembles) {
            fragment.nodes.clone_from(nodes);
            fragment.nodes.sort();
        }
        self.fragments.dedup_by(|later, earlier| later.nodes == earlier.nodes);
        self.fragments.extend(tail);
        self.doubt(&[]);
    }

    fn doubt(&mut self, nodes: &[NodeId]) {
        let settled: BTreeSet<_> = self.settled().flat_map(|(_, nodes)| nodes).copied().collect();
        self.doubted.extend(nodes);
        self.doubted.retain(|node| settled.contains(node));
    }
}
