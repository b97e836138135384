//! Configuration as it is stored, and everything that one change to it must write.

use std::collections::BTreeSet;

use geminga_metadata::{Changes, Condition, Metadata, Result, Revision, Txn, Versioned};
use geminga_protocol::TopicId;
use geminga_runtime::{Level, Levels};

use crate::format::{Initialized, Named};
use crate::registry::note_end;
use crate::{
    Bin, ChoreKind, Definition, Deletions, Incarnation, Scope, Settings, Shape, Tombstone, internal,
};

/// Overwritten by every change, so that one read tells whether anything has changed.
const VERSION: &str = "version";
const UNSHARED: &str = "unshared/";
const STAMPED: &str = "stamped/";
pub(crate) const IDS: &str = "ids/";

impl Definition {
    /// For a topic, what the instance knows it by.
    pub fn incarnation(&self) -> Option<TopicId> {
        self.topic.map(|shape| shape.incarnation)
    }

    /// Its policies, rights and allowed regions.
    pub fn settings(&self) -> Settings {
        Settings::of(self)
    }

    /// Notes that an operator has made this out of `old`. `edit` is a random number.
    pub fn follow(&mut self, old: &Self, edit: u64) {
        let settings = self.settings();
        self.is_stand_in = false;
        self.ancestry = old.ancestry.clone();
        self.ancestry.push(edit, settings.digest(), settings.differences(&old.settings()), false);
    }

    /// Notes that a merge has decided the settings that are named. `edit` is a random number.
    pub fn note_merge(&mut self, decided: BTreeSet<String>, edit: u64) {
        self.is_stand_in = false;
        self.ancestry.push(edit, self.settings().digest(), decided, true);
    }
}

pub(crate) fn id_key(id: TopicId) -> String {
    format!("{IDS}{id}")
}

pub(crate) fn unshared_key(scope: &Scope) -> String {
    format!("{UNSHARED}{}", scope.key())
}

pub(crate) fn stamped_key(scope: &Scope) -> String {
    format!("{STAMPED}{}", scope.key())
}

/// The configuration in one store: a region's, or the global one.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) metadata: Metadata,
    global: bool,
    levels: Levels,
}

impl Config {
    /// The prefix of tombstones' keys, which go on with [`Scope::key`].
    pub const TOMBSTONES: &str = "tombstones/";

    /// A region's configuration. Changes to it also keep the index of topic ids and queue chores.
    pub fn local(metadata: &Metadata) -> Self {
        Self { metadata: metadata.scoped("catalog"), global: false, levels: Levels::default() }
    }

    /// The instance's configuration.
    pub fn global(metadata: &Metadata) -> Self {
        Self { metadata: metadata.scoped("config"), global: true, levels: Levels::default() }
    }

    /// The same, written at the level that is active. Without this it is written at the first.
    #[must_use]
    pub fn keeping_to(self, levels: Levels) -> Self {
        Self { levels, ..self }
    }

    /// Whether this is the instance's configuration.
    pub(crate) fn is_global(&self) -> bool {
        self.global
    }

    /// The keys that hold it.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Reads one definition.
    pub async fn get(&self, scope: &Scope) -> Result<Option<Versioned<Definition>>> {
        self.metadata.get(&scope.key()).await
    }

    /// The definitions above a scope, its tenant first, or an error that names the first one missing.
    pub(crate) async fn above(&self, scope: &Scope) -> geminga_protocol::Result<Vec<Definition>> {
        let mut above = Vec::new();
        for level in scope.parent().map(|parent| parent.lineage()).unwrap_or_default() {
            above.push(self.get(&level).await?.ok_or_else(|| level.not_found())?.value);
        }
        Ok(above)
    }

