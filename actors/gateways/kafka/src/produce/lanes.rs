//! The producers that one connection has attached, one for each partition that it writes to.
//!
//! Kafka's clients do not attach, so a batch does it for them. The broker refuses whatever follows a refused
//! batch, and here that lasts until the client has gone back: a partition takes a producer's first batch at any
//! sequence, so it could not tell if the second overtook it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use geminga_broker::{Broker, PartitionHandle, Pause, Producer, Published};
use geminga_entry::KafkaSequence;
use geminga_entry::kafka::Body;
use geminga_protocol::messaging::{AccessMode, Instance, OpenProducer, PartitionRef, Receipt};
use geminga_protocol::{ClientName, Offset, Result, TopicName};
use geminga_runtime::Credit;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::errors::{Code, Refusal};

const LANES_MAX: usize = 1 << 15;
const ATTACHING_AT_ONCE: usize = 16;
/// A lane that is unused for this long, or up to twice that, is closed, so that its partition can be unloaded.
const IDLE: Duration = Duration::from_secs(60);
/// How many batches an idempotent producer can have sent behind one that was refused.
const FOLLOWERS_MAX: u8 = 4;

/// A topic and a partition's number.
type Key = (TopicName, i32);

pub(crate) struct Producers {
    /// Random, to tell this connection's producers from another's.
    id: u64,
    attempts: u64,
    lanes: BTreeMap<Key, Lane>,
    next_sweep: Instant,
    /// The longest pause that the batches of the last request call for.
    pause: Option<Pause>,
}

#[derive(Default)]
struct Lane {
    attached: Option<Attached>,
    /// Shared with each batch that waits for its outcome.
    halt: Arc<Mutex<Option<Halt>>>,
    /// Why the last try to attach failed, until a batch has been told.
    refusal: Option<Refusal>,
    used: bool,
}

struct Attached {
    partition: PartitionHandle,
    producer: Producer,
    /// What readers are told wrote its batches.
    name: ClientName,
    turn: u64,
}

/// The first batch that was refused.
struct Halt {
    batch: Option<KafkaSequence>,
    followers: u8,
}

impl Halt {
    fn at(batch: Option<KafkaSequence>) -> Self {
        Self { batch, followers: 0 }
    }

    /// Whether a batch was sent before its producer heard of the refusal.
    fn holds_back(&mut self, batch: Option<KafkaSequence>) -> bool {
        let follows = batch.zip(self.batch).is_some_and(|(batch, refused)| batch.follows(refused));
        self.followers = self.followers.saturating_add(follows.into());
        follows && self.followers <= FOLLOWERS_MAX
    }
}

impl Lane {
    fn has_pending(&self) -> bool {
        Arc::strong_count(&self.halt) > 1
    }

    /// Lets go of an attachment that can take no more, and says whether this batch should make another.
    fn needs_attaching(&mut self, batch: Option<KafkaSequence>) -> bool {
        self.used = true;
        let mut halt = self.halt.lock();
        self.attached
            .take_if(|attached| halt.is_some() || attached.partition.ended().now_or_never().is_some());
        self.attached.is_none()
            && !self.has_pending()
            && !halt.as_mut().is_some_and(|halt| halt.holds_back(batch))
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
            self.lanes.retain(|_, lane| std::mem::take(&mut lane.used) || lane.has_pending());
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
            let halt = Arc::new(Mutex::new(attached.is_err().then(|| Halt::at(batch))));
            let refusal = attached.as_ref().err().cloned();
            self.lanes.insert(key, Lane { attached: attached.ok(), halt, refusal, used: true });
        }
    }

    /// The pause that the connection owes for what it has published since this was last called.
    pub fn take_pause(&mut self) -> Option<Pause> {
        self.pause.take()
    }

    /// Queues a batch at its partition, with its part of a request's credit.
    pub fn publish(&mut self, key: &Key, body: Body, credit: Credit) -> Result<Pending, Refusal> {
        let lane = self.lanes.get_mut(key).ok_or_else(|| {
            Refusal::new(
                Code::PolicyViolation,
                format!("the connection writes to {LANES_MAX} partitions already"),
            )
        })?;
        let Some(Attached { partition, producer, name, turn }) = &mut lane.attached else {
            // Every client retries on this code, and knows that the batch was not stored.
            let held_back = || Refusal::new(Code::NotEnoughReplicas, "an earlier batch was refused");
            return Err(lane.refusal.take().unwrap_or_else(held_back));
        };
        let entry = body.into_entry(name.clone(), partition.origin().clone());
        let batch = entry.envelope.kafka_sequence;
        let (receipt, pause) = producer.publish_and_pause(*turn, entry, credit);
        self.pause = self.pause.take().into_iter().chain(pause).max_by_key(Pause::until);
        *turn += 1;
        Ok(Pending { receipt: receipt.boxed(), partition: partition.clone(), batch, halt: lane.halt.clone() })
    }
}

async fn attach(
    broker: &Broker,
    (topic, index): &Key,
    client_id: &str,
    instance: Instance,
) -> Result<Attached> {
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
    let (producer, _) = partition.open_producer(request).await?;
    Ok(Attached { partition, producer, name: format!("kafka:{client}").parse()?, turn: 0 })
}

/// A batch that its partition has been given.
pub(crate) struct Pending {
    receipt: BoxFuture<'static, Result<Published>>,
    partition: PartitionHandle,
    batch: Option<KafkaSequence>,
    halt: Arc<Mutex<Option<Halt>>>,
}

pub(crate) struct Stored {
    pub offset: Offset,
    pub log_start: Offset,
}

impl Pending {
    pub async fn outcome(self, deadline: Instant) -> Result<Stored, Refusal> {
        let published =
            timeout_at(deadline, self.receipt).await.map_or_else(|_| Err(timed_out()), |it| Ok(it?));
        if published.is_err() {
            self.halt.lock().get_or_insert(Halt::at(self.batch));
        }
        let offset = match published? {
            Published { receipt: Receipt::Stored { offset, .. }, .. } => Some(offset),
            Published { original_offset, .. } => original_offset,
        };
        // To a client this code means that the batch is stored, at an offset that is no longer known.
        let offset =
            offset.ok_or_else(|| Refusal::new(Code::DuplicateSequenceNumber, "it was stored before"))?;
        Ok(Stored { offset, log_start: self.partition.readable().start })
    }
}

fn timed_out() -> Refusal {
    Refusal::new(Code::RequestTimedOut, "it was not committed within the request's time-out")
}
