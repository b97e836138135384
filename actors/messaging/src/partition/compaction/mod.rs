//! Takes a partition through compaction, a step at a time: the passes of a round, the rewrites of a sweep, and the
//! expiry of tombstones. [`rules`] says when each is due.

mod rules;

use std::ops::Range;

use geminga_ledger::LedgerId;
use geminga_log::compaction::Marks;
use geminga_log::{OffsetSet, Segment};
use geminga_protocol::{Error, Offset, Result, Timestamp};

use self::rules::Rules;
pub(super) use self::rules::{Bounds, reach_of_a_request};
use super::context::Context;
use super::holds::{Holder, Holds};
use super::pending::Pending;
use super::{Answer, Effect, Job, LedgerEffect, Notice, Token};
use crate::state::Change;

/// How many upkeeps it waits after a failure, unless someone asks for a compaction.
const RETRY_AFTER_UPKEEPS: u8 = 10;

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    Marking,
    /// The marks are on their way into a checkpoint. Nothing is rewritten by a mark that a crash could lose.
    Recording,
    Rewriting {
        sources: Vec<LedgerId>,
        garbage: OffsetSet,
    },
}

#[derive(Default)]
pub(super) struct Compaction {
    step: Step,
    /// Each caller, and the offset that it wants compacted to.
    waiters: Vec<(Token, Offset)>,
    /// Where the present round ends.
    round_to: Offset,
    /// The offsets that the present sweep has yet to go through.
    sweep: Range<Offset>,
    /// Tombstones wait, here or in another region, for what is superseded below this offset to be gone.
    clean_wanted_to: Offset,
    /// Whether the next sweep is due however little is new.
    must_sweep: bool,
    /// Whether it waits for a ledger to be sealed, or for another region.
    is_waiting: bool,
    retry_in_upkeeps: u8,
}

