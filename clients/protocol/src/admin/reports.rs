//! What the admin service reports. A field added later needs `#[serde(default)]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::messaging::{AccessMode, SubscriptionType};
use crate::policy::{EffectivePolicies, Policies};
use crate::{ClientName, NamespaceName, Offset, Region, SubscriptionName, TenantName, Timestamp};
use crate::{TopicId, TopicName};

/// One region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct ClusterStatus {
    /// Its name.
    pub region: Region,
    /// Every region of the instance, this one included.
    pub regions: Vec<Region>,
    /// The version of the broker that answered.
    pub version: String,
    /// The live brokers.
    pub brokers: Vec<BrokerInfo>,
    /// Every storage node that is registered, live or not.
    pub storage_nodes: Vec<StorageNodeInfo>,
    /// How many ledgers there are.
    pub ledgers: u64,
    /// How many of them have fewer good copies than they should.
    pub under_replicated_ledgers: u64,
    /// The first 100 of those.
    pub under_replicated: Vec<ReplicaInfo>,
    /// How many ledgers have fewer replicas than their topics ask for, since the region has too few storage nodes.
    #[serde(default)]
    pub reduced_ledgers: u64,
    /// The format level that is active in the region.
    #[serde(default = "first_level")]
    pub format_level: u32,
    /// The highest format level that all the nodes of each region read, as the global store last said.
    #[serde(default)]
    pub region_format_levels: BTreeMap<Region, u32>,
}

/// That of a server which knows no levels.
fn first_level() -> u32 {
    1
}

/// What an upgrade did to the active format level. The two are equal if there was nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LevelChange {
    /// The level that was active.
    pub before: u32,
    /// The level that is active now.
    pub active: u32,
}

/// A live broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct BrokerInfo {
    /// Where clients reach it, which is also its name.
    pub address: String,
    /// How many partitions it has loaded.
    pub partitions: u64,
    /// The highest format level that it reads.
    #[serde(default = "first_level")]
    pub format_level: u32,
}

/// A storage node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct StorageNodeInfo {
    /// Its identity, which is tied to its data directory.
    pub id: String,
    /// Where brokers reach it.
    pub address: String,
    /// Its rack or zone.
    pub zone: Option<String>,
    /// What it is doing.
    pub state: StorageNodeState,
    /// How many ledgers have a copy on it.
    pub ledgers: u64,
    /// The highest format level that it reads.
    #[serde(default = "first_level")]
    pub format_level: u32,
}

/// What a storage node is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StorageNodeState {
    /// Serving reads and writes.
    Up,
    /// Out of space: it serves reads, acks and deletes, and takes no new messages.
    Full,
    /// A sync failed: it serves reads only, until it is restarted.
    Failed,
    /// Not answering.
    Down,
    /// Being decommissioned: its ledgers are being copied elsewhere.
    Leaving,
    /// Decommissioned: no ledger needs it, so it can be turned off.
    Left,
    /// An operator has said that it is lost for good. If it returns, it is given nothing and keeps what it has.
    GivenUp,
    /// A state that a later server has and this build does not know.
    #[serde(other)]
    Unknown,
}

/// Where a ledger's copies are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct ReplicaInfo {
    /// The ledger's id.
    pub ledger: u64,
    /// What the ledger belongs to.
    pub label: String,
    /// How many copies it should have.
    pub replicas: u8,
    /// How many its topic asks for, if that is more than the region has storage nodes.
    #[serde(default)]
    pub wanted_replicas: Option<u8>,
    /// The fewest good copies that any of its entries has.
    pub copies: u8,
    /// How many copies commit an entry.
    pub ack_quorum: u8,
    /// The live storage nodes that hold what they should.
    pub in_sync: Vec<String>,
    /// The storage nodes that should hold a copy and are down, behind or damaged.
    pub out_of_sync: Vec<String>,
    /// Whether any entry has fewer good copies than `replicas`.
    pub under_replicated: bool,
    /// Whether some of its entries were written off with a storage node that was given up.
    #[serde(default)]
    pub has_losses: bool,
}

