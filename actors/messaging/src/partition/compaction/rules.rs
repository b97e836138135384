//! When each step of compaction is due, and how far it may go.
//!
//! Work is done once a set share of the partition is new. At a half, a table is rewritten at about 1, 2, 4 and 8 GB as
//! it grows, so the bytes written stay in proportion to the bytes that came in.

use std::ops::Range;
use std::time::Duration;

use geminga_log::{Segment, SegmentKind, Snapshot};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Time;

use super::super::context::Context;
use super::super::retention_rules;

/// Neighbours are rewritten as one while they fit in a ledger, or in this much.
const MERGED_BYTES_MIN: u64 = 8 << 20;
const MERGED_SEGMENTS_MAX: usize = 256;
/// So many small neighbours are merged even if nothing in them is superseded. Each is a record in the metadata store.
const CLUTTER_SEGMENTS: usize = 16;

/// No lag has a ledger sealed sooner, since each writes metadata.
const OPEN_MIN: Duration = Duration::from_secs(1);

/// What the rest of the partition allows.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Bounds {
    /// Other regions have every message below this offset, and its acks have their ids.
    pub shipped_to: Offset,
    /// Subscriptions have finished every message below this one.
    pub finished_to: Offset,
    /// Retention could remove every message below this one, once a round had seen it.
    pub unneeded_to: Offset,
    /// Other regions have removed all that a message below this one supersedes.
    pub remotes_cleaned_to: Offset,
}

pub(super) struct Rules<'a> {
    log: &'a Snapshot,
    policies: &'a EffectivePolicies,
    time: &'a Time,
    bounds: Bounds,
}

/// How far a compaction that is asked for now has to get.
pub(in crate::partition) fn reach_of_a_request(cx: &Context) -> Offset {
    let log = cx.log();
    if !log.is_compacted_in_place {
        return log.stable();
    }
    let filled = log.segments.iter().filter(|segment| segment.entries > 0);
    filled
        .take_while(|segment| has_rested(segment, cx.policies(), &cx.time))
        .last()
        .map_or(0, |last| last.end.min(log.stable()))
}

fn has_rested(segment: &Segment, policies: &EffectivePolicies, time: &Time) -> bool {
    time.age(segment.last_append) >= Duration::from_millis(policies.compaction_lag_min_ms)
}

impl<'a> Rules<'a> {
    pub fn new(bounds: Bounds, cx: &'a Context) -> Self {
        Self { log: cx.log(), policies: cx.policies(), time: &cx.time, bounds }
    }

    /// Where the oldest sealed segments end, as far as each passes a test.
    fn sealed_to(&self, passes: impl Fn(&Segment) -> bool) -> Offset {
        let passing = self.log.segments.iter().take_while(|segment| segment.sealed && passes(segment));
        passing.last().map_or(0, |last| last.end)
    }

    /// Whether some offsets are the set share of all that lies before their end.
    fn is_dirty(&self, offsets: Range<Offset>) -> bool {
        let later = self.log.bytes_from(offsets.end);
        let new = u128::from(self.log.bytes_from(offsets.start).saturating_sub(later));
        let all = u128::from(self.log.bytes_from(0) - later);
        !offsets.is_empty() && new * 100 >= all * u128::from(self.policies.compaction_dirty_percent)
    }

    /// The oldest segment with messages that no round has seen.
    fn first_uncompacted(&self) -> Option<&Segment> {
        self.log.segment_at(self.log.compacted.to).filter(|segment| segment.entries > 0)
    }

    /// Under a largest lag, a ledger is sealed after half the time between the two lags. Its last message has then
    /// rested by the age that is returned second, and the other half is left for the work.
    fn deadlines(&self) -> Option<(Duration, Duration)> {
        let lag_max = self.policies.erases_within_ms()?;
        let seal_at = lag_max.saturating_sub(self.policies.compaction_lag_min_ms) / 2;
        Some((Duration::from_millis(seal_at), Duration::from_millis(lag_max - seal_at)))
    }

