//! Turns offsets, which hold in one region, into bookmarks, which hold in all, and back.

use geminga_protocol::messaging::{Frontier, Resumed};
use geminga_protocol::{Offset, Result};

use super::PartitionHandle;

impl PartitionHandle {
    /// The bookmark that has behind it all that is before `offset`, and nothing else that is here.
    pub async fn bookmark(&self, offset: Offset) -> Result<Frontier> {
        // What only the cache has would otherwise count as gone, and so as behind it.
        if offset < self.0.log.snapshot().chain_start() && !self.topic().name.is_persistent() {
            return Ok(Frontier::new());
        }
        self.translator().frontier_at(offset).await
    }

    /// Where to read from so as to miss nothing that is not behind a bookmark.
    pub async fn resume(&self, bookmark: &Frontier) -> Result<Resumed> {
        let extent = self.extent();
        let mut unread = Vec::new();
        for (origin, end) in &extent.marks {
            let wanted = bookmark.get(origin).copied().unwrap_or(0);
            if wanted < *end {
                unread.push((self.offset_before(origin, wanted), origin, wanted));
            }
        }
        // In this order only the origins of one ledger need a read, however many there are.
        unread.sort_unstable();
        let mut offset = extent.offsets.end;
        for (earliest, origin, wanted) in unread {
            if earliest < offset {
                offset = offset.min(self.0.log.offset_of(origin, wanted).await?.unwrap_or(earliest));
            }
        }
        Ok(Resumed { offset, end: extent.offsets.end.min(self.range().end), origin: self.log_id().0.clone() })
    }
}
