//! Writes an Avro value as JSON text, in bounded memory and time.
//!
//! A few bytes of Avro can stand for millions of nulls or field names. The library's decoder would build them all as a
//! tree, under one limit for the whole process. Here only text is made, and every step adds to it, so its limit is the
//! only one needed.

use std::ops::Range;

use apache_avro::Schema;
use geminga_protocol::varint;

use super::{Avro, describe};
use crate::text::{Decoded, Text, malformed};
use crate::{DEPTH_MAX, primitive};

/// A map's key, and where its value's text is.
type MapEntry<'a> = (&'a str, Range<usize>);

impl Avro {
    pub fn decode(&self, input: &[u8], room: usize) -> Decoded<String> {
        let mut decoding = Decoding { avro: self, input, text: Text::new(room) };
        decoding.value(&self.root, 0)?;
        decoding.text.finish(decoding.input.len())
    }
}

struct Decoding<'a> {
    avro: &'a Avro,
    input: &'a [u8],
    text: Text,
}

impl<'a> Decoding<'a> {
    fn value(&mut self, schema: &'a Schema, depth: usize) -> Decoded {
        if depth >= DEPTH_MAX {
            return Err(malformed(format!("it nests more than {DEPTH_MAX} deep")));
        }
        match self.avro.follow(schema) {
            Schema::Null => self.text.json(&()),
            Schema::Boolean => match self.array()? {
                [byte @ (0 | 1)] => self.text.json(&(byte == 1)),
                [byte] => Err(malformed(format!("{byte} is not a boolean"))),
            },
            Schema::Int => {
                let number = self.long()?;
                self.text
                    .json(&i32::try_from(number).map_err(|_| malformed(format!("{number} is not an int")))?)
            }
            Schema::Long => self.long().and_then(|number| self.text.json(&number)),
            Schema::Float => {
                self.array().and_then(|bits| self.text.json(&primitive::float(f32::from_le_bytes(bits))))
            }
            Schema::Double => {
                self.array().and_then(|bits| self.text.json(&primitive::double(f64::from_le_bytes(bits))))
            }
            Schema::String => self.string().and_then(|text| self.text.json(text)),
            Schema::Bytes => self.bytes().and_then(|bytes| self.text.latin(bytes)),
            Schema::Fixed(fixed) => self.take(fixed.size).and_then(|bytes| self.text.latin(bytes)),
            Schema::Enum(known) => {
                self.choice(&known.symbols, "symbol").and_then(|symbol| self.text.json(symbol))
            }
            Schema::Union(union) => {
                self.choice(union.variants(), "branch").and_then(|branch| self.value(branch, depth + 1))
            }
            Schema::Array(array) => {
                let first = self.text.open(b'[')?;
                self.blocks(|this| {
                    this.text.item(first, None)?;
                    this.value(&array.items, depth + 1)
                })?;
                self.text.mark(b']')
            }
            Schema::Map(map) => self.map(&map.types, depth + 1),
            Schema::Record(record) => {
                let first = self.text.open(b'{')?;
                for field in &record.fields {
                    self.text.item(first, Some(&field.name))?;
                    self.value(&field.schema, depth + 1)?;
                }
                self.text.mark(b'}')
            }
            other => Err(malformed(format!("{} has no JSON form", describe(other)))),
        }
    }

    /// In order of keys. Of one that repeats the last counts, as in Avro's own readers.
    fn map(&mut self, values: &'a Schema, depth: usize) -> Decoded {
        let (first, mut entries) = (self.text.open(b'{')?, Vec::<MapEntry<'a>>::new());
        self.blocks(|this| {
            this.text.charge(size_of::<MapEntry<'_>>())?;
            let (key, start) = (this.string()?, this.text.bytes.len() - first);
            this.value(values, depth)?;
            entries.push((key, start..this.text.bytes.len() - first));
            Ok(())
        })?;
        entries.sort_unstable_by_key(|(key, place)| (*key, std::cmp::Reverse(place.start)));
        entries.dedup_by_key(|(key, _)| *key);
        let unsorted = self.text.bytes.split_off(first);
        for (key, place) in entries {
            self.text.item(first, Some(key))?;
            self.text.bytes.extend(&unsorted[place]);
        }
        self.text.mark(b'}')
    }

    /// Each item of an array or a map. A negative count is followed by the block's size.
    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Decoded) -> Decoded {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                ..0 => _ = self.long()?,
                1.. => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn choice<T>(&mut self, among: &'a [T], what: &str) -> Decoded<&'a T> {
        let index = self.long()?;
        let found = usize::try_from(index).ok().and_then(|index| among.get(index));
        found.ok_or_else(|| malformed(format!("there is no {what} number {index}")))
    }

    fn long(&mut self) -> Decoded<i64> {
        let zigzag =
            varint::take(&mut self.input).ok_or_else(|| malformed("a number is cut short or too long"))?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn string(&mut self) -> Decoded<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed("a string is not UTF-8"))
    }

    fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| malformed("a length is negative"))?;
        self.take(length)
    }

    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N)?.try_into().map_err(malformed)
    }

    fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        self.input.split_off(..length).ok_or_else(|| malformed("it is cut short"))
    }
}
