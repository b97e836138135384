//! A partition's durable state, and the changes that its state ledger holds.

mod claims;
mod cursor;
pub(crate) mod format;
mod group;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{ClientName, Offset, SubscriptionName};

pub use claims::{Claim, Generation};
pub(crate) use claims::{ClaimChange, Claimed};
pub(crate) use cursor::{Cursor, CursorChange};
pub(crate) use group::{GroupChange, GroupState, within};

use crate::Progress;
use crate::log::{Checkpoint, Index};
use crate::observe::backlog::Standing;

/// One life of a subscription: the id of its registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubscriptionId(pub u64);

/// What cannot be rebuilt from the partition's entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub subscriptions: BTreeMap<SubscriptionId, SubscriptionState>,
    pub followers: BTreeMap<String, Progress>,
    pub epoch: Epoch,
    /// By name, because a claim may come before its subscription, and a tombstone outlives it.
    pub claims: BTreeMap<SubscriptionName, Claimed>,
    /// Former followers. One that returns still has its messages, and lacks the acks made meanwhile.
    pub absent: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SubscriptionState {
    pub name: SubscriptionName,
    pub replicated: bool,
    pub cursor: Cursor,
    /// What makes it a consumer group.
    pub group: Option<GroupState>,
}

impl SubscriptionState {
    /// Where it stands, unless it is a group with no position. A group has yet to read all that follows that.
    pub fn standing(&self, index: &Index) -> Option<Standing> {
        let (name, log) = (self.name.clone(), index.marks.start..index.marks.end);
        let Some(group) = &self.group else {
            return Some((name, self.cursor.next_open(log.start), self.cursor.backlog(log)));
        };
        // It reads a compacted view too, which reaches back before the log.
        let earliest = index.earliest();
        let floor = within(&group.position(&self.cursor, earliest)?, log.end).max(earliest);
        Some((name, floor, log.end - floor))
    }
}

/// The newest grant of access to producers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub number: u64,
    pub grant: Grant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Grant {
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
pub(crate) enum Change {
    /// Replaces everything. Every state ledger starts with one, followed by a checkpoint.
    Snapshot(Box<State>),
    /// What the entries up to some offset amount to, so that loading need not read them.
    Checkpoint(Box<Checkpoint>),
    Subscribed(SubscriptionId, SubscriptionState),
    Unsubscribed(SubscriptionId),
    Cursor(SubscriptionId, CursorChange),
    /// A follower's progress, or `None` for one that is no longer wanted.
    Follower(String, Option<Progress>),
    Epoch(Epoch),
    /// This producer name will not send again, so its mark can go.
    ProducerRetired(ClientName),
    /// Retention has removed everything below this offset.
    Start(Offset),
    /// A step of the claims on a subscription, or `None` to forget them.
    Claims(SubscriptionName, Option<ClaimChange>),
    Group(SubscriptionId, GroupChange),
}

impl State {
    /// Applies a change. Those that concern the log are the log's to apply.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Snapshot(state) => self.clone_from(state),
            Change::Subscribed(id, subscription) => {
                drop(self.subscriptions.insert(*id, subscription.clone()))
            }
            Change::Unsubscribed(id) => drop(self.subscriptions.remove(id)),
            Change::Cursor(id, change) => {
                if let Some(subscription) = self.subscriptions.get_mut(id) {
                    subscription.cursor.apply(change);
                    let known = self.claims.get_mut(&subscription.name).filter(|_| subscription.replicated);
                    known.into_iter().for_each(|known| known.follow(change, &subscription.cursor));
                }
            }
            Change::Group(id, change) => {
                if let Some(SubscriptionState { name, cursor, group: Some(group), .. }) =
                    self.subscriptions.get_mut(id)
                {
                    group.apply(change, cursor);
                    self.claims.get_mut(name).into_iter().for_each(|known| known.follow_group(change));
                }
            }
            Change::Follower(name, Some(progress)) => {
                self.absent.remove(name);
                self.followers.insert(name.clone(), progress.clone());
            }
            Change::Follower(name, None) => {
                self.followers.remove(name);
                self.absent.insert(name.clone());
            }
            Change::Epoch(epoch) => self.epoch = *epoch,
            Change::Claims(name, Some(change)) => self.claims.entry(name.clone()).or_default().apply(change),
            Change::Claims(name, None) => drop(self.claims.remove(name)),
            Change::Start(start) => {
                self.claims.values_mut().for_each(|known| _ = known.unclaimed.remove_range(0..*start))
            }
            Change::Checkpoint(_) | Change::ProducerRetired(_) => {}
        }
    }

    /// Acks that come one at a time leave a bit for each message until they are turned into runs.
    pub fn shrink(&mut self) {
        for known in self.claims.values_mut() {
            known.unclaimed.shrink();
            known.acked.shrink();
            known.waiting.shrink();
        }
    }

    /// A subscription's name and the claims on it, if it is replicated.
    pub fn claimed(&self, id: SubscriptionId) -> Option<(&SubscriptionName, &Claimed)> {
        let subscription = self.subscriptions.get(&id).filter(|subscription| subscription.replicated)?;
        self.claims.get_key_value(&subscription.name)
    }

    pub fn was_ever_followed(&self) -> bool {
        !self.followers.is_empty() || !self.absent.is_empty()
    }

    /// The lowest offset that some subscription has not finished.
    pub fn lowest_floor(&self) -> Option<Offset> {
        self.holding().map(|subscription| subscription.cursor.floor()).min()
    }

    /// The subscriptions that keep what they have not finished. A group does not.
    pub fn holding(&self) -> impl Iterator<Item = &SubscriptionState> {
        self.subscriptions.values().filter(|subscription| subscription.group.is_none())
    }

    pub fn named(&self, name: &SubscriptionName) -> Option<(SubscriptionId, &SubscriptionState)> {
        self.subscriptions.iter().find(|(_, state)| state.name == *name).map(|(id, state)| (*id, state))
    }

    pub fn is_group(&self, id: SubscriptionId) -> bool {
        self.subscriptions.get(&id).is_some_and(|subscription| subscription.group.is_some())
    }
}
