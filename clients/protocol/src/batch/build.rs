//! Builds a batch in one buffer, with no allocation per message.

use bytes::Bytes;

use super::*;
use crate::{keys, varint};

/// A message on its way into a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Draft<'a> {
    /// The producer's sequence number, above that of the message before it in the batch.
    pub sequence: u64,
    /// When the producer was given the message.
    pub publish_time: Timestamp,
    /// When the event happened, by the application's account.
    pub event_time: Option<Timestamp>,
    /// The key. Null differs from empty.
    pub key: Option<&'a [u8]>,
    /// Takes the key's place in choosing a Key_Shared consumer.
    pub ordering_key: Option<&'a [u8]>,
    /// Names and nullable values, in order. A name may repeat.
    pub headers: &'a [(String, Option<Bytes>)],
    /// The value. Null differs from empty.
    pub value: Option<&'a [u8]>,
}

impl Draft<'_> {
    /// An upper bound on the bytes that the message adds to a batch.
    #[inline]
    pub fn bytes_max(&self) -> usize {
        let field = |bytes: Option<&[u8]>| bytes.map_or(0, |bytes| bytes.len() + 5);
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + 6 + field(value.as_deref())).sum();
        1 + 3 * varint::BYTES_MAX
            + 5
            + field(self.key)
            + field(self.ordering_key)
            + headers
            + field(self.value)
    }
}

/// Collects messages into one batch. The caller keeps it within [`crate::limits`].
#[derive(Debug)]
pub struct BatchBuilder {
    buffer: Vec<u8>,
    header: BatchHeader,
    last_time: Timestamp,
    /// The key that every message so far has, unless `keys_differ`.
    shared_key: Option<Vec<u8>>,
    keys_differ: bool,
}

impl BatchBuilder {
    /// Starts an empty batch with room for `capacity` bytes, header included.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut buffer = Vec::with_capacity(capacity.max(HEADER_BYTES));
        buffer.resize(HEADER_BYTES, 0);
        let header = BatchHeader {
            compression: Compression::None,
            key_slot: None,
            count: 0,
            records_bytes: 0,
            first_sequence: 0,
            last_sequence: 0,
            first_time: Timestamp(0),
            max_time: Timestamp(0),
            goes_back: false,
        };
        Self { buffer, header, last_time: Timestamp(0), shared_key: None, keys_differ: false }
    }

    /// The number of messages so far.
    pub fn count(&self) -> u32 {
        self.header.count
    }

    /// The size so far, header included, before compression.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Adds a message.
    ///
    /// # Panics
    /// If its sequence is not above the last one's.
    #[inline]
    pub fn push(&mut self, draft: &Draft<'_>) {
        let routing_key = draft.ordering_key.or(draft.key);
        let mut gap = 0;
        if self.header.count == 0 {
            self.header.first_sequence = draft.sequence;
            self.header.first_time = draft.publish_time;
            self.last_time = draft.publish_time;
            self.shared_key = routing_key.map(<[u8]>::to_vec);
        } else {
            assert!(draft.sequence > self.header.last_sequence, "sequences rise within a batch");
            gap = draft.sequence - self.header.last_sequence - 1;
            self.keys_differ = self.keys_differ || self.shared_key.as_deref() != routing_key;
        }
        let step = draft.publish_time.0.wrapping_sub(self.last_time.0) as i64;
        self.last_time = draft.publish_time;
        self.header.max_time = self.header.max_time.max(draft.publish_time);
        self.header.goes_back |= draft.publish_time < self.header.first_time;
        self.header.last_sequence = draft.sequence;
        self.header.count += 1;

        let out = &mut self.buffer;
        let flags_at = out.len();
        let mut flags = 0;
        out.push(0);
        let numbers = [
            (HAS_TIME_STEP, (step != 0).then_some(((step << 1) ^ (step >> 63)) as u64)),
            (HAS_SEQUENCE_GAP, (gap != 0).then_some(gap)),
            (HAS_EVENT_TIME, draft.event_time.map(|time| time.0)),
        ];
        for (flag, number) in numbers {
            if let Some(number) = number {
                flags |= flag;
                varint::put(out, number);
            }
        }
        for (flag, key) in [(HAS_KEY, draft.key), (HAS_ORDERING_KEY, draft.ordering_key)] {
            if let Some(key) = key {
                flags |= flag;
                varint::put_bytes(out, key);
            }
        }
        if !draft.headers.is_empty() {
            flags |= HAS_HEADERS;
            put_headers(out, draft.headers);
        }
        if let Some(value) = draft.value {
            flags |= HAS_VALUE;
            varint::put_bytes(out, value);
        }
        out[flags_at] = flags;
    }

    /// Adds a message of another batch, as [`BatchBuilder::push`] does.
    pub fn push_record(&mut self, batch: &Batch, record: Record<'_>) {
        let own = |(name, value): (&str, Option<&[u8]>)| (name.into(), value.map(|value| batch.share(value)));
        self.push(&Draft {
            sequence: record.sequence,
            publish_time: record.publish_time,
            event_time: record.event_time,
            key: record.key,
            ordering_key: record.ordering_key,
            headers: &record.headers.map(own).collect::<Vec<_>>(),
            value: record.value,
        });
    }

    /// Seals the batch. It stays uncompressed if `compression` would not shrink it.
    pub fn finish(self, compression: Compression) -> Bytes {
        let records = &self.buffer[HEADER_BYTES..];
        let compressed = match compression {
            Compression::None => None,
            Compression::Lz4 => Some(lz4_flex::block::compress(records)),
            Compression::Zstd => zstd::bulk::compress(records, 1).ok(),
        };
        let smaller = compressed.filter(|compressed| compressed.len() < records.len());
        self.seal(smaller.map(|compressed| (compression, compressed)))
    }

    /// Seals the batch with as little compression as fits it in `bytes_max`, if any does.
    pub fn finish_within(self, bytes_max: usize) -> Option<Bytes> {
        if self.bytes() <= bytes_max {
            return Some(self.seal(None));
        }
        let compress = |level| zstd::bulk::compress(&self.buffer[HEADER_BYTES..], level).ok();
        let fits = |compressed: &Vec<u8>| HEADER_BYTES + compressed.len() <= bytes_max;
        let compressed = [1, 7, 16].into_iter().filter_map(compress).find(fits)?;
        Some(self.seal(Some((Compression::Zstd, compressed))))
    }

    /// The messages, to be read here and not sent.
    pub fn into_batch(mut self) -> Batch {
        self.complete_header();
        Batch { header: self.header, records: Bytes::from(self.buffer).slice(HEADER_BYTES..) }
    }

    fn complete_header(&mut self) {
        self.header.records_bytes = (self.buffer.len() - HEADER_BYTES) as u32;
        self.header.key_slot = (!self.keys_differ).then(|| keys::slot_for(self.shared_key.as_deref()));
    }

    fn seal(mut self, compressed: Option<(Compression, Vec<u8>)>) -> Bytes {
        self.complete_header();
        if let Some((compression, compressed)) = compressed {
            self.header.compression = compression;
            self.buffer = [&[0; HEADER_BYTES][..], &compressed].concat();
        }
        self.header.write(&mut self.buffer[..HEADER_BYTES]);
        self.buffer.into()
    }
}

fn put_headers(out: &mut Vec<u8>, headers: &[(String, Option<Bytes>)]) {
    varint::put(out, headers.len() as u64);
    for (name, value) in headers {
        varint::put_bytes(out, name.as_bytes());
        out.push(value.is_some().into());
        if let Some(value) = value {
            varint::put_bytes(out, value);
        }
    }
}
