//! Consumer groups' commits. A group is a subscription that has no actor and keeps no message.

use std::time::Duration;

use geminga_catalog::name_taken;
use geminga_protocol::admin::{Commit, SubscriptionInfo};
use geminga_protocol::messaging::SubscriptionType;
use geminga_protocol::{Error, Offset, Result, SubscriptionName, Timestamp};
use geminga_runtime::Reply;

use super::{Cx, Partition};
use crate::state::{Change, GroupChange, SubscriptionId, SubscriptionState, within};

/// How long after the last sign of life a position waits for messages that were committed in another region.
const ARRIVAL_WAIT: Duration = Duration::from_secs(5);

pub(crate) enum CommitsMsg {
    /// The flag says that it came from outside an empty group.
    Commit(SubscriptionName, Commit, bool, Reply<Result<Committed>>),
    Position(SubscriptionName, Reply<Result<Option<Commit>>>),
    /// Answers once the partition has the catalog's registrations.
    Refresh(Reply<Result<()>>),
}

/// What became of a commit.
pub(crate) enum Committed {
    Durable,
    /// It was not stored, since the partition knows no such group.
    Unregistered,
    /// It was not stored, since it goes back from this offset and so has to begin a generation.
    Resets(SubscriptionId, Offset),
}

impl Partition {
    pub(super) fn handle_commits(&mut self, message: CommitsMsg, cx: &mut Cx) {
        match message {
            CommitsMsg::Commit(name, commit, from_outside, reply) => {
                match self.commit_for(&name, commit, from_outside, cx) {
                    Committed::Durable => {
                        let answer =
                            |durable: Result<()>| drop(reply.send(durable.map(|()| Committed::Durable)));
                        self.record([], Some(Box::new(answer)), cx);
                    }
                    other => drop(reply.send(Ok(other))),
                }
            }
            CommitsMsg::Position(name, reply) => {
                self.after_claims(&name.clone(), cx, move |partition, applied, cx| {
                    let position = applied.and_then(|()| partition.position_of(&name));
                    // An owner that has been replaced, and has not noticed, would give an old commit.
                    partition.probe(Some(Box::new(|owned| drop(reply.send(owned.and(position))))), cx);
                })
            }
            CommitsMsg::Refresh(reply) => {
                self.after_refresh(cx, |_, refreshed, _| drop(reply.send(refreshed)))
            }
        }
    }

    fn commit_for(
        &mut self,
        name: &SubscriptionName,
        commit: Commit,
        from_outside: bool,
        cx: &mut Cx,
    ) -> Committed {
        let Some((id, SubscriptionState { cursor, group: Some(group), .. })) = self.state.named(name) else {
            return Committed::Unregistered;
        };
        let (log, earliest) = (self.log.range(), self.log.index.read().earliest());
        if let Some(position) = group.position(cursor, earliest)
            && group.goes_back(&commit, from_outside, &position)
        {
            return Committed::Resets(id, within(&position, log.end));
        }
        if !group.has(&commit, log.end) {
            let (offset, claimed) = (within(&commit, log.end), group.newly_claimed(&commit, log));
            self.claim_commit(id, claimed, cx);
            self.record([Change::Group(id, GroupChange::Committed(commit, offset))], None, cx);
            self.advance_claims(cx);
        }
        Committed::Durable
    }

    fn position_of(&self, name: &SubscriptionName) -> Result<Option<Commit>> {
        let Some((id, subscription)) = self.state.named(name) else { return Ok(None) };
        let group = subscription.group.as_ref().ok_or_else(|| name_taken(&self.topic.name, name, false))?;
        let index = self.log.index.read();
        let position = group.position(&subscription.cursor, index.earliest());
        // A consumer that began at the end would be given the rest of what is claimed when that arrives.
        let is_ahead = group.is_overtaken
            && self.state.claimed(id).is_some_and(|(_, known)| known.is_waiting())
            && position.as_ref().is_some_and(|at| within(at, index.marks.end) == index.marks.end);
        let heard = index.segments.iter().rfind(|newest| newest.entries > 0).map(|newest| newest.last_append);
        let now = self.shared.env.clock.now();
        let is_recent = |heard: &Timestamp| now.since(*heard).max(heard.since(now)) < ARRIVAL_WAIT;
        if is_ahead && [heard, self.claims.group_news].iter().flatten().any(is_recent) {
            return Err(Error::unavailable(format!("messages that {name} has committed are still arriving")));
        }
        Ok(position)
    }

    /// The groups that have a position here.
    pub(super) fn describe_groups(&self) -> Vec<SubscriptionInfo> {
        let index = self.log.index.read();
        let describe = |(name, floor, backlog)| SubscriptionInfo {
            name,
            kind: Some(SubscriptionType::Group),
            floor,
            backlog,
            oldest_unacked: None,
            delayed: 0,
            dropped_chunks: 0,
            consumers: Vec::new(),
        };
        let groups = self.state.subscriptions.values().filter(|subscription| subscription.group.is_some());
        groups.filter_map(|group| group.standing(&index)).map(describe).collect()
    }
}
