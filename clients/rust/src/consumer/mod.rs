//! Consuming through a subscription.
//!
//! Each [`partition`] has a task, whose [`session`] gives the broker [`credit`], fills the [`inbox`] and
//! sends the [`acks`] that the application leaves at its [`source`].

mod ack_history;
mod acks;
mod attachment;
mod builder;
mod credit;
mod dead_letter;
mod delivery;
mod discovery;
mod inbox;
mod partition;
mod session;
mod source;
#[cfg(test)]
mod tests;
mod transaction;

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use geminga_protocol::messaging::ConsumerOptions;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use builder::ConsumerBuilder;
pub use delivery::Delivery;
use inbox::{Held, Inbox, Prefetch};
pub(crate) use source::Receipt;
use source::Source;
pub(crate) use transaction::TransactionAcks;

use crate::chunks::Assembler;
use crate::cluster::Cluster;
use crate::message::Messages;
use crate::position::Resolved;
use crate::tasks::{FOREVER, Pace, Task, until};
use crate::{ClientName, Error, Position, Result, SubscriptionName, TopicName};

/// Receives a subscription's messages, each at least once, until it is acked.
///
/// It is a [`Stream`] too. It reconnects by itself, so an error is final, such as a deleted subscription,
/// and the stream ends after it.
///
/// ```no_run
/// use geminga_client::SubscriptionType;
///
/// # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
/// let mut jobs = client.consumer::<String>("jobs", "workers").kind(SubscriptionType::Shared).open().await?;
/// loop {
///     let job = jobs.receive().await?;
///     match job.value() {
///         Ok(text) => {
///             println!("{text:?}");
///             job.ack();
///         }
///         Err(_) => job.nack(),
///     }
/// }
/// # }
/// ```
///
/// Dropping a consumer sends its remaining acks in the background. [`close`](Self::close) waits for them.
pub struct Consumer<T = Bytes> {
    shared: Arc<Shared>,
    /// The batch being handed out.
    current: Option<(Messages, Held)>,
    /// Whether the stream has given its error.
    finished: bool,
    pace: Pace,
    tasks: Vec<Task>,
    codec: PhantomData<fn() -> T>,
}

/// A change in which Failover consumer serves a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The topic.
    pub topic: TopicName,
    /// The partition.
    pub partition: u32,
    /// Whether this consumer serves it now.
    pub active: bool,
}

/// What becomes of the oldest unfinished chunked message when a consumer holds too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChunkOverflow {
    /// It is nacked, and so comes again later.
    Redeliver,
    /// It is acked, and so lost to this subscription.
    Drop,
}

/// What a consumer has done out of the application's sight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Messages moved to the dead-letter topic.
    pub dead_lettered: u64,
    /// Unfinished chunked messages acked under [`ChunkOverflow::Drop`].
    pub chunked_dropped: u64,
    /// Unfinished chunked messages nacked under [`ChunkOverflow::Redeliver`].
    pub chunked_deferred: u64,
    /// Unfinished chunked messages nacked because their next chunk did not come.
    pub chunked_expired: u64,
}

struct Shared {
    cluster: Arc<Cluster>,
    subscription: SubscriptionName,
    options: builder::Options,
    consumer: ConsumerOptions,
    /// The topics that were asked for by name, not by pattern.
    named: Vec<TopicName>,
    attempts: AtomicU64,
    /// A topic's partitions are in order.
    sources: Mutex<Vec<Arc<Source>>>,
    prefetch: Arc<Prefetch>,
    inbox: Inbox,
    /// What is bound for the dead-letter topic.
    exhausted: Inbox,
    chunks: Mutex<Assembler<Receipt>>,
    stats: Mutex<ConsumerStats>,
    /// Why the consumer is over. `closed` is notified once it is set.
    ended: OnceLock<Error>,
    closed: Notify,
}

impl<T> Consumer<T> {
    /// Waits for the next message. Dropping the future loses none, so it can be given a time-out.
    pub async fn receive(&mut self) -> Result<Delivery<T>> {
        poll_fn(|cx| self.poll_receive(cx)).await
    }

    /// The next message, if one is prefetched.
    #[inline]
    pub fn try_receive(&mut self) -> Option<Delivery<T>> {
        loop {
            if let Some(delivery) = self.next_of_batch() {
                return Some(delivery);
            }
            let (arrival, held) = self.shared.inbox.pop()?;
            self.current = Some((Messages::open(arrival), held));
        }
    }

    /// Waits until the acks made so far are durable, for as long as the client's time-out.
    ///
    /// It fails once with `OUTCOME_UNKNOWN` if a change of region has left acks that no region has confirmed.
    pub async fn flush(&self) -> Result<()> {
        let sources = self.shared.sources.lock().clone();
        let flushes: Vec<_> = sources.iter().map(|source| source.flush()).collect();
        for flush in flushes {
            flush.await?;
        }
        sources.iter().map(|source| source.report_stranded()).fold(Ok(()), Result::and)
    }

