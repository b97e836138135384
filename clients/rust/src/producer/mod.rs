//! Publishing.
//!
//! A send writes into its partition's [`batcher`] under the [`queue`]'s lock. Each partition's [`sender`]
//! task moves finished batches to its [`outbox`], which decides what is sent again and how each ends.

mod batcher;
mod builder;
mod hold;
mod outbox;
mod outcome;
mod outgoing;
mod queue;
mod routing;
mod sender;
#[cfg(test)]
mod tests;
mod transaction;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use geminga_protocol::batch::Draft;
use parking_lot::Mutex;
use tokio::sync::Notify;

use batcher::{Ambient, Parcel};
pub use builder::ProducerBuilder;
pub use outcome::{Confirmation, SendError, Sent};
pub use outgoing::Outgoing;
use queue::{Admitted, Queue};
pub use routing::Routing;
pub(crate) use transaction::TransactionSends;

use crate::cluster::{Cluster, Topic};
use crate::tasks::{Task, until};
use crate::{ClientName, Codec, Timestamp, TopicName};

/// Publishes to one topic. Share it among tasks by reference or in an `Arc`.
///
/// A send only queues its message. Batches go out pipelined, and are sent again after a reconnection;
/// each partition stores them once and in order.
///
/// ```no_run
/// # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
/// let producer = client.producer::<String>("orders").open().await?;
///
/// // One at a time: queue it, then wait for its outcome.
/// let sent = producer.message("paid").key("order-17").send().await?.await?;
///
/// // In bulk: queue them all, then wait once.
/// for line in ["a", "b", "c"] {
///     producer.send(line).await?;
/// }
/// producer.flush().await?;
/// # Ok(()) }
/// ```
///
/// When a message fails, so do all that are queued behind it for its partition, and the partition takes no
/// more until the application has been told: by a [`Confirmation`], by [`flush`](Self::flush), or by the
/// refusal of its next send. So nothing is stored ahead of a retry.
///
/// Dropping a producer lets its queued messages go on in the background, with nobody to hear of a failure.
pub struct Producer<T = Bytes> {
    shared: Arc<Shared>,
    _discovery: Task,
    codec: PhantomData<fn() -> T>,
}

struct Shared {
    topic: Arc<Topic>,
    name: ClientName,
    identity: sender::Identity,
    options: builder::Options,
    /// The partition of [`Routing::single_partition`].
    home: u32,
    schema: Option<crate::SchemaVersion>,
    /// How many partitions messages are routed to. The queue has at least as many.
    partitions: AtomicU32,
    queue: Mutex<Queue>,
    /// Notified when a batch or a sender ends.
    progress: Notify,
}

impl<T: Codec> Producer<T> {
    /// Queues a value with no key, waiting only while the producer's memory is full. If the future is
    /// dropped first, nothing is sent. Await the result to learn what became of the message.
    #[inline]
    pub async fn send(&self, value: &T::Input) -> Result<Confirmation, SendError> {
        let value = T::encode(value).map_err(SendError::Refused)?;
        let draft = Draft { value: Some(&value), ..Draft::default() };
        self.shared.send(None, &Parcel { draft, ..Parcel::default() }).await
    }

    /// Starts on a message that has a key, headers, a delay or the like.
    #[inline]
    pub fn message<'a>(&'a self, value: &'a T::Input) -> Outgoing<'a, T> {
        Outgoing::new(self, Some(value))
    }

    /// Starts on a message whose value is null. With a key it is a tombstone, which deletes that key from
    /// a compacted topic or a [`Table`](crate::Table).
    pub fn null_message(&self) -> Outgoing<'_, T> {
        Outgoing::new(self, None)
    }
}

