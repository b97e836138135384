//! One broker's part in replication, from outside.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use geminga_broker::transactions::{Call, Reply};
use geminga_broker::{Broker, GroupActivity, Homes, Lineage, PartitionHandle, RemoteRegions};
use geminga_catalog::{Catalog, Topic};
use geminga_metadata::Metadata;
use geminga_protocol::admin::{GeoChange, GeoStatus, HomeStatus, RegionStatus};
use geminga_protocol::rpc::{Json, Listener, Tagged, context};
use geminga_protocol::{Error, NamespaceName, Region, Result, SubscriptionName, TopicName};
use geminga_runtime::server::{Acceptor, ServeConnection};
use geminga_runtime::{Actor, Budget, Cx, Env, MemoryPool, Supervised, watch};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::actor::{GeoActor, GeoMsg};
use crate::home::beats::Beats;
use crate::home::levelling::Passes;
use crate::home::shipper::Shipper;
use crate::home::wire::{Coordinate, Task, Tend};
use crate::link::Link;
use crate::link::bond::Gathering;
use crate::link::connections::{Connections, answer, promptly};
use crate::records::Records;
use crate::sole::Sole;
use crate::wire;
use crate::witness::Witness;
use crate::{Global, RegionInfo, Regions, control, home, service, status};

/// What replication is made of.
pub struct GeoParts {
    /// This region.
    pub region: Region,
    /// The clock, randomness and network.
    pub env: Env,
    /// The region's metadata.
    pub metadata: Metadata,
    /// The broker's part in the instance. [`Geo`] drives [`Global::run`].
    pub global: Global,
    /// The region's incarnation, which the broker follows.
    pub lineage: Arc<Lineage>,
    /// The node's memory budget.
    pub budget: Budget,
}

/// Replication on one broker. Clones share it.
///
/// It is made before the broker, which takes it as its [`RemoteRegions`], and started after.
#[derive(Clone)]
pub struct Geo(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub region: Region,
    pub env: Env,
    pub global: Global,
    pub regions: watch::Receiver<Regions>,
    pub records: Records,
    pub lineage: Arc<Lineage>,
    pub homes: Arc<Homes>,
    pub beats: Beats,
    pub passes: Passes,
    pub bonds: Gathering,
    pub witness: Witness,
    pub sole: Sole,
    /// Told when this broker has recorded a gap.
    pub gap_recorded: Notify,
    pub outgoing: MemoryPool,
    pub incoming: MemoryPool,
    /// The present actor of each link.
    pub links: Mutex<BTreeMap<Region, Arc<Link>>>,
    /// To this region's other brokers.
    pub neighbours: Connections,
    actor: OnceLock<Supervised<GeoMsg>>,
}

impl Geo {
    /// Prepares replication. Nothing runs yet.
    pub fn new(GeoParts { region, env, metadata, global, lineage, budget }: GeoParts) -> Self {
        let records = Records::new(&metadata);
        Self(Arc::new(Shared {
            regions: global.regions(),
            witness: Witness::new(records.metadata.clone()),
            sole: Sole::new(),
            gap_recorded: Notify::new(),
            homes: Arc::new(Homes::new(&metadata, region.clone(), lineage.clone())),
            beats: Beats::new(global.store()),
            passes: Passes::default(),
            bonds: Gathering::default(),
            records,
            lineage,
            outgoing: budget.replication_out.clone(),
            incoming: budget.replication_in.clone(),
            links: Mutex::default(),
            neighbours: Connections::new(region.clone()),
            actor: OnceLock::new(),
            region,
            env,
            global,
        }))
    }

    /// Starts the links, and serves other regions on `listener`, as supervised children of the calling actor.
    /// `advertised` is the `host:port` at which they reach it.
    pub fn start<A: Actor>(
        &self,
        broker: Broker,
        listener: Arc<dyn Listener>,
        advertised: &str,
        cx: &mut Cx<A>,
    ) {
        self.0.global.announce(advertised, broker.address());
        let (geo, for_actor) = (self.0.clone(), broker.clone());
        let make = move |cx: &mut _| GeoActor::start(geo.clone(), for_actor.clone(), cx);
        let actor = self.0.actor.get_or_init(|| cx.supervise(self.0.region.as_str(), make));
        actor.address().send(GeoMsg::Changed);
        let geo = self.0.clone();
        let serve: ServeConnection = Arc::new(move |socket, arrival| {
            service::serve(geo.clone(), broker.clone(), socket, arrival).boxed()
        });
        Acceptor::supervise(vec![("peer", listener)], serve, cx);
    }

    /// The broker's part in the instance.
    pub fn global(&self) -> &Global {
        &self.0.global
    }

    /// The region's incarnation, for the broker.
    pub fn lineage(&self) -> &Arc<Lineage> {
        &self.0.lineage
    }

    /// The namespaces that have a home, for the broker.
    pub fn homes(&self) -> &Arc<Homes> {
        &self.0.homes
    }

    /// Waits until another copy of this region has had the time to object to this one.
    pub async fn cleared(&self) {
        self.0.sole.cleared().await;
    }

    /// Waits until another copy of this region turns out to be running. The node must then stop.
    pub async fn refused(&self) -> Error {
        self.0.sole.refused().await
    }

