//! Who is in a group, and which of their requests count.
//!
//! The members share out the work themselves, so their protocols, metadata and shares are opaque here. A
//! cooperative rebalance is two ordinary ones: the members that gave something up in the first rejoin.
//!
//! Every step of a rebalance is stored, so a new coordinator goes on in the middle of one. A newcomer is stored only with
//! its first generation: until then its client may not know its id, and would leave a member behind that never rejoins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, Timestamp};
use geminga_runtime::Reply;

use super::member::Member;
use super::{CONSUMER, GroupInfo, Join, Joined, Phase, embedded, format};
use crate::format::{Part, Parts};
use crate::member::{GROUP_BYTES, MEMBER_BYTES, MEMBERS_MAX, Presence};
use crate::{Answer, GroupError, Identity};

const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 60);
const PROTOCOLS_MAX: usize = 32;
/// A group keeps its protocol type after its members have gone, when it is no longer counted.
const PROTOCOL_TYPE_BYTES: RangeInclusive<usize> = 1..=255;

/// Every reply that it is given is answered, at once or within the members' time-outs.
#[derive(Default)]
pub struct Membership {
    pub(super) phase: Phase,
    pub(super) generation: i32,
    pub(super) protocol: String,
    pub(super) leader: String,
    pub(super) members: BTreeMap<String, Member>,
    /// The ids that were given out and have not joined yet, with when they lapse.
    pub(super) promised: BTreeMap<String, Timestamp>,
    /// When those who have not rejoined, or not asked for their share, are left behind.
    pub(super) deadline: Timestamp,
    /// Until when a group that was empty waits for more members.
    pub(super) gathering: Option<Timestamp>,
    /// The members that have changed or gone since [`Membership::take_changes`].
    pub(super) unstored: BTreeSet<String>,
    pub(super) is_generation_unstored: bool,
}

impl Membership {
    /// Goes on from what was stored of a group. Every session and time-out starts over.
    pub(crate) fn restore(parts: &[(Part, Bytes)], now: Timestamp) -> Result<Self> {
        let Some((_, generation)) = parts.iter().find(|(part, _)| *part == Part::Classic) else {
            return Ok(Self::default());
        };
        let mut group = format::decode_generation(generation)?;
        for (part, value) in parts {
            if let Part::ClassicMember(id) = part {
                group.members.insert(id.clone(), format::decode_member(id.clone(), value, now)?);
            }
        }
        // With only newcomers it has nobody to wait for, and its record goes.
        group.enter(if group.members.is_empty() { Phase::Empty } else { group.phase }, now);
        group.is_generation_unstored = group.members.is_empty();
        Ok(group)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.is_generation_unstored || !self.unstored.is_empty()
    }

    pub(crate) fn take_changes(&mut self, parts: &mut Parts) {
        if !self.has_changes() {
            return;
        }
        self.is_generation_unstored = false;
        parts.push((Part::Classic, (!self.members.is_empty()).then(|| format::encode_generation(self))));
        for id in std::mem::take(&mut self.unstored) {
            let value = self.members.get(&id).map(format::encode_member);
            parts.push((Part::ClassicMember(id), value));
        }
    }

    /// Whether it holds nothing that a new one would lack.
    pub fn is_idle(&self) -> bool {
        self.members.is_empty() && self.promised.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let members = self.members.values().map(|member| member.join.bytes() + member.share.len());
        if self.is_idle() {
            0
        } else {
            GROUP_BYTES + MEMBER_BYTES * self.promised.len() + members.sum::<usize>()
        }
    }

