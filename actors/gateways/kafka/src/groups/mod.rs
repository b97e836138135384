//! The APIs of consumer groups. A group's name is its own in each namespace.

mod admin;
mod members;
mod offsets;

use geminga_broker::{Group, GroupError, Identity};
use geminga_protocol::{Error, ErrorCode, Remedy};
use geminga_security::Action;

use crate::api::{Api, Request};
use crate::errors::{Code, Refusal};
use crate::session::Session;
use crate::wire::{Malformed, Parsed, Reader, Writer};

/// FindCoordinator's key types.
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(crate) async fn handle(session: &Session, request: Request) -> Parsed<Writer> {
    match request.api {
        Api::FindCoordinator => find_coordinator(session, request).await,
        Api::JoinGroup => members::join(session, request).await,
        Api::SyncGroup => members::sync(session, request).await,
        Api::Heartbeat => members::heartbeat(session, request).await,
        Api::LeaveGroup => members::leave(session, request).await,
        Api::OffsetCommit => offsets::commit(session, request).await,
        Api::OffsetFetch => offsets::fetch(session, request).await,
        Api::DescribeGroups => admin::describe(session, request).await,
        Api::ListGroups => admin::list(session, request).await,
        Api::DeleteGroups => admin::delete(session, request).await,
        _ => Err(Malformed("its API is not served")),
    }
}

async fn find_coordinator(session: &Session, mut request: Request) -> Parsed<Writer> {
    let (key, version) = (request.body.string()?, request.version);
    let find = async {
        let broker = open(session, &key).await?.coordinator().ok();
        let missing = || Refusal::new(Code::CoordinatorNotAvailable, "the group's broker is not available");
        broker.and_then(|broker| session.node(&broker)).ok_or_else(missing)
    };
    let found = match if version >= 1 { request.body.i8()? } else { GROUP_KEY } {
        GROUP_KEY => find.await,
        TRANSACTION_KEY => Err(Refusal::no_transactions()),
        other => Err(Refusal::new(Code::InvalidRequest, format!("there is no coordinator of type {other}"))),
    };
    let mut out = reply(version >= 1);
    match version {
        0 => out.code(crate::errors::code_of(&found)),
        _ => out.outcome(&found),
    };
    match found {
        Ok(node) => out.i32(node.id).string(&node.host).i32(node.port),
        Err(_) => out.i32(-1).string("").i32(-1),
    };
    Ok(out)
}

/// The group that a Kafka name means here, to a client that may consume.
async fn open<'a>(session: &'a Session, name: &str) -> Result<Group<'a>, Refusal> {
    session.may(Action::Consume).await.map_err(|refusal| match refusal.code {
        Code::TopicAuthorizationFailed => refusal.denied_as(Code::GroupAuthorizationFailed),
        _ => Refusal { code: Code::CoordinatorNotAvailable, ..refusal },
    })?;
    let invalid = |_| Refusal::new(Code::InvalidGroupId, "a group's id is 1 to 255 bytes of printable text");
    Ok(session.broker.group(&session.namespace, name.parse().map_err(invalid)?))
}

/// Begins a reply, which in later versions starts with the throttle time.
fn reply(is_throttled: bool) -> Writer {
    let mut out = Writer::default();
    if is_throttled {
        out.throttle();
    }
    out
}

/// A member's id, and after it in later versions its instance id.
fn identity(body: &mut Reader, has_instance: bool) -> Parsed<Identity> {
    Ok(Identity {
        member: body.string()?,
        instance: if has_instance { body.nullable_string()? } else { None },
    })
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
            GroupError::MemberIdRequired(_) => Self::MemberIdRequired,
            GroupError::UnknownMember => Self::UnknownMemberId,
            GroupError::IllegalGeneration => Self::IllegalGeneration,
            GroupError::Rebalancing => Self::RebalanceInProgress,
            GroupError::Fenced => Self::FencedInstanceId,
            GroupError::InconsistentProtocol => Self::InconsistentGroupProtocol,
            GroupError::InvalidSessionTimeout => Self::InvalidSessionTimeout,
            GroupError::Full => Self::GroupMaxSizeReached,
            GroupError::NotEmpty => Self::NonEmptyGroup,
            GroupError::NotFound => Self::GroupIdNotFound,
            GroupError::Failed(error) => failure(error),
        }
    }
}

/// The code for an error of a partition or the catalog.
fn failure(error: Error) -> Code {
    match error.code() {
        ErrorCode::NOT_FOUND => Code::UnknownTopicOrPartition,
        ErrorCode::FENCED => Code::NotCoordinator,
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
