//! Runs nodes on this machine's clock, network and disk.
//!
//! ```text
//! serve   DIR/LABEL  DIR/metadata.redb (unless etcd holds it)  DIR/storage/
//! dev     DIR/LABEL  DIR/metadata.redb (the global store)      and those three under DIR/regions/REGION/
//! ```

use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use geminga_metadata::{EmbeddedStore, EtcdStore, Metadata};
use geminga_protocol::policy::Policies;
use geminga_protocol::{ErrorCode, NamespaceName, Region};
use geminga_runtime::{Budget, Env};
use geminga_security::{Security, Store};
use geminga_storage::NodeRecord;
use tokio::time::sleep;

use crate::delay::Delayed;
use crate::directory::DataDir;
use crate::switches::{LOOK_EVERY, RegionSwitch};
use crate::{Disk, Node, NodeConfig, NodeError, Resources, Role};

const STORAGE: &str = "storage";
const DEV: &str = "geminga dev";
/// How far apart the ports of `dev`'s regions are.
pub(crate) const REGION_PORT_STEP: usize = 10;

/// The nodes of one process, and the data directories that they hold.
#[derive(Default)]
pub struct Host {
    nodes: Vec<Node>,
    directories: Vec<DataDir>,
    /// The regions of `dev`, which can be stopped and started again.
    switchable: Vec<Switchable>,
}

struct Switchable {
    switch: RegionSwitch,
    config: NodeConfig,
    resources: Resources,
}

impl Host {
    /// The memory of a process apart from its nodes' budgets: code, stacks, and the huge pages that the
    /// allocator has only partly filled.
    pub const PROGRAM_BYTES: usize = 128 << 20;

    /// Starts a region of one node, on the embedded metadata store. With `global_etcd` it joins that instance.
    pub async fn single(
        config: NodeConfig,
        directory: &Path,
        global_etcd: &[String],
    ) -> Result<Self, NodeError> {
        let (mut host, command) = (Self::default(), format!("geminga serve --region {}", config.region));
        let global = global(global_etcd, &config.security).await?;
        host.start_embedded(config, DataDir::open(directory, &command)?, global).await?;
        Ok(host)
    }

    /// Starts one node of a cluster. A broker never touches `directory`.
    pub async fn clustered(
        config: NodeConfig,
        directory: &Path,
        etcd: &[String],
        global_etcd: &[String],
    ) -> Result<Self, NodeError> {
        // Regions may share one etcd.
        let store =
            EtcdStore::with_tls(etcd, config.security.etcd(Store::Region)).await.map_err(NodeError::new)?;
        let metadata = Metadata::new(store).scoped(&format!("geminga/regions/{}", config.region));
        let command = format!("geminga serve --region {} --etcd ...", config.region);
        let directory = config.role.has_storage().then(|| DataDir::open(directory, &command)).transpose()?;
        let global = global(global_etcd, &config.security).await?;
        let node = Node::start(config, resources(metadata, global, directory.as_ref())).await?;
        Ok(Self { nodes: vec![node], directories: directory.into_iter().collect(), switchable: Vec::new() })
    }

    /// The settings of each of `dev`'s regions, which share `config`'s memory and disk space evenly.
    pub(crate) fn share(config: NodeConfig, regions: &[Region]) -> Result<Vec<NodeConfig>, NodeError> {
        let count = regions.len().max(1);
        let mut shared = NodeConfig { memory_bytes: config.memory_bytes / count, ..config };
        shared.storage.bytes_max = shared.storage.bytes_max.map(|bytes| bytes / count as u64);
        if shared.memory_bytes < Budget::BYTES_MIN {
            let mebibytes = (Self::PROGRAM_BYTES + count * Budget::BYTES_MIN) >> 20;
            return Err(NodeError::new(format!(
                "{count} regions need a --memory-budget of at least {mebibytes}MiB"
            )));
        }
        let of_region = |(index, region): (usize, &Region)| {
            let ports = shared.ports.offset(u16::try_from(index * REGION_PORT_STEP).unwrap_or(u16::MAX))?;
            Ok(NodeConfig { region: region.clone(), ports, ..shared.clone() })
        };
        regions.iter().enumerate().map(of_region).collect()
    }

    /// Starts an instance with a single-node region for each name.
    pub async fn dev(config: NodeConfig, regions: &[Region], directory: &Path) -> Result<Self, NodeError> {
        let configs = Self::share(config, regions)?;
        let mut host = Self { directories: vec![DataDir::open(directory, DEV)?], ..Self::default() };
        let global = Metadata::new(EmbeddedStore::open(directory).map_err(NodeError::new)?);
        for config in configs {
            let switch = RegionSwitch::of(directory, &config.region);
            let directory = DataDir::open(switch.directory(), DEV)?;
            switch.reset()?;
            let (config, resources) = host.start_embedded(config, directory, Some(global.clone())).await?;
            host.switchable.push(Switchable { switch, config, resources });
        }
        host.ready().await?;
        host.replicate_default_namespace(regions, &global).await.map_err(NodeError::new)?;
        Ok(host)
    }

