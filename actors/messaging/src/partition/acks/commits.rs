//! How a consumer group's commits cross regions.
//!
//! A commit acks the messages below it by their ids. Those that are gone from the log have no ids to give, so the
//! group's start rises over them. The start is also what says that the group has a position.

use std::ops::Range;

use geminga_log::{Frontier, OffsetSet, ids};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Offset, SubscriptionName};

use super::{Outboxes, generations};
use crate::partition::context::Context;
use crate::state::{AckChange, Change, GroupChange, SubscriptionId, within};

/// Acks the offsets below a commit that is about to be recorded.
pub(in crate::partition) fn replicate(
    id: SubscriptionId,
    offsets: Range<Offset>,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) {
    // A commit from before another region's reset would undo that reset everywhere but here.
    let Some((name, _)) = cx.state().replicated(id).filter(|(_, known)| !known.seek_due) else { return };
    let name = name.clone();
    raise_start(id, Frontier::new(), outboxes, cx);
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
    outboxes: &mut Outboxes,
    cx: &mut Context,
) -> Option<SubscriptionName> {
    let (name, generation) = generations::after_seek(id, cx)?;
    let kept = kept_below(id, &commit, undone_from, cx).unwrap_or(vec![AckChange::Started(Frontier::new())]);
    outboxes.note_untranslated(cx);
    for change in [AckChange::Began(generation, None)].into_iter().chain(kept) {
        outboxes.record(&name, change, None, cx);
    }
    let offset = within(&commit, cx.log().end());
    cx.record(Change::Group(id, GroupChange::Reset));
    cx.record(Change::Group(id, GroupChange::Committed(commit, offset)));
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
    if offset < log.start() {
        return None;
    }
    let mut untranslated: OffsetSet = known.untranslated.ranges_in(0..offset).collect();
    // What the last commit acked is lost if another region has reset the group since.
    let group = if known.seek_due { None } else { cx.state().subscriptions[&id].group.clone() };
    untranslated.insert_range(group.unwrap_or_default().newly_covered(commit, log.range()));
    // The acks of the ledgers that are gone may have been pruned.
    let mut start = log.gone();
    for (origin, below) in known.start.iter().flatten() {
        ids::raise(&mut start, origin, ids::at(undone_from, origin).min(*below));
    }
    let acked = known.acked.below(undone_from);
    Some(vec![AckChange::Started(start), AckChange::Received(acked), AckChange::Committed(untranslated)])
}

/// Takes in what other regions have finished, after their reset if one is due.
pub(super) fn apply(id: SubscriptionId, is_reset: bool, done: OffsetSet, cx: &mut Context) {
    if cx.state().replicated(id).is_some_and(|(_, known)| known.start.is_some()) {
        if is_reset {
            cx.record(Change::Group(id, GroupChange::Reset));
        }
        cx.record(Change::Group(id, GroupChange::AckedElsewhere(done, cx.log().earliest())));
    }
}
