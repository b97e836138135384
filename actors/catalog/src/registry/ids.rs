//! What a schema is known by. Stored values name it so, and none of this may ever change.

use std::ops::Range;

use geminga_protocol::registry::SchemaId;
use ring::digest::{SHA256, digest};
use serde::Serialize;

use super::{Guid, Schema};

/// The ids that are given out. They are positive in Java, and above those that are imported from Confluent's counter.
const GIVEN: Range<SchemaId> = 100_000_000..2_000_000_000;

/// The first half of the SHA-256 of a value's JSON.
pub(super) fn hash(value: &impl Serialize) -> u128 {
    let json = serde_json::to_vec(value).expect("a registry's records can be written as JSON");
    digest(&SHA256, &json).as_ref()[..16].iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte))
}

impl Schema {
    /// It covers what the references stand for too.
    pub fn guid(&self) -> Guid {
        let references = self.references.iter().map(|it| (&it.name, &it.subject, it.version, it.guid));
        Guid(hash(&(self.format, &self.text, references.collect::<Vec<_>>())))
    }
}

impl Guid {
    /// The id that its schema gets, unless another has that.
    pub(crate) fn first_id(self) -> SchemaId {
        GIVEN.start + (self.0 % GIVEN.len() as u128) as SchemaId
    }

    /// That, and the ids to try after it.
    pub(super) fn ids(self) -> impl Iterator<Item = SchemaId> {
        (self.first_id()..GIVEN.end).chain(GIVEN.start..self.first_id())
    }
}
