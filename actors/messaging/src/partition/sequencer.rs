//! Gives entries their place in a partition, once each.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_entry::{Entry, Envelope};
use geminga_log::{Index, KafkaProducerState, ProducerState, Restricted};
use geminga_protocol::transaction::End;
use geminga_protocol::{ClientName, Error, ErrorCode, Offset, Origin, Region, Result, Timestamp};

/// The most offsets that one entry with no messages takes, and that one write may.
const FILLER_COUNT_MAX: u64 = 1 << 30;
const SPAN_MAX: u64 = 1 << 44;

/// The partition as it will be once every pending entry is committed.
///
/// It is never rolled back: if a write fails, the partition is loaded again from what was committed.
#[derive(Debug)]
pub(super) struct Sequencer {
    region: Region,
    next_offset: Offset,
    append_time: Timestamp,
    time_mark: Timestamp,
    origins: BTreeMap<Origin, u64>,
    /// The producers' states that are ahead of the committed ones.
    producers: BTreeMap<ClientName, ProducerState>,
    kafka_producers: BTreeMap<u64, KafkaProducerState>,
    restricted: Restricted,
}

impl Sequencer {
    pub fn new(committed: &Index, region: Region) -> Self {
        Self {
            region,
            next_offset: committed.log().end(),
            append_time: committed.log().last_append,
            time_mark: Timestamp(0),
            origins: BTreeMap::clone(&committed.log().origins),
            producers: BTreeMap::new(),
            kafka_producers: BTreeMap::new(),
            restricted: Restricted::default(),
        }
    }

    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    /// Whether the next entry has to tell of earlier ones that were not for all regions.
    pub fn has_restricted(&self) -> bool {
        !self.restricted.is_empty()
    }

    /// Times never go back within a ledger, which is what searches rely on. They start afresh in the next, or else
    /// one stamp from a clock that was ahead would be passed on to every later entry.
    pub fn start_ledger(&mut self) {
        self.append_time = Timestamp(0);
        self.time_mark = Timestamp(0);
    }

    /// Where the Kafka batch that an entry repeats has its place, committed or not.
    pub fn original_offset(&self, envelope: &Envelope, committed: &Index) -> Option<Offset> {
        let batch = envelope.kafka_sequence?;
        self.kafka_producer(batch.producer, committed)?.offset_of(batch, envelope.count)
    }

    fn kafka_producer<'a>(&'a self, id: u64, committed: &'a Index) -> Option<&'a KafkaProducerState> {
        self.kafka_producers.get(&id).or_else(|| committed.producers.kafka.get(&id))
    }

    /// Places what is new in a local producer's entry, if anything is.
    pub fn publish(
        &mut self,
        entry: Entry,
        is_first_of_transaction: bool,
        committed: &Index,
        now: Timestamp,
    ) -> Result<Option<Entry>> {
        let envelope = &entry.envelope;
        if let Some(batch) = envelope.kafka_sequence
            && let Some(kafka) = self.kafka_producer(batch.producer, committed)
            && !kafka.admits(batch, envelope.count)?
        {
            return Ok(None);
        }
        let state = self
            .producers
            .get(&envelope.producer)
            .or_else(|| committed.producers.named.get(&envelope.producer));
        let state = state.copied().unwrap_or_default();
        let stored_to = state.sequence.filter(|_| envelope.deduplicated);
        // It repeats nothing of its own transaction, and the one that used its sequence may have aborted.
        if is_first_of_transaction && stored_to >= Some(envelope.first_sequence) {
            return Err(Error::invalid(format!(
                "sequence {} has been used before: a transaction needs new ones, even after an abort",
                envelope.first_sequence
            )));
        }
        if stored_to >= Some(envelope.last_sequence) {
            return Ok(None);
        }
        if let Some(chunk) = envelope.chunk {
            let stored =
                state.chunks.filter(|(message, _)| *message == chunk.message).map_or(0, |(_, count)| count);
            if chunk.index < stored {
                return Ok(None);
            }
            // Without deduplication this is a repeat of a message's end, which subscriptions drop.
            if chunk.index > stored && envelope.deduplicated {
                return Err(Error::invalid(format!(
                    "chunk {} came where chunk {stored} was due",
                    chunk.index
                )));
            }
        }
        let rest = match stored_to.filter(|stored| *stored >= envelope.first_sequence) {
            Some(stored) => entry.after_sequence(stored)?,
            None => Some(entry),
        };
        Ok(rest.map(|mut entry| {
            entry.envelope.origin_sequence = self.next_of(&entry.envelope.origin);
            self.restricted.stamp(&mut entry.envelope);
            self.place(&mut entry.envelope, now);
            self.producers.insert(entry.envelope.producer.clone(), state.after(&entry.envelope));
            if let Some(batch) = entry.envelope.kafka_sequence {
                let stored = || committed.producers.kafka.get(&batch.producer).cloned().unwrap_or_default();
                self.kafka_producers.entry(batch.producer).or_insert_with(stored).add(batch, &entry.envelope);
            }
            entry
        }))
    }

