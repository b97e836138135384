//! The catalog's handle, and the one way each to read and to change configuration.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_metadata::{Metadata, retry_conflicts};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Error, ErrorCode, Region, Result};
use geminga_runtime::Env;
use tokio::sync::{broadcast, watch};

use crate::authority::Standalone;
use crate::cache::Cache;
use crate::joins::Joins;
use crate::registry::IdCache;
use crate::schemas::SchemaCache;
use crate::{Authority, CatalogChange, Config, Definition, Scope, Tombstone, Trash, rules};

/// How many definitions are cached. One takes under 1 KiB.
pub(crate) const CACHED_MAX: usize = 16_384;
/// How many changes a reader of the feed may be behind.
const FEED_MAX: usize = 1024;

/// One region's tenants, namespaces, topics and subscriptions. Clones share a cache.
///
/// It sees other brokers' changes only while [`Catalog::run`] is being polled.
#[derive(Clone)]
pub struct Catalog(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) local: Config,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) cache: Cache,
    pub(crate) schemas: SchemaCache,
    pub(crate) registry_ids: IdCache,
    pub(crate) env: Env,
    pub(crate) region: Region,
    pub(crate) defaults: EffectivePolicies,
    pub(crate) feed: broadcast::Sender<CatalogChange>,
    pub(crate) rights_version: watch::Sender<u64>,
    pub(crate) joins: Joins,
    initialized: AtomicBool,
}

/// Whether a read may be answered from the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Read {
    Cached,
    Fresh,
}

impl Catalog {
    /// The catalog of a region that stands alone. `defaults` apply where no policy is set.
    pub fn new(metadata: Metadata, env: Env, region: Region, defaults: EffectivePolicies) -> Self {
        let authority = Standalone { config: Config::local(&metadata), region: region.clone() };
        Self::with_authority(metadata, env, region, defaults, Arc::new(authority))
    }

    /// The catalog of a region whose configuration is decided elsewhere and copied into `metadata`.
    pub fn with_authority(
        metadata: Metadata,
        env: Env,
        region: Region,
        defaults: EffectivePolicies,
        authority: Arc<dyn Authority>,
    ) -> Self {
        let local = Config::local(&metadata);
        let (cache, feed) = (Cache::new(local.clone(), CACHED_MAX), broadcast::Sender::new(FEED_MAX));
        Self(Arc::new(Shared {
            local,
            authority,
            cache,
            schemas: SchemaCache::default(),
            registry_ids: IdCache::default(),
            env,
            region,
            defaults,
            feed,
            rights_version: watch::Sender::new(0),
            joins: Joins::default(),
            initialized: false.into(),
        }))
    }

    /// What applies where no policy is set.
    pub fn defaults(&self) -> &EffectivePolicies {
        &self.0.defaults
    }

