//! A partition's logs as rising numbers, for clients that cannot hold a [`crate::LogId`]. See [`crate::Lineage`].

use geminga_protocol::{Offset, Result};

use super::{Broker, PartitionHandle};

impl Broker {
    /// The region's era, which rises whenever any partition may get a new log.
    pub async fn era(&self) -> Result<u32> {
        self.shared.services.lineage.era().await
    }
}

impl PartitionHandle {
    /// The region's era. It fails if this load is of an incarnation that is over, and is about to get a new log.
    pub fn era(&self) -> Result<u32> {
        self.0.shared.services.lineage.era_of(self.0.stamp.incarnation).ok_or_else(crate::moved)
    }

    /// The era in which its log began.
    pub fn log_era(&self) -> u32 {
        self.0.log_era
    }

    /// The era in which the log before that began, and the offset below which the two agree, if that is known.
    pub fn earlier_log(&self) -> Option<(u32, Offset)> {
        self.0.earlier_log.and_then(|earlier| Some((earlier.era, earlier.end?)))
    }
}
