//! Finds offsets, times and ids in the log.
//!
//! There is no index per entry. Offsets, append times and time marks all rise through a ledger, so a
//! segment's summary and a few single-entry reads find any of them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_entry::{Entry, Envelope};
use geminga_ledger::EntryId;
use geminga_protocol::messaging::Position;
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result, Timestamp};

use crate::scope::Sieve;
use crate::{LogReader, READ_BYTES_MAX, Read, Scope, Segment, Snapshot, View};

const SCAN_BYTES: usize = 256 << 10;

impl LogReader {
    /// Where a cursor starts for a position: at the first chunk of any message that began before it.
    pub async fn locate(&self, position: &Position) -> Result<Offset> {
        let offset = self.offset_at(position).await?;
        match position {
            Position::Offset(_) | Position::Id(_) => self.first_chunk(offset).await,
            _ => Ok(offset),
        }
    }

    /// The offset of the first message at or after a position.
    pub async fn offset_at(&self, position: &Position) -> Result<Offset> {
        Ok(match position {
            Position::Earliest => self.snapshot().earliest(),
            Position::Time(time) => {
                let end = self.range().end;
                self.published_from(*time).await?.unwrap_or(end).max(self.range().start)
            }
            Position::Until(time) => self.published_until(*time).await?,
            Position::Offset(offset) => (*offset).clamp(self.snapshot().earliest(), self.stored().end),
            Position::Id(id) => {
                let offset = self.offset_of(&id.origin, id.sequence).await?;
                offset.filter(|offset| *offset >= self.range().start).ok_or_else(|| {
                    let message = format!("message {id} has expired, or has not reached this region");
                    Error::new(ErrorCode::NOT_FOUND, message)
                })?
            }
            _ => self.range().end,
        })
    }

    /// The entry that holds an offset, if it is kept, with its superseded messages.
    pub async fn entry_at(&self, offset: Offset) -> Result<Option<Arc<Entry>>> {
        let (mut entries, _) =
            self.read_entries(Read { from: offset, bytes_max: 1, scope: Scope::Stored }).await?;
        Ok(entries.pop().filter(|entry| entry.envelope.offset <= offset))
    }

    /// The last entry that a reader gets.
    pub async fn last_entry(&self, scope: Scope) -> Result<Option<Arc<Entry>>> {
        let mut end = self.range().end;
        loop {
            let log = self.snapshot();
            let sieve = Sieve::new(&log, scope);
            let start = log.readable(scope).start;
            let Some(last) = (start..end)
                .rfind(|offset| !sieve.hides(*offset) && !log.transactions.aborted().contains(*offset))
            else {
                return Ok(None);
            };
            let Some(entry) = self.entry_up_to(last, &log).await? else { return Ok(None) };
            // A rewrite has taken the marks away that the entry may need.
            if !Arc::ptr_eq(&log.compacted, &self.snapshot().compacted) {
                continue;
            }
            end = entry.envelope.offset;
            if let Some(shown) = sieve.sift(entry)? {
                return Ok(Some(shown).filter(|shown| !shown.envelope.offsets_from(start).is_empty()));
            }
        }
    }

    /// The entry that holds an offset or, if compaction has removed that, the one before it.
    async fn entry_up_to(&self, offset: Offset, log: &Snapshot) -> Result<Option<Arc<Entry>>> {
        if let Some(entry) = self.entry_at(offset).await? {
            return Ok(Some(entry));
        }
        for segment in log.segments.iter().rev().filter(|segment| segment.start <= offset) {
            if let Some(before) = self.entry_ending_after(segment, offset).await?.checked_sub(1) {
                let found = self.entry(segment, before).await?;
                return Ok(found.map(|(_, entry)| entry).filter(|entry| entry.envelope.offset <= offset));
            }
        }
        Ok(None)
    }

    /// An offset at or before the first chunk of every message that was written at or after a time.
    pub async fn written_from(&self, time: Timestamp) -> Result<Offset> {
        let log = self.snapshot();
        let reaches =
            |stored: Timestamp, segment: &Segment| stored + Duration::from_millis(segment.lead_ms) >= time;
        let Some(first) = log.segments.iter().find(|segment| reaches(segment.last_append, segment)) else {
            return self.first_chunk(log.end()).await;
        };
        let found = self.bisect_segment(first, |envelope| reaches(envelope.append_time, first)).await?;
        self.first_chunk(found.map_or(first.end, |entry| entry.envelope.offset)).await
    }