    /// The links from this region or another, with only the few topics that are furthest behind.
    pub async fn outline(&self, broker: &Broker, region: &Region) -> Result<GeoStatus> {
        match *region == self.0.region {
            true => status::outline::own(&self.0, broker).await,
            false => status::outline::of(&self.0, region).await,
        }
    }
}

impl Shared {
    pub fn is_retired(&self, region: &Region) -> bool {
        self.regions.borrow().get(region).is_some_and(|info| info.retired)
    }

    /// The other regions that this one exchanges a topic with, or will once the topic is no longer provisional. With a home
    /// there are none, since that is another way to replicate.
    pub fn peers(&self, topic: &Topic) -> Vec<Region> {
        let regions = &topic.policies.regions;
        let takes_part = topic.name.is_persistent()
            && regions.contains(&self.region)
            && self.homes.look_at(&topic.name.namespace(), |_| ()).is_none();
        let is_peer = |region: &&Region| takes_part && **region != self.region && !self.is_retired(region);
        regions.iter().filter(is_peer).cloned().collect()
    }

    pub fn link(&self, region: &Region) -> Result<Arc<Link>> {
        let link = self.links.lock().get(region).cloned();
        link.ok_or_else(|| Error::unavailable(format!("there is no link to {region} yet")))
    }

    /// Where a broker of this region accepts links.
    pub fn peer_address(&self, broker: &str) -> Result<String> {
        let unknown = || Error::unavailable(format!("broker {broker} has no peer address yet"));
        self.global.brokers().remove(broker).ok_or_else(unknown)
    }

    /// Has each link look at a partition again.
    pub fn reconsider(&self, partition: &PartitionHandle) {
        if let Some(actor) = self.actor.get() {
            actor.address().send(GeoMsg::Attach(partition.clone()));
        }
    }
}

impl RemoteRegions for Geo {
    fn check_known(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }

    fn names(&self, topic: &Topic) -> Vec<String> {
        self.0.peers(topic).iter().map(Region::to_string).collect()
    }

    fn attach(&self, partition: &PartitionHandle) {
        self.0.reconsider(partition);
    }

    fn keep_level(
        &self,
        catalog: &Catalog,
        partition: &PartitionHandle,
        standby: &Region,
    ) -> BoxFuture<'static, ()> {
        let (geo, catalog) = (self.0.clone(), catalog.clone());
        Shipper { geo, catalog, partition: partition.clone(), standby: standby.clone() }.run().boxed()
    }

    fn wake_home<'a>(&'a self, partition: &'a PartitionHandle) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let topic = partition.topic().name.clone();
            let Some(home) = self.0.homes.elsewhere(&topic.namespace()) else { return Ok(()) };
            let call = Tend { topic, index: partition.index(), task: Task::CatchUp(self.0.region.clone()) };
            promptly(self.0.link(&home)?.control(&self.0).await?.tend(context(), Json(call))).await.map(drop)
        })
    }

    fn coordinate<'a>(
        &'a self,
        region: &'a Region,
        namespace: &'a NamespaceName,
        index: u32,
        call: Call,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(async move {
            let call = Coordinate { namespace: namespace.to_string(), index, call };
            let peer = self.0.link(region)?.control(&self.0).await?;
            Ok(promptly(peer.coordinate(context(), Json(call))).await?.0)
        })
    }

    fn homes(&self) -> Vec<HomeStatus> {
        home::status::all(&self.0)
    }

    fn regions(&self, _: &Broker) -> Vec<RegionStatus> {
        let regions = self.0.regions.borrow().clone().into_iter();
        regions.map(|(name, RegionInfo { peers, retired })| RegionStatus { name, retired, peers }).collect()
    }

    fn status<'a>(
        &'a self,
        broker: &'a Broker,
        topic: Option<TopicName>,
    ) -> BoxFuture<'a, Result<GeoStatus>> {
        status::status(&self.0, broker, topic).boxed()
    }

    fn group_activity<'a>(
        &'a self,
        remote: &'a str,
        namespace: &'a NamespaceName,
        group: &'a SubscriptionName,
    ) -> BoxFuture<'a, Result<GroupActivity>> {
        Box::pin(async move {
            let peer = self.0.link(&remote.parse()?)?.control(&self.0).await?;
            let group = wire::Group { namespace: namespace.to_string(), name: group.to_string() };
            let Tagged(silence) = answer(peer.silence(context(), Tagged(group)).await)?;
            Ok(GroupActivity::from_millis(silence.millis, silence.idle_millis))
        })
    }

    fn await_missed_acks<'a>(&'a self, partition: &'a PartitionHandle) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let peers = self.0.peers(&partition.topic());
            let links = peers.iter().filter_map(|region| self.0.link(region).ok());
            let links: Vec<_> = links.filter(|link| link.is_newly_up()).collect();
            join_all(links.iter().map(|link| link.await_acks(&self.0, partition))).await;
            !links.is_empty()
        })
    }

    fn change<'a>(&'a self, broker: &'a Broker, change: GeoChange) -> BoxFuture<'a, Result<()>> {
        control::change(&self.0, broker, change).boxed()
    }

    fn catch_up<'a>(&'a self, store: &'a Metadata) -> BoxFuture<'a, Result<()>> {
        self.0.global.catch_up(store).boxed()
    }
}