    /// Whether the open ledger stands in the way. In place, only sealed ones are compacted.
    pub fn must_seal(&self, wanted_to: Offset) -> bool {
        let Some(open) = self.log.segments.back().filter(|open| open.entries > 0 && !open.sealed) else {
            return false;
        };
        let is_late = self
            .deadlines()
            .is_some_and(|(seal_at, _)| self.time.age(open.first_append) >= seal_at.max(OPEN_MIN));
        self.log.is_compacted_in_place && (is_late || open.start < wanted_to)
    }

    pub fn awaits_a_seal(&self) -> bool {
        self.log.is_compacted_in_place
            && self.log.segments.iter().rev().skip(1).any(|segment| !segment.sealed)
    }

    /// Where a round is to end. None is due unless that is past the last one's end.
    pub fn round_due_to(&self, wanted_to: Offset) -> Offset {
        let compacted_to = self.log.compacted.to;
        if !self.log.is_compacted_in_place {
            let is_due = wanted_to > compacted_to || self.is_over_threshold() || self.holds_up_retention();
            return if is_due { self.log.end() } else { 0 };
        }
        let rested_to = self.sealed_to(|segment| has_rested(segment, self.policies, self.time));
        let oldest = self.first_uncompacted().map(|segment| self.time.age(segment.first_append));
        if oldest.zip(self.deadlines()).is_some_and(|(age, (_, compact_at))| age >= compact_at) {
            return rested_to;
        }
        let shipped_to = rested_to.min(self.sealed_to(|segment| segment.end <= self.bounds.shipped_to));
        let unasked_to = if self.is_dirty(compacted_to..shipped_to) { shipped_to } else { 0 };
        unasked_to.max(rested_to.min(self.sealed_to(|segment| segment.start < wanted_to)))
    }

    fn is_over_threshold(&self) -> bool {
        let is_old = |oldest: &Segment| {
            oldest.sealed
                && self.time.age(oldest.first_append) >= Duration::from_millis(self.policies.ledger_age_ms)
        };
        self.policies.compaction_bytes.get().is_some_and(|threshold| {
            self.log.bytes_from(self.log.compacted.to) > threshold
                || self.first_uncompacted().is_some_and(is_old)
        })
    }

    /// Whether retention wants messages that no round has seen.
    fn holds_up_retention(&self) -> bool {
        self.log.is_table()
            && !self.policies.compacted_expires
            && retention_rules::start(self.log, self.policies, self.bounds.unneeded_to, self.time)
                > self.log.compacted.to
    }

    /// Where the segments end that may be rewritten. Unless the log is compacted in place, those are past retention.
    pub fn rewritable_to(&self) -> Offset {
        let limit = match self.log.is_compacted_in_place {
            true if self.deadlines().is_some() => Offset::MAX,
            true => self.bounds.shipped_to,
            false if self.policies.compacted_expires => 0,
            false => self.log.start(),
        };
        self.sealed_to(|segment| segment.end <= limit.min(self.log.compacted.to))
    }

    pub fn is_sweep_due(&self) -> bool {
        let limit = self.rewritable_to();
        let has_garbage = self.log.compacted.superseded.first().is_some_and(|first| first < limit);
        let is_worthwhile = self.deadlines().is_some() || self.is_dirty(self.log.compacted.cleaned_to..limit);
        (has_garbage && is_worthwhile) || self.neighbours(0..limit).any(|run| self.is_due_anyway(&run))
    }

    /// Whether a run of neighbours is rewritten even if nothing in it is superseded.
    fn is_due_anyway(&self, run: &[&Segment]) -> bool {
        let first = run[0];
        // Past its end it has copies of values, which a later message may supersede.
        let hides_values = first.kind == SegmentKind::View && self.deadlines().is_some();
        // With no policy to say so, this is what shows that the log is a table should its state be lost.
        let is_unmarked = first.kind == SegmentKind::Appended
            && first.start == self.log.chain_start()
            && !self.policies.compacts();
        run.len() >= CLUTTER_SEGMENTS || hides_values || is_unmarked
    }

