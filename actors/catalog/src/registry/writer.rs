//! Changes one store's copy of a registry.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{Txn, retry_conflicts};
use geminga_protocol::{Error, ErrorCode, Result};

use super::ids::hash;
use super::store::{GUIDS, IDS, REFERRERS, SCHEMAS, SUBJECTS};
use super::{Guid, Registry, Schema, Subject, Totals, Use, Version};
use crate::Scope;

/// How many versions one transaction adds or removes. Each takes two writes.
const VERSIONS_AT_ONCE: usize = Txn::OPS_MAX / 2 - 2;
/// How many clashes the totals name.
const CLASHES_MAX: usize = 1000;

/// A registry that is open for changes.
///
/// A write applies only if the namespace and the registry are as they were when it was opened, but for its own writes.
/// Otherwise it gives false, and the caller starts over. So all that was read through it still holds at each write.
#[derive(Clone, Debug)]
pub struct Writer(Registry);

impl Writer {
    /// Changes are written to the store that `registry` reads.
    pub fn new(registry: Registry) -> Self {
        Self(registry)
    }

    /// For reading what a change depends on.
    pub fn registry(&self) -> &Registry {
        &self.0
    }

    /// Stores a schema, which must come after those that it refers to and before a subject that has it.
    pub async fn put_schema(&mut self, guid: Guid, schema: &Schema) -> Result<bool> {
        let registry = &self.0;
        if registry.find_schema(guid).await?.is_some() {
            return Ok(true);
        }
        let mut txn = self.txn().put(&registry.key(SCHEMAS, guid), schema);
        for reference in &schema.references {
            txn = txn.put(&registry.key(REFERRERS, format!("{}/{guid}", reference.guid)), &());
        }
        let bytes = registry.totals.bytes + schema.text.len() as u64;
        self.commit(txn, Totals { bytes, ..registry.totals.clone() }).await
    }

    /// Replaces a subject, which was read as `old`. Schemas that nothing names any more are erased.
    pub async fn put_subject(&mut self, name: &str, old: &Subject, new: &Subject) -> Result<bool> {
        let (added, removed) = (lacking(new, old), lacking(old, new));
        let mut changes: Vec<_> = removed.iter().chain(&added).collect();
        let mut now = old.clone();
        while now != *new {
            let batch: Vec<_> = changes.drain(..changes.len().min(VERSIONS_AT_ONCE)).collect();
            let next = short_of(new, &changes);
            if !self.step(name, &now, &next, &batch).await? {
                return Ok(false);
            }
            now = next;
        }
        for version in &removed {
            self.erase_if_unneeded(version.guid).await?;
            if self.0.totals.clashes.contains(&version.id) {
                self.review_clash(version).await?;
            }
        }
        Ok(true)
    }

    /// Joins another copy of a subject into this one's, after copying the schemas that it brings.
    pub async fn take_in(&mut self, name: &str, from: &Registry) -> Result<bool> {
        let (old, theirs) = (self.0.subject(name).await?, from.subject(name).await?);
        let new = old.join(&theirs);
        let added = lacking(&new, &old);
        for version in &added {
            match self.copy_schema(version.guid, from).await {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
                Err(_) if from.subject(name).await? != theirs => return Ok(false),
                Err(_) => {
                    let message = format!(
                        "a schema of subject {name} is missing: delete version {} for good",
                        version.number
                    );
                    return Err(Error::new(ErrorCode::DAMAGED, message));
                }
            }
        }
        if !self.put_subject(name, &old, &new).await? {
            return Ok(false);
        }
        log_renumbering(&self.0, name, &old, &new);
        for version in &added {
            self.review_clash(version).await?;
        }
        Ok(true)
    }

    /// Copies a schema after all that it refers to.
    async fn copy_schema(&mut self, guid: Guid, from: &Registry) -> Result<bool> {
        let mut due: Vec<(Guid, Option<Schema>)> = vec![(guid, None)];
        while let Some((guid, read)) = due.pop() {
            if let Some(schema) = read {
                if !self.put_schema(guid, &schema).await? {
                    return Ok(false);
                }
            } else if self.0.find_schema(guid).await?.is_none() {
                let schema = from.schema(guid).await?;
                let referenced: Vec<_> =
                    schema.references.iter().map(|reference| (reference.guid, None)).collect();
                due.push((guid, Some(schema)));
                due.extend(referenced);
            }
        }
        Ok(true)
    }

