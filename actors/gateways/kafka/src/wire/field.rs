//! The types that a message's fields have.

use std::fmt::{self, Debug, Formatter};

use bytes::Bytes;
use geminga_entry::kafka::Placed;

use super::{Malformed, Parsed, Reader, Writer};

/// A value on the wire. Its default is what a version that lacks it stands for, unless the table gives another.
pub trait Field: Default {
    fn read(from: &mut Reader) -> Parsed<Self>;

    fn write(&self, out: &mut Writer);
}

/// A type that is a field inside an `Option` too.
pub trait Nullable: Field {
    fn read_nullable(from: &mut Reader) -> Parsed<Option<Self>>;

    fn write_nullable(value: Option<&Self>, out: &mut Writer);
}

impl<T: Nullable> Field for Option<T> {
    fn read(from: &mut Reader) -> Parsed<Self> {
        T::read_nullable(from)
    }

    fn write(&self, out: &mut Writer) {
        T::write_nullable(self.as_ref(), out);
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn read(from: &mut Reader) -> Parsed<Self> {
                from.fixed().map(Self::from_be_bytes)
            }

            fn write(&self, out: &mut Writer) {
                out.raw(&self.to_be_bytes());
            }
        }
    )*};
}

integers!(i8, i16, i32, i64);

impl Field for bool {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(i8::read(from)? != 0)
    }

    fn write(&self, out: &mut Writer) {
        i8::from(*self).write(out);
    }
}

/// Zero means none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid(pub u128);

impl Debug for Uuid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        f.write_str(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }
}

impl Field for Uuid {
    fn read(from: &mut Reader) -> Parsed<Self> {
        from.fixed().map(u128::from_be_bytes).map(Self)
    }

    fn write(&self, out: &mut Writer) {
        out.raw(&self.0.to_be_bytes());
    }
}

/// The types that begin with a length, which is where their null is.
macro_rules! with_lengths {
    ($(impl$(<$item:ident>)? for $type:ty;)*) => {$(
        impl$(<$item: Field>)? Field for $type {
            fn read(from: &mut Reader) -> Parsed<Self> {
                Self::read_nullable(from)?.ok_or(Malformed("a field that cannot be null is"))
            }

            fn write(&self, out: &mut Writer) {
                Self::write_nullable(Some(self), out);
            }
        }
    )*};
}

with_lengths! {
    impl for String;
    impl for Bytes;
    impl<T> for Vec<T>;
}

impl Nullable for String {
    fn read_nullable(from: &mut Reader) -> Parsed<Option<Self>> {
        from.string()
    }

    fn write_nullable(text: Option<&Self>, out: &mut Writer) {
        out.string(text.map(String::as_str));
    }
}

impl Nullable for Bytes {
    fn read_nullable(from: &mut Reader) -> Parsed<Option<Self>> {
        from.bytes()
    }

    fn write_nullable(bytes: Option<&Self>, out: &mut Writer) {
        out.length(bytes.map(Bytes::len));
        if let Some(bytes) = bytes {
            out.share(bytes);
        }
    }
}

impl<T: Field> Nullable for Vec<T> {
    fn read_nullable(from: &mut Reader) -> Parsed<Option<Self>> {
        let Some(count) = from.count()? else { return Ok(None) };
        // Most arrays have one item, and a vector would make room for four.
        let mut items = Vec::with_capacity(count.min(1));
        for _ in 0..count {
            items.push(T::read(from)?);
        }
        Ok(Some(items))
    }

    fn write_nullable(items: Option<&Self>, out: &mut Writer) {
        out.length(items.map(Vec::len));
        for item in items.into_iter().flatten() {
            item.write(out);
        }
    }
}

/// Batches on their way to a reader. On the wire they are one run of bytes.
#[derive(Clone, Debug, Default)]
pub struct Records(pub Vec<Placed>);

impl Records {
    /// A run of bytes, which is not cut into its batches.
    pub fn whole(run: Bytes) -> Parsed<Self> {
        match run.split_first_chunk() {
            Some((front, rest)) => Ok(Self(vec![Placed { front: *front, rest: run.slice_ref(rest) }])),
            None if run.is_empty() => Ok(Self::default()),
            None => Err(Malformed("a batch is cut short")),
        }
    }
}

impl Field for Records {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Self::whole(from.read()?)
    }

    fn write(&self, out: &mut Writer) {
        out.length(Some(self.0.iter().map(Placed::bytes).sum()));
        for batch in &self.0 {
            out.raw(&batch.front);
            out.share(&batch.rest);
        }
    }
}
