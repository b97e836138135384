//! What a partition needs done. Effects are to be started in the order in which they come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_ledger::{EntryData, EntryId, LedgerId};
use geminga_log::compaction::Rivals;
use geminga_log::{CopyVersion, OffsetSet, Segment, Snapshot};
use geminga_protocol::trace::TraceContext;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, Offset, Result, SubscriptionName, Timestamp};

use super::home::Outgoing;
use super::{Answer, Role, Search, Stale, Token, Translation};
use crate::state::{Generation, Progress, Standing, SubscriptionId};

#[derive(Debug)]
pub enum Effect {
    Answer(Token, Result<Answer>),
    /// Tell a producer that its batch has a place. Its token is still answered, once the batch is committed.
    Accepted(Token),
    /// Give readers this snapshot, which has these new entries.
    Publish(Arc<Snapshot>, Vec<Arc<Entry>>),
    Ledger(LedgerEffect),
    Subscription(SubscriptionEffect),
    Job(Job),

    /// The topic's policies or its count of partitions may have changed.
    Topic(Arc<Topic>),
    /// How far each remote region has got, as the core sees it.
    Remotes(BTreeMap<String, Progress>),
    /// Have a replicator run for each remote region.
    Replicate,
    /// For a home's standbys.
    Outgoing(Outgoing),
    /// Retention would remove what is below this offset, once the remote regions' subscriptions are known.
    ExpiryWanted(Offset),
    /// Tombstones below this offset would expire, once the remote regions have removed what they delete.
    CleanWanted(Offset),
    /// Send [`super::Event::DelaysDue`] at this steady time, unless it is to come sooner.
    WakeForDelays(Timestamp),
    Notice(Notice),

    /// Let requests find the partition: [`super::Event::Serving`].
    Serve,
    /// Stop requests from finding it, and stop its subscriptions.
    Withdraw,
    /// All is written: close the open ledgers, and give the partition up.
    Release(Box<Parting>),
}

#[derive(Debug)]
pub enum LedgerEffect {
    /// [`super::Event::LedgerCreated`].
    Create(Role, Arc<Topic>),
    /// Start the writer of a ledger that was created.
    Open(LedgerId),
    /// [`super::Event::LedgerCommitted`]. `traces` has the spans that some of the entries belong to.
    Append { ledger: LedgerId, entries: Vec<EntryData>, traces: Vec<(EntryId, TraceContext)> },
    /// Close a data ledger if it is open, and store its summary: [`super::Event::LedgerSealed`].
    Seal(Segment),
    /// Delete state ledgers.
    Delete(Vec<LedgerId>),
    /// Delete data ledgers that are not part of the chain.
    Discard(Vec<LedgerId>),
    /// Delete the oldest ledgers, in order: [`super::Event::Trimmed`].
    Trim(Vec<LedgerId>),
}

#[derive(Debug)]
pub enum SubscriptionEffect {
    /// Start its actor, from [`super::PartitionCore::subscription`].
    Start(SubscriptionId),
    /// Stop its actor, and tell its consumers that it is deleted.
    Delete(SubscriptionId),
    /// Other regions have finished these offsets, which are about to become readable.
    AckedElsewhere(SubscriptionId, OffsetSet),
    /// Wait until each change is durable: [`super::Event::CursorsMoved`].
    Move(Vec<CursorUpdate>),
    /// A transaction that has acks on it has ended.
    EndTransaction(SubscriptionId, TransactionId, Outcome),
    /// The log has grown. This and the rest are for all subscriptions.
    Grew,
    SkipTo(Offset),
    /// Skip what is below the offset and not in the set.
    Expire(Offset, Arc<OffsetSet>),
    /// The log's delays have let go of these.
    Due(Arc<OffsetSet>),
}

/// Brings a cursor up to what other regions have said, in one step.
#[derive(Debug)]
pub struct CursorUpdate {
    pub subscription: SubscriptionId,
    /// A seek to make first.
    pub seek: Option<Seek>,
    pub done: OffsetSet,
}

#[derive(Clone, Copy, Debug)]
pub struct Seek {
    pub offset: Offset,
    /// See [`crate::state::Cursor::seeks`].
    pub stamp: u64,
}

/// Work that reads the log or the metadata store.
#[derive(Debug)]
pub enum Job {
    /// Read some registrations, and compare them with the cursors that have their names, each of which comes with its
    /// name and whether it is replicated: [`super::PartitionCore::refreshed`].
    Refresh(Stale, BTreeMap<SubscriptionId, (SubscriptionName, bool)>),
    /// Someone waits for the running refresh, so it must not wait for a turn.
    HurryRefresh,
    /// Have the catalog make or delete what other regions have: [`super::Event::Registered`].
    Register(BTreeMap<SubscriptionName, Generation>),
    /// [`super::Event::Translated`].
    Translate(Vec<Translation>),
    /// [`super::Event::Expired`].
    Expire(Box<Search>),
    /// Make one pass of a round that is to end at this offset: [`super::Event::Marked`].
    Mark(Offset),
    /// Put one segment in the place of these, without the messages at these offsets: [`super::Event::Rewritten`].
    Rewrite(Vec<Segment>, OffsetSet),
    /// Read what may overrule these entries, going on from some that is known: [`super::Event::RivalsFound`].
    FindRivals(Vec<Entry>, Option<Box<Rivals>>),
    /// Look for deleted messages at the start of the log, and [delete](super::Request::Delete) up to their end.
    PassDeleted,
    /// Ask the coordinator about these transactions, and [end](super::Request::EndTransaction) those that are not open.
    CheckTransactions(Vec<TransactionId>),
    /// Ask other partitions about the [arrivals](super::Request::Arrivals): [`super::Event::Arrived`].
    CheckArrivals,
}

/// What an operator may want to know.
#[derive(Debug)]
pub enum Notice {
    /// These offsets were stamped by a clock that was ahead, and their age counts from now.
    Restamped(Range<Offset>),
    Erased {
        offsets: Range<Offset>,
        bytes: u64,
        may_be_by_deletion: bool,
    },
    CannotOpenDataLedger(Error),
    CannotCompact(Error),
    AcksPostponed(Error),
    /// A group has run in two regions at once.
    GroupSplit(SubscriptionName),
}

/// Why a partition closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// It may have work left, so it must be loaded again unasked.
    HandOver,
    /// Nothing holds it. Retention needs it again at `wake`.
    Idle { wake: Option<Timestamp> },
}

/// What a partition leaves behind.
#[derive(Debug)]
pub struct Parting {
    pub closing: Closing,
    /// Empty for a hand-over, since the partition is about to speak for itself again.
    pub standings: Vec<Standing>,
    /// The sequence at which this process could go on in the same origin, if it can.
    pub next_sequence: Option<u64>,
    /// Whether some remote region has yet to say if the partition has lost anything.
    pub is_unchecked: bool,
    /// That of its copy, if the namespace has a home and the copy is whole.
    pub version: Option<CopyVersion>,
}