    /// The offset of the first entry stored at or after a time.
    pub async fn appended_from(&self, time: Timestamp) -> Result<Offset> {
        let end = self.range().end;
        let found =
            self.bisect(|segment| segment.last_append >= time, |envelope| envelope.append_time >= time);
        Ok(found.await?.map_or(end, |entry| entry.envelope.offset))
    }

    async fn published_from(&self, time: Timestamp) -> Result<Option<Offset>> {
        let found = self.bisect(|segment| segment.max_time >= time, |envelope| envelope.time_mark >= time);
        let Some(entry) = found.await? else { return Ok(None) };
        // A batch that does not open is delivered whole, and its reader reports it.
        let first = entry.first_published(time, 0).ok().flatten();
        Ok(Some(first.map_or(entry.envelope.offset, |(offset, _)| offset)))
    }

    /// An offset from which on nothing in the log was published before `time`.
    async fn published_until(&self, time: Timestamp) -> Result<Offset> {
        let is_early = |segment: &&Segment| segment.entries > 0 && segment.min_time < time;
        let start = self.range().start;
        let Some(last) = self.snapshot().segments.iter().rfind(is_early).cloned() else { return Ok(start) };
        let is_past = |envelope: &Envelope| envelope.time_mark.0.saturating_sub(last.lateness_ms) >= time.0;
        let found = self.bisect(|segment| segment.ledger == last.ledger, is_past).await?;
        Ok(found.map_or(last.end, |entry| entry.envelope.offset.min(last.end)).max(start))
    }

    /// The offset and publish time of the first whole message at `offsets` that was published at or after `time`.
    ///
    /// Bisection nearly always lands on it. It reads on if what it lands on was deleted, or is a chunk.
    pub async fn first_published(
        &self,
        time: Timestamp,
        Range { start, end }: Range<Offset>,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let range = self.range();
        let scope = if start < range.start { Scope::Table(View::WHOLE) } else { Scope::Log };
        let from = self.published_from(time).await?.unwrap_or(end).max(start);
        let mut read = Read { from, bytes_max: 1, scope };
        while read.from < end {
            if read.from >= range.end {
                read.scope = Scope::Uncommitted;
            }
            let (entries, next) = self.read_entries(read).await?;
            for entry in
                entries.iter().filter(|entry| entry.envelope.chunk.is_none_or(|chunk| chunk.is_last()))
            {
                let unopened = (entry.envelope.offset.max(read.from), entry.envelope.max_time);
                if let Some(found) = entry.first_published(time, read.from).unwrap_or(Some(unopened)) {
                    return Ok(Some(found));
                }
            }
            (read.from, read.bytes_max) = (next, SCAN_BYTES);
        }
        Ok(None)
    }

    /// The offset of an origin's message. For one that compaction has removed, it is the earliest that it can have had.
    pub async fn offset_of(&self, origin: &Origin, sequence: u64) -> Result<Option<Offset>> {
        let span = self.snapshot().segments.iter().find_map(|segment| {
            let (_, held) =
                segment.origins.iter().find(|(of, held)| of == origin && held.contains(&sequence))?;
            let dense = segment.origins.len() == 1 && segment.is_dense();
            Some(segment.start + if dense { sequence - held.start } else { 0 }..segment.end)
        });
        let Some(mut span) = span else { return Ok(None) };
        let mut after_earlier = span.start;
        while !span.is_empty() {
            let read = Read { from: span.start, bytes_max: READ_BYTES_MAX, scope: Scope::Stored };
            let (entries, next) = self.read_entries(read).await?;
            for Entry { envelope, .. } in
                entries.iter().map(Arc::as_ref).filter(|it| it.envelope.origin == *origin)
            {
                if envelope.origin_end() <= sequence {
                    after_earlier = envelope.end();
                } else if let Some(index) = sequence.checked_sub(envelope.origin_sequence) {
                    return Ok(Some(envelope.offset + index));
                } else {
                    return Ok((envelope.origin_start() <= sequence).then_some(after_earlier));
                }
            }
            span.start = next;
        }
        Ok(None)
    }

