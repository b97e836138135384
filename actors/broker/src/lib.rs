//! The broker: the actors of partitions, subscriptions and coordinators, and the handles through which they are called.
//!
//! A gateway turns its protocol into calls on [`Broker`], [`PartitionHandle`], [`Producer`], [`Consumer`] and
//! [`Group`], and replication is a [`RemoteRegions`]. The broker knows neither, and keeps nothing on its own disk. The
//! rules themselves are in `geminga-messaging` and `geminga-coordinator`.

mod actor;
mod alarm;
mod api;
mod coordinator;
mod janitor;
mod lane;
mod mirrored;
mod observe;
mod partition;
mod pulls;
mod subscription;
mod table_reading;
mod users;

pub use api::{AckBatch, AckFeed, Broker, BrokerParts, Consumer, Deliveries, Extent, Group, PartitionHandle};
pub use api::{
    Membership, Pause, Producer, RemoteRegions, RemoteSide, ShareMember, Tombstones, Transactions, log_number,
};
pub use api::{RegionCopies, Shippable, StandbyFeed, StandbyProgress, StandbySide};
pub use geminga_cluster::records::Member;
pub use geminga_cluster::{
    Backlog, Backlogs, GroupActivity, GroupPosition, IncarnationWatch, Lineage, LoadStamp, Peers,
    REGION_LEVELS, ShareStanding,
};
pub use geminga_cluster::{Brokers, Homes, HomesWatch, Post};
pub use geminga_coordinator::{Answer, Description, GroupError, Identity, Protocol, Summary};
pub use geminga_coordinator::{assignment, classic, consumer, transactions};
pub use geminga_log::CopyVersion;
use geminga_log::moved;
pub use geminga_log::{Frontier, IdSet, KafkaProducerState, LogId, OffsetSet, Page, Read, Scope, View};
pub use geminga_messaging::partition::home;
pub use geminga_messaging::partition::{Published, Replicated};
pub use geminga_messaging::state::format::tagged;
pub use geminga_messaging::state::{AckUpdate, Generation, Progress, SubscriptionId};
pub use geminga_messaging::{Acquire, Conventions, Dispatched, ShareRules, Verdict};
pub use lane::{Lane, PendingBatch, StoredAt};
pub use mirrored::{MirrorControl, Mirrored};
pub use observe::traffic::{Flow, Traffic, Volume};
