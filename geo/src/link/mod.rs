//! The link actor: it keeps in touch with one other region, and is the parent of the replicators to it.

pub(crate) mod bond;
pub(crate) mod connections;
mod pacer;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use geminga_broker::{Broker, Frontier, PartitionHandle, tagged};
use geminga_protocol::rpc::{Tagged, context};
use geminga_protocol::{Error, Origin, Region, Result, TopicId};
use geminga_runtime::{Actor, Address, Backoff, Cx, Failure, MemoryPool, watch};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use self::connections::{Connections, Lane, Peer, answer, promptly};
use self::pacer::Pacer;
pub(crate) use self::pacer::Turn;
use crate::geo::Shared;
use crate::greeting;
use crate::replicator::note::Holdings;
use crate::replicator::shipper::Remote;
use crate::replicator::{Blockers, Replicator, ReplicatorMsg};
use crate::wire::{Open, Opened, Target};

const RECONNECT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
const COMPARE_CLOCKS_EVERY: Duration = Duration::from_secs(5);
/// For this long after a link has come up, acks from its outage may still be on their way.
const NEWLY_UP: Duration = Duration::from_secs(15);
/// How long they are waited for.
const ACKS_WAIT: Duration = Duration::from_secs(2);

/// A partition of this region.
pub(crate) type Key = (TopicId, u32);

/// What a link shares with its replicators, and with whoever reports on it.
pub(crate) struct Link {
    pub region: Region,
    /// The broker that it is in touch with, or why there is none.
    pub contact: watch::Sender<Result<String>>,
    /// When it came up or, until its first try has ended, when it was made. It is `None` while the link is down.
    up_since: Mutex<Option<Instant>>,
    /// Whether its actor has ended. The next one has another.
    is_over: AtomicBool,
    pub pacer: Pacer,
    /// For entries that are read and not yet written to a socket. A stalled link leaves the others half.
    pub credit: MemoryPool,
    /// What each replicator that is held up says of that.
    pub hindrances: Mutex<BTreeMap<Key, Blockers>>,
    connections: Connections,
}

/// The way to one partition's owner in the other region.
#[derive(Clone)]
pub(crate) struct Channel {
    pub target: Target,
    pub control: Peer,
    pub data: Peer,
}

/// What came of opening a partition in the other region.
pub(crate) struct Meeting {
    pub channel: Channel,
    pub remote: Remote,
}

impl Link {
    /// Waits until the region can be reached, then finds its copy of a partition and compares the two.
    pub async fn open(&self, geo: &Shared, partition: &PartitionHandle) -> Result<Meeting> {
        let mut address = self.contact().await?;
        let topic = partition.topic();
        let provisional = || Error::unavailable("the global store has not adopted the topic yet");
        let incarnation = topic.incarnation.ok_or_else(provisional)?.0;
        for _ in 0..2 {
            let control = self.connections.get(geo, &address, Lane::Control).await?;
            let held_before = partition.extent().marks;
            let forgettable = partition.forgettable_origins();
            let greeting = Some(greeting::offer(geo, partition, &self.region));
            let open =
                Open { topic: topic.name.to_string(), incarnation, index: partition.index(), greeting };
            let Tagged(opened) = promptly(control.open(context(), Tagged(open))).await?;
            let Opened { elsewhere, target, holdings, forgettable: theirs, greeting } = opened;
            if let Some(owner) = elsewhere {
                address = owner;
                continue;
            }
            greeting::hear(geo, partition, &self.region, greeting.unwrap_or_default()).await?;
            let target = tagged::required(target, "target")?;
            let holdings: Holdings = tagged::required(holdings, "holdings")?.try_into()?;
            let theirs = theirs.into_iter().map(TryInto::try_into).collect::<Result<_>>()?;
            let agreed = forgettable_by_both(forgettable, &holdings.marks, &theirs);
            partition.remote(self.region.as_str()).report_meeting(agreed.clone());
            let origin = Origin { region: self.region.clone(), epoch: target.epoch };
            let data = self.connections.get(geo, &address, Lane::Data).await?;
            let remote = Remote { holdings, origin, held_before, forgettable: agreed };
            return Ok(Meeting { channel: Channel { target, control, data }, remote });
        }
        Err(Error::unavailable(format!("the brokers of {} do not agree yet on an owner", self.region)))
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Acquire)
    }

    /// Waits until the region can be reached, and says where. It fails once the link is over.
    pub async fn contact(&self) -> Result<String> {
        let mut contact = self.contact.subscribe();
        // The sender is in `self`, so the wait cannot fail.
        drop(contact.wait_for(|contact| contact.is_ok() || self.is_over()).await);
        contact.borrow().clone()
    }

    /// A connection to one of the region's brokers.
    pub async fn connection(&self, geo: &Shared, address: &str, lane: Lane) -> Result<Peer> {
        self.connections.get(geo, address, lane).await
    }

    /// The connection to the broker that it is in touch with, or at once why there is none.
    pub async fn control(&self, geo: &Shared) -> Result<Peer> {
        let address = self.contact.borrow().clone()?;
        self.connections.get(geo, &address, Lane::Control).await
    }

    pub fn is_newly_up(&self) -> bool {
        self.up_since.lock().is_some_and(|since| since.elapsed() < NEWLY_UP)
    }

    /// Waits until a partition has the acks that the region owes it now. One that fails or is slow is not waited for.
    pub async fn await_acks(&self, geo: &Shared, partition: &PartitionHandle) {
        let delivered = async {
            let Channel { target, control, .. } = self.open(geo, partition).await?.channel;
            answer(control.await_acks(context(), Tagged(target)).await)
        };
        drop(timeout(ACKS_WAIT, delivered).await);
    }

    async fn keep_in_touch(&self, geo: &Shared) {
        let mut backoff = RECONNECT_BACKOFF;
        loop {
            let failure = match self.reach(geo).await {
                Ok((address, peer)) => {
                    backoff.reset();
                    // Both connections are ready before the first entry is.
                    drop(self.connections.get(geo, &address, Lane::Data).await);
                    *self.up_since.lock() = Some(Instant::now());
                    drop(self.contact.send_replace(Ok(address.clone())));
                    tokio::select! {
                        biased;
                        _ = peer.hold(context()) => {}
                        never = self.compare_clocks(geo, &peer, &address) => match never {},
                    }
                    tracing::info!("the link from {} to {} is down", geo.region, self.region);
                    Error::unavailable(format!("the connection to {address} broke"))
                }
                Err(error) => error,
            };
            *self.up_since.lock() = None;
            drop(self.contact.send_replace(Err(failure)));
            backoff.wait().await;
        }
    }

    async fn compare_clocks(&self, geo: &Shared, peer: &Peer, address: &str) -> Infallible {
        let (clock, name) = (&geo.env.clock, format!("{address} in {}", self.region));
        loop {
            let asked = clock.steady();
            if let Ok(Tagged(reading)) = promptly(peer.clock(context())).await {
                clock.hear(&name, reading.into(), asked);
            }
            tokio::time::sleep(COMPARE_CLOCKS_EVERY).await;
        }
    }

    async fn reach(&self, geo: &Shared) -> Result<(String, Peer)> {
        let addresses = self.connections.addresses(geo);
        if addresses.is_empty() || geo.is_retired(&self.region) {
            return Err(Error::unavailable(format!("{} has no brokers in service", self.region)));
        }
        let attempt = |address: String| {
            async { self.connections.get(geo, &address, Lane::Control).await.map(|peer| (address, peer)) }
                .boxed()
        };
        select_ok(addresses.into_iter().map(attempt)).await.map(|(first, _)| first)
    }
}

