//! Drives a [`Quorum`]: sends its runs, changes its ensemble in metadata, and closes the ledger.

mod ensemble;
mod lanes;
mod trace;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use geminga_metadata::Condition;
use geminga_protocol::trace::TraceContext;
use geminga_runtime::{Cx, Reply};
use geminga_storage::{Append, AppendClass, EntryData, EntryId, LedgerId, NodeId, StorageError};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::lanes::Task;
use self::lanes::{LaneId, Lanes};
use self::trace::Spans;
use crate::actor::Msg;
use crate::format::Preface;
use crate::quorum::{Quorum, Refusal, Run, STALL_MAX};
use crate::read::Source;
use crate::record::{Record, State};
use crate::records::retry_while_unavailable;
use crate::{Ledger, LedgerClass, LedgerError, LedgerEvent, LedgerMsg, LedgerSpec, Ledgers, OpenLedger};

/// The most bytes of committed entries that one writer keeps for a node that is behind.
const LAG_BYTES_MAX: u64 = 8 << 20;
/// How long a close waits for nodes beyond the quorum, to spare repair the work.
const DRAIN_MAX: Duration = Duration::from_millis(150);
/// A writer whose nodes keep changing gives up before its record grows large. The next starts afresh.
const FRAGMENTS_MAX: usize = 512;

pub(crate) enum WriterMsg {
    Answered(LaneId, Result<(), StorageError>),
    Timer,
    NodesChanged,
    /// The record, which the work of the present [`Errand`] has read or written.
    Recorded(Result<Record, LedgerError>),
}

impl From<WriterMsg> for LedgerMsg {
    fn from(message: WriterMsg) -> Self {
        Self(Msg::Writer(message))
    }
}

/// How writing ended.
pub(crate) struct Ending {
    pub committed: u64,
    pub failure: Option<LedgerError>,
}

/// What a writer is asking of the metadata store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Errand {
    /// Seeing that the store answers. A proposal cannot be withdrawn and stops the acks of those that
    /// leave from counting, so one made during an outage would cost the ledger a node that may come back.
    Consulting,
    Changing,
    Closing,
}

pub(crate) struct Writer {
    ledgers: Ledgers,
    id: LedgerId,
    spec: LedgerSpec,
    guard: Condition,
    recoveries: u32,
    source: Arc<Source>,
    on_event: Box<dyn Fn(LedgerEvent) + Send>,
    /// Until the first entry has been given it.
    preface: Option<Preface>,
    quorum: Quorum,
    lanes: Lanes,
    spans: Spans,
    errand: Option<(Errand, Task)>,
    timer: Option<(Instant, Task)>,
    closers: Vec<Reply<Result<u64, LedgerError>>>,
    drain_until: Option<Instant>,
    /// The nodes that were out of space since the last commit, and so are no spares.
    full: Vec<NodeId>,
    last_refusal: Option<StorageError>,
    /// This writer's part of the broker's total.
    lag_bytes: u64,
    _nodes_watch: Task,
}

impl Writer {
    pub fn start(
        ledgers: Ledgers,
        OpenLedger { id, record, guard, recoveries, description, .. }: OpenLedger,
        source: Arc<Source>,
        on_event: Box<dyn Fn(LedgerEvent) + Send>,
        cx: &mut Cx<Ledger>,
    ) -> Self {
        let (shared, address, mut seen) = (ledgers.0.clone(), cx.address().clone(), 0);
        let nodes_watch = cx.spawn(async move {
            loop {
                shared.directory.changed(&mut seen).await;
                address.send(WriterMsg::NodesChanged.into());
            }
        });
        Self {
            preface: Some(Preface::new(&record, description.into())),
            quorum: Quorum::new(&record.fragments[0].nodes, record.ack_quorum(), Instant::now()),
            ledgers,
            id,
            spec: record.spec,
            guard,
            recoveries,
            source,
            on_event,
            lanes: Lanes::default(),
            spans: Spans::default(),
            errand: None,
            timer: None,
            closers: Vec::new(),
            drain_until: None,
            full: Vec::new(),
            last_refusal: None,
            lag_bytes: 0,
            _nodes_watch: Task(nodes_watch),
        }
    }

    pub fn committed(&self) -> u64 {
        self.quorum.committed()
    }

    pub fn is_closing(&self) -> bool {
        !self.closers.is_empty()
    }

    pub fn append(&mut self, mut entries: Vec<EntryData>, cx: &mut Cx<Ledger>) -> Option<Ending> {
        if let Some(first) = entries.first_mut()
            && let Some(preface) = self.preface.take()
        {
            preface.attach(first);
        }
        let now = Instant::now();
        self.quorum.append(entries, now);
        self.drive(now, cx);
        None
    }

    pub fn trace(&mut self, entry: EntryId, parent: TraceContext) {
        self.spans.start(&self.ledgers.0.env.tracer, parent, (self.id, entry), &self.spec);
    }

