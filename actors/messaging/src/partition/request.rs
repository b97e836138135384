//! What callers ask of a partition, and what they are told.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use geminga_catalog::{Registration, Topic};
use geminga_entry::Entry;
use geminga_ledger::LedgerId;
use geminga_log::{Arrival, Frontier, IdSet, KafkaProducerState, OffsetSet};
use geminga_protocol::admin::{Commit, ProducerInfo, SubscriptionInfo};
use geminga_protocol::messaging::{OpenProducer, ProducerOpened, Receipt};
use geminga_protocol::transaction::{End, TransactionId};
use geminga_protocol::{Offset, Result, SubscriptionName};

use super::ProducerId;
use super::home::{Duty, Meeting, Offer, Record, Shipment};
use crate::state::{AckUpdate, Generation, SubscriptionId};

/// Stands for one caller that waits. The core answers each token once, unless the partition ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(pub usize);

/// Each is answered with [`Answer::Done`] unless it names another answer.
#[derive(Debug)]
pub enum Request {
    /// Answered once the partition is serving, and has taken in this version of its topic or a later one.
    Ready(Box<Topic>),
    /// Answered once the partition has the catalog's registration of a name, and what that changes is durable.
    Refresh(SubscriptionName),
    /// Answered once a write shows that no other broker has taken the partition.
    Probe,
    /// Answered once all that the partition has taken in so far is durable.
    Sync,
    /// [`Answer::Outline`].
    Describe,
    /// [`Answer::Opened`].
    OpenProducer(ProducerId, Box<OpenProducer>),
    /// Fails as a producer's new message would, if a quota refuses that or no ledger can take it.
    CheckRoom,
    Replicate(Vec<Replicated>),
    /// [`Answer::Subscription`], once its cursor is durable and has all that other regions are known to have acked.
    FindSubscription(FindSubscription),
    /// [`Answer::Committed`].
    Commit {
        group: SubscriptionName,
        commit: Commit,
        is_from_outside: bool,
    },
    /// [`Answer::Committed`]. It takes effect only if the transaction commits.
    StageCommit {
        transaction: TransactionId,
        group: SubscriptionName,
        commit: Commit,
        is_from_outside: bool,
    },
    /// Fails with `UNDECIDED` if a group has a staged commit.
    CheckDecided(SubscriptionName),
    /// [`Answer::Ended`], once its marker and its commits are durable. It may be repeated.
    EndTransaction(End),
    /// [`Answer::Arrivals`].
    Arrivals,
    /// [`Answer::Position`].
    Position(SubscriptionName),
    /// [`Answer::MemberStarted`]. A member of a group is about to read. It says whether the group is running in another
    /// region, if that has been asked.
    StartMember(SubscriptionName, Option<bool>),
    /// Leaves a group with no position here. The other regions are not told.
    ForgetCommit(SubscriptionId),
    /// [`Answer::Values`], once all that they are the outcome of is durable. They are those whose keys begin so.
    Values(String),
    /// Sets or deletes values, all or none. Answered once that is durable.
    ChangeValues(Vec<(String, Option<Bytes>)>),
    /// Answered once the change is durable, and the cursors have it.
    ChangeAcks(AckRequest),
    /// [`Answer::Acks`], once the remote region lacks any.
    TakeAcks(Feed),
    /// A remote region may have lost acks that it had confirmed. Answered once it is durable that it lacks them.
    ResendAcks(String),
    /// [`Answer::Generations`].
    Generations,
    /// [`Answer::KafkaProducers`].
    KafkaProducers,
    Compact,
    /// Another region has compacted these messages away. Answered once it is durable that they are superseded.
    Supersede(OffsetSet),
    Delete(Deletion),
    /// Stores the entries of an outside log at the offsets that they name, and no messages at the others below an end.
    Import(Vec<Entry>, Offset),

    /// [`Answer::Copy`]: a home's state for a standby, and with `true` its checkpoint too.
    Copy(bool),
    /// [`Answer::Met`]. This and the rest are for a standby.
    Meet(Box<Offer>),
    /// Answered once the cut that this session found to be needed is durable. The partition must then be loaded again.
    Cut(u64),
    Follow(Box<Shipment>),
}

impl Request {
    /// Whether it may add something that a home would have to have confirmed.
    pub(super) fn may_write(&self) -> bool {
        !matches!(
            self,
            Self::Ready(_)
                | Self::Sync
                | Self::Describe
                | Self::Copy(_)
                | Self::Values(_)
                | Self::KafkaProducers
        )
    }

