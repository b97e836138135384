//! A machine: a disk and an address that outlast the node processes that run on it.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use geminga_metadata::{MemoryStore, Metadata};
use geminga_node::{Disk, Node, NodeConfig, Resources};
use geminga_runtime::{ActorTree, Env, Rng};
use geminga_storage::disk::SimDisk;
use geminga_storage::{Answer, LocalNode, StorageError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::forger::{Forger, Forgery};
use super::network::{HostId, SimNetwork};
use super::process::Process;
use super::store::Store;

/// Small, so that a disk's reserve and segments are too.
pub const DISK_BYTES: u64 = 256 << 20;
/// How long after a process has ended by itself it is started again.
const RESTART_DELAY: Duration = Duration::from_millis(500);

pub struct Machine {
    pub name: String,
    pub host: HostId,
    /// Its region's place in the world.
    pub region: usize,
    pub config: NodeConfig,
    pub disk: SimDisk,
    /// Its connection to the region's metadata store.
    pub metadata: MemoryStore,
    /// Its connection to the global store, if there is one, and that as its processes use it.
    pub global: Option<(MemoryStore, Metadata)>,
    /// How many faults keep it off, and how many keep it frozen.
    pub held_off: u32,
    pub held_frozen: u32,
    /// Whether another machine has a copy of its disk, so that its node may rightly be refused.
    pub has_twin: bool,
    /// How far ahead of the true time its wall clock is.
    pub wall_error_ms: Arc<AtomicI64>,
    /// What a sabotage does to the acks that it sends to other regions.
    pub forgery: Option<Forgery>,
    id: u64,
    network: SimNetwork,
    rng: Rng,
    running: Option<Running>,
    start_at: Duration,
}

struct Running {
    process: Process,
    /// Its result is an error if the node ended when it should not have.
    main: JoinHandle<Result<(), String>>,
    stop: Arc<Notify>,
    parts: Arc<Mutex<Option<Parts>>>,
}

#[derive(Clone)]
pub struct Parts {
    pub tree: ActorTree,
    pub storage: Option<LocalNode>,
}

impl Machine {
    pub fn new(region: usize, config: NodeConfig, network: &SimNetwork, store: &Store, rng: Rng) -> Self {
        let (name, network, metadata) =
            (config.bind.clone(), network.clone(), store.memory.client(rng.u64()));
        let (host, disk, start_at) = (network.add_host(&name), new_disk(&rng), Duration::ZERO);
        let (global, held_off, held_frozen, running) = Default::default();
        Self {
            name,
            host,
            region,
            config,
            disk,
            metadata,
            global,
            held_off,
            held_frozen,
            has_twin: false,
            wall_error_ms: Arc::default(),
            forgery: None,
            id: rng.u64(),
            network,
            rng,
            running,
            start_at,
        }
    }

    /// Runs it from one time to another, starting its process if that is due. An error says why the node
    /// gave up.
    pub fn run(&mut self, store: &Store, from: Duration, to: Duration) -> Result<(), String> {
        if self.running.is_none() && self.held_off == 0 && from >= self.start_at {
            self.start(store, from);
        }
        let Some(running) = self.running.as_mut().filter(|_| self.held_frozen == 0) else { return Ok(()) };
        running.process.run(from, to);
        if !running.main.is_finished() {
            return Ok(());
        }
        let ended =
            futures::executor::block_on(&mut running.main).unwrap_or_else(|error| Err(error.to_string()));
        self.kill();
        self.start_at = to + RESTART_DELAY;
        match ended {
            Err(why) if self.has_twin && why.contains("is already running at") => Ok(()),
            ended => ended,
        }
    }

    /// As `kill -9`: the page cache survives, and peers see their connections close.
    pub fn kill(&mut self) {
        self.network.end_process(self.host, false);
        self.running = None;
    }

    pub fn cut_power(&mut self) {
        self.network.end_process(self.host, true);
        self.running = None;
        self.disk.power_loss();
    }

    /// As SIGTERM.
    pub fn ask_to_stop(&self) {
        self.running.iter().for_each(|running| running.stop.notify_one());
    }

    pub fn replace_disk(&mut self) {
        self.cut_power();
        self.disk = new_disk(&self.rng);
    }

    /// What runs on it, once the node has started.
    pub fn parts(&self) -> Option<Parts> {
        self.running.as_ref()?.parts.lock().clone()
    }

    /// Makes a call on its storage node, if it has one running, inside that node's process.
    pub fn ask_storage<T: Send + 'static>(
        &self,
        call: impl FnOnce(&LocalNode) -> Answer<T> + Send + 'static,
    ) -> Option<JoinHandle<Result<T, StorageError>>> {
        let storage = self.parts()?.storage?;
        Some(self.running.as_ref()?.process.handle().spawn(async move { call(&storage).await }))
    }

    fn start(&mut self, store: &Store, now: Duration) {
        self.network.power_on(self.host);
        if self.config.ports[geminga_node::Endpoint::Storage].is_none() {
            // A node that is alone has the embedded store, whose leases end with the process.
            store.memory.expire_leases();
        }
        let process = Process::start(&self.name, now);
        let clock = process.clock_on(self.id, self.wall_error_ms.clone());
        let mut network = self.network.interface(self.host);
        if let Some(forgery) = self.forgery {
            network = Arc::new(Forger(network, forgery));
        }
        let resources = Resources {
            env: Env {
                clock,
                rng: Rng::seeded(self.rng.u64()),
                network,
                tracer: Default::default(),
                problems: Default::default(),
                levels: Default::default(),
            },
            metadata: store.through(&self.metadata),
            disk: Some(Disk::Mounted(self.disk.mount())),
            global: self.global.as_ref().map(|(_, metadata)| metadata.clone()),
        };
        let (stop, parts) = <(Arc<Notify>, Arc<Mutex<_>>)>::default();
        let main = process.handle().spawn(serve(self.config.clone(), resources, stop.clone(), parts.clone()));
        self.running = Some(Running { process, main, stop, parts });
    }
}

async fn serve(
    config: NodeConfig,
    resources: Resources,
    stop: Arc<Notify>,
    parts: Arc<Mutex<Option<Parts>>>,
) -> Result<(), String> {
    // A faulty disk may keep a node from starting or from sealing its log. That shows as a lack of progress
    // if it outlasts the fault.
    let complain = |error| tracing::warn!("the process ends: {error}");
    let Ok(node) = Node::start(config, resources).await.map_err(complain) else { return Ok(()) };
    *parts.lock() = Some(Parts { tree: node.tree().clone(), storage: node.storage().cloned() });
    tokio::select! {
        biased;
        failure = node.failed() => return Err(failure.to_string()),
        () = stop.notified() => {}
    }
    node.shutdown().await.unwrap_or_else(complain);
    Ok(())
}

fn new_disk(rng: &Rng) -> SimDisk {
    let disk = SimDisk::new(rng.u64());
    disk.set_capacity(DISK_BYTES);
    disk
}
