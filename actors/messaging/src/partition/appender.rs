//! The way of an entry: sequenced, appended to the open ledger, committed, answered.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use geminga_entry::{Entry, Transactional};
use geminga_ledger::{EntryData, EntryId, LedgerId};
use geminga_log::Segment;
use geminga_log::compaction::Rivals;
use geminga_protocol::messaging::Receipt;
use geminga_protocol::trace::TraceContext;
use geminga_protocol::transaction::{End, TransactionId};
use geminga_protocol::{Error, Offset, Result};

use super::access::{self, Access};
use super::contests::Contests;
use super::context::Context;
use super::holds::{Holder, Holds};
use super::home::{Duty, Outgoing};
use super::ledger_slot::{LedgerSlot, Role};
use super::pending::Pending;
use super::sequencer::Sequencer;
use super::write_clock::WriteClock;
use super::{
    Answer, Effect, LedgerEffect, Notice, ProducerId, Published, Replicated, Token, retention_rules,
};

pub(super) enum Write {
    Publish {
        token: Token,
        producer: ProducerId,
        entry: Box<Entry>,
        is_answered_early: bool,
    },
    Replicate(Token, Vec<Replicated>),
    /// A home's entries, which are all that it has at these offsets.
    Copy {
        token: Token,
        offsets: Range<Offset>,
        entries: Vec<Entry>,
    },
    Import {
        token: Token,
        entries: Vec<Entry>,
        end: Offset,
    },
    /// It is stored only if the transaction has messages here, and no marker yet.
    Marker(Token, End),
    /// It stores nothing, and waits for an open ledger or is refused as the others are.
    CheckRoom(Token),
    /// A step that goes on once every write before it is committed or refused.
    Barrier(Pending),
}

/// A write that has its place.
struct Placed {
    /// How many entries the open ledger has with this write's.
    until: u64,
    /// What happens when those are committed.
    then: Then,
}

enum Then {
    Answer(Token, Result<Answer>),
    Resume(Pending),
}

/// What the open ledger is to get from one pass over the waiting writes.
#[derive(Default)]
struct Batch {
    entries: Vec<EntryData>,
    traces: Vec<(EntryId, TraceContext)>,
}

/// Its queues are bounded by the credit that each write's caller holds.
pub(super) struct Appender {
    slot: LedgerSlot,
    sequencer: Sequencer,
    clock: WriteClock,
    pub contests: Contests,
    /// Writes that have no place yet, because no ledger is open or the open one is being left.
    waiting: VecDeque<Write>,
    placed: VecDeque<Placed>,
    /// The entries that have a place, and that the log has not been given.
    uncommitted: VecDeque<Arc<Entry>>,
    /// How many entries the open ledger has stored, and how many of those are committed. In a home, the rest wait for
    /// its standbys.
    stored: u64,
    committed: u64,
}

impl Appender {
    pub fn new(cx: &Context) -> Self {
        Self {
            slot: LedgerSlot::new(Role::Data),
            sequencer: Sequencer::new(cx.index(), cx.origin.region.clone()),
            clock: WriteClock::new(cx.log(), &cx.time),
            contests: Contests::default(),
            waiting: VecDeque::new(),
            placed: VecDeque::new(),
            uncommitted: VecDeque::new(),
            stored: 0,
            committed: 0,
        }
    }

    pub fn ledger(&self) -> Option<LedgerId> {
        self.slot.open_id()
    }

    fn is_quiet(&self) -> bool {
        self.waiting.is_empty() && self.placed.is_empty() && self.contests.is_empty()
    }

    pub fn hold(&self, holds: &mut Holds) {
        holds.keep_loaded_if(Holder::Writes, !self.is_quiet());
    }

    /// Whether a later load can go on in the same origin with nothing but the committed index.
    pub fn is_resumable(&self) -> bool {
        self.is_quiet() && !self.sequencer.has_restricted()
    }

    /// How many entries the open ledger has been given.
    fn appended(&self) -> u64 {
        self.slot.open.as_ref().map_or(0, |open| open.entries)
    }

    pub fn push(&mut self, write: Write) {
        self.waiting.push_back(write);
    }