    /// Whether a partition takes it in this duty.
    pub(super) fn is_for(&self, duty: Duty) -> bool {
        match self {
            Self::Ready(_) | Self::Probe | Self::Sync | Self::Describe => true,
            Self::Copy(_) => duty == Duty::Home,
            Self::Meet(_) | Self::Cut(_) | Self::Follow(_) => duty == Duty::Standby,
            _ => duty != Duty::Standby,
        }
    }
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Published(Published),
    Outline(Box<Outline>),
    Opened(ProducerOpened),
    Subscription(Option<SubscriptionId>),
    Committed(Committed),
    /// With a rewind it has not ended yet. The caller is to make that, and ask again.
    Ended(Option<Rewind>),
    Arrivals(Vec<Arrival>),
    Position(Option<Commit>),
    MemberStarted(MemberStarted),
    Values(Vec<(String, Bytes)>),
    Acks(TakenAcks),
    Generations(BTreeMap<SubscriptionName, Generation>),
    KafkaProducers(BTreeMap<u64, KafkaProducerState>),
    Copy(Box<Record>),
    Met(Box<Meeting>),
}

/// One batch of a producer.
#[derive(Debug)]
pub struct Publication {
    pub producer: ProducerId,
    pub turn: u64,
    /// A batch that was found wrong still comes here, to halt its producer.
    pub entry: Result<Box<Entry>>,
    /// Whether the producer hears back as soon as the entry has its place.
    pub is_answered_early: bool,
    /// Whether the publish rate has been charged for it already.
    pub is_paid_for: bool,
}

/// What became of a batch that was not refused.
#[derive(Debug, PartialEq, Eq)]
pub struct Published {
    pub receipt: Receipt,
    /// If it repeats one of a Kafka producer's last batches, the offset at which that one is stored.
    pub original_offset: Option<Offset>,
}

/// Another region's entry.
#[derive(Clone, Debug)]
pub struct Replicated {
    /// The sender vouches that nothing from this sequence of the entry's origin up to the entry is meant
    /// for this region, or still exists.
    pub follows: u64,
    /// The entry as its origin stored it.
    pub entry: Entry,
}

#[derive(Debug)]
pub struct FindSubscription {
    pub name: SubscriptionName,
    /// Its registration, if the caller has read that.
    pub registration: Option<Box<Registration>>,
    /// For a topic that stores nothing, whose subscriptions have no registrations: the id to give a new one, and the
    /// ones that have consumers.
    pub spare_id: SubscriptionId,
    pub in_use: BTreeSet<SubscriptionId>,
}

/// A change that may begin a generation of a replicated subscription.
#[derive(Debug)]
pub enum AckRequest {
    /// What a remote region says.
    Merge {
        from: String,
        updates: Vec<AckUpdate>,
    },
    Seek(SubscriptionId, Offset),
    /// A commit that moves a group back. What was acked from `undone_from` on is undone.
    Reset {
        group: SubscriptionId,
        commit: Commit,
        undone_from: Frontier,
        is_by_member: bool,
    },
}

/// Who takes the acks that a remote region lacks.
#[derive(Clone, Debug)]
pub struct Feed {
    pub remote: String,
    /// The incarnation of the region that it talks to.
    pub incarnation: Option<u64>,
    /// Only the highest counts. A task that has been told to stop may still send a message.
    pub number: u64,
}

/// What a remote region lacked at one moment.
#[derive(Debug)]
pub struct TakenAcks {
    /// The number that confirms them.
    pub number: u64,
    /// Each with an offset. If the update has a start, the ids below that offset have yet to be added to it.
    pub updates: Vec<(AckUpdate, Offset)>,
    /// The ids that are deleted, if the region may lack some.
    pub deleted: Option<IdSet>,
}

/// What became of a commit.
#[derive(Debug, PartialEq, Eq)]
pub enum Committed {
    Durable,
    /// It was not stored, since the partition knows no such group.
    Unregistered,
    /// It was not stored, since it goes back from this offset and so has to begin a generation.
    Resets(SubscriptionId, Offset),
}

/// A transaction's commit that goes back, and so has to begin a generation.
#[derive(Debug, PartialEq, Eq)]
pub struct Rewind {
    pub group: SubscriptionId,
    pub from: Offset,
    pub commit: Commit,
    pub is_by_member: bool,
}

/// What became of a member's start.
#[derive(Debug, PartialEq, Eq)]
pub enum MemberStarted {
    /// It is durable, and this is the group's position.
    At(Option<Commit>),
    /// Nothing was stored, since the partition knows no such group.
    Unregistered,
    /// Nothing was stored, since the position is another region's, and counts only if the group has stopped there.
    Undecided,
}

/// Messages that no reader may get any more.
#[derive(Debug, Default)]
pub struct Deletion {
    /// All that is below this offset.
    pub below: Offset,
    /// The ids that go in every region.
    pub ids: IdSet,
    /// The remote region that it came from.
    pub from: Option<String>,
}

/// The part of a description that only the core knows.
#[derive(Debug)]
pub struct Outline {
    pub data_ledger: Option<LedgerId>,
    pub state_ledger: Option<LedgerId>,
    pub is_compacting: bool,
    pub producers: Vec<ProducerInfo>,
    pub groups: Vec<SubscriptionInfo>,
}
