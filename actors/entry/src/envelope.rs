//! The envelope and its encoding.
//!
//! ```text
//! version u8, format u8, offset, count, append time, largest message time, time mark (above that time),
//! producer name, producer epoch, first sequence, last sequence (above the first),
//! origin region, origin epoch, origin sequence, then any number of: tag, length, value
//! ```
//! Integers and lengths are varints. A reader keeps a tag that it does not know and writes it again, so that it
//! survives shipping and compaction by an older node. A tag in [`REQUIRED_TAGS`] changes what the entry means,
//! and a reader that does not know it refuses the entry.

use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use bytes::Bytes;
use geminga_protocol::batch::BatchHeader;
use geminga_protocol::limits::BATCH_MESSAGES_MAX;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::schema::SchemaVersion;
use geminga_protocol::trace::TraceContext;
use geminga_protocol::varint::{put, put_bytes, take, take_bytes};
use geminga_protocol::{ClientName, Error, ErrorCode, Offset, Origin, Region, Result, Timestamp};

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

/// The format of an entry's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// [`geminga_protocol::batch`].
    Native = 0,
    /// [`crate::pulsar`].
    Pulsar = 1,
    /// [`crate::kafka`].
    Kafka = 2,
}

/// A batch's place among those that an idempotent Kafka producer sends to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbering {
    /// The producer's id.
    pub producer: u64,
    /// It rises when the producer gives up on a batch, and starts its sequences again.
    pub epoch: u16,
    /// The sequence of the first message. Sequences have 31 bits, and wrap.
    pub sequence: u32,
}

impl Numbering {
    const SEQUENCES: u32 = 1 << 31;

    /// The place that follows `count` messages from here.
    #[must_use]
    pub fn after(self, count: u32) -> Self {
        Self { sequence: self.sequence.wrapping_add(count) % Self::SEQUENCES, ..self }
    }

    /// Whether it comes later than `other` in the same epoch of the same producer.
    pub fn follows(self, other: Self) -> bool {
        let ahead = self.sequence.wrapping_sub(other.sequence) % Self::SEQUENCES;
        (self.producer, self.epoch) == (other.producer, other.epoch)
            && (1..Self::SEQUENCES / 2).contains(&ahead)
    }
}

/// What the broker knows of an entry.
///
/// `offset`, `append_time`, `time_mark`, `returned` and `trace` belong to the region that stores it. The rest is the
/// same everywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The body's format.
    pub format: Format,
    /// The first message's offset.
    pub offset: Offset,
    /// How many offsets, and origin sequences, the entry takes: at least 1.
    pub count: u32,
    /// When it was stored. Never less than that of the entry before.
    pub append_time: Timestamp,
    /// None of its messages was published before this. It is 0 if only opening the body would tell.
    pub min_time: Timestamp,
    /// The largest publish time of its messages.
    pub max_time: Timestamp,
    /// The largest `max_time` in its ledger so far. Producers' clocks disagree, but this never falls, so a
    /// publish time can be found by bisection.
    pub time_mark: Timestamp,
    /// Who published it.
    pub producer: ClientName,
    /// The epoch of exclusive access that it was published under, or 0.
    pub producer_epoch: u64,
    /// The producer's sequence of the first message.
    pub first_sequence: u64,
    /// The producer's sequence of the last message.
    pub last_sequence: u64,
    /// Whether those sequences count. If not, it is stored whatever they are, and leaves its producer's mark alone.
    pub deduplicated: bool,
    /// What it is deduplicated by instead, if it is an idempotent Kafka producer's.
    pub numbering: Option<Numbering>,
    /// Where it was first stored.
    pub origin: Origin,
    /// The first message's number within that origin.
    pub origin_sequence: u64,
    /// The Key_Shared slot of all its messages, unless their keys differ.
    pub key_slot: Option<u16>,
    /// Subscriptions hold it back until this time.
    pub deliver_at: Option<Timestamp>,
    /// Its place in a chunked message.
    pub chunk: Option<Chunk>,
    /// The only regions that it is replicated to.
    pub regions: Option<Vec<Region>>,
    /// For each region that an earlier entry of its origin was restricted to, the sequence after that entry. It
    /// reaches back only to the last entry that was for all regions.
    pub restricted_before: Vec<(Region, u64)>,
    /// Whether it was published in this region, which lost it and got it back from another.
    pub returned: bool,
    /// In a compacted view, the indexes of the messages that remain, ascending.
    pub kept: Option<Vec<Range<u32>>>,
    /// The version of its topic's schema that its values were written with.
    pub schema: Option<SchemaVersion>,
    /// The span that stored it, if that was sampled.
    pub trace: Option<TraceContext>,
    /// What a later version has added.
    pub unknown_tags: UnknownTags,
}

