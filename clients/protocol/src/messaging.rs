//! The service that producers, consumers and readers call.
//!
//! Each producer, consumer or fetch deals with one partition, at the broker that [`Messaging::lookup`]
//! names. A [`Handle`] lives as long as its connection. The server starts a connection's calls in the
//! order they arrive, so calls begun with [`crate::rpc::start`] may be pipelined.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::registry::{SchemaId, SchemaIds, Sources};
use crate::rpc::Payload;
use crate::schema::{Schema, SchemaInfo, SchemaVersion};
use crate::trace::Parents;
use crate::transaction::{Outcome, TransactionId};
use crate::{
    ClientName, MessageId, NamespaceName, Offset, Origin, Region, Result, SubscriptionName, Timestamp,
};
use crate::{TopicId, TopicName};

pub use service::*;

#[allow(missing_docs)] // tarpc generates items that cannot be documented.
mod service {
    use super::*;

    /// Publishing and consuming. Methods are only ever appended.
    #[tarpc::service]
    pub trait Messaging {
        /// Finds a topic's partitions and their brokers. With `create`, a missing topic is made if
        /// policy allows. Any broker answers.
        async fn lookup(topic: TopicName, create: bool) -> Result<Route>;

        /// Attaches a producer. With [`AccessMode::WaitForExclusive`] the answer waits for its turn.
        async fn open_producer(handle: Handle, request: OpenProducer) -> Result<ProducerOpened>;

        /// Stores up to [`PUBLISHES_MAX`] batches, each as an entry of its own, and answers for each in turn.
        /// Any error but `OUTCOME_UNKNOWN` means that nothing of the batch, or of the call, was stored. After
        /// a batch's error the handle's later ones are refused with `DETACHED`: attach again under a new
        /// handle, and resend in order.
        async fn publish(handle: Handle, requests: Vec<Publish>) -> Result<Vec<Result<Receipt>>>;

        /// Detaches a producer. With `forget`, its name will never send again, so the broker drops its
        /// deduplication mark.
        async fn close_producer(handle: Handle, forget: bool) -> Result<()>;

        /// Attaches a consumer with no credit, creating the subscription if it is new.
        async fn subscribe(handle: Handle, request: Subscribe) -> Result<Subscribed>;

        /// Adds credit. Entries go out while both balances are above zero, and are charged their wanted
        /// messages and their body's length, so a balance can go below zero.
        async fn flow(handle: Handle, messages: u32, bytes: u32) -> Result<()>;

        /// Waits until there are deliveries or the consumer's activity changes. Up to
        /// [`RECEIVES_MAX`] may wait at once, and they are answered in the order they were made.
        async fn receive(handle: Handle) -> Result<Received>;

        /// Acknowledges messages. The answer comes once that is durable.
        async fn ack(handle: Handle, ack: Ack) -> Result<()>;

        /// Asks for messages again, after `delay_ms` or else the consumer's back-off.
        async fn nack(handle: Handle, offsets: Vec<Range<Offset>>, delay_ms: Option<u64>) -> Result<()>;

        /// Detaches a consumer. Its unacked messages go to others, and that is not counted as a redelivery.
        async fn close_consumer(handle: Handle) -> Result<()>;

        /// Reads entries with no subscription.
        async fn fetch(request: Fetch) -> Result<Fetched>;

        /// Turns a position into the offset of the first message at or after it.
        async fn locate(partition: PartitionRef, position: Position) -> Result<Offset>;

        /// The version to publish under, which is registered if the schema is new. Any broker answers.
        async fn producer_schema(topic: TopicName, id: TopicId, schema: Schema) -> Result<SchemaVersion>;

        /// Checks that a schema reads what the topic's producers write. Any broker answers.
        async fn consumer_schema(topic: TopicName, id: TopicId, schema: Schema) -> Result<()>;

        /// The schema that a [`Delivery`] names. Any broker answers.
        async fn writer_schema(topic: TopicName, id: TopicId, version: SchemaVersion) -> Result<SchemaInfo>;

        /// Says where an offset is in terms that hold in every region, and gives the partition's own origin.
        async fn bookmark(partition: PartitionRef, offset: Offset) -> Result<(Frontier, Origin)>;

        /// Finds an offset at or before the first message that is not behind a bookmark.
        async fn resume(partition: PartitionRef, bookmark: Frontier) -> Result<Resumed>;

        /// The ids in the schema registry of a topic's namespace. Any broker answers.
        async fn registry_ids(topic: TopicName) -> Result<SchemaIds>;

        /// The schema that one of them stands for. Any broker answers.
        async fn registry_schema(topic: TopicName, id: SchemaId) -> Result<Sources>;

        /// Whether nothing from an offset on has expired, and no part of the log is lost.
        async fn is_whole_from(partition: PartitionRef, offset: Offset) -> Result<bool>;

