//! The broker's actor: the parent of every loaded partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::{CatalogChange, Topic};
use geminga_cluster::cut_off;
use geminga_cluster::records::PartitionKey;
use geminga_messaging::partition::{Event, Stale};
use geminga_metadata::SessionStatus;
use geminga_protocol::{Result, TopicId, TopicName};
use geminga_runtime::{Actor, Address, Cx, Exit, Failure, Reply, Supervised};
use tokio::sync::broadcast::error::RecvError;

use crate::PartitionHandle;
use crate::api::Shared;
use crate::api::health::partitions::PartitionProblems;
use crate::janitor::{Janitor, JanitorMsg};
use crate::partition::{PartitionActor, PartitionMsg};

/// Watches are hints, so partitions also read the metadata store this often.
const RECONCILE_EVERY: Duration = Duration::from_secs(30);

pub(crate) enum BrokerMsg {
    /// Answers once the partition is serving, and has taken in this version of its topic or a later one.
    Load(Box<Topic>, PartitionKey, Reply<Result<PartitionHandle>>),
    Ended(PartitionKey, TopicName, Exit),
    MembersChanged,
    SessionChanged(SessionStatus),
    CatalogChanged(CatalogChange),
    /// The metadata store is not the one that the partitions were loaded from.
    StoreRefused,
    /// Answers once every partition has been handed over.
    Drain(Reply<()>),
}

pub(crate) struct BrokerActor {
    shared: Arc<Shared>,
    partitions: BTreeMap<PartitionKey, Address<PartitionMsg>>,
    janitor: Supervised<JanitorMsg>,
    drained: Vec<Reply<()>>,
}

impl BrokerActor {
    pub fn start(shared: Arc<Shared>, cx: &mut Cx<Self>) -> Self {
        cx.spawn(shared.services.cluster.session.run());
        cx.spawn(shared.services.cluster.members.run());
        cx.spawn(shared.services.lineage.run());
        cx.spawn(shared.services.cluster.homes.run());
        cx.spawn(cut_off::follow_peers(shared.services.clone()));
        PartitionProblems::clear_all(&shared.services.env.problems);
        let (catalog, mut changes) = (shared.services.catalog.clone(), shared.services.catalog.changes());
        cx.spawn(async move { catalog.run().await });
        let timed = shared.clone();
        cx.spawn(async move {
            let services = timed.services.clone();
            services.timekeeper.run(&services, &move || timed.last_appends()).await
        });
        let observed = shared.services.clone();
        cx.spawn(async move { observed.idle_backlogs.follow(&observed.metadata).await });

        let (mut members, mut session) =
            (shared.services.cluster.members.watch(), shared.services.cluster.session.watch());
        let mut incarnations = shared.services.lineage.watch();
        let mut homes = shared.services.cluster.homes.watch();
        let address = cx.address().clone();
        cx.spawn(async move {
            let mut reconcile = tokio::time::interval(RECONCILE_EVERY);
            reconcile.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                address.send(tokio::select! {
                    biased;
                    Ok(()) = members.changed() => BrokerMsg::MembersChanged,
                    // Either way, each partition looks whether it is still this broker's to serve as it is.
                    () = incarnations.changed() => BrokerMsg::MembersChanged,
                    () = homes.changed() => BrokerMsg::MembersChanged,
                    Ok(()) = session.changed() => BrokerMsg::SessionChanged(*session.borrow()),
                    _ = reconcile.tick() => BrokerMsg::CatalogChanged(CatalogChange::Anything),
                    change @ (Ok(_) | Err(RecvError::Lagged(_))) = changes.recv() => {
                        BrokerMsg::CatalogChanged(change.unwrap_or(CatalogChange::Anything))
                    }
                });
            }
        });

        if let Some(gate) = shared.services.metadata.gate() {
            let (mut refusals, address) = (gate.watch(), cx.address().clone());
            cx.spawn(async move {
                while refusals.changed().await.is_ok() {
                    if refusals.borrow().is_some() {
                        address.send(BrokerMsg::StoreRefused);
                    }
                }
            });
        }

