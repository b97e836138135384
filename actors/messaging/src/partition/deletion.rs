//! Takes in that messages are deleted, whatever subscriptions have acked and whatever remote regions lack.

use geminga_log::DELETED_RUNS_MAX;
use geminga_protocol::{Error, Result};

use super::acks::Outboxes;
use super::context::Context;
use super::{Deletion, SubscriptionEffect};
use crate::state::Change;

pub(super) fn delete(deletion: &Deletion, outboxes: &mut Outboxes, cx: &mut Context) -> Result<()> {
    if deletion.from.is_none() {
        check_it_can_cross(deletion, outboxes, cx)?;
    }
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
    Ok(())
}

/// Only so many runs of deleted ids are remembered, and a region that never heard of the older ones would delete none.
fn check_it_can_cross(deletion: &Deletion, outboxes: &Outboxes, cx: &Context) -> Result<()> {
    let mut untold = cx.index().crowded_out_by(&deletion.ids);
    if !outboxes.has_unsent_deletions() {
        untold -= &cx.log().deleted;
    }
    if untold.is_empty() || outboxes.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the other regions cannot be told of this deletion, since over {DELETED_RUNS_MAX} messages that never came \
         here lie among its own: delete in the region that wrote them, or in smaller steps while the links are up"
    )))
}

/// Moves the subscriptions past what is deleted.
pub(super) fn skip_deleted(cx: &mut Context) {
    cx.tell_subscriptions(SubscriptionEffect::SkipTo(cx.log().watermarks.deleted_to));
}
