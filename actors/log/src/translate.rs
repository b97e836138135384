//! Turns offsets into origin ids and back.
//!
//! A segment's summary is enough where one origin is alone in it, or where all of it is meant. Elsewhere the
//! entries are read, and what they say is kept for the next question, which is mostly about the same place.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use geminga_protocol::{Offset, Origin, Result};
use geminga_runtime::MemoryPool;

use crate::ids::{self, Frontier, IdSet};
use crate::offsets::OffsetSet;
use crate::{LogReader, Read, Scope, Segment, SegmentKind};

const READ_BYTES: usize = 1 << 20;
const RUNS_MAX: usize = 4096;
const LANDMARKS_MAX: usize = 1024;

/// Messages that follow each other both in the log and in their origin.
#[derive(Clone, Debug)]
struct Run {
    offsets: Range<Offset>,
    origin: Origin,
    first: u64,
    /// No entry lies between this offset and the run.
    hole_from: Offset,
    /// How many sequences before `first` were compacted away. They are acked with it.
    compacted_before: u64,
}

impl Run {
    fn sequences(&self) -> Range<u64> {
        self.first..self.first + (self.offsets.end - self.offsets.start)
    }
}

/// The part of `wanted` that is within `from`, moved as `from` would be to start at `to`.
fn shifted(wanted: &Range<u64>, from: &Range<u64>, to: u64) -> Range<u64> {
    let place = |at: u64| to + (at.clamp(from.start, from.end) - from.start);
    place(wanted.start)..place(wanted.end)
}

pub struct Translator {
    log: Arc<LogReader>,
    reads: MemoryPool,
    /// By their `hole_from`.
    runs: BTreeMap<Offset, Run>,
    /// The offsets of some ids, from which a search can start.
    landmarks: BTreeMap<(Origin, u64), Offset>,
    /// [`crate::Compacted::cleaned_to`] when `runs` were read. They do not show the holes that have come since.
    cleaned_to: Offset,
}

impl Translator {
    pub fn new(log: Arc<LogReader>, reads: MemoryPool) -> Self {
        Self { log, reads, runs: BTreeMap::new(), landmarks: BTreeMap::new(), cleaned_to: 0 }
    }

    /// The ids at some offsets, as far as those are kept.
    pub async fn ids_of(&mut self, offsets: &OffsetSet) -> Result<IdSet> {
        self.forget_runs_if_rewritten();
        let mut ids = IdSet::default();
        for wanted in offsets.ranges() {
            let mut at = wanted.start;
            while at < wanted.end {
                let is_whole = |segment: &Segment| segment.start == at && segment.end <= wanted.end;
                if let Some(segment) = self.dense_segment(at, is_whole) {
                    segment.origins.iter().for_each(|(origin, held)| ids.insert_range(origin, held.clone()));
                    at = segment.end;
                } else if let Some(run) = self.run_from(at).await? {
                    ids.insert_range(&run.origin, shifted(&wanted, &run.offsets, run.first));
                    if wanted.contains(&run.offsets.start) {
                        ids.insert_range(&run.origin, run.first - run.compacted_before..run.first);
                    }
                    at = run.offsets.end;
                } else {
                    break;
                }
            }
        }
        Ok(ids)
    }

    /// The offsets of some ids, as far as those are kept. It may leave out those below `from`.
    pub async fn offsets_of(&mut self, ids: &IdSet, from: Offset) -> Result<OffsetSet> {
        let count = |(origin, held): &(Origin, Range<u64>)| {
            ids.of(origin).map_or(0, |ids| ids.count_in(held.clone()))
        };
        let is_touched =
            |segment: &&Segment| segment.end > from && segment.origins.iter().any(|span| count(span) > 0);
        let segments: Vec<_> = self.log.snapshot().segments.iter().filter(is_touched).cloned().collect();
        let mut offsets = OffsetSet::default();
        for segment in segments {
            if segment.origins.iter().all(|span| count(span) == span.1.end - span.1.start) {
                offsets.insert_range(segment.start..segment.end);
                continue;
            }
            for (origin, held) in &segment.origins {
                let (mut at, Some(sequences)) = (segment.start.max(from), ids.of(origin)) else { continue };
                for wanted in sequences.ranges_in(held.clone()) {
                    let before = (origin.clone(), 0)..=(origin.clone(), wanted.start);
                    at = at.max(self.landmarks.range(before).next_back().map_or(0, |(_, offset)| *offset));
                    while at < segment.end
                        && let Some(run) = self.run_from(at).await?
                    {
                        if run.origin == *origin {
                            offsets.insert_range(shifted(&wanted, &run.sequences(), run.offsets.start));
                            if run.sequences().end >= wanted.end {
                                break;
                            }
                        }
                        at = run.offsets.end;
                    }
                }
            }
        }
        Ok(offsets)
    }

