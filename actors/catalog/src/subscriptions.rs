//! Which durable subscriptions a topic has in this region. Their cursors are in the partitions.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{Metadata, retry_conflicts, retry_conflicts_among};
use geminga_protocol::messaging::Position;
use geminga_protocol::{Error, ErrorCode, Result, SubscriptionName, TopicId, TopicName};

use crate::{Catalog, ChoreKind, Registration, Scope, SubscriptionKind, Topic};

pub(crate) const SUBSCRIPTIONS: &str = "subscriptions/";
/// The end of the run of partitions that are still to be added.
const NO_END: u32 = u32::MAX;

impl Registration {
    /// Whether it was made for another region's acks, which then say where it starts.
    pub fn is_imported(&self) -> bool {
        self.partitions == 0
    }

    /// Whether a partition has it.
    pub fn covers(&self, partition: u32) -> bool {
        self.only.as_ref().is_none_or(|runs| runs.iter().any(|run| run.contains(&partition)))
    }

    /// Where it starts in a partition that has no cursor of it yet.
    pub fn start_in(&self, partition: u32) -> &Position {
        let usual = if partition < self.partitions { &self.start } else { &Position::Earliest };
        self.other_starts.get(&partition).unwrap_or(usual)
    }

    /// The partitions that have it, in a topic of `count`.
    pub(crate) fn covered(&self, count: u32) -> BTreeSet<u32> {
        match &self.only {
            Some(runs) => runs
                .iter()
                .flat_map(|run| run.start..if run.end == NO_END { count } else { run.end })
                .collect(),
            None => (0..count).collect(),
        }
    }

    /// Puts it on these partitions. Once that is all of a topic's `count`, it is the whole topic's.
    ///
    /// A replicated one is also on those that are added later, so it ends only when each has been left.
    pub(crate) fn cover(&mut self, partitions: &BTreeSet<u32>, count: u32) {
        let ascending = Vec::from_iter(partitions.iter().copied());
        let runs = ascending.chunk_by(|left, right| left + 1 == *right);
        let is_whole = partitions.range(..count).count() == count as usize;
        let later = self.replicated.then(|| ascending.last().map_or(0, |last| last + 1).max(count)..NO_END);
        self.only =
            (!is_whole).then(|| runs.map(|run| run[0]..run[0] + run.len() as u32).chain(later).collect());
    }
}

/// Whose a new registration is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Topic,
    Partition(u32),
    Group(SubscriptionKind),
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
        let (found, _) = self.register(topic, name, start, replicated, Holder::Topic).await?;
        found.expect_kind(SubscriptionKind::Subscription, &topic.name, name)
    }

    /// Registers a subscription that does not exist yet, on a topic that does or that policy lets it create.
    pub async fn create_subscription(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        start: Position,
        replicated: bool,
    ) -> Result<Registration> {
        self.check_is_home(&topic.namespace()).await?;
        let topic = match self.topic_fresh(topic).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => self.topic_or_create(topic).await?,
            found => found?,
        };
        match self.register(&topic, name, start, replicated, Holder::Topic).await? {
            (registration, true) => Ok(registration),
            (found, false) if found.group.is_some() => {
                Err(crate::name_taken(&topic.name, name, found.kind(), SubscriptionKind::Subscription))
            }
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

    /// Takes a subscription off one partition. If that was its last, it is deleted and the answer is true.
    pub async fn leave_partition(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        index: u32,
    ) -> Result<bool> {
        let _turn = self.0.joins.turn.lock().await;
        self.end_subscription(topic, name, Some(index)).await
    }

    /// Ends a subscription on one partition, or with `None` on all. True if it is deleted.
    async fn end_subscription(
        &self,
        topic: &TopicName,
        name: &SubscriptionName,
        partition: Option<u32>,
    ) -> Result<bool> {
        self.check_is_home(&topic.namespace()).await?;
        let (local, info) = (&self.0.local, self.describe_topic(topic).await?);
        let key = format!("{}{name}", prefix(info.id));
        let missing = || {
            Error::new(
                ErrorCode::NOT_FOUND,
                format!("topic {topic} has no subscription {name}: check the name"),
            )
        };
        // Each other partition can get in first once.
        retry_conflicts_among(info.partitions as usize, format!("subscription {name}"), || async {
            let mut stored = local.metadata.get::<Registration>(&key).await?.ok_or_else(missing)?;
            let mut remaining = stored.value.covered(info.partitions);
            remaining.retain(|index| partition.is_some_and(|left| left != *index));
            let ends = remaining.is_empty();
            let mut txn = local.metadata.txn().when_at(&key, stored.revision);
            if ends {
                txn = ChoreKind::Review(Scope::Topic(topic.clone())).queue(local.touch(txn).delete(&key));
                txn = stored.value.unindex(info.id, name.as_str(), txn);
                let is_local = stored.value.group.is_some() && info.effective.keeps_group_local(name);
                if stored.value.replicated && !is_local && info.effective.regions.len() > 1 {
                    // Whatever the clock does, a deletion is not before what it deletes.
                    let at = self.0.env.clock.now().max(stored.value.created);
                    txn = self.deletion_count(info.id, name).await?.raise_to(
                        stored.value.deletions.saturating_add(1),
                        at,
                        txn,
                    );
                }
            } else {
                stored.value.cover(&remaining, info.partitions);
                stored.value.other_starts.retain(|index, _| remaining.contains(index));
                txn = txn.put(&key, &stored.value);
            }
            Ok(txn.commit().await?.committed().map(|_| ends))
        })
        .await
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
        holder: Holder,
    ) -> Result<(Registration, bool)> {
        if matches!(start, Position::Id(_)) {
            return Err(Error::invalid("a subscription cannot start at a message id: create it, then seek"));
        }
        let key = format!("{}{name}", prefix(topic.id));
        retry_conflicts(format!("subscription {name}"), || async {
            if let Some(found) = self.registration(topic.id, name).await? {
                return Ok(Some((found, false)));
            }
            let deleted = || Scope::Topic(topic.name.clone()).not_found();
            let partitions = self.topic_by_id_fresh(topic.id).await?.ok_or_else(deleted)?.partitions;
            let (id, count) = (self.0.env.rng.u64(), self.deletion_count(topic.id, name).await?);
            let (deletions, created) = (count.deletions, self.0.env.clock.now());
            let mut new = Registration {
                id,
                start: start.clone(),
                partitions,
                replicated,
                deletions,
                only: None,
                other_starts: BTreeMap::new(),
                created,
                group: matches!(holder, Holder::Group(_)).then(|| topic.name.namespace()),
                copied: None,
                is_share_group: holder == Holder::Group(SubscriptionKind::ShareGroup),
            };
            if let Holder::Partition(index) = holder {
                new.cover(&[index].into(), partitions);
            }
            let txn = self.0.local.touch(self.0.local.metadata.txn()).when(self.alive(topic.id));
            let txn = new.index(topic.id, name.as_str(), count.raise_to(deletions, created, txn));
            Ok(txn.when_absent(&key).put(&key, &new).commit().await?.committed().map(|_| (new, true)))
        })
        .await
    }
}
