//! One node: starting its parts in order, knowing when it serves, and stopping them in reverse.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::TryFutureExt;
use geminga_admin::{AdminApi, Backend};
use geminga_broker::Broker;
use geminga_console::Console;
use geminga_geo::{Alone, Geo};
use geminga_metadata::Metadata;
use geminga_protocol::{Region, Remedy};
use geminga_registry::RegistryApi;
use geminga_runtime::{ActorTree, Backoff, Budget, Problems};
use geminga_security::{Audience, Guard};
use geminga_storage::{Assigned, Listen, LocalNode, Options, Storage};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::broker::BrokerRole;
use crate::client::own_clients;
use crate::listen::Listeners;
use crate::monitor::Monitor;
use crate::root::Root;
use crate::web::{self, Hosts};
use crate::{Disk, Endpoint, NodeConfig, NodeError, Resources, http};

/// How often a node that waits for its metadata store says so.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// How long starting and stopping wait for the global store, which a region can do without.
const GLOBAL_WAIT: Duration = Duration::from_secs(2);

/// Where a node is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Serving,
    /// It never will serve, or never again.
    Refused(NodeError),
    Stopping,
}

/// A running node. Dropping it ends its actors where they stand; [`Node::shutdown`] drains first.
pub struct Node {
    root: Root,
    region: Region,
    addresses: Vec<(&'static str, String)>,
    storage: Option<LocalNode>,
    broker: Option<Broker>,
    geo: Option<Geo>,
    monitor: Monitor,
    problems: Problems,
    phase: watch::Sender<Phase>,
    shutdown_time_max: Duration,
}

impl Node {
    /// Binds the ports, recovers the disk and starts the actors. It does not wait for the metadata store.
    pub async fn start(config: NodeConfig, mut resources: Resources) -> Result<Self, NodeError> {
        let listeners = Listeners::bind(&config, &resources).await?;
        let addresses = listeners.addresses();
        let guard = Guard::new(config.security.clone(), resources.env.clock.clone());
        let clients = own_clients(&listeners, &config.security, &resources.env)?;
        if config.security.has_tls(Audience::Nodes) {
            resources.env.network = config.security.between_nodes(resources.env.network);
        }
        crate::levels::fence(&mut resources);
        resources.metadata = resources.metadata.guarded(resources.env.rng.clone());
        let gate = resources.metadata.gate().expect("a guarded handle has a gate").clone();
        if config.role.has_storage() {
            // Nothing is written until the storage node has said which store its directory remembers.
            gate.hold();
        }
        let (root, phase) = (Root::spawn(config.region.as_str()), watch::Sender::new(Phase::Starting));
        let budget = Budget::new(config.memory_bytes);
        let monitor = Monitor::start(&config, &mut resources, &addresses, &budget, root.0.tree());
        let geo = crate::broker::geo(&config, &resources, &budget).filter(|_| config.role.has_broker());

        // First, so that `/health` answers during a long recovery.
        let (admin, measured) = (AdminApi::default(), Arc::new(OnceLock::new()));
        let registry = RegistryApi::default();
        let console = Console::new(root.0.tree().clone(), guard.clone());
        {
            let open =
                http::open(phase.subscribe(), resources.env.problems.clone()).merge(geminga_console::pages());
            let guarded = http::guarded(measured.clone(), monitor.clone(), &admin, &registry)
                .merge(console.clone().routes());
            let ports = listeners.ports(&[Endpoint::Http, Endpoint::Https]);
            let (guard, hosts) = (guard.clone(), Hosts::of(&config));
            root.start_part(|cx| web::serve(ports, open, guarded, guard, hosts, cx)).await?;
        }
        let problems = resources.env.problems.clone();
        let tended = crate::problems::tend(&config, &resources, &listeners);
        root.start_part(|cx| cx.spawn(tended)).await?;
        let refusals = crate::refusal::follow(gate, problems.clone());
        root.start_part(|cx| cx.spawn(refusals)).await?;
        let mut storage = None;
        if config.role.has_storage() {
            let listen = listeners.get(Endpoint::Storage).cloned().map(|port| Listen {
                listener: port.listener,
                advertised: port.advertised,
                budget: budget.clone(),
            });
            let options = Options {
                listen,
                metadata: Some(resources.metadata.clone()),
                zone: config.zone.clone(),
                assigned: Some(assigned(resources.metadata.clone())),
            };
            let opened = open_storage(&config, &resources).await?;
            storage = Some(root.start_part(move |cx| opened.start(cx, options)).await?);
        }
        let mut broker = None;
        if let Some((client, peers)) = clients {
            let role = BrokerRole {
                config: config.clone(),
                resources: resources.clone(),
                storage: storage.clone(),
                guard: guard.clone(),
                client: client.clone(),
                geo: geo.clone(),
                peers,
                budget,
                listeners,
            };
            let started = root.start_part(|cx| role.start(cx)).await?;
            console.attach(geminga_console::Backend {
                broker: started.clone(),
                geo: geo.clone(),
                client: client.clone(),
            });
            let (catalog, addresses) = (started.catalog().clone(), addresses.clone());
            registry.attach(catalog.clone(), guard.clone());
            admin.attach(Backend { catalog, guard, admin: client.admin(), addresses });
            broker = Some(measured.get_or_init(|| started).clone());
        }
        monitor.attach(storage.clone(), broker.clone());

        let outdated = crate::levels::follow(resources.metadata.clone(), resources.env.levels.clone());
        let running = phase.clone();
        let refuse = async move {
            let refusal = outdated.await;
            running.send_modify(|phase| {
                if matches!(phase, Phase::Starting | Phase::Serving) {
                    *phase = Phase::Refused(refusal);
                }
            });
        };
        root.start_part(|cx| cx.spawn(refuse)).await?;

        let global = resources.global.filter(|_| config.role.has_broker());
        let admitted = crate::levels::check_instance(global, resources.env.levels, GLOBAL_WAIT);
        let joined = join_region(resources.metadata, storage.clone(), broker.clone(), geo.clone());
        let starting = phase.clone();
        let announce = async move {
            let next = futures::try_join!(admitted, joined).map_or_else(Phase::Refused, |_| Phase::Serving);
            starting.send_modify(|phase| {
                if *phase == Phase::Starting {
                    *phase = next;
                }
            });
        };
        root.start_part(|cx| cx.spawn(announce)).await?;
        let NodeConfig { region, shutdown_time_max, .. } = config;
        Ok(Self {
            root,
            region,
            addresses,
            storage,
            broker,
            geo,
            monitor,
            problems,
            phase,
            shutdown_time_max,
        })
    }