    /// Moves the subscription, for all its consumers: what is before `position` counts as acked, and what
    /// is not before it as unacked. Acks of messages received before the seek no longer count.
    ///
    /// An offset applies to each partition. If it fails, some partitions may have moved: seek again.
    pub async fn seek(&mut self, position: Position) -> Result<()> {
        let sources = self.shared.sources.lock().clone();
        let topics: Vec<_> = sources
            .iter()
            .filter(|source| source.partition == 0)
            .map(|source| source.topic.pinned())
            .collect();
        check_position(&position, topics.len())?;
        let mut positions = Vec::new();
        for topic in &topics {
            positions.push(Resolved::new(topic, &position).await?);
        }
        // If the seek fails, these acks still stand.
        self.flush().await?;
        let _paused = Paused::new(&sources);
        self.current = None;
        for (topic, position) in topics.iter().zip(&positions) {
            crate::admin::seek(topic, &self.shared.subscription, position).await?;
        }
        Ok(())
    }

    /// Waits until the acks made so far are durable, and detaches. Unacked messages go to other consumers.
    pub async fn close(self) -> Result<()> {
        let flushed = self.flush().await;
        let sources = self.shared.sources.lock().clone();
        drop(self);
        flushed?;
        for source in sources {
            until(&source.progress, || source.state.lock().ended.is_some().then_some(())).await;
        }
        Ok(())
    }

    /// For how long every partition has been attached, or `None` while one is not. A consumer reconnects
    /// in silence, so only within this time does getting nothing mean that there is nothing.
    /// It asks each partition's broker.
    pub async fn attached_for(&self) -> Option<Duration> {
        let (sources, now) = (self.shared.sources.lock().clone(), tokio::time::Instant::now());
        let starts = futures::future::join_all(sources.iter().map(|source| source.confirm_attached())).await;
        starts.into_iter().try_fold(Duration::MAX, |least, since| Some(least.min(now - since?)))
    }

    /// Counts since the consumer was opened.
    pub fn stats(&self) -> ConsumerStats {
        *self.shared.stats.lock()
    }

    /// The name that was given, or else made up.
    pub fn name(&self) -> &ClientName {
        &self.shared.consumer.name
    }

    #[inline]
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Delivery<T>>> {
        ready!(self.pace.poll(cx));
        if let Some(delivery) = self.next_of_batch() {
            return Poll::Ready(Ok(delivery));
        }
        self.shared.inbox.taker.register(cx.waker());
        if let Some(error) = self.shared.ended.get() {
            return Poll::Ready(Err(error.clone()));
        }
        self.try_receive().map_or(Poll::Pending, |delivery| Poll::Ready(Ok(delivery)))
    }

    #[inline]
    fn next_of_batch(&mut self) -> Option<Delivery<T>> {
        let (messages, held) = self.current.as_mut()?;
        let mut found = None;
        if held.receipt.is_current() {
            found = std::iter::from_fn(|| messages.next())
                .find(|message| !held.receipt.source.is_shadowed(message));
        }
        if found.is_none() || messages.is_empty() {
            self.current = None;
        }
        found.map(Delivery)
    }
}

impl<T> Stream for Consumer<T> {
    type Item = Result<Delivery<T>>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.finished {
            return Poll::Ready(None);
        }
        let next = ready!(this.poll_receive(cx));
        this.finished = next.is_err();
        Poll::Ready(Some(next))
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.shared.fail(Error::invalid("the consumer is closed"));
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("subscription", &self.shared.subscription)
            .field("name", self.name())
            .finish_non_exhaustive()
    }
}

impl Shared {
    fn partitions(&self) -> usize {
        self.sources.lock().len()
    }

    fn is_closed(&self) -> bool {
        self.ended.get().is_some()
    }

    /// Ends the consumer on every partition, once their acks are durable.
    fn fail(&self, error: Error) {
        self.ended.get_or_init(|| error);
        self.sources.lock().iter().for_each(|source| source.change(|state| state.closing = true));
        self.closed.notify_waiters();
        self.inbox.taker.wake();
    }

    fn drop_outdated(&self) {
        self.inbox.drop_outdated();
        self.exhausted.drop_outdated();
    }

    fn announce(&self, source: &Source, active: bool) {
        if let Some(listener) = &self.options.on_activity {
            listener(Activity { topic: source.topic.name.clone(), partition: source.partition, active });
        }
    }
}

/// Keeps partitions from attaching while their cursors move, and voids their acks.
struct Paused<'a>(&'a [Arc<Source>]);

impl<'a> Paused<'a> {
    fn new(sources: &'a [Arc<Source>]) -> Self {
        for source in sources {
            source.change(|state| {
                state.paused = true;
                source.void(state);
            });
        }
        Self(sources)
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        for source in self.0 {
            source.state.lock().paused = false;
            source.progress.notify_waiters();
        }
    }
}

fn check_position(position: &Position, topics: usize) -> Result<()> {
    match position {
        Position::Id(id) if topics > 1 => Err(Error::invalid(format!(
            "message {id} is a place in one topic, and the consumer has {topics}: give a time instead"
        ))),
        _ => Ok(()),
    }
}

fn millis(span: Duration) -> u64 {
    span.min(FOREVER).as_millis() as u64
}
