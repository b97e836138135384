//! Opens a Pulsar body into its messages. Nothing here trusts the bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, Bytes};
use geminga_protocol::{Error, ErrorCode, Result, keys};

use super::metadata::{SingleMessageMetadata, SingleMessageNumbers, decode};
use super::{Body, malformed, take, take_sized};
use crate::body::check_opened;
use crate::offload::offload;

/// One message, of a batch or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Message {
    pub metadata: SingleMessageMetadata,
    pub value: Bytes,
}

impl Message {
    pub fn key(&self) -> Option<Bytes> {
        let key = self.metadata.partition_key.as_ref().filter(|_| !self.metadata.null_partition_key())?;
        let decoded = self.metadata.partition_key_b64_encoded().then(|| BASE64_STANDARD.decode(key).ok());
        Some(decoded.flatten().map_or_else(|| key.clone(), Bytes::from))
    }

    pub fn slot(&self) -> u16 {
        keys::slot_for(self.metadata.ordering_key.clone().or_else(|| self.key()).as_deref())
    }
}

/// Walks a body's messages. It ends after the first that is broken.
#[derive(Clone, Debug)]
pub(crate) enum Messages {
    Alone(Option<Message>),
    Batch { rest: Bytes, left: u32 },
}

impl Iterator for Messages {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Result<Message>> {
        let (rest, left) = match self {
            Self::Alone(message) => return message.take().map(Ok),
            Self::Batch { rest, left } => (rest, left),
        };
        *left = left.checked_sub(1)?;
        let message = take_message(rest);
        if message.is_err() {
            *left = 0;
        }
        Some(message)
    }
}

fn take_message(input: &mut Bytes) -> Result<Message> {
    let metadata: SingleMessageMetadata = decode(take_sized(input)?)?;
    let size = metadata.payload_size.try_into().map_err(|_| malformed("a value's size is negative"))?;
    Ok(Message { metadata, value: take(input, size)? })
}

/// Passes over a message, and gives its sequence. Every published message comes this way, so nothing else is decoded.
fn take_sequence(input: &mut &[u8]) -> Option<u64> {
    let size = input.try_get_u32().ok()?;
    let numbered: SingleMessageNumbers = prost::Message::decode(input.split_off(..size as usize)?).ok()?;
    input.split_off(..numbered.payload_size.try_into().ok()?)?;
    numbered.sequence_id
}

impl Body {
    /// The body as one message, with its payload as it is stored.
    pub(super) fn outer(&self) -> Message {
        let outer = &self.metadata;
        let metadata = SingleMessageMetadata {
            properties: outer.properties.clone(),
            partition_key: outer.partition_key.clone(),
            event_time: outer.event_time,
            partition_key_b64_encoded: outer.partition_key_b64_encoded,
            ordering_key: outer.ordering_key.clone(),
            sequence_id: Some(outer.sequence_id),
            null_value: outer.null_value,
            null_partition_key: outer.null_partition_key,
            ..Default::default()
        };
        Message { metadata, value: self.payload() }
    }

    /// Its messages. A chunk's value is its piece, which cannot be decompressed alone.
    pub(super) fn messages(&self) -> Result<Messages> {
        if self.is_encrypted() {
            let message = "it is encrypted, so only a Pulsar client with its key can read it";
            return Err(Error::new(ErrorCode::UNSUPPORTED, message));
        }
        let size = self.metadata.uncompressed_size() as usize;
        let plain = match self.packing()?.filter(|_| self.metadata.num_chunks_from_msg <= Some(1)) {
            None => self.payload(),
            Some(packing) => {
                check_opened(size)?;
                offload(size, || packing.unpack(&self.payload(), size))?.into()
            }
        };
        Ok(match self.is_batch() {
            true => Messages::Batch { rest: plain, left: self.count()? },
            false => Messages::Alone(Some(Message { value: plain, ..self.outer() })),
        })
    }

    /// For each message, its key and whether it deletes that. To Pulsar an empty value does, as well as a null.
    pub(crate) fn keys(&self) -> Result<Vec<(Option<Bytes>, bool)>> {
        let describe =
            |message: Message| (message.key(), message.metadata.null_value() || message.value.is_empty());
        if self.is_batch() {
            return self.messages()?.map(|message| message.map(describe)).collect();
        }
        let (key, tombstone) = describe(self.outer());
        let is_empty = self.packing()?.is_some() && self.metadata.uncompressed_size == Some(0);
        Ok(vec![(key, tombstone || is_empty)])
    }

    pub(crate) fn slots(&self) -> Result<Vec<u16>> {
        self.messages()?.map(|message| Ok(message?.slot())).collect()
    }

    /// The last sequence of a batch whose messages count up by one from its own.
    ///
    /// Clients that state no highest sequence use up one for each message, or one for the batch, or interleave
    /// batches by key. Only the first can be told by looking, and to guess too high would drop messages.
    pub(super) fn last_of_consecutive(&self) -> Option<u64> {
        let count = self.count().ok().filter(|count| *count > 1)?;
        let last = self.metadata.sequence_id.checked_add(u64::from(count - 1))?;
        let Messages::Batch { rest, .. } = self.messages().ok()? else { return None };
        let rest = &mut &rest[..];
        (self.metadata.sequence_id..=last).all(|due| take_sequence(rest) == Some(due)).then_some(last)
    }
}
