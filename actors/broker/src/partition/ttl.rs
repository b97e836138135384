//! Which messages the TTL has run out on. It counts from when a message was stored, or was due if that is later.
//!
//! Say that the TTL is an hour and the time 12:00, so the cutoff is 11:00. All that was stored before then expires,
//! except what the log's delays still hold, and what was due after 11:00. The index has no due times, so a delayed
//! message that is still unacked at that point is read to learn its own.

use std::sync::Arc;

use geminga_protocol::{Offset, Result, Timestamp};
use geminga_runtime::Share;

use crate::log::{Delays, Index, Log, Marks, Read};
use crate::offsets::OffsetSet;
use crate::state::{Cursor, State};
use crate::subscription::held_until;

/// Delayed messages tend to lie apart.
const READ_BYTES: usize = 64 << 10;
/// How large the set of chunks and delayed messages may be before those that every subscription is past leave it.
const REMEMBERED_BYTES_MAX: usize = 256 << 10;

/// From where a checkpoint keeps which messages were delayed. A subscription may yet be made, or sought back, below
/// the `lowest_floor`, so that is the start of the log unless they are too many. Then the oldest go.
pub(super) fn delays_remembered_from(marks: &Marks, lowest_floor: Offset) -> Offset {
    let (mut from, mut remembered) = (marks.start.min(lowest_floor), marks.out_of_order.clone());
    remembered.remove_range(0..from);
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

/// A look for what has expired, which runs outside the partition's actor.
pub(super) struct Search {
    cutoff: Timestamp,
    /// The end of the log when it began.
    end: Offset,
    spared: OffsetSet,
    /// Those of the spared that have to be read.
    unjudged: OffsetSet,
    due_later: Delays,
}

/// What a [`Search`] found.
pub(crate) struct Expiry {
    /// All below this has expired but the spared, unless the log could not be read.
    end: Option<Offset>,
    spared: OffsetSet,
    due_later: Delays,
}

impl Ttl {
    pub fn is_searching(&self) -> bool {
        self.is_searching
    }

    /// Begins a search, unless one is running or nothing can have expired.
    pub fn start_search(&mut self, index: &Index, state: &State, cutoff: Timestamp) -> Option<Search> {
        if self.is_searching {
            return None;
        }
        let marks = &index.marks;
        self.due_later.open(cutoff);
        self.due_later.trim(marks.start);
        let waiting = [marks.delays.waiting(), self.due_later.waiting()];
        let oldest_at_risk = |cursor: &Cursor| {
            if !waiting.iter().any(|set| set.contains(cursor.floor())) {
                return Some(cursor.floor());
            }
            let mut open = cursor.open_in(0..marks.end);
            waiting.iter().for_each(|set| open -= *set);
            open.first()
        };
        let oldest = state.holding().filter_map(|subscription| oldest_at_risk(&subscription.cursor)).min()?;
        index.segment_at(oldest).filter(|segment| oldest < marks.end && segment.first_append < cutoff)?;

        let mut spared = marks.out_of_order.clone();
        let mut maybe_delayed = spared.clone();
        for set in waiting {
            spared |= set;
            maybe_delayed -= set;
        }
        let mut unjudged = OffsetSet::default();
        for subscription in state.holding().filter(|_| !maybe_delayed.is_empty()) {
            let mut open = maybe_delayed.clone();
            subscription.cursor.remove_done(&mut open);
            unjudged |= &open;
        }
        self.is_searching = true;
        Some(Search {
            cutoff,
            end: marks.end,
            spared,
            unjudged,
            due_later: std::mem::take(&mut self.due_later),
        })
    }

    /// Takes in what a search found. Subscriptions skip what is below the offset and not in the set.
    pub fn end_search(&mut self, expiry: Expiry) -> Option<(Offset, Arc<OffsetSet>)> {
        (self.is_searching, self.due_later) = (false, expiry.due_later);
        Some((expiry.end?, Arc::new(expiry.spared)))
    }
}

impl Search {
    pub async fn run(mut self, log: &Log, reads: &Share) -> Expiry {
        let end = self.judge(log, reads).await.ok();
        Expiry { end, spared: self.spared, due_later: self.due_later }
    }

    async fn judge(&mut self, log: &Log, reads: &Share) -> Result<Offset> {
        let end = log.appended_from(self.cutoff).await?.min(self.end);
        while let Some(from) = self.unjudged.first().filter(|from| *from < end) {
            let page = log.read(Read { from, bytes_max: READ_BYTES, compacted: None }, reads).await?;
            let mut expired: OffsetSet = self.unjudged.ranges_in(from..page.span.end.max(from + 1)).collect();
            self.unjudged -= &expired;
            for envelope in page.entries.iter().map(|entry| &entry.envelope) {
                if let Some(due) = held_until(envelope, &log.origin.region).filter(|due| *due >= self.cutoff)
                {
                    let offsets = OffsetSet::from(envelope.offset..envelope.end());
                    self.due_later.insert(&(&offsets & &expired), Delays::page_for(due, self.cutoff));
                    expired -= &offsets;
                }
            }
            self.spared -= &expired;
        }
        Ok(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_are_remembered_below_every_floor_up_to_a_bound() {
        let mut marks = Marks { start: 5, out_of_order: (0..10).into(), ..Marks::default() };
        assert_eq!(delays_remembered_from(&marks, 100), 5);

        let end = 20_000_000;
        (0..end).step_by(100).for_each(|offset| marks.out_of_order.insert(offset));
        assert_eq!(delays_remembered_from(&marks, 100), 100);
        marks.out_of_order.remove_range(0..delays_remembered_from(&marks, end));
        assert!(marks.out_of_order.bytes() <= REMEMBERED_BYTES_MAX && !marks.out_of_order.is_empty());
    }
}
