//! The messaging service: one connection's producers and consumers, by handle.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_broker::{Consumer, Conventions, Dispatched, Membership, Producer, Read, Scope};
use geminga_protocol::messaging::*;
use geminga_protocol::registry::{SchemaId, SchemaIds, Sources};
use geminga_protocol::rpc::Payload;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaVersion};
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Offset, Origin, Result, TopicId, TopicName};
use geminga_runtime::{Credit, MemoryPool, Reply};
use geminga_security::Action::{Consume, Describe, Produce};
use geminga_security::Resource;
use parking_lot::Mutex;
use tarpc::context::Context;
use tokio::sync::{Mutex as FairMutex, OwnedMutexGuard};
use tokio::task::unconstrained;

use crate::caller::Caller;
use crate::views;

/// The most producers, and the most consumers, on one connection.
const HANDLES_MAX: usize = 100_000;
const FETCH_WAIT_MAX: Duration = Duration::from_secs(30);

/// What a connection has attached. Dropping it detaches them all.
///
/// A right is checked when a handle is made. The connection is closed if that right is revoked.
pub(crate) struct Session<'a> {
    caller: &'a Caller,
    reads: MemoryPool,
    producers: Handles<Producer>,
    consumers: Handles<Consumer>,
}

impl<'a> Session<'a> {
    pub fn new(caller: &'a Caller, reads: MemoryPool) -> Self {
        Self { caller, reads, producers: Handles(Mutex::default()), consumers: Handles(Mutex::default()) }
    }

    pub fn call(&self, request: &MessagingRequest, credit: Credit) -> Call<'_> {
        // The other calls are small, and some wait for ever.
        let bulky = matches!(
            request,
            MessagingRequest::Publish { .. }
                | MessagingRequest::PublishIn { .. }
                | MessagingRequest::Ack { .. }
                | MessagingRequest::AckIn { .. }
                | MessagingRequest::ProducerSchema { .. }
                | MessagingRequest::ConsumerSchema { .. }
        );
        Call { session: self, credit: if bulky { credit } else { Credit::default() } }
    }
}

enum Slot<T> {
    /// Dropping this gives the attachment up.
    Attaching(#[expect(dead_code, reason = "it acts by being dropped")] Reply<()>),
    Attached(T, Arc<FairMutex<Membership>>),
}

struct Handles<T>(Mutex<BTreeMap<Handle, Slot<T>>>);

impl<T> Handles<T> {
    /// Attaches under a handle, unless the handle is closed first.
    async fn attach<R>(&self, handle: Handle, attaching: impl Future<Output = Result<(T, R)>>) -> Result<R> {
        let (open, mut closed) = tokio::sync::oneshot::channel();
        {
            let mut slots = self.0.lock();
            if slots.contains_key(&handle) || slots.len() >= HANDLES_MAX {
                return Err(Error::invalid(format!(
                    "handle {} is in use, or there are {HANDLES_MAX}",
                    handle.0
                )));
            }
            slots.insert(handle, Slot::Attaching(open));
        }
        // A connection's calls run in one task, so no close can come between the wait and the insert.
        let attached = tokio::select! {
            biased;
            _ = &mut closed => return Err(unknown(handle)),
            attached = attaching => attached,
        };
        let mut slots = self.0.lock();
        slots.remove(&handle);
        let (attached, answer) = attached?;
        slots.insert(handle, Slot::Attached(attached, Arc::default()));
        Ok(answer)
    }

    fn with<R>(&self, handle: Handle, call: impl FnOnce(&T) -> R) -> Result<R> {
        match self.0.lock().get(&handle) {
            Some(Slot::Attached(attached, _)) => Ok(call(attached)),
            _ => Err(unknown(handle)),
        }
    }

    /// Waits for the handle's earlier calls, one of which may be waiting for a transaction's coordinator.
    async fn turn(&self, handle: Handle) -> Result<OwnedMutexGuard<Membership>> {
        let membership = match self.0.lock().get(&handle) {
            Some(Slot::Attached(_, membership)) => membership.clone(),
            _ => return Err(unknown(handle)),
        };
        // A call that was made to yield would not yet have its place in the queue.
        Ok(unconstrained(membership.lock_owned()).await)
    }

    fn take(&self, handle: Handle) -> Option<T> {
        match self.0.lock().remove(&handle)? {
            Slot::Attached(attached, _) => Some(attached),
            Slot::Attaching(_) => None,
        }
    }
}

fn unknown(handle: Handle) -> Error {
    Error::new(ErrorCode::DETACHED, format!("nothing is attached under handle {}", handle.0))
}

/// One request, and the credit for its memory.
pub(crate) struct Call<'a> {
    session: &'a Session<'a>,
    credit: Credit,
}

