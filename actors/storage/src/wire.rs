//! The tarpc service. Its types travel as postcard, so they never change: a new need gets a new method.

use std::ops::Range;

use geminga_protocol::rpc::Payload;
use geminga_protocol::trace::TraceContext;
use serde::{Deserialize, Serialize};

use crate::{
    Append, AppendClass, EntryData, EntryId, LedgerId, NodeId, Read, ReadOutcome, Status, StorageError,
};

type Result<T> = std::result::Result<T, StorageError>;

/// [`crate::StorageNode`], with the node that the caller means named in every call.
#[tarpc::service]
pub(crate) trait StorageService {
    async fn append(node: NodeId, append: WireAppend) -> Result<()>;
    async fn read(node: NodeId, read: Read) -> Result<WireOutcome>;
    async fn fence(node: NodeId, ledger: LedgerId) -> Result<Option<EntryId>>;
    async fn held(node: NodeId, ledger: LedgerId) -> Result<Vec<Range<EntryId>>>;
    async fn repaired(node: NodeId, ledger: LedgerId) -> Result<()>;
    async fn delete(node: NodeId, ledgers: Vec<LedgerId>) -> Result<()>;
    async fn ledgers(node: NodeId, after: Option<LedgerId>, limit: usize) -> Result<Vec<LedgerId>>;
    async fn status(node: NodeId) -> Result<Status>;
}

type WireEntries = Vec<(Payload, Payload)>;

fn pack(entries: Vec<EntryData>) -> WireEntries {
    entries.into_iter().map(|entry| (Payload(entry.head), Payload(entry.body))).collect()
}

fn unpack(entries: WireEntries) -> Vec<EntryData> {
    entries.into_iter().map(|(head, body)| EntryData { head: head.0, body: body.0 }).collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WireAppend {
    ledger: LedgerId,
    first: EntryId,
    entries: WireEntries,
    committed: Option<EntryId>,
    class: AppendClass,
    traces: Vec<TraceContext>,
}

impl From<Append> for WireAppend {
    fn from(Append { ledger, first, entries, committed, class, traces }: Append) -> Self {
        Self { ledger, first, entries: pack(entries), committed, class, traces }
    }
}

impl From<WireAppend> for Append {
    fn from(WireAppend { ledger, first, entries, committed, class, traces }: WireAppend) -> Self {
        Self { ledger, first, entries: unpack(entries), committed, class, traces }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum WireOutcome {
    Entries(WireEntries),
    Absent,
    Unknown,
    Damaged,
}

impl From<ReadOutcome> for WireOutcome {
    fn from(outcome: ReadOutcome) -> Self {
        match outcome {
            ReadOutcome::Entries(entries) => Self::Entries(pack(entries)),
            ReadOutcome::Absent => Self::Absent,
            ReadOutcome::Unknown => Self::Unknown,
            ReadOutcome::Damaged => Self::Damaged,
        }
    }
}

impl From<WireOutcome> for ReadOutcome {
    fn from(outcome: WireOutcome) -> Self {
        match outcome {
            WireOutcome::Entries(entries) => Self::Entries(unpack(entries)),
            WireOutcome::Absent => Self::Absent,
            WireOutcome::Unknown => Self::Unknown,
            WireOutcome::Damaged => Self::Damaged,
        }
    }
}
