//! Turns offsets, which hold in one region, into bookmarks, which hold in all, and back.

use geminga_protocol::messaging::{Bookmark, Resumed};
use geminga_protocol::{Offset, Result};

use super::PartitionHandle;
use crate::log::Translator;

impl PartitionHandle {
    /// The bookmark that has behind it all that is before `offset`, and nothing else that is here.
    pub async fn bookmark(&self, offset: Offset) -> Result<Bookmark> {
        Translator::new(self.0.log.clone(), self.0.shared.budget.reads.clone()).frontier_at(offset).await
    }

    /// Where to read from so as to miss nothing that is not behind a bookmark.
    pub async fn resume(&self, bookmark: &Bookmark) -> Result<Resumed> {
        let extent = self.extent();
        let mut offset = extent.offsets.end;
        for (origin, end) in &extent.marks {
            let wanted = bookmark.get(origin).copied().unwrap_or(0);
            if wanted < *end {
                let exact = self.0.log.offset_of(origin, wanted).await?;
                offset = offset.min(exact.unwrap_or_else(|| self.offset_before(origin, wanted)));
            }
        }
        Ok(Resumed { offset, end: extent.offsets.end, origin: self.log_id().0.clone() })
    }
}