    /// Places a transaction's marker. Its time is the ledger's latest, so no search by time lands on it.
    pub fn mark(&mut self, end: End, origin: Origin, now: Timestamp) -> Entry {
        let mut marker = Entry::marker(end, origin, self.time_mark);
        marker.envelope.origin_sequence = self.next_of(&marker.envelope.origin);
        self.restricted.stamp(&mut marker.envelope);
        self.place(&mut marker.envelope, now);
        marker
    }

    /// Places another region's entry, unless it is here already. The sender vouches that nothing between
    /// sequence `follows` and the entry is meant for this region.
    pub fn replicate(&mut self, mut entry: Entry, follows: u64, now: Timestamp) -> Result<Option<Entry>> {
        let (next, envelope) = (self.next_of(&entry.envelope.origin), &mut entry.envelope);
        if envelope.origin_end() <= next {
            return Ok(None);
        }
        if follows > next || envelope.origin_sequence < next {
            let (origin, sequence) = (&envelope.origin, envelope.origin_sequence);
            let message =
                format!("{origin} continues at sequence {next} here, so {sequence} does not follow");
            return Err(Error::new(ErrorCode::DETACHED, message));
        }
        envelope.returned = envelope.origin.region == self.region;
        envelope.origin_time = Some(envelope.write_time());
        // This region may have got some of those before the sender compacted them away.
        envelope.compacted_before = envelope.compacted_before.min(envelope.origin_sequence - next);
        self.place(envelope, now);
        Ok(Some(entry))
    }

    /// Places a home's entries, which are all that it has at some offsets. They keep their offsets and ids.
    pub fn copy(&mut self, offsets: Range<Offset>, entries: Vec<Entry>, own: &Origin) -> Result<Vec<Entry>> {
        if offsets.start != self.next_offset {
            let message = format!("the standby is at offset {}, not {}", self.next_offset, offsets.start);
            return Err(Error::new(ErrorCode::DETACHED, message));
        }
        self.check_order(&entries, offsets.end)?;
        let gaps = geminga_log::origins::of_gaps(own);
        let mut placed = Vec::with_capacity(entries.len());
        for mut entry in entries {
            // What compaction has removed before it becomes an entry, since a ledger that is appended to has no gaps.
            let envelope = &mut entry.envelope;
            let (origin, time) = (&envelope.origin, envelope.append_time);
            let unseen = envelope.origin_sequence.saturating_sub(self.next_of(origin));
            let of_its_origin = unseen.min(envelope.offset - self.next_offset);
            self.fill_to(envelope.offset - of_its_origin, &gaps, self.next_of(&gaps), time, &mut placed);
            self.fill_to(
                envelope.offset,
                origin,
                envelope.origin_sequence - of_its_origin,
                time,
                &mut placed,
            );
            envelope.compacted_before = 0;
            self.place(envelope, envelope.append_time);
            placed.push(entry);
        }
        self.fill_to(offsets.end, &gaps, self.next_of(&gaps), self.append_time, &mut placed);
        Ok(placed)
    }

