//! What a partition's committed entries amount to: its chain of segments, and its marks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use geminga_entry::{Entry, Envelope};
use geminga_ledger::LedgerId;
use geminga_protocol::{ClientName, Offset, Origin, Region, Timestamp};
use geminga_runtime::Time;

use super::spans::ChunkSpans;
use super::{Delays, Window};
use crate::ids::{Frontier, IdSet};
use crate::offsets::OffsetSet;

/// A producer name's sequences are deduplicated for this long after its last message.
const PRODUCER_MEMORY: Duration = Duration::from_secs(7 * 86_400);
/// The most producer names remembered. Beyond it, the longest silent are forgotten.
const PRODUCERS_MAX: usize = 100_000;
/// The same two for Kafka's producer ids, which last only as long as a process.
const WINDOW_MEMORY: Duration = Duration::from_secs(86_400);
const WINDOWS_MAX: usize = 20_000;
/// How many origins' deletions are remembered beyond the origins that the log has a mark for. Those others have not
/// arrived yet, or have been forgotten.
const UNMARKED_DELETIONS_MAX: usize = 64;
/// How many runs of one origin's deleted ids are remembered. A region that has not heard of the older ones keeps them.
const DELETED_RUNS_MAX: usize = 4096;

/// One ledger of a partition, in summary.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Segment {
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
    /// The span of sequences that it holds of each origin.
    pub origins: Vec<(Origin, Range<u64>)>,
    /// Whether the metadata store has this summary, which is then final.
    pub sealed: bool,
}

impl Segment {
    pub fn empty(ledger: LedgerId, start: Offset) -> Self {
        let (first_append, last_append, max_time, origins) = Default::default();
        let (end, sealed) = (start, false);
        Self {
            ledger,
            start,
            end,
            entries: 0,
            bytes: 0,
            first_append,
            last_append,
            min_time: Timestamp(0),
            max_time,
            lateness_ms: 0,
            origins,
            sealed,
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
        match self.origins.iter_mut().find(|(origin, _)| *origin == envelope.origin) {
            Some((_, sequences)) => sequences.end = envelope.origin_end(),
            None => {
                self.origins.push((envelope.origin.clone(), envelope.origin_sequence..envelope.origin_end()))
            }
        }
    }

    /// Whether it holds every sequence of its spans. Those that were not meant for this region take no offsets.
    pub fn is_dense(&self) -> bool {
        let spanned: u64 = self.origins.iter().map(|(_, held)| held.end - held.start).sum();
        self.entries > 0 && spanned == self.end - self.start
    }

    /// Whether `ids` has every sequence of its spans.
    pub fn is_within(&self, ids: &IdSet) -> bool {
        self.origins.iter().all(|(origin, held)| ids.first_absent(origin, held.start) >= held.end)
    }

    /// The bytes from an offset on, taking its messages to be of one size.
    fn bytes_from(&self, offset: Offset) -> u64 {
        let messages = self.end - offset.clamp(self.start, self.end);
        (u128::from(self.bytes) * u128::from(messages) / u128::from(self.end - self.start).max(1)) as u64
    }
}

/// How far a producer name has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProducerMark {
    /// The sequence of its last whole message.
    pub sequence: Option<u64>,
    /// The chunked message that it is in the middle of, and how many chunks of it are stored.
    pub chunks: Option<(u64, u32)>,
    pub seen: Timestamp,
}

impl ProducerMark {
    /// The mark once `envelope` is stored.
    pub fn after(self, envelope: &Envelope) -> Self {
        let seen = envelope.append_time;
        match envelope.chunk.filter(|chunk| !chunk.is_last()) {
            Some(chunk) => Self { chunks: Some((chunk.message, chunk.index + 1)), seen, ..self },
            None if !envelope.deduplicated => Self { chunks: None, seen, ..self },
            None => Self { sequence: Some(envelope.last_sequence), chunks: None, seen },
        }
    }
}

/// The part of the index that is not per segment.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Marks {
    /// The oldest offset that is kept.
    pub start: Offset,
    /// What is below this goes from the compacted view too.
    pub deleted_to: Offset,
    /// The ids that are deleted in every region, whether or not their messages have come here.
    pub deleted: IdSet,
    /// The offset after the last committed message.
    pub end: Offset,
    pub last_append: Timestamp,
    /// For each origin, the sequence after the last one stored.
    pub origins: BTreeMap<Origin, u64>,
    /// For this region's producers.
    pub producers: BTreeMap<ClientName, ProducerMark>,
    /// For this region's idempotent Kafka producers, by id.
    pub windows: BTreeMap<u64, Window>,
    /// Delayed messages that no subscription needs to read yet.
    pub delays: Delays,
    /// Chunks and delayed messages, which are delivered out of the order of offsets.
    pub out_of_order: OffsetSet,
    pub chunk_spans: ChunkSpans,
}

