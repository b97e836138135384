//! Which of two copies of a definition is the newer.
//!
//! No store's revision can say, since a restore rewinds it. So a definition lists its latest edits, each with a
//! random id. Say that us has edits `[a, b, c]`. A global store that has `[a, b]` was restored, and is older.
//! One that has `[a, b, c, d]` is newer. One that has `[a, b, x]` was restored and then changed: the two have
//! forked, and what `c` changed is merged with what `x` did. One that has `[p]` never knew of us's copy.

use std::collections::BTreeSet;

use crate::Definition;
use crate::format::{Ancestry, Edit};

const EDITS_MAX: usize = 16;
const ROOTS_MAX: usize = 16;
/// An edit of more settings names only these. A fork treats the others as changed on both sides.
const CHANGED_MAX: usize = 40;

/// How one copy of a definition stands to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// They have had the same edits.
    Same,
    /// The other has had all its edits, and more.
    Older,
    /// It has had all the other's edits, and more.
    Newer,
    /// Each has had edits that the other lacks.
    Forked,
    /// They were made apart, or nothing says which is the newer.
    Unrelated,
}

impl Relation {
    /// How a region's copy stands to the global store's.
    pub fn of(ours: &Definition, theirs: &Definition) -> Self {
        // Version 0.1 keeps no ancestry, so its copy is recognised by its settings. Those of a definition that
        // was never shared can match only by chance.
        let is_one_thing = ours.shared && ours.incarnation() == theirs.incarnation();
        let had = |longer: &Definition, bare: &Definition| {
            let digest = bare.settings().digest();
            is_one_thing && longer.ancestry.edits.iter().any(|edit| edit.digest == digest)
        };
        let (here, there) = (&ours.ancestry, &theirs.ancestry);
        if ours.is_stand_in || (here.is_empty() && had(theirs, ours)) {
            return Self::Older;
        }
        if there.is_empty() && had(ours, theirs) {
            return Self::Newer;
        }
        if here.roots.is_disjoint(&there.roots) {
            return Self::Unrelated;
        }
        let has_head = |of: &Ancestry, by: &Ancestry| of.edits.last().is_some_and(|head| by.has_had(head));
        match (has_head(here, there), has_head(there, here)) {
            (true, true) => Self::Same,
            (true, false) => Self::Older,
            (false, true) => Self::Newer,
            (false, false) => Self::Forked,
        }
    }
}

impl Ancestry {
    /// Whether it lists no edit, as with a built-in that nobody has changed, or a record of version 0.1.
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The settings that were changed by edits which `other` has not had.
    pub fn changed_since(&self, other: &Self) -> BTreeSet<String> {
        self.since(other).flat_map(|edit| edit.changed.iter().cloned()).collect()
    }

    /// Those of them that a merge changed last, and no operator since.
    pub fn merged_since(&self, other: &Self) -> BTreeSet<String> {
        let mut merged = BTreeSet::new();
        for edit in self.since(other) {
            if edit.merged {
                merged.extend(edit.changed.iter().cloned());
            } else {
                merged.retain(|name| !edit.changed.contains(name));
            }
        }
        merged
    }

    /// Whether operators alone have made this out of `older`.
    pub fn is_deliberate_since(&self, older: &Self) -> bool {
        !self.roots.is_disjoint(&older.roots) && self.since(older).all(|edit| !edit.merged)
    }

    /// Counts another copy's edits as had. An edit must follow, which then comes after both copies.
    pub fn absorb(&mut self, other: &Self) {
        let lacking: Vec<_> = other.since(self).cloned().collect();
        // This copy's latest edit stays next to the end, so that it is not the first to be forgotten.
        let head = self.edits.pop();
        self.edits.extend(lacking);
        self.edits.extend(head);
        self.forgotten = self.forgotten.max(other.forgotten);
        let room = ROOTS_MAX.saturating_sub(self.roots.len());
        self.roots.extend(other.roots.iter().take(room));
    }

    pub(crate) fn push(&mut self, id: u64, digest: u32, changed: BTreeSet<String>, merged: bool) {
        if self.roots.is_empty() {
            self.roots.insert(id);
        }
        let highest = self.edits.iter().map(|edit| edit.number).fold(self.forgotten, u64::max);
        let changed = changed.into_iter().take(CHANGED_MAX).collect();
        self.edits.push(Edit { number: highest.saturating_add(1), id, digest, changed, merged });
        let excess = self.edits.len().saturating_sub(EDITS_MAX);
        self.forgotten = self.edits.drain(..excess).map(|edit| edit.number).fold(self.forgotten, u64::max);
    }

    fn since<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Edit> {
        let is_related = !self.roots.is_disjoint(&other.roots);
        self.edits.iter().filter(move |edit| !(is_related && other.has_had(edit)))
    }

    /// An edit that is too old to be listed is taken to have been had. That is wrong only if the copies forked,
    /// and one was then edited [`EDITS_MAX`] times before they met.
    fn has_had(&self, edit: &Edit) -> bool {
        edit.number <= self.forgotten || self.edits.iter().any(|had| had.id == edit.id)
    }
}