    /// Gives every write that can have one its place. They reach the ledger together.
    pub fn place_waiting(&mut self, access: &mut Access, cx: &mut Context) {
        // A new ledger takes nothing until the old one is all committed, so a crash leaves no gap.
        if self.placed.is_empty() && self.slot.has_successor() {
            self.switch_ledger(cx);
        }
        let is_open = match self.slot.open {
            Some(_) => !self.slot.has_successor(),
            None => !cx.is_persistent(),
        };
        let mut batch = Batch::default();
        while let Some(write) =
            self.waiting.pop_front_if(|write| is_open || matches!(write, Write::Barrier(_)))
        {
            self.place(write, &mut batch, access, cx);
        }
        if is_open && !self.contests.is_empty() {
            self.place_contested(&mut batch, cx);
        }

        if let Some(open) = &self.slot.open {
            let is_full = open.bytes >= retention_rules::ledger_bytes(cx.policies());
            if !batch.entries.is_empty() {
                let Batch { entries, traces } = batch;
                cx.tell_ledgers(LedgerEffect::Append { ledger: open.id, entries, traces });
            }
            if is_full {
                self.slot.create_successor(cx);
            }
        } else if !self.waiting.is_empty() {
            self.slot.forget_refusal();
            self.slot.create_successor(cx);
        }
    }

    fn switch_ledger(&mut self, cx: &mut Context) {
        let replaced = self.slot.switch(cx);
        let summary =
            replaced.map(|_| cx.log().segments.back().cloned().expect("an open ledger has a segment"));
        let next = Segment::empty(self.ledger().expect("a ledger was just opened"), cx.log().end());
        cx.index_mut().edit().segments.push_back(next);
        self.stored = 0;
        self.committed = 0;
        self.sequencer.start_ledger();
        if let Some(summary) = summary {
            cx.tell_ledgers(LedgerEffect::Seal(summary));
        }
    }

    fn place(&mut self, write: Write, batch: &mut Batch, access: &mut Access, cx: &mut Context) {
        let then = match write {
            Write::Barrier(next) => Then::Resume(next),
            Write::CheckRoom(token) => Then::Answer(token, Ok(Answer::Done)),
            Write::Publish { token, producer, entry, is_answered_early } => {
                let count = entry.envelope.count;
                let original_offset = self.sequencer.original_offset(&entry.envelope, cx.index());
                let is_first_of_transaction =
                    entry.envelope.written_in().is_some_and(|id| !self.is_open(id, cx));
                let placed =
                    match self.sequencer.publish(*entry, is_first_of_transaction, cx.index(), cx.now()) {
                        Ok(placed) => placed,
                        Err(error) => {
                            cx.answer(token, Err(error));
                            self.refuse_producer(producer, access, cx);
                            return;
                        }
                    };
                let receipt = match placed.as_ref().map(|entry| &entry.envelope) {
                    _ if is_answered_early || !cx.is_persistent() => Receipt::Accepted,
                    None => Receipt::Duplicate,
                    Some(envelope) => Receipt::Stored {
                        duplicates: count - envelope.count,
                        offset: envelope.offset,
                        origin: envelope.origin.clone(),
                        sequence: envelope.origin_sequence,
                    },
                };
                if is_answered_early {
                    cx.emit(Effect::Accepted(token));
                }
                if let Some(mut entry) = placed {
                    self.clock.stamp(&mut entry.envelope, &cx.time);
                    self.append(entry, batch);
                }
                Then::Answer(token, Ok(Answer::Published(Published { receipt, original_offset })))
            }
            Write::Marker(token, end) if self.is_open(end.id, cx) => {
                let mut marker = self.sequencer.mark(end, cx.origin.clone(), cx.now());
                self.clock.stamp(&mut marker.envelope, &cx.time);
                self.append(marker, batch);
                Then::Resume(Pending::Confirm(token, Answer::Ended(None)))
            }
            // An owner that has been replaced, and has not noticed, may lack the transaction's messages.
            Write::Marker(token, ..) => Then::Resume(Pending::ConfirmOwner(token, Answer::Ended(None))),
            Write::Copy { token, offsets, entries } => {
                let placed = self.sequencer.copy(offsets, entries, &cx.origin);
                Then::Answer(token, placed.map(|placed| self.append_all(placed, batch)))
            }
            Write::Import { token, entries, end } => {
                let placed = self.sequencer.import(entries, end, &cx.origin, cx.now());
                Then::Answer(token, placed.map(|placed| self.append_all(placed, batch)))
            }
            Write::Replicate(token, entries) if self.contests.concern(&entries, &self.clock, cx) => {
                return self.contests.push((token, entries));
            }
            Write::Replicate(token, entries) => {
                let placed = self.place_replicated(entries, None, batch, cx);
                Then::Answer(token, placed.map(|()| Answer::Done))
            }
        };
        self.placed.push_back(Placed { until: self.appended(), then });
    }

