//! The way out: which offset goes next, and to whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_log::{Delays, Page};
use geminga_log::{OffsetSet, SharedOffsets};
use geminga_protocol::messaging::SubscriptionType;
use geminga_protocol::{Offset, Timestamp};

use super::due::steady_due;
use super::{ConsumerId, Dispatcher};
use crate::Dispatched;
use crate::state::CursorChange;

impl Dispatcher {
    /// The lowest offset that could go out now. `delayed` is what the log's delays hold.
    pub fn wanted(&mut self, end: Offset, delayed: &SharedOffsets, now: Timestamp) -> Option<Offset> {
        self.takeover.advance(now);
        if self.rate.closed_until(now).or(self.takeover.pauses_until(now)).is_some() {
            return None;
        }
        let (mut lowest, mut any_room) = (end, false);
        for (id, consumer) in self.consumers.all.iter().filter(|(_, consumer)| consumer.has_credit()) {
            if any_room && !self.keys.any_ready() && self.chunks.is_empty() {
                break;
            }
            // The rest of a chunked message ignores the limit on unacked, or it could never be acked.
            lowest = lowest.min(consumer.owed_chunks.first().unwrap_or(end));
            if any_room && !self.keys.any_ready() {
                continue;
            }
            let room = self.consumers.is_active(*id) && consumer.room(self.unacked_max) > 0;
            any_room |= room || self.chunks.is_incomplete_at(*id);
            while let Some((offset, slot)) = self.keys.next_ready(*id).filter(|_| room) {
                if self.cursor.is_done(offset) {
                    self.keys.unpark_below(slot, self.cursor.next_open(offset));
                } else if self.is_undecided(offset) {
                    self.keys.await_decision(slot);
                } else {
                    lowest = lowest.min(offset);
                    break;
                }
            }
        }
        if any_room {
            lowest = lowest.min(self.next_unplaced(end, delayed));
        }
        (lowest < end).then_some(lowest)
    }

    /// The lowest offset that is unread or due to be read again.
    pub(super) fn next_unplaced(&mut self, end: Offset, delayed: &SharedOffsets) -> Offset {
        while let Some(first) = self.replay.first() {
            if !self.cursor.is_done(first) {
                if self.consumers.active.is_some() && self.is_undecided(first) {
                    return end;
                }
                // With no room, reading goes on only to find the rest of a chunked message.
                if self.consumers.next_with_room(self.unacked_max).is_some() {
                    return first;
                }
                break;
            }
            self.replay.remove_range(0..self.cursor.next_open(first));
        }
        // An ack that came before its message's chunks were read names only one of them.
        let find_chunks = self.chunks.any_incomplete();
        loop {
            let open = if find_chunks { self.read_next } else { self.cursor.next_open(self.read_next) };
            let next = if self.consumers.ignore_delays() { open } else { delayed.first_absent(open) };
            if next == self.read_next {
                return if self.keys.is_full() { end } else { next };
            }
            self.read_next = next;
        }
    }

