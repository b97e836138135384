//! The envelope's encoding.
//!
//! ```text
//! version u8, format u8, offset, count, append time, largest message time, time mark (above that time),
//! producer name, producer epoch, first sequence, last sequence (above the first),
//! origin region, origin epoch, origin sequence, then any number of: tag, length, value
//! ```
//! Integers and lengths are varints. A reader keeps a tag that it does not know and writes it again, so that it
//! survives shipping and compaction by an older node. A tag in [`REQUIRED_TAGS`] changes what the entry means,
//! and a reader that does not know it refuses the entry.

use std::ops::RangeInclusive;
use std::str::FromStr;

use bytes::Bytes;
use geminga_protocol::limits::BATCH_MESSAGES_MAX;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::trace::TraceContext;
use geminga_protocol::transaction::{Outcome, Portion, TransactionId};
use geminga_protocol::varint::{put, put_bytes, take, take_bytes};
use geminga_protocol::{Error, ErrorCode, Origin, Result, Timestamp};

use crate::{Crossing, Envelope, Format, KafkaSequence, Transactional};

const VERSION: u8 = 1;

const KEY_SLOT: u64 = 1;
const DELIVER_AT: u64 = 2;
const CHUNK: u64 = 3;
const REGIONS: u64 = 4;
const KEPT: u64 = 5;
const SCHEMA: u64 = 6;
const NOT_DEDUPLICATED: u64 = 7;
const TRACE: u64 = 8;
const NUMBERING: u64 = 9;
const TIME_SPREAD: u64 = 10;
const RESTRICTED_BEFORE: u64 = 11;
const RETURNED: u64 = 12;
const ORIGIN_TIME: u64 = 13;
const COMPACTED_BEFORE: u64 = 14;
const OVERRULED: u64 = 15;
const CROSSING_MESSAGES: u64 = 16;
const CROSSING_MARKER: u64 = 17;
const IN_TRANSACTION: u64 = 32;
const COMMITS: u64 = 33;
const ABORTS: u64 = 34;

/// The tags that no reader may pass over.
const REQUIRED_TAGS: RangeInclusive<u64> = 32..=63;

/// The tags of an envelope that this build does not know, as they were encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownTags(Vec<u8>);

impl UnknownTags {
    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    fn push(&mut self, tag: u64, value: &[u8]) {
        put(&mut self.0, tag);
        put_bytes(&mut self.0, value);
    }

    fn first_required(&self) -> Option<u64> {
        let input = &mut &self.0[..];
        let next_tag = || {
            let tag = take(input)?;
            take_bytes(input)?;
            Some(tag)
        };
        std::iter::from_fn(next_tag).find(|tag| REQUIRED_TAGS.contains(tag))
    }
}