impl Marks {
    fn delete_to(&mut self, offset: Offset) {
        self.deleted_to = self.deleted_to.max(offset.min(self.end));
        self.start = self.start.max(self.deleted_to);
    }

    /// A message that comes back after a restore leaves its producer's mark alone. The producer may have been told
    /// the restored mark, and used the same sequences for other messages.
    pub fn add(&mut self, envelope: &Envelope, region: &Region) {
        let is_from_a_producer = envelope.is_from_a_producer(region);
        self.end = envelope.end();
        self.last_append = envelope.append_time;
        self.origins.insert(envelope.origin.clone(), envelope.origin_end());
        if self.deleted_to >= envelope.offset {
            let deleted = self.deleted.first_absent(&envelope.origin, envelope.origin_sequence)
                - envelope.origin_sequence;
            self.delete_to(envelope.offset + deleted.min(envelope.count.into()));
        }
        if is_from_a_producer {
            let mark = self.producers.entry(envelope.producer.clone()).or_default();
            *mark = mark.after(envelope);
        }
        match envelope.numbering {
            Some(batch) if is_from_a_producer => {
                self.windows.entry(batch.producer).or_default().add(batch, envelope);
            }
            // It has gone on in another region, so it will be at some other sequence if it comes back.
            Some(batch)
                if self.windows.get(&batch.producer).is_some_and(|window| window.is_behind(batch)) =>
            {
                self.windows.remove(&batch.producer);
            }
            _ => {}
        }
        if envelope.chunk.is_some() || envelope.deliver_at.is_some() {
            self.out_of_order.insert_range(envelope.offset..envelope.end());
        }
        envelope.chunk.inspect(|chunk| self.chunk_spans.add(*chunk, envelope.offset));
        // A subscription has to see a message's chunks in order, so it keeps delayed ones itself.
        if let Some(due) =
            envelope.deliver_at.filter(|due| *due > envelope.append_time && envelope.chunk.is_none())
        {
            self.delays.insert(
                &(envelope.offset..envelope.end()).into(),
                Delays::page_for(due, envelope.append_time),
            );
        }
    }
}

/// The index at one moment, less the segments that the metadata store describes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Checkpoint {
    pub marks: Marks,
    pub unsealed: Vec<Segment>,
}

/// A fold over committed entries. Only the partition's actor changes it.
#[derive(Debug, Default)]
pub(crate) struct Index {
    pub marks: Marks,
    /// Oldest first. Each starts where the one before ends, unless what lay between was lost.
    pub segments: VecDeque<Segment>,
    /// The compacted view, which stands for the offsets below its `end`.
    pub compacted: Option<Segment>,
}

impl Index {
    /// Takes in the next committed entry, which belongs to the last segment.
    pub fn add(&mut self, entry: &Entry, region: &Region) {
        if let Some(segment) = self.segments.back_mut() {
            segment.add(entry);
        }
        self.marks.add(&entry.envelope, region);
    }

    /// Deletes what is below an offset, and the first ledgers as far as `ids` and earlier deletions cover them whole.
    /// It says whether any of the ids is new.
    pub fn delete(&mut self, below: Offset, ids: &IdSet) -> bool {
        let mut deleted = self.marks.deleted.clone();
        deleted |= ids;
        deleted.keep_latest_runs(DELETED_RUNS_MAX);
        deleted.shrink();
        let has_new_ids = deleted != self.marks.deleted;
        self.marks.deleted = deleted;
        self.marks.delete_to(below);
        if self.is_view_deleted_below_start() {
            let start = self.marks.start;
            let is_gone = |segment: &&Segment| segment.end <= start || segment.is_within(&self.marks.deleted);
            let gone_to = self.segments.iter().take_while(is_gone).last().map_or(0, |segment| segment.end);
            self.marks.delete_to(gone_to.max(start));
        }
        has_new_ids
    }

    /// Whether all that only the compacted view still has is deleted. Until it is, no deletion of the log's messages
    /// may be turned into an offset, since that would take the view's with it.
    pub fn is_view_deleted_below_start(&self) -> bool {
        let Marks { start, deleted, .. } = &self.marks;
        let mut begun = self.segments.iter().take_while(|segment| segment.start < *start);
        self.earliest() == *start
            || (self.gone().iter().all(|(origin, end)| deleted.first_absent(origin, 0) >= *end)
                && begun.all(|segment| segment.is_within(deleted)))
    }

