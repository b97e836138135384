//! Several regions of real nodes in this process, on simulated disks, stores and network.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_broker::PartitionHandle;
use geminga_client::admin::{Admin, LinkStatus, Policies};
use geminga_client::{Client, ClientBuilder, Consumer, Message, Position};
use geminga_integration::{eventually, within};
use geminga_metadata::{MemoryStore, Metadata, Reach, Snapshot};
use geminga_node::{Disk, Node, NodeConfig, NodeError, Resources, Role};
use geminga_runtime::{Budget, Clock, Env};
use geminga_storage::disk::SimDisk;
use tracing_subscriber::EnvFilter;

use super::wan::Wan;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The topic that the methods here work on.
pub const TOPIC: &str = "t";

/// Host `REGION-0` is a region's storage node and first broker. Further hosts are brokers.
pub struct Instance {
    pub wan: Wan,
    /// For the hosts that boot from now on.
    pub memory_bytes: usize,
    global: MemoryStore,
    global_reach: Reach,
    regions: BTreeMap<String, (MemoryStore, SimDisk)>,
    /// The region that each copy is of, by the name that its hosts begin with.
    copies: BTreeMap<String, String>,
    /// Each running node, with its connections to its region's store and to the global one.
    nodes: BTreeMap<String, (Node, [MemoryStore; 2])>,
    env: Env,
}

/// A region's store and disk at one instant.
pub struct Backup {
    region: String,
    store: Snapshot,
    disk: SimDisk,
}

