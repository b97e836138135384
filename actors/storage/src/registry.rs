//! The records by which brokers find storage nodes in a region's metadata store.

use geminga_metadata::Record;
use geminga_runtime::Level;
use serde::{Deserialize, Serialize};

use crate::{Health, NodeId};

/// That a node exists, and where. The node writes it when it starts, and it outlives the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// The node.
    pub id: NodeId,
    /// Its `host:port`. A node with no listener has none, and only its own process can call it.
    pub address: Option<String>,
    /// Its rack or zone, or empty. Ledgers spread their copies over zones.
    pub zone: String,
    /// The highest format level that it reads.
    #[serde(default)]
    pub level: Level,
}

impl NodeRecord {
    /// What every such record's key starts with.
    pub const PREFIX: &str = "storage/nodes/";

    /// The key of a node's record.
    pub fn key_of(id: NodeId) -> String {
        format!("{}{id}", Self::PREFIX)
    }
}

/// That a node is running. It is bound to the node's lease, and rewritten when its health changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLiveness {
    /// The node.
    pub id: NodeId,
    /// Whether it takes writes.
    pub health: Health,
}

impl NodeLiveness {
    /// What every such record's key starts with.
    pub const PREFIX: &str = "storage/live/";

    /// The key of a node's record.
    pub fn key_of(id: NodeId) -> String {
        format!("{}{id}", Self::PREFIX)
    }
}

impl Record for NodeRecord {
    const KIND: &'static str = "storage node";
}

impl Record for NodeLiveness {
    const KIND: &'static str = "storage node liveness";
}
