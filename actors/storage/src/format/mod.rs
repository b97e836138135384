//! How bytes are laid out on disk. Nothing here does I/O. Integers are little-endian.

pub(crate) mod checkpoint;
pub(crate) mod frame;
pub(crate) mod group;
pub(crate) mod index;
#[cfg(test)]
mod tests;
pub(crate) mod witness;

use serde::{Deserialize, Serialize};

use crate::{LedgerId, NodeId};

/// The version of every format here. Each group and frame carries it after a four-byte magic.
pub(crate) const VERSION: u16 = 1;

/// A segment's number. They ascend, and one that was written to is never used again.
pub(crate) type SegmentId = u64;

/// Why stored bytes cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// They are cut short, or fail their checksum.
    Damaged,
    /// They are intact, and of this other version.
    Version(u16),
}

/// Whose bytes these are. Checksums cover it, so that bytes from another file never pass.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salt {
    pub(crate) node: NodeId,
    pub(crate) segment: SegmentId,
}

impl Salt {
    /// The CRC-32C of the node, the segment, an offset in its file and up to 40 bytes.
    fn checksum(self, offset: u32, bytes: &[u8]) -> u32 {
        let mut all = [0; 60];
        all[..8].copy_from_slice(&self.node.0.to_le_bytes());
        all[8..16].copy_from_slice(&self.segment.to_le_bytes());
        all[16..20].copy_from_slice(&offset.to_le_bytes());
        all[20..20 + bytes.len()].copy_from_slice(bytes);
        crc_fast::crc32_iscsi(&all[..20 + bytes.len()])
    }
}

/// A fact that no other node can give back, so it is written twice: to the segment and to its marks file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Mark {
    /// The segment is in use, its file is this long, and the one before it ends at `previous_length`.
    Begun {
        capacity: u32,
        previous_length: u32,
    },
    /// The node may hold entries of this ledger.
    Opened(LedgerId),
    Fenced(LedgerId),
    Deleted(LedgerId),
    /// It is deleted, and its entries are to be overwritten.
    Erased(LedgerId),
}
