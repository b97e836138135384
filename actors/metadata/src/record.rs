//! Typed values. One is stored as its version in decimal, a space, and JSON.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result, Revision};

/// A type that is stored under a key.
pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// What it is called in errors.
    const KIND: &'static str;

    /// The version that is written. A later one is refused by name.
    ///
    /// A field with a default needs no new version: a node that does not know it keeps it, when it
    /// [writes](crate::Txn::put) the record again.
    const VERSION: u32 = 1;

    /// Turns the JSON of an earlier version into that of the version after it, or `None` if it cannot.
    fn upgrade(_version: u32, _json: Value) -> Option<Value> {
        None
    }
}

/// For a key that matters only by its presence or its revision.
impl Record for () {
    const KIND: &'static str = "marker";
}

/// A value and the revision of its last write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    /// The value.
    pub value: T,
    /// When it was written.
    pub revision: Revision,
}

pub(crate) fn encode<T: Record>(record: &T) -> Bytes {
    encode_json::<T>(record)
}

/// The stored form of JSON that is a `T` of today's version.
pub(crate) fn encode_json<T: Record>(json: &impl Serialize) -> Bytes {
    let mut bytes = format!("{} ", T::VERSION).into_bytes();
    serde_json::to_writer(&mut bytes, json).expect("a record's type can be written as JSON");
    bytes.into()
}

pub(crate) fn decode<T: Record>(key: &str, stored: &Versioned<Bytes>) -> Result<Versioned<T>> {
    let decoded = match split::<T>(key, &stored.value)? {
        (version, text) if version == T::VERSION => serde_json::from_str(text),
        _ => serde_json::from_value(json::<T>(key, &stored.value)?),
    };
    let value = decoded.map_err(|error| {
        // serde tells this error from the others only by its text.
        if !error.to_string().starts_with("unknown variant") {
            return damaged::<T>(key, &error);
        }
        Error::Unsupported(format!(
            "the {} record at {key} was written by a later version ({error}): upgrade this node",
            T::KIND
        ))
    })?;
    Ok(Versioned { value, revision: stored.revision })
}

/// A stored record's JSON, brought to today's version.
pub(crate) fn json<T: Record>(key: &str, stored: &[u8]) -> Result<Value> {
    let (version, text) = split::<T>(key, stored)?;
    let refuse = |advice: &str| {
        Error::Unsupported(format!(
            "the {} record at {key} has version {version}, and this build reads version {}: {advice}",
            T::KIND,
            T::VERSION
        ))
    };
    if version > T::VERSION {
        return Err(refuse("upgrade this node"));
    }
    let json = serde_json::from_str(text).map_err(|error| damaged::<T>(key, &error))?;
    let upgraded = (version..T::VERSION).try_fold(json, |json, version| T::upgrade(version, json));
    upgraded.ok_or_else(|| refuse("run the release that wrote it"))
}

fn split<'a, T: Record>(key: &str, stored: &'a [u8]) -> Result<(u32, &'a str)> {
    let parts = std::str::from_utf8(stored).ok().and_then(|text| text.split_once(' '));
    parts
        .and_then(|(version, json)| Some((version.parse().ok()?, json)))
        .ok_or_else(|| damaged::<T>(key, &"it starts with no version"))
}

fn damaged<T: Record>(key: &str, reason: &dyn std::fmt::Display) -> Error {
    Error::Damaged(format!("the {} record at {key} is damaged ({reason}): restore it from a backup", T::KIND))
}