impl<T> Producer<T> {
    /// Sends what is queued without lingering, and waits until all of it has ended.
    ///
    /// It fails if any message has since the last flush: with [`SendError::Unknown`] if any of those may
    /// be stored.
    pub async fn flush(&self) -> Result<(), SendError> {
        let Shared { queue, progress, .. } = &*self.shared;
        let mut awaited: Vec<u64> = {
            let mut queue = queue.lock();
            queue.seal_all();
            queue.lanes.iter().map(|lane| lane.batcher.begun).collect()
        };
        until(progress, || {
            let mut queue = queue.lock();
            while queue.lanes[..awaited.len()]
                .last()
                .zip(awaited.last())
                .is_some_and(|(lane, begun)| lane.settled >= *begun)
            {
                awaited.pop();
            }
            awaited.is_empty().then(|| queue.report())
        })
        .await
    }

    /// Flushes, and then detaches, so that the name and any exclusive access are free.
    pub async fn close(self) -> Result<(), SendError> {
        let flushed = self.flush().await;
        let shared = self.shared.clone();
        drop(self);
        let detached = until(&shared.progress, || {
            shared.queue.lock().lanes.iter().all(|lane| !lane.running).then_some(())
        });
        // A broker that does not answer drops the producer with its connection.
        let _ = tokio::time::timeout(shared.topic.cluster.settings.timeout, detached).await;
        flushed
    }

    /// Waits until a message has failed since the last [`Producer::flush`], which then says how.
    pub async fn failed(&self) {
        until(&self.shared.progress, || self.shared.queue.lock().failure.as_ref().map(drop)).await;
    }

    /// How many of the confirmed messages were stored already, by a resend or under the same sequence.
    pub fn duplicates(&self) -> u64 {
        self.shared.queue.lock().duplicates
    }

    /// How many messages the brokers have confirmed.
    pub fn confirmed(&self) -> u64 {
        self.shared.queue.lock().confirmed
    }

    /// The highest sequence known to be stored in a partition under this producer's name, by this producer
    /// or an earlier one. It says nothing of the other partitions, which may be behind it.
    pub fn last_sequence(&self, partition: u32) -> Option<u64> {
        self.shared.queue.lock().lanes.get(partition as usize)?.last_sequence
    }

    /// The epoch of exclusive access, which is higher for each producer that gains it. `None` if shared.
    pub fn epoch(&self) -> Option<u64> {
        self.shared.queue.lock().lanes.first()?.epoch
    }

    /// How many partitions the producer knows the topic to have.
    pub fn partitions(&self) -> u32 {
        self.shared.partitions.load(Ordering::Acquire)
    }

    /// The topic.
    pub fn topic(&self) -> &TopicName {
        &self.shared.topic.name
    }

    /// The name that was given, or else made up.
    pub fn name(&self) -> &ClientName {
        &self.shared.name
    }
}

impl Shared {
    #[inline]
    async fn send(&self, partition: Option<u32>, parcel: &Parcel<'_>) -> Result<Confirmation, SendError> {
        let partitions = self.partitions.load(Ordering::Acquire);
        let Draft { key, value, .. } = parcel.draft;
        let partition = partition
            .or_else(|| self.options.routing.choose(key, value, parcel.sequence, self.home, partitions));
        if let Some(index) = partition.filter(|index| *index >= partitions) {
            return Err(SendError::Refused(self.topic.no_partition(index)));
        }
        loop {
            let admitted = self.queue.lock().admit(partition, parcel, &*self.topic.cluster);
            match admitted.map_err(SendError::Refused)? {
                Admitted::Queued(confirmation) => return Ok(confirmation),
                Admitted::Breathe => tokio::task::yield_now().await,
                Admitted::Full => until(&self.progress, || self.queue.lock().make_room().then_some(())).await,
            }
        }
    }
}

impl Ambient for Cluster {
    fn time(&self) -> Timestamp {
        self.now()
    }

    fn random(&self) -> u64 {
        Cluster::random(self)
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        self.shared.queue.lock().close();
    }
}

impl<T> fmt::Debug for Producer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("topic", self.topic())
            .field("name", self.name())
            .finish_non_exhaustive()
    }
}
