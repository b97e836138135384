//! The transaction coordinator: the actor that drives an internal partition's [`Transactions`], and its handle.
//!
//! A transaction changes in memory first. Its caller is answered, and its partitions are told, only once that is stored.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use geminga_catalog::INTERNAL_PARTITIONS;
use geminga_coordinator::transactions::{
    Call, Ending, ProducerInfo, Refusal, Reply as Answer, Transactions, Turn,
};
use geminga_protocol::transaction::{Stage, TransactionId};
use geminga_protocol::{ClientName, Result, Timestamp};
use geminga_runtime::{Actor, Address, Cx, Failure, Reply};
use tokio::time::timeout;

use super::Store;
use super::store::{Tally, in_time};
use super::telling::tell;
use crate::PartitionHandle;
use crate::alarm::Alarm;
use crate::users::Use;

/// How long the answer to a decision waits for the partitions. It nearly always gets them, so that whoever has
/// committed can read what it wrote.
const ENDING_WAIT: Duration = Duration::from_secs(1);
/// How long changes wait that no answer depends on.
const WRITE_DELAY: Duration = Duration::from_secs(1);

type Verdict = Result<Answer, Refusal>;

pub(crate) enum TransactionsMsg {
    Call(Call, Reply<Verdict>),
    /// Answered once a transaction is not ending.
    AwaitEnded(TransactionId, Reply<()>),
    Producers(Option<ClientName>, Reply<Vec<ProducerInfo>>),
    OldestOpen(Reply<Option<Timestamp>>),

    Read(Result<Vec<(String, Bytes)>>),
    Written(Result<()>),
    Told {
        id: TransactionId,
        has_missed_a_topic: bool,
    },
    Deadline,
    WriteDue,
}

/// One life of the actor. Once that has ended, every call fails as if the partition had moved.
pub(crate) struct TransactionCoordinator {
    address: Address<TransactionsMsg>,
    partition: PartitionHandle,
}

impl TransactionCoordinator {
    pub(super) fn new(address: Address<TransactionsMsg>, partition: PartitionHandle) -> Self {
        Self { address, partition }
    }

    /// It waits for as long as the caller's last transaction is ending.
    pub async fn call(&self, call: Call) -> Result<Answer> {
        let answer = loop {
            match self
                .address
                .ask(|reply| TransactionsMsg::Call(call.clone(), reply))
                .await
                .ok_or_else(crate::moved)?
            {
                Ok(answer) => break answer,
                Err(Refusal::Ending(id)) => self.ended(id).await,
                // One that has been replaced, and has not noticed, would refuse what its successor has allowed.
                Err(Refusal::Failed(error)) => return self.partition.confirm_owner().await.and(Err(error)),
            }
        };
        match answer {
            Answer::Decided { ending: Some(id), .. } => drop(timeout(ENDING_WAIT, self.ended(id)).await),
            // These may have changed nothing, and so have not shown that it is still the coordinator.
            Answer::Decided { ending: None, .. } | Answer::Outcome(Some(_)) => {
                self.partition.confirm_owner().await?
            }
            Answer::Open(_) if !self.partition.0.shared.services.cluster.is_in_touch() => {
                self.partition.confirm_owner().await?;
            }
            _ => {}
        }
        Ok(answer)
    }

    async fn ended(&self, id: TransactionId) {
        self.address.ask(|reply| TransactionsMsg::AwaitEnded(id, reply)).await;
    }

    pub async fn oldest_open(&self) -> Option<Timestamp> {
        self.address.ask(TransactionsMsg::OldestOpen).await.flatten()
    }

    pub async fn producers(&self, only: Option<ClientName>) -> Result<Vec<ProducerInfo>> {
        self.address.ask(|reply| TransactionsMsg::Producers(only, reply)).await.ok_or_else(crate::moved)
    }
}

/// What happens once a write is durable.
#[derive(Default)]
struct Aftermath {
    answers: Vec<(Reply<Verdict>, Verdict)>,
    endings: Vec<Ending>,
}

pub(super) struct TransactionsActor {
    store: Store,
    /// It is `None` until the store has been read.
    transactions: Option<Transactions>,
    /// The requests that have come before that, which their connections and the read's time-out bound.
    early: Vec<TransactionsMsg>,
    /// There is one write at a time, with all that changed during the last.
    writing: Option<Aftermath>,
    next: Aftermath,
    is_write_due: bool,
    awaiting_end: BTreeMap<TransactionId, Vec<Reply<()>>>,
    deadline: Alarm,
    write_delay: Alarm,
    tally: Tally,
    hold: Option<Use>,
}

impl TransactionsActor {
    /// Unlike a group's members, transactions outlast a recovery. One that was decided would otherwise be torn.
    pub fn start(store: Store, cx: &mut Cx<Self>) -> Self {
        cx.run(in_time(store.read()).map(TransactionsMsg::Read));
        Self {
            transactions: None,
            early: Vec::new(),
            writing: None,
            next: Aftermath::default(),
            is_write_due: false,
            awaiting_end: BTreeMap::new(),
            deadline: Alarm::default(),
            write_delay: Alarm::default(),
            tally: Tally::of_transactions(&store),
            hold: Some(store.hold()),
            store,
        }
    }

