//! What a group's members ask, and what they are told.

use std::time::Duration;

use bytes::Bytes;

use crate::Identity;

/// A request to be in the next generation.
#[derive(Clone, Debug)]
pub struct Join {
    /// Who asks.
    pub who: Identity,
    /// The client's name for itself.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// How long it may be silent.
    pub session_timeout: Duration,
    /// How long it may take to rejoin.
    pub rebalance_timeout: Duration,
    /// What kind of group it expects, such as `consumer`.
    pub protocol_type: String,
    /// The ways in which it can share out work, best first, each with what the leader needs to know.
    pub protocols: Vec<(String, Bytes)>,
    /// Whether it can be given an id first and join with that, so that a lost answer leaves no member behind.
    pub takes_id_first: bool,
}

/// A member's view of a generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    /// The generation.
    pub generation: i32,
    /// The protocol that was chosen.
    pub protocol: String,
    /// The member that shares out the work.
    pub leader: String,
    /// This member.
    pub member: String,
    /// For the leader, every member. For the others, none.
    pub members: Vec<MemberInfo>,
}

/// Where a group is in forming a generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It has no members.
    #[default]
    Empty,
    /// It waits for its members to rejoin.
    PreparingRebalance,
    /// It waits for the leader to share out the work.
    CompletingRebalance,
    /// Each member can have its share.
    Stable,
}

impl Phase {
    /// Kafka's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// A group at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupInfo {
    /// Its phase.
    pub phase: Phase,
    /// What kind of group its members expect.
    pub protocol_type: String,
    /// The generation's protocol.
    pub protocol: String,
    /// Its members.
    pub members: Vec<MemberInfo>,
}

/// A member at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    /// Who it is.
    pub who: Identity,
    /// Its client's name.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// What it gave with the generation's protocol.
    pub metadata: Bytes,
    /// What the leader gave it.
    pub share: Bytes,
}
