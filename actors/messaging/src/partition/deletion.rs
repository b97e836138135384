//! Takes in that messages are deleted, whatever subscriptions have acked and whatever remote regions lack.

use super::acks::Outboxes;
use super::context::Context;
use super::{Deletion, SubscriptionEffect};
use crate::state::Change;

pub(super) fn delete(deletion: &Deletion, outboxes: &mut Outboxes, cx: &mut Context) {
    let deleted_to = cx.log().watermarks.deleted_to;
    let has_new_ids = cx.index_mut().delete(deletion.below, &deletion.ids);
    if has_new_ids {
        outboxes.owe_deletions(deletion.from.as_deref(), cx.now());
    }
    if has_new_ids || cx.log().watermarks.deleted_to > deleted_to {
        // The ids are durable no later than the start, or a crash would make what other regions lack look like a gap.
        cx.unwritten.wants_checkpoint = true;
        cx.record(Change::Start(cx.log().start()));
        skip_deleted(cx);
    }
}

/// Moves the subscriptions past what is deleted.
pub(super) fn skip_deleted(cx: &mut Context) {
    cx.tell_subscriptions(SubscriptionEffect::SkipTo(cx.log().watermarks.deleted_to));
}
