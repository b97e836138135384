//! What gateways and replication call.

mod acks;
mod board;
mod bookmark;
pub(crate) mod commits;
mod consumer;
mod copies;
mod deadline;
mod deletion;
mod eras;
mod figures;
mod groups;
pub(crate) mod health;
mod homes;
mod partition;
mod pause;
mod peer;
mod polling;
mod portions;
mod producer;
mod region;
mod remote;
mod remote_side;
mod share_member;
mod tombstones;
mod transactions;
mod unnamed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_catalog::{Catalog, Home, Topic};
use geminga_cluster::records::{Owner, PartitionKey};
use geminga_cluster::{
    Brokers, Cluster, Homes, IdleBacklogs, LevelKeeper, Lineage, Peers, RegionServices, Timekeeper,
};
use geminga_ledger::Ledgers;
use geminga_log::Cache;
use geminga_metadata::Metadata;
use geminga_protocol::limits::PARTITIONS_MAX;
use geminga_protocol::messaging::{PartitionRef, Route};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, Timestamp, TopicName};
use geminga_runtime::{Actor, Address, Budget, Cx, Env, Supervised};
use geminga_security::Guard;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub use self::acks::{AckBatch, AckFeed};
use self::board::RemoteBoard;
pub use self::consumer::{Consumer, Deliveries};
pub use self::eras::log_number;
pub use self::groups::Group;
use self::groups::Outages;
pub use self::homes::{RegionCopies, Shippable, StandbyFeed, StandbyProgress, StandbySide};
pub use self::partition::PartitionHandle;
pub use self::pause::Pause;
pub use self::producer::Producer;
pub use self::remote::{Extent, RemoteRegions};
pub use self::remote_side::RemoteSide;
pub use self::share_member::ShareMember;
pub use self::tombstones::Tombstones;
pub use self::transactions::Transactions;
pub use self::unnamed::Membership;
use crate::actor::{BrokerActor, BrokerMsg};
use crate::coordinator::Running;
use crate::observe::traffic::Meters;

/// How long a request waits for its partition to load before the client is told to try again.
const LOAD_WAIT: Duration = Duration::from_secs(10);
const LOADS_AT_ONCE: usize = 16;
const REFRESHES_AT_ONCE: usize = 64;
/// A broker is crowded with more than one loaded partition for each so many bytes of its tail cache.
const CACHE_BYTES_PER_PARTITION: usize = 16 << 10;
/// How long a partition that no client uses stays loaded on a crowded broker.
const CROWDED_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// For how long a partition that is reserved is spared that.
const RESERVED_TIME: Duration = Duration::from_secs(30);
/// How long a draining broker waits for the others to learn of it.
const ANNOUNCE_WAIT: Duration = Duration::from_secs(2);

/// What a broker is made of.
pub struct BrokerParts {
    /// Where clients reach it, as `host:port`. This is also its name among the brokers.
    pub address: String,
    /// Where each of its node's listeners is reached, by name, for [`Broker::listener_of`].
    pub listeners: BTreeMap<String, String>,
    /// Its node's rack or zone.
    pub zone: Option<String>,
    /// The clock and randomness.
    pub env: Env,
    /// The region's metadata.
    pub metadata: Metadata,
    /// The instance's, if the region is part of one.
    pub global: Option<Metadata>,
    /// The region's catalog. The broker drives [`Catalog::run`].
    pub catalog: Catalog,
    /// The region's incarnation. The broker keeps it up to date.
    pub lineage: Arc<Lineage>,
    /// The namespaces that have a home. The broker keeps it up to date with the region's store.
    pub homes: Arc<Homes>,
    /// The node's guard, for gateways to call. It is given the catalog.
    pub guard: Guard,
    /// The way to the region's ledgers.
    pub ledgers: Ledgers,
    /// The node's memory budget.
    pub budget: Budget,
    /// Whatever copies its partitions.
    pub remotes: Arc<dyn RemoteRegions>,
    /// The way to the region's other brokers.
    pub peers: Peers,
    /// How long a partition that no client uses stays loaded.
    pub idle_timeout: Duration,
}

