//! Schemas as they travel: what a topic's values mean, and how that may change.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, Result, Timestamp};

/// A schema's number in its topic: from 0, never reused, and the same in every partition and region.
pub type SchemaVersion = u64;

/// The largest schema, with its properties.
pub const SCHEMA_BYTES_MAX: usize = 512 << 10;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $name:literal $number:literal,)*) => {
        /// How values are encoded. These are Pulsar's types, with its encodings.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum SchemaKind {
            $($(#[$doc])* #[serde(rename = $name)] $kind = $number,)*
        }

        impl SchemaKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// Its name, such as `protobuf-native`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// Bytes with no meaning given.
    Bytes "bytes" 0,
    /// UTF-8.
    String "string" 1,
    /// JSON text, described by an Avro schema.
    Json "json" 2,
    /// Protobuf, described by an Avro schema.
    Protobuf "protobuf" 3,
    /// Avro's binary encoding, with no header.
    Avro "avro" 4,
    /// One byte.
    Boolean "boolean" 5,
    /// A signed byte.
    Int8 "int8" 6,
    /// A big-endian integer.
    Int16 "int16" 7,
    /// A big-endian integer.
    Int32 "int32" 8,
    /// A big-endian integer.
    Int64 "int64" 9,
    /// A big-endian IEEE 754 number of 4 bytes.
    Float "float" 10,
    /// A big-endian IEEE 754 number of 8 bytes.
    Double "double" 11,
    /// Milliseconds, as an `Int64`.
    Date "date" 12,
    /// Milliseconds, as an `Int64`.
    Time "time" 13,
    /// Milliseconds, as an `Int64`.
    Timestamp "timestamp" 14,
    /// A pair, with a schema for each half.
    KeyValue "key-value" 15,
    /// Seconds and nanoseconds.
    Instant "instant" 16,
    /// Days since 1970, as an `Int64`.
    LocalDate "local-date" 17,
    /// Nanoseconds since midnight, as an `Int64`.
    LocalTime "local-time" 18,
    /// A `LocalDate` and a `LocalTime`.
    LocalDateTime "local-date-time" 19,
    /// Protobuf, described by its descriptors.
    ProtobufNative "protobuf-native" 20,
}

impl SchemaKind {
    /// Its number in Pulsar's binary protocol.
    #[doc(hidden)]
    pub fn number(self) -> i32 {
        self as i32
    }

    /// The reverse of [`SchemaKind::number`].
    #[doc(hidden)]
    pub fn from_number(number: i32) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.number() == number)
    }

    /// Its name in Pulsar's JSON, such as `PROTOBUF_NATIVE`.
    #[doc(hidden)]
    pub fn pulsar_name(self) -> String {
        self.name().to_uppercase().replace('-', "_")
    }
}

/// Takes [`SchemaKind::name`], or Pulsar's spelling such as `PROTOBUF_NATIVE`.
impl FromStr for SchemaKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_lowercase().replace('_', "-");
        let name = if name == "none" { "bytes" } else { &name };
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let names = Self::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
            Error::invalid(format!("{text:?} is not a schema type: use one of {names}"))
        })
    }
}

impl fmt::Display for SchemaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a topic's values mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// How they are encoded.
    pub kind: SchemaKind,
    /// The definition, as Pulsar's clients write it. A primitive type has none.
    pub data: Bytes,
    /// Notes that are kept with it. A key-value schema has the types of its halves here.
    pub properties: BTreeMap<String, String>,
}

impl Schema {
    /// A schema with no properties.
    pub fn new(kind: SchemaKind, data: impl Into<Bytes>) -> Self {
        Self { kind, data: data.into(), properties: BTreeMap::new() }
    }

    /// Avro values, given their Avro schema.
    pub fn avro(definition: impl Into<String>) -> Self {
        Self::new(SchemaKind::Avro, definition.into())
    }

    /// JSON values, given an Avro schema of their shape.
    pub fn json(definition: impl Into<String>) -> Self {
        Self::new(SchemaKind::Json, definition.into())
    }

    /// Sets the properties.
    #[must_use]
    pub fn with_properties(self, properties: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { properties: properties.into_iter().collect(), ..self }
    }

    /// What it counts for against [`SCHEMA_BYTES_MAX`].
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.data.len() + self.properties.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    /// Fails with `TOO_LARGE` over [`SCHEMA_BYTES_MAX`].
    #[doc(hidden)]
    pub fn check_size(&self) -> Result<()> {
        if self.bytes() > SCHEMA_BYTES_MAX {
            let message =
                format!("a schema is at most {SCHEMA_BYTES_MAX} bytes, and this has {}", self.bytes());
            return Err(Error::new(ErrorCode::TOO_LARGE, message));
        }
        Ok(())
    }
}

/// The schema of a primitive type.
impl From<SchemaKind> for Schema {
    fn from(kind: SchemaKind) -> Self {
        Self::new(kind, Bytes::new())
    }
}

/// One version of a topic's schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct SchemaInfo {
    /// Its number.
    pub version: SchemaVersion,
    /// When it was registered.
    pub created: Timestamp,
    /// The schema, as it was first given.
    pub schema: Schema,
}

/// Which schemas may follow those that a topic has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum Compatibility {
    /// Any, even of another kind.
    Always,
    /// None.
    Never,
    /// One that reads what the latest wrote.
    Backward,
    /// One that reads what any version wrote.
    BackwardTransitive,
    /// One whose values the latest reads.
    Forward,
    /// One whose values every version reads.
    ForwardTransitive,
    /// One that is both backward and forward.
    Full,
    /// One that is both, with every version.
    FullTransitive,
}

impl fmt::Display for Compatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
