//! Regions of any shape in this process, whose machines can be lost and found again.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_client::admin::{Admin, HealthReport, Policies};
use geminga_client::{Client, Position, Timestamp};
use geminga_integration::{eventually, within};
use geminga_metadata::{MemoryStore, Metadata, Reach};
use geminga_node::{Disk, Node, NodeConfig, Resources, Role};
use geminga_runtime::Env;
use geminga_storage::disk::SimDisk;
use tracing_subscriber::EnvFilter;

use crate::geo::wan::Wan;

/// A host is named `REGION-bN` for a broker and `REGION-sN` for a storage node.
pub struct Nodes {
    /// What `--default-replicas` is in each region. It is 3 in any other.
    pub default_replicas: BTreeMap<&'static str, u8>,
    wan: Wan,
    global: MemoryStore,
    stores: BTreeMap<String, MemoryStore>,
    disks: BTreeMap<String, SimDisk>,
    /// Each running node, with its connections to its region's store and to the global one.
    running: BTreeMap<String, (Node, [MemoryStore; 2])>,
    env: Env,
}

impl Nodes {
    pub fn new() -> Self {
        let filter =
            format!("tarpc=off,ractor=off,{}", std::env::var("GEMINGA_LOG").as_deref().unwrap_or("off"));
        drop(tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).try_init());
        let wan = Wan::default();
        Self {
            env: Env::simulated(7, wan.host("client-0")),
            default_replicas: BTreeMap::new(),
            wan,
            global: MemoryStore::new(),
            stores: BTreeMap::new(),
            disks: BTreeMap::new(),
            running: BTreeMap::new(),
        }
    }

    /// Starts these hosts, given with spaces between them.
    pub async fn of(hosts: &str) -> Self {
        let mut nodes = Self::new();
        nodes.boot(hosts).await;
        nodes
    }

    pub async fn boot(&mut self, hosts: &str) {
        for host in hosts.split(' ') {
            let (region, name) = host.split_once('-').unwrap();
            let rng = &self.env.rng;
            let store = self.stores.entry(region.into()).or_default();
            let stores = [store.client(rng.u64()), self.global.client(rng.u64())];
            let mut config = NodeConfig::clustered(region.parse().unwrap());
            if let Some(&replicas) = self.default_replicas.get(region) {
                (config.defaults.replicas, config.defaults.ack_quorum) = (replicas, replicas / 2 + 1);
            }
            config.bind = host.into();
            config.role = if name.starts_with('b') { Role::Broker } else { Role::Storage };
            config.storage.segment_bytes_max = 1 << 20;
            config.ledgers.repair_delay = Duration::from_secs(10);
            let disk = self.disks.entry(host.into()).or_insert_with(|| SimDisk::new(rng.u64()));
            let resources = Resources {
                env: Env { network: self.wan.host(host), problems: Default::default(), ..self.env.clone() },
                metadata: Metadata::new(stores[0].clone()),
                global: Some(Metadata::new(stores[1].clone())),
                disk: config.role.has_storage().then(|| Disk::Mounted(disk.mount())),
            };
            let node = Node::start(config, resources).await.unwrap();
            within(node.ready()).await.unwrap();
            self.running.insert(host.into(), (node, stores));
        }
    }

    /// Cuts the power of these hosts. Their disks stay.
    pub async fn crash(&mut self, hosts: &str) {
        for host in hosts.split(' ') {
            let (node, stores) = self.running.remove(host).unwrap();
            stores.iter().for_each(|store| store.set_reach(Reach::CutOff));
            self.wan.unplug(host);
            self.disks[host].power_loss();
            drop(node);
        }
        tokio::task::yield_now().await;
    }

    /// Gives a host that is down an empty disk.
    pub fn replace_disk(&mut self, host: &str) {
        self.disks.remove(host);
    }

    pub fn now(&self) -> Timestamp {
        self.env.clock.now()
    }

    pub fn node(&self, host: &str) -> &Node {
        &self.running[host].0
    }

    pub fn disk(&self, host: &str) -> &SimDisk {
        &self.disks[host]
    }

    /// Cuts a host from its region's store, or connects it again.
    pub fn reach_store(&self, host: &str, reach: Reach) {
        self.running[host].1[0].set_reach(reach);
    }

    /// A client that starts from this broker.
    pub fn client(&self, host: &str) -> Client {
        let clock = self.env.clock.clone();
        let builder = Client::builder(&format!("{host}:7650")).network(self.env.network.clone());
        builder.seed(self.env.rng.u64()).clock(move || clock.now()).connect_lazily().unwrap()
    }

    pub fn admin(&self, host: &str) -> Admin {
        self.client(host).admin()
    }

    /// Waits until the problems that a broker reports are of just these kinds.
    pub async fn await_problems(&self, host: &str, kinds: &[&str]) -> HealthReport {
        let admin = self.admin(host);
        let matches = |health: &HealthReport| {
            let mut found: Vec<_> = health.problems.iter().map(|problem| problem.kind.as_str()).collect();
            found.sort_unstable();
            found.dedup();
            found == kinds
        };
        let check = async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            admin.health().await.ok().filter(matches)
        };
        eventually(&format!("the problems were {kinds:?}"), check).await
    }

    /// Publishes each number in a batch of its own, and waits until it is confirmed.
    pub async fn send(&self, host: &str, topic: &str, numbers: std::ops::Range<u64>) {
        let producer = self.client(host).producer::<String>(topic).batch_messages(1).open().await.unwrap();
        for number in numbers {
            drop(producer.message(&number.to_string()).send().await.unwrap());
        }
        within(producer.close()).await.unwrap();
    }

    pub async fn read(&self, host: &str, topic: &str) -> Vec<u64> {
        self.read_from(host, topic, Position::Earliest).await
    }

    pub async fn read_from(&self, host: &str, topic: &str, start: Position) -> Vec<u64> {
        let mut reader = self.client(host).reader::<String>(topic).start(start).open().await.unwrap();
        let mut numbers = Vec::new();
        while let Some(message) = within(reader.receive()).await.unwrap() {
            numbers.push(message.value().unwrap().unwrap().parse().unwrap());
        }
        numbers
    }

    /// Receives and acks all that subscription `s` has to deliver. A new one starts at the end.
    pub async fn consume(&self, host: &str, topic: &str) -> Vec<u64> {
        let builder = self.client(host).consumer::<String>(topic, "s").start(Position::Latest);
        let (mut consumer, mut numbers) = (builder.open().await.unwrap(), Vec::new());
        while let Ok(message) = tokio::time::timeout(Duration::from_secs(8), consumer.receive()).await {
            let message = message.unwrap();
            numbers.push(message.value().unwrap().unwrap().parse().unwrap());
            message.ack();
        }
        consumer.close().await.unwrap();
        numbers
    }
}

pub fn policies(set: impl FnOnce(&mut Policies)) -> Policies {
    let mut policies = Policies::default();
    set(&mut policies);
    policies
}