    /// The topics that are deleted and can still be restored.
    pub fn trash(&self) -> Trash<'_> {
        Trash(self)
    }

    /// This region.
    pub fn region(&self) -> &Region {
        &self.0.region
    }

    /// The instance's regions in order, this one included.
    pub fn regions(&self) -> Vec<Region> {
        self.0.authority.regions()
    }

    /// Reads the instance's regions again. It fails while the global store is away.
    pub async fn refresh_regions(&self) -> Result<()> {
        self.0.authority.refresh_regions().await
    }

    /// Makes `public` and `public/default` if this is the region's first start. Every call that needs them
    /// does this by itself, so it is only of use for learning that the store answers.
    pub async fn ready(&self) -> Result<()> {
        if !self.0.initialized.load(Ordering::Acquire) {
            self.0.local.initialize().await?;
            self.0.initialized.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// The definitions from the scope's tenant down, as far as this region has them.
    pub(crate) async fn local_lineage(&self, scope: &Scope, read: Read) -> Result<Vec<Arc<Definition>>> {
        self.ready().await?;
        let mut lineage = Vec::with_capacity(3);
        for level in scope.lineage() {
            let cache = &self.0.cache;
            let found =
                if read == Read::Fresh { cache.reload(&level).await } else { cache.get(&level).await };
            let Some(definition) = found? else { break };
            lineage.push(definition);
        }
        Ok(lineage)
    }

    /// Like [`Catalog::local_lineage`], and asks the authority about what is missing, unless that is away.
    pub(crate) async fn known_lineage(&self, scope: &Scope, read: Read) -> Result<Vec<Arc<Definition>>> {
        let lineage = self.local_lineage(scope, read).await?;
        let authority = &self.0.authority;
        if lineage.len() == scope.lineage().len()
            || !authority.config().is_global()
            || !authority.is_reachable()
        {
            return Ok(lineage);
        }
        if let Err(error) = authority.reconcile(scope).await {
            tracing::debug!("cannot ask the global store about {scope}: {error}");
        }
        self.local_lineage(scope, Read::Fresh).await
    }

    /// The definitions from the scope's tenant down to itself, or an error that names the first one missing.
    pub(crate) async fn lineage(&self, scope: &Scope, read: Read) -> Result<Vec<Arc<Definition>>> {
        let lineage = self.known_lineage(scope, read).await?;
        scope.lineage().get(lineage.len()).map_or(Ok(lineage), |missing| Err(missing.not_found()))
    }

    pub(crate) fn effective(&self, lineage: &[Arc<Definition>]) -> EffectivePolicies {
        rules::effective(&self.0.defaults, lineage.iter().map(|level| &**level))
    }

    /// Sets a definition to what `decide` makes of the present one, or with `None` deletes a tenant or a
    /// namespace.
    pub(crate) async fn change(
        &self,
        scope: &Scope,
        decide: impl Fn(Option<&Definition>) -> Result<Option<Definition>>,
    ) -> Result<()> {
        self.change_in(self.deciding(scope).await?, scope, decide).await?;
        self.take_in_change(scope).await
    }

    /// Brings a scope up to date, and gives the configuration in which it is changed.
    pub(crate) async fn deciding(&self, scope: &Scope) -> Result<&Config> {
        self.ready().await?;
        let authority = &self.0.authority;
        authority.check_changeable()?;
        // What only this region knows must reach the authority before it can be changed there.
        authority.reconcile(scope).await.map_err(|error| match error.code() {
            ErrorCode::OUTCOME_UNKNOWN => Error::unavailable(format!("{scope} was not changed: {error}")),
            _ => error,
        })?;
        let config = authority.config();
        // A tenant or a namespace that could not be merged with the instance's stays this region's own.
        for level in
            scope.lineage().iter().filter(|level| config.is_global() && !matches!(level, Scope::Topic(_)))
        {
            if self.0.local.get(level).await?.is_some_and(|ours| !ours.value.shared) {
                return Ok(&self.0.local);
            }
        }
        // A topic whose schema versions mean something else in the instance stays this region's own.
        if config.is_global()
            && let Some(ours) = self.0.local.get(scope).await?.filter(|ours| !ours.value.shared)
            && config
                .get(scope)
                .await?
                .is_some_and(|theirs| ours.value.schemas.clashes_with(&theirs.value.schemas))
        {
            return Ok(&self.0.local);
        }
        Ok(config)
    }

    /// Makes a change that was just committed visible through this broker.
    pub(crate) async fn take_in_change(&self, scope: &Scope) -> Result<()> {
        self.0.authority.reconcile(scope).await.map_err(|error| {
            let message = format!("{scope} was changed, but this region has yet to take that in: {error}");
            Error::new(ErrorCode::OUTCOME_UNKNOWN, message)
        })?;
        // The change is made. If this read fails, the cache catches up when the store is back.
        drop(self.local_lineage(scope, Read::Fresh).await);
        if !matches!(scope, Scope::Topic(_)) {
            self.note_rights_change();
        }
        Ok(())
    }

    pub(crate) async fn change_in(
        &self,
        config: &Config,
        scope: &Scope,
        decide: impl Fn(Option<&Definition>) -> Result<Option<Definition>>,
    ) -> Result<()> {
        retry_conflicts(scope, || async {
            let above = config.above(scope).await?;
            let stored = config.get(scope).await?;
            let old = stored.as_ref().map(|stored| &stored.value);
            let new = decide(old)?;
            let txn = match (new, &stored) {
                (Some(mut new), _) => {
                    new.shared = config.is_global();
                    rules::normalize(&mut new);
                    if old == Some(&new) {
                        return Ok(Some(()));
                    }
                    rules::check(scope, &self.0.defaults, &above, old, &new)?;
                    config.check_home_keeps_all(scope, old, &new).await?;
                    self.check_regions_exist(&rules::named_regions(old, &new)).await?;
                    self.note_edit(config, scope, old, &mut new).await?;
                    config.put(scope, stored.as_ref(), &new)
                }
                (None, Some(stored)) => {
                    let mut last = stored.value.clone();
                    last.follow(&stored.value, self.0.env.rng.u64());
                    let tombstone = Tombstone { last: Some(last), ..Tombstone::default() };
                    config.delete(scope, stored, &tombstone).await?.ok_or_else(|| not_empty(scope))?
                }
                (None, None) => return Err(scope.not_found()),
            };
            Ok(txn.commit().await?.committed().map(drop))
        })
        .await
    }

    /// Adds an operator's change to a definition's ancestry.
    async fn note_edit(
        &self,
        config: &Config,
        scope: &Scope,
        old: Option<&Definition>,
        new: &mut Definition,
    ) -> Result<()> {
        let rng = &self.0.env.rng;
        match (old, scope) {
            (Some(old), _) if old.settings() == new.settings() => {}
            (Some(old), _) => new.follow(old, rng.u64()),
            (None, Scope::Topic(_)) => new.follow(&Definition::default(), rng.u64()),
            // It follows what had the name before, so that a region which missed the deletion knows it as newer.
            (None, _) => {
                let last = config.tombstone(scope).await?.and_then(|tombstone| tombstone.value.last);
                new.follow(&last.unwrap_or_default(), rng.u64());
                new.ancestry.incarnation = rng.u64();
            }
        }
        Ok(())
    }

    async fn check_regions_exist(&self, named: &[&Region]) -> Result<()> {
        let unknown = |known: &[Region]| named.iter().find(|region| !known.contains(region));
        if unknown(&self.regions()).is_some() {
            self.0.authority.refresh_regions().await?;
        }
        let known = self.regions();
        unknown(&known).map_or(Ok(()), |region| {
            let known = rules::join(&known);
            Err(Error::invalid(format!(
                "there is no region {region}: start it first, or choose from {known}"
            )))
        })
    }
}

fn not_empty(scope: &Scope) -> Error {
    let children = if matches!(scope, Scope::Tenant(_)) { "namespaces" } else { "topics" };
    Error::new(ErrorCode::BUSY, format!("{scope} still has {children}: delete them first"))
}

impl std::fmt::Debug for Catalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Catalog({})", self.0.region)
    }
}
