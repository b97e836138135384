//! The APIs of consumer groups. A group's name is its own in each namespace.

pub(crate) mod admin;
pub(crate) mod consumers;
pub(crate) mod members;
pub(crate) mod offsets;
mod searches;

use geminga_broker::{Group, GroupError};
use geminga_protocol::{Error, ErrorCode, Remedy};
use geminga_security::Action;

pub(crate) use self::searches::Searches;
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::groups::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};
use crate::session::{Node, Session};
use crate::transactions;

/// FindCoordinator's key types.
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(crate) async fn find_coordinator(
    session: &Session,
    request: Request<FindCoordinatorRequest>,
) -> FindCoordinatorResponse {
    let FindCoordinatorRequest { key, key_type, coordinator_keys } = request.body;
    if request.version < 4 {
        let Coordinator { node_id, host, port, error_code, error_message, .. } =
            coordinator(session, key_type, key).await;
        return FindCoordinatorResponse {
            error_code,
            error_message,
            node_id,
            host,
            port,
            ..Default::default()
        };
    }
    let mut coordinators = Vec::new();
    for key in coordinator_keys {
        coordinators.push(coordinator(session, key_type, key).await);
    }
    FindCoordinatorResponse { coordinators, ..Default::default() }
}

async fn coordinator(session: &Session, key_type: i8, key: String) -> Coordinator {
    let find = async || {
        let broker = open(session, &key).await?.coordinator().ok();
        let missing = || Refusal::new(Code::CoordinatorNotAvailable, "the group's broker is not available");
        broker.and_then(|broker| session.node(&broker)).ok_or_else(missing)
    };
    let found = match key_type {
        GROUP_KEY => find().await,
        TRANSACTION_KEY => transactions::find_coordinator(session, &key).await,
        other => Err(Refusal::new(Code::InvalidRequest, format!("there is no coordinator of type {other}"))),
    };
    let (error_code, error_message) = (code_of(&found), message_of(&found));
    match found {
        Ok(Node { id, host, port, .. }) => {
            Coordinator { key, node_id: id, host, port, error_code, error_message }
        }
        Err(_) => Coordinator { key, node_id: -1, host: String::new(), port: -1, error_code, error_message },
    }
}

/// The group that a Kafka name means here, to a client that may consume.
pub(crate) async fn open<'a>(session: &'a Session, name: &str) -> Result<Group<'a>, Refusal> {
    session.may(Action::Consume).await.map_err(|refusal| match refusal.code {
        Code::TopicAuthorizationFailed => refusal.denied_as(Code::GroupAuthorizationFailed),
        _ => Refusal { code: Code::CoordinatorNotAvailable, ..refusal },
    })?;
    let invalid = |_| Refusal::new(Code::InvalidGroupId, "a group's id is 1 to 255 bytes of printable text");
    Ok(session.broker.group(&session.namespace, name.parse().map_err(invalid)?))
}

impl From<Refusal> for Code {
    fn from(refusal: Refusal) -> Self {
        refusal.code
    }
}

impl From<GroupError> for Code {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::NotCoordinator => Self::NotCoordinator,
            // Java's consumer fails on a heartbeat that is told that the coordinator is loading.
            GroupError::Unavailable(_) => Self::CoordinatorNotAvailable,
            GroupError::MemberIdRequired(_) => Self::MemberIdRequired,
            GroupError::UnknownMember => Self::UnknownMemberId,
            GroupError::IllegalGeneration => Self::IllegalGeneration,
            GroupError::Rebalancing => Self::RebalanceInProgress,
            GroupError::Fenced => Self::FencedInstanceId,
            GroupError::FencedEpoch => Self::FencedMemberEpoch,
            GroupError::StaleEpoch => Self::StaleMemberEpoch,
            GroupError::InstanceInUse => Self::UnreleasedInstanceId,
            GroupError::UnknownAssignor(_) => Self::UnsupportedAssignor,
            GroupError::InvalidPattern(_) => Self::InvalidRegularExpression,
            GroupError::Invalid(_) => Self::InvalidRequest,
            GroupError::InconsistentProtocol => Self::InconsistentGroupProtocol,
            GroupError::InvalidSessionTimeout => Self::InvalidSessionTimeout,
            GroupError::Full => Self::GroupMaxSizeReached,
            GroupError::NotEmpty => Self::NonEmptyGroup,
            GroupError::Subscribed => Self::GroupSubscribedToTopic,
            GroupError::NotFound | GroupError::OtherProtocol | GroupError::OtherKind => Self::GroupIdNotFound,
            GroupError::Failed(error) => failure(error),
        }
    }
}

/// The code for an error of a partition or the catalog.
fn failure(error: Error) -> Code {
    match error.code() {
        ErrorCode::NOT_FOUND => Code::UnknownTopicOrPartition,
        ErrorCode::FENCED => Code::NotCoordinator,
        ErrorCode::UNDECIDED => Code::UnstableOffsetCommit,
        ErrorCode::NOT_OPEN => Code::InvalidTxnState,
        ErrorCode::TOO_LARGE => Code::OffsetMetadataTooLarge,
        // Of the codes that clients retry, this alone does not make them drop their coordinator, and librdkafka
        // repeats an OffsetFetch only for this one.
        _ if error.remedy() == Remedy::Retry => Code::CoordinatorLoadInProgress,
        code => {
            // These replies have no room for a message.
            tracing::warn!("a consumer group's request failed: {error}");
            if code == ErrorCode::BUSY { Code::InvalidGroupId } else { Code::UnknownServerError }
        }
    }
}
