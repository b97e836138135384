//! CreateTopics, CreatePartitions and DeleteTopics. Any broker serves them, through the catalog.

use std::collections::BTreeMap;

use geminga_protocol::ErrorCode;
use geminga_protocol::limits::PARTITIONS_MAX;
use geminga_protocol::policy::PolicyChange;
use geminga_security::Action;

use crate::api::Request;
use crate::configs;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::topics::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    CreatedTopic, DeleteTopicsRequest, DeleteTopicsResponse, DeletedTopic, GrownTopic, TopicToCreate,
    TopicToDelete, TopicToGrow,
};
use crate::session::{Session, is_reserved};
use crate::topic_ids::{topic_id, topics_with_ids};
use crate::wire::Uuid;

/// In place of a count of partitions or replicas.
const DEFAULT: i32 = -1;

pub(crate) async fn create(session: &Session, request: Request<CreateTopicsRequest>) -> CreateTopicsResponse {
    let named = request.body.topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
    let mut topics = Vec::new();
    for (name, topic) in admit(session, named).await {
        let created = async { create_one(session, topic?, request.body.validate_only).await }.await;
        let (error_code, error_message) = (code_of(&created), message_of(&created));
        topics.push(CreatedTopic { name, error_code, error_message, ..created.unwrap_or_default() });
    }
    CreateTopicsResponse { topics, ..Default::default() }
}

async fn create_one(
    session: &Session,
    topic: TopicToCreate,
    only_check: bool,
) -> Result<CreatedTopic, Refusal> {
    let (catalog, name) = (session.broker.catalog(), session.topic_name(&topic.name)?);
    if is_reserved(&topic.name) {
        let message = "that name is for Kafka's own state, which Geminga keeps in no topic: choose another";
        return Err(Refusal::new(Code::InvalidTopic, message));
    }
    refuse_assignment(!topic.assignments.is_empty())?;
    match catalog.topic_fresh(&name).await {
        Ok(_) => return Err(Refusal::new(Code::TopicAlreadyExists, format!("topic {name} exists already"))),
        Err(error) if error.code() == ErrorCode::NOT_FOUND => {}
        Err(error) => return Err(Refusal::for_admin(error)),
    }
    let inherited =
        catalog.describe_namespace(&session.namespace).await.map_err(Refusal::for_admin)?.effective;
    let count = match topic.num_partitions {
        DEFAULT => inherited.auto_create_partitions,
        count => partition_count(count, 0)?,
    };
    let mut change = configs::change(&inherited, &configs::as_edits(topic.configs))?;
    if i32::from(topic.replication_factor) != DEFAULT {
        change.set.replicas = Some(replica_count(session, topic.replication_factor.into()).await?);
    }
    // As on first use, one partition makes a topic that Pulsar's clients see as plain.
    let partitions = Some(count).filter(|count| *count > 1);
    let made = if only_check {
        catalog.check_topic(&name, partitions, &change).await.map_err(Refusal::for_admin)?;
        None
    } else {
        catalog.create_topic(&name, partitions, change.set.clone()).await.map_err(Refusal::for_admin)?;
        // It has been made, even if it cannot be read back.
        catalog.topic(&name).await.ok()
    };
    let topic_id = made.as_ref().map(topic_id).unwrap_or_default();
    let in_force = made.map_or_else(|| inherited.with(&change.set), |topic| topic.policies);
    Ok(CreatedTopic {
        topic_id,
        num_partitions: count as i32,
        replication_factor: in_force.replicas.into(),
        configs: Some(configs::of_new_topic(&change.set, &in_force)),
        ..Default::default()
    })
}

async fn replica_count(session: &Session, asked: i32) -> Result<u8, Refusal> {
    let refuse =
        |why: String| Refusal::new(Code::InvalidReplicationFactor, format!("{asked} replicas: {why}"));
    let count =
        u8::try_from(asked).ok().filter(|count| *count > 0).ok_or_else(|| refuse("use 1 to 255".into()))?;
    // Counting storage nodes is slow, and a region that works has as many as its default.
    if count > session.broker.catalog().defaults().replicas {
        let nodes = session.broker.cluster_status().await.map_err(Refusal::for_admin)?.storage_nodes.len();
        if nodes < count.into() {
            return Err(refuse(format!("each needs a storage node, and the region has {nodes}")));
        }
    }
    Ok(count)
}

