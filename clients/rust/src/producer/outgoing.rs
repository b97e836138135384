//! A message with more to it than a value.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::batch::Draft;

use super::batcher::Parcel;
use super::{Confirmation, Producer, SendError};
use crate::{Codec, Error, Region, Result, Timestamp, TraceContext, Transaction};

/// A message being put together, from [`Producer::message`]. Only headers and regions allocate.
#[must_use = "a message does nothing until `send`"]
pub struct Outgoing<'a, T: Codec> {
    producer: &'a Producer<T>,
    value: Option<&'a T::Input>,
    parcel: Parcel<'a>,
    headers: Vec<(String, Option<Bytes>)>,
    partition: Option<u32>,
    regions: Option<Result<Vec<Region>>>,
    transaction: Option<&'a Transaction>,
}

impl<'a, T: Codec> Outgoing<'a, T> {
    #[inline]
    pub(super) fn new(producer: &'a Producer<T>, value: Option<&'a T::Input>) -> Self {
        Self {
            producer,
            value,
            parcel: Parcel::default(),
            headers: Vec::new(),
            partition: None,
            regions: None,
            transaction: None,
        }
    }

    /// Sets the key, which chooses the partition and the Key_Shared consumer, and is what compaction keeps
    /// the latest value of.
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.parcel.draft.key = Some(key.as_ref());
        self
    }

    /// Sets what takes the key's place in choosing a Key_Shared consumer.
    pub fn ordering_key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.parcel.draft.ordering_key = Some(key.as_ref());
        self
    }

    /// Adds a header. Headers keep their order, and a name may repeat.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if name == TraceContext::HEADER {
            self.parcel.trace = TraceContext::parse(value.as_ref());
        }
        self.headers.push((name.into(), Some(Bytes::copy_from_slice(value.as_ref()))));
        self
    }

    /// Says which span sends the message, as its `traceparent` header. Brokers continue that trace, as they do
    /// when a propagator sets the header by name.
    pub fn trace_context(self, context: TraceContext) -> Self {
        self.header(TraceContext::HEADER, context.to_string())
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, name: &str) -> Self {
        self.headers.push((name.into(), None));
        self
    }

    /// Says when the event happened.
    pub fn event_time(mut self, time: impl Into<Timestamp>) -> Self {
        self.parcel.draft.event_time = Some(time.into());
        self
    }

    /// Sends to this partition, whatever the key and the producer's routing.
    pub fn partition(mut self, index: u32) -> Self {
        self.partition = Some(index);
        self
    }

    /// Numbers the message, for a [named](crate::ProducerBuilder::name) producer. A partition drops a message
    /// whose number is not above the last it stored under that name, so numbers must rise, and a repeat
    /// must be routed as its original was. Every built-in routing does that while the topic keeps its
    /// partition count.
    pub fn sequence(mut self, sequence: u64) -> Self {
        self.parcel.sequence = Some(sequence);
        self
    }

    /// Keeps the message from subscriptions until this time. It is stored at once, unbatched.
    pub fn deliver_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.parcel.deliver_at = Some(time.into());
        self
    }

    /// Keeps the message from subscriptions for this long. It is stored at once, unbatched.
    pub fn deliver_after(self, delay: Duration) -> Self {
        // Times are cut to whole milliseconds, which must not make the message early.
        let time =
            self.producer.shared.topic.cluster.now() + delay.saturating_add(Duration::from_micros(1999));
        self.deliver_at(time)
    }

    /// Replicates the message only to these of the topic's regions. With none, it stays in this one.
    pub fn regions(mut self, regions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.regions = Some(regions.into_iter().map(|region| region.as_ref().parse()).collect());
        self
    }

    /// Makes the message count only if the transaction commits. Its [`Confirmation`] then says only that it is stored in
    /// this region, and need not be awaited, since the commit does that.
    pub fn transaction(mut self, transaction: &'a Transaction) -> Self {
        self.transaction = Some(transaction);
        self.parcel.transaction = Some(&transaction.sends.tag);
        self
    }

    /// Queues the message, as [`Producer::send`] does.
    #[inline]
    pub async fn send(self) -> Result<Confirmation, SendError> {
        let shared = &self.producer.shared;
        if self.parcel.sequence.is_some() && shared.options.name.is_none() {
            let advice = "a sequence deduplicates only under a name: open the producer with one";
            return Err(SendError::Refused(Error::invalid(advice)));
        }
        if self.parcel.sequence.is_some() && self.transaction.is_some() {
            let advice = "a message in a transaction takes no sequence, since an abort would use that up";
            return Err(SendError::Refused(Error::invalid(advice)));
        }
        let regions = self.regions.transpose().map_err(SendError::Refused)?;
        let value = self.value.map(T::encode).transpose().map_err(SendError::Refused)?;
        let draft = Draft { headers: &self.headers, value: value.as_deref(), ..self.parcel.draft };
        let confirmation = shared
            .send(self.partition, &Parcel { draft, regions: regions.as_deref(), ..self.parcel })
            .await?;
        if let Some(transaction) = self.transaction {
            transaction.sends.add(shared, regions, &confirmation);
        }
        Ok(confirmation)
    }
}

impl<T: Codec> fmt::Debug for Outgoing<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing").field("topic", self.producer.topic()).finish_non_exhaustive()
    }
}
