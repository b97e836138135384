//! A partition's durable state, and the changes that its state ledger holds.

mod cursor;
mod durable;
pub mod format;
mod group;
mod progress;
mod replicated_acks;
mod shared_log;
mod staged;
mod subscriptions;
#[cfg(test)]
mod tests;
mod undecided;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use geminga_catalog::SubscriptionKind;
use geminga_log::compaction::ReaderKey;
use geminga_log::{Checkpoint, Snapshot};
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{ClientName, Offset, SubscriptionName};

pub use self::cursor::{Cursor, CursorChange};
pub use self::durable::{Durable, Replay};
pub use self::group::{GroupChange, GroupState, Reached, commit_at, not_below, within};
pub use self::progress::Progress;
pub use self::replicated_acks::{AckChange, AckUpdate, Cause, Generation, ReplicatedAcks};
pub use self::shared_log::{Cut, Repair, SharedLog};
pub use self::staged::{Staged, StagedCommit};
pub use self::subscriptions::Subscriptions;
pub use self::undecided::UndecidedAcks;

/// The id of a subscription's registration. One that is deleted and made again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriptionId(pub u64);

/// What cannot be rebuilt from the partition's entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub subscriptions: Subscriptions,
    pub remotes: BTreeMap<String, Progress>,
    pub epoch: Epoch,
    /// By name, because acks may come before their subscription, and a tombstone outlives it. In boxes, as those are.
    pub replicated_acks: BTreeMap<SubscriptionName, Box<ReplicatedAcks>>,
    /// Former remote regions. One that returns still has its messages, and lacks the acks made meanwhile.
    pub absent: BTreeSet<String>,
    /// What coordinators keep in an internal partition, by key.
    pub values: BTreeMap<String, Bytes>,
    pub staged: Staged,
    /// These two are for a namespace that has a home.
    pub shared: Option<Box<SharedLog>>,
    pub repair: Option<Repair>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SubscriptionState {
    pub name: SubscriptionName,
    pub replicated: bool,
    pub cursor: Cursor,
    /// What makes it a consumer group.
    pub group: Option<GroupState>,
    /// A share group has a cursor and an actor like any subscription, and keeps no message.
    pub is_share_group: bool,
}

/// Where a subscription stands in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub name: SubscriptionName,
    /// Its first unacked offset.
    pub floor: Offset,
    /// How many messages are unacked.
    pub backlog: u64,
}

impl SubscriptionState {
    pub fn kind(&self) -> SubscriptionKind {
        SubscriptionKind::of(self.group.is_some(), self.is_share_group)
    }

    /// Where it stands, unless it is a group with no position. A group has yet to read all that follows that.
    pub fn standing(&self, log: &Snapshot) -> Option<Standing> {
        let name = self.name.clone();
        let Some(group) = &self.group else {
            let floor = self.cursor.next_open(log.start());
            return Some(Standing { name, floor, backlog: self.cursor.messages_left(log.start(), log) });
        };
        // It reads a compacted view too, which reaches back before the log.
        let earliest = log.earliest();
        let floor = within(&group.position(&self.cursor, earliest)?, log.end()).max(earliest);
        Some(Standing {
            name,
            floor,
            backlog: log.end() - floor - log.transactions.hidden_in(floor..log.end()).len(),
        })
    }
}

/// The newest grant of access to producers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub number: u64,
    pub grant: Grant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grant {
    /// To shared producers.
    #[default]
    Shared,
    /// To an exclusive producer that is attached.
    Held,
    /// To an exclusive producer that has left, and may return while nobody else has come.
    Left,
}

/// One step in the state ledger. [`mod@format`] says how it is stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Replaces everything. Every state ledger starts with one, followed by a checkpoint.
    Snapshot(Box<State>),
    /// What the entries up to some offset amount to, so that loading need not read them.
    Checkpoint(Box<Checkpoint>),
    Subscribed(SubscriptionId, SubscriptionState),
    Unsubscribed(SubscriptionId),
    Cursor(SubscriptionId, CursorChange),
    /// A remote region's progress, or `None` for one that is no longer wanted.
    Remote(String, Option<Progress>),
    Epoch(Epoch),
    /// This producer name will not send again, so its mark can go.
    ProducerRetired(ClientName),
    /// Retention has removed everything below this offset.
    Start(Offset),
    /// A step of a subscription's replicated acks, or `None` to forget them.
    Acks(SubscriptionName, Option<AckChange>),
    Group(SubscriptionId, GroupChange),
    /// One of [`geminga_log::Compacted::readers`].
    ReaderBegan(ReaderKey, Offset),
    /// A key's value, or `None` to delete it.
    Value(String, Option<Bytes>),
    Staged(StagedCommit),
    /// A staged commit has taken effect, or never will.
    Unstaged(TransactionId, SubscriptionId, Outcome),
    /// Ends each record that a home writes: [`SharedLog::step`] and [`SharedLog::confirmed_to`].
    Step(u64, Offset),
    Repair(Repair),
}

