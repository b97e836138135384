//! Takes in that messages are deleted, whatever subscriptions have acked and whatever followers lack.

use geminga_protocol::{Offset, Result};
use geminga_runtime::Reply;

use super::{Cx, Partition};
use crate::ids::IdSet;
use crate::state::Change;
use crate::subscription::SubscriptionMsg;

/// Messages that no reader may get any more.
#[derive(Default)]
pub(crate) struct Deletion {
    /// All that is below this offset.
    pub below: Offset,
    /// The ids that go in every region.
    pub ids: IdSet,
    /// The follower that it came from.
    pub from: Option<String>,
}

impl Partition {
    /// Answers once it is durable.
    pub(super) fn delete(&mut self, deletion: Deletion, reply: Reply<Result<()>>, cx: &mut Cx) {
        let mut index = self.log.index.write();
        let deleted_to = index.marks.deleted_to;
        let has_new_ids = index.delete(deletion.below, &deletion.ids);
        let (has_moved, start) = (index.marks.deleted_to > deleted_to, index.marks.start);
        drop(index);
        if has_new_ids {
            self.owe_deletion(deletion.from.as_deref(), cx);
        }
        if has_new_ids || has_moved {
            // The ids are durable no later than the start, or a crash would make what followers lack look like a gap.
            self.checkpoint(None, cx);
            self.record([Change::Start(start)], None, cx);
            self.skip_deleted();
            self.advance_claims(cx);
        }
        self.record([], Some(Box::new(|durable| drop(reply.send(durable)))), cx);
    }

    /// Retention may have removed a message behind which deleted ones were kept.
    pub(super) fn pass_uncovered_deletions(&self, cx: &mut Cx) {
        if self.log.index.read().may_begin_deleted() {
            let partition = self.handle.clone();
            cx.spawn(async move {
                if let Err(error) = partition.pass_deleted().await {
                    tracing::debug!("deleted messages stay until the next deletion or expiry: {error}");
                }
            });
        }
    }

    /// Moves the subscriptions past what is deleted.
    pub(super) fn skip_deleted(&self) {
        let offset = self.log.index.read().marks.deleted_to;
        self.subscriptions.tell_all(|| SubscriptionMsg::SkipTo(offset));
    }
}
