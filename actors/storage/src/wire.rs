//! The tarpc service. Its calls and replies are tagged messages, and entries travel beside them with no copy.
//!
//! Every call names the node that the caller means. Every reply has the node's [`StorageError`] under tag 1. The
//! error around a reply is the transport's own, for a method that the node does not know.

use std::ops::Range;

use geminga_metadata::StoreId;
use geminga_protocol::rpc::{Payload, Tagged};
use geminga_protocol::trace::TraceContext;
use geminga_runtime::clock::TaggedReading;
use prost::Message;

use crate::{
    Append, AppendClass, EntryData, EntryId, Health, LedgerId, NodeId, Read, ReadOutcome, Status,
    StorageError,
};

type Result<T> = std::result::Result<T, StorageError>;
pub(crate) type Sent<T> = geminga_protocol::Result<Tagged<T>>;
/// Each entry's head and body.
pub(crate) type Entries = Vec<(Payload, Payload)>;

/// [`crate::StorageNode`]. Methods are only ever appended.
#[tarpc::service]
pub(crate) trait StorageService {
    async fn append(call: Tagged<AppendCall>, entries: Entries) -> Sent<Done>;
    async fn read(call: Tagged<ReadCall>) -> geminga_protocol::Result<(Tagged<ReadReply>, Entries)>;
    async fn fence(call: Tagged<LedgerCall>) -> Sent<FenceReply>;
    async fn held(call: Tagged<LedgerCall>) -> Sent<HeldReply>;
    async fn repaired(call: Tagged<LedgerCall>) -> Sent<Done>;
    async fn delete(call: Tagged<DeleteCall>) -> Sent<Done>;
    async fn ledgers(call: Tagged<ListCall>) -> Sent<ListReply>;
    async fn status(call: Tagged<StatusCall>) -> Sent<StatusReply>;
    async fn erase(call: Tagged<DeleteCall>) -> Sent<Done>;
}

/// Each of these travels as its place in the list, from 1. They are only ever appended to.
const CLASSES: [AppendClass; 4] =
    [AppendClass::Data, AppendClass::State, AppendClass::Recovery, AppendClass::Repair];
const HEALTHS: [Health; 3] = [Health::Up, Health::Full, Health::Failed];
const LACKS: [ReadOutcome; 3] = [ReadOutcome::Absent, ReadOutcome::Unknown, ReadOutcome::Damaged];

fn code_of<T: PartialEq>(list: &[T], value: &T) -> u32 {
    list.iter().position(|listed| listed == value).map_or(0, |place| place as u32 + 1)
}

fn by_code<T: Clone>(list: &[T], code: u32) -> Option<T> {
    list.get(code.checked_sub(1)? as usize).cloned()
}

fn pack(entries: Vec<EntryData>) -> Entries {
    entries.into_iter().map(|entry| (Payload(entry.head), Payload(entry.body))).collect()
}

fn unpack(entries: Entries) -> Vec<EntryData> {
    entries.into_iter().map(|(head, body)| EntryData { head: head.0, body: body.0 }).collect()
}

pub(crate) fn numbers(ledgers: Vec<LedgerId>) -> Vec<u64> {
    ledgers.into_iter().map(|id| id.0).collect()
}

pub(crate) fn ledgers(numbers: Vec<u64>) -> Vec<LedgerId> {
    numbers.into_iter().map(LedgerId).collect()
}

#[derive(Message)]
pub(crate) struct AppendCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, tag = "2")]
    ledger: u64,
    #[prost(uint64, tag = "3")]
    first: u64,
    #[prost(uint64, optional, tag = "4")]
    committed: Option<u64>,
    #[prost(uint32, tag = "5")]
    class: u32,
    /// Each as the value of a `traceparent` header.
    #[prost(string, repeated, tag = "6")]
    traces: Vec<String>,
    #[prost(uint32, optional, tag = "7")]
    recoveries: Option<u32>,
}

impl AppendCall {
    pub fn new(node: NodeId, append: Append) -> (Self, Entries) {
        let Append { ledger, first, entries, committed, class, recoveries, traces } = append;
        let class = code_of(&CLASSES, &class);
        let traces = traces.iter().map(TraceContext::to_string).collect();
        (Self { node: node.0, ledger: ledger.0, first, committed, class, traces, recoveries }, pack(entries))
    }