pub(crate) fn encode(envelope: &Envelope) -> Bytes {
    let out = &mut Vec::with_capacity(96 + envelope.producer.as_str().len());
    out.extend([VERSION, envelope.format as u8]);
    put_all(out, [envelope.offset, envelope.count.into(), envelope.append_time.0, envelope.max_time.0]);
    put(out, envelope.time_mark.0.wrapping_sub(envelope.max_time.0));
    put_bytes(out, envelope.producer.as_str().as_bytes());
    put_all(
        out,
        [envelope.producer_epoch, envelope.first_sequence, envelope.last_sequence - envelope.first_sequence],
    );
    put_bytes(out, envelope.origin.region.as_str().as_bytes());
    put_all(out, [envelope.origin.epoch, envelope.origin_sequence]);

    if envelope.min_time != envelope.max_time {
        put_tagged(out, TIME_SPREAD, |out| put(out, envelope.max_time.0.wrapping_sub(envelope.min_time.0)));
    }
    if !envelope.deduplicated {
        put_tagged(out, NOT_DEDUPLICATED, |_| {});
    }
    if let Some(KafkaSequence { producer, epoch, sequence }) = envelope.kafka_sequence {
        put_tagged(out, NUMBERING, |out| put_all(out, [producer, epoch.into(), sequence.into()]));
    }
    if let Some(slot) = envelope.key_slot {
        put_tagged(out, KEY_SLOT, |out| put(out, slot.into()));
    }
    if let Some(time) = envelope.deliver_at {
        put_tagged(out, DELIVER_AT, |out| put(out, time.0));
    }
    if let Some(Chunk { message, index, count, total_bytes }) = envelope.chunk {
        put_tagged(out, CHUNK, |out| put_all(out, [message, index.into(), count.into(), total_bytes]));
    }
    if let Some(regions) = &envelope.regions {
        put_tagged(out, REGIONS, |out| {
            regions.iter().for_each(|name| put_bytes(out, name.as_str().as_bytes()))
        });
    }
    if !envelope.restricted_before.is_empty() {
        put_tagged(out, RESTRICTED_BEFORE, |out| {
            for (region, end) in &envelope.restricted_before {
                put_bytes(out, region.as_str().as_bytes());
                put(out, *end);
            }
        });
    }
    if envelope.returned {
        put_tagged(out, RETURNED, |_| {});
    }
    if let Some(time) = envelope.origin_time {
        put_tagged(out, ORIGIN_TIME, |out| put(out, time.0));
    }
    if envelope.compacted_before > 0 {
        put_tagged(out, COMPACTED_BEFORE, |out| put(out, envelope.compacted_before));
    }
    if !envelope.overruled.is_empty() {
        put_tagged(out, OVERRULED, |out| {
            put_all(out, envelope.overruled.iter().map(|index| u64::from(*index)))
        });
    }
    if let Some(kept) = &envelope.kept {
        put_tagged(out, KEPT, |out| {
            put_all(out, kept.iter().flat_map(|run| [run.start.into(), run.end.into()]))
        });
    }
    if let Some(version) = envelope.schema {
        put_tagged(out, SCHEMA, |out| put(out, version));
    }
    if let Some(TraceContext { trace_id, span_id, .. }) = &envelope.trace {
        put_tagged(out, TRACE, |out| out.extend(trace_id.iter().chain(span_id)));
    }
    match envelope.crossing.as_deref() {
        None => {}
        Some(Crossing::Messages(id)) => put_tagged(out, CROSSING_MESSAGES, |out| put(out, id.0)),
        Some(Crossing::Marker(id, next)) => put_tagged(out, CROSSING_MARKER, |out| {
            put(out, id.0);
            for Portion { topic, partition, origin, end } in next {
                put_bytes(out, topic.as_str().as_bytes());
                put_bytes(out, origin.region.as_str().as_bytes());
                put_all(out, [origin.epoch, (*partition).into(), *end]);
            }
        }),
    }
    if let Some(part) = envelope.transaction {
        let (tag, id) = match part {
            Transactional::Messages(id) => (IN_TRANSACTION, id),
            Transactional::Marker(id, Outcome::Commit) => (COMMITS, id),
            Transactional::Marker(id, Outcome::Abort) => (ABORTS, id),
        };
        put_tagged(out, tag, |out| put(out, id.0));
    }
    out.extend(&envelope.unknown_tags.0);
    std::mem::take(out).into()
}

pub(crate) fn decode(input: &[u8]) -> Result<Envelope> {
    let unknown =
        |what: String| Error::new(ErrorCode::UNSUPPORTED, format!("{what} is unknown: upgrade Geminga"));
    let malformed = || Error::new(ErrorCode::DAMAGED, "an entry's envelope is malformed");
    let envelope = match input {
        [VERSION, 0, rest @ ..] => parse(Format::Native, &mut &*rest).ok_or_else(malformed),
        [VERSION, 1, rest @ ..] => parse(Format::Pulsar, &mut &*rest).ok_or_else(malformed),
        [VERSION, 2, rest @ ..] => parse(Format::Kafka, &mut &*rest).ok_or_else(malformed),
        [VERSION, format, ..] => Err(unknown(format!("entry body format {format}"))),
        [version, _, ..] => Err(unknown(format!("envelope version {version}"))),
        _ => Err(malformed()),
    }?;
    match envelope.unknown_tags.first_required() {
        Some(tag) => Err(unknown(format!("envelope tag {tag}, which a reader must understand,"))),
        None => Ok(envelope),
    }
}

