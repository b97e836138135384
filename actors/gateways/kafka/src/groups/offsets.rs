//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_broker::{Group, GroupError, GroupPosition, Identity, Protocol};
use geminga_catalog::SubscriptionKind;
use geminga_protocol::{ErrorCode, TopicName};

use super::searches::Question;
use super::{failure, open};
use crate::api::Request;
use crate::epochs;
use crate::errors::Code;
use crate::messages::groups::{
    CommittedPartition, CommittedTopic, GroupPositions, OffsetCommitRequest, OffsetCommitResponse,
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest, OffsetFetchResponse, PartitionPosition,
    TopicPositions, WantedGroup,
};
use crate::messages::transactions::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use crate::session::Session;
use crate::transactions::Producer;
use crate::wire::map_partitions;

/// Something for each partition, by its topic's Kafka name. A partition that is named twice counts once.
pub(super) type Partitions<T> = BTreeMap<String, BTreeMap<i32, T>>;
pub(super) type Position = Result<Option<GroupPosition>, Code>;

/// How long a member of the consumer protocol waits for its positions before it is told to ask again. That is well within
/// the interval of its heartbeats.
const MEMBER_WAIT: Duration = Duration::from_secs(1);
/// The same for a classic member. Its heartbeats have a session to wait, and some of its clients ask only a few times.
const CLASSIC_MEMBER_WAIT: Duration = Duration::from_secs(5);

pub(crate) async fn commit(session: &Session, request: Request<OffsetCommitRequest>) -> OffsetCommitResponse {
    let request_name = request.name();
    let OffsetCommitRequest {
        group_id: name,
        generation_id_or_member_epoch: generation,
        member_id,
        group_instance_id,
        topics,
        ..
    } = request.body;
    let who = Identity { member: member_id, instance: group_instance_id };
    let topics = topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let commits = distinct(map_partitions(topics, |asked| {
        let metadata = asked.committed_metadata.unwrap_or_default();
        let log = epochs::log_of_commit(session, asked.committed_leader_epoch);
        (asked.partition_index, GroupPosition { offset: asked.committed_offset, metadata, log })
    }));

    session.searches.outdate(&name, &commits);
    let mut codes = filled(&commits, Code::UnknownTopicOrPartition);
    let commits = resolve(session, commits);
    let places: Vec<_> = commits.iter().map(|(topic, index, _)| (topic.clone(), *index)).collect();
    let store = async { Ok(open(session, &name).await?.commit(&who, generation, commits).await?) };
    let code = |stored: geminga_protocol::Result<()>| match stored {
        Ok(()) => Code::None,
        // To its consumer it is a commit that was made just before its log went. An error would stop a consumer that
        // is about to be sent back.
        Err(error) if error.code() == ErrorCode::OLD_EPOCH => {
            let cause = format!("a commit of the group {name:?} is dropped: {error}");
            session.arrival.warn_of_refusal(request_name, cause);
            Code::None
        }
        Err(error) => failure(error),
    };
    match store.await {
        Ok(stored) => place(&mut codes, places, stored.into_iter().map(code)),
        Err(code) => codes = filled(&codes, code),
    }
    OffsetCommitResponse { topics: with_codes(codes), ..Default::default() }
}

pub(crate) async fn stage(
    session: &Session,
    request: Request<TxnOffsetCommitRequest>,
) -> TxnOffsetCommitResponse {
    let Request { version, body, .. } = request;
    let who = Identity { member: body.member_id, instance: body.group_instance_id };
    let topics = body.topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let commits = distinct(map_partitions(topics, |asked| {
        let metadata = asked.committed_metadata.unwrap_or_default();
        let log = epochs::log_of_commit(session, asked.committed_leader_epoch);
        (asked.partition_index, GroupPosition { offset: asked.committed_offset, metadata, log })
    }));

    let mut codes = filled(&commits, Code::UnknownTopicOrPartition);
    let commits = resolve(session, commits);
    let places: Vec<_> = commits.iter().map(|(topic, index, _)| (topic.clone(), *index)).collect();
    let store = async {
        let group = open(session, &body.group_id).await?;
        let producer =
            Producer::open(session, &body.transactional_id, body.producer_id, body.producer_epoch).await?;
        let transaction = producer.join_for_commits(&places, version).await?;
        Ok(group.stage(&who, body.generation_id_or_member_epoch, commits, transaction).await?)
    };
    let code = |stored: geminga_protocol::Result<()>| match stored {
        Ok(()) => Code::None,
        // What it has read is of another log, so what it has made of that must not be committed either.
        Err(error) if error.code() == ErrorCode::OLD_EPOCH => Code::IllegalGeneration,
        Err(error) => failure(error),
    };
    match store.await {
        Ok(stored) => place(&mut codes, places, stored.into_iter().map(code)),
        Err(code) => codes = filled(&codes, code),
    }
    TxnOffsetCommitResponse { topics: with_codes(codes), ..Default::default() }
}

