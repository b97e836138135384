//! What a partition's actor receives.

use geminga_catalog::{Registration, Topic};
use geminga_ledger::{LedgerError, LedgerEvent, LedgerHandle, LedgerId, OpenLedger};
use geminga_protocol::admin::{ProducerInfo, SubscriptionInfo};
use geminga_protocol::messaging::{OpenProducer, ProducerOpened};
use geminga_protocol::{Offset, Result, SubscriptionName, Timestamp};
use geminga_runtime::{Address, Credit, Exit, Reply};

use super::compaction::Progress;
use super::load::Loaded;
use super::refresh::Reading;
use super::ttl::Expiry;
use super::{Attachable, ClaimsMsg, CommitsMsg, Deletion, ProducerId, Publication};
use crate::log::Segment;
use crate::observe::backlog::Standing;
use crate::state::{CursorChange, SubscriptionId};
use crate::subscription::{Durable, SubscriptionMsg};
use crate::{PartitionHandle, Replicated};

pub(crate) enum PartitionMsg {
    // From the broker.
    /// Answers once the partition is serving, and has taken in this version of its topic or a later one.
    Ready(Box<Topic>, Reply<Result<PartitionHandle>>),
    MembersChanged,
    Refresh,

    // From handles.
    OpenProducer(ProducerId, Box<OpenProducer>, Reply<Result<ProducerOpened>>),
    Publish(Vec<Publication>),
    RetireProducer(ProducerId),
    CloseProducer(ProducerId),
    Replicate(Vec<Replicated>, Credit, Reply<Result<()>>),
    /// Who follows the topic may have changed.
    FollowersChanged,
    Claims(ClaimsMsg),
    Commits(CommitsMsg),
    /// Finds a subscription, given its registration if the caller has read that.
    Subscription(SubscriptionName, Option<Box<Registration>>, Reply<Result<Option<Attachable>>>),
    Describe(Reply<Result<Outline>>),
    /// Answered once a write shows that no other broker has taken the partition.
    Probe(Reply<Result<()>>),
    HasRoom(Reply<Result<bool>>),
    Compact(Reply<Result<()>>),
    Delete(Deletion, Reply<Result<()>>),
    Unload,
    /// Answered from memory, and even while it closes.
    Standings(Reply<Vec<Standing>>),
    /// Lends the actor of one of its ledgers, which has this many entries unless it is being written.
    Ledger(LedgerId, u64, Reply<LedgerHandle>),

    // From its children.
    Persist(SubscriptionId, Vec<CursorChange>, Option<Durable>),
    SubscriptionEnded(SubscriptionId, Exit),
    LedgerEvent(LedgerId, LedgerEvent),
    LedgerEnded(LedgerId, Exit),

    // From its own work and timers.
    Loaded(Result<Box<Loaded>>),
    Serve,
    Refreshed(Result<Reading>),
    /// The next ledger, made with these replicas and ack quorum.
    Created(Role, (u8, u8), Result<OpenLedger, LedgerError>),
    Sealed(LedgerId, Result<()>),
    Deleted(Result<()>),
    Upkeep,
    DelaysDue,
    Expired(Box<Expiry>),
    /// The start of the log that a checkpoint now holds.
    Trim(Option<Offset>),
    Trimmed(Result<()>),
    WriteCompacted(OpenLedger, Progress, Reply<LedgerHandle>),
    Compacted(Result<Segment>),
    /// All is written, so the partition can be given up until this time.
    Release(Option<Timestamp>),
    Closed,
}

/// One of the two ledgers that a partition keeps open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    State,
}

/// The part of a description that only the actor knows.
pub(crate) struct Outline {
    pub data_ledger: Option<LedgerId>,
    pub state_ledger: Option<LedgerId>,
    pub compacting: bool,
    pub producers: Vec<ProducerInfo>,
    pub subscriptions: Vec<Address<SubscriptionMsg>>,
    pub groups: Vec<SubscriptionInfo>,
}