/// What a broker's actors and handles share.
pub(crate) struct Shared {
    pub services: Arc<RegionServices>,
    pub budget: Budget,
    pub remotes: Arc<dyn RemoteRegions>,
    idle_timeout: Duration,
    guard: Guard,
    pub cache: Cache,
    pub loads: Semaphore,
    pub refreshes: Semaphore,
    /// The partitions that are ready for requests. Each adds and removes itself.
    pub serving: Mutex<BTreeMap<PartitionKey, PartitionHandle>>,
    pub traffic: Meters,
    /// Each partition is here from when it serves until its actor ends, which is after it has recorded its backlogs.
    pub loaded: Mutex<BTreeMap<PartitionKey, PartitionHandle>>,
    pub coordinators: Running,
    coordinator_outages: Outages,
    /// What all their groups' members and their transactions hold together.
    pub group_bytes: AtomicUsize,
    /// The part of that which is transactions'.
    pub transaction_bytes: AtomicUsize,
    actor: OnceLock<Supervised<BrokerMsg>>,
    ids: AtomicU64,
}

impl Shared {
    /// How long a partition that no client uses stays loaded. Reservations may add one topic of the largest size.
    pub fn idle_timeout(&self, reserved: Option<Instant>) -> Duration {
        let mut loaded_max = self.budget.cache_bytes / CACHE_BYTES_PER_PARTITION;
        if reserved.is_some_and(|reserved| reserved.elapsed() < RESERVED_TIME) {
            loaded_max += PARTITIONS_MAX as usize;
        }
        let is_crowded = self.serving.lock().len() > loaded_max;
        if is_crowded { self.idle_timeout.min(CROWDED_IDLE_TIMEOUT) } else { self.idle_timeout }
    }

    /// The broker that it is of, once [`Broker::start`] has returned.
    pub fn broker(self: &Arc<Self>) -> Option<Broker> {
        Some(Broker { shared: self.clone(), actor: self.actor.get()?.clone() })
    }

    /// When each loaded partition stored its newest message.
    pub fn last_appends(&self) -> Vec<Timestamp> {
        self.serving.lock().values().map(|partition| partition.0.log.snapshot().last_append).collect()
    }

    /// A number above all that came before it.
    pub fn next_id(&self) -> u64 {
        self.ids.fetch_add(1, Ordering::Relaxed)
    }
}

/// A running broker. Clones share it, and stay valid when its actor restarts.
#[derive(Clone)]
pub struct Broker {
    pub(crate) shared: Arc<Shared>,
    actor: Supervised<BrokerMsg>,
}

impl Broker {
    /// The default for [`BrokerParts::idle_timeout`].
    pub const IDLE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(60);

    /// Starts a broker as a supervised child of the calling actor.
    pub fn start<A: Actor>(parts: BrokerParts, cx: &mut Cx<A>) -> Self {
        let BrokerParts {
            address,
            listeners,
            zone,
            env,
            metadata,
            global,
            catalog,
            lineage,
            homes,
            guard,
            ledgers,
            budget,
            remotes,
            peers,
            idle_timeout,
        } = parts;
        guard.attach(&catalog);
        let me = Owner { address: address.clone(), boot_id: env.rng.u64() };
        let services = RegionServices {
            cluster: Cluster::join(&metadata, me, listeners, zone, homes),
            levels: LevelKeeper::new(&metadata, global),
            timekeeper: Timekeeper::new(&env.clock),
            idle_backlogs: IdleBacklogs::default(),
            env,
            metadata,
            catalog,
            lineage,
            ledgers,
            peers,
        };
        let shared = Arc::new(Shared {
            services: Arc::new(services),
            cache: Cache::new(budget.cache_bytes),
            loads: Semaphore::new(LOADS_AT_ONCE),
            refreshes: Semaphore::new(REFRESHES_AT_ONCE),
            serving: Mutex::default(),
            traffic: Meters::default(),
            loaded: Mutex::default(),
            coordinators: Running::default(),
            coordinator_outages: Outages::default(),
            actor: OnceLock::new(),
            group_bytes: AtomicUsize::new(0),
            transaction_bytes: AtomicUsize::new(0),
            ids: AtomicU64::new(0),
            guard,
            budget,
            remotes,
            idle_timeout,
        });
        let for_actor = shared.clone();
        let actor = cx.supervise(address, move |cx| BrokerActor::start(for_actor.clone(), cx));
        shared.actor.get_or_init(|| actor.clone());
        let broker = Self { shared, actor };
        cx.spawn(LevelKeeper::start(broker.shared.services.clone(), Box::new(broker.region_lister())));
        broker
    }

