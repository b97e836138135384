//! How often a replicated subscription's name has been deleted, which regions count alike.
//!
//! A subscription carries the count from when it was made, and deleting it raises the count past that. So word of an
//! old deletion cannot end a new subscription, nor word of the old subscription bring that back, whichever partition
//! it comes through. A subscription that was made after a deletion, in a region that had not heard of it yet, takes
//! on the higher count when the region does.

use geminga_metadata::{Outcome, Revision, Txn, retry_conflicts};
use geminga_protocol::messaging::Position;
use geminga_protocol::{Result, SubscriptionName, Timestamp, TopicId};

use crate::{Catalog, ChoreKind, Ended, Registration, Scope, SubscriptionKind, Topic, subscriptions};

pub(crate) fn prefix(topic: TopicId) -> String {
    format!("unsubscribed/{topic}/")
}

/// A name's record as it was read.
pub(crate) struct DeletionCount {
    key: String,
    revision: Option<Revision>,
    pub deletions: u64,
    at: Timestamp,
}

impl DeletionCount {
    /// Makes a transaction depend on the record, and raise the count to `deletions` if it is lower.
    pub(crate) fn raise_to(&self, deletions: u64, at: Timestamp, txn: Txn) -> Txn {
        let txn = txn.when_at(&self.key, self.revision);
        if deletions > self.deletions { txn.put(&self.key, &Ended { deletions, at }) } else { txn }
    }
}

impl Catalog {
    pub(crate) async fn deletion_count(
        &self,
        topic: TopicId,
        name: &SubscriptionName,
    ) -> Result<DeletionCount> {
        let key = format!("{}{name}", prefix(topic));
        let stored = self.0.local.metadata.get::<Ended>(&key).await?;
        let (revision, ended) = stored.map(|stored| (stored.revision, stored.value)).unzip();
        let Ended { deletions, at } = ended.unwrap_or_default();
        Ok(DeletionCount { key, revision, deletions, at })
    }

    /// What this region knows of a name's deletions, from the store.
    pub async fn subscription_deletions(&self, topic: TopicId, name: &SubscriptionName) -> Result<Ended> {
        self.deletion_count(topic, name).await.map(|count| Ended { deletions: count.deletions, at: count.at })
    }

    /// Takes in another region's word that a name has been deleted `deletions` times. Either the last of those was at
    /// the time `deleted`, or the subscription has been made again since, as this `kind`. One that is not
    /// replicated is left alone. Returns what this region now knows of the name's deletions.
    pub async fn follow_subscription(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        deletions: u64,
        deleted: Option<Timestamp>,
        kind: SubscriptionKind,
    ) -> Result<Ended> {
        let (alive, at) = (deleted.is_none(), deleted.unwrap_or(self.0.env.clock.now()));
        let (local, key) = (&self.0.local, format!("{}{name}", subscriptions::prefix(topic.id)));
        retry_conflicts(format!("subscription {name}"), || async {
            let stored = local.metadata.get::<Registration>(&key).await?;
            let count = self.deletion_count(topic.id, name).await?;
            let ends = stored
                .as_ref()
                .is_some_and(|stored| stored.value.replicated && stored.value.deletions < deletions);
            let begins = alive && deletions >= count.deletions && (ends || stored.is_none());
            let ended = match deletions > count.deletions {
                true => Ended { deletions, at },
                false => Ended { deletions: count.deletions, at: count.at },
            };
            if deletions <= count.deletions && !ends && !begins {
                return Ok(Some(ended));
            }
            let newer =
                stored.as_ref().map(|stored| &stored.value).filter(|it| ends && !alive && it.created > at);
            let renewed = newer.map(|newer| Registration { deletions: ended.deletions, ..newer.clone() });
            let txn = local.touch(local.metadata.txn()).when(self.alive(topic.id));
            let mut txn = count.raise_to(
                deletions,
                at,
                txn.when_at(&key, stored.as_ref().map(|stored| stored.revision)),
            );
            if let Some(old) = stored.filter(|_| ends && renewed.is_none()) {
                txn = old.value.unindex(topic.id, name.as_str(), txn);
            }
            if begins {
                let id = self.0.env.rng.u64();
                let imported = Registration {
                    copied: None,
                    id,
                    start: Position::Earliest,
                    partitions: 0,
                    replicated: true,
                    deletions,
                    only: None,
                    other_starts: Default::default(),
                    created: Timestamp(0),
                    group: kind.is_group().then(|| topic.name.namespace()),
                    is_share_group: kind == SubscriptionKind::ShareGroup,
                };
                txn = imported.index(topic.id, name.as_str(), txn.put(&key, &imported));
            } else if let Some(renewed) = &renewed {
                txn = txn.put(&key, renewed);
            } else if ends {
                txn = txn.delete(&key);
            }
            if ends {
                txn = ChoreKind::Review(Scope::Topic(topic.name.clone())).queue(txn);
            }
            if let Outcome::Committed(_) = txn.commit().await? {
                return Ok(Some(ended));
            }
            self.topic_by_id_fresh(topic.id)
                .await?
                .ok_or_else(|| Scope::Topic(topic.name.clone()).not_found())?;
            Ok(None)
        })
        .await
    }
}
