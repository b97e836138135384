//! What one broker believes of each storage node, and which of them it gives new copies.
//!
//! All of it is a hint. A wrong belief costs time or a needless copy, and never an entry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_protocol::admin::StorageNodeState;
use geminga_runtime::Backoff;
use geminga_storage::{Health, LedgerId, NodeId, NodeRecord, Status, StorageError};
use tokio::time::Instant;

use crate::placement::{self, Candidate};
use crate::record::Record;
use crate::{LedgerClass, LedgerError, LedgerSpec};

/// How long a node that a writer gave up on is passed over, though it answers for its status.
const SHUN: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(60));
/// A node that has caused no trouble for this long starts from the shortest shun again.
const SHUN_MEMORY: Duration = Duration::from_secs(120);

/// A node's last answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    NotAsked,
    Answering(Health),
    Silent,
    /// Another node answers at its address: most likely it came back empty.
    Replaced,
}

/// What writers and repair act on when it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    pub seen: Seen,
    pub shunned: bool,
    pub leaving: bool,
    /// An operator has said that it is lost for good. It is `leaving` too.
    pub given_up: bool,
    /// It has been away for so long, or so surely, that its copies are made again elsewhere.
    pub lost: bool,
    /// It changes when the node restarts.
    pub life: Option<u64>,
}

impl Standing {
    /// A node that is not listed is taken to be silent.
    const UNLISTED: Self =
        Self { seen: Seen::Silent, shunned: false, leaving: false, given_up: false, lost: false, life: None };

    /// Whether its copies belong elsewhere.
    pub fn is_unwanted(self) -> bool {
        self.leaving || self.lost
    }

    /// Whether it is likely to take writes soon, if it does not now.
    fn is_expected(self) -> bool {
        !self.lost && !matches!(self.seen, Seen::Replaced | Seen::Answering(Health::Full))
    }

    pub fn serves_reads(self) -> bool {
        matches!(self.seen, Seen::NotAsked | Seen::Answering(_))
    }

    pub fn takes(self, class: LedgerClass) -> bool {
        match self.seen {
            // A ledger that opened on nodes which are gone for good could never be recovered.
            Seen::NotAsked => self.life.is_some(),
            Seen::Answering(Health::Up) => true,
            Seen::Answering(Health::Full) => class == LedgerClass::State,
            Seen::Answering(Health::Failed) | Seen::Silent | Seen::Replaced => false,
        }
    }

    pub fn state(self, ledgers: u64) -> StorageNodeState {
        match self.seen {
            _ if self.given_up => StorageNodeState::GivenUp,
            _ if ledgers == 0 && (self.leaving || self.seen == Seen::Replaced) => StorageNodeState::Left,
            _ if self.leaving => StorageNodeState::Leaving,
            Seen::Answering(Health::Up) => StorageNodeState::Up,
            Seen::Answering(Health::Full) => StorageNodeState::Full,
            Seen::Answering(Health::Failed) => StorageNodeState::Failed,
            Seen::NotAsked | Seen::Silent | Seen::Replaced => StorageNodeState::Down,
        }
    }
}

/// A node as metadata lists it.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub record: NodeRecord,
    pub life: Option<u64>,
    pub leaving: bool,
    /// The revision at which it was given up.
    pub given_up_at: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub record: NodeRecord,
    pub standing: Standing,
    pub damaged: BTreeSet<LedgerId>,
    away_since: Option<Instant>,
    shunned_until: Option<Instant>,
    shun: Backoff,
    turn: u64,
}

impl Node {
    fn candidate(&self, turn: u64) -> Candidate<'_> {
        let NodeRecord { id, zone, address, .. } = &self.record;
        Candidate { id: *id, zone, address: address.as_deref(), turn }
    }
}

#[derive(Debug)]
pub(crate) struct Roster {
    pub nodes: BTreeMap<NodeId, Node>,
    /// See [`crate::LedgerConfig::nodes_min`].
    pub nodes_min: u8,
    /// The revision at which a node was last given up, or 0.
    pub last_given_up_at: u64,
    repair_delay: Duration,
    turn: u64,
}

impl Roster {
    pub fn new(repair_delay: Duration) -> Self {
        Self {
            nodes: BTreeMap::new(),
            nodes_min: u8::MAX,
            last_given_up_at: 0,
            repair_delay,
            turn: u32::MAX.into(),
        }
    }

