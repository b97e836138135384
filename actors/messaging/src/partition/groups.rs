//! Consumer groups' starts and commits. A group is a subscription that has no actor and keeps no message.

use std::time::Duration;

use geminga_catalog::{SubscriptionKind, name_taken};
use geminga_protocol::admin::{Commit, SubscriptionInfo};
use geminga_protocol::messaging::SubscriptionType;
use geminga_protocol::{Error, Result, SubscriptionName, Timestamp};

use super::acks::switchovers::{self, Runs};
use super::acks::{Outboxes, Rounds, commits};
use super::context::Context;
use super::pending::Pending;
use super::{Answer, Committed, MemberStarted, Token};
use crate::state::{Change, GroupChange, Standing, SubscriptionState, not_below, within};

/// How long after the last sign of life a position waits for messages that were committed in another region.
const ARRIVAL_WAIT: Duration = Duration::from_secs(5);

/// Records a commit, unless it needs more than that. `is_from_outside` says that no member of the group made it.
pub(super) fn commit(
    name: &SubscriptionName,
    commit: Commit,
    is_from_outside: bool,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) -> Committed {
    let Some((id, SubscriptionState { cursor, group: Some(group), .. })) = cx.state().named(name) else {
        return Committed::Unregistered;
    };
    let log = cx.log();
    let position = group.position(cursor, log.earliest());
    let runs = switchovers::runs(id, cx);
    // A member that had started after the other region's would have switched the group over. Of a consumer that is no
    // member only the commits are seen.
    let runs_in_both = runs == Runs::Elsewhere
        && (!is_from_outside || position.as_ref().is_some_and(|at| group.goes_on_behind(&commit, at)));
    let is_repeat = group.has(&commit, log.end());
    if runs == Runs::Split || runs_in_both || cx.policies().keeps_group_local(name) {
        match runs {
            Runs::Split if is_repeat => return Committed::Durable,
            Runs::Split => {}
            _ => switchovers::split(id, outboxes, cx),
        }
    } else if let Some(position) = position.filter(|at| group.goes_back(&commit, is_from_outside, at)) {
        return Committed::Resets(id, within(&position, log.end()));
    } else {
        match runs {
            Runs::Here if is_repeat => return Committed::Durable,
            Runs::Here => {}
            _ => switchovers::switch_over(id, outboxes, cx),
        }
        commits::replicate(id, &commit, outboxes, cx);
    }
    let offset = within(&commit, cx.log().end());
    cx.record(Change::Group(id, GroupChange::Committed(commit, offset)));
    switchovers::note_reached(id, offset, true, cx);
    Committed::Durable
}

/// Answers a commit, once it is durable if it was stored.
pub(super) fn answer(token: Token, committed: Result<Committed>, cx: &mut Context) {
    match committed {
        Ok(Committed::Durable) => {
            cx.after_durable(Pending::Answer(token, Answer::Committed(Committed::Durable)))
        }
        unstored => cx.answer(token, unstored.map(Answer::Committed)),
    }
}

/// Where a member starts. `runs_elsewhere` is whether the group is running in another region, if that has been asked.
///
/// A start crosses like a commit, so the other regions have a position even where the group never commits. If it has
/// none here either, theirs is the start of the log: the member does not say where `auto.offset.reset` takes it.
pub(super) fn start_member(
    name: &SubscriptionName,
    runs_elsewhere: Option<bool>,
    rounds: &Rounds,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) -> Result<MemberStarted> {
    let found = position(name, rounds, outboxes, cx)?;
    if outboxes.is_empty() || cx.policies().keeps_group_local(name) {
        return Ok(MemberStarted::At(found));
    }
    let Some((id, SubscriptionState { group: Some(group), .. })) = cx.state().named(name) else {
        return Ok(MemberStarted::Unregistered);
    };
    let runs = switchovers::runs(id, cx);
    let is_foreign = runs == Runs::Elsewhere || group.is_overtaken;
    match (runs, runs_elsewhere) {
        (Runs::Here | Runs::Split, _) => return Ok(MemberStarted::At(found)),
        (_, None) if is_foreign => return Ok(MemberStarted::Undecided),
        (_, Some(true)) if is_foreign => switchovers::split(id, outboxes, cx),
        _ => switchovers::switch_over(id, outboxes, cx),
    }
    let standing = cx.state().subscriptions[&id].standing(cx.log());
    switchovers::note_reached(id, standing.map_or(cx.log().earliest(), |standing| standing.floor), true, cx);
    position(name, rounds, outboxes, cx).map(MemberStarted::At)
}

/// Where a group goes on. One that has been made local first gives up what it has read in other regions.
pub(super) fn position(
    name: &SubscriptionName,
    rounds: &Rounds,
    outboxes: &mut Outboxes,
    cx: &mut Context,
) -> Result<Option<Commit>> {
    let Some((id, subscription)) = cx.state().named(name) else { return Ok(None) };
    let taken = || name_taken(&cx.topic.name, name, subscription.kind(), SubscriptionKind::ConsumerGroup);
    let group = subscription.group.as_ref().ok_or_else(taken)?;
    let is_local = cx.policies().keeps_group_local(name);
    if is_local && group.is_overtaken {
        switchovers::split(id, outboxes, cx);
    }
    let SubscriptionState { cursor, group: Some(group), .. } = &*cx.state().subscriptions[&id] else {
        panic!("a split made a group into a subscription")
    };
    let log = cx.log();
    let position = group.position(cursor, log.earliest());
    if !is_local && switchovers::runs(id, cx) == Runs::Split {
        // While it runs in the other region alone, retention passes its position here.
        return Ok(position.map(|own| not_below(own, log.earliest())));
    }

    // Say the group committed 100 in us, and only 60 of those messages have come here. A consumer that began at 60
    // now would be given the other 40 as they arrive. So it is put off for as long as they seem to be on their way.
    // If some came during the round that has just ended, the position is short of the end of the log.
    let is_at_end = position.as_ref().is_some_and(|at| within(at, log.end()) == log.end());
    let awaits_messages = group.is_overtaken
        && cx.state().replicated(id).is_some_and(|(_, acks)| acks.is_waiting())
        && (is_at_end || rounds.is_behind(name));
    let last_arrival =
        log.segments.iter().rfind(|newest| newest.entries > 0).map(|newest| newest.last_append);
    let is_recent = |heard: Timestamp| cx.now().since(heard).max(heard.since(cx.now())) < ARRIVAL_WAIT;
    if awaits_messages && (last_arrival.is_some_and(is_recent) || rounds.group_news.is_some_and(is_recent)) {
        return Err(Error::unavailable(format!("messages that {name} has committed are still arriving")));
    }
    Ok(position)
}

/// The groups that have a position here.
pub(super) fn describe(cx: &Context) -> Vec<SubscriptionInfo> {
    let describe = |id, Standing { name, floor, backlog }| SubscriptionInfo {
        split: switchovers::runs(id, cx) == Runs::Split && !cx.policies().keeps_group_local(&name),
        name,
        kind: Some(SubscriptionType::Group),
        floor,
        backlog,
        oldest_unacked: None,
        delayed: 0,
        dropped_chunks: 0,
        consumers: Vec::new(),
    };
    let groups = cx.state().subscriptions.iter().filter(|(_, subscription)| subscription.group.is_some());
    groups.filter_map(|(id, group)| Some(describe(*id, group.standing(cx.log())?))).collect()
}
