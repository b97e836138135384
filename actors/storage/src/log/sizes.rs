//! How large the reserve and each segment are, and when the next segment is made ready.

use std::ops::Range;
use std::time::Duration;

use crate::disk::BLOCK;

const RESERVE_BYTES_MAX: u64 = 256 << 20;
const BALLAST_BYTES_MAX: u64 = 2 << 20;
const SEGMENT_BYTES_MIN: u64 = 512 << 10;
/// A segment that is primed is at most this large, since a pause in the load wastes its zeros.
const PRIMED_SEGMENT_BYTES_MAX: u64 = 32 << 20;
/// With groups smaller than this, the file system's bookkeeping for fresh blocks is much of each sync.
const SMALL_GROUP_BYTES: u64 = 32 << 10;
/// Zeros are written in pieces of about this size, which take less time than one commit.
const PIECE_BYTES: u64 = 32 << 10;
/// A segment that is filling in less than this is followed by one that is [`GROWTH`] times as large.
const SEGMENT_AGE: Duration = Duration::from_secs(60);
/// Each new segment costs several syncs, so a load should reach its size in few steps.
const GROWTH: u64 = 4;

/// The sizes that follow from the disk's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) reserve: u64,
    pub(super) ballast: u64,
    /// That of the first segment after a start or a rest.
    pub(super) segment_min: u64,
    pub(super) segment_max: u64,
}

/// How far the active segment has got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fill {
    pub(super) capacity: u64,
    pub(super) length: u64,
    pub(super) groups: u64,
}

impl Fill {
    fn has_small_groups(self) -> bool {
        self.length < self.groups * SMALL_GROUP_BYTES
    }

    /// The length at which the next segment is made. One that is to be primed needs the longer start.
    fn spare_at(self) -> u64 {
        self.capacity / if self.has_small_groups() { 8 } else { 2 }
    }

    pub(super) fn wants_spare(self) -> bool {
        self.length >= self.spare_at()
    }

    /// What to prime now of a spare of `capacity` that is primed as far as `primed`.
    ///
    /// It keeps pace with the groups, to be whole just before it is needed. All at once, the zeros would hold up
    /// every commit meanwhile.
    pub(super) fn piece(self, capacity: u64, primed: u64) -> Option<Range<u64>> {
        let way = (self.capacity - self.capacity / 16 - self.spare_at()).max(1);
        let due = capacity * self.length.saturating_sub(self.spare_at()) / way;
        // At most what two groups add, so that falling behind is made good a little at a time.
        let bytes = (2 * capacity * (self.length / self.groups.max(1)) / way).next_multiple_of(PIECE_BYTES);
        let end = due.next_multiple_of(PIECE_BYTES).min(primed + bytes).min(capacity);
        (self.has_small_groups() && primed < end).then_some(primed..end)
    }
}

impl Sizes {
    pub(super) fn new(disk_bytes: u64, segment_bytes_max: u64) -> Self {
        let segment_max = segment_bytes_max.min(disk_bytes / 16).clamp(16 << 10, 1 << 30);
        let reserve = (disk_bytes / 4).min(RESERVE_BYTES_MAX.max(2 * segment_max));
        let ballast = (reserve / 4).min(BALLAST_BYTES_MAX);
        Self { reserve, ballast, segment_min: segment_max.min(SEGMENT_BYTES_MIN), segment_max }
    }

    /// The size of the segment after one that has got this far in `age`.
    pub(super) fn after(&self, fill: Fill, age: Duration) -> u64 {
        let is_fast = age < SEGMENT_AGE.mul_f64(fill.length as f64 / fill.capacity.max(1) as f64);
        let largest = if fill.has_small_groups() { PRIMED_SEGMENT_BYTES_MAX } else { u64::MAX };
        let bytes = if is_fast { fill.capacity * GROWTH } else { fill.capacity };
        bytes.min(largest).clamp(self.segment_min, self.segment_max)
    }

    /// Shrinks a segment to leave room for indexes and checkpoints, but not below the group that needs it.
    pub(super) fn fit(&self, bytes: u64, needed: u64, free: u64) -> u64 {
        let bytes = bytes.min(free.saturating_sub(self.reserve / 4)).max(free.min(self.segment_min) / 8);
        (bytes - bytes % BLOCK as u64).max(needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a segment with groups of one size, and returns the pieces of its successor that were primed.
    fn pieces(capacity: u64, group_bytes: u64, spare: u64) -> Vec<Range<u64>> {
        let mut pieces: Vec<Range<u64>> = Vec::new();
        for groups in 1..capacity / group_bytes {
            let fill = Fill { capacity, length: groups * group_bytes, groups };
            let primed = pieces.last().map_or(0, |piece| piece.end);
            pieces.extend(fill.piece(spare, primed).filter(|_| fill.wants_spare()));
        }
        pieces
    }

    #[test]
    fn a_spare_is_primed_in_small_pieces_and_in_time() {
        for (capacity, group, spare, largest) in [
            (32 << 20, 4096, 32 << 20, 32 << 10),
            (32 << 20, 28 << 10, 32 << 20, 64 << 10),
            (512 << 10, 4096, 2 << 20, 32 << 10),
            (8 << 20, 28 << 10, 32 << 20, 160 << 10),
        ] {
            let pieces = pieces(capacity, group, spare);
            assert_eq!(pieces.last().map(|piece| piece.end), Some(spare));
            assert_eq!(pieces.iter().map(|piece| piece.end - piece.start).max(), Some(largest));
        }
        assert_eq!(pieces(32 << 20, 32 << 10, 32 << 20), []);
    }

    #[test]
    fn a_spare_that_came_late_is_not_primed_at_once() {
        let fill = Fill { capacity: 32 << 20, length: 30 << 20, groups: 30 << 8 };
        assert_eq!(fill.piece(32 << 20, 0), Some(0..PIECE_BYTES));
    }

    #[test]
    fn segments_grow_only_while_they_fill_fast() {
        let (sizes, seconds) = (Sizes::new(1 << 40, 128 << 20), Duration::from_secs);
        let half = |capacity: u64, groups| Fill { capacity, length: capacity / 2, groups };
        assert_eq!(sizes.after(half(16 << 20, 2), seconds(29)), 64 << 20);
        assert_eq!(sizes.after(half(16 << 20, 2), seconds(31)), 16 << 20);
        assert_eq!(sizes.after(half(64 << 20, 2), seconds(1)), 128 << 20);
        assert_eq!(sizes.after(half(16 << 20, 2048), seconds(1)), PRIMED_SEGMENT_BYTES_MAX);
    }
}
