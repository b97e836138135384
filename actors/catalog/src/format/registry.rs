//! The records of a namespace's schema registry.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use geminga_metadata::Record;
use geminga_protocol::registry::{Format, SchemaId};
use geminga_protocol::schema::Compatibility;
use geminga_protocol::{Error, Timestamp};
use serde::{Deserialize, Serialize};

/// A hash of all that a schema means. It is written as a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Guid(pub(crate) u128);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

impl FromStr for Guid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = u128::from_str_radix(&text.replace('-', ""), 16);
        number.map(Self).map_err(|_| Error::invalid(format!("{text:.60} is not a GUID")))
    }
}

impl From<Guid> for String {
    fn from(guid: Guid) -> Self {
        guid.to_string()
    }
}

impl TryFrom<String> for Guid {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// A schema, kept under its [`Guid`]. It never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// Its language.
    pub format: Format,
    /// Its one spelling. In base64 its stored size does not depend on what it says.
    #[serde(rename = "base64", with = "base64_text")]
    pub text: String,
    /// The schemas that it refers to directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

impl Record for Schema {
    const KIND: &'static str = "registry schema";
}

/// One schema's use of another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// What the referring text calls it.
    pub name: String,
    /// Where it was registered.
    pub subject: String,
    /// Its version there.
    pub version: u32,
    /// The schema that this was.
    pub guid: Guid,
}

/// A name with versions and settings. Two copies of it can always be [joined](Subject::join).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    /// In order of their numbers.
    pub(crate) versions: Vec<Version>,
    /// The latest versions that were deleted for good, each as the count of that deletion and its token.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) purged: BTreeSet<(u64, u64)>,
    /// Which schemas may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) compatibility: Option<Stamped<Compatibility>>,
    /// Whether schemas are normalised though the request does not ask for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) normalize: Option<Stamped<bool>>,
    /// What may be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<Stamped<Mode>>,
}

impl Record for Subject {
    const KIND: &'static str = "registry subject";
}

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// From 1.
    pub number: u32,
    /// What values name its schema by.
    pub id: SchemaId,
    /// Its schema.
    pub guid: Guid,
    /// Random. A number is used again after a permanent deletion, and by a store that was restored.
    pub(crate) token: u64,
    /// When it was registered.
    pub(crate) created: Timestamp,
    /// Whether it is soft-deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// A setting as it was last set or unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamped<T> {
    /// A time that is later than that of the value before, and a random number. Of two, the higher counts.
    pub stamp: (u64, u64),
    pub value: Option<T>,
}

/// What may be changed, under Confluent's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    /// Schemas are registered, and are given their ids.
    ReadWrite,
    /// Nothing but the mode.
    ReadOnly,
    /// Schemas are registered with the ids that they bring, unchecked.
    Import,
}

/// That a version of a subject has a schema under an id. It is written with the subject, as an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Use {
    /// The subject.
    pub subject: String,
    /// The id.
    pub id: SchemaId,
    /// The schema.
    pub guid: Guid,
}

impl Record for Use {
    const KIND: &'static str = "registry index";
}

/// What one store's copy of a registry amounts to. Every change rewrites it, so changes apply one after the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// How many subjects have a version or a setting.
    pub subjects: u64,
    /// How many versions they have, with the soft-deleted ones.
    pub versions: u64,
    /// The size of the schemas.
    pub bytes: u64,
    /// The sum of a hash of each subject. Two copies with the same need not be compared.
    pub digest: u64,
    /// Some of the ids that stand for two schemas, since registries were joined that had each imported one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub clashes: BTreeSet<SchemaId>,
}

impl Record for Totals {
    const KIND: &'static str = "registry";
}

mod base64_text {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(text))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        String::from_utf8(bytes).map_err(D::Error::custom)
    }
}
