//! One consumer on one partition: it takes what the broker dispatches, and sends that as permits allow.

mod acks;
mod attach;
mod outgoing;
mod requests;
mod returns;
mod sent;
mod start;

use std::collections::VecDeque;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_broker::{Deliveries, Membership, PartitionHandle};
use geminga_protocol::messaging::{Ack, Subscribe, SubscriptionType};
use geminga_protocol::{Offset, Result, Timestamp};
use geminga_runtime::Credit;

use self::outgoing::Outgoing;
use self::returns::Return;
pub(crate) use self::returns::Returns;
use self::sent::Sent;
use crate::commands::{self, ActiveChange, Close, Command, Message, MessageId};
use crate::connection::Link;
use crate::errors::{CONSUMER_BUSY, Refusal};
use crate::frame::Frame;
use crate::holders::Hold;
use crate::inbox::Inbox;

/// Why a consumer's task ends.
enum End {
    /// The client is told to attach again, after which this request of its has succeeded.
    Detached(Option<u64>),
    /// The client asked, with this request.
    Closed(u64),
}

/// What a consumer has been sent since it attached.
#[derive(Default)]
struct Totals {
    since: Timestamp,
    messages: u64,
    bytes: u64,
    redeliveries: u64,
}

/// What all of a consumer's message ids have in common.
#[derive(Clone, Copy)]
struct Ids {
    ledger: i64,
    /// The partition as the client named it.
    partition: Option<u32>,
}

impl Ids {
    fn at(self, offset: Offset) -> MessageId {
        MessageId {
            partition: self.partition.map(|index| index as i32),
            ..MessageId::at(self.ledger, offset)
        }
    }
}

struct Consumer {
    link: Link,
    id: u64,
    ids: Ids,
    request: Subscribe,
    attached: geminga_broker::Consumer,
    /// The call for more.
    feed: Option<BoxFuture<'static, Result<Deliveries>>>,
    queue: VecDeque<Outgoing>,
    /// It goes below zero when a batch is larger than what is left.
    permits: i64,
    /// The permits spent on chunks that the broker knows nothing of, and so is not to be given back.
    chunk_permits: u32,
    /// See [`start::Start::masked_batch`].
    masked_batch: Option<Offset>,
    /// Where it began, if it is a reader.
    reader_start: Option<start::Start>,
    epoch: Option<u64>,
    /// What a Failover consumer was last told.
    active: Option<bool>,
    sent: Sent,
    totals: Totals,
    /// The answers to acks that wait to be durable. Each holds credit.
    answers: FuturesUnordered<BoxFuture<'static, Command>>,
    membership: Membership,
    _hold: Option<Hold>,
}

/// Serves a consumer to its end.
pub(crate) async fn run(link: Link, request: commands::Subscribe, mut inbox: Inbox) -> Option<()> {
    let mut consumer = inbox.attach(request.request_id, attach::attach(&link, &request)).await?;
    link.outbox.send(Command::success(request.request_id)).await;
    let end = consumer.serve(&mut inbox).await?;

    if let (End::Detached(None), Some(start)) = (&end, consumer.reader_start)
        && consumer.totals.messages == 0
    {
        link.gateway.returns.keep(&consumer.request, Return::Unread(start));
    }

    let Consumer { attached, mut answers, feed, queue, .. } = consumer;
    drop((feed, queue));
    let closed = match end {
        End::Closed(_) => attached.close().await,
        End::Detached(_) => {
            drop(attached);
            Ok(())
        }
    };
    if let Err(error) = closed {
        tracing::debug!("a consumer of {} was detached before it closed: {error}", request.topic);
    }
    while let Some(answer) = answers.next().await {
        link.outbox.send(answer).await;
    }
    let (detach, request_id) = match end {
        End::Detached(request_id) => {
            (Some(Command::CloseConsumer(Close::unasked(request.consumer_id))), request_id)
        }
        End::Closed(request_id) => (None, Some(request_id)),
    };
    inbox.leave(detach.into_iter().chain(request_id.map(Command::success))).await
}

impl Consumer {
    fn new(
        link: Link,
        asked: &commands::Subscribe,
        ids: Ids,
        request: Subscribe,
        attached: geminga_broker::Consumer,
    ) -> Self {
        Self {
            totals: Totals { since: link.gateway.env.clock.now(), ..Totals::default() },
            id: asked.consumer_id,
            epoch: asked.epoch,
            feed: None,
            queue: VecDeque::new(),
            permits: 0,
            active: None,
            sent: Sent::default(),
            answers: FuturesUnordered::new(),
            chunk_permits: 0,
            masked_batch: None,
            reader_start: None,
            membership: Membership::default(),
            _hold: None,
            link,
            ids,
            request,
            attached,
        }
    }

    /// `None` if the connection has ended.
    async fn serve(&mut self, inbox: &mut Inbox) -> Option<End> {
        self.announce_standing_by().await;
        // It is followed only for a client that takes the topic for one with no partitions.
        let mut partition_count = self.attached.partition().partition_count();
        let is_unpartitioned = self.ids.partition.is_none();
        loop {
            // It listens even with no permits, since that is how the subscription's end is learnt.
            let feed = self.feed.get_or_insert_with(|| self.attached.receive().boxed());
            tokio::select! {
                biased;
                frame = inbox.next() => {
                    if let Some(end) = self.take(frame?.0).await {
                        return Some(end);
                    }
                }
                // It would miss the new partitions unawares. As it attaches again, it is told why it cannot.
                _ = partition_count.wait_for(|count| *count > 1), if is_unpartitioned => {
                    return Some(End::Detached(None));
                }
                Some(answer) = self.answers.next() => self.link.outbox.send(answer).await,
                fed = feed => match fed {
                    Ok(fed) => self.fed(fed).await,
                    Err(_) => return Some(End::Detached(None)),
                },
            }
            self.send().await;
        }
    }

