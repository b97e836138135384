//! ConsumerGroupHeartbeat and ConsumerGroupDescribe, the calls of the `consumer` protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_broker::assignment::{Assignment, Assignor, TopicUuid};
use geminga_broker::consumer::{GroupInfo, Heartbeat};
use geminga_broker::{Description, GroupError, Identity};

use super::admin::distinct;
use super::open;
use crate::api::Request;
use crate::errors::{Code, Refusal};
use crate::messages::groups::{
    AssignmentById, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribedConsumer, DescribedConsumerGroup,
    NamedAssignment, NamedPartitions, PartitionsById,
};
use crate::session::Session;
use crate::wire::Uuid;

/// The type of a member that uses this protocol.
const CONSUMER_MEMBER: i8 = 1;

pub(crate) async fn heartbeat(
    session: &Session,
    request: Request<ConsumerGroupHeartbeatRequest>,
) -> ConsumerGroupHeartbeatResponse {
    session.searches.expire();
    let body = request.body;
    let heartbeat = Heartbeat {
        who: Identity { member: body.member_id, instance: body.instance_id },
        epoch: body.member_epoch,
        client_id: request.client_id,
        host: format!("/{}", session.peer_host),
        rack: body.rack_id,
        rebalance_timeout: u64::try_from(body.rebalance_timeout_ms).ok().map(Duration::from_millis),
        names: body.subscribed_topic_names.map(BTreeSet::from_iter),
        pattern: body.subscribed_topic_regex,
        assignor: body.server_assignor,
        owned: body.topic_partitions.map(owned),
        ..Heartbeat::default()
    };
    let beat =
        async { open(session, &body.group_id).await?.consumer_heartbeat(heartbeat).await.map_err(explain) };
    match beat.await {
        Ok(beat) => ConsumerGroupHeartbeatResponse {
            member_id: Some(beat.member),
            member_epoch: beat.epoch,
            heartbeat_interval_ms: beat.interval.as_millis() as i32,
            assignment: beat.assignment.as_ref().map(by_id),
            ..Default::default()
        },
        Err(Refusal { code, message }) => ConsumerGroupHeartbeatResponse {
            error_code: code,
            error_message: Some(message),
            ..Default::default()
        },
    }
}

fn owned(topics: Vec<PartitionsById>) -> Assignment {
    let each = |PartitionsById { topic_id, partitions }| {
        partitions.into_iter().filter_map(move |index| Some((TopicUuid(topic_id.0), index.try_into().ok()?)))
    };
    topics.into_iter().flat_map(each).collect()
}

pub(crate) fn by_id(assignment: &Assignment) -> AssignmentById {
    let topics = assignment
        .topics()
        .map(|(uuid, of)| PartitionsById { topic_id: Uuid(uuid.0), partitions: listed(of) });
    AssignmentById { topic_partitions: topics.collect() }
}

fn listed(indexes: &BTreeSet<u32>) -> Vec<i32> {
    indexes.iter().map(|index| *index as i32).collect()
}

/// These replies have room for a message, which clients show when they give up.
pub(crate) fn explain(error: GroupError) -> Refusal {
    let message = match &error {
        GroupError::UnknownAssignor(name) => {
            format!("there is no assignor {name:.80}: use {}", Assignor::ALL.map(Assignor::name).join(" or "))
        }
        GroupError::InvalidPattern(reason) => format!("the pattern cannot be used: {reason:.500}"),
        GroupError::Invalid(rule) => (*rule).into(),
        GroupError::OtherProtocol => {
            "the group's members use the classic protocol: stop them all before starting with group.protocol=consumer"
                .into()
        }
        GroupError::OtherKind => "a share group and a consumer group cannot have one id, and the other kind has this".into(),
        GroupError::NotEmpty => "the group has members: stop its consumers first".into(),
        GroupError::InstanceInUse => "another member has this group.instance.id, and has not left".into(),
        GroupError::Fenced => "another member has taken over this group.instance.id".into(),
        GroupError::FencedEpoch | GroupError::UnknownMember => "the member has to join again".into(),
        GroupError::Full => "the group has as many members and partitions as the broker has room for".into(),
        GroupError::NotFound => "there is no such group".into(),
        GroupError::Failed(cause) | GroupError::Unavailable(cause) => cause.to_string(),
        _ => "another broker coordinates the group".into(),
    };
    Refusal::new(error.into(), message)
}

pub(crate) async fn describe(
    session: &Session,
    request: Request<ConsumerGroupDescribeRequest>,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for group_id in distinct(request.body.group_ids) {
        let found = async { open(session, &group_id).await?.describe().await.map_err(explain) }.await;
        let Refusal { code, message } = match found {
            Ok(Description::Consumer(group)) => {
                groups.push(described(group_id, group));
                continue;
            }
            // Clients then ask with DescribeGroups.
            Ok(Description::Classic(_)) => Refusal::new(Code::GroupIdNotFound, "it is a classic group"),
            Ok(Description::Share(_)) => explain(GroupError::OtherKind),
            Err(refusal) => refusal,
        };
        groups.push(DescribedConsumerGroup {
            group_id,
            error_code: code,
            error_message: Some(message),
            ..Default::default()
        });
    }
    ConsumerGroupDescribeResponse { groups, ..Default::default() }
}

/// A topic that has been deleted has no name to give.
pub(crate) fn by_name(assignment: &Assignment, names: &BTreeMap<TopicUuid, String>) -> NamedAssignment {
    let topics = assignment.topics().filter_map(|(uuid, of)| {
        let topic_name = names.get(&uuid)?.clone();
        Some(NamedPartitions { topic_id: Uuid(uuid.0), topic_name, partitions: listed(of) })
    });
    NamedAssignment { topic_partitions: topics.collect() }
}

fn described(group_id: String, group: GroupInfo) -> DescribedConsumerGroup {
    let named = |assignment: &Assignment| by_name(assignment, &group.topics);
    let members = group.members.into_iter().map(|member| DescribedConsumer {
        assignment: named(&member.assigned),
        target_assignment: named(&member.target),
        member_id: member.who.member,
        instance_id: member.who.instance,
        rack_id: member.rack,
        member_epoch: member.epoch,
        client_id: member.client_id,
        client_host: member.host,
        subscribed_topic_names: member.subscription.names.into_iter().collect(),
        subscribed_topic_regex: member.subscription.pattern,
        member_type: CONSUMER_MEMBER,
    });
    DescribedConsumerGroup {
        group_id,
        group_state: group.state.name().into(),
        group_epoch: group.epoch,
        assignment_epoch: group.target_epoch,
        assignor_name: group.assignor.name().into(),
        members: members.collect(),
        ..Default::default()
    }
}
