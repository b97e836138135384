//! How the generations of a replicated subscription begin and end in this region.

use geminga_catalog::{Ended, Registration};
use geminga_protocol::{Offset, SubscriptionName};

use super::{Outboxes, switchovers};
use crate::partition::context::Context;
use crate::state::{AckChange, Cause, Change, Generation, SubscriptionId, SubscriptionState};

/// Whether the partition has already heard, from another region, of the subscription that a registration stands for.
pub(in crate::partition) fn is_begun(
    name: &SubscriptionName,
    registration: &Registration,
    cx: &Context,
) -> bool {
    cx.state().replicated_acks.get(name).is_some_and(|known| {
        let known = &known.generation;
        known.alive && known.deletions == registration.deletions && known.kind == registration.kind()
    })
}

/// Begins the first generation of a subscription whose cursor starts at `start`.
pub(in crate::partition) fn begin(
    name: &SubscriptionName,
    registration: &Registration,
    start: Offset,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    let kind = registration.kind();
    let generation =
        Generation { deletions: registration.deletions, alive: true, kind, ..Generation::default() };
    // One that was made for another region's acks is told its start by that region, and a group by its first commit.
    let own_start = (!registration.is_imported() && !generation.is_of_consumer_group()).then_some(start);
    outboxes.record(name, AckChange::Began(generation, own_start), None, cx);
}

/// Replicates a subscription that has had a cursor in this region alone.
///
/// A region that does not have it yet starts at the floor here. One that has it keeps its own start, and is told what
/// was acked. Say it began here at 100, and has acked up to 150: us keeps 0..100, which nobody has consumed. After a
/// seek in us the acks are left out, since they would undo that.
pub(in crate::partition) fn begin_for_existing(
    name: &SubscriptionName,
    registration: &Registration,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    let id = SubscriptionId(registration.id);
    let Some(subscription) = cx.state().subscriptions.get(&id).cloned() else { return };
    if !is_begun(name, registration, cx) {
        begin(name, registration, subscription.cursor.floor(), outboxes, cx);
    }
    if cx.state().replicated_acks[name].generation.seek.is_none() {
        let mut acked = subscription.cursor.surely_acked();
        acked.remove_range(0..cx.log().earliest());
        outboxes.note_untranslated(cx);
        outboxes.record(name, AckChange::Committed(acked), None, cx);
    }
    cx.record(Change::Subscribed(id, SubscriptionState { replicated: true, ..subscription }));
}

/// Drops the acks of a subscription that is about to leave this partition, and that lives on in others.
pub(in crate::partition) fn forget(id: SubscriptionId, cx: &mut Context) {
    if let Some((name, _)) = cx.state().replicated(id) {
        cx.record(Change::Acks(name.clone(), None));
    }
}

/// Takes in that a subscription has outlived an older deletion of its name, which its registration now counts.
pub(in crate::partition) fn renew(
    id: SubscriptionId,
    deletions: u64,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    let Some((name, known)) = cx.state().replicated(id) else { return };
    if known.generation.alive && known.generation.deletions < deletions {
        outboxes.record(&name.clone(), AckChange::Renewed(deletions), None, cx);
    }
}

/// Leaves a tombstone for a subscription that is about to be removed. `ended` is what the catalog has of its name.
pub(in crate::partition) fn end(id: SubscriptionId, ended: Ended, outboxes: &mut Outboxes, cx: &mut Context) {
    let Some((name, known)) = cx.state().replicated(id) else { return };
    let (name, generation) = (name.clone(), known.generation.clone());
    let is_in_catalog = ended.deletions > generation.deletions;
    let is_told = !outboxes.is_empty() && !switchovers::is_local(&name, &generation, cx);
    if !is_told && !is_in_catalog {
        cx.record(Change::Acks(name, None));
    } else if generation.alive {
        let ended_now = Ended { deletions: generation.deletions.saturating_add(1), at: cx.now() };
        let tombstone = Generation::tombstone(if is_in_catalog { ended } else { ended_now });
        outboxes.record(&name, AckChange::Began(tombstone, None), None, cx);
    }
}

/// The generation that begins here and now, after `last`.
pub(super) fn next(last: &Generation, cause: Cause, cx: &Context) -> Generation {
    // The counter is no less than the time, so of two that knew nothing of each other the later one wins.
    let counter = last.seek.as_ref().map_or(0, |(counter, _)| counter.saturating_add(1));
    let seek = Some((counter.max(cx.now().0), cx.origin.region.clone()));
    Generation { seek, cause, ..last.clone() }
}
