//! A partition as its remote regions see it: which log it is, and what it holds of each origin.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_catalog::{Catalog, Topic};
use geminga_cluster::GroupActivity;
use geminga_cluster::records::{AWAKE, PartitionKey, Wake, wake_prefix};
use geminga_coordinator::transactions::{Call, Reply};
use geminga_log::{Frontier, IdSet, Scope, Snapshot, origins};
use geminga_messaging::partition::Request;
use geminga_metadata::Metadata;
use geminga_protocol::admin::{GeoChange, GeoStatus, HomeStatus, RegionStatus};
use geminga_protocol::{
    NamespaceName, Offset, Origin, Region, Result, SubscriptionName, Timestamp, TopicId, TopicName,
};

use super::{Broker, PartitionHandle, RemoteSide, Tombstones};
use crate::partition::{Asker, PartitionMsg};
use crate::{Generation, LoadStamp, LogId};

/// How long a report waits for storage.
const READ_WAIT: Duration = Duration::from_secs(1);

/// Whatever copies partitions elsewhere.
///
/// A partition keeps what a remote region has not [reported](RemoteSide::report_progress) as done, whatever
/// its retention, and stays loaded until it has that and every [ack](RemoteSide::ack_feed).
pub trait RemoteRegions: Send + Sync + 'static {
    /// Fails if a topic may have remote regions that [`RemoteRegions::names`] lacks. No partition is loaded until it passes.
    fn check_known(&self) -> BoxFuture<'_, Result<()>>;

    /// The names of a topic's remote regions.
    fn names(&self, topic: &Topic) -> Vec<String>;

    /// A partition has begun to serve on this broker, or its topic has changed. This must not block.
    fn attach(&self, partition: &PartitionHandle);

    /// Keeps a standby level with a home partition, for as long as it is polled.
    fn keep_level(
        &self,
        catalog: &Catalog,
        partition: &PartitionHandle,
        standby: &Region,
    ) -> BoxFuture<'static, ()>;

    /// Has the home of a standby partition load its own, and bring this one level.
    fn wake_home<'a>(&'a self, partition: &'a PartitionHandle) -> BoxFuture<'a, Result<()>>;

    /// Makes a call of a coordinator of transactions in another region.
    fn coordinate<'a>(
        &'a self,
        region: &'a Region,
        namespace: &'a NamespaceName,
        index: u32,
        call: Call,
    ) -> BoxFuture<'a, Result<Reply>>;

    /// The namespaces that have a home, in order.
    fn homes(&self) -> Vec<HomeStatus>;

    /// The instance's regions, in order.
    fn regions(&self, broker: &Broker) -> Vec<RegionStatus>;

    /// How far they all are behind the broker's region, in one topic or in all.
    fn status<'a>(&'a self, broker: &'a Broker, topic: Option<TopicName>)
    -> BoxFuture<'a, Result<GeoStatus>>;

    /// Asks a remote region for a consumer group's [activity](super::Group::activity). It fails if the link is down.
    fn group_activity<'a>(
        &'a self,
        remote: &'a str,
        namespace: &'a NamespaceName,
        group: &'a SubscriptionName,
    ) -> BoxFuture<'a, Result<GroupActivity>>;

    /// Waits a short while for a partition's acks from the remote regions that were out of touch until lately. Says
    /// whether there are any such regions.
    fn await_missed_acks<'a>(&'a self, partition: &'a PartitionHandle) -> BoxFuture<'a, bool>;

    /// Does what an operator asks.
    fn change<'a>(&'a self, broker: &'a Broker, change: GeoChange) -> BoxFuture<'a, Result<()>>;

    /// Brings the configuration in a store that is being recovered up to date with the instance's.
    fn catch_up<'a>(&'a self, store: &'a Metadata) -> BoxFuture<'a, Result<()>>;
}

/// A partition's committed messages at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extent {
    /// The offsets that are kept.
    pub offsets: Range<Offset>,
    /// For each origin, the sequence after the last one stored.
    pub marks: BTreeMap<Origin, u64>,
    /// The origins that may have a message past the offset that was asked about.
    pub recent: BTreeSet<Origin>,
    /// Whether some of `offsets` are known to have been lost. Those within a ledger are known once a read has met them.
    pub has_holes: bool,
    /// For the origins in `marks`, the ids that are deleted, and so owed to no remote region.
    pub deleted: IdSet,
    /// For each origin, the sequence below which a hole may be one that version 0.1 compacted, with no word of it.
    pub in_old_view: Frontier,
}

impl Extent {
    /// The first of an origin's sequences, from `from` on, whose absence would be a loss.
    pub fn owed_from(&self, origin: &Origin, from: u64) -> u64 {
        self.in_old_view.get(origin).map_or(from, |end| from.max(*end))
    }
}

fn in_old_view(log: &Snapshot) -> Frontier {
    log.reached_in(|segment| segment.kind.is_of_a_view())
}

impl PartitionHandle {
    /// What it holds now.
    pub fn extent(&self) -> Extent {
        self.extent_past(Offset::MAX)
    }

