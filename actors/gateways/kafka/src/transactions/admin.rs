//! What tools ask about transactions: DescribeTransactions, ListTransactions, and WriteTxnMarkers to abort one.

use std::collections::BTreeSet;

use geminga_broker::PartitionHandle;
use geminga_broker::transactions::ProducerInfo;
use geminga_entry::kafka::timestamp;
use geminga_protocol::ErrorCode;
use geminga_protocol::transaction::{Outcome, Stage};
use geminga_security::Action;

use super::{refusal, transactional_id};
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::messages::groups::CommittedPartition;
use crate::messages::transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, DescribedTransaction, ListTransactionsRequest,
    ListTransactionsResponse, ListedTransaction, MarkedTopic, MarkerToWrite, TopicInTransaction,
    WriteTxnMarkersRequest, WriteTxnMarkersResponse, WrittenMarker,
};
use crate::session::Session;
use crate::wire::map_partitions;

/// All that Kafka has. No transaction here is in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

fn state(producer: &ProducerInfo) -> &'static str {
    match producer.transaction.as_ref().map(|transaction| transaction.stage) {
        None => "Empty",
        Some(Stage::Open) => "Ongoing",
        Some(Stage::Ending(Outcome::Commit)) => "PrepareCommit",
        Some(Stage::Ending(Outcome::Abort)) => "PrepareAbort",
        Some(Stage::Ended(Outcome::Commit)) => "CompleteCommit",
        Some(Stage::Ended(Outcome::Abort)) => "CompleteAbort",
    }
}

/// Admin clients retry only the codes that are about the coordinator.
fn for_admin(refusal: Refusal) -> Code {
    if refusal.code == Code::ConcurrentTransactions { Code::CoordinatorLoadInProgress } else { refusal.code }
}

pub(crate) async fn describe(
    session: &Session,
    request: Request<DescribeTransactionsRequest>,
) -> DescribeTransactionsResponse {
    let mut transaction_states = Vec::new();
    // Each is answered once, so that a reply is no larger than the transactions are.
    for name in BTreeSet::from_iter(request.body.transactional_ids) {
        let find = async {
            let name = transactional_id(session, &name, Action::Describe).await?;
            let found =
                session.broker.transactions(&session.namespace).producer(&name).await.map_err(refusal)?;
            found.ok_or_else(|| Refusal::new(Code::TransactionalIdNotFound, "no producer has had it"))
        };
        let found = find.await.map(described);
        let found = found.unwrap_or_else(|refusal| DescribedTransaction {
            error_code: for_admin(refusal),
            ..Default::default()
        });
        transaction_states.push(DescribedTransaction { transactional_id: name, ..found });
    }
    DescribeTransactionsResponse { transaction_states, ..Default::default() }
}

fn described(producer: ProducerInfo) -> DescribedTransaction {
    let partitions = producer.transaction.iter().flat_map(|transaction| &transaction.partitions);
    let topics = partitions.map(|(topic, indexes)| TopicInTransaction {
        topic: topic.local_name().into(),
        partitions: indexes.iter().map(|index| *index as i32).collect(),
    });
    DescribedTransaction {
        transaction_state: state(&producer).into(),
        transaction_timeout_ms: producer.timeout_ms as i32,
        transaction_start_time_ms: producer
            .transaction
            .as_ref()
            .map_or(-1, |transaction| timestamp(transaction.began)),
        producer_id: producer.lease.producer as i64,
        producer_epoch: producer.lease.epoch as i16,
        topics: topics.collect(),
        ..Default::default()
    }
}

/// A broker lists the transactional ids that it coordinates.
pub(crate) async fn list(
    session: &Session,
    request: Request<ListTransactionsRequest>,
) -> ListTransactionsResponse {
    let ListTransactionsRequest { state_filters, producer_id_filters, duration_filter } = request.body;
    let find = async {
        session
            .may(Action::Describe)
            .await
            .map_err(|it| it.denied_as(Code::TransactionalIdAuthorizationFailed))?;
        session.broker.transactions(&session.namespace).producers_here().await.map_err(refusal)
    };
    let producers = match find.await {
        Ok(producers) => producers,
        Err(refusal) => {
            return ListTransactionsResponse { error_code: for_admin(refusal), ..Default::default() };
        }
    };
    let (states, ids) = (BTreeSet::from_iter(state_filters), BTreeSet::from_iter(producer_id_filters));
    let now = timestamp(session.env.clock.now());
    let is_wanted = |producer: &ProducerInfo| {
        let age_ms = producer.transaction.as_ref().map(|transaction| now - timestamp(transaction.began));
        (states.is_empty() || states.contains(state(producer)))
            && (ids.is_empty() || ids.contains(&(producer.lease.producer as i64)))
            && (duration_filter < 0 || age_ms.is_some_and(|age_ms| age_ms > duration_filter))
    };
    let listed = producers.into_iter().filter(is_wanted).map(|producer| ListedTransaction {
        transactional_id: producer.name.to_string(),
        producer_id: producer.lease.producer as i64,
        transaction_state: state(&producer).into(),
    });
    ListTransactionsResponse {
        transaction_states: listed.collect(),
        unknown_state_filters: states.into_iter().filter(|state| !STATES.contains(&state.as_str())).collect(),
        ..Default::default()
    }
}

/// Kafka writes the marker in the one partition, which can tear a transaction. Here all of it is aborted.
pub(crate) async fn abort(
    session: &Session,
    request: Request<WriteTxnMarkersRequest>,
) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for MarkerToWrite { producer_id, producer_epoch, transaction_result: commits, topics, .. } in
        request.body.markers
    {
        let topics = topics.into_iter().map(|topic| (topic.name, topic.partition_indexes));
        let asked = map_partitions(topics, |index| (index, ())).collect();
        let abort = |partition, ()| abort_in(session, partition, producer_id as u64, producer_epoch, commits);
        let done = map_partitions(
            session.each_partition(Action::Admin, asked, abort).await,
            |(partition_index, done)| {
                let done = done.map_err(|refusal| refusal.denied_as(Code::ClusterAuthorizationFailed));
                CommittedPartition { partition_index, error_code: code_of(&done) }
            },
        );
        let topics = done.map(|(name, partitions)| MarkedTopic { name, partitions }).collect();
        markers.push(WrittenMarker { producer_id, topics });
    }
    WriteTxnMarkersResponse { markers }
}

async fn abort_in(
    session: &Session,
    partition: PartitionHandle,
    producer: u64,
    epoch: i16,
    commits: bool,
) -> Result<(), Refusal> {
    if commits {
        return Err(Refusal::new(Code::InvalidRequest, "only its producer commits a transaction"));
    }
    let open = partition.open_transactions().into_iter();
    if partition.kafka_producers().await?.get(&producer).is_some_and(|known| known.epoch as i16 != epoch) {
        return Err(Refusal::new(Code::InvalidProducerEpoch, "the producer has another epoch"));
    }
    for (id, _) in open.filter(|(_, open)| open.kafka_producer == Some(producer)) {
        match session.broker.transactions(&session.namespace).abort(id).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => {
                partition.check_transactions(vec![id]).await
            }
            ended => ended?,
        }
    }
    Ok(())
}
