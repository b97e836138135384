//! The envelope: what the broker knows of an entry without opening it.

use std::ops::Range;

use geminga_protocol::batch::BatchHeader;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::schema::SchemaVersion;
use geminga_protocol::trace::TraceContext;
use geminga_protocol::transaction::{Outcome, Portion, TransactionId};
use geminga_protocol::{ClientName, Offset, Origin, Region, Timestamp};

use crate::UnknownTags;

/// The format of an entry's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// [`geminga_protocol::batch`].
    Native = 0,
    /// [`crate::pulsar`].
    Pulsar = 1,
    /// [`crate::kafka`].
    Kafka = 2,
}

/// A batch's place among those that an idempotent Kafka producer sends to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KafkaSequence {
    /// The producer's id.
    pub producer: u64,
    /// It rises when the producer gives up on a batch, and starts its sequences again.
    pub epoch: u16,
    /// The sequence of the first message. Sequences have 31 bits, and wrap.
    pub sequence: u32,
}

impl KafkaSequence {
    const SEQUENCES: u32 = 1 << 31;

    /// The place that follows `count` messages from here.
    #[must_use]
    pub fn after(self, count: u32) -> Self {
        Self { sequence: self.sequence.wrapping_add(count) % Self::SEQUENCES, ..self }
    }

    /// Whether it comes later than `other` in the same epoch of the same producer.
    pub fn follows(self, other: Self) -> bool {
        let ahead = self.sequence.wrapping_sub(other.sequence) % Self::SEQUENCES;
        (self.producer, self.epoch) == (other.producer, other.epoch)
            && (1..Self::SEQUENCES / 2).contains(&ahead)
    }
}

/// What an entry is to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transactional {
    /// Its messages count only if the transaction commits.
    Messages(TransactionId),
    /// It ends the transaction in its partition. It takes one offset, and has no message.
    Marker(TransactionId, Outcome),
}

/// What tells another region that an entry is of a committed transaction, so that it can find out if it has all of that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// More of the transaction is to come in this partition, if only its marker.
    Messages(TransactionId),
    /// The partition has its whole portion. These come next, and each names the next in turn, round to this one.
    Marker(TransactionId, Vec<Portion>),
}

/// What the broker knows of an entry.
///
/// `offset`, `append_time`, `time_mark`, `returned`, `transaction` and `trace` belong to the region that stores it, and
/// compaction changes `overruled`, `kept` and `compacted_before`. The rest is the same everywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The body's format.
    pub format: Format,
    /// The first message's offset.
    pub offset: Offset,
    /// How many offsets, and origin sequences, the entry takes: at least 1.
    pub count: u32,
    /// When it was stored. Never less than that of the entry before.
    pub append_time: Timestamp,
    /// None of its messages was published before this. It is 0 if only opening the body would tell.
    pub min_time: Timestamp,
    /// The largest publish time of its messages.
    pub max_time: Timestamp,
    /// The largest `max_time` in its ledger so far. Producers' clocks disagree, but this never falls, so a
    /// publish time can be found by bisection.
    pub time_mark: Timestamp,
    /// Who published it.
    pub producer: ClientName,
    /// The epoch of exclusive access that it was published under, or 0.
    pub producer_epoch: u64,
    /// The producer's sequence of the first message.
    pub first_sequence: u64,
    /// The producer's sequence of the last message.
    pub last_sequence: u64,
    /// Whether those sequences count. If not, it is stored whatever they are, and leaves its producer's mark alone.
    pub deduplicated: bool,
    /// What it is deduplicated by instead, if it is an idempotent Kafka producer's.
    pub kafka_sequence: Option<KafkaSequence>,
    /// Where it was first stored.
    pub origin: Origin,
    /// The first message's number within that origin.
    pub origin_sequence: u64,
    /// The Key_Shared slot of all its messages, unless their keys differ.
    pub key_slot: Option<u16>,
    /// Subscriptions hold it back until this time.
    pub deliver_at: Option<Timestamp>,
    /// Its place in a chunked message.
    pub chunk: Option<Chunk>,
    /// The only regions that it is replicated to.
    pub regions: Option<Vec<Region>>,
    /// For each region that an earlier entry of its origin was restricted to, the sequence after that entry. It
    /// reaches back only to the last entry that was for all regions.
    pub restricted_before: Vec<(Region, u64)>,
    /// Whether it was published in this region, which lost it and got it back from another.
    pub returned: bool,
    /// Its [write time](Self::write_time), unless it was published here and that is its `append_time`. Version 0.1
    /// stored none.
    pub origin_time: Option<Timestamp>,
    /// The indexes of the messages that arrived after a later write of their key, ascending. They stay so in a region
    /// that they are passed on to, since that write may be a tombstone which has expired by then.
    pub overruled: Vec<u32>,
    /// After a compaction, the indexes of the messages that remain, ascending.
    pub kept: Option<Vec<Range<u32>>>,
    /// How many of its origin's sequences, right before its own, were in entries that compaction has removed.
    pub compacted_before: u64,
    /// The version of its topic's schema that its values were written with.
    pub schema: Option<SchemaVersion>,
    /// Its part in a transaction. Other regions are sent only what is decided, so there it has none.
    pub transaction: Option<Transactional>,
    /// What they are told instead.
    pub crossing: Option<Box<Crossing>>,
    /// The span that stored it, if that was sampled.
    pub trace: Option<TraceContext>,
    /// What a later version has added.
    pub unknown_tags: UnknownTags,
}

