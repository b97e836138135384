//! What each compatibility policy demands of a schema, and of which versions.

use geminga_protocol::schema::Compatibility::{self, *};
use geminga_protocol::schema::SchemaVersion;
use geminga_schema::Parsed;

/// What a schema must meet.
#[derive(Clone, Copy)]
pub struct Demand(Compatibility);

impl Demand {
    /// For a schema that would be a new version.
    pub fn on_producer(policy: Compatibility) -> Self {
        Self(policy)
    }

    /// A consumer writes nothing, so it only ever has to read.
    pub fn on_consumer(policy: Compatibility) -> Self {
        Self(match policy {
            Always | Never => policy,
            Backward | Forward | ForwardTransitive | Full => Backward,
            BackwardTransitive | FullTransitive => BackwardTransitive,
        })
    }

    /// Which of the live versions it is checked against, newest first.
    pub fn against<T>(self, live: impl DoubleEndedIterator<Item = T>) -> impl Iterator<Item = T> {
        live.rev().take(match self.0 {
            Always => 0,
            Never | Backward | Forward | Full => 1,
            BackwardTransitive | ForwardTransitive | FullTransitive => usize::MAX,
        })
    }

    pub(super) fn check(self, new: &Parsed, old: &Parsed, version: SchemaVersion) -> Result<(), String> {
        if self.0 == Never && !new.is_same(old) {
            return Err(format!("it is not version {version}"));
        }
        self.check_reading(new, old, version, Parsed::can_read)
    }

    /// Checks that each of two schemas reads the other, as far as it must. The reason follows "as".
    pub fn check_reading<T>(
        self,
        new: &T,
        old: &T,
        version: SchemaVersion,
        can_read: impl Fn(&T, &T) -> Result<(), String>,
    ) -> Result<(), String> {
        if matches!(self.0, Backward | BackwardTransitive | Full | FullTransitive) {
            can_read(new, old).map_err(|why| format!("it cannot read version {version} ({why})"))?;
        }
        if matches!(self.0, Forward | ForwardTransitive | Full | FullTransitive) {
            can_read(old, new).map_err(|why| format!("version {version} cannot read it ({why})"))?;
        }
        Ok(())
    }
}