        /// Begins a transaction, which only the caller's role can go on with. Any broker answers.
        async fn begin_transaction(timeout_ms: u64) -> Result<TransactionId>;

        /// Like [`Messaging::publish`], in a transaction. Whatever their ack level, the batches are answered once they are
        /// committed in this region. It fails with `NOT_OPEN` once the transaction has ended.
        async fn publish_in(
            transaction: TransactionId,
            handle: Handle,
            requests: Vec<Publish>,
        ) -> Result<Vec<Result<Receipt>>>;

        /// Like [`Messaging::ack`], in a transaction. It may be repeated, and fails with `CONFLICT` if a message is acked
        /// already, or in another transaction.
        async fn ack_in(transaction: TransactionId, handle: Handle, ack: Ack) -> Result<()>;

        /// Commits or aborts. It may be repeated. It fails with `NOT_OPEN` if the transaction has ended the other way, and
        /// with `NOT_FOUND` once it is forgotten. Any broker answers.
        async fn end_transaction(transaction: TransactionId, outcome: Outcome) -> Result<()>;

        /// Waits until what a transaction has committed in a partition is in as many regions as its batches asked for.
        async fn await_copies(request: AwaitCopies) -> Result<()>;

        /// Like `lookup`, for a caller that only fetches. A standby names its own brokers, where `lookup` names its home's.
        async fn lookup_for_reading(topic: TopicName) -> Result<Route>;

        /// The brokers of a namespace's home, for a call that has failed with `NOT_HOME`.
        async fn home_brokers(namespace: NamespaceName) -> Result<Vec<String>>;
    }
}

/// The most batches in one [`Messaging::publish`].
pub const PUBLISHES_MAX: usize = 64;
/// The most [`Messaging::receive`] calls that may wait for one consumer.
pub const RECEIVES_MAX: usize = 8;

/// A producer or consumer on one connection. The client picks the number and does not reuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Handle(pub u64);

/// One partition of one life of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRef {
    /// The topic's name.
    pub topic: TopicName,
    /// From [`Route::topic_id`]. If the topic has been deleted since, the request gets `NOT_FOUND`.
    pub topic_id: TopicId,
    /// The partition, from 0.
    pub index: u32,
}

/// Where a topic's partitions are served.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// The topic's present life.
    pub topic_id: TopicId,
    /// Brokers' addresses, as `host:port`.
    pub brokers: Vec<String>,
    /// For each partition, its owner's index in `brokers`.
    pub owners: Vec<u32>,
    /// The index in `brokers` of the broker that answered, which the client can already reach. It is
    /// [`Route::ANOTHER_REGION`] if they are those of the topic's home, and the one that answered is a standby's.
    pub answered_by: Option<u32>,
}

impl Route {
    /// An index that no broker has.
    pub const ANOTHER_REGION: u32 = u32::MAX;
}

/// Who else may publish to a topic while a producer does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AccessMode {
    /// Any other shared producer.
    #[default]
    Shared,
    /// Nobody. Refused if another producer is attached.
    Exclusive,
    /// Nobody. Waits until the other producers have gone.
    WaitForExclusive,
    /// Nobody. Fences the other producers.
    ExclusiveWithFencing,
}

/// A producer's request to attach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenProducer {
    /// Where to publish.
    pub partition: PartitionRef,
    /// The name that sequences are deduplicated under.
    pub name: ClientName,
    /// Tells a reconnecting producer, which replaces its old attachment, from a rival of the same name.
    pub instance: Instance,
    /// Who else may publish.
    pub access: AccessMode,
    /// The epoch from an earlier grant of exclusive access. `FENCED` if there has been another since.
    pub epoch: Option<u64>,
}

/// One producer or consumer object across its reconnections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// Random, and fixed for the object's life.
    pub id: u64,
    /// Rises with each try, so that a delayed request cannot replace a newer attachment.
    pub attempt: u64,
}

/// The answer to [`OpenProducer`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerOpened {
    /// The highest committed sequence under this name. The answer waits for the name's pending writes.
    pub last_sequence: Option<u64>,
    /// The epoch of exclusive access, to present on reconnecting.
    pub epoch: Option<u64>,
    /// Names the region's copy of the partition. Sequences are deduplicated only for as long as it stays the same.
    pub origin: Origin,
}

/// When a producer hears back. It never changes how a message is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Acks {
    /// Once the message is on its way. A crash may lose it.
    None,
    /// Once the partition's owner has put it in order. A crash may lose it.
    Leader,
    /// Once it is synced to a quorum of storage nodes.
    #[default]
    All,
    /// Once it is committed in this many regions, this one included.
    Regions(u8),
}

