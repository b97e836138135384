//! Kafka's consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::rpc::context;
use serde::Serialize;

use super::catalog::call;
use super::{Admin, GroupDetails, GroupSummary, SubscriptionInfo};
use crate::cluster::Repeat;
use crate::{ErrorCode, NamespaceName, Result, SubscriptionName, SubscriptionType, TopicName};

/// A consumer group in one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupReport {
    /// Its state and its members.
    #[serde(flatten)]
    pub details: GroupDetails,
    /// The sum of its partitions' lags.
    pub lag: u64,
    /// Each partition in which it has a position, or which a member holds, in order.
    pub partitions: Vec<GroupPosition>,
}

/// A consumer group in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupPosition {
    /// The partition's topic.
    pub topic: TopicName,
    /// Its number.
    pub partition: u32,
    /// Where the group goes on, if it has committed here.
    pub offset: Option<u64>,
    /// The offset after the last message.
    pub end_offset: u64,
    /// How far those are apart.
    pub lag: Option<u64>,
    /// Whether the group has run in two regions at once, and keeps a position in each.
    pub split: bool,
    /// The id of the member that holds it. There is none in a share group, whose members read it together.
    pub member: Option<String>,
}

/// Consumer groups. In each of its topics a group is also a subscription, by which it is reset.
impl Admin {
    /// Lists a namespace's groups.
    pub async fn list_groups(&self, namespace: &str) -> Result<Vec<GroupSummary>> {
        let (namespace, mut groups) = (namespace.parse::<NamespaceName>()?, Vec::<GroupSummary>::new());
        loop {
            let after = groups.last().map(|last| last.name.clone());
            let page = self.at_home(&namespace, None, call!(list_groups(namespace, after))).await?.0;
            if page.is_empty() {
                return Ok(groups);
            }
            groups.extend(page);
        }
    }

    /// A group's members and topics. It loads none of those topics.
    pub async fn group_details(&self, namespace: &str, group: &str) -> Result<GroupDetails> {
        let (namespace, name) = (namespace.parse::<NamespaceName>()?, group.parse::<SubscriptionName>()?);
        Ok(self.at_home(&namespace, None, call!(describe_group(namespace, name))).await?.0)
    }

    /// Describes a group, with its position and its lag in each partition.
    pub async fn describe_group(&self, namespace: &str, group: &str) -> Result<GroupReport> {
        let details = self.group_details(namespace, group).await?;
        let mut holders = BTreeMap::new();
        for member in &details.members {
            for (topic, indexes) in &member.assignment {
                holders.extend(indexes.iter().map(|index| ((topic, *index), &member.id)));
            }
        }
        let is_own = |info: &&SubscriptionInfo| {
            info.name == details.name && info.kind == Some(SubscriptionType::Group)
        };
        let mut partitions = Vec::new();
        for topic in BTreeSet::from_iter(holders.keys().map(|(topic, _)| *topic).chain(&details.topics)) {
            let described = match self.describe_topic(topic.as_str()).await {
                // A member holds a deleted topic's partitions until it has heard of that.
                Err(error) if error.code() == ErrorCode::NOT_FOUND => continue,
                described => described?,
            };
            for partition in described.partitions {
                let own = partition.subscriptions.iter().find(is_own);
                let member = holders.get(&(topic, partition.index)).map(|id| id.to_string());
                if own.is_some() || member.is_some() {
                    partitions.push(GroupPosition {
                        topic: topic.clone(),
                        partition: partition.index,
                        offset: own.map(|own| own.floor),
                        end_offset: partition.end_offset,
                        lag: own.map(|own| own.backlog),
                        split: own.is_some_and(|own| own.split),
                        member: member.filter(|_| details.protocol != "share"),
                    });
                }
            }
        }
        let lag = partitions.iter().filter_map(|partition| partition.lag).sum();
        Ok(GroupReport { details, lag, partitions })
    }

    /// Deletes the commits of a group that has no members, in every region.
    pub async fn delete_group(&self, namespace: &str, group: &str) -> Result<()> {
        let (namespace, name) = (namespace.parse::<NamespaceName>()?, group.parse::<SubscriptionName>()?);
        self.at_home(&namespace, Some(Repeat::Unsafe), call!(delete_group(namespace, name))).await
    }
}
