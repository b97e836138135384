//! Finds the transaction of each batch in a request. A batch does not name it, so its coordinator has to.

use std::collections::BTreeMap;

use geminga_broker::transactions::Adding;
use geminga_entry::KafkaSequence;
use geminga_entry::kafka::Body;
use geminga_protocol::transaction::TransactionId;

use super::lanes::{Key, Producers};
use crate::errors::{Code, Refusal};
use crate::session::Session;
use crate::transactions::{Producer, Purpose};
use crate::wire::{Malformed, Parsed};

/// From this version on, a batch adds its partition to the transaction.
const ADDING_VERSION_MIN: i16 = 12;

#[derive(Default)]
pub(super) struct Joins {
    /// The one producer and epoch that a request's transactional batches may have.
    sender: Option<(u64, u16)>,
    by_partition: BTreeMap<Key, Result<TransactionId, Refusal>>,
}

impl Joins {
    /// The coordinator is asked once, about the partitions in which the transaction is not open yet. It fails, which
    /// closes the connection, if the producer has given that up.
    pub async fn find(
        session: &Session,
        producers: &Producers,
        transactional_id: Option<String>,
        batches: Vec<(Key, KafkaSequence)>,
        version: i16,
    ) -> Parsed<Self> {
        let Some(&(_, first)) = batches.first() else { return Ok(Self::default()) };
        let (mut by_partition, mut unknown) = (BTreeMap::new(), Vec::new());
        // A lane that is not attached refuses its batch for a reason of its own.
        for (key, _) in batches.into_iter().filter(|(key, _)| producers.topic(key).is_some()) {
            match producers.transaction_of(&key, first) {
                Some(id) => drop(by_partition.insert(key, Ok(id))),
                None => unknown.push(key),
            }
        }
        if !unknown.is_empty() {
            let places = Vec::from_iter(unknown.iter().map(|(topic, index)| (topic.clone(), *index as u32)));
            let adding = if version >= ADDING_VERSION_MIN { Adding::Anything } else { Adding::Nothing };
            let join = async {
                let name = transactional_id.unwrap_or_default();
                let producer =
                    Producer::open(session, &name, first.producer as i64, first.epoch as i16).await?;
                producer.join(&places, adding).await
            };
            let joined = join.await.map_err(for_producer);
            by_partition.extend(unknown.into_iter().map(|key| (key, joined.clone())));
        }
        if version < ADDING_VERSION_MIN && by_partition.values().any(Result::is_ok) {
            if session.seniority.is_given_up_by(Purpose::Producing(first.producer)) {
                return Err(Malformed("its producer has used a newer connection since"));
            }
            session.seniority.note(Purpose::Producing(first.producer));
        }
        Ok(Self { sender: Some((first.producer, first.epoch)), by_partition })
    }

    /// The transaction that a batch is in, if it is transactional and its lane is attached.
    pub fn of(&self, key: &Key, body: &Body) -> Result<Option<TransactionId>, Refusal> {
        if !body.is_transactional() {
            return Ok(None);
        }
        if body.kafka_sequence.map(|batch| (batch.producer, batch.epoch)) != self.sender {
            return Err(Refusal::new(
                Code::InvalidRecord,
                "a request's transactional batches have one producer and epoch",
            ));
        }
        self.by_partition.get(key).cloned().transpose()
    }
}

/// A coordinator's refusal as a reply to Produce has it.
fn for_producer(refusal: Refusal) -> Refusal {
    let code = match refusal.code {
        Code::ProducerFenced => Code::InvalidProducerEpoch,
        // Every client retries on this code, and knows that the batch was not stored.
        Code::NotCoordinator | Code::CoordinatorNotAvailable | Code::ConcurrentTransactions => {
            Code::NotEnoughReplicas
        }
        code => code,
    };
    Refusal { code, ..refusal }
}