    pub fn into_append(self, entries: Entries) -> Result<Append> {
        let unknown =
            || StorageError::Invalid(format!("append class {} is unknown: upgrade this node", self.class));
        Ok(Append {
            ledger: LedgerId(self.ledger),
            first: self.first,
            entries: unpack(entries),
            committed: self.committed,
            class: by_code(&CLASSES, self.class).ok_or_else(unknown)?,
            recoveries: self.recoveries,
            traces: self.traces.iter().filter_map(|text| TraceContext::parse(text.as_bytes())).collect(),
        })
    }
}

#[derive(Message)]
pub(crate) struct ReadCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, tag = "2")]
    ledger: u64,
    #[prost(uint64, tag = "3")]
    first: u64,
    #[prost(uint64, tag = "4")]
    last: u64,
    #[prost(uint64, tag = "5")]
    bytes_max: u64,
    #[prost(bool, tag = "6")]
    fence: bool,
}

impl ReadCall {
    pub fn new(node: NodeId, Read { ledger, first, last, bytes_max, fence }: Read) -> Self {
        Self { node: node.0, ledger: ledger.0, first, last, bytes_max: bytes_max as u64, fence }
    }

    pub fn to_read(&self) -> Read {
        let bytes_max = usize::try_from(self.bytes_max).unwrap_or(usize::MAX);
        Read {
            ledger: LedgerId(self.ledger),
            first: self.first,
            last: self.last,
            bytes_max,
            fence: self.fence,
        }
    }
}

#[derive(Message)]
pub(crate) struct LedgerCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, tag = "2")]
    pub ledger: u64,
}

#[derive(Message)]
pub(crate) struct DeleteCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, repeated, tag = "2")]
    pub ledgers: Vec<u64>,
}

#[derive(Message)]
pub(crate) struct ListCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, optional, tag = "2")]
    pub after: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
}

#[derive(Message)]
pub(crate) struct StatusCall {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
}

/// A [`StorageError`].
#[derive(Message)]
struct Failure {
    #[prost(uint32, tag = "1")]
    code: u32,
    #[prost(string, tag = "2")]
    reason: String,
    /// The ledger, or the node that was called.
    #[prost(fixed64, tag = "3")]
    subject: u64,
    /// The node that answered.
    #[prost(fixed64, tag = "4")]
    found: u64,
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        let none = Self::default();
        match error {
            StorageError::Fenced(ledger) => Self { code: 1, subject: ledger.0, ..none },
            StorageError::Deleted(ledger) => Self { code: 2, subject: ledger.0, ..none },
            StorageError::Full => Self { code: 3, ..none },
            StorageError::Failed(reason) => Self { code: 4, reason, ..none },
            StorageError::WrongNode { expected, found } => {
                Self { code: 5, subject: expected.0, found: found.0, ..none }
            }
            StorageError::Unreachable(reason) => Self { code: 6, reason, ..none },
            StorageError::Invalid(reason) => Self { code: 7, reason, ..none },
        }
    }
}

impl From<Failure> for StorageError {
    fn from(Failure { code, reason, subject, found }: Failure) -> Self {
        match code {
            1 => Self::Fenced(LedgerId(subject)),
            2 => Self::Deleted(LedgerId(subject)),
            3 => Self::Full,
            4 => Self::Failed(reason),
            5 => Self::WrongNode { expected: NodeId(subject), found: NodeId(found) },
            7 => Self::Invalid(reason),
            // A later version's error says as little as silence does.
            _ => Self::Unreachable(reason),
        }
    }
}