/// Those of `ours` that the other region could forget too, or has forgotten.
fn forgettable_by_both(
    mut ours: BTreeSet<Origin>,
    marks: &Frontier,
    theirs: &BTreeSet<Origin>,
) -> BTreeSet<Origin> {
    ours.retain(|origin| theirs.contains(origin) || !marks.contains_key(origin));
    ours
}

pub(crate) enum LinkMsg {
    Attach(PartitionHandle),
    /// The regions or the links' records have changed.
    Changed,
    ReplicatorEnded(Key),
}

pub(crate) struct LinkActor {
    geo: Arc<Shared>,
    broker: Broker,
    link: Arc<Link>,
    replicators: BTreeMap<Key, Address<ReplicatorMsg>>,
}

impl LinkActor {
    pub fn start(geo: Arc<Shared>, broker: Broker, region: Region, cx: &mut Cx<Self>) -> Self {
        let link = Arc::new(Link {
            contact: watch::Sender::new(Err(Error::unavailable("it is connecting"))),
            up_since: Mutex::new(Some(Instant::now())),
            is_over: AtomicBool::new(false),
            pacer: Pacer::new(),
            credit: geo.outgoing.part(2),
            hindrances: Mutex::default(),
            connections: Connections::new(region.clone()),
            region: region.clone(),
        });
        geo.links.lock().insert(region, link.clone());
        let (for_task, of_node) = (link.clone(), geo.clone());
        cx.spawn(async move { for_task.keep_in_touch(&of_node).await });
        let mut actor = Self { geo, broker, link, replicators: BTreeMap::new() };
        actor.changed(cx);
        actor
    }

    fn changed(&mut self, cx: &mut Cx<Self>) {
        let brokers = self.geo.global.brokers().len().max(1) as u64;
        self.link.pacer.set(self.geo.records.link(&self.link.region).bytes_per_s.map(|rate| rate / brokers));
        self.broker.serving().into_iter().for_each(|partition| self.attach(partition, cx));
    }

    /// A replicator stops by itself when its partition ends, or is no longer replicated to this region.
    fn attach(&mut self, partition: PartitionHandle, cx: &mut Cx<Self>) {
        let (topic, index) = (partition.topic(), partition.index());
        let key = (topic.id, index);
        if let Some(replicator) = self.replicators.get(&key) {
            replicator.send(ReplicatorMsg::Reconsider);
        } else if partition.remote(self.link.region.as_str()).progress().is_some() {
            let (geo, link) = (self.geo.clone(), self.link.clone());
            let make = move |cx: &mut _| Replicator::start(geo, link, partition, cx);
            let address =
                cx.child(format!("{}/{index}", topic.name), make, move |_| LinkMsg::ReplicatorEnded(key));
            self.replicators.insert(key, address);
        }
    }
}

impl Actor for LinkActor {
    type Msg = LinkMsg;
    const KIND: &'static str = "link";

    fn handle(&mut self, message: LinkMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        match message {
            LinkMsg::Attach(partition) => self.attach(partition, cx),
            LinkMsg::Changed => self.changed(cx),
            LinkMsg::ReplicatorEnded(key) => {
                self.replicators.remove(&key);
                self.link.hindrances.lock().remove(&key);
                if let Some(partition) = self.broker.serving_partition(key.0, key.1) {
                    self.attach(partition, cx);
                }
            }
        }
        Ok(())
    }
}

impl Drop for LinkActor {
    fn drop(&mut self) {
        self.link.is_over.store(true, Ordering::Release);
        drop(self.link.contact.send_replace(Err(Error::unavailable("the link is starting again"))));
        let mut links = self.geo.links.lock();
        if links.get(&self.link.region).is_some_and(|link| Arc::ptr_eq(link, &self.link)) {
            links.remove(&self.link.region);
        }
    }
}
