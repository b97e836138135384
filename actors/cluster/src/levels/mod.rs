//! Raising the active format level: for an operator, and by itself where nobody could want to go back.
//!
//! Every node publishes the highest level that it reads. A region's first broker publishes the
//! lowest of those in the global store, and brings the instance's active level into the region's store, where
//! every node follows it. A level is only ever raised to what all who must read it do.

mod format;
mod readers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_catalog::Config;
use geminga_metadata::{ActiveLevel, Condition, Metadata, Txn, View};
use geminga_protocol::admin::{LevelChange, RegionStatus};
use geminga_protocol::{Error, Region, Result};
use geminga_runtime::{Backoff, Level, ProblemKind, Severity};
use geminga_storage::NodeRecord;
use tokio::time::sleep;

pub use self::format::REGION_LEVELS;
use self::format::{BrokerLevel, RegionLevels};
use self::readers::Readers;
use crate::RegionServices;

/// Hints bring a round sooner.
const ROUND_EVERY: Duration = Duration::from_secs(60);
/// How many waiting hints one round answers.
const HINTS_PER_ROUND: usize = 1024;

const LEVEL_UNREAD: ProblemKind = ProblemKind { name: "format-level-unread", severity: Severity::Critical };

/// Lists the instance's regions as they are now.
pub type Regions = dyn Fn() -> Vec<RegionStatus> + Send + Sync;

/// One broker's part in keeping the levels.
pub struct LevelKeeper {
    metadata: Metadata,
    region: ActiveLevel,
    instance: Option<Instance>,
}

/// The levels in the global store.
struct Instance {
    metadata: Metadata,
    active: ActiveLevel,
    regions: View<RegionLevels>,
}

/// What the regions that are not retired have published.
struct Published {
    readers: Readers,
    /// The lowest of their floors.
    floor: Level,
    /// That none of them has published anything else since.
    unchanged: Vec<Condition>,
}

impl LevelKeeper {
    pub fn new(metadata: &Metadata, global: Option<Metadata>) -> Self {
        let instance = global.map(|metadata| Instance {
            active: ActiveLevel::new(metadata.clone()),
            regions: View::new(metadata.clone(), RegionLevels::PREFIX),
            metadata,
        });
        Self { metadata: metadata.clone(), region: ActiveLevel::new(metadata.clone()), instance }
    }

    /// The region's active level.
    pub async fn active(&self) -> Result<Level> {
        Ok(self.region.refresh().await?)
    }

    /// What each live broker reads, by its address.
    pub async fn of_brokers(&self) -> Result<BTreeMap<String, Level>> {
        let stored = self.metadata.list_all::<BrokerLevel>(BrokerLevel::PREFIX).await?;
        Ok(stored.into_iter().map(|(address, stored)| (address, stored.value.reads)).collect())
    }

    /// What each region that is not retired read when the global store last answered. It is empty if that never has.
    pub fn of_regions(&self, regions: &Regions) -> BTreeMap<Region, u32> {
        let Some(instance) = self.instance.as_ref().filter(|instance| instance.regions.is_loaded()) else {
            return BTreeMap::new();
        };
        let published = instance.regions.current();
        let level_of = |region: &Region| published.get(region.as_str()).map(|stored| stored.value.reads);
        let in_service = regions().into_iter().filter(|region| !region.retired);
        in_service.map(|region| (region.name.clone(), level_of(&region.name).unwrap_or_default().0)).collect()
    }

    /// Raises the active level to the highest that anyone reads, or says who does not read that.
    pub async fn upgrade(&self, services: &RegionServices, regions: &Regions) -> Result<LevelChange> {
        let before = self.active().await?;
        let mut readers = Readers::of_region(services).await?;
        let mut unchanged = Vec::new();
        if let Some(instance) = &self.instance {
            let published = instance.read(services, regions).await.map_err(|error| {
                Error::new(
                    error.code(),
                    format!("the instance's level is kept in the global store, and {error}"),
                )
            })?;
            readers.extend(published.readers);
            unchanged = published.unchanged;
        }
        let level = readers.highest();
        readers.require(level)?;
        if let Some(instance) = &self.instance
            && !instance.active.raise(level, unchanged).await?
        {
            return Err(changed_meanwhile());
        }
        if !self.region.raise(level, Vec::new()).await? {
            return Err(changed_meanwhile());
        }
        services.env.levels.learn(level);
        Ok(LevelChange { before: before.0, active: level.0 })
    }

    /// Publishes the broker's level. The result does a round whenever something may have changed, while it is polled.
    pub fn start(services: Arc<RegionServices>, regions: Box<Regions>) -> impl Future<Output = ()> {
        let RegionServices { cluster, env, .. } = &*services;
        let own = BrokerLevel { reads: env.levels.readable() };
        cluster.session.hold(&format!("{}{}", BrokerLevel::PREFIX, cluster.me.address), &own);
        async move { services.levels.run(&services, &*regions).await }
    }

