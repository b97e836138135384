//! DescribeGroups, ListGroups and DeleteGroups.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use geminga_broker::{GroupInfo, Phase};
use geminga_security::Action;

use super::{failure, open};
use crate::api::Request;
use crate::errors::Code;
use crate::messages::groups::{
    DeleteGroupsRequest, DeleteGroupsResponse, DeletedGroup, DescribeGroupsRequest, DescribeGroupsResponse,
    DescribedGroup, DescribedMember, ListGroupsRequest, ListGroupsResponse, ListedGroup,
};
use crate::session::Session;

/// The protocol type of a group that has commits and no members.
const CONSUMER: &str = "consumer";
/// A partition reads all its registrations after a deletion, and deletions that come together share a reading.
const DELETIONS_AT_ONCE: usize = 32;

pub(crate) async fn describe(
    session: &Session,
    request: Request<DescribeGroupsRequest>,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for name in distinct(request.body.groups) {
        let info = async { Ok(open(session, &name).await?.describe().await?) }.await;
        groups.push(described(name, info));
    }
    DescribeGroupsResponse { groups, ..Default::default() }
}

fn described(group_id: String, info: Result<GroupInfo, Code>) -> DescribedGroup {
    let (error_code, state, mut info) = match info {
        Ok(info) if info.phase == Phase::Empty => {
            (Code::None, state(info.phase), GroupInfo { protocol_type: CONSUMER.into(), ..info })
        }
        Ok(info) => (Code::None, state(info.phase), info),
        Err(Code::GroupIdNotFound) => (Code::None, "Dead", GroupInfo::default()),
        Err(code) => (code, "", GroupInfo::default()),
    };
    // Until a generation is stable, these are partly the last one's.
    if info.phase != Phase::Stable {
        info.protocol.clear();
        info.members.iter_mut().for_each(|member| (member.metadata, member.share) = Default::default());
    }
    let members = info.members.into_iter().map(|member| DescribedMember {
        member_id: member.who.member,
        group_instance_id: member.who.instance,
        client_id: member.client_id,
        client_host: member.host,
        member_metadata: member.metadata,
        member_assignment: member.share,
    });
    DescribedGroup {
        error_code,
        group_id,
        group_state: state.into(),
        protocol_type: info.protocol_type,
        protocol_data: info.protocol,
        members: members.collect(),
        ..Default::default()
    }
}

/// Clients ask every broker, and each lists the groups that it coordinates.
pub(crate) async fn list(session: &Session, request: Request<ListGroupsRequest>) -> ListGroupsResponse {
    let states = &request.body.states_filter;
    let listed = match session.may(Action::Describe).await {
        Ok(()) => session.broker.groups(&session.namespace).await.map_err(failure),
        Err(refusal) if refusal.code == Code::TopicAuthorizationFailed => Ok(Default::default()),
        Err(_) => Err(Code::CoordinatorNotAvailable),
    };
    let error_code = listed.as_ref().err().copied().unwrap_or_default();
    let wanted: Vec<_> = [Phase::Empty, Phase::PreparingRebalance, Phase::CompletingRebalance, Phase::Stable]
        .into_iter()
        .filter(|phase| states.is_empty() || states.iter().any(|it| it.eq_ignore_ascii_case(state(*phase))))
        .collect();
    let listed = listed.unwrap_or_default().into_iter().filter(|(_, (phase, _))| wanted.contains(phase));
    let groups = listed.map(|(name, (phase, protocol_type))| ListedGroup {
        group_id: name.as_str().into(),
        protocol_type: if phase == Phase::Empty { CONSUMER.into() } else { protocol_type },
        group_state: state(phase).into(),
    });
    ListGroupsResponse { error_code, groups: groups.collect(), ..Default::default() }
}

pub(crate) async fn delete(session: &Session, request: Request<DeleteGroupsRequest>) -> DeleteGroupsResponse {
    let delete = |group_id: String| async move {
        let deleted: Result<(), Code> = async { Ok(open(session, &group_id).await?.delete().await?) }.await;
        DeletedGroup { group_id, error_code: deleted.err().unwrap_or_default() }
    };
    let deletions = stream::iter(distinct(request.body.groups_names)).map(delete);
    DeleteGroupsResponse {
        results: deletions.buffered(DELETIONS_AT_ONCE).collect().await,
        ..Default::default()
    }
}

/// In the order of the request, and each once, so that a reply is no larger than the groups are.
fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

fn state(phase: Phase) -> &'static str {
    match phase {
        Phase::Empty => "Empty",
        Phase::PreparingRebalance => "PreparingRebalance",
        Phase::CompletingRebalance => "CompletingRebalance",
        Phase::Stable => "Stable",
    }
}
