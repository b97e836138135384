//! One connection's way into one partition, for producers that never attach, as Kafka's do not.
//!
//! A partition refuses whatever follows a refused batch until its producer attaches again. Here a batch does the
//! attaching, so the [`Halt`] has to outlast the attachment, until the client has gone back.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_catalog::Topic;
use geminga_entry::{Entry, KafkaSequence};
use geminga_messaging::Halt;
use geminga_protocol::messaging::{OpenProducer, Receipt};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Offset, Origin, Result};
use geminga_runtime::Credit;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{PartitionHandle, Pause, Producer, Published};

/// Keeps one connection's batches for one partition in order. The default is not attached.
#[derive(Default)]
pub struct Lane {
    attached: Option<Attached>,
    /// Shared with each batch that waits for its outcome.
    halt: Arc<Mutex<Option<Halt>>>,
}

struct Attached {
    partition: PartitionHandle,
    producer: Producer,
    turn: u64,
    /// The transaction that its last transactional batch was in, with that batch's producer and epoch.
    transaction: Option<(u64, u16, TransactionId)>,
}

impl Lane {
    /// A lane that is attached.
    pub async fn attach(partition: PartitionHandle, request: OpenProducer) -> Result<Self> {
        let (producer, _) = partition.open_producer(request).await?;
        Ok(Self {
            attached: Some(Attached { partition, producer, turn: 0, transaction: None }),
            halt: Arc::default(),
        })
    }

    /// A lane that could not be attached for this batch.
    pub fn halted_at(batch: Option<KafkaSequence>) -> Self {
        Self { attached: None, halt: Arc::new(Mutex::new(Some(Halt::at(batch)))) }
    }

    /// Its partition's topic, while it is attached.
    pub fn topic(&self) -> Option<Arc<Topic>> {
        self.attached.as_ref().map(|attached| attached.partition.topic())
    }

    /// The transaction that a batch goes on with, if the partition still has that open. Otherwise the coordinator has to say.
    pub fn transaction_of(&self, batch: KafkaSequence) -> Option<TransactionId> {
        let Attached { partition, transaction, .. } = self.attached.as_ref()?;
        let (producer, epoch, id) = (*transaction)?;
        ((producer, epoch) == (batch.producer, batch.epoch) && partition.is_open(id)).then_some(id)
    }

    /// Takes in that a batch was refused before it got here, so that those behind it are held back.
    pub fn halt(&self, batch: Option<KafkaSequence>) {
        self.halt.lock().get_or_insert(Halt::at(batch));
    }

    /// Whether any of its batches waits for its outcome.
    pub fn has_pending(&self) -> bool {
        Arc::strong_count(&self.halt) > 1
    }

    /// Lets go of an attachment that can take no more, and says whether a new lane should take this batch.
    pub fn needs_attaching(&mut self, batch: Option<KafkaSequence>) -> bool {
        let mut halt = self.halt.lock();
        self.attached
            .take_if(|attached| halt.is_some() || attached.partition.ended().now_or_never().is_some());
        self.attached.is_none()
            && !self.has_pending()
            && !halt.as_mut().is_some_and(|halt| halt.holds_back(batch))
    }

    /// Queues an entry, which is made with the partition's origin. `None` means that it is held back, and not stored.
    ///
    /// The pause is that of [`Producer::publish_and_pause`].
    pub fn publish(
        &mut self,
        entry: impl FnOnce(Origin) -> Entry,
        credit: Credit,
    ) -> Option<(PendingBatch, Option<Pause>)> {
        let Attached { partition, producer, turn, transaction } = self.attached.as_mut()?;
        let entry = entry(partition.origin().clone());
        let batch = entry.envelope.kafka_sequence;
        if let Some((batch, id)) = batch.zip(entry.envelope.written_in()) {
            *transaction = Some((batch.producer, batch.epoch, id));
        }
        let (published, pause) = producer.publish_and_pause(*turn, entry, credit);
        *turn += 1;
        let pending = PendingBatch {
            published: published.boxed(),
            partition: partition.clone(),
            batch,
            halt: self.halt.clone(),
        };
        Some((pending, pause))
    }
}

/// A batch that its partition has been given.
pub struct PendingBatch {
    published: BoxFuture<'static, Result<Published>>,
    partition: PartitionHandle,
    batch: Option<KafkaSequence>,
    halt: Arc<Mutex<Option<Halt>>>,
}

/// Where a batch is, whether it was stored now or before.
pub struct StoredAt {
    /// That of its first message, unless that is no longer known.
    pub offset: Option<Offset>,
    /// The partition's first readable offset.
    pub log_start: Offset,
}

impl PendingBatch {
    /// `None` if the deadline passes first. That halts the lane, as an error does.
    pub async fn outcome(self, deadline: Instant) -> Option<Result<StoredAt>> {
        let published = timeout_at(deadline, self.published).await.ok();
        if !matches!(published, Some(Ok(_))) {
            self.halt.lock().get_or_insert(Halt::at(self.batch));
        }
        Some(published?.map(|Published { receipt, original_offset }| {
            let offset = match receipt {
                Receipt::Stored { offset, .. } => Some(offset),
                Receipt::Duplicate | Receipt::Accepted => original_offset,
            };
            StoredAt { offset, log_start: self.partition.readable().start }
        }))
    }
}
