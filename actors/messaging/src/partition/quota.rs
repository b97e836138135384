//! The backlog quota: how much a subscription may leave unacked.

use geminga_protocol::policy::BacklogAction;
use geminga_protocol::{Error, ErrorCode, Offset, Result, SubscriptionName};

use super::context::Context;
use crate::state::Cursor;

/// Fails if the quota refuses new messages.
pub(super) fn check(cx: &Context) -> Result<()> {
    let Some((slowest, quota)) = exceeded(BacklogAction::Refuse, cx) else { return Ok(()) };
    let topic = &cx.topic.name;
    let message = format!(
        "subscription {slowest} of {topic} is over its backlog quota of {quota} bytes: consume, or raise the quota"
    );
    Err(Error::new(ErrorCode::QUOTA_EXCEEDED, message))
}

/// The offset below which the quota takes messages from subscriptions.
pub(super) fn dropped_to(cx: &Context) -> Offset {
    let Some((_, quota)) = exceeded(BacklogAction::DropOldest, cx) else { return 0 };
    cx.log().offset_leaving(quota.saturating_add(undecided_bytes(cx))).min(cx.log().stable())
}

/// What lies past the stable offset counts for no quota, since no consumer can read it yet.
fn undecided_bytes(cx: &Context) -> u64 {
    cx.log().transactions.first_open().map_or(0, |first| cx.log().bytes_from(first))
}

/// If the topic has a quota with this action: a subscription that is over it, and the quota. All messages from a
/// subscription's floor on are taken to be of one size.
fn exceeded(action: BacklogAction, cx: &Context) -> Option<(&SubscriptionName, u64)> {
    if cx.policies().backlog_action != action {
        return None;
    }
    let quota = cx.policies().backlog_bytes.get()?;
    let is_over = |cursor: &Cursor| {
        let span = cursor.floor()..cx.log().stable();
        let bytes = cx.log().bytes_from(span.start).saturating_sub(undecided_bytes(cx));
        let messages = u128::from(span.end.saturating_sub(span.start));
        bytes > quota && u128::from(bytes) * u128::from(cursor.backlog(span)) > u128::from(quota) * messages
    };
    let slowest = cx.state().holding().find(|subscription| is_over(&subscription.cursor))?;
    Some((&slowest.name, quota))
}
