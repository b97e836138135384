//! Writes replies, without copying the batches in them.

use std::io::{self, IoSlice};

use bytes::{Bytes, BytesMut};
use geminga_protocol::varint;
use geminga_runtime::{Credit, MemoryPool};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Field, Layout};

/// Less than this is cheaper to copy than to give a slice of its own in a vectored write.
const COPY_BYTES_MAX: usize = 2 << 10;
const SLICES_MAX: usize = 128;

/// The body of a reply.
#[derive(Debug, Default)]
pub struct Writer {
    own: BytesMut,
    /// Each goes in at its place in `own`.
    shared: Vec<(usize, Bytes)>,
    credit: Vec<Credit>,
    layout: Layout,
}

impl Writer {
    pub fn new(layout: Layout) -> Self {
        Self { layout, ..Self::default() }
    }

    /// One value's bytes, all in one piece.
    pub fn encode(layout: Layout, value: &impl Field) -> Vec<u8> {
        let mut out = Self::new(layout);
        value.write(&mut out);
        let mut pieces = Vec::new();
        out.into_pieces(&mut pieces);
        pieces.concat()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The length of bytes or of an array, or `None` for a null.
    pub fn length(&mut self, length: Option<usize>) {
        match self.layout.is_flexible {
            true => varint::put(&mut self.own, length.map_or(0, |length| length as u64 + 1)),
            false => self.raw(&length.map_or(-1, |length| length as i32).to_be_bytes()),
        }
    }

    /// Text that is too long for the type is cut.
    pub fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        match self.layout.is_flexible {
            true => self.length(text.map(str::len)),
            false => self.raw(&text.map_or(-1, |text| text.len() as i16).to_be_bytes()),
        }
        self.raw(text.unwrap_or_default().as_bytes());
    }

    /// Ends a structure with its tagged fields, if the layout has them.
    pub fn tagged(&mut self, fields: &[(u8, Vec<u8>)]) {
        if self.layout.is_flexible {
            varint::put(&mut self.own, fields.len() as u64);
            for (tag, value) in fields {
                varint::put(&mut self.own, (*tag).into());
                varint::put_bytes(&mut self.own, value);
            }
        }
    }

    /// Bytes with no length in front.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
    }

    /// Like [`Writer::raw`], with no copy of what is large.
    pub fn share(&mut self, bytes: &Bytes) {
        match bytes.len() <= COPY_BYTES_MAX {
            true => self.raw(bytes),
            false => self.shared.push((self.own.len(), bytes.clone())),
        }
    }

    /// Keeps credit out until the reply has been written.
    pub fn holding(mut self, credit: Credit) -> Self {
        self.credit.push(credit);
        self
    }

    fn bytes(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    }

    fn into_pieces(self, pieces: &mut Vec<Bytes>) {
        let own = self.own.freeze();
        let mut from = 0;
        for (at, bytes) in self.shared {
            pieces.extend([own.slice(from..at), bytes]);
            from = at;
        }
        pieces.push(own.slice(from..));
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

    pub fn push(&mut self, correlation: i32, mut body: Writer) {
        let size = 4 + body.bytes();
        self.pieces.push([(size as i32).to_be_bytes(), correlation.to_be_bytes()].concat().into());
        self.bytes += 4 + size;
        self.credit.append(&mut body.credit);
        body.into_pieces(&mut self.pieces);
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
