//! A [`ChainEntry`](records::ChainEntry) as the metadata store holds it, in JSON.

use std::ops::Range;

use geminga_ledger::LedgerId;
use geminga_log::compaction::Rewrite;
use geminga_log::{self as log, SegmentKind};
use geminga_protocol::{Offset, Origin, Timestamp};
use serde::{Deserialize, Serialize};

use crate::records;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChainEntry {
    Data(Option<Segment>),
    State,
    Rewriting { start: Offset, end: Offset, last_end: Offset, kind: Kind, has_losses: bool },
    Compacted(Option<Segment>),
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Appended,
    Rewritten,
    View,
    RewrittenView,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
    #[serde(default, skip_serializing_if = "is_default")]
    lead_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    kind: Kind,
    #[serde(default, skip_serializing_if = "is_default")]
    has_losses: bool,
}

impl From<records::ChainEntry> for ChainEntry {
    fn from(link: records::ChainEntry) -> Self {
        match link {
            records::ChainEntry::Data(summary) => Self::Data(summary.map(Into::into)),
            records::ChainEntry::State => Self::State,
            records::ChainEntry::Rewriting(Rewrite { offsets, last_end, kind, has_losses }) => {
                Self::Rewriting {
                    start: offsets.start,
                    end: offsets.end,
                    last_end,
                    kind: kind.into(),
                    has_losses,
                }
            }
            records::ChainEntry::Compacted(summary) => Self::Compacted(summary.map(Into::into)),
        }
    }
}

impl From<ChainEntry> for records::ChainEntry {
    fn from(link: ChainEntry) -> Self {
        match link {
            ChainEntry::Data(summary) => Self::Data(summary.map(Into::into)),
            ChainEntry::State => Self::State,
            ChainEntry::Rewriting { start, end, last_end, kind, has_losses } => {
                Self::Rewriting(Rewrite { offsets: start..end, last_end, kind: kind.into(), has_losses })
            }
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
            lead_ms: segment.lead_ms,
            kind: segment.kind.into(),
            has_losses: segment.has_losses,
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
            lead_ms: segment.lead_ms,
            kind: segment.kind.into(),
            has_losses: segment.has_losses,
            sealed: false,
        }
    }
}

impl From<SegmentKind> for Kind {
    fn from(kind: SegmentKind) -> Self {
        match kind {
            SegmentKind::Appended => Self::Appended,
            SegmentKind::Rewritten => Self::Rewritten,
            SegmentKind::View => Self::View,
            SegmentKind::RewrittenView => Self::RewrittenView,
        }
    }
}

impl From<Kind> for SegmentKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Appended => Self::Appended,
            Kind::Rewritten => Self::Rewritten,
            Kind::View => Self::View,
            Kind::RewrittenView => Self::RewrittenView,
        }
    }
}
