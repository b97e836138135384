//! Deletes a partition's oldest messages, in every region.
//!
//! Regions tell each other the ids, and each moves its start past the deleted messages that it begins with. Say us has
//! `u0 u1 u2` and deletes below `u2`. A standby that has `u0` drops it, and is never sent `u1`. A region that has
//! written too, and has `u0 e0 u1`, drops `u0` alone: nobody has deleted `e0`, and a log loses only its beginning.

use geminga_protocol::{Offset, Result};

use super::PartitionHandle;
use crate::ids::Frontier;
use crate::partition::{Deletion, PartitionMsg};

impl PartitionHandle {
    /// Deletes the messages below an offset. The answer comes once that is durable in this region.
    pub async fn delete_to(&self, offset: Offset) -> Result<()> {
        // Below the start of the log, a bookmark would also have behind it what has expired here since the offset.
        let ids = if offset > self.range().start { self.bookmark(offset).await? } else { Frontier::new() };
        self.delete(Deletion { below: offset, ids, from: None }).await?;
        self.pass_deleted().await
    }

    /// The ids that have been deleted, in any region.
    pub fn deleted(&self) -> Frontier {
        self.0.log.index.read().marks.deleted.clone()
    }

    /// Takes in a follower's deletions, and ends once they are durable. It is queued by the call itself, so it holds
    /// for the entries that are replicated after it.
    pub fn merge_deleted(&self, follower: &str, ids: Frontier) -> impl Future<Output = Result<()>> + use<> {
        self.touch();
        let merged = self.delete(Deletion { below: 0, ids, from: Some(follower.into()) });
        let partition = self.clone();
        async move {
            merged.await?;
            partition.pass_deleted().await
        }
    }

    fn delete(&self, deletion: Deletion) -> impl Future<Output = Result<()>> + use<> {
        self.ask(move |reply| PartitionMsg::Delete(deletion, reply))
    }

    /// Moves the start to the first message that is not deleted. More may arrive during the search, so it looks again.
    async fn pass_deleted(&self) -> Result<()> {
        while self.0.log.index.read().is_view_deleted_below_ledgers() {
            let below = self.resume(&self.deleted()).await?.offset;
            if below <= self.range().start {
                break;
            }
            self.delete(Deletion { below, ..Deletion::default() }).await?;
        }
        Ok(())
    }
}