pub(crate) async fn grow(
    session: &Session,
    request: Request<CreatePartitionsRequest>,
) -> CreatePartitionsResponse {
    let named = request.body.topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
    let mut results = Vec::new();
    for (name, topic) in admit(session, named).await {
        let grown = async { grow_one(session, topic?, request.body.validate_only).await }.await;
        results.push(GrownTopic { name, error_code: code_of(&grown), error_message: message_of(&grown) });
    }
    CreatePartitionsResponse { results, ..Default::default() }
}

async fn grow_one(session: &Session, asked: TopicToGrow, only_check: bool) -> Result<(), Refusal> {
    let (catalog, name) = (session.broker.catalog(), session.topic_name(&asked.name)?);
    refuse_assignment(asked.assignments.is_some_and(|assigned| !assigned.is_empty()))?;
    let topic = catalog.topic_fresh(&name).await.map_err(Refusal::for_admin)?;
    let count = partition_count(asked.count, topic.partitions)?;
    if only_check {
        return Ok(());
    }
    catalog.update_topic(&name, Some(count), &PolicyChange::default()).await.map_err(Refusal::for_admin)
}

pub(crate) async fn delete(session: &Session, request: Request<DeleteTopicsRequest>) -> DeleteTopicsResponse {
    let DeleteTopicsRequest { topics, topic_names, .. } = request.body;
    let by_name =
        topic_names.into_iter().map(|name| TopicToDelete { name: Some(name), ..Default::default() });
    let named = topics.into_iter().chain(by_name).map(|topic| ((topic.name, topic.topic_id), ())).collect();
    let admitted = admit(session, named).await;
    let ids = admitted.iter().filter(|((name, _), asked)| name.is_none() && asked.is_ok());
    let ids: Vec<_> = ids.map(|((_, id), _)| *id).collect();
    let by_id = topics_with_ids(session, ids).await.map_err(Refusal::for_admin);

    let mut responses = Vec::new();
    for ((name, topic_id), asked) in admitted {
        let found = asked.and_then(|()| match &name {
            Some(name) if topic_id == Uuid::default() => {
                session.topic_name(name).map_err(Refusal::for_partition)
            }
            Some(_) => Err(Refusal::new(Code::InvalidRequest, "give a topic's name or its id, and not both")),
            None => {
                let topic = by_id.as_ref().map_err(Refusal::clone)?.get(&topic_id);
                Ok(topic
                    .ok_or_else(|| Refusal::new(Code::UnknownTopicId, "no topic has that id"))?
                    .name
                    .clone())
            }
        });
        let name = name.or_else(|| Some(found.as_ref().ok()?.local_name().into()));
        let deleted =
            async { session.broker.catalog().delete_topic(&found?).await.map_err(Refusal::for_admin) }.await;
        responses.push(DeletedTopic {
            name,
            topic_id,
            error_code: code_of(&deleted),
            error_message: message_of(&deleted),
        });
    }
    DeleteTopicsResponse { responses, ..Default::default() }
}

/// Refuses every topic of a client that is no admin and, as Kafka does, any that a request names twice.
async fn admit<Name: Ord, T>(
    session: &Session,
    topics: Vec<(Name, T)>,
) -> BTreeMap<Name, Result<T, Refusal>> {
    let (allowed, mut named) = (session.may(Action::Admin).await, BTreeMap::new());
    for (name, asked) in topics {
        let twice = |it: &mut _| *it = Err(Refusal::new(Code::InvalidRequest, "the request names it twice"));
        named.entry(name).and_modify(twice).or_insert(allowed.clone().map(|()| asked));
    }
    named
}

fn partition_count(asked: i32, present: u32) -> Result<u32, Refusal> {
    let (least, most) = (present + 1, PARTITIONS_MAX);
    let count = u32::try_from(asked).ok().filter(|count| (least..=most).contains(count));
    count.ok_or_else(|| {
        Refusal::new(Code::InvalidPartitions, format!("{asked} partitions: use {least} to {most}"))
    })
}

fn refuse_assignment(is_assigned: bool) -> Result<(), Refusal> {
    let message = "Geminga places partitions and replicas by itself: give counts, and no assignment";
    if is_assigned { Err(Refusal::new(Code::InvalidReplicaAssignment, message)) } else { Ok(()) }
}
