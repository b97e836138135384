//! Schemas of a namespace's registry as they travel. A value names one by an id in its first bytes, as in Confluent's.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A schema's number in its namespace's registry. It is the same in every region.
pub type SchemaId = u32;

/// The language of a schema, under Confluent's name for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    /// An Avro schema.
    #[default]
    Avro,
    /// JSON Schema.
    Json,
    /// A `.proto` file.
    Protobuf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A schema with all that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    /// The language of all of them.
    pub format: Format,
    /// The schema itself.
    pub text: String,
    /// The name and text of each that it refers to, directly or not. Each follows those that it refers to.
    pub referenced: Vec<(String, String)>,
}

impl Sources {
    /// The size of all the texts.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.referenced.iter().map(|(_, text)| text.len()).sum::<usize>()
    }
}

/// The ids that a topic's values can name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaIds {
    /// All that its namespace's registry has, in order.
    pub all: Vec<SchemaId>,
    /// Those of the versions of the subject `TOPIC-value` that are not deleted, oldest first.
    pub of_topic: Vec<SchemaId>,
}

/// The id that a value would name and what follows it, if it begins as one with the registry's prefix does. Any other
/// value may begin so too.
#[inline]
pub fn split_prefix(value: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, payload) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((SchemaId::from_be_bytes(*id), payload))
}
