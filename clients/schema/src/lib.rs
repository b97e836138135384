//! What is inside a [`Schema`]: whether it is valid, which others it can read, and its values as JSON.
//!
//! The registry checks schemas with this. An application uses it to read and write values whose schema it
//! learns only at run time:
//!
//! ```
//! use geminga_schema::{Parsed, Schema};
//!
//! let point = Schema::avro(r#"{"type":"record","name":"Point","fields":[{"name":"x","type":"int"}]}"#);
//! let point = Parsed::new(&point)?;
//! let bytes = point.encode(br#"{"x":3}"#)?;
//! assert_eq!(*bytes, [6]);
//! assert_eq!(point.decode(&bytes, 1024)?.unwrap(), r#"{"x":3}"#);
//! # Ok::<(), geminga_schema::Error>(())
//! ```

mod avro;
mod pair;
mod primitive;
mod protobuf;
pub mod registry;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;

pub use geminga_protocol::schema::{Schema, SchemaKind};
pub use geminga_protocol::{Error, ErrorCode, Result};

use crate::avro::{Avro, Renaming};
pub use crate::pair::{from_text, to_text};
use crate::protobuf::Descriptors;
use crate::text::Fault;

/// The most pairs of types that one comparison looks at.
const COMPARISONS_MAX: usize = 200_000;
/// How deep a value may nest. Encoding and decoding recurse.
const DEPTH_MAX: usize = 48;
/// The most text that each byte of a value may become, so that the work on it goes with its size.
const GROWTH_MAX: usize = 256;
/// What any value may become besides, since a field that is null takes no bytes.
const FREE_TEXT_BYTES: usize = 64 << 10;

/// A result whose error is a reason, to end a sentence with.
type Why<T = ()> = std::result::Result<T, String>;

/// A schema that is valid.
#[derive(Debug)]
pub struct Parsed {
    kind: SchemaKind,
    /// The same for two spellings of one schema.
    identity: String,
    shape: Shape,
}

#[derive(Debug)]
enum Shape {
    Primitive,
    Avro(Box<Avro>),
    Descriptors(Descriptors),
    /// The halves, and where the key is put.
    Pair(Box<[Parsed; 2]>, String),
}

impl Parsed {
    /// Reads a schema, or says what is wrong with it.
    pub fn new(schema: &Schema) -> Result<Self> {
        schema.check_size()?;
        Self::parse(schema)
            .map_err(|why| Error::invalid(format!("the {} schema is not valid: {why}", schema.kind)))
    }

    fn parse(schema: &Schema) -> Why<Self> {
        let (shape, identity) =
            match schema.kind {
                SchemaKind::Avro | SchemaKind::Json | SchemaKind::Protobuf => Avro::parse(&schema.data)
                    .map(|(avro, identity)| (Shape::Avro(Box::new(avro)), identity))?,
                SchemaKind::ProtobufNative => Descriptors::parse(&schema.data)
                    .map(|(set, identity)| (Shape::Descriptors(set), identity))?,
                SchemaKind::KeyValue => {
                    let [key, value] = pair::split(schema)?.map(|half| Self::parse(&half));
                    let (key, value) = (key.map_err(in_half("key"))?, value.map_err(in_half("value"))?);
                    let identity = format!("{} {} {}", pair::encoding(schema), key.identity, value.identity);
                    (Shape::Pair(Box::new([key, value]), pair::encoding(schema).into()), identity)
                }
                _ if schema.data.is_empty() => (Shape::Primitive, String::new()),
                _ => return Err("a primitive type takes no definition".into()),
            };
        Ok(Self { kind: schema.kind, identity: format!("{} {identity}", schema.kind), shape })
    }

    /// How its values are encoded.
    pub fn kind(&self) -> SchemaKind {
        self.kind
    }

    /// Whether two schemas differ at most in white space, the order of keys, documentation and properties.
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// A hash that is equal where [`Parsed::is_same`] holds. It is stored, so it never changes.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> u64 {
        murmur3::murmur3_x64_128(&mut self.identity.as_bytes(), 0).map_or(0, |hash| hash as u64)
    }

    /// Whether this reads every value that `writer` can write, or why not.
    pub fn can_read(&self, writer: &Self) -> std::result::Result<(), String> {
        match (&self.shape, &writer.shape) {
            _ if self.kind != writer.kind => Err(format!("{} is not {}", writer.kind, self.kind)),
            (Shape::Avro(reader), Shape::Avro(writer)) => reader.can_read(writer, Renaming::Free, &mut 0),
            (Shape::Descriptors(reader), Shape::Descriptors(writer)) => reader.can_read(writer),
            (Shape::Pair(_, read), Shape::Pair(_, written)) if read != written => {
                Err(format!("the key was written {written}, and is read {read}"))
            }
            (Shape::Pair(reader, _), Shape::Pair(writer, _)) => {
                reader[0].can_read(&writer[0]).map_err(in_half("key"))?;
                reader[1].can_read(&writer[1]).map_err(in_half("value"))
            }
            _ => Ok(()),
        }
    }

    /// The bytes to publish for a value that is given as text: JSON for Avro, JSON, booleans and numbers, and
    /// itself for a string. The other kinds have no text form, and their bytes are passed through.
    pub fn encode<'a>(&self, text: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let json = || serde_json::from_slice(text).map_err(|error| format!("it is not JSON: {error}"));
        let encoded = match (self.kind, &self.shape) {
            (SchemaKind::Avro, Shape::Avro(avro)) => {
                json().and_then(|json| avro.encode(&json)).map(Cow::Owned)
            }
            (SchemaKind::Json, Shape::Avro(avro)) => {
                json().and_then(|json| avro.check(&json)).map(|()| text.into())
            }
            (kind, _) => primitive::encode(kind, text),
        };
        encoded
            .map_err(|why| Error::invalid(format!("the value does not fit the {} schema: {why}", self.kind)))
    }

    /// A published value as JSON text, for Avro, booleans and numbers. The other kinds are text already or have no
    /// JSON form, and give `None`.
    ///
    /// It fails with `TOO_LARGE` if Avro would become more than `text_bytes_max`, or more than 64 KiB and 256 times
    /// its own size. It never needs more than a few times that in memory.
    pub fn decode(&self, bytes: &[u8], text_bytes_max: usize) -> Result<Option<String>> {
        let room = room_for(bytes, text_bytes_max);
        let decoded = match (self.kind, &self.shape) {
            (SchemaKind::Avro, Shape::Avro(avro)) => avro.decode(bytes, room).map(Some),
            (kind, _) => primitive::decode(kind, bytes)
                .map(|json| json.map(|json| json.to_string()))
                .map_err(Fault::Malformed),
        };
        decoded.map_err(|fault| undecodable(fault, self.kind, room))
    }
}

/// How much text a value may become.
fn room_for(value: &[u8], text_bytes_max: usize) -> usize {
    text_bytes_max.min(FREE_TEXT_BYTES + GROWTH_MAX * value.len())
}

fn undecodable(fault: Fault, kind: impl std::fmt::Display, room: usize) -> Error {
    match fault {
        Fault::Malformed(why) => {
            Error::invalid(format!("the value is not what its {kind} schema says: {why}"))
        }
        Fault::TooLarge => {
            Error::new(ErrorCode::TOO_LARGE, format!("the value needs more than {room} bytes as JSON"))
        }
    }
}

fn in_half(half: &str) -> impl Fn(String) -> String {
    move |why| format!("in the {half}, {why}")
}
