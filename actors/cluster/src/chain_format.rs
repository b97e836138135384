//! A [`ChainEntry`](records::ChainEntry) as the metadata store holds it, in JSON.

use std::ops::Range;

use geminga_ledger::LedgerId;
use geminga_log as log;
use geminga_protocol::{Offset, Origin, Timestamp};
use serde::{Deserialize, Serialize};

use crate::records;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChainEntry {
    Data(Option<Segment>),
    State,
    Compacted(Option<Segment>),
}

#[derive(Serialize, Deserialize)]
pub struct Segment {
    ledger: u64,
    start: Offset,
    end: Offset,
    entries: u64,
    bytes: u64,
    first_append: Timestamp,
    last_append: Timestamp,
    min_time: Timestamp,
    max_time: Timestamp,
    lateness_ms: u64,
    origins: Vec<(Origin, Range<u64>)>,
}

impl From<records::ChainEntry> for ChainEntry {
    fn from(link: records::ChainEntry) -> Self {
        match link {
            records::ChainEntry::Data(summary) => Self::Data(summary.map(Into::into)),
            records::ChainEntry::State => Self::State,
            records::ChainEntry::Compacted(summary) => Self::Compacted(summary.map(Into::into)),
        }
    }
}

impl From<ChainEntry> for records::ChainEntry {
    fn from(link: ChainEntry) -> Self {
        match link {
            ChainEntry::Data(summary) => Self::Data(summary.map(Into::into)),
            ChainEntry::State => Self::State,
            ChainEntry::Compacted(summary) => Self::Compacted(summary.map(Into::into)),
        }
    }
}

impl From<log::Segment> for Segment {
    fn from(segment: log::Segment) -> Self {
        Self {
            ledger: segment.ledger.0,
            start: segment.start,
            end: segment.end,
            entries: segment.entries,
            bytes: segment.bytes,
            first_append: segment.first_append,
            last_append: segment.last_append,
            min_time: segment.min_time,
            max_time: segment.max_time,
            lateness_ms: segment.lateness_ms,
            origins: segment.origins,
        }
    }
}

impl From<Segment> for log::Segment {
    fn from(segment: Segment) -> Self {
        Self {
            ledger: LedgerId(segment.ledger),
            start: segment.start,
            end: segment.end,
            entries: segment.entries,
            bytes: segment.bytes,
            first_append: segment.first_append,
            last_append: segment.last_append,
            min_time: segment.min_time,
            max_time: segment.max_time,
            lateness_ms: segment.lateness_ms,
            origins: segment.origins,
            sealed: false,
        }
    }
}
