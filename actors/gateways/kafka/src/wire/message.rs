//! The macro that turns a table of fields into typed messages.
//!
//! ```text
//! messages! {
//!     Example {
//!         name: String,                       in every version
//!         epoch: i32 [7..] = -1,              from version 7 on, and -1 in the others
//!         note: Option<String> [0..=3],       may be null
//!         leader: Option<String> [0.., null 7..],     `None` is written as empty before version 7
//!         features: Vec<Feature> [3.., tag 2],        a tagged field, left out while it has its default
//!     }
//! }
//! ```
//! Tags ascend within a message. A field that no served version has is left out of the table, and so is a tagged one
//! that we neither read nor send.

use super::{Field, Nullable, Parsed, Reader, Writer};

/// The first expression if there is one, and otherwise the second.
macro_rules! given_or {
    (; $otherwise:expr) => {
        $otherwise
    };
    ($given:expr; $otherwise:expr) => {
        $given
    };
}

/// Whether a version has a field among those that go by their order.
macro_rules! is_in_order {
    ($version:ident) => {
        true
    };
    ($version:ident, $versions:expr) => {
        $versions.contains(&$version)
    };
    ($version:ident, $versions:expr, $tag:literal) => {
        false
    };
}

macro_rules! messages {
    ($(
        $(#[$about:meta])*
        $name:ident {$(
            $(#[$note:meta])*
            $field:ident: $type:ty $([$versions:expr $(, null $null:expr)? $(, tag $tag:literal)?])? $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $($(#[$note])* pub $field: $type,)*
        }

        // Not every message has a field with versions, or one with a tag.
        #[allow(unused_mut, unused_variables, clippy::derivable_impls)]
        const _: () = {
            use $crate::wire::message::{self, given_or, is_in_order};
            use $crate::wire::{Field, Nullable, Parsed, Reader, Writer};

            impl Default for $name {
                fn default() -> Self {
                    Self { $($field: given_or!($($default)?; Default::default()),)* }
                }
            }

            impl Field for $name {
                fn read(from: &mut Reader) -> Parsed<Self> {
                    let version = from.layout.version;
                    let mut message = Self::default();
                    $(if is_in_order!(version $(, $versions $(, $tag)?)?) {
                        message.$field = from.read()?;
                    })*
                    from.tagged(|tag, from| {
                        $($($(if tag == $tag && $versions.contains(&version) {
                            message.$field = from.read()?;
                        })?)?)*
                        Ok(())
                    })?;
                    Ok(message)
                }

                fn write(&self, out: &mut Writer) {
                    let version = out.layout().version;
                    $(if is_in_order!(version $(, $versions $(, $tag)?)?) {
                        given_or!(
                            $($(message::write_maybe_null(&self.$field, $null.contains(&version), out))?)?;
                            self.$field.write(out)
                        );
                    })*
                    let mut tagged = Vec::new();
                    $($($(if $versions.contains(&version) {
                        tagged.extend(message::tagged($tag, &self.$field, &Self::default().$field, out));
                    })?)?)*
                    out.tagged(&tagged);
                }
            }

            impl Nullable for $name {
                fn read_nullable(from: &mut Reader) -> Parsed<Option<Self>> {
                    message::read_nullable(from)
                }

                fn write_nullable(value: Option<&Self>, out: &mut Writer) {
                    message::write_nullable(value, out);
                }
            }

            #[cfg(feature = "testing")]
            impl $crate::testing::Sample for $name {
                fn sample(sampler: &mut $crate::testing::Sampler<'_>) -> Self {
                    let version = sampler.version();
                    let mut message = Self::default();
                    $(
                        let is_there = given_or!($($versions.contains(&version))?; true);
                        let may_be_null = given_or!($($($null.contains(&version))?)?; true);
                        sampler.field(stringify!($field), &mut message.$field, is_there, may_be_null);
                    )*
                    message
                }
            }
        };
    )*};
}

pub(crate) use {given_or, is_in_order, messages};

/// A structure that may be null is led by -1 or 1.
pub(crate) fn read_nullable<T: Field>(from: &mut Reader) -> Parsed<Option<T>> {
    if from.read::<i8>()? < 0 { Ok(None) } else { from.read().map(Some) }
}

pub(crate) fn write_nullable<T: Field>(value: Option<&T>, out: &mut Writer) {
    match value {
        Some(value) => {
            1i8.write(out);
            value.write(out);
        }
        None => (-1i8).write(out),
    }
}

pub(crate) fn write_maybe_null<T: Nullable>(value: &Option<T>, may_be_null: bool, out: &mut Writer) {
    match value {
        None if !may_be_null => T::default().write(out),
        _ => value.write(out),
    }
}

/// A tagged field as `out` would write it, unless it has its default.
pub(crate) fn tagged<T: Field>(tag: u8, value: &T, default: &T, out: &Writer) -> Option<(u8, Vec<u8>)> {
    let encoded = Writer::encode(out.layout(), value);
    (encoded != Writer::encode(out.layout(), default)).then_some((tag, encoded))
}
