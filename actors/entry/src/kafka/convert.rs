//! Turns Kafka batches into native ones, and any entry into a Kafka batch.

use bytes::Bytes;
use geminga_protocol::batch::{self, BatchBuilder, Draft};
use geminga_protocol::{Error, Result, Timestamp};

use super::{
    APPEND_TIME, BatchWriter, Body, EVENT_TIME, HEADER_BYTES, ORDERING_KEY, Opened, Placed, timestamp,
};
use crate::body::check_opened;
use crate::offload::offload;
use crate::{Entry, Envelope, Format};

impl Opened {
    fn to_native(&self, envelope: &Envelope) -> Result<BatchBuilder> {
        let (mut builder, mut headers) = (BatchBuilder::with_capacity(self.bytes()), Vec::new());
        for (record, sequence) in self.by_index(envelope.count).zip(envelope.first_sequence..) {
            let record = record.unwrap_or_default();
            headers.clear();
            headers.extend(record.headers().map(|(name, value)| {
                (String::from_utf8_lossy(name).into_owned(), value.map(|value| self.share(value)))
            }));
            let event_time = lift(&mut headers, EVENT_TIME, |text| str::from_utf8(text).ok()?.parse().ok());
            let ordering_key = lift(&mut headers, ORDERING_KEY, |key| Some(key.clone()));
            builder.push(&Draft {
                sequence,
                publish_time: record.publish_time(),
                event_time: event_time.map(Timestamp),
                key: record.key,
                ordering_key: ordering_key.as_deref(),
                headers: &headers,
                value: record.value,
            });
            check_opened(builder.bytes())?;
        }
        Ok(builder)
    }
}

/// Takes the last header of a name out, if `parse` makes a field of its value.
fn lift<T>(
    headers: &mut Vec<(String, Option<Bytes>)>,
    name: &str,
    parse: impl Fn(&Bytes) -> Option<T>,
) -> Option<T> {
    let at = headers.iter().rposition(|(found, _)| found == name)?;
    parse(headers[at].1.as_ref()?).inspect(|_| drop(headers.remove(at)))
}

impl Body {
    /// The same messages as a native batch, with a blank for each that compaction removed.
    pub(crate) fn to_native(&self, envelope: &Envelope) -> Result<BatchBuilder> {
        // Only now is it known how much work that is.
        let opened = self.open()?;
        offload(opened.bytes(), || opened.to_native(envelope))
    }

    /// The batch without each record whose index `keep` refuses. Kafka's own compaction leaves the same gaps.
    pub(crate) fn keeping(&self, keep: impl Fn(u64) -> bool) -> Result<Bytes> {
        let (opened, mut writer) = (self.open()?, BatchWriter::new(self.span));
        for record in opened.records().filter(|record| keep(record.index.into())) {
            record.headers().for_each(|(name, value)| writer.header(name, value));
            writer.push(record.index, record.time, record.key, record.value);
        }
        writer.finish_with(self.codec, self.attributes & APPEND_TIME)
    }
}

impl Entry {
    /// The entry as a Kafka batch under its own offsets. For a chunk, use a [`super::Joiner`].
    ///
    /// If it does not open, each of its messages is a stand-in that says why.
    pub fn kafka_batch(&self) -> Placed {
        let envelope = &self.envelope;
        if envelope.format == Format::Kafka && self.body.len() >= HEADER_BYTES {
            return match self.without_masked() {
                Ok(body) => Placed::new(envelope.offset, body),
                Err(why) => self.kafka_stand_in(&why),
            };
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

    /// A Kafka body, less any records that compaction masked and had to leave in it.
    fn without_masked(&self) -> Result<Bytes> {
        let Some(kept) = &self.envelope.kept else { return Ok(self.body.clone()) };
        let body = Body::parse(self.body.clone())?;
        if body.count as usize == kept.iter().map(ExactSizeIterator::len).sum::<usize>() {
            return Ok(body.bytes);
        }
        self.offload(|| body.keeping(|index| self.envelope.holds(index as u32)))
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
        writer.header(EVENT_TIME.as_bytes(), Some(time.0.to_string().as_bytes()));
    }
    if let Some(key) = record.ordering_key {
        writer.header(ORDERING_KEY.as_bytes(), Some(key));
    }
}
