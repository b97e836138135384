//! Policies: set on a tenant, a namespace or a topic, where the nearest one that is set applies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schema::Compatibility;
use crate::{Error, Region, Result, SubscriptionName};

/// A bound that can be lifted. In JSON, a number or `"unlimited"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// No bound.
    Unlimited,
    /// This much.
    #[serde(untagged)]
    Max(u64),
}

impl Limit {
    /// The bound, if there is one.
    pub fn get(self) -> Option<u64> {
        match self {
            Self::Unlimited => None,
            Self::Max(max) => Some(max),
        }
    }
}

/// What happens when a backlog is over its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BacklogAction {
    /// Publishes are refused until consumers catch up.
    Refuse,
    /// The oldest unacked messages are skipped.
    DropOldest,
}

/// What happens when a partition keeps its whole quota for a region that is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum UnshippedAction {
    /// Everything is kept, and publishes are refused until the region catches up.
    Hold,
    /// The oldest messages are removed, and recorded as a gap.
    Drop,
}

macro_rules! policies {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        /// The policies set at one level. `None` inherits.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Policies {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
        }

        /// The policies in force on a topic. The default is what applies when nothing is set.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct EffectivePolicies {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for EffectivePolicies {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl EffectivePolicies {
            /// Overrides these with what a nearer level sets.
            #[must_use]
            #[doc(hidden)]
            pub fn with(mut self, nearer: &Policies) -> Self {
                let mut kafka_configs = std::mem::take(&mut self.kafka_configs);
                kafka_configs.extend(nearer.kafka_configs.clone().unwrap_or_default());
                let replaced = Self { $($name: nearer.$name.clone().unwrap_or(self.$name),)* };
                Self { kafka_configs, ..replaced }
            }
        }

        impl Policies {
            /// The name of every policy, as in JSON and in [`PolicyChange::unset`].
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Applies a change, or none of it if it names a policy that does not exist.
            #[doc(hidden)]
            pub fn apply(&mut self, change: &PolicyChange) -> Result<()> {
                let unset = |name| change.unset.iter().any(|unset| unset == name);
                if let Some(name) = change.unset.iter().find(|name| !Self::NAMES.contains(&name.as_str()) && !name.starts_with(KAFKA_CONFIG)) {
                    let names = Self::NAMES.join(", ");
                    return Err(Error::invalid(format!("{name:?} is not a policy: use one of {names}")));
                }
                let mut configs = self.kafka_configs.take().filter(|_| !unset("kafka_configs")).unwrap_or_default();
                for name in change.unset.iter().filter_map(|name| name.strip_prefix(KAFKA_CONFIG)) {
                    configs.remove(name);
                }
                configs.extend(change.set.kafka_configs.clone().unwrap_or_default());
                $(
                    let kept = self.$name.take().filter(|_| !unset(stringify!($name)));
                    self.$name = change.set.$name.clone().or(kept);
                )*
                self.kafka_configs = Some(configs).filter(|configs| !configs.is_empty());
                Ok(())
            }
        }
    };
}

/// In [`PolicyChange::unset`], this and a name stand for one of `kafka_configs`.
pub const KAFKA_CONFIG: &str = "kafka_configs.";

const HOUR_MS: u64 = 3_600_000;

