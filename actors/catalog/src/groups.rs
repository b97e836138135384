//! Consumer groups' registrations, and the index from a group to the topics in which it has committed.
//!
//! A group is registered per topic, like a subscription and among the same names. Its key in the index is
//! written and deleted in the same transactions.

use std::collections::BTreeSet;

use geminga_metadata::{Txn, contended};
use geminga_protocol::messaging::Position;
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, SubscriptionName, TopicId, TopicName};

use crate::format::Indexed;
use crate::subscriptions::Holder;
use crate::{Catalog, Registration, Topic, subscriptions};

/// Ends a group's name in a key. A name may hold a slash, but no control character.
const NAME_END: char = '\t';

fn prefix(namespace: &NamespaceName) -> String {
    format!("groups/{namespace}/")
}

impl Registration {
    /// Fails if the name is a subscription's and is wanted for a group, or the other way round.
    pub(crate) fn expect_group(
        self,
        group: bool,
        topic: &TopicName,
        name: &SubscriptionName,
    ) -> Result<Self> {
        if self.group.is_some() == group { Ok(self) } else { Err(name_taken(topic, name, !group)) }
    }

    pub(crate) fn index(&self, topic: TopicId, name: &str, txn: Txn) -> Txn {
        self.index_key(topic, name).into_iter().fold(txn, |txn, key| txn.put(&key, &Indexed {}))
    }

    pub(crate) fn unindex(&self, topic: TopicId, name: &str, txn: Txn) -> Txn {
        self.index_key(topic, name).into_iter().fold(txn, |txn, key| txn.delete(&key))
    }

    fn index_key(&self, topic: TopicId, name: &str) -> Option<String> {
        Some(format!("{}{name}{NAME_END}{topic}", prefix(self.group.as_ref()?)))
    }
}

/// The error for a name that a group has, or else a subscription, and that is wanted for the other.
pub fn name_taken(topic: &TopicName, name: &SubscriptionName, by_group: bool) -> Error {
    let (has, wanted) =
        if by_group { ("consumer group", "subscription") } else { ("subscription", "consumer group") };
    Error::new(ErrorCode::BUSY, format!("{name} is a {has} of topic {topic}: give the {wanted} another name"))
}

impl Catalog {
    /// A group's registration on a topic, which is made if there is none.
    pub async fn ensure_group(&self, topic: &Topic, name: &SubscriptionName) -> Result<Registration> {
        let (found, _) = self.register(topic, name, Position::Earliest, true, Holder::Group).await?;
        found.expect_group(true, &topic.name, name)
    }

    /// The topics on which a group is registered.
    pub async fn group_topics(
        &self,
        namespace: &NamespaceName,
        name: &SubscriptionName,
    ) -> Result<Vec<Topic>> {
        let mut topics = Vec::new();
        for (id, _) in self.index_under(&format!("{}{name}{NAME_END}", prefix(namespace))).await? {
            topics.extend(self.indexed_topic(namespace, &id).await?);
        }
        Ok(topics)
    }

    /// The groups that are registered on some topic of a namespace.
    pub async fn groups(&self, namespace: &NamespaceName) -> Result<BTreeSet<SubscriptionName>> {
        let mut groups = BTreeSet::new();
        for (key, _) in self.index_under(&prefix(namespace)).await? {
            if let Some((name, id)) = key.split_once(NAME_END)
                && self.indexed_topic(namespace, id).await?.is_some()
            {
                groups.insert(name.parse()?);
            }
        }
        Ok(groups)
    }

    async fn index_under(&self, prefix: &str) -> Result<Vec<(String, geminga_metadata::Versioned<Indexed>)>> {
        Ok(self.0.local.metadata.list_all(prefix).await?)
    }

    /// A topic that is deleted, or restored into another namespace, stays in the index until its chore is done.
    async fn indexed_topic(&self, namespace: &NamespaceName, id: &str) -> Result<Option<Topic>> {
        let Ok(id) = u64::from_str_radix(id, 16) else { return Ok(None) };
        Ok(self.topic_by_id(TopicId(id)).await?.filter(|topic| topic.name.namespace() == *namespace))
    }

    /// Indexes a topic's groups under the namespace that it is in now.
    pub(crate) async fn move_groups(&self, id: TopicId) -> Result<()> {
        let Some(topic) = self.topic_by_id_fresh(id).await? else { return Ok(()) };
        let (metadata, prefix) = (&self.0.local.metadata, subscriptions::prefix(id));
        let namespace = topic.name.namespace();
        for (name, stored) in metadata.list_all::<Registration>(&prefix).await? {
            if stored.value.group.as_ref().is_none_or(|indexed| *indexed == namespace) {
                continue;
            }
            let key = format!("{prefix}{name}");
            let moved = Registration { group: Some(namespace.clone()), ..stored.value.clone() };
            let txn = metadata.txn().when_at(&key, stored.revision).put(&key, &moved);
            let txn = moved.index(id, &name, stored.value.unindex(id, &name, txn));
            txn.commit().await?.committed().ok_or_else(|| contended(format_args!("group {name}")))?;
        }
        Ok(())
    }
}
