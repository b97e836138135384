//! A partition's part in transactions: it takes their messages, commits and acks, and then their outcomes.
//!
//! A writer first has the coordinator name its open transaction, and may be slow to use that name. So the partition
//! remembers which transactions have ended lately, and refuses what comes late. Should something still slip in, the
//! partition asks the coordinator about whatever stays open, so no transaction can hang.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use geminga_entry::Envelope;
use geminga_protocol::admin::Commit;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, ErrorCode, Result, SubscriptionName, Timestamp};

use super::acks::Outboxes;
use super::context::Context;
use super::holds::{Holder, Holds};
use super::{Committed, Job, Rewind, SubscriptionEffect, groups, subscriptions};
use crate::state::{Change, CursorChange, StagedCommit, SubscriptionId};

/// It is far longer than a writer waits for the coordinator.
const ENDED_MEMORY: Duration = Duration::from_secs(60);
const CHECK_EVERY_UPKEEPS: u64 = 10;
const STAGED_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Transactions {
    ended: BTreeMap<TransactionId, Outcome>,
    /// The same, each with when it ended.
    endings: VecDeque<(Timestamp, TransactionId)>,
    /// Those that were open at the last check.
    seen_open: BTreeSet<TransactionId>,
}

impl Transactions {
    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        let first_open = cx.log().transactions.first_open();
        if let Some(first) = first_open {
            holds.keep_from(Holder::Transaction, first);
        }
        let is_waiting = first_open.is_some() || with_staged(cx).next().is_some();
        holds.keep_loaded_if(Holder::Transaction, is_waiting || !cx.index().arrivals.is_empty());
    }

    /// Fails if a batch's transaction cannot write here, or if it is outside one that its producer has open here.
    pub fn admit_batch(&self, envelope: &Envelope, cx: &Context) -> Result<()> {
        if let Some(id) = envelope.written_in() {
            return self.admit(id, cx);
        }
        let Some(batch) = envelope.kafka_sequence else { return Ok(()) };
        match cx
            .log()
            .transactions
            .open()
            .iter()
            .find(|(_, open)| open.kafka_producer == Some(batch.producer))
        {
            Some((id, _)) => Err(Error::new(
                ErrorCode::NOT_OPEN,
                format!("its producer has transaction {id} open, and it is not in that"),
            )),
            None => Ok(()),
        }
    }

    fn admit(&self, id: TransactionId, cx: &Context) -> Result<()> {
        if !cx.is_persistent() {
            return Err(Error::invalid("a non-persistent topic takes no part in transactions"));
        }
        if self.ended.contains_key(&id) {
            return Err(Error::new(ErrorCode::NOT_OPEN, format!("transaction {id} has ended")));
        }
        Ok(())
    }

    /// Keeps a group's commit until its transaction ends.
    pub fn stage(
        &self,
        transaction: TransactionId,
        name: &SubscriptionName,
        commit: Commit,
        is_from_outside: bool,
        cx: &mut Context,
    ) -> Result<Committed> {
        self.admit(transaction, cx)?;
        let Some(group) = group_named(name, cx) else { return Ok(Committed::Unregistered) };
        if cx.state().staged.len() >= STAGED_MAX {
            return Err(Error::unavailable(format!(
                "{STAGED_MAX} open transactions have a commit in the partition"
            )));
        }
        cx.record(Change::Staged(StagedCommit { transaction, group, commit, is_from_outside }));
        Ok(Committed::Durable)
    }

    /// Takes in that a subscription has staged acks. It may have done so just after it was told of their transaction's end.
    pub fn note_staged_acks(&self, id: TransactionId, outboxes: &mut Outboxes, cx: &mut Context) {
        if let Some(outcome) = self.ended.get(&id) {
            settle_acks(id, *outcome, outboxes, cx);
        }
    }

    /// Lets nothing more of a transaction in, and settles its acks and commits. It stops at one that moves its group back.
    pub fn end(
        &mut self,
        id: TransactionId,
        outcome: Outcome,
        outboxes: &mut Outboxes,
        cx: &mut Context,
    ) -> Option<Rewind> {
        if self.ended.insert(id, outcome).is_none() {
            self.endings.push_back((cx.time.steady(), id));
        }
        settle_acks(id, outcome, outboxes, cx);
        let own = Vec::from_iter(cx.state().staged.iter().filter(|staged| staged.transaction == id).cloned());
        for StagedCommit { group, commit, is_from_outside, .. } in own {
            if outcome == Outcome::Commit {
                let name = cx.state().subscriptions[&group].name.clone();
                if let Committed::Resets(group, from) =
                    groups::commit(&name, commit.clone(), is_from_outside, outboxes, cx)
                {
                    return Some(Rewind { group, from, commit, is_by_member: !is_from_outside });
                }
            }
            cx.record(Change::Unstaged(id, group, outcome));
        }
        None
    }

    pub fn upkeep(&mut self, upkeeps: u64, cx: &mut Context) {
        let now = cx.time.steady();
        while let Some((_, id)) = self.endings.pop_front_if(|(ended, _)| now.since(*ended) >= ENDED_MEMORY) {
            self.ended.remove(&id);
        }
        if !upkeeps.is_multiple_of(CHECK_EVERY_UPKEEPS) {
            return;
        }
        if !cx.index().arrivals.is_empty() {
            let time = cx.time.clone();
            cx.index_mut().arrivals.forget_old(&time);
            cx.start(Job::CheckArrivals);
        }
        let open: BTreeSet<_> = cx.log().transactions.open().keys().copied().chain(with_staged(cx)).collect();
        let lingering = Vec::from_iter(open.intersection(&self.seen_open).copied());
        self.seen_open = open;
        if !lingering.is_empty() {
            cx.start(Job::CheckTransactions(lingering));
        }
    }
}