pub(crate) async fn delete(session: &Session, request: Request<OffsetDeleteRequest>) -> OffsetDeleteResponse {
    let OffsetDeleteRequest { group_id, topics } = request.body;
    let topics = topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let named = distinct(map_partitions(topics, |asked| (asked.partition_index, ())));
    let mut codes = filled(&named, Code::UnknownTopicOrPartition);
    let places: Vec<_> =
        resolve(session, named).into_iter().map(|(topic, index, ())| (topic, index)).collect();
    match async { Ok(open(session, &group_id).await?.delete_offsets(places.clone()).await?) }.await {
        Ok(deleted) => {
            place(
                &mut codes,
                places,
                deleted.into_iter().map(|it| it.map_or_else(Code::from, |()| Code::None)),
            );
            // Clients retry only if the whole request has failed.
            let is_early =
                codes.values().flat_map(BTreeMap::values).any(|it| *it == Code::CoordinatorLoadInProgress);
            let error_code = if is_early { Code::CoordinatorLoadInProgress } else { Code::None };
            OffsetDeleteResponse { error_code, topics: with_codes(codes), ..Default::default() }
        }
        Err(error_code) => OffsetDeleteResponse { error_code, ..Default::default() },
    }
}

fn with_codes(codes: Partitions<Code>) -> Vec<CommittedTopic> {
    let topics =
        listed(codes, |partition_index, error_code| CommittedPartition { partition_index, error_code });
    topics.map(|(name, partitions)| CommittedTopic { name, partitions }).collect()
}

pub(crate) async fn fetch(session: &Session, request: Request<OffsetFetchRequest>) -> OffsetFetchResponse {
    let OffsetFetchRequest { group_id, topics, groups: mut wanted, require_stable } = request.body;
    if request.version < 8 {
        let wanted = WantedGroup { group_id, topics, ..Default::default() };
        let GroupPositions { topics, error_code, .. } =
            fetch_group(session, wanted, request.version, &request.client_id, require_stable).await;
        return OffsetFetchResponse { topics, error_code, ..Default::default() };
    }
    // Each is answered once, so that a reply is no larger than the groups are.
    let mut seen = BTreeSet::new();
    wanted.retain(|group| seen.insert(group.group_id.clone()));
    let mut groups = Vec::new();
    for wanted in wanted {
        groups.push(fetch_group(session, wanted, request.version, &request.client_id, require_stable).await);
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

async fn fetch_group(
    session: &Session,
    wanted: WantedGroup,
    version: i16,
    client_id: &str,
    must_be_decided: bool,
) -> GroupPositions {
    let WantedGroup { group_id: name, member_id, member_epoch, topics } = wanted;
    let member = member_id.filter(|id| !id.is_empty()).map(|id| (id, member_epoch));
    let wanted = topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| (topic.name, topic.partition_indexes));
        distinct(map_partitions(topics, |index| (index, ())))
    });
    let find = async {
        let group = open(session, &name).await?;
        let found = match &wanted {
            Some(wanted) => {
                let subscribed = group.started_by(client_id, member).await?;
                let find = positions(session, &group, must_be_decided, wanted.clone(), &subscribed);
                match member_wait(&group, &subscribed).await {
                    Some((generation, wait)) => {
                        let question = Question {
                            group: name.clone(),
                            generation,
                            subscribed,
                            must_be_decided,
                            wanted: wanted.clone(),
                        };
                        let found = session.searches.answer(question, find, wait, &session.waits).await;
                        found.ok_or(Code::CoordinatorLoadInProgress)?
                    }
                    None => find.await,
                }
            }
            None => all_positions(session, &group, must_be_decided).await?,
        };
        // Clients retry only if the whole request has failed.
        let is_early =
            found.values().flat_map(BTreeMap::values).any(|at| *at == Err(Code::CoordinatorLoadInProgress));
        if is_early { Err(Code::CoordinatorLoadInProgress) } else { Ok(found) }
    };
    let (error_code, found) = match find.await {
        Ok(found) => (Code::None, found),
        Err(code) if version >= 2 => (code, Partitions::new()),
        Err(code) => (code, filled(&wanted.unwrap_or_default(), Err(code))),
    };
    let topics = listed(found, |partition_index, position| {
        let error_code = position.as_ref().err().copied().unwrap_or_default();
        let commit = position.ok().flatten();
        let log = commit.as_ref().and_then(|commit| commit.log);
        PartitionPosition {
            partition_index,
            committed_offset: commit.as_ref().map_or(-1, |commit| commit.offset),
            metadata: Some(commit.map(|commit| commit.metadata).unwrap_or_default()),
            committed_leader_epoch: epochs::of_position(session, log, version),
            error_code,
        }
    });
    let topics = topics.map(|(name, partitions)| TopicPositions { name, partitions }).collect();
    GroupPositions { group_id: name, topics, error_code }
}

