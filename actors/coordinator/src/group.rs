//! One group: its members of any protocol, and its use. It changes protocol only while it is empty.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Error, Result, Timestamp};
use geminga_runtime::{Reply, Rng, Time};

use crate::classic::{CONSUMER, Join, Joined};
use crate::consumer::{Beat, Heartbeat, JOIN};
use crate::format::{Part, Parts};
use crate::{Answer, GroupError, Identity, Usage, classic, consumer};

/// The protocol type of a share group.
const SHARE: &str = "share";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Classic,
    Consumer,
    Share,
}

impl Protocol {
    /// Kafka's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => SHARE,
        }
    }
}

/// What a group has to go by for one request.
pub struct Turn<'a> {
    pub time: &'a Time,
    pub rng: &'a Rng,
    /// How many bytes it may grow by.
    pub room: usize,
    /// How many epochs it may begin at.
    pub(crate) first_epochs: u64,
}

/// An epoch's highest byte has to stay zero, since librdkafka reads a reply's member id up to the next zero byte, and the
/// epoch follows it.
pub(crate) const FIRST_EPOCHS: u64 = 1 << 20;

/// A group in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub protocol: Protocol,
    /// What kind of group it is, such as `consumer` or `connect`.
    pub protocol_type: String,
    /// Kafka's word for its state.
    pub state: &'static str,
    pub members: usize,
    /// Whether it has members, or had until lately. Otherwise it exists only if it has commits.
    pub is_present: bool,
}