    pub fn close(&mut self, reply: Reply<Result<u64, LedgerError>>, cx: &mut Cx<Ledger>) -> Option<Ending> {
        self.closers.push(reply);
        self.drive(Instant::now(), cx);
        None
    }

    pub fn handle(&mut self, message: WriterMsg, cx: &mut Cx<Ledger>) -> Option<Ending> {
        let now = Instant::now();
        if !matches!(message, WriterMsg::Answered(_, Ok(()))) {
            // What has been confirmed counts before anything that may change the ensemble or end the ledger.
            self.commit(now);
        }
        if let WriterMsg::Answered(lane, _) = &message
            && !self.lanes.take_answer(*lane)
        {
            return None;
        }
        let result = match message {
            WriterMsg::Answered(lane, Ok(())) => {
                self.quorum.answered(lane.node, Ok(()), now);
                cx.settle_soon();
                return None;
            }
            WriterMsg::Answered(lane, Err(error)) => self.refused(lane.node, error, now),
            WriterMsg::Timer => {
                self.timer = None;
                self.lanes.close_if_idle();
                Ok(())
            }
            WriterMsg::NodesChanged => Ok(()),
            WriterMsg::Recorded(Ok(record)) if matches!(self.errand, Some((Errand::Closing, _))) => {
                self.source.set_record(record);
                return Some(self.end(None));
            }
            WriterMsg::Recorded(record) => record.and_then(|record| self.recorded(record, now, cx)),
        };
        let reviewed = result.and_then(|()| {
            self.drive(now, cx);
            self.review(now, cx)
        });
        reviewed.err().map(|error| self.end(Some(error)))
    }

    fn refused(&mut self, node: NodeId, error: StorageError, now: Instant) -> Result<(), LedgerError> {
        let refusal = match &error {
            StorageError::Fenced(_) => return Err(LedgerError::Fenced),
            StorageError::Deleted(_) => return Err(LedgerError::Deleted),
            StorageError::Invalid(_) => return Err(LedgerError::Invalid(error.to_string())),
            StorageError::Unreachable(_) => Refusal::Unreachable,
            StorageError::Full => Refusal::Full,
            StorageError::Failed(_) | StorageError::WrongNode { .. } => Refusal::Broken,
        };
        if refusal == Refusal::Full && !self.full.contains(&node) {
            self.full.push(node);
        }
        self.ledgers.0.directory.revise(|roster| roster.refused(node, &error));
        self.quorum.answered(node, Err(refusal), now);
        self.last_refusal = Some(error);
        Ok(())
    }

    /// Commits, sends and closes as far as it can.
    pub fn drive(&mut self, now: Instant, cx: &mut Cx<Ledger>) {
        self.commit(now);
        let committed = self.committed().checked_sub(1);
        let class = match self.spec.class {
            LedgerClass::Data => AppendClass::Data,
            LedgerClass::State => AppendClass::State,
        };
        while let Some(Run { node, first, entries }) = self.quorum.poll_run(now) {
            let run = first..first + entries.len() as u64;
            let traces = if self.spans.any() { self.spans.within(run) } else { Vec::new() };
            let append = Append {
                ledger: self.id,
                first,
                entries,
                committed,
                class,
                recoveries: Some(self.recoveries),
                traces,
            };
            self.lanes.push(node, self.ledgers.0.directory.send(node, |to| to.append(append)), cx);
        }
        let mut wake = self.quorum.deadline(now);
        if self.is_finished() && self.errand.is_none() {
            let until = *self.drain_until.get_or_insert(now + DRAIN_MAX);
            if self.quorum.is_drained() || now >= until {
                self.record_close(cx);
            } else {
                wake = wake.into_iter().chain([until]).min();
            }
        }
        if let Some(wake) = wake.filter(|wake| self.timer.as_ref().is_none_or(|(set, _)| wake < set)) {
            let timer = async move {
                sleep_until(wake).await;
                WriterMsg::Timer.into()
            };
            self.timer = Some((wake, Task(cx.run(timer))));
        }
    }

    fn commit(&mut self, now: Instant) {
        let (shared, before) = (&self.ledgers.0, self.committed());
        let others = shared.lag_bytes.load(Relaxed) - self.lag_bytes;
        self.quorum.advance(shared.config.lag_bytes_max.saturating_sub(others).min(LAG_BYTES_MAX), now);
        let lag_bytes = self.quorum.lag_bytes();
        if lag_bytes != self.lag_bytes {
            // The sum wraps, so this subtracts when the lag has shrunk.
            shared.lag_bytes.fetch_add(lag_bytes.wrapping_sub(self.lag_bytes), Relaxed);
            self.lag_bytes = lag_bytes;
        }
        if self.committed() > before {
            if self.spans.any() {
                self.spans.committed(self.quorum.committed());
            }
            self.full.clear();
            self.last_refusal = None;
            (self.on_event)(LedgerEvent::Committed(self.committed()));
        }
    }

