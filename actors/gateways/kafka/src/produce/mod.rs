//! Produce. Every ack level waits for the commit, since a reply has an offset in it.

mod intake;
mod joins;
mod lanes;

use std::io;
use std::time::Duration;

use geminga_broker::Pause;
use geminga_entry::kafka::{Times, timestamp};
use geminga_runtime::server::fault;
use geminga_security::Action;
use tokio::time::Instant;

use self::intake::Intake;
use self::joins::Joins;
pub(crate) use self::lanes::Producers;
use crate::api::{self, Request};
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::Api;
use crate::messages::records::{
    PartitionToWrite, ProduceRequest, ProduceResponse, TopicToWrite, WrittenPartition, WrittenTopic,
};
use crate::session::Session;
use crate::wire::{Parsed, Topics, Writer, map_partitions};

/// Earlier versions carry the message sets of Kafka before 0.11.
const VERSION_MIN: i16 = 3;
const STORAGE_ERROR_VERSION_MIN: i16 = 4;
const ABORTABLE_VERSION_MIN: i16 = 11;
/// With less, a partition that has to be loaded would refuse the batches that wait for it.
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// About what a batch takes while it waits for its reply.
const PENDING_BYTES: usize = 256;

/// Hands a request's batches to their partitions, and returns the wait for its reply.
///
/// As in Kafka, a request over a rate is stored and answered, and then the connection owes a pause.
pub(crate) async fn start(
    session: &Session,
    producers: &mut Producers,
    request: Request,
) -> Parsed<(impl Future<Output = io::Result<Option<Writer>>> + use<>, Option<Pause>)> {
    let (request_name, arrival) = (request.name(), session.arrival.clone());
    let frame_bytes = request.body.bytes_left();
    let Request { version, body, mut credit, client_id, outgrown_share, .. } = request.decode()?;
    let ProduceRequest { transactional_id, acks, timeout_ms, topic_data } = body;
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.max(0) as u64).max(TIMEOUT_MIN);
    let allowed = match acks {
        _ if version < VERSION_MIN => Err(Refusal::new(
            Code::UnsupportedVersion,
            "it is from before Kafka 0.11: upgrade the client, or its setting",
        )),
        -1..=1 => session.may(Action::Produce).await,
        _ => Err(Refusal::new(Code::InvalidRequiredAcks, format!("acks is {acks}, and must be 0, 1 or -1"))),
    };

    let mut topics: Topics<_> = Vec::new();
    let mut intake = Intake::new(version);
    for TopicToWrite { name, partition_data: batches } in topic_data {
        let topic = allowed.clone().and_then(|()| session.topic_name(&name));
        let mut checked = Vec::with_capacity(batches.len());
        for PartitionToWrite { index, records } in batches {
            let batch = match topic.clone() {
                Ok(topic) => intake.receive(records.unwrap_or_default()).await.map(|body| (topic, body)),
                Err(refusal) => Err(refusal),
            };
            checked.push((index, batch));
        }
        topics.push((name, checked));
    }
    let wanted = topics.iter().flat_map(|(_, batches)| batches).filter_map(|(index, batch)| {
        batch.as_ref().ok().map(|(topic, body)| ((topic.clone(), *index), body.kafka_sequence))
    });
    let wanted = producers.unattached(wanted);
    if !wanted.is_empty() {
        Box::pin(producers.attach(&session.broker, &client_id, wanted, deadline)).await;
    }

    let mut joins = Joins::default();
    let transactional = topics.iter().flat_map(|(_, batches)| batches).filter_map(|(index, batch)| {
        let (topic, body) = batch.as_ref().ok().filter(|(_, body)| body.is_transactional())?;
        Some(((topic.clone(), *index), body.kafka_sequence?))
    });
    let transactional = Vec::from_iter(transactional);
    if !transactional.is_empty() {
        joins = Box::pin(Joins::find(session, producers, transactional_id, transactional, version)).await?;
    }

    let mut pending: Topics<_> = Vec::with_capacity(topics.len());
    for (name, batches) in topics {
        let mut published = Vec::with_capacity(batches.len());
        for (index, batch) in batches {
            let queued = async {
                let (topic, mut body) = batch?;
                let key = (topic, index);
                let transaction = joins.of(&key, &body).inspect_err(|_| producers.halt(&key, &body))?;
                let mut append_time = None;
                let mut own_credit = None;
                // With no topic the lane is not attached, and refuses the batch.
                if let Some(topic) = producers.topic(&key) {
                    let rules = intake::rules(&topic.policies);
                    if rules.repacks(&body) {
                        // It may grow, and to wait for more of the share that its frame holds could wait for ever.
                        own_credit = Some(session.repacked.take(rules.bytes_max).await);
                    }
                    let now = timestamp(session.env.clock.now());
                    body = intake.conform(body, &rules, now).await?;
                    append_time = Some(now).filter(|_| rules.times == Times::Append);
                }
                let bytes = body.stored_bytes();
                let batch_credit = match (own_credit, &outgrown_share) {
                    (Some(mut own), _) => {
                        own.shrink_to(bytes);
                        own
                    }
                    (None, Some(share)) => share.take(bytes).await,
                    (None, None) => credit.split(bytes),
                };
                // The tail cache counts an entry's own bytes, so that must not keep a much larger request in memory.
                if bytes < frame_bytes / 2 || outgrown_share.is_some() {
                    body.detach();
                }
                producers.publish(&key, body, transaction, append_time, batch_credit)
            };
            published.push((index, queued.await));
        }
        pending.push((name, published));
    }
    if let Some(share) = outgrown_share {
        // Every batch has been copied out or dropped, so the frame has gone and its turn can.
        let batches: usize = pending.iter().map(|(_, batches)| batches.len()).sum();
        credit = share.take(PENDING_BYTES * batches).await;
    }
    let pause = producers.take_pause();
    let announced = pause.clone();
    let answer = async move {
        let _credit = credit;
        let mut topics = Vec::with_capacity(pending.len());
        for (name, batches) in pending {
            let mut outcomes = Vec::with_capacity(batches.len());
            for (index, batch) in batches {
                let outcome = async { batch?.outcome(deadline).await }.await;
                match &outcome {
                    // Closing the connection is the only way to tell such a producer to look again.
                    Err(refusal) if acks == 0 => {
                        return Err(fault(
                            request_name,
                            format!("with acks=0, a batch for {name:?} is lost: {}", refusal.message),
                        ));
                    }
                    // Clients mend these by themselves.
                    Err(Refusal {
                        code:
                            Code::NotLeaderOrFollower
                            | Code::UnknownTopicOrPartition
                            | Code::DuplicateSequenceNumber,
                        message,
                    }) => tracing::debug!("refused a batch for {name}: {message}"),
                    // Before version 8 the reply has room only for the code.
                    Err(refusal) => arrival
                        .warn_of_refusal(request_name, format!("a batch for {name:?}: {}", refusal.message)),
                    Ok(_) => {}
                }
                outcomes.push((index, outcome));
            }
            topics.push((name, outcomes));
        }
        let throttle = announced.as_ref().map_or(Duration::ZERO, Pause::left);
        Ok((acks != 0).then(|| api::reply(Api::Produce, version, &response(version, topics, throttle))))
    };
    Ok((answer, pause))
}

