//! The trash: deleting a topic, and listing, restoring and purging what was deleted.
//!
//! A deletion ends one incarnation in the whole instance, for good. Each region then keeps its own data for the
//! trash time. Restoring makes a new incarnation that says which it continues, and each region that still has
//! that one's data gives it to the new one.

mod aside;
mod bin;
mod deletions;
mod restore;

use std::sync::atomic::{AtomicBool, Ordering};

use futures::TryStreamExt;
use geminga_metadata::{Condition, Versioned, retry_conflicts};
use geminga_protocol::admin::TrashedTopic;
use geminga_protocol::{Error, ErrorCode, Result, TopicId, TopicName};

pub use self::aside::Aside;
pub use self::bin::Bin;
pub use self::deletions::{Deletions, Hearing};
use crate::catalog::Read;
use crate::{Catalog, Deletion, Fate, Incarnation, Scope, Trashed};

/// Ends a topic's name in a key.
const NAME_END: char = '\t';

fn name_prefix(name: &TopicName) -> String {
    format!("{}{NAME_END}", Scope::Topic(name.clone()).key())
}

fn split_key(key: &str) -> Option<(TopicName, TopicId)> {
    let (scope, id) = key.split_once(NAME_END)?;
    let Scope::Topic(name) = Scope::from_key(scope)? else { return None };
    Some((name, TopicId(u64::from_str_radix(id, 16).ok()?)))
}

/// Which of the deleted topics of a name a caller means.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The name that they had.
    pub topic: TopicName,
    /// One incarnation, or with `None` any.
    pub id: Option<TopicId>,
    /// Whether to include those whose tenant or namespace has since been deleted and created anew. Rights on the
    /// new one say nothing about the old one's data.
    pub orphans: bool,
}

/// One topic of a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    /// What a user is told of it.
    pub report: TrashedTopic,
    /// See [`Selection::orphans`].
    pub is_orphan: bool,
    /// What to pass as `after` for those that follow it.
    pub place: String,
}

/// A region's trash, from [`Catalog::trash`].
#[derive(Clone, Copy, Debug)]
pub struct Trash<'a>(pub(crate) &'a Catalog);

