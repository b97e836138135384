//! Which subscriptions a partition has.

use std::collections::BTreeSet;

use geminga_catalog::{Registration, SubscriptionKind};

use super::acks::{Outboxes, Rounds, generations};
use super::context::Context;
use super::{FindSubscription, NewSubscription, Reading, SubscriptionEffect};
use crate::state::{Change, Cursor, CursorChange, GroupState, SubscriptionId, SubscriptionState};

/// Brings the cursors in line with the catalog's registrations.
pub(super) fn reconcile(reading: Reading, outboxes: &mut Outboxes, rounds: &mut Rounds, cx: &mut Context) {
    for (id, ended) in reading.gone {
        generations::end(id, ended, outboxes, cx);
        remove(id, cx);
    }
    for id in reading.left {
        generations::forget(id, cx);
        remove(id, cx);
    }
    for (name, registration) in reading.newly_replicated {
        if generations::is_begun(&name, &registration, cx) {
            rounds.catch_up(name.clone());
        }
        generations::begin_for_existing(&name, &registration, outboxes, cx);
    }
    for (id, deletions) in reading.registered {
        generations::renew(id, deletions, outboxes, cx);
    }
    for NewSubscription { name, registration, start } in reading.new {
        if registration.replicated {
            if generations::is_begun(&name, &registration, cx) {
                rounds.catch_up(name.clone());
            } else {
                generations::begin(&name, &registration, start, outboxes, cx);
            }
        }
        let group = if registration.is_imported() { GroupState::imported() } else { GroupState::default() };
        let group = (registration.kind() == SubscriptionKind::ConsumerGroup).then_some(group);
        let Registration { replicated, is_share_group, .. } = registration;
        let state = SubscriptionState { name, replicated, cursor: Cursor::at(start), group, is_share_group };
        add(SubscriptionId(registration.id), state, cx);
    }
}

/// Whether the partition has taken in all that the caller has read of a subscription.
pub(super) fn is_up_to_date(wanted: &FindSubscription, cx: &Context) -> bool {
    wanted.registration.as_ref().is_none_or(|registration| {
        let known = cx.state().subscriptions.get(&SubscriptionId(registration.id));
        known.is_some_and(|known| known.replicated || !registration.replicated)
    })
}

/// A subscription of a non-persistent topic is made by its first consumer.
pub(super) fn ensure_ephemeral(wanted: &FindSubscription, cx: &mut Context) {
    remove_unused(&wanted.in_use, cx);
    if cx.state().named(&wanted.name).is_none() {
        let cursor = Cursor::at(cx.log().end());
        let state = SubscriptionState {
            name: wanted.name.clone(),
            replicated: false,
            cursor,
            group: None,
            is_share_group: false,
        };
        add(wanted.spare_id, state, cx);
    }
}

/// A subscription of a non-persistent topic lasts as long as it has consumers.
pub(super) fn remove_unused(in_use: &BTreeSet<SubscriptionId>, cx: &mut Context) {
    let unused: Vec<_> = cx.state().subscriptions.keys().filter(|id| !in_use.contains(id)).copied().collect();
    for id in unused {
        remove(id, cx);
    }
}

/// Has a subscription's actor started. A consumer group has none.
pub(super) fn start(id: SubscriptionId, cx: &mut Context) {
    if !cx.state().is_group(id) {
        cx.tell_subscriptions(SubscriptionEffect::Start(id));
    }
}

/// Changes the partition's copy of a cursor.
pub(super) fn change_cursor(
    id: SubscriptionId,
    change: CursorChange,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    if matches!(change, CursorChange::Acked(_)) && cx.state().replicated(id).is_some() {
        outboxes.note_untranslated(cx);
    }
    cx.record(Change::Cursor(id, change));
}

fn add(id: SubscriptionId, state: SubscriptionState, cx: &mut Context) {
    cx.record(Change::Subscribed(id, state));
    start(id, cx);
}

fn remove(id: SubscriptionId, cx: &mut Context) {
    cx.tell_subscriptions(SubscriptionEffect::Delete(id));
    cx.record(Change::Unsubscribed(id));
}
