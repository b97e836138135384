//! A checkpoint: what the log holds, ledger by ledger, in one frame with no salt.
//!
//! It is postcard, so fields go by their places. [`Reaches`] follow in the same frame, except from the first release.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Flaw, SegmentId, frame};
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

pub(crate) fn decode(bytes: &[u8]) -> Result<(Checkpoint, Reaches), Flaw> {
    frame::decode(&mut &*bytes, None)
        .or_else(|_| Ok((frame::decode(&mut &*bytes, None)?, Reaches::default())))
}

/// The segments that may have some copy of a ledger's entries.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reaches {
    /// One for each of [`Checkpoint::ledgers`].
    pub held: Vec<Range<SegmentId>>,
    /// Those of deleted ledgers whose entries have yet to be overwritten.
    pub erasing: Vec<(LedgerId, Range<SegmentId>)>,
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
