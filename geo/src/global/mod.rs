//! The global metadata layer: what all regions of an instance share, and each region's copy of it.
//!
//! A region serves from its copy, so while the global store is away only changes to configuration stop.

mod exchange;
mod merge;
mod mirror;
mod protect;
mod regions;
mod registries;
mod retirements;
mod sweep;
#[cfg(test)]
mod tests;
mod tombstones;
mod twins;
mod v1;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use geminga_broker::REGION_LEVELS;
use geminga_catalog::{Authority, Catalog, Config, Deletions, Scope};
use geminga_metadata::{Change, Metadata, Revision};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Error, NamespaceName, Region, Remedy, Result, TopicName};
use geminga_runtime::{Backoff, Env, Level, watch};
use tokio::time::{Instant, sleep, timeout_at};

use self::mirror::Mirror;
use self::regions::Registry;
pub(crate) use self::regions::fellows;
pub use self::regions::{RegionInfo, Regions};
use self::registries::Registries;
use self::twins::Twins;

/// How often the global store is asked whether it is there, and provisional topics are looked for.
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How often the two stores are compared if either has changed, in case hints were lost without notice.
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const HINTS_PER_ROUND: usize = 1024;

/// One broker's part in the instance. Clones share it.
///
/// It registers the region and keeps the region's copy fresh while [`Global::run`] is being polled.
#[derive(Clone)]
pub struct Global(Arc<Shared>);

struct Shared {
    local: Metadata,
    global: Metadata,
    env: Env,
    region: Region,
    mirror: Mirror,
    registry: Registry,
    twins: Twins,
    reachable: AtomicBool,
}

impl Global {
    /// Joins `region`, whose own metadata is `local`, to the instance in `global`. The two may be different
    /// scopes of one store. Nothing is read yet, so this works while either is down.
    pub fn new(local: Metadata, global: Metadata, env: Env, region: Region) -> Self {
        let mirror = Mirror::new(&local, &global, env.clone(), region.clone());
        let registry = Registry::new(&local, &global, region.clone());
        let twins = Twins::new(global.clone(), env.clone(), region.clone());
        Self(Arc::new(Shared { local, global, env, region, mirror, registry, twins, reachable: true.into() }))
    }

    /// A catalog of the region whose changes hold in the whole instance. It has a [`Catalog::run`] of its own.
    pub fn catalog(&self, defaults: EffectivePolicies) -> Catalog {
        let Shared { local, env, region, .. } = &*self.0;
        self.0.mirror.defaults.get_or_init(|| defaults.clone());
        Catalog::with_authority(local.clone(), env.clone(), region.clone(), defaults, self.0.clone())
    }

    /// Tells the other regions that the broker named `broker` accepts links at `address`, a `host:port`.
    pub fn announce(&self, address: &str, broker: &str) {
        self.0.registry.announce(address, broker);
    }

    /// Where each of this region's live brokers accepts links, by its name.
    pub fn brokers(&self) -> BTreeMap<String, String> {
        self.0.registry.brokers()
    }

    /// The instance's regions as they change, from the region's copy.
    pub fn regions(&self) -> watch::Receiver<Regions> {
        self.0.registry.known.subscribe()
    }

    /// What is known of other copies of the global store.
    pub(crate) fn twins(&self) -> &Twins {
        &self.0.twins
    }

    /// The global store itself.
    pub(crate) fn store(&self) -> &Metadata {
        &self.0.global
    }

    /// The region's configuration, and the instance's.
    pub(crate) fn configs(&self) -> (&Config, &Config) {
        (&self.0.mirror.local, &self.0.mirror.global)
    }

    /// Whether the global store answered when it was last asked.
    pub fn is_reachable(&self) -> bool {
        self.0.is_reachable()
    }

    /// Registers the region and brings its whole copy up to date now. It fails while the global store is
    /// away, and a node can serve without it.
    pub async fn sync(&self) -> Result<()> {
        self.0.registry.register().await?;
        self.0.registry.pull().await?;
        self.0.mirror.sweep().await
    }

    /// Like [`Global::sync`], for the configuration, through a handle that reaches the region's store while it is
    /// closed to all others.
    pub(crate) async fn catch_up(&self, local: &Metadata) -> Result<()> {
        let Shared { global, env, region, mirror: own, .. } = &*self.0;
        if !self.is_reachable() {
            return Err(Error::unavailable("the global store does not answer"));
        }
        let mut mirror = Mirror::new(local, global, env.clone(), region.clone());
        mirror.defaults = own.defaults.clone();
        mirror.sweep().await
    }

    /// Declares a region lost, or takes that back. It fails while the global store is away.
    pub async fn retire(&self, region: &Region, retired: bool) -> Result<()> {
        self.0.twins.check_changeable()?;
        self.0.registry.retire(region, retired).await.map_err(|error| {
            Error::new(error.code(), format!("the regions are kept in the global store, and {error}"))
        })
    }

    /// Follows the global store for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = self.0.clone();
        async move {
            futures::join!(
                shared.registry.run(),
                shared.twins.run(),
                shared.probe(),
                shared.adopt(),
                shared.follow()
            );
        }
    }

    /// Withdraws this broker's address, on a clean stop.
    pub async fn close(&self) -> Result<()> {
        self.0.registry.close().await
    }
}

