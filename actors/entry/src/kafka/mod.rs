//! Kafka's body format: one record batch of magic 2.
//!
//! ```text
//! base offset i64, size of the rest i32, leader epoch i32, magic i8, CRC-32C of the rest u32, attributes i16,
//! last offset delta i32, base time i64, largest time i64, producer id i64, epoch i16, base sequence i32, count i32
//! ```
//! The records follow, compressed as a whole. Their offsets are deltas and the CRC leaves the first fields out,
//! so a batch gets its place on the way to a reader. It is otherwise changed only by its topic's [`Rules`].

mod chunks;
mod codec;
mod convert;
mod records;
mod rules;
#[cfg(test)]
mod tests;
mod write;

use bytes::{Buf, Bytes};
use geminga_protocol::limits::{BATCH_MESSAGES_MAX, KAFKA_BATCH_BYTES_MAX, OPENED_BYTES_MAX};
use geminga_protocol::{ClientName, Error, ErrorCode, Offset, Origin, Result, Timestamp};

pub use self::chunks::Joiner;
pub use self::codec::Codec;
pub use self::records::{Opened, Record};
pub use self::rules::{Breach, Rules, Times};
pub use self::write::{BatchWriter, marker_at_end_of, marker_before};
use crate::{Entry, Envelope, Format, KafkaSequence};

/// The size of the header in front of the records.
pub const HEADER_BYTES: usize = 61;

const MAGIC: u8 = 2;
const MAGIC_AT: usize = 16;
const CHECKED_FROM: usize = 21;
/// The bytes up to the end of the size.
const SIZED_FROM: usize = 12;

/// About how many times larger a compressed batch is once it is opened.
pub(crate) const GROWTH: usize = 16;

/// The headers that carry, in both directions, the fields that Kafka's records lack.
const EVENT_TIME: &str = "geminga.event_time";
const ORDERING_KEY: &str = "geminga.ordering_key";

const CODEC_BITS: i16 = 7;
const APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// A batch whose header has been read. Its records have not.
#[derive(Clone, Debug)]
pub struct Body {
    bytes: Bytes,
    attributes: i16,
    /// How its records are compressed.
    pub codec: Codec,
    /// How many offsets it takes.
    span: u32,
    /// How many records it has, which is fewer after compaction.
    count: u32,
    base_time: i64,
    /// 0 unless its records were read when it was received.
    min_time: i64,
    max_time: i64,
    /// Its place among its producer's batches, if that is idempotent.
    pub kafka_sequence: Option<KafkaSequence>,
}

impl Body {
    /// Takes what a producer sent for one partition, and checks it. It is decompressed only if its header does not give
    /// its largest time, which Kafka works out, so that sarama for one sends -1.
    /// A wrong checksum is `DAMAGED`.
    pub fn receive(bytes: Bytes) -> Result<Self> {
        let mut room = OPENED_BYTES_MAX;
        Self::receive_within(bytes, &mut room)
    }

    /// Likewise, and takes what it decompresses from `room`. If it needs more than that, it is `TOO_LARGE`.
    pub fn receive_within(bytes: Bytes, room: &mut usize) -> Result<Self> {
        if bytes.len() > KAFKA_BATCH_BYTES_MAX {
            let message =
                format!("a batch of {} bytes is over the limit of {KAFKA_BATCH_BYTES_MAX}", bytes.len());
            return Err(Error::new(ErrorCode::TOO_LARGE, message));
        }
        let mut body = Self::parse(bytes)?;
        let (front, checked) = body.bytes.split_at(CHECKED_FROM);
        if !front.ends_with(&crc_fast::crc32_iscsi(checked).to_be_bytes()) {
            return Err(Error::new(ErrorCode::DAMAGED, "the batch does not match its checksum"));
        }
        if body.is_transactional() && body.kafka_sequence.is_none() {
            return Err(malformed("it is part of a transaction, and has no producer id"));
        }
        if body.attributes & (APPEND_TIME | CONTROL) != 0 {
            return Err(malformed("it has an attribute that only a broker may set"));
        }
        if body.count != body.span {
            return Err(malformed("its count does not agree with its last offset"));
        }
        let opened = match body.codec {
            Codec::None => body.open()?,
            _ if body.max_time >= body.base_time.max(1) => return Ok(body),
            _ => body.open_in(room, "gives no largest timestamp")?,
        };
        (body.min_time, body.max_time) = (opened.min_time, opened.max_time);
        Ok(body)
    }

