//! The rules of shipping one partition to one region: what goes next, what is settled, and what is a gap.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use geminga_broker::{Extent, Frontier};
use geminga_entry::{Entry, Envelope};
use geminga_protocol::{Offset, Origin, Region};

use super::note::{Holdings, Note};

/// The most bytes that are sent and not confirmed: 1.7 GB a second over a round trip of 150 ms. They are in
/// the network and not in memory, since a resend reads the log again.
const WINDOW_BYTES: u64 = 256 << 20;
const WINDOW_CALLS: usize = 4096;

/// Messages that the other region lacks and that are not here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub origin: Origin,
    pub sequences: Range<u64>,
}

/// Why the shipper cannot pass the offset that it is at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    /// There is something to send, and no channel.
    Offline,
    /// This has to be recorded first.
    Gap(Gap),
    /// See [`Note::diverged`].
    Diverged,
}

/// The other region's copy, as it was when it was opened.
pub(crate) struct Remote {
    pub holdings: Holdings,
    /// The origin that it writes under.
    pub origin: Origin,
    /// This region's marks from before it asked. Of the other region's own messages it can have had no more than
    /// that region answers, unless that region has lost some.
    pub held_before: Frontier,
    /// The origins that both regions could forget.
    pub forgettable: BTreeSet<Origin>,
}

/// One call: each entry with the sequence that it follows.
#[derive(Debug)]
pub(super) struct Shipment {
    pub number: u64,
    pub entries: Vec<(u64, Arc<Entry>)>,
    pub bytes: u64,
}

/// A call that is not confirmed, and what will be settled when it is.
struct Flight {
    number: u64,
    bytes: u64,
    until: Offset,
    settles: BTreeMap<Origin, u64>,
    /// The other region's marks once it has this call.
    marks: BTreeMap<Origin, u64>,
}

pub(super) struct Shipper {
    to: Region,
    note: Note,
    /// Every message of a shipped origin below this offset is settled.
    progress: Offset,
    /// The first offset that has not been looked at.
    next: Offset,
    /// [`Note::settled`] as it will be when every flight is confirmed.
    passed: BTreeMap<Origin, u64>,
    /// While there is a channel, the other region's marks as they will be then.
    marks: Option<BTreeMap<Origin, u64>>,
    /// The origins of which an entry has been seen, with nothing removed from the log since. A hole after such
    /// an entry is of messages that never came to this region, so it is no gap unless the next entry says so.
    unbroken: BTreeSet<Origin>,
    flights: VecDeque<Flight>,
    bytes_in_flight: u64,
    shipments: u64,
    /// The block, and where the log started when it was found.
    block: Option<(Block, Offset)>,
}

impl Shipper {
    pub fn new(to: Region, progress: Offset, note: Note) -> Self {
        Self {
            to,
            progress,
            next: progress,
            passed: note.settled.clone(),
            note,
            marks: None,
            unbroken: BTreeSet::new(),
            flights: VecDeque::new(),
            bytes_in_flight: 0,
            shipments: 0,
            block: None,
        }
    }

    pub fn progress(&self) -> Offset {
        self.progress
    }

    pub fn note(&self) -> &Note {
        &self.note
    }

    pub fn next(&self) -> Offset {
        self.next
    }

    pub fn block(&self) -> Option<&Block> {
        self.block.as_ref().map(|(block, _)| block)
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// Sets the regions whose messages are shipped, given the whole log. If they differ from before, this
    /// disconnects and returns true.
    pub fn set_regions(&mut self, regions: BTreeSet<Region>, log: &Extent) -> bool {
        if self.note.regions == regions {
            return false;
        }
        self.note.set_regions(regions, &self.to, &mut self.progress, log);
        self.disconnect();
        true
    }

    /// Tracks origins that have messages past [`Shipper::progress`], or will have. If any is new, this disconnects
    /// and returns true.
    pub fn track<'a>(&mut self, origins: impl IntoIterator<Item = &'a Origin>) -> bool {
        let is_changed = self.note.track(origins);
        if is_changed {
            self.disconnect();
        }
        is_changed
    }

    /// Forgets what is in flight. The other region says what came of it when it is next opened.
    pub fn disconnect(&mut self) {
        self.flights.clear();
        self.unbroken.clear();
        (self.marks, self.block, self.bytes_in_flight) = (None, None, 0);
        (self.next, self.passed) = (self.progress, self.note.settled.clone());
    }

