//! The rules of space: when a node is full, and who may use its reserve.

use super::Class;
use super::sizes::Sizes;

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