    /// `why` says what makes it necessary.
    fn open_in(&self, room: &mut usize, why: &str) -> Result<Opened> {
        let bytes_max = OPENED_BYTES_MAX.min(*room);
        let opened = self.open_within(bytes_max);
        // One that failed may have got as far as the cap.
        *room = room.saturating_sub(opened.as_ref().map_or(bytes_max, Opened::bytes));
        opened.map_err(|error| match error.code() {
            ErrorCode::TOO_LARGE => {
                let message = format!(
                    "a compressed batch {why}, and opens to over {bytes_max} bytes: send smaller \
                     batches and requests"
                );
                Error::new(ErrorCode::TOO_LARGE, message)
            }
            _ => error,
        })
    }

    /// Reads the header of one whole batch.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        if bytes.get(MAGIC_AT).is_some_and(|magic| *magic != MAGIC) {
            return Err(malformed("it is in a format from before Kafka 0.11: upgrade the client"));
        }
        let header = bytes.get(..HEADER_BYTES).ok_or_else(|| malformed("its header is cut short"))?;
        if (&header[8..]).get_u32() as usize != bytes.len() - SIZED_FROM {
            return Err(malformed("it is not exactly one batch"));
        }
        let mut fields = &header[CHECKED_FROM..];
        let (attributes, span) = (fields.get_i16(), fields.get_u32().saturating_add(1));
        let (base_time, max_time) = (fields.get_i64(), fields.get_i64());
        let (producer, epoch, sequence) = (fields.get_i64(), fields.get_i16(), fields.get_i32());
        let count = fields.get_u32();
        if !(1..=span.min(i32::MAX as u32)).contains(&count) {
            return Err(malformed("its count is out of range"));
        }
        if span > BATCH_MESSAGES_MAX {
            let message = format!("a batch of {span} records is over the limit of {BATCH_MESSAGES_MAX}");
            return Err(Error::new(ErrorCode::TOO_LARGE, message));
        }
        let kafka_sequence = match (producer.try_into(), epoch.try_into(), sequence.try_into()) {
            (Err(_), ..) => None,
            (Ok(producer), Ok(epoch), Ok(sequence)) => Some(KafkaSequence { producer, epoch, sequence }),
            _ => return Err(malformed("it has a producer id, and no epoch or sequence")),
        };
        let codec = Codec::ALL.get((attributes & CODEC_BITS) as usize);
        let codec = *codec.ok_or_else(|| malformed("its compression is unknown"))?;
        Ok(Self { bytes, attributes, codec, span, count, base_time, min_time: 0, max_time, kafka_sequence })
    }

    /// Whether its producer sent it in a transaction.
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    /// Its size as it is stored.
    pub fn stored_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Gives it memory of its own, so that it does not keep alive what it was cut from.
    pub fn detach(&mut self) {
        self.bytes = Bytes::copy_from_slice(&self.bytes);
    }

    /// The entry that stores it untouched, with no place in a partition yet.
    pub fn into_entry(self, producer: ClientName, origin: Origin) -> Entry {
        let first_sequence = self.kafka_sequence.map_or(0, |numbering| numbering.sequence.into());
        let envelope = Envelope {
            count: self.span,
            first_sequence,
            last_sequence: first_sequence + u64::from(self.span - 1),
            min_time: publish_time(self.min_time),
            deduplicated: false,
            kafka_sequence: self.kafka_sequence,
            ..Envelope::new(Format::Kafka, publish_time(self.max_time), producer, origin)
        };
        Entry { envelope, body: self.bytes }
    }
}

/// A batch on its way to a reader, in two parts so that a stored one need not be copied.
#[derive(Clone, Debug)]
pub struct Placed {
    /// The base offset, the size and the leader epoch.
    pub front: [u8; MAGIC_AT],
    /// The rest.
    pub rest: Bytes,
}

impl Placed {
    fn new(offset: Offset, mut batch: Bytes) -> Self {
        // All ones is "no leader epoch".
        let mut front = [0xff; MAGIC_AT];
        front[..8].copy_from_slice(&offset.to_be_bytes());
        front[8..SIZED_FROM].copy_from_slice(&((batch.len() - SIZED_FROM) as u32).to_be_bytes());
        batch.advance(MAGIC_AT);
        Self { front, rest: batch }
    }

    /// Says in which leader epoch it was written.
    pub fn set_leader_epoch(&mut self, epoch: i32) {
        self.front[SIZED_FROM..].copy_from_slice(&epoch.to_be_bytes());
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.front.len() + self.rest.len()
    }

    /// Whether it is compressed with Zstandard, which old readers lack.
    pub fn is_zstd(&self) -> bool {
        (&self.rest[CHECKED_FROM - MAGIC_AT..]).get_i16() & CODEC_BITS == Codec::Zstd as i16
    }
}

/// Kafka's -1, "no time", is the epoch, and so is any other time before that.
fn publish_time(time: i64) -> Timestamp {
    Timestamp(time.max(0) as u64)
}

/// A publish time as Kafka's timestamp.
pub fn timestamp(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("malformed Kafka batch: {why}"))
}
