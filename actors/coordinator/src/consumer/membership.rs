//! Who is in a group, and what each is to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, Timestamp};
use geminga_runtime::Rng;

use super::member::{Member, Profile};
use super::{Beat, GroupInfo, Heartbeat, JOIN, LEAVE, MemberInfo, STEP_OUT, State, format};
use crate::assignment::{
    Assignment, Assignor, Subscriber, Topics, Wanted, decode_topics, encode_topics, overlapping,
};
use crate::format::{Part, Parts};
use crate::member::{GROUP_BYTES, MEMBERS_MAX, Presence};
use crate::{Answer, GroupError, Identity};

/// Another region takes a group for running if it hears from a member within 4 s, so this is below Kafka's 5 s.
const INTERVAL: Duration = Duration::from_secs(3);
/// A member that waits for its topics or its partitions asks sooner.
const WAITING_INTERVAL: Duration = Duration::from_millis(200);
/// The epoch of a group before its first assignment, in which members hold nothing.
const FIRST_EPOCH: i32 = 1;
/// How many different subscriptions of a group may have a pattern. Each can come to all the namespace's topics.
pub(super) const PATTERNS_MAX: usize = 64;

pub struct Membership {
    epoch: i32,
    /// The epoch that the members' targets are of.
    target_epoch: i32,
    members: BTreeMap<String, Member>,
    /// What their profiles cost.
    member_bytes: usize,
    /// All that any member is assigned or has yet to give up. No other member is given it.
    held: Assignment,
    topics: Topics,
    topic_bytes: usize,
    lookup: Lookup,
    /// The members that have changed or gone since [`Membership::take_changes`].
    unstored: BTreeSet<String>,
    are_epochs_unstored: bool,
    are_topics_unstored: bool,
}

/// How `topics` stands to the members' subscriptions. Targets are worked out only when it is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    Complete,
    Incomplete,
    /// They come to more partitions than the group has room for.
    TooLarge,
}

impl Default for Membership {
    fn default() -> Self {
        Self {
            epoch: FIRST_EPOCH,
            target_epoch: FIRST_EPOCH,
            members: BTreeMap::new(),
            member_bytes: 0,
            held: Assignment::default(),
            topics: Topics::default(),
            topic_bytes: 0,
            lookup: Lookup::Complete,
            unstored: BTreeSet::new(),
            are_epochs_unstored: false,
            are_topics_unstored: false,
        }
    }
}

impl Membership {
    /// Goes on from what was stored of a group. Every session and time-out starts over.
    pub(crate) fn restore(parts: &[(Part, Bytes)], now: Timestamp) -> Result<Self> {
        let mut group = Self::default();
        for (part, value) in parts {
            match part {
                Part::Consumer => (group.epoch, group.target_epoch) = format::decode_epochs(value)?,
                Part::Topics => group.topics = decode_topics(value)?,
                Part::ConsumerMember(id) => {
                    let member = format::decode_member(value, now)?;
                    group.member_bytes += member.profile.bytes(id);
                    group.members.insert(id.clone(), member);
                }
                _ => {}
            }
        }
        let members = group.members.values().filter(|member| !member.profile.is_sharing);
        group.held =
            members.flat_map(|member| member.assigned.iter().chain(member.revoking.iter())).collect();
        group.topic_bytes = group.topics.bytes();
        group.check_lookup();
        Ok(group)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.are_epochs_unstored || self.are_topics_unstored || !self.unstored.is_empty()
    }

