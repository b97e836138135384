//! Work that a change leaves for a broker's janitor. It is queued in the change's own transaction.

use geminga_metadata::{Metadata, Record, Revision, Txn};
use geminga_protocol::{Result, TopicId, TopicName};

use crate::{Catalog, ChoreKind, Definition, Ended, Registration, Scope, deletion_counts, subscriptions};

pub(crate) const CHORES: &str = "chores/";

impl ChoreKind {
    /// The same chore has the same key, so repeats merge and the queue is no longer than the catalog.
    fn key(&self) -> String {
        match self {
            Self::TopicDeleted { id } => format!("deleted/{id}"),
            Self::Review(scope) => format!("review/{}", scope.key()),
        }
    }

    pub(crate) async fn is_queued(&self, metadata: &Metadata) -> Result<bool> {
        Ok(metadata.get::<Self>(&format!("{CHORES}{}", self.key())).await?.is_some())
    }

    pub(crate) fn queue(&self, txn: Txn) -> Txn {
        txn.put(&format!("{CHORES}{}", self.key()), self)
    }
}

/// A chore as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chore {
    /// What it asks for.
    pub kind: ChoreKind,
    revision: Revision,
}

/// Some of a scope's topics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicPage {
    /// Their ids.
    pub ids: Vec<TopicId>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<TopicName>,
}

impl Catalog {
    /// One page of the waiting chores. An empty one is the end.
    pub async fn chores(&self, after: Option<&Chore>) -> Result<Vec<Chore>> {
        let after = after.map(|chore| chore.kind.key());
        let page = self.0.local.metadata.list(CHORES, after.as_deref(), Metadata::PAGE_MAX).await?;
        Ok(page
            .items
            .into_iter()
            .map(|(_, stored)| Chore { kind: stored.value, revision: stored.revision })
            .collect())
    }

    /// Has every idle partition woken, because what partitions ship has changed with no change to the catalog.
    pub async fn review_all(&self) -> Result<()> {
        let (local, mut after) = (&self.0.local, None);
        loop {
            let tenants = local.scopes(Scope::LEVELS[0], after.as_ref()).await?;
            for tenants in tenants.chunks(Txn::OPS_MAX) {
                let queue = |txn, tenant: &Scope| ChoreKind::Review(tenant.clone()).queue(txn);
                tenants.iter().fold(local.metadata.txn(), queue).commit().await.map(drop)?;
            }
            after = tenants.into_iter().next_back();
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Takes a chore off the queue, unless it was queued again since it was listed. For a deleted topic, this
    /// also removes its schemas and the subscriptions' registrations. For a restored one, it indexes its groups
    /// under the namespace that it is in now.
    pub async fn finish_chore(&self, chore: &Chore) -> Result<()> {
        let metadata = &self.0.local.metadata;
        let key = format!("{CHORES}{}", chore.kind.key());
        if let ChoreKind::TopicDeleted { id } = chore.kind {
            self.0.local.remove_schemas(id).await?;
            self.0.local.erase_ended_registries().await?;
            let unindex = |name: &str, old: &Registration, txn| old.unindex(id, name, txn);
            self.clear(chore, &subscriptions::prefix(id), unindex).await?;
            self.clear(chore, &deletion_counts::prefix(id), |_, _: &Ended, txn| txn).await?;
        }
        if let ChoreKind::Review(scope @ Scope::Topic(_)) = &chore.kind
            && let Some(stored) = self.0.local.get(scope).await?
            && let Some(shape) = stored.value.topic.filter(|_| !stored.value.restored_from.is_empty())
        {
            self.move_groups(shape.id).await?;
        }
        Ok(metadata.txn().when_at(&key, chore.revision).delete(&key).commit().await.map(drop)?)
    }

    /// Deletes the records under a prefix, each with one more key at most, unless the chore is queued again.
    async fn clear<T: Record>(
        &self,
        chore: &Chore,
        prefix: &str,
        also: impl Fn(&str, &T, Txn) -> Txn,
    ) -> Result<()> {
        let (metadata, key) = (&self.0.local.metadata, format!("{CHORES}{}", chore.kind.key()));
        loop {
            let page = metadata.list::<T>(prefix, None, Txn::OPS_MAX / 2).await?;
            let txn = page
                .items
                .iter()
                .fold(metadata.txn().when_at(&key, chore.revision), |txn, (name, stored)| {
                    also(name, &stored.value, txn.delete(&format!("{prefix}{name}")))
                });
            if page.items.is_empty() || txn.commit().await?.committed().is_none() {
                return Ok(());
            }
        }
    }

    /// One page of the ids of a scope's topics, from the store.
    pub async fn topic_ids(&self, scope: &Scope, after: Option<&TopicName>) -> Result<TopicPage> {
        let prefix = match scope {
            Scope::Tenant(name) => format!("topics/{name}/"),
            Scope::Namespace(name) => format!("topics/{name}/"),
            Scope::Topic(_) => {
                let shape = self.0.local.get(scope).await?.and_then(|stored| stored.value.topic);
                return Ok(TopicPage { ids: shape.iter().map(|shape| shape.id).collect(), next: None });
            }
        };
        let after = after.map(|name| Scope::Topic(name.clone()).key());
        let after = after.as_deref().and_then(|key| key.strip_prefix(&prefix));
        let page = self.0.local.metadata.list::<Definition>(&prefix, after, Metadata::PAGE_MAX).await?;
        let next = match page.next.and_then(|key| Scope::from_key(&format!("{prefix}{key}"))) {
            Some(Scope::Topic(name)) => Some(name),
            _ => None,
        };
        Ok(TopicPage {
            ids: page.items.iter().filter_map(|(_, stored)| Some(stored.value.topic?.id)).collect(),
            next,
        })
    }
}
