//! Reads a request. Nothing here trusts the bytes, and no count sizes an allocation.

use std::io;

use bytes::{Buf, Bytes, TryGetError};
use geminga_protocol::varint;

use super::Topics;

/// The most items in all the arrays of one request. A decoded item is far larger than an encoded one.
const ITEMS_MAX: usize = 1 << 17;

/// A request that cannot be read. As in Kafka, it costs its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Parsed<T> = Result<T, Malformed>;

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
pub(crate) struct Reader {
    rest: Bytes,
    items_left: usize,
    is_flexible: bool,
}

impl Reader {
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, items_left: ITEMS_MAX, is_flexible: false }
    }

    /// Reads the rest in the flexible layout.
    pub fn turn_flexible(&mut self) {
        self.is_flexible = true;
    }

    /// Passes the tagged fields that end a structure, if the layout has them.
    pub fn tags(&mut self) -> Parsed<()> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.take(size)?;
        }
        Ok(())
    }

    /// Passes a topic's id.
    pub fn uuid(&mut self) -> Parsed<()> {
        self.take(16).map(drop)
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    pub fn i8(&mut self) -> Parsed<i8> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn i16(&mut self) -> Parsed<i16> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn i32(&mut self) -> Parsed<i32> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn i64(&mut self) -> Parsed<i64> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn bool(&mut self) -> Parsed<bool> {
        Ok(self.i8()? != 0)
    }

    pub fn string(&mut self) -> Parsed<String> {
        required(self.nullable_string()?)
    }

    pub fn nullable_string(&mut self) -> Parsed<Option<String>> {
        let length = if self.is_flexible { self.length()? } else { self.i16()?.into() };
        let text =
            |bytes: Bytes| String::from_utf8(bytes.to_vec()).map_err(|_| Malformed("a string is not UTF-8"));
        self.take(length)?.map(text).transpose()
    }

    /// A slice of the request, which keeps all of it in memory.
    pub fn bytes(&mut self) -> Parsed<Bytes> {
        required(self.nullable_bytes()?)
    }

    pub fn nullable_bytes(&mut self) -> Parsed<Option<Bytes>> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn array<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        required(self.nullable_array(item)?)
    }

    pub fn nullable_array<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<Vec<T>>> {
        let Ok(count) = usize::try_from(self.length()?) else { return Ok(None) };
        self.items_left = self.items_left.checked_sub(count).ok_or(Malformed("it has too many items"))?;
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(Some(items))
    }

    /// An array of topics' names, each with an array of partitions.
    pub fn topics<T>(&mut self, mut partition: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Topics<T>> {
        self.array(|topic| Ok((topic.string()?, topic.array(&mut partition)?)))
    }

    /// It is negative for a null.
    fn length(&mut self) -> Parsed<i32> {
        if self.is_flexible { Ok(self.varint()? - 1) } else { self.i32() }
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

fn required<T>(field: Option<T>) -> Parsed<T> {
    field.ok_or(Malformed("a field that cannot be null is"))
}