impl State {
    /// The part of [`Durable::apply`] that does not concern the log.
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Snapshot(state) => self.clone_from(state),
            Change::Subscribed(id, subscription) => self.subscriptions.insert(*id, subscription.clone()),
            Change::Unsubscribed(id) => {
                self.subscriptions.remove(*id);
                self.staged.remove_group(*id);
            }
            Change::Staged(commit) => self.staged.add(commit.clone()),
            Change::Unstaged(transaction, group, outcome) => {
                self.staged.remove(*transaction, *group, *outcome)
            }
            Change::Cursor(id, change) => {
                if let Some(subscription) = self.subscriptions.get_mut(id) {
                    subscription.cursor.apply(change);
                    let known =
                        self.replicated_acks.get_mut(&subscription.name).filter(|_| subscription.replicated);
                    known.into_iter().for_each(|known| known.follow(change, &subscription.cursor));
                }
            }
            Change::Group(id, change) => {
                if let Some(SubscriptionState { name, cursor, group: Some(group), .. }) =
                    self.subscriptions.get_mut(id)
                {
                    group.apply(change, cursor);
                    self.replicated_acks
                        .get_mut(name)
                        .into_iter()
                        .for_each(|known| known.follow_group(change));
                }
            }
            Change::Remote(name, Some(progress)) => {
                self.absent.remove(name);
                self.remotes.insert(name.clone(), progress.clone());
            }
            Change::Remote(name, None) => {
                self.remotes.remove(name);
                self.absent.insert(name.clone());
            }
            Change::Epoch(epoch) => self.epoch = *epoch,
            Change::Step(step, confirmed_to) => {
                if let Some(shared) = &mut self.shared {
                    shared.step = *step;
                    shared.confirmed_to = *confirmed_to;
                }
            }
            Change::Repair(repair) => self.repair = Some(repair.clone()),
            Change::Acks(name, Some(change)) => {
                self.replicated_acks.entry(name.clone()).or_default().apply(change)
            }
            Change::Acks(name, None) => drop(self.replicated_acks.remove(name)),
            Change::Value(key, Some(value)) => drop(self.values.insert(key.clone(), value.clone())),
            Change::Value(key, None) => drop(self.values.remove(key)),
            Change::Start(_)
            | Change::Checkpoint(_)
            | Change::ProducerRetired(_)
            | Change::ReaderBegan(..) => {}
        }
    }

    /// Acks that come one at a time leave a bit for each message until they are turned into runs.
    pub fn shrink(&mut self) {
        for known in self.replicated_acks.values_mut() {
            known.untranslated.shrink();
            known.acked.shrink();
            known.waiting.shrink();
        }
    }

    /// A subscription's name and its acks as ids, if it is replicated.
    pub fn replicated(&self, id: SubscriptionId) -> Option<(&SubscriptionName, &ReplicatedAcks)> {
        let subscription = self.subscriptions.get(&id).filter(|subscription| subscription.replicated)?;
        self.replicated_acks.get_key_value(&subscription.name).map(|(name, acks)| (name, &**acks))
    }

    pub fn has_had_remotes(&self) -> bool {
        !self.remotes.is_empty() || !self.absent.is_empty()
    }

    /// The lowest offset that some subscription has not finished.
    pub fn lowest_floor(&self) -> Option<Offset> {
        self.holding().map(|subscription| subscription.cursor.floor()).min()
    }

    /// The subscriptions that keep what they have not finished. A group does not.
    pub fn holding(&self) -> impl Iterator<Item = &SubscriptionState> {
        self.subscriptions.values().map(Box::as_ref).filter(|subscription| !subscription.kind().is_group())
    }

    pub fn named(&self, name: &SubscriptionName) -> Option<(SubscriptionId, &SubscriptionState)> {
        self.subscriptions.named(name).next()
    }

    pub fn is_group(&self, id: SubscriptionId) -> bool {
        self.subscriptions.get(&id).is_some_and(|subscription| subscription.group.is_some())
    }
}