impl Envelope {
    /// The end of the year 9999. A later delivery time is a mistake, such as one in microseconds.
    pub const DELIVER_AT_MAX: Timestamp = Timestamp(253_402_300_799_999);

    /// The envelope of a native batch that has no place in a partition yet.
    pub fn native(header: &BatchHeader, producer: ClientName, origin: Origin) -> Self {
        let BatchHeader { count, first_sequence, last_sequence, key_slot, max_time, .. } = *header;
        let single = Self::new(Format::Native, max_time, producer, origin);
        Self { count, first_sequence, last_sequence, key_slot, min_time: header.min_time(), ..single }
    }

    /// The envelope of one message that has no place in a partition yet.
    pub(crate) fn new(format: Format, time: Timestamp, producer: ClientName, origin: Origin) -> Self {
        Self {
            format,
            offset: 0,
            count: 1,
            append_time: Timestamp(0),
            min_time: time,
            max_time: time,
            time_mark: time,
            producer,
            producer_epoch: 0,
            first_sequence: 0,
            last_sequence: 0,
            deduplicated: true,
            kafka_sequence: None,
            origin,
            origin_sequence: 0,
            key_slot: None,
            deliver_at: None,
            chunk: None,
            regions: None,
            restricted_before: Vec::new(),
            returned: false,
            origin_time: None,
            overruled: Vec::new(),
            kept: None,
            compacted_before: 0,
            schema: None,
            transaction: None,
            crossing: None,
            trace: None,
            unknown_tags: UnknownTags::default(),
        }
    }

    /// The time that it waits for. One after [`Self::DELIVER_AT_MAX`], which version 0.1 stored, counts as none.
    pub fn delivery_time(&self) -> Option<Timestamp> {
        self.deliver_at.filter(|time| *time <= Self::DELIVER_AT_MAX)
    }

    /// The offset after the last message.
    pub fn end(&self) -> Offset {
        self.offset + u64::from(self.count)
    }

    /// The origin sequence after the last message.
    pub fn origin_end(&self) -> u64 {
        self.origin_sequence + u64::from(self.count)
    }

    /// The first origin sequence that it accounts for: its own, or one that was compacted away before it.
    pub fn origin_start(&self) -> u64 {
        self.origin_sequence - self.compacted_before
    }

    /// When its origin stored it, by a clock that was never behind any entry which the partition had there. With the
    /// origin, this orders two writes the same way in every region.
    pub fn write_time(&self) -> Timestamp {
        self.origin_time.unwrap_or(self.append_time)
    }

    /// Whether it has no message, and only accounts for its sequences: it was compacted away or aborted, or is a marker.
    pub fn is_emptied(&self) -> bool {
        self.kept.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether it ends a transaction.
    pub fn is_marker(&self) -> bool {
        matches!(self.transaction, Some(Transactional::Marker(..)))
    }

    /// The transaction that its messages were written in.
    pub fn written_in(&self) -> Option<TransactionId> {
        match self.transaction? {
            Transactional::Messages(id) => Some(id),
            Transactional::Marker(..) => None,
        }
    }

    /// Whether `region`, which stores it, got it from a producer and not from another region.
    pub fn is_from_a_producer(&self, region: &Region) -> bool {
        self.origin.region == *region && !self.returned
    }

    /// The offsets from `from` on that hold a message, ascending.
    pub fn offsets_from(&self, from: Offset) -> Vec<Range<Offset>> {
        let place = |kept: &Range<u32>| {
            (self.offset + u64::from(kept.start)).max(from)..self.offset + u64::from(kept.end)
        };
        let all = 0..self.count;
        let kept = self.kept.as_deref().unwrap_or(std::slice::from_ref(&all));
        kept.iter().map(place).filter(|range| !range.is_empty()).collect()
    }

    /// Whether compaction has left the message at this index.
    pub(crate) fn holds(&self, index: u32) -> bool {
        let covers = |runs: &[Range<u32>]| {
            runs.get(runs.partition_point(|run| run.end <= index)).is_some_and(|run| run.start <= index)
        };
        self.kept.as_deref().is_none_or(covers)
    }
}
