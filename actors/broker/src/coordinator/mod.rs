//! Coordinators: the actors that keep what spans partitions.
//!
//! A namespace has an internal topic, and a key such as a group's name belongs to one of its partitions. While that is
//! loaded it has a coordinator of each kind as a child, which keeps its state in the partition's [`Store`]. So a coordinator
//! has no ownership or journal of its own: it moves, is fenced and is recovered with the partition.
//!
//! To add a kind, give it a prefix of keys, an actor, and a field of [`Coordinators`].

mod groups;
mod lookups;
mod reviews;
mod store;
mod telling;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use geminga_cluster::records::PartitionKey;
use geminga_protocol::{NamespaceName, Result, Timestamp};
use geminga_runtime::{Actor, Cx, Supervised};
use parking_lot::Mutex;
use tokio::time::timeout;

pub(crate) use self::groups::GroupCoordinator;
use self::groups::{GroupsActor, GroupsMsg};
pub(crate) use self::store::{Store, Tenancy};
use self::transactions::{TransactionCoordinator, TransactionsActor, TransactionsMsg};
use crate::{Broker, PartitionHandle};

/// How long a report waits for a coordinator that is still loading.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

/// Those of one load of an internal partition. One that fails starts again from the store.
#[derive(Clone)]
pub(crate) struct Coordinators {
    partition: PartitionHandle,
    groups: Supervised<GroupsMsg>,
    transactions: Supervised<TransactionsMsg>,
}

impl Coordinators {
    fn start<A: Actor>(partition: &PartitionHandle, cx: &mut Cx<A>) -> Self {
        let store = Store::new(partition.clone(), geminga_coordinator::KEY_PREFIX);
        let groups = cx.supervise("groups", move |cx| GroupsActor::start(store.clone(), cx));
        let store = Store::new(partition.clone(), geminga_coordinator::transactions::KEY_PREFIX);
        let transactions =
            cx.supervise("transactions", move |cx| TransactionsActor::start(store.clone(), cx));
        Self { partition: partition.clone(), groups, transactions }
    }

    fn stop(&self) {
        self.groups.address().stop();
        self.transactions.address().stop();
    }

    pub fn transactions(&self) -> TransactionCoordinator {
        TransactionCoordinator::new(self.transactions.address(), self.partition.clone())
    }

    pub fn groups(&self) -> GroupCoordinator {
        GroupCoordinator::new(self.groups.address())
    }
}

/// The coordinators that run on this broker, by namespace and internal partition.
#[derive(Default)]
pub(crate) struct Running(Mutex<BTreeMap<(NamespaceName, u32), Coordinators>>);

impl Running {
    /// Starts those of an internal partition that begins to serve, as children of its actor.
    pub fn start<A: Actor>(&self, partition: &PartitionHandle, cx: &mut Cx<A>) {
        self.0.lock().insert(place(partition), Coordinators::start(partition, cx));
    }

    /// Stops those of one load of a partition.
    pub fn stop(&self, partition: &PartitionHandle) {
        let place = place(partition);
        let mut running = self.0.lock();
        if let Some(coordinators) = running.get(&place).filter(|found| found.partition == *partition) {
            coordinators.stop();
            running.remove(&place);
        }
    }

    fn find(&self, namespace: &NamespaceName, index: u32) -> Option<Coordinators> {
        let found = self.0.lock().get(&(namespace.clone(), index)).cloned()?;
        found.partition.touch();
        Some(found)
    }
}

fn place(partition: &PartitionHandle) -> (NamespaceName, u32) {
    (partition.topic().name.namespace(), partition.index())
}

impl Broker {
    /// When the oldest transaction began that is open in one of its partitions or coordinators. Both stay loaded meanwhile.
    ///
    /// Only a coordinator knows the age of one that has just acks or offsets, and only a partition of one that is decided.
    pub async fn oldest_transaction(&self) -> Option<Timestamp> {
        let running =
            Vec::from_iter(self.shared.coordinators.0.lock().values().map(Coordinators::transactions));
        let coordinated = join_all(running.iter().map(|it| timeout(ANSWER_WAIT, it.oldest_open()))).await;
        let written = self.serving().into_iter().flat_map(|partition| partition.open_transactions());
        coordinated.into_iter().flatten().flatten().chain(written.map(|(_, open)| open.began)).min()
    }

    /// Whether this broker should run the coordinators of an internal partition.
    pub(crate) fn coordinates(&self, namespace: &NamespaceName, index: u32) -> bool {
        let coordinator = self.shared.services.cluster.coordinator(namespace, index);
        self.is_home(namespace) && coordinator.is_ok_and(|broker| broker == self.address())
    }

    /// Those of an internal partition that this broker should own, which is made and loaded if need be.
    pub(crate) async fn coordinators(&self, namespace: &NamespaceName, index: u32) -> Result<Coordinators> {
        if !self.coordinates(namespace, index) {
            return Err(crate::moved());
        }
        if let Some(running) = self.shared.coordinators.find(namespace, index) {
            return Ok(running);
        }
        let topic = self.catalog().internal_topic(namespace).await?;
        self.load(PartitionKey { topic: topic.id, index }, topic).await?;
        self.shared.coordinators.find(namespace, index).ok_or_else(crate::moved)
    }
}