impl<'a> Trash<'a> {
    /// The entries as they are stored.
    pub fn bin(self) -> Bin<'a> {
        self.0.0.local.bin()
    }

    /// Whether the topic with this id is in it.
    pub async fn holds(self, id: TopicId) -> Result<bool> {
        self.bin().holds(id).await
    }

    /// A condition that holds only while an entry is as it was read.
    pub fn unchanged(self, entry: &Versioned<Trashed>) -> Condition {
        self.0.0.local.metadata.condition(&Bin::key(&entry.value), entry.revision)
    }

    /// One page of what is in it, in the order of the names. An empty one is the end.
    pub async fn list(self, after: Option<&str>) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for (place, Versioned { value: entry, .. }) in self.bin().page(after).await?.items {
            let is_orphan = self.is_orphan(&entry, Read::Cached).await?;
            listed.push(Listed { report: report(&entry), is_orphan, place });
        }
        Ok(listed)
    }

    /// All that is in it.
    pub async fn reports(self) -> Result<Vec<TrashedTopic>> {
        let mut reports = Vec::new();
        let mut pages = self.bin().pages();
        while let Some(page) = pages.try_next().await? {
            reports.extend(page.items.iter().map(|(_, entry)| report(&entry.value)));
        }
        Ok(reports)
    }

    pub(crate) async fn delete(self, name: &TopicName) -> Result<()> {
        let (catalog, scope) = (self.0, Scope::Topic(name.clone()));
        let config = catalog.deciding(&scope).await?;
        retry_conflicts(&scope, || async {
            let above = config.above(&scope).await?;
            let stored = config.get(&scope).await?.ok_or_else(|| scope.not_found())?;
            let policies = crate::rules::effective(catalog.defaults(), above.iter().chain([&stored.value]));
            let trash_ms = policies.trash_ms.get();
            if trash_ms != Some(0) {
                catalog.0.authority.check_all_have_a_trash().await?;
            }
            let hearing = self.hearing();
            let deletion = Deletion {
                fate: if trash_ms == Some(0) { Fate::Purged } else { Fate::Trashed },
                trash_ms,
                at: Some(hearing.at).filter(|_| !catalog.0.env.clock.time().is_in_doubt()),
                region: Some(catalog.region().clone()),
            };
            let deleted = match stored.value.incarnation().filter(|_| config.is_global()) {
                Some(id) => {
                    let of = Incarnation { topic: name.clone(), id };
                    config.deletions().apply(&of, &deletion, hearing).await?
                }
                // What a region deletes alone is no reason for an instance to, should the region join one.
                None => config.bin().set_aside(name, &stored, &deletion, hearing).await?,
            };
            if deleted {
                return catalog.take_in_change(&scope).await.map(Some);
            }
            Ok(None)
        })
        .await
    }

    /// Makes the latest of the selected topics live again, in every region, under its own name or under `new_name`.
    pub async fn restore(self, selection: &Selection, new_name: Option<&TopicName>) -> Result<()> {
        restore::restore(self, selection, new_name.unwrap_or(&selection.topic)).await
    }

    /// Erases the selected topic in every region. One that is away does so when it returns.
    pub async fn purge(self, selection: &Selection) -> Result<()> {
        let (shared, scope) = (&self.0.0, Scope::Topic(selection.topic.clone()));
        let deciding = self.0.deciding(&scope).await?;
        // What one attempt has purged, the next no longer finds.
        let found = AtomicBool::new(false);
        retry_conflicts(&scope, || async {
            let entries = self.select(selection).await?;
            if entries.iter().any(|entry| entry.value.incarnation != entries[0].value.incarnation) {
                let (topic, count) = (&selection.topic, entries.len());
                return Err(Error::invalid(format!(
                    "the trash has {count} topics named {topic}: choose one from `geminga trash list`, with --id"
                )));
            }
            let mut settled = true;
            // The records reach the regions that still have a topic which this one has erased already. With no entry
            // nothing says whose that was, so it counts as an orphan.
            for config in [deciding, &shared.local].into_iter().filter(|_| deciding.is_global()) {
                for (of, deletion) in config.deletions().of_name(&selection.topic).await? {
                    let is_selected = entries.iter().any(|entry| entry.value.incarnation == of.id)
                        || (selection.orphans
                            && selection.id.map_or(entries.is_empty(), |id| id == of.id)
                            && !self.has_entry(&of).await?);
                    if deletion.fate == Fate::Trashed && is_selected {
                        let purged = Deletion { fate: Fate::Purged, ..deletion };
                        settled &= config.deletions().apply(&of, &purged, self.hearing()).await?;
                        found.store(true, Ordering::Relaxed);
                    }
                }
            }
            if !settled {
                return Ok(None);
            }
            for entry in &entries {
                settled &= self.bin().erase(entry, "it was purged").await?;
                found.store(true, Ordering::Relaxed);
            }
            if settled && !found.load(Ordering::Relaxed) {
                return Err(not_in_trash(selection));
            }
            Ok(settled.then_some(()))
        })
        .await
    }

    /// The selected entries, the latest last, after taking in what other regions have done with them.
    async fn select(self, selection: &Selection) -> Result<Vec<Versioned<Trashed>>> {
        self.0.0.authority.reconcile_trash(&selection.topic).await?;
        let mut selected = Vec::new();
        for entry in self.bin().of_name(&selection.topic).await? {
            if selection.id.is_none_or(|id| id == entry.value.incarnation)
                && (selection.orphans || !self.is_orphan(&entry.value, Read::Fresh).await?)
            {
                selected.push(entry);
            }
        }
        Ok(selected)
    }

    async fn has_entry(self, of: &Incarnation) -> Result<bool> {
        Ok(self.bin().of_name(&of.topic).await?.iter().any(|entry| entry.value.incarnation == of.id))
    }

    async fn is_orphan(self, entry: &Trashed, read: Read) -> Result<bool> {
        let parents = self.0.local_lineage(&Scope::Namespace(entry.topic.namespace()), read).await?;
        Ok(parents.iter().zip(entry.parents).any(|(now, then)| now.ancestry.incarnation != then))
    }

    fn hearing(self) -> Hearing {
        Hearing { at: self.0.0.env.clock.now(), late: false }
    }
}

fn report(entry: &Trashed) -> TrashedTopic {
    let since = entry.seen.unwrap_or(entry.at);
    TrashedTopic {
        topic: entry.topic.clone(),
        id: entry.incarnation.to_string(),
        partitions: entry.definition.topic.map_or(0, |shape| shape.partitions),
        bytes: entry.size.map(|size| size.bytes),
        deleted: entry.at,
        deleted_in: entry.region.clone(),
        expires: entry.trash_ms.get().map(|kept| geminga_protocol::Timestamp(since.0.saturating_add(kept))),
        heard_late: entry.may_hold_late_messages(),
    }
}

fn not_in_trash(Selection { topic, id, .. }: &Selection) -> Error {
    let which = id.map(|id| format!(" with id {id}")).unwrap_or_default();
    let message = format!("this region's trash has no topic {topic}{which}: see `geminga trash list`");
    Error::new(ErrorCode::NOT_FOUND, message)
}