    /// Writes a subject with the index of the versions that it gains or loses by that.
    async fn step(&mut self, name: &str, old: &Subject, new: &Subject, changed: &[&Version]) -> Result<bool> {
        let registry = &self.0;
        let mut txn = self.txn().put(&registry.key(SUBJECTS, name), new);
        for &&Version { id, guid, token, .. } in changed {
            let is_added = new.versions.iter().any(|version| version.token == token);
            let indexed = Use { subject: name.into(), id, guid };
            let by_guid = format!("{guid}/{token:016x}");
            for key in [registry.key(IDS, format!("{id}/{by_guid}")), registry.key(GUIDS, by_guid)] {
                txn = if is_added { txn.put(&key, &indexed) } else { txn.delete(&key) };
            }
        }
        let digest = |subject: &Subject| {
            if *subject == Subject::default() { 0 } else { hash(&(name, subject)) as u64 }
        };
        let mut totals = registry.totals.clone();
        totals.digest = totals.digest.wrapping_add(digest(new)).wrapping_sub(digest(old));
        totals.subjects =
            (totals.subjects + u64::from(new.is_in_use())).saturating_sub(old.is_in_use().into());
        totals.versions =
            (totals.versions + new.versions.len() as u64).saturating_sub(old.versions.len() as u64);
        self.commit(txn, totals).await
    }

    /// Also erases what only that schema referred to. Others' changes do not stop it, since nobody else would do it.
    async fn erase_if_unneeded(&self, guid: Guid) -> Result<()> {
        let mut due = vec![guid];
        while let Some(guid) = due.pop() {
            let erase = || async {
                let Some(mut writer) = self.reopened().await? else { return Ok(Some(Vec::new())) };
                let registry = &writer.0;
                let schema =
                    if registry.is_needed(guid).await? { None } else { registry.find_schema(guid).await? };
                let Some(schema) = schema else { return Ok(Some(Vec::new())) };
                let referenced: Vec<_> = schema.references.iter().map(|reference| reference.guid).collect();
                let unlink =
                    |txn: Txn, to: &Guid| txn.delete(&registry.key(REFERRERS, format!("{to}/{guid}")));
                let txn = referenced.iter().fold(writer.txn().delete(&registry.key(SCHEMAS, guid)), unlink);
                let bytes = registry.totals.bytes.saturating_sub(schema.text.len() as u64);
                let totals = Totals { bytes, ..registry.totals.clone() };
                Ok(writer.commit(txn, totals).await?.then_some(referenced))
            };
            due.extend(retry_conflicts("the schema registry", erase).await?);
        }
        Ok(())
    }

    /// Makes the totals say whether a version's id stands for two schemas.
    async fn review_clash(&self, version: &Version) -> Result<()> {
        retry_conflicts("the schema registry", || async {
            let Some(mut writer) = self.reopened().await? else { return Ok(Some(())) };
            let mut totals = writer.0.totals.clone();
            let is_changed = if writer.0.meanings(version.id).await?.len() > 1 {
                totals.clashes.len() < CLASHES_MAX && totals.clashes.insert(version.id)
            } else {
                totals.clashes.remove(&version.id)
            };
            Ok((!is_changed || writer.commit(writer.txn(), totals).await?).then_some(()))
        })
        .await
    }

    /// `None` if the namespace has been deleted.
    async fn reopened(&self) -> Result<Option<Self>> {
        let Some(stored) = self.0.config.get(&self.scope()).await? else { return Ok(None) };
        Ok(Some(Self(Registry { defined_at: stored.revision, ..self.0.clone() }.reopened().await?)))
    }

    fn scope(&self) -> Scope {
        Scope::Namespace(self.0.namespace.clone())
    }

    fn txn(&self) -> Txn {
        let Registry { config, defined_at, revision, .. } = &self.0;
        let txn = config.touch(config.metadata().txn());
        txn.when_at(&self.scope().key(), *defined_at).when_at(&self.0.totals_key(), *revision)
    }

    async fn commit(&mut self, txn: Txn, totals: Totals) -> Result<bool> {
        let Some(revision) = txn.put(&self.0.totals_key(), &totals).commit().await?.committed() else {
            return Ok(false);
        };
        (self.0.totals, self.0.revision) = (totals, Some(revision));
        Ok(true)
    }
}

/// The versions of one copy that another lacks.
fn lacking(one: &Subject, other: &Subject) -> Vec<Version> {
    let known: BTreeSet<_> = other.versions.iter().map(|version| version.token).collect();
    one.versions.iter().filter(|version| !known.contains(&version.token)).cloned().collect()
}

/// A subject as it is while some versions have yet to be added to it or removed.
fn short_of(subject: &Subject, changes: &[&Version]) -> Subject {
    let mut pending: BTreeMap<_, _> = changes.iter().map(|version| (version.token, *version)).collect();
    let mut short = subject.clone();
    short.purged.retain(|(_, token)| !pending.contains_key(token));
    short.versions.retain(|version| pending.remove(&version.token).is_none());
    short.versions.extend(pending.into_values().cloned());
    short.versions.sort_by_key(|version| version.number);
    short
}

fn log_renumbering(registry: &Registry, name: &str, old: &Subject, new: &Subject) {
    let numbers: BTreeMap<_, _> =
        new.versions.iter().map(|version| (version.token, version.number)).collect();
    for was in &old.versions {
        if let Some(now) = numbers.get(&was.token).filter(|now| **now != was.number) {
            tracing::warn!(
                "two schemas were version {} of subject {name:?} in {}: the one with the id {} is now version {now}",
                was.number,
                registry.namespace,
                was.id
            );
        }
    }
}
