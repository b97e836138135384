//! Values that name their message, and show damage anywhere in them.

use geminga_client::{Message, Offset};

use crate::check::wire::records::Record;
use crate::check::{Label, Sighting};

/// The label and the length are repeated this often, with their own position, so that misplaced parts show.
const STAMP_INTERVAL: usize = 4096;
const STAMP_BYTES: usize = 20;
/// A tombstone has in this header what would have been its value.
pub const TOMBSTONE_HEADER: &str = "tombstone";

pub fn encode(label: Label, bytes: usize) -> Vec<u8> {
    let mut value = vec![label.number as u8; bytes.max(STAMP_BYTES)];
    let length = value.len() as u32;
    for (index, part) in (0u32..).zip(value.chunks_mut(STAMP_INTERVAL)) {
        if let Some(stamp) = part.get_mut(..STAMP_BYTES) {
            stamp[..4].copy_from_slice(&label.producer.to_le_bytes());
            stamp[4..12].copy_from_slice(&label.number.to_le_bytes());
            stamp[12..16].copy_from_slice(&length.to_le_bytes());
            stamp[16..].copy_from_slice(&index.to_le_bytes());
        }
    }
    value
}

pub fn decode(value: &[u8]) -> Option<Label> {
    let (producer, rest) = value.split_first_chunk()?;
    let label =
        Label { producer: u32::from_le_bytes(*producer), number: u64::from_le_bytes(*rest.first_chunk()?) };
    (encode(label, value.len()) == value).then_some(label)
}

pub fn sighting(message: &Message) -> Sighting {
    Sighting {
        label: message.bytes().ok().and_then(|value| label(value, message.header(TOMBSTONE_HEADER))),
        id: Some(message.id()),
        partition: message.partition(),
        offset: message.offset(),
    }
}

pub fn record_sighting(partition: u32, offset: Offset, record: &Record) -> Sighting {
    let header = record.headers.iter().find(|(name, _)| name == TOMBSTONE_HEADER.as_bytes());
    let label = label(record.value.as_deref(), header.and_then(|(_, value)| value.as_deref()));
    Sighting { label, id: None, partition, offset }
}

fn label(value: Option<&[u8]>, tombstone: Option<&[u8]>) -> Option<Label> {
    decode(value.xor(tombstone)?)
}
