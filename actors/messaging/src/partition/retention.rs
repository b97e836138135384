//! Moves the start of the log, and has the ledgers below it deleted once that is in a checkpoint.

use geminga_ledger::LedgerId;
use geminga_log::Segment;
use geminga_protocol::Offset;

use super::context::Context;
use super::holds::{Holder, Holds};
use super::pending::Pending;
use super::{Effect, Job, LedgerEffect, Notice};
use crate::state::Change;

/// Each is a write to the metadata store.
const RESTAMPS_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Retention {
    is_trimming: bool,
}

impl Retention {
    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        let log = cx.log();
        let has_spent_ledger =
            log.segments.front().is_some_and(|oldest| oldest.entries > 0 && oldest.end <= log.earliest());
        let has_wrong_stamp = log.segments.iter().any(|segment| cx.time.is_ahead(segment.last_append));
        holds.keep_loaded_if(Holder::Retention, self.is_trimming || has_spent_ledger || has_wrong_stamp);
    }

    pub fn is_trimming(&self) -> bool {
        self.is_trimming
    }

    /// Has the ledgers deleted that no reader may get anything from.
    pub fn trim(&mut self, cx: &mut Context) {
        let earliest = cx.log().earliest();
        let has_spent_ledger = cx.log().segments.front().is_some_and(|oldest| is_below(oldest, earliest));
        if has_spent_ledger && !self.is_trimming {
            self.is_trimming = true;
            cx.after_checkpoint(Pending::DeleteBelow(earliest));
        }
    }

    /// Deletes the ledgers below a start that is durable. They go oldest first, so the chain has no holes.
    pub fn delete_below(&self, start: Offset, cx: &mut Context) {
        let log = cx.index_mut().edit();
        let mut below = Vec::new();
        while log.segments.front().is_some_and(|oldest| is_below(oldest, start)) {
            below.extend(log.segments.pop_front());
        }
        let deleted_to = log.watermarks.deleted_to;

        // A queue erases only what every subscription is done with, and does so all the time.
        if let Some((first, last)) = below.first().zip(below.last())
            && first.start < last.end
            && cx.policies().retention_ms.get() != Some(0)
        {
            cx.emit(Effect::Notice(Notice::Erased {
                offsets: first.start..last.end,
                bytes: below.iter().map(|segment| segment.bytes).sum(),
                may_be_by_deletion: last.end <= deleted_to,
            }));
        }
        let ledgers = below.iter().map(|segment| segment.ledger);
        cx.tell_ledgers(LedgerEffect::Trim(ledgers.collect()));
    }

    pub fn end_trim(&mut self) {
        self.is_trimming = false;
    }
}

/// Gives up what is below `start`, and what is deleted.
pub(super) fn move_start(start: Offset, cx: &mut Context) {
    let start = start.max(cx.log().watermarks.deleted_to);
    if cx.policies().compacted_expires && start > cx.log().watermarks.deleted_to {
        cx.index_mut().edit().watermarks.deleted_to = start;
    }
    if start != cx.log().start() {
        cx.record(Change::Start(start));
        // The message that has gone may have been the one behind which deleted ones were kept.
        if cx.log().may_begin_deleted() {
            cx.start(Job::PassDeleted);
        }
    }
}

fn is_below(segment: &Segment, start: Offset) -> bool {
    segment.sealed && segment.end <= start
}

/// Notes that the metadata store has a segment's summary, so that retention may remove it.
pub(super) fn note_sealed(ledger: LedgerId, cx: &mut Context) {
    if let Some(segment) = cx.index_mut().edit().segments.iter_mut().rfind(|segment| segment.ledger == ledger)
    {
        segment.sealed = true;
    }
}

/// Gives the present time to sealed segments that a clock stamped when it was ahead, since they would otherwise be
/// kept until that time came. They were stored no later than now, so this shortens nothing. They count as unsealed
/// until the metadata store has their new summaries.
pub(super) fn restamp(cx: &mut Context) {
    let time = cx.time.clone();
    let is_ahead = |segment: &Segment| segment.sealed && time.is_ahead(segment.last_append);
    if !cx.log().segments.iter().any(is_ahead) {
        return;
    }
    let mut restamped = Vec::new();
    let ahead = cx.index_mut().edit().segments.iter_mut().filter(|segment| is_ahead(segment));
    for segment in ahead.take(RESTAMPS_AT_ONCE) {
        segment.first_append = segment.first_append.min(time.now());
        segment.lead_ms += segment.last_append.0 - time.now().0;
        segment.last_append = time.now();
        segment.sealed = false;
        restamped.push(segment.clone());
    }
    for segment in restamped {
        cx.emit(Effect::Notice(Notice::Restamped(segment.start..segment.end)));
        cx.tell_ledgers(LedgerEffect::Seal(segment));
    }
}
