//! The registrations of consumer groups and share groups, and the index from a group to its topics.
//!
//! A group is registered per topic, like a subscription and among the same names. Its key in the index is
//! written and deleted in the same transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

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

/// What has a name among a topic's subscriptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SubscriptionKind {
    /// One that consumers attach to, and that keeps what they have not acked.
    #[default]
    Subscription,
    /// One whose members commit offsets.
    ConsumerGroup,
    /// One whose members acknowledge messages one by one. Like a consumer group, it keeps none.
    ShareGroup,
}

impl SubscriptionKind {
    /// From the two flags that it is stored as.
    pub fn of(is_group: bool, is_share_group: bool) -> Self {
        match (is_group, is_share_group) {
            (_, true) => Self::ShareGroup,
            (true, false) => Self::ConsumerGroup,
            (false, false) => Self::Subscription,
        }
    }

    /// Whether it is a group of either kind.
    pub fn is_group(self) -> bool {
        self != Self::Subscription
    }
}

impl Display for SubscriptionKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Subscription => "subscription",
            Self::ConsumerGroup => "consumer group",
            Self::ShareGroup => "share group",
        })
    }
}

impl Registration {
    /// What it is of.
    pub fn kind(&self) -> SubscriptionKind {
        SubscriptionKind::of(self.group.is_some(), self.is_share_group)
    }

    /// Fails if the name is wanted for another kind.
    pub(crate) fn expect_kind(
        self,
        wanted: SubscriptionKind,
        topic: &TopicName,
        name: &SubscriptionName,
    ) -> Result<Self> {
        if self.kind() == wanted { Ok(self) } else { Err(name_taken(topic, name, self.kind(), wanted)) }
    }

    pub(crate) fn index(&self, topic: TopicId, name: &str, txn: Txn) -> Txn {
        let indexed = Indexed { is_share_group: self.is_share_group };
        self.index_key(topic, name).into_iter().fold(txn, |txn, key| txn.put(&key, &indexed))
    }

    pub(crate) fn unindex(&self, topic: TopicId, name: &str, txn: Txn) -> Txn {
        self.index_key(topic, name).into_iter().fold(txn, |txn, key| txn.delete(&key))
    }

    fn index_key(&self, topic: TopicId, name: &str) -> Option<String> {
        Some(format!("{}{name}{NAME_END}{topic}", prefix(self.group.as_ref()?)))
    }
}

/// The error for a name that one kind `has`, and that is `wanted` for another.
pub fn name_taken(
    topic: &TopicName,
    name: &SubscriptionName,
    has: SubscriptionKind,
    wanted: SubscriptionKind,
) -> Error {
    Error::new(ErrorCode::BUSY, format!("{name} is a {has} of topic {topic}: give the {wanted} another name"))
}

impl Catalog {
    /// A consumer group's registration on a topic, which is made if there is none.
    pub async fn ensure_group(&self, topic: &Topic, name: &SubscriptionName) -> Result<Registration> {
        self.register_group(topic, name, SubscriptionKind::ConsumerGroup).await
    }

    /// Likewise a share group's. A new one starts where the group's configs say.
    pub async fn ensure_share_group(&self, topic: &Topic, name: &SubscriptionName) -> Result<Registration> {
        self.register_group(topic, name, SubscriptionKind::ShareGroup).await
    }

    /// A name is of one kind of group in all of its namespace.
    async fn register_group(
        &self,
        topic: &Topic,
        name: &SubscriptionName,
        kind: SubscriptionKind,
    ) -> Result<Registration> {
        if let Some(found) = self.registration(topic.id, name).await? {
            return found.expect_kind(kind, &topic.name, name);
        }
        let registered = self.registered_group(&topic.name.namespace(), name).await?;
        if let Some((other, has)) = registered.iter().find(|(_, has)| *has != kind) {
            return Err(name_taken(&other.name, name, *has, kind));
        }
        let mut start = Position::Earliest;
        if kind == SubscriptionKind::ShareGroup {
            // A cache that lacked a config set a moment ago, through another broker, would skip messages for good.
            let configs = self.group_configs_fresh(&topic.name.namespace(), name).await?;
            start = configs.share_start(self.0.env.clock.now());
        }
        let (found, _) = self.register(topic, name, start, true, Holder::Group(kind)).await?;
        found.expect_kind(kind, &topic.name, name)
    }

    /// The topics on which a group is registered.
    pub async fn group_topics(
        &self,
        namespace: &NamespaceName,
        name: &SubscriptionName,
    ) -> Result<Vec<Topic>> {
        Ok(self.registered_group(namespace, name).await?.into_iter().map(|(topic, _)| topic).collect())
    }

    /// The same, each with the kind of group that it is there. Those differ only if two regions began it at once.
    pub async fn registered_group(
        &self,
        namespace: &NamespaceName,
        name: &SubscriptionName,
    ) -> Result<Vec<(Topic, SubscriptionKind)>> {
        let mut topics = Vec::new();
        for (id, indexed) in self.index_under(&format!("{}{name}{NAME_END}", prefix(namespace))).await? {
            let kind = SubscriptionKind::of(true, indexed.value.is_share_group);
            topics.extend(self.indexed_topic(namespace, &id).await?.map(|topic| (topic, kind)));
        }
        Ok(topics)
    }

    /// The groups that are registered on some topic of a namespace.
    pub async fn groups(&self, namespace: &NamespaceName) -> Result<BTreeSet<SubscriptionName>> {
        Ok(self.group_kinds(namespace).await?.into_keys().collect())
    }

    /// The same, each with its kind.
    pub async fn group_kinds(
        &self,
        namespace: &NamespaceName,
    ) -> Result<BTreeMap<SubscriptionName, SubscriptionKind>> {
        let mut groups = BTreeMap::new();
        for (key, indexed) in self.index_under(&prefix(namespace)).await? {
            if let Some((name, id)) = key.split_once(NAME_END)
                && self.indexed_topic(namespace, id).await?.is_some()
            {
                groups.insert(name.parse()?, SubscriptionKind::of(true, indexed.value.is_share_group));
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