fn response(
    version: i16,
    topics: Topics<(i32, Result<lanes::Stored, Refusal>)>,
    throttle: Duration,
) -> ProduceResponse {
    let written = map_partitions(topics, |(index, outcome)| {
        let error_code = match code_of(&outcome) {
            // Such a client does not know the code, and would not retry.
            Code::KafkaStorageError if version < STORAGE_ERROR_VERSION_MIN => Code::NotLeaderOrFollower,
            Code::InvalidTxnState if version >= ABORTABLE_VERSION_MIN => Code::TransactionAbortable,
            code => code,
        };
        let error_message = message_of(&outcome);
        let stored = outcome.ok();
        WrittenPartition {
            index,
            error_code,
            error_message,
            base_offset: stored.as_ref().map_or(-1, |stored| stored.offset as i64),
            log_start_offset: stored.as_ref().map_or(-1, |stored| stored.log_start as i64),
            log_append_time_ms: stored.and_then(|stored| stored.append_time).unwrap_or(-1),
            ..Default::default()
        }
    });
    ProduceResponse {
        responses: written
            .map(|(name, partition_responses)| WrittenTopic { name, partition_responses })
            .collect(),
        // Clients that heed it send nothing meanwhile, so their requests do not time out unread.
        throttle_time_ms: throttle.as_millis().try_into().unwrap_or(i32::MAX),
    }
}
