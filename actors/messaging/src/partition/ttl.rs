//! Which messages the TTL has run out on. It counts from when a message was stored, or was due if that is later.
//!
//! Say that the TTL is an hour and the time 12:00, so the cutoff is 11:00. All that was stored before then expires,
//! except what the log's delays still hold, and what was due after 11:00. The index has no due times, so a delayed
//! message that is still unacked at that point is read to learn its own.

use std::sync::Arc;
use std::time::Duration;

use geminga_log::{Delays, OffsetSet, Page, Snapshot};
use geminga_protocol::{Offset, Region, Timestamp};

use super::context::Context;
use super::holds::{Holder, Holds};
use super::{Job, SubscriptionEffect, quota};
use crate::dispatch::held_until;
use crate::state::Cursor;

/// How large the set of chunks and delayed messages may be before those that every subscription is past leave it.
const REMEMBERED_BYTES_MAX: usize = 256 << 10;

/// From where a checkpoint keeps which messages were delayed. A subscription may yet be made, or sought back, below
/// the `lowest_floor`, so that is the start of the log unless they are too many. Then the oldest go.
pub(super) fn delays_remembered_from(log: &Snapshot, lowest_floor: Offset) -> Offset {
    let mut from = log.start().min(lowest_floor);
    let mut remembered = log.out_of_order.within(from..Offset::MAX);
    remembered.shrink();
    while from < lowest_floor && remembered.bytes() > REMEMBERED_BYTES_MAX {
        from += (lowest_floor - from).div_ceil(4);
        remembered.remove_range(0..from);
    }
    from
}

#[derive(Default)]
pub(super) struct Ttl {
    is_searching: bool,
    /// The messages that were read and found to be due after the cutoff, by when the cutoff gets there.
    due_later: Delays,
}

/// A look for what has expired. Its caller reads the log for it.
#[derive(Debug)]
pub struct Search {
    cutoff: Timestamp,
    /// The end of the log when it began.
    log_end: Offset,
    spared: OffsetSet,
    /// Those of the spared that have to be read.
    unjudged: OffsetSet,
    due_later: Delays,
}

/// What a [`Search`] found.
#[derive(Debug)]
pub struct Expired {
    /// All below this has expired but the spared, unless the log could not be read.
    end: Option<Offset>,
    spared: OffsetSet,
    due_later: Delays,
}

impl Ttl {
    pub fn hold(&self, holds: &mut Holds) {
        holds.keep_loaded_if(Holder::Ttl, self.is_searching);
    }

    /// Moves subscriptions past what a deletion, the backlog quota or the TTL has taken from them.
    pub fn expire(&mut self, cx: &mut Context) {
        let Some(floor) = cx.state().lowest_floor().filter(|floor| *floor < cx.log().end()) else { return };
        let taken_to = quota::dropped_to(cx).max(cx.log().watermarks.deleted_to);
        if taken_to > floor {
            cx.tell_subscriptions(SubscriptionEffect::SkipTo(taken_to));
        }
        if !self.is_searching
            && let Some(ttl_ms) = cx.policies().ttl_ms.get()
            && let Some(cutoff) = cx.time.cutoff(Duration::from_millis(ttl_ms))
            && let Some(search) = self.plan_search(cutoff, cx)
        {
            self.is_searching = true;
            cx.start(Job::Expire(Box::new(search)));
        }
    }

    /// `None` if nothing can have expired.
    fn plan_search(&mut self, cutoff: Timestamp, cx: &Context) -> Option<Search> {
        let (log, state) = (cx.log(), cx.state());
        self.due_later.open(cutoff);
        self.due_later.trim(log.start());
        let waiting = [cx.index().delays().waiting(), self.due_later.waiting()];
        let oldest_at_risk = |cursor: &Cursor| {
            if !waiting.iter().any(|set| set.contains(cursor.floor())) {
                return Some(cursor.floor());
            }
            let mut open = cursor.open_in(0..log.end());
            for set in waiting {
                open -= set;
            }
            open.first()
        };
        let oldest = state.holding().filter_map(|subscription| oldest_at_risk(&subscription.cursor)).min()?;
        if oldest >= log.stable() || log.segment_at(oldest)?.first_append >= cutoff {
            return None;
        }

        let mut spared = log.out_of_order.to_set();
        let mut maybe_delayed = spared.clone();
        for set in waiting {
            spared |= set;
            maybe_delayed -= set;
        }
        let mut unjudged = OffsetSet::default();
        if !maybe_delayed.is_empty() {
            for subscription in state.holding() {
                let mut open = maybe_delayed.clone();
                subscription.cursor.remove_done(&mut open);
                unjudged |= &open;
            }
        }
        Some(Search {
            cutoff,
            // No consumer can have read what lies behind an open transaction.
            log_end: log.stable(),
            spared,
            unjudged,
            due_later: std::mem::take(&mut self.due_later),
        })
    }

    pub fn end_search(&mut self, expired: Expired, cx: &mut Context) {
        self.is_searching = false;
        self.due_later = expired.due_later;
        if let Some(end) = expired.end {
            cx.tell_subscriptions(SubscriptionEffect::Expire(end, Arc::new(expired.spared)));
        }
    }
}

impl Search {
    /// What was stored before this time has expired, unless it was due later.
    pub fn cutoff(&self) -> Timestamp {
        self.cutoff
    }

    /// Where to read next, given the first offset that was stored at or after the cutoff.
    pub fn next_read(&self, fresh_from: Offset) -> Option<Offset> {
        self.unjudged.first().filter(|from| *from < fresh_from.min(self.log_end))
    }

    /// Takes in a page that was read from [`Self::next_read`], in the region `home`.
    pub fn judge(&mut self, page: &Page, home: &Region) {
        let read = page.span.start..page.span.end.max(page.span.start + 1);
        let mut expired: OffsetSet = self.unjudged.ranges_in(read).collect();
        self.unjudged -= &expired;
        for envelope in page.entries.iter().map(|entry| &entry.envelope) {
            if let Some(due) = held_until(envelope, home).filter(|due| *due >= self.cutoff) {
                let offsets = OffsetSet::from(envelope.offset..envelope.end());
                self.due_later.insert(&(&offsets & &expired), Delays::page_for(due, self.cutoff));
                expired -= &offsets;
            }
        }
        self.spared -= &expired;
    }

    /// `fresh_from` is `None` if the log could not be read.
    pub fn finish(self, fresh_from: Option<Offset>) -> Expired {
        let end = fresh_from.map(|offset| offset.min(self.log_end));
        Expired { end, spared: self.spared, due_later: self.due_later }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_are_remembered_below_every_floor_up_to_a_bound() {
        let mut log = Snapshot { out_of_order: (&OffsetSet::from(0..10)).into(), ..Snapshot::default() };
        log.watermarks.start = 5;
        assert_eq!(delays_remembered_from(&log, 100), 5);

        let end = 20_000_000;
        let scattered: OffsetSet = (0..end).step_by(100).map(|offset| offset..offset + 1).collect();
        log.out_of_order = (&scattered).into();
        assert_eq!(delays_remembered_from(&log, 100), 100);
        let remembered = log.out_of_order.within(delays_remembered_from(&log, end)..end);
        assert!(remembered.bytes() <= REMEMBERED_BYTES_MAX && !remembered.is_empty());
    }
}
