//! Keeping a merge above a region's topics from costing them anything.
//!
//! Say that us keeps a namespace's messages for the default 7 days, and joins an instance that has set 1 hour on
//! it. The setting wins, and applies to the instance's topics and to new ones. But first each topic that us has
//! there is given 7 days as its own policy.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use geminga_catalog::{Config, Definition, Relation, Scope, Setting, Settings};
use geminga_metadata::{Metadata, Outcome, Versioned};
use geminga_protocol::Result;
use geminga_runtime::Rng;

use super::merge;

/// A change to a tenant or a namespace that a region is about to take in.
pub(super) struct Protection<'a> {
    pub local: &'a Config,
    pub global: &'a Config,
    pub rng: &'a Rng,
    pub scope: &'a Scope,
    /// The policies in force at the scope until now, and from now on.
    pub before: Settings,
    pub after: Settings,
    /// The settings that no operator has chosen. What one has chosen applies, whatever it erases.
    pub merged: &'a BTreeSet<String>,
}

impl Protection<'_> {
    /// Gives each of the region's topics below the scope what it would lose. Returns those that were changed,
    /// or `None` if another write got in first.
    pub async fn run(&self) -> Result<Option<Vec<Scope>>> {
        let Some(prefix) = topics_prefix(self.scope) else { return Ok(Some(Vec::new())) };
        if !Settings::shortfall(&self.before, &self.after).keys().any(|name| self.merged.contains(name)) {
            return Ok(Some(Vec::new()));
        }
        let mut changed = Vec::new();
        let mut pages = self.local.metadata().pages(&prefix, Metadata::PAGE_MAX);
        while let Some(page) = pages.try_next().await? {
            let mut namespaces = BTreeMap::new();
            for (key, stored) in &page.items {
                let Some(topic) = Scope::from_key(&format!("{prefix}{key}")) else { continue };
                let between = topic.parent().filter(|namespace| namespace != self.scope);
                if !namespaces.contains_key(&between) {
                    namespaces.insert(between.clone(), self.settings_of(between.as_ref()).await?);
                }
                let Some(new) = self.protected(&topic, stored, &namespaces[&between]).await? else {
                    continue;
                };
                if self.local.put(&topic, Some(stored), &new).commit().await? == Outcome::Conflict {
                    return Ok(None);
                }
                changed.push(topic);
            }
        }
        if !changed.is_empty() {
            let (scope, count) = (self.scope, changed.len());
            tracing::warn!(
                "a merge has made {scope} keep less, so {count} of its topics now have what they kept before \
                 as policies of their own: see `geminga topic describe`"
            );
        }
        Ok(Some(changed))
    }

    async fn settings_of(&self, namespace: Option<&Scope>) -> Result<Settings> {
        let Some(namespace) = namespace else { return Ok(Settings::default()) };
        Ok(self.local.get(namespace).await?.map(|stored| stored.value.settings()).unwrap_or_default())
    }

    /// What a topic must become, if it would lose anything.
    async fn protected(
        &self,
        topic: &Scope,
        Versioned { value: ours, .. }: &Versioned<Definition>,
        namespace: &Settings,
    ) -> Result<Option<Definition>> {
        let own = namespace.with(&ours.settings());
        let mut needed = Settings::shortfall(&self.before.with(&own), &self.after.with(&own));
        needed.retain(|name, _| self.merged.contains(name));
        if needed.is_empty() {
            return Ok(None);
        }
        // Another region may have done this already, and an operator may have changed the result since.
        let mut new = ours.clone();
        if let Some(Versioned { value: theirs, .. }) = self.global.get(topic).await?
            && Relation::of(ours, &theirs) == Relation::Older
        {
            let changed = theirs.ancestry.changed_since(&ours.ancestry);
            let merged = theirs.ancestry.merged_since(&ours.ancestry);
            let in_force = self.after.with(&namespace.with(&theirs.settings()));
            needed = Settings::shortfall(&self.before.with(&own), &in_force);
            needed.retain(|name, _| {
                merged.contains(name) || (self.merged.contains(name) && !changed.contains(name))
            });
            new.policies = theirs.policies;
            new.ancestry = theirs.ancestry;
        }
        if !needed.is_empty() {
            raise(&mut new, needed, self.rng);
        }
        Ok(Some(new))
    }
}

/// What a topic must become instead of `outcome`, if a merge in another region would have it keep less here. That
/// region compared the values in force there, and this one may inherit others.
pub(super) fn protected_topic(
    ours: &Definition,
    outcome: &merge::Outcome,
    inherited: &Settings,
    rng: &Rng,
) -> Option<Definition> {
    let mut new = outcome.definition.clone();
    let mut needed = Settings::shortfall(&inherited.with(&ours.settings()), &inherited.with(&new.settings()));
    needed.retain(|name, _| outcome.merged.contains(name));
    if needed.is_empty() || ours.is_stand_in {
        return None;
    }
    raise(&mut new, needed, rng);
    Some(new)
}

fn raise(definition: &mut Definition, needed: BTreeMap<String, Setting>, rng: &Rng) {
    let mut settings = definition.settings();
    let names = needed.keys().cloned().collect();
    for (name, value) in needed {
        settings.set(&name, Some(value));
    }
    settings.store_in(definition);
    definition.note_merge(names, rng.u64());
}

/// What the keys of all the topics below a tenant or a namespace start with.
pub(super) fn topics_prefix(scope: &Scope) -> Option<String> {
    match scope {
        Scope::Tenant(name) => Some(format!("topics/{name}/")),
        Scope::Namespace(name) => Some(format!("topics/{name}/")),
        Scope::Topic(_) => None,
    }
}