    /// Deals with the entry that holds `at`, an offset from [`Dispatcher::wanted`] within the page's span.
    pub fn offer(&mut self, page: &Page, at: Offset, delayed: &SharedOffsets, now: Timestamp) {
        self.offered_index = page.find(at, self.offered_index + 1);
        let entry = page.entries.get(self.offered_index);
        let present = entry.map(|entry| entry.envelope.offsets_from(at)).unwrap_or_default();
        let (Some(entry), true) = (entry, present.first().is_some_and(|first| first.start == at)) else {
            let absent_to =
                present.first().map(|first| first.start).or(entry.map(|entry| entry.envelope.end()));
            let absent = at..absent_to.unwrap_or(page.span.end);
            self.read_next = self.read_next.max(absent.end);
            return self.pass_absent(page, absent.into());
        };
        let envelope = &entry.envelope;
        self.time.advance_to(now);
        if !self.time.is_ahead(envelope.append_time) {
            self.read_time = self.read_time.max(envelope.append_time);
        }
        self.chunks.note_progress(envelope);

        // What this entry has that is unread or in `replay` leaves those places now.
        let mut unplaced = OffsetSet::from(self.read_next.max(at)..envelope.end());
        unplaced |= &self.replay.ranges_in(at..envelope.end()).collect();
        self.replay -= &unplaced;
        self.read_next = self.read_next.max(envelope.end());
        self.cursor.remove_done(&mut unplaced);
        if envelope.kept.is_some() {
            let mut masked = unplaced.clone();
            masked -= &present.into_iter().collect();
            unplaced -= &masked;
            self.pass_absent(page, masked);
        }
        if !self.wanted_slots.is_empty() {
            let unwanted = &self.in_other_slots(entry) & &unplaced;
            unplaced -= &unwanted;
            self.skip(unwanted);
        }
        if envelope.chunk.is_some() || envelope.deliver_at.is_some() {
            self.out_of_order |= &unplaced;
        }
        match envelope.chunk {
            None => {}
            // To a share group, a message is its last chunk, and whoever gets that reads the others from the log.
            Some(chunk) if self.is_share_group() && chunk.is_last() => {}
            Some(_) if self.is_share_group() => return self.pass(unplaced, CursorChange::Acked),
            Some(_) if self.offer_chunk(page, entry, now) => {}
            Some(_) => return,
        }
        match steady_due(envelope, self.home.as_ref(), &self.time)
            .filter(|due| *due > now && !unplaced.is_empty() && !self.consumers.ignore_delays())
        {
            // The partition says when the log's delays let go of it.
            Some(_) if delayed.contains(at) => {}
            Some(due) => self.scheduled.insert(&unplaced, Delays::page_for(due, now)),
            None if self.kind() == Some(SubscriptionType::KeyShared) => {
                self.offer_by_key(page, entry, at, &unplaced, now)
            }
            None => {
                self.withhold_undecided(&mut unplaced);
                self.offer_in_turn(page, entry, unplaced, now)
            }
        }
    }

    /// What is compacted away counts as acked. Another region may still have it, and would otherwise deliver an old
    /// value after the consumer has acked the new one here.
    fn pass_absent(&mut self, page: &Page, offsets: OffsetSet) {
        self.pass(
            offsets,
            if page.lacks_only_compacted { CursorChange::Acked } else { CursorChange::Skipped },
        );
    }

    /// The offsets of an entry whose keys the reader does not want. A later chunk goes the way of its first, and a
    /// batch that does not open goes to the reader, which reports it.
    fn in_other_slots(&self, entry: &Entry) -> OffsetSet {
        let mut others = OffsetSet::default();
        if entry.envelope.chunk.is_some_and(|chunk| chunk.index > 0) {
            return others;
        }
        for (offset, slot) in (entry.envelope.offset..).zip(entry.key_slots().unwrap_or_default()) {
            if !self.wanted_slots.iter().any(|range| range.contains(&slot)) {
                others.insert(offset);
            }
        }
        others
    }

    /// Sends a later chunk after the first. Says whether this is a first chunk, which is dispatched as usual.
    fn offer_chunk(&mut self, page: &Page, entry: &Arc<Entry>, now: Timestamp) -> bool {
        let (offset, Some(chunk)) = (entry.envelope.offset, entry.envelope.chunk) else { return true };
        let message = self.chunks.note(chunk, &entry.envelope);
        if self.cursor.is_done(offset) {
            self.finish((offset..offset + 1).into(), None, CursorChange::Acked);
            return false;
        }
        let Some(message) = message else {
            self.dropped_chunks += 1;
            self.skip((offset..offset + 1).into());
            return false;
        };
        if let Some(id) = message.holder.filter(|_| chunk.index > 0)
            && let Some(consumer) = self.consumers.all.get_mut(&id)
        {
            consumer.owed_chunks.insert(offset);
            if consumer.has_credit() && consumer.owed_chunks.first() == Some(offset) {
                consumer.owed_chunks.remove(offset);
                self.send(id, page, entry, (offset..offset + 1).into(), now);
            }
        }
        chunk.index == 0
    }

