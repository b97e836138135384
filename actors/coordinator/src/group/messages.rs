//! What a group's members ask, and what they are told.

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::Error;
use geminga_runtime::Reply;

/// What a group answers.
pub type Answer<T> = Result<T, GroupError>;

/// Why a group refuses. Each has a member do something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupError {
    /// Look the coordinator up again.
    NotCoordinator,
    /// Join again with this id.
    MemberIdRequired(String),
    /// Join as a new member.
    UnknownMember,
    /// The generation is not the group's: rejoin.
    IllegalGeneration,
    /// A generation is being formed: rejoin.
    Rebalancing,
    /// Another member has taken over the instance id.
    Fenced,
    /// It shares no protocol with the other members.
    InconsistentProtocol,
    /// The session time-out is out of bounds.
    InvalidSessionTimeout,
    /// The group or the broker holds all the members or bytes that it may.
    Full,
    /// The group has members.
    NotEmpty,
    /// The group has neither members nor commits.
    NotFound,
    /// Something that the request needs has failed.
    Failed(Error),
}

impl From<Error> for GroupError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Who asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The id that the group gave it, or nothing.
    pub member: String,
    /// A static member's own name, which outlasts its restarts.
    pub instance: Option<String>,
}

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

/// A request that makes no member, and so needs no actor if the group has none. Numbers are generations.
pub enum Request {
    Sync(Identity, i32, Vec<(String, Bytes)>, Reply<Answer<Bytes>>),
    Heartbeat(Identity, i32, Reply<Answer<()>>),
    Leave(Identity, Reply<Answer<()>>),
    /// Admits a commit, and says whether it comes from outside an empty group.
    Commit(Identity, i32, Reply<Answer<bool>>),
    Describe(Reply<Answer<GroupInfo>>),
    /// For how long no member has been heard from, if there are any.
    Silence(Reply<Answer<Option<Duration>>>),
}
