//! The rules of space: when a node is full, who may use its reserve, and how large a segment is.

use std::time::Duration;

use super::Class;
use crate::disk::BLOCK;

const RESERVE_BYTES_MAX: u64 = 256 << 20;
const BALLAST_BYTES_MAX: u64 = 2 << 20;
const SEGMENT_BYTES_MIN: u64 = 512 << 10;
/// A segment that is filled with zeros beforehand is at most this large.
const WRITTEN_SEGMENT_BYTES_MAX: u64 = 8 << 20;
/// With groups smaller than this, the file system's bookkeeping for fresh blocks is much of each sync.
const SMALL_GROUP_BYTES: u64 = 32 << 10;
/// A segment that fills faster than this is followed by a larger one.
const SEGMENT_AGE: Duration = Duration::from_secs(60);

/// The sizes that follow from the disk's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) reserve: u64,
    pub(super) ballast: u64,
    pub(super) segment_min: u64,
    pub(super) segment_max: u64,
}

/// How to make a segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) bytes: u64,
    pub(super) written: bool,
}

impl Sizes {
    pub(super) fn new(disk_bytes: u64, segment_bytes_max: u64) -> Self {
        let segment_max = segment_bytes_max.min(disk_bytes / 16).clamp(16 << 10, 1 << 30);
        let reserve = (disk_bytes / 4).min(RESERVE_BYTES_MAX.max(2 * segment_max));
        let ballast = (reserve / 4).min(BALLAST_BYTES_MAX);
        Self { reserve, ballast, segment_min: segment_max.min(SEGMENT_BYTES_MIN), segment_max }
    }

    /// The first segment after a start or a rest.
    pub(super) fn first(&self) -> Plan {
        Plan { bytes: self.segment_min, written: true }
    }

    /// The segment after one of `capacity` that took `groups` groups of `length` together in `age`.
    pub(super) fn after(&self, capacity: u64, length: u64, groups: u64, age: Duration) -> Plan {
        let written = length < groups * SMALL_GROUP_BYTES;
        let largest = if written { WRITTEN_SEGMENT_BYTES_MAX } else { u64::MAX };
        let bytes = if age < SEGMENT_AGE { capacity * 2 } else { capacity };
        Plan { bytes: bytes.min(largest).clamp(self.segment_min, self.segment_max), written }
    }

    /// Shrinks a plan to leave room for indexes and checkpoints, but not below the group that needs it.
    pub(super) fn fit(&self, plan: Plan, needed: u64, free: u64) -> Plan {
        let bytes = plan.bytes.min(free.saturating_sub(self.reserve / 4)).max(free.min(self.segment_min) / 8);
        Plan { bytes: (bytes - bytes % BLOCK as u64).max(needed), written: plan.written && needed <= bytes }
    }
}

/// Whether the node is full, and how much of the reserve has gone since.
#[derive(Debug)]
pub(super) struct Space {
    /// What the node had written when it became full.
    full_at: Option<u64>,
    written: u64,
    room: u64,
}

impl Default for Space {
    /// Full until shown otherwise, so that a restart does not skip the margin.
    fn default() -> Self {
        Self { full_at: Some(u64::MAX), written: 0, room: 0 }
    }
}

impl Space {
    /// Takes what the node has written and what it still could.
    pub(super) fn update(&mut self, sizes: &Sizes, written: u64, room: u64) {
        (self.written, self.room) = (written, room);
        if room < sizes.reserve {
            self.full_at = Some(self.full_at.map_or(written, |at| at.min(written)));
        } else if room >= sizes.reserve + sizes.reserve / 8 {
            // The margin keeps a node at the edge from flapping.
            self.full_at = None;
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.full_at.is_some()
    }

    pub(super) fn admits(&self, sizes: &Sizes, class: Class, bytes: u64) -> bool {
        let Some(left) = self.room.checked_sub(bytes) else { return false };
        match class {
            Class::Data | Class::Repair => !self.is_full() && left >= sizes.reserve / 2,
            // These get half of what is left, whoever took the rest. The other half is for reclaiming.
            Class::State | Class::Recovery => {
                self.full_at.is_none_or(|at| self.written.saturating_sub(at) + bytes <= left)
            }
            Class::Relocation => true,
        }
    }
}
