//! The callers that wait for a partition's core, each behind a token.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_log::{Arrival, KafkaProducerState};
use geminga_messaging::partition::home::{Meeting, Record};
use geminga_messaging::partition::{
    Answer, Committed, MemberStarted, Outline, Published, Rewind, TakenAcks, Token,
};
use geminga_messaging::state::Generation;
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::{ProducerOpened, Receipt};
use geminga_protocol::{Result, SubscriptionName};
use geminga_runtime::{Address, Credit, Reply};
use slab::Slab;

use super::subscriptions::{Attachable, SubscriptionActors};
use crate::PartitionHandle;
use crate::subscription::{SubscriptionMsg, Waiter};

/// Where an answer goes, and the credit that is held until then.
pub(crate) enum Asker {
    /// The reply is gone once the producer has been answered early.
    Producer(Option<Reply<Result<Published>>>, Arc<Credit>),
    Done(Reply<Result<()>>, Credit),
    /// Those who wait for one batch of a subscription's changes.
    Consumers(Vec<Waiter>),
    Compactor(Reply<Result<()>>),
    Handle(Reply<Result<PartitionHandle>>),
    Subscription(Reply<Result<Option<Attachable>>>),
    Outline(Reply<Result<(Outline, Vec<Address<SubscriptionMsg>>)>>),
    Opened(Reply<Result<ProducerOpened>>),
    Committed(Reply<Result<Committed>>),
    Ended(Reply<Result<Option<Rewind>>>),
    Arrivals(Reply<Result<Vec<Arrival>>>),
    Position(Reply<Result<Option<Commit>>>),
    MemberStarted(Reply<Result<MemberStarted>>),
    Values(Reply<Result<Vec<(String, Bytes)>>>),
    Acks(Reply<Result<TakenAcks>>),
    Generations(Reply<Result<BTreeMap<SubscriptionName, Generation>>>),
    KafkaProducers(Reply<Result<BTreeMap<u64, KafkaProducerState>>>),
    Copy(Reply<Result<Box<Record>>>),
    Met(Reply<Result<Meeting>>),
}

impl Asker {
    /// One that waits for [`Answer::Done`], and holds no credit.
    pub fn done(reply: Reply<Result<()>>) -> Self {
        Self::Done(reply, Credit::default())
    }
}

/// Each is a request in progress, which its connection bounds. When the partition ends, all are dropped, which tells
/// them to look it up again.
#[derive(Default)]
pub(super) struct Askers(Slab<Asker>);

/// Sends what an answer of the expected kind holds.
macro_rules! send {
    ($reply:expr, $answer:expr, $kind:pat => $value:expr) => {
        drop($reply.send($answer.map(|answer| match answer {
            $kind => $value,
            other => panic!("{other:?} answers another kind of request"),
        })))
    };
}

impl Askers {
    pub fn add(&mut self, asker: Asker) -> Token {
        Token(self.0.insert(asker))
    }

    /// Tells a producer that its batch has a place. The credit stays until the batch is committed.
    pub fn accept(&mut self, token: Token) {
        if let Asker::Producer(reply, _) = &mut self.0[token.0]
            && let Some(reply) = reply.take()
        {
            drop(reply.send(Ok(Published { receipt: Receipt::Accepted, original_offset: None })));
        }
    }

    pub fn answer(
        &mut self,
        token: Token,
        answer: Result<Answer>,
        handle: &PartitionHandle,
        subscriptions: &SubscriptionActors,
    ) {
        match self.0.remove(token.0) {
            Asker::Producer(None, _credit) => {}
            Asker::Producer(Some(reply), _credit) => {
                send!(reply, answer, Answer::Published(published) => published)
            }
            Asker::Done(reply, _credit) => send!(reply, answer, Answer::Done => ()),
            Asker::Compactor(reply) => send!(reply, answer, Answer::Done => ()),
            Asker::Consumers(waiters) => {
                let outcome = answer.map(drop);
                for waiter in waiters {
                    waiter.answer(outcome.clone());
                }
            }
            Asker::Handle(reply) => send!(reply, answer, Answer::Done => handle.clone()),
            Asker::Subscription(reply) => {
                send!(reply, answer, Answer::Subscription(id) => id.and_then(|id| subscriptions.attachable(id)));
            }
            Asker::Outline(reply) => {
                send!(reply, answer, Answer::Outline(outline) => (*outline, subscriptions.addresses()));
            }
            Asker::Opened(reply) => send!(reply, answer, Answer::Opened(opened) => opened),
            Asker::Committed(reply) => send!(reply, answer, Answer::Committed(committed) => committed),
            Asker::Ended(reply) => send!(reply, answer, Answer::Ended(rewind) => rewind),
            Asker::Arrivals(reply) => send!(reply, answer, Answer::Arrivals(all) => all),
            Asker::Position(reply) => send!(reply, answer, Answer::Position(position) => position),
            Asker::MemberStarted(reply) => send!(reply, answer, Answer::MemberStarted(started) => started),
            Asker::Values(reply) => send!(reply, answer, Answer::Values(values) => values),
            Asker::Acks(reply) => send!(reply, answer, Answer::Acks(taken) => taken),
            Asker::Generations(reply) => send!(reply, answer, Answer::Generations(all) => all),
            Asker::KafkaProducers(reply) => send!(reply, answer, Answer::KafkaProducers(all) => all),
            Asker::Copy(reply) => send!(reply, answer, Answer::Copy(record) => record),
            Asker::Met(reply) => send!(reply, answer, Answer::Met(meeting) => *meeting),
        }
    }

    /// The callers of a compaction that have stopped waiting.
    pub fn abandoned(&self) -> Vec<Token> {
        let is_abandoned = |asker: &Asker| matches!(asker, Asker::Compactor(reply) if reply.is_closed());
        self.0.iter().filter(|(_, asker)| is_abandoned(asker)).map(|(key, _)| Token(key)).collect()
    }

    /// Gives back the memory that a burst has left.
    pub fn shrink(&mut self) {
        if self.0.len() < self.0.capacity() / 4 {
            self.0.shrink_to_fit();
        }
    }
}
