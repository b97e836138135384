//! What a producer asks of its coordinator: InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use geminga_broker::transactions::{Adding, Call, Lease, Reply};
use geminga_protocol::transaction::Outcome;
use geminga_protocol::{ErrorCode, TopicName};
use geminga_security::Action;

use super::{Producer, Purpose, by_topic, refusal, transactional_id};
use crate::api::{Request, RequestName};
use crate::errors::{Code, Refusal};
use crate::groups;
use crate::messages::Api;
use crate::messages::records::{InitProducerIdRequest, InitProducerIdResponse};
use crate::messages::transactions::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    AddedPartition, AddedTopic, EndTxnRequest, EndTxnResponse,
};
use crate::session::Session;

/// From this version on, EndTxn raises the epoch.
const RENEWING_VERSION_MIN: i16 = 5;

/// These replies have no room for a message, and their older versions lack the code for a producer that is fenced.
fn code_for(session: &Session, request: RequestName, refusal: Refusal) -> Code {
    let RequestName(api, version) = request;
    let has_fenced_code = version >= if api == Api::InitProducerId as i16 { 4 } else { 2 };
    match refusal.code {
        Code::ProducerFenced if !has_fenced_code => Code::InvalidProducerEpoch,
        code @ (Code::PolicyViolation
        | Code::InvalidRequest
        | Code::InvalidTransactionTimeout
        | Code::UnknownServerError) => {
            session.arrival.warn_of_refusal(request, refusal.message);
            code
        }
        code => code,
    }
}

impl Producer<'_> {
    async fn call(&self, call: Call) -> Result<Reply, Refusal> {
        let Self { session, name, lease } = self;
        let reply =
            session.broker.transactions(&session.namespace).call_as(name, call).await.map_err(refusal)?;
        session.seniority.note(Purpose::Coordinating(lease.producer));
        Ok(reply)
    }

    async fn add(&self, places: &[(TopicName, u32)]) -> Result<(), Refusal> {
        let transactions = self.session.broker.transactions(&self.session.namespace);
        let call = transactions.joining(self.caller(), by_topic(places), Adding::Anything).await;
        self.call(call.map_err(refusal)?).await.map(drop)
    }
}

/// An id is 63 random bits, so no two brokers or regions need agree on it.
pub(crate) async fn lease(
    session: &Session,
    request: Request<InitProducerIdRequest>,
) -> InitProducerIdResponse {
    let request_name = request.name();
    let InitProducerIdRequest { transactional_id: name, transaction_timeout_ms, producer_id, producer_epoch } =
        request.body;
    let lease = async {
        let Some(name) = name else {
            session
                .may(Action::Produce)
                .await
                .map_err(|it| it.denied_as(Code::ClusterAuthorizationFailed))?;
            return Ok(Lease { producer: session.env.rng.u64() >> 1, epoch: 0 });
        };
        let name = transactional_id(session, &name, Action::Produce).await?;
        let has = match (producer_id.try_into(), producer_epoch.try_into()) {
            (Ok(producer), Ok(epoch)) => Some(Lease { producer, epoch }),
            (Err(_), Err(_)) => None,
            _ => {
                return Err(Refusal::new(
                    Code::InvalidRequest,
                    "it has a producer id or an epoch, and not both",
                ));
            }
        };
        let call = Call::Lease { name: name.clone(), timeout_ms: transaction_timeout_ms.max(0) as u64, has };
        match session.broker.transactions(&session.namespace).call_as(&name, call).await {
            Ok(Reply::Leased(lease)) => Ok(lease),
            Ok(other) => unreachable!("{other:?} answers another call"),
            Err(error) if error.code() == ErrorCode::INVALID => {
                Err(Refusal::new(Code::InvalidTransactionTimeout, error.to_string()))
            }
            Err(error) => Err(refusal(error)),
        }
    };
    match lease.await {
        Ok(Lease { producer, epoch }) => InitProducerIdResponse {
            producer_id: producer as i64,
            producer_epoch: epoch as i16,
            ..Default::default()
        },
        Err(refusal) => {
            let error_code = code_for(session, request_name, refusal);
            InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() }
        }
    }
}

