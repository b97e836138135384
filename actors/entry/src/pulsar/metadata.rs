//! The protobuf messages inside a Pulsar body. Field numbers and names are the protocol's.
//!
//! Keys and properties are bytes here, though the protocol calls them strings: some clients put anything there.
#![allow(missing_docs)]

use bytes::Bytes;
use geminga_protocol::{Error, Result};
use prost::encoding::{DecodeContext, decode_key, skip_field};

/// The most fields in one message, each item of a list counted. A decoded item is far larger than an encoded one.
pub const FIELDS_MAX: usize = 1 << 15;

#[derive(Clone, PartialEq, prost::Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", required, tag = "2")]
    pub value: Bytes,
}

/// What a body says of itself, outside compression and encryption.
#[derive(Clone, PartialEq, prost::Message)]
pub struct MessageMetadata {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub producer_name: Bytes,
    #[prost(uint64, required, tag = "2")]
    pub sequence_id: u64,
    #[prost(uint64, required, tag = "3")]
    pub publish_time: u64,
    #[prost(message, repeated, tag = "4")]
    pub properties: Vec<KeyValue>,
    #[prost(string, optional, tag = "5")]
    pub replicated_from: Option<String>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub partition_key: Option<Bytes>,
    #[prost(string, repeated, tag = "7")]
    pub replicate_to: Vec<String>,
    /// 0 is none. The others are the numbers of [`geminga_protocol::batch::Packing`].
    #[prost(int32, optional, tag = "8")]
    pub compression: Option<i32>,
    #[prost(uint32, optional, tag = "9")]
    pub uncompressed_size: Option<u32>,
    /// The body is a batch exactly when this is present, even as 1.
    #[prost(int32, optional, tag = "11")]
    pub num_messages_in_batch: Option<i32>,
    #[prost(uint64, optional, tag = "12")]
    pub event_time: Option<u64>,
    #[prost(bytes = "bytes", repeated, tag = "13")]
    pub encryption_keys: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "16")]
    pub schema_version: Option<Bytes>,
    #[prost(bool, optional, tag = "17")]
    pub partition_key_b64_encoded: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "18")]
    pub ordering_key: Option<Bytes>,
    #[prost(int64, optional, tag = "19")]
    pub deliver_at_time: Option<i64>,
    #[prost(int32, optional, tag = "20")]
    pub marker_type: Option<i32>,
    #[prost(uint64, optional, tag = "24")]
    pub highest_sequence_id: Option<u64>,
    #[prost(bool, optional, tag = "25")]
    pub null_value: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "26")]
    pub uuid: Option<Bytes>,
    #[prost(int32, optional, tag = "27")]
    pub num_chunks_from_msg: Option<i32>,
    #[prost(int32, optional, tag = "28")]
    pub total_chunk_msg_size: Option<i32>,
    #[prost(int32, optional, tag = "29")]
    pub chunk_id: Option<i32>,
    #[prost(bool, optional, tag = "30")]
    pub null_partition_key: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "32")]
    pub schema_id: Option<Bytes>,
}

/// What precedes each value in a batch.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SingleMessageMetadata {
    #[prost(message, repeated, tag = "1")]
    pub properties: Vec<KeyValue>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub partition_key: Option<Bytes>,
    #[prost(int32, required, tag = "3")]
    pub payload_size: i32,
    #[prost(bool, optional, tag = "4")]
    pub compacted_out: Option<bool>,
    #[prost(uint64, optional, tag = "5")]
    pub event_time: Option<u64>,
    #[prost(bool, optional, tag = "6")]
    pub partition_key_b64_encoded: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub ordering_key: Option<Bytes>,
    #[prost(uint64, optional, tag = "8")]
    pub sequence_id: Option<u64>,
    #[prost(bool, optional, tag = "9")]
    pub null_value: Option<bool>,
    #[prost(bool, optional, tag = "10")]
    pub null_partition_key: Option<bool>,
}

/// Two fields of [`SingleMessageMetadata`].
#[derive(prost::Message)]
pub(super) struct SingleMessageNumbers {
    #[prost(int32, required, tag = "3")]
    pub payload_size: i32,
    #[prost(uint64, optional, tag = "8")]
    pub sequence_id: Option<u64>,
}

/// Decodes a message, once it is known to have at most [`FIELDS_MAX`] fields.
pub fn decode<M: prost::Message + Default>(bytes: Bytes) -> Result<M> {
    let malformed = |error| Error::invalid(format!("malformed Pulsar protobuf: {error}"));
    // A field takes two bytes at least.
    if bytes.len() > 2 * FIELDS_MAX {
        let mut rest = &bytes[..];
        for _ in 0..FIELDS_MAX {
            if rest.is_empty() {
                break;
            }
            let (tag, kind) = decode_key(&mut rest).map_err(malformed)?;
            skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
        }
        if !rest.is_empty() {
            return Err(Error::invalid(format!("a Pulsar protobuf has over {FIELDS_MAX} fields")));
        }
    }
    M::decode(bytes).map_err(malformed)
}