    /// Takes in the other region's copy, and whether that shows that this region has `diverged`. `log` is whole, its
    /// recent origins are those past [`Shipper::progress`], and `live` is the origin that it writes under.
    pub fn connect(&mut self, remote: Remote, log: &Extent, live: &Origin, diverged: bool) {
        let Remote { holdings: Holdings { log: copy, marks }, origin: their_live, held_before, forgettable } =
            remote;
        let note = &mut self.note;
        let is_new_copy = note.remote.replace(copy.clone()).is_some_and(|known| known != copy);
        // A region is sent back its own messages only when it has shown that it lacks them.
        for (origin, held) in held_before {
            let is_owed =
                note.regions.contains(&origin.region) || (origin.region == self.to && origin != their_live);
            let is_lacked = marks.get(&origin).map_or(!forgettable.contains(&origin), |mark| *mark < held);
            if is_owed && is_lacked && !note.settled.contains_key(&origin) {
                note.settled.insert(origin, 0);
                self.progress = 0;
            }
        }
        note.retain(|origin| {
            let is_complete = log.marks.get(origin).is_none_or(|held| marks.get(origin) >= Some(held));
            origin == live || log.recent.contains(origin) || !is_complete
        });
        note.diverged = diverged || (note.diverged && !is_new_copy);
        for (origin, settled) in &mut note.settled {
            let mark = marks.get(origin).copied().unwrap_or(0);
            let has_lost = note.confirmed.insert(origin.clone(), mark).is_some_and(|before| mark < before);
            if is_new_copy || has_lost || note.diverged {
                (*settled, self.progress) = (0, 0);
            }
            if !note.diverged {
                *settled = mark.max(*settled);
            }
        }
        self.disconnect();
        self.marks = Some(marks);
    }

    /// Passes what need not be read, and says whether a read from [`Shipper::next`] is due. `offset_before`
    /// gives an offset at or before every message of an origin from a sequence on.
    pub fn wants_read(&mut self, log: &Extent, offset_before: impl Fn(&Origin, u64) -> Offset) -> bool {
        if self.note.diverged {
            self.block = Some((Block::Diverged, log.offsets.start));
        }
        // Until the other region has answered once, it may want even what came from it.
        if self.note.remote.is_none() && self.passed.iter().all(|(origin, _)| !log.marks.contains_key(origin))
        {
            self.block = Some((Block::Offline, log.offsets.start));
        }
        self.block.take_if(|(_, start)| *start != log.offsets.start);
        if self.block.is_some() {
            return false;
        }
        for (origin, deleted) in log.deleted.iter() {
            if let Some(passed) = self.passed.get_mut(origin) {
                *passed = deleted.first_absent(*passed);
            }
        }
        let behind = self.passed.iter().filter(|(origin, passed)| log.marks.get(origin) > Some(passed));
        let Some(wanted) = behind.map(|(origin, passed)| offset_before(origin, *passed)).min() else {
            self.next = self.next.max(log.offsets.end);
            self.settle_with_last_flight();
            return false;
        };
        if self.next < log.offsets.start {
            self.unbroken.clear();
        }
        self.next = self.next.max(wanted.min(log.offsets.end));
        self.bytes_in_flight < WINDOW_BYTES && self.flights.len() < WINDOW_CALLS
    }

    /// Takes in what a read from [`Shipper::next`] gave. `log` is from before the read.
    pub fn take(&mut self, page: &[Arc<Entry>], page_end: Offset, log: &Extent) -> Option<Shipment> {
        if page.first().map_or(page_end, |first| first.envelope.offset) > self.next {
            self.unbroken.clear();
        }
        // The page may have been read after an origin arrived, and stops there until that is tracked.
        let overlooked = page.iter().position(|entry| self.note.overlooks(&entry.envelope.origin));
        let page_end = overlooked.map_or(page_end, |at| page[at].envelope.offset);
        let page = &page[..overlooked.unwrap_or(page.len())];
        let mut entries = Vec::new();
        let mut block = page.iter().find_map(|entry| match self.consider(&entry.envelope, log) {
            Ok(follows) => {
                entries.extend(follows.map(|follows| (follows, entry.clone())));
                self.next = entry.envelope.end();
                None
            }
            Err(block) => Some(block),
        });
        if block.is_none() && page_end >= log.offsets.end {
            for (origin, passed) in &mut self.passed {
                *passed = log.owed_from(origin, *passed);
            }
            let missing = |(origin, mark): (&Origin, &u64)| {
                let passed = *self.passed.get(origin).filter(|passed| *passed < mark)?;
                Some(Block::Gap(Gap { origin: origin.clone(), sequences: passed..*mark }))
            };
            block = log.marks.iter().find_map(missing);
        }
        if block.is_none() {
            self.next = self.next.max(page_end);
        }
        if let Some(Block::Gap(Gap { origin, sequences })) = &mut block
            && let Some(deleted) =
                log.deleted.of(origin).and_then(|ids| ids.ranges_in(sequences.clone()).next())
        {
            // What is deleted is no gap, and `wants_read` passes it.
            sequences.end = deleted.start;
        }
        block.take_if(|block| matches!(block, Block::Gap(gap) if gap.sequences.is_empty()));
        self.block = block.map(|block| (block, log.offsets.start));
        let shipment = (!entries.is_empty()).then(|| {
            let bytes = entries.iter().map(|(_, entry)| entry.body.len() as u64).sum();
            self.shipments += 1;
            self.bytes_in_flight += bytes;
            self.flights.push_back(Flight {
                number: self.shipments,
                bytes,
                until: 0,
                settles: BTreeMap::new(),
                marks: self.marks.clone().unwrap_or_default(),
            });
            Shipment { number: self.shipments, entries, bytes }
        });
        self.settle_with_last_flight();
        shipment
    }

