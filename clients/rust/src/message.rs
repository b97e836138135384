//! A received message: a place in a batch that it shares with its neighbours.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use geminga_protocol::batch::{Batch, Place, Record};
use geminga_protocol::messaging::Delivery;

use crate::chunks::Joined;
use crate::cluster::Topic;
use crate::consumer::Receipt;
use crate::{ClientName, Codec, Error, MessageId, Offset, Origin, Result, Timestamp, TopicName};
use crate::{SchemaInfo, SchemaVersion, TraceContext};

/// A stored batch as it arrived, not yet opened.
pub(crate) struct Arrival {
    pub topic: TopicName,
    pub partition: u32,
    pub delivery: Delivery,
    /// The whole message, when the batch is the last chunk of a message.
    pub joined: Option<Joined>,
    /// Where a consumer's acks go.
    pub receipt: Option<Receipt>,
    /// Where its schema is fetched from.
    pub source: Option<Arc<Topic>>,
}

/// What the messages of one batch share.
struct Entry {
    topic: TopicName,
    partition: u32,
    offset: Offset,
    origin: Origin,
    sequence: u64,
    producer: ClientName,
    redeliveries: u32,
    deliver_at: Option<Timestamp>,
    batch: Result<Batch>,
    joined: Option<Joined>,
    receipt: Option<Receipt>,
    schema: Option<(SchemaVersion, Arc<Topic>)>,
}

/// Walks the wanted messages of a batch.
pub(crate) struct Messages {
    entry: Arc<Entry>,
    /// What is left of them, last first, with no empty range.
    wanted: Vec<Range<Offset>>,
    /// The offset of the record at `place`.
    offset: Offset,
    place: Place,
}

impl Messages {
    pub fn open(arrival: Arrival) -> Self {
        let Arrival { topic, partition, delivery, joined, receipt, source } = arrival;
        let schema = delivery.schema.zip(source);
        let Delivery {
            offset, origin, sequence, producer, mut wanted, redeliveries, deliver_at, batch, ..
        } = delivery;
        let batch = Batch::open(&batch.0);
        let place = batch.as_ref().map(|batch| batch.records().place()).unwrap_or_default();
        wanted.retain(|range| !range.is_empty());
        wanted.reverse();
        let entry = Entry {
            topic,
            partition,
            offset,
            origin,
            sequence,
            producer,
            redeliveries,
            deliver_at,
            batch,
            joined,
            receipt,
            schema,
        };
        Self { entry: Arc::new(entry), wanted, offset, place }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    #[inline]
    pub fn next<T>(&mut self) -> Option<Message<T>> {
        let range = self.wanted.last_mut()?;
        let offset = range.next()?;
        if range.is_empty() {
            self.wanted.pop();
        }
        if let Ok(batch) = &self.entry.batch
            && offset > self.offset
        {
            let mut records = batch.records_from(self.place);
            records.nth((offset - self.offset - 1) as usize);
            (self.offset, self.place) = (offset, records.place());
        }
        Some(Message { entry: self.entry.clone(), offset, place: self.place, codec: PhantomData })
    }
}

/// A message, as a reader or a consumer gets it.
///
/// It keeps the network buffer that it came in alive, so copy out what is to be held for long. A message
/// whose batch is malformed still has its place and id: its value is an error, and its other fields are
/// empty.
pub struct Message<T = Bytes> {
    entry: Arc<Entry>,
    offset: Offset,
    place: Place,
    codec: PhantomData<fn() -> T>,
}

impl<T: Codec> Message<T> {
    /// Decodes the value. `None` is a null value, such as a tombstone.
    ///
    /// An error concerns this message alone, which can be acked or nacked like any other.
    pub fn value(&self) -> Result<Option<T::Output>> {
        let bytes = match (self.joined(), &self.entry.batch) {
            (None, Ok(batch)) => self.bytes()?.map(|value| batch.share(value)),
            (Some(Ok(joined)), _) => Some(joined.clone()),
            (Some(Err(error)), _) | (_, Err(error)) => return Err(self.unreadable(error)),
        };
        bytes.map(T::decode).transpose().map_err(|error| self.unreadable(&error))
    }
}

impl<T> Message<T> {
    /// The value as it was published, not decoded. `None` is a null value. It is an error if the message's
    /// batch is malformed.
    #[inline]
    pub fn bytes(&self) -> Result<Option<&[u8]>> {
        match (self.joined(), &self.entry.batch) {
            (None, Ok(_)) => match self.record() {
                Some(record) => Ok(record.value),
                None => Err(self.unreadable(&Error::invalid("its batch is too short to hold it"))),
            },
            (Some(Ok(joined)), _) => Ok(Some(joined)),
            (Some(Err(error)), _) | (_, Err(error)) => Err(self.unreadable(error)),
        }
    }

