//! Turns Kafka batches into native ones, and any entry into a Kafka batch.

use bytes::Bytes;
use geminga_protocol::batch::{self, BatchBuilder, Draft};
use geminga_protocol::limits::ENTRY_BYTES_MAX;
use geminga_protocol::{Error, ErrorCode, Result};

use super::{BatchWriter, Body, HEADER_BYTES, Placed, timestamp};
use crate::{Entry, Envelope, Format};

impl Body {
    /// The same messages as a native batch of at most `bytes_max`, with a blank for each that compaction removed.
    pub(crate) fn to_native(&self, envelope: &Envelope, bytes_max: usize) -> Result<Bytes> {
        let too_large =
            |why: &str| Error::new(ErrorCode::TOO_LARGE, format!("{why}: read it with a Kafka client"));
        let (opened, mut builder) = (self.open()?, BatchBuilder::with_capacity(self.bytes.len()));
        let mut headers = Vec::new();
        for (record, sequence) in opened.by_index(self.span).zip(envelope.first_sequence..) {
            let record = record.unwrap_or_default();
            headers.clear();
            headers.extend(record.headers().map(|(name, value)| {
                (String::from_utf8_lossy(name).into_owned(), value.map(|value| opened.share(value)))
            }));
            let (publish_time, key, value) = (record.publish_time(), record.key, record.value);
            builder.push(&Draft {
                sequence,
                publish_time,
                key,
                headers: &headers,
                value,
                ..Draft::default()
            });
            if builder.bytes() > ENTRY_BYTES_MAX {
                return Err(too_large(&format!("its batch is over {ENTRY_BYTES_MAX} bytes uncompressed")));
            }
        }
        builder
            .finish_within(bytes_max)
            .ok_or_else(|| too_large("it is compressed better than a native batch can be"))
    }

    /// The batch without each record whose index `keep` refuses. Kafka's own compaction leaves the same gaps.
    pub(crate) fn keeping(&self, keep: impl Fn(u64) -> bool) -> Result<Bytes> {
        let (opened, mut writer) = (self.open()?, BatchWriter::new(self.span));
        for record in opened.records().filter(|record| keep(record.index.into())) {
            record.headers().for_each(|(name, value)| writer.header(name, value));
            writer.push(record.index, record.time, record.key, record.value);
        }
        writer.finish(self.codec)
    }
}

impl Entry {
    /// The entry as a Kafka batch under its own offsets. For a chunk, use a [`super::Joiner`].
    ///
    /// If it does not open, each of its messages is a stand-in that says why.
    pub fn kafka_batch(&self) -> Placed {
        let envelope = &self.envelope;
        if envelope.format == Format::Kafka && self.body.len() >= HEADER_BYTES {
            return Placed::new(envelope.offset, self.body.clone());
        }
        self.offload(|| {
            let batch = match self.open_as_native() {
                Ok(batch) => batch,
                Err(why) => return self.kafka_stand_in(&why),
            };
            let mut writer = BatchWriter::new(envelope.count);
            for (index, record) in (0..).zip(batch.records()).filter(|(index, _)| envelope.holds(*index)) {
                put_headers(&mut writer, &record);
                writer.push(index, timestamp(record.publish_time), record.key, record.value);
            }
            writer.place(envelope.offset)
        })
    }

    /// A record for each message, with no key or value, and a header that says why it cannot be read.
    pub fn kafka_stand_in(&self, why: &Error) -> Placed {
        let (envelope, why) = (&self.envelope, why.to_string());
        let mut writer = BatchWriter::new(envelope.count);
        for index in (0..envelope.count).filter(|index| envelope.holds(*index)) {
            writer.header(b"geminga.error", Some(why.as_bytes()));
            writer.push(index, timestamp(envelope.max_time), None, None);
        }
        writer.place(envelope.offset)
    }
}

/// A message's own headers, and then one for each field that it has and that Kafka lacks.
pub(super) fn put_headers(writer: &mut BatchWriter, record: &batch::Record<'_>) {
    record.headers.clone().for_each(|(name, value)| writer.header(name.as_bytes(), value));
    if let Some(time) = record.event_time {
        writer.header(b"geminga.event_time", Some(time.0.to_string().as_bytes()));
    }
    if let Some(key) = record.ordering_key {
        writer.header(b"geminga.ordering_key", Some(key));
    }
}