    pub(crate) fn take_changes(&mut self, parts: &mut Parts) {
        let has_members = !self.members.is_empty();
        if std::mem::take(&mut self.are_epochs_unstored) {
            parts.push((
                Part::Consumer,
                has_members.then(|| format::encode_epochs(self.epoch, self.target_epoch)),
            ));
        }
        if std::mem::take(&mut self.are_topics_unstored) {
            parts.push((Part::Topics, has_members.then(|| encode_topics(&self.topics))));
        }
        for id in std::mem::take(&mut self.unstored) {
            let value = self.members.get(&id).map(format::encode_member);
            parts.push((Part::ConsumerMember(id), value));
        }
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Whether it has members, and they are a share group's.
    pub fn is_sharing(&self) -> bool {
        self.members.values().next().is_some_and(|member| member.profile.is_sharing)
    }

    pub fn bytes(&self) -> usize {
        if self.members.is_empty() { 0 } else { GROUP_BYTES + self.member_bytes + self.topic_bytes }
    }

    /// Has an empty group begin at a random epoch. A member keeps its id from one region to the next, so one that came back
    /// with an epoch that is also this region's would go on without asking where the group has got to.
    pub fn begin(&mut self, rng: &Rng, choices: u64) {
        self.epoch = FIRST_EPOCH + rng.below(choices) as i32;
        self.target_epoch = self.epoch;
    }

    /// Takes a heartbeat that has passed [`Heartbeat::check`], and has a member id. The group may grow by `room` bytes.
    pub fn heartbeat(&mut self, heartbeat: &Heartbeat, room: usize, now: Timestamp) -> Answer<Beat> {
        let id = &heartbeat.who.member;
        match heartbeat.epoch {
            JOIN => self.join(heartbeat, room, now)?,
            LEAVE | STEP_OUT => {
                self.depart(heartbeat, now)?;
                return Ok(Beat {
                    member: id.clone(),
                    epoch: heartbeat.epoch,
                    interval: INTERVAL,
                    assignment: None,
                });
            }
            _ => self.hear(heartbeat, room, now)?,
        }
        self.retarget();

        let member = self.members.get_mut(id).expect("it has joined or was found");
        let has_changed = member.reconcile(heartbeat.owned.as_ref(), self.target_epoch, &mut self.held, now);
        let (interval, session) = heartbeat.timing.unwrap_or((INTERVAL, member.session));
        if std::mem::replace(&mut member.session, session) != session || has_changed {
            self.unstored.insert(id.clone());
        }
        let is_waiting = self.lookup == Lookup::Incomplete || !member.is_reconciled(self.target_epoch);
        let is_news = has_changed || heartbeat.is_full() || heartbeat.epoch != member.epoch;
        Ok(Beat {
            member: id.clone(),
            epoch: member.epoch,
            interval: interval.min(if is_waiting { WAITING_INTERVAL } else { INTERVAL }),
            assignment: is_news.then(|| member.assigned.clone()),
        })
    }

    /// A member that comes again, or a static one's successor, takes over the target. It holds nothing by its own word.
    fn join(&mut self, heartbeat: &Heartbeat, room: usize, now: Timestamp) -> Answer<()> {
        let id = &heartbeat.who.member;
        let former = match self.holder_of(&heartbeat.who) {
            Some(holder) if holder == id => Some(id.clone()),
            Some(holder) if self.members[holder].has_stepped_out() && !self.members.contains_key(id) => {
                Some(holder.clone())
            }
            Some(_) => return Err(GroupError::InstanceInUse),
            None => self.members.contains_key(id).then(|| id.clone()),
        };
        let profile = Profile::default().with(heartbeat);
        let had = former.as_ref().map_or(0, |former| self.members[former].profile.bytes(former));
        let needed = profile.bytes(id) + if self.members.is_empty() { GROUP_BYTES } else { 0 };
        let is_crowded = former.is_none() && self.members.len() >= MEMBERS_MAX;
        if needed.saturating_sub(had) > room || is_crowded || self.has_too_many_patterns_for(&profile) {
            return Err(GroupError::Full);
        }

        let mut member = Member::new(now);
        match former.and_then(|former| self.take_out(&former)) {
            Some(former) => (member.profile, member.target) = (former.profile, former.target),
            None => self.raise_epoch(),
        }
        self.member_bytes += member.profile.bytes(id);
        self.members.insert(id.clone(), member);
        self.unstored.insert(id.clone());
        self.set_profile(id, profile);
        Ok(())
    }

    fn hear(&mut self, heartbeat: &Heartbeat, room: usize, now: Timestamp) -> Answer<()> {
        let id = &heartbeat.who.member;
        if !self.member(&heartbeat.who)?.is_at(heartbeat.epoch) {
            return Err(GroupError::FencedEpoch);
        }
        let former = &self.members[id].profile;
        let profile = former.with(heartbeat);
        let is_too_large = match profile.subscription == former.subscription {
            true => self.has_no_room_for_topics_of(former),
            false => self.has_too_many_patterns_for(&profile),
        };
        if is_too_large || profile.bytes(id).saturating_sub(former.bytes(id)) > room {
            return Err(GroupError::Full);
        }
        let member = self.members.get_mut(id).expect("it was just found");
        member.presence = Presence::heard(now);
        // This need not be stored by itself: a new coordinator that lacks it only takes one more epoch.
        member.known_epoch = heartbeat.epoch;
        self.set_profile(id, profile);
        Ok(())
    }

    fn has_too_many_patterns_for(&self, profile: &Profile) -> bool {
        if profile.subscription.pattern.is_none() {
            return false;
        }
        let all = self.members.values().map(|member| &member.profile.subscription);
        let with_patterns: BTreeSet<_> = all.filter(|subscription| subscription.pattern.is_some()).collect();
        with_patterns.len() >= PATTERNS_MAX && !with_patterns.contains(&profile.subscription)
    }

    /// When a new subscription comes to too much, the other members go on. When the topics have grown, none does.
    fn has_no_room_for_topics_of(&self, profile: &Profile) -> bool {
        let is_covered = |profile: &Profile| self.topics.covers(&profile.subscription);
        self.lookup == Lookup::TooLarge
            && (!is_covered(profile) || self.members.values().all(|member| is_covered(&member.profile)))
    }

    fn set_profile(&mut self, id: &str, profile: Profile) {
        let member = self.members.get_mut(id).expect("it has joined or was found");
        if member.profile == profile {
            return;
        }
        self.member_bytes = self.member_bytes + profile.bytes(id) - member.profile.bytes(id);
        let former = std::mem::replace(&mut member.profile, profile);
        let profile = &member.profile;
        self.unstored.insert(id.into());
        if !self.topics.covers(&profile.subscription) || self.lookup == Lookup::TooLarge {
            self.lookup = Lookup::Incomplete;
        }
        if (&former.subscription, former.assignor) != (&profile.subscription, profile.assignor) {
            self.raise_epoch();
        }
    }

    fn depart(&mut self, heartbeat: &Heartbeat, now: Timestamp) -> Answer<()> {
        let id = &heartbeat.who.member;
        self.member(&heartbeat.who)?;
        if heartbeat.epoch == LEAVE {
            self.remove(id);
        } else if let Some(member) = self.members.get_mut(id) {
            member.finish_revoking(&mut self.held);
            member.epoch = STEP_OUT;
            member.presence = Presence::heard(now);
            self.unstored.insert(id.clone());
        }
        Ok(())
    }

    /// Takes a member out, as an administrator does. A static one can be named by its instance id alone.
    pub fn leave(&mut self, mut who: Identity) -> Answer<()> {
        if let Some(holder) = self.holder_of(&who).filter(|_| who.member.is_empty()) {
            who.member.clone_from(holder);
        }
        self.member(&who)?;
        self.remove(&who.member);
        Ok(())
    }

    fn remove(&mut self, id: &str) {
        self.take_out(id);
        self.raise_epoch();
        if self.members.is_empty() {
            (self.topics, self.topic_bytes, self.lookup) = (Topics::default(), 0, Lookup::Complete);
            self.are_topics_unstored = true;
        } else if self.lookup == Lookup::TooLarge {
            self.lookup = Lookup::Incomplete;
        }
    }

    /// Frees all that a member holds.
    fn take_out(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        for partition in member.assigned.iter().chain(member.revoking.iter()) {
            self.held.remove(partition);
        }
        self.member_bytes -= member.profile.bytes(id);
        self.unstored.insert(id.into());
        Some(member)
    }

    /// Says that the targets are out of date. Changes that come before the next targets share their epoch.
    fn raise_epoch(&mut self) {
        self.epoch = self.target_epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
        self.are_epochs_unstored = true;
    }

    fn retarget(&mut self) {
        if self.target_epoch == self.epoch || self.lookup != Lookup::Complete {
            return;
        }
        let mut resolved = BTreeMap::new();
        for Member { profile, .. } in self.members.values() {
            resolved
                .entry(&profile.subscription)
                .or_insert_with(|| self.topics.resolve(&profile.subscription));
        }
        // A static member keeps its place in the order through a restart.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(id, member)| member.profile.instance.as_ref().unwrap_or(id));
        let subscribers = members.iter().map(|(_, member)| Subscriber {
            topics: &resolved[&member.profile.subscription],
            had: &member.target,
        });
        let subscribers = Vec::from_iter(subscribers);
        let targets =
            if self.is_sharing() { overlapping(&subscribers) } else { self.assignor().assign(&subscribers) };

        let changed =
            members.into_iter().zip(targets).filter(|((_, member), target)| member.target != *target);
        for (id, target) in Vec::from_iter(changed.map(|((id, _), target)| (id.clone(), target))) {
            self.members.get_mut(&id).expect("it was just listed").target = target;
            self.unstored.insert(id);
        }
        self.target_epoch = self.epoch;
        self.are_epochs_unstored = true;
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members.values().filter(|member| member.profile.assignor == Some(*assignor)).count()
        };
        Assignor::ALL.into_iter().rev().max_by_key(votes).unwrap_or_default()
    }