    /// The key. A null key differs from an empty one.
    pub fn key(&self) -> Option<&[u8]> {
        self.record()?.key
    }

    /// What took the key's place in choosing a Key_Shared consumer.
    pub fn ordering_key(&self) -> Option<&[u8]> {
        self.record()?.ordering_key
    }

    /// The headers in the order they were given: names, which may repeat, and nullable values.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.record().map(|record| record.headers).unwrap_or_default()
    }

    /// The value of the last header of this name, unless there is none or it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(found, _)| *found == name).last()?.1
    }

    /// The span that sent it, from its `traceparent` header.
    pub fn trace_context(&self) -> Option<TraceContext> {
        TraceContext::parse(self.header(TraceContext::HEADER)?)
    }

    /// When the producer was given the message, by the producer's clock.
    pub fn publish_time(&self) -> Timestamp {
        self.record().map(|record| record.publish_time).unwrap_or_default()
    }

    /// When the event happened, if the application said.
    pub fn event_time(&self) -> Option<Timestamp> {
        self.record()?.event_time
    }

    /// The time before which no subscription got the message, if it was delayed.
    pub fn deliver_at(&self) -> Option<Timestamp> {
        self.entry.deliver_at
    }

    /// Whether it may come after messages with higher offsets, so that their cumulative acks leave it out.
    #[inline]
    pub(crate) fn is_out_of_order(&self) -> bool {
        self.entry.deliver_at.is_some() || self.entry.joined.is_some()
    }

    /// The message's identity, which is the same in every region.
    pub fn id(&self) -> MessageId {
        let sequence = self.origin_sequence();
        MessageId { origin: self.entry.origin.clone(), partition: self.entry.partition, sequence }
    }

    #[inline]
    pub(crate) fn origin_sequence(&self) -> u64 {
        self.entry.sequence.wrapping_add(self.offset.wrapping_sub(self.entry.offset))
    }

    /// Where it was first published.
    pub fn origin(&self) -> &Origin {
        &self.entry.origin
    }

    /// The topic that it came from.
    pub fn topic(&self) -> &TopicName {
        &self.entry.topic
    }

    /// Its partition.
    pub fn partition(&self) -> u32 {
        self.entry.partition
    }

    /// Its place in its partition, in this region.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Who published it.
    pub fn producer(&self) -> &ClientName {
        &self.entry.producer
    }

    /// The sequence number that its producer gave it.
    pub fn sequence(&self) -> u64 {
        self.record().map_or(0, |record| record.sequence)
    }

    /// The version of its topic's schema that it was written with, if its producer declared one.
    pub fn schema_version(&self) -> Option<SchemaVersion> {
        self.entry.schema.as_ref().map(|(version, _)| *version)
    }

    /// The schema that it was written with. A consumer or reader fetches each version once.
    pub async fn schema(&self) -> Result<Option<Arc<SchemaInfo>>> {
        let Some((version, topic)) = &self.entry.schema else { return Ok(None) };
        topic.writer_schema(*version).await.map(Some).map_err(|error| self.unreadable(&error))
    }

    pub(crate) fn redeliveries(&self) -> u32 {
        self.entry.redeliveries
    }

    /// The offsets of its chunks, if it has any.
    #[inline]
    pub(crate) fn chunk_offsets(&self) -> &[Offset] {
        self.entry.joined.as_ref().map_or(&[], |joined| &joined.offsets)
    }

    #[inline]
    fn joined(&self) -> Option<&Result<Bytes>> {
        self.entry.joined.as_ref().map(|joined| &joined.value)
    }

    pub(crate) fn receipt(&self) -> Option<&Receipt> {
        self.entry.receipt.as_ref()
    }

    #[inline]
    fn record(&self) -> Option<Record<'_>> {
        self.entry.batch.as_ref().ok()?.records_from(self.place).next()
    }

    #[cold]
    fn unreadable(&self, why: &Error) -> Error {
        Error::new(why.code(), format!("cannot read message {} of {}: {why}", self.id(), self.topic()))
    }
}

impl<T> Clone for Message<T> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", self.topic())
            .field("id", &format_args!("{}", self.id()))
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
