//! Opening a data directory, and starting its node.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use geminga_metadata::Metadata;
use geminga_protocol::rpc::Listener;
use geminga_runtime::{Actor, Address, Budget, Cx, Env, spawn_root};

use crate::actors::{Parts, StorageActor};
use crate::disk::{Disk, Lane, RealDisk, offload};
use crate::log::Log;
use crate::registrar::Registrar;
use crate::service::Service;
use crate::{Assigned, Config, LocalNode, NodeId, NodeRecord, OpenError};

/// A data directory that is locked and recovered. Clones are the same one.
#[derive(Clone)]
pub struct Storage {
    log: Arc<Log>,
    env: Env,
}

/// How others reach a node. With the default, only its own process can.
#[derive(Clone, Default)]
pub struct Options {
    /// Where it takes calls from other processes.
    pub listen: Option<Listen>,
    /// The region's metadata store, in which it registers.
    pub metadata: Option<Metadata>,
    /// Its rack or zone.
    pub zone: String,
    /// How it learns which ledgers it may have lost part of, if its directory turns out to be an old copy.
    pub assigned: Option<Assigned>,
}

/// A node's port.
#[derive(Clone)]
pub struct Listen {
    /// The bound port.
    pub listener: Arc<dyn Listener>,
    /// The `host:port` that brokers are told.
    pub advertised: String,
    /// Calls take credit from its `storage` and `control` shares.
    pub budget: Budget,
}

impl Storage {
    /// Locks a directory, which is made if need be, and recovers its log. An empty one becomes a new node.
    pub async fn open(path: impl AsRef<Path>, config: Config, env: &Env) -> Result<Self, OpenError> {
        let (path, runtime) = (path.as_ref().to_owned(), tokio::runtime::Handle::current());
        let place = path.display().to_string();
        let locked = tokio::task::spawn_blocking(move || RealDisk::lock(&path, runtime)).await;
        let disk = locked.map_err(|error| OpenError::Io { place, source: error.into() })??;
        Self::open_on(Arc::new(disk), config, env).await
    }

    /// Like [`Storage::open`], on any disk, such as [`crate::SimDisk::mount`].
    pub async fn open_on(disk: Arc<dyn Disk>, config: Config, env: &Env) -> Result<Self, OpenError> {
        let log = offload(&*disk, Lane::Pool, Log::open(disk.clone(), config, NodeId(env.rng.u64()))).await?;
        Ok(Self { log: Arc::new(log), env: env.clone() })
    }

    /// The node that this directory is.
    pub fn id(&self) -> NodeId {
        self.log.node
    }

    /// Starts the node as a supervised child of an actor. If that actor restarts, it calls this again.
    pub fn start<A: Actor>(&self, cx: &mut Cx<A>, options: Options) -> LocalNode {
        let (node, driver) = self.wire(options);
        cx.supervise(self.id().to_string(), move |cx| driver.start(cx));
        node
    }

    /// Starts the node with no parent, for tests and tools. Stopping the actor is like killing a process.
    pub fn spawn(&self, options: Options) -> (LocalNode, Address<Infallible>) {
        let (node, driver) = self.wire(options);
        let name = self.id().to_string();
        let root = spawn_root("storage", |cx| {
            cx.supervise(name, move |cx| driver.start(cx));
            Root
        });
        (node, root)
    }

    fn wire(&self, Options { listen, metadata, zone, assigned }: Options) -> (LocalNode, Driver) {
        let address = listen.as_ref().map(|listen| listen.advertised.clone());
        let record = NodeRecord { id: self.id(), address, zone, level: self.env.levels.readable() };
        let registrar = metadata.map(|metadata| {
            Arc::new(Registrar::new(self.log.clone(), self.env.clone(), &metadata, record, assigned))
        });
        let node = LocalNode::new(self.log.clone(), registrar.clone(), &self.env);
        let service = listen.map(|listen| Service::new(node.clone(), listen.listener, &listen.budget));
        self.log.add_driver();
        (node, Driver(Parts { log: self.log.clone(), rng: self.env.rng.clone(), service, registrar }))
    }
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.log.disk().fmt(f)
    }
}

/// Lives as long as a supervisor would restart the node, during which calls wait and do not fail.
struct Driver(Parts);

impl Driver {
    fn start(&self, cx: &mut Cx<StorageActor>) -> StorageActor {
        StorageActor::start(&self.0, cx)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.log.remove_driver();
    }
}

struct Root;

impl Actor for Root {
    type Msg = Infallible;
    const KIND: &'static str = "node";

    fn handle(&mut self, message: Infallible, _: &mut Cx<Self>) -> Result<(), geminga_runtime::Failure> {
        match message {}
    }
}
