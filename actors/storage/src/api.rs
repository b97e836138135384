//! What a storage node offers: its calls, their arguments and their answers.

use std::fmt;
use std::ops::Range;

use futures::future::BoxFuture;
use geminga_metadata::StoreId;
pub use geminga_protocol::EntryData;
use geminga_protocol::trace::TraceContext;
use geminga_runtime::clock::Reading;
use serde::{Deserialize, Serialize};

/// The most bytes, heads and bodies together, in one [`Append`], and so in one entry.
pub const APPEND_BYTES_MAX: usize = 22 << 20;
/// The most entries in one [`Append`], and in the answer to one [`Read`].
pub const RUN_ENTRIES_MAX: usize = 1 << 14;
/// The cap on [`Read::bytes_max`].
pub const READ_BYTES_MAX: usize = 4 << 20;
/// The most ledgers in one deletion, one page of a listing, or [`Status::damaged`].
pub const LEDGERS_MAX: usize = 1 << 14;

/// A ledger. Its id is random, and so is also the token by which a node tells it from every other ledger: no
/// restore of the metadata store can have an id given out again. Ids say nothing of order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerId(pub u64);

impl LedgerId {
    /// For health checks. No record has this id, and its one entry is written over and over.
    pub const PROBE: Self = Self(u64::MAX);

    /// The ids that are given out. Those below were revisions of the metadata store, in the first release.
    pub const RANDOM: Range<u64> = 1 << 62..1 << 63;

    /// Whether it is one of [`LedgerId::RANDOM`].
    pub fn is_random(self) -> bool {
        Self::RANDOM.contains(&self.0)
    }
}

impl fmt::Display for LedgerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An entry's place in its ledger, from 0.
pub type EntryId = u64;

/// One life of a data directory. It is random, so a node that comes back empty is another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Why entries are written, which decides what may refuse them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendClass {
    /// Messages. A fence or a full disk refuses them.
    Data,
    /// Acks and other state, which free space. They may use a full disk's reserve. A fence refuses them.
    State,
    /// Entries that a takeover writes back. They pass a fence and may use the reserve.
    Recovery,
    /// Copies of committed entries. They pass a fence, and a full disk refuses them.
    Repair,
}

/// Consecutive entries of one ledger.
///
/// Runs may arrive in any order, leave holes and repeat entries. An entry id must always carry the same
/// bytes.
#[derive(Clone, Debug)]
pub struct Append {
    /// The ledger. The node needs no notice of a new one.
    pub ledger: LedgerId,
    /// The id of the first entry.
    pub first: EntryId,
    /// From 1 to [`RUN_ENTRIES_MAX`] entries, of at most [`APPEND_BYTES_MAX`] together.
    pub entries: Vec<EntryData>,
    /// The last entry that the writer knows to be committed.
    pub committed: Option<EntryId>,
    /// Why they are written.
    pub class: AppendClass,
    /// How many recoveries the metadata store had been through when the ledger was made. A later one refuses the
    /// entries as a fence does. Copies of entries have none.
    pub recoveries: Option<u32>,
    /// The writer's spans for those of them that are traced.
    pub traces: Vec<TraceContext>,
}

impl Append {
    /// The bytes in its entries.
    pub fn bytes(&self) -> usize {
        self.entries.iter().map(EntryData::len).sum()
    }

    pub(crate) fn check(&self) -> Result<(), StorageError> {
        let (count, bytes) = (self.entries.len(), self.bytes());
        if !(1..=RUN_ENTRIES_MAX).contains(&count) || bytes > APPEND_BYTES_MAX {
            let limits = format!("1 to {RUN_ENTRIES_MAX} entries and {APPEND_BYTES_MAX} bytes");
            return Err(StorageError::Invalid(format!(
                "{count} entries of {bytes} bytes are outside {limits}"
            )));
        }
        if self.first.checked_add(count as u64).is_none() {
            return Err(StorageError::Invalid(format!("entry id {} is too large", self.first)));
        }
        Ok(())
    }
}

pub(crate) fn check_deletion(ledgers: &[LedgerId]) -> Result<(), StorageError> {
    if ledgers.len() > LEDGERS_MAX {
        let count = ledgers.len();
        return Err(StorageError::Invalid(format!("a deletion of {count} ledgers is over {LEDGERS_MAX}")));
    }
    Ok(())
}

/// A request for consecutive entries of one ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// The ledger.
    pub ledger: LedgerId,
    /// The first entry wanted.
    pub first: EntryId,
    /// The last entry wanted, or `EntryId::MAX` for as many as there are.
    pub last: EntryId,
    /// The run ends before the entry that would take it over this size, but has at least one entry.
    pub bytes_max: usize,
    /// Whether to fence the ledger, durably, before looking.
    pub fence: bool,
}

