//! What members send, and what they are told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::assignment::{Assignment, Assignor, Pattern, Subscription, TopicUuid};
use crate::{Answer, GroupError, Identity};

/// The epoch of a member that joins, and holds nothing.
pub const JOIN: i32 = 0;
pub const LEAVE: i32 = -1;
/// That of a static member which leaves, and whose partitions are kept for its return.
pub const STEP_OUT: i32 = -2;

/// A field that is `None` has not changed since the member's last.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    /// A member that joins may bring an id of its own.
    pub who: Identity,
    pub epoch: i32,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    /// How long it may take to give a partition up.
    pub rebalance_timeout: Option<Duration>,
    pub names: Option<BTreeSet<String>>,
    /// An empty one is none.
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub owned: Option<Assignment>,
    /// Whether it is a share group's, whose members give nothing up and so tell only their topics.
    pub is_sharing: bool,
    /// The heartbeat interval and the session time-out that the group's configs give.
    pub timing: Option<(Duration, Duration)>,
}

impl Heartbeat {
    /// Checks what needs no group. It compiles the pattern, so it is for the caller and not for a coordinator's actor.
    pub fn check(&self) -> Answer<()> {
        let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|text| text.trim().is_empty());
        let broken = match self.epoch {
            _ if is_blank(&self.who.instance) || is_blank(&self.rack) => {
                Some("an instance id or a rack must not be empty")
            }
            ..STEP_OUT => Some("the member epoch is below -2"),
            _ if self.is_sharing && self.who.member.is_empty() => Some("the member id is missing"),
            JOIN if self.is_sharing => self
                .names
                .as_ref()
                .is_none_or(BTreeSet::is_empty)
                .then_some("a member that joins needs topics"),
            JOIN if self.rebalance_timeout.is_none() => {
                Some("a member that joins needs a rebalance time-out")
            }
            JOIN if self.names.is_none() && self.pattern.is_none() => {
                Some("a member that joins needs topics or a pattern")
            }
            JOIN if self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
                Some("a member that joins must send an empty list of partitions")
            }
            JOIN => None,
            _ if self.who.member.is_empty() => Some("the member id is missing"),
            STEP_OUT if self.who.instance.is_none() => Some("only a static member can leave for a while"),
            _ => None,
        };
        if let Some(rule) = broken {
            return Err(GroupError::Invalid(rule));
        }
        if let Some(name) = self.assignor.as_ref().filter(|name| Assignor::named(name).is_none()) {
            return Err(GroupError::UnknownAssignor(name.clone()));
        }
        self.pattern.as_deref().map_or(Ok(()), |pattern| Pattern::new(pattern).map(drop))
    }

    /// A member sends everything again when it may have missed an answer.
    pub(super) fn is_full(&self) -> bool {
        (self.is_sharing || (self.rebalance_timeout.is_some() && self.owned.is_some()))
            && (self.names.is_some() || self.pattern.is_some())
    }
}

/// The answer to a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beat {
    pub member: String,
    pub epoch: i32,
    /// When to send the next.
    pub interval: Duration,
    /// All that it may hold, unless it knows that.
    pub assignment: Option<Assignment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Empty,
    /// It has changed, and has no targets for that yet.
    Assigning,
    /// Some member has yet to reach its target.
    Reconciling,
    Stable,
}

impl State {
    /// Kafka's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// A group at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupInfo {
    pub state: State,
    pub epoch: i32,
    /// The epoch that the targets are of.
    pub target_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<MemberInfo>,
    /// The names of the topics that they subscribe to.
    pub topics: BTreeMap<TopicUuid, String>,
}

/// A member at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    pub who: Identity,
    pub epoch: i32,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    pub subscription: Subscription,
    pub assigned: Assignment,
    pub target: Assignment,
}
