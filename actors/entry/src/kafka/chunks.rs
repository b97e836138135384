//! Joins a chunked message into one Kafka record, at the offset of its last chunk.

use geminga_protocol::batch::PackedValue;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::{Error, Result};

use super::convert::put_headers;
use super::{BatchWriter, Placed, timestamp};
use crate::offload::offload;
use crate::{Entry, Format};

/// Takes the entries before a last chunk, in order, and keeps the pieces of its message.
#[derive(Debug)]
pub struct Joiner<'a> {
    last: &'a Entry,
    /// The chunk that must come next.
    next: Chunk,
    value: Result<Vec<u8>>,
    packed: Option<PackedValue>,
}

impl<'a> Joiner<'a> {
    /// `None` unless the entry is a last chunk.
    pub fn new(last: &'a Entry) -> Option<Self> {
        let chunk = last.envelope.chunk.filter(|chunk| chunk.is_last())?;
        Some(Self { last, next: Chunk { index: 0, ..chunk }, value: Ok(Vec::new()), packed: None })
    }

    /// The most that the value takes at any step, as its last chunk states. The caller bounds that.
    pub fn value_bytes(&self) -> u64 {
        let body = (self.last.envelope.format == Format::Pulsar).then(|| self.last.pulsar().ok()).flatten();
        self.next.total_bytes.max(body.map_or(0, |body| body.metadata.uncompressed_size().into()))
    }

    /// Takes any entry. A first chunk starts the message again, as a producer that reconnects does.
    pub fn push(&mut self, entry: &Entry) {
        let Some(chunk) = entry.envelope.chunk else { return };
        if chunk == (Chunk { index: 0, ..self.next }) {
            (self.next.index, self.value) = (0, Ok(Vec::with_capacity(chunk.total_bytes as usize)));
        }
        if chunk == self.next {
            self.next.index += 1;
            if let Err(why) = entry.offload(|| self.append(entry, chunk)) {
                self.value = Err(why);
            }
        }
    }

    fn append(&mut self, entry: &Entry, chunk: Chunk) -> Result<()> {
        let Ok(value) = &mut self.value else { return Ok(()) };
        let batch = entry.open_as_native()?;
        let record = batch.records().next().ok_or_else(wrong_size)?;
        let piece = record.value.unwrap_or_default();
        if (value.len() + piece.len()) as u64 > chunk.total_bytes {
            return Err(wrong_size());
        }
        value.extend_from_slice(piece);
        if chunk.index == 0 && !chunk.is_last() {
            self.packed = PackedValue::of(&record);
        }
        Ok(())
    }

    /// Whether it has every chunk but the last.
    pub fn lacks_only_last(&self) -> bool {
        self.last.envelope.chunk == Some(self.next)
    }

    /// The message, or a stand-in that says why its chunks do not make one.
    ///
    /// There is neither if a chunk is missing: the message has expired, or this is a repeat of its end.
    pub fn finish(mut self) -> Option<Placed> {
        let last = self.last;
        self.lacks_only_last().then(|| {
            self.push(last);
            offload(self.value_bytes() as usize, || {
                self.whole().unwrap_or_else(|why| last.kafka_stand_in(&why))
            })
        })
    }

    fn whole(self) -> Result<Placed> {
        let bytes_max = self.value_bytes();
        let mut value = self.value?;
        if value.len() as u64 != self.next.total_bytes {
            return Err(wrong_size());
        }
        if let Some(packed) = self.packed {
            value = if u64::from(packed.bytes) <= bytes_max {
                packed.unpack(&value)?
            } else {
                return Err(wrong_size());
            };
        }
        let (batch, mut writer) = (self.last.open_as_native()?, BatchWriter::new(1));
        let record = batch.records().next().ok_or_else(wrong_size)?;
        put_headers(&mut writer, &record);
        writer.push_large(0, timestamp(record.publish_time), record.key, value);
        Ok(writer.place(self.last.envelope.offset))
    }
}

fn wrong_size() -> Error {
    Error::invalid("its chunks do not add up to the size that they state")
}
