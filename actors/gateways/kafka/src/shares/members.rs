//! ShareGroupHeartbeat and ShareGroupDescribe.

use std::collections::BTreeSet;

use geminga_broker::assignment::OVERLAPPING_ASSIGNOR;
use geminga_broker::consumer::{GroupInfo, Heartbeat};
use geminga_broker::{Description, GroupError, Identity};

use crate::api::Request;
use crate::errors::Refusal;
use crate::groups::admin::distinct;
use crate::groups::consumers::{by_id, by_name, explain};
use crate::groups::open;
use crate::messages::shares::{
    DescribedShareGroup, DescribedShareMember, ShareGroupDescribeRequest, ShareGroupDescribeResponse,
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use crate::session::Session;

pub(crate) async fn heartbeat(
    session: &Session,
    request: Request<ShareGroupHeartbeatRequest>,
) -> ShareGroupHeartbeatResponse {
    let body = request.body;
    let heartbeat = Heartbeat {
        who: Identity { member: body.member_id, instance: None },
        epoch: body.member_epoch,
        client_id: request.client_id,
        host: format!("/{}", session.peer_host),
        rack: body.rack_id,
        names: body.subscribed_topic_names.map(BTreeSet::from_iter),
        is_sharing: true,
        ..Heartbeat::default()
    };
    let beat =
        async { open(session, &body.group_id).await?.consumer_heartbeat(heartbeat).await.map_err(explain) };
    match beat.await {
        Ok(beat) => ShareGroupHeartbeatResponse {
            member_id: Some(beat.member),
            member_epoch: beat.epoch,
            heartbeat_interval_ms: beat.interval.as_millis() as i32,
            assignment: beat.assignment.as_ref().map(by_id),
            ..Default::default()
        },
        Err(Refusal { code, message }) => ShareGroupHeartbeatResponse {
            error_code: code,
            error_message: Some(message),
            ..Default::default()
        },
    }
}

pub(crate) async fn describe(
    session: &Session,
    request: Request<ShareGroupDescribeRequest>,
) -> ShareGroupDescribeResponse {
    let mut groups = Vec::new();
    for group_id in distinct(request.body.group_ids) {
        let found = async {
            match open(session, &group_id).await?.describe().await.map_err(explain)? {
                Description::Share(group) => Ok(group),
                _ => Err(explain(GroupError::OtherKind)),
            }
        };
        let described = match found.await {
            Ok(group) => described(group),
            Err(Refusal { code, message }) => {
                DescribedShareGroup { error_code: code, error_message: Some(message), ..Default::default() }
            }
        };
        groups.push(DescribedShareGroup { group_id, ..described });
    }
    ShareGroupDescribeResponse { groups, ..Default::default() }
}

fn described(group: GroupInfo) -> DescribedShareGroup {
    let members = group.members.into_iter().map(|member| DescribedShareMember {
        assignment: by_name(&member.assigned, &group.topics),
        member_id: member.who.member,
        rack_id: member.rack,
        member_epoch: member.epoch,
        client_id: member.client_id,
        client_host: member.host,
        subscribed_topic_names: member.subscription.names.into_iter().collect(),
    });
    DescribedShareGroup {
        group_state: group.state.name().into(),
        group_epoch: group.epoch,
        assignment_epoch: group.target_epoch,
        assignor_name: OVERLAPPING_ASSIGNOR.into(),
        members: members.collect(),
        ..Default::default()
    }
}