impl Instance {
    /// Starts regions, and replicates `public/default` to all of them.
    pub async fn start(regions: &[&str]) -> Self {
        let filter =
            format!("tarpc=off,ractor=off,{}", std::env::var("GEMINGA_LOG").as_deref().unwrap_or("off"));
        drop(tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).try_init());
        let wan = Wan::default();
        let env = Env::simulated(7, wan.host("client-0"));
        let mut this = Self {
            wan,
            memory_bytes: Budget::BYTES_DEFAULT,
            global: MemoryStore::new(),
            global_reach: Reach::Connected,
            copies: BTreeMap::new(),
            regions: BTreeMap::new(),
            nodes: BTreeMap::new(),
            env,
        };
        for region in regions {
            this.boot(&format!("{region}-0")).await;
        }
        this.admin(regions[0]).update_namespace("public/default", held_in(regions)).await.unwrap();
        this
    }

    pub async fn boot(&mut self, host: &str) {
        self.try_boot(host).await.unwrap();
    }

    pub async fn try_boot(&mut self, host: &str) -> Result<(), NodeError> {
        self.try_boot_with(host, Some(self.global.clone())).await
    }

    /// Boots a host with another global store, or with none.
    pub async fn boot_with(&mut self, host: &str, global: Option<MemoryStore>) {
        self.try_boot_with(host, global).await.unwrap();
    }

    pub async fn try_boot_with(&mut self, host: &str, global: Option<MemoryStore>) -> Result<(), NodeError> {
        let (region, rng) = (host.split('-').next().unwrap(), &self.env.rng);
        let fresh = || (MemoryStore::new(), SimDisk::new(rng.u64()));
        let (store, disk) = self.regions.entry(region.into()).or_insert_with(fresh);
        let stores = [store.client(rng.u64()), global.as_ref().unwrap_or(&self.global).client(rng.u64())];
        stores[1].set_reach(self.global_reach);
        let region = self.copies.get(region).map_or(region, String::as_str);
        let mut config = NodeConfig::clustered(region.parse().unwrap());
        (config.defaults.replicas, config.defaults.ack_quorum) = (1, 1);
        (config.bind, config.idle_timeout, config.storage.segment_bytes_max) =
            (host.into(), IDLE_TIMEOUT, 1 << 20);
        config.memory_bytes = self.memory_bytes;
        config.role = if host.ends_with("-0") { Role::Both } else { Role::Broker };
        let resources = Resources {
            env: Env {
                clock: Clock::starting_at(self.env.clock.now()),
                network: self.wan.host(host),
                problems: Default::default(),
                ..self.env.clone()
            },
            metadata: Metadata::new(stores[0].clone()),
            global: global.map(|_| Metadata::new(stores[1].clone())),
            disk: config.role.has_storage().then(|| Disk::Mounted(disk.mount())),
        };
        let node = Node::start(config, resources).await.unwrap();
        let ready = within(node.ready()).await;
        self.nodes.insert(host.into(), (node, stores));
        if ready.is_err() {
            self.crash(host).await;
        }
        ready
    }

    pub fn back_up(&self, region: &str) -> Backup {
        let (store, disk) = &self.regions[region];
        Backup { region: region.into(), store: store.snapshot(), disk: disk.snapshot(0) }
    }

    /// Stops a region of one host, puts a backup in its place and starts it.
    pub async fn restore(&mut self, backup: &Backup) {
        let host = format!("{}-0", backup.region);
        self.crash(&host).await;
        self.copy(backup, &backup.region);
        self.boot(&host).await;
    }

    /// Unpacks a backup for the hosts whose names begin with `name`.
    pub fn copy(&mut self, backup: &Backup, name: &str) {
        let store = MemoryStore::new();
        store.restore(&backup.store);
        self.regions.insert(name.into(), (store, backup.disk.snapshot(self.env.rng.u64())));
        self.copies.insert(name.into(), backup.region.clone());
    }

    /// The topic's one partition, in a region of one broker.
    pub async fn partition(&self, region: &str) -> PartitionHandle {
        let broker = self.node(&format!("{region}-0")).broker().unwrap();
        let topic = broker.catalog().topic(&TOPIC.parse().unwrap()).await.unwrap();
        broker.partition_of(&topic, 0).await.unwrap()
    }

    /// Cuts a host's power.
    pub async fn crash(&mut self, host: &str) {
        let (node, stores) = self.nodes.remove(host).unwrap();
        stores.iter().for_each(|store| store.set_reach(Reach::CutOff));
        self.wan.unplug(host);
        if let Some(region) = host.strip_suffix("-0") {
            self.regions[region].1.power_loss();
        }
        drop(node);
        tokio::task::yield_now().await;
    }

    pub async fn restart(&mut self, host: &str) {
        self.crash(host).await;
        self.boot(host).await;
    }

    /// Loses a region of one host, with its disk and its store.
    pub async fn wipe(&mut self, region: &str) {
        self.crash(&format!("{region}-0")).await;
        self.regions.remove(region);
    }

    /// Replaces the disk of a region of one host, and gives up what was on it.
    pub async fn lose_disk(&mut self, region: &str) {
        let (host, admin) = (format!("{region}-0"), self.admin(region));
        let node = admin.cluster_status().await.unwrap().storage_nodes.remove(0).id;
        self.crash(&host).await;
        self.regions.get_mut(region).unwrap().1 = SimDisk::new(self.env.rng.u64());
        self.boot(&host).await;
        assert!(admin.give_up(&[&node]).await.unwrap().ledgers > 0);
    }

    pub fn reach_global(&mut self, reach: Reach) {
        self.global_reach = reach;
        self.nodes.values().for_each(|(_, [_, global])| global.set_reach(reach));
    }

    pub fn disk(&self, region: &str) -> &SimDisk {
        &self.regions[region].1
    }

    pub fn cut(&self, one: &str, other: &str) {
        self.wan.both_ways(one, other, |way| way.cut = true);
    }

    pub fn heal(&self, one: &str, other: &str) {
        self.wan.both_ways(one, other, |way| (way.cut, way.loses_replies) = (false, false));
    }

    /// A host's connection to its region's metadata store.
    pub fn store(&self, host: &str) -> &MemoryStore {
        &self.nodes[host].1[0]
    }

    /// A host's connection to the global store.
    pub fn uplink(&self, host: &str) -> &MemoryStore {
        &self.nodes[host].1[1]
    }

    pub fn node(&self, host: &str) -> &Node {
        &self.nodes[host].0
    }

    pub fn client(&self, region: &str) -> Client {
        self.client_builder(region).connect_lazily().unwrap()
    }

    pub fn client_builder(&self, region: &str) -> ClientBuilder {
        self.client_at(&format!("{region}-0:7650"))
    }

    pub fn client_at(&self, addresses: &str) -> ClientBuilder {
        let clock = self.env.clock.clone();
        let builder = Client::builder(addresses).network(self.env.network.clone());
        builder.seed(self.env.rng.u64()).clock(move || clock.now())
    }

    pub fn admin(&self, region: &str) -> Admin {
        self.client(region).admin()
    }

    /// Publishes each value in a batch of its own.
    pub async fn send(&self, region: &str, values: &[String]) {
        let producer = self.client(region).producer::<String>(TOPIC).batch_messages(1).open().await.unwrap();
        for value in values {
            drop(producer.message(value).send().await.unwrap());
        }
        within(producer.close()).await.unwrap();
    }

    pub async fn messages(&self, region: &str, topic: &str) -> Vec<Message<String>> {
        let (mut reader, mut all) = (self.client(region).reader(topic).open().await.unwrap(), Vec::new());
        while let Some(message) = within(reader.receive()).await.unwrap() {
            all.push(message);
        }
        all
    }

    pub async fn read(&self, region: &str) -> Vec<String> {
        self.messages(region, TOPIC).await.iter().map(|message| message.value().unwrap().unwrap()).collect()
    }

    /// Checks that a region comes to hold just these runs of values, each once and in its order.
    pub async fn expect(&self, region: &str, runs: &[&[String]]) {
        let count: usize = runs.iter().map(|run| run.len()).sum();
        let all = async || Some(self.read(region).await).filter(|held| held.len() >= count);
        let held = eventually(&format!("{region} held {count} messages"), all).await;
        assert_eq!(held.len(), count, "in {region}");
        for run in runs {
            assert!(held.iter().filter(|value| run.contains(value)).eq(*run), "in {region}: {held:?}");
        }
    }

    /// A consumer of subscription `s`, which starts at earliest if it is new.
    pub async fn consumer(&self, region: &str) -> Consumer<String> {
        self.client(region).consumer(TOPIC, "s").start(Position::Earliest).open().await.unwrap()
    }

    /// Receives `count` messages of `s`, and acks those that are `wanted`.
    pub async fn ack(&self, region: &str, count: usize, wanted: impl Fn(&str) -> bool) {
        let mut consumer = self.consumer(region).await;
        for _ in 0..count {
            let message = within(consumer.receive()).await.unwrap();
            if wanted(&message.value().unwrap().unwrap()) {
                message.ack();
            }
        }
        consumer.close().await.unwrap();
    }

    /// What `s` has yet to deliver, sorted.
    pub async fn unacked(&self, region: &str) -> Vec<String> {
        rest(&mut self.consumer(region).await).await
    }

    pub async fn link(&self, from: &str, to: &str) -> LinkStatus {
        let status = self.admin(from).geo_status(None).await.unwrap();
        status.links.into_iter().find(|link| link.region.as_str() == to).unwrap()
    }

    /// Waits until the status of `from` says that `to` lacks nothing.
    pub async fn level(&self, from: &str, to: &str) {
        let admin = self.admin(from);
        let is_level = async || {
            let mut status = admin.geo_status(None).await.unwrap();
            status.links.retain(|link| link.region.as_str() == to);
            (status.is_level() && !status.links.is_empty()).then_some(())
        };
        eventually(&format!("{to} had all from {from}"), is_level).await;
    }

    /// Waits until no broker has a partition loaded, which also means that nothing is left to ship.
    pub async fn unloaded(&self) {
        let is_idle = |(node, _): &(Node, _)| {
            !node.tree().walk().iter().any(|actor| matches!(actor.kind(), "partition" | "replicator"))
        };
        eventually("every partition unloaded", async || self.nodes.values().all(is_idle).then_some(())).await;
    }
}

/// What a consumer receives until nothing more comes, sorted. The clock is paused, so that takes no time.
pub async fn rest(consumer: &mut Consumer<String>) -> Vec<String> {
    let mut values = Vec::new();
    while let Ok(message) = tokio::time::timeout(Duration::from_secs(3), consumer.receive()).await {
        values.push(message.unwrap().value().unwrap().unwrap());
    }
    sorted(&values)
}

pub fn sorted<'a>(values: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut values: Vec<_> = values.into_iter().cloned().collect();
    values.sort();
    values
}

pub fn held_in(regions: &[&str]) -> Policies {
    let mut policies = Policies::default();
    policies.regions = Some(regions.iter().map(|region| region.parse().unwrap()).collect());
    policies
}

/// `prefix0`, `prefix1` and so on.
pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}
