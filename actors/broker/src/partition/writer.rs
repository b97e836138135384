//! The way of an entry: sequenced, appended to the open ledger, committed, made readable, answered.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_ledger::{EntryData, LedgerId};
use geminga_protocol::messaging::Receipt;
use geminga_protocol::{Error, Region, Result, Timestamp};
use geminga_runtime::{Credit, Reply};

use super::ledgers::{Appending, Successor};
use super::sequencer::Sequencer;
use super::{Cx, Partition, PartitionMsg, ProducerId, Role, retention};
use crate::Replicated;
use crate::cluster::records::Link;
use crate::log::{Marks, Segment};
use crate::observe::traffic::Flow;
use crate::subscription::SubscriptionMsg;

/// Runs once every write before it is committed or refused.
pub(super) type Barrier = Box<dyn FnOnce(&mut Partition, &mut Cx) + Send>;

pub(super) enum Write {
    /// With `early`, the producer hears back as soon as the entry has its place.
    Publish {
        producer: ProducerId,
        entry: Box<Entry>,
        early: bool,
        credit: Arc<Credit>,
        reply: Reply<Result<Receipt>>,
    },
    Replicate(Vec<Replicated>, Credit, Reply<Result<()>>),
    Barrier(Barrier),
}

/// What happens when the entries of a write, and all before them, are committed.
enum Then {
    Nothing,
    Receipt(Reply<Result<Receipt>>, Receipt),
    Answer(Reply<Result<()>>, Result<()>),
    Run(Barrier),
}

struct Pending {
    /// How many entries the open ledger has with this write's.
    until: u64,
    then: Then,
    _credit: Arc<Credit>,
}

/// Both queues are bounded by the credit that their writes hold.
pub(super) struct Writer {
    sequencer: Sequencer,
    /// Writes that have no place yet, because no ledger is open or the open one is being left.
    waiting: VecDeque<Write>,
    pending: VecDeque<Pending>,
    uncommitted: VecDeque<Arc<Entry>>,
    pub ledger: Option<Appending>,
    pub successor: Successor,
}

impl Writer {
    pub fn new(committed: &Marks, region: &Region) -> Self {
        let (waiting, pending, uncommitted, ledger, successor) = Default::default();
        Self {
            sequencer: Sequencer::new(committed, region.clone()),
            waiting,
            pending,
            uncommitted,
            ledger,
            successor,
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.waiting.is_empty() && self.pending.is_empty()
    }

    /// Whether a later load can go on in the same origin with nothing but the committed marks.
    pub fn is_resumable(&self) -> bool {
        self.is_quiet() && !self.sequencer.has_restricted()
    }

    fn entries(&self) -> u64 {
        self.ledger.as_ref().map_or(0, |ledger| ledger.entries)
    }
}

impl Partition {
    pub(super) fn write(&mut self, write: Write, cx: &mut Cx) {
        self.writer.waiting.push_back(write);
        self.advance_writes(cx);
    }

    /// Like [`Self::write`], and those of one burst reach the ledger together.
    pub(super) fn write_soon(&mut self, write: Write, cx: &mut Cx) {
        self.writer.waiting.push_back(write);
        cx.settle_soon();
    }

    pub(super) fn after_writes(
        &mut self,
        cx: &mut Cx,
        then: impl FnOnce(&mut Self, &mut Cx) + Send + 'static,
    ) {
        self.write(Write::Barrier(Box::new(then)), cx);
    }

