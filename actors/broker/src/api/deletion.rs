//! Deletes a partition's oldest messages, in every region.
//!
//! Regions tell each other the exact ids, and each moves its start past the deleted messages that it begins with. Say
//! us has `u0 u1 u2` and deletes below `u2`. A standby that has `u0` drops it, and is never sent `u1`. A region that
//! has written too, and has `u0 e0 u1`, drops `u0` alone: nobody has deleted `e0`, and a log loses only its beginning.
//! Had `u0` expired in us, only `u1` would be named, and a standby would keep both until its own retention took `u0`.

use geminga_log::OffsetSet;
use geminga_log::ids::IdSet;
use geminga_messaging::partition::{Deletion, Request};
use geminga_protocol::{Error, ErrorCode, Offset, Result};

use super::PartitionHandle;
use crate::partition::Asker;

impl PartitionHandle {
    /// Deletes the messages below an offset. The answer comes once that is durable in this region.
    pub async fn delete_to(&self, offset: Offset) -> Result<()> {
        let start = self.0.log.stored().start;
        let ids = self.translator().ids_of(&(start..offset.max(start)).into()).await?;
        self.delete(Deletion { below: offset, ids, from: None }).await?;
        self.pass_deleted().await
    }

    /// The ids that have been deleted, in any region.
    pub fn deleted(&self) -> IdSet {
        IdSet::clone(&self.0.log.snapshot().deleted)
    }

    /// Takes in a remote region's deletions, and ends once they are durable. It is queued by the call itself, so it holds
    /// for the entries that are replicated after it.
    pub fn merge_deleted(&self, remote: &str, ids: IdSet) -> impl Future<Output = Result<()>> + use<> {
        self.touch();
        let checked = self.check_offered(remote, &ids);
        let merged = checked.map(|()| self.delete(Deletion { below: 0, ids, from: Some(remote.into()) }));
        let partition = self.clone();
        async move {
            merged?.await?;
            partition.pass_deleted().await
        }
    }

    /// Of the origin that it writes under, a remote region can name only what was offered, or was deleted here first. Any
    /// other id is from before this region was put back with its memory, and now names another message.
    fn check_offered(&self, remote: &str, ids: &IdSet) -> Result<()> {
        let mut news = ids.clone();
        news -= &self.deleted();
        if news.of(self.origin()).and_then(OffsetSet::last).is_none_or(|last| last < self.offered()) {
            return Ok(());
        }
        let (here, index, topic) = (&self.origin().region, self.index(), self.topic());
        let message = format!(
            "{remote} has deleted messages of {here} that {here} has not sent, in partition {index} of {}: the ids \
             name other messages in {here}, which keeps them",
            topic.name
        );
        Err(Error::new(ErrorCode::DAMAGED, message))
    }

    fn delete(&self, deletion: Deletion) -> impl Future<Output = Result<()>> + use<> {
        self.request(Request::Delete(deletion), Asker::done)
    }

    /// Moves the start to the first message that is not deleted. More may arrive during the search, so it looks again.
    pub(crate) async fn pass_deleted(&self) -> Result<()> {
        let mut translator = self.translator();
        loop {
            let start = self.0.log.stored().start;
            if !self.0.log.snapshot().may_begin_deleted() {
                return Ok(());
            }
            let below = translator.first_outside(&self.deleted(), start).await?;
            if below > start {
                self.delete(Deletion { below, ..Deletion::default() }).await?;
            } else if self.0.log.stored().start == start {
                return Ok(());
            }
        }
    }
}
