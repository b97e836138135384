//! The typed column `data`: where its shape comes from, and how each value is read for it.
//!
//! Every value is read as JSON. One that was written as Avro or Protobuf is first decoded by its own schema.

mod avro;
mod infer;
mod json;
mod numbers;
mod prefixed;
mod scalars;
mod shape;
#[cfg(test)]
mod tests;
mod typed;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_client::scan::Scan;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaKind, SchemaVersion};
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_schema::Parsed;
use geminga_schema::registry::{Format, Linked, split_prefix};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::infer::Inference;
pub(crate) use self::prefixed::{Choice, Prefixed, Writing};
pub(crate) use self::shape::Shape;
pub(crate) use self::typed::Typed;

/// A result whose error is a reason for the column `error`.
type Why<T = ()> = std::result::Result<T, String>;

/// How many times larger than the largest value its text, or its cells, may be. Missing fields take room too.
const GROWTH_MAX: usize = 4;

/// How much one value may take while it is parsed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub value_bytes: usize,
    /// Whether there is more to be had.
    pub can_grow: bool,
}

impl Room {
    fn grown_bytes(self) -> usize {
        GROWTH_MAX * self.value_bytes
    }

    /// Whether a value that failed so should be tried again with more.
    pub fn is_short_for(self, failure: &Error) -> bool {
        self.can_grow && failure.code() == ErrorCode::TOO_LARGE
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Typing {
    pub shape: Shape,
    pub source: Source,
}

/// Where a shape came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Source {
    Registered,
    Inferred,
    /// The user gave a schema. This is it, if values that name none are Avro and not JSON.
    Given(Option<String>),
}

impl Typing {
    /// One shape for all of a topic's Avro and JSON versions and for what its values name in the registry, if there is any.
    pub fn registered(
        versions: &[SchemaInfo],
        prefixed: Option<Shape>,
        settled: Option<Shape>,
    ) -> Result<Option<Self>> {
        let mut merged = None;
        for info in versions {
            if Decoder::new(&info.schema)?.written.is_some() {
                merged.get_or_insert(Shape::Null).merge(avro::shape_of(&info.schema.data, false), false);
            }
        }
        if let Some(shape) = prefixed {
            merged.get_or_insert(Shape::Null).merge(shape, false);
        }
        let shape = match (settled, merged) {
            (Some(mut settled), Some(merged)) => {
                settled.merge(merged, true);
                Some(settled)
            }
            (settled, merged) => settled.or(merged),
        };
        Ok(shape.map(|shape| Self { shape, source: Source::Registered }))
    }

    pub fn given(definition: &str, is_avro: bool, settled: Option<Shape>) -> Result<Self> {
        let given = Decoder::new(&Schema::avro(definition))?.written.unwrap_or(Shape::Json);
        let mut shape = settled.unwrap_or(Shape::Null);
        if let Some(field) = shape.merge(given, true) {
            let advice = "keep its type, or export to another directory";
            return Err(Error::invalid(format!("earlier files have another type for data{field}: {advice}")));
        }
        Ok(Self { shape, source: Source::Given(is_avro.then(|| definition.into())) })
    }
}

/// Reads the values of one schema version, or of one type in the registry.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    /// Unless they are JSON already.
    avro: Option<Parsed>,
    /// For values with the registry's prefix, what that says and the schema that it names.
    prefixed: Option<(Writing, Arc<Linked>)>,
    /// For those, the full name of their record.
    pub type_name: Option<String>,
    /// What their schema says, such as the unit of a time.
    written: Option<Shape>,
    /// Why none can be read.
    fault: Option<Error>,
}

impl Decoder {
    fn new(schema: &Schema) -> Result<Self> {
        if !matches!(schema.kind, SchemaKind::Avro | SchemaKind::Json) {
            return Ok(Self::default());
        }
        let avro = Some(Parsed::new(schema)?).filter(|_| schema.kind == SchemaKind::Avro);
        let written = avro::shape_of(&schema.data, avro.is_none());
        Ok(Self { avro, written: Some(written), ..Self::default() })
    }

    /// What its values say in their prefix, if they have one.
    pub fn writing(&self) -> Option<&Writing> {
        self.prefixed.as_ref().map(|(writing, _)| writing)
    }

    /// The type that its schema gives its values.
    pub fn shape(&self) -> Option<&Shape> {
        self.written.as_ref()
    }

    /// A value as JSON that is known to be well formed.
    pub fn json<'a>(&self, value: &'a [u8], room: Room) -> Result<Cow<'a, RawValue>> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        if value.len() > room.value_bytes {
            let message =
                format!("the value has {} bytes, and at most {} are parsed", value.len(), room.value_bytes);
            return Err(Error::new(ErrorCode::TOO_LARGE, message));
        }
        let json = match (&self.avro, &self.prefixed, split_prefix(value)) {
            (Some(avro), ..) => {
                let text = avro.decode(value, room.grown_bytes())?;
                RawValue::from_string(text.unwrap_or_default()).map(Cow::Owned)
            }
            (None, Some((_, schema)), Some((_, payload))) => match schema.format() {
                Format::Json => json::parse(payload),
                _ => RawValue::from_string(schema.decode(payload, room.grown_bytes())?).map(Cow::Owned),
            },
            (None, None, Some((id, _))) => {
                return Err(Error::invalid(format!(
                    "the value is not JSON, and the registry has no schema {id}"
                )));
            }
            (None, _, None) => json::parse(value),
        };
        json.map_err(|error| Error::invalid(format!("the value is not JSON: {error}")))
    }
}

/// The decoder of each version that has come up.
pub(crate) struct Decoders {
    /// For values that name no schema, and for all if nothing is typed.
    plain: Arc<Decoder>,
    known: Option<BTreeMap<SchemaVersion, Arc<Decoder>>>,
}

impl Decoders {
    pub fn new(typing: Option<&Typing>) -> Result<Self> {
        let plain = match typing.map(|typing| &typing.source) {
            Some(Source::Given(Some(definition))) => Decoder::new(&Schema::avro(definition))?,
            _ => Decoder::default(),
        };
        Ok(Self { plain: Arc::new(plain), known: typing.map(|_| BTreeMap::new()) })
    }

    pub async fn of(&mut self, scan: &Scan, version: Option<SchemaVersion>) -> Result<Arc<Decoder>> {
        let Some((known, version)) = self.known.as_mut().zip(version) else { return Ok(self.plain.clone()) };
        if let Some(decoder) = known.get(&version) {
            return Ok(decoder.clone());
        }
        let decoder = match scan.schema(version).await {
            // Such a schema says nothing of what is in the value.
            Ok(info) if info.schema.kind == SchemaKind::Bytes => self.plain.clone(),
            Ok(info) => Arc::new(Decoder::new(&info.schema)?),
            Err(error) if error.code() == ErrorCode::NOT_FOUND => {
                Arc::new(Decoder { fault: Some(error), ..Decoder::default() })
            }
            Err(error) => return Err(error),
        };
        Ok(known.entry(version).or_insert(decoder).clone())
    }
}
