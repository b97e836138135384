//! What admin tools ask about partitions: their sizes and producers, and to move them, which Geminga does by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_broker::{KafkaProducerState, PartitionHandle};
use geminga_entry::kafka::timestamp;
use geminga_protocol::{ErrorCode, TopicName};
use geminga_security::Action;

use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::partitions::{
    ActiveProducer, AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeProducersRequest, DescribeProducersResponse,
    ElectLeadersRequest, ElectLeadersResponse, ElectedPartition, ElectedTopic,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, LogDir, PartitionSize,
    ProducersOfPartition, ProducersOfTopic, ReassignedPartition, ReassignedTopic, TopicSizes,
};
use crate::session::Session;
use crate::wire::{Topics, map_partitions};

/// A broker has no directory. Tools show this, and expect a path.
const LOG_DIR: &str = "/ledgers";
const TOPICS_AT_ONCE: usize = 8;

/// A broker lists the partitions that it leads, each with the size of one copy.
pub(crate) async fn sizes(
    session: &Session,
    request: Request<DescribeLogDirsRequest>,
) -> io::Result<DescribeLogDirsResponse> {
    if let Err(refusal) = session.may(Action::Describe).await {
        let error_code = refusal.denied_as(Code::ClusterAuthorizationFailed).code;
        return Ok(DescribeLogDirsResponse { error_code, ..Default::default() });
    }
    let mut wanted = BTreeMap::<TopicName, Option<BTreeSet<i32>>>::new();
    match request.body.topics {
        None => {
            let names = session.topic_names().await.map_err(io::Error::other)?;
            wanted.extend(names.into_iter().map(|name| (name, None)));
        }
        Some(topics) => {
            for topic in topics {
                let Ok(name) = session.topic_name(&topic.topic) else { continue };
                wanted.entry(name).or_default().get_or_insert_default().extend(topic.partitions);
            }
        }
    }
    let sized = stream::iter(wanted).map(|(name, indexes)| topic_sizes(session, name, indexes));
    // The reply has no room for these errors, and a size that is left out would be taken for none.
    let mut topics: Vec<_> = sized.buffered(TOPICS_AT_ONCE).try_collect().await.map_err(io::Error::other)?;
    topics.retain(|topic| !topic.partitions.is_empty());
    let directory = LogDir { log_dir: LOG_DIR.into(), topics, ..Default::default() };
    Ok(DescribeLogDirsResponse { results: vec![directory], ..Default::default() })
}

async fn topic_sizes(
    session: &Session,
    name: TopicName,
    wanted: Option<BTreeSet<i32>>,
) -> geminga_protocol::Result<TopicSizes> {
    let sizes =
        async { session.broker.sizes_of_own_partitions(&session.broker.catalog().topic(&name).await?).await };
    let sizes = match sizes.await {
        Err(error) if error.code() == ErrorCode::NOT_FOUND => Vec::new(),
        sizes => sizes?,
    };
    let size = |(index, bytes)| PartitionSize {
        partition_index: index as i32,
        partition_size: bytes as i64,
        ..Default::default()
    };
    let is_wanted =
        |size: &PartitionSize| wanted.as_ref().is_none_or(|wanted| wanted.contains(&size.partition_index));
    Ok(TopicSizes {
        name: name.local_name().into(),
        partitions: sizes.into_iter().map(size).filter(is_wanted).collect(),
    })
}

pub(crate) async fn producers(
    session: &Session,
    request: Request<DescribeProducersRequest>,
) -> DescribeProducersResponse {
    // Each is answered once, so that a reply is no larger than the partitions' producers are many.
    let mut asked = BTreeMap::<String, BTreeMap<i32, ()>>::new();
    for topic in request.body.topics {
        asked
            .entry(topic.name)
            .or_default()
            .extend(topic.partition_indexes.into_iter().map(|index| (index, ())));
    }
    let asked = asked.into_iter().map(|(name, indexes)| (name, Vec::from_iter(indexes))).collect();
    let list = |partition: PartitionHandle, ()| async move {
        let open = partition.open_transactions().into_iter();
        let firsts: BTreeMap<_, _> =
            open.filter_map(|(_, open)| open.kafka_producer.zip(open.offsets.first())).collect();
        let producers = partition.kafka_producers().await?.into_iter();
        Ok(producers.map(|(id, state)| active(id, &state, firsts.get(&id).copied())).collect())
    };
    let listed = map_partitions(
        session.each_partition(Action::Consume, asked, list).await,
        |(partition_index, listed)| ProducersOfPartition {
            partition_index,
            error_code: code_of(&listed),
            error_message: message_of(&listed),
            active_producers: listed.unwrap_or_default(),
        },
    );
    let topics = listed.map(|(name, partitions)| ProducersOfTopic { name, partitions }).collect();
    DescribeProducersResponse { topics, ..Default::default() }
}