    /// Waits until the broker is a member of its region and knows the others.
    pub async fn ready(&self) {
        let mut backoff = geminga_runtime::Backoff::default();
        self.shared.services.cluster.session.synced().await;
        self.shared.services.timekeeper.checked().await;
        while self.shared.services.cluster.members.refresh().await.is_err()
            || self.shared.services.catalog.ready().await.is_err()
            || self.homes().refresh().await.is_err()
            || self.shared.services.lineage.incarnation().await.is_err()
        {
            backoff.wait().await;
        }
    }

    /// Hands every partition over and leaves the region. It takes a few seconds at most.
    pub async fn drain(&self) {
        let cluster = &self.shared.services.cluster;
        cluster.drain();
        // If the store is away, the others take over when the lease runs out.
        drop(timeout(ANNOUNCE_WAIT, cluster.session.synced()).await);
        self.actor.address().ask(BrokerMsg::Drain).await;
        let stop = self.shared.services.timekeeper.stop(&self.shared.services);
        drop(timeout(ANNOUNCE_WAIT, futures::future::join(cluster.session.close(), stop)).await);
    }

    /// Where clients reach this broker.
    pub fn address(&self) -> &str {
        &self.shared.services.cluster.me.address
    }

    /// Likewise for each of the region's brokers that take partitions, in order.
    pub fn brokers(&self) -> Vec<String> {
        self.shared.services.cluster.brokers()
    }

    /// The brokers that a namespace's clients may need: this region's, and with a home those of all its regions.
    pub fn brokers_for(&self, namespace: &NamespaceName) -> Vec<String> {
        let regions = self.homes().look_at(namespace, |home| home.regions.clone()).unwrap_or_default();
        let others = regions.iter().flat_map(|region| self.homes().brokers_of(region));
        BTreeSet::from_iter(self.brokers().into_iter().chain(others)).into_iter().collect()
    }

    /// This region's brokers, for other regions to send clients to.
    pub fn members(&self) -> Brokers {
        self.shared.services.cluster.list_for_standbys()
    }

    /// Whether this is the one broker that does the region's chores.
    pub fn is_first(&self) -> bool {
        self.shared.services.cluster.is_first()
    }

    /// The namespaces that have a home.
    pub fn homes(&self) -> &Homes {
        &self.shared.services.cluster.homes
    }

    /// A namespace's home, if it has one.
    pub fn home_of(&self, namespace: &NamespaceName) -> Option<Home> {
        self.homes().of(namespace)
    }

    /// Whether this region serves a namespace's clients: it has no home, or has it here.
    pub fn is_home(&self, namespace: &NamespaceName) -> bool {
        self.homes().check_serves(namespace).is_ok()
    }

    /// Whether this broker, or a live one of its region, has that address.
    pub fn has_member(&self, address: &str) -> bool {
        address == self.address() || self.shared.services.cluster.members.current().contains_key(address)
    }

    /// The `host:port` that a broker of a [`Route`] advertises for a listener, such as `pulsar`, if it has that.
    pub fn listener_of(&self, broker: &str, listener: &str) -> Option<String> {
        let in_another_region = || self.homes().member(broker)?.listeners.remove(listener);
        self.shared.services.cluster.listener_of(broker, listener).or_else(in_another_region)
    }

    /// The rack or zone of a broker of a [`Route`], if it has one.
    pub fn zone_of(&self, broker: &str) -> Option<String> {
        self.shared.services.cluster.zone_of(broker).or_else(|| self.homes().member(broker)?.zone)
    }

    /// The region's catalog.
    pub fn catalog(&self) -> &Catalog {
        &self.shared.services.catalog
    }

    /// Who clients are, and what they may do. The broker itself checks nothing: gateways do.
    pub fn guard(&self) -> &Guard {
        &self.shared.guard
    }