    /// The first segments within some offsets that are worth rewriting as one.
    pub fn next_rewrite(&self, offsets: Range<Offset>) -> Option<Vec<Segment>> {
        let has_garbage =
            |segment: &&Segment| !self.log.compacted.superseded.within(segment.start..segment.end).is_empty();
        let run =
            self.neighbours(offsets).find(|run| self.is_due_anyway(run) || run.iter().any(has_garbage))?;
        Some(run.into_iter().cloned().collect())
    }

    /// The segments within some offsets, in runs that may be merged. None are where retention removes whole ledgers,
    /// since the older messages would then stay as long as the newer.
    fn neighbours(&self, offsets: Range<Offset>) -> impl Iterator<Item = Vec<&Segment>> {
        let bytes_max = self.policies.ledger_bytes.max(MERGED_BYTES_MIN);
        let count_max = if self.policies.compacted_expires { 1 } else { MERGED_SEGMENTS_MAX };
        let is_within =
            move |it: &&Segment| offsets.start <= it.start && it.start < it.end && it.end <= offsets.end;
        let mut segments = self.log.segments.iter().filter(is_within).peekable();
        std::iter::from_fn(move || {
            let first = segments.next()?;
            let (mut run, mut end, mut bytes) = (vec![first], first.end, first.bytes);
            while run.len() < count_max
                && let Some(next) =
                    segments.next_if(|next| next.start == end && bytes + next.bytes <= bytes_max)
            {
                run.push(next);
                end = next.end;
                bytes += next.bytes;
            }
            Some(run)
        })
    }

    /// Subscriptions get every tombstone, and so does a reader of a log that is kept whole.
    fn unneeded_tombstones_to(&self) -> Offset {
        match self.log.is_compacted_in_place {
            true => self.bounds.finished_to,
            false if self.policies.compacted_expires => 0,
            false => self.bounds.finished_to.min(self.log.start()),
        }
    }

    fn tombstone_time(&self) -> Duration {
        Duration::from_millis(self.policies.tombstone_retention_ms)
    }

    /// The offset after the last tombstone that has been kept for long enough, if there is one.
    pub fn old_tombstones_to(&self) -> Option<Offset> {
        let compacted = &self.log.compacted;
        let old =
            compacted.rounds.iter().take_while(|(_, time)| self.time.age(*time) >= self.tombstone_time());
        let (end, _) = old.last()?;
        let last = compacted.tombstones.within(0..self.unneeded_tombstones_to().min(*end)).last()?;
        Some(last + 1)
    }

    pub fn wake_time(&self) -> Option<Timestamp> {
        let compacted = &self.log.compacted;
        let can_expire =
            compacted.tombstones.first().is_some_and(|first| first < self.unneeded_tombstones_to());
        let for_tombstones =
            compacted.rounds.front().filter(|_| can_expire).map(|(_, time)| (*time, self.tombstone_time()));
        let due = for_tombstones.into_iter().chain(self.rounds_to_come());
        due.map(|(stamp, age)| retention_rules::wake_at(stamp, age, self.time)).min()
    }

    /// Each stamp, with the age at which a round will be due for it even if nothing more is written.
    fn rounds_to_come(&self) -> Vec<(Timestamp, Duration)> {
        let mut due = Vec::new();
        let Some(oldest) = self.first_uncompacted().filter(|_| self.log.is_compacted_in_place) else {
            return due;
        };
        due.extend(self.deadlines().map(|(_, compact_at)| (oldest.first_append, compact_at)));
        if let Some(newest) = self.log.segments.iter().rfind(|segment| segment.entries > 0)
            && self.is_dirty(self.log.compacted.to..newest.end)
        {
            let until_sealed = if newest.sealed { 0 } else { self.policies.ledger_age_ms };
            due.push((
                newest.last_append,
                Duration::from_millis(until_sealed.max(self.policies.compaction_lag_min_ms)),
            ));
        }
        due
    }
}