impl Summary {
    /// While it has no members, it is the kind of group that its topics have it as, if it has any.
    #[must_use]
    pub fn registered_as(self, is_share_group: Option<bool>) -> Self {
        let (protocol, protocol_type) = match (is_share_group, self.protocol, self.members) {
            (Some(true), _, 0) => (Protocol::Share, SHARE),
            (Some(false), Protocol::Share, 0) => (Protocol::Classic, CONSUMER),
            _ => return self,
        };
        Self { protocol, protocol_type: protocol_type.into(), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Description {
    Classic(classic::GroupInfo),
    Consumer(consumer::GroupInfo),
    Share(consumer::GroupInfo),
}

impl Description {
    /// That of a group with no members, whose summary has been through [`Summary::registered_as`].
    #[must_use]
    pub fn of_empty(self, Summary { protocol, protocol_type, .. }: Summary) -> Self {
        match (self, protocol) {
            (Self::Classic(_) | Self::Consumer(_), Protocol::Share) => {
                Self::Share(consumer::GroupInfo::default())
            }
            (Self::Share(_), Protocol::Classic) => {
                Self::Classic(classic::GroupInfo { protocol_type, ..Default::default() })
            }
            (same, _) => same,
        }
    }
}

#[derive(Default)]
pub struct Group {
    pub classic: classic::Membership,
    pub consumer: consumer::Membership,
    usage: Option<Usage>,
    is_usage_unstored: bool,
    /// Whether it had members at the end of the last turn.
    had_members: bool,
    /// How many deletions of its commits are under way. Nobody joins or commits meanwhile.
    deletions: usize,
}

impl Group {
    pub(crate) fn restore(parts: &[(Part, Bytes)], now: Timestamp) -> Result<Self> {
        let usage = parts.iter().find(|(part, _)| *part == Part::Usage);
        Ok(Self {
            classic: classic::Membership::restore(parts, now)?,
            consumer: consumer::Membership::restore(parts, now)?,
            usage: usage.map(|(_, value)| Usage::decode(value)).transpose()?,
            had_members: parts.iter().any(|(part, _)| matches!(part, Part::Classic | Part::Consumer)),
            ..Self::default()
        })
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.is_usage_unstored || self.classic.has_changes() || self.consumer.has_changes()
    }

    pub(crate) fn take_changes(&mut self) -> Parts {
        let mut parts = Parts::new();
        if std::mem::take(&mut self.is_usage_unstored) {
            parts.push((Part::Usage, self.usage.as_ref().map(Usage::encode)));
        }
        self.classic.take_changes(&mut parts);
        self.consumer.take_changes(&mut parts);
        parts
    }

    /// Notes the use that members have made of it: as they come, and as the last of them goes.
    pub(crate) fn end_turn(&mut self, time: &Time) {
        let members = match self.classic.protocol_type() {
            Some(protocol_type) => Some((Protocol::Classic, protocol_type)),
            None if self.consumer.is_sharing() => Some((Protocol::Share, SHARE)),
            None => (self.consumer.member_count() > 0).then_some((Protocol::Consumer, CONSUMER)),
        };
        if members.is_some() != self.had_members {
            self.had_members = members.is_some();
            let members = members.map(|(protocol, protocol_type)| (protocol, protocol_type.to_owned()));
            self.set_usage(Some(Usage::used(members.or_else(|| self.last_members()), time)));
        }
    }

    /// Whether it holds nothing that a new one would lack.
    pub(crate) fn is_blank(&self) -> bool {
        self.bytes() == 0 && self.usage.is_none() && self.deletions == 0 && !self.has_changes()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.classic.bytes() + self.consumer.bytes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.classic.next_deadline().into_iter().chain(self.consumer.next_deadline()).min()
    }

    pub(crate) fn tick(&mut self, now: Timestamp) {
        self.classic.tick(now);
        self.consumer.tick(now);
    }

    fn member_count(&self) -> usize {
        self.classic.member_count() + self.consumer.member_count()
    }

    fn check_open(&self) -> Answer<()> {
        match self.deletions {
            0 => Ok(()),
            _ => Err(GroupError::Failed(Error::unavailable("the group's commits are being deleted"))),
        }
    }

    /// Takes a member of the classic protocol.
    pub fn join(&mut self, join: Join, reply: Reply<Answer<Joined>>, turn: &Turn) {
        match self.check_open() {
            Err(error) => drop(reply.send(Err(error))),
            Ok(()) if self.consumer.member_count() > 0 => {
                drop(reply.send(Err(GroupError::InconsistentProtocol)))
            }
            Ok(()) => {
                let new_id = join.who.new_id(&join.client_id, turn.rng);
                self.classic.join(join, new_id, reply, turn.room, turn.time.steady());
            }
        }
    }

    /// Takes a heartbeat of the consumer protocol or of a share group that has passed [`Heartbeat::check`].
    pub fn consumer_heartbeat(&mut self, mut heartbeat: Heartbeat, turn: &Turn) -> Answer<Beat> {
        let is_other_kind = self.member_count() > 0 && self.consumer.is_sharing() != heartbeat.is_sharing;
        if is_other_kind {
            return Err(GroupError::OtherKind);
        }
        if heartbeat.epoch == JOIN {
            self.check_open()?;
            if self.classic.member_count() > 0 {
                return Err(GroupError::OtherProtocol);
            }
            if self.consumer.member_count() == 0 {
                self.consumer.begin(turn.rng, turn.first_epochs);
            }
            if heartbeat.who.member.is_empty() {
                heartbeat.who.member = heartbeat.who.new_id(&heartbeat.client_id, turn.rng);
            }
        }
        self.consumer.heartbeat(&heartbeat, turn.room, turn.time.steady())
    }

    pub fn leave(&mut self, who: Identity, turn: &Turn) -> Answer<()> {
        match self.consumer.member_count() {
            0 => self.classic.leave(who, turn.time.steady()),
            _ => self.consumer.leave(who),
        }
    }

    /// Admits a commit in a generation or a member epoch, and says whether it comes from outside an empty group.
    pub fn admit_commit(&mut self, who: &Identity, generation: i32, turn: &Turn) -> Answer<bool> {
        if self.consumer.is_sharing() {
            return Err(GroupError::OtherKind);
        }
        if self.consumer.member_count() > 0 {
            return self.consumer.check_epoch(&who.member, generation).map(|()| false);
        }
        let is_from_outside = self.classic.admit_commit(who, generation, turn.time.steady())?;
        if is_from_outside {
            self.admit_outsider(turn)?;
        }
        Ok(is_from_outside)
    }

    /// Likewise for a commit in a transaction. As in Kafka it passes while a generation is being completed, and one that
    /// names no member passes whoever is in the group.
    pub fn admit_in_transaction(&mut self, who: &Identity, generation: i32, turn: &Turn) -> Answer<bool> {
        let is_anonymous = generation < 0 && who.member.is_empty();
        if is_anonymous && self.member_count() > 0 && !self.consumer.is_sharing() {
            return Ok(false);
        }
        match self.admit_commit(who, generation, turn) {
            Err(GroupError::Rebalancing) => Ok(false),
            Err(GroupError::StaleEpoch) => Err(GroupError::IllegalGeneration),
            other => other,
        }
    }

    /// Lets something that is no member change the commits of an empty group, which counts as a use.
    pub fn admit_outsider(&mut self, turn: &Turn) -> Answer<()> {
        self.check_open()?;
        if self.member_count() > 0 {
            return Err(GroupError::NotEmpty);
        }
        if self.usage.as_ref().is_none_or(|usage| !usage.covers(turn.time)) {
            let mut usage = Usage::used(self.last_members(), turn.time);
            usage.has_commits = self.usage.as_ref().is_some_and(|last| last.has_commits);
            self.set_usage(Some(usage));
        }
        Ok(())
    }

    /// Checks the member that a fetch of commits names. Only the consumer protocol has them do so.
    pub fn admit_fetch(&self, member: &str, epoch: i32) -> Answer<()> {
        match self.consumer.member_count() {
            0 => Ok(()),
            _ => self.consumer.check_epoch(member, epoch),
        }
    }

    /// Its consumers' protocol, and their generation or the group's epoch. A partition cannot leave a member and come back
    /// while that stays the same.
    pub fn generation(&self) -> Option<(Protocol, i32)> {
        if self.classic.member_count() > 0 {
            return Some((Protocol::Classic, self.classic.generation()));
        }
        let has_consumers = self.consumer.member_count() > 0 && !self.consumer.is_sharing();
        has_consumers.then_some((Protocol::Consumer, self.consumer.epoch()))
    }

    /// The topics that the members with a client id read, or all of them.
    pub fn subscribed(&self, client_id: Option<&str>) -> BTreeSet<String> {
        let mut topics = self.classic.subscribed(client_id);
        topics.append(&mut self.consumer.subscribed(client_id));
        topics
    }

    /// For how long no member has been heard from, if any may be running.
    pub fn silence(&self, now: Timestamp) -> Option<Duration> {
        self.classic.silence(now).or(self.consumer.silence(now))
    }

    /// For how long it has surely not been used in this region, if it is known.
    pub fn idle(&self, time: &Time) -> Option<Duration> {
        let usage = self.usage.as_ref()?;
        Some(if self.member_count() > 0 { Duration::ZERO } else { usage.idle(time) })
    }

    /// Its last use, if it has no members and nothing is being done about that.
    pub fn idle_usage(&self) -> Option<&Usage> {
        self.usage.as_ref().filter(|_| self.member_count() == 0 && self.deletions == 0)
    }

    /// Whether it is idle, and may turn out to have no commits.
    pub(crate) fn is_unreviewed(&self) -> bool {
        self.idle_usage().is_some_and(|usage| !usage.has_commits)
    }

    /// Drops its use. If it has commits it is [found](Self::note_found) again, and so only stays for longer.
    pub(crate) fn forget_usage(&mut self) {
        self.set_usage(None);
    }

    /// Takes in that the catalog has commits of it, so that it can expire though it was never used here.
    pub fn note_found(&mut self, time: &Time) {
        if self.usage.is_none() {
            self.set_usage(Some(Usage::found(time)));
        }
    }

    /// Takes in the outcome of a look at its [`Self::idle_usage`], unless it has been used since.
    pub fn note_reviewed(&mut self, reviewed: &Usage, outcome: Option<Usage>) {
        if self.idle_usage() == Some(reviewed) {
            self.set_usage(outcome);
        }
    }

    /// Keeps everybody out of an empty group until [`Self::end_deletion`].
    pub fn begin_deletion(&mut self) -> Answer<()> {
        if self.member_count() > 0 {
            return Err(GroupError::NotEmpty);
        }
        self.deletions += 1;
        Ok(())
    }

    pub fn end_deletion(&mut self, is_done: bool) {
        self.deletions -= 1;
        if is_done {
            self.set_usage(None);
        }
    }

    fn set_usage(&mut self, usage: Option<Usage>) {
        self.is_usage_unstored |= self.usage != usage;
        self.usage = usage;
    }

    fn last_members(&self) -> Option<(Protocol, String)> {
        self.usage.as_ref()?.members.clone()
    }

    pub fn summary(&self) -> Summary {
        let (protocol, protocol_type) = self.last_members().unwrap_or((Protocol::Classic, CONSUMER.into()));
        let had_members_lately = |usage: &Usage| usage.members.is_some() && !usage.has_commits;
        Summary {
            protocol,
            protocol_type,
            state: match protocol {
                Protocol::Classic => self.classic.phase().name(),
                Protocol::Consumer | Protocol::Share => self.consumer.state().name(),
            },
            members: self.member_count(),
            is_present: self.member_count() > 0 || self.usage.as_ref().is_some_and(had_members_lately),
        }
    }

    pub fn describe(&self) -> Description {
        let Summary { protocol, protocol_type, .. } = self.summary();
        match protocol {
            Protocol::Classic => {
                Description::Classic(classic::GroupInfo { protocol_type, ..self.classic.describe() })
            }
            Protocol::Consumer => Description::Consumer(self.consumer.describe()),
            Protocol::Share => Description::Share(self.consumer.describe()),
        }
    }
}