/// If the client is a member, which has heartbeats to send: the group's generation, and how long the member can wait.
///
/// That goes by what the client has `subscribed` to, since librdkafka names no member in its request.
async fn member_wait(group: &Group<'_>, subscribed: &BTreeSet<String>) -> Option<(i32, Duration)> {
    if subscribed.is_empty() {
        return None;
    }
    let (protocol, generation) = group.generation().await?;
    Some((generation, if protocol == Protocol::Classic { CLASSIC_MEMBER_WAIT } else { MEMBER_WAIT }))
}

/// As in Kafka, a partition that does not exist has no commit, and that is no error.
///
/// In the topics to which its client is `subscribed` the request counts as a member's start, and elsewhere as a look.
fn positions(
    session: &Session,
    group: &Group<'_>,
    must_be_decided: bool,
    wanted: Partitions<()>,
    subscribed: &BTreeSet<String>,
) -> impl Future<Output = Partitions<Position>> + Send + use<> {
    let mut found = filled(&wanted, Ok(None));
    let (starts, looks): (Vec<_>, Vec<_>) = resolve(session, wanted)
        .into_iter()
        .map(|(topic, index, ())| (topic, index))
        .partition(|(topic, _)| subscribed.contains(topic.local_name()));
    let translate = |position: geminga_protocol::Result<_>| match position.map_err(failure) {
        Err(Code::UnknownTopicOrPartition) => Ok(None),
        position => position,
    };
    let (broker, namespace, name) = (session.broker.clone(), session.namespace.clone(), group.name().clone());
    async move {
        let group = broker.group(&namespace, name).only_decided(must_be_decided);
        let (started, seen) = futures::join!(group.start(starts.clone()), group.positions(looks.clone()));
        place(&mut found, starts, started.into_iter().map(translate));
        place(&mut found, looks, seen.into_iter().map(translate));
        found
    }
}

async fn all_positions(
    session: &Session,
    group: &Group<'_>,
    must_be_decided: bool,
) -> Result<Partitions<Position>, Code> {
    let topics = match group.topics_as(SubscriptionKind::ConsumerGroup).await {
        // Lag monitors ask this of every group that is listed.
        Err(GroupError::OtherKind) => Vec::new(),
        topics => topics?,
    };
    let whole = |topic: geminga_catalog::Topic| {
        (topic.name.local_name().into(), (0..topic.partitions as i32).map(|index| (index, ())).collect())
    };
    let mut found =
        positions(session, group, must_be_decided, topics.into_iter().map(whole).collect(), &BTreeSet::new())
            .await;
    found.values_mut().for_each(|partitions| partitions.retain(|_, position| *position != Ok(None)));
    found.retain(|_, partitions| !partitions.is_empty());
    Ok(found)
}

fn distinct<T>(topics: impl Iterator<Item = (String, Vec<(i32, T)>)>) -> Partitions<T> {
    let mut distinct = Partitions::new();
    topics.for_each(|(name, partitions)| distinct.entry(name).or_default().extend(partitions));
    distinct
}

/// The same partitions, each with `value`.
fn filled<T, U: Clone>(partitions: &Partitions<T>, value: U) -> Partitions<U> {
    let fill = |of: &BTreeMap<i32, T>| of.keys().map(|index| (*index, value.clone())).collect();
    partitions.iter().map(|(name, of)| (name.clone(), fill(of))).collect()
}

/// Those partitions that could exist, by the broker's names.
fn resolve<T>(session: &Session, partitions: Partitions<T>) -> Vec<(TopicName, u32, T)> {
    let mut resolved = Vec::new();
    for (name, partitions) in partitions {
        let Ok(topic) = session.topic_name(&name) else { continue };
        let numbered = |(index, value): (i32, T)| Some((topic.clone(), index.try_into().ok()?, value));
        resolved.extend(partitions.into_iter().filter_map(numbered));
    }
    resolved
}

/// Puts the broker's answers, which are in the order of `places`, under Kafka's names.
fn place<T>(partitions: &mut Partitions<T>, places: Vec<(TopicName, u32)>, answers: impl Iterator<Item = T>) {
    for ((topic, index), answer) in places.into_iter().zip(answers) {
        partitions.get_mut(topic.local_name()).map(|of| of.insert(index as i32, answer));
    }
}

/// Each topic's name, with what a response says of its partitions.
fn listed<T, U>(
    partitions: Partitions<T>,
    item: impl Fn(i32, T) -> U,
) -> impl Iterator<Item = (String, Vec<U>)> {
    let items = move |of: BTreeMap<i32, T>| of.into_iter().map(|(index, value)| item(index, value)).collect();
    partitions.into_iter().map(move |(name, of)| (name, items(of)))
}
