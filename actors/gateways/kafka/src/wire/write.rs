//! Writes replies, without copying the batches in them.

use std::io::{self, IoSlice};

use bytes::{BufMut, Bytes, BytesMut};
use geminga_protocol::varint;
use geminga_runtime::{Credit, MemoryPool};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Topics;
use crate::errors::Code;

/// Less than this is cheaper to copy than to give a slice of its own in a vectored write.
const COPY_BYTES_MAX: usize = 2 << 10;
const SLICES_MAX: usize = 128;

/// The body of a reply.
#[derive(Debug, Default)]
pub(crate) struct Writer {
    own: BytesMut,
    /// Each goes in at its place in `own`.
    shared: Vec<(usize, Bytes)>,
    credit: Vec<Credit>,
    is_flexible: bool,
}

impl Writer {
    /// One in the layout of a request's version. A flexible one begins with the tagged fields of the reply's header.
    pub fn new(is_flexible: bool) -> Self {
        let mut out = Self { is_flexible, ..Self::default() };
        out.tags();
        out
    }

    /// Ends a structure with no tagged fields, if the layout has them.
    pub fn tags(&mut self) -> &mut Self {
        if self.is_flexible { self.i8(0) } else { self }
    }

    fn flexible_length(&mut self, length: usize) -> &mut Self {
        varint::put(&mut self.own, length as u64 + 1);
        self
    }

    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.i8(value.into())
    }

    pub fn code(&mut self, code: Code) -> &mut Self {
        self.i16(code as i16)
    }

    /// The time that the client was held back, which is none.
    pub fn throttle(&mut self) -> &mut Self {
        self.i32(0)
    }

    /// Text that is too long for the type is cut.
    pub fn string(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        if self.is_flexible {
            self.flexible_length(text.len());
        } else {
            self.i16(text.len() as i16);
        }
        self.raw(text.as_bytes())
    }

    pub fn nullable_string(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.string(text),
            None if self.is_flexible => self.i8(0),
            None => self.i16(-1),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.i32(bytes.len() as i32).raw(bytes)
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        if self.is_flexible {
            let items = Vec::from_iter(items);
            self.flexible_length(items.len());
            items.into_iter().for_each(|item| write(self, item));
            return self;
        }
        let (at, mut count) = (self.own.len(), 0);
        self.i32(0);
        for item in items {
            write(self, item);
            count += 1;
        }
        (&mut self.own[at..]).put_i32(count);
        self
    }

    /// An array of topics' names, each with an array of partitions.
    pub fn topics<T>(&mut self, topics: Topics<T>, mut write: impl FnMut(&mut Self, T)) -> &mut Self {
        self.array(topics, |out, (name, partitions)| {
            out.string(&name).array(partitions, &mut write);
        })
    }

    /// Bytes with no length in front.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.own.extend_from_slice(bytes);
        self
    }

    /// Like [`Writer::raw`], with no copy of what is large.
    pub fn share(&mut self, bytes: Bytes) -> &mut Self {
        if bytes.len() <= COPY_BYTES_MAX {
            return self.raw(&bytes);
        }
        self.shared.push((self.own.len(), bytes));
        self
    }

    /// Keeps credit out until the reply has been written.
    pub fn hold(&mut self, credit: Credit) -> &mut Self {
        self.credit.push(credit);
        self
    }
}

/// The replies that wait to be written to one connection.
#[derive(Debug, Default)]
pub(crate) struct Output {
    pieces: Vec<Bytes>,
    bytes: usize,
    credit: Vec<Credit>,
}

impl Output {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, correlation: i32, body: Writer) {
        let Writer { own, shared, credit, .. } = body;
        let size = 4 + own.len() + shared.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        self.pieces.push([(size as i32).to_be_bytes(), correlation.to_be_bytes()].concat().into());
        let (own, mut from) = (own.freeze(), 0);
        for (at, bytes) in shared {
            self.pieces.extend([own.slice(from..at), bytes]);
            from = at;
        }
        self.pieces.push(own.slice(from..));
        self.bytes += 4 + size;
        self.credit.extend(credit);
    }

    /// Writes all of it. A peer that stops reading gets the patience of `reads`.
    pub async fn flush(
        &mut self,
        sink: &mut (impl AsyncWrite + Unpin),
        reads: &MemoryPool,
    ) -> io::Result<()> {
        for pieces in self.pieces.chunks(SLICES_MAX) {
            let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            reads.write_all_in_time(sink, &mut slices).await?;
        }
        *self = Self::default();
        reads.limit_write_time(sink.flush()).await
    }
}
