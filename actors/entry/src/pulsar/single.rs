//! The form in which every Pulsar client takes one message, whatever its size.
//!
//! | Its value | Goes | Because otherwise |
//! |---|---|---|
//! | empty or null | as a batch of one | Go's client takes the end of the payload for damage, and acks it unseen |
//! | over the announced size | compressed, or else in chunks | Java's does the same, or a client drops its connection |

use bytes::{BufMut, Bytes};
use geminga_protocol::batch::Packing;
use geminga_protocol::{Error, Offset};
use prost::Message as _;

use super::metadata::{KeyValue, MessageMetadata, SingleMessageMetadata};
use super::{MESSAGE_BYTES_MAX, Parts, SENT_BODY_BYTES_MAX};
use crate::body::too_large;
use crate::offload::offload;

/// What compression or chunking adds to a message's metadata, at most.
const ADDED_METADATA_BYTES: usize = 128;
/// Each chunk repeats the metadata, so a message whose headers leave less room than this is not cut.
const CHUNK_BYTES_MIN: usize = 1 << 20;

/// One message, as the bodies that carry it under its one id.
#[derive(Clone, Debug)]
pub struct Single {
    /// If it had to be cut, all its chunks but the last.
    pub earlier_chunks: Vec<Parts>,
    /// The message, or its last chunk.
    pub body: Parts,
    /// Whether that is a batch, which gives its id the index 0.
    pub is_batch: bool,
}

impl Single {
    pub(super) fn new(mut metadata: MessageMetadata, value: Bytes, offset: Offset) -> Self {
        let whole = |body, is_batch| Self { earlier_chunks: Vec::new(), body, is_batch };
        if metadata.uuid.is_some() {
            return whole(Parts::new(&metadata, value), false);
        }
        let head_bytes = metadata.encoded_len() + ADDED_METADATA_BYTES;
        let room = SENT_BODY_BYTES_MAX.saturating_sub(head_bytes).min(MESSAGE_BYTES_MAX);
        if value.is_empty() && head_bytes <= MESSAGE_BYTES_MAX {
            return whole(batch_of_one(metadata), true);
        }
        if (1..=room).contains(&value.len()) {
            return whole(Parts::new(&metadata, value), false);
        }
        let packed = offload(value.len(), || Packing::Zstd.pack(&value)).ok();
        if let Some(packed) = packed.filter(|packed| !value.is_empty() && packed.len() <= room) {
            metadata.compression = Some(Packing::Zstd as i32);
            return whole(Parts::new(&metadata, packed.into()), false);
        }
        if room < CHUNK_BYTES_MIN {
            let why = too_large("its keys and headers are larger than a Pulsar message's can be");
            return whole(stand_in(metadata.producer_name, metadata.publish_time, &why), true);
        }
        let count = value.len().div_ceil(room);
        metadata.uuid = Some(format!("offset-{offset}").into());
        metadata.num_chunks_from_msg = Some(count as i32);
        metadata.total_chunk_msg_size = Some(value.len() as i32);
        let chunk = |index: usize| {
            let piece = value.slice(index * room..value.len().min((index + 1) * room));
            Parts::new(&MessageMetadata { chunk_id: Some(index as i32), ..metadata.clone() }, piece)
        };
        Self { earlier_chunks: (0..count - 1).map(chunk).collect(), body: chunk(count - 1), is_batch: false }
    }
}

/// A message with no value, and a property that says why.
pub(super) fn stand_in(producer_name: Bytes, publish_time: u64, why: &Error) -> Parts {
    batch_of_one(MessageMetadata {
        properties: vec![KeyValue { key: "geminga.error".into(), value: why.to_string().into() }],
        null_value: Some(true),
        producer_name,
        publish_time,
        ..Default::default()
    })
}

fn batch_of_one(mut metadata: MessageMetadata) -> Parts {
    let single = SingleMessageMetadata {
        properties: std::mem::take(&mut metadata.properties),
        partition_key: metadata.partition_key.take(),
        partition_key_b64_encoded: metadata.partition_key_b64_encoded.take(),
        null_partition_key: metadata.null_partition_key.take(),
        ordering_key: metadata.ordering_key.take(),
        event_time: metadata.event_time.take(),
        sequence_id: Some(metadata.sequence_id),
        null_value: metadata.null_value.take(),
        ..Default::default()
    };
    let mut payload = Vec::new();
    payload.put_u32(single.encoded_len() as u32);
    single.encode_raw(&mut payload);
    metadata.num_messages_in_batch = Some(1);
    metadata.uncompressed_size = Some(payload.len() as u32);
    Parts::new(&metadata, payload.into())
}
