//! Keeps the fields that a later version wrote, when this one changes a record.
//!
//! A field is unknown if reading a record and writing it again would lose it. Suppose the store has
//! `{"peers":["a"],"zone":"z"}`, and this build's type has only `peers`. It reads the record, and writes
//! `{"peers":["a","b"]}` on the condition that the revision is the same. The transaction first reads the stored
//! record again, finds that `zone` does not survive, and writes `{"peers":["a","b"],"zone":"z"}`.
//!
//! That extra read is made only for a kind of record in which the node has met such a field. So the types need
//! no field for it, nothing is kept for each key, and among nodes of one version it costs no call.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use serde_json::Value;

use crate::record::{self, encode};
use crate::{Record, Result, Versioned};

/// Given a key, its stored record and the one that replaces it, the replacement with the unknown fields, if any.
pub(crate) type Carry = fn(&str, &[u8], &[u8]) -> Option<Bytes>;

/// The kinds of record in which this node has met a field that it does not know. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct NewerKinds(Arc<RwLock<BTreeSet<&'static str>>>);

impl NewerKinds {
    /// Decodes a record, and notes its kind if it has an unknown field.
    pub fn decode<T: Record>(&self, key: &str, stored: &Versioned<Bytes>) -> Result<Versioned<T>> {
        let decoded = record::decode::<T>(key, stored)?;
        if self.carrier::<T>().is_none() {
            let rewritten = encode(&decoded.value);
            if rewritten != stored.value && carry::<T>(key, &stored.value, &rewritten).is_some() {
                self.0.write().insert(T::KIND);
            }
        }
        Ok(decoded)
    }

    /// How to carry the unknown fields of this kind of record, if it is known to have any.
    pub fn carrier<T: Record>(&self) -> Option<Carry> {
        self.0.read().contains(T::KIND).then_some(carry::<T>)
    }
}

fn carry<T: Record>(key: &str, stored: &[u8], replacement: &[u8]) -> Option<Bytes> {
    let known_part = |json: &Value| serde_json::to_value(T::deserialize(json).ok()?).ok();
    let stored = record::json::<T>(key, stored).ok()?;
    let replacement = record::json::<T>(key, replacement).ok()?;
    let mut merged = replacement.clone();
    add_unknown(&stored, &known_part(&stored)?, &mut merged);
    // What is carried must not change what this build reads, as a field's former name or a dropped value would.
    let is_harmless = || known_part(&merged).is_some_and(|read| Some(read) == known_part(&replacement));
    (merged != replacement && is_harmless()).then(|| record::encode_json::<T>(&merged))
}

/// Adds to `new` what `stored` has and `known` lacks, wherever `new` still has the object that held it.
fn add_unknown(stored: &Value, known: &Value, new: &mut Value) {
    match (stored, known, new) {
        (Value::Object(stored), Value::Object(known), Value::Object(new)) => {
            for (name, field) in stored {
                match (known.get(name), new.get_mut(name)) {
                    (Some(known), Some(new)) => add_unknown(field, known, new),
                    (None, None) => drop(new.insert(name.clone(), field.clone())),
                    // It was removed on purpose, or has been given a value.
                    (Some(_), None) | (None, Some(_)) => {}
                }
            }
        }
        // A list's items have no names, so an item keeps its fields wherever it moves, as long as it is unchanged.
        (Value::Array(stored), Value::Array(known), Value::Array(new)) if stored.len() == known.len() => {
            for (stored, known) in stored.iter().zip(known).filter(|(stored, known)| stored != known) {
                if let Some(new) = new.iter_mut().find(|new| *new == known) {
                    add_unknown(stored, known, new);
                }
            }
        }
        _ => {}
    }
}
