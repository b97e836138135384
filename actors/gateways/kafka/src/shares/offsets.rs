//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::{GroupError, ShareStanding};
use geminga_catalog::{SubscriptionKind, Topic};
use geminga_protocol::Error;

use crate::api::Request;
use crate::epochs;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::groups::consumers::explain;
use crate::groups::open;
use crate::messages::shares::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse,
    GroupStarts, LeftTopic, MovedPartition, MovedTopic, PartitionStart, TopicStarts, TopicToMove,
    WantedStarts,
};
use crate::session::Session;
use crate::topic_ids::topic_id;

pub(crate) async fn describe(
    session: &Session,
    request: Request<DescribeShareGroupOffsetsRequest>,
) -> DescribeShareGroupOffsetsResponse {
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    // Each is answered once, so that a reply is no larger than the groups are.
    for wanted in request.body.groups {
        if seen.insert(wanted.group_id.clone()) {
            let found = starts(session, &wanted.group_id, wanted.topics).await;
            let (error_code, error_message) = (code_of(&found), message_of(&found));
            groups.push(GroupStarts {
                group_id: wanted.group_id,
                topics: found.unwrap_or_default(),
                error_code,
                error_message,
            });
        }
    }
    DescribeShareGroupOffsetsResponse { groups, ..Default::default() }
}

/// As in Kafka, a partition that the group has not read or that does not exist has no start, and that is no error.
async fn starts(
    session: &Session,
    group: &str,
    wanted: Option<Vec<WantedStarts>>,
) -> Result<Vec<TopicStarts>, Refusal> {
    let group = open(session, group).await?;
    let registered = group.topics_as(SubscriptionKind::ShareGroup).await.map_err(explain)?;
    let registered: BTreeMap<_, _> =
        registered.iter().map(|topic| (topic.name.local_name(), topic)).collect();
    let mut asked = BTreeMap::<String, BTreeSet<i32>>::new();
    match wanted {
        Some(wanted) => {
            wanted.into_iter().for_each(|it| asked.entry(it.topic_name).or_default().extend(it.partitions))
        }
        None => asked.extend(
            registered.iter().map(|(name, it)| (name.to_string(), (0..it.partitions as i32).collect())),
        ),
    }

    let mut topics = Vec::new();
    for (topic_name, indexes) in asked {
        let topic = registered.get(topic_name.as_str()).copied();
        let (mut standings, mut leader_epoch) = (BTreeMap::new(), -1);
        if let Some(topic) = topic {
            let existing = Vec::from_iter(indexes.range(0..topic.partitions as i32).copied());
            let found = group
                .share_standings(existing.iter().map(|it| (topic.name.clone(), *it as u32)).collect())
                .await;
            standings = existing.into_iter().zip(all_or_retry(found)?).collect();
            leader_epoch = epochs::of_leader(session, topic).await;
        }
        let start = |partition_index| {
            let standing: Result<Option<ShareStanding>, _> =
                standings.remove(&partition_index).unwrap_or(Ok(None));
            let (error_code, error_message) = (code_of(&standing), message_of(&standing));
            let (start_offset, lag) =
                standing.ok().flatten().map_or((-1, -1), |it| (it.start as i64, it.lag as i64));
            PartitionStart { partition_index, start_offset, leader_epoch, lag, error_code, error_message }
        };
        let partitions = indexes.into_iter().map(start).collect();
        topics.push(TopicStarts {
            topic_name,
            topic_id: topic.map(topic_id).unwrap_or_default(),
            partitions,
        });
    }
    Ok(topics)
}

pub(crate) async fn alter(
    session: &Session,
    request: Request<AlterShareGroupOffsetsRequest>,
) -> AlterShareGroupOffsetsResponse {
    let moved = move_group(session, &request.body.group_id, request.body.topics).await;
    let (error_code, error_message) = (code_of(&moved), message_of(&moved));
    AlterShareGroupOffsetsResponse {
        error_code,
        error_message,
        responses: moved.unwrap_or_default(),
        ..Default::default()
    }
}

