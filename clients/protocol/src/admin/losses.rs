//! What giving up storage nodes costs.

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp};

/// What giving up some storage nodes would lose, or has lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LossReport {
    /// The ids of the nodes that were named and do not answer. All that they hold counts as gone.
    pub silent: Vec<String>,
    /// The ids of those that answer. They stay in service, and only what they have lost themselves counts as gone.
    pub answering: Vec<String>,
    /// How many ledgers lose something.
    pub ledgers: u64,
    /// The first 1,000 of those, in order of their labels.
    pub losses: Vec<LossInfo>,
}

/// What one ledger loses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LossInfo {
    /// The ledger's id.
    pub ledger: u64,
    /// Its topic and partition, and whether it holds `data`, a `compacted` view or the partition's `state`.
    pub label: String,
    /// Where in the partition the lost messages were. A ledger of state has none.
    pub offsets: Vec<LostOffsets>,
    /// How many of its entries have no copy left. An entry of data is one batch of messages.
    pub entries_lost: u64,
    /// How many have.
    pub entries_kept: u64,
    /// Whether it was open, so that any number of confirmed entries may have followed those.
    pub end_lost: bool,
    /// The ids of the nodes that were given up.
    pub nodes: Vec<String>,
    /// When the loss was accepted, if it has been.
    pub accepted: Option<Timestamp>,
}

/// Offsets of one partition that hold the lost messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct LostOffsets {
    /// The first.
    pub start: Offset,
    /// The one after the last, or `None` if they go on to where the partition ended.
    pub end: Option<Offset>,
}
