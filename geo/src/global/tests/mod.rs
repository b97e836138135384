//! Regions over stores in memory, with faults.

mod joining;
mod outages;
mod registries;
mod restores;
mod schemas;
mod sharing;
mod storms;
mod trash;

use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::{Catalog, ChoreKind, Selection, Topic};
use geminga_metadata::{MemoryStore, Metadata, Reach};
use geminga_protocol::access::{Realm, Right};
use geminga_protocol::policy::{EffectivePolicies, Limit, Policies};
use geminga_protocol::rpc::Tcp;
use geminga_protocol::{ErrorCode, NamespaceName, TopicId, TopicName};
use geminga_runtime::Env;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Global;

/// A broker's metadata layers. Dropping it is a crash.
struct Node {
    global: Global,
    catalog: Catalog,
    /// Its connection to the global store.
    uplink: MemoryStore,
    /// Its connection to its region's store.
    local: MemoryStore,
    tasks: JoinSet<()>,
}

impl Node {
    /// A node that does nothing unless it is called.
    fn idle(region: &str, local: &MemoryStore, global: &MemoryStore, seed: u64) -> Self {
        let (local, uplink) = (local.client(seed), global.client(!seed));
        let env = Env::simulated(seed, Arc::new(Tcp));
        let global =
            Global::new(Metadata::new(local.clone()), Metadata::new(uplink.clone()), env, name(region));
        global.announce(&format!("{region}-{seed}:7653"), &format!("{region}-{seed}:7650"));
        Self {
            catalog: global.catalog(EffectivePolicies::default()),
            global,
            uplink,
            local,
            tasks: JoinSet::new(),
        }
    }

    fn running(mut self) -> Self {
        self.tasks.spawn(self.global.run());
        self.tasks.spawn(self.catalog.run());
        self
    }

    async fn start(region: &str, local: &MemoryStore, global: &MemoryStore, seed: u64) -> Self {
        let node = Self::idle(region, local, global, seed).running();
        node.global.sync().await.unwrap();
        node
    }

    async fn cut_off(&self) {
        self.uplink.set_reach(Reach::CutOff);
        until(async || !self.global.is_reachable()).await;
    }

    fn reconnect(&self) {
        self.uplink.set_reach(Reach::Connected);
    }

    /// From the region's own store, without asking the global one.
    async fn topics(&self) -> Vec<Topic> {
        let mut topics = Vec::new();
        for name in self.catalog.list_topics(&NamespaceName::public_default(), None).await.unwrap() {
            topics.extend(self.catalog.topic_fresh(&name).await);
        }
        topics
    }

    /// The ids of the topics in its trash, in order.
    async fn trashed(&self) -> Vec<TopicId> {
        let page = self.catalog.trash().bin().page(None).await.unwrap();
        let mut ids: Vec<_> = page.items.iter().map(|(_, entry)| entry.value.id).collect();
        ids.sort();
        ids
    }

    /// The policies in force on a topic, from the region's store.
    async fn in_force(&self, topic: &str) -> EffectivePolicies {
        self.catalog.topic_fresh(&name(topic)).await.unwrap().policies
    }

    async fn set(&self, set: impl FnOnce(&mut Policies)) {
        self.catalog.update_namespace(&NamespaceName::public_default(), &policies(set).into()).await.unwrap();
    }

    /// The roles that have rights in `public/default`.
    async fn roles(&self) -> Vec<String> {
        self.catalog.grants(&public()).await.unwrap().keys().map(ToString::to_string).collect()
    }

    /// The ids of the topics that are being erased.
    async fn buried(&self) -> Vec<TopicId> {
        let chores = self.catalog.chores(None).await.unwrap();
        chores
            .iter()
            .filter_map(|chore| if let ChoreKind::TopicDeleted { id } = chore.kind { Some(id) } else { None })
            .collect()
    }

    fn peers_of(&self, region: &str) -> Vec<String> {
        self.global.regions().borrow().get(&name(region)).map(|info| info.peers.clone()).unwrap_or_default()
    }
}

/// The global store, and a node each in `us` and `eu`.
async fn instance() -> (MemoryStore, Node, Node) {
    let global = MemoryStore::new();
    let us = Node::start("us", &MemoryStore::new(), &global, 1).await;
    let eu = Node::start("eu", &MemoryStore::new(), &global, 2).await;
    (global, us, eu)
}

fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn public() -> Realm {
    Realm::Namespace(NamespaceName::public_default())
}

async fn grant(catalog: &Catalog, role: &str) {
    catalog.change_rights(&public(), &name(role), &[Right::Consume], &[]).await.unwrap();
}

async fn revoke(catalog: &Catalog, role: &str) {
    catalog.change_rights(&public(), &name(role), &[], Right::ALL).await.unwrap();
}

/// Every deleted topic of a name.
fn all_named(topic: &str) -> Selection {
    Selection { topic: name(topic), id: None, orphans: true }
}

const HOUR: Limit = Limit::Max(3_600_000);

fn orders() -> TopicName {
    name("orders")
}

fn policies(set: impl FnOnce(&mut Policies)) -> Policies {
    let mut policies = Policies::default();
    set(&mut policies);
    policies
}

/// Waits for less than the time between sweeps, so that a sweep cannot stand in for a lost hint.
async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(15);
    while !holds().await {
        assert!(Instant::now() < deadline, "the condition never held");
        sleep(Duration::from_millis(20)).await;
    }
}