    /// Places an outside log's entries at their own offsets, under an origin of this region.
    pub fn import(
        &mut self,
        mut entries: Vec<Entry>,
        end: Offset,
        own: &Origin,
        now: Timestamp,
    ) -> Result<Vec<Entry>> {
        entries.retain(|entry| entry.envelope.end() > self.next_offset);
        let end = entries.last().map_or(self.next_offset, |last| last.envelope.end()).max(end);
        self.check_order(&entries, end)?;
        let mut placed = Vec::with_capacity(entries.len());
        for mut entry in entries {
            let envelope = &mut entry.envelope;
            self.fill_to(envelope.offset, own, self.next_of(own), envelope.append_time, &mut placed);
            envelope.origin = own.clone();
            envelope.origin_sequence = self.next_of(own);
            envelope.deduplicated = false;
            envelope.kafka_sequence = None;
            envelope.transaction = None;
            self.place(envelope, envelope.append_time);
            placed.push(entry);
        }
        let latest = if self.append_time == Timestamp(0) { now } else { self.append_time };
        self.fill_to(end, own, self.next_of(own), latest, &mut placed);
        Ok(placed)
    }

    /// Fails unless entries that name their offsets lie in order between the next offset and `end`.
    fn check_order(&self, entries: &[Entry], end: Offset) -> Result<()> {
        let ends = [self.next_offset].into_iter().chain(entries.iter().map(|entry| entry.envelope.end()));
        let starts = entries.iter().map(|entry| entry.envelope.offset).chain([end]);
        if let Some((end, start)) = ends.zip(starts).find(|(end, start)| start < end) {
            return Err(Error::invalid(format!("offset {start} cannot follow offset {}", end - 1)));
        }
        if end - self.next_offset > SPAN_MAX {
            return Err(Error::invalid(format!("offset {end} is over {SPAN_MAX} past the end of the log")));
        }
        Ok(())
    }

    /// Places entries with no messages up to an offset, whose ids begin at a sequence.
    fn fill_to(
        &mut self,
        end: Offset,
        origin: &Origin,
        mut sequence: u64,
        time: Timestamp,
        placed: &mut Vec<Entry>,
    ) {
        while self.next_offset < end {
            let count = (end - self.next_offset).min(FILLER_COUNT_MAX);
            // As for a marker, no search by time lands on it.
            let mut filler = Entry::filler(count as u32, origin.clone(), self.time_mark);
            filler.envelope.origin_sequence = sequence;
            self.place(&mut filler.envelope, time);
            sequence += count;
            placed.push(filler);
        }
    }

    /// Notes that an entry is committed, and so in the committed index.
    pub fn committed(&mut self, envelope: &Envelope, committed: &Index) {
        if self.producers.get(&envelope.producer) == committed.producers.named.get(&envelope.producer) {
            self.producers.remove(&envelope.producer);
        }
        if let Some(batch) = envelope.kafka_sequence
            && self.kafka_producers.get(&batch.producer).is_some_and(|kafka| kafka.ends_at(envelope.offset))
        {
            self.kafka_producers.remove(&batch.producer);
        }
    }

    fn next_of(&self, origin: &Origin) -> u64 {
        self.origins.get(origin).copied().unwrap_or(0)
    }

    fn place(&mut self, envelope: &mut Envelope, now: Timestamp) {
        self.append_time = self.append_time.max(now);
        self.time_mark = self.time_mark.max(envelope.max_time);
        (envelope.offset, envelope.append_time, envelope.time_mark) =
            (self.next_offset, self.append_time, self.time_mark);
        self.next_offset = envelope.end();
        self.origins.insert(envelope.origin.clone(), envelope.origin_end());
    }
}

#[cfg(test)]
mod tests {
    use geminga_log::fixtures::{batch, origin};
    use geminga_log::origins::is_of_gaps;

    use super::*;

    /// A comparison takes an id that the home has not for a message that the standby has written itself.
    #[test]
    fn a_standby_fills_what_compaction_removed_with_no_id_that_its_home_lacks() {
        let mut kept = batch(0, &[1]);
        (kept.envelope.offset, kept.envelope.origin_sequence) = (7, 2);
        let mut sequencer = Sequencer::new(&Index::default(), origin("eu").region);
        let placed = sequencer.copy(0..10, vec![kept], &origin("eu")).unwrap();
        let describe = |Entry { envelope: it, .. }: &Entry| {
            (it.offset..it.end(), (!is_of_gaps(&it.origin)).then(|| it.origin_sequence..it.origin_end()))
        };
        assert_eq!(
            Vec::from_iter(placed.iter().map(describe)),
            [(0..5, None), (5..7, Some(0..2)), (7..8, Some(2..3)), (8..10, None)]
        );
    }
}
