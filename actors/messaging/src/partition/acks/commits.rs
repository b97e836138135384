//! How a consumer group's commits cross regions.
//!
//! A commit acks the messages below it by their ids. Those that are gone from the log have no ids to give, so the
//! group's start rises over them. The start is also what says that the group has a position.

use geminga_log::{Frontier, OffsetSet, ids};
use geminga_protocol::SubscriptionName;
use geminga_protocol::admin::Commit;

use super::{Outboxes, generations, switchovers};
use crate::partition::context::Context;
use crate::state::{AckChange, Cause, Change, GroupChange, SubscriptionId, within};

/// Acks the offsets below a commit that is about to be recorded, of a group that runs here.
pub(in crate::partition) fn replicate(
    id: SubscriptionId,
    commit: &Commit,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    let Some((name, _)) = cx.state().replicated(id) else { return };
    let name = name.clone();
    let Some(group) = &cx.state().subscriptions[&id].group else { return };
    let offsets = group.newly_covered(commit, cx.log().stored());
    if !offsets.is_empty() {
        outboxes.note_untranslated(cx);
        outboxes.record(&name, AckChange::Committed(offsets.into()), None, cx);
    }
}

/// Tells the other regions that a group is past all that is below a frontier, unless they have been told.
pub(super) fn raise_start(id: SubscriptionId, passed: Frontier, outboxes: &mut Outboxes, cx: &mut Context) {
    if let Some((name, _)) = cx.state().replicated(id).filter(|(_, known)| !known.has_passed(&passed)) {
        outboxes.record(&name.clone(), AckChange::Passed(passed), None, cx);
    }
}

/// Begins a generation at a commit, and returns the group's name. The generation takes over the acks that are below
/// `undone_from`.
pub(super) fn reset(
    id: SubscriptionId,
    commit: Commit,
    undone_from: &Frontier,
    is_by_member: bool,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) -> Option<SubscriptionName> {
    let (name, known) = cx.state().replicated(id)?;
    let name = name.clone();
    let cause = match (cx.policies().keeps_group_local(&name), is_by_member) {
        (true, _) => Cause::Split,
        (false, true) => Cause::Switchover,
        (false, false) => Cause::Seek,
    };
    let generation = generations::next(&known.generation, cause, cx);
    let kept = kept_below(id, &commit, undone_from, cx).unwrap_or(vec![AckChange::Started(Frontier::new())]);
    outboxes.note_untranslated(cx);
    for change in [AckChange::Began(generation, None)].into_iter().chain(kept) {
        outboxes.record(&name, change, None, cx);
    }
    let offset = within(&commit, cx.log().end());
    cx.record(Change::Group(id, GroupChange::Reset));
    cx.record(Change::Group(id, GroupChange::Committed(commit, offset)));
    switchovers::note_reached(id, offset, is_by_member, cx);
    let applied = AckChange::Applied(Frontier::clone(&cx.log().origins));
    cx.record(Change::Acks(name.clone(), Some(applied)));
    Some(name)
}

/// The steps that give a new generation what stays acked at a commit. One below the log keeps nothing.
///
/// They go by id, since a frontier would also cover the messages that this region never had.
fn kept_below(
    id: SubscriptionId,
    commit: &Commit,
    undone_from: &Frontier,
    cx: &Context,
) -> Option<Vec<AckChange>> {
    let (_, known) = cx.state().replicated(id)?;
    let log = cx.log();
    let offset = within(commit, log.end());
    if offset < log.earliest() {
        return None;
    }
    let mut untranslated: OffsetSet = known.untranslated.ranges_in(0..offset).collect();
    // What the last commit acked is lost if another region has reset the group since, and a split group's acks nothing.
    let is_unacked = known.seek_due || known.generation.cause == Cause::Split;
    let group = if is_unacked { None } else { cx.state().subscriptions[&id].group.clone() };
    untranslated.insert_range(group.unwrap_or_default().newly_covered(commit, log.stored()));
    // The acks of the ledgers that are gone may have been pruned.
    let mut start = log.gone();
    for (origin, below) in known.start.iter().flatten() {
        ids::raise(&mut start, origin, ids::at(undone_from, origin).min(*below));
    }
    let acked = known.acked.below(undone_from);
    Some(vec![AckChange::Started(start), AckChange::Received(acked), AckChange::Committed(untranslated)])
}

/// Takes in what other regions have finished, after the generation that one of them has begun if that is new.
pub(super) fn apply(id: SubscriptionId, done: OffsetSet, cx: &mut Context) {
    let Some((_, known)) = cx.state().replicated(id).filter(|(_, known)| known.start.is_some()) else {
        return;
    };
    let is_new = known.seek_due;
    let cause = known.generation.seek.as_ref().map(|_| known.generation.cause);
    if cause == Some(Cause::Split) {
        if is_new {
            switchovers::return_to_own_position(id, cx);
        }
        return;
    }
    if is_new {
        if let Some(reached) = switchovers::reached_in_v1(id, cx) {
            cx.record(Change::Group(id, GroupChange::Reached(reached)));
        }
        cx.record(Change::Group(id, GroupChange::Reset));
    }
    cx.record(Change::Group(id, GroupChange::AckedElsewhere(done, cx.log().earliest())));
    if cause == Some(Cause::Seek) {
        switchovers::note_reached(id, cx.state().subscriptions[&id].cursor.floor(), false, cx);
    }
}
