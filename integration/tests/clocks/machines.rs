//! One region of real nodes on a paused clock, each on a machine whose wall clock a test can set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use geminga_client::admin::Admin;
use geminga_client::{Client, Timestamp};
use geminga_integration::within;
use geminga_metadata::{MemoryStore, Metadata, Reach};
use geminga_node::{Disk, Node, NodeConfig, Resources, Role};
use geminga_runtime::{Clock, Env, Problems, WallClock};
use geminga_storage::disk::SimDisk;
use tokio::time::Instant;

use crate::geo::wan::Wan;

pub const DAWN: Timestamp = Timestamp(1_800_000_000_000);
/// The host that clients call. It is a storage node too, unless the region has others.
pub const BROKER: &str = "us-0";

pub struct Machines {
    pub metadata: Metadata,
    store: MemoryStore,
    wan: Wan,
    env: Env,
    /// The true time at an instant.
    epoch: (Timestamp, Instant),
    machines: BTreeMap<String, Machine>,
}

struct Machine {
    id: u64,
    role: Role,
    disk: SimDisk,
    error_ms: Arc<AtomicI64>,
    running: Option<(Node, MemoryStore, Problems)>,
}

impl Machines {
    /// A broker, and this many storage nodes apart from it. None is running yet.
    pub fn new(storage_nodes: u64) -> Self {
        let (store, wan) = (MemoryStore::new(), Wan::default());
        let machine = |id| {
            let role = match (id, storage_nodes) {
                (0, 0) => Role::Both,
                (0, _) => Role::Broker,
                _ => Role::Storage,
            };
            (
                format!("us-{id}"),
                Machine { id, role, disk: SimDisk::new(id), error_ms: Arc::default(), running: None },
            )
        };
        Self {
            metadata: Metadata::new(store.client(0)),
            env: Env::simulated(7, wan.host("client-0")),
            epoch: (DAWN, Instant::now()),
            machines: (0..=storage_nodes).map(machine).collect(),
            store,
            wan,
        }
    }

    /// One node, which is running.
    pub async fn lone() -> Self {
        let mut machines = Self::new(0);
        machines.boot(BROKER).await;
        machines
    }

    pub fn now(&self) -> Timestamp {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    /// Lets time pass in no time. Every node must be off.
    pub fn skip(&mut self, span: Duration) {
        assert!(self.machines.values().all(|machine| machine.running.is_none()));
        self.epoch.0 = self.epoch.0 + span;
    }

    pub fn set_wrong_by(&self, host: &str, error_ms: i64) {
        self.machines[host].error_ms.store(error_ms, Ordering::Relaxed);
    }

    pub async fn boot(&mut self, host: &str) {
        let (time, store) = (self.now(), self.store.client(self.env.rng.u64()));
        let machine = self.machines.get_mut(host).unwrap();
        let error_ms = machine.error_ms.clone();
        let clock =
            Clock::new(WallClock::Simulated { time, at: Instant::now(), machine: machine.id, error_ms });
        let mut config = NodeConfig::clustered("us".parse().unwrap());
        (config.defaults.replicas, config.defaults.ack_quorum) = (1, 1);
        config.bind = host.into();
        config.role = machine.role;
        config.idle_timeout = Duration::from_secs(10);
        config.storage.segment_bytes_max = 1 << 20;
        let problems = Problems::default();
        let resources = Resources {
            env: Env { clock, network: self.wan.host(host), problems: problems.clone(), ..self.env.clone() },
            metadata: Metadata::new(store.clone()),
            global: None,
            disk: config.role.has_storage().then(|| Disk::Mounted(machine.disk.mount())),
        };
        let node = Node::start(config, resources).await.unwrap();
        within(node.ready()).await.unwrap();
        machine.running = Some((node, store, problems));
    }

    pub async fn stop(&mut self, host: &str) {
        let (node, store, _) = self.machines.get_mut(host).unwrap().running.take().unwrap();
        node.shutdown().await.unwrap();
        store.set_reach(Reach::CutOff);
        self.wan.unplug(host);
    }

    pub async fn crash(&mut self, host: &str) {
        let machine = self.machines.get_mut(host).unwrap();
        let (node, store, _) = machine.running.take().unwrap();
        store.set_reach(Reach::CutOff);
        self.wan.unplug(host);
        machine.disk.power_loss();
        drop(node);
        tokio::task::yield_now().await;
    }

    /// The kinds of the problems with clocks that the broker has raised.
    pub fn problems(&self) -> Vec<&'static str> {
        let (_, _, problems) = self.machines[BROKER].running.as_ref().unwrap();
        problems
            .list()
            .iter()
            .map(|problem| problem.kind.name)
            .filter(|name| name.starts_with("clock"))
            .collect()
    }

    pub fn is_idle(&self) -> bool {
        let (node, ..) = self.machines[BROKER].running.as_ref().unwrap();
        node.tree().walk().iter().all(|actor| actor.kind() != "partition")
    }

    /// A client whose clock is right.
    pub fn client(&self) -> Client {
        let clock = Clock::starting_at(self.now());
        self.client_on(move || clock.now())
    }

    pub fn client_on(&self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Client {
        let builder = Client::builder(&format!("{BROKER}:7650")).network(self.env.network.clone());
        builder.seed(self.env.rng.u64()).clock(clock).connect_lazily().unwrap()
    }

    pub fn admin(&self) -> Admin {
        self.client().admin()
    }
}
