//! The broker: it owns partitions, orders what producers send, and dispatches it to subscriptions.
//!
//! Every messaging rule lives here, once. A gateway turns its protocol into calls on [`Broker`],
//! [`PartitionHandle`], [`Producer`], [`Consumer`] and [`Group`], and replication is a [`Followers`]. The broker
//! knows neither, and keeps nothing on its own disk.

mod actor;
mod alarm;
mod api;
mod cluster;
#[cfg(test)]
mod fixtures;
mod group;
mod ids;
mod levels;
mod log;
mod observe;
mod offsets;
mod partition;
mod rate;
mod recovery;
mod state;
mod subscription;
mod timekeeper;

use geminga_protocol::{Error, ErrorCode};

pub use api::{Broker, BrokerParts, Consumer, Conventions, Deliveries, Dispatched, Followers};
pub use api::{ClaimBatch, ClaimFeed, Extent, PartitionHandle, Producer, Progress, Replicated};
pub use api::{Group, Pause, Peers};
pub use cluster::lineage::{IncarnationWatch, Lineage, LoadStamp};
pub use group::{Answer, GroupError, GroupInfo, Identity, Join, Joined, MemberInfo, Phase};
pub use ids::{Frontier, IdSet};
pub use levels::REGION_LEVELS;
pub use log::origins::LogId;
pub use log::{Page, Read};
pub use observe::backlog::{Backlog, Backlogs};
pub use observe::traffic::{Flow, Traffic, Volume};
pub use offsets::OffsetSet;
pub use state::format::tagged;
pub use state::{Claim, Generation};

/// What a caller is told when the actor that it was talking to has ended.
fn moved() -> Error {
    Error::new(ErrorCode::NOT_OWNER, "the partition has moved or is loading again: look it up")
}