/// A tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TenantInfo {
    /// Its name.
    pub name: TenantName,
    /// The regions that it may use. `None` allows all.
    pub allowed_regions: Option<Vec<Region>>,
    /// The policies set on it.
    pub policies: Policies,
}

/// A namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct NamespaceInfo {
    /// Its name.
    pub name: NamespaceName,
    /// The policies set on it.
    pub policies: Policies,
    /// What its topics inherit.
    pub effective: EffectivePolicies,
    /// Its home, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<super::HomeStatus>,
}

/// A topic's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TopicInfo {
    /// Its name.
    pub name: TopicName,
    /// Its present life.
    pub id: TopicId,
    /// How many partitions it has.
    pub partitions: u32,
    /// Whether it was created with a partition count.
    pub partitioned: bool,
    /// The policies set on it.
    pub policies: Policies,
    /// The policies in force.
    pub effective: EffectivePolicies,
}

/// A partition in one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct PartitionInfo {
    /// Its number.
    pub index: u32,
    /// The broker that serves it.
    pub owner: String,
    /// The oldest offset that is kept.
    pub start_offset: Offset,
    /// The offset after the last committed message.
    pub end_offset: Offset,
    /// While a transaction is open: the offset at which consumers stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_offset: Option<Offset>,
    /// The size of its entries.
    pub bytes: u64,
    /// The offset up to which there is a compacted view.
    pub compacted_to: Option<Offset>,
    /// Whether it is being compacted.
    #[serde(default)]
    pub compacting: bool,
    /// Its newest 1,000 data ledgers, oldest first.
    pub ledgers: Vec<LedgerInfo>,
    /// The ledger that holds its cursors and marks.
    pub state_ledger: Option<ReplicaInfo>,
    /// The attached producers.
    pub producers: Vec<ProducerInfo>,
    /// Its subscriptions.
    pub subscriptions: Vec<SubscriptionInfo>,
}

/// One ledger of a partition's chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LedgerInfo {
    /// Its first offset.
    pub start_offset: Offset,
    /// The offset after its last committed message.
    pub end_offset: Offset,
    /// The size of its entries.
    pub bytes: u64,
    /// Whether it is being written.
    pub open: bool,
    /// Where it is stored.
    pub copies: ReplicaInfo,
}

/// An attached producer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct ProducerInfo {
    /// Its name.
    pub name: ClientName,
    /// Who else it lets publish.
    pub access: AccessMode,
    /// Whether it is waiting for exclusive access.
    pub waiting: bool,
    /// Its highest committed sequence.
    pub last_sequence: Option<u64>,
}

/// A subscription in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct SubscriptionInfo {
    /// Its name.
    pub name: SubscriptionName,
    /// The type of its consumers, if any is attached.
    pub kind: Option<SubscriptionType>,
    /// The first unacked offset.
    pub floor: Offset,
    /// How many messages and chunks are unacked.
    pub backlog: u64,
    /// When the oldest of them was stored.
    pub oldest_unacked: Option<Timestamp>,
    /// How many of them are not due yet.
    pub delayed: u64,
    /// Chunks of messages that never became whole, dropped since the partition was loaded.
    pub dropped_chunks: u64,
    /// Whether it is a consumer group that has run in two regions at once, and so keeps a position in each.
    #[serde(default)]
    pub split: bool,
    /// The attached consumers.
    pub consumers: Vec<ConsumerInfo>,
}

/// A consumer attached to one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct ConsumerInfo {
    /// Its name.
    pub name: ClientName,
    /// False while it stands by on a Failover subscription.
    pub active: bool,
    /// The messages that it holds.
    pub unacked: u64,
    /// The messages that it has room for.
    pub credit: i64,
    /// Key slots that have moved to another consumer and wait for this one's acks.
    pub blocking_key_slots: u64,
}
