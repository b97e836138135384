//! The way back: acks, nacks, time-outs, and what is skipped.

use std::ops::Range;
use std::time::Duration;

use geminga_log::OffsetSet;
use geminga_log::Snapshot;
use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;
use geminga_protocol::{Error, Offset, Origin, Result, Timestamp};

use super::consumers::{Consumer, is_shared};
use super::{ConsumerId, Dispatcher};
use crate::state::CursorChange;

impl Dispatcher {
    /// Applies an ack. It need not be of what the consumer holds: it may be resent after a reconnection.
    pub fn ack(&mut self, id: ConsumerId, ack: Ack, log: &Snapshot, now: Timestamp) -> Result<()> {
        let is_cumulative = matches!(ack, Ack::Cumulative(_));
        let mut offsets = self.covered_by(id, ack, log)?;
        if is_cumulative {
            // They come again if their transaction aborts.
            offsets -= self.cursor.undecided().all();
        }
        self.consumers.all.entry(id).and_modify(|consumer| consumer.worked_on(&offsets, now));
        self.finish(offsets, Some(id), CursorChange::Acked);
        Ok(())
    }

    /// The offsets from the floor on that a consumer's ack is of.
    pub(super) fn covered_by(&self, id: ConsumerId, ack: Ack, log: &Snapshot) -> Result<OffsetSet> {
        let consumer = self.consumer(id)?;
        match ack {
            Ack::Individual(ranges) => self.checked(ranges, log.end()),
            Ack::Cumulative(_) if is_shared(consumer.options.kind) => {
                Err(Error::invalid("a Shared or Key_Shared consumer acks each message, not cumulatively"))
            }
            Ack::Cumulative(last) => {
                let mut offsets = self.checked([0..last.saturating_add(1)].into(), log.end())?;
                // A delayed or chunked message below `last` may not have been delivered yet.
                let span = self.cursor.floor().min(last)..last + 1;
                let mut unseen = &offsets & &self.out_of_order;
                for out_of_order in [&log.out_of_order, &log.delayed] {
                    unseen |= &(&offsets & &out_of_order.within(span.clone()));
                }
                if consumer.conventions.delays_only_when_shared {
                    // It had them all in the order of their offsets, if over an earlier connection.
                    unseen.remove_range(0..log.chunk_spans.first_across(last + 1).unwrap_or(last + 1));
                }
                unseen -= &consumer.held_ahead_of(last);
                offsets -= &unseen;
                offsets -= &self.chunks.not_ended_within(&offsets);
                Ok(offsets)
            }
        }
    }

    /// Sends held messages again after `delay`, or else after the consumer's back-off.
    pub fn nack(
        &mut self,
        id: ConsumerId,
        ranges: Vec<Range<Offset>>,
        delay: Option<Duration>,
        end: Offset,
        now: Timestamp,
    ) -> Result<()> {
        let offsets = &self.checked(ranges, end)? & &self.consumer(id)?.held;
        self.consumers.all.entry(id).and_modify(|consumer| consumer.worked_on(&offsets, now));
        for (count, part) in self.cursor.by_redeliveries(offsets) {
            let due = now + delay.unwrap_or(self.consumer(id)?.backoff(count));
            self.take_back(id, part, true, Some(due).filter(|due| *due > now));
        }
        Ok(())
    }

    /// Sends all that a consumer holds again, and voids its credit.
    pub fn nack_all(&mut self, id: ConsumerId) {
        self.take_back_all(id, true);
        self.consumers.all.entry(id).and_modify(|consumer| consumer.message_credit = 0);
    }

    /// Snapshot offsets as done though nobody acked them.
    pub fn skip(&mut self, offsets: OffsetSet) {
        self.pass(offsets, CursorChange::Skipped);
    }

    /// Snapshot offsets as done by someone other than a consumer here.
    pub fn pass(&mut self, offsets: OffsetSet, change: fn(OffsetSet) -> CursorChange) {
        self.finish(offsets, None, change);
        self.keys.make_room(self.cursor.floor());
    }

    /// Takes in messages that may have been passed over, and can go now, such as those that the log's delays have let go of.
    pub fn wake(&mut self, opened: &OffsetSet) {
        let mut offsets = opened.clone();
        offsets.remove_range(self.read_next..Offset::MAX);
        // One that was read after its page opened is somewhere already.
        offsets -= self.sleeping.waiting();
        offsets -= self.scheduled.waiting();
        self.consumers.all.values().for_each(|consumer| offsets -= &consumer.held);
        self.keys.remove_parked(&mut offsets);
        self.replay |= &offsets;
    }