/// The transactions that have a commit or acks here.
fn with_staged(cx: &Context) -> impl Iterator<Item = TransactionId> {
    let cursors = cx.state().subscriptions.values().map(|subscription| &subscription.cursor);
    let with_acks = cursors.flat_map(|cursor| cursor.undecided().by_transaction().keys().copied());
    cx.state().staged.iter().map(|staged| staged.transaction).chain(with_acks)
}

/// The partition's copies of the cursors change at once, so that the end is durable without a word from their actors.
/// Those then make the same change to their own, and a repeat changes nothing.
fn settle_acks(transaction: TransactionId, outcome: Outcome, outboxes: &mut Outboxes, cx: &mut Context) {
    let staged = cx.state().subscriptions.iter().filter_map(|(id, subscription)| {
        Some((*id, subscription.cursor.undecided().by_transaction().get(&transaction)?.clone()))
    });
    for (id, offsets) in Vec::from_iter(staged) {
        if outcome == Outcome::Commit {
            subscriptions::change_cursor(id, CursorChange::Acked(offsets), outboxes, cx);
        }
        subscriptions::change_cursor(id, CursorChange::Unstaged(transaction), outboxes, cx);
        cx.tell_subscriptions(SubscriptionEffect::EndTransaction(id, transaction, outcome));
    }
}

fn group_named(name: &SubscriptionName, cx: &Context) -> Option<SubscriptionId> {
    cx.state().named(name).filter(|(_, subscription)| subscription.group.is_some()).map(|(id, _)| id)
}

fn staged_for(name: &SubscriptionName, cx: &Context) -> Vec<(TransactionId, SubscriptionId)> {
    let group = group_named(name, cx);
    let of_group = cx.state().staged.iter().filter(|staged| Some(staged.group) == group);
    of_group.map(|staged| (staged.transaction, staged.group)).collect()
}

/// Fails if an open transaction may yet move a group.
pub(super) fn check_decided(name: &SubscriptionName, cx: &Context) -> Result<()> {
    match staged_for(name, cx).first() {
        Some((id, _)) => {
            Err(Error::new(ErrorCode::UNDECIDED, format!("transaction {id} has a commit of group {name}")))
        }
        None => Ok(()),
    }
}

/// Drops a group's staged commits, since a later one has come outside any transaction.
pub(super) fn overtake(name: &SubscriptionName, cx: &mut Context) {
    for (transaction, group) in staged_for(name, cx) {
        cx.record(Change::Unstaged(transaction, group, Outcome::Abort));
    }
}
