//! Messages made up from the table, for the tests that check it against other codecs and for the fuzzer.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::errors::Code;
use crate::messages::Api;
use crate::wire::{Field, Layout, Parsed, Reader, Records, Uuid, Writer};

/// Where the values of a made-up message come from.
pub trait Choices {
    /// An integer that fits in so many bytes.
    fn integer(&self, bytes: usize) -> i64;
    /// How many items an array has.
    fn count(&self) -> usize;
    /// Whether a field of this name, which may be null, is.
    fn is_null(&self, field: &str) -> bool;
    /// A string.
    fn text(&self) -> String;
    /// The bytes of a field of this name. Those of `records` are at least a batch's header.
    fn bytes(&self, field: &str) -> Vec<u8>;
}

/// The key and the versions of each API that is served.
pub fn apis() -> Vec<(i16, RangeInclusive<i16>)> {
    Api::ALL.iter().map(|api| (*api as i16, api.versions())).collect()
}

/// One version of one API's request or response.
pub struct Message {
    layout: Layout,
    codec: Codec,
}

/// A made-up message.
pub struct Example {
    /// Its body.
    pub bytes: Vec<u8>,
    /// Its fields, in the order of the table, with each structure's own after it.
    pub fields: Vec<Described>,
}

/// One field of an [`Example`].
#[derive(Debug)]
pub struct Described {
    /// Its name.
    pub name: &'static str,
    /// How its value begins, as `Debug` would print it with no `Some`.
    pub value: String,
    /// False if the version lacks the field, and the value is its default.
    pub is_sent: bool,
}

impl Message {
    /// The request and the response of one of [`apis`].
    pub fn pair(key: i16, version: i16) -> [Self; 2] {
        let api = Api::with_key(key).expect("the API is served");
        api.codecs().map(|codec| Self { layout: api.layout(version), codec })
    }

    /// Whether it has the flexible layout.
    pub fn is_flexible(&self) -> bool {
        self.layout.is_flexible
    }

    /// Makes one up.
    pub fn example(&self, choices: &dyn Choices) -> Example {
        let mut sampler =
            Sampler { choices, layout: self.layout, name: "", may_be_null: true, fields: Vec::new() };
        Example { bytes: (self.codec.sample)(&mut sampler), fields: sampler.fields }
    }

    /// Decodes one and encodes it again.
    pub fn recode(&self, bytes: Bytes) -> Result<Vec<u8>, String> {
        let mut from = Reader::new(bytes);
        from.layout = self.layout;
        (self.codec.recode)(&mut from).map_err(|malformed| malformed.to_string())
    }
}

/// What tests do with one type of message.
pub(crate) struct Codec {
    sample: fn(&mut Sampler<'_>) -> Vec<u8>,
    recode: fn(&mut Reader) -> Parsed<Vec<u8>>,
}

impl Codec {
    pub(crate) fn of<T: Field + Sample>() -> Self {
        Self {
            sample: |sampler| Writer::encode(sampler.layout, &T::sample(sampler)),
            recode: |from| Ok(Writer::encode(from.layout, &T::read(from)?)),
        }
    }
}

pub(crate) trait Sample: Debug + Sized {
    fn sample(sampler: &mut Sampler<'_>) -> Self;
}

pub(crate) struct Sampler<'a> {
    choices: &'a dyn Choices,
    layout: Layout,
    /// The field that is being made up. It is empty for an array's items.
    name: &'static str,
    may_be_null: bool,
    fields: Vec<Described>,
}

impl Sampler<'_> {
    pub(crate) fn version(&self) -> i16 {
        self.layout.version
    }

    /// Replaces a field's default, if the version has the field.
    pub(crate) fn field<T: Sample>(
        &mut self,
        name: &'static str,
        value: &mut T,
        is_sent: bool,
        may_be_null: bool,
    ) {
        if is_sent {
            (self.name, self.may_be_null) = (name, may_be_null);
            self.fields.push(Described { name, value: String::new(), is_sent });
            *value = T::sample(self);
        } else {
            self.fields.push(Described { name, value: format!("{value:?}"), is_sent });
        }
    }

    /// Notes the value of the field that is being made up.
    fn note<T: Debug>(&mut self, value: T) -> T {
        if let Some(field) = self.fields.last_mut().filter(|_| !self.name.is_empty()) {
            field.value = format!("{value:?}");
        }
        value
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn sample(sampler: &mut Sampler<'_>) -> Self {
                sampler.note(sampler.choices.integer(size_of::<Self>()) as Self)
            }
        }
    )*};
}

integers!(i8, i16, i32, i64);

impl Sample for bool {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        sampler.note(sampler.choices.integer(1) & 1 == 1)
    }
}

impl Sample for Code {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        let code = Self::ALL[sampler.choices.integer(2).unsigned_abs() as usize % Self::ALL.len()];
        sampler.note(code as i16);
        code
    }
}

impl Sample for Uuid {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        let half = || u128::from(sampler.choices.integer(8) as u64);
        sampler.note(Self(half() << 64 | half()))
    }
}

impl Sample for String {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        sampler.note(sampler.choices.text())
    }
}

impl Sample for Bytes {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        sampler.note(sampler.choices.bytes(sampler.name).into())
    }
}

impl Sample for Records {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        Self::whole(Bytes::sample(sampler)).expect("records are at least a batch's header")
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        let count = sampler.choices.count();
        let item = |_| {
            sampler.name = "";
            T::sample(sampler)
        };
        (0..count).map(item).collect()
    }
}

impl<T: Sample> Sample for Option<T> {
    fn sample(sampler: &mut Sampler<'_>) -> Self {
        match sampler.may_be_null && sampler.choices.is_null(sampler.name) {
            true => sampler.note(None),
            false => Some(T::sample(sampler)),
        }
    }
}
