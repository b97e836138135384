//! Pulsar's body format: what follows the command in a SEND or a MESSAGE frame.
//!
//! ```text
//! 0x0e01, CRC-32C of the rest u32, metadata size u32, MessageMetadata, payload
//! ```
//! A batch's payload, decrypted and decompressed, is for each message: size u32, SingleMessageMetadata, value.

mod convert;
mod messages;
pub mod metadata;
mod rewrite;
mod single;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use geminga_protocol::batch::Packing;
use geminga_protocol::limits::{BATCH_MESSAGES_MAX, ENTRY_BYTES_MAX};
use geminga_protocol::messaging::Chunk;
use geminga_protocol::{ClientName, Error, ErrorCode, Origin, Region, Result, Timestamp};
use prost::Message as _;

pub use self::convert::Singles;
use self::metadata::MessageMetadata;
pub use self::single::Single;
use crate::{Entry, Envelope, Format};

/// The largest message that clients are told to send. It leaves room to make a native batch of one.
pub const MESSAGE_BYTES_MAX: usize = ENTRY_BYTES_MAX - (4 << 10);
/// The largest body. Clients allow themselves 10 KiB beyond what they are told.
pub const BODY_BYTES_MAX: usize = MESSAGE_BYTES_MAX + (10 << 10);

/// The largest that is sent, since the command in front of it counts too.
const SENT_BODY_BYTES_MAX: usize = BODY_BYTES_MAX - (1 << 10);

const CHECKSUMMED: [u8; 2] = [0x0e, 0x01];
const CHECKSUM_BYTES: usize = 6;
/// No compression makes more than this of an empty value.
const PACKED_EMPTY_BYTES_MAX: usize = 32;

/// A body whose metadata has been read. Its payload has not.
#[derive(Clone, Debug)]
pub struct Body {
    bytes: Bytes,
    payload_at: usize,
    /// Its metadata.
    pub metadata: MessageMetadata,
}

/// A body on its way out, in two parts so that the payload need not be copied.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    /// The checksum and the metadata.
    pub head: Bytes,
    /// The rest.
    pub payload: Bytes,
}

impl Parts {
    /// A body of this metadata and payload.
    pub fn new(metadata: &MessageMetadata, payload: Bytes) -> Self {
        Self::seal(&metadata.encode_to_vec(), payload)
    }

    fn seal(metadata: &[u8], payload: Bytes) -> Self {
        let size = (metadata.len() as u32).to_be_bytes();
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        [&size, metadata, &payload].into_iter().for_each(|part| digest.update(part));
        let mut head = Vec::with_capacity(CHECKSUM_BYTES + size.len() + metadata.len());
        head.put_slice(&CHECKSUMMED);
        head.put_u32(digest.finalize() as u32);
        head.put_slice(&size);
        head.put_slice(metadata);
        Self { head: head.into(), payload }
    }

    /// Both parts as one.
    pub fn joined(&self) -> Bytes {
        [&self.head[..], &self.payload].concat().into()
    }
}

impl Body {
    /// Takes what a producer sent. A wrong checksum is `DAMAGED`, and a missing one is added.
    pub fn receive(bytes: Bytes) -> Result<Self> {
        let body = Self::verify(bytes)?;
        // Consumers would drop the one, and their connection over the other.
        if (body.payload().len() > MESSAGE_BYTES_MAX && body.metadata.num_chunks_from_msg <= Some(1))
            || body.bytes.len() > SENT_BODY_BYTES_MAX
        {
            let message =
                format!("a message of {} bytes is over {MESSAGE_BYTES_MAX}: use chunking", body.bytes.len());
            return Err(Error::new(ErrorCode::TOO_LARGE, message));
        }
        Ok(body)
    }

    fn verify(bytes: Bytes) -> Result<Self> {
        let Some((sum, rest)) = bytes.strip_prefix(&CHECKSUMMED).and_then(<[u8]>::split_first_chunk) else {
            let sum = crc_fast::crc32_iscsi(&bytes).to_be_bytes();
            return Self::parse([&CHECKSUMMED[..], &sum, &bytes].concat().into());
        };
        if crc_fast::crc32_iscsi(rest) != u32::from_be_bytes(*sum) {
            return Err(Error::new(ErrorCode::DAMAGED, "the message does not match its checksum"));
        }
        Self::parse(bytes)
    }