    /// Whether it is to close and everything is committed.
    fn is_finished(&self) -> bool {
        self.is_closing() && self.committed() == self.quorum.end()
    }

    /// Starts a change of ensemble if one would help, and gives up if nothing will.
    fn review(&mut self, now: Instant, cx: &mut Cx<Ledger>) -> Result<(), LedgerError> {
        if self.errand.is_none() && !self.is_finished() && self.next_ensemble(now).is_some() {
            self.start_errand(Errand::Consulting, require_open, cx);
        }
        let changing = matches!(self.errand, Some((Errand::Changing, _)));
        if self.quorum.is_out_of_space() && !changing && self.next_ensemble(now).is_none() {
            return Err(LedgerError::Full);
        }
        if self.quorum.is_stalled(now) {
            let reason =
                self.last_refusal.as_ref().map_or("too few answered".into(), StorageError::to_string);
            return Err(LedgerError::Unavailable(format!(
                "{} storage nodes did not confirm a write to ledger {} in {STALL_MAX:?} ({reason}): see \
                 `geminga cluster status`",
                self.spec.ack_quorum, self.id
            )));
        }
        Ok(())
    }

    fn next_ensemble(&self, now: Instant) -> Option<Vec<NodeId>> {
        let (members, troubled): (Vec<_>, Vec<_>) =
            (self.quorum.nodes().collect(), self.quorum.troubled(now).collect());
        let next = |roster: &mut _| ensemble::next(roster, &self.spec, &members, &troubled, &self.full);
        self.ledgers.0.directory.roster(next)
    }

    fn recorded(&mut self, record: Record, now: Instant, cx: &mut Cx<Ledger>) -> Result<(), LedgerError> {
        let record = self.source.set_record(record);
        if let Some((Errand::Changing, _)) = self.errand.take() {
            self.quorum.changed();
        } else if let Some(nodes) = self.next_ensemble(now).filter(|_| !self.is_finished()) {
            if record.fragments.len() >= FRAGMENTS_MAX {
                return Err(LedgerError::Unavailable(format!(
                    "ledger {} has changed storage nodes {FRAGMENTS_MAX} times: see `geminga cluster status`",
                    self.id
                )));
            }
            self.record_change(nodes, now, cx);
        }
        Ok(())
    }

    fn record_change(&mut self, nodes: Vec<NodeId>, now: Instant, cx: &mut Cx<Ledger>) {
        let dropped =
            self.quorum.troubled(now).filter(|node| !nodes.contains(node) && !self.full.contains(node));
        self.ledgers.0.directory.revise(|roster| dropped.for_each(|node| roster.shun(node, now)));
        let names: Vec<_> = nodes.iter().map(NodeId::to_string).collect();
        tracing::info!(
            "ledger {} moves to nodes {} at entry {}",
            self.id,
            names.join(", "),
            self.committed()
        );
        self.lanes.retain(&nodes);
        let change = self.quorum.propose(nodes, now);
        let edit = move |record: &mut Record| require_open(record).map(|()| record.change(&change));
        self.start_errand(Errand::Changing, edit, cx);
    }

    fn record_close(&mut self, cx: &mut Cx<Ledger>) {
        let (entries, doubted) = (self.committed(), self.quorum.doubted());
        let edit = move |record: &mut Record| match record.state {
            // By an earlier attempt whose reply was lost, or by a recovery, which found the same.
            State::Closed(closed) if closed == entries => Ok(()),
            _ => require_open(record).map(|()| record.close(entries, &doubted)),
        };
        self.start_errand(Errand::Closing, edit, cx);
    }

    fn start_errand(
        &mut self,
        errand: Errand,
        edit: impl Fn(&mut Record) -> Result<(), LedgerError> + Send + Sync + 'static,
        cx: &mut Cx<Ledger>,
    ) {
        let (ledgers, id, guard) = (self.ledgers.clone(), self.id, self.guard.clone());
        let task = cx.run(async move {
            WriterMsg::Recorded(
                retry_while_unavailable(|| ledgers.0.records.update(id, Some(&guard), &edit)).await,
            )
            .into()
        });
        self.errand = Some((errand, Task(task)));
    }

    fn end(&mut self, failure: Option<LedgerError>) -> Ending {
        let committed = self.committed();
        if let Some(error) = &failure {
            (self.on_event)(LedgerEvent::Failed(error.clone()));
        }
        for closer in self.closers.drain(..) {
            drop(closer.send(failure.clone().map_or(Ok(committed), Err)));
        }
        Ending { committed, failure }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.ledgers.0.lag_bytes.fetch_sub(self.lag_bytes, Relaxed);
    }
}

fn require_open(record: &mut Record) -> Result<(), LedgerError> {
    if record.state == State::Open { Ok(()) } else { Err(LedgerError::Fenced) }
}
