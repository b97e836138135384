//! A consumer's settings, and opening it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::messaging::{ConsumerOptions, Instance, NackBackoff};
use parking_lot::Mutex;

use super::credit::Load;
use super::discovery::{self, Pattern};
use super::inbox::Prefetch;
use super::{Activity, ChunkOverflow, Consumer, Shared, dead_letter, millis};
use crate::chunks::{Assembler, Caps};
use crate::cluster::{Cluster, Topic};
use crate::tasks::{Pace, Task};
use crate::{Codec, Error, Position, Result, SubscriptionType, TopicName};

pub(super) struct Options {
    topics: Vec<String>,
    /// A namespace and a regular expression.
    pattern: Option<(String, String)>,
    subscription: String,
    name: Option<String>,
    kind: SubscriptionType,
    start: Position,
    priority: u32,
    key_slots: Vec<RangeInclusive<u16>>,
    prefetch_messages: Option<u32>,
    prefetch_bytes: usize,
    ack_timeout: Option<Duration>,
    nack_backoff: NackBackoff,
    dead_letter: Option<(String, u32)>,
    unacked_max: Option<u64>,
    compacted: bool,
    chunks: Caps,
    pub chunk_overflow: ChunkOverflow,
    pub replicated: bool,
    pub schema: Option<crate::Schema>,
    pub on_activity: Option<Box<dyn Fn(Activity) + Send + Sync>>,
}

/// The settings of a [`Consumer`].
#[must_use = "a builder does nothing until `open`"]
pub struct ConsumerBuilder<T> {
    cluster: Arc<Cluster>,
    options: Options,
    codec: PhantomData<fn() -> T>,
}

impl<T: Codec> ConsumerBuilder<T> {
    pub(crate) fn new(cluster: Arc<Cluster>, pattern: Option<(String, String)>, subscription: &str) -> Self {
        let options = Options {
            topics: Vec::new(),
            pattern,
            subscription: subscription.into(),
            name: None,
            kind: SubscriptionType::Exclusive,
            start: Position::Latest,
            priority: 0,
            key_slots: Vec::new(),
            prefetch_messages: None,
            prefetch_bytes: 32 << 20,
            ack_timeout: None,
            nack_backoff: NackBackoff { first_ms: 1_000, max_ms: 60_000 },
            dead_letter: None,
            unacked_max: None,
            compacted: false,
            chunks: Caps::default(),
            chunk_overflow: ChunkOverflow::Redeliver,
            replicated: true,
            schema: None,
            on_activity: None,
        };
        Self { cluster, options, codec: PhantomData }
    }

    /// Consumes this topic too, through a subscription of the same name.
    pub fn topic(mut self, topic: &str) -> Self {
        self.options.topics.push(topic.into());
        self
    }

    /// How the subscription shares messages among its consumers. Exclusive by default.
    pub fn kind(mut self, kind: SubscriptionType) -> Self {
        self.options.kind = kind;
        self
    }

    /// Where the subscription starts if it is new. The next message to be published by default. On a topic
    /// of several partitions, a message id stands for that message's publish time.
    pub fn start(mut self, start: Position) -> Self {
        self.options.start = start;
        self
    }

    /// The consumer's name, which orders Failover consumers and shows in reports. Random by default.
    pub fn name(mut self, name: &str) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Shared and Failover subscriptions prefer the consumers with the lowest number. 0 by default.
    pub fn priority(mut self, priority: u32) -> Self {
        self.options.priority = priority;
        self
    }

    /// The key slots that a Key_Shared consumer takes. By default the broker divides them.
    pub fn key_slots(mut self, slots: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        self.options.key_slots = slots.into_iter().collect();
        self
    }

    /// How many messages are fetched ahead of the application, over all partitions: by default 100,000, or
    /// 1,000 on Shared and Key_Shared subscriptions. Use 1 for slow jobs.
    ///
    /// Brokers send whole batches, so each partition can pass its part of this by one batch.
    pub fn prefetch_messages(mut self, messages: u32) -> Self {
        self.options.prefetch_messages = Some(messages.max(1));
        self
    }

