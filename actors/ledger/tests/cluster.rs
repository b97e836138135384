//! Storage nodes and a metadata store, and the faults that tests put them through.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_ledger::{LedgerConfig, LedgerId};
use geminga_metadata::{MemoryStore, Metadata};
use geminga_runtime::{Address, Budget, Env};
use geminga_storage::{Config, Listen, LocalNode, Options, SimDisk, Storage, StorageNode};
use tokio::time::{Instant, sleep};

use crate::broker::Broker;
use crate::network::Wires;

pub struct Node {
    pub address: String,
    pub zone: String,
    pub disk: SimDisk,
    pub local: LocalNode,
    pub actor: Address<Infallible>,
}

impl Node {
    pub fn id(&self) -> String {
        self.local.id().to_string()
    }
}

pub struct Cluster {
    pub env: Env,
    pub wires: Wires,
    pub store: MemoryStore,
    pub nodes: Vec<Node>,
}

impl Cluster {
    pub async fn of(nodes: usize) -> Self {
        Self::in_zones(&vec![""; nodes], 1).await
    }

    pub async fn in_zones(zones: &[&str], seed: u64) -> Self {
        let wires = Wires::default();
        let env = Env::simulated(seed, Arc::new(wires.clone()));
        let mut cluster = Self { env, wires, store: MemoryStore::new(), nodes: Vec::new() };
        for zone in zones {
            cluster.add(zone).await;
        }
        cluster
    }

    pub async fn add(&mut self, zone: &str) -> usize {
        let address = format!("node{}:7652", self.nodes.len());
        let node = self.boot(address, zone.into(), SimDisk::new(self.env.rng.u64())).await;
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    async fn boot(&self, address: String, zone: String, disk: SimDisk) -> Node {
        let config = Config { scrub_interval: Duration::from_secs(60), ..Config::default() };
        let storage = Storage::open_on(disk.mount(), config, &self.env).await.unwrap();
        let listen = Listen {
            listener: self.env.network.listen(&address).await.unwrap().into(),
            advertised: address.clone(),
            budget: Budget::new(Budget::BYTES_DEFAULT),
        };
        let metadata = Some(Metadata::new(self.store.clone()));
        let options = Options { listen: Some(listen), metadata, zone: zone.clone(), assigned: None };
        let (local, actor) = storage.spawn(options);
        local.registered().await.unwrap();
        Node { address, zone, disk, local, actor }
    }

    /// Cuts a node's power.
    pub async fn kill(&self, at: usize) {
        let node = &self.nodes[at];
        self.wires.unbind(&node.address);
        node.disk.power_loss();
        node.actor.stop();
        node.actor.ended().await;
    }

    pub async fn restart(&mut self, at: usize) {
        self.kill(at).await;
        let Node { address, zone, disk, .. } = &self.nodes[at];
        self.nodes[at] = self.boot(address.clone(), zone.clone(), disk.clone()).await;
    }

    /// Restarts a node with an empty disk.
    pub async fn wipe(&mut self, at: usize) {
        self.kill(at).await;
        self.nodes[at].disk = SimDisk::new(self.env.rng.u64());
        self.restart(at).await;
    }

    pub fn freeze(&self, at: usize, frozen: bool) {
        self.wires.freeze(&self.nodes[at].address, frozen);
    }

    /// The name and written length of a node's first segment.
    pub fn segment(&self, at: usize) -> (String, u64) {
        self.nodes[at].disk.files().into_iter().find(|(name, _)| name.ends_with(".log")).unwrap()
    }

    pub fn index_of(&self, id: &str) -> usize {
        self.nodes.iter().position(|node| node.id() == id).unwrap()
    }

    /// Whether a node holds the first `entries` of a ledger.
    pub async fn holds(&self, at: usize, ledger: LedgerId, entries: u64) -> bool {
        let held = self.nodes[at].local.held(ledger).await.unwrap_or_default();
        held.first().is_some_and(|run| run.start == 0 && run.end >= entries)
    }

    pub async fn broker(&self) -> Broker {
        self.broker_with(LedgerConfig::default()).await
    }

    /// A new broker, which takes the one partition from any earlier broker.
    pub async fn broker_with(&self, config: LedgerConfig) -> Broker {
        Broker::start(self.store.client(self.env.rng.u64()), self.env.clone(), config).await
    }
}

/// Waits on the paused clock until something holds.
pub async fn within(seconds: u64, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !holds().await {
        assert!(Instant::now() < deadline, "not within {seconds} s: {what}");
        sleep(Duration::from_millis(100)).await;
    }
}
