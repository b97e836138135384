//! Reading with no subscription.

mod builder;
mod partition;
pub mod scan;
mod span;
mod table;

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::Stream;
use tokio::sync::mpsc;

pub use builder::ReaderBuilder;
use partition::{News, Plan};
use span::Span;
pub use table::Table;

use crate::message::{Arrival, Messages};
use crate::tasks::{Pace, Task};
use crate::{Message, Position, Result};

/// Reads a topic from a position, with no subscription and no acks. Each partition's messages come in
/// order, once; delayed messages do not wait.
///
/// It is a [`Stream`] too, which ends after an error.
///
/// ```no_run
/// # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
/// let mut reader = client.reader::<String>("orders").open().await?;
/// while let Some(message) = reader.receive().await? {
///     println!("{}: {:?}", message.offset(), message.value()?);
/// }
/// # Ok(()) }
/// ```
pub struct Reader<T = Bytes> {
    plan: Arc<Plan>,
    /// What is read of each partition. The ends are fixed for as long as the reader stays in one region.
    spans: Vec<Span>,
    fetched: mpsc::Receiver<News>,
    batches: std::vec::IntoIter<Arrival>,
    current: Option<Messages>,
    pace: Pace,
    task: Option<Task>,
    codec: PhantomData<fn() -> T>,
}

impl<T> Reader<T> {
    fn start(plan: Arc<Plan>, spans: Vec<Span>) -> Self {
        let (sender, fetched) = mpsc::channel(2);
        let task = Some(Task::spawn(partition::run(plan.clone(), spans.clone(), sender)));
        let (batches, current, pace) = Default::default();
        Self { plan, spans, fetched, batches, current, pace, task, codec: PhantomData }
    }

    /// Waits for the next message. `None` is the end, which a reader that follows never reaches. Dropping
    /// the future loses no message, so it can be given a time-out.
    pub async fn receive(&mut self) -> Result<Option<Message<T>>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await.transpose()
    }

    /// Goes on from another position, also after the end or an error. An offset applies to each partition.
    pub async fn seek(&mut self, position: Position) -> Result<()> {
        let mut spans = self.plan.locate(&position, !self.plan.follow).await?;
        if !self.plan.follow {
            spans.truncate(self.spans.len());
            for (new, old) in spans.iter_mut().zip(&self.spans) {
                if new.origin.is_none() || new.origin == old.origin {
                    new.end = old.end;
                }
            }
        }
        *self = Self::start(self.plan.clone(), spans);
        Ok(())
    }
}

impl<T> Stream for Reader<T> {
    type Item = Result<Message<T>>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        ready!(this.pace.poll(cx));
        while this.task.is_some() {
            if let Some(message) = this.current.as_mut().and_then(Messages::next) {
                return Poll::Ready(Some(Ok(message)));
            }
            this.current = this.batches.next().map(Messages::open);
            if this.current.is_some() {
                continue;
            }
            match ready!(this.fetched.poll_recv(cx)) {
                Some(News::Batches(batches)) => this.batches = batches.into_iter(),
                Some(News::Finished(span)) => {
                    if let Ok(at) = this.spans.binary_search_by_key(&span.partition, |old| old.partition) {
                        this.spans[at] = span;
                    }
                }
                Some(News::Failed(error)) => {
                    this.task = None;
                    return Poll::Ready(Some(Err(error)));
                }
                None => this.task = None,
            }
        }
        Poll::Ready(None)
    }
}

impl<T> fmt::Debug for Reader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("topic", &self.plan.topic.name).finish_non_exhaustive()
    }
}