impl Call<'_> {
    async fn store(
        self,
        transaction: Option<TransactionId>,
        handle: Handle,
        requests: Vec<Publish>,
    ) -> Result<Vec<Result<Receipt>>> {
        if requests.len() > PUBLISHES_MAX {
            return Err(Error::invalid(format!("a call publishes at most {PUBLISHES_MAX} batches")));
        }
        let Session { producers, caller, .. } = self.session;
        let mut membership = producers.turn(handle).await?;
        if let Some(id) = transaction {
            let partition = producers.with(handle, |producer| producer.partition().clone())?;
            membership.join(id, &partition, &caller.principal).await?;
        }
        let stored =
            producers.with(handle, |producer| producer.publish(requests, transaction, self.credit))?;
        drop(membership);
        Ok(stored.await)
    }
}

impl Messaging for Call<'_> {
    async fn lookup(self, _: Context, topic: TopicName, create: bool) -> Result<Route> {
        self.session.caller.lookup(&topic, create).await
    }

    async fn lookup_for_reading(self, _: Context, topic: TopicName) -> Result<Route> {
        self.session.caller.may(Describe, &topic).await?.copies().lookup_for_reading(&topic).await
    }

    async fn home_brokers(self, _: Context, namespace: NamespaceName) -> Result<Vec<String>> {
        let broker = self.session.caller.may(Describe, &namespace).await?;
        Ok(broker
            .homes()
            .elsewhere(&namespace)
            .map_or_else(|| broker.brokers(), |home| broker.homes().brokers_of(&home)))
    }

    async fn open_producer(
        self,
        _: Context,
        handle: Handle,
        request: OpenProducer,
    ) -> Result<ProducerOpened> {
        let open = async {
            self.session.caller.partition(Produce, &request.partition).await?.open_producer(request).await
        };
        self.session.producers.attach(handle, open).await
    }

    async fn publish(
        self,
        _: Context,
        handle: Handle,
        requests: Vec<Publish>,
    ) -> Result<Vec<Result<Receipt>>> {
        self.store(None, handle, requests).await
    }

    async fn close_producer(self, _: Context, handle: Handle, forget: bool) -> Result<()> {
        if let Some(producer) = self.session.producers.take(handle) {
            producer.close(forget);
        }
        Ok(())
    }

    async fn subscribe(self, _: Context, handle: Handle, request: Subscribe) -> Result<Subscribed> {
        let subscribe = async {
            let partition = self.session.caller.partition(Consume, &request.partition).await?;
            let consumer = partition.subscribe(request, Conventions::default()).await?;
            let subscribed = Subscribed { seeks: consumer.seeks(), origin: partition.log_id().0.clone() };
            Ok((consumer, subscribed))
        };
        self.session.consumers.attach(handle, subscribe).await
    }

    async fn flow(self, _: Context, handle: Handle, messages: u32, bytes: u32) -> Result<()> {
        self.session.consumers.with(handle, |consumer| consumer.flow(messages, bytes))
    }

    async fn receive(self, _: Context, handle: Handle) -> Result<Received> {
        let received = self.session.consumers.with(handle, Consumer::receive)?.await?;
        let stored: usize = received.entries.iter().map(|dispatched| dispatched.entry.body.len()).sum();
        let deliveries: Vec<_> = received.entries.into_iter().map(delivery).collect();
        // The client counts its credit in what it is sent, which for another format is not what is stored.
        let sent: usize = deliveries.iter().map(|delivery| delivery.batch.0.len()).sum();
        if sent != stored {
            drop(
                self.session.consumers.with(handle, |consumer| consumer.refund(stored as i64 - sent as i64)),
            );
        }
        Ok(Received { deliveries, active: received.active })
    }

    async fn ack(self, _: Context, handle: Handle, ack: Ack) -> Result<()> {
        self.session.consumers.with(handle, |consumer| consumer.ack(ack, self.credit))?.await
    }

    async fn nack(
        self,
        _: Context,
        handle: Handle,
        offsets: Vec<Range<Offset>>,
        delay_ms: Option<u64>,
    ) -> Result<()> {
        self.session
            .consumers
            .with(handle, |consumer| consumer.nack(offsets, delay_ms.map(Duration::from_millis)))?
            .await
    }

    async fn close_consumer(self, _: Context, handle: Handle) -> Result<()> {
        match self.session.consumers.take(handle) {
            Some(consumer) => consumer.close().await,
            None => Ok(()),
        }
    }

    async fn fetch(self, _: Context, request: Fetch) -> Result<Fetched> {
        let Fetch { partition, from, bytes_max, wait_ms, compacted, origin: expected } = request;
        let partition = self.session.caller.partition_for_reading(&partition).await?;
        let origin = partition.log_id().0.clone();
        if expected.as_ref().is_some_and(|expected| *expected != origin) {
            return Ok(Fetched {
                deliveries: Vec::new(),
                next: from,
                end: partition.range().end,
                origin,
                view_end: compacted,
            });
        }
        let scope = views::scope(compacted);
        let start = partition.readable_as(scope).start;
        let from = from.max(start);
        let wait = Duration::from_millis(wait_ms.into()).min(FETCH_WAIT_MAX);
        let page = partition
            .read(Read { from, bytes_max: bytes_max as usize, scope }, wait, &self.session.reads)
            .await?;
        if let Scope::Table(view) = page.scope {
            partition.check_view(view, from)?;
        }
        let has_holes = expected.is_some() && partition.topic().policies.compaction_in_place;
        let end = partition.range().end;
        let dispatch = |entry: &Arc<geminga_entry::Entry>| Dispatched {
            wanted: page.offsets_of(entry),
            entry: entry.clone(),
            redeliveries: 0,
            exhausted: false,
            credit: page.credit.clone(),
        };
        let deliveries = page.entries.iter().map(dispatch).filter(|entry| !entry.wanted.is_empty());
        let deliveries = deliveries.inspect(|it| partition.delivered(&it.entry, it.messages())).map(delivery);
        Ok(Fetched {
            deliveries: deliveries.collect(),
            next: page.span.end,
            end,
            origin,
            view_end: views::number(page.scope).or(has_holes.then_some(start)),
        })
    }

    async fn locate(self, _: Context, partition: PartitionRef, position: Position) -> Result<Offset> {
        self.session.caller.partition_for_reading(&partition).await?.offset_at(&position).await
    }

    async fn producer_schema(
        self,
        _: Context,
        topic: TopicName,
        id: TopicId,
        schema: Schema,
    ) -> Result<SchemaVersion> {
        let catalog = self.session.caller.may(Produce, &topic).await?.catalog();
        catalog.check_topic_id(&topic, id).await?;
        catalog.producer_schema(&topic, &schema).await
    }

    async fn consumer_schema(self, _: Context, topic: TopicName, id: TopicId, schema: Schema) -> Result<()> {
        let catalog = self.session.caller.may(Consume, &topic).await?.catalog();
        catalog.check_topic_id(&topic, id).await?;
        catalog.consumer_schema(&topic, &schema).await
    }

    async fn writer_schema(
        self,
        _: Context,
        topic: TopicName,
        id: TopicId,
        version: SchemaVersion,
    ) -> Result<SchemaInfo> {
        let catalog = self.session.caller.may(Describe, &topic).await?.catalog();
        catalog.check_topic_id(&topic, id).await?;
        catalog.schema(&topic, Some(version)).await
    }

    async fn bookmark(
        self,
        _: Context,
        partition: PartitionRef,
        offset: Offset,
    ) -> Result<(Frontier, Origin)> {
        let partition = self.session.caller.partition_for_reading(&partition).await?;
        Ok((partition.bookmark(offset).await?, partition.log_id().0.clone()))
    }

    async fn is_whole_from(self, _: Context, partition: PartitionRef, offset: Offset) -> Result<bool> {
        Ok(self.session.caller.partition_for_reading(&partition).await?.is_whole_from(offset))
    }

    async fn resume(self, _: Context, partition: PartitionRef, bookmark: Frontier) -> Result<Resumed> {
        self.session.caller.partition_for_reading(&partition).await?.resume(&bookmark).await
    }

    async fn registry_ids(self, _: Context, topic: TopicName) -> Result<SchemaIds> {
        self.session.caller.may(Describe, &topic).await?.catalog().registry_ids(&topic).await
    }

    async fn registry_schema(self, _: Context, topic: TopicName, id: SchemaId) -> Result<Sources> {
        self.session.caller.may(Describe, &topic).await?.catalog().registry_sources(&topic, id).await
    }

    async fn begin_transaction(self, _: Context, timeout_ms: u64) -> Result<TransactionId> {
        let caller = self.session.caller;
        caller.may(Describe, Resource::Region).await?.begin_transaction(timeout_ms, &caller.principal).await
    }

    async fn publish_in(
        self,
        _: Context,
        transaction: TransactionId,
        handle: Handle,
        requests: Vec<Publish>,
    ) -> Result<Vec<Result<Receipt>>> {
        self.store(Some(transaction), handle, requests).await
    }

    async fn ack_in(self, _: Context, transaction: TransactionId, handle: Handle, ack: Ack) -> Result<()> {
        let Session { consumers, caller, .. } = self.session;
        let mut membership = consumers.turn(handle).await?;
        let partition = consumers.with(handle, |consumer| consumer.partition().clone())?;
        membership.join(transaction, &partition, &caller.principal).await?;
        drop(membership);
        consumers.with(handle, |consumer| consumer.ack_in(transaction, ack, self.credit))?.await
    }

    async fn end_transaction(self, _: Context, transaction: TransactionId, outcome: Outcome) -> Result<()> {
        let caller = self.session.caller;
        caller
            .may(Describe, Resource::Region)
            .await?
            .end_transaction(transaction, outcome, &caller.principal)
            .await
    }

    async fn await_copies(self, _: Context, request: AwaitCopies) -> Result<()> {
        self.session.caller.partition(Produce, &request.partition).await?.await_copies(request).await
    }
}

fn delivery(Dispatched { entry, wanted, redeliveries, exhausted, credit }: Dispatched) -> Delivery {
    let envelope = &entry.envelope;
    Delivery {
        offset: envelope.offset,
        origin: envelope.origin.clone(),
        sequence: envelope.origin_sequence,
        producer: envelope.producer.clone(),
        wanted,
        redeliveries,
        exhausted,
        deliver_at: envelope.deliver_at,
        chunk: envelope.chunk,
        schema: envelope.schema,
        batch: Payload(credit.cover(entry.native_body())),
    }
}
