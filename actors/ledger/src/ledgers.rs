//! A broker's way to make, take over, delete and inspect ledgers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use geminga_metadata::{Condition, Gate, Metadata, Txn};
use geminga_protocol::admin::{LossReport, ReplicaInfo};
use geminga_runtime::Env;
use geminga_storage::{LedgerId, NodeRecord, StorageNode};
use tokio::sync::{Notify, OnceCell};

use crate::directory::Directory;
use crate::give_up::{self, Locate, losses};
use crate::health::HealthCheck;
use crate::ids::Ids;
use crate::record::Record;
use crate::records::{Records, Removal};
use crate::{LedgerClass, LedgerError, LedgerSpec, StorageStatus, census, report, takeover, vouch};

/// Gets a node's record and the client that would be used for it, and returns the one to use.
pub type Connector = Arc<dyn Fn(&NodeRecord, Arc<dyn StorageNode>) -> Arc<dyn StorageNode> + Send + Sync>;

/// How a broker works with storage nodes.
#[derive(Clone)]
pub struct LedgerConfig {
    /// The storage node in this process, which is called directly and read first.
    pub local: Option<Arc<dyn StorageNode>>,
    /// Wraps or replaces the way to each storage node.
    pub connector: Option<Connector>,
    /// How many storage nodes the region is meant to have at least.
    ///
    /// A ledger that asks for more replicas than this, and than there are nodes, keeps fewer. One that asks for no
    /// more than this is refused until that many nodes have registered.
    pub nodes_min: u8,
    /// How long a node may be away before its copies are made again elsewhere.
    pub repair_delay: Duration,
    /// The most that repair copies in a second.
    pub repair_bytes_per_second: u64,
    /// The most bytes of committed entries that all writers together keep for nodes that are behind.
    pub lag_bytes_max: u64,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self {
            local: None,
            connector: None,
            nodes_min: 3,
            repair_delay: Duration::from_secs(30),
            repair_bytes_per_second: 64 << 20,
            lag_bytes_max: 32 << 20,
        }
    }
}

/// A ledger that has just been made, for [`crate::Ledger::writer`]. There is only ever one.
#[derive(Debug)]
pub struct OpenLedger {
    pub(crate) id: LedgerId,
    pub(crate) record: Record,
    pub(crate) guard: Condition,
    /// See [`geminga_storage::Append::recoveries`].
    pub(crate) recoveries: u32,
    pub(crate) description: Box<[u8]>,
    last_given_up_at: u64,
}

impl OpenLedger {
    /// Its id.
    pub fn id(&self) -> LedgerId {
        self.id
    }

    /// Has these bytes stored with its first entry, for [`crate::Found::description`].
    #[must_use]
    pub fn described(self, description: Vec<u8>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// What its copies were chosen by, for [`Ledgers::is_outdated`].
    pub fn placement(&self) -> Placement {
        let reduced_to = self.record.wanted_replicas.map(|_| self.record.spec.replicas);
        Placement { reduced_to, last_given_up_at: self.last_given_up_at }
    }
}

/// What the region was like when a ledger's copies were chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Its replicas, if the region was too small for those that were asked for.
    reduced_to: Option<u8>,
    last_given_up_at: u64,
}

/// A region's ledgers, as one broker sees them. Clones share everything.
///
/// A [`crate::Repairer`] must be running beside it, or it hears late of nodes that come and go, and
/// nothing is repaired or reclaimed.
#[derive(Clone)]
pub struct Ledgers(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub records: Records,
    pub directory: Directory,
    pub config: LedgerConfig,
    pub env: Env,
    /// What all writers keep for nodes that are behind.
    pub lag_bytes: AtomicU64,
    pub health: HealthCheck,
    pub census_wanted: Notify,
    ids: Ids,
    /// Set once the storage nodes have been asked whether the metadata store is current.
    pub vouched: OnceCell<()>,
}

impl Ledgers {
    /// `metadata` is the region's store, in the scope where its storage nodes register.
    pub fn new(metadata: Metadata, env: Env, config: LedgerConfig) -> Self {
        let directory = Directory::new(metadata.clone(), env.clone(), &config);
        Self(Arc::new(Shared {
            records: Records::new(metadata),
            directory,
            config,
            ids: Ids::new(&env.rng),
            vouched: OnceCell::new(),
            env,
            lag_bytes: 0.into(),
            health: HealthCheck::default(),
            census_wanted: Notify::new(),
        }))
    }

    /// Makes a ledger's record and whatever `link` adds, in one transaction under `guard`.
    ///
    /// Ids are random. An error means that nothing was written: if the store goes away
    /// with the transaction on its way, this waits for it. A condition of `link`'s that fails is `Fenced`.
    pub async fn create(
        &self,
        spec: LedgerSpec,
        guard: Condition,
        link: impl Fn(LedgerId, Txn) -> Txn + Send + Sync,
    ) -> Result<OpenLedger, LedgerError> {
        let LedgerSpec { replicas, ack_quorum, .. } = spec;
        if !(1..=replicas).contains(&ack_quorum) {
            return Err(LedgerError::Invalid(format!(
                "an ack quorum of {ack_quorum} does not fit {replicas} replicas: set it from 1 to the replicas"
            )));
        }
        vouch::require_current_store(&self.0).await?;
        let directory = &self.0.directory;
        let place = || directory.roster(|roster| roster.plan(&spec));
        let record = match (!directory.has_unasked()).then(place) {
            // Keeping fewer copies is decided on a fresh list of the nodes.
            Some(Ok(record)) if record.wanted_replicas.is_none() => record,
            _ => directory.survey().await.and_then(|()| place())?,
        };
        let last_given_up_at = directory.roster(|roster| roster.last_given_up_at);
        let id = self.0.ids.next();
        let recoveries = self.0.records.metadata.gate().map_or(0, Gate::recoveries);
        self.0.records.create(id, &record, &guard, link).await?;
        if record.wanted_replicas.is_some() {
            census::note_fewer_copies(&self.0);
        }
        Ok(OpenLedger { id, record, guard, recoveries, description: Box::default(), last_given_up_at })
    }