    /// This is done once for each list of regions, so that a restart keeps what a user has set since.
    async fn replicate_default_namespace(
        &self,
        regions: &[Region],
        global: &Metadata,
    ) -> geminga_protocol::Result<()> {
        let key = format!("dev/{}", regions.iter().map(Region::as_str).collect::<Vec<_>>().join(","));
        let globals = || self.nodes.iter().filter_map(Node::geo).map(|geo| geo.global().sync());
        let Some(broker) = self.nodes.first().and_then(Node::broker) else { return Ok(()) };
        try_join_all(globals()).await?;
        if global.get::<()>(&key).await?.is_none() {
            let mut policies = Policies::default();
            policies.regions = Some(regions.to_vec());
            match broker.catalog().update_namespace(&NamespaceName::public_default(), &policies.into()).await
            {
                Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
                _ => global.txn().put(&key, &()).commit().await.map(drop)?,
            }
        }
        try_join_all(globals()).await.map(drop)
    }

    /// Returns what the node was made of.
    async fn start_embedded(
        &mut self,
        config: NodeConfig,
        directory: DataDir,
        global: Option<Metadata>,
    ) -> Result<(NodeConfig, Resources), NodeError> {
        let metadata = Metadata::new(EmbeddedStore::open(directory.path()).map_err(NodeError::new)?);
        let log = directory.path().join(STORAGE);
        if has_no_files(&log)
            .map_err(|error| NodeError::new(format!("cannot read {}: {error}", log.display())))?
            && !metadata.list_all::<NodeRecord>(NodeRecord::PREFIX).await.map_err(NodeError::new)?.is_empty()
        {
            return Err(NodeError::new(format!(
                "{} is missing or empty, and held every message: restore it, or start with an empty data directory",
                log.display()
            )));
        }
        let config = NodeConfig { role: Role::Both, ..config.alone() };
        let mut resources = resources(metadata, global, Some(&directory));
        // Such a node connects to nothing but other regions.
        if let Some(one_way) = config.link_delay {
            resources.env.network = Arc::new(Delayed { network: resources.env.network, one_way });
        }
        self.nodes.push(Node::start(config.clone(), resources.clone()).await?);
        self.directories.push(directory);
        Ok((config, resources))
    }

    /// The nodes, in the order of their regions.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Waits until every node serves.
    pub async fn ready(&self) -> Result<(), NodeError> {
        try_join_all(self.nodes.iter().map(Node::ready)).await.map(drop)
    }

    /// Waits until a node ends by itself, which only a fault at the top of its tree makes it do. Meanwhile it stops and starts
    /// the regions of `dev` as their [switches](RegionSwitch) say.
    pub async fn failed(&mut self) -> NodeError {
        loop {
            let mut failures: FuturesUnordered<_> = self.nodes.iter().map(Node::failed).collect();
            let turned = async {
                while self.turned().is_none() {
                    sleep(LOOK_EVERY).await;
                }
            };
            tokio::select! {
                biased;
                Some(error) = failures.next() => return error,
                () = turned, if !self.switchable.is_empty() => drop(failures),
            }
            if let Err(error) = self.follow_switch().await {
                return error;
            }
        }
    }

    /// A region that is not as its switch says.
    fn turned(&self) -> Option<usize> {
        let is_on = |region: &Region| self.nodes.iter().any(|node| node.region() == region);
        self.switchable.iter().position(|it| it.switch.is_wanted_on() != is_on(&it.config.region))
    }

    async fn follow_switch(&mut self) -> Result<(), NodeError> {
        let Some(turned) = self.turned() else { return Ok(()) };
        let Switchable { switch, config, resources } = &self.switchable[turned];
        if let Some(running) = self.nodes.iter().position(|node| *node.region() == config.region) {
            self.nodes.remove(running).shutdown().await?;
            tracing::info!("region {} is stopped", config.region);
            return switch.report(false);
        }
        let env = Env { network: resources.env.network.clone(), ..Env::real() };
        let node = Node::start(config.clone(), Resources { env, ..resources.clone() }).await?;
        node.ready().await?;
        self.nodes.push(node);
        tracing::info!("region {} is ready", config.region);
        switch.report(true)
    }

    /// Shuts every node down at once.
    pub async fn shutdown(self) -> Result<(), NodeError> {
        join_all(self.nodes.into_iter().map(Node::shutdown)).await.into_iter().collect()
    }
}

/// A volume that did not mount leaves an empty directory, and a new one has only the directory `lost+found`.
fn has_no_files(directory: &Path) -> std::io::Result<bool> {
    Ok(!directory.try_exists()? || !std::fs::read_dir(directory)?.flatten().any(|it| it.path().is_file()))
}

async fn global(etcd: &[String], security: &Security) -> Result<Option<Metadata>, NodeError> {
    if etcd.is_empty() {
        return Ok(None);
    }
    let store = EtcdStore::with_tls(etcd, security.etcd(Store::Global)).await.map_err(NodeError::new)?;
    Ok(Some(Metadata::new(store).scoped("geminga/global")))
}

fn resources(metadata: Metadata, global: Option<Metadata>, directory: Option<&DataDir>) -> Resources {
    let disk = directory.map(|directory| Disk::Directory(directory.path().join(STORAGE)));
    Resources { env: Env::real(), metadata, global, disk }
}