    /// Waits until the node is a member of its region, for as long as the metadata store is away.
    pub async fn ready(&self) -> Result<(), NodeError> {
        let mut phase = self.phase.subscribe();
        tokio::select! {
            biased;
            Ok(phase) = phase.wait_for(|phase| *phase != Phase::Starting) => match &*phase {
                Phase::Refused(error) => Err(error.clone()),
                _ => Ok(()),
            },
            failure = self.failed() => Err(failure),
        }
    }

    /// Waits until the top of the tree has ended, which nothing restarts, until another copy of the region turns
    /// out to be running, or until a format level is active that this build does not read.
    pub async fn failed(&self) -> NodeError {
        let refused = async {
            match &self.geo {
                Some(geo) => geo.refused().await,
                None => std::future::pending().await,
            }
        };
        let mut phase = self.phase.subscribe();
        let outdated = async {
            loop {
                if let Phase::Refused(error) = &*phase.borrow_and_update() {
                    return error.clone();
                }
                // The sender lives as long as `self`.
                drop(phase.changed().await);
            }
        };
        tokio::select! {
            biased;
            error = outdated => error,
            refusal = refused => NodeError::new(refusal),
            _ = self.root.0.ended() => self.root.failure(),
        }
    }

    /// Hands the broker's partitions over, then seals the log, within [`NodeConfig::shutdown_time_max`].
    ///
    /// A hand-over that cannot finish is left to the lease, as after a crash, and is not an error.
    pub async fn shutdown(self) -> Result<(), NodeError> {
        self.phase.send_replace(Phase::Stopping);
        let (start, time) = (Instant::now(), self.shutdown_time_max);
        // The last quarter of the time is kept for storage.
        if let Some(broker) = &self.broker
            && timeout_at(start + time * 3 / 4, broker.drain()).await.is_err()
        {
            tracing::warn!(
                "not every partition was handed over in time: their next owners will recover them"
            );
        }
        if let Some(geo) = &self.geo {
            // Otherwise its address goes when its lease does.
            drop(timeout(GLOBAL_WAIT.min(time / 8), geo.global().close()).await);
        }
        let mut sealed = Ok(());
        if let Some(storage) = &self.storage {
            match timeout_at(start + time, storage.shutdown()).await {
                Ok(result) => {
                    sealed = result.map_err(|error| NodeError::new(format!("cannot seal the log: {error}")))
                }
                Err(_) => tracing::warn!("storage did not stop in time: its next start will recover the log"),
            }
        }
        drop(timeout_at(start + time, self.monitor.close()).await);
        self.root.0.stop();
        self.root.0.ended().await;
        sealed
    }

