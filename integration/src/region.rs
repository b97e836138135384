//! A single-node region in this process, on a runtime of its own so that it can be made to crash.

use std::fs::File;
use std::path::Path;

use geminga_client::Client;
use geminga_metadata::EmbeddedStore;
use geminga_node::{Endpoint, Host, Node, NodeConfig};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tracing_subscriber::EnvFilter;

use crate::ports::is_listening;
use crate::{Ports, eventually, within};

/// The region `us` on real sockets, a real disk and the embedded store. `GEMINGA_LOG` turns its log on.
pub struct TestRegion {
    life: Option<Life>,
    config: NodeConfig,
    ports: Ports,
    directory: TempDir,
}

/// In this order: the runtime goes first, so that no actor gets to react to the node being dropped.
struct Life {
    runtime: Runtime,
    host: Host,
}

impl TestRegion {
    /// Starts one with the default settings, and waits until it serves.
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// Like [`TestRegion::start`], with other settings.
    pub async fn start_with(change: impl FnOnce(&mut NodeConfig)) -> Self {
        let filter =
            format!("tarpc=off,ractor=off,{}", std::env::var("GEMINGA_LOG").as_deref().unwrap_or("off"));
        drop(tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).try_init());
        let (ports, directory) =
            (Ports::claim(), TempDir::new().expect("the temporary directory can be written"));
        let mut config = NodeConfig::clustered("us".parse().expect("it is a name"));
        for (index, endpoint) in (0..).zip(Endpoint::ALL) {
            config.ports[endpoint] = Some(ports.port(index));
        }
        config.storage.segment_bytes_max = 16 << 20;
        change(&mut config);
        let mut region = Self { life: None, config, ports, directory };
        region.resume().await;
        region
    }

    /// Where clients reach it, across restarts.
    pub fn url(&self) -> String {
        self.ports.address(0)
    }

    /// A new client, with a connection of its own.
    pub async fn client(&self) -> Client {
        Client::connect(&self.url()).await.expect("the region runs")
    }

    /// The running node, such as for its actor tree.
    pub fn node(&self) -> &Node {
        &self.life.as_ref().expect("the region runs").host.nodes()[0]
    }

    /// Its data directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Ends every task where it stands: nothing is handed over, flushed or sealed.
    pub async fn crash(&mut self) {
        let life = self.life.take();
        within(tokio::task::spawn_blocking(move || drop(life))).await.expect("dropping does not panic");
    }

    /// Shuts it down gracefully.
    pub async fn stop(&mut self) {
        let Life { runtime, host } = self.life.take().expect("the region runs");
        let stopped = tokio::task::spawn_blocking(move || runtime.block_on(host.shutdown()));
        within(stopped).await.expect("stopping does not panic").expect("the region stops cleanly");
    }

    /// Starts it on the same port and directory after a crash or a stop, and waits until it serves.
    pub async fn resume(&mut self) {
        assert!(self.life.is_none(), "the region runs");
        eventually("the last life let go of its ports and files", async || self.is_free().then_some(()))
            .await;
        let (config, directory) = (self.config.clone(), self.directory().to_owned());
        let started = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
            let runtime = runtime.expect("threads can be started");
            let host = runtime.block_on(Host::single(config, &directory, &[])).expect("the region starts");
            runtime.block_on(within(host.ready())).expect("the region becomes ready");
            Life { runtime, host }
        });
        self.life = Some(within(started).await.expect("starting does not panic"));
    }

    /// The log's thread outlives its runtime by one write, and a process that another test is spawning
    /// holds a copy of every descriptor for a moment.
    fn is_free(&self) -> bool {
        let is_unlocked = |name: &str| {
            let file = File::open(self.directory().join(name));
            file.map_or(true, |file| file.try_lock().is_ok() && file.unlock().is_ok())
        };
        [".", "storage", EmbeddedStore::FILE].into_iter().all(is_unlocked)
            && !(0..Endpoint::ALL.len() as u16).any(|index| is_listening(self.ports.port(index)))
    }

    /// [`TestRegion::crash`], then [`TestRegion::resume`].
    pub async fn restart_abruptly(&mut self) {
        self.crash().await;
        self.resume().await;
    }

    /// [`TestRegion::stop`], then [`TestRegion::resume`].
    pub async fn restart_cleanly(&mut self) {
        self.stop().await;
        self.resume().await;
    }
}

impl Drop for TestRegion {
    fn drop(&mut self) {
        // A runtime cannot be dropped from within another.
        let life = self.life.take();
        drop(std::thread::spawn(move || drop(life)).join());
    }
}