    /// Whether a transaction is open once all that has a place is committed.
    fn is_open(&self, id: TransactionId, cx: &Context) -> bool {
        let latest = self.uncommitted.iter().rev().find_map(|entry| match entry.envelope.transaction? {
            Transactional::Messages(of) => (of == id).then_some(true),
            Transactional::Marker(of, _) => (of == id).then_some(false),
        });
        latest.unwrap_or_else(|| cx.log().transactions.open().contains_key(&id))
    }

    fn place_contested(&mut self, batch: &mut Batch, cx: &mut Context) {
        if let Some((shipments, mut rivals)) = self.contests.take_ready(&self.uncommitted, cx) {
            let mut is_refused = false;
            for (token, entries) in shipments {
                let placed = self.place_replicated(entries, Some(&mut rivals), batch, cx);
                is_refused |= placed.is_err();
                let then = Then::Answer(token, placed.map(|()| Answer::Done));
                self.placed.push_back(Placed { until: self.appended(), then });
            }
            // A transaction that has held a shipment up may be decided by the next try, which then has to read it again.
            if !is_refused {
                self.contests.keep(rivals);
            }
        }
        self.contests.advance(cx);
    }

    /// The entries before one that is refused keep their places.
    fn place_replicated(
        &mut self,
        entries: Vec<Replicated>,
        mut rivals: Option<&mut Rivals>,
        batch: &mut Batch,
        cx: &Context,
    ) -> Result<()> {
        for Replicated { follows, entry } in entries {
            if rivals.as_mut().is_some_and(|rivals| rivals.is_in_doubt(&entry)) {
                return Err(Error::unavailable("an open transaction has written one of its keys later"));
            }
            let Some(mut entry) = self.sequencer.replicate(entry, follows, cx.now())? else { continue };
            if let Some(rivals) = &mut rivals {
                entry.envelope.overruled = rivals.overruled(&entry);
                rivals.note(&entry);
            }
            self.clock.note(&entry.envelope, &cx.time);
            self.append(entry, batch);
        }
        Ok(())
    }

    fn append_all(&mut self, entries: Vec<Entry>, batch: &mut Batch) -> Answer {
        for entry in entries {
            self.append(entry, batch);
        }
        Answer::Done
    }

    fn append(&mut self, entry: Entry, batch: &mut Batch) {
        if let Some(open) = &mut self.slot.open {
            if let Some(trace) = entry.envelope.trace {
                batch.traces.push((open.entries, trace));
            }
            let data = entry.encode();
            open.entries += 1;
            open.bytes += data.len() as u64;
            batch.entries.push(data);
        }
        self.uncommitted.push_back(Arc::new(entry));
    }

    /// Halts a producer, and refuses its writes that have no place yet.
    fn refuse_producer(&mut self, halted: ProducerId, access: &mut Access, cx: &mut Context) {
        access.halt(halted);
        self.waiting.retain(|write| match write {
            Write::Publish { token, producer, .. } if *producer == halted => {
                cx.answer(*token, Err(access::detached()));
                false
            }
            _ => true,
        });
    }

    /// Refuses all writes that have no place yet, and halts their producers.
    pub fn refuse_waiting(&mut self, error: &Error, access: &mut Access, cx: &mut Context) {
        self.contests.refuse(error, cx);
        for write in std::mem::take(&mut self.waiting) {
            match write {
                Write::Publish { token, producer, .. } => {
                    access.halt(producer);
                    cx.answer(token, Err(error.clone()));
                }
                Write::Replicate(token, _)
                | Write::Copy { token, .. }
                | Write::Import { token, .. }
                | Write::Marker(token, ..)
                | Write::CheckRoom(token) => cx.answer(token, Err(error.clone())),
                Write::Barrier(_) => self.waiting.push_back(write),
            }
        }
    }