    /// Acts on every deadline up to `now`. `end` is the end of the log, open transactions included, and `home` its own origin.
    pub fn tick(&mut self, end: Offset, home: &Origin, now: Timestamp) {
        self.time.advance_to(now);
        self.replay |= &self.sleeping.open(now);
        self.replay |= &self.scheduled.open(now);
        self.keys.resume(now);
        let overdue: Vec<_> =
            self.consumers.all.iter_mut().map(|(id, consumer)| (*id, consumer.overdue(now))).collect();
        for (id, offsets) in overdue {
            self.take_back(id, offsets, true, None);
        }
        // The rest of a message may lie in the backlog, so its age is measured where reading has got to.
        let reached =
            if self.read_next >= end { self.time.now() } else { self.read_time.min(self.time.now()) };
        let expired = self.chunks.expired(home, &self.time, reached, self.chunk_expiry);
        if !expired.is_empty() {
            self.dropped_chunks += expired.len();
            self.skip(expired);
        }
    }

    pub(super) fn take_back_all(&mut self, id: ConsumerId, counted: bool) {
        let Some(consumer) = self.consumers.all.get_mut(&id) else { return };
        let mut seen = consumer.held.clone();
        let unseen = &consumer.recall() & &seen;
        seen -= &unseen;
        self.take_back(id, seen, counted, None);
        self.take_back(id, unseen, false, None);
    }

    /// Takes messages from a consumer, to go out again at `due` or else at once.
    pub(super) fn take_back(
        &mut self,
        id: ConsumerId,
        offsets: OffsetSet,
        counted: bool,
        due: Option<Timestamp>,
    ) {
        let Some(consumer) = self.consumers.all.get_mut(&id) else { return };
        let mut offsets = &offsets & &consumer.held;
        if offsets.is_empty() {
            return;
        }
        let later_chunks = self.chunks.take_back(&mut offsets);
        let mut again = consumer.release(&offsets);
        again -= &later_chunks;
        if self.keys.is_in_use() {
            again.iter().for_each(|offset| self.keys.release(offset, Some(due)));
        } else if let Some(due) = due {
            self.sleeping.insert(&again, due);
        } else {
            self.replay |= &again;
        }
        if counted {
            self.record(CursorChange::Redelivered(offsets.clone()));
            self.archive_exhausted(offsets);
        }
    }

    pub(super) fn finish(
        &mut self,
        mut offsets: OffsetSet,
        acker: Option<ConsumerId>,
        change: fn(OffsetSet) -> CursorChange,
    ) {
        self.chunks.finish(&mut offsets);
        self.cursor.remove_done(&mut offsets);
        let mut unfound = offsets.len();
        if unfound == 0 {
            return;
        }
        // Nearly always the acker holds them all, and the other consumers need no look.
        let ids = acker.into_iter().chain(self.consumers.all.keys().copied().collect::<Vec<_>>());
        for id in ids {
            let Some(consumer) = self.consumers.all.get_mut(&id).filter(|_| unfound > 0) else { break };
            let released = consumer.release(&offsets);
            unfound -= released.len();
            if self.keys.is_in_use() {
                released.iter().for_each(|offset| self.keys.release(offset, None));
            }
        }
        self.out_of_order -= &offsets;
        self.record(change(offsets));
    }

    pub(super) fn consumer(&self, id: ConsumerId) -> Result<&Consumer> {
        self.consumers.all.get(&id).ok_or_else(super::detached)
    }

    /// The offsets of `ranges` that are not below the floor, provided that all are below `end`.
    fn checked(&self, ranges: Vec<Range<Offset>>, end: Offset) -> Result<OffsetSet> {
        if ranges.len() > ACK_RANGES_MAX {
            return Err(Error::invalid(format!(
                "{} ranges of offsets are over the limit of {ACK_RANGES_MAX}",
                ranges.len()
            )));
        }
        if let Some(range) = ranges.iter().find(|range| range.end > end) {
            return Err(Error::invalid(format!("offset {} is past the end of the partition", range.end - 1)));
        }
        Ok(ranges.into_iter().map(|range| range.start.max(self.cursor.floor())..range.end).collect())
    }
}
