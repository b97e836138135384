//! DescribeGroups, ListGroups and DeleteGroups.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use geminga_broker::Description;
use geminga_broker::classic::{GroupInfo, Phase};
use geminga_protocol::ErrorCode;
use geminga_security::Action;

use super::{failure, open};
use crate::api::Request;
use crate::errors::Code;
use crate::messages::groups::{
    DeleteGroupsRequest, DeleteGroupsResponse, DeletedGroup, DescribeGroupsRequest, DescribeGroupsResponse,
    DescribedGroup, DescribedMember, ListGroupsRequest, ListGroupsResponse, ListedGroup,
};
use crate::session::Session;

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

fn described(group_id: String, info: Result<Description, Code>) -> DescribedGroup {
    let (error_code, state, mut info) = match info {
        Ok(Description::Classic(info)) => (Code::None, info.phase.name(), info),
        // As in Kafka, only ConsumerGroupDescribe knows a group of the consumer protocol.
        Ok(Description::Consumer(_) | Description::Share(_)) | Err(Code::GroupIdNotFound) => {
            (Code::None, "Dead", GroupInfo::default())
        }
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
    let ListGroupsRequest { states_filter, types_filter } = request.body;
    let listed = match session.may(Action::Describe).await {
        Ok(()) => match session.broker.groups(&session.namespace).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(Default::default()),
            listed => listed.map_err(failure),
        },
        Err(refusal) if refusal.code == Code::TopicAuthorizationFailed => Ok(Default::default()),
        Err(_) => Err(Code::CoordinatorNotAvailable),
    };
    let error_code = listed.as_ref().err().copied().unwrap_or_default();
    let [states, types] = [states_filter, types_filter]
        .map(|filter| BTreeSet::from_iter(filter.iter().map(|word| word.trim().to_ascii_lowercase())));
    let passes = |word: &str, filter: &BTreeSet<String>| {
        filter.is_empty() || filter.contains(&word.to_ascii_lowercase())
    };
    let listed = listed.unwrap_or_default().into_iter();
    let wanted =
        listed.filter(|(_, group)| passes(group.state, &states) && passes(group.protocol.name(), &types));
    let groups = wanted.map(|(name, group)| ListedGroup {
        group_id: name.as_str().into(),
        protocol_type: group.protocol_type,
        group_state: group.state.into(),
        group_type: group.protocol.name().into(),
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
pub(crate) fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}
