//! Makes Kafka batches.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use geminga_protocol::{Offset, Result, varint};

use super::{CHECKED_FROM, CONTROL, Codec, HEADER_BYTES, MAGIC, Placed, SIZED_FROM};

/// Collects records into a batch that has no producer id.
#[derive(Debug)]
pub struct BatchWriter {
    out: Vec<u8>,
    span: u32,
    count: u32,
    base_time: i64,
    max_time: i64,
    /// The headers of the next record, and how many they are.
    headers: (Vec<u8>, i64),
    scratch: Vec<u8>,
}

impl BatchWriter {
    /// Starts a batch that takes `span` offsets, which is at least 1.
    pub fn new(span: u32) -> Self {
        let (headers, scratch) = Default::default();
        Self { out: vec![0; HEADER_BYTES], span, count: 0, base_time: -1, max_time: -1, headers, scratch }
    }

    /// Adds a header to the next record.
    pub fn header(&mut self, name: &[u8], value: Option<&[u8]>) {
        put_field(&mut self.headers.0, Some(name));
        put_field(&mut self.headers.0, value);
        self.headers.1 += 1;
    }

    /// Adds a record. Indexes ascend, and are below the span.
    pub fn push(&mut self, index: u32, time: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.put_front(index, time, key, value.map(<[u8]>::len));
        self.out.put_slice(value.unwrap_or_default());
        self.out.append(&mut self.headers.0);
    }

    /// Likewise, building the batch in the value's own memory.
    pub(super) fn push_large(&mut self, index: u32, time: i64, key: Option<&[u8]>, mut value: Vec<u8>) {
        self.put_front(index, time, key, Some(value.len()));
        value.reserve_exact(self.out.len() + self.headers.0.len());
        value.splice(..0, self.out.drain(..));
        value.append(&mut self.headers.0);
        self.out = value;
    }

    /// Writes a record up to its value, and puts the count in front of its headers.
    fn put_front(&mut self, index: u32, time: i64, key: Option<&[u8]>, value_bytes: Option<usize>) {
        if self.count == 0 {
            self.base_time = time;
        }
        (self.count, self.max_time) = (self.count + 1, self.max_time.max(time));
        let ((headers, count), front) = (&mut self.headers, &mut self.scratch);
        put_signed(front, std::mem::take(count));
        headers.splice(..0, front.drain(..));

        front.put_u8(0);
        put_signed(front, time.wrapping_sub(self.base_time));
        put_signed(front, index.into());
        put_field(front, key);
        put_signed(front, value_bytes.map_or(-1, |bytes| bytes as i64));
        put_signed(&mut self.out, (front.len() + value_bytes.unwrap_or(0) + headers.len()) as i64);
        self.out.append(front);
    }

    /// Seals the batch, with a base offset of 0.
    pub fn finish(self, codec: Codec) -> Result<Bytes> {
        self.finish_with(codec, 0)
    }

    pub(super) fn finish_with(mut self, codec: Codec, attributes: i16) -> Result<Bytes> {
        if codec != Codec::None {
            let packed = codec.pack(&self.out[HEADER_BYTES..])?;
            self.out = [&self.out[..HEADER_BYTES], &packed].concat();
        }
        Ok(self.seal(codec as i16 | attributes))
    }

    /// Seals it for a reader.
    pub(super) fn place(self, offset: Offset) -> Placed {
        Placed::new(offset, self.seal(0))
    }

    fn seal(mut self, attributes: i16) -> Bytes {
        let size = self.out.len() - SIZED_FROM;
        let (mut front, checked) = self.out.split_at_mut(CHECKED_FROM);
        let mut fields = &mut checked[..];
        fields.put_i16(attributes);
        fields.put_u32(self.span - 1);
        fields.put_i64(self.base_time);
        fields.put_i64(self.max_time);
        // No producer id, epoch or sequence.
        fields.put_bytes(0xff, 14);
        fields.put_u32(self.count);
        front.put_u64(0);
        front.put_u32(size as u32);
        front.put_i32(-1);
        front.put_u8(MAGIC);
        front.put_u32(crc_fast::crc32_iscsi(checked));
        self.out.into()
    }
}

/// A batch that takes a reader past some offsets which have no message for it.
///
/// It is the marker that ends a transaction. An empty batch would not do: librdkafka takes that for a sign that its
/// buffer is too small, old sarama asks again for ever, and kafka-go goes back to offset 1.
pub fn marker_at_end_of(gap: Range<Offset>) -> Placed {
    marker(gap.end - 1, 1)
}

/// The same for a reader that may take a marker for a message. The batch reaches to the end of the gap, but its one
/// record lies before the gap, and every reader drops what is before the offset that it asked for.
pub fn marker_before(gap: Range<Offset>) -> Placed {
    let span = (gap.end - gap.start + 1).min(i32::MAX as u64);
    // Before offset 0 that is -1.
    marker(gap.start.wrapping_sub(1), span as u32)
}

fn marker(offset: Offset, span: u32) -> Placed {
    const COMMIT: [u8; 4] = [0, 0, 0, 1];
    let mut writer = BatchWriter::new(span);
    writer.push(0, -1, Some(&COMMIT), Some(&[0; 6]));
    Placed::new(offset, writer.seal(CONTROL))
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |field| field.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn put_signed(out: &mut Vec<u8>, value: i64) {
    varint::put(out, ((value << 1) ^ (value >> 63)) as u64);
}
