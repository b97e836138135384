//! The summary of one ledger of a partition.

use std::ops::Range;

use geminga_entry::Entry;
use geminga_ledger::LedgerId;
use geminga_protocol::{Offset, Origin, Timestamp};

use crate::IdSet;

/// How a segment's ledger came about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SegmentKind {
    /// It has the entries as they were committed.
    #[default]
    Appended,
    /// Compaction wrote it in place of others. Some of its offsets have no entry, and its entries say whose those were.
    Rewritten,
    /// It is the compacted view of version 0.1, whose entries do not say that. Its ledger may go on past its end.
    View,
    /// Compaction wrote it in place of that view, and perhaps of others.
    RewrittenView,
}

impl SegmentKind {
    pub fn is_of_a_view(self) -> bool {
        matches!(self, Self::View | Self::RewrittenView)
    }
}

/// One ledger of a partition, in summary.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub ledger: LedgerId,
    pub start: Offset,
    pub end: Offset,
    pub entries: u64,
    pub bytes: u64,
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// No message in it was published before this, or after `max_time`.
    pub min_time: Timestamp,
    pub max_time: Timestamp,
    /// The furthest that a publish time in it lies behind its entry's time mark.
    pub lateness_ms: u64,
    /// The furthest that a write time in it lies ahead of its entry's append time.
    pub lead_ms: u64,
    pub kind: SegmentKind,
    /// Whether the ledgers that it took the place of had lost entries.
    pub has_losses: bool,
    /// The span of sequences that it holds of each origin, or held before it was compacted.
    pub origins: Vec<(Origin, Range<u64>)>,
    /// Whether the metadata store has this summary, which is then final.
    pub sealed: bool,
}

impl Segment {
    pub fn empty(ledger: LedgerId, start: Offset) -> Self {
        Self {
            ledger,
            start,
            end: start,
            entries: 0,
            bytes: 0,
            first_append: Timestamp(0),
            last_append: Timestamp(0),
            min_time: Timestamp(0),
            max_time: Timestamp(0),
            lateness_ms: 0,
            lead_ms: 0,
            kind: SegmentKind::Appended,
            has_losses: false,
            origins: Vec::new(),
            sealed: false,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let envelope = &entry.envelope;
        if self.entries == 0 {
            (self.first_append, self.min_time) = (envelope.append_time, envelope.min_time);
        }
        self.end = envelope.end();
        self.entries += 1;
        self.bytes += entry.body.len() as u64;
        self.last_append = envelope.append_time;
        self.min_time = self.min_time.min(envelope.min_time);
        self.max_time = self.max_time.max(envelope.max_time);
        self.lateness_ms = self.lateness_ms.max(envelope.time_mark.0.saturating_sub(envelope.min_time.0));
        self.lead_ms = self.lead_ms.max(envelope.write_time().0.saturating_sub(envelope.append_time.0));
        match self.origins.iter_mut().find(|(origin, _)| *origin == envelope.origin) {
            Some((_, sequences)) => sequences.end = envelope.origin_end(),
            None => {
                self.origins.push((envelope.origin.clone(), envelope.origin_start()..envelope.origin_end()))
            }
        }
    }

    /// Whether it has an offset for every sequence of its spans. Those that were not meant for this region take no offsets.
    pub fn is_dense(&self) -> bool {
        let spanned: u64 = self.origins.iter().map(|(_, held)| held.end - held.start).sum();
        self.entries > 0 && spanned == self.end - self.start
    }

    /// Whether `ids` has every sequence of its spans.
    pub fn is_within(&self, ids: &IdSet) -> bool {
        self.origins.iter().all(|(origin, held)| ids.first_absent(origin, held.start) >= held.end)
    }

    /// The bytes from an offset on, taking its messages to be of one size.
    pub(crate) fn bytes_from(&self, offset: Offset) -> u64 {
        let messages = self.end - offset.clamp(self.start, self.end);
        (u128::from(self.bytes) * u128::from(messages) / u128::from(self.end - self.start).max(1)) as u64
    }
}
