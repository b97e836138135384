//! A namespace's home, and what having one rules out.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_metadata::{Outcome, Versioned, retry_conflicts};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result};

use crate::catalog::Read;
use crate::{Catalog, Config, Definition, Home, Scope};

impl Home {
    /// What their keys start with, in a [`Config`].
    pub const PREFIX: &'static str = "homes/";
    /// The default for how long a home may be silent.
    pub const FAILOVER_AFTER_DEFAULT: Duration = Duration::from_secs(5);

    /// Where a namespace's is.
    pub fn key(namespace: &NamespaceName) -> String {
        format!("{}{namespace}", Self::PREFIX)
    }

    /// Whether it replaces another. Two that copies of the global store have made apart go by their terms.
    pub fn supersedes(&self, other: &Self) -> bool {
        (self.term, self.version, self.edit) > (other.term, other.version, other.edit)
    }

    /// What the logs that begin in this term are numbered by, as a region's era numbers its own.
    pub fn era(&self) -> u32 {
        self.first_era.saturating_add(u32::try_from(self.term).unwrap_or(u32::MAX))
    }

    /// The regions that keep a copy.
    pub fn standbys(&self) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(|region| **region != self.region)
    }

    /// Those of them without which the home confirms nothing.
    pub fn awaited(&self) -> BTreeSet<Region> {
        self.in_sync.keys().chain(&self.joining).filter(|region| **region != self.region).cloned().collect()
    }

    /// Whether a region is one of those.
    pub fn awaits(&self, region: &Region) -> bool {
        *region != self.region && (self.in_sync.contains_key(region) || self.joining.contains(region))
    }

    /// Whether those are too few for anything to be confirmed.
    pub fn awaits_too_few(&self) -> bool {
        1 + self.awaited().len() < self.min_sync_regions.into()
    }

    /// For how long a region may be silent before it is taken for lost.
    pub fn patience(&self) -> Duration {
        self.failover_after_ms.get().map_or(Self::FAILOVER_AFTER_DEFAULT, Duration::from_millis)
    }
}

impl Config {
    /// A namespace's home record, which may be over.
    pub async fn home(&self, namespace: &NamespaceName) -> Result<Option<Versioned<Home>>> {
        Ok(self.metadata.get(&Home::key(namespace)).await?)
    }

    /// Stores a home record, unless the store has that one or a later one. It says whether it did.
    pub async fn keep_home(&self, namespace: &NamespaceName, home: &Home) -> Result<bool> {
        let key = Home::key(namespace);
        retry_conflicts(format!("the home of {namespace}"), || async {
            let stored = self.home(namespace).await?;
            if stored.as_ref().is_some_and(|stored| !home.supersedes(&stored.value)) {
                return Ok(Some(false));
            }
            let txn = self.metadata.txn().when_at(&key, stored.map(|stored| stored.revision)).put(&key, home);
            Ok((txn.commit().await? != Outcome::Conflict).then_some(true))
        })
        .await
    }

    async fn live_home(&self, namespace: &NamespaceName) -> Result<Option<Home>> {
        Ok(self.home(namespace).await?.map(|stored| stored.value).filter(|home| !home.is_over))
    }