fn active(id: u64, state: &KafkaProducerState, transaction_from: Option<u64>) -> ActiveProducer {
    // Sequences go round at 2^31.
    let last = state.batches.back().map(|last| (last.sequence + last.count - 1) as i32 & i32::MAX);
    ActiveProducer {
        producer_id: id as i64,
        producer_epoch: state.epoch.into(),
        last_sequence: last.unwrap_or(-1),
        last_timestamp: timestamp(state.seen),
        coordinator_epoch: -1,
        current_txn_start_offset: transaction_from.map_or(-1, |offset| offset as i64),
    }
}

/// A partition moves with no data to copy, so none is ever under way.
pub(crate) async fn reassignments(
    session: &Session,
    _: Request<ListPartitionReassignmentsRequest>,
) -> ListPartitionReassignmentsResponse {
    let allowed = may(session, Action::Describe).await;
    ListPartitionReassignmentsResponse {
        error_code: code_of(&allowed),
        error_message: message_of(&allowed),
        ..Default::default()
    }
}

pub(crate) async fn reassign(
    session: &Session,
    request: Request<AlterPartitionReassignmentsRequest>,
) -> AlterPartitionReassignmentsResponse {
    let AlterPartitionReassignmentsRequest { allow_replication_factor_change, topics, .. } = request.body;
    let topics = topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let asked = map_partitions(topics, |asked| {
        let refusal = match asked.replicas {
            None => (Code::NoReassignmentInProgress, "the partition is not being moved"),
            Some(_) => (
                Code::InvalidReplicaAssignment,
                "Geminga places replicas by itself: set their number with `geminga topic update --replicas`",
            ),
        };
        (asked.partition_index, refusal)
    });
    let refused = refuse_each(session, asked.collect()).await;
    let (error_code, error_message) = (code_of(&refused), message_of(&refused));
    let responses =
        map_partitions(refused.unwrap_or_default(), |(partition_index, refusal)| ReassignedPartition {
            partition_index,
            error_code: refusal.code,
            error_message: Some(refusal.message),
        });
    let responses = responses.map(|(name, partitions)| ReassignedTopic { name, partitions }).collect();
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change,
        error_code,
        error_message,
        responses,
        ..Default::default()
    }
}

/// A partition's leader is always the first of its replicas. Asked about all, Kafka lists only those that needed one.
pub(crate) async fn elect(session: &Session, request: Request<ElectLeadersRequest>) -> ElectLeadersResponse {
    let topics =
        request.body.topic_partitions.into_iter().flatten().map(|topic| (topic.topic, topic.partitions));
    let asked = map_partitions(topics, |index| {
        (index, (Code::ElectionNotNeeded, "the partition has its preferred leader"))
    });
    let refused = refuse_each(session, asked.collect()).await;
    let error_code = code_of(&refused);
    let results = map_partitions(refused.unwrap_or_default(), |(partition_id, refusal)| ElectedPartition {
        partition_id,
        error_code: refusal.code,
        error_message: Some(refusal.message),
    });
    let replica_election_results =
        results.map(|(topic, partition_result)| ElectedTopic { topic, partition_result }).collect();
    ElectLeadersResponse { error_code, replica_election_results, ..Default::default() }
}

/// Gives each partition its refusal, unless it does not exist.
async fn refuse_each(
    session: &Session,
    asked: Topics<(i32, (Code, &'static str))>,
) -> Result<Topics<(i32, Refusal)>, Refusal> {
    may(session, Action::Admin).await?;
    let mut refused = Vec::new();
    for (name, partitions) in asked {
        let count = async {
            let name = session.topic_name(&name).map_err(Refusal::for_partition)?;
            Ok(session.broker.catalog().topic(&name).await.map_err(Refusal::for_admin)?.partitions)
        };
        let count: Result<u32, Refusal> = count.await;
        let refuse = |(index, (code, message)): (i32, (Code, &str))| match &count {
            Ok(count) if (0..*count as i32).contains(&index) => (index, Refusal::new(code, message)),
            Ok(_) => (index, Refusal::new(Code::UnknownTopicOrPartition, "the topic has no such partition")),
            Err(refusal) => (index, Refusal::new(refusal.code, "the topic was not found")),
        };
        refused.push((name, partitions.into_iter().map(refuse).collect()));
    }
    Ok(refused)
}

async fn may(session: &Session, action: Action) -> Result<(), Refusal> {
    session.may(action).await.map_err(|refusal| refusal.denied_as(Code::ClusterAuthorizationFailed))
}