    /// Adds the ids of the holes among some acked offsets, where a later entry that is done already speaks for them.
    ///
    /// Say a consumer acks 6 and leaves 5, which compaction then drops. From then on 5 is acked with 6, but that ack
    /// has gone. So when the consumer passes the hole, the entries from there to `done_end` are asked once more.
    pub async fn add_ids_of_holes(
        &mut self,
        offsets: &OffsetSet,
        done_end: Offset,
        ids: &mut IdSet,
    ) -> Result<()> {
        let log = self.log.snapshot();
        for wanted in offsets.ranges().filter(|wanted| wanted.end < done_end) {
            let is_rewritten = |segment: &&Segment| segment.kind != SegmentKind::Appended;
            let Some(segment) = log.segment_at(wanted.end - 1).filter(is_rewritten) else { continue };
            self.forget_runs_if_rewritten();
            // The origins whose first entry after a hole is yet to be found.
            let (mut at, mut unheard) = (wanted.start.max(segment.start), BTreeSet::new());
            while at < segment.end.min(done_end)
                && (at < wanted.end || !unheard.is_empty())
                && let Some(run) = self.read_run_from(at).await?
            {
                if at < run.offsets.start && at < wanted.end {
                    unheard.extend(segment.origins.iter().map(|(origin, _)| origin));
                }
                if unheard.remove(&run.origin) && run.offsets.start < done_end {
                    ids.insert_range(&run.origin, run.first - run.compacted_before..run.first);
                }
                at = run.offsets.end;
            }
        }
        Ok(())
    }

    /// Adds the offsets that compaction has left with no entry, where they follow one of `offsets`, or come before
    /// the first message that a cursor still has `open`. No id leads to those, and the cursor would stay in front of them.
    pub async fn fill_holes(&mut self, offsets: &mut OffsetSet, mut open: OffsetSet) -> Result<()> {
        self.forget_runs_if_rewritten();
        let ends: Vec<_> = offsets.ranges().map(|run| run.end).collect();
        for end in ends {
            offsets.insert_range(self.hole_at(end).await?);
        }
        open -= &*offsets;
        while let Some(first) = open.first()
            && let hole = self.hole_at(first).await?
            && !hole.is_empty()
        {
            open.remove_range(hole.clone());
            offsets.insert_range(hole);
        }
        Ok(())
    }

    /// The offsets from `at` on that compaction has left with no entry.
    async fn hole_at(&mut self, at: Offset) -> Result<Range<Offset>> {
        if self.log.snapshot().segment_at(at).is_none_or(|segment| segment.kind == SegmentKind::Appended) {
            return Ok(at..at);
        }
        Ok(at..self.read_run_from(at).await?.map_or(at, |run| run.offsets.start.max(at)))
    }

    fn forget_runs_if_rewritten(&mut self) {
        let cleaned_to = self.log.snapshot().compacted.cleaned_to;
        if std::mem::replace(&mut self.cleaned_to, cleaned_to) != cleaned_to {
            self.runs.clear();
        }
    }

    /// The first offset from `at` on whose message is not among `ids`. It stops early where retention overtakes it.
    pub async fn first_outside(&mut self, ids: &IdSet, mut at: Offset) -> Result<Offset> {
        while at >= self.log.stored().start {
            if let Some(segment) = self.dense_segment(at, |segment| segment.is_within(ids)) {
                at = segment.end;
                continue;
            }
            let run = self.run_from(at).await?.filter(|_| at >= self.log.stored().start);
            let Some(run) = run else { return Ok(at) };
            let from = run.first + at.saturating_sub(run.offsets.start);
            let outside = ids.first_absent(&run.origin, from);
            if outside < run.sequences().end {
                return Ok(run.offsets.start + (outside - run.first));
            }
            at = run.offsets.end;
        }
        Ok(at)
    }

