//! What a consumer group stores, and what its coordinator reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{SubscriptionName, TopicName};

/// A group's place in one partition, as its consumer gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset to read. It need not be one that the partition has.
    pub offset: i64,
    /// The consumer's own note.
    pub metadata: String,
}

/// A consumer group in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct GroupSummary {
    /// Its name.
    pub name: SubscriptionName,
    /// The protocol that its members use, or last used: `classic` or `consumer`.
    pub protocol: String,
    /// Kafka's word for its state, such as `Stable` or `Empty`.
    pub state: String,
    /// How many members it has in this region.
    pub members: u64,
}

/// A consumer group as its coordinator knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct GroupDetails {
    /// Its name.
    pub name: SubscriptionName,
    /// See [`GroupSummary::protocol`].
    pub protocol: String,
    /// See [`GroupSummary::state`].
    pub state: String,
    /// What shares its partitions out, while it has members.
    pub assignor: Option<String>,
    /// The broker that keeps its members.
    pub coordinator: String,
    /// The topics in which it has started or committed.
    pub topics: Vec<TopicName>,
    /// Its members in this region.
    pub members: Vec<GroupMember>,
}

/// A member of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct GroupMember {
    /// Its id in the group.
    pub id: String,
    /// A static member's `group.instance.id`.
    pub instance: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// The partitions that it holds.
    pub assignment: BTreeMap<TopicName, Vec<u32>>,
}
