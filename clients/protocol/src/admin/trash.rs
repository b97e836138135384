//! Topics that are deleted and can still be restored.

use serde::{Deserialize, Serialize};

use crate::{Region, Timestamp, TopicName};

/// A deleted topic whose data a region still has. One name can be in the trash several times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TrashedTopic {
    /// The name that it had.
    pub topic: TopicName,
    /// What tells it from others of that name, in every region.
    pub id: String,
    /// How many partitions it has.
    pub partitions: u32,
    /// About the size of its messages in this region, in one copy, once that has been measured.
    pub bytes: Option<u64>,
    /// When it came into this region's trash.
    pub deleted: Timestamp,
    /// The region that was asked to delete it, if that is known.
    pub deleted_in: Option<Region>,
    /// The earliest that this region erases it for its age. `None` is never.
    pub expires: Option<Timestamp>,
    /// Whether this region went on serving it after the deletion, so that it may hold messages which were
    /// confirmed here and are nowhere else.
    pub heard_late: bool,
}

/// Some of a region's trash, in the order of the names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TrashPage {
    /// The topics.
    pub topics: Vec<TrashedTopic>,
    /// What to pass as `after` for the next page. `None` is the end.
    pub next: Option<String>,
}
