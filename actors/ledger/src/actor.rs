//! The ledger actor, and the handle that a partition holds.

use std::sync::Arc;

use futures::FutureExt;
use geminga_protocol::trace::TraceContext;
use geminga_runtime::{Actor, Address, Cx, Failure, Reply};
use geminga_storage::{EntryData, EntryId, LedgerId};
use tokio::time::Instant;

use crate::read::Source;
use crate::writer::{Ending, Writer, WriterMsg};
use crate::{LedgerError, Ledgers, OpenLedger};

/// What a writer tells its partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LedgerEvent {
    /// The entries below this id are committed.
    Committed(u64),
    /// Nothing more will be reported as committed. Only [`Ledgers::recover`] can say which of the
    /// remaining entries are kept.
    Failed(LedgerError),
}

/// What a [`Ledger`] receives, by way of a [`LedgerHandle`].
pub struct LedgerMsg(pub(crate) Msg);

pub(crate) enum Msg {
    Append(Vec<EntryData>),
    Trace(EntryId, TraceContext),
    Read(EntryId, usize, Reply<Result<Vec<EntryData>, LedgerError>>),
    Close(Reply<Result<u64, LedgerError>>),
    Writer(WriterMsg),
}

/// One ledger, being written or read.
pub struct Ledger {
    source: Arc<Source>,
    phase: Phase,
}

enum Phase {
    Writing(Box<Writer>),
    Ended(Ending),
}

impl Ledger {
    /// The one writer of a new ledger. `on_event` runs inside the actor, so it only passes the event on.
    pub fn writer(
        ledgers: Ledgers,
        open: OpenLedger,
        on_event: impl Fn(LedgerEvent) + Send + 'static,
        cx: &mut Cx<Self>,
    ) -> Self {
        let source = Source::new(ledgers.clone(), open.id, Some(open.record.clone()));
        let writer = Writer::start(ledgers, open, source.clone(), Box::new(on_event), cx);
        Self { source, phase: Phase::Writing(Box::new(writer)) }
    }

    /// A reader of a ledger that was closed with this many entries. It needs no metadata store.
    pub fn sealed(ledgers: Ledgers, id: LedgerId, entries: u64, _: &mut Cx<Self>) -> Self {
        let ending = Ending { committed: entries, failure: None };
        Self { source: Source::new(ledgers, id, None), phase: Phase::Ended(ending) }
    }

    /// How many entries are committed.
    fn length(&self) -> u64 {
        match &self.phase {
            Phase::Writing(writer) => writer.committed(),
            Phase::Ended(ending) => ending.committed,
        }
    }
}

impl Actor for Ledger {
    type Msg = LedgerMsg;
    const KIND: &'static str = "ledger";

    fn handle(&mut self, LedgerMsg(message): LedgerMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        let ending = match (message, &mut self.phase) {
            (Msg::Read(from, bytes_max, reply), _) => {
                let (source, length) = (self.source.clone(), self.length());
                cx.spawn(answer(reply, async move { source.read(from, length, bytes_max).await }));
                None
            }
            (Msg::Append(entries), Phase::Writing(writer)) if !writer.is_closing() => {
                writer.append(entries, cx)
            }
            (Msg::Trace(entry, parent), phase) => {
                if let Phase::Writing(writer) = phase {
                    writer.trace(entry, parent);
                }
                None
            }
            (Msg::Close(reply), Phase::Writing(writer)) => writer.close(reply, cx),
            (Msg::Writer(message), Phase::Writing(writer)) => writer.handle(message, cx),
            (Msg::Close(reply), Phase::Ended(Ending { committed, failure })) => {
                drop(reply.send(failure.clone().map_or(Ok(*committed), Err)));
                None
            }
            // The partition may not have heard of the failure yet.
            (Msg::Writer(_), _) | (Msg::Append(_), Phase::Ended(Ending { failure: Some(_), .. })) => None,
            (Msg::Append(_), _) => return Err("entries were appended to a closed ledger".into()),
        };
        if let Some(ending) = ending {
            self.phase = Phase::Ended(ending);
        }
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx<Self>) {
        if let Phase::Writing(writer) = &mut self.phase {
            writer.drive(Instant::now(), cx);
        }
    }
}

/// Does the work for as long as someone waits for it.
async fn answer<T>(mut reply: Reply<T>, work: impl Future<Output = T>) {
    tokio::select! {
        biased;
        () = reply.closed() => {}
        result = work => drop(reply.send(result)),
    }
}

/// The way to a [`Ledger`]. Calls take effect in the order they are made, whenever they are awaited.
#[derive(Clone, Debug, PartialEq)]
pub struct LedgerHandle(Address<LedgerMsg>);

impl From<Address<LedgerMsg>> for LedgerHandle {
    fn from(address: Address<LedgerMsg>) -> Self {
        Self(address)
    }
}

impl LedgerHandle {
    /// Appends entries, whose ids count from 0. The caller bounds the bytes that are not yet committed.
    pub fn append(&self, entries: Vec<EntryData>) {
        self.0.send(LedgerMsg(Msg::Append(entries)));
    }

    /// Says that an entry which is about to be appended is part of a trace.
    pub fn trace(&self, entry: EntryId, parent: TraceContext) {
        self.0.send(LedgerMsg(Msg::Trace(entry, parent)));
    }

    /// Reads committed entries: at least one, and no more than fit in `bytes_max` after that.
    pub fn read(
        &self,
        from: EntryId,
        bytes_max: usize,
    ) -> impl Future<Output = Result<Vec<EntryData>, LedgerError>> + Send + use<> {
        self.0.ask(move |reply| LedgerMsg(Msg::Read(from, bytes_max, reply))).map(or_ended)
    }

    /// Waits for what was appended, closes the ledger in metadata, and returns how many entries it has.
    /// It waits for as long as the store is away. The actor goes on serving reads.
    pub fn close(&self) -> impl Future<Output = Result<u64, LedgerError>> + Send + use<> {
        self.0.ask(|reply| LedgerMsg(Msg::Close(reply))).map(or_ended)
    }

    /// Stops the actor. A ledger that is still open stays so until it is recovered.
    pub fn stop(&self) {
        self.0.stop();
    }
}

fn or_ended<T>(answer: Option<Result<T, LedgerError>>) -> Result<T, LedgerError> {
    answer.unwrap_or_else(|| Err(LedgerError::Unavailable("the ledger's actor has ended: try again".into())))
}
