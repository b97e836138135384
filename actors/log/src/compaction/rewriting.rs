//! Copies sealed segments into one, without what is superseded.
//!
//! The copy still accounts for every id that the segments had. Otherwise other regions would take a hole for a loss,
//! and acks could not name what lay in it. Say an origin has the entries `0..10`, `10..20` and `20..30`, and only
//! message 15 is of use. The first entry goes. The second keeps message 15, and says that 10 sequences were compacted
//! before it. The third has no later entry to speak for it, so it stays with no message and no body.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_entry::{Entry, Envelope};
use geminga_ledger::LedgerId;
use geminga_protocol::{Offset, Origin, Region, Result, Timestamp};

use crate::{IdSet, OffsetSet, Segment, SegmentKind};

/// Finds the entries that no later one of their origin follows directly. It is given all the segments' entries.
#[derive(Default)]
pub struct RunEnds {
    /// For each origin, the offset of its latest entry and the sequence after that.
    latest: BTreeMap<Origin, (Offset, u64)>,
    ends: OffsetSet,
    entries: u64,
    last_end: Offset,
}

impl RunEnds {
    pub fn note(&mut self, envelope: &Envelope) {
        let before = self.latest.insert(envelope.origin.clone(), (envelope.offset, envelope.origin_end()));
        if let Some((offset, next)) = before
            && next != envelope.origin_start()
        {
            self.ends.insert(offset);
        }
        self.entries += 1;
        self.last_end = envelope.end();
    }
}

/// What a ledger is to replace. It is known before the ledger is made, and lets a recovery tell whether that is whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewrite {
    pub offsets: Range<Offset>,
    /// Where its last entry ends.
    pub last_end: Offset,
    /// These two are as in [`Segment`].
    pub kind: SegmentKind,
    pub has_losses: bool,
}

impl Rewrite {
    /// Completes the summary of its entries.
    pub fn describe(&self, entries: Segment) -> Segment {
        let Range { start, end } = self.offsets;
        Segment { start, end, kind: self.kind, has_losses: self.has_losses, ..entries }
    }
}

/// The entries of one origin that were dropped since the last that was kept.
#[derive(Default)]
struct Dropped {
    sequences: u64,
    restricted_before: BTreeMap<Region, u64>,
}

/// It is given all the segments' entries once more.
pub struct Rewriter {
    sources: Vec<Segment>,
    garbage: OffsetSet,
    ends: OffsetSet,
    plan: Rewrite,
    dropped: BTreeMap<Origin, Dropped>,
    summary: Segment,
}

impl Rewriter {
    /// `sources` follow each other, and there is at least one.
    pub fn new(sources: Vec<Segment>, garbage: OffsetSet, found: RunEnds) -> Self {
        let mut ends = found.ends;
        for (offset, _) in found.latest.into_values() {
            ends.insert(offset);
        }
        let is_of_a_view = sources.iter().any(|source| source.kind.is_of_a_view());
        let plan = Rewrite {
            offsets: sources[0].start..sources[sources.len() - 1].end,
            last_end: found.last_end,
            kind: if is_of_a_view { SegmentKind::RewrittenView } else { SegmentKind::Rewritten },
            has_losses: sources.iter().any(|source| source.has_losses)
                || found.entries < sources.iter().map(|source| source.entries).sum(),
        };
        let summary = Segment::empty(LedgerId(0), plan.offsets.start);
        Self { sources, garbage, ends, plan, dropped: BTreeMap::new(), summary }
    }

    pub fn plan(&self) -> &Rewrite {
        &self.plan
    }

    /// How many entries it has given.
    pub fn entries(&self) -> u64 {
        self.summary.entries
    }

    /// What is left of the next entry.
    pub fn rewrite(&mut self, entry: &Entry) -> Result<Option<Entry>> {
        let envelope = &entry.envelope;
        let held = envelope.offsets_from(0).into_iter().flatten();
        let (garbage, kept): (Vec<_>, Vec<_>) = held.partition(|offset| self.garbage.contains(*offset));
        let mut dropped = self.dropped.remove(&envelope.origin).unwrap_or_default();
        for (region, end) in &envelope.restricted_before {
            dropped.restricted_before.insert(region.clone(), *end);
        }
        let left = if garbage.is_empty() && !kept.is_empty() {
            Some(entry.clone())
        } else {
            entry.keeping(&kept)?
        };
        let Some(mut left) = left.or_else(|| self.ends.contains(envelope.offset).then(|| entry.emptied()))
        else {
            dropped.sequences += envelope.origin_end() - envelope.origin_start();
            self.dropped.insert(envelope.origin.clone(), dropped);
            return Ok(None);
        };
        left.envelope.compacted_before += dropped.sequences;
        left.envelope.restricted_before = dropped.restricted_before.into_iter().collect();
        left.envelope
            .overruled
            .retain(|index| kept.binary_search(&(envelope.offset + u64::from(*index))).is_ok());
        self.keep_times_rising(&mut left.envelope);
        self.summary.add(&left);
        Ok(Some(left))
    }

    /// Searches rely on times that never go back within a ledger, and each source began its own afresh. A source
    /// that a wrong clock had stamped has a summary that knows better than its entries.
    fn keep_times_rising(&self, envelope: &mut Envelope) {
        let source = &self.sources[self.sources.partition_point(|source| source.end <= envelope.offset)];
        let append_time = envelope.append_time.min(source.last_append).max(self.summary.last_append);
        if append_time != envelope.append_time {
            envelope.origin_time = Some(envelope.write_time());
            envelope.append_time = append_time;
        }
        envelope.time_mark = self.summary.max_time.max(envelope.max_time);
    }

    /// The summary of the ledger that holds what it has given.
    pub fn finish(self, ledger: LedgerId) -> Segment {
        let mut origins: Vec<(Origin, Range<u64>)> = Vec::new();
        for (origin, held) in self.sources.iter().flat_map(|source| &source.origins) {
            match origins.iter_mut().find(|(known, _)| known == origin) {
                Some((_, span)) => *span = span.start.min(held.start)..span.end.max(held.end),
                None => origins.push((origin.clone(), held.clone())),
            }
        }
        let last_append = self.sources.iter().map(|source| source.last_append).fold(Timestamp(0), Ord::max);
        self.plan.describe(Segment { ledger, origins, last_append, sealed: true, ..self.summary })
    }
}

/// Adds the ids that an entry accounts for, and whose messages are compacted away or overruled.
pub fn removed_ids(envelope: &Envelope, ids: &mut IdSet) {
    let mut from = envelope.origin_start();
    let kept = envelope.offsets_from(0).into_iter();
    let sequence = |offset: Offset| envelope.origin_sequence + (offset - envelope.offset);
    for held in kept.chain([envelope.end()..envelope.end()]) {
        ids.insert_range(&envelope.origin, from..sequence(held.start));
        from = sequence(held.end);
    }
    for overruled in envelope.overruled.iter().map(|index| envelope.origin_sequence + u64::from(*index)) {
        ids.insert_range(&envelope.origin, overruled..overruled + 1);
    }
}