    /// How many bytes are fetched ahead of the application, in the same way. 32 MiB by default.
    pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
        self.options.prefetch_bytes = bytes.clamp(1, i32::MAX as usize);
        self
    }

    /// Has a message delivered again if it is not acked within this time, which includes the time that it
    /// spends prefetched. Off by default.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.options.ack_timeout = Some(timeout);
        self
    }

    /// How long a nacked message waits: `first`, doubling with each redelivery up to `max`. 1 s and 60 s by
    /// default.
    pub fn nack_backoff(mut self, first: Duration, max: Duration) -> Self {
        self.options.nack_backoff = NackBackoff { first_ms: millis(first), max_ms: millis(max.max(first)) };
        self
    }

    /// Moves a message to `topic` in place of redelivering it more than `redeliveries_max` times.
    ///
    /// It keeps its keys, event time, headers and value, and gains the headers `geminga-topic`,
    /// `geminga-subscription`, `geminga-id` and `geminga-redeliveries`. It is acked only once it is stored
    /// there, so a crash can move it twice but cannot lose it.
    pub fn dead_letter(mut self, topic: &str, redeliveries_max: u32) -> Self {
        self.options.dead_letter = Some((topic.into(), redeliveries_max));
        self
    }

    /// Pauses a partition's deliveries at this many unacked messages, if the topic's policy is not lower.
    pub fn unacked_max(mut self, messages: u64) -> Self {
        self.options.unacked_max = Some(messages.max(1));
        self
    }

    /// Reads only each key's latest value where the topic is compacted. Exclusive and Failover only.
    pub fn compacted(mut self, compacted: bool) -> Self {
        self.options.compacted = compacted;
        self
    }

    /// Whether a new subscription's acks cross to the topic's other regions. They do by default.
    pub fn replicated(mut self, replicated: bool) -> Self {
        self.options.replicated = replicated;
        self
    }

    /// Declares the schema that the application reads with. If that cannot read a topic's, the consumer
    /// fails with `INCOMPATIBLE_SCHEMA`. A topic that has no schema yet takes this one.
    pub fn schema(mut self, schema: impl Into<crate::Schema>) -> Self {
        self.options.schema = Some(schema.into());
        self
    }

    /// Caps the chunked messages that are only partly here, by number and by their whole size, and says
    /// what becomes of the oldest beyond that. One alone always fits. By default 100, 512 MiB and
    /// [`ChunkOverflow::Redeliver`].
    pub fn pending_chunked(mut self, messages: usize, bytes: u64, overflow: ChunkOverflow) -> Self {
        self.options.chunks = Caps { messages, bytes, ..self.options.chunks };
        self.options.chunk_overflow = overflow;
        self
    }

    /// Nacks a chunked message whose next chunk takes longer than this. 1 h by default.
    pub fn chunk_expiry(mut self, expiry: Duration) -> Self {
        self.options.chunks.expiry = expiry;
        self
    }

    /// Calls `listener`, which must not block, when a Failover consumer becomes active on a partition or
    /// stops being so. It starts out inactive, and is inactive while it is disconnected.
    pub fn on_activity(mut self, listener: impl Fn(Activity) + Send + Sync + 'static) -> Self {
        self.options.on_activity = Some(Box::new(listener));
        self
    }

    /// Attaches to every partition. Once it returns, a new subscription misses nothing that is published.
    pub async fn open(self) -> Result<Consumer<T>> {
        let Self { cluster, options, codec } = self;
        let subscription = options.subscription.parse()?;
        let consumer = options.for_broker(cluster.random())?;
        let mut named: Vec<TopicName> =
            options.topics.iter().map(|topic| topic.parse()).collect::<Result<_>>()?;
        named.sort();
        named.dedup();
        let dead_letter: Option<TopicName> =
            options.dead_letter.as_ref().map(|(topic, _)| topic.parse()).transpose()?;
        if let Some(topic) = dead_letter.as_ref().filter(|topic| named.contains(topic)) {
            return Err(Error::invalid(format!("{topic} cannot be its own dead-letter topic: name another")));
        }
        let pattern = options
            .pattern
            .as_ref()
            .map(|(namespace, pattern)| Pattern::new(namespace, pattern, dead_letter.clone()))
            .transpose()?;

        let mut topics = Vec::new();
        for name in &named {
            topics.push(Topic::open(&cluster, name.clone(), true).await?);
        }
        if let Some(pattern) = &pattern {
            topics.extend(pattern.find(&cluster, |name| named.contains(name)).await?);
        }
        super::check_position(&options.start, topics.len())?;
        let partitions = topics.iter().map(|topic| topic.partitions() as usize).sum();
        let shared = Arc::new(Shared {
            prefetch: Arc::new(Prefetch::new(options.prefetch(), partitions)),
            chunks: Mutex::new(Assembler::new(options.chunks)),
            cluster,
            subscription,
            consumer,
            named,
            options,
            attempts: Default::default(),
            sources: Default::default(),
            inbox: Default::default(),
            exhausted: Default::default(),
            stats: Default::default(),
            ended: Default::default(),
            closed: Default::default(),
        });
        // It exists from here on so that an error drops it, which detaches from the topics before.
        let mut consumer = Consumer {
            shared: shared.clone(),
            current: None,
            finished: false,
            pace: Pace::default(),
            tasks: Vec::new(),
            codec,
        };
        for topic in &topics {
            discovery::attach(&shared, topic, 0, &shared.options.start).await?;
        }
        consumer.tasks.extend(dead_letter.map(|topic| Task::spawn(dead_letter::run(shared.clone(), topic))));
        consumer.tasks.push(Task::spawn(discovery::run(shared, pattern)));
        Ok(consumer)
    }
}

impl Options {
    fn for_broker(&self, id: u64) -> Result<ConsumerOptions> {
        Ok(ConsumerOptions {
            name: self.name.clone().unwrap_or_else(|| format!("consumer-{id:016x}")).parse()?,
            instance: Instance { id, attempt: 0 },
            kind: self.kind,
            priority: self.priority,
            key_slots: self.key_slots.clone(),
            ack_timeout_ms: self.ack_timeout.map(millis),
            nack_backoff: self.nack_backoff,
            redeliveries_max: self.dead_letter.as_ref().map(|(_, max)| *max),
            unacked_max: self.unacked_max,
            compacted: self.compacted,
        })
    }

    fn prefetch(&self) -> Load {
        // What one of several consumers prefetches, the others cannot work on.
        let competes = matches!(self.kind, SubscriptionType::Shared | SubscriptionType::KeyShared);
        let messages = self.prefetch_messages.unwrap_or(if competes { 1_000 } else { 100_000 });
        Load { messages: messages.into(), bytes: self.prefetch_bytes as i64 }
    }
}

impl<T> fmt::Debug for ConsumerBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { topics, pattern, subscription, .. } = &self.options;
        f.debug_struct("ConsumerBuilder")
            .field("topics", topics)
            .field("pattern", pattern)
            .field("subscription", subscription)
            .finish_non_exhaustive()
    }
}
