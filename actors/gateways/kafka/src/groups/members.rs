//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! The first two can wait for minutes. They copy what the group keeps, which it counts itself, and give up
//! their frame and its credit before they wait.

use std::time::Duration;

use bytes::Bytes;
use geminga_broker::classic::Join;
use geminga_broker::{Group, GroupError, Identity};

use super::open;
use crate::api::Request;
use crate::errors::Code;
use crate::messages::groups::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, JoinedMember,
    LeaveGroupRequest, LeaveGroupResponse, LeavingMember, LeftMember, SyncGroupRequest, SyncGroupResponse,
};
use crate::session::Session;

pub(crate) async fn join(session: &Session, request: Request<JoinGroupRequest>) -> JoinGroupResponse {
    let Request { version, client_id, body, credit, .. } = request;
    let session_timeout = millis(body.session_timeout_ms);
    let join = Join {
        rebalance_timeout: if version >= 1 { millis(body.rebalance_timeout_ms) } else { session_timeout },
        who: Identity { member: body.member_id.clone(), instance: body.group_instance_id },
        protocol_type: body.protocol_type.clone(),
        protocols: body
            .protocols
            .into_iter()
            .map(|offered| (offered.name, copied(offered.metadata)))
            .collect(),
        host: format!("/{}", session.peer_host),
        takes_id_first: version >= 4,
        session_timeout,
        client_id,
    };
    let group = open_for_waiting(session, &body.group_id).await;
    drop(credit);
    let refused = |error_code, member_id| JoinGroupResponse { error_code, member_id, ..Default::default() };
    let joined = match group {
        Err(code) => return refused(code, body.member_id),
        Ok(group) => match group.join(join).await {
            Ok(joined) => joined,
            Err(GroupError::MemberIdRequired(id)) => return refused(Code::MemberIdRequired, id),
            Err(error) => return refused(error.into(), body.member_id),
        },
    };
    let members = joined.members.into_iter().map(|member| JoinedMember {
        member_id: member.who.member,
        group_instance_id: member.who.instance,
        metadata: member.metadata,
    });
    JoinGroupResponse {
        generation_id: joined.generation,
        protocol_type: Some(body.protocol_type),
        protocol_name: Some(joined.protocol),
        leader: joined.leader,
        member_id: joined.member,
        members: members.collect(),
        ..Default::default()
    }
}

pub(crate) async fn sync(session: &Session, request: Request<SyncGroupRequest>) -> SyncGroupResponse {
    let Request { body, credit, .. } = request;
    let who = Identity { member: body.member_id, instance: body.group_instance_id };
    let shares =
        body.assignments.into_iter().map(|share| (share.member_id, copied(share.assignment))).collect();
    let group = open_for_waiting(session, &body.group_id).await;
    drop(credit);
    match async { Ok::<_, Code>(group?.sync(&who, body.generation_id, shares).await?) }.await {
        // The member was told these when it joined this generation.
        Ok(assignment) => SyncGroupResponse {
            protocol_type: body.protocol_type,
            protocol_name: body.protocol_name,
            assignment,
            ..Default::default()
        },
        Err(error_code) => SyncGroupResponse { error_code, ..Default::default() },
    }
}

pub(crate) async fn heartbeat(session: &Session, request: Request<HeartbeatRequest>) -> HeartbeatResponse {
    session.searches.expire();
    let HeartbeatRequest { group_id, generation_id, member_id, group_instance_id } = request.body;
    let who = Identity { member: member_id, instance: group_instance_id };
    let heard: Result<(), Code> =
        async { Ok(open(session, &group_id).await?.heartbeat(&who, generation_id).await?) }.await;
    HeartbeatResponse { error_code: heard.err().unwrap_or_default(), ..Default::default() }
}

pub(crate) async fn leave(session: &Session, request: Request<LeaveGroupRequest>) -> LeaveGroupResponse {
    let LeaveGroupRequest { group_id, member_id, members: leaving } = request.body;
    let mut members = Vec::new();
    let left = async {
        let group = open(session, &group_id).await?;
        if request.version < 3 {
            return group.leave(&Identity { member: member_id, instance: None }).await.map_err(Code::from);
        }
        for LeavingMember { member_id, group_instance_id, .. } in leaving {
            let who = Identity { member: member_id, instance: group_instance_id };
            let error_code = match group.leave(&who).await {
                // Clients look for the coordinator again only if the whole request has failed.
                Err(error @ (GroupError::NotCoordinator | GroupError::Unavailable(_))) => {
                    return Err(error.into());
                }
                left => left.map_or_else(Code::from, |()| Code::None),
            };
            members.push(LeftMember { member_id: who.member, group_instance_id: who.instance, error_code });
        }
        Ok(())
    };
    let error_code = left.await.err().unwrap_or_default();
    LeaveGroupResponse { error_code, members, ..Default::default() }
}

/// For a request that is about to give up its credit.
async fn open_for_waiting<'a>(session: &'a Session, name: &str) -> Result<Group<'a>, Code> {
    let group = open(session, name).await?;
    group.await_coordinator().await?;
    Ok(group)
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

fn copied(bytes: Option<Bytes>) -> Bytes {
    Bytes::copy_from_slice(&bytes.unwrap_or_default())
}