    /// Its region.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Each open listener's name, such as `native`, and the address that others are told.
    pub fn addresses(&self) -> &[(&'static str, String)] {
        &self.addresses
    }

    /// One of those addresses.
    pub fn address(&self, listener: &str) -> Option<&str> {
        self.addresses.iter().find(|(name, _)| *name == listener).map(|(_, address)| address.as_str())
    }

    /// Its actors.
    pub fn tree(&self) -> &ActorTree {
        self.root.0.tree()
    }

    /// What it says is wrong with it.
    pub fn problems(&self) -> &Problems {
        &self.problems
    }

    /// Its broker, if it has that role.
    pub fn broker(&self) -> Option<&Broker> {
        self.broker.as_ref()
    }

    /// Its replication, if it is a broker of a region that is part of an instance.
    pub fn geo(&self) -> Option<&Geo> {
        self.geo.as_ref()
    }

    /// Its storage node, if it has that role.
    pub fn storage(&self) -> Option<&LocalNode> {
        self.storage.as_ref()
    }
}

fn assigned(metadata: Metadata) -> Assigned {
    Arc::new(move |node| {
        let metadata = metadata.clone();
        Box::pin(async move { geminga_ledger::assigned_to(&metadata, node).await })
    })
}

async fn open_storage(config: &NodeConfig, resources: &Resources) -> Result<Storage, NodeError> {
    let opened = match &resources.disk {
        Some(Disk::Directory(path)) => Storage::open(path, config.storage.clone(), &resources.env).await,
        Some(Disk::Mounted(disk)) => {
            Storage::open_on(disk.clone(), config.storage.clone(), &resources.env).await
        }
        None => return Err(NodeError::new("a node with the storage role needs a disk")),
    };
    opened.map_err(NodeError::new)
}

async fn join_region(
    metadata: Metadata,
    storage: Option<LocalNode>,
    broker: Option<Broker>,
    geo: Option<Geo>,
) -> Result<(), NodeError> {
    let (mut backoff, mut next_complaint) = (Backoff::default(), Instant::now());
    loop {
        let answer = match &broker {
            Some(broker) if geo.is_none() => {
                let alone = Alone::new(metadata.clone(), broker.catalog().region().clone());
                alone.check().and_then(|()| broker.catalog().ready()).await
            }
            Some(broker) => broker.catalog().ready().await,
            None => metadata.list_keys("", None, 1).await.map(drop).map_err(Into::into),
        };
        match answer {
            Ok(()) => break,
            Err(error) if error.remedy() != Remedy::Retry => return Err(NodeError::new(error)),
            Err(error) if Instant::now() >= next_complaint => {
                tracing::warn!("waiting for the metadata store: {error}");
                next_complaint = Instant::now() + COMPLAINT_INTERVAL;
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
    if let Some(storage) = storage {
        storage.registered().await.map_err(NodeError::new)?;
    }
    if let Some(broker) = broker {
        broker.ready().await;
    }
    let Some(geo) = geo else { return Ok(()) };
    geo.cleared().await;
    if !matches!(timeout(GLOBAL_WAIT, geo.global().sync()).await, Ok(Ok(()))) {
        tracing::warn!("starting from the region's copy of the global store, which has not answered yet");
    }
    Ok(())
}
