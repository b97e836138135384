//! Which versions a topic's schema has had. The schemas themselves are too large for the topic's record.

use std::ops::Range;

use geminga_protocol::schema::SchemaVersion;

use crate::History;

/// The most versions in a topic's life.
pub(super) const VERSIONS_MAX: SchemaVersion = 500;

impl History {
    /// Whether the topic never had a schema.
    pub fn is_empty(&self) -> bool {
        self.fingerprints.is_empty()
    }

    /// Whether the two give one number to different schemas.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.fingerprints.iter().zip(&other.fingerprints).any(|(ours, theirs)| ours != theirs)
    }

    /// All that either has, or `None` if they clash.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let longer = if self.next() > other.next() { self } else { other };
        (!self.clashes_with(other)).then(|| Self {
            fingerprints: longer.fingerprints.clone(),
            deleted: self.deleted.max(other.deleted),
        })
    }

    pub(super) fn next(&self) -> SchemaVersion {
        self.fingerprints.len() as SchemaVersion
    }

    pub(super) fn live(&self) -> Range<SchemaVersion> {
        self.deleted..self.next()
    }

    pub(super) fn latest(&self) -> Option<SchemaVersion> {
        self.live().next_back()
    }

    pub(super) fn fingerprint(&self, version: SchemaVersion) -> Option<u64> {
        self.fingerprints.get(usize::try_from(version).ok()?).copied()
    }

    pub(super) fn push(&mut self, fingerprint: u64) {
        self.fingerprints.push(fingerprint);
    }

    pub(super) fn delete_all(&mut self) {
        self.deleted = self.next();
    }
}