    /// False while the metadata store is known to be away.
    pub fn is_in_touch(&self) -> bool {
        self.shared.services.cluster.is_in_touch()
    }

    /// The node's memory budget.
    pub fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    /// How much of the budget's share for groups is in use.
    pub fn group_bytes(&self) -> usize {
        self.shared.group_bytes.load(Ordering::Relaxed)
    }

    /// Finds a topic's partitions and their brokers. With `create`, a missing topic is made if policy allows.
    pub async fn lookup(&self, name: &TopicName, create: bool) -> Result<Route> {
        let catalog = self.catalog();
        let topic = if create { catalog.topic_or_create(name).await? } else { catalog.topic(name).await? };
        let serves = |index| self.serving_partition(topic.id, index).is_some();
        self.shared.services.cluster.route(&topic, serves)
    }

    /// A partition whose clients this broker should serve, loaded if need be.
    pub async fn partition(&self, wanted: &PartitionRef) -> Result<PartitionHandle> {
        self.homes().check_serves(&wanted.topic.namespace())?;
        let partition = self.find_partition(wanted).await?;
        if partition.is_standby() { Err(crate::moved()) } else { Ok(partition) }
    }

    async fn find_partition(&self, wanted: &PartitionRef) -> Result<PartitionHandle> {
        let covers = |topic: &Topic| topic.is_known_as(wanted.topic_id) && wanted.index < topic.partitions;
        let mut topic = self.catalog().topic(&wanted.topic).await?;
        if !covers(&topic) {
            // The broker that answered the lookup may have heard of a change first.
            topic = self.catalog().topic_fresh(&wanted.topic).await?;
        }
        if !covers(&topic) {
            let message = match topic.is_known_as(wanted.topic_id) {
                true => format!("topic {} has no partition {}", topic.name, wanted.index),
                false => format!("topic {} was deleted, and its name is now another topic's", topic.name),
            };
            return Err(Error::new(ErrorCode::NOT_FOUND, message));
        }
        let key = PartitionKey { topic: topic.id, index: wanted.index };
        let serving = self.shared.serving.lock().get(&key).cloned();
        let partition = match serving.filter(|partition| *partition.topic() == topic) {
            Some(partition) => partition,
            None if self.shared.services.cluster.is_mine(&topic, key.index) => self.load(key, topic).await?,
            None => return Err(crate::moved()),
        };
        partition.touch();
        Ok(partition)
    }

    pub(crate) async fn load(&self, key: PartitionKey, topic: Topic) -> Result<PartitionHandle> {
        load(&self.actor.address(), topic, key).await
    }

    /// Like [`Self::partition`], for a topic that the caller has just looked up.
    pub async fn partition_of(&self, topic: &Topic, index: u32) -> Result<PartitionHandle> {
        let serving = self.serving_partition(topic.id, index);
        match serving.filter(|partition| *partition.topic() == *topic && !partition.is_standby()) {
            Some(partition) => {
                partition.touch();
                Ok(partition)
            }
            None => {
                let wanted = PartitionRef { topic: topic.name.clone(), topic_id: topic.id, index };
                Box::pin(self.partition(&wanted)).await
            }
        }
    }

    /// The partitions that are serving on this broker, apart from internal ones.
    pub fn serving(&self) -> Vec<PartitionHandle> {
        let mut serving: Vec<_> = self.shared.serving.lock().values().cloned().collect();
        serving.retain(|partition| !partition.topic().name.is_internal());
        serving
    }

    /// How many copies of a new message the region can make now. It asks no one.
    pub fn writable_storage_nodes(&self) -> usize {
        self.shared.services.ledgers.writable_nodes()
    }
}

pub(crate) async fn load(
    broker: &Address<BrokerMsg>,
    topic: Topic,
    key: PartitionKey,
) -> Result<PartitionHandle> {
    let slow = format!("partition {} of {} is still loading", key.index, topic.name);
    let loaded = timeout(LOAD_WAIT, broker.ask(|reply| BrokerMsg::Load(Box::new(topic), key, reply))).await;
    loaded.map_err(|_| Error::unavailable(slow))?.ok_or_else(crate::moved)?
}