    fn carry_out(&self, Aftermath { answers, endings }: Aftermath, cx: &mut Cx<Self>) {
        for (reply, answer) in answers {
            drop(reply.send(answer));
        }
        for ending in endings {
            let id = ending.id;
            let told = tell(self.store.shared().clone(), ending);
            cx.run(told.map(move |has_missed_a_topic| TransactionsMsg::Told { id, has_missed_a_topic }));
        }
    }
}

impl Actor for TransactionsActor {
    type Msg = TransactionsMsg;
    const KIND: &'static str = "transactions";

    fn handle(&mut self, message: TransactionsMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        let shared = self.store.shared().clone();
        let time = &shared.services.env.clock.time();
        let Some(transactions) = &mut self.transactions else {
            let TransactionsMsg::Read(values) = message else {
                self.early.push(message);
                return Ok(());
            };
            self.transactions = Some(Transactions::restore(values?, time)?);
            cx.settle_soon();
            return std::mem::take(&mut self.early)
                .into_iter()
                .try_for_each(|message| self.handle(message, cx));
        };
        // Transactions get half of the groups' share at most, and one internal partition no more than its part of that.
        let all_max = shared.budget.group_bytes / 2;
        let all = shared.transaction_bytes.load(Ordering::Relaxed);
        let own_room = (all_max / INTERNAL_PARTITIONS as usize).saturating_sub(transactions.bytes());
        let room = self.tally.free().min(own_room).min(all_max.saturating_sub(all));
        let turn = &Turn { time, rng: &shared.services.env.rng, index: self.store.index(), room };
        match message {
            TransactionsMsg::Call(call, reply) => {
                let may_add = matches!(call, Call::Lease { .. } | Call::Begin { .. });
                let answer = transactions.call(call, turn);
                // Idle ids go faster than new ones come, which leaves room for the broker's other namespaces.
                if may_add && all > all_max / 4 * 3 {
                    transactions.forget_idlest(time).and_then(|_| transactions.forget_idlest(time));
                }
                let aftermath = self.writing.as_mut().filter(|_| !transactions.is_write_due());
                push_bounded(
                    &mut aftermath.unwrap_or(&mut self.next).answers,
                    (reply, answer),
                    |(reply, _)| reply.is_closed(),
                );
            }
            TransactionsMsg::AwaitEnded(id, reply) => match transactions.stage_of(id) {
                Some(Stage::Ending(_)) => {
                    push_bounded(self.awaiting_end.entry(id).or_default(), reply, Reply::is_closed)
                }
                _ => _ = reply.send(()),
            },
            TransactionsMsg::Producers(only, reply) => drop(reply.send(transactions.producers(only))),
            TransactionsMsg::OldestOpen(reply) => _ = reply.send(transactions.oldest_open()),
            TransactionsMsg::Read(_) => unreachable!("the store is read once"),
            TransactionsMsg::Written(written) => {
                written?;
                let aftermath = self.writing.take().expect("a write is under way");
                self.carry_out(aftermath, cx);
            }
            TransactionsMsg::Told { id, has_missed_a_topic } => {
                if has_missed_a_topic {
                    transactions.miss(id, turn);
                }
                transactions.finish(id, turn);
                for waiter in self.awaiting_end.remove(&id).unwrap_or_default() {
                    let _ = waiter.send(());
                }
            }
            TransactionsMsg::Deadline => {
                self.deadline.rang();
                transactions.tick(turn);
            }
            TransactionsMsg::WriteDue => {
                self.write_delay.rang();
                self.is_write_due = true;
            }
        }
        self.tally.set(self.transactions.as_ref().map_or(0, Transactions::bytes));
        cx.settle_soon();
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx<Self>) {
        let Some(transactions) = &mut self.transactions else { return };
        let now = self.store.shared().services.env.clock.steady();
        let mut ready = Aftermath::default();
        if self.writing.is_none() {
            self.next.endings = transactions.take_endings();
            let is_due = std::mem::take(&mut self.is_write_due) || transactions.is_write_due();
            if is_due && transactions.has_changes() {
                cx.run(self.store.write(transactions.take_changes()).map(TransactionsMsg::Written));
                self.writing = Some(std::mem::take(&mut self.next));
            } else {
                ready = std::mem::take(&mut self.next);
            }
        }
        self.deadline.set(transactions.next_deadline(), now, TransactionsMsg::Deadline, cx);
        let write_at = transactions.has_changes().then(|| now + WRITE_DELAY);
        self.write_delay.set(write_at, now, TransactionsMsg::WriteDue, cx);
        if transactions.is_busy() || transactions.has_changes() || self.writing.is_some() {
            self.hold.get_or_insert_with(|| self.store.hold());
        } else {
            self.hold = None;
        }
        self.carry_out(ready, cx);
    }
}

/// While storage does not answer, callers give up and come again, so those that have gone are dropped.
fn push_bounded<T>(waiters: &mut Vec<T>, waiter: T, has_gone: impl Fn(&T) -> bool) {
    if waiters.len() == waiters.capacity() {
        waiters.retain(|waiter| !has_gone(waiter));
    }
    waiters.push(waiter);
}