    /// Asks each storage node for its status, which also tells the broker's clock what time they have.
    pub async fn survey(&self) -> Result<(), LedgerError> {
        self.0.directory.survey().await
    }

    /// Fails if a storage node has seen a later state of the metadata store, which is then refused.
    pub async fn check_store(&self) -> Result<(), LedgerError> {
        vouch::require_current_store(&self.0).await
    }

    /// Fences a ledger's writer, finds its end and closes it. Returns how many entries it has.
    ///
    /// A closed ledger costs one read. With too little evidence this fails as `Unavailable`, and never
    /// truncates.
    pub async fn recover(&self, id: LedgerId, guard: Condition) -> Result<u64, LedgerError> {
        vouch::require_current_store(&self.0).await?;
        takeover::recover(&self.0, id, Some(&guard)).await
    }

    /// Commits a ledger's deletion record together with `also`, which applies even if it is gone already.
    ///
    /// Its storage nodes are told soon after, and those that are down when they return. Like
    /// [`Ledgers::create`], this does not return while its transaction is in doubt.
    pub async fn delete(&self, id: LedgerId, guard: Option<Condition>, also: Txn) -> Result<(), LedgerError> {
        vouch::require_current_store(&self.0).await?;
        self.0.records.delete(id, Removal::Delete, also.when_all(guard)).await
    }

    /// Like [`Ledgers::delete`], and each storage node overwrites the ledger's bytes within seconds of being told.
    ///
    /// A ledger that is gone already stays as it was deleted.
    pub async fn erase(&self, id: LedgerId, guard: Option<Condition>, also: Txn) -> Result<(), LedgerError> {
        vouch::require_current_store(&self.0).await?;
        self.0.records.delete(id, Removal::Erase, also.when_all(guard)).await
    }

    /// Whether a node reports damage to a ledger. Such a node may be unable to tell a recovery where the
    /// ledger ends, so its writer should close it.
    pub fn is_damaged(&self, id: LedgerId) -> bool {
        self.0.directory.roster(|roster| roster.nodes.values().any(|node| node.damaged.contains(&id)))
    }

    /// Whether a ledger that is being written should give way to a new one: that would get more copies, or a node has
    /// been given up since, which may have had the only copy of this one's start.
    pub fn is_outdated(&self, placement: Placement) -> bool {
        self.0.directory.roster(|roster| {
            placement.reduced_to.is_some_and(|replicas| replicas < roster.size())
                || placement.last_given_up_at < roster.last_given_up_at
        })
    }

    /// A number that rises with each change of the storage nodes, after which a writer may want another ensemble.
    pub fn node_changes(&self) -> u64 {
        self.0.directory.changes()
    }

    /// Whether a ledger that has just been [recovered](Self::recover) lacks entries that were written off.
    pub async fn has_losses(&self, id: LedgerId) -> Result<bool, LedgerError> {
        let record = match self.0.records.remembered(id) {
            Some(record) => record,
            None => self.0.records.load(id).await?,
        };
        Ok(!record.lost.is_empty())
    }

    /// How many storage nodes are staying and take data, as far as is known without asking them.
    pub fn writable_nodes(&self) -> usize {
        self.0.directory.roster(|roster| roster.registered(|_, standing| standing.takes(LedgerClass::Data)))
    }

    /// Where a ledger's copies are.
    pub async fn describe(&self, id: LedgerId) -> Result<ReplicaInfo, LedgerError> {
        report::describe(&self.0, id).await
    }

    /// The storage nodes and what is under-replicated. It reads every ledger's record.
    pub async fn status(&self) -> Result<StorageStatus, LedgerError> {
        report::status(&self.0).await
    }

    /// Checks that `quorum` storage nodes sync a write, and that the region has the nodes that it is meant to.
    pub async fn check_health(&self, quorum: u8) -> Result<(), LedgerError> {
        self.0.health.run(&self.0.directory, quorum).await
    }

    /// Starts or calls off the decommissioning of the node with this id or address.
    pub async fn decommission(&self, node: &str, leaving: bool) -> Result<(), LedgerError> {
        crate::repair::decommission(&self.0, node, leaving).await
    }

    /// Says what giving up the nodes with these ids or addresses would lose, and with `accept_loss` does it.
    pub async fn give_up(
        &self,
        nodes: &[String],
        accept_loss: bool,
        locate: Locate<'_>,
    ) -> Result<LossReport, LedgerError> {
        vouch::require_current_store(&self.0).await?;
        give_up::give_up(&self.0, nodes, accept_loss, locate).await
    }

    /// The ledgers that have lost anything with nodes that were given up.
    pub async fn with_losses(&self) -> Result<Vec<LedgerId>, LedgerError> {
        Ok(losses::list(&self.0).await?.iter().map(|loss| LedgerId(loss.ledger)).collect())
    }

    /// What has been lost with nodes that were given up, in the ledgers whose labels `is_wanted` accepts.
    pub async fn losses(&self, is_wanted: impl Fn(&str) -> bool) -> Result<LossReport, LedgerError> {
        let mut listed = losses::list(&self.0).await?;
        listed.retain(|loss| is_wanted(&loss.label));
        Ok(losses::report(listed))
    }
}

impl fmt::Debug for Ledgers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ledgers({:?})", self.0.records.metadata)
    }
}