policies! {
    /// The regions that hold the topic. With fewer than two, nothing is replicated.
    regions: Vec<Region> = Vec::new(),
    /// Those of them whose messages are replicated, for replication one way. Empty means all.
    source_regions: Vec<Region> = Vec::new(),
    /// How many bytes a partition keeps past its retention because another region lacks them.
    unshipped_bytes: Limit = Limit::Unlimited,
    /// What happens beyond `unshipped_bytes`.
    unshipped_action: UnshippedAction = UnshippedAction::Hold,
    /// The consumer groups whose commits stay in their region. A name that ends in `*` stands for all that begin so.
    local_groups: Vec<SubscriptionName> = Vec::new(),
    /// How long a consumer group keeps its commits while it has no members and makes no commit, in any region.
    group_retention_ms: Limit = Limit::Max(7 * 24 * HOUR_MS),
    /// How many storage nodes hold each entry. A single-node region defaults to 1.
    replicas: u8 = 3,
    /// How many of them must sync an entry to commit it. Unless it was set for these replicas, it is at least a
    /// majority of them.
    ack_quorum: u8 = 2,
    /// A floor under `ack_quorum`, which Kafka calls `min.insync.replicas`. 0 is none.
    min_ack_quorum: u8 = 0,
    /// How long messages that no subscription needs are kept. 0 makes the topic a queue.
    retention_ms: Limit = Limit::Max(7 * 24 * HOUR_MS),
    /// How many bytes a partition keeps, beyond which messages that no subscription needs are removed.
    retention_bytes: Limit = Limit::Unlimited,
    /// How long a deleted topic can be restored. 0 erases it at once.
    trash_ms: Limit = Limit::Max(24 * HOUR_MS),
    /// A ledger is sealed at this size. Data is removed a whole ledger at a time.
    ledger_bytes: u64 = 256 << 20,
    /// A ledger is sealed at this age.
    ledger_age_ms: u64 = 4 * HOUR_MS,
    /// Subscriptions skip a message that is still unacked at this age.
    ttl_ms: Limit = Limit::Unlimited,
    /// The most bytes that a subscription may be behind in one partition.
    backlog_bytes: Limit = Limit::Unlimited,
    /// What happens beyond `backlog_bytes`.
    backlog_action: BacklogAction = BacklogAction::Refuse,
    /// Messages a second that a partition accepts.
    publish_messages_per_s: Limit = Limit::Unlimited,
    /// Bytes a second that a partition accepts.
    publish_bytes_per_s: Limit = Limit::Unlimited,
    /// Messages a second that a subscription delivers from a partition.
    dispatch_messages_per_s: Limit = Limit::Unlimited,
    /// Bytes a second that a subscription delivers from a partition.
    dispatch_bytes_per_s: Limit = Limit::Unlimited,
    /// The most unacked messages that a Shared or Key_Shared consumer holds from a partition.
    unacked_messages: Limit = Limit::Max(200_000),
    /// How long a chunked message may stay incomplete before subscriptions drop its chunks.
    chunk_expiry_ms: u64 = HOUR_MS,
    /// A partition is compacted once this many bytes were written since the last time.
    compaction_bytes: Limit = Limit::Unlimited,
    /// Whether retention removes the latest message of a key too. Otherwise a compacted topic keeps each key for good.
    compacted_expires: bool = false,
    /// Whether the log itself is compacted, as in Kafka, so that no reader gets a superseded message.
    compaction_in_place: bool = false,
    /// Space is returned once this much of a partition, in percent, is new since the last time.
    compaction_dirty_percent: u8 = 50,
    /// How long a message is left alone in a log that is compacted in place.
    compaction_lag_min_ms: u64 = 0,
    /// How long after a message is written what it supersedes may still be on a disk, in such a log.
    compaction_lag_max_ms: Limit = Limit::Unlimited,
    /// How long a tombstone stays once compaction has passed it.
    tombstone_retention_ms: u64 = 24 * HOUR_MS,
    /// Whether a topic is created on first use.
    auto_create: bool = true,
    /// The partitions of a topic created on first use.
    auto_create_partitions: u32 = 1,
    /// Whether a Pulsar producer's repeated sequence ids are dropped. A native producer's always are.
    deduplication: bool = false,
    /// Which schemas may follow those that the topic has.
    schema_compatibility: Compatibility = Compatibility::Full,
    /// Whether clients may register schemas. Otherwise only an upload does.
    schema_auto_update: bool = true,
    /// Those of Kafka's topic configs that no other policy stands for. Each is set, unset and inherited by itself.
    kafka_configs: BTreeMap<String, String> = BTreeMap::new(),
    /// The outside Kafka that the namespace mirrors, or nothing. Only a mirror's start and its cut-over change it.
    mirror_of: String = String::new(),
}

impl EffectivePolicies {
    /// Whether what is published in a region is replicated to the topic's others.
    #[doc(hidden)]
    pub fn is_source(&self, region: &Region) -> bool {
        self.source_regions.is_empty() || self.source_regions.contains(region)
    }

    /// Whether a consumer group's commits stay in their region.
    #[doc(hidden)]
    pub fn keeps_group_local(&self, group: &SubscriptionName) -> bool {
        self.local_groups.iter().any(|local| match local.as_str().strip_suffix('*') {
            Some(prefix) => group.as_str().starts_with(prefix),
            None => local == group,
        })
    }

    /// Whether a partition is compacted unasked.
    #[doc(hidden)]
    pub fn compacts(&self) -> bool {
        self.compaction_in_place || self.compaction_bytes.get().is_some()
    }

    /// The time within which a superseded message has to leave every disk, if there is one.
    #[doc(hidden)]
    pub fn erases_within_ms(&self) -> Option<u64> {
        self.compaction_lag_max_ms.get().filter(|_| self.compaction_in_place)
    }
}

/// A change to the policies of one level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PolicyChange {
    /// The policies to set. `None` leaves one as it is.
    pub set: Policies,
    /// The policies to inherit again, from [`Policies::NAMES`].
    pub unset: Vec<String>,
}

impl From<Policies> for PolicyChange {
    fn from(set: Policies) -> Self {
        Self { set, unset: Vec::new() }
    }
}
