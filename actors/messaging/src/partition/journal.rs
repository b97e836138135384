//! Writes changes to the state ledger: one record at a time, holding all that came during the last.

use std::sync::Arc;

use geminga_catalog::{Settings, Topic};
use geminga_ledger::LedgerId;
use geminga_log::Checkpoint;
use geminga_protocol::Result;

use super::context::{Context, Unwritten};
use super::holds::{Holder, Holds};
use super::home::Standbys;
use super::ledger_slot::{LedgerSlot, Role};
use super::pending::Pending;
use super::{LedgerEffect, ttl};
use crate::state::{Change, format};

/// A state ledger is replaced once it is this large, and several times its snapshot.
const LEDGER_BYTES_MIN: u64 = 4 << 20;
/// What a record costs to read back, apart from its size.
const RECORD_BYTES: u64 = 128;
/// Loading replays about this much data at most, or several times the size of a checkpoint.
const REPLAY_BYTES_MIN: u64 = 16 << 20;
const AMPLIFICATION: u64 = 4;

pub(super) struct Journal {
    slot: LedgerSlot,
    /// The topic as the latest state ledger describes it, unless making that has failed.
    described: Option<Arc<Topic>>,
    /// Those who wait for the record that is being written.
    in_flight: Option<Vec<Pending>>,
    /// The ledgers to delete once the open one's snapshot is durable.
    superseded: Vec<LedgerId>,
    snapshot_bytes: u64,
    checkpoint_bytes: u64,
    /// The data committed since the last checkpoint.
    replay_bytes: u64,
}

impl Journal {
    pub fn new(superseded: Vec<LedgerId>) -> Self {
        Self {
            slot: LedgerSlot::new(Role::State),
            described: None,
            in_flight: None,
            superseded,
            snapshot_bytes: 0,
            checkpoint_bytes: 0,
            replay_bytes: 0,
        }
    }

