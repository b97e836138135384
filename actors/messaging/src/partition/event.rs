//! What happens to a partition, and needs no answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_catalog::{Ended, Registration, Topic};
use geminga_ledger::LedgerId;
use geminga_log::Segment;
use geminga_log::compaction::{Marks, ReaderKey, Rivals};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Offset, Origin, Region, Result, SubscriptionName, Timestamp};

use super::home::{Awaited, Stored};
use super::{Expired, Feed, ProducerId, Role, Stale, Token, Translation};
use crate::state::{CursorChange, SubscriptionId};

/// Many are the outcome of an [`super::Effect`], which names the event that ends it.
#[derive(Debug)]
pub enum Event {
    /// A producer's name will not send again.
    RetireProducer(ProducerId),
    CloseProducer(ProducerId),
    CursorChanged(SubscriptionId, Vec<CursorChange>),

    /// The names of the regions that the topic is replicated to, which may have changed.
    Remotes(Vec<String>),
    /// What their replicators have reported so far.
    Reports(BTreeMap<String, Report>),
    /// Whatever a remote region has not confirmed is lost. If it is in another incarnation, so is the rest.
    FeedRestarted(Feed),
    /// It has stored the acks with this number.
    AcksConfirmed(Feed, u64),
    /// For each name, the deletions that the catalog knows of.
    Registered(Result<BTreeMap<SubscriptionName, Ended>>),
    Translated(Result<Vec<Translation>>),
    CursorsMoved(Result<()>),

    /// Which standbys a home waits for, which may have changed.
    Awaited(Awaited),
    /// What each standby has that the home is in touch with.
    Standbys(BTreeMap<Region, Stored>),

    LedgerCreated(Role, Result<LedgerId>),
    /// A ledger has committed this many entries.
    LedgerCommitted(LedgerId, u64),
    LedgerSealed(LedgerId),
    Trimmed,

    /// The metadata store may have changed.
    Stale(Stale),
    /// Requests can find the partition now. These are its remote regions.
    Serving(Vec<String>),
    /// A second has passed.
    Upkeep(Upkeep),
    DelaysDue,
    Expired(Box<Expired>),
    Marked(Result<Box<Marks>>),
    /// The new segment, or why there is none and which ledger that leaves behind.
    Rewritten(Result<Segment>, Option<LedgerId>),
    RivalsFound(Result<Box<Rivals>>),
    /// Another region's tombstones wait for all to be gone that a message below this offset supersedes.
    CleanWanted(Offset),
    /// Another region is sending messages that it keeps only as the latest of their keys.
    KeepKeys,
    /// The partitions that come next in these transactions of other regions have their portions.
    Arrived(BTreeSet<TransactionId>),
    /// A reader has begun the table, and needs tombstones from this offset on.
    ReaderBegan(ReaderKey, Offset),
    /// Another broker is to load it, or this one again.
    HandOver,
}

impl Event {
    /// A partition that is closing finishes its writes and records its remote regions' progress. The next load does
    /// all else again.
    pub(super) fn matters_while_closing(&self) -> bool {
        match self {
            Self::LedgerCreated(..)
            | Self::LedgerCommitted(..)
            | Self::LedgerSealed(_)
            | Self::ReaderBegan(..)
            | Self::Awaited(_)
            | Self::Standbys(_)
            | Self::Reports(_) => true,
            Self::RetireProducer(_)
            | Self::CloseProducer(_)
            | Self::CursorChanged(..)
            | Self::Remotes(_)
            | Self::FeedRestarted(_)
            | Self::AcksConfirmed(..)
            | Self::Registered(_)
            | Self::Translated(_)
            | Self::CursorsMoved(_)
            | Self::Trimmed
            | Self::Stale(_)
            | Self::Serving(_)
            | Self::Upkeep(_)
            | Self::DelaysDue
            | Self::Expired(_)
            | Self::Marked(_)
            | Self::Rewritten(..)
            | Self::RivalsFound(_)
            | Self::CleanWanted(_)
            | Self::KeepKeys
            | Self::Arrived(_)
            | Self::HandOver => false,
        }
    }
}

/// What a replicator has said of its remote region.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// These three are as in [`crate::state::Progress`].
    pub offset: Offset,
    pub note: Vec<u8>,
    pub lost_below: Offset,
    /// Once the two copies have been compared, the origins that both could forget.
    pub forgettable: Option<Arc<BTreeSet<Origin>>>,
    /// Below this offset, each subscription of that region which wants a message is known here.
    pub subscriptions_known_to: Offset,
    /// That region has removed all that a message below this offset supersedes, and will send no more of it.
    pub cleaned_to: Offset,
}

/// What the metadata store says of the partition.
#[derive(Debug)]
pub struct Reading {
    pub topic: Topic,
    pub remotes: Vec<String>,
    /// For each registration, how often its name had been deleted.
    pub registered: BTreeMap<SubscriptionId, u64>,
    /// The cursors that have no registration any more.
    pub gone: Vec<(SubscriptionId, Ended)>,
    /// The cursors whose registrations are only on other partitions now.
    pub left: Vec<SubscriptionId>,
    /// The registrations that are replicated, and whose cursors are not yet.
    pub newly_replicated: Vec<(SubscriptionName, Registration)>,
    pub new: Vec<NewSubscription>,
}

impl Reading {
    /// One that finds every subscription as the partition has it.
    pub fn of(topic: Topic, remotes: Vec<String>) -> Self {
        Self {
            topic,
            remotes,
            registered: BTreeMap::new(),
            gone: Vec::new(),
            left: Vec::new(),
            newly_replicated: Vec::new(),
            new: Vec::new(),
        }
    }
}

/// A registration that has no cursor yet.
#[derive(Debug)]
pub struct NewSubscription {
    pub name: SubscriptionName,
    pub registration: Registration,
    pub start: Offset,
}

/// What the partition cannot know by itself.
#[derive(Debug, Default)]
pub struct Upkeep {
    pub clients: ClientUse,
    /// Whether a reader is waiting for a message.
    pub has_waiting_reader: bool,
    /// Whether a coordinator that runs on it has work, and otherwise when one next has.
    pub is_coordinating: bool,
    pub coordinator_wake: Option<Timestamp>,
    /// The subscriptions that have consumers.
    pub subscriptions_in_use: BTreeSet<SubscriptionId>,
    /// Whether the metadata store is known to be away.
    pub is_cut_off: bool,
    /// The open ledgers that are damaged, or on storage nodes that they should leave.
    pub unfit_ledgers: Vec<LedgerId>,
    /// The offset of the oldest entry in the cache.
    pub cached_from: Option<Offset>,
    /// The callers of [`super::Request::Compact`] that have stopped waiting.
    pub abandoned: Vec<Token>,
}

/// When a client last used the partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientUse {
    /// None has since it was loaded.
    Never,
    /// Within the broker's idle time-out.
    #[default]
    Recent,
    Past,
}
