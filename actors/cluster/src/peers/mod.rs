//! Calls between the brokers of a region.
//!
//! They have a service of their own, [`geminga_protocol::rpc::ServiceId::BROKER`]. It is on the native ports, since
//! those are the only ones that every broker has, and the broker that serves it lets in nobody but nodes.

mod remote;
mod service;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::{NamespaceName, Result, SubscriptionName};

pub use self::remote::{Peers, RemotePeer};
pub use self::service::serve_peer;

/// What one broker can ask of another, or of itself. Each call is one try.
///
/// A group's coordinator need not own the group's partitions, which is what all but `list_brokers` are for.
#[async_trait]
pub trait Peer: Send + Sync {
    /// Has a partition's owner store a commit. The answer comes once that is durable.
    async fn commit(&self, commit: GroupCommit) -> Result<()>;

    /// Asks a partition's owner where a group goes on, if it has committed there.
    async fn position(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<Option<Commit>>;

    /// Has a partition's owner read the catalog again, so that it takes in that a group was deleted.
    async fn refresh(&self, partition: &PartitionRef) -> Result<()>;

    /// Has a group's coordinator fail with `BUSY` if the group has members.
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
    ) -> Result<MemberStart>;

    /// Asks a group's coordinator for how long no member has been heard from, if there are any.
    async fn silence(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<Option<Duration>>;
}

/// What a partition's owner says to a member's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberStart {
    /// The group's position, if it has one.
    At(Option<Commit>),
    /// It has to be told whether the group is running in another region.
    Undecided,
}

/// A commit on its way from a group's coordinator to a partition's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupCommit {
    pub partition: PartitionRef,
    pub group: SubscriptionName,
    pub commit: Commit,
    /// Whether it came from outside an empty group, and not from a member.
    pub is_from_outside: bool,
    /// The broker that admitted it.
    pub coordinator: String,
}

/// The region's brokers, as one of them tells another that cannot reach the metadata store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerList {
    /// Whether the one that answers reaches the store. If not, it lists nobody.
    pub in_touch: bool,
    /// The brokers that take partitions, each with the `host:port` of its listeners by name.
    pub brokers: BTreeMap<String, BTreeMap<String, String>>,
}