    /// Passes one entry. If it is to be sent, returns the sequence that it follows.
    fn consider(&mut self, envelope: &Envelope, log: &Extent) -> Result<Option<u64>, Block> {
        let origin = &envelope.origin;
        let Some(passed) = self.passed.get_mut(origin) else { return Ok(None) };
        let is_whole = log.offsets.start == 0 && !log.has_holes;
        // What compaction has removed is owed to nobody.
        let lacking = log.owed_from(origin, *passed)..envelope.origin_start();
        if !lacking.is_empty() && !is_whole && !self.unbroken.contains(origin) {
            return Err(Block::Gap(Gap { origin: origin.clone(), sequences: lacking }));
        }
        // Only a region that passes another's messages on can lack these. Their own region had them all.
        let wanted =
            envelope.restricted_before.iter().filter(|(of, _)| *of == self.to || origin.region == self.to);
        let wanted =
            wanted.map(|(_, end)| *end).filter(|end| (lacking.start + 1..=lacking.end).contains(end));
        if let Some(end) = wanted.max() {
            return Err(Block::Gap(Gap { origin: origin.clone(), sequences: *passed..end }));
        }
        let is_meant =
            origin.region == self.to || envelope.regions.as_ref().is_none_or(|only| only.contains(&self.to));
        let mut follows = None;
        if is_meant && envelope.origin_end() > *passed {
            let marks = self.marks.as_mut().ok_or(Block::Offline)?;
            follows = Some(marks.insert(origin.clone(), envelope.origin_end()).unwrap_or(0));
        }
        *passed = envelope.origin_end().max(*passed);
        self.unbroken.insert(origin.clone());
        Ok(follows)
    }

    /// What has been passed is settled as soon as all that was sent before it is.
    fn settle_with_last_flight(&mut self) {
        match self.flights.back_mut() {
            Some(flight) => (flight.until, flight.settles) = (self.next, self.passed.clone()),
            None => (self.progress, self.note.settled) = (self.next, self.passed.clone()),
        }
    }

    /// Takes in that a shipment is committed. Answers may overtake each other, so it waits for those before it.
    pub fn confirm(&mut self, number: u64) {
        let Some(at) = self.flights.iter().position(|flight| flight.number == number) else { return };
        let Some(flight) = self.flights.remove(at) else { return };
        self.bytes_in_flight -= flight.bytes;
        for (origin, confirmed) in &mut self.note.confirmed {
            *confirmed = flight.marks.get(origin).copied().unwrap_or(0).max(*confirmed);
        }
        match at.checked_sub(1).map(|before| &mut self.flights[before]) {
            Some(before) => (before.until, before.settles) = (flight.until, flight.settles),
            None => (self.progress, self.note.settled) = (flight.until, flight.settles),
        }
    }

    /// The gap that is in the way, once its start is certain.
    pub fn gap_to_record(&self) -> Option<&Gap> {
        match self.block() {
            Some(Block::Gap(gap)) if self.marks.is_some() && self.flights.is_empty() => Some(gap),
            _ => None,
        }
    }

    pub fn gap_recorded(&mut self, gap: &Gap) {
        self.passed.entry(gap.origin.clone()).and_modify(|passed| *passed = gap.sequences.end.max(*passed));
        self.block = None;
        self.settle_with_last_flight();
    }
}