    /// Moves every write on as far as it can go.
    pub(super) fn advance_writes(&mut self, cx: &mut Cx) {
        // A new ledger takes nothing until the old one is all committed, so a crash leaves no gap.
        if self.writer.pending.is_empty()
            && let Some((open, quorum)) = self.writer.successor.take_ready()
        {
            let next = self.start_appending(open, quorum, cx);
            let mut index = self.log.index.write();
            let (last, end) = (index.segments.back().cloned(), index.marks.end);
            index.segments.push_back(Segment::empty(next.id, end));
            drop(index);
            self.writer.sequencer.start_ledger();
            if let Some((old, summary)) = self.writer.ledger.replace(next).zip(last) {
                self.seal(summary, Some(old), cx);
            }
        }
        let open = match self.writer.ledger {
            Some(_) => !matches!(self.writer.successor, Successor::Ready(..)),
            None => !self.persistent,
        };
        let (now, mut encoded) = (self.shared.env.clock.now(), Vec::new());
        while let Some(write) =
            self.writer.waiting.pop_front_if(|write| open || matches!(write, Write::Barrier(_)))
        {
            self.sequence(write, now, &mut encoded, cx);
        }
        if let Some(ledger) = self.writer.ledger.as_ref().filter(|_| !encoded.is_empty()) {
            ledger.handle.append(encoded);
        }
        if !self.persistent {
            self.commit(self.writer.uncommitted.len(), cx);
        }
        self.answer_committed(cx);

        let full = |ledger: &Appending| ledger.bytes >= retention::ledger_bytes(&self.topic.policies);
        match (&self.writer.ledger, &self.writer.successor) {
            (None, Successor::None | Successor::Refused) if !self.writer.waiting.is_empty() => {
                self.create(Role::Data, cx)
            }
            (Some(ledger), Successor::None) if full(ledger) => self.create(Role::Data, cx),
            _ => {}
        }
    }

    /// Gives a write its place, and adds what the open ledger is to get to `encoded`.
    fn sequence(&mut self, write: Write, now: Timestamp, encoded: &mut Vec<EntryData>, cx: &mut Cx) {
        let sequencer = &mut self.writer.sequencer;
        let (entries, then, credit) = match write {
            Write::Barrier(barrier) => (Vec::new(), Then::Run(barrier), Arc::default()),
            Write::Publish { producer, entry, early, credit, reply } => {
                let count = entry.envelope.count;
                let placed = sequencer.publish(*entry, &self.log.index.read().marks, now);
                let placed = match placed {
                    Ok(placed) => placed,
                    Err(error) => {
                        drop(reply.send(Err(error)));
                        return self.refuse_waiting(Some(producer), &super::access::detached(), cx);
                    }
                };
                let receipt = match placed.as_ref().map(|entry| &entry.envelope) {
                    _ if early || !self.persistent => Receipt::Accepted,
                    None => Receipt::Duplicate,
                    Some(envelope) => Receipt::Stored {
                        duplicates: count - envelope.count,
                        offset: envelope.offset,
                        origin: envelope.origin.clone(),
                        sequence: envelope.origin_sequence,
                    },
                };
                let then = if early {
                    drop(reply.send(Ok(receipt)));
                    Then::Nothing
                } else {
                    Then::Receipt(reply, receipt)
                };
                (Vec::from_iter(placed), then, credit)
            }
            Write::Replicate(entries, credit, reply) => {
                let mut placed = Vec::with_capacity(entries.len());
                let result = entries.into_iter().try_for_each(|Replicated { follows, entry }| {
                    sequencer.replicate(entry, follows, now).map(|entry| placed.extend(entry))
                });
                (placed, Then::Answer(reply, result), credit.into())
            }
        };
        if let Some(ledger) = self.writer.ledger.as_mut().filter(|_| !entries.is_empty()) {
            if self.handle.is_tracing() {
                let traced =
                    (ledger.entries..).zip(&entries).filter_map(|(id, it)| Some((id, it.envelope.trace?)));
                traced.for_each(|(id, parent)| ledger.handle.trace(id, parent));
            }
            ledger.entries += entries.len() as u64;
            encoded
                .extend(entries.iter().map(Entry::encode).inspect(|data| ledger.bytes += data.len() as u64));
        }
        self.writer.uncommitted.extend(entries.into_iter().map(Arc::new));
        self.writer.pending.push_back(Pending { until: self.writer.entries(), then, _credit: credit });
    }

