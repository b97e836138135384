//! The deleted topics that one region still has.
//!
//! A topic comes in, is revived or is erased in one transaction, so it is always either live, here, or on its
//! way out. While it is here nothing is written to its ledgers, and no policy is applied to them.

use futures::TryStreamExt;
use geminga_metadata::{Outcome, Page, Pages, Revision, Txn, Versioned};
use geminga_protocol::policy::{Limit, PolicyChange};
use geminga_protocol::{Result, TopicId, TopicName};

use super::deletions::Hearing;
use super::{name_prefix, split_key};
use crate::config::{id_key, unshared_key};
use crate::{ChoreKind, Config, Definition, Deletion, Fate, Incarnation, Scope, Trashed, namesakes};

const TRASH: &str = "trash/";
/// Overwritten whenever a topic comes in or leaves.
const TRASH_VERSION: &str = "trash-version";
/// An entry holds a whole definition, and etcd's answer is at most 4 MiB.
const PAGE_MAX: usize = 100;
/// How many restores in a row are followed. A region that has missed more is filled by replication.
pub(crate) const RESTORES_MAX: usize = 16;

/// A region's trash, as it is stored.
pub struct Bin<'a>(pub(crate) &'a Config);

impl<'a> Bin<'a> {
    /// What follows the prefix in an entry's key, which is also where a page of them resumes.
    pub(crate) fn place(entry: &Trashed) -> String {
        format!("{}{}", name_prefix(&entry.topic), entry.id)
    }

    pub(crate) fn key(entry: &Trashed) -> String {
        format!("{TRASH}{}", Self::place(entry))
    }

    /// A value that differs after any topic has come in or left.
    pub async fn version(&self) -> Result<Option<Revision>> {
        Ok(self.0.metadata.get::<()>(TRASH_VERSION).await?.map(|marker| marker.revision))
    }

    /// One page of the entries, in the order of their names.
    pub async fn page(&self, after: Option<&str>) -> Result<Page<Trashed>> {
        Ok(self.0.metadata.list(TRASH, after, PAGE_MAX).await?)
    }