    /// For each origin, the sequence after its last message below an offset.
    pub async fn frontier_at(&mut self, offset: Offset) -> Result<Frontier> {
        let mut frontier = Frontier::new();
        let segment = {
            let snapshot = self.log.snapshot();
            if offset > 0 {
                frontier = snapshot.gone();
            }
            for (origin, end) in snapshot.reached_in(|segment| segment.end <= offset) {
                ids::raise(&mut frontier, &origin, end);
            }
            snapshot.segment_at(offset).filter(|segment| segment.start < offset).cloned()
        };
        let Some(segment) = segment else { return Ok(frontier) };
        // What is before the start of the log cannot be read.
        let is_cut = segment.start < self.log.stored().start;
        if segment.is_dense() && (is_cut || segment.end - offset < offset - segment.start) {
            let later = self.ids_of(&(offset..segment.end).into()).await?;
            for (origin, held) in &segment.origins {
                let next = later.of(origin).and_then(OffsetSet::first).unwrap_or(held.end);
                ids::raise(&mut frontier, origin, if next > held.start { next } else { 0 });
            }
        } else {
            for (origin, earlier) in self.ids_of(&(segment.start..offset).into()).await?.iter() {
                ids::raise(&mut frontier, origin, earlier.last().map_or(0, |last| last + 1));
            }
        }
        Ok(frontier)
    }

    /// For each origin, its first sequence at some offsets, or else the one after its last in the log.
    pub async fn frontier_before(&mut self, offsets: Range<Offset>) -> Result<Frontier> {
        let mut frontier = Frontier::clone(&self.log.snapshot().origins);
        let ids = self.ids_of(&offsets.into()).await?;
        frontier.extend(ids.iter().filter_map(|(origin, held)| Some((origin.clone(), held.first()?))));
        Ok(frontier)
    }

    fn dense_segment(&self, offset: Offset, fits: impl Fn(&Segment) -> bool) -> Option<Segment> {
        let snapshot = self.log.snapshot();
        snapshot.segment_at(offset).filter(|segment| segment.is_dense() && fits(segment)).cloned()
    }

    /// The run that holds an offset, or else the next one that is kept.
    async fn run_from(&mut self, offset: Offset) -> Result<Option<Run>> {
        let Some(mut segment) = self.dense_segment(offset, |segment| segment.origins.len() == 1) else {
            return self.read_run_from(offset).await;
        };
        Ok(segment.origins.pop().map(|(origin, held)| Run {
            offsets: segment.start..segment.end,
            origin,
            first: held.start,
            hole_from: segment.start,
            compacted_before: 0,
        }))
    }

    /// The same by the entries, and not by a summary.
    async fn read_run_from(&mut self, offset: Offset) -> Result<Option<Run>> {
        let known = self.runs.range(..=offset).next_back().map(|(_, run)| run);
        if let Some(run) = known.filter(|run| run.offsets.end > offset) {
            return Ok(Some(run.clone()));
        }
        let read = Read { from: offset, bytes_max: READ_BYTES, scope: Scope::Stored };
        let mut runs: Vec<Run> = Vec::new();
        for entry in self.log.read(read, &self.reads).await?.entries {
            let envelope = &entry.envelope;
            let hole_from = runs.last().map_or(offset.min(envelope.offset), |last| last.offsets.end);
            match runs.last_mut() {
                Some(last)
                    if (&last.origin, last.sequences().end, last.offsets.end)
                        == (&envelope.origin, envelope.origin_sequence, envelope.offset) =>
                {
                    last.offsets.end = envelope.end();
                }
                _ => runs.push(Run {
                    offsets: envelope.offset..envelope.end(),
                    origin: envelope.origin.clone(),
                    first: envelope.origin_sequence,
                    hole_from,
                    compacted_before: envelope.compacted_before,
                }),
            }
        }
        self.remember(&runs);
        Ok(runs.into_iter().next())
    }

