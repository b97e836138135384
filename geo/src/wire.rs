//! The service that a broker offers to other brokers on its peer port.
//!
//! Its types travel as postcard, so they never change: a new need gets a new method at the end.

use std::collections::BTreeMap;

use geminga_broker::Claim;
use geminga_protocol::admin::GeoStatus;
use geminga_protocol::rpc::{Json, Payload};
use geminga_protocol::{Origin, Region, Result, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use crate::status::share::Share;

#[tarpc::service]
pub(crate) trait Peer {
    /// Says who calls. Every other call is refused until this one has succeeded.
    async fn hello(hello: Hello) -> Result<Welcome>;
    /// Never answers, so that the caller learns when the connection breaks.
    async fn hold();
    /// Loads a partition, and says where each origin continues in it.
    async fn open(topic: TopicName, incarnation: TopicId, index: u32) -> Result<Opened>;
    /// Stores entries, in the order of the calls. The answer comes once they are committed.
    async fn ship(target: Target, entries: Vec<Shipped>) -> Result<()>;
    /// Merges claims, loading the partition if it is idle. The answer comes once they are durable and applied.
    async fn claim(target: Target, claims: Vec<Claim>) -> Result<()>;
    /// Tells another broker of the same region this one's share of the status.
    async fn share(topic: Option<TopicName>) -> Result<Json<Share>>;
    /// Tells how far behind this region's links are.
    async fn outline() -> Result<Json<GeoStatus>>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub from: Region,
    /// The region that the caller believes it has reached.
    pub to: Region,
    /// The caller's region's life.
    pub life: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// The answering region's life.
    pub life: u64,
    /// The peer addresses of its live brokers, which the global store may be unable to tell.
    pub peers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Opened {
    /// For each origin, the sequence after the last one that is committed.
    Here(Target, BTreeMap<Origin, u64>),
    /// The broker at this peer address owns the partition.
    Elsewhere(String),
}

/// One region's copy of a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    /// What that region keeps the topic under.
    pub topic: TopicId,
    pub incarnation: TopicId,
    pub index: u32,
    /// The origin of what is published there. A copy that starts over has another.
    pub origin: Origin,
}

/// An entry as it is stored. See [`geminga_broker::Replicated`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shipped {
    pub follows: u64,
    pub head: Payload,
    pub body: Payload,
}
