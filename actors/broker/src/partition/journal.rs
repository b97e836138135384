//! Writes changes to the state ledger: one record at a time, holding all that came during the last.

use geminga_ledger::LedgerId;
use geminga_protocol::{Error, Result};

use super::ledgers::{Appending, Successor};
use super::{Cx, Partition, PartitionMsg, Role, ttl};
use crate::log::Checkpoint;
use crate::state::{Change, format};
use crate::subscription::Durable;

/// A state ledger is replaced once it is this large, and several times its snapshot.
const LEDGER_BYTES_MIN: u64 = 4 << 20;
/// What a record costs to read back, apart from its size.
const RECORD_BYTES: u64 = 128;
/// Loading replays about this much data at most, or several times the size of a checkpoint.
const REPLAY_BYTES_MIN: u64 = 16 << 20;
const AMPLIFICATION: u64 = 4;

#[derive(Default)]
pub(super) struct Journal {
    pub ledger: Option<Appending>,
    pub successor: Successor,
    queued: Vec<Change>,
    checkpoint_due: bool,
    /// Whether a record is due even if it is empty.
    probe_due: bool,
    waiters: Vec<Durable>,
    /// Those who wait for the record that is being written.
    in_flight: Option<Vec<Durable>>,
    /// The ledgers to delete once the open one's snapshot is durable.
    superseded: Vec<LedgerId>,
    snapshot_bytes: u64,
    checkpoint_bytes: u64,
    /// The data committed since the last checkpoint.
    replay_bytes: u64,
}

impl Journal {
    pub fn new(superseded: Vec<LedgerId>) -> Self {
        Self { superseded, ..Self::default() }
    }

    pub fn is_quiet(&self) -> bool {
        self.in_flight.is_none() && self.waiters.is_empty()
    }

    /// Whether a checkpoint would cost less to write than it saves in replay.
    pub fn is_worth_a_checkpoint(&self) -> bool {
        self.replay_bytes > self.checkpoint_bytes
    }
}

impl Partition {
    /// Applies changes now, and calls `durable` once they and all before them are in the state ledger.
    pub(super) fn record(
        &mut self,
        changes: impl IntoIterator<Item = Change>,
        durable: Option<Durable>,
        cx: &mut Cx,
    ) {
        for change in changes {
            self.state.apply(&change);
            // With no ledger open, the next one's snapshot will have them.
            self.journal.queued.extend(self.journal.ledger.is_some().then_some(change));
        }
        self.journal.waiters.extend(durable);
        self.advance_journal(cx);
    }

    pub(super) fn checkpoint(&mut self, durable: Option<Durable>, cx: &mut Cx) {
        self.journal.checkpoint_due = true;
        self.record([], durable, cx);
    }

    /// Writes a record, to learn whether another broker has fenced the ledger.
    pub(super) fn probe(&mut self, durable: Option<Durable>, cx: &mut Cx) {
        self.journal.probe_due = true;
        self.record([], durable, cx);
    }

    pub(super) fn note_committed(&mut self, bytes: u64, cx: &mut Cx) {
        self.journal.replay_bytes += bytes;
        if self.journal.replay_bytes > REPLAY_BYTES_MIN.max(AMPLIFICATION * self.journal.checkpoint_bytes) {
            self.checkpoint(None, cx);
        }
    }

    fn take_checkpoint(&mut self) -> Checkpoint {
        (self.journal.checkpoint_due, self.journal.replay_bytes) = (false, 0);
        let mut index = self.log.index.write();
        let floor = self.state.lowest_floor().unwrap_or(index.marks.end);
        let remembered_from = ttl::delays_remembered_from(&index.marks, floor);
        index.checkpoint(remembered_from, &self.shared.env.clock.time())
    }

    pub(super) fn advance_journal(&mut self, cx: &mut Cx) {
        if !self.persistent {
            // Taking a checkpoint is also what keeps the marks bounded.
            self.journal.checkpoint_due.then(|| self.take_checkpoint());
            return self.journal.waiters.drain(..).for_each(|durable| durable(Ok(())));
        }
        if self.journal.in_flight.is_some() {
            return;
        }
        let snapshot =
            self.journal.successor.take_ready().map(|(open, quorum)| self.start_appending(open, quorum, cx));
        let is_snapshot = snapshot.is_some();
        if let Some(old) = snapshot.and_then(|next| self.journal.ledger.replace(next)) {
            self.journal.superseded.push(old.id);
        }
        if self.journal.ledger.is_none() {
            if !self.journal.waiters.is_empty() && !matches!(self.journal.successor, Successor::Creating) {
                self.create(Role::State, cx);
            }
            return;
        }
        let mut changes = std::mem::take(&mut self.journal.queued);
        if is_snapshot {
            self.state.shrink();
            changes = vec![Change::Snapshot(Box::new(self.state.clone()))];
        }
        let is_checkpoint = is_snapshot || self.journal.checkpoint_due;
        if is_checkpoint {
            changes.push(Change::Checkpoint(Box::new(self.take_checkpoint())));
        }
        let journal = &mut self.journal;
        if changes.is_empty() && !std::mem::take(&mut journal.probe_due) {
            return journal.waiters.drain(..).for_each(|durable| durable(Ok(())));
        }

        let entries = format::encode(&changes);
        let bytes = RECORD_BYTES + entries.iter().map(|entry| entry.len() as u64).sum::<u64>();
        if is_checkpoint {
            journal.checkpoint_bytes = bytes;
        }
        if is_snapshot {
            journal.snapshot_bytes = bytes;
        }
        journal.in_flight = Some(std::mem::take(&mut journal.waiters));
        let Some(ledger) = &mut journal.ledger else { return };
        ledger.entries += entries.len() as u64;
        ledger.bytes += bytes;
        ledger.handle.append(entries);
        let full = ledger.bytes > LEDGER_BYTES_MIN.max(AMPLIFICATION * journal.snapshot_bytes);
        if full && matches!(journal.successor, Successor::None) {
            self.create(Role::State, cx);
        }
    }

    /// Takes in that the state ledger has committed this many entries.
    pub(super) fn state_committed(&mut self, entries: u64, cx: &mut Cx) {
        if self.journal.ledger.as_ref().is_some_and(|ledger| entries < ledger.entries) {
            return;
        }
        self.journal.in_flight.take().into_iter().flatten().for_each(|durable| durable(Ok(())));
        let superseded = std::mem::take(&mut self.journal.superseded);
        self.delete_ledgers(superseded, cx);
        self.advance_journal(cx);
    }

    /// Tells those who wait that no state ledger can be opened.
    pub(super) fn refuse_waiters(&mut self, error: &Error) {
        self.journal.waiters.drain(..).for_each(|durable| durable(Err(error.clone())));
    }

    /// A [`Durable`] that sends this partition a message.
    pub(super) fn tell_self(
        &self,
        message: impl FnOnce(Result<()>) -> PartitionMsg + Send + 'static,
    ) -> Option<Durable> {
        let address = self.handle.0.address.clone();
        Some(Box::new(move |result| address.send(message(result))))
    }
}