    /// Every page of the entries.
    pub fn pages(&self) -> Pages<'a, Trashed> {
        self.0.metadata.pages(TRASH, PAGE_MAX)
    }

    /// The entries of one name, the latest last.
    pub async fn of_name(&self, name: &TopicName) -> Result<Vec<Versioned<Trashed>>> {
        let stored = self.0.metadata.list_all::<Trashed>(&format!("{TRASH}{}", name_prefix(name))).await?;
        let mut entries: Vec<_> = stored.into_iter().map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.value.order);
        Ok(entries)
    }

    /// Whether it has a topic whose key starts with `prefix`.
    pub async fn has_any_under(&self, prefix: &str) -> Result<bool> {
        Ok(!self.0.metadata.list_keys(&format!("{TRASH}{prefix}"), None, 1).await?.items.is_empty())
    }

    /// Whether the topic with this id is here.
    pub async fn holds(&self, id: TopicId) -> Result<bool> {
        let mut pages = self.0.metadata.key_pages(TRASH, None, PAGE_MAX);
        while let Some(page) = pages.try_next().await? {
            if page.items.iter().any(|(key, _)| split_key(key).is_some_and(|(_, held)| held == id)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether an id still names the data of a deleted topic of this name, so that no other may have it.
    pub async fn is_taken(&self, name: &TopicName, id: TopicId) -> Result<bool> {
        // In this order, an entry that is erased meanwhile is found as a chore.
        let is_here = self.of_name(name).await?.iter().any(|entry| entry.value.id == id);
        Ok(is_here || ChoreKind::TopicDeleted { id }.is_queued(&self.0.metadata).await?)
    }

    /// Deletes a live topic in this region alone. False if another write got in first.
    pub async fn set_aside(
        &self,
        name: &TopicName,
        stored: &Versioned<Definition>,
        deletion: &Deletion,
        hearing: Hearing,
    ) -> Result<bool> {
        self.admit(self.0.metadata.txn(), name, stored, deletion, hearing).await
    }

    /// Commits `txn` with what deletes a live topic. False if another write got in first.
    pub(crate) async fn admit(
        &self,
        txn: Txn,
        name: &TopicName,
        stored: &Versioned<Definition>,
        deletion: &Deletion,
        hearing: Hearing,
    ) -> Result<bool> {
        let (config, scope) = (self.0, Scope::Topic(name.clone()));
        let mut txn = config.touch(txn).when_at(&scope.key(), stored.revision);
        txn = txn.delete(&scope.key()).delete(&unshared_key(&scope));
        let Some(shape) = stored.value.topic else { return Ok(txn.commit().await? != Outcome::Conflict) };
        txn = namesakes::count_deleted(config, name, shape.id, txn.delete(&id_key(shape.id))).await?;
        if deletion.fate == Fate::Purged && !hearing.late {
            txn = ChoreKind::TopicDeleted { id: shape.id }.queue(txn);
        } else {
            let trash_ms =
                if deletion.trash_ms == Some(0) { Deletion::inferred().trash_ms } else { deletion.trash_ms };
            let mut entry = Trashed {
                topic: name.clone(),
                id: shape.id,
                incarnation: shape.incarnation,
                definition: stored.value.clone(),
                inherited: Default::default(),
                parents: [0; 2],
                trash_ms: trash_ms.map_or(Limit::Unlimited, Limit::Max),
                at: hearing.at,
                region: deletion.region.clone(),
                late: hearing.late,
                // A deletion is not heard of before it is made, so a later time is that of a wrong clock.
                deleted: deletion.at.filter(|deleted| *deleted <= hearing.at),
                order: config.version().await?.map_or(0, |version| version.0),
                seen: None,
                size: None,
                set_aside: None,
            };
            self.inherit(&mut entry).await?;
            txn = txn.put(&Self::key(&entry), &entry).put(TRASH_VERSION, &());
        }
        if txn.commit().await? == Outcome::Conflict {
            return Ok(false);
        }
        if let Err(error) = namesakes::sweep(config).await {
            tracing::debug!("the names of deleted topics are left to the next deletion's sweep: {error}");
        }
        let id = shape.incarnation;
        match deletion.fate {
            Fate::Purged if hearing.late => tracing::warn!(
                "{scope} ({id}) was purged while this region was out of touch. It is erased, unless messages were \
                 confirmed here meanwhile: see `geminga trash list`"
            ),
            Fate::Purged => tracing::info!("{scope} ({id}) is deleted, and is being erased"),
            Fate::Trashed if hearing.late => tracing::warn!(
                "{scope} ({id}) was deleted while this region was out of touch. What was confirmed here \
                 meanwhile is in the trash: see `geminga trash list`"
            ),
            _ => tracing::info!("{scope} ({id}) is deleted, and is in the trash"),
        }
        Ok(true)
    }

    /// Notes in an entry which tenant and namespace it is in, and the policies that it has from them.
    pub(crate) async fn inherit(&self, entry: &mut Trashed) -> Result<()> {
        let levels = Scope::Namespace(entry.topic.namespace()).lineage();
        for (level, incarnation) in levels.iter().zip(&mut entry.parents) {
            let parent = self.0.get(level).await?.map(|parent| parent.value).unwrap_or_default();
            *incarnation = parent.ancestry.incarnation;
            entry.inherited.apply(&PolicyChange::from(parent.policies))?;
        }
        Ok(())
    }

    /// A transaction that adds an entry, in place of an `old` one of the same data.
    pub(crate) fn replace(&self, old: Option<&Versioned<Trashed>>, new: &Trashed) -> Txn {
        let txn = old.into_iter().fold(self.0.metadata.txn(), |txn, old| self.take_out(txn, old));
        txn.put(&Self::key(new), new).put(TRASH_VERSION, &())
    }

    /// A transaction that puts an entry where the store has `old`, or nothing.
    pub(super) fn rewrite(&self, old: Option<&Versioned<Trashed>>, new: &Trashed) -> Txn {
        let key = Self::key(new);
        self.0
            .metadata
            .txn()
            .when_at(&key, old.map(|old| old.revision))
            .put(&key, new)
            .put(TRASH_VERSION, &())
    }

    /// A transaction that makes an entry the live topic `name`, with its data, if there is none of that name.
    pub fn revive(&self, entry: &Versioned<Trashed>, name: &TopicName, definition: &Definition) -> Txn {
        let (scope, id) = (Scope::Topic(name.clone()), entry.value.id);
        assert_eq!(definition.topic.map(|shape| shape.id), Some(id), "a revived topic keeps its id");
        let txn = self.take_out(self.0.put(&scope, None, definition), entry);
        ChoreKind::Review(scope).queue(txn)
    }

    /// Has an entry's data erased in this region, and logs why. False if the entry has changed.
    pub async fn erase(&self, entry: &Versioned<Trashed>, why: &str) -> Result<bool> {
        let Trashed { topic, id, incarnation, .. } = &entry.value;
        let txn = self.take_out(self.0.metadata.txn().when_absent(&id_key(*id)), entry);
        let erased = ChoreKind::TopicDeleted { id: *id }.queue(txn).commit().await? != Outcome::Conflict;
        if erased {
            tracing::info!("topic {topic} ({incarnation}) is being erased from the trash: {why}");
        }
        Ok(erased)
    }

    /// Replaces an entry. False if it has changed.
    pub async fn update(&self, entry: &Versioned<Trashed>, new: &Trashed) -> Result<bool> {
        let key = Self::key(&entry.value);
        let txn = self.0.metadata.txn().when_at(&key, entry.revision).delete(&key).put(&Self::key(new), new);
        Ok(txn.commit().await? != Outcome::Conflict)
    }

    /// Brings an entry in line with the deletions that this region knows. False if it has changed meanwhile.
    ///
    /// Say that A was deleted, restored as B and deleted again while this region was away. Its entry of A then
    /// becomes one of B, and is erased if B was purged.
    pub async fn settle(&self, entry: &Versioned<Trashed>) -> Result<bool> {
        match self.last_fate(&entry.value).await? {
            Some((_, Fate::Purged)) if !entry.value.outlasts_a_purge() => {
                self.erase(entry, "it was purged").await
            }
            Some((last, _)) if last.id != entry.value.incarnation => {
                let renamed =
                    Trashed { topic: last.topic, incarnation: last.id, seen: None, ..entry.value.clone() };
                self.update(entry, &renamed).await
            }
            _ => Ok(true),
        }
    }

    /// Whether the instance has purged an entry's topic.
    pub async fn is_purged(&self, entry: &Trashed) -> Result<bool> {
        Ok(matches!(self.last_fate(entry).await?, Some((_, Fate::Purged))))
    }

    /// The incarnation that an entry's restores lead to, if that is over too, and what became of it.
    async fn last_fate(&self, entry: &Trashed) -> Result<Option<(Incarnation, Fate)>> {
        let mut last = Incarnation { topic: entry.topic.clone(), id: entry.incarnation };
        for _ in 0..=RESTORES_MAX {
            match self.0.deletions().get(&last).await?.map(|stored| stored.value.fate) {
                Some(Fate::Restored(next)) => last = next,
                fate => return Ok(fate.map(|fate| (last, fate))),
            }
        }
        Ok(None)
    }

    fn take_out(&self, txn: Txn, entry: &Versioned<Trashed>) -> Txn {
        let key = Self::key(&entry.value);
        txn.when_at(&key, entry.revision).delete(&key).put(TRASH_VERSION, &())
    }
}
