//! The sizes that clients and servers agree on.

/// The largest batch that a native producer makes, before and after compression. A larger message is sent in chunks.
pub const ENTRY_BYTES_MAX: usize = 5 << 20;

/// The largest batch that a topic can let Kafka's producers send. They have no chunks, so it is stored as one entry.
pub const KAFKA_BATCH_BYTES_MAX: usize = 20 << 20;

/// The largest batch that a native reader is sent, which is what the largest of Kafka's is converted to.
pub const CONVERTED_BYTES_MAX: usize = KAFKA_BATCH_BYTES_MAX + (1 << 20);

/// The most that any batch is decompressed to. Other protocols' producers limit only the compressed size.
pub const OPENED_BYTES_MAX: usize = 32 << 20;

/// The most messages in one batch.
pub const BATCH_MESSAGES_MAX: u32 = 1 << 17;

/// The largest chunked message.
pub const MESSAGE_BYTES_MAX: u64 = 1 << 30;

/// The most chunks in one message.
pub const CHUNKS_MAX: u32 = 1 << 14;

/// The most partitions in one topic.
pub const PARTITIONS_MAX: u32 = 10_000;

/// The most offset ranges in one ack or nack.
pub const ACK_RANGES_MAX: usize = 32_768;

/// The largest request of any protocol from a peer that has yet to be authenticated.
pub const HANDSHAKE_BYTES_MAX: usize = 64 << 10;

/// The largest structured part of a request frame.
pub const REQUEST_HEAD_BYTES_MAX: usize = 1 << 20;

/// The largest structured part of a response frame.
pub const RESPONSE_HEAD_BYTES_MAX: usize = 16 << 20;

/// The most payload bytes in one frame: a few MiB of entries, and room for the last to be the largest.
pub const FRAME_PAYLOAD_BYTES_MAX: usize = (7 << 20) + CONVERTED_BYTES_MAX;