    async fn run(&self, services: &RegionServices, regions: &Regions) {
        let follow_instance = async {
            if let Some(instance) = &self.instance {
                futures::join!(instance.active.run(), instance.regions.run());
            }
        };
        futures::join!(follow_instance, self.do_rounds(services, regions));
    }

    async fn do_rounds(&self, services: &RegionServices, regions: &Regions) {
        let mut members = services.cluster.members.watch();
        let [brokers, storage_nodes] =
            [BrokerLevel::PREFIX, NodeRecord::PREFIX].map(|it| self.metadata.watch(it));
        let mut nodes = futures::stream::select(brokers, storage_nodes).ready_chunks(HINTS_PER_ROUND);
        let mut instance =
            self.instance.as_ref().map(|instance| (instance.active.watch(), instance.regions.watch()));
        loop {
            let instance_changed = async {
                let Some((active, regions)) = &mut instance else { return std::future::pending().await };
                tokio::select! {
                    biased;
                    _ = active.changed() => {}
                    _ = regions.changed() => {}
                }
            };
            tokio::select! {
                biased;
                _ = members.changed() => {}
                _ = nodes.next() => {}
                () = instance_changed => {}
                () = sleep(ROUND_EVERY) => {}
            }
            let mut backoff = Backoff::default();
            while let Err(error) = self.round(services, regions).await {
                tracing::debug!("cannot look at the format levels: {error}");
                backoff.wait().await;
            }
        }
    }

    /// A region's *floor* is the level below which it has no reason to go: the active one, or the level of the build
    /// that made it. The active level rises by itself to the lowest floor. So a new instance starts at its build's
    /// level, and a global store that comes back empty gets its level back, but an upgrade is the operator's to end.
    async fn round(&self, services: &RegionServices, regions: &Regions) -> Result<()> {
        if !services.cluster.is_first() {
            services.env.problems.clear(LEVEL_UNREAD, "");
            return Ok(());
        }
        let active = self.active().await?;
        let mut readers = Readers::of_region(services).await?;
        services.catalog.ready().await?;
        let first_level = Config::local(&services.metadata).first_level().await?;
        let own =
            RegionLevels { reads: readers.lowest(), floor: active.max(first_level.min(readers.lowest())) };
        let mut wanted = own.floor;
        if let Some(instance) = &self.instance {
            instance.publish(services.catalog.region(), own).await?;
            let others = instance.read(services, regions).await?;
            instance.active.raise(own.floor.min(others.floor), others.unchanged).await?;
            wanted = instance.active.current();
            readers.extend(others.readers);
        }
        if wanted <= own.reads {
            self.region.raise(wanted, Vec::new()).await?;
        }
        let in_use = wanted.max(active);
        match readers.below(in_use) {
            None => services.env.problems.clear(LEVEL_UNREAD, ""),
            Some(lacking) => {
                let message =
                    format!("format level {in_use} is in use, but {lacking}: upgrade what is behind");
                services.env.problems.raise(LEVEL_UNREAD, "", message);
            }
        }
        Ok(())
    }
}

impl Instance {
    async fn publish(&self, region: &Region, levels: RegionLevels) -> Result<()> {
        let stored = self.regions.refresh().await?.get(region.as_str()).cloned();
        if stored.as_ref().is_some_and(|stored| stored.value == levels) {
            return Ok(());
        }
        let key = RegionLevels::key_of(region);
        let txn = self.metadata.txn().when_at(&key, stored.map(|stored| stored.revision)).put(&key, &levels);
        txn.commit().await?.committed().map(drop).ok_or_else(changed_meanwhile)
    }

    /// Reads the other regions' levels. One that has published none runs Geminga 0.1.0.
    async fn read(&self, services: &RegionServices, regions: &Regions) -> Result<Published> {
        services.catalog.refresh_regions().await?;
        let stored = self.regions.refresh().await?;
        let mut published =
            Published { readers: Readers::default(), floor: Level(u32::MAX), unchanged: Vec::new() };
        for region in regions() {
            if region.retired || region.name == *services.catalog.region() {
                continue;
            }
            let stored = stored.get(region.name.as_str());
            let levels = stored.map(|stored| stored.value).unwrap_or_default();
            published.readers.add(format!("region {}", region.name), levels.reads);
            published.floor = published.floor.min(levels.floor);
            let revision = stored.map(|stored| stored.revision);
            published.unchanged.push(self.metadata.condition(&RegionLevels::key_of(&region.name), revision));
        }
        published.unchanged.truncate(Txn::OPS_MAX - 1);
        Ok(published)
    }
}

fn changed_meanwhile() -> Error {
    Error::unavailable("the format levels changed meanwhile: try again")
}
