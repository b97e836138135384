//! A checkpoint: what the log holds, ledger by ledger, in one frame with no salt.
//!
//! It is postcard, so fields go by their places. One more needs a new [`VERSION`](super::VERSION).

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::SegmentId;
use crate::{EntryId, LedgerId, NodeId};

/// Every list ascends.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// First, so that it can be read alone.
    pub node: NodeId,
    pub ledgers: Vec<Ledger>,
    /// A set of ledger ids, in Roaring's portable format.
    pub deleted: Bytes,
    pub damaged: Vec<Damage>,
    pub segments: Vec<Segment>,
    pub replay_from: SegmentId,
    pub next_segment: SegmentId,
    pub generation: u64,
    pub doubted: Vec<SegmentId>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub id: LedgerId,
    /// Entries, with the first and the last of the segments that have them.
    pub held: Vec<(Range<EntryId>, SegmentId, SegmentId)>,
    pub committed: Option<EntryId>,
    pub fenced: bool,
    pub suspect: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Damage {
    pub ledger: LedgerId,
    pub entries: Vec<Range<EntryId>>,
    pub unbounded: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: SegmentId,
    pub length: u32,
    pub live: u32,
    pub uncounted: bool,
}