    /// Whether the first message of the log may be a deleted one.
    pub fn may_begin_deleted(&self) -> bool {
        let Marks { start, deleted, .. } = &self.marks;
        let is_touched = |(origin, held): &(Origin, Range<u64>)| {
            deleted.of(origin).is_some_and(|sequences| sequences.count_in(held.clone()) > 0)
        };
        self.segment_at(*start).is_some_and(|first| first.origins.iter().any(is_touched))
            && self.is_view_deleted_below_start()
    }

    /// Tidies the marks and copies them. No subscription needs the offsets below `lowest_floor`.
    pub fn checkpoint(&mut self, lowest_floor: Offset, time: &Time) -> Checkpoint {
        let marks = &mut self.marks;
        forget_silent(&mut marks.producers, |mark| time.age(mark.seen), PRODUCER_MEMORY, PRODUCERS_MAX);
        forget_silent(&mut marks.windows, |window| time.age(window.seen), WINDOW_MEMORY, WINDOWS_MAX);
        if marks.deleted.iter().count() > marks.origins.len() + UNMARKED_DELETIONS_MAX {
            marks.deleted = marks.deleted.of_origins(marks.origins.keys());
        }
        marks.delays.trim(marks.start);
        marks.delays.shrink();
        marks.chunk_spans.trim(marks.start);
        marks.out_of_order.remove_range(0..lowest_floor);
        marks.out_of_order.shrink();
        let unsealed = self.segments.iter().filter(|segment| !segment.sealed).cloned().collect();
        Checkpoint { marks: marks.clone(), unsealed }
    }

    /// Where a reader of everything starts: the compacted view outlives the log that it came from.
    pub fn earliest(&self) -> Offset {
        if self.compacted.is_some() { self.deleted_to() } else { self.marks.start }
    }

    /// The offset below which no reader gets anything, not even from the compacted view.
    pub fn deleted_to(&self) -> Offset {
        self.marks.deleted_to.min(self.marks.start)
    }

    /// For each origin, the first sequence that is in a ledger or still to come.
    pub fn kept_from(&self) -> Frontier {
        let mut kept = self.marks.origins.clone();
        let spans = self.segments.iter().rev().flat_map(|segment| &segment.origins);
        kept.extend(spans.map(|(origin, held)| (origin.clone(), held.start)));
        kept
    }

    /// The origins of the ledgers that reach past an offset.
    pub fn origins_past(&self, offset: Offset) -> BTreeSet<Origin> {
        let later =
            self.segments.iter().rev().take_while(|segment| segment.end > offset || segment.entries == 0);
        later.flat_map(|segment| &segment.origins).map(|(origin, _)| origin.clone()).collect()
    }

    /// What was in the ledgers that have been removed.
    pub fn gone(&self) -> Frontier {
        let is_whole = self.segments.front().map_or(self.marks.end, |oldest| oldest.start) == 0;
        if is_whole { Frontier::new() } else { self.kept_from() }
    }

    /// Whether some offset that is kept lies in no segment.
    pub fn has_holes(&self) -> bool {
        let ends = [self.marks.start].into_iter().chain(self.segments.iter().map(|segment| segment.end));
        let starts = self.segments.iter().map(|segment| segment.start).chain([self.marks.end]);
        ends.zip(starts).any(|(end, start)| end < start)
    }

    /// The segment that holds an offset, or else the next.
    pub fn segment_at(&self, offset: Offset) -> Option<&Segment> {
        self.segments.get(self.segments.partition_point(|segment| segment.end <= offset))
    }

    /// About how many bytes there are from an offset on.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let later =
            self.segments.iter().rev().take_while(|segment| segment.end > offset || segment.entries == 0);
        later.map(|segment| segment.bytes_from(offset)).sum()
    }

    /// The lowest offset from which there are about `bytes` at most.
    pub fn offset_leaving(&self, mut bytes: u64) -> Offset {
        for segment in self.segments.iter().rev() {
            if segment.bytes > bytes {
                let messages =
                    u128::from(segment.end - segment.start) * u128::from(bytes) / u128::from(segment.bytes);
                return segment.end - messages as u64;
            }
            bytes -= segment.bytes;
        }
        0
    }
}

/// Forgets the producers that have been silent for `memory`, and the longest silent beyond `count_max`.
fn forget_silent<K: Ord, V>(
    producers: &mut BTreeMap<K, V>,
    silence: impl Fn(&V) -> Duration,
    memory: Duration,
    count_max: usize,
) {
    producers.retain(|_, producer| silence(producer) < memory);
    if producers.len() > count_max {
        let mut silences: Vec<_> = producers.values().map(&silence).collect();
        let longest_kept = *silences.select_nth_unstable(count_max - 1).1;
        producers.retain(|_, producer| silence(producer) <= longest_kept);
    }
}