/// One batch and how to treat it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publish {
    /// Counts the handle's publishes from 0, so that one that overtakes another is refused.
    pub turn: u64,
    /// When to answer.
    pub acks: Acks,
    /// Subscriptions do not get the message before this time. The batch holds one message.
    pub deliver_at: Option<Timestamp>,
    /// Set when the batch's one message is a chunk of a larger one.
    pub chunk: Option<Chunk>,
    /// Replicate only to these of the topic's regions. Empty keeps the batch in this region.
    pub regions: Option<Vec<Region>>,
    /// The schema of its values, from [`Messaging::producer_schema`].
    pub schema: Option<SchemaVersion>,
    /// What its messages' `traceparent` headers say, so that the broker need not open it.
    pub traces: Parents,
    /// A [native batch](crate::batch).
    pub batch: Payload,
}

/// A chunk's place in its message. Every chunk has the message's sequence, keys and times and a slice of
/// its value. The last has the headers too, and gives the message its offset and id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// Random, and the same in all chunks of a message.
    pub message: u64,
    /// This chunk's number, from 0.
    pub index: u32,
    /// The number of chunks.
    pub count: u32,
    /// The size of the whole value.
    pub total_bytes: u64,
}

impl Chunk {
    /// Whether this chunk completes its message.
    pub fn is_last(&self) -> bool {
        self.index.checked_add(1) == Some(self.count)
    }
}

/// What became of a batch that was not refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    /// Committed. Its messages have consecutive offsets and origin sequences.
    Stored {
        /// How many leading messages were left out because they were stored already.
        duplicates: u32,
        /// The offset of the first message after those.
        offset: Offset,
        /// The origin of the messages.
        origin: Origin,
        /// The origin sequence of the first message after the duplicates.
        sequence: u64,
    },
    /// Every message was committed before.
    Duplicate,
    /// Put in order but not known to be stored: an ack level below `All`, or a non-persistent topic.
    Accepted,
}

impl Receipt {
    /// The offsets that a batch of `count` messages was given, if they are known.
    pub fn offsets(&self, count: u32) -> Option<Range<Offset>> {
        match self {
            Self::Stored { offset, duplicates, .. } => {
                Some(*offset..offset + u64::from(count.saturating_sub(*duplicates)))
            }
            Self::Duplicate | Self::Accepted => None,
        }
    }
}

/// Batches of a committed transaction that are to be in several regions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitCopies {
    /// Where they are.
    pub partition: PartitionRef,
    /// Their [`Publish::acks`].
    pub acks: Acks,
    /// Their [`Publish::regions`].
    pub regions: Option<Vec<Region>>,
    /// Offsets that include theirs. With `None` it waits for all that the partition has.
    pub offsets: Option<Range<Offset>>,
}

/// A place to start reading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that is kept.
    Earliest,
    /// The next message to be published.
    #[default]
    Latest,
    /// This offset, or the nearest one that exists.
    Offset(Offset),
    /// The first message published at or after this time.
    Time(Timestamp),
    /// This message. A broker takes it only for the id's own partition. For the topic's others, the client
    /// locates the message, reads its publish time, and uses that as a [`Position::Time`].
    Id(MessageId),
    /// A place from which on no stored message was published before this time. It is as early as the index can
    /// tell, so later times may precede it.
    #[doc(hidden)]
    Until(Timestamp),
}

/// How a subscription shares messages among its consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SubscriptionType {
    /// One consumer. A second is refused.
    #[default]
    Exclusive,
    /// One active consumer per partition. The others stand by.
    Failover,
    /// Round-robin among the consumers that have credit.
    Shared,
    /// One consumer per key at a time, in order.
    KeyShared,
    /// One of Kafka's consumer groups or share groups. Reports give this type, and no consumer can attach with it.
    Group,
}

/// How long a nacked message waits: `first_ms`, doubling with each redelivery up to `max_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NackBackoff {
    /// The wait before the first redelivery.
    pub first_ms: u64,
    /// The longest wait.
    pub max_ms: u64,
}

/// A consumer's request to attach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscribe {
    /// What to consume.
    pub partition: PartitionRef,
    /// The subscription's name.
    pub subscription: SubscriptionName,
    /// Where a new subscription starts: not [`Position::Id`]. An existing one stays where it is.
    pub start: Position,
    /// Whether a new subscription's acks cross to the topic's other regions.
    pub replicated: bool,
    /// The consumer and its wishes.
    pub consumer: ConsumerOptions,
}

/// The answer to [`Subscribe`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscribed {
    /// The stamp of the subscription's latest seek, in any region, or 0. A consumer that attaches again and
    /// finds a higher one drops its unanswered acks, which would undo the seek.
    pub seeks: u64,
    /// Names the partition's log. An offset means the same message only for as long as it stays the same.
    pub origin: Origin,
}

