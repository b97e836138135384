//! Which region's commits a consumer group follows.
//!
//! A group's position is a pair with what its consumers have made of the messages, so only the commits of the region
//! that runs it may move it. A region **switches it over** as a consumer starts there. That begins a generation, with the
//! acks that have crossed by then:
//!
//! 1. us commits 100, which crosses, and then 105, which does not. us dies.
//! 2. A consumer starts in eu, at 100. The new generation has 0..100.
//! 3. us returns. Its 105 is of the old generation, so eu passes over it, and us drops it for eu's acks. The five
//!    messages are read again, wherever the group runs.
//!
//! A group that turns out to run in two regions at once is **split**. Each region goes back to where its own consumers
//! had got to, and no commit crosses until a reset joins them again.

use std::time::Duration;

use geminga_protocol::{Offset, SubscriptionName, Timestamp};

use super::{Outboxes, generations};
use crate::partition::context::Context;
use crate::partition::home::Duty;
use crate::partition::{Effect, Notice};
use crate::state::{AckChange, AckUpdate, Cause, Change, Generation, GroupChange, GroupState, Reached};
use crate::state::{ReplicatedAcks, SubscriptionId, within};

/// A commit that seems to be this much later than another region's switchover may still have come before it.
const CLOCKS_DIFFER_BY: Duration = Duration::from_secs(30);

/// Where a group is known to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Runs {
    /// No region has switched it over since it was made or reset.
    Nowhere,
    Here,
    Elsewhere,
    Split,
}

pub(in crate::partition) fn runs(id: SubscriptionId, cx: &Context) -> Runs {
    // A namespace that has a home has one set of groups, which moves with it.
    if cx.duty != Duty::Own {
        return Runs::Here;
    }
    let Some((_, known)) = cx.state().replicated(id) else { return Runs::Nowhere };
    match (known.generation.cause, &known.generation.seek) {
        (Cause::Split, _) => Runs::Split,
        (Cause::Switchover, Some((_, region))) if *region != cx.origin.region => Runs::Elsewhere,
        // A region that was rebuilt hears of its own switchover from the others.
        (Cause::Switchover, _) if !known.seek_due => Runs::Here,
        _ => Runs::Nowhere,
    }
}

/// Has the other regions follow this one's commits, and drop those that it has not heard of.
pub(in crate::partition) fn switch_over(id: SubscriptionId, outboxes: &mut Outboxes, cx: &mut Context) {
    let Some((name, known)) = cx.state().replicated(id) else { return };
    let name = name.clone();
    let generation = generations::next(&known.generation, Cause::Switchover, cx);
    if known.seek_due {
        // The cursor is of an earlier generation, so none of it is known to have been read.
        cx.record(Change::Group(id, GroupChange::Reset));
        cx.record(Change::Group(id, GroupChange::AckedElsewhere(Default::default(), cx.log().earliest())));
    } else if let Some(reached) = reached_in_v1(id, cx).filter(|_| cx.log().is_table()) {
        // With no remote region, version 0.1 dropped the commits of the keys from before the start of the log.
        let committed = cx.log().earliest().min(reached.offset)..reached.offset;
        outboxes.note_untranslated(cx);
        outboxes.record(&name, AckChange::Committed(committed.into()), None, cx);
    }
    outboxes.record(&name, AckChange::Continued(generation), None, cx);
}

pub(super) fn reached_in_v1(id: SubscriptionId, cx: &Context) -> Option<Reached> {
    cx.state().subscriptions[&id].group.as_ref()?.reached_in_v1()
}

/// Gives the group a position of its own in each region.
pub(in crate::partition) fn split(id: SubscriptionId, outboxes: &mut Outboxes, cx: &mut Context) {
    if let Some(generation) = cx.state().replicated(id).map(|(_, known)| known.generation.clone()) {
        split_after(&generation, id, outboxes, cx);
    }
}

fn split_after(generation: &Generation, id: SubscriptionId, outboxes: &mut Outboxes, cx: &mut Context) {
    let name = cx.state().subscriptions[&id].name.clone();
    let generation = generations::next(generation, Cause::Split, cx);
    outboxes.record(&name, AckChange::Continued(generation), None, cx);
    return_to_own_position(id, cx);
}

/// Answers another region's switchover with a split, if the group has gone on here since or is split already. Says
/// whether it has.
pub(super) fn refuse_switchover(update: &AckUpdate, outboxes: &mut Outboxes, cx: &mut Context) -> bool {
    let theirs = &update.generation;
    let (Cause::Switchover, Some((stamp, _))) = (theirs.cause, &theirs.seek) else { return false };
    let Some((id, subscription)) = cx.state().named(&update.subscription) else { return false };
    let (Some(group), Some((_, known))) = (&subscription.group, cx.state().replicated(id)) else {
        return false;
    };
    let ours = &known.generation;
    let margin = if has_all_acks(update, known) { CLOCKS_DIFFER_BY } else { Duration::ZERO };
    let has_gone_on =
        group.reached.and_then(|reached| reached.at).is_some_and(|at| at.since(Timestamp(*stamp)) > margin);
    let is_refused =
        ours.deletions == theirs.deletions && ours < theirs && (has_gone_on || ours.cause == Cause::Split);
    if is_refused {
        split_after(theirs, id, outboxes, cx);
    }
    is_refused
}

/// Whether another region has every commit that is known here.
fn has_all_acks(update: &AckUpdate, known: &ReplicatedAcks) -> bool {
    let mut lacking = known.acked.clone();
    lacking -= &update.acked;
    if let Some(start) = &update.start {
        lacking.remove_below(start);
    }
    lacking.is_empty() && known.untranslated.is_empty()
}

/// What each region does once a group is split.
pub(super) fn return_to_own_position(id: SubscriptionId, cx: &mut Context) {
    let subscription = &cx.state().subscriptions[&id];
    let name = subscription.name.clone();
    let own = subscription.group.as_ref().unwrap_or(&GroupState::default()).own_position(cx.log().earliest());
    let offset = within(&own, cx.log().end());
    cx.record(Change::Group(id, GroupChange::Reset));
    cx.record(Change::Group(id, GroupChange::Committed(own, offset)));
    if !cx.policies().keeps_group_local(&name) {
        cx.emit(Effect::Notice(Notice::GroupSplit(name)));
    }
}

/// Notes how far the group has got in this region: by a consumer, or else by a reset.
pub(in crate::partition) fn note_reached(
    id: SubscriptionId,
    offset: Offset,
    is_by_consumer: bool,
    cx: &mut Context,
) {
    let at = is_by_consumer.then_some(cx.now());
    cx.record(Change::Group(id, GroupChange::Reached(Reached { offset, at })));
}

/// Whether a name is that of a group which a policy keeps from other regions. A tombstone does not say whose it is.
pub(super) fn is_local(name: &SubscriptionName, generation: &Generation, cx: &Context) -> bool {
    let is_group_here = || cx.state().named(name).is_some_and(|(_, state)| state.kind().is_group());
    cx.policies().keeps_group_local(name) && (generation.kind.is_group() || is_group_here())
}