    fn offer_in_turn(&mut self, page: &Page, entry: &Arc<Entry>, mut offsets: OffsetSet, now: Timestamp) {
        while let Some(id) = self.consumers.next_with_room(self.unacked_max).filter(|_| !offsets.is_empty()) {
            let mut part = offsets.lowest(self.consumers.all[&id].room(self.unacked_max));
            self.set_last_delivery_apart(id, &mut part);
            offsets -= &part;
            self.consumers.served(id);
            self.send(id, page, entry, part, now);
        }
        self.replay |= &offsets;
    }

    fn offer_by_key(
        &mut self,
        page: &Page,
        entry: &Arc<Entry>,
        at: Offset,
        unplaced: &OffsetSet,
        now: Timestamp,
    ) {
        // A batch that does not open goes whole to one consumer, which reports it.
        let slots = entry.key_slots().unwrap_or_else(|_| vec![0; entry.envelope.count as usize]);
        let mut parts: BTreeMap<ConsumerId, (u64, OffsetSet)> = BTreeMap::new();
        for (offset, slot) in (entry.envelope.offset..).zip(slots).filter(|(offset, _)| *offset >= at) {
            let parked = self.keys.is_parked(slot, offset) && !self.cursor.is_done(offset);
            if !parked && !unplaced.contains(offset) {
                continue;
            }
            let destination = self.keys.destination(slot, offset).filter(|_| !self.is_undecided(offset));
            let part = destination.map(|id| {
                (
                    id,
                    parts.entry(id).or_insert_with(|| {
                        (self.consumers.all[&id].room(self.unacked_max), OffsetSet::default())
                    }),
                )
            });
            match part {
                Some((id, (room @ 1.., part))) => {
                    *room -= 1;
                    part.insert(offset);
                    self.keys.hold(slot, offset, id);
                }
                _ if parked => {}
                _ => self.keys.park(slot, offset),
            }
        }
        for (id, (_, part)) in parts {
            self.send(id, page, entry, part, now);
        }
    }

    fn send(&mut self, id: ConsumerId, page: &Page, entry: &Arc<Entry>, offsets: OffsetSet, now: Timestamp) {
        let Some(consumer) = self.consumers.all.get_mut(&id).filter(|_| !offsets.is_empty()) else { return };
        let envelope = &entry.envelope;
        if self.sharing.is_some() {
            consumer.byte_credit -=
                envelope.chunk.map_or(0, |chunk| chunk.total_bytes.min(u32::MAX.into())) as i64;
        } else if let Some(chunk) = envelope.chunk.filter(|chunk| chunk.index == 0)
            && let Some(message) = self.chunks.note(chunk, envelope)
        {
            message.holder = Some(id);
            message.offsets.iter().skip(1).for_each(|offset| consumer.owed_chunks.insert(offset));
        }
        let bytes = entry.body.len() as u64 * offsets.len() / u64::from(envelope.count);
        self.rate.charge(offsets.len(), bytes, now);

        // Runs that differ in their count go as separate deliveries, still in the order of offsets.
        let parts = self.cursor.by_redeliveries(offsets);
        let mut runs: Vec<_> =
            parts.iter().flat_map(|(count, part)| part.ranges().map(|run| (run, *count))).collect();
        runs.sort_by_key(|(run, _)| run.start);
        for runs in runs.chunk_by(|left, right| left.1 == right.1) {
            let redeliveries = runs[0].1;
            let delivery = Dispatched {
                entry: entry.clone(),
                wanted: runs.iter().map(|(run, _)| run.clone()).collect(),
                redeliveries,
                exhausted: consumer.options.redeliveries_max.is_some_and(|max| redeliveries > max),
                credit: page.credit.clone(),
            };
            consumer.push(delivery, page, now);
        }
    }
}
