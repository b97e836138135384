//! When a partition is compacted.

use std::sync::Arc;
use std::time::Duration;

use geminga_ledger::LedgerId;
use geminga_log::Segment;
use geminga_protocol::{Error, Offset, Result};

use super::context::Context;
use super::holds::{Holder, Holds};
use super::{Answer, Effect, Job, LedgerEffect, Notice, Token, retention_rules};

#[derive(Default)]
pub(super) struct Compaction {
    is_running: bool,
    /// Each caller, and the offset that it wants compacted to.
    waiters: Vec<(Token, Offset)>,
}

impl Compaction {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        holds.keep_loaded_if(Holder::Compaction, self.is_running);
        if cx.policies().compacted_expires {
            return;
        }
        if self.is_running || cx.policies().compaction_bytes.get().is_some() {
            holds.keep_from(Holder::Compaction, cx.log().view_end());
        } else if let Some(view) = &cx.log().compacted {
            holds.keep_from(Holder::CompactedView, view.end);
        }
    }

    /// Answers a caller once the view reaches the present end of the log.
    pub fn request(&mut self, token: Token, cx: &mut Context) {
        if cx.is_persistent() {
            self.waiters.push((token, cx.log().end()));
        } else {
            cx.answer(token, Err(Error::invalid("a non-persistent topic has nothing to compact")));
        }
    }

    pub fn abandon(&mut self, tokens: &[Token], cx: &mut Context) {
        for (token, _) in self.waiters.extract_if(.., |(token, _)| tokens.contains(token)) {
            cx.answer(token, Err(Error::unavailable("its caller has stopped waiting for the compaction")));
        }
    }

    /// Answers the callers that have what they asked for, and starts a round if one is due.
    pub fn start_if_due(&mut self, holds: &Holds, cx: &mut Context) {
        let uncompacted = cx.log().view_end()..cx.log().end();
        for (token, _) in self.waiters.extract_if(.., |(_, wanted)| *wanted <= uncompacted.start) {
            cx.answer(token, Ok(Answer::Done));
        }
        if !self.is_running
            && (!self.waiters.is_empty() || is_over_threshold(cx) || holds_up_retention(holds, cx))
        {
            self.is_running = true;
            cx.start(Job::Compact(uncompacted));
        }
    }

    /// Takes in the end of a round, which wrote the ledger `written` if it got so far.
    pub fn finish(&mut self, view: Result<Segment>, written: Option<LedgerId>, cx: &mut Context) {
        assert!(self.is_running, "a compaction ended that had not begun");
        self.is_running = false;
        let garbage = match view {
            Ok(view) => cx.index_mut().edit().compacted.replace(Arc::new(view)).map(|older| older.ledger),
            Err(error) => {
                for (token, _) in self.waiters.drain(..) {
                    cx.answer(token, Err(error.clone()));
                }
                cx.emit(Effect::Notice(Notice::CannotCompact(error)));
                written
            }
        };
        if let Some(garbage) = garbage {
            cx.tell_ledgers(LedgerEffect::Delete(vec![garbage]));
        }
    }
}

/// Whether the policies compact the topic, and what the view lacks is large or old enough.
fn is_over_threshold(cx: &Context) -> bool {
    let (log, policies) = (cx.log(), cx.policies());
    let is_old = |oldest: &Segment| {
        oldest.sealed && cx.time.age(oldest.first_append) >= Duration::from_millis(policies.ledger_age_ms)
    };
    policies.compaction_bytes.get().is_some_and(|threshold| {
        log.bytes_from(log.view_end()) > threshold || log.segment_at(log.view_end()).is_some_and(is_old)
    })
}

/// Whether retention wants messages that the view lacks. Without them, the view would bring old values and deleted
/// keys back.
fn holds_up_retention(holds: &Holds, cx: &Context) -> bool {
    let log = cx.log();
    log.compacted.is_some()
        && !cx.policies().compacted_expires
        && retention_rules::start(log, cx.policies(), holds.unread_from(log.end()), &cx.time) > log.view_end()
}
