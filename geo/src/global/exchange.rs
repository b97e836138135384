//! Carries one scope's definition from one store to the other, and merges the two where each has changed.

use geminga_catalog::{Config, Definition, Relation, Scope, Settings, Tombstone, Trashed};
use geminga_metadata::{Outcome, Txn, Versioned};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Result, TopicName};
use geminga_runtime::Rng;

use super::merge::{self, Circumstances, Step};
use super::protect::{Protection, protected_topic, topics_prefix};
use super::{registries, tombstones};

/// One scope, between a region's store and the instance's.
pub(super) struct Exchange<'a> {
    pub local: &'a Config,
    pub global: &'a Config,
    pub scope: &'a Scope,
    /// What applies in this region where no policy is set.
    pub defaults: Option<&'a EffectivePolicies>,
    pub rng: &'a Rng,
}

/// What a step of joining two definitions has come to.
#[derive(Default)]
pub(super) struct Joined {
    /// Whether the stores now agree on the scope.
    pub agreed: bool,
    /// The topics that were given policies of their own, so that the merge costs them nothing.
    pub protected: Vec<Scope>,
}

impl Exchange<'_> {
    /// Makes an entry of the trash the topic that the instance has restored.
    pub async fn revive(
        &self,
        name: &TopicName,
        entry: &Versioned<Trashed>,
        theirs: &Versioned<Definition>,
    ) -> Result<bool> {
        let (scope, old) = (self.scope, &entry.value.definition);
        let circumstances = self.circumstances().await?;
        let relation = Relation::of(old, &theirs.value);
        let new = match merge::step(old, &theirs.value, relation, &circumstances, self.rng.u64()) {
            Step::PutGlobal(outcome) => {
                return self.put_global(old, Some(theirs), &outcome.definition).await.map(|()| false);
            }
            Step::PutLocal(outcome) => outcome.definition,
            Step::Agreed => old.clone(),
        };
        if !self.local.copy_schemas(scope, (self.global, Some(&theirs.value)), Some(old), &new).await? {
            return Ok(false);
        }
        committed(self.local.bin().revive(entry, name, &new)).await
    }

    /// A definition as one that comes after a tombstone, which then no longer deletes it.
    pub fn outliving(&self, definition: &Definition, tombstone: Option<&Tombstone>) -> Definition {
        let mut outliving = merge::offer(definition, self.rng.u64());
        if let Some(last) = tombstone.and_then(|tombstone| tombstone.last.as_ref()) {
            outliving.ancestry.absorb(&last.ancestry);
            outliving.note_merge(last.settings().differences(&definition.settings()), self.rng.u64());
        }
        outliving
    }

    /// Puts in the global store what only the region has.
    pub async fn offer(&self, ours: &Versioned<Definition>) -> Result<bool> {
        let scope = self.scope;
        for level in scope.lineage() {
            if self.global.get(&level).await?.is_some() {
                continue;
            }
            let stone = self.global.tombstone(&level).await?;
            // Another broker may have shared it since it was read, and a user then deleted it.
            let Some(now) = self.local.get(&level).await?.filter(|now| level != *scope || now == ours) else {
                break;
            };
            let stone_value = stone.as_ref().map(|stone| &stone.value);
            if level == *scope && ours.value.topic.is_none() {
                let beside = self.local.tombstone(scope).await?.map(|stored| stored.value);
                if stone_value
                    .is_some_and(|stone| tombstones::deletes(stone, scope, &now.value, beside.as_ref()))
                {
                    break;
                }
            }
            let new = self.outliving(&now.value, stone_value);
            if !self.global.copy_schemas(&level, (self.local, Some(&now.value)), None, &new).await? {
                break;
            }
            let txn = self.global.put(&level, None, &new);
            let txn = txn.when_at(&Config::tombstone_key(&level), stone.as_ref().map(|stone| stone.revision));
            if committed(txn).await? && now.value.shared {
                tracing::warn!("the global store lacked {level}, which is put back from this region");
            }
        }
        Ok(false)
    }

    /// Takes one step towards a definition that both stores have.
    pub async fn join(
        &self,
        stored: &Versioned<Definition>,
        theirs: &Versioned<Definition>,
        relation: Relation,
    ) -> Result<Joined> {
        let (scope, ours) = (self.scope, &stored.value);
        let is_merge = matches!(relation, Relation::Forked | Relation::Unrelated);
        let circumstances = if is_merge { self.circumstances().await? } else { Circumstances::default() };
        let step = merge::step(ours, &theirs.value, relation, &circumstances, self.rng.u64());
        let (Step::PutLocal(outcome) | Step::PutGlobal(outcome)) = &step else {
            return Ok(Joined { agreed: true, protected: Vec::new() });
        };
        let mut raised = None;
        if matches!(step, Step::PutLocal(_)) && !outcome.merged.is_empty() && ours.topic.is_some() {
            raised = protected_topic(ours, outcome, &self.inherited().await?, self.rng);
        }
        let new = raised.as_ref().unwrap_or(&outcome.definition);
        let mut protected = Vec::new();
        if !outcome.merged.is_empty() && ours.topic.is_none() {
            let inherited = self.inherited().await?;
            let protection = Protection {
                local: self.local,
                global: self.global,
                rng: self.rng,
                scope,
                before: inherited.with(&ours.settings()),
                after: inherited.with(&new.settings()),
                merged: &outcome.merged,
            };
            let Some(topics) = protection.run().await? else { return Ok(Joined::default()) };
            protected = topics;
        }
        let agreed = if matches!(step, Step::PutGlobal(_)) {
            // Another broker may have taken in a newer copy since this one was read.
            if self.local.get(scope).await?.as_ref() == Some(stored) {
                self.put_global(ours, Some(theirs), new).await?;
            }
            false
        } else {
            // Unless an operator has deleted the namespace and made it again, it is one under another incarnation.
            if is_merge || !new.ancestry.is_deliberate_since(&ours.ancestry) {
                registries::carry_over(self.local, scope, ours, new).await?;
            }
            self.local.copy_schemas(scope, (self.global, Some(&theirs.value)), Some(ours), new).await?
                && committed(self.local.put(scope, Some(stored), new)).await?
                && raised.is_none()
        };
        if is_merge {
            log_merge(scope, ours, &theirs.value, new);
        } else if relation == Relation::Newer && ours.shared && ours.settings() != theirs.value.settings() {
            tracing::warn!(
                "the global store had older settings of {scope}, which are replaced by this region's"
            );
        }
        Ok(Joined { agreed, protected })
    }

    async fn put_global(
        &self,
        ours: &Definition,
        theirs: Option<&Versioned<Definition>>,
        new: &Definition,
    ) -> Result<()> {
        let (scope, old) = (self.scope, theirs.map(|theirs| &theirs.value));
        if self.global.copy_schemas(scope, (self.local, Some(ours)), old, new).await? {
            committed(self.global.put(scope, theirs, new)).await?;
        }
        Ok(())
    }

    /// What a merge of the scope has to take care of.
    pub async fn circumstances(&self) -> Result<Circumstances> {
        let mut circumstances = Circumstances { inherited: self.inherited().await?, ..Default::default() };
        if let Some(prefix) = topics_prefix(self.scope) {
            let ours = self.local.metadata().list_keys(&prefix, None, 1).await?;
            let theirs = self.global.metadata().list_keys(&prefix, None, 1).await?;
            // Whoever has rights there can restore what is in the trash.
            circumstances.we_have_topics =
                !ours.items.is_empty() || self.local.bin().has_any_under(&prefix).await?;
            circumstances.they_have_topics = !theirs.items.is_empty();
        }
        Ok(circumstances)
    }

    /// The policies that the scope has from above in this region.
    async fn inherited(&self) -> Result<Settings> {
        let mut inherited = Settings::from(&self.defaults.cloned().unwrap_or_default());
        for level in self.scope.parent().map(|parent| parent.lineage()).unwrap_or_default() {
            if let Some(stored) = self.local.get(&level).await? {
                inherited = inherited.with(&Settings::from(&stored.value.policies));
            }
        }
        Ok(inherited)
    }
}

/// Names each setting that one side had, and that the merge has not kept.
fn log_merge(scope: &Scope, ours: &Definition, theirs: &Definition, new: &Definition) {
    let result = new.settings();
    for (side, had) in [("this region", ours.settings()), ("the instance", theirs.settings())] {
        for name in had.differences(&result) {
            let Some(was) = had.get(&name) else { continue };
            let now = result.get(&name).map_or("not set".into(), ToString::to_string);
            tracing::warn!("{scope} is merged: {name} was {was} in {side}, and is now {now}");
        }
    }
}

pub(super) async fn committed(txn: Txn) -> Result<bool> {
    Ok(txn.commit().await? != Outcome::Conflict)
}
