//! The records of tenants, namespaces and topics.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::Record;
use geminga_protocol::access::Grants;
use geminga_protocol::policy::Policies;
use geminga_protocol::schema::{SchemaKind, SchemaVersion};
use geminga_protocol::{Region, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use super::Incarnation;
use crate::Scope;

/// What is set on a tenant, a namespace or a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    /// The policies set at this level.
    pub policies: Policies,
    /// Whether a request set this level's `ack_quorum` for its present replicas, so that it may be below a majority.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quorum_is_chosen: bool,
    /// For a tenant, the regions that it may use. `None` allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_regions: Option<Vec<Region>>,
    /// For a tenant or a namespace, the rights of roles.
    #[serde(skip_serializing_if = "Grants::is_empty")]
    pub grants: Grants,
    /// For a namespace, the configs that are set on each of its groups.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group_configs: BTreeMap<String, BTreeMap<String, String>>,
    /// For a topic, its identity and partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<Shape>,
    /// For a topic with no partition count, whether it has had consumers that never look for more partitions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unpartitioned_consumers: bool,
    /// For a topic, the versions of its schema.
    #[serde(skip_serializing_if = "History::is_empty")]
    pub schemas: History,
    /// Whether the global store has accepted it. Otherwise only this region knows it.
    pub shared: bool,
    /// Whether a recovery made it up, for one that the instance has. The instance's then replaces it, with no merge.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stand_in: bool,
    /// How its settings came to be.
    #[serde(skip_serializing_if = "Ancestry::is_empty")]
    pub ancestry: Ancestry,
    /// For a topic that was restored from the trash, the incarnations whose data it has, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored_from: Vec<Incarnation>,
    /// For a topic that a mirror made, the id of the outside Kafka's topic that it copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrored_from: Option<String>,
}

impl Record for Definition {
    const KIND: &'static str = "configuration";
}

/// A topic's identity and partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// What the region keeps the topic's data under. It never changes.
    pub id: TopicId,
    /// What the instance knows this incarnation of the topic by. It differs from `id` only in a region whose own
    /// topic was merged into one of the same name.
    pub incarnation: TopicId,
    /// How many partitions it has.
    pub partitions: u32,
    /// Whether it was given a partition count.
    pub partitioned: bool,
}

/// The latest edits of a definition's settings, by which two copies of it tell which is the newer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ancestry {
    /// For a tenant or a namespace, a random number that is new each time that the name is created. It is 0
    /// for the built-in ones, and for those that version 0.1 made.
    pub incarnation: u64,
    /// The id of the first edit. There are several once unrelated copies were merged.
    pub(crate) roots: BTreeSet<u64>,
    /// The highest number among the edits that are no longer listed.
    pub(crate) forgotten: u64,
    /// Oldest first.
    pub(crate) edits: Vec<Edit>,
}

/// One change of a definition's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edit {
    /// Above that of every edit that it follows.
    pub number: u64,
    /// Random, since a store that is restored gives the same numbers out again.
    pub id: u64,
    /// Of the settings after it, as version 0.1 sees them.
    pub digest: u32,
    /// The names of the settings that it changed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub changed: BTreeSet<String>,
    /// Whether a merge made it, and no operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merged: bool,
}

/// A topic's schema versions. It only grows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Of each version, from 0.
    pub(crate) fingerprints: Vec<u64>,
    /// The versions below this are deleted.
    pub(crate) deleted: SchemaVersion,
}

/// Exists while a topic id is alive, and is written again whenever the topic changes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Named(#[serde(deserialize_with = "TopicName::deserialize_stored")] pub(crate) TopicName);

impl Record for Named {
    const KIND: &'static str = "topic id";
}

/// A namespace's internal topic.
#[derive(Serialize, Deserialize)]
pub(crate) struct InternalTopic {
    pub id: TopicId,
}

impl Record for InternalTopic {
    const KIND: &'static str = "internal topic";
}

/// One version of a topic's schema. It never changes.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSchema {
    pub kind: SchemaKind,
    pub base64: String,
    pub properties: BTreeMap<String, String>,
    pub created: Timestamp,
}

impl Record for StoredSchema {
    const KIND: &'static str = "schema";
}

/// What a chore asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChoreKind {
    /// Remove this topic's ledgers and cursors.
    TopicDeleted {
        /// The id that it had.
        id: TopicId,
    },
    /// Wake the idle partitions of this scope's topics: what they keep or ship may have changed.
    Review(Scope),
}

impl Record for ChoreKind {
    const KIND: &'static str = "chore";
}