/// What a subscription needs to know of a consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    /// Orders Failover consumers, and places a Key_Shared one among the slots.
    pub name: ClientName,
    /// Lets a reconnecting consumer replace its old attachment.
    pub instance: Instance,
    /// Must match the other attached consumers.
    pub kind: SubscriptionType,
    /// Shared and Failover prefer the lowest number.
    pub priority: u32,
    /// The slots that a Key_Shared consumer takes. Empty lets the broker divide them.
    pub key_slots: Vec<RangeInclusive<u16>>,
    /// A message not acked within this time is delivered again.
    pub ack_timeout_ms: Option<u64>,
    /// How long a nacked message waits.
    pub nack_backoff: NackBackoff,
    /// A message redelivered more often than this comes marked [`Delivery::exhausted`].
    pub redeliveries_max: Option<u32>,
    /// Deliveries pause at this many unacked messages. The topic's policy applies if it is lower.
    pub unacked_max: Option<u64>,
    /// Read the compacted view where there is one. Exclusive and Failover only.
    pub compacted: bool,
}

/// Messages that a consumer is done with. One offset of a chunked message stands for all its chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ack {
    /// These, in at most [`crate::limits::ACK_RANGES_MAX`] ranges.
    Individual(Vec<Range<Offset>>),
    /// This one and all before it, except delayed or chunked messages that the consumer was not sent
    /// ahead of it. Refused on Shared and Key_Shared.
    Cumulative(Offset),
}

/// A stored batch on its way to a consumer or reader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The offset of the batch's first message. Message `i` has `offset + i`.
    pub offset: Offset,
    /// Where the batch was first stored.
    pub origin: Origin,
    /// The origin sequence of the batch's first message. Message `i` has `sequence + i`.
    pub sequence: u64,
    /// Who published it.
    pub producer: ClientName,
    /// The offsets to hand to the application, ascending. The batch's other messages are skipped.
    pub wanted: Vec<Range<Offset>>,
    /// How often these messages were nacked, timed out, or held by a consumer that vanished.
    pub redeliveries: u32,
    /// They are past [`ConsumerOptions::redeliveries_max`]: the client publishes them to its dead-letter
    /// topic and acks them.
    pub exhausted: bool,
    /// The delivery time that it was published with.
    pub deliver_at: Option<Timestamp>,
    /// Set for a chunk. A consumer gets a message's chunks in order from 0, and again from 0 after a nack.
    /// It ignores a chunk that does not continue what it holds.
    pub chunk: Option<Chunk>,
    /// The schema that its values were written with.
    pub schema: Option<SchemaVersion>,
    /// A [native batch](crate::batch).
    pub batch: Payload,
}

/// The answer to [`Messaging::receive`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    /// In the order of dispatch.
    pub deliveries: Vec<Delivery>,
    /// False while a Failover consumer stands by. A consumer is taken to start out inactive.
    pub active: bool,
}

/// A read with no subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    /// What to read.
    pub partition: PartitionRef,
    /// The first offset wanted. If it has expired, reading starts at the oldest that is kept.
    pub from: Offset,
    /// Stop after the entry that passes this many bytes. The broker may return fewer.
    pub bytes_max: u32,
    /// How long to wait for a message at the end of the partition. The broker caps it at 30 s.
    pub wait_ms: u32,
    /// Read the compacted view: at first one of the constants here, and then [`Fetched::view_end`].
    pub compacted: Option<Offset>,
    /// The name of the partition's log when `from` was found. If it is another now, nothing is read.
    pub origin: Option<Origin>,
}

impl Fetch {
    /// The reader has seen no earlier message, so its view has no tombstones.
    pub const VIEW_FRESH: Offset = Offset::MAX;
    /// It may have seen any earlier message.
    pub const VIEW_RESUMED: Offset = Offset::MAX - 1;
}

/// The answer to [`Fetch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetched {
    /// In order of offset.
    pub deliveries: Vec<Delivery>,
    /// Where the next fetch starts. It can move on even when there are no deliveries.
    pub next: Offset,
    /// The offset after the last committed message.
    pub end: Offset,
    /// The name of the log that these offsets belong to.
    pub origin: Origin,
    /// The next [`Fetch::compacted`]. For a fresh reader it is the offset at which its view ends. A fetch that is not
    /// compacted and names its log gets the start of that, if the log is compacted in place and so has holes.
    pub view_end: Option<Offset>,
}

/// A place in a partition that holds in every region: for each origin, the sequence below which all is
/// behind it. Nothing is behind it of an origin that it does not name. A reader's bookmark is one.
pub type Frontier = BTreeMap<Origin, u64>;

/// The answer to [`Messaging::resume`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    /// Where to read from. Messages that are behind the bookmark may follow it too.
    pub offset: Offset,
    /// The offset after the last committed message.
    pub end: Offset,
    /// The name of the log that these offsets belong to.
    pub origin: Origin,
}