    /// Whether a member subscribes to something that has not been looked up.
    pub fn awaits_topics(&self) -> bool {
        self.lookup == Lookup::Incomplete
    }

    pub fn wanted(&self) -> Wanted {
        self.members.values().map(|member| &member.profile.subscription).collect()
    }

    /// Takes in a lookup of what was [wanted](Self::wanted). The group may grow by `room` bytes.
    pub fn set_topics(&mut self, topics: Topics, room: usize) {
        let bytes = topics.bytes();
        if self.members.is_empty() {
            return;
        }
        if bytes.saturating_sub(self.topic_bytes) > room {
            self.lookup = Lookup::TooLarge;
            return;
        }
        if topics != self.topics {
            let subscriptions: BTreeSet<_> =
                self.members.values().map(|it| &it.profile.subscription).collect();
            if subscriptions.into_iter().any(|it| topics.resolve(it) != self.topics.resolve(it)) {
                self.raise_epoch();
            }
            (self.topics, self.topic_bytes, self.are_topics_unstored) = (topics, bytes, true);
        }
        self.check_lookup();
    }

    fn check_lookup(&mut self) {
        let is_complete =
            self.members.values().all(|member| self.topics.covers(&member.profile.subscription));
        self.lookup = if is_complete { Lookup::Complete } else { Lookup::Incomplete };
    }