impl Shared {
    async fn probe(&self) {
        loop {
            let failure = self.mirror.global.version().await.err().filter(|error| error.is_transient());
            self.mirror.behind.fetch_or(failure.is_some(), Ordering::Relaxed);
            match (self.reachable.swap(failure.is_none(), Ordering::Relaxed), failure) {
                (true, Some(error)) => {
                    tracing::warn!("serving from the region's copy of the global store: {error}")
                }
                (false, None) => tracing::info!("the global metadata store is back"),
                _ => {}
            }
            sleep(PROBE_EVERY).await;
        }
    }

    /// Offers the global store what only this region knows.
    async fn adopt(&self) {
        let offer = async || self.mirror.reconcile_each(self.mirror.local.unshared().await?).await;
        loop {
            sleep(PROBE_EVERY).await;
            if self.is_reachable()
                && let Err(error) = offer().await
            {
                tracing::debug!("cannot share provisional topics: {error}");
            }
        }
    }

    async fn follow(&self) {
        let mut hints = self.mirror.global.watch().ready_chunks(HINTS_PER_ROUND);
        let (mut swept, mut due) = (None, Instant::now() + SWEEP_EVERY);
        loop {
            let mut round = timeout_at(due, hints.next()).await.ok().flatten().unwrap_or_default();
            self.mirror.behind.fetch_or(round.contains(&Change::Missed), Ordering::Relaxed);
            if Instant::now() >= due {
                due = Instant::now() + SWEEP_EVERY;
                let is_behind = self.mirror.behind.load(Ordering::Relaxed);
                if self.mirror.versions().await.is_ok_and(|versions| is_behind || Some(versions) != swept) {
                    round.push(Change::Missed);
                }
            }
            let mut backoff = Backoff::default();
            while let Err(error) = self.take_in(&round, &mut swept).await {
                if error.remedy() != Remedy::Retry {
                    tracing::error!("cannot mirror the global store: {error}");
                    break;
                }
                backoff.wait().await;
            }
        }
    }

    /// `swept` holds the stores' versions as of the start of the last whole sweep.
    async fn take_in(&self, hints: &[Change], swept: &mut Option<[Option<Revision>; 2]>) -> Result<()> {
        let keys: Vec<_> = hints
            .iter()
            .filter_map(|hint| if let Change::Key(key) = hint { Some(key) } else { None })
            .collect();
        let deleted: BTreeSet<_> = keys.iter().filter_map(|key| Deletions::from_key(key)).collect();
        let scopes: BTreeSet<_> = keys
            .iter()
            .filter_map(|key| Scope::from_key(key.strip_prefix(Config::TOMBSTONES).unwrap_or(key)))
            .collect();
        self.mirror.reconcile_deletions(deleted.into_iter().collect()).await?;
        self.mirror.reconcile_each(scopes.into_iter().collect()).await?;
        Registries(&self.mirror).take_in(&keys).await?;
        if hints.contains(&Change::Missed) {
            let versions = self.mirror.versions().await?;
            self.mirror.sweep().await?;
            *swept = Some(versions);
        }
        Ok(())
    }
}

#[async_trait]
impl Authority for Shared {
    fn config(&self) -> &Config {
        &self.mirror.global
    }

    async fn reconcile(&self, scope: &Scope) -> Result<()> {
        self.mirror.reconcile(scope).await.map_err(|error| {
            Error::new(error.code(), format!("{scope} is kept in the global store, and {error}"))
        })
    }

    async fn reconcile_trash(&self, name: &TopicName) -> Result<()> {
        self.mirror.reconcile_trash(name).await
    }

    async fn reconcile_registry(&self, namespace: &NamespaceName, subject: Option<&str>) -> Result<()> {
        let registries = Registries(&self.mirror);
        if let Some(subject) = subject {
            return registries.reconcile_subject(namespace, subject).await;
        }
        self.reconcile(&Scope::Namespace(namespace.clone())).await?;
        registries.reconcile(namespace).await
    }

    fn check_changeable(&self) -> Result<()> {
        self.twins.check_changeable()
    }

    async fn check_all_have_a_trash(&self) -> Result<()> {
        if self.env.levels.active() > Level::FIRST {
            return Ok(());
        }
        self.registry.pull().await?;
        let published = self.global.list_keys(REGION_LEVELS, None, Metadata::PAGE_MAX).await?.items;
        let has_published = |region: &Region| published.iter().any(|(name, _)| name == region.as_str());
        // Until this region has published its own level, another that has just started may not have either.
        let known = self.registry.known.borrow().clone();
        let old = known.iter().find(|(region, info)| !info.retired && !has_published(region));
        let Some((region, _)) = old.filter(|_| has_published(&self.region)) else { return Ok(()) };
        Err(Error::unavailable(format!(
            "region {region} runs Geminga 0.1.0, which has no trash: upgrade it before deleting the topic, or set the \
             topic's --trash-time to 0 to erase it for good"
        )))
    }

    fn is_reachable(&self) -> bool {
        self.reachable.load(Ordering::Relaxed)
    }

    fn regions(&self) -> Vec<Region> {
        self.registry.known.borrow().keys().cloned().collect()
    }

    async fn refresh_regions(&self) -> Result<()> {
        self.registry.pull().await
    }
}