    /// `new_id` is for a member that needs one. The group may grow by `room` bytes.
    pub fn join(
        &mut self,
        mut join: Join,
        new_id: String,
        reply: Reply<Answer<Joined>>,
        room: usize,
        now: Timestamp,
    ) {
        let former = match self.admit(&join, &new_id, room, now) {
            Ok(former) => former,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let is_restart = former.is_some() && join.who.member.is_empty();
        if join.who.member.is_empty() {
            join.who.member = new_id;
        }
        let (id, leader) = (join.who.member.clone(), self.leader.clone());
        self.promised.remove(&id);
        let mut member = Member::new(join, now);
        let mut keeps_generation = false;
        if let Some((former_id, mut former)) = former.and_then(|former| self.members.remove_entry(&former)) {
            former.refuse(if is_restart { GroupError::Fenced } else { GroupError::Rebalancing }, now);
            let is_same = former.join.protocols == member.join.protocols;
            keeps_generation = former.join.protocol_type == member.join.protocol_type
                && match self.phase {
                    Phase::Stable if is_restart => member.join.metadata(&self.protocol).is_some(),
                    // A leader rejoins when it has seen that the work has changed.
                    Phase::Stable => is_same && id != leader,
                    // After a restart the leader's shares would name the former id.
                    Phase::CompletingRebalance => is_same && !is_restart,
                    _ => false,
                };
            (member.share, member.join.who.instance) = (former.share, former.join.who.instance);
            if leader == former_id {
                self.leader.clone_from(&id);
            }
            self.unstored.extend([former_id, id.clone()]);
        }
        if keeps_generation {
            self.members.insert(id.clone(), member);
            // A leader that has restarted has to know that it leads, since no other member watches for new work.
            // The shares that it then works out are ignored.
            drop(reply.send(Ok(self.view_of(&id))));
        } else {
            self.members.insert(id, Member { joining: Some(reply), ..member });
            self.rebalance(now);
        }
    }

    /// Checks a request to join, and finds the member whose place it takes.
    fn admit(&mut self, join: &Join, new_id: &str, room: usize, now: Timestamp) -> Answer<Option<String>> {
        if !SESSION_TIMEOUTS.contains(&join.session_timeout) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let who = &join.who;
        let is_promised = who.instance.is_none() && self.promised.contains_key(&who.member);
        let former = match who.member.is_empty() || is_promised {
            true => self.holder_of(who).cloned(),
            false => Some(self.member(who)?.join.who.member.clone()),
        };
        let others = || {
            self.members.iter().filter(|(id, _)| Some(*id) != former.as_ref()).map(|(_, other)| &other.join)
        };
        let is_shared = |(name, _): &(String, _)| others().all(|other| other.metadata(name).is_some());
        if !PROTOCOL_TYPE_BYTES.contains(&join.protocol_type.len())
            || join.protocols.len() > PROTOCOLS_MAX
            || others().any(|other| other.protocol_type != join.protocol_type)
            || !join.protocols.iter().any(is_shared)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        let held = former.as_ref().and_then(|id| self.members.get(id)).map(|former| former.join.bytes());
        let held = held.or(is_promised.then_some(MEMBER_BYTES));
        let needed = join.bytes() + if self.is_idle() { GROUP_BYTES } else { 0 };
        let is_crowded = held.is_none() && self.members.len() + self.promised.len() >= MEMBERS_MAX;
        if is_crowded || needed.saturating_sub(held.unwrap_or(0)) > room {
            return Err(GroupError::Full);
        }
        if join.takes_id_first && who.member.is_empty() && who.instance.is_none() {
            self.promised.insert(new_id.into(), now + join.session_timeout);
            return Err(GroupError::MemberIdRequired(new_id.into()));
        }
        Ok(former)
    }

    pub fn heartbeat(&mut self, who: &Identity, generation: i32, now: Timestamp) -> Answer<()> {
        self.hear(who, generation, Phase::PreparingRebalance, now).map(drop)
    }

    /// Admits a commit, and says whether it comes from outside an empty group.
    pub fn admit_commit(&mut self, who: &Identity, generation: i32, now: Timestamp) -> Answer<bool> {
        if generation < 0 && self.members.is_empty() {
            return Ok(true);
        }
        // While the next generation is prepared, members commit what they are about to give up.
        self.hear(who, generation, Phase::CompletingRebalance, now).map(|_| false)
    }

    /// For how long no member has been heard from, if there are any.
    pub fn silence(&self, now: Timestamp) -> Option<Duration> {
        self.members.values().map(|member| member.silence(now)).min()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// What kind of group its members expect, if there are any.
    pub fn protocol_type(&self) -> Option<&str> {
        self.members.values().next().map(|any| any.join.protocol_type.as_str())
    }

    /// The topics that the consumers with a client id read, or all of them.
    pub fn subscribed(&self, client_id: Option<&str>) -> BTreeSet<String> {
        let joins = self.members.values().map(|member| &member.join);
        let joins = joins
            .filter(|join| join.protocol_type == CONSUMER && client_id.is_none_or(|id| id == join.client_id));
        // Most members say the same.
        let said: BTreeSet<_> = joins.filter_map(|join| Some(&join.protocols.first()?.1)).collect();
        said.into_iter().filter_map(|metadata| embedded::subscribed_topics(metadata)).flatten().collect()
    }

    /// A static member can be named by its instance id alone.
    pub fn leave(&mut self, mut who: Identity, now: Timestamp) -> Answer<()> {
        if let Some(holder) = self.holder_of(&who).filter(|_| who.member.is_empty()) {
            who.member.clone_from(holder);
        }
        if self.promised.remove(&who.member).is_none() {
            self.member(&who)?;
            self.remove(|member| member.join.who.member == who.member, now);
        }
        Ok(())
    }

    /// The group may grow by `room` bytes.
    pub fn sync(
        &mut self,
        who: &Identity,
        generation: i32,
        shares: Vec<(String, Bytes)>,
        reply: Reply<Answer<Bytes>>,
        room: usize,
        now: Timestamp,
    ) {
        let (is_stable, is_leader) = (self.phase == Phase::Stable, who.member == self.leader);
        let is_too_large = is_leader && shares.iter().map(|(_, share)| share.len()).sum::<usize>() > room;
        match self.hear(who, generation, Phase::PreparingRebalance, now) {
            Err(error) => return drop(reply.send(Err(error))),
            Ok(member) if is_stable => return drop(reply.send(Ok(member.share.clone()))),
            Ok(_) if is_too_large => return drop(reply.send(Err(GroupError::Full))),
            Ok(member) => {
                member.answer_sync(Err(GroupError::Rebalancing), now);
                member.syncing = Some(reply);
            }
        }
        if is_leader {
            let mut shares: BTreeMap<_, _> = shares.into_iter().collect();
            self.phase = Phase::Stable;
            for (id, member) in &mut self.members {
                member.share = shares.remove(id).unwrap_or_default();
                member.answer_sync(Ok(member.share.clone()), now);
                self.unstored.insert(id.clone());
            }
        }
    }

    /// Renews the session of a member of this generation, whose request cannot be served during `busy`.
    fn hear(&mut self, who: &Identity, generation: i32, busy: Phase, now: Timestamp) -> Answer<&mut Member> {
        let (is_current, is_busy) = (generation == self.generation, self.phase == busy);
        let member = self.member(who)?;
        if !is_current {
            return Err(GroupError::IllegalGeneration);
        }
        member.presence = Presence::heard(now);
        if is_busy { Err(GroupError::Rebalancing) } else { Ok(member) }
    }

    fn member(&mut self, who: &Identity) -> Answer<&mut Member> {
        match self.holder_of(who) {
            Some(holder) if *holder != who.member => Err(GroupError::Fenced),
            None if who.instance.is_some() => Err(GroupError::UnknownMember),
            _ => self.members.get_mut(&who.member).ok_or(GroupError::UnknownMember),
        }
    }

    /// The member that has an identity's instance id.
    fn holder_of(&self, who: &Identity) -> Option<&String> {
        let instance = who.instance.as_ref()?;
        self.members
            .iter()
            .find(|(_, member)| member.join.who.instance.as_ref() == Some(instance))
            .map(|(id, _)| id)
    }

    pub(super) fn view_of(&self, id: &str) -> Joined {
        Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member: id.into(),
            members: if id == self.leader { self.describe().members } else { Vec::new() },
        }
    }

    pub fn describe(&self) -> GroupInfo {
        GroupInfo {
            phase: self.phase,
            protocol_type: self.protocol_type().unwrap_or_default().into(),
            protocol: self.protocol.clone(),
            members: self.members.values().map(|member| member.describe(&self.protocol)).collect(),
        }
    }
}