fn check(failure: Option<Failure>) -> Result<()> {
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

/// A message that holds the result of a call.
pub(crate) trait Reply: Message + Default {
    type Value;

    fn from_result(result: Result<Self::Value>) -> Self;
    fn into_result(self) -> Result<Self::Value>;
}

#[derive(Message)]
pub(crate) struct Done {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
}

impl Reply for Done {
    type Value = ();

    fn from_result(result: Result<()>) -> Self {
        Self { failure: result.err().map(Failure::from) }
    }

    fn into_result(self) -> Result<()> {
        check(self.failure)
    }
}

#[derive(Message)]
pub(crate) struct ReadReply {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
    /// Why no entries come with it.
    #[prost(uint32, tag = "2")]
    lack: u32,
}

impl ReadReply {
    pub fn new(result: Result<ReadOutcome>) -> (Self, Entries) {
        match result {
            Ok(ReadOutcome::Entries(entries)) => (Self::default(), pack(entries)),
            Ok(lack) => (Self { failure: None, lack: code_of(&LACKS, &lack) }, Vec::new()),
            Err(error) => (Self { failure: Some(error.into()), lack: 0 }, Vec::new()),
        }
    }

    pub fn into_outcome(self, entries: Entries) -> Result<ReadOutcome> {
        check(self.failure)?;
        if entries.is_empty() {
            return Ok(by_code(&LACKS, self.lack).unwrap_or(ReadOutcome::Unknown));
        }
        Ok(ReadOutcome::Entries(unpack(entries)))
    }
}

#[derive(Message)]
pub(crate) struct FenceReply {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
    #[prost(uint64, optional, tag = "2")]
    committed: Option<u64>,
}

impl Reply for FenceReply {
    type Value = Option<EntryId>;

    fn from_result(result: Result<Self::Value>) -> Self {
        match result {
            Ok(committed) => Self { failure: None, committed },
            Err(error) => Self { failure: Some(error.into()), ..Self::default() },
        }
    }

    fn into_result(self) -> Result<Self::Value> {
        check(self.failure).map(|()| self.committed)
    }
}

#[derive(Message)]
pub(crate) struct HeldReply {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
    /// The start and the end of each range, in turn.
    #[prost(uint64, repeated, tag = "2")]
    bounds: Vec<u64>,
}

impl Reply for HeldReply {
    type Value = Vec<Range<EntryId>>;

    fn from_result(result: Result<Self::Value>) -> Self {
        match result {
            Ok(held) => {
                Self { failure: None, bounds: held.iter().flat_map(|run| [run.start, run.end]).collect() }
            }
            Err(error) => Self { failure: Some(error.into()), ..Self::default() },
        }
    }

    fn into_result(self) -> Result<Self::Value> {
        check(self.failure)?;
        Ok(self.bounds.chunks_exact(2).map(|bounds| bounds[0]..bounds[1]).collect())
    }
}

#[derive(Message)]
pub(crate) struct ListReply {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
    #[prost(fixed64, repeated, tag = "2")]
    ledgers: Vec<u64>,
}

impl Reply for ListReply {
    type Value = Vec<LedgerId>;

    fn from_result(result: Result<Self::Value>) -> Self {
        match result {
            Ok(ledgers) => Self { failure: None, ledgers: numbers(ledgers) },
            Err(error) => Self { failure: Some(error.into()), ..Self::default() },
        }
    }

    fn into_result(self) -> Result<Self::Value> {
        check(self.failure).map(|()| ledgers(self.ledgers))
    }
}

#[derive(Message)]
pub(crate) struct StatusReply {
    #[prost(message, optional, tag = "1")]
    failure: Option<Failure>,
    #[prost(uint32, tag = "2")]
    health: u32,
    #[prost(uint64, tag = "3")]
    bytes_used: u64,
    #[prost(uint64, tag = "4")]
    bytes_live: u64,
    #[prost(uint64, tag = "5")]
    bytes_free: u64,
    #[prost(uint64, tag = "6")]
    ledgers: u64,
    #[prost(fixed64, repeated, tag = "7")]
    damaged: Vec<u64>,
    #[prost(fixed64, optional, tag = "8")]
    store: Option<u64>,
    #[prost(uint64, tag = "9")]
    witness_count: u64,
    #[prost(message, optional, tag = "10")]
    clock: Option<TaggedReading>,
}

impl Reply for StatusReply {
    type Value = Status;

    fn from_result(result: Result<Status>) -> Self {
        match result {
            Ok(Status { health, bytes_used, bytes_live, bytes_free, ledgers, damaged, witnessed, clock }) => {
                Self {
                    failure: None,
                    health: code_of(&HEALTHS, &health),
                    bytes_used,
                    bytes_live,
                    bytes_free,
                    ledgers,
                    damaged: numbers(damaged),
                    store: witnessed.map(|(store, _)| store.0),
                    witness_count: witnessed.map_or(0, |(_, count)| count),
                    clock: Some(clock.into()),
                }
            }
            Err(error) => Self { failure: Some(error.into()), ..Self::default() },
        }
    }

    fn into_result(self) -> Result<Status> {
        check(self.failure)?;
        Ok(Status {
            health: by_code(&HEALTHS, self.health).unwrap_or(Health::Failed),
            bytes_used: self.bytes_used,
            bytes_live: self.bytes_live,
            bytes_free: self.bytes_free,
            ledgers: self.ledgers,
            damaged: ledgers(self.damaged),
            witnessed: self.store.map(|store| (StoreId(store), self.witness_count)),
            clock: self
                .clock
                .map(Into::into)
                .ok_or_else(|| StorageError::Invalid("a status has no time".into()))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(message: &impl Message) -> String {
        message.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Checks a reply's bytes, and that they read back as the result.
    #[track_caller]
    fn pin<R: Reply<Value: Clone + PartialEq + std::fmt::Debug>>(result: Result<R::Value>, golden: &str) {
        let reply = R::from_result(result.clone());
        assert_eq!(hex(&reply), golden.replace(' ', ""));
        assert_eq!(R::decode(&reply.encode_to_vec()[..]).unwrap().into_result(), result);
    }

    #[test]
    fn methods_keep_their_order() {
        let golden = ["Append", "Read", "Fence", "Held", "Repaired", "Delete", "Ledgers", "Status", "Erase"];
        assert_eq!(geminga_protocol::rpc::methods::<StorageServiceRequest>(), golden);
    }

    #[test]
    fn calls_keep_their_bytes() {
        let ids = "090100000000000000110200000000000000";
        let entries = vec![EntryData { head: "h".into(), body: "b".into() }];
        let (ledger, class) = (LedgerId(2), AppendClass::Repair);
        let append = Append {
            ledger,
            first: 3,
            entries,
            committed: Some(0),
            class,
            recoveries: Some(5),
            traces: Vec::new(),
        };
        let (call, entries) = AppendCall::new(NodeId(1), append.clone());
        assert_eq!(hex(&call), format!("{ids}1803200028043805"));
        let arrived = call.into_append(entries).unwrap();
        assert_eq!(arrived.entries[0].body.as_ptr(), append.entries[0].body.as_ptr());
        assert_eq!((arrived.class, arrived.committed, arrived.recoveries), (class, Some(0), Some(5)));

        let read = Read { ledger, first: 3, last: 4, bytes_max: 5, fence: true };
        assert_eq!(hex(&ReadCall::new(NodeId(1), read)), format!("{ids}1803200428053001"));
        assert_eq!(hex(&LedgerCall { node: 1, ledger: 2 }), ids);
        assert_eq!(hex(&DeleteCall { node: 1, ledgers: vec![2] }), "09010000000000000012080200000000000000");
        assert_eq!(hex(&ListCall { node: 1, after: Some(2), limit: 3 }), format!("{ids}1803"));
        assert_eq!(hex(&StatusCall { node: 1 }), "090100000000000000");
    }

    #[test]
    fn replies_keep_their_bytes() {
        pin::<Done>(Ok(()), "");
        pin::<Done>(Err(StorageError::Fenced(LedgerId(2))), "0a0b 0801 190200000000000000");
        pin::<Done>(Err(StorageError::Deleted(LedgerId(2))), "0a0b 0802 190200000000000000");
        pin::<Done>(Err(StorageError::Full), "0a02 0803");
        pin::<Done>(Err(StorageError::Failed("x".into())), "0a05 0804 120178");
        let wrong = StorageError::WrongNode { expected: NodeId(1), found: NodeId(2) };
        pin::<Done>(Err(wrong), "0a14 0805 190100000000000000 210200000000000000");
        pin::<Done>(Err(StorageError::Unreachable("x".into())), "0a05 0806 120178");
        pin::<Done>(Err(StorageError::Invalid("x".into())), "0a05 0807 120178");
        pin::<FenceReply>(Ok(Some(0)), "1000");
        pin::<HeldReply>(Ok(vec![0..2, 5..7]), "1204 00020507");
        pin::<ListReply>(Ok(vec![LedgerId(2)]), "1208 0200000000000000");
        let status = Status {
            health: Health::Full,
            bytes_used: 3,
            bytes_live: 4,
            bytes_free: 5,
            ledgers: 6,
            damaged: vec![LedgerId(7)],
            witnessed: Some((StoreId(8), 9)),
            clock: Default::default(),
        };
        pin::<StatusReply>(
            Ok(status),
            "1002 1803 2004 2805 3006 3a080700000000000000 410800000000000000 4809 5200",
        );
        for (lack, golden) in LACKS.into_iter().zip(["1001", "1002", "1003"]) {
            let (reply, entries) = ReadReply::new(Ok(lack.clone()));
            assert_eq!(hex(&reply), golden);
            assert_eq!(reply.into_outcome(entries), Ok(lack));
        }
    }
}