    fn remember(&mut self, runs: &[Run]) {
        if self.runs.len() + runs.len() > RUNS_MAX {
            self.runs.clear();
        }
        self.runs.extend(runs.iter().map(|run| (run.hole_from, run.clone())));
        if self.landmarks.len() > LANDMARKS_MAX {
            let mut kept = false;
            self.landmarks.retain(|_, _| {
                kept = !kept;
                kept
            });
        }
        let last_of_each: BTreeMap<_, _> = runs.iter().map(|run| (&run.origin, run)).collect();
        let landmark = |run: &Run| ((run.origin.clone(), run.first), run.offsets.start);
        self.landmarks.extend(last_of_each.into_values().map(landmark));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use geminga_ledger::LedgerId;
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::{batch, origin, seeded};
    use crate::{Cache, Index, ReadAhead};

    /// Each entry's origin, the sequences that it skips, its count, and whether it opens a segment.
    type Shape = (usize, u64, usize, bool);

    fn shapes() -> impl Strategy<Value = Vec<Shape>> {
        let hole = prop_oneof![9 => Just(0), 1 => 1..4u64];
        let of = prop_oneof![4 => Just(0), 1 => 1..3usize];
        prop::collection::vec((of, hole, 1..5usize, prop::bool::weighted(0.2)), 1..30)
    }

    /// A log that is all in the cache, and the id at each of its offsets.
    fn build(shapes: &[Shape]) -> (Translator, Vec<(Origin, u64)>) {
        let no_ledgers = Box::new(|_, _| async { None }.boxed());
        let ahead = ReadAhead::new(geminga_runtime::MemoryPool::new(0));
        let mut index = Index::default();
        let log =
            LogReader::new(index.log().clone(), origin("us"), Cache::new(1 << 24).tail(), ahead, no_ledgers);
        let (mut next, mut ids) = ([0; 3], Vec::new());
        for (number, (of, hole, count, opens)) in (0..).zip(shapes.iter().copied()) {
            let (mut entry, offset) = (batch(0, &vec![0; count]), ids.len() as u64);
            if opens || number == 0 {
                index.edit().segments.push_back(Segment::empty(LedgerId(number), offset));
            }
            let envelope = &mut entry.envelope;
            envelope.origin = origin(["us", "eu", "ap"][of]);
            (envelope.offset, envelope.origin_sequence) = (offset, next[of] + hole);
            next[of] = envelope.origin_end();
            ids.extend(
                (envelope.origin_sequence..next[of]).map(|sequence| (envelope.origin.clone(), sequence)),
            );
            index.add(&entry, &origin("us").region);
            log.publish(index.log().clone(), vec![Arc::new(entry)]);
        }
        (Translator::new(Arc::new(log), MemoryPool::new(1 << 24)), ids)
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn translating_agrees_with_a_table_of_every_message(
            shapes in shapes(),
            questions in prop::collection::vec(prop::collection::vec((0..80u64, 0..30u64), 0..4), 1..4),
        ) {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let (mut translator, table) = build(&shapes);
            let end = table.len() as u64;
            for ranges in questions {
                let offsets: OffsetSet = ranges.iter().map(|(at, count)| *at..end.min(at + count)).collect();
                let mut ids = IdSet::default();
                for (origin, sequence) in offsets.iter().map(|offset| &table[offset as usize]) {
                    ids.insert_range(origin, *sequence..sequence + 1);
                }
                prop_assert_eq!(&runtime.block_on(translator.offsets_of(&ids, 0)).unwrap(), &offsets);
                let from = offsets.first().unwrap_or(0);
                let outside = runtime.block_on(translator.first_outside(&ids, from)).unwrap();
                prop_assert_eq!(outside, offsets.first_absent(from));
                prop_assert_eq!(runtime.block_on(translator.ids_of(&offsets)).unwrap(), ids);

                let at = offsets.last().map_or(end, |last| last + 1);
                let frontier = table[..at as usize].iter().map(|(origin, last)| (origin.clone(), last + 1));
                prop_assert_eq!(runtime.block_on(translator.frontier_at(at)).unwrap(), frontier.collect());
            }
        }
    }
}