    /// Refuses the writes that have no place yet, of one producer or of all, and halts their producers.
    pub(super) fn refuse_waiting(&mut self, only: Option<ProducerId>, error: &Error, cx: &mut Cx) {
        only.inspect(|producer| self.access.halt(*producer));
        for write in std::mem::take(&mut self.writer.waiting) {
            match write {
                Write::Publish { producer, reply, .. } if only.is_none_or(|only| only == producer) => {
                    self.access.halt(producer);
                    drop(reply.send(Err(error.clone())));
                }
                Write::Replicate(_, _, reply) if only.is_none() => drop(reply.send(Err(error.clone()))),
                kept => self.writer.waiting.push_back(kept),
            }
        }
        if only.is_none() {
            self.advance_writes(cx);
        }
    }

    /// Takes in that the open ledger has committed this many entries.
    pub(super) fn data_committed(&mut self, entries: u64, cx: &mut Cx) {
        let still_open = self.writer.entries().saturating_sub(entries) as usize;
        self.commit(self.writer.uncommitted.len().saturating_sub(still_open), cx);
        self.answer_committed(cx);
        self.advance_writes(cx);
    }

    fn commit(&mut self, count: usize, cx: &mut Cx) {
        if count == 0 {
            return;
        }
        let entries: Vec<_> = self.writer.uncommitted.drain(..count).collect();
        for entry in &entries {
            let flow = if entry.envelope.origin == self.log.origin { Flow::In } else { Flow::Replicated };
            self.handle.0.counters.add(flow, entry.envelope.count.into(), entry.body.len() as u64);
        }
        self.apply_waiting_claims(&entries);
        self.log.extend(entries.clone());
        if self.log.index.read().marks.deleted_to > entries[0].envelope.offset {
            self.skip_deleted();
        }
        let index = self.log.index.read();
        // The marks are past all of these, so of each run of one producer's entries only the last matters.
        let runs = entries.chunk_by(|one, next| sender(one) == sender(next));
        for last in runs.filter_map(<[_]>::last) {
            self.writer.sequencer.committed(&last.envelope, &index.marks);
        }
        let next_delay = index.marks.delays.next_opening();
        drop(index);

        self.subscriptions.tell_consumed(|| SubscriptionMsg::Grew);
        self.set_delay_alarm(next_delay, cx);
        self.note_committed(entries.iter().map(|entry| entry.memory_bytes() as u64).sum(), cx);
    }

    fn answer_committed(&mut self, cx: &mut Cx) {
        loop {
            let committed = self.writer.entries().saturating_sub(self.writer.uncommitted.len() as u64);
            let Some(pending) = self.writer.pending.pop_front_if(|pending| pending.until <= committed) else {
                return;
            };
            match pending.then {
                Then::Nothing => {}
                Then::Receipt(reply, receipt) => drop(reply.send(Ok(receipt))),
                Then::Answer(reply, result) => drop(reply.send(result)),
                Then::Run(barrier) => barrier(self, cx),
            }
        }
    }

    /// Closes a full ledger and records its summary, while writing goes on in the next.
    pub(super) fn seal(&mut self, summary: Segment, writer: Option<Appending>, cx: &mut Cx) {
        let (store, id) = (self.store.clone(), summary.ledger);
        let handle = writer.map(|writer| writer.handle);
        cx.run(
            async move { PartitionMsg::Sealed(id, store.seal(id, handle, Link::Data(Some(summary))).await) },
        );
    }

    pub(super) fn sealed(&mut self, id: LedgerId) {
        self.ledgers.closed(id);
        let mut index = self.log.index.write();
        if let Some(segment) = index.segments.iter_mut().rfind(|segment| segment.ledger == id) {
            segment.sealed = true;
        }
    }
}

/// All that tells one producer's entries from another's. Names and ids are the same in every region.
fn sender(Entry { envelope, .. }: &Entry) -> impl Eq {
    (&envelope.producer, envelope.numbering.map(|batch| batch.producer), &envelope.origin)
}
