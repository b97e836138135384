//! Turns Pulsar bodies into native batches, and any entry into Pulsar messages that stand alone.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use geminga_protocol::batch::{Batch, BatchBuilder, Draft, PackedValue, Place, Record};
use geminga_protocol::{Error, Offset, Region, Result, Timestamp};

use super::messages::{Message, Messages};
use super::metadata::{KeyValue, MessageMetadata, SingleMessageMetadata};
use super::single::{Single, stand_in};
use super::{Body, Parts};
use crate::body::check_opened;
use crate::{Entry, Envelope, Format};

impl Body {
    /// The same messages as a native batch.
    pub(crate) fn to_native(&self, envelope: &Envelope) -> Result<BatchBuilder> {
        let mut builder = BatchBuilder::with_capacity(self.bytes.len());
        // Native sequences rise within a batch. Pulsar's need not, and need not be there.
        let highest = u64::MAX - u64::from(envelope.count);
        let mut next = self.metadata.sequence_id.min(highest);
        for message in self.messages()? {
            let message = message?;
            let single = &message.metadata;
            let header = |property: &KeyValue| {
                (String::from_utf8_lossy(&property.key).into_owned(), Some(property.value.clone()))
            };
            let headers: Vec<_> = match envelope.chunk.filter(|chunk| !chunk.is_last()) {
                None => single.properties.iter().map(header).collect(),
                Some(chunk) => {
                    let packed = |packing| PackedValue { packing, bytes: self.metadata.uncompressed_size() };
                    Vec::from_iter(
                        self.packing()?.filter(|_| chunk.index == 0).map(|how| packed(how).header()),
                    )
                }
            };
            let own = single.sequence_id.map(|sequence| sequence.min(highest));
            let sequence =
                if builder.count() == 0 { own.unwrap_or(next) } else { next.max(own.unwrap_or(0)) };
            builder.push(&Draft {
                sequence,
                publish_time: Timestamp(self.metadata.publish_time),
                event_time: single.event_time.filter(|time| *time != 0).map(Timestamp),
                key: message.key().as_deref(),
                ordering_key: single.ordering_key.as_deref(),
                headers: &headers,
                value: (!single.null_value()).then_some(&message.value),
            });
            next = sequence + 1;
        }
        check_opened(builder.bytes()).map(|()| builder)
    }
}

/// An entry's messages with their offsets, each of which can become a Pulsar message that stands alone.
pub struct Singles {
    source: Source,
    /// What all its messages share.
    common: MessageMetadata,
    offset: Offset,
}

enum Source {
    Native(Batch, Place),
    Pulsar(Messages),
}

impl Entry {
    /// Opens the entry, to deliver its messages one by one. `here` is this region.
    pub fn pulsar_singles(&self, here: &Region) -> Result<Singles> {
        self.offload(|| self.open_singles(here))
    }

    fn open_singles(&self, here: &Region) -> Result<Singles> {
        let envelope = &self.envelope;
        let (source, mut common) = match envelope.format {
            Format::Native | Format::Kafka => {
                let batch = self.open_as_native()?;
                let place = batch.records().place();
                (Source::Native(batch, place), describe(envelope))
            }
            Format::Pulsar => {
                let body = Body::parse(self.body.clone())?;
                let messages = body.messages()?;
                messages.clone().try_for_each(|message| message.map(drop))?;
                let MessageMetadata { sequence_id, publish_time, producer_name, replicated_from, .. } =
                    body.metadata;
                let own =
                    MessageMetadata { sequence_id, publish_time, replicated_from, ..describe(envelope) };
                (
                    Source::Pulsar(messages),
                    MessageMetadata { producer_name, schema_id: body.metadata.schema_id, ..own },
                )
            }
        };
        if envelope.origin.region != *here {
            common.replicated_from = Some(envelope.origin.region.to_string());
        }
        Ok(Singles { source, common, offset: envelope.offset })
    }

    /// A Pulsar body that stands for a message which cannot be opened: no value, and a property that says why.
    pub fn pulsar_stand_in(&self, why: &Error) -> Parts {
        stand_in(self.envelope.producer.to_string().into(), self.envelope.max_time.0, why)
    }
}

fn describe(envelope: &Envelope) -> MessageMetadata {
    let chunk = envelope.chunk.filter(|chunk| chunk.count > 1);
    MessageMetadata {
        producer_name: envelope.producer.to_string().into(),
        schema_version: envelope.schema.map(|version| version.to_be_bytes().to_vec().into()),
        deliver_at_time: envelope.deliver_at.map(|time| time.0.try_into().unwrap_or(i64::MAX)),
        uuid: chunk.map(|chunk| format!("{:016x}", chunk.message).into()),
        num_chunks_from_msg: chunk.map(|chunk| chunk.count as i32),
        total_chunk_msg_size: chunk.map(|chunk| chunk.total_bytes as i32),
        uncompressed_size: chunk.map(|chunk| chunk.total_bytes as u32),
        chunk_id: chunk.map(|chunk| chunk.index as i32),
        ..Default::default()
    }
}

impl Singles {
    /// The message at an offset. Offsets must be asked for in ascending order.
    pub fn take(&mut self, offset: Offset) -> Option<Single> {
        let skipped = offset.checked_sub(self.offset)? as usize;
        self.offset = offset + 1;
        let (Message { metadata: single, value }, publish_time) = match &mut self.source {
            Source::Pulsar(messages) => (messages.nth(skipped)?.ok()?, self.common.publish_time),
            Source::Native(batch, place) => {
                let mut records = batch.records_from(*place);
                let record = records.nth(skipped)?;
                *place = records.place();
                (from_native(batch, &record), record.publish_time.0)
            }
        };
        let metadata = MessageMetadata {
            sequence_id: single.sequence_id.unwrap_or(self.common.sequence_id),
            publish_time,
            properties: single.properties,
            partition_key: single.partition_key,
            partition_key_b64_encoded: single.partition_key_b64_encoded,
            null_partition_key: single.null_partition_key,
            ordering_key: single.ordering_key,
            event_time: single.event_time,
            null_value: single.null_value,
            uncompressed_size: self.common.uncompressed_size.or(Some(value.len() as u32)),
            ..self.common.clone()
        };
        Some(Single::new(metadata, value, offset))
    }
}

/// Pulsar's keys and properties are text, and a property cannot be null.
fn from_native(batch: &Batch, record: &Record<'_>) -> Message {
    let is_text = |bytes: &[u8]| str::from_utf8(bytes).is_ok();
    let text =
        |bytes: &[u8]| if is_text(bytes) { batch.share(bytes) } else { BASE64_STANDARD.encode(bytes).into() };
    let property = |(name, value): (&str, Option<&[u8]>)| match value {
        Some(value) if is_text(value) => KeyValue { key: text(name.as_bytes()), value: text(value) },
        Some(value) => KeyValue { key: format!("{name}.base64").into(), value: text(value) },
        None => KeyValue { key: format!("{name}.null").into(), value: Bytes::new() },
    };
    let metadata = SingleMessageMetadata {
        properties: record.headers.clone().map(property).collect(),
        partition_key: record.key.map(text),
        partition_key_b64_encoded: record.key.filter(|key| !is_text(key)).map(|_| true),
        event_time: record.event_time.map(|time| time.0),
        ordering_key: record.ordering_key.map(|key| batch.share(key)),
        sequence_id: Some(record.sequence),
        null_value: record.value.is_none().then_some(true),
        ..Default::default()
    };
    Message { metadata, value: record.value.map(|value| batch.share(value)).unwrap_or_default() }
}
