//! Where changes to configuration are decided.

use async_trait::async_trait;
use geminga_protocol::{NamespaceName, Region, Result, TopicName};

use crate::{Config, Scope};

/// The store that decides configuration, and the way from it to this region's.
#[async_trait]
pub trait Authority: Send + Sync + 'static {
    /// The configuration that changes are checked against and written to.
    fn config(&self) -> &Config;

    /// Makes the region's store and [`Authority::config`] agree on a scope and those above it.
    async fn reconcile(&self, scope: &Scope) -> Result<()>;

    /// Makes the region's trash of one name agree with what the instance has purged and restored.
    async fn reconcile_trash(&self, name: &TopicName) -> Result<()>;

    /// Makes the two agree on a namespace's schema registry, or on one subject of it.
    async fn reconcile_registry(&self, namespace: &NamespaceName, subject: Option<&str>) -> Result<()>;

    /// Fails while changes must not be made, though the store answers.
    fn check_changeable(&self) -> Result<()>;

    /// Fails if a region would erase a deleted topic at once, since its build has no trash.
    async fn check_all_have_a_trash(&self) -> Result<()>;

    /// False while it is known to be away, so that callers who can do without it need not wait.
    fn is_reachable(&self) -> bool;

    /// The instance's regions in order, this one included, as last known.
    fn regions(&self) -> Vec<Region>;

    /// Brings [`Authority::regions`] up to date.
    async fn refresh_regions(&self) -> Result<()>;
}

/// A region that is the whole instance: its own store decides, so there is never anything to bring over.
pub(crate) struct Standalone {
    pub(crate) config: Config,
    pub(crate) region: Region,
}

#[async_trait]
impl Authority for Standalone {
    fn config(&self) -> &Config {
        &self.config
    }

    async fn reconcile(&self, _: &Scope) -> Result<()> {
        Ok(())
    }

    async fn reconcile_trash(&self, _: &TopicName) -> Result<()> {
        Ok(())
    }

    async fn reconcile_registry(&self, _: &NamespaceName, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn check_changeable(&self) -> Result<()> {
        Ok(())
    }

    async fn check_all_have_a_trash(&self) -> Result<()> {
        Ok(())
    }

    fn is_reachable(&self) -> bool {
        true
    }

    fn regions(&self) -> Vec<Region> {
        vec![self.region.clone()]
    }

    async fn refresh_regions(&self) -> Result<()> {
        Ok(())
    }
}
