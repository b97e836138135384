//! A checkpoint of the log, as it is stored.

use geminga_ledger::LedgerId;
use geminga_protocol::{Error, Result, Timestamp};

use super::compacted::Compacted;
use super::tagged::{Frontier, IdSet, Offsets, Origin, malformed, name};
use super::transactions::{Arrival, Transactions};
use crate as log;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Checkpoint {
    #[prost(message, required, tag = "1")]
    state: LogState,
    #[prost(message, repeated, tag = "2")]
    unsealed: Vec<Segment>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct LogState {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    deleted_to: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    last_append: u64,
    #[prost(message, required, tag = "5")]
    origins: Frontier,
    #[prost(message, repeated, tag = "6")]
    producers: Vec<ProducerState>,
    #[prost(message, repeated, tag = "7")]
    kafka_producers: Vec<KafkaProducerState>,
    #[prost(message, required, tag = "8")]
    delays: Delays,
    #[prost(message, required, tag = "9")]
    out_of_order: Offsets,
    #[prost(message, repeated, tag = "10")]
    chunk_spans: Vec<ChunkSpan>,
    /// Tag 11 is not to be used again.
    #[prost(message, optional, tag = "12")]
    deleted: Option<IdSet>,
    #[prost(uint64, tag = "13")]
    lead_ms: u64,
    #[prost(message, optional, tag = "14")]
    compacted: Option<Compacted>,
    #[prost(message, optional, tag = "15")]
    transactions: Option<Transactions>,
    #[prost(message, repeated, tag = "16")]
    arrivals: Vec<Arrival>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ChunkSpan {
    #[prost(fixed64, tag = "1")]
    message: u64,
    #[prost(uint64, tag = "2")]
    first: u64,
    #[prost(uint64, tag = "3")]
    latest: u64,
}

impl From<&log::Checkpoint> for Checkpoint {
    fn from(checkpoint: &log::Checkpoint) -> Self {
        let log::ProducerStates { named, kafka } = &checkpoint.producers;
        let spans = checkpoint.chunk_spans.iter();
        let state = LogState {
            start: checkpoint.watermarks.start,
            deleted_to: checkpoint.watermarks.deleted_to,
            deleted: (!checkpoint.deleted.is_empty()).then(|| (&checkpoint.deleted).into()),
            end: checkpoint.watermarks.committed,
            last_append: checkpoint.last_append.0,
            lead_ms: checkpoint.lead_ms,
            compacted: (checkpoint.compacted != log::Compacted::default())
                .then(|| (&checkpoint.compacted).into()),
            transactions: (checkpoint.transactions != log::Transactions::default())
                .then(|| (&checkpoint.transactions).into()),
            arrivals: checkpoint.arrivals.0.iter().map(Into::into).collect(),
            origins: (&checkpoint.origins).into(),
            producers: named.iter().map(|(name, state)| ProducerState::new(name.as_str(), state)).collect(),
            kafka_producers: kafka.iter().map(|(id, state)| KafkaProducerState::new(*id, state)).collect(),
            delays: (&checkpoint.delays).into(),
            out_of_order: (&checkpoint.out_of_order).into(),
            chunk_spans: spans
                .map(|(message, (first, latest))| ChunkSpan { message, first, latest })
                .collect(),
        };
        Self { state, unsealed: checkpoint.unsealed.iter().map(Segment::from).collect() }
    }
}

impl TryFrom<Checkpoint> for log::Checkpoint {
    type Error = Error;

    fn try_from(Checkpoint { state, unsealed }: Checkpoint) -> Result<Self> {
        let named = state.producers.into_iter().map(|it| Ok((name(&it.name)?, it.try_into()?)));
        let kafka = state.kafka_producers.into_iter().map(|it| Ok((it.producer, it.try_into()?)));
        let spans = state.chunk_spans.into_iter().map(|span| (span.message, (span.first, span.latest)));
        Ok(Self {
            watermarks: log::Watermarks {
                start: state.start,
                deleted_to: state.deleted_to,
                committed: state.end,
            },
            last_append: Timestamp(state.last_append),
            lead_ms: state.lead_ms,
            compacted: state.compacted.unwrap_or_default().try_into()?,
            transactions: state.transactions.unwrap_or_default().try_into()?,
            arrivals: log::Arrivals(
                state.arrivals.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
            ),
            origins: state.origins.try_into()?,
            deleted: state.deleted.unwrap_or_default().try_into()?,
            producers: log::ProducerStates {
                named: named.collect::<Result<_>>()?,
                kafka: kafka.collect::<Result<_>>()?,
            },
            delays: state.delays.try_into()?,
            out_of_order: state.out_of_order.try_into()?,
            chunk_spans: spans.collect(),
            unsealed: unsealed.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct ProducerState {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, optional, tag = "2")]
    sequence: Option<u64>,
    #[prost(message, optional, tag = "3")]
    chunks: Option<StoredChunks>,
    #[prost(uint64, tag = "4")]
    seen: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredChunks {
    #[prost(fixed64, tag = "1")]
    message: u64,
    #[prost(uint32, tag = "2")]
    count: u32,
}

impl ProducerState {
    fn new(name: &str, state: &log::ProducerState) -> Self {
        Self {
            name: name.into(),
            sequence: state.sequence,
            chunks: state.chunks.map(|(message, count)| StoredChunks { message, count }),
            seen: state.seen.0,
        }
    }
}

impl TryFrom<ProducerState> for log::ProducerState {
    type Error = Error;

    fn try_from(state: ProducerState) -> Result<Self> {
        Ok(Self {
            sequence: state.sequence,
            chunks: state.chunks.map(|chunks| (chunks.message, chunks.count)),
            seen: Timestamp(state.seen),
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct KafkaProducerState {
    #[prost(fixed64, tag = "1")]
    producer: u64,
    #[prost(uint32, tag = "2")]
    epoch: u32,
    #[prost(message, repeated, tag = "3")]
    batches: Vec<Batch>,
    #[prost(uint64, tag = "4")]
    seen: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Batch {
    #[prost(uint32, tag = "1")]
    sequence: u32,
    #[prost(uint32, tag = "2")]
    count: u32,
    #[prost(uint64, tag = "3")]
    offset: u64,
}

impl KafkaProducerState {
    fn new(producer: u64, state: &log::KafkaProducerState) -> Self {
        let batch = |&log::StoredBatch { sequence, count, offset }| Batch { sequence, count, offset };
        let batches = state.batches.iter().map(batch).collect();
        Self { producer, epoch: state.epoch.into(), batches, seen: state.seen.0 }
    }
}

impl TryFrom<KafkaProducerState> for log::KafkaProducerState {
    type Error = Error;

    fn try_from(state: KafkaProducerState) -> Result<Self> {
        let batch = |Batch { sequence, count, offset }| log::StoredBatch { sequence, count, offset };
        Ok(Self {
            epoch: state.epoch.try_into().map_err(|_| malformed("a producer's epoch is too large"))?,
            batches: state.batches.into_iter().map(batch).collect(),
            seen: Timestamp(state.seen),
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Delays {
    #[prost(message, repeated, tag = "1")]
    pages: Vec<DelayPage>,
    #[prost(message, required, tag = "2")]
    all: Offsets,
}

#[derive(Clone, PartialEq, prost::Message)]
struct DelayPage {
    #[prost(uint64, tag = "1")]
    opens: u64,
    #[prost(message, required, tag = "2")]
    offsets: Offsets,
}

impl From<&log::Delays> for Delays {
    fn from(log::Delays { pages, all }: &log::Delays) -> Self {
        let pages =
            pages.iter().map(|(opens, offsets)| DelayPage { opens: opens.0, offsets: offsets.into() });
        Self { pages: pages.collect(), all: all.into() }
    }
}

impl TryFrom<Delays> for log::Delays {
    type Error = Error;

    fn try_from(Delays { pages, all }: Delays) -> Result<Self> {
        let pages = pages.into_iter().map(|page| Ok((Timestamp(page.opens), page.offsets.try_into()?)));
        Ok(Self { pages: pages.collect::<Result<_>>()?, all: all.try_into()? })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Segment {
    #[prost(uint64, tag = "1")]
    ledger: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    entries: u64,
    #[prost(uint64, tag = "5")]
    bytes: u64,
    #[prost(uint64, tag = "6")]
    first_append: u64,
    #[prost(uint64, tag = "7")]
    last_append: u64,
    #[prost(uint64, tag = "8")]
    min_time: u64,
    #[prost(uint64, tag = "9")]
    max_time: u64,
    #[prost(uint64, tag = "10")]
    lateness_ms: u64,
    #[prost(message, repeated, tag = "11")]
    origins: Vec<OriginSpan>,
    #[prost(uint64, tag = "12")]
    lead_ms: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct OriginSpan {
    #[prost(message, required, tag = "1")]
    origin: Origin,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
}

impl From<&log::Segment> for Segment {
    fn from(segment: &log::Segment) -> Self {
        let spans = segment.origins.iter();
        Self {
            ledger: segment.ledger.0,
            start: segment.start,
            end: segment.end,
            entries: segment.entries,
            bytes: segment.bytes,
            first_append: segment.first_append.0,
            last_append: segment.last_append.0,
            min_time: segment.min_time.0,
            max_time: segment.max_time.0,
            lateness_ms: segment.lateness_ms,
            lead_ms: segment.lead_ms,
            origins: spans
                .map(|(origin, held)| OriginSpan { origin: origin.into(), start: held.start, end: held.end })
                .collect(),
        }
    }
}

impl TryFrom<Segment> for log::Segment {
    type Error = Error;

    fn try_from(segment: Segment) -> Result<Self> {
        let spans =
            segment.origins.into_iter().map(|span| Ok((span.origin.try_into()?, span.start..span.end)));
        Ok(Self {
            end: segment.end,
            entries: segment.entries,
            bytes: segment.bytes,
            first_append: Timestamp(segment.first_append),
            last_append: Timestamp(segment.last_append),
            min_time: Timestamp(segment.min_time),
            max_time: Timestamp(segment.max_time),
            lateness_ms: segment.lateness_ms,
            lead_ms: segment.lead_ms,
            origins: spans.collect::<Result<_>>()?,
            ..Self::empty(LedgerId(segment.ledger), segment.start)
        })
    }
}
