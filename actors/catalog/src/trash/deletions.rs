//! One store's record of which incarnations of topics are over.

use geminga_metadata::{Outcome, Txn, Versioned};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Result, Timestamp, TopicName};

use super::{name_prefix, split_key};
use crate::config::stamped_key;
use crate::{Config, Definition, Deletion, Fate, Incarnation, Scope, Tombstone};

/// The deletions in one store. No store holds both an incarnation and its deletion.
pub struct Deletions<'a>(pub(crate) &'a Config);

/// When a region hears of a deletion.
#[derive(Clone, Copy, Debug)]
pub struct Hearing {
    /// By its own clock.
    pub at: Timestamp,
    /// Whether it may have gone on serving the topic for some time after the deletion.
    pub late: bool,
}

impl Deletion {
    /// One that no operator is known to have asked for in this form. The data is kept for the default time.
    pub fn inferred() -> Self {
        let trash_ms = EffectivePolicies::default().trash_ms.get();
        Self { fate: Fate::Trashed, trash_ms, at: None, region: None }
    }
}

impl Deletions<'_> {
    /// What their keys start with.
    pub const PREFIX: &'static str = "deletions/";

    /// Where an incarnation's deletion is.
    pub fn key(of: &Incarnation) -> String {
        format!("{}{}{}", Self::PREFIX, name_prefix(&of.topic), of.id)
    }

    /// The reverse of [`Deletions::key`].
    pub fn from_key(key: &str) -> Option<Incarnation> {
        let (topic, id) = split_key(key.strip_prefix(Self::PREFIX)?)?;
        Some(Incarnation { topic, id })
    }

    /// An incarnation's record.
    pub async fn get(&self, of: &Incarnation) -> Result<Option<Versioned<Deletion>>> {
        Ok(self.0.metadata.get(&Self::key(of)).await?)
    }

    /// An incarnation's deletion, by its record or by a tombstone of version 0.1 that names it.
    pub async fn find(&self, of: &Incarnation) -> Result<Option<Deletion>> {
        // In this order, a tombstone that came with a record is never seen without it.
        let tombstone = self.0.tombstone(&Scope::Topic(of.topic.clone())).await?;
        let is_named = tombstone.is_some_and(|tombstone| tombstone.value.incarnation == Some(of.id));
        Ok(self.get(of).await?.map(|stored| stored.value).or_else(|| is_named.then(Deletion::inferred)))
    }

    /// Every record of a name.
    pub(crate) async fn of_name(&self, name: &TopicName) -> Result<Vec<(Incarnation, Deletion)>> {
        let prefix = format!("{}{}", Self::PREFIX, name_prefix(name));
        let stored = self.0.metadata.list_all::<Deletion>(&prefix).await?;
        let named = |(id, stored): (String, Versioned<Deletion>)| {
            Some((Self::from_key(&format!("{prefix}{id}"))?, stored.value))
        };
        Ok(stored.into_iter().filter_map(named).collect())
    }

    /// Records a deletion, unless the store knows of a later fate. If the store holds that incarnation, it is
    /// deleted in the same transaction. False if another write got in first.
    pub async fn apply(&self, of: &Incarnation, deletion: &Deletion, hearing: Hearing) -> Result<bool> {
        let (config, scope) = (self.0, Scope::Topic(of.topic.clone()));
        let stored = config.get(&scope).await?;
        let known = self.get(of).await?;
        let deletion = known.as_ref().map_or(deletion, |known| deletion.max(&known.value));
        let doomed = stored.as_ref().filter(|stored| stored.value.incarnation() == Some(of.id));
        if doomed.is_none() && known.as_ref().is_some_and(|known| known.value == *deletion) {
            return Ok(true);
        }
        let txn = config
            .touch(config.metadata.txn())
            .when_at(&scope.key(), stored.as_ref().map(|stored| stored.revision))
            .when_at(&Self::key(of), known.as_ref().map(|known| known.revision))
            .put(&Self::key(of), deletion);
        match doomed {
            None => Ok(txn.commit().await? != Outcome::Conflict),
            Some(doomed) if config.is_global() => self.remove(txn, of, &doomed.value).await,
            Some(doomed) => config.bin().admit(txn, &of.topic, doomed, deletion, hearing).await,
        }
    }

    /// Takes a topic out of the global store.
    async fn remove(&self, txn: Txn, of: &Incarnation, definition: &Definition) -> Result<bool> {
        let scope = Scope::Topic(of.topic.clone());
        let tombstone = Tombstone { incarnation: Some(of.id), recorded: true, last: None };
        let txn = txn.delete(&scope.key()).delete(&stamped_key(&scope));
        if txn.put(&Config::tombstone_key(&scope), &tombstone).commit().await? == Outcome::Conflict {
            return Ok(false);
        }
        // Regions keep their own copies with the topic's data. Nothing reads what a failure leaves here.
        if let Some(shape) = definition.topic
            && let Err(error) = self.0.remove_schemas(shape.id).await
        {
            tracing::warn!("cannot remove the schemas of deleted {scope}: {error}");
        }
        Ok(true)
    }
}
