//! The state of replication from one region, and the changes that an operator makes to it.

use serde::{Deserialize, Serialize};

use super::{HomeSettings, HomeStatus, LossInfo, ProblemInfo, SetAside, TrashedTopic};
use crate::transaction::TransactionId;
use crate::{NamespaceName, Region, Timestamp, TopicName};

/// What the other regions lack of one region's messages and acks, over all its brokers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct GeoStatus {
    /// The region that answered.
    pub region: Region,
    /// Whether the global store answers, if there is one.
    pub global_store_reachable: Option<bool>,
    /// The link to each other region, in order.
    pub links: Vec<LinkStatus>,
    /// The latest gaps, oldest first: those that this region has found in others, and its own.
    pub gaps: Vec<GapInfo>,
    /// How many messages this region's own gaps have.
    #[serde(default)]
    pub missing_messages: u64,
    /// What the figures leave out, and why. While there is any, the lag may be more than they say.
    pub unknown: Vec<String>,
    /// Topics that were deleted while this region was out of touch. What it confirmed meanwhile is in its trash.
    #[serde(default)]
    pub trashed: Vec<TrashedTopic>,
    /// The region's problems that hold replication or configuration up: partitions that do not serve, and a full store.
    #[serde(default)]
    pub problems: Vec<ProblemInfo>,
    /// What the region has lost with storage nodes that were given up.
    #[serde(default)]
    pub losses: Vec<LossInfo>,
    /// The latest transactions, oldest first, of which this region has only a part, from regions that it cannot reach or
    /// that are retired.
    #[serde(default)]
    pub partly_shipped: Vec<PartlyShipped>,
    /// The namespaces that have a home, in order.
    #[serde(default)]
    pub homes: Vec<HomeStatus>,
    /// What this region had and a new home had not.
    #[serde(default)]
    pub set_aside: Vec<SetAside>,
    /// What tells the region's global store from a copy of it. Only other regions are given it.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub global_store_mark: Option<u64>,
}

impl GeoStatus {
    /// That of a region with no global store.
    #[doc(hidden)]
    pub fn alone(region: Region) -> Self {
        Self {
            region,
            global_store_reachable: None,
            links: Vec::new(),
            gaps: Vec::new(),
            missing_messages: 0,
            unknown: Vec::new(),
            trashed: Vec::new(),
            problems: Vec::new(),
            losses: Vec::new(),
            partly_shipped: Vec::new(),
            homes: Vec::new(),
            set_aside: Vec::new(),
            global_store_mark: None,
        }
    }

    /// Whether every other region is known to have all that it is to get from this one.
    pub fn is_level(&self) -> bool {
        self.unknown.is_empty() && self.links.iter().all(|link| link.lag.is_level())
    }
}

/// The way from one region to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LinkStatus {
    /// The region at the far end.
    pub region: Region,
    /// Whether it carries anything.
    pub state: LinkState,
    /// What stops it, or else one of its topics.
    pub stuck: Option<String>,
    /// Its bandwidth limit.
    pub bytes_per_s: Option<u64>,
    /// Over all its topics.
    #[serde(flatten)]
    pub lag: Lag,
    /// The topics that are loaded or have gaps, in order. The others have nothing to send.
    pub topics: Vec<TopicLag>,
}

/// Whether a link carries anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LinkState {
    /// Every broker here reaches the region.
    Up,
    /// Some broker does not.
    Down,
    /// An operator has stopped it.
    Paused,
    /// The region has been declared lost, and nothing is kept for it.
    Retired,
    /// A state that a later server has and this build does not know.
    #[serde(other)]
    Unknown,
}

/// One topic on one link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TopicLag {
    /// Its name.
    pub topic: TopicName,
    /// Over all its partitions.
    #[serde(flatten)]
    pub lag: Lag,
    /// What stops it, apart from the state of the link.
    pub stuck: Option<String>,
    /// Whether a partition holds its whole quota for the region.
    pub refuses_producers: bool,
}

/// What a region has not confirmed. An age is 0 only if there is nothing that it could be of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct Lag {
    /// Messages and chunks. It may count some that name other regions only.
    pub messages: u64,
    /// About their size.
    pub bytes: u64,
    /// How long ago the oldest of them was stored.
    pub oldest_ms: u64,
    /// The age of the oldest ack, seek or other change to a replicated subscription.
    pub ack_lag_ms: u64,
    /// Messages that it will never get, because they were removed first.
    pub gap_messages: u64,
}

impl Lag {
    /// Whether nothing is left to send.
    pub fn is_level(&self) -> bool {
        self.messages == 0 && self.ack_lag_ms == 0
    }

    /// The lag of two things together.
    #[must_use]
    #[doc(hidden)]
    pub fn plus(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_add(other.messages),
            bytes: self.bytes.saturating_add(other.bytes),
            oldest_ms: self.oldest_ms.max(other.oldest_ms),
            ack_lag_ms: self.ack_lag_ms.max(other.ack_lag_ms),
            gap_messages: self.gap_messages.saturating_add(other.gap_messages),
        }
    }
}

/// One region of the instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct RegionStatus {
    /// Its name.
    pub name: Region,
    /// Whether it has been declared lost.
    pub retired: bool,
    /// Where its brokers accept links, as it last said.
    pub peers: Vec<String>,
}

/// What an operator changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GeoChange {
    /// Stops or resumes the link from this region.
    Pause {
        /// Its far end.
        region: Region,
        /// Whether it is to stop.
        paused: bool,
    },
    /// Limits the link from this region.
    Limit {
        /// Its far end.
        region: Region,
        /// `None` lifts the limit.
        bytes_per_s: Option<u64>,
    },
    /// Declares a region lost, in the whole instance, or takes that back.
    Retire {
        /// Which.
        region: Region,
        /// Whether it is lost.
        retired: bool,
    },
    /// Gives a namespace a home, or changes the settings of one that has.
    Home {
        /// Which.
        namespace: NamespaceName,
        /// What to set.
        settings: HomeSettings,
    },
    /// Makes another region a namespace's home.
    Switch {
        /// Which.
        namespace: NamespaceName,
        /// The new home.
        to: Region,
        /// Whether to do so even if the home does not answer and that region is not in sync.
        accept_loss: bool,
    },
}

/// Messages that were removed from this region before another got them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct GapInfo {
    /// Their topic.
    pub topic: TopicName,
    /// The region that lacks them.
    pub region: Region,
    /// The first one's origin id, as text.
    pub first: String,
    /// The last one's.
    pub last: String,
    /// How many they are.
    pub messages: u64,
    /// When that region confirmed that it lacks them. Until then, it may have the first few.
    pub recorded: Option<Timestamp>,
}

/// A transaction that another region has committed, and that has not arrived whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct PartlyShipped {
    /// Its id.
    pub transaction: TransactionId,
    /// Where it was committed.
    pub region: Region,
    /// About when that region stored it.
    pub written: Timestamp,
    /// The topic of a partition that is not known to have all its messages of the transaction. Others may lack theirs too.
    pub topic: TopicName,
    /// That partition.
    pub partition: u32,
}
