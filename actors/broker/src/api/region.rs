//! What an operator asks of the region as a whole.

use futures::FutureExt;
use geminga_cluster::records::{AWAKE, Wake, wake_prefix};
use geminga_protocol::admin::{BrokerInfo, ClusterStatus, LevelChange, RecoveryReport, RegionStatus};
use geminga_protocol::{Error, Result};

use super::Broker;

impl Broker {
    pub(super) fn region_lister(&self) -> impl Fn() -> Vec<RegionStatus> + Send + Sync + use<> {
        let broker = self.clone();
        move || broker.remotes().regions(&broker)
    }

    /// Describes the region.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let members = self.shared.services.cluster.members.refresh().await?;
        let awake = self.shared.services.metadata.list_all::<Wake>(&wake_prefix(AWAKE)).await?;
        let levels = self.shared.services.levels.of_brokers().await?;
        let describe = |address: &String| BrokerInfo {
            format_level: levels.get(address).copied().unwrap_or_default().0,
            address: address.clone(),
            partitions: awake.iter().filter(|(_, wake)| wake.value.broker.as_ref() == Some(address)).count()
                as u64,
        };
        let storage = self.shared.services.ledgers.status().await?;
        Ok(ClusterStatus {
            region: self.catalog().region().clone(),
            regions: self.catalog().regions(),
            version: env!("CARGO_PKG_VERSION").into(),
            brokers: members.keys().map(describe).collect(),
            storage_nodes: storage.storage_nodes,
            ledgers: storage.ledgers,
            under_replicated_ledgers: storage.under_replicated_ledgers,
            under_replicated: storage.under_replicated,
            reduced_ledgers: storage.reduced_ledgers,
            format_level: self.shared.services.levels.active().await?.0,
            region_format_levels: self.shared.services.levels.of_regions(&self.region_lister()),
        })
    }

    /// Starts moving every ledger off a storage node, given by id or address, or puts it back in service.
    pub async fn decommission(&self, node: &str, leaving: bool) -> Result<()> {
        Ok(self.shared.services.ledgers.decommission(node, leaving).await?)
    }

    /// Raises the active format level to the highest that any node or region reads, or says who does not read that.
    pub async fn upgrade(&self) -> Result<LevelChange> {
        let services = &self.shared.services;
        services.levels.upgrade(services, &self.region_lister()).await
    }

    /// Rebuilds the region's metadata store, if it is refused or `force` is set.
    pub async fn recover_cluster(&self, force: bool) -> Result<RecoveryReport> {
        let (services, remotes) = (self.shared.services.clone(), self.shared.remotes.clone());
        let catch_up: Box<geminga_recovery::CatchUp> = Box::new(move |store| {
            let remotes = remotes.clone();
            async move { remotes.catch_up(store).await }.boxed()
        });
        // The region stands still until it ends, so it goes on if its caller leaves.
        let recovery =
            tokio::spawn(async move { geminga_recovery::recover(&services, &*catch_up, force).await });
        recovery.await.map_err(|error| Error::unavailable(format!("the recovery failed: {error}")))?
    }
}