    /// Likewise, with the origins that may have a message from `offset` on.
    pub fn extent_past(&self, offset: Offset) -> Extent {
        let log = self.0.log.snapshot();
        Extent {
            offsets: log.stored(),
            in_old_view: in_old_view(&log),
            marks: BTreeMap::clone(&log.origins),
            recent: log.origins_past(offset),
            has_holes: self.has_holes(),
            deleted: IdSet::clone(&log.deleted),
        }
    }

    /// Like [`Self::extent_past`], with only the marks of the recent origins and of `origins`. It costs the same
    /// however many origins there have been.
    pub fn extent_of<'a>(&self, offset: Offset, origins: impl Iterator<Item = &'a Origin>) -> Extent {
        let log = self.0.log.snapshot();
        let recent = log.origins_past(offset);
        let mark = |origin: &Origin| Some((origin.clone(), *log.origins.get(origin)?));
        let marks: BTreeMap<_, _> = origins.filter_map(mark).chain(recent.iter().filter_map(mark)).collect();
        let deleted = log.deleted.of_origins(marks.keys());
        let in_old_view = in_old_view(&log);
        Extent { offsets: log.stored(), marks, recent, has_holes: self.has_holes(), deleted, in_old_view }
    }

    /// See [`Extent::has_holes`].
    pub fn has_holes(&self) -> bool {
        self.0.log.has_holes()
    }

    /// The sequence of its own origin from which no remote region can have anything: the end of what it was loaded
    /// with, or of what has been [offered](Self::offer) since.
    pub fn offered(&self) -> u64 {
        self.0.log.offered.load(Ordering::Acquire)
    }

    /// Says that its own origin's messages below a sequence are about to be sent to a remote region.
    pub fn offer(&self, sequence: u64) {
        self.0.log.offered.fetch_max(sequence, Ordering::AcqRel);
    }

    /// Waits until there is something to ship at or after `offset`.
    pub async fn grown(&self, offset: Offset) {
        self.0.log.wait_for(offset, Scope::Decided).await;
    }

    /// About how many bytes there are from an offset on.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        self.0.log.snapshot().bytes_from(offset)
    }

    /// When the first message from an offset on was stored. If that cannot be read soon, an earlier time.
    pub async fn stored_at(&self, offset: Offset) -> Option<Timestamp> {
        let (log, offset) = (&self.0.log, offset.max(self.0.log.stored().start));
        match tokio::time::timeout(READ_WAIT, log.entry_at(offset)).await {
            Ok(Ok(Some(entry))) => Some(entry.envelope.append_time),
            _ => log.snapshot().segment_at(offset).map(|segment| segment.first_append),
        }
    }

    /// Has it ask [`RemoteRegions::names`] again.
    pub fn remotes_changed(&self) {
        self.0.address.send(PartitionMsg::RemotesChanged);
    }

    /// Its dealings with one remote region.
    pub fn remote<'a>(&'a self, name: &'a str) -> RemoteSide<'a> {
        RemoteSide { partition: self, name }
    }

    /// What regions ask each other about its tombstones.
    pub fn tombstones(&self) -> Tombstones<'_> {
        Tombstones { partition: self }
    }

    /// What its offsets belong to.
    pub fn log_id(&self) -> &LogId {
        &self.0.names.id
    }

    /// When it was loaded.
    pub fn load_stamp(&self) -> LoadStamp {
        self.0.stamp
    }

    /// The origins that it no longer needs to remember.
    pub fn forgettable_origins(&self) -> BTreeSet<Origin> {
        origins::forgettable(&self.0.log.snapshot(), self.origin())
    }

    /// Waits until retention would like to remove a message at or after `offset`.
    pub async fn expiry_passes(&self, offset: Offset) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.0.remotes.expiry_wanted.subscribe().wait_for(|wanted| *wanted > offset).await);
    }

    /// The generation of each replicated subscription and group that it knows of, deleted ones included.
    pub async fn generations(&self) -> Result<BTreeMap<SubscriptionName, Generation>> {
        self.request(Request::Generations, Asker::Generations).await
    }
}

impl Broker {
    /// Whatever copies its partitions.
    pub fn remotes(&self) -> &dyn RemoteRegions {
        &*self.shared.remotes
    }

    /// The region's partitions that are loaded or due to be. No other has anything left to ship.
    pub async fn awake_partitions(&self) -> Result<Vec<(TopicId, u32)>> {
        let awake = self.shared.services.metadata.list_all::<Wake>(&wake_prefix(AWAKE)).await?;
        Ok(awake
            .iter()
            .filter_map(|(key, _)| PartitionKey::parse(key))
            .map(|key| (key.topic, key.index))
            .collect())
    }

    /// A partition that is serving here. It never waits, so what is done with it keeps its order.
    pub fn serving_partition(&self, topic: TopicId, index: u32) -> Option<PartitionHandle> {
        self.shared.serving.lock().get(&PartitionKey { topic, index }).cloned()
    }
}