    /// The record of which incarnations of topics are over.
    pub fn deletions(&self) -> Deletions<'_> {
        Deletions(self)
    }

    /// A region's trash.
    pub fn bin(&self) -> Bin<'_> {
        Bin(self)
    }

    /// Where the global store has a second copy of a definition, at the first level. A region that runs version 0.1 drops the
    /// ancestry from a record that it rewrites, but leaves this copy, which then shows what it has changed.
    pub fn stamped_key(scope: &Scope) -> String {
        stamped_key(scope)
    }

    /// Reads a name's tombstone.
    pub async fn tombstone(&self, scope: &Scope) -> Result<Option<Versioned<Tombstone>>> {
        self.metadata.get(&Self::tombstone_key(scope)).await
    }

    /// Where a name's tombstone is.
    pub fn tombstone_key(scope: &Scope) -> String {
        format!("{}{}", Self::TOMBSTONES, scope.key())
    }

    /// A value that differs after any change.
    pub async fn version(&self) -> Result<Option<Revision>> {
        Ok(self.metadata.get::<()>(VERSION).await?.map(|marker| marker.revision))
    }

    /// Hints at changes, by key.
    pub fn watch(&self) -> Changes {
        self.metadata.watch("")
    }

    /// One page of the scopes whose keys start with `prefix`, after `after`. An empty page is the end.
    pub async fn scopes(&self, prefix: &str, after: Option<&Scope>) -> Result<Vec<Scope>> {
        let after = after.map(Scope::key);
        // A key outside the prefix sorts before all that are inside it, or after all of them.
        let after = match after.as_deref().map(|key| key.strip_prefix(prefix).ok_or(key)) {
            Some(Err(outside)) if outside > prefix => return Ok(Vec::new()),
            inside => inside.and_then(std::result::Result::ok),
        };
        let page = self.metadata.list_keys(prefix, after, Metadata::PAGE_MAX).await?;
        Ok(page.items.iter().filter_map(|(key, _)| Scope::from_key(&format!("{prefix}{key}"))).collect())
    }

    /// One page of a scope's children.
    pub async fn children(&self, scope: &Scope, after: Option<&Scope>) -> Result<Vec<Scope>> {
        match scope.children_prefix() {
            Some(prefix) => self.scopes(&prefix, after).await,
            None => Ok(Vec::new()),
        }
    }

    /// Some of what only this region knows.
    pub async fn unshared(&self) -> Result<Vec<Scope>> {
        let page = self.metadata.list_keys(UNSHARED, None, Metadata::PAGE_MAX).await?;
        Ok(page.items.iter().filter_map(|(key, _)| Scope::from_key(key)).collect())
    }

    /// A transaction that sets a definition, if the stored one is still `old` and its parent exists.
    pub fn put(&self, scope: &Scope, old: Option<&Versioned<Definition>>, new: &Definition) -> Txn {
        self.add_put(self.metadata.txn(), scope, old, new, true)
    }

    /// A transaction that replaces a tenant or a namespace with a tombstone if it is still `old`, or `None` if
    /// it has children. Topics are deleted through [`Config::deletions`].
    pub async fn delete(
        &self,
        scope: &Scope,
        old: &Versioned<Definition>,
        tombstone: &Tombstone,
    ) -> Result<Option<Txn>> {
        assert!(!matches!(scope, Scope::Topic(_)), "a topic's deletion names its incarnation");
        let Some(childless) = self.childless(scope).await? else { return Ok(None) };
        let key = scope.key();
        let txn = self.touch(self.metadata.txn()).when_at(&key, old.revision).when_all(childless);
        let txn = note_end(txn, scope, &old.value);
        let mut txn = txn.delete(&key).delete(&births_key(scope)).put(&Self::tombstone_key(scope), tombstone);
        if let Scope::Namespace(name) = scope
            && !self.global
        {
            txn = internal::delete(self, name, txn).await?;
        }
        Ok(Some(txn.delete(&if self.global { stamped_key(scope) } else { unshared_key(scope) })))
    }

    /// Makes `public` and `public/default` in a region's store, the first time only.
    pub async fn initialize(&self) -> Result<()> {
        let key = Initialized::KEY;
        if let Some(stored) = self.metadata.get::<Initialized>(key).await? {
            if stored.value.first_level.is_none() {
                let migrated = Initialized { first_level: Some(Level::FIRST) };
                // After a conflict another broker has done it.
                let _ =
                    self.metadata.txn().when_at(key, stored.revision).put(key, &migrated).commit().await?;
            }
            return Ok(());
        }
        let namespace = Scope::Namespace(geminga_protocol::NamespaceName::public_default());
        let txn =
            self.metadata.txn().when_absent(key).put(key, &Initialized { first_level: Some(Level::NEWEST) });
        let add = |txn, scope| self.add_put(txn, scope, None, &Definition::default(), false);
        namespace.lineage().iter().fold(txn, add).commit().await.map(drop)
    }

    /// The level of the build that made the region.
    pub async fn first_level(&self) -> Result<Level> {
        let stored = self.metadata.get::<Initialized>(Initialized::KEY).await?;
        Ok(stored.and_then(|stored| stored.value.first_level).unwrap_or(Level::FIRST))
    }

    /// Makes a transaction change [`Config::version`].
    pub fn touch(&self, txn: Txn) -> Txn {
        txn.put(VERSION, &())
    }

    fn add_put(
        &self,
        txn: Txn,
        scope: &Scope,
        old: Option<&Versioned<Definition>>,
        new: &Definition,
        needs_parent: bool,
    ) -> Txn {
        let key = scope.key();
        let mut txn = self.touch(txn).when_at(&key, old.map(|old| old.revision)).put(&key, new);
        if let (Some(parent), None, true) = (scope.parent(), old, needs_parent) {
            txn = txn.when_exists(&parent.key()).put(&births_key(&parent), &());
        }
        if let (Scope::Topic(name), Some(id), None) = (scope, new.incarnation(), old) {
            // A slow broker must not bring back what another has just deleted.
            txn = txn.when_absent(&Deletions::key(&Incarnation { topic: name.clone(), id }));
        }
        if let Some(old) = old.filter(|old| old.value.ancestry.incarnation != new.ancestry.incarnation) {
            txn = note_end(txn, scope, &old.value);
        }
        if self.global {
            if new.ancestry.is_empty() {
                return txn;
            }
            let copy = stamped_key(scope);
            return if self.levels.active() == Level::FIRST {
                txn.put(&copy, new)
            } else {
                txn.delete(&copy)
            };
        }
        let unshared = unshared_key(scope);
        txn = if new.shared { txn.delete(&unshared) } else { txn.put(&unshared, &()) };
        let old = old.map(|old| &old.value);
        if let (Scope::Topic(name), Some(Shape { id, .. })) = (scope, new.topic) {
            txn = txn.put(&id_key(id), &Named(name.clone()));
            match old.and_then(|old| old.topic) {
                Some(old) => assert_eq!(old.id, id, "a topic's id never changes"),
                None => return txn.when_absent(&id_key(id)),
            }
        }
        if old.is_some_and(|old| concerns_idle_partitions(old, new)) {
            txn = ChoreKind::Review(scope.clone()).queue(txn);
        }
        txn
    }

    /// Conditions that hold while the scope has no children, or `None` if it has some.
    async fn childless(&self, scope: &Scope) -> Result<Option<Vec<Condition>>> {
        let Some(prefix) = scope.children_prefix() else { return Ok(Some(Vec::new())) };
        let births = self.metadata.get::<()>(&births_key(scope)).await?.map(|marker| marker.revision);
        let is_empty = self.metadata.list_keys(&prefix, None, 1).await?.items.is_empty();
        Ok(is_empty.then(|| vec![self.metadata.condition(&births_key(scope), births)]))
    }
}

/// Overwritten whenever a child is made, since a transaction cannot ask that a prefix be empty.
fn births_key(scope: &Scope) -> String {
    format!("births/{}", scope.key())
}

/// Whether the change can alter what a partition keeps or ships. A topic ships nothing until it is shared.
fn concerns_idle_partitions(old: &Definition, new: &Definition) -> bool {
    let identity =
        |definition: &Definition| definition.topic.map(|topic| (definition.shared, topic.incarnation));
    old.policies != new.policies
        || old.allowed_regions != new.allowed_regions
        || identity(old) != identity(new)
}
