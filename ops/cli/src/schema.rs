//! The flags that name a schema, and checking what `produce` is given against one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use geminga_client::{Schema, SchemaKind};
use geminga_protocol::schema::SCHEMA_BYTES_MAX;
use geminga_schema::{Parsed, from_text};

use crate::usage::refuse_if;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Schema")]
pub struct SchemaFlags {
    /// The file that defines the values' schema. For the types avro, json and protobuf it is an Avro schema
    #[arg(long = "schema", id = "schema", value_name = "FILE")]
    definition: Option<PathBuf>,
    /// avro, json, protobuf, protobuf-native, key-value, or with no file a primitive such as string or int64 [default: avro]
    #[arg(long, value_name = "TYPE")]
    schema_type: Option<SchemaKind>,
    /// A property to keep with the schema. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = property)]
    schema_property: Vec<(String, String)>,
}

impl SchemaFlags {
    /// The schema, which is valid, if one is named.
    pub fn load(&self) -> Result<Option<Schema>> {
        let kind = match (&self.definition, self.schema_type) {
            (None, None) => {
                refuse_if(
                    !self.schema_property.is_empty(),
                    "--schema-property needs --schema or --schema-type",
                )?;
                return Ok(None);
            }
            (_, kind) => kind.unwrap_or(SchemaKind::Avro),
        };
        let properties = self.schema_property.iter().cloned().collect();
        let Some(path) = &self.definition else {
            refuse_if(
                Parsed::new(&kind.into()).is_err(),
                &format!("--schema-type {kind} needs --schema FILE"),
            )?;
            return Ok(Some(from_text(kind, "", properties)?));
        };
        read(path, kind, properties).map(Some)
    }
}

/// The schema that a file defines, which is valid.
pub fn read(path: &Path, kind: SchemaKind, properties: BTreeMap<String, String>) -> Result<Schema> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(2 * SCHEMA_BYTES_MAX as u64).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let schema = from_text(kind, text.trim_start_matches('\u{feff}'), properties)
        .and_then(|schema| Parsed::new(&schema).map(|_| schema));
    schema.with_context(|| path.display().to_string())
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

/// Turns input into values of a schema.
pub struct Encoder {
    parsed: Parsed,
    /// The input is in the schema's encoding already, and is only checked.
    is_raw: bool,
}

impl Encoder {
    pub fn new(schema: &Schema, is_raw: bool) -> Result<Self> {
        Ok(Self { parsed: Parsed::new(schema)?, is_raw })
    }

    pub fn encode<'a>(&self, input: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.is_raw && self.parsed.decode(input, usize::MAX)?.is_some() {
            return Ok(input.into());
        }
        Ok(self.parsed.encode(input)?)
    }
}
