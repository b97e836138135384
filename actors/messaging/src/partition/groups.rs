//! Consumer groups' commits. A group is a subscription that has no actor and keeps no message.

use std::time::Duration;

use geminga_catalog::name_taken;
use geminga_protocol::admin::{Commit, SubscriptionInfo};
use geminga_protocol::messaging::SubscriptionType;
use geminga_protocol::{Error, Result, SubscriptionName, Timestamp};

use super::Committed;
use super::acks::{Outboxes, commits};
use super::context::Context;
use crate::state::{Change, GroupChange, Standing, SubscriptionState, within};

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
    if let Some(position) = group.position(cursor, log.earliest())
        && group.goes_back(&commit, is_from_outside, &position)
    {
        return Committed::Resets(id, within(&position, log.end()));
    }
    if !group.has(&commit, log.end()) {
        let offset = within(&commit, log.end());
        let covered = group.newly_covered(&commit, log.range());
        commits::replicate(id, covered, outboxes, cx);
        cx.record(Change::Group(id, GroupChange::Committed(commit, offset)));
    }
    Committed::Durable
}

/// Where a group goes on. `group_news` is when another region last had something new to say of any group.
pub(super) fn position(
    name: &SubscriptionName,
    group_news: Option<Timestamp>,
    cx: &Context,
) -> Result<Option<Commit>> {
    let Some((id, subscription)) = cx.state().named(name) else { return Ok(None) };
    let group = subscription.group.as_ref().ok_or_else(|| name_taken(&cx.topic.name, name, false))?;
    let log = cx.log();
    let position = group.position(&subscription.cursor, log.earliest());

    // Say the group committed 100 in us, and only 60 of those messages have come here. A consumer that began at 60
    // now would be given the other 40 as they arrive. So it is put off for as long as they seem to be on their way.
    let awaits_messages = group.is_overtaken
        && cx.state().replicated(id).is_some_and(|(_, acks)| acks.is_waiting())
        && position.as_ref().is_some_and(|at| within(at, log.end()) == log.end());
    let last_arrival =
        log.segments.iter().rfind(|newest| newest.entries > 0).map(|newest| newest.last_append);
    let is_recent = |heard: Timestamp| cx.now().since(heard).max(heard.since(cx.now())) < ARRIVAL_WAIT;
    if awaits_messages && (last_arrival.is_some_and(is_recent) || group_news.is_some_and(is_recent)) {
        return Err(Error::unavailable(format!("messages that {name} has committed are still arriving")));
    }
    Ok(position)
}

/// The groups that have a position here.
pub(super) fn describe(cx: &Context) -> Vec<SubscriptionInfo> {
    let describe = |Standing { name, floor, backlog }| SubscriptionInfo {
        name,
        kind: Some(SubscriptionType::Group),
        floor,
        backlog,
        oldest_unacked: None,
        delayed: 0,
        dropped_chunks: 0,
        consumers: Vec::new(),
    };
    let groups = cx.state().subscriptions.values().filter(|subscription| subscription.group.is_some());
    groups.filter_map(|group| group.standing(cx.log())).map(describe).collect()
}