    /// Reads a stored body.
    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        let mut rest = bytes.slice(CHECKSUM_BYTES.min(bytes.len())..);
        let metadata = metadata::decode(take_sized(&mut rest)?)?;
        Ok(Self { payload_at: bytes.len() - rest.len(), bytes, metadata })
    }

    /// The entry that stores it untouched, with no place in a partition yet.
    pub fn into_entry(self, producer: ClientName, origin: Origin, deduplicate: bool) -> Result<Entry> {
        let metadata = &self.metadata;
        // What another cluster forwards has the sequences of many producers.
        let deduplicated = deduplicate && metadata.replicated_from.is_none();
        let stated = metadata.highest_sequence_id.filter(|highest| *highest > metadata.sequence_id);
        let last = stated.or_else(|| deduplicated.then(|| self.last_of_consecutive()).flatten());
        // Names that cannot be a region's, such as `__local__`, match none.
        let is_region = |name: &&String| *name != "__local__";
        let regions = metadata.replicate_to.iter().filter(is_region).filter_map(|name| name.parse().ok());
        let version = metadata.schema_version.as_deref().and_then(|version| version.try_into().ok());
        // Pulsar takes any number here, and its clients resend what is refused or stop for good.
        let is_a_time = |time: &i64| (1..=Envelope::DELIVER_AT_MAX.0 as i64).contains(time);
        let envelope = Envelope {
            count: self.count()?,
            first_sequence: metadata.sequence_id,
            last_sequence: last.unwrap_or(metadata.sequence_id),
            deduplicated,
            // A batch's own key is only that of its first message.
            key_slot: (!self.is_batch() || self.is_encrypted()).then(|| self.outer().slot()),
            deliver_at: metadata.deliver_at_time.filter(is_a_time).map(|time| Timestamp(time as u64)),
            chunk: self.chunk()?,
            regions: (!metadata.replicate_to.is_empty()).then(|| regions.collect()),
            schema: version.map(u64::from_be_bytes),
            ..Envelope::new(Format::Pulsar, Timestamp(metadata.publish_time), producer, origin)
        };
        Ok(Entry { envelope, body: self.bytes })
    }

    fn is_batch(&self) -> bool {
        self.metadata.num_messages_in_batch.is_some() && self.metadata.num_chunks_from_msg <= Some(1)
    }

    fn is_encrypted(&self) -> bool {
        !self.metadata.encryption_keys.is_empty()
    }

    fn payload(&self) -> Bytes {
        self.bytes.slice(self.payload_at..)
    }

    fn packing(&self) -> Result<Option<Packing>> {
        let Some(number) = self.metadata.compression.filter(|number| *number != 0) else { return Ok(None) };
        let known = Packing::ALL.into_iter().find(|packing| *packing as i32 == number);
        known.map(Some).ok_or_else(|| malformed(&format!("its compression, {number}, is unknown")))
    }

    fn count(&self) -> Result<u32> {
        let Some(count) = self.metadata.num_messages_in_batch.filter(|_| self.is_batch()) else {
            return Ok(1);
        };
        let bytes = match self.metadata.compression {
            None | Some(0) => self.payload().len(),
            Some(_) => self.metadata.uncompressed_size() as usize,
        };
        let fits = |count: &u32| (1..=BATCH_MESSAGES_MAX).contains(count) && *count as usize <= bytes / 4;
        count.try_into().ok().filter(fits).ok_or_else(|| {
            malformed(&format!(
                "a batch of {bytes} bytes cannot hold {count} messages, nor over {BATCH_MESSAGES_MAX}"
            ))
        })
    }

    fn chunk(&self) -> Result<Option<Chunk>> {
        let metadata = &self.metadata;
        let Some(count @ 2..) = metadata.num_chunks_from_msg else { return Ok(None) };
        let (Ok(index), Ok(total_bytes), Some(uuid)) =
            (metadata.chunk_id().try_into(), metadata.total_chunk_msg_size().try_into(), &metadata.uuid)
        else {
            return Err(malformed("a chunk needs a uuid, an index and its message's size"));
        };
        // A uuid is a producer's name and a sequence, which repeat when the producer restarts.
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        digest.update(uuid);
        digest.update(&metadata.publish_time.to_be_bytes());
        Ok(Some(Chunk { message: digest.finalize(), index, count: count as u32, total_bytes }))
    }
}

impl Entry {
    /// The whole entry as one Pulsar body, if that is what it is stored as. `here` is this region.
    pub fn pulsar_body(&self, here: &Region) -> Option<Parts> {
        let (Format::Pulsar, from) = (self.envelope.format, &self.envelope.origin.region) else {
            return None;
        };
        if from == here {
            return Some(Parts { head: Bytes::new(), payload: self.body.clone() });
        }
        // Protobuf takes a field from the end as well, so the producer's own bytes stay as they are.
        let mut payload = self.body.slice(CHECKSUM_BYTES.min(self.body.len())..);
        let mut metadata = take_sized(&mut payload).ok()?.to_vec();
        prost::encoding::string::encode(5, &from.to_string(), &mut metadata);
        Some(Parts::seal(&metadata, payload))
    }

    /// Whether it is a Pulsar body that some client would drop as it is stored, and take as [`Single`]s: an empty
    /// value outside a batch, or one of the oversized that version 0.1 let in.
    pub fn is_dropped_by_pulsar_clients(&self) -> bool {
        if self.envelope.format != Format::Pulsar || self.envelope.chunk.is_some() {
            return false;
        }
        // Every entry that is delivered comes this way, so its metadata is decoded only if the sizes call for that.
        let mut payload = self.body.slice(CHECKSUM_BYTES.min(self.body.len())..);
        if take_sized(&mut payload).is_err() {
            return false;
        }
        let is_oversized = payload.len() > MESSAGE_BYTES_MAX || self.body.len() > SENT_BODY_BYTES_MAX;
        let is_empty = |body: &Body| {
            let is_packed = body.metadata.compression.is_some_and(|number| number != 0);
            !body.is_batch()
                && (payload.is_empty() || (is_packed && body.metadata.uncompressed_size == Some(0)))
        };
        (is_oversized || payload.len() <= PACKED_EMPTY_BYTES_MAX)
            && Body::parse(self.body.clone())
                .is_ok_and(|body| !body.is_encrypted() && (is_oversized || is_empty(&body)))
    }

    /// Whether it is a Pulsar batch, whose messages have an index in their ids.
    pub fn is_pulsar_batch(&self) -> bool {
        self.envelope.format == Format::Pulsar
            && Body::parse(self.body.clone()).is_ok_and(|body| body.is_batch())
    }
}

fn take_sized(input: &mut Bytes) -> Result<Bytes> {
    let size = input.try_get_u32().map_err(|_| malformed("it is cut short"))?;
    take(input, size as usize)
}

fn take(input: &mut Bytes, size: usize) -> Result<Bytes> {
    if size <= input.len() { Ok(input.split_to(size)) } else { Err(malformed("a length runs past its end")) }
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("malformed Pulsar message: {why}"))
}
