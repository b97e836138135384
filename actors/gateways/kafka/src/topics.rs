//! CreateTopics, CreatePartitions and DeleteTopics. Any broker serves them, through the catalog.

use std::collections::BTreeMap;

use geminga_protocol::ErrorCode;
use geminga_protocol::limits::PARTITIONS_MAX;
use geminga_protocol::policy::PolicyChange;
use geminga_security::Action;

use crate::api::Request;
use crate::configs::{self, Edit};
use crate::errors::{Code, Refusal, code_of};
use crate::session::Session;
use crate::wire::{Parsed, Reader, Writer};

/// In place of a count of partitions or replicas.
const DEFAULT: i32 = -1;

struct NewTopic {
    partitions: i32,
    replicas: i32,
    is_assigned: bool,
    configs: Vec<Edit>,
}

pub(crate) async fn create(session: &Session, mut request: Request) -> Parsed<Writer> {
    let topics = request.body.array(|body| {
        let (name, partitions, replicas) = (body.string()?, body.i32()?, body.i16()?.into());
        let is_assigned = !body.array(|body| body.i32().and(body.array(Reader::i32)))?.is_empty();
        Ok((name, NewTopic { partitions, replicas, is_assigned, configs: body.array(Edit::read_set)? }))
    })?;
    let version = request.version;
    let (_timeout, only_check) = (request.body.i32()?, version >= 1 && request.body.bool()?);
    let mut outcomes = Vec::new();
    for (name, topic) in admit(session, topics).await {
        let outcome = async { create_one(session, &name, topic?, only_check).await }.await;
        outcomes.push((name, outcome));
    }
    let mut out = Writer::default();
    if version >= 2 {
        out.throttle();
    }
    out.array(outcomes, |out, (name, outcome)| {
        match version {
            0 => out.string(&name).code(code_of(&outcome)),
            _ => out.string(&name).outcome(&outcome),
        };
    });
    Ok(out)
}

async fn create_one(session: &Session, name: &str, topic: NewTopic, only_check: bool) -> Result<(), Refusal> {
    let (catalog, name) = (session.broker.catalog(), session.topic_name(name)?);
    refuse_assignment(topic.is_assigned)?;
    match catalog.topic_fresh(&name).await {
        Ok(_) => return Err(Refusal::new(Code::TopicAlreadyExists, format!("topic {name} exists already"))),
        Err(error) if error.code() == ErrorCode::NOT_FOUND => {}
        Err(error) => return Err(Refusal::for_admin(error)),
    }
    let inherited =
        catalog.describe_namespace(&session.namespace).await.map_err(Refusal::for_admin)?.effective;
    let partitions = match topic.partitions {
        DEFAULT => inherited.auto_create_partitions,
        count => partition_count(count, 0)?,
    };
    let mut change = configs::change(&inherited, &topic.configs)?;
    if topic.replicas != DEFAULT {
        change.set.replicas = Some(replica_count(session, topic.replicas).await?);
    }
    // As on first use, one partition makes a topic that Pulsar's clients see as plain.
    let partitions = Some(partitions).filter(|count| *count > 1);
    let done = match only_check {
        true => catalog.check_topic(&name, partitions, &change).await,
        false => catalog.create_topic(&name, partitions, change.set).await,
    };
    done.map_err(Refusal::for_admin)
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

pub(crate) async fn grow(session: &Session, mut request: Request) -> Parsed<Writer> {
    let topics = request.body.array(|body| {
        let (name, count) = (body.string()?, body.i32()?);
        let assigned = body.nullable_array(|body| body.array(Reader::i32))?;
        Ok((name, (count, assigned.is_some_and(|assigned| !assigned.is_empty()))))
    })?;
    let (_timeout, only_check) = (request.body.i32()?, request.body.bool()?);
    let mut outcomes = Vec::new();
    for (name, asked) in admit(session, topics).await {
        let grown = async {
            let (catalog, name, (count, is_assigned)) =
                (session.broker.catalog(), session.topic_name(&name)?, asked?);
            refuse_assignment(is_assigned)?;
            let topic = catalog.topic_fresh(&name).await.map_err(Refusal::for_admin)?;
            let count = partition_count(count, topic.partitions)?;
            if !only_check {
                catalog
                    .update_topic(&name, Some(count), &PolicyChange::default())
                    .await
                    .map_err(Refusal::for_admin)?;
            }
            Ok(())
        };
        let outcome = grown.await;
        outcomes.push((name, outcome));
    }
    let mut out = Writer::default();
    out.throttle().array(outcomes, |out, (name, outcome)| {
        out.string(&name).outcome(&outcome);
    });
    Ok(out)
}

pub(crate) async fn delete(session: &Session, mut request: Request) -> Parsed<Writer> {
    let mut outcomes = Vec::new();
    for (name, asked) in admit(session, request.body.array(|body| Ok((body.string()?, ())))?).await {
        let deleted = async {
            let name = asked.and_then(|()| session.topic_name(&name)).map_err(Refusal::for_partition)?;
            session.broker.catalog().delete_topic(&name).await.map_err(Refusal::for_admin)
        };
        let code = code_of(&deleted.await);
        outcomes.push((name, code));
    }
    let mut out = Writer::default();
    if request.version >= 1 {
        out.throttle();
    }
    out.array(outcomes, |out, (name, code)| {
        out.string(&name).code(code);
    });
    Ok(out)
}

/// Refuses every topic of a client that is no admin and, as Kafka does, any that a request names twice.
async fn admit<T>(session: &Session, topics: Vec<(String, T)>) -> BTreeMap<String, Result<T, Refusal>> {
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
