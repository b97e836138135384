//! How far a remote region has got with a partition.

use geminga_protocol::{Offset, Timestamp};

/// How far a remote region has got. The partition keeps it durably.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// It needs nothing below this offset.
    pub offset: Offset,
    /// What else it wants remembered with that offset.
    pub note: Vec<u8>,
    /// Messages below this offset may have been removed before it got them.
    pub lost_below: Offset,
    /// Since when there have been acks that it lacks.
    pub acks_since: Option<Timestamp>,
    /// The incarnation of it that has the other acks.
    pub incarnation: Option<u64>,
    /// Whether so much is kept for it that producers are refused.
    pub over_quota: bool,
}

impl Progress {
    /// Takes in that the log starts at `start`.
    pub fn note_start(&mut self, start: Offset) {
        if self.offset < start {
            self.lost_below = start;
        }
    }
}
