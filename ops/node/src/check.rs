//! What can be found wrong with a node's settings without touching its ports, disk or stores.

use geminga_metadata::EtcdStore;
use geminga_protocol::Region;
use geminga_security::Store;

use crate::listen::Listeners;
use crate::{Host, NodeConfig, NodeError};

impl Host {
    /// Checks the arguments of [`Host::clustered`], or with no `etcd` those of [`Host::single`].
    pub async fn check(
        config: &NodeConfig,
        etcd: &[String],
        global_etcd: &[String],
    ) -> Result<(), NodeError> {
        for (urls, store) in [(etcd, Store::Region), (global_etcd, Store::Global)] {
            if !urls.is_empty() {
                // It connects on first use.
                EtcdStore::with_tls(urls, config.security.etcd(store)).await.map_err(NodeError::new)?;
            }
        }
        let config = if etcd.is_empty() { &config.clone().alone() } else { config };
        Listeners::wanted(config, !global_etcd.is_empty()).map(drop)
    }

    /// Checks those of [`Host::dev`].
    pub fn check_dev(config: NodeConfig, regions: &[Region]) -> Result<(), NodeError> {
        let configs = Self::share(config, regions)?;
        configs.into_iter().try_for_each(|config| Listeners::wanted(&config.alone(), true).map(drop))
    }
}
