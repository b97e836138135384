//! Produce and InitProducerId. Every ack level waits for the commit, since a reply has an offset in it.

mod lanes;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use geminga_broker::Pause;
use geminga_entry::kafka::{Body, Codec};
use geminga_protocol::ErrorCode;
use geminga_runtime::server::fault;
use geminga_security::Action;
use tokio::time::Instant;

pub(crate) use self::lanes::Producers;
use crate::api::{self, Request};
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::Api;
use crate::messages::records::{
    InitProducerIdRequest, InitProducerIdResponse, PartitionToWrite, ProduceRequest, ProduceResponse,
    TopicToWrite, WrittenPartition, WrittenTopic,
};
use crate::session::Session;
use crate::wire::{Parsed, Topics, Writer, map_partitions};

/// Earlier versions carry the message sets of Kafka before 0.11.
const VERSION_MIN: i16 = 3;
const STORAGE_ERROR_VERSION_MIN: i16 = 4;
const ZSTD_VERSION_MIN: i16 = 7;
/// With less, a partition that has to be loaded would refuse the batches that wait for it.
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// The most that is decompressed for one request. sarama fills one to 100 MiB before it compresses.
const OPENED_BYTES_MAX: usize = 128 << 20;
/// Other tasks get a turn after this many bytes have been checked or decompressed.
const BYTES_BETWEEN_YIELDS: usize = 256 << 10;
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
        _ if transactional_id.is_some() => Err(Refusal::no_transactions()),
        -1..=1 => session.may(Action::Produce).await,
        _ => Err(Refusal::new(Code::InvalidRequiredAcks, format!("acks is {acks}, and must be 0, 1 or -1"))),
    };

    let mut topics: Topics<_> = Vec::new();
    let mut intake = Intake { version, room: OPENED_BYTES_MAX, bytes_since_yield: 0 };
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

    let mut pending: Topics<_> = Vec::with_capacity(topics.len());
    for (name, batches) in topics {
        let mut published = Vec::with_capacity(batches.len());
        for (index, batch) in batches {
            let (topic, mut body) = match batch {
                Ok(batch) => batch,
                Err(refusal) => {
                    published.push((index, Err(refusal)));
                    continue;
                }
            };
            let bytes = body.stored_bytes();
            let batch_credit = match &outgrown_share {
                Some(share) => share.take(bytes).await,
                None => credit.split(bytes),
            };
            // The tail cache counts an entry's own bytes, so that must not keep a much larger request in memory.
            if bytes < frame_bytes / 2 || outgrown_share.is_some() {
                body.detach();
            }
            published.push((index, producers.publish(&(topic, index), body, batch_credit)));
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

/// Checks the batches of one request, and bounds the work that they cause.
struct Intake {
    version: i16,
    /// How much more may be decompressed.
    room: usize,
    bytes_since_yield: usize,
}

impl Intake {
    async fn receive(&mut self, batch: Bytes) -> Result<Body, Refusal> {
        if self.bytes_since_yield >= BYTES_BETWEEN_YIELDS {
            self.bytes_since_yield = 0;
            tokio::task::yield_now().await;
        }
        let (stored_bytes, room_before) = (batch.len(), self.room);
        let body = receive(batch, self.version, &mut self.room);
        self.bytes_since_yield += stored_bytes + (room_before - self.room);
        body
    }
}

fn receive(batch: Bytes, version: i16, room: &mut usize) -> Result<Body, Refusal> {
    let body = Body::receive_within(batch, room).map_err(|error| match error.code() {
        ErrorCode::DAMAGED => Refusal::new(Code::CorruptMessage, error.to_string()),
        ErrorCode::INVALID => Refusal::new(Code::InvalidRecord, error.to_string()),
        ErrorCode::UNSUPPORTED => Refusal::no_transactions(),
        _ => error.into(),
    })?;
    match body.codec == Codec::Zstd && version < ZSTD_VERSION_MIN {
        true => Err(Refusal::new(Code::UnsupportedCompressionType, "zstd needs version 7 of Produce")),
        false => Ok(body),
    }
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
            code => code,
        };
        let error_message = message_of(&outcome);
        let (base_offset, log_start_offset) =
            outcome.map_or((-1, -1), |stored| (stored.offset as i64, stored.log_start as i64));
        WrittenPartition {
            index,
            error_code,
            error_message,
            base_offset,
            log_start_offset,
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

/// Answers InitProducerId. An id is 63 random bits, so no two brokers or regions need agree on it.
pub(crate) async fn new_id(
    session: &Session,
    request: Request<InitProducerIdRequest>,
) -> InitProducerIdResponse {
    let allowed = match request.body.transactional_id {
        Some(_) => Err(Refusal::no_transactions()),
        None => session.may(Action::Produce).await,
    };
    match allowed.map_err(|refusal| refusal.denied_as(Code::ClusterAuthorizationFailed)) {
        Ok(()) => {
            InitProducerIdResponse { producer_id: (session.env.rng.u64() >> 1) as i64, ..Default::default() }
        }
        Err(refusal) => {
            InitProducerIdResponse { error_code: refusal.code, producer_epoch: -1, ..Default::default() }
        }
    }
}