    /// Takes what metadata says of a node. `chance` keeps brokers from all starting with the same nodes.
    pub fn list(
        &mut self,
        Listing { record, life, leaving, given_up_at }: Listing,
        chance: impl FnOnce() -> u32,
    ) {
        self.last_given_up_at = self.last_given_up_at.max(given_up_at.unwrap_or(0));
        let node = self.nodes.entry(record.id).or_insert_with(|| Node {
            record: record.clone(),
            standing: Standing { seen: Seen::NotAsked, life, ..Standing::UNLISTED },
            damaged: BTreeSet::new(),
            away_since: None,
            shunned_until: None,
            shun: SHUN,
            turn: chance().into(),
        });
        if life.is_some() && life != node.standing.life {
            (node.standing.life, node.standing.shunned, node.shunned_until) = (life, false, None);
        }
        (node.record, node.standing.leaving) = (record, leaving);
        node.standing.given_up = given_up_at.is_some();
    }

    /// Takes a node's answer to a request for its status.
    pub fn probed(&mut self, id: NodeId, answer: Result<Status, StorageError>, now: Instant) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let standing = &mut node.standing;
        node.damaged.clear();
        standing.seen = match answer {
            Ok(status) => {
                node.damaged.extend(status.damaged);
                Seen::Answering(status.health)
            }
            Err(StorageError::WrongNode { .. }) => Seen::Replaced,
            Err(_) if standing.seen == Seen::Replaced => Seen::Replaced,
            Err(_) => Seen::Silent,
        };
        node.away_since = (!standing.takes(LedgerClass::State)).then(|| node.away_since.unwrap_or(now));
        standing.lost = standing.seen == Seen::Replaced
            || node.away_since.is_some_and(|since| now - since >= self.repair_delay);
        standing.shunned = node.shunned_until.is_some_and(|until| now < until);
    }

    /// Takes what a refused append says of a node, ahead of its next status.
    pub fn refused(&mut self, id: NodeId, error: &StorageError) {
        let seen = match error {
            StorageError::Full => Seen::Answering(Health::Full),
            StorageError::Failed(_) => Seen::Answering(Health::Failed),
            StorageError::WrongNode { .. } => Seen::Replaced,
            _ => return,
        };
        self.nodes.entry(id).and_modify(|node| node.standing.seen = seen);
    }

    /// A writer gave up on a node.
    pub fn shun(&mut self, id: NodeId, now: Instant) {
        let Some(node) = self.nodes.get_mut(&id).filter(|node| !node.standing.shunned) else { return };
        if node.shunned_until.is_none_or(|until| now > until + SHUN_MEMORY) {
            node.shun.reset();
        }
        (node.standing.shunned, node.shunned_until) = (true, Some(now + node.shun.step()));
    }

    pub fn standing(&self, id: NodeId) -> Standing {
        self.nodes.get(&id).map_or(Standing::UNLISTED, |node| node.standing)
    }

    /// The node with this id, or every life of this address.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Node> {
        let is_named =
            move |it: &NodeRecord| it.id.to_string() == name || it.address.as_deref() == Some(name);
        self.nodes.values().filter(move |node| is_named(&node.record))
    }

    pub fn is_damaged(&self, id: NodeId, ledger: LedgerId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.damaged.contains(&ledger))
    }

    /// How many nodes are staying and pass a test. Lives of one address count once.
    pub fn registered(&self, counts: impl Fn(NodeId, Standing) -> bool) -> usize {
        let staying = self.nodes.values().filter(|node| !node.standing.leaving);
        let others = staying.filter(|node| counts(node.record.id, node.standing));
        others.map(|node| &node.record.address).collect::<BTreeSet<_>>().len()
    }

    /// How many nodes have started and were not decommissioned. Giving one up must not stop a region that went on
    /// without it, so that one still counts.
    pub fn started(&self) -> usize {
        let counted = self.nodes.values().filter(|node| !node.standing.leaving || node.standing.given_up);
        counted.map(|node| &node.record.address).collect::<BTreeSet<_>>().len()
    }

    /// The most replicas that the region keeps of a ledger.
    ///
    /// A node counts from when it first registers until an operator removes it, so nodes that are down never make a
    /// region look small. Nor do those that have yet to start, up to the number that it is meant to have.
    pub fn size(&self) -> u8 {
        u8::try_from(self.registered(|_, _| true)).unwrap_or(u8::MAX).max(self.nodes_min)
    }

    /// The record of a new ledger, with as many of the replicas that are asked for as the region can keep.
    pub fn plan(&mut self, wanted: &LedgerSpec) -> Result<Record, LedgerError> {
        let replicas = wanted.replicas.min(self.size());
        let spec = LedgerSpec { replicas, ack_quorum: wanted.ack_quorum.min(replicas), ..wanted.clone() };
        let nodes = self.place(&spec)?;
        let wanted_replicas = (replicas < wanted.replicas).then_some(wanted.replicas);
        Ok(Record { wanted_replicas, ..Record::new(spec, nodes) })
    }

    /// The ensemble of a new ledger.
    pub fn place(&mut self, spec: &LedgerSpec) -> Result<Vec<NodeId>, LedgerError> {
        let (registered, replicas, quorum) = (self.started(), spec.replicas, spec.ack_quorum.into());
        // A node that has both roles takes clients a moment before its storage has registered.
        if registered == 0 {
            return Err(LedgerError::Unavailable("the region has no storage node yet: start one".into()));
        }
        if registered < replicas.into() {
            return Err(LedgerError::TooFewNodes { registered, replicas });
        }
        let mut nodes = Vec::new();
        self.top_up(&mut nodes, spec, &[]);
        if nodes.len() >= quorum {
            return Ok(nodes);
        }
        if self.nodes.values().any(|node| node.standing.seen == Seen::Answering(Health::Full))
            && spec.class == LedgerClass::Data
        {
            return Err(LedgerError::Full);
        }
        Err(LedgerError::Unavailable(format!(
            "a ledger needs {quorum} storage nodes and {} can write: see `geminga cluster status`",
            nodes.len()
        )))
    }

    /// Adds spares until an ensemble has its replicas. Shunned ones serve only to make up the ack quorum.
    pub fn top_up(&mut self, nodes: &mut Vec<NodeId>, spec: &LedgerSpec, avoid: &[NodeId]) {
        let fits = |id, standing: Standing| standing.takes(spec.class) && !avoid.contains(&id);
        let none = &BTreeSet::new();
        self.extend(nodes, spec.replicas, none, |id, it| fits(id, it) && !it.shunned, Standing::is_expected);
        self.extend(nodes, spec.ack_quorum, none, |id, it| fits(id, it) && !it.shunned, |_| false);
        self.extend(nodes, spec.ack_quorum, none, fits, |_| false);
    }

    /// Adds nodes for repair to copy to. Within a zone, one that has part of the ledger comes first.
    pub fn top_up_copies(&mut self, nodes: &mut Vec<NodeId>, record: &Record, avoid: &[NodeId]) {
        let fits = |id, it: Standing| it.takes(LedgerClass::Data) && !it.shunned && !avoid.contains(&id);
        self.extend(nodes, record.spec.replicas, &record.holders, fits, Standing::is_expected);
    }

    /// A member that shares its zone with another, while a zone that has no member could take its place.
    pub fn doubled(&self, members: &[NodeId], class: LedgerClass) -> Option<NodeId> {
        let zone = |id: &NodeId| self.nodes.get(id).map(|node| &node.record.zone);
        let copies_in = |wanted| members.iter().filter(|member| zone(member) == wanted).count();
        let is_spare = |it: Standing| it.takes(class) && !it.shunned && !it.leaving;
        let mut spares = self.nodes.values().filter(|node| is_spare(node.standing));
        spares.find(|spare| copies_in(Some(&spare.record.zone)) == 0)?;
        members.iter().copied().rfind(|member| copies_in(zone(member)) > 1)
    }

    /// Adds nodes that `fits` accepts. A zone whose only nodes are `awaited` keeps its place empty.
    fn extend(
        &mut self,
        nodes: &mut Vec<NodeId>,
        size: u8,
        first: &BTreeSet<NodeId>,
        fits: impl Fn(NodeId, Standing) -> bool,
        awaited: impl Fn(Standing) -> bool,
    ) {
        let turn = |node: &Node| match fits(node.record.id, node.standing) {
            _ if node.standing.leaving => None,
            true => Some(if first.contains(&node.record.id) { 0 } else { node.turn }),
            false => awaited(node.standing).then_some(u64::MAX),
        };
        let members = nodes.iter().filter_map(|id| self.nodes.get(id)).map(|node| node.candidate(node.turn));
        let candidates: Vec<_> =
            self.nodes.values().filter_map(|node| Some(node.candidate(turn(node)?))).collect();
        let count = usize::from(size).saturating_sub(nodes.len());
        let mut chosen = placement::choose(&candidates, members.collect(), count);
        chosen.retain(|id| fits(*id, self.standing(*id)));
        for id in chosen {
            self.turn += 1;
            self.nodes.entry(id).and_modify(|node| node.turn = self.turn);
            nodes.push(id);
        }
    }
}
