//! A broker among the others of its region: who is alive, who should own what, fenced ownership, and the chores that
//! they share. It knows a partition's records in the metadata store, and nothing of the rules that a partition follows.

#![expect(
    missing_docs,
    reason = "it is internal to the broker, so an item whose name says all has no comment"
)]

mod assignment;
mod backlogs;
mod chain_format;
mod chores;
pub mod cut_off;
mod description;
mod homes;
mod levels;
mod lineage;
mod members;
mod ownership;
mod peers;
pub mod positions;
pub mod records;
mod timekeeper;
pub mod trash;

use std::sync::Arc;

use geminga_catalog::Catalog;
use geminga_ledger::Ledgers;
use geminga_metadata::Metadata;
use geminga_protocol::{Error, Result};
use geminga_runtime::Env;

pub use self::assignment::internal_partition;
pub use self::backlogs::{Backlog, Backlogs, IdleBacklogs};
pub use self::chores::do_chores;
pub use self::description::Description;
pub use self::homes::{Brokers, Homes, HomesWatch, Post};
pub use self::levels::{LevelKeeper, REGION_LEVELS};
pub use self::lineage::{IncarnationWatch, Lineage, LoadStamp};
pub use self::members::Cluster;
pub use self::ownership::{Leaving, OwnedPartition, Removal};
pub use self::peers::{
    BrokerList, GroupActivity, GroupCommit, GroupPosition, MemberStart, Peer, Peers, RemotePeer,
    ShareStanding, serve_peer,
};
pub use self::timekeeper::Timekeeper;

/// One broker's ways to its region's stores and to the other brokers.
pub struct RegionServices {
    pub env: Env,
    pub metadata: Metadata,
    pub catalog: Catalog,
    pub lineage: Arc<Lineage>,
    pub ledgers: Ledgers,
    pub cluster: Cluster,
    pub peers: Peers,
    pub levels: LevelKeeper,
    pub timekeeper: Timekeeper,
    pub idle_backlogs: IdleBacklogs,
}

impl RegionServices {
    /// Another broker of the region, by the name that [`Cluster`] knows it by.
    pub fn peer(&self, broker: &str) -> Result<RemotePeer<'_>> {
        let listener = self.peers.listener;
        let closed = || Error::unavailable(format!("broker {broker} has gone, or has no {listener} port"));
        Ok(self.peers.at(self.cluster.listener_of(broker, listener).ok_or_else(closed)?))
    }
}
