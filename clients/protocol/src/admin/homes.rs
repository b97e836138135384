//! Namespaces that have a home: one region writes, and the others keep the same log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::policy::Limit;
use crate::{NamespaceName, Offset, Region, Timestamp, TopicId, TopicName};

/// A namespace's home and standbys, as one region knows them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct HomeStatus {
    /// The namespace.
    pub namespace: NamespaceName,
    /// The region that writes.
    pub home: Region,
    /// It is 1 at first, and rises whenever the home changes.
    pub term: u64,
    /// All the regions that keep it, in order.
    pub regions: Vec<Region>,
    /// Those that have everything that was ever confirmed, the home among them.
    pub in_sync: Vec<Region>,
    /// How many should.
    pub sync_regions: u8,
    /// With fewer than this, writes are refused.
    pub min_sync_regions: u8,
    /// How long a home may be silent before a standby takes over. With no limit, none does unasked.
    pub failover_after_ms: Limit,
    /// The region that a planned switch is going to.
    pub moving_to: Option<Region>,
    /// The last change of home.
    pub last_failover: Option<Failover>,
    /// Why it has fewer regions in sync than it should, or none could take over, if that is so.
    pub unprotected: Option<String>,
}

/// A change of home.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct Failover {
    /// The home before it.
    pub from: Region,
    /// When it was.
    pub at: Timestamp,
    /// Why it was.
    pub cause: FailoverCause,
}

/// Why a home changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailoverCause {
    /// An operator asked for it, and nothing was lost.
    Planned,
    /// The home fell silent, and nothing was lost.
    Silence,
    /// The home had lost data, or was restored. If it is still the home, no other region had that data.
    DataLoss,
    /// An operator promoted a region that was not in sync.
    Forced,
    /// A cause that a later server has and this build does not know.
    #[serde(other)]
    Unknown,
}

/// What an operator sets. What is `None` stays as it is, or takes its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
#[serde(default)]
pub struct HomeSettings {
    /// The region that is to write. It is needed the first time, and only a switch changes it.
    pub home: Option<Region>,
    /// See [`HomeStatus::sync_regions`]. The default is 2.
    pub sync_regions: Option<u8>,
    /// See [`HomeStatus::min_sync_regions`]. The default is 1.
    pub min_sync_regions: Option<u8>,
    /// See [`HomeStatus::failover_after_ms`]. The default is 5 s.
    pub failover_after_ms: Option<Limit>,
}

/// Messages of one topic that a region had and its new home had not, and that are in that region's trash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct SetAside {
    /// The topic that they were in.
    pub topic: TopicName,
    /// The name and the id of the topic in the trash that has them.
    pub trashed_as: TopicName,
    /// Its id.
    pub id: TopicId,
    /// What each partition has given up.
    pub partitions: Vec<SetAsidePart>,
}

/// What one partition has given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct SetAsidePart {
    /// Its number.
    pub partition: u32,
    /// The offsets that they had, which may now be other messages'.
    pub offsets: Range<Offset>,
    /// How many they are.
    pub messages: u64,
    /// The first one's origin id, as text.
    pub first: String,
}
