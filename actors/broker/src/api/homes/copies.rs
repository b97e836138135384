//! A region's copies of the partitions of a namespace that has a home, whether it is the home or a standby.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use geminga_catalog::{Home, Topic};
use geminga_cluster::records::{AWAKE, OWNERS, Ownership, PartitionKey, Wake, wake_prefix};
use geminga_log::CopyVersion;
use geminga_messaging::partition::home::Duty;
use geminga_protocol::messaging::{PartitionRef, Route};
use geminga_protocol::{Error, NamespaceName, Region, Result, TopicName};

use crate::partition::PartitionMsg;
use crate::{Broker, PartitionHandle};

/// From [`Broker::copies`].
#[derive(Clone, Copy)]
pub struct RegionCopies<'a>(&'a Broker);

impl Broker {
    /// What replication asks of this region's partitions, and what a reader does that wants to stay in it.
    pub fn copies(&self) -> RegionCopies<'_> {
        RegionCopies(self)
    }
}

impl RegionCopies<'_> {
    /// A topic by name, or a namespace's internal one, which is made if need be.
    pub async fn topic(self, name: &TopicName, index: u32) -> Result<Topic> {
        let catalog = self.0.catalog();
        if name.is_internal() {
            return catalog.internal_topic(&name.namespace()).await;
        }
        match catalog.topic(name).await? {
            topic if index < topic.partitions => Ok(topic),
            _ => catalog.topic_fresh(name).await,
        }
    }

    /// The broker of this region that should own a partition.
    pub fn owner(self, topic: &Topic, index: u32) -> Result<String> {
        self.0.shared.services.cluster.owner(topic, index)
    }

    /// A partition that this broker should own, loaded if need be. This does not count as a client's use.
    pub async fn load(self, topic: &Topic, index: u32) -> Result<PartitionHandle> {
        let key = PartitionKey { topic: topic.id, index };
        let post = self.0.homes().post(&topic.name.namespace());
        match self.0.serving_partition(topic.id, index) {
            Some(partition) if partition.0.post == post => return Ok(partition),
            Some(outdated) => outdated.unload().await,
            None => {}
        }
        self.0.load(key, topic.clone()).await
    }

    /// Where a reader finds a topic: in this region if that keeps it, and otherwise as any client does.
    pub async fn lookup_for_reading(self, name: &TopicName) -> Result<Route> {
        if !self.is_standby_of(name) {
            return self.0.lookup(name, false).await;
        }
        self.0.shared.services.cluster.route_here(&self.0.catalog().topic(name).await?, |_| true)
    }

    fn is_standby_of(self, topic: &TopicName) -> bool {
        let keeps_a_copy = |home: &Home| home.standbys().any(|standby| standby == self.0.catalog().region());
        topic.is_persistent() && self.0.homes().look_at(&topic.namespace(), keeps_a_copy) == Some(true)
    }

    /// Like [`Broker::partition`], for a caller that only reads, and may do so in a standby.
    pub async fn partition_for_reading(self, wanted: &PartitionRef) -> Result<PartitionHandle> {
        if !self.is_standby_of(&wanted.topic) {
            return self.0.partition(wanted).await;
        }
        let partition = self.0.find_partition(wanted).await?;
        if partition.0.has_other_log.load(Ordering::Acquire) {
            partition.unload().await;
            return Err(crate::moved());
        }
        // It has no name for its offsets until its home has been loaded.
        if partition.0.duty == Duty::Standby && !partition.0.is_whole.load(Ordering::Acquire) {
            self.0.remotes().wake_home(&partition).await?;
            return Err(Error::unavailable("the partition is being copied from its home"));
        }
        Ok(partition)
    }

    /// For each partition of a topic that has ever been loaded here, its version if it is idle and whole.
    pub async fn versions(self, topic: &Topic) -> Result<BTreeMap<u32, Option<CopyVersion>>> {
        let prefix = format!("{OWNERS}{}/", topic.id);
        let stored = self.0.shared.services.metadata.list_all::<Ownership>(&prefix).await?;
        let losses = self.0.shared.services.lineage.losses();
        let version = |it: Ownership| it.version.filter(|_| it.losses == losses);
        Ok(stored
            .into_iter()
            .filter_map(|(index, it)| Some((index.parse().ok()?, version(it.value))))
            .collect())
    }

    /// Whether some broker has a partition of a namespace loaded, or had as it died.
    pub async fn has_loaded(self, namespace: &NamespaceName) -> Result<bool> {
        let awake = self.0.shared.services.metadata.list_all::<Wake>(&wake_prefix(AWAKE)).await?;
        let loaded = awake.iter().filter(|(_, wake)| wake.value.broker.is_some());
        let topics: BTreeSet<_> =
            loaded.filter_map(|(key, _)| Some(PartitionKey::parse(key)?.topic)).collect();
        for id in topics {
            if self
                .0
                .catalog()
                .topic_by_id(id)
                .await?
                .is_some_and(|topic| topic.name.namespace() == *namespace)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits until the regions that a home partition's broker now knows to be awaited have all that was confirmed, and
    /// until the partition confirms nothing more without them.
    pub async fn confirm(self, partition: &PartitionHandle) -> Result<()> {
        if partition.0.duty != Duty::Home {
            return Err(crate::moved());
        }
        partition.0.address.send(PartitionMsg::MembersChanged);
        partition.confirm_owner().await
    }

    /// Whether a partition still has a message that was published in a region.
    pub fn has_messages_of(self, partition: &PartitionHandle, region: &Region) -> bool {
        let log = partition.0.log.snapshot();
        log.origins_past(log.earliest()).iter().any(|origin| origin.region == *region)
    }
}