impl Envelope {
    /// The envelope of a native batch that has no place in a partition yet.
    pub fn native(header: &BatchHeader, producer: ClientName, origin: Origin) -> Self {
        let BatchHeader { count, first_sequence, last_sequence, key_slot, max_time, .. } = *header;
        let single = Self::new(Format::Native, max_time, producer, origin);
        Self { count, first_sequence, last_sequence, key_slot, min_time: header.min_time(), ..single }
    }

    /// The envelope of one message that has no place in a partition yet.
    pub(crate) fn new(format: Format, time: Timestamp, producer: ClientName, origin: Origin) -> Self {
        Self {
            format,
            offset: 0,
            count: 1,
            append_time: Timestamp(0),
            min_time: time,
            max_time: time,
            time_mark: time,
            producer,
            producer_epoch: 0,
            first_sequence: 0,
            last_sequence: 0,
            deduplicated: true,
            numbering: None,
            origin,
            origin_sequence: 0,
            key_slot: None,
            deliver_at: None,
            chunk: None,
            regions: None,
            restricted_before: Vec::new(),
            returned: false,
            kept: None,
            schema: None,
            trace: None,
            unknown_tags: UnknownTags::default(),
        }
    }

    /// The offset after the last message.
    pub fn end(&self) -> Offset {
        self.offset + u64::from(self.count)
    }

    /// The origin sequence after the last message.
    pub fn origin_end(&self) -> u64 {
        self.origin_sequence + u64::from(self.count)
    }

    /// Whether `region`, which stores it, got it from a producer and not from another region.
    pub fn is_from_a_producer(&self, region: &Region) -> bool {
        self.origin.region == *region && !self.returned
    }

    /// The offsets from `from` on that hold a message, ascending.
    pub fn offsets_from(&self, from: Offset) -> Vec<Range<Offset>> {
        let place = |kept: &Range<u32>| {
            (self.offset + u64::from(kept.start)).max(from)..self.offset + u64::from(kept.end)
        };
        let all = 0..self.count;
        let kept = self.kept.as_deref().unwrap_or(std::slice::from_ref(&all));
        kept.iter().map(place).filter(|range| !range.is_empty()).collect()
    }

    /// Whether compaction has left the message at this index.
    pub(crate) fn holds(&self, index: u32) -> bool {
        let covers = |runs: &[Range<u32>]| {
            runs.get(runs.partition_point(|run| run.end <= index)).is_some_and(|run| run.start <= index)
        };
        self.kept.as_deref().is_none_or(covers)
    }