    async fn take(&mut self, Frame { command, credit, .. }: Frame) -> Option<End> {
        let (request_id, answer) = match command {
            Command::Flow(flow) => {
                self.permits = self.permits.saturating_add(flow.permits.into());
                let for_chunks = self.chunk_permits.min(flow.permits);
                self.chunk_permits -= for_chunks;
                self.attached.flow(flow.permits - for_chunks, 0);
                return None;
            }
            Command::Ack(ack) => {
                self.ack(ack, credit).await;
                return None;
            }
            Command::Redeliver(request) => {
                return self.redeliver(request).await.err().map(|_| End::Detached(None));
            }
            Command::CloseConsumer(close) => return Some(End::Closed(close.request_id)),
            Command::Unsubscribe(request) => match self.attached.unsubscribe(request.force()).await {
                Ok(()) => return Some(End::Closed(request.request_id)),
                Err(error) => (request.request_id, Err(Refusal::busy_as(CONSUMER_BUSY, error))),
            },
            Command::Seek(request) => match self.seek(&request).await {
                Ok(()) => return Some(End::Detached(Some(request.request_id))),
                Err(error) => (request.request_id, Err(error.into())),
            },
            Command::LastId(request) => {
                (request.request_id, self.last_id(request.request_id).await.map_err(Refusal::from))
            }
            Command::Stats(request) => (request.request_id, Ok(self.stats(request.request_id).await)),
            _ => return None,
        };
        self.link.outbox.send(answer.unwrap_or_else(|refusal| refusal.answer(request_id))).await;
        None
    }

    fn kind(&self) -> SubscriptionType {
        self.request.consumer.kind
    }

    fn is_shared(&self) -> bool {
        matches!(self.kind(), SubscriptionType::Shared | SubscriptionType::KeyShared)
    }

    fn is_key_shared(&self) -> bool {
        self.kind() == SubscriptionType::KeyShared
    }

    fn served(&self) -> impl Future<Output = Result<PartitionHandle>> + use<> {
        let (broker, partition) = (self.link.gateway.broker.clone(), self.request.partition.clone());
        async move { broker.partition(&partition).await }
    }

    /// The broker speaks only of a change from standing by, and a client expects to hear either.
    async fn announce_standing_by(&mut self) {
        if self.kind() == SubscriptionType::Failover {
            // Calls are answered in order, so by the second answer an active consumer has had the first.
            let mut received = self.attached.receive().boxed();
            drop(self.attached.describe().await);
            match tokio::task::unconstrained(&mut received).now_or_never() {
                Some(fed) => self.feed = Some(std::future::ready(fed).boxed()),
                None => {
                    self.feed = Some(received);
                    self.announce(false).await;
                }
            }
        }
    }

    async fn announce(&mut self, active: bool) {
        if self.kind() == SubscriptionType::Failover && self.active.replace(active) != Some(active) {
            let change = ActiveChange { consumer_id: self.id, active: Some(active) };
            self.link.outbox.send(Command::ActiveChange(change)).await;
        }
    }

    async fn fed(&mut self, Deliveries { entries, active }: Deliveries) {
        self.feed = None;
        // Only permits limit this protocol's consumers.
        self.attached.flow(0, entries.iter().map(|delivery| delivery.entry.body.len() as u32).sum());
        // Nothing is redelivered here, so clients send no acks.
        if !self.request.partition.topic.is_persistent() {
            // The ack of a last chunk is for its whole message. That of an earlier one would drop the rest.
            for delivery in
                entries.iter().filter(|it| it.entry.envelope.chunk.is_none_or(|chunk| chunk.is_last()))
            {
                drop(self.attached.ack(Ack::Individual(delivery.wanted.clone()), Credit::default()));
            }
        }
        self.announce(active).await;
        self.queue.extend(entries.into_iter().map(Outgoing::from));
    }

    /// The broker dispatches only while its count of permits is above zero, so at most one entry is left waiting.
    async fn send(&mut self) {
        let (key_shared, here) = (self.is_key_shared(), self.link.gateway.broker.catalog().region());
        // Clients move dead letters only on shared subscriptions. On others they would ask again without end.
        let tells_redeliveries = self.is_shared();
        while self.permits > 0
            && let Some(outgoing) = self.queue.front_mut()
        {
            let Some(piece) = outgoing.next(here, key_shared, self.masked_batch) else {
                self.queue.pop_front();
                continue;
            };
            let (redeliveries, credit, messages) =
                (outgoing.redeliveries, outgoing.credit.clone(), piece.messages());
            self.queue.pop_front_if(|outgoing| outgoing.is_done());
            self.permits -= messages as i64;
            self.totals.messages += messages;
            self.totals.bytes += piece.body.payload.len() as u64;
            self.totals.redeliveries += if redeliveries > 0 { messages } else { 0 };
            self.sent.note(&piece);
            let message = Message {
                consumer_id: self.id,
                message_id: self.ids.at(piece.span.start),
                redelivery_count: Some(if tells_redeliveries { redeliveries } else { 0 }),
                ack_set: piece.ack_set(),
                epoch: self.epoch,
            };
            for chunk in piece.earlier_chunks {
                self.permits -= 1;
                self.chunk_permits = self.chunk_permits.saturating_add(1);
                self.link.outbox.send_with(Command::Message(message.clone()), chunk, credit.clone()).await;
            }
            self.link.outbox.send_with(Command::Message(message), piece.body, credit).await;
        }
        // The application may take for ever, and must not keep the node's credit from other consumers meanwhile.
        self.queue.iter_mut().for_each(|outgoing| outgoing.credit = None);
    }
}