    /// Refuses a topic that only this region would know, in a namespace whose standbys have to have everything.
    pub(crate) async fn check_has_no_home(&self, scope: &Scope) -> Result<()> {
        let Scope::Topic(name) = scope else { return Ok(()) };
        if !name.is_persistent() || self.live_home(&name.namespace()).await?.is_none() {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "{scope} cannot be made until the global store is back, since its namespace has a home"
        )))
    }

    async fn check_allows_its_homes(&self, tenant: &Scope, allowed: &[Region]) -> Result<()> {
        let Scope::Tenant(tenant) = tenant else { return Ok(()) };
        for (name, stored) in self.metadata.list_all::<Home>(&format!("{}{tenant}/", Home::PREFIX)).await? {
            let home = stored.value;
            if let Some(region) = home.regions.iter().find(|it| !home.is_over && !allowed.contains(it)) {
                return Err(Error::invalid(format!(
                    "{tenant}/{name} has a home, and is kept in {region}: first take that out of its --regions"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a change that would keep a namespace's data out of its home or out of a standby.
    pub(crate) async fn check_home_keeps_all(
        &self,
        scope: &Scope,
        old: Option<&Definition>,
        new: &Definition,
    ) -> Result<()> {
        let was_allowed = old.and_then(|old| old.allowed_regions.as_ref());
        if let Some(allowed) = new.allowed_regions.as_ref().filter(|allowed| Some(*allowed) != was_allowed) {
            self.check_allows_its_homes(scope, allowed).await?;
        }
        let chosen = |it: &Definition| (it.policies.regions.clone(), it.policies.source_regions.clone());
        let namespace = match scope {
            _ if old.map(chosen).unwrap_or_default() == chosen(new) => return Ok(()),
            Scope::Tenant(_) => return Ok(()),
            Scope::Namespace(name) => name.clone(),
            Scope::Topic(name) => name.namespace(),
        };
        let Some(home) = self.live_home(&namespace).await? else { return Ok(()) };
        let (regions, sources) = chosen(new);
        if sources.is_some() || (matches!(scope, Scope::Topic(_)) && regions.is_some()) {
            return Err(Error::invalid(format!(
                "{namespace} has a home, so all of it is in the same regions: set only --regions, on the namespace"
            )));
        }
        if matches!(scope, Scope::Namespace(_))
            && !regions.is_some_and(|regions| regions.contains(&home.region))
        {
            return Err(Error::invalid(format!(
                "{} is the home of {namespace}: keep it in --regions, or first run `geminga geo switch`",
                home.region
            )));
        }
        Ok(())
    }
}

impl Catalog {
    /// The regions of one incarnation of a namespace, or `NOT_FOUND`.
    pub async fn regions_of(&self, namespace: &NamespaceName, incarnation: u64) -> Result<Vec<Region>> {
        let scope = Scope::Namespace(namespace.clone());
        let lineage = self.lineage(&scope, Read::Cached).await?;
        if lineage.last().is_none_or(|found| found.ancestry.incarnation != incarnation) {
            return Err(scope.not_found());
        }
        Ok(self.effective(&lineage).regions)
    }

    /// The incarnation and the regions of a namespace, as the instance has it now.
    pub async fn shared_namespace(&self, namespace: &NamespaceName) -> Result<(u64, Vec<Region>)> {
        let scope = Scope::Namespace(namespace.clone());
        if !self.deciding(&scope).await?.is_global() {
            return Err(Error::invalid(format!(
                "{scope} has not joined the instance: see `geminga cluster health`"
            )));
        }
        let lineage = self.lineage(&scope, Read::Fresh).await?;
        let policies = self.effective(&lineage);
        if lineage.iter().any(|level| level.policies.source_regions.is_some()) {
            return Err(Error::invalid(format!(
                "{scope} has --source-regions, and with a home only that writes: unset them"
            )));
        }
        Ok((lineage.last().map_or(0, |found| found.ancestry.incarnation), policies.regions))
    }

    /// Fails if a namespace has its home in another region, which alone may change what it has.
    pub async fn check_is_home(&self, namespace: &NamespaceName) -> Result<()> {
        match self.0.local.live_home(namespace).await? {
            Some(home) if home.region != *self.region() => Err(not_home(namespace, &home.region)),
            _ => Ok(()),
        }
    }
}

/// The refusal of what only a namespace's home can do.
pub fn not_home(namespace: &NamespaceName, home: &Region) -> Error {
    let message =
        format!("{namespace} has its home in {home}, and this region is a standby: connect to {home}");
    Error::new(ErrorCode::NOT_HOME, message)
}
