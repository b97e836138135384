//! A home's side: holds each write back until the standbys have it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use geminga_protocol::{Error, Offset, Region, Result};

use super::{Awaited, Duty, Head, Outgoing, Record, Stored};
use crate::partition::context::Context;
use crate::partition::holds::{Holder, Holds};
use crate::partition::pending::Pending;
use crate::partition::{Answer, Effect, Token, compaction, remotes};
use crate::state::{Change, format};

/// Anywhere but in a home, it holds nothing back.
#[derive(Default)]
pub(in crate::partition) struct Standbys {
    awaited: Awaited,
    /// What each standby has that is being sent to.
    stored: BTreeMap<Region, Stored>,
    /// Whether records wait for all of those, so that none is left behind an idle partition.
    awaits_all: bool,
    /// Those who want all of the state, each with whether it wants a checkpoint too.
    copiers: Vec<(Token, bool)>,
    /// The record that the journal is writing, and the answers that are due once it has.
    writing: Option<(Record, Vec<(Token, Answer)>)>,
    /// Who waits for each step that is stored here. Their connections bound them.
    held: VecDeque<(u64, Vec<Pending>)>,
    stored_step: u64,
    confirmed_step: u64,
    confirmed_to: Offset,
    /// See [`Head::compact_to`].
    compact_to: Offset,
}

impl Standbys {
    pub fn new(awaited: Awaited, cx: &Context) -> Self {
        let confirmed_to = cx.state().shared.as_ref().map_or(0, |shared| shared.confirmed_to);
        Self { awaited, confirmed_to, ..Self::default() }
    }

    pub fn await_these(&mut self, awaited: Awaited) {
        self.awaited = awaited;
    }

    pub fn await_all(&mut self) {
        self.awaits_all = true;
    }

    pub fn take_reports(&mut self, stored: BTreeMap<Region, Stored>) {
        self.stored = stored;
    }