        let (for_janitor, broker) = (shared.clone(), cx.address().clone());
        let janitor =
            cx.supervise("janitor", move |cx| Janitor::start(for_janitor.clone(), broker.clone(), cx));
        Self { shared, partitions: BTreeMap::new(), janitor, drained: Vec::new() }
    }

    fn partition(
        &mut self,
        key: PartitionKey,
        name: &TopicName,
        cx: &mut Cx<Self>,
    ) -> &Address<PartitionMsg> {
        self.partitions.entry(key).or_insert_with(|| {
            let (shared, name) = (self.shared.clone(), name.clone());
            let label = format!("{name}/{}", key.index);
            let problems = PartitionProblems::new(&shared.services.env.problems, &name, key.index);
            cx.child(
                label,
                move |cx| PartitionActor::start(shared, key, problems, cx),
                move |exit| BrokerMsg::Ended(key, name, exit),
            )
        })
    }

    fn tell_stale(&self, topic: TopicId, stale: impl Fn() -> Stale) {
        let keys = PartitionKey { topic, index: 0 }..=PartitionKey { topic, index: u32::MAX };
        for (_, partition) in self.partitions.range(keys) {
            partition.send(PartitionMsg::Event(Event::Stale(stale())));
        }
    }

    fn tell_all(&self, message: impl Fn() -> PartitionMsg) {
        self.partitions.values().for_each(|partition| partition.send(message()));
    }
}

impl Actor for BrokerActor {
    type Msg = BrokerMsg;
    const KIND: &'static str = "broker";

    fn handle(&mut self, message: BrokerMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        let draining = self.shared.services.cluster.is_draining();
        match message {
            BrokerMsg::Load(_, _, reply) if draining => drop(reply.send(Err(crate::moved()))),
            BrokerMsg::Load(topic, key, reply) => {
                self.partition(key, &topic.name.clone(), cx).send(PartitionMsg::Ready(topic, reply));
            }
            BrokerMsg::Ended(key, name, exit) => {
                self.partitions.remove(&key);
                // One that is no longer this broker's finds that out as it loads, and stops.
                if exit != Exit::Stopped && !draining {
                    self.partition(key, &name, cx);
                } else {
                    PartitionProblems::new(&self.shared.services.env.problems, &name, key.index).left();
                }
            }
            BrokerMsg::MembersChanged => {
                self.tell_all(|| PartitionMsg::MembersChanged);
                self.janitor.address().send(JanitorMsg::Hint);
            }
            // Another broker may have taken partitions over while the lease was in doubt.
            BrokerMsg::SessionChanged(status) if status.confirmed => {
                self.tell_all(|| PartitionMsg::Event(Event::Stale(Stale::All)))
            }
            BrokerMsg::SessionChanged(_) => {}
            BrokerMsg::CatalogChanged(CatalogChange::Chores) => self.janitor.address().send(JanitorMsg::Hint),
            BrokerMsg::CatalogChanged(CatalogChange::Topic(topic)) => self.tell_stale(topic, || Stale::All),
            BrokerMsg::CatalogChanged(CatalogChange::Subscription(topic, name)) => {
                self.tell_stale(topic, || Stale::one(name.clone()))
            }
            BrokerMsg::CatalogChanged(_) => self.tell_all(|| PartitionMsg::Event(Event::Stale(Stale::All))),
            // If the store is recovered, the revisions that guard their writes will mean something else.
            BrokerMsg::StoreRefused => self.partitions.values().for_each(Address::stop),
            BrokerMsg::Drain(reply) => {
                self.drained.push(reply);
                self.tell_all(|| PartitionMsg::MembersChanged);
            }
        }
        if self.partitions.is_empty() {
            self.drained.drain(..).for_each(|reply| _ = reply.send(()));
        }
        Ok(())
    }
}
