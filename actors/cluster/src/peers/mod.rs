//! Calls between the brokers of a region.
//!
//! They have a service of their own, [`geminga_protocol::rpc::ServiceId::BROKER`]. It is on the native ports, since
//! those are the only ones that every broker has, and the broker that serves it lets in nobody but nodes.

mod remote;
mod service;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use geminga_coordinator::transactions::{Call, Reply};
use geminga_protocol::admin::{Commit, GroupDetails, GroupSummary};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::transaction::{End, Portion, TransactionId};
use geminga_protocol::{NamespaceName, Offset, Origin, Result, SubscriptionName};

pub use self::remote::{Peers, RemotePeer};
pub use self::service::serve_peer;

/// What one broker can ask of another, or of itself. Each call is one try.
///
/// A coordinator need not own the partitions of its groups and transactions, which is what all but `list_brokers` are for.
#[async_trait]
pub trait Peer: Send + Sync {
    /// Has a partition's owner store a commit. The answer comes once that is durable.
    async fn commit(&self, commit: GroupCommit) -> Result<()>;

    /// Asks a partition's owner where a group goes on, if it has committed there. With `must_be_decided` it fails with
    /// `UNDECIDED` while an open transaction has a commit of the group.
    async fn position(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        must_be_decided: bool,
    ) -> Result<Option<GroupPosition>>;

    /// Has a partition's owner read the catalog again, so that it takes in that a group was deleted.
    async fn refresh(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()>;

    /// Has a group's coordinator fail with `BUSY` if the group has members, and otherwise count the group as used.
    async fn check_empty(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()>;

    /// Lists the region's brokers, for one that cannot reach the metadata store.
    async fn list_brokers(&self) -> Result<BrokerList>;

    /// Tells a partition's owner that a member of a group is about to read it. `runs_elsewhere` is whether the group
    /// is running in another region, if that has been asked.
    async fn start(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        runs_elsewhere: Option<bool>,
        must_be_decided: bool,
    ) -> Result<MemberStart>;

    /// Asks a group's coordinator whether the group is in use.
    async fn activity(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<GroupActivity>;

    /// Has a partition's owner delete a group's commit there.
    async fn forget(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()>;

    /// Lists one page of the namespace's groups that a broker coordinates.
    async fn list_groups(
        &self,
        namespace: &NamespaceName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<GroupSummary>>;

    /// Has a group's coordinator describe it.
    async fn describe_group(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
    ) -> Result<GroupDetails>;

    /// Has a group's coordinator delete it, unless it has members.
    async fn delete_group(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()>;

    /// Asks a group's coordinator which topics the members with a client id read.
    async fn subscribed(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
        client_id: &str,
    ) -> Result<BTreeSet<String>>;

    /// Asks a partition's owner where a share group stands, if it has read the topic.
    async fn share_standing(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
    ) -> Result<Option<ShareStanding>>;

    /// Has a partition's owner move a share group that has no members, which is made if need be.
    async fn move_share_group(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        to: Offset,
    ) -> Result<()>;

    /// Passes a call to the coordinator of an internal partition's transactions.
    async fn coordinate(&self, namespace: &NamespaceName, index: u32, call: Call) -> Result<Reply>;

    /// Tells a partition's owner how a transaction has ended. The answer comes once that is durable.
    async fn end_transaction(&self, partition: &PartitionRef, end: End) -> Result<()>;

    /// What a transaction has written to a partition, unless that is nothing or has its marker already.
    async fn portion(&self, partition: &PartitionRef, id: TransactionId) -> Result<Option<Portion>>;

    /// The sequence at which an origin goes on in a partition.
    async fn reached(&self, partition: &PartitionRef, origin: &Origin) -> Result<u64>;
}

/// Where a share group stands in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareStanding {
    /// The first offset that is not done.
    pub start: Offset,
    /// How many are not.
    pub lag: u64,
}

/// Whether a group is in use in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupActivity {
    /// It has members, none of which has been heard from for this long.
    Silent(Duration),
    /// It is known to have had no members and no commit for this long.
    Idle(Duration),
}

impl GroupActivity {
    /// As it is sent: the milliseconds of silence, and those of idleness.
    pub fn to_millis(self) -> (Option<u64>, Option<u64>) {
        match self {
            Self::Silent(span) => (Some(span.as_millis() as u64), None),
            Self::Idle(span) => (None, Some(span.as_millis() as u64)),
        }
    }

    pub fn from_millis(silent: Option<u64>, idle: Option<u64>) -> Self {
        match silent {
            Some(millis) => Self::Silent(Duration::from_millis(millis)),
            None => Self::Idle(Duration::from_millis(idle.unwrap_or(0))),
        }
    }
}

/// What a partition's owner says to a member's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberStart {
    /// The group's position, if it has one.
    At(Option<GroupPosition>),
    /// It has to be told whether the group is running in another region.
    Undecided,
}

/// A group's place in a partition, with the log that its offset is of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupPosition {
    /// The next offset to read.
    pub offset: i64,
    /// The consumer's own note.
    pub metadata: String,
    /// The log's number, if that is known.
    pub log: Option<i64>,
}

impl From<Commit> for GroupPosition {
    fn from(Commit { offset, metadata }: Commit) -> Self {
        Self { offset, metadata, log: None }
    }
}

/// A commit on its way from a group's coordinator to a partition's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupCommit {
    pub partition: PartitionRef,
    pub group: SubscriptionName,
    pub commit: GroupPosition,
    /// Whether it came from outside an empty group, and not from a member.
    pub is_from_outside: bool,
    /// The broker that admitted it.
    pub coordinator: String,
    /// The transaction that it waits for.
    pub transaction: Option<TransactionId>,
}

/// The region's brokers, as one of them tells another that cannot reach the metadata store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerList {
    /// Whether the one that answers reaches the store. If not, it lists nobody.
    pub in_touch: bool,
    /// The brokers that take partitions, each with the `host:port` of its listeners by name.
    pub brokers: BTreeMap<String, BTreeMap<String, String>>,
}
