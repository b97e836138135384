//! An entry: a small envelope that the broker reads, and the producer's batch that it passes on untouched.

mod body;
mod envelope;
mod format;
pub mod kafka;
mod offload;
pub mod pulsar;
#[cfg(test)]
mod tests;
mod trace;

use bytes::Bytes;
use geminga_protocol::transaction::End;
use geminga_protocol::{EntryData, Origin, Result, Timestamp};

pub use body::MessageKey;
pub use envelope::{Crossing, Envelope, Format, KafkaSequence, Transactional};
pub use format::UnknownTags;

/// What an entry costs in memory apart from its body.
const OVERHEAD_BYTES: usize = 384;

/// One producer batch, or one chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// All that the broker needs without opening the body.
    pub envelope: Envelope,
    /// The batch, in the envelope's [`Format`].
    pub body: Bytes,
}

impl Entry {
    /// The marker that ends a transaction, with no place in a partition yet.
    pub fn marker(End { id, outcome, next }: End, origin: Origin, time: Timestamp) -> Self {
        let producer = "transaction".parse().expect("it is a valid name");
        let envelope = Envelope {
            deduplicated: false,
            kept: Some(Vec::new()),
            transaction: Some(Transactional::Marker(id, outcome)),
            crossing: (!next.is_empty()).then(|| Crossing::Marker(id, next).into()),
            ..Envelope::new(Format::Native, time, producer, origin)
        };
        Self { envelope, body: Bytes::new() }
    }

    /// One that takes some offsets and has no message, with no place in a partition yet.
    pub fn filler(count: u32, origin: Origin, time: Timestamp) -> Self {
        let producer = "gap".parse().expect("it is a valid name");
        let envelope = Envelope {
            count,
            deduplicated: false,
            kept: Some(Vec::new()),
            ..Envelope::new(Format::Native, time, producer, origin)
        };
        Self { envelope, body: Bytes::new() }
    }

    /// The form that ledgers store and links ship. The body is shared, not copied.
    pub fn encode(&self) -> EntryData {
        EntryData { head: format::encode(&self.envelope), body: self.body.clone() }
    }

    /// Reads what [`Entry::encode`] wrote.
    pub fn decode(data: EntryData) -> Result<Self> {
        Ok(Self { envelope: format::decode(&data.head)?, body: data.body })
    }

    /// What the entry counts for against a memory budget.
    pub fn memory_bytes(&self) -> usize {
        Self::memory_bytes_for(&self.body) + self.envelope.unknown_tags.bytes()
    }

    /// What an entry with this body would.
    pub fn memory_bytes_for(body: &[u8]) -> usize {
        OVERHEAD_BYTES + body.len()
    }
}
