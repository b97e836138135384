//! Acks in transactions.
//!
//! Only one transaction can ack a message, so only one of the consumers that were given it can commit what it made of it.
//! Until that transaction ends the message is not sent again. A Shared subscription goes on with the next. The other types
//! keep an order, so they wait: say A acks 0 to 9 in a transaction and dies. If B were sent 10 to 19, its cumulative ack
//! would cover 0 to 9, which it has never seen, and which the abort brings back.

use geminga_log::{OffsetSet, Snapshot};
use geminga_protocol::messaging::Ack;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp};

use super::{ConsumerId, Dispatcher};
use crate::state::CursorChange;

/// The most open transactions with acks on one subscription in one partition.
const TRANSACTIONS_MAX: usize = 4096;

/// How an open transaction has acked. It matters only to attached consumers, and so is not stored.
#[derive(Default)]
pub(super) struct Acking {
    is_cumulative: bool,
    /// The chunks that are staged only since another of their message is. Some clients go on to ack each.
    unnamed_chunks: OffsetSet,
}

impl Dispatcher {
    /// Takes an ack that counts only if its transaction commits. It takes all of its messages or none.
    pub fn stage_ack(
        &mut self,
        id: ConsumerId,
        transaction: TransactionId,
        ack: Ack,
        log: &Snapshot,
        now: Timestamp,
    ) -> Result<()> {
        let mut offsets = self.covered_by(id, ack.clone(), log)?;
        let named: OffsetSet = match &ack {
            Ack::Individual(ranges) => ranges.iter().cloned().collect(),
            Ack::Cumulative(_) if !self.is_active(id) => {
                return Err(conflict("another consumer has taken the partition over".into()));
            }
            Ack::Cumulative(last) => (*last..last + 1).into(),
        };
        offsets |= &named;
        let covered = offsets.clone();
        self.chunks.widen(&mut offsets);
        self.cursor.remove_done(&mut offsets);
        self.check_conflicts(id, transaction, &named, &offsets)?;

        let mut other_chunks = offsets.clone();
        other_chunks -= &covered;
        other_chunks -= self.cursor.undecided().all();
        let acking = self.acking.entry(transaction).or_default();
        acking.is_cumulative |= matches!(ack, Ack::Cumulative(_));
        acking.unnamed_chunks -= &named;
        acking.unnamed_chunks |= &other_chunks;
        self.consumers.all.entry(id).and_modify(|consumer| consumer.worked_on(&offsets, now));
        self.record(CursorChange::Staged(transaction, offsets));
        Ok(())
    }

    /// `named` are the offsets that an ack names, and `open` all that it covers and that are not done.
    fn check_conflicts(
        &self,
        id: ConsumerId,
        transaction: TransactionId,
        named: &OffsetSet,
        open: &OffsetSet,
    ) -> Result<()> {
        let mut done = named.clone();
        done -= open;
        if let Some(offset) = done.first() {
            return Err(conflict(format!("the message at offset {offset} is acked already")));
        }
        let undecided = self.cursor.undecided();
        let mut taken = open & undecided.all();
        match undecided.by_transaction().get(&transaction) {
            Some(own) => {
                let is_no_repeat = self.consumer(id)?.conventions.sends_transactions_acks_once;
                let mut again = named & own;
                if let Some(acking) = self.acking.get(&transaction) {
                    again -= &acking.unnamed_chunks;
                }
                if let Some(offset) = again.first().filter(|_| is_no_repeat) {
                    return Err(conflict(format!("it has acked the message at offset {offset} before")));
                }
                taken -= own;
            }
            None if undecided.by_transaction().len() >= TRANSACTIONS_MAX => {
                let message = format!("{TRANSACTIONS_MAX} open transactions have acks on the subscription");
                return Err(Error::new(ErrorCode::QUOTA_EXCEEDED, message));
            }
            None => {}
        }
        match taken.first() {
            Some(offset) => Err(conflict(format!("another one has acked the message at offset {offset}"))),
            None => Ok(()),
        }
    }

    /// Applies a transaction's acks, or has their messages sent again. It may be repeated.
    ///
    /// A consumer that has acked cumulatively keeps them until it asks, since it must first drop what it has prefetched.
    pub fn end_transaction(&mut self, transaction: TransactionId, outcome: Outcome) {
        let was_cumulative = self.acking.remove(&transaction).is_some_and(|acking| acking.is_cumulative);
        let Some(offsets) = self.cursor.undecided().by_transaction().get(&transaction).cloned() else {
            return;
        };
        match outcome {
            Outcome::Commit => self.finish(offsets, None, CursorChange::Acked),
            Outcome::Abort => {
                self.wake(&offsets);
                let holders = self.consumers.all.keys().copied().filter(|_| !was_cumulative);
                for id in Vec::from_iter(holders) {
                    self.take_back(id, offsets.clone(), true, None);
                }
            }
        }
        self.record(CursorChange::Unstaged(transaction));
        self.keys.note_decision();
    }

    pub(super) fn is_undecided(&self, offset: Offset) -> bool {
        self.cursor.undecided().all().contains(offset)
    }

    /// Takes what has to wait for a transaction out of some offsets that are about to be sent in turn.
    pub(super) fn withhold_undecided(&mut self, offsets: &mut OffsetSet) {
        let mut withheld = &*offsets & self.cursor.undecided().all();
        let Some(first) = withheld.first() else { return };
        if self.consumers.active.is_some() {
            withheld = offsets.ranges_in(first..Offset::MAX).collect();
            self.replay |= &withheld;
        }
        *offsets -= &withheld;
    }
}

fn conflict(why: String) -> Error {
    Error::new(ErrorCode::CONFLICT, format!("the transaction cannot ack this, and has to abort: {why}"))
}