    pub fn ledger(&self) -> Option<LedgerId> {
        self.slot.open_id()
    }

    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        let is_writing = self.in_flight.is_some() || !cx.unwritten.waiters.is_empty();
        holds.keep_loaded_if(Holder::Journal, is_writing || self.slot.is_creating());
    }

    /// Counts committed data, which a load would have to replay until a checkpoint covers it.
    pub fn note_data(&mut self, bytes: u64, cx: &mut Context) {
        self.replay_bytes += bytes;
        if self.replay_bytes > REPLAY_BYTES_MIN.max(AMPLIFICATION * self.checkpoint_bytes) {
            cx.unwritten.wants_checkpoint = true;
        }
    }

    /// Asks for a checkpoint if that would cost less to write than it saves in replay.
    pub fn checkpoint_if_worthwhile(&self, cx: &mut Context) {
        if self.replay_bytes > self.checkpoint_bytes {
            cx.unwritten.wants_checkpoint = true;
        }
    }

    /// Has the state ledger replaced if it is stored the wrong way, or if there is none.
    pub fn roll_over_if_due(&mut self, unfit: &[LedgerId], cx: &mut Context) {
        self.slot.forget_refusal();
        if self.slot.is_outdated(unfit, cx) || self.is_described_as_keeping_less(cx) {
            self.create_successor(cx);
        }
    }

    /// Whether a recovery, which takes a lost topic's policies from its latest ledger, would have it keep less.
    fn is_described_as_keeping_less(&self, cx: &Context) -> bool {
        self.described.as_ref().is_none_or(|described| {
            described.policies != *cx.policies()
                && !Settings::shortfall(&cx.policies().into(), &(&described.policies).into()).is_empty()
        })
    }

    fn create_successor(&mut self, cx: &mut Context) {
        if self.slot.create_successor(cx) {
            self.described = Some(cx.topic.clone());
        }
    }

    pub fn ledger_created(&mut self, created: Result<LedgerId>, cx: &mut Context) {
        self.slot.created(created.as_ref().ok().copied());
        if let Err(error) = created {
            self.described = None;
            if self.slot.open.is_none() {
                let waiters = std::mem::take(&mut cx.unwritten.waiters);
                cx.resume(waiters, &Err(error));
            }
        }
    }

    /// Takes in that the open ledger has committed this many entries.
    pub fn ledger_committed(&mut self, entries: u64, standbys: &mut Standbys, cx: &mut Context) {
        if self.slot.open.as_ref().is_some_and(|open| entries < open.entries) {
            return;
        }
        let Some(waiters) = self.in_flight.take() else { return };
        standbys.stored_here(waiters, cx);
        if !self.superseded.is_empty() {
            cx.tell_ledgers(LedgerEffect::Delete(std::mem::take(&mut self.superseded)));
        }
    }

    /// Writes the next record, if there is one and the last is committed.
    pub fn advance(&mut self, standbys: &mut Standbys, cx: &mut Context) {
        if !cx.is_persistent() {
            let unwritten = std::mem::take(&mut cx.unwritten);
            if unwritten.wants_checkpoint {
                // Taking a checkpoint is also what keeps the index bounded.
                self.take_checkpoint(cx);
            }
            cx.resume(unwritten.waiters, &Ok(()));
        } else if self.in_flight.is_none() {
            if self.slot.has_successor() {
                self.superseded.extend(self.slot.switch(cx));
                self.write_snapshot(standbys, cx);
            } else if self.slot.open.is_some() {
                self.write_changes(standbys, cx);
            } else {
                // The snapshot of the first ledger will have them.
                cx.unwritten.changes.clear();
                if !cx.unwritten.waiters.is_empty() {
                    self.slot.forget_refusal();
                    self.create_successor(cx);
                }
            }
        }
    }

    fn write_snapshot(&mut self, standbys: &mut Standbys, cx: &mut Context) {
        standbys.number_record(cx);
        let Unwritten { mut changes, waiters, .. } = std::mem::take(&mut cx.unwritten);
        let snapshot = Change::Snapshot(Box::new(cx.shrunk_state()));
        let checkpoint = Change::Checkpoint(Box::new(self.take_checkpoint(cx)));
        let record = [snapshot, checkpoint];
        self.snapshot_bytes = self.append(&record, waiters, cx);
        self.checkpoint_bytes = self.snapshot_bytes;
        // A standby has the state before it already.
        let [_, checkpoint] = record;
        changes.push(checkpoint);
        standbys.note_record(changes, cx);
    }

    fn write_changes(&mut self, standbys: &mut Standbys, cx: &mut Context) {
        let Unwritten { changes, wants_checkpoint, wants_probe, waiters } = &mut cx.unwritten;
        if changes.is_empty() && !*wants_checkpoint && !*wants_probe {
            return standbys.stored_here(std::mem::take(waiters), cx);
        }
        standbys.number_record(cx);
        let mut unwritten = std::mem::take(&mut cx.unwritten);
        if unwritten.wants_checkpoint {
            unwritten.changes.push(Change::Checkpoint(Box::new(self.take_checkpoint(cx))));
        }
        let bytes = self.append(&unwritten.changes, unwritten.waiters, cx);
        if unwritten.wants_checkpoint {
            self.checkpoint_bytes = bytes;
        }
        standbys.note_record(unwritten.changes, cx);
        let bytes_max = LEDGER_BYTES_MIN.max(AMPLIFICATION * self.snapshot_bytes);
        if self.slot.open.as_ref().is_some_and(|open| open.bytes > bytes_max) {
            self.create_successor(cx);
        }
    }

    /// Appends one record, and returns what it costs.
    fn append(&mut self, changes: &[Change], waiters: Vec<Pending>, cx: &mut Context) -> u64 {
        let open = self.slot.open.as_mut().expect("a record is written only while a ledger is open");
        let entries = format::encode(changes);
        let bytes = RECORD_BYTES + entries.iter().map(|entry| entry.len() as u64).sum::<u64>();
        open.entries += entries.len() as u64;
        open.bytes += bytes;
        cx.tell_ledgers(LedgerEffect::Append { ledger: open.id, entries, traces: Vec::new() });
        self.in_flight = Some(waiters);
        bytes
    }

    fn take_checkpoint(&mut self, cx: &mut Context) -> Checkpoint {
        self.replay_bytes = 0;
        let floor = cx.state().lowest_floor().unwrap_or(cx.log().end());
        let remembered_from = ttl::delays_remembered_from(cx.log(), floor);
        let time = cx.time.clone();
        cx.index_mut().checkpoint(remembered_from, &time)
    }

    /// After [`Self::advance`], whoever waits has a write or a new ledger to wait for.
    pub fn check_invariants(&self, cx: &Context) {
        let is_busy = self.in_flight.is_some() || self.slot.is_creating();
        assert!(is_busy || cx.unwritten.waiters.is_empty(), "the journal has forgotten its waiters");
        assert!(is_busy || cx.unwritten.changes.is_empty(), "the journal has left changes unwritten");
    }
}