    /// Fails while nothing may be confirmed. A load ends if it comes to that, so nothing is in flight meanwhile.
    pub fn check_enough(&self, cx: &Context) -> Result<()> {
        if !self.awaited.are_too_few {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "too few regions of {} are in sync: see `geminga geo status`, and bring one back or lower \
             --min-sync-regions",
            cx.topic.name.namespace()
        )))
    }

    /// The least that an awaited standby has.
    fn least(&self) -> Stored {
        let others = self.stored.keys().filter(|_| self.awaits_all);
        let each = self.awaited.regions.iter().chain(others).map(|region| self.stored.get(region));
        // Entries are of no use to a standby that lacks the state.
        let each = each.map(|stored| stored.copied().filter(|stored| stored.step > 0).unwrap_or_default());
        each.fold(Stored { end: Offset::MAX, step: u64::MAX }, |least, stored| Stored {
            end: least.end.min(stored.end),
            step: least.step.min(stored.step),
        })
    }

    /// The offset up to which entries that are stored here may be committed.
    pub fn may_commit_to(&self) -> Offset {
        self.least().end
    }

    /// Answers with all of the state, once that is stored here.
    pub fn copy(&mut self, token: Token, with_index: bool, cx: &mut Context) {
        self.copiers.push((token, with_index));
        cx.unwritten.wants_probe = true;
        cx.unwritten.wants_checkpoint |= with_index;
    }

    /// Passes on that someone has asked for a compaction of the log as it is now.
    pub fn ask_to_compact(&mut self, cx: &mut Context) {
        if cx.duty == Duty::Home {
            self.compact_to = compaction::reach_of_a_request(cx);
            cx.unwritten.wants_probe = true;
        }
    }

    /// Makes the record that the journal is about to take the next step.
    pub fn number_record(&self, cx: &mut Context) {
        if let (Duty::Home, Some(shared)) = (cx.duty, &cx.state().shared) {
            cx.record(Change::Step(shared.step + 1, self.confirmed_to));
        }
    }

    /// Takes in the changes of the record that the journal has begun to write.
    pub fn note_record(&mut self, mut changes: Vec<Change>, cx: &mut Context) {
        let (Duty::Home, Some(shared)) = (cx.duty, &cx.state().shared) else { return };
        let log = cx.log();
        let head = Head {
            step: shared.step,
            end: log.end(),
            start: log.start(),
            deleted_to: log.watermarks.deleted_to,
            keeps_from: log.compacted.keeps_from,
            compact_to: self.compact_to,
        };
        let checkpoint = changes.pop_if(|last| matches!(last, Change::Checkpoint(_)));
        let mut answers = Vec::new();
        for (token, with_index) in std::mem::take(&mut self.copiers) {
            let mut all = vec![Change::Snapshot(Box::new(cx.shrunk_state()))];
            all.extend(checkpoint.clone().filter(|_| with_index));
            let readers = cx.log().compacted.readers.iter();
            all.extend(readers.map(|(reader, from)| Change::ReaderBegan(*reader, *from)));
            answers.push((token, Answer::Copy(Box::new(record(head, &all)))));
        }
        // The head has the start.
        changes.retain(|change| !matches!(change, Change::Start(_)));
        self.writing = Some((record(head, &changes), answers));
    }

    /// Takes in that the journal has stored all that it was given, for which these have waited.
    pub fn stored_here(&mut self, waiters: Vec<Pending>, cx: &mut Context) {
        if cx.duty != Duty::Home {
            return cx.resume(waiters, &Ok(()));
        }
        if let Some((record, answers)) = self.writing.take() {
            self.stored_step = record.head.step;
            cx.emit(Effect::Outgoing(Outgoing::Record(Arc::new(record))));
            for (token, answer) in answers {
                cx.answer(token, Ok(answer));
            }
        }
        if !waiters.is_empty() {
            self.held.push_back((self.stored_step, waiters));
        }
    }

    /// Lets those go on whose steps the standbys have.
    pub fn advance(&mut self, cx: &mut Context) {
        if cx.duty != Duty::Home {
            return;
        }
        let least = self.least();
        self.confirmed_step = self.confirmed_step.max(least.step.min(self.stored_step));
        while let Some((_, waiters)) = self.held.pop_front_if(|(step, _)| *step <= self.confirmed_step) {
            cx.resume(waiters, &Ok(()));
        }
        let confirmed_to = least.end.min(cx.log().end());
        if confirmed_to > self.confirmed_to {
            self.confirmed_to = confirmed_to;
            cx.emit(Effect::Outgoing(Outgoing::Confirmed(confirmed_to)));
        }
    }

    /// Whether something that is stored here waits for a standby.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// A standby that is being sent to keeps what it lacks, within the quota. One that is away keeps nothing.
    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        holds.keep_loaded_if(Holder::Journal, self.is_holding() || !self.copiers.is_empty());
        let Some(slowest) = self.stored.values().map(|stored| stored.end).min() else { return };
        let lacks_the_state = self.stored.values().any(|stored| stored.step == 0);
        holds.keep_loaded_if(Holder::Unshipped, slowest < cx.log().end() || lacks_the_state);
        holds.keep_from(Holder::Unshipped, slowest.max(remotes::within_quota(cx)));
    }
}

fn record(head: Head, changes: &[Change]) -> Record {
    let mut record =
        Record { head, parts: format::encode(changes), subscribed: Vec::new(), unsubscribed: Vec::new() };
    for change in changes {
        match change {
            Change::Snapshot(state) => {
                record.subscribed.extend(state.subscriptions.iter().map(|(id, it)| (*id, it.name.clone())));
            }
            Change::Subscribed(id, subscription) => record.subscribed.push((*id, subscription.name.clone())),
            Change::Unsubscribed(id) => record.unsubscribed.push(*id),
            _ => {}
        }
    }
    record
}
