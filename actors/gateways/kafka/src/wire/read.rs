//! Reads a request. Nothing here trusts the bytes, and no count sizes an allocation.

use std::io;

use bytes::{Buf, Bytes, TryGetError};
use geminga_protocol::varint;

use super::{Field, Layout};

/// The most items in all the arrays and tagged fields of one request. A decoded item is far larger than an encoded one.
const ITEMS_MAX: usize = 1 << 17;

/// A request that cannot be read. As in Kafka, it costs its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub type Parsed<T> = Result<T, Malformed>;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self("it is cut short")
    }
}

impl From<Malformed> for io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, malformed)
    }
}

/// What is left of a request.
#[derive(Clone, Debug)]
pub struct Reader {
    rest: Bytes,
    items_left: usize,
    /// It begins as version 0, which is how every header starts.
    pub layout: Layout,
}

impl Reader {
    pub fn new(bytes: Bytes) -> Self {
        Self::with_items_max(bytes, ITEMS_MAX)
    }

    pub fn with_items_max(bytes: Bytes, items_max: usize) -> Self {
        Self { rest: bytes, items_left: items_max, layout: Layout::default() }
    }

    pub fn read<T: Field>(&mut self) -> Parsed<T> {
        T::read(self)
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    pub fn fixed<const BYTES: usize>(&mut self) -> Parsed<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.rest.try_copy_to_slice(&mut bytes)?;
        Ok(bytes)
    }

    pub fn string(&mut self) -> Parsed<Option<String>> {
        let length = if self.layout.is_flexible { self.length()? } else { self.read::<i16>()?.into() };
        if length > i16::MAX.into() {
            return Err(Malformed("a string is too long"));
        }
        let text =
            |bytes: Bytes| String::from_utf8(bytes.to_vec()).map_err(|_| Malformed("a string is not UTF-8"));
        self.take(length)?.map(text).transpose()
    }

    /// A slice of the request, which keeps all of it in memory.
    pub fn bytes(&mut self) -> Parsed<Option<Bytes>> {
        let length = self.length()?;
        self.take(length)
    }

    /// How many items an array has.
    pub fn count(&mut self) -> Parsed<Option<usize>> {
        let Ok(count) = usize::try_from(self.length()?) else { return Ok(None) };
        self.admit_items(count)?;
        Ok(Some(count))
    }

    fn admit_items(&mut self, count: usize) -> Parsed<()> {
        self.items_left = self.items_left.checked_sub(count).ok_or(Malformed("it has too many items"))?;
        Ok(())
    }

    /// Reads the tagged fields that end a structure, if the layout has them. `field` is given each tag and a reader
    /// that ends with its value, and leaves alone one that it does not know.
    pub fn tagged(&mut self, mut field: impl FnMut(i32, &mut Self) -> Parsed<()>) -> Parsed<()> {
        let count = if self.layout.is_flexible { self.varint()? } else { 0 };
        self.admit_items(count as usize)?;
        for _ in 0..count {
            let tag = self.varint()?;
            let size = self.varint()?;
            let value = self.take(size)?.unwrap_or_default();
            let after = std::mem::replace(&mut self.rest, value);
            field(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }

    /// It is negative for a null.
    fn length(&mut self) -> Parsed<i32> {
        if self.layout.is_flexible { Ok(self.varint()? - 1) } else { self.read() }
    }

    fn varint(&mut self) -> Parsed<i32> {
        let mut rest = &self.rest[..];
        let value = varint::take(&mut rest).and_then(|value| value.try_into().ok());
        let taken = self.rest.len() - rest.len();
        self.rest.advance(taken);
        value.ok_or(Malformed("a length is broken"))
    }

    fn take(&mut self, length: i32) -> Parsed<Option<Bytes>> {
        match usize::try_from(length) {
            Ok(length) if length > self.rest.len() => Err(Malformed("a length runs past its end")),
            Ok(length) => Ok(Some(self.rest.split_to(length))),
            Err(_) => Ok(None),
        }
    }
}
