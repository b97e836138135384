//! How a group gets from one generation to the next, and whom it leaves behind.

use std::time::Duration;

use geminga_protocol::Timestamp;

use super::member::Member;
use super::{Membership, Phase};
use crate::GroupError;

/// A group that was empty waits until nobody has joined for this long, since members tend to start together.
pub const GATHER: Duration = Duration::from_millis(500);
/// The shortest that a phase is given, whatever the members ask for.
const PHASE_TIME_MIN: Duration = Duration::from_secs(1);

impl Membership {
    /// When [`Membership::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let is_forming = matches!(self.phase, Phase::PreparingRebalance | Phase::CompletingRebalance);
        let sessions =
            self.members.values().filter_map(Member::expires).chain(self.promised.values().copied());
        sessions.chain(self.gathering).chain(is_forming.then_some(self.deadline)).min()
    }

    pub fn tick(&mut self, now: Timestamp) {
        self.promised.retain(|_, lapses| *lapses > now);
        self.gathering.take_if(|until| *until <= now);
        self.remove(|member| member.expires().is_some_and(|expires| expires <= now), now);
        match self.phase {
            Phase::PreparingRebalance if self.deadline <= now => {
                self.gathering = None;
                // A static member keeps its place for as long as its session lasts.
                let is_late =
                    |member: &Member| member.joining.is_none() && member.join.who.instance.is_none();
                let late = self.members.extract_if(.., |_, member| is_late(member));
                self.unstored.extend(late.map(|(id, _)| id));
                self.form_generation(now);
            }
            Phase::PreparingRebalance => self.form_if_all_joined(now),
            Phase::CompletingRebalance if self.deadline <= now => {
                self.remove(|member| member.syncing.is_none(), now)
            }
            _ => {}
        }
    }

    pub(super) fn remove(&mut self, goes: impl Fn(&Member) -> bool, now: Timestamp) {
        let gone: Vec<_> = self.members.extract_if(.., |_, member| goes(member)).collect();
        if !gone.is_empty() {
            for (id, mut member) in gone {
                member.refuse(GroupError::UnknownMember, now);
                self.unstored.insert(id);
            }
            self.rebalance(now);
        }
    }

    /// Takes in that the members have changed, or that one waits for the next generation.
    pub(super) fn rebalance(&mut self, now: Timestamp) {
        if self.phase == Phase::Empty || self.gathering.is_some() {
            self.gathering = Some(now + GATHER).filter(|_| !self.members.is_empty());
        }
        if self.phase != Phase::PreparingRebalance {
            self.members
                .values_mut()
                .for_each(|member| member.answer_sync(Err(GroupError::Rebalancing), now));
            self.enter(Phase::PreparingRebalance, now);
        }
        self.form_if_all_joined(now);
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Timestamp) {
        self.is_generation_unstored = true;
        let timeouts = self.members.values().map(|member| member.join.rebalance_timeout);
        (self.phase, self.deadline) = (phase, now + timeouts.fold(PHASE_TIME_MIN, Duration::max));
    }

    fn form_if_all_joined(&mut self, now: Timestamp) {
        if self.gathering.is_none() && self.members.values().all(|member| member.joining.is_some()) {
            self.form_generation(now);
        }
    }

    fn form_generation(&mut self, now: Timestamp) {
        let joined = || self.members.iter().filter(|(_, member)| member.joining.is_some()).map(|(id, _)| id);
        let Some(leader) = joined().find(|id| **id == self.leader).or(joined().next()).cloned() else {
            // Only static members are left, if any, and none of them can lead.
            return self
                .enter(if self.members.is_empty() { Phase::Empty } else { Phase::PreparingRebalance }, now);
        };
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        (self.protocol, self.leader) = (self.elect_protocol(&leader), leader);
        self.enter(Phase::CompletingRebalance, now);
        self.members.values_mut().for_each(|member| member.share.clear());
        self.unstored.extend(self.members.keys().cloned());
        let views: Vec<_> = self.members.keys().map(|id| self.view_of(id)).collect();
        self.members.values_mut().zip(views).for_each(|(member, view)| member.answer_join(Ok(view), now));
    }

    /// Of the protocols that all have, the one that most prefer. The leader's order settles a tie.
    fn elect_protocol(&self, leader: &str) -> String {
        let joins = || self.members.values().map(|member| &member.join);
        let offered = self.members.get(leader).into_iter().flat_map(|leader| &leader.join.protocols);
        let shared: Vec<_> = offered
            .map(|(name, _)| name)
            .filter(|name| joins().all(|join| join.metadata(name).is_some()))
            .collect();
        let votes: Vec<_> = joins()
            .filter_map(|join| join.protocols.iter().map(|(name, _)| name).find(|name| shared.contains(name)))
            .collect();
        let count = |name: &&String| votes.iter().filter(|vote| *vote == name).count();
        shared.iter().copied().rev().max_by_key(count).cloned().unwrap_or_default()
    }
}
