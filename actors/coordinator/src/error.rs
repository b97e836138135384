//! Why a group refuses a request.

use geminga_protocol::Error;

/// What a group answers.
pub type Answer<T> = Result<T, GroupError>;

/// Why a group refuses. Each has a member do something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupError {
    /// Look the coordinator up again.
    NotCoordinator,
    /// The coordinator cannot serve yet. Look it up again.
    Unavailable(Error),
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
    /// The member epoch of a heartbeat is not the member's: give everything up, and join again.
    FencedEpoch,
    /// That of a commit or a fetch is not: repeat it after the next heartbeat.
    StaleEpoch,
    /// The member that has the instance id has not left.
    InstanceInUse,
    /// There is no assignor of this name.
    UnknownAssignor(String),
    /// The pattern is not one, for this reason.
    InvalidPattern(String),
    /// The request breaks this rule.
    Invalid(&'static str),
    /// It asks for the `consumer` protocol, and the group's members use the `classic` one.
    OtherProtocol,
    /// It is meant for a share group and this is a consumer group, or the other way round.
    OtherKind,
    /// It shares no protocol with the other members.
    InconsistentProtocol,
    /// The session time-out is out of bounds.
    InvalidSessionTimeout,
    /// The group or the broker holds all the members or bytes that it may.
    Full,
    /// The group has members.
    NotEmpty,
    /// Its members read the topic.
    Subscribed,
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
