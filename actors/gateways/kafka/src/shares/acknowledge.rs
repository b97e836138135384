//! ShareAcknowledge, and the acknowledgements that ride on ShareFetch.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_broker::Verdict;
use geminga_protocol::Offset;

use super::sessions::{CLOSE, OPEN, Turn};
use super::{Place, by_topic};
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::shares::{
    AcknowledgedTopic, AcknowledgementBatch, PartitionReceipt, ShareAcknowledgeRequest,
    ShareAcknowledgeResponse, TopicReceipt,
};
use crate::session::Session;

/// The types of acknowledgement. A gap is an offset that had no record.
const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// A request's partitions, each with its acknowledgements.
pub(super) type Named = BTreeMap<Place, Vec<AcknowledgementBatch>>;

pub(crate) async fn acknowledge(
    session: &Session,
    request: Request<ShareAcknowledgeRequest>,
) -> ShareAcknowledgeResponse {
    let ShareAcknowledgeRequest { group_id, member_id, share_session_epoch: epoch, is_renew_ack, topics } =
        request.body;
    let entered = match epoch {
        OPEN => Err(Refusal::new(Code::InvalidShareSessionEpoch, "only a fetch opens a share session")),
        _ => session.shares.enter(session, group_id, member_id, epoch).await,
    };
    let mut turn = match entered {
        Ok(turn) => turn,
        Err(Refusal { code, message }) => {
            return ShareAcknowledgeResponse {
                error_code: code,
                error_message: Some(message),
                ..Default::default()
            };
        }
    };
    let outcomes = apply(&mut turn, named(topics), is_renew_ack).await;
    if epoch == CLOSE {
        turn.share.close().await;
    }
    let receipts = outcomes.into_iter().map(|((topic, partition_index), outcome)| {
        let (error_code, error_message) = (code_of(&outcome), message_of(&outcome));
        (topic, PartitionReceipt { partition_index, error_code, error_message, ..Default::default() })
    });
    let topics =
        by_topic(receipts).into_iter().map(|(topic_id, partitions)| TopicReceipt { topic_id, partitions });
    ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: turn.configs.lock_time().as_millis() as i32,
        responses: topics.collect(),
        ..Default::default()
    }
}

pub(super) fn named(topics: Vec<AcknowledgedTopic>) -> Named {
    let mut named = Named::new();
    for AcknowledgedTopic { topic_id, partitions } in topics {
        for partition in partitions {
            named
                .entry((topic_id, partition.partition_index))
                .or_default()
                .extend(partition.acknowledgement_batches);
        }
    }
    named
}

/// Applies each partition's acknowledgements, all or none, and waits until they are durable.
pub(super) async fn apply(
    turn: &mut Turn,
    named: Named,
    announces_renewals: bool,
) -> Vec<(Place, Result<(), Refusal>)> {
    let mut begun = Vec::new();
    for (place, batches) in named {
        begun.push((place, begin(turn, place, &batches, announces_renewals)));
    }
    let mut outcomes = Vec::new();
    for (place, begun) in begun {
        let outcome = match begun {
            Ok(Some(judged)) => judged.await.map_err(|error| turn.share.fail(place, error)),
            Ok(None) => Ok(()),
            Err(refusal) => Err(refusal),
        };
        outcomes.push((place, outcome));
    }
    outcomes
}

/// Queues one partition's, if it has any.
fn begin(
    turn: &mut Turn,
    place: Place,
    batches: &[AcknowledgementBatch],
    announces_renewals: bool,
) -> Result<Option<impl Future<Output = geminga_protocol::Result<()>> + use<>>, Refusal> {
    let verdicts = verdicts(batches).map_err(|rule| Refusal::new(Code::InvalidRequest, rule))?;
    if verdicts.is_empty() {
        return Ok(None);
    }
    if verdicts.iter().any(|(_, verdict)| *verdict == Verdict::Renew) {
        if !announces_renewals {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "a request with a renewal must say that it has one",
            ));
        }
        if !turn.configs.allows_renewals() {
            return Err(Refusal::new(
                Code::InvalidRecordState,
                "the group has share.renew.acknowledge.enable=false",
            ));
        }
        turn.share.note_locked(place, turn.configs.lock_time());
    }
    let unattached =
        || Refusal::new(Code::InvalidRecordState, "the member holds no messages of the partition here");
    Ok(Some(turn.share.member(place).ok_or_else(unattached)?.judge(verdicts)))
}

/// Runs of offsets, in order, or the rule that the batches break.
fn verdicts(batches: &[AcknowledgementBatch]) -> Result<Vec<(Range<Offset>, Verdict)>, &'static str> {
    let mut verdicts = Vec::<(Range<Offset>, Verdict)>::new();
    for AcknowledgementBatch { first_offset, last_offset, acknowledge_types: types } in batches {
        let reached = verdicts.last().map_or(0, |(range, _)| range.end);
        if *first_offset < 0 || last_offset < first_offset || (*first_offset as Offset) < reached {
            return Err("acknowledgements must ascend, and must not overlap");
        }
        let (mut next, count) = (*first_offset as Offset, last_offset.abs_diff(*first_offset) + 1);
        if types.len() != 1 && types.len() as u64 != count {
            return Err("a batch of acknowledgements has one type, or one for each offset");
        }
        for run in types.chunk_by(|left, right| left == right) {
            let verdict = match run[0] {
                GAP | ACCEPT | REJECT => Verdict::Done,
                RELEASE => Verdict::Release,
                RENEW => Verdict::Renew,
                _ => return Err("an acknowledgement's type is 0 to 4"),
            };
            let end = next + if types.len() == 1 { count } else { run.len() as u64 };
            verdicts.push((next..end, verdict));
            next = end;
        }
    }
    Ok(verdicts)
}
