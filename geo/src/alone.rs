//! What stands in for replication in a broker that has no global store.

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use geminga_broker::transactions::{Call, Reply};
use geminga_broker::{Broker, GroupActivity, PartitionHandle, RemoteRegions};
use geminga_catalog::{Catalog, Topic};
use geminga_metadata::Metadata;
use geminga_protocol::admin::{GeoChange, GeoStatus, HomeStatus, RegionStatus};
use geminga_protocol::{Error, NamespaceName, Region, Result, SubscriptionName, TopicName};
use tokio::sync::OnceCell;

use crate::global::fellows;

/// The remote regions of a region that stands alone, which are none.
pub struct Alone {
    metadata: Metadata,
    region: Region,
    checked: OnceCell<()>,
}

impl Alone {
    /// For the region whose store is `metadata`.
    pub fn new(metadata: Metadata, region: Region) -> Self {
        Self { metadata, region, checked: OnceCell::new() }
    }

    /// Fails if the region's store says that it replicates with others. This broker would erase what they lack.
    pub async fn check(&self) -> Result<()> {
        let check = async || {
            let (region, fellows) = (&self.region, fellows(&self.metadata, &self.region).await?);
            if fellows.is_empty() {
                return Ok(());
            }
            Err(Error::invalid(format!(
                "region {region} is in an instance with {}, and this broker has no global store: start it with \
                 --global-etcd. If that etcd is lost, an empty one will do. Drop the flag only once the region has \
                 been retired and reports that",
                fellows.join(", ")
            )))
        };
        self.checked.get_or_try_init(check).await.copied()
    }
}

fn alone() -> Error {
    Error::invalid("this region stands alone: start it with --global-etcd")
}

impl RemoteRegions for Alone {
    fn check_known(&self) -> BoxFuture<'_, Result<()>> {
        self.check().boxed()
    }

    fn names(&self, _: &Topic) -> Vec<String> {
        Vec::new()
    }

    fn attach(&self, _: &PartitionHandle) {}

    fn keep_level(&self, _: &Catalog, _: &PartitionHandle, _: &Region) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    fn wake_home<'a>(&'a self, _: &'a PartitionHandle) -> BoxFuture<'a, Result<()>> {
        ready(Err(alone())).boxed()
    }

    fn coordinate<'a>(
        &'a self,
        _: &'a Region,
        _: &'a NamespaceName,
        _: u32,
        _: Call,
    ) -> BoxFuture<'a, Result<Reply>> {
        ready(Err(alone())).boxed()
    }

    fn homes(&self) -> Vec<HomeStatus> {
        Vec::new()
    }

    fn regions(&self, _: &Broker) -> Vec<RegionStatus> {
        vec![RegionStatus { name: self.region.clone(), retired: false, peers: Vec::new() }]
    }

    fn status<'a>(
        &'a self,
        broker: &'a Broker,
        topic: Option<TopicName>,
    ) -> BoxFuture<'a, Result<GeoStatus>> {
        Box::pin(async move {
            if let Some(topic) = topic {
                broker.catalog().topic(&topic).await?;
            }
            Ok(GeoStatus::alone(self.region.clone()))
        })
    }

    fn group_activity<'a>(
        &'a self,
        remote: &'a str,
        _: &'a NamespaceName,
        _: &'a SubscriptionName,
    ) -> BoxFuture<'a, Result<GroupActivity>> {
        ready(Err(Error::unavailable(format!("there is no link to {remote}")))).boxed()
    }

    fn await_missed_acks<'a>(&'a self, _: &'a PartitionHandle) -> BoxFuture<'a, bool> {
        ready(false).boxed()
    }

    fn change<'a>(&'a self, _: &'a Broker, _: GeoChange) -> BoxFuture<'a, Result<()>> {
        ready(Err(alone())).boxed()
    }

    fn catch_up<'a>(&'a self, _: &'a Metadata) -> BoxFuture<'a, Result<()>> {
        ready(Ok(())).boxed()
    }
}
