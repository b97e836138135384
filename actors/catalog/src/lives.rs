//! The lives of a replicated subscription's name, which regions count alike.
//!
//! Deleting the subscription ends a life, and making it again begins the next. So word of an old deletion
//! cannot end the new subscription, nor word of the old subscription bring that back, whichever partition
//! it comes through. A subscription that was made after a deletion, in a region that had not heard of it yet,
//! moves into the next life when it does.

use geminga_metadata::{Outcome, Revision, Txn, retry_conflicts};
use geminga_protocol::messaging::Position;
use geminga_protocol::{Result, SubscriptionName, Timestamp, TopicId};

use crate::{Catalog, ChoreKind, Ended, Registration, Scope, Topic, subscriptions};

pub(crate) fn prefix(topic: TopicId) -> String {
    format!("unsubscribed/{topic}/")
}

/// A name's record as it was read.
pub(crate) struct Lives {
    key: String,
    revision: Option<Revision>,
    pub over: u64,
    at: Timestamp,
}

impl Lives {
    /// Makes a transaction depend on the record, and end the lives below `life`.
    pub(crate) fn end_below(&self, life: u64, at: Timestamp, txn: Txn) -> Txn {
        let txn = txn.when_at(&self.key, self.revision);
        if life > self.over { txn.put(&self.key, &Ended { lives: life, at }) } else { txn }
    }
}

impl Catalog {
    pub(crate) async fn lives(&self, topic: TopicId, name: &SubscriptionName) -> Result<Lives> {
        let key = format!("{}{name}", prefix(topic));
        let stored = self.0.local.metadata.get::<Ended>(&key).await?;
        let (revision, ended) = stored.map(|stored| (stored.revision, stored.value)).unzip();
        let Ended { lives: over, at } = ended.unwrap_or_default();
        Ok(Lives { key, revision, over, at })
    }

    /// What this region knows of a name's deletions, from the store.
    pub async fn ended_lives(&self, topic: TopicId, name: &SubscriptionName) -> Result<Ended> {
        self.lives(topic, name).await.map(|lives| Ended { lives: lives.over, at: lives.at })
    }

    /// Takes in another region's word that the lives below `life` are over: the last was `deleted` at some time,
    /// or else this one has begun, perhaps as a `group`. A subscription that is not replicated is left alone.
    /// Returns what is over now.
    pub async fn follow_subscription(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        life: u64,
        deleted: Option<Timestamp>,
        group: bool,
    ) -> Result<Ended> {
        let (alive, at) = (deleted.is_none(), deleted.unwrap_or(self.0.env.clock.now()));
        let (local, key) = (&self.0.local, format!("{}{name}", subscriptions::prefix(topic.id)));
        retry_conflicts(format!("subscription {name}"), || async {
            let stored = local.metadata.get::<Registration>(&key).await?;
            let lives = self.lives(topic.id, name).await?;
            let ends =
                stored.as_ref().is_some_and(|stored| stored.value.replicated && stored.value.life < life);
            let begins = alive && life >= lives.over && (ends || stored.is_none());
            let ended = match life > lives.over {
                true => Ended { lives: life, at },
                false => Ended { lives: lives.over, at: lives.at },
            };
            if life <= lives.over && !ends && !begins {
                return Ok(Some(ended));
            }
            let newer =
                stored.as_ref().map(|stored| &stored.value).filter(|it| ends && !alive && it.created > at);
            let renewed = newer.map(|newer| Registration { life: ended.lives, ..newer.clone() });
            let txn = local.touch(local.metadata.txn()).when(self.alive(topic.id));
            let mut txn =
                lives.end_below(life, at, txn.when_at(&key, stored.as_ref().map(|stored| stored.revision)));
            if let Some(old) = stored.filter(|_| ends && renewed.is_none()) {
                txn = old.value.unindex(topic.id, name.as_str(), txn);
            }
            if begins {
                let id = self.0.env.rng.u64();
                let imported = Registration {
                    id,
                    start: Position::Earliest,
                    partitions: 0,
                    replicated: true,
                    life,
                    only: None,
                    other_starts: Default::default(),
                    created: Timestamp(0),
                    group: group.then(|| topic.name.namespace()),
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
