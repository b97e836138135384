//! Tells subscriptions when delayed messages may be due.

use std::sync::Arc;

use super::context::Context;
use super::{Effect, SubscriptionEffect};

pub(super) fn open(cx: &mut Context) {
    let time = cx.time.clone();
    let opened = cx.index_mut().open_delays(&time);
    if !opened.is_empty() {
        cx.tell_subscriptions(SubscriptionEffect::Due(Arc::new(opened)));
    }
    set_alarm(cx);
}

/// Has the delays opened when their next page is due. Upkeep does so too, in case the time steps meanwhile.
pub(super) fn set_alarm(cx: &mut Context) {
    if let Some(next) = cx.index().delays().next_opening() {
        cx.emit(Effect::WakeForDelays(cx.time.steady() + next.since(cx.time.earliest())));
    }
}