/// It adds all the partitions or none.
pub(crate) async fn add_partitions(
    session: &Session,
    request: Request<AddPartitionsToTxnRequest>,
) -> AddPartitionsToTxnResponse {
    let (request_name, body) = (request.name(), request.body);
    let mut asked = BTreeMap::<String, BTreeSet<i32>>::new();
    for topic in body.v3_and_below_topics {
        asked.entry(topic.name).or_default().extend(topic.partitions);
    }
    let mut missing = BTreeSet::new();
    let add = async {
        let name = &body.v3_and_below_transactional_id;
        let producer =
            Producer::open(session, name, body.v3_and_below_producer_id, body.v3_and_below_producer_epoch)
                .await?;
        let mut places = Vec::new();
        for (name, indexes) in &asked {
            let found = find(session, name, indexes.last().copied().unwrap_or(0)).await?;
            for index in indexes {
                match found.as_ref().filter(|(_, count)| (0..*count as i32).contains(index)) {
                    Some((topic, _)) => places.push((topic.clone(), *index as u32)),
                    None => drop(missing.insert((name.clone(), *index))),
                }
            }
        }
        if !missing.is_empty() {
            return Err(Refusal::new(Code::OperationNotAttempted, "another partition does not exist"));
        }
        producer.add(&places).await
    };
    let code = add.await.map_or_else(|refusal| code_for(session, request_name, refusal), |()| Code::None);
    let added = |(name, indexes): (String, BTreeSet<i32>)| {
        let partition = |partition_index| {
            let is_missing = missing.contains(&(name.clone(), partition_index));
            AddedPartition {
                partition_index,
                partition_error_code: if is_missing { Code::UnknownTopicOrPartition } else { code },
            }
        };
        AddedTopic { results_by_partition: indexes.into_iter().map(partition).collect(), name }
    };
    AddPartitionsToTxnResponse {
        results_by_topic_v3_and_below: asked.into_iter().map(added).collect(),
        ..Default::default()
    }
}

/// A topic and its count of partitions, which is read again if it lacks the `highest` that is wanted.
async fn find(session: &Session, name: &str, highest: i32) -> Result<Option<(TopicName, u32)>, Refusal> {
    let Ok(name) = session.topic_name(name) else { return Ok(None) };
    let catalog = session.broker.catalog();
    let found = match catalog.topic(&name).await {
        Ok(topic) if highest >= topic.partitions as i32 => catalog.topic_fresh(&name).await,
        found => found,
    };
    match found {
        Ok(topic) => Ok(Some((name, topic.partitions))),
        Err(error) if error.code() == ErrorCode::NOT_FOUND => Ok(None),
        Err(error) => Err(refusal(error)),
    }
}

/// It only begins the transaction. The commits that follow add their own partitions.
pub(crate) async fn add_offsets(
    session: &Session,
    request: Request<AddOffsetsToTxnRequest>,
) -> AddOffsetsToTxnResponse {
    let AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id } = &request.body;
    let add = async {
        let producer = Producer::open(session, transactional_id, *producer_id, *producer_epoch).await?;
        groups::open(session, group_id).await?;
        producer.add(&[]).await
    };
    let error_code =
        add.await.map_or_else(|refusal| code_for(session, request.name(), refusal), |()| Code::None);
    AddOffsetsToTxnResponse { error_code, ..Default::default() }
}

pub(crate) async fn end(session: &Session, request: Request<EndTxnRequest>) -> io::Result<EndTxnResponse> {
    let EndTxnRequest { transactional_id, producer_id, producer_epoch, committed } = &request.body;
    let renews = request.version >= RENEWING_VERSION_MIN;
    if !renews && session.seniority.is_given_up_by(Purpose::Coordinating(*producer_id as u64)) {
        return Err(io::Error::other("its producer has used a newer connection since"));
    }
    let end = async {
        let producer = Producer::open(session, transactional_id, *producer_id, *producer_epoch).await?;
        let outcome = if *committed { Outcome::Commit } else { Outcome::Abort };
        producer.call(Call::End { caller: producer.caller(), outcome, renews }).await
    };
    Ok(match end.await {
        Ok(Reply::Decided { lease: Lease { producer, epoch }, .. }) => EndTxnResponse {
            producer_id: producer as i64,
            producer_epoch: epoch as i16,
            ..Default::default()
        },
        Ok(other) => unreachable!("{other:?} answers another call"),
        Err(refusal) => {
            EndTxnResponse { error_code: code_for(session, request.name(), refusal), ..Default::default() }
        }
    })
}
