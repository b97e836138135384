//! The lanes that one connection has, one for each partition that it writes to.
//!
//! Kafka's clients do not attach, so a batch does it for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_broker::{Broker, Lane, Pause, PendingBatch, StoredAt};
use geminga_catalog::Topic;
use geminga_entry::kafka::Body;
use geminga_entry::{KafkaSequence, Transactional};
use geminga_protocol::messaging::{AccessMode, Instance, OpenProducer, PartitionRef};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{ClientName, Offset, Result, TopicName};
use geminga_runtime::Credit;
use tokio::time::{Instant, timeout_at};

use crate::errors::{Code, Refusal};

const LANES_MAX: usize = 1 << 15;
const ATTACHING_AT_ONCE: usize = 16;
/// A lane that is unused for this long, or up to twice that, is closed, so that its partition can be unloaded.
const IDLE: Duration = Duration::from_secs(60);

/// A topic and a partition's number.
pub(super) type Key = (TopicName, i32);

pub(crate) struct Producers {
    /// Random, to tell this connection's producers from another's.
    id: u64,
    attempts: u64,
    lanes: BTreeMap<Key, Slot>,
    next_sweep: Instant,
    /// The longest pause that the batches of the last request call for.
    pause: Option<Pause>,
}

#[derive(Default)]
struct Slot {
    lane: Lane,
    /// What readers are told wrote its batches, once it has been attached.
    name: Option<ClientName>,
    /// Why the last try to attach failed, until a batch has been told.
    refusal: Option<Refusal>,
    used: bool,
}

impl Slot {
    fn needs_attaching(&mut self, batch: Option<KafkaSequence>) -> bool {
        self.used = true;
        self.lane.needs_attaching(batch)
    }
}

impl Producers {
    pub fn new(id: u64) -> Self {
        Self { id, attempts: 0, lanes: BTreeMap::new(), next_sweep: Instant::now() + IDLE, pause: None }
    }

    /// Closes the idle lanes, and says when to do that again if there are others.
    pub fn sweep(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if now >= self.next_sweep {
            self.lanes.retain(|_, slot| std::mem::take(&mut slot.used) || slot.lane.has_pending());
            self.next_sweep = now + IDLE;
        }
        (!self.lanes.is_empty()).then_some(self.next_sweep)
    }

    /// Takes the batches of a request, and returns those that need [`Producers::attach`].
    pub fn unattached(
        &mut self,
        batches: impl Iterator<Item = (Key, Option<KafkaSequence>)>,
    ) -> BTreeMap<Key, Option<KafkaSequence>> {
        let needs_attaching = |(key, batch): &(Key, Option<KafkaSequence>)| {
            let has_room = self.lanes.len() < LANES_MAX || self.lanes.contains_key(key);
            has_room && self.lanes.entry(key.clone()).or_default().needs_attaching(*batch)
        };
        batches.filter(needs_attaching).collect()
    }

    pub async fn attach(
        &mut self,
        broker: &Broker,
        client_id: &str,
        wanted: BTreeMap<Key, Option<KafkaSequence>>,
        deadline: Instant,
    ) {
        self.attempts += 1;
        let instance = Instance { id: self.id, attempt: self.attempts };
        let attempts = stream::iter(wanted).map(|(key, batch)| async move {
            let attached = timeout_at(deadline, attach(broker, &key, client_id, instance)).await;
            (key, batch, attached.map_or_else(|_| Err(timed_out()), |attached| Ok(attached?)))
        });
        let mut attempts = attempts.buffered(ATTACHING_AT_ONCE);
        while let Some((key, batch, attached)) = attempts.next().await {
            let slot = match attached {
                Ok((lane, name)) => Slot { lane, name: Some(name), refusal: None, used: true },
                Err(refusal) => {
                    Slot { lane: Lane::halted_at(batch), name: None, refusal: Some(refusal), used: true }
                }
            };
            self.lanes.insert(key, slot);
        }
    }

    /// The pause that the connection owes for what it has published since this was last called.
    pub fn take_pause(&mut self) -> Option<Pause> {
        self.pause.take()
    }

    /// The topic of a lane that is attached.
    pub fn topic(&self, key: &Key) -> Option<Arc<Topic>> {
        self.lanes.get(key)?.lane.topic()
    }

    /// See [`Lane::transaction_of`].
    pub fn transaction_of(&self, key: &Key, batch: KafkaSequence) -> Option<TransactionId> {
        self.lanes.get(key)?.lane.transaction_of(batch)
    }

    /// Holds back the batches behind one that was refused before it got to its partition.
    pub fn halt(&self, key: &Key, body: &Body) {
        if let Some(slot) = self.lanes.get(key) {
            slot.lane.halt(body.kafka_sequence);
        }
    }

    /// Queues a batch at its partition, with its part of a request's credit.
    pub fn publish(
        &mut self,
        key: &Key,
        body: Body,
        transaction: Option<TransactionId>,
        append_time: Option<i64>,
        credit: Credit,
    ) -> Result<Pending, Refusal> {
        let slot = self.lanes.get_mut(key).ok_or_else(|| {
            Refusal::new(
                Code::PolicyViolation,
                format!("the connection writes to {LANES_MAX} partitions already"),
            )
        })?;
        let name = slot.name.clone();
        let entry = |name, origin| {
            let mut entry = body.into_entry(name, origin);
            entry.envelope.transaction = transaction.map(Transactional::Messages);
            entry
        };
        let queued = name.and_then(|name| slot.lane.publish(|origin| entry(name, origin), credit));
        let Some((batch, pause)) = queued else {
            // Every client retries on this code, and knows that the batch was not stored.
            let held_back = || Refusal::new(Code::NotEnoughReplicas, "an earlier batch was refused");
            return Err(slot.refusal.take().unwrap_or_else(held_back));
        };
        self.pause = self.pause.take().into_iter().chain(pause).max_by_key(Pause::until);
        Ok(Pending { batch, append_time })
    }
}

async fn attach(
    broker: &Broker,
    (topic, index): &Key,
    client_id: &str,
    instance: Instance,
) -> Result<(Lane, ClientName)> {
    let (topic, index) = (broker.catalog().topic(topic).await?, *index as u32);
    let partition = broker.partition_of(&topic, index).await?;
    let client: String = client_id.chars().filter(|letter| !letter.is_control()).take(50).collect();
    let request = OpenProducer {
        partition: PartitionRef { topic: topic.name, topic_id: topic.id, index },
        name: format!("kafka:{client}:{:016x}", instance.id).parse()?,
        instance,
        access: AccessMode::Shared,
        epoch: None,
    };
    Ok((Lane::attach(partition, request).await?, format!("kafka:{client}").parse()?))
}

/// A batch that its partition has been given.
pub(crate) struct Pending {
    batch: PendingBatch,
    append_time: Option<i64>,
}

pub(crate) struct Stored {
    pub offset: Offset,
    pub log_start: Offset,
    /// The timestamp that its records were given in place of their own.
    pub append_time: Option<i64>,
}

impl Pending {
    pub async fn outcome(self, deadline: Instant) -> Result<Stored, Refusal> {
        let StoredAt { offset, log_start } = self.batch.outcome(deadline).await.ok_or_else(timed_out)??;
        // To a client this code means that the batch is stored, at an offset that is no longer known.
        let offset =
            offset.ok_or_else(|| Refusal::new(Code::DuplicateSequenceNumber, "it was stored before"))?;
        Ok(Stored { offset, log_start, append_time: self.append_time })
    }
}

fn timed_out() -> Refusal {
    Refusal::new(Code::RequestTimedOut, "it was not committed within the request's time-out")
}