    /// Gives `take` the earlier chunks of the message that `last` ends, in order, with whatever repeats of them the log
    /// has. `take` says whether it has them all. If it does not, it may be given them again from further back.
    ///
    /// It holds one read at a time and takes no credit, so the caller must have that.
    pub async fn read_chunks_before(
        &self,
        last: &Envelope,
        scope: Scope,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> Result<()> {
        let Some(chunk) = last.chunk.filter(|chunk| chunk.index > 0) else { return Ok(()) };
        let is_earlier_chunk = |envelope: &Envelope| {
            envelope.offset < last.offset
                && envelope.chunk.is_some_and(|other| other.message == chunk.message)
        };
        let first = self.locate(&Position::Offset(last.offset)).await?;
        let log = self.snapshot();
        let mut starts = vec![first];
        // Version 0.1 forgot where a message of its view began that has other entries between its chunks.
        if matches!(scope, Scope::Table(_)) && first <= log.start() {
            starts.push(log.earliest());
        }
        for mut from in starts {
            let mut has_all = false;
            while from < last.offset {
                let (entries, next) =
                    self.read_entries(Read { from, bytes_max: READ_BYTES_MAX, scope }).await?;
                for entry in entries.iter().filter(|entry| is_earlier_chunk(&entry.envelope)) {
                    has_all = take(entry);
                }
                from = next;
            }
            if has_all {
                break;
            }
        }
        Ok(())
    }

    /// The first chunk of the earliest message that has chunks on both sides of an offset, or else that offset.
    pub async fn first_chunk(&self, offset: Offset) -> Result<Offset> {
        let chunk = self.entry_at(offset).await?.and_then(|entry| entry.envelope.chunk);
        let in_one_run = offset.saturating_sub(chunk.map_or(0, |chunk| chunk.index.into()));
        let snapshot = self.snapshot();
        let interleaved = snapshot.chunk_spans.first_across(offset).unwrap_or(offset);
        Ok(in_one_run.min(interleaved).max(snapshot.earliest()).min(offset))
    }

    /// In the first segment that `holds` accepts, the first entry for which `reached` has become true.
    async fn bisect(
        &self,
        holds: impl Fn(&Segment) -> bool,
        reached: impl Fn(&Envelope) -> bool,
    ) -> Result<Option<Arc<Entry>>> {
        let wanted = |segment: &&Segment| segment.entries > 0 && holds(segment);
        let mut from = 0;
        loop {
            let next = self.snapshot().segments.iter().filter(wanted).find(|it| it.end > from).cloned();
            let Some(segment) = next else { return Ok(None) };
            // The summary also covers entries that are lost, so the one that it promises may be among those.
            match self.bisect_segment(&segment, &reached).await {
                Ok(None) => from = segment.end,
                // Retention or compaction removed the ledger during the search.
                Err(_) if !self.holds(segment.ledger) => {}
                found => return found,
            }
        }
    }

    async fn bisect_segment(
        &self,
        segment: &Segment,
        reached: impl Fn(&Envelope) -> bool,
    ) -> Result<Option<Arc<Entry>>> {
        let (mut low, mut high, mut found) = (0, segment.entries, None);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.entry(segment, middle).await? {
                Some((id, entry)) if !reached(&entry.envelope) => low = id + 1,
                Some((_, entry)) => (high, found) = (middle, Some(entry)),
                None => high = middle,
            }
        }
        Ok(found)
    }

    /// The first entry of a segment that ends after `offset`, or the number of entries if none does.
    pub(crate) async fn entry_ending_after(&self, segment: &Segment, offset: Offset) -> Result<EntryId> {
        // Entries before `low` end at or before `offset`, and those from `high` on start after it.
        let (mut low, mut high) = ((0, segment.start), (segment.entries, segment.end));
        for (_, at, entry) in self.hints.lock().iter().filter(|(ledger, ..)| *ledger == segment.ledger) {
            if *at <= offset {
                low = low.max((*entry, *at));
            } else {
                high = high.min((*entry, *at));
            }
        }
        // Interpolation is exact for entries of one size. Every other step bisects, to bound the rest.
        let mut interpolate = true;
        while low.1 < offset && low.0 < high.0 {
            let entries = high.0 - low.0;
            let guess = u128::from(offset - low.1) * u128::from(entries) / u128::from(high.1 - low.1).max(1);
            let probe = low.0 + if interpolate { (guess as u64).min(entries - 1) } else { entries / 2 };
            match self.entry(segment, probe).await? {
                Some((id, entry)) if entry.envelope.end() <= offset => low = (id + 1, entry.envelope.end()),
                Some((id, entry)) if entry.envelope.offset <= offset => return Ok(id),
                Some((_, entry)) => high = (probe, entry.envelope.offset),
                None => high.0 = probe,
            }
            interpolate = !interpolate;
        }
        Ok(low.0.min(segment.entries))
    }

    /// An entry with its id or, if that one is lost, the next of its segment that is not.
    async fn entry(&self, segment: &Segment, id: EntryId) -> Result<Option<(EntryId, Arc<Entry>)>> {
        let (id, mut entries) = self.entries(segment, id, 1).await?;
        Ok(entries.pop().map(|entry| (id, entry)))
    }
}