    /// When [`Membership::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.members.values().map(Member::expires).min()
    }

    pub fn tick(&mut self, now: Timestamp) {
        let expired = self.members.iter().filter(|(_, member)| member.expires() <= now);
        for id in Vec::from_iter(expired.map(|(id, _)| id.clone())) {
            self.remove(&id);
        }
    }

    /// Checks the member of a commit, or of a fetch of commits.
    pub fn check_epoch(&self, member: &str, epoch: i32) -> Answer<()> {
        let member = self.members.get(member).ok_or(GroupError::UnknownMember)?;
        if member.is_at(epoch) { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    /// For how long no member has been heard from, unless all have left or stepped out.
    pub fn silence(&self, now: Timestamp) -> Option<Duration> {
        let present = self.members.values().filter(|member| !member.has_stepped_out());
        present.map(|member| member.presence.silence(false, now)).min()
    }

    /// The topics that the members with a client id read, or all of them.
    pub fn subscribed(&self, client_id: Option<&str>) -> BTreeSet<String> {
        let profiles = self.members.values().map(|member| &member.profile);
        let profiles = profiles.filter(|profile| client_id.is_none_or(|id| id == profile.client_id));
        let subscriptions: BTreeSet<_> = profiles.map(|profile| &profile.subscription).collect();
        subscriptions
            .into_iter()
            .flat_map(|subscription| self.topics.names_in(subscription))
            .cloned()
            .collect()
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
            .find(|(_, member)| member.profile.instance.as_ref() == Some(instance))
            .map(|(id, _)| id)
    }

    pub fn state(&self) -> State {
        if self.members.is_empty() {
            State::Empty
        } else if self.is_sharing() {
            State::Stable
        } else if self.epoch != self.target_epoch {
            State::Assigning
        } else if self.members.values().all(|member| member.is_reconciled(self.target_epoch)) {
            State::Stable
        } else {
            State::Reconciling
        }
    }

    pub fn describe(&self) -> GroupInfo {
        let describe = |(id, member): (&String, &Member)| {
            let Profile { instance, client_id, host, rack, subscription, .. } = member.profile.clone();
            MemberInfo {
                who: Identity { member: id.clone(), instance },
                epoch: member.epoch,
                client_id,
                host,
                rack,
                subscription,
                assigned: member.assigned.clone(),
                target: member.target.clone(),
            }
        };
        GroupInfo {
            state: self.state(),
            epoch: self.epoch,
            target_epoch: self.target_epoch,
            assignor: self.assignor(),
            members: self.members.iter().map(describe).collect(),
            topics: self.topics.names_by_uuid().into_iter().map(|(uuid, name)| (uuid, name.into())).collect(),
        }
    }
}
