//! The records of subscriptions and consumer groups.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_metadata::Record;
use geminga_protocol::messaging::Position;
use geminga_protocol::{NamespaceName, Timestamp};
use serde::{Deserialize, Serialize};

/// A subscription, from when it is made until it is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Random, and new when the subscription is deleted and made again.
    pub id: u64,
    /// Where it starts in the partitions that the topic had when it was made.
    pub start: Position,
    /// How many those were. In later ones it starts at earliest.
    pub partitions: u32,
    /// Whether its acks cross to other regions.
    pub replicated: bool,
    /// How many replicated subscriptions of this name were deleted before it, in any region.
    #[serde(default, rename = "life")]
    pub deletions: u64,
    /// The only partitions that have it, ascending. With `None` all do, those that are added later too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<Vec<Range<u32>>>,
    /// Where it starts in the partitions that it was extended to with another start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_starts: BTreeMap<u32, Position>,
    /// When it was made, or 0 if that was for another region's acks.
    #[serde(default)]
    pub created: Timestamp,
    /// For a group of either kind, the namespace in which it has its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<NamespaceName>,
    /// Whether that is a share group.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_share_group: bool,
    /// If it was copied from a home, that home's term and the revision that it had there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<(u64, u64)>,
}

impl Record for Registration {
    const KIND: &'static str = "subscription";
}

/// The deletions of a replicated subscription's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    /// How many there have been, in any region.
    #[serde(rename = "lives")]
    pub deletions: u64,
    /// When the last of them was or, if that is not known, when this region heard of it.
    pub at: Timestamp,
}

impl Record for Ended {
    const KIND: &'static str = "subscription tombstone";
}

/// That a group is registered on a topic.
#[derive(Serialize, Deserialize)]
pub(crate) struct Indexed {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_share_group: bool,
}

impl Record for Indexed {
    const KIND: &'static str = "group's topic";
}
