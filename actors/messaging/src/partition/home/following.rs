//! A standby's side: takes the home's entries and records, in the order in which they were sent.

use geminga_protocol::{Error, ErrorCode, Offset, Result};

use super::comparison::compare;
use super::{Cargo, Head, Meeting, Offer, Shipment};
use crate::partition::appender::{Appender, Write};
use crate::partition::context::Context;
use crate::partition::holds::{Holder, Holds};
use crate::partition::pending::Pending;
use crate::partition::{Answer, Token};
use crate::state::format::Decoder;
use crate::state::{Change, Cut, Repair};

/// For how many upkeeps it stays loaded after the last word of a home, which sends one more often.
const EXPECTANT_UPKEEPS: u8 = 30;

#[derive(Default)]
pub(in crate::partition) struct Following {
    /// The number of the last meeting.
    session: u64,
    stage: Stage,
    expectant_upkeeps: u8,
}

#[derive(Default)]
enum Stage {
    /// It takes nothing until the next meeting has ended.
    #[default]
    Apart,
    /// It waits for the home's leave to become this.
    ToBeCut(Repair),
    Following(Decoder),
    /// It waits to be loaded again.
    Cut,
}

fn session_is_over() -> Error {
    Error::new(ErrorCode::DETACHED, "the standby has been loaded again, or has met the home since")
}

impl Following {
    pub fn hold(&self, holds: &mut Holds) {
        holds.keep_loaded_if(Holder::Home, self.expectant_upkeeps > 0);
    }

    pub fn upkeep(&mut self) {
        self.expectant_upkeeps = self.expectant_upkeeps.saturating_sub(1);
    }

    /// Ends the last session, and compares the copies once all of that is stored.
    pub fn meet(&mut self, token: Token, offer: Box<Offer>, appender: &mut Appender, cx: &mut Context) {
        if matches!(self.stage, Stage::Cut) {
            return cx.answer(token, Err(geminga_log::moved()));
        }
        self.session += 1;
        self.stage = Stage::Apart;
        self.expectant_upkeeps = EXPECTANT_UPKEEPS;
        appender.push(Write::Barrier(Pending::Compare { token, session: self.session, offer }));
    }

    pub fn compare(&mut self, token: Token, session: u64, offer: &Offer, cx: &mut Context) {
        if session != self.session {
            return cx.answer(token, Err(session_is_over()));
        }
        let (log, state) = (cx.log(), cx.state());
        let comparison = compare(offer, log, state);
        let begins_empty = matches!(comparison.cut, Some(Cut::Restart(_))) || log.chain_start() == log.end();
        let known = state.repair.clone().unwrap_or_default();
        let repair = Repair {
            home: offer.home,
            tombstones_from: if begins_empty { offer.cleaned_to } else { known.tombstones_from },
            cut: comparison.cut,
            ..known
        };
        let subscriptions = state.subscriptions.iter().map(|(id, it)| (*id, it.name.clone())).collect();
        let end = log.end();
        if comparison.cut.is_some() {
            self.stage = Stage::ToBeCut(repair);
        } else {
            self.stage = Stage::Following(Decoder::default());
            if comparison.needs_index {
                cx.record(Change::Repair(repair));
            }
        }
        let meeting = Meeting { session, end, comparison, subscriptions };
        cx.after_durable(Pending::Answer(token, Answer::Met(Box::new(meeting))));
    }

    /// Has the next load make the cut that a meeting found to be needed.
    pub fn cut(&mut self, token: Token, session: u64, cx: &mut Context) {
        match &self.stage {
            Stage::ToBeCut(repair) if session == self.session => {
                cx.record(Change::Repair(repair.clone()));
                self.stage = Stage::Cut;
                cx.after_durable(Pending::Answer(token, Answer::Done));
            }
            _ => cx.answer(token, Err(session_is_over())),
        }
    }

    pub fn take(&mut self, token: Token, shipment: Shipment, appender: &mut Appender, cx: &mut Context) {
        let decoder = match &mut self.stage {
            Stage::Following(decoder) if shipment.session == self.session => decoder,
            _ => return cx.answer(token, Err(session_is_over())),
        };
        self.expectant_upkeeps = EXPECTANT_UPKEEPS;
        if cx.log().confirmed_to < Some(shipment.confirmed_to) {
            cx.index_mut().edit().confirmed_to = Some(shipment.confirmed_to);
        }
        match shipment.cargo {
            Cargo::Entries(offsets, entries) => appender.push(Write::Copy { token, offsets, entries }),
            Cargo::Part(head, part) => match decoder.push(&part) {
                Ok(changes) if changes.is_empty() => {
                    appender.push(Write::Barrier(Pending::Answer(token, Answer::Done)));
                }
                Ok(changes) => appender.push(Write::Barrier(Pending::Apply { token, head, changes })),
                Err(error) => {
                    self.stage = Stage::Apart;
                    cx.answer(token, Err(error));
                }
            },
        }
    }

    /// Takes in a record, now that the entries before it are committed or refused.
    pub fn apply(&mut self, token: Token, head: Head, changes: Vec<Change>, cx: &mut Context) {
        if let Err(error) = check_follows(head, &changes, cx) {
            return cx.answer(token, Err(error));
        }
        for change in changes {
            if let Change::Checkpoint(checkpoint) = change {
                cx.index_mut().adopt(*checkpoint);
                cx.unwritten.wants_checkpoint = true;
            } else {
                cx.record(change);
            }
        }
        follow_retention(head, cx);
        cx.after_durable(Pending::Answer(token, Answer::Done));
    }
}

fn check_follows(head: Head, changes: &[Change], cx: &Context) -> Result<()> {
    let (state, end) = (cx.state(), cx.log().end());
    let whole_at: Option<u64> =
        state.shared.as_ref().filter(|_| state.repair.is_none()).map(|shared| shared.step);
    let (follows, rest) = match changes {
        [Change::Snapshot(_), Change::Checkpoint(index), rest @ ..] => {
            (index.watermarks.committed == end, rest)
        }
        [Change::Snapshot(_), rest @ ..] => (whole_at.is_some(), rest),
        all => (whole_at.is_some() && whole_at == head.step.checked_sub(1), all),
    };
    let is_plain = |change: &Change| !matches!(change, Change::Checkpoint(_) | Change::Start(_));
    let is_within = head.start.max(head.deleted_to) <= head.end && head.end <= end;
    if follows && is_within && rest.iter().all(is_plain) {
        return Ok(());
    }
    Err(Error::new(ErrorCode::DETACHED, format!("step {} does not follow what the standby has", head.step)))
}

/// Gives up what the home has, and no more: a table keeps its keys from before the start.
fn follow_retention(head: Head, cx: &mut Context) {
    let earliest: Offset = cx.log().earliest();
    if let Some(keeps_from) = head.keeps_from.filter(|_| !cx.log().is_table()) {
        cx.index_mut().edit_compacted().keeps_from = Some(keeps_from.max(earliest));
        cx.unwritten.wants_checkpoint = true;
    }
    if head.deleted_to > cx.log().watermarks.deleted_to {
        cx.index_mut().edit().watermarks.deleted_to = head.deleted_to;
        cx.unwritten.wants_checkpoint = true;
    }
    let start = head.start.max(earliest);
    if start != cx.log().start() {
        cx.record(Change::Start(start));
    }
}