async fn move_group(
    session: &Session,
    group: &str,
    wanted: Vec<TopicToMove>,
) -> Result<Vec<MovedTopic>, Refusal> {
    let group = open(session, group).await?;
    let mut asked = BTreeMap::<String, BTreeMap<i32, i64>>::new();
    for TopicToMove { topic_name, partitions } in wanted {
        asked
            .entry(topic_name)
            .or_default()
            .extend(partitions.iter().map(|it| (it.partition_index, it.start_offset)));
    }
    let (mut topics, mut starts, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (topic_name, offsets) in asked {
        let topic = find_topic(session, &topic_name).await;
        let mut partitions = Vec::new();
        for (partition_index, offset) in offsets {
            let checked = topic.as_ref().map_err(Refusal::clone).and_then(|topic| {
                if !(0..topic.partitions as i32).contains(&partition_index) {
                    return Err(Refusal::new(
                        Code::UnknownTopicOrPartition,
                        "the topic has no such partition",
                    ));
                }
                let negative = |_| Refusal::new(Code::InvalidRequest, "a start offset is not negative");
                Ok((topic.name.clone(), partition_index as u32, u64::try_from(offset).map_err(negative)?))
            });
            let (error_code, error_message) = (code_of(&checked), message_of(&checked));
            if let Ok(start) = checked {
                starts.push(start);
                places.push((topics.len(), partitions.len()));
            }
            partitions.push(MovedPartition { partition_index, error_code, error_message });
        }
        topics.push(MovedTopic {
            topic_name,
            topic_id: topic.as_ref().map(topic_id).unwrap_or_default(),
            partitions,
        });
    }
    let outcomes = all_or_retry(group.move_shares(starts).await.map_err(explain)?)?;
    for ((topic, partition), outcome) in places.into_iter().zip(outcomes) {
        let moved = &mut topics[topic].partitions[partition];
        (moved.error_code, moved.error_message) = (code_of(&outcome), message_of(&outcome));
    }
    Ok(topics)
}

async fn find_topic(session: &Session, name: &str) -> Result<Topic, Refusal> {
    let name = session.topic_name(name).map_err(Refusal::for_partition)?;
    session.broker.catalog().topic_fresh(&name).await.map_err(refusal)
}

pub(crate) async fn delete(
    session: &Session,
    request: Request<DeleteShareGroupOffsetsRequest>,
) -> DeleteShareGroupOffsetsResponse {
    let asked = request.body.topics.into_iter().map(|topic| topic.topic_name).collect();
    let left = leave_topics(session, &request.body.group_id, asked).await;
    let (error_code, error_message) = (code_of(&left), message_of(&left));
    DeleteShareGroupOffsetsResponse {
        error_code,
        error_message,
        responses: left.unwrap_or_default(),
        ..Default::default()
    }
}

async fn leave_topics(
    session: &Session,
    group: &str,
    asked: BTreeSet<String>,
) -> Result<Vec<LeftTopic>, Refusal> {
    let group = open(session, group).await?;
    let names: Vec<_> = asked.iter().filter_map(|name| session.topic_name(name).ok()).collect();
    let outcomes = all_or_retry(group.delete_shares(&names).await.map_err(explain)?)?;
    let mut outcomes: BTreeMap<_, _> = names.iter().map(|name| name.local_name()).zip(outcomes).collect();
    let left = |topic_name: String| {
        let unknown = || Err(Refusal::new(Code::UnknownTopicOrPartition, "no topic can have this name"));
        let outcome = outcomes.remove(topic_name.as_str()).unwrap_or_else(unknown);
        let (error_code, error_message) = (code_of(&outcome), message_of(&outcome));
        LeftTopic {
            topic_name,
            topic_id: outcome.as_ref().map(topic_id).unwrap_or_default(),
            error_code,
            error_message,
        }
    };
    Ok(asked.into_iter().map(left).collect())
}

fn refusal(error: Error) -> Refusal {
    explain(GroupError::Failed(error))
}

/// Clients retry only if the whole request has failed.
fn all_or_retry<T>(outcomes: Vec<Result<T, Error>>) -> Result<Vec<Result<T, Refusal>>, Refusal> {
    let outcomes: Vec<_> = outcomes.into_iter().map(|outcome| outcome.map_err(refusal)).collect();
    let mut refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    match refusals.find(|refusal| refusal.code == Code::CoordinatorLoadInProgress) {
        Some(early) => Err(early.clone()),
        None => Ok(outcomes),
    }
}
