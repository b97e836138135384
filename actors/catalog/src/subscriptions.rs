//! Which durable subscriptions a topic has in this region. Their cursors are in the partitions.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{Metadata, Outcome};
use geminga_protocol::messaging::Position;
use geminga_protocol::{Error, ErrorCode, Result, SubscriptionName, TopicId, TopicName};

use crate::catalog::{ATTEMPTS_MAX, contended};
use crate::{Catalog, ChoreKind, Registration, Scope, Topic};

pub(crate) const SUBSCRIPTIONS: &str = "subscriptions/";

impl Registration {
    /// Whether it was made for another region's claims, which then say where it starts.
    pub fn is_imported(&self) -> bool {
        self.partitions == 0
    }
}

pub(crate) fn prefix(topic: TopicId) -> String {
    format!("{SUBSCRIPTIONS}{topic}/")
}

impl Catalog {
    /// A subscription's registration, which is made with `start` and `replicated` if there is none.
    pub async fn ensure_subscription(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        start: Position,
        replicated: bool,
    ) -> Result<Registration> {
        self.register(topic, name, start, replicated, false).await?.0.expect_group(false, &topic.name, name)
    }

    /// Registers a subscription that does not exist yet, on a topic that does or that policy lets it create.
    pub async fn create_subscription(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        start: Position,
        replicated: bool,
    ) -> Result<Registration> {
        let topic = match self.topic_fresh(topic).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => self.topic_or_create(topic).await?,
            found => found?,
        };
        match self.register(&topic, name, start, replicated, false).await? {
            (registration, true) => Ok(registration),
            (found, false) if found.group.is_some() => Err(crate::name_taken(&topic.name, name, true)),
            (_, false) => Err(Error::new(
                ErrorCode::ALREADY_EXISTS,
                format!("subscription {name} of topic {} exists already: choose another name", topic.name),
            )),
        }
    }

    /// Deletes a registration, and queues a review so that idle partitions drop its cursor.
    pub async fn delete_subscription(&self, topic: &TopicName, name: &SubscriptionName) -> Result<()> {
        self.end_subscription(topic, name, None).await.map(drop)
    }

    /// Notes that one partition has been unsubscribed from. If it was the last, the subscription is deleted and
    /// the answer is true. Until then the others keep their backlogs.
    pub async fn leave_partition(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        index: u32,
    ) -> Result<bool> {
        let _turn = self.0.leaving.lock().await;
        self.end_subscription(topic, name, Some(index)).await
    }

    /// Undoes [`Catalog::leave_partition`]. True if there was that to undo.
    pub async fn rejoin_partition(
        &self,
        topic: TopicId,
        name: &SubscriptionName,
        index: u32,
    ) -> Result<bool> {
        let (metadata, key) = (&self.0.local.metadata, format!("{}{name}", prefix(topic)));
        for _ in 0..ATTEMPTS_MAX {
            let Some(mut stored) = metadata.get::<Registration>(&key).await? else { return Ok(false) };
            if !stored.value.left.remove(&index) {
                return Ok(false);
            }
            let txn = metadata.txn().when_at(&key, stored.revision).put(&key, &stored.value);
            if let Outcome::Committed(_) = txn.commit().await? {
                return Ok(true);
            }
        }
        Err(contended(&format_args!("subscription {name}")))
    }

    /// Ends a subscription on one partition, or with `None` on all. True if it is deleted.
    async fn end_subscription(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        partition: Option<u32>,
    ) -> Result<bool> {
        let (local, info) = (&self.0.local, self.describe_topic(topic).await?);
        let key = format!("{}{name}", prefix(info.id));
        let missing = || {
            Error::new(
                ErrorCode::NOT_FOUND,
                format!("topic {topic} has no subscription {name}: check the name"),
            )
        };
        // Each other partition can get in first once.
        for _ in 0..ATTEMPTS_MAX + info.partitions as usize {
            let mut stored = local.metadata.get::<Registration>(&key).await?.ok_or_else(missing)?;
            stored.value.left.extend(partition);
            let ends = partition.is_none() || stored.value.left.len() >= info.partitions as usize;
            let mut txn = local.metadata.txn().when_at(&key, stored.revision);
            if ends {
                txn = ChoreKind::Review(Scope::Topic(topic.clone())).queue(local.touch(txn).delete(&key));
                txn = stored.value.unindex(info.id, name.as_str(), txn);
                if stored.value.replicated && info.effective.regions.len() > 1 {
                    // Whatever the clock does, a deletion is not before what it deletes.
                    let at = self.0.env.clock.now().max(stored.value.created);
                    txn = self.lives(info.id, name).await?.end_below(
                        stored.value.life.saturating_add(1),
                        at,
                        txn,
                    );
                }
            } else {
                txn = txn.put(&key, &stored.value);
            }
            if let Outcome::Committed(_) = txn.commit().await? {
                return Ok(ends);
            }
        }
        Err(contended(&format_args!("subscription {name}")))
    }

    /// One page of a topic's subscriptions. An empty one is the end.
    pub async fn list_subscriptions(
        &self,
        topic: &TopicName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<SubscriptionName>> {
        let prefix = prefix(self.describe_topic(topic).await?.id);
        let after = after.map(SubscriptionName::as_str);
        let page = self.0.local.metadata.list_keys(&prefix, after, Metadata::PAGE_MAX).await?;
        page.items.iter().map(|(name, _)| name.parse()).collect()
    }

    /// One registration, from the store.
    pub async fn registration(
        &self,
        topic: TopicId,
        name: &SubscriptionName,
    ) -> Result<Option<Registration>> {
        Ok(self.0.local.metadata.get(&format!("{}{name}", prefix(topic))).await?.map(|stored| stored.value))
    }

    /// All of a topic's registrations, from the store.
    pub async fn registrations(&self, topic: TopicId) -> Result<BTreeMap<SubscriptionName, Registration>> {
        let stored = self.0.local.metadata.list_all(&prefix(topic)).await?;
        stored.into_iter().map(|(name, stored)| Ok((name.parse()?, stored.value))).collect()
    }

    /// The registration, and whether this call made it.
    pub(crate) async fn register(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        start: Position,
        replicated: bool,
        group: bool,
    ) -> Result<(Registration, bool)> {
        if matches!(start, Position::Id(_)) {
            return Err(Error::invalid("a subscription cannot start at a message id: create it, then seek"));
        }
        let key = format!("{}{name}", prefix(topic.id));
        for _ in 0..ATTEMPTS_MAX {
            if let Some(found) = self.registration(topic.id, name).await? {
                return Ok((found, false));
            }
            let deleted = || Scope::Topic(topic.name.clone()).not_found();
            let partitions = self.topic_by_id_fresh(topic.id).await?.ok_or_else(deleted)?.partitions;
            let (id, lives) = (self.0.env.rng.u64(), self.lives(topic.id, name).await?);
            let (life, created) = (lives.over, self.0.env.clock.now());
            let new = Registration {
                id,
                start: start.clone(),
                partitions,
                replicated,
                life,
                left: BTreeSet::new(),
                created,
                group: group.then(|| topic.name.namespace()),
            };
            let txn = self.0.local.touch(self.0.local.metadata.txn()).when(self.alive(topic.id));
            let txn = new.index(topic.id, name.as_str(), lives.end_below(life, created, txn));
            if let Outcome::Committed(_) = txn.when_absent(&key).put(&key, &new).commit().await? {
                return Ok((new, true));
            }
        }
        Err(contended(&format_args!("subscription {name}")))
    }
}