fn parse(format: Format, input: &mut &[u8]) -> Option<Envelope> {
    let (offset, count) = (take(input)?, take_small(input)?);
    let (append_time, max_time) = (Timestamp(take(input)?), Timestamp(take(input)?));
    let time_mark = Timestamp(max_time.0.wrapping_add(take(input)?));
    let (producer, producer_epoch, first_sequence) = (take_name(input)?, take(input)?, take(input)?);
    let mut envelope = Envelope {
        format,
        offset,
        count,
        append_time,
        min_time: max_time,
        max_time,
        time_mark,
        producer,
        producer_epoch,
        first_sequence,
        last_sequence: first_sequence.checked_add(take(input)?)?,
        deduplicated: true,
        kafka_sequence: None,
        origin: Origin { region: take_name(input)?, epoch: take(input)? },
        origin_sequence: take(input)?,
        key_slot: None,
        deliver_at: None,
        chunk: None,
        regions: None,
        restricted_before: Vec::new(),
        returned: false,
        origin_time: None,
        overruled: Vec::new(),
        kept: None,
        compacted_before: 0,
        schema: None,
        transaction: None,
        crossing: None,
        trace: None,
        unknown_tags: UnknownTags::default(),
    };
    while !input.is_empty() {
        let (tag, value) = (take(input)?, &mut take_bytes(input)?);
        match tag {
            TIME_SPREAD => envelope.min_time = Timestamp(max_time.0.wrapping_sub(take(value)?)),
            NOT_DEDUPLICATED => envelope.deduplicated = false,
            NUMBERING => {
                let (producer, epoch) = (take(value)?, take_small(value)?);
                envelope.kafka_sequence =
                    Some(KafkaSequence { producer, epoch, sequence: take_small(value)? });
            }
            KEY_SLOT => envelope.key_slot = Some(take_small(value)?),
            DELIVER_AT => envelope.deliver_at = Some(Timestamp(take(value)?)),
            CHUNK => {
                let (message, index, count) = (take(value)?, take_small(value)?, take_small(value)?);
                envelope.chunk = Some(Chunk { message, index, count, total_bytes: take(value)? });
            }
            REGIONS => envelope.regions = Some(take_each(value, take_name)?),
            RESTRICTED_BEFORE => {
                let one = |value: &mut &[u8]| Some((take_name(value)?, take(value)?));
                envelope.restricted_before = take_each(value, one)?;
            }
            RETURNED => envelope.returned = true,
            ORIGIN_TIME => envelope.origin_time = Some(Timestamp(take(value)?)),
            COMPACTED_BEFORE => {
                envelope.compacted_before = take(value).filter(|count| *count <= envelope.origin_sequence)?;
            }
            OVERRULED => {
                envelope.overruled =
                    take_each(value, |value| take_small(value).filter(|index| *index < count))?;
            }
            KEPT => {
                let run = |value: &mut &[u8]| {
                    Some(take_small(value)?..take_small(value).filter(|end| *end <= count)?)
                };
                envelope.kept = Some(take_each(value, run)?);
            }
            SCHEMA => envelope.schema = Some(take(value)?),
            TRACE => {
                let (&trace_id, rest) = value.split_first_chunk()?;
                envelope.trace =
                    Some(TraceContext { trace_id, span_id: *rest.first_chunk()?, sampled: true });
            }
            CROSSING_MESSAGES => {
                envelope.crossing = Some(Crossing::Messages(TransactionId(take(value)?)).into())
            }
            CROSSING_MARKER => {
                let id = TransactionId(take(value)?);
                envelope.crossing = Some(Crossing::Marker(id, take_each(value, take_portion)?).into());
            }
            IN_TRANSACTION => {
                envelope.transaction = Some(Transactional::Messages(TransactionId(take(value)?)))
            }
            COMMITS | ABORTS => {
                let outcome = if tag == COMMITS { Outcome::Commit } else { Outcome::Abort };
                envelope.transaction = Some(Transactional::Marker(TransactionId(take(value)?), outcome));
            }
            _ => envelope.unknown_tags.push(tag, value),
        }
    }
    offset.max(envelope.origin_sequence).checked_add(count.into())?;
    (1..=BATCH_MESSAGES_MAX).contains(&count).then_some(envelope)
}

fn put_all(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|number| put(out, number));
}

fn put_tagged(out: &mut Vec<u8>, tag: u64, write: impl FnOnce(&mut Vec<u8>)) {
    let mut value = Vec::new();
    write(&mut value);
    put(out, tag);
    put_bytes(out, &value);
}

fn take_small<T: TryFrom<u64>>(input: &mut &[u8]) -> Option<T> {
    take(input)?.try_into().ok()
}

fn take_name<T: FromStr>(input: &mut &[u8]) -> Option<T> {
    str::from_utf8(take_bytes(input)?).ok()?.parse().ok()
}

fn take_portion(input: &mut &[u8]) -> Option<Portion> {
    let topic = take_name(input)?;
    let origin = Origin { region: take_name(input)?, epoch: take(input)? };
    Some(Portion { topic, origin, partition: take_small(input)?, end: take(input)? })
}

fn take_each<T>(input: &mut &[u8], take_one: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| take_one(input))).collect()
}
