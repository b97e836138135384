//! The schemas of a namespace's registry: Avro, JSON Schema and Protobuf, read as Confluent's registry reads them.

mod avro;
mod json;
mod outline;
mod proto;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::HashMap;

pub use geminga_protocol::registry::{Format, SchemaId, Sources, split_prefix};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use self::json::Graph;
use self::proto::Proto;
use crate::avro::{Avro, Renaming};
use crate::text::{Decoded, Fault, Text, malformed};
use crate::{Error, Result, Why, room_for, undecodable};

/// A schema that is valid, linked with those that it refers to.
#[derive(Debug)]
pub struct Linked(Language);

#[derive(Debug)]
enum Language {
    /// With the JSON of its parts, which has their logical types.
    Avro(Box<Avro>, Vec<Value>),
    Json(Graph),
    Protobuf(Proto),
}

impl Linked {
    /// Reads a schema, or says what is wrong with it. Protobuf is `.proto` text, or a file descriptor in base64.
    pub fn new(sources: &Sources) -> Result<Self> {
        let language = match sources.format {
            Format::Avro => avro::parts(sources)
                .and_then(|parts| Ok(Language::Avro(Box::new(Avro::linked(&parts)?), parts))),
            Format::Json => Graph::compile(sources).map(Language::Json),
            Format::Protobuf => Proto::link(sources).map(Language::Protobuf),
        };
        language.map(Self).map_err(|why| invalid(sources, &why))
    }

    /// The one spelling of a schema that the registry keeps. It does not depend on white space, comments, or whether
    /// Protobuf came as text. With `normalize` it also does not depend on orders that mean nothing.
    ///
    /// Ids are made from it, so it must not change for a schema that was taken before.
    pub fn canonical(sources: &Sources, normalize: bool) -> Result<String> {
        let text = match sources.format {
            Format::Avro => Self::new(sources).map(|_| avro::canonical(&sources.text, normalize))?,
            Format::Json => Self::new(sources).map(|_| json::canonical(&sources.text, normalize))?,
            Format::Protobuf => Proto::link(sources).and_then(|proto| proto.print(normalize)),
        };
        text.map_err(|why| invalid(sources, &why))
    }

    /// Its language.
    pub fn format(&self) -> Format {
        match self.0 {
            Language::Avro(..) => Format::Avro,
            Language::Json(_) => Format::Json,
            Language::Protobuf(_) => Format::Protobuf,
        }
    }

    /// For Protobuf, its file descriptor in base64.
    pub fn descriptor(&self) -> Option<String> {
        if let Language::Protobuf(proto) = &self.0 { Some(proto.descriptor()) } else { None }
    }

    /// Whether this reads every value that `writer` can write, or why not.
    pub fn can_read(&self, writer: &Self) -> std::result::Result<(), String> {
        self.can_read_counting(writer, &Cell::new(0))
    }

    /// Likewise, and adds to `steps` how many the comparison took. One stops at about 200,000.
    pub fn can_read_counting(&self, writer: &Self, steps: &Cell<usize>) -> std::result::Result<(), String> {
        let mut taken = 0;
        let verdict = match (&self.0, &writer.0) {
            (Language::Avro(reader, _), Language::Avro(writer, _)) => {
                reader.can_read(writer, Renaming::ByAlias, &mut taken)
            }
            (Language::Json(reader), Language::Json(writer)) => reader.can_read(writer, &mut taken),
            (Language::Protobuf(reader), Language::Protobuf(writer)) => reader.can_read(writer, &mut taken),
            _ => Err(format!("{} is not {}", writer.format(), self.format())),
        };
        steps.set(steps.get() + taken);
        verdict.map_err(|why| format!("{why:.1000}"))
    }

    /// What follows the id in a value, as JSON text. Every byte must be accounted for, so nothing is left out.
    ///
    /// It has the limits of [`crate::Parsed::decode`].
    pub fn decode(&self, payload: &[u8], text_bytes_max: usize) -> Result<String> {
        let room = room_for(payload, text_bytes_max);
        let decoded = match &self.0 {
            // Confluent's serializers write these with no length.
            Language::Avro(avro, _) if avro.is_bytes() => {
                let mut text = Text::new(room);
                text.latin(payload).and_then(|()| text.finish(0))
            }
            Language::Avro(avro, _) => avro.decode(payload, room),
            Language::Json(_) => checked_json(payload, room),
            Language::Protobuf(proto) => proto.decode(payload, room),
        };
        decoded.map_err(|fault| undecodable(fault, self.format(), room))
    }

    /// Which of a Protobuf file's messages a payload says that it is. The other formats have one type, whose path is
    /// that of the first message, [`FIRST_MESSAGE`].
    pub fn message_path(&self, mut payload: &[u8]) -> Option<Vec<usize>> {
        match self.0 {
            Language::Protobuf(_) => proto::take_path(&mut payload),
            _ => Some(FIRST_MESSAGE.into()),
        }
    }

    /// Describes the JSON that [`Linked::decode`] gives, as Avro schemas of which the last is the value's and may
    /// use the others. Beside Avro's types there is [`UINT64`], and any other name stands for any JSON.
    ///
    /// It is `None` if the file has no such message.
    pub fn outline(&self, message_path: &[usize]) -> Option<Vec<Value>> {
        match &self.0 {
            Language::Avro(_, parts) => Some(parts.clone()),
            Language::Json(graph) => Some(vec![outline::of_json(graph)]),
            Language::Protobuf(proto) => Some(vec![outline::of_protobuf(&proto.message(message_path)?)]),
        }
    }
}

/// The path of a Protobuf file's first message.
pub const FIRST_MESSAGE: &[usize] = &[0];

/// In an [outline](Linked::outline), the type of unsigned integers of 64 bits.
pub const UINT64: &str = "geminga.uint64";

fn checked_json(payload: &[u8], room: usize) -> Decoded<String> {
    if payload.len() > room {
        return Err(Fault::TooLarge);
    }
    let text = str::from_utf8(payload).map_err(malformed)?;
    serde_json::from_str::<IgnoredAny>(text).map_err(malformed)?;
    Ok(text.into())
}

fn parse_json(text: &str) -> Why<Value> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

/// `serde_json` may be off in the last digit of a long fraction. A schema's spelling would then have another number
/// than the schema, and yet another when it is registered in turn.
fn parse_json_exactly(text: &str) -> Why<Value> {
    let mut json = parse_json(text)?;
    correct_fractions(&mut json, text).map_err(|error| error.to_string())?;
    Ok(json)
}

/// The JSON parser has bounded the depth.
fn correct_fractions(json: &mut Value, text: &str) -> serde_json::Result<()> {
    match json {
        Value::Number(number) if number.is_f64() => {
            if let Some(exact) = text.trim().parse().ok().and_then(serde_json::Number::from_f64) {
                *number = exact;
            }
        }
        Value::Array(items) => {
            for (item, raw) in items.iter_mut().zip(serde_json::from_str::<Vec<&RawValue>>(text)?) {
                correct_fractions(item, raw.get())?;
            }
        }
        Value::Object(fields) => {
            for (key, raw) in serde_json::from_str::<HashMap<String, &RawValue>>(text)? {
                fields.get_mut(&key).map_or(Ok(()), |field| correct_fractions(field, raw.get()))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn in_reference(name: &str) -> impl Fn(String) -> String {
    move |why| format!("in the reference {name}, {why}")
}

fn invalid(sources: &Sources, why: &str) -> Error {
    Error::invalid(format!("the {} schema is not valid: {why:.1000}", sources.format))
}
