//! A producer's settings, and opening it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use geminga_protocol::keys::partition_for;
use geminga_protocol::limits::{BATCH_MESSAGES_MAX, ENTRY_BYTES_MAX};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batcher::Batching;
use super::queue::Queue;
use super::sender::{Identity, Sender, attach};
use super::{Producer, Routing, Shared};
use crate::cluster::{Cluster, Patience, Topic};
use crate::tasks::{FOREVER, Task};
use crate::{AccessMode, Acks, ClientName, Codec, Compression, Result, Schema};

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub name: Option<String>,
    pub access: AccessMode,
    pub acks: Acks,
    pub routing: Routing,
    pub compression: Compression,
    pub batching: Batching,
    pub memory_bytes: usize,
    pub send_timeout: Duration,
    pub schema: Option<Schema>,
}

/// The settings of a [`Producer`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `open`"]
pub struct ProducerBuilder<T> {
    cluster: Arc<Cluster>,
    topic: String,
    options: Options,
    codec: PhantomData<fn() -> T>,
}

impl<T: Codec> ProducerBuilder<T> {
    pub(crate) fn new(cluster: Arc<Cluster>, topic: &str) -> Self {
        let options = Options {
            name: None,
            access: AccessMode::Shared,
            acks: Acks::All,
            routing: Routing::default(),
            compression: Compression::None,
            batching: Batching { bytes: 512 << 10, messages: BATCH_MESSAGES_MAX, linger: Duration::ZERO },
            memory_bytes: 64 << 20,
            send_timeout: Duration::from_secs(30),
            schema: None,
        };
        Self { cluster, topic: topic.into(), options, codec: PhantomData }
    }

    /// Names the producer, so that [sequences](crate::Outgoing::sequence) are deduplicated across its
    /// restarts. A name has one producer at a time. By default it is random.
    pub fn name(mut self, name: &str) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Who else may publish to the topic meanwhile. Any other shared producer by default.
    pub fn access(mut self, access: AccessMode) -> Self {
        self.options.access = access;
        self
    }

    /// When a send is confirmed. [`Acks::All`] by default.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.options.acks = acks;
        self
    }

    /// How messages are spread over partitions. [`Routing::round_robin`] by default.
    pub fn routing(mut self, routing: Routing) -> Self {
        self.options.routing = routing;
        self
    }

    /// How batches are compressed. Not at all by default.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.options.compression = compression;
        self
    }

    /// The size at which a batch goes at once, up to the entry limit. 512 KiB by default.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.options.batching.bytes = bytes.min(ENTRY_BYTES_MAX);
        self
    }

    /// The number of messages at which a batch goes at once. 1 turns batching off, which lets a Shared
    /// subscription deal out single messages. They still share calls: while a few await their confirmation,
    /// the next wait for it too, for up to 50 ms unless the broker is falling behind. By default only the size counts.
    pub fn batch_messages(mut self, messages: u32) -> Self {
        self.options.batching.messages = messages.clamp(1, BATCH_MESSAGES_MAX);
        self
    }

    /// How long a batch waits to fill. With zero, the default, it goes as soon as nothing is in flight to
    /// its partition. Under load it waits from 1 ms to 50 ms, so that batches grow.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.options.batching.linger = linger.min(FOREVER);
        self
    }

    /// The memory that unconfirmed messages may take, over all partitions, before a send waits. The last
    /// message or batch to be let in may pass it. 64 MiB by default.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.options.memory_bytes = bytes.max(1);
        self
    }

    /// How long a partition may confirm nothing before its messages fail. 30 s by default, and
    /// `Duration::MAX` keeps trying for ever.
    pub fn send_timeout(mut self, timeout: Duration) -> Self {
        self.options.send_timeout = timeout.min(FOREVER);
        self
    }

    /// Declares the schema of the values, which every message then names. A new one is registered on
    /// opening, or refused with `INCOMPATIBLE_SCHEMA`. Values are not checked against it.
    pub fn schema(mut self, schema: impl Into<Schema>) -> Self {
        self.options.schema = Some(schema.into());
        self
    }

    /// Attaches to every partition. With [`AccessMode::WaitForExclusive`] that takes as long as other
    /// producers stay; drop the future to stop waiting.
    pub async fn open(self) -> Result<Producer<T>> {
        let Self { cluster, topic, options, codec } = self;
        let id = cluster.random();
        let name: ClientName =
            options.name.clone().unwrap_or_else(|| format!("producer-{id:016x}")).parse()?;
        let topic = Topic::open(&cluster, topic.parse()?, true).await?;
        let schema = match &options.schema {
            Some(schema) => Some(topic.producer_schema(schema).await?),
            None => None,
        };
        let partitions = topic.partitions();
        let home = partition_for(name.as_str().as_bytes(), partitions);
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue::new(options.memory_bytes, home as usize)),
            progress: Notify::new(),
            partitions: AtomicU32::new(0),
            identity: Identity { id, attempts: AtomicU64::new(0) },
            topic,
            name,
            home,
            schema,
            options,
        });
        grow(&shared, partitions).await?;
        let discovery = Task::spawn(discover(shared.clone()));
        Ok(Producer { shared, _discovery: discovery, codec })
    }
}

/// Attaches to the partitions below `partitions` that the producer lacks: to all of them, or to none.
async fn grow(shared: &Arc<Shared>, partitions: u32) -> Result<()> {
    let cluster = &shared.topic.cluster;
    let new = shared.partitions.load(Ordering::Acquire)..partitions;
    let attach_to = |index| {
        let patience = match shared.options.access {
            AccessMode::WaitForExclusive => Patience::Forever,
            _ => cluster.patience(),
        };
        attach(shared, index, None, patience)
    };
    let mut attached = Vec::new();
    if shared.options.access == AccessMode::Shared {
        attached = Topic::fan_out(new, attach_to).await?;
    } else {
        // In order, so that two producers never each hold a partition that the other waits for.
        for index in new {
            attached.push(attach_to(index).await?);
        }
    }
    attached.into_iter().for_each(|attached| Sender::start(shared, attached));
    shared.partitions.store(partitions, Ordering::Release);
    Ok(())
}

async fn discover(shared: Arc<Shared>) {
    loop {
        let partitions = shared.topic.grown_past(shared.partitions.load(Ordering::Acquire)).await;
        if shared.queue.lock().closing {
            return;
        }
        if let Err(error) = grow(&shared, partitions).await {
            tracing::warn!("cannot publish to the new partitions of {} yet: {error}", shared.topic.name);
        }
    }
}