    pub fn ledger_created(&mut self, created: Result<LedgerId>, access: &mut Access, cx: &mut Context) {
        self.slot.created(created.as_ref().ok().copied());
        if let Err(error) = created
            && self.slot.open.is_none()
        {
            cx.emit(Effect::Notice(Notice::CannotOpenDataLedger(error.clone())));
            self.refuse_waiting(&error, access, cx);
        }
    }

    /// Takes in that the open ledger has committed this many entries.
    pub fn ledger_committed(&mut self, entries: u64, cx: &mut Context) {
        assert!(entries <= self.appended(), "a ledger committed {entries} of {} entries", self.appended());
        if cx.duty == Duty::Home && entries > self.stored {
            let new = (self.stored - self.committed) as usize..(entries - self.committed) as usize;
            cx.emit(Effect::Outgoing(Outgoing::Entries(self.uncommitted.range(new).cloned().collect())));
        }
        self.stored = self.stored.max(entries);
    }

    /// Takes the entries that the log is to get: those that are stored, and end at or before an offset. For a topic that
    /// stores nothing, those are all that have a place.
    pub fn take_committed(&mut self, end: Offset) -> Vec<Arc<Entry>> {
        let stored = self.uncommitted.len() - (self.appended() - self.stored) as usize;
        let count = self.uncommitted.partition_point(|entry| entry.envelope.end() <= end).min(stored);
        self.committed = self.stored.min(self.committed + count as u64);
        self.uncommitted.drain(..count).collect()
    }

    /// Takes in that the log has the entries of [`Self::take_committed`], and answers the writes that are done.
    pub fn finish_committed(&mut self, entries: &[Arc<Entry>], cx: &mut Context) {
        self.contests.note_committed(entries);
        // The index is past all of these, so of each run of one producer's entries only the last matters.
        for run in entries.chunk_by(|one, next| sender(one) == sender(next)) {
            self.sequencer.committed(&run[run.len() - 1].envelope, cx.index());
        }
        while let Some(placed) = self.placed.pop_front_if(|placed| placed.until <= self.committed) {
            match placed.then {
                Then::Answer(token, answer) => cx.answer(token, answer),
                Then::Resume(next) => cx.resume([next], &Ok(())),
            }
        }
    }

    /// Has the data ledger replaced if it is spent or stored the wrong way, or if there is none.
    pub fn roll_over_if_due(&mut self, unfit: &[LedgerId], cx: &mut Context) {
        // An internal partition has only a state.
        if cx.topic.name.is_internal() {
            return;
        }
        self.slot.forget_refusal();
        let log = cx.log();
        let is_spent = |open| retention_rules::is_spent(open, log.start(), cx.policies(), &cx.time);
        if self.slot.is_outdated(unfit, cx) || log.segments.back().is_some_and(is_spent) {
            self.slot.create_successor(cx);
        }
    }

    /// Has the data ledger replaced, so that it is sealed.
    pub fn roll_over(&mut self, cx: &mut Context) {
        self.slot.create_successor(cx);
    }

    /// The log and the entries on their way add up to what has been sequenced and appended.
    pub fn check_invariants(&self, cx: &Context) {
        let next = self.uncommitted.iter().fold(cx.log().end(), |next, entry| {
            assert_eq!(entry.envelope.offset, next, "an entry does not follow the one before");
            entry.envelope.end()
        });
        assert_eq!(next, self.sequencer.next_offset(), "an entry has a place and is nowhere");
        if let Some(open) = &self.slot.open {
            let segment = cx.log().segments.back().expect("an open ledger has a segment");
            assert_eq!((segment.ledger, segment.entries), (open.id, self.committed));
            assert_eq!(self.committed + self.uncommitted.len() as u64, open.entries);
        }
    }
}

/// All that tells one producer's entries from another's. Names and ids are the same in every region.
fn sender(Entry { envelope, .. }: &Entry) -> impl Eq {
    (&envelope.producer, envelope.kafka_sequence.map(|batch| batch.producer), &envelope.origin)
}