/// What a node knows of the first entry of a [`Read`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    /// It and those that follow, all synced and checked. The run is never empty, and may stop short of
    /// the limits: read on from its end to learn why.
    Entries(Vec<EntryData>),
    /// The node has never confirmed it. If the ledger is fenced, its writer cannot change that.
    Absent,
    /// The node does not have it, but has lost data and may once have confirmed it.
    Unknown,
    /// The node had it, and its copy is damaged. Appending it again mends that.
    Damaged,
}

/// Whether a node takes writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// It takes everything.
    Up,
    /// Only the reserve is left. It takes state, recovery, fences and deletions.
    Full,
    /// A write or a sync failed. It serves reads, and writes nothing until its process is restarted.
    Failed,
}

/// A node's report on itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether it takes writes.
    pub health: Health,
    /// The size of its log on disk.
    pub bytes_used: u64,
    /// The part of that which belongs to ledgers that are not deleted.
    pub bytes_live: u64,
    /// How much more the log may take before it is full.
    pub bytes_free: u64,
    /// How many ledgers it holds.
    pub ledgers: u64,
    /// Up to [`LEDGERS_MAX`] ledgers that have lost entries here, or may have. Append what
    /// [`StorageNode::held`] lacks, then call [`StorageNode::repaired`].
    pub damaged: Vec<LedgerId>,
    /// The metadata store that has its latest [`crate::Witness`], and that one's count.
    pub witnessed: Option<(StoreId, u64)>,
    /// Its time, by which a broker checks its own.
    pub clock: Reading,
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    /// The append was refused and stored nothing: this writer has been replaced.
    #[error("ledger {0} is fenced: another broker has taken it over")]
    Fenced(LedgerId),
    /// The append or read was refused, as it always will be.
    #[error("ledger {0} is deleted")]
    Deleted(LedgerId),
    /// The call stored nothing. It may succeed once space has been reclaimed.
    #[error("the storage node's disk is full: delete data, shorten retention or add a node")]
    Full,
    /// The node has stopped writing. The call may or may not have reached the disk.
    #[error("the storage node has stopped writing ({0}): check its disk, then restart it")]
    Failed(String),
    /// Another node answers at that address, so the call had no effect. It says nothing of any entry.
    #[error("storage node {expected} is gone from its address, where {found} now answers")]
    WrongNode {
        /// The node that was called.
        expected: NodeId,
        /// The node that answered.
        found: NodeId,
    },
    /// No answer came. The call may or may not have taken effect, and may be repeated.
    #[error("the storage node did not answer: {0}")]
    Unreachable(String),
    /// The request breaks a limit, and had no effect.
    #[error("the storage node refused a request: {0}")]
    Invalid(String),
}

/// The answer to a call. If it is dropped, the call may or may not take effect.
pub type Answer<T> = BoxFuture<'static, Result<T, StorageError>>;

/// One storage node, in this process or another.
///
/// A call is queued before its method returns, so appends, fences and deletions take effect in the order
/// they were made, whenever their answers are polled. One that fails does not stop those behind it. No
/// call has a time-out of its own beyond its connection's, and the caller bounds the bytes in flight.
pub trait StorageNode: fmt::Debug + Send + Sync + 'static {
    /// Which node this is. No other node's answer is ever returned.
    fn id(&self) -> NodeId;

    /// Stores a run of entries, and answers once they are synced.
    fn append(&self, append: Append) -> Answer<()>;

    /// Reads a run of entries.
    fn read(&self, read: Read) -> Answer<ReadOutcome>;

    /// Refuses the ledger's writer for good, even if the node has not heard of the ledger. Answers once
    /// that and the writer's earlier appends are synced, with the highest [`Append::committed`] that it knows of.
    fn fence(&self, ledger: LedgerId) -> Answer<Option<EntryId>>;

    /// The entries of a ledger that the node holds, less those known to be damaged, in ascending order.
    fn held(&self, ledger: LedgerId) -> Answer<Vec<Range<EntryId>>>;

    /// Takes a ledger off [`Status::damaged`]: the caller has seen that the node holds all that it should.
    /// Rewriting every entry that is known to be damaged does the same, but a node that lost the end of its
    /// log cannot know what was there. It goes on answering `Unknown` for entries that it lacks.
    fn repaired(&self, ledger: LedgerId) -> Answer<()>;

    /// Deletes up to [`LEDGERS_MAX`] ledgers, held or not, and answers once that is synced. They refuse
    /// appends of every class for good.
    fn delete(&self, ledgers: Vec<LedgerId>) -> Answer<()>;

    /// Like [`StorageNode::delete`], and then the node overwrites every copy of their entries in its files. That
    /// begins within seconds of the answer, and goes on after a restart.
    fn erase(&self, ledgers: Vec<LedgerId>) -> Answer<()>;

    /// The ledgers above `after` that the node holds entries or a fence of, in ascending order: `limit` of
    /// them, or [`LEDGERS_MAX`] if that is less. An empty page is the end.
    fn ledgers(&self, after: Option<LedgerId>, limit: usize) -> Answer<Vec<LedgerId>>;

    /// The node's health, size and known damage.
    fn status(&self) -> Answer<Status>;
}