impl Compaction {
    /// Whether a step is under way. The chain's sealed segments must then stay as they are.
    pub fn is_running(&self) -> bool {
        !matches!(self.step, Step::Idle)
    }

    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        let has_work =
            self.is_running() || self.is_waiting || self.retry_in_upkeeps > 0 || !self.waiters.is_empty();
        holds.keep_loaded_if(Holder::Compaction, has_work);
        if cx.policies().compacted_expires {
            return;
        }
        if self.is_running() || !self.waiters.is_empty() || cx.policies().compacts() {
            holds.keep_from(Holder::Compaction, cx.log().compacted.to);
        } else if cx.log().is_table() {
            holds.keep_from(Holder::Uncompacted, cx.log().compacted.to);
        }
    }

    /// Answers a caller once all is compacted that may be now.
    pub fn request(&mut self, token: Token, cx: &mut Context) {
        if cx.is_persistent() {
            self.waiters.push((token, rules::reach_of_a_request(cx)));
            self.retry_in_upkeeps = 0;
        } else {
            cx.answer(token, Err(Error::invalid("a non-persistent topic has nothing to compact")));
        }
    }

    /// Takes in that another region's tombstones wait for this one.
    pub fn want_cleaned_to(&mut self, offset: Offset) {
        self.clean_wanted_to = self.clean_wanted_to.max(offset);
    }

    /// Takes in messages that another region has compacted away, perhaps by tombstones that will never come here.
    pub fn supersede(&mut self, mut offsets: OffsetSet, cx: &mut Context) {
        offsets -= &cx.log().compacted.superseded.to_set();
        if offsets.is_empty() {
            return;
        }
        let end = cx.log().end();
        let compacted = cx.index_mut().edit_compacted();
        compacted.supersede(&offsets);
        compacted.expired_to = end;
        cx.unwritten.wants_checkpoint = true;
        self.want_cleaned_to(end);
        self.must_sweep = true;
    }

    pub fn upkeep(&mut self, abandoned: &[Token], cx: &mut Context) {
        self.retry_in_upkeeps = self.retry_in_upkeeps.saturating_sub(1);
        for (token, _) in self.waiters.extract_if(.., |(token, _)| abandoned.contains(token)) {
            cx.answer(token, Err(Error::unavailable("its caller has stopped waiting for the compaction")));
        }
    }

    /// Starts the next step, if one is due. It says whether the open ledger should be sealed for the sake of a later one.
    pub fn advance(&mut self, bounds: Bounds, cx: &mut Context) -> bool {
        if self.is_running() || self.retry_in_upkeeps > 0 {
            return false;
        }
        self.is_waiting = false;
        if !cx.policies().compacts() && !cx.log().is_table() && self.waiters.is_empty() && !self.must_sweep {
            return false;
        }
        if self.continue_round(cx) || self.continue_sweep(bounds, cx) {
            return false;
        }
        let compacted_to = cx.log().compacted.to;
        for (token, _) in self.waiters.extract_if(.., |(_, wanted)| *wanted <= compacted_to) {
            cx.answer(token, Ok(Answer::Done));
        }
        if self.expire_tombstones(bounds, cx) {
            return false;
        }

        let rules = Rules::new(bounds, cx);
        let wanted_to =
            self.waiters.iter().map(|(_, wanted)| *wanted).fold(self.clean_wanted_to, Offset::max);
        let must_seal = rules.must_seal(wanted_to);
        self.is_waiting |= must_seal || rules.awaits_a_seal();
        // An undecided message supersedes nothing.
        self.round_to = rules.round_due_to(wanted_to).min(cx.log().stable());
        if !self.continue_round(cx) {
            self.continue_sweep(bounds, cx);
        }
        must_seal
    }

    fn continue_round(&mut self, cx: &mut Context) -> bool {
        let is_due = self.round_to > cx.log().compacted.to;
        if is_due {
            self.step = Step::Marking;
            cx.start(Job::Mark(self.round_to));
        }
        is_due
    }

    fn continue_sweep(&mut self, bounds: Bounds, cx: &mut Context) -> bool {
        let (rules, compacted) = (Rules::new(bounds, cx), &cx.log().compacted);
        let limit = rules.rewritable_to();
        if self.sweep.is_empty() {
            let is_asked_for = self.waiters.iter().any(|(_, wanted)| *wanted <= compacted.to);
            let is_waited_for = compacted.cleaned_to < self.clean_wanted_to && self.clean_wanted_to <= limit;
            if std::mem::take(&mut self.must_sweep) || is_asked_for || is_waited_for || rules.is_sweep_due() {
                self.sweep = 0..limit;
            }
        }
        // The policies may have changed since the sweep began.
        let Some(sources) = rules.next_rewrite(self.sweep.start..self.sweep.end.min(limit)) else {
            self.sweep = 0..0;
            return false;
        };
        let offsets = sources[0].start..sources[sources.len() - 1].end;
        let garbage = compacted.superseded.within(offsets.clone());
        self.sweep.start = offsets.end;
        let ledgers = sources.iter().map(|source| source.ledger).collect();
        self.step = Step::Rewriting { sources: ledgers, garbage: garbage.clone() };
        cx.start(Job::Rewrite(sources, garbage));
        true
    }

    /// A tombstone goes last of all. Were a value that it deletes still in some region's ledger, or on its way from
    /// there, the key would come back in a region that is sent that value and not the tombstone.
    fn expire_tombstones(&mut self, bounds: Bounds, cx: &mut Context) -> bool {
        let Some(old_to) = Rules::new(bounds, cx).old_tombstones_to() else { return false };
        self.want_cleaned_to(old_to);
        if bounds.remotes_cleaned_to < old_to {
            self.is_waiting = true;
            cx.emit(Effect::CleanWanted(old_to));
        }
        let below = old_to.min(bounds.remotes_cleaned_to).min(cx.log().compacted.cleaned_to);
        if cx.log().compacted.tombstones.first().is_none_or(|first| first >= below) {
            return false;
        }
        let ids = cx.log().reached_in(|segment| segment.start < below);
        cx.index_mut().edit_compacted().expire_tombstones(below, ids);
        self.must_sweep = true;
        self.record(cx);
        true
    }

    fn record(&mut self, cx: &mut Context) {
        self.step = Step::Recording;
        cx.after_checkpoint(Pending::Compact);
    }

    pub fn marked(&mut self, marks: Result<Box<Marks>>, cx: &mut Context) {
        assert!(matches!(self.step, Step::Marking), "a pass ended that had not begun");
        match marks {
            Ok(mut marks) => {
                marks.superseded |= &cx.log().transactions.aborted().within(cx.log().compacted.to..marks.to);
                let (start, now) = (cx.log().start(), cx.now());
                cx.index_mut().edit_compacted().add(&marks, start, now);
                self.record(cx);
            }
            Err(error) => self.fail(error, cx),
        }
    }

    pub fn recorded(&mut self, outcome: Result<()>, cx: &mut Context) {
        match outcome {
            Ok(()) => self.step = Step::Idle,
            Err(error) => self.fail(error, cx),
        }
    }

    /// Takes in the end of a rewrite, which made the ledger `written` if it got so far.
    pub fn rewritten(&mut self, segment: Result<Segment>, written: Option<LedgerId>, cx: &mut Context) {
        let Step::Rewriting { sources, garbage } = std::mem::take(&mut self.step) else {
            panic!("a rewrite ended that had not begun")
        };
        match segment {
            Ok(segment) => {
                cx.index_mut().edit().segments.replace(segment);
                cx.index_mut().edit_compacted().forget(&garbage);
                cx.index_mut().edit_transactions().forget_aborted(&garbage);
                cx.tell_ledgers(LedgerEffect::Discard(sources));
            }
            Err(error) => {
                cx.tell_ledgers(LedgerEffect::Discard(Vec::from_iter(written)));
                self.sweep.start = 0;
                self.fail(error, cx);
            }
        }
    }

    fn fail(&mut self, error: Error, cx: &mut Context) {
        self.step = Step::Idle;
        self.retry_in_upkeeps = RETRY_AFTER_UPKEEPS;
        for (token, _) in self.waiters.drain(..) {
            cx.answer(token, Err(error.clone()));
        }
        cx.emit(Effect::Notice(Notice::CannotCompact(error)));
    }
}

/// Has the log follow the topic's policy. A log that is compacted in place is its own table, so it begins where that does.
pub(super) fn adopt_policies(cx: &mut Context) {
    let is_in_place = cx.policies().compaction_in_place && cx.is_persistent();
    if cx.log().is_compacted_in_place != is_in_place {
        cx.index_mut().edit().is_compacted_in_place = is_in_place;
    }
    let earliest = cx.log().earliest();
    if is_in_place && earliest < cx.log().start() {
        cx.record(Change::Start(earliest));
    }
}

/// Has each key's latest message outlive retention, as it does in the region that is sending some.
pub(super) fn keep_keys(cx: &mut Context) {
    if !cx.log().is_table() {
        let start = cx.log().start();
        cx.index_mut().edit_compacted().keeps_from = Some(start);
        cx.unwritten.wants_checkpoint = true;
    }
}

/// When an idle partition must be loaded to be compacted.
pub(super) fn wake_time(bounds: Bounds, cx: &Context) -> Option<Timestamp> {
    Rules::new(bounds, cx).wake_time()
}
