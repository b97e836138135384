//! What a node is told, and what it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use geminga_broker::Broker;
use geminga_ledger::LedgerConfig;
use geminga_metadata::Metadata;
use geminga_protocol::Region;
use geminga_protocol::policy::EffectivePolicies;
use geminga_runtime::{Budget, Env};
use geminga_security::Security;

use crate::{Endpoint, Ports};

/// One node's settings.
#[derive(Clone)]
pub struct NodeConfig {
    /// The region that it is part of.
    pub region: Region,
    /// What it does.
    pub role: Role,
    /// The host that its listeners bind.
    pub bind: String,
    /// The host that others are told, if it is not `bind`.
    pub advertise: Option<String>,
    /// The `host:port` that others are told for a listener, where that is not `advertise` and its port.
    pub advertised: BTreeMap<Endpoint, String>,
    /// Its listeners. Those that its role has no use for stay closed.
    pub ports: Ports,
    /// Its certificates, and how it authenticates clients.
    pub security: Security,
    /// Further names at which browsers reach its HTTP ports.
    pub http_hosts: Vec<String>,
    /// Its rack or zone, or empty.
    pub zone: String,
    /// The size of its [`Budget`].
    pub memory_bytes: usize,
    /// What applies where no policy is set. Every broker of a region must have the same.
    pub defaults: EffectivePolicies,
    /// How its storage uses the disk.
    pub storage: geminga_storage::Config,
    /// How its broker works with storage nodes. The node fills in `local`.
    pub ledgers: LedgerConfig,
    /// How long a partition that no client uses stays loaded.
    pub idle_timeout: Duration,
    /// The longest that a graceful shutdown takes.
    pub shutdown_time_max: Duration,
    /// For a region of one node, a delay that a proxy adds to each way of its links.
    pub link_delay: Option<Duration>,
    /// What it exports over OTLP.
    pub telemetry: geminga_telemetry::Settings,
}

impl NodeConfig {
    /// A member of a cluster, with both roles, on the default ports of loopback.
    pub fn clustered(region: Region) -> Self {
        Self {
            region,
            role: Role::Both,
            bind: "127.0.0.1".into(),
            advertise: None,
            advertised: BTreeMap::new(),
            ports: Ports::default(),
            security: Security::default(),
            http_hosts: Vec::new(),
            zone: String::new(),
            memory_bytes: Budget::BYTES_DEFAULT,
            defaults: EffectivePolicies::default(),
            storage: Default::default(),
            ledgers: Default::default(),
            idle_timeout: Broker::IDLE_TIMEOUT_DEFAULT,
            shutdown_time_max: Duration::from_secs(20),
            link_delay: None,
            telemetry: Default::default(),
        }
    }

    /// The same node as its region's only one: it keeps one copy, and nobody else calls its storage.
    #[must_use]
    pub fn alone(mut self) -> Self {
        (self.defaults.replicas, self.defaults.ack_quorum) = (1, 1);
        self.ports[Endpoint::Storage] = None;
        self
    }
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Owns partitions and serves clients, and keeps nothing on disk.
    Broker,
    /// Keeps ledger entries on disk.
    Storage,
    /// Both.
    Both,
}

impl Role {
    /// Whether it serves clients.
    pub fn has_broker(self) -> bool {
        self != Self::Storage
    }

    /// Whether it needs a disk.
    pub fn has_storage(self) -> bool {
        self != Self::Broker
    }
}

/// The world that a node runs in.
#[derive(Clone)]
pub struct Resources {
    /// The clock, randomness and network.
    pub env: Env,
    /// The region's metadata store, scoped to the region.
    pub metadata: Metadata,
    /// The global metadata store, scoped to the instance. Without it the region stands alone.
    pub global: Option<Metadata>,
    /// Where a node with the storage role keeps entries.
    pub disk: Option<Disk>,
}

/// Where entries are kept.
#[derive(Clone, Debug)]
pub enum Disk {
    /// A directory of this machine.
    Directory(PathBuf),
    /// Any other, such as a simulated one.
    Mounted(Arc<dyn geminga_storage::disk::Disk>),
}