    pub(crate) fn encode(&self) -> Bytes {
        let out = &mut Vec::with_capacity(96 + self.producer.as_str().len());
        out.extend([VERSION, self.format as u8]);
        put_all(out, [self.offset, self.count.into(), self.append_time.0, self.max_time.0]);
        put(out, self.time_mark.0.wrapping_sub(self.max_time.0));
        put_bytes(out, self.producer.as_str().as_bytes());
        put_all(out, [self.producer_epoch, self.first_sequence, self.last_sequence - self.first_sequence]);
        put_bytes(out, self.origin.region.as_str().as_bytes());
        put_all(out, [self.origin.epoch, self.origin_sequence]);

        if self.min_time != self.max_time {
            put_tagged(out, TIME_SPREAD, |out| put(out, self.max_time.0.wrapping_sub(self.min_time.0)));
        }
        if !self.deduplicated {
            put_tagged(out, NOT_DEDUPLICATED, |_| {});
        }
        if let Some(Numbering { producer, epoch, sequence }) = self.numbering {
            put_tagged(out, NUMBERING, |out| put_all(out, [producer, epoch.into(), sequence.into()]));
        }
        if let Some(slot) = self.key_slot {
            put_tagged(out, KEY_SLOT, |out| put(out, slot.into()));
        }
        if let Some(time) = self.deliver_at {
            put_tagged(out, DELIVER_AT, |out| put(out, time.0));
        }
        if let Some(Chunk { message, index, count, total_bytes }) = self.chunk {
            put_tagged(out, CHUNK, |out| put_all(out, [message, index.into(), count.into(), total_bytes]));
        }
        if let Some(regions) = &self.regions {
            put_tagged(out, REGIONS, |out| {
                regions.iter().for_each(|name| put_bytes(out, name.as_str().as_bytes()))
            });
        }
        if !self.restricted_before.is_empty() {
            put_tagged(out, RESTRICTED_BEFORE, |out| {
                for (region, end) in &self.restricted_before {
                    put_bytes(out, region.as_str().as_bytes());
                    put(out, *end);
                }
            });
        }
        if self.returned {
            put_tagged(out, RETURNED, |_| {});
        }
        if let Some(kept) = &self.kept {
            put_tagged(out, KEPT, |out| {
                put_all(out, kept.iter().flat_map(|run| [run.start.into(), run.end.into()]))
            });
        }
        if let Some(version) = self.schema {
            put_tagged(out, SCHEMA, |out| put(out, version));
        }
        if let Some(TraceContext { trace_id, span_id, .. }) = &self.trace {
            put_tagged(out, TRACE, |out| out.extend(trace_id.iter().chain(span_id)));
        }
        out.extend(&self.unknown_tags.0);
        std::mem::take(out).into()
    }

    pub(crate) fn decode(input: &[u8]) -> Result<Self> {
        let unknown =
            |what: String| Error::new(ErrorCode::UNSUPPORTED, format!("{what} is unknown: upgrade Geminga"));
        let malformed = || Error::new(ErrorCode::DAMAGED, "an entry's envelope is malformed");
        let envelope = match input {
            [VERSION, 0, rest @ ..] => Self::parse(Format::Native, &mut &*rest).ok_or_else(malformed),
            [VERSION, 1, rest @ ..] => Self::parse(Format::Pulsar, &mut &*rest).ok_or_else(malformed),
            [VERSION, 2, rest @ ..] => Self::parse(Format::Kafka, &mut &*rest).ok_or_else(malformed),
            [VERSION, format, ..] => Err(unknown(format!("entry body format {format}"))),
            [version, _, ..] => Err(unknown(format!("envelope version {version}"))),
            _ => Err(malformed()),
        }?;
        match envelope.unknown_tags.first_required() {
            Some(tag) => Err(unknown(format!("envelope tag {tag}, which a reader must understand,"))),
            None => Ok(envelope),
        }
    }

    fn parse(format: Format, input: &mut &[u8]) -> Option<Self> {
        let (offset, count) = (take(input)?, take_small(input)?);
        let (append_time, max_time) = (Timestamp(take(input)?), Timestamp(take(input)?));
        let time_mark = Timestamp(max_time.0.wrapping_add(take(input)?));
        let (producer, producer_epoch, first_sequence) = (take_name(input)?, take(input)?, take(input)?);
        let mut envelope = Self {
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
            numbering: None,
            origin: Origin { region: take_name(input)?, epoch: take(input)? },
            origin_sequence: take(input)?,
            key_slot: None,
            deliver_at: None,
            chunk: None,
            regions: None,
            restricted_before: Vec::new(),
            returned: false,
            kept: None,
            schema: None,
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
                    envelope.numbering = Some(Numbering { producer, epoch, sequence: take_small(value)? });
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
                _ => envelope.unknown_tags.push(tag, value),
            }
        }
        offset.max(envelope.origin_sequence).checked_add(count.into())?;
        (1..=BATCH_MESSAGES_MAX).contains(&count).then_some(envelope)
    }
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

fn take_each<T>(input: &mut &[u8], take_one: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| take_one(input))).collect()
}
