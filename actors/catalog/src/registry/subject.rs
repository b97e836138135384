//! A subject's changes, and how two copies of it become one.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::Timestamp;
use geminga_protocol::registry::SchemaId;
use geminga_protocol::schema::Compatibility;

use super::{Guid, Mode, Subject, Version};
use crate::format::registry::Stamped;

/// The most versions of one subject, with the soft-deleted ones.
pub const VERSIONS_MAX: usize = 1000;
/// How many permanent deletions a subject remembers. A copy that has missed more brings the oldest versions back.
const PURGED_MAX: usize = 2 * VERSIONS_MAX;

/// When a change is made, and a number that tells it from every other.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub(super) time: Timestamp,
    pub(super) random: u64,
}

impl Subject {
    /// Oldest first, with the soft-deleted ones.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// Those that are not deleted.
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Version> {
        self.versions.iter().filter(|version| !version.deleted)
    }

    /// The version with a number, deleted or not.
    pub fn version(&self, number: u32) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }

    /// The number that a new version gets.
    pub fn next_number(&self) -> u32 {
        self.versions.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// Which schemas may follow, if that is set here.
    pub fn compatibility(&self) -> Option<Compatibility> {
        self.compatibility?.value
    }

    /// Whether every schema is normalised, if that is set here.
    pub fn normalize(&self) -> Option<bool> {
        self.normalize?.value
    }

    /// What may be changed, if that is set here.
    pub fn mode(&self) -> Option<Mode> {
        self.mode?.value
    }

    /// Whether it has a version or a setting.
    pub fn is_in_use(&self) -> bool {
        !self.versions.is_empty()
            || self.compatibility().is_some()
            || self.normalize().is_some()
            || self.mode().is_some()
    }

    /// Sets or unsets [`Subject::compatibility`] and [`Subject::normalize`].
    pub fn configure(&mut self, compatibility: Option<Compatibility>, normalize: Option<bool>, stamp: Stamp) {
        set(&mut self.compatibility, compatibility, stamp);
        set(&mut self.normalize, normalize, stamp);
    }

    /// Sets or unsets [`Subject::mode`].
    pub fn set_mode(&mut self, mode: Option<Mode>, stamp: Stamp) {
        set(&mut self.mode, mode, stamp);
    }

    /// Adds a version under a number that is free.
    pub fn add(&mut self, number: u32, id: SchemaId, guid: Guid, stamp: Stamp) -> Version {
        assert!(self.version(number).is_none(), "a number is one version's");
        let version = Version { number, id, guid, token: stamp.random, created: stamp.time, deleted: false };
        self.versions
            .insert(self.versions.partition_point(|earlier| earlier.number < number), version.clone());
        version
    }

    /// Soft-deletes the versions with these numbers.
    pub fn delete(&mut self, numbers: &[u32]) {
        self.versions.iter_mut().for_each(|version| version.deleted |= numbers.contains(&version.number));
    }

    /// Deletes them for good.
    pub fn purge(&mut self, numbers: &[u32]) {
        let gone: Vec<_> =
            self.versions.extract_if(.., |version| numbers.contains(&version.number)).collect();
        self.note_purged(&gone);
    }

    /// All that either copy has, apart from what either has purged. Of two values of a setting the later counts.
    ///
    /// Say that the global store is restored from before version 3, and numbers another schema 3 while the region that
    /// knows better is away. When they meet, the one that was registered first stays 3, and the other becomes 4. Each
    /// keeps its id, so every stored value means what it did.
    #[must_use]
    pub fn join(&self, other: &Self) -> Self {
        let mut joined = Self {
            versions: Vec::new(),
            purged: &self.purged | &other.purged,
            compatibility: later(self.compatibility, other.compatibility),
            normalize: later(self.normalize, other.normalize),
            mode: later(self.mode, other.mode),
        };
        let purged: BTreeSet<_> = joined.purged.iter().map(|(_, token)| *token).collect();
        let mut by_token = BTreeMap::new();
        for version in self.versions.iter().chain(&other.versions).filter(|it| !purged.contains(&it.token)) {
            let known = by_token.entry(version.token).or_insert_with(|| version.clone());
            known.number = known.number.max(version.number);
            known.deleted |= version.deleted;
        }
        let mut versions: Vec<_> = by_token.into_values().collect();
        versions.sort_by_key(|version| (version.number, version.deleted, version.created));
        let mut displaced = Vec::new();
        for version in versions {
            let is_taken = joined.versions.last().is_some_and(|last| last.number == version.number);
            if is_taken { displaced.push(version) } else { joined.versions.push(version) }
        }
        let mut repeats = Vec::new();
        for version in displaced {
            let stands_for_it = |kept: &Version| {
                (kept.id, kept.guid) == (version.id, version.guid) && kept.deleted <= version.deleted
            };
            if joined.versions.iter().any(stands_for_it) {
                repeats.push(version);
            } else {
                joined.versions.push(Version { number: joined.next_number(), ..version });
            }
        }
        joined.note_purged(&repeats);
        joined
    }

    fn note_purged(&mut self, gone: &[Version]) {
        let count = self.purged.last().map_or(0, |(count, _)| count + 1);
        self.purged.extend(gone.iter().map(|version| (count, version.token)));
        while self.purged.len() > PURGED_MAX {
            self.purged.pop_first();
        }
    }
}

fn set<T: Copy + PartialEq>(setting: &mut Option<Stamped<T>>, value: Option<T>, stamp: Stamp) {
    if setting.and_then(|old| old.value) != value {
        let time = setting.map_or(0, |old| old.stamp.0 + 1).max(stamp.time.0);
        *setting = Some(Stamped { stamp: (time, stamp.random), value });
    }
}

fn later<T>(one: Option<Stamped<T>>, other: Option<Stamped<T>>) -> Option<Stamped<T>> {
    one.into_iter().chain(other).max_by_key(|setting| setting.stamp)
}
