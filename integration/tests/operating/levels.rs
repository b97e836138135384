//! Format levels, with nodes that say they read one level more than today's build does.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_client::admin::{Admin, Policies};
use geminga_client::{Client, ErrorCode};
use geminga_integration::{eventually, within};
use geminga_metadata::{MemoryStore, Metadata, Reach};
use geminga_node::{Disk, Node, NodeConfig, NodeError, Resources, Role};
use geminga_runtime::{Clock, Env, Level, Levels};
use geminga_storage::SimDisk;
use tokio::time::sleep;

use crate::geo::wan::Wan;

const NOW: Level = Level::NEWEST;
const NEXT: Level = Level(NOW.0 + 1);
/// Longer than any wait between two looks at the levels.
const A_WHILE: Duration = Duration::from_secs(130);

/// Regions in this process. Host `REGION-0` has a region's storage node and a broker, and any other host a broker.
struct Instance {
    wan: Wan,
    env: Env,
    global: MemoryStore,
    regions: BTreeMap<String, (MemoryStore, SimDisk)>,
    /// Each running node, with its connection to its region's store.
    nodes: BTreeMap<String, (Node, MemoryStore)>,
}

impl Instance {
    async fn start(regions: &[&str], level: Level) -> Self {
        let wan = Wan::default();
        let env = Env::simulated(7, wan.host("client-0"));
        let mut this =
            Self { wan, env, global: MemoryStore::new(), regions: BTreeMap::new(), nodes: BTreeMap::new() };
        for region in regions {
            this.boot(&format!("{region}-0"), level).await.unwrap();
        }
        this
    }

    /// Starts a host with a build that reads up to `level`.
    async fn boot(&mut self, host: &str, level: Level) -> Result<(), NodeError> {
        let region = host.split('-').next().unwrap();
        let rng = &self.env.rng;
        let fresh = || (MemoryStore::new(), SimDisk::new(rng.u64()));
        let (store, disk) = self.regions.entry(region.into()).or_insert_with(fresh);
        let store = store.client(rng.u64());
        let mut config = NodeConfig::clustered(region.parse().unwrap());
        config.defaults.replicas = 1;
        config.defaults.ack_quorum = 1;
        config.storage.segment_bytes_max = 1 << 20;
        config.bind = host.into();
        config.role = if host.ends_with("-0") { Role::Both } else { Role::Broker };
        let resources = Resources {
            env: Env {
                clock: Clock::starting_at(self.env.clock.now()),
                network: self.wan.host(host),
                problems: Default::default(),
                levels: Levels::reading(level),
                ..self.env.clone()
            },
            metadata: Metadata::new(store.clone()),
            global: Some(Metadata::new(self.global.client(rng.u64()))),
            disk: config.role.has_storage().then(|| Disk::Mounted(disk.mount())),
        };
        let node = Node::start(config, resources).await?;
        let ready = within(node.ready()).await;
        self.nodes.insert(host.into(), (node, store));
        if ready.is_err() {
            self.stop(host).await;
        }
        ready
    }

    async fn stop(&mut self, host: &str) {
        let (node, _) = self.nodes.remove(host).unwrap();
        node.shutdown().await.unwrap();
        self.wan.unplug(host);
    }

    async fn replace(&mut self, host: &str, level: Level) {
        self.stop(host).await;
        self.boot(host, level).await.unwrap();
    }

    fn client(&self, region: &str) -> Client {
        let clock = self.env.clock.clone();
        let builder = Client::builder(&format!("{region}-0:7650")).network(self.env.network.clone());
        builder.seed(self.env.rng.u64()).clock(move || clock.now()).connect_lazily().unwrap()
    }

    fn admin(&self, region: &str) -> Admin {
        self.client(region).admin()
    }
}

async fn active(instance: &Instance, region: &str) -> Level {
    Level(instance.admin(region).cluster_status().await.unwrap().format_level)
}

async fn reaches(instance: &Instance, region: &str, level: Level) {
    let has_it = async || (active(instance, region).await == level).then_some(());
    eventually(&format!("{region} was at level {level}"), has_it).await;
}

/// Why `cluster upgrade` in us is refused, once every region has published what it reads.
async fn refusal(instance: &Instance) -> String {
    sleep(A_WHILE).await;
    let error = instance.admin("us").upgrade().await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::BUSY, "{error}");
    error.to_string()
}

/// Two regions at today's level whose nodes all read the next.
async fn ready_to_upgrade() -> Instance {
    let mut instance = Instance::start(&["us", "eu"], NOW).await;
    for (region, host) in [("us", "us-0"), ("eu", "eu-0")] {
        reaches(&instance, region, NOW).await;
        instance.replace(host, NEXT).await;
    }
    sleep(A_WHILE).await;
    instance
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_names_whoever_is_behind_and_raises_every_region_once_nobody_is() {
    let mut instance = Instance::start(&["us", "eu"], NOW).await;
    reaches(&instance, "us", NOW).await;

    instance.boot("us-1", NEXT).await.unwrap();
    let why = refusal(&instance).await;
    for behind in ["broker us-0:7650 reads only", "storage node", "region eu reads only"] {
        assert!(why.contains(behind) && !why.contains("us-1"), "{why}");
    }
    instance.replace("us-0", NEXT).await;
    instance.stop("eu-0").await;
    let why = refusal(&instance).await;
    assert!(why.contains("region eu reads only") && !why.contains("us-0"), "{why}");

    instance.boot("eu-0", NEXT).await.unwrap();
    sleep(A_WHILE).await;
    let change = instance.admin("us").upgrade().await.unwrap();
    assert_eq!((change.before, change.active), (NOW.0, NEXT.0));
    reaches(&instance, "eu", NEXT).await;
    let again = instance.admin("eu").upgrade().await.unwrap();
    assert_eq!((again.before, again.active), (NEXT.0, NEXT.0));
}

#[tokio::test(start_paused = true)]
async fn until_the_upgrade_the_level_stays_and_a_node_can_go_back() {
    let mut instance = ready_to_upgrade().await;
    assert_eq!([active(&instance, "us").await, active(&instance, "eu").await], [NOW, NOW]);
    instance.replace("eu-0", NOW).await;
    assert!(refusal(&instance).await.contains("region eu reads only"));
}

#[tokio::test(start_paused = true)]
async fn a_node_below_the_active_level_is_refused_by_name_and_writes_nothing() {
    let mut instance = ready_to_upgrade().await;
    let producer = instance.client("us").producer::<String>("t").open().await.unwrap();
    producer.message("kept").send().await.unwrap();
    producer.close().await.unwrap();
    instance.admin("us").upgrade().await.unwrap();
    let store = Metadata::new(instance.regions["us"].0.client(1));
    instance.stop("us-0").await;
    sleep(A_WHILE).await;
    let contents = async || store.list_keys("", None, Metadata::PAGE_MAX).await.unwrap().items;
    let before = contents().await;

    for host in ["us-0", "us-1"] {
        let why = instance.boot(host, NOW).await.unwrap_err().to_string();
        let expected = format!("is at format level {NEXT}, and this build reads up to level {NOW}");
        assert!(why.contains(&expected), "{why}");
        assert_eq!(contents().await, before);
    }
    instance.boot("us-0", NEXT).await.unwrap();
    let mut reader = instance.client("us").reader::<String>("t").open().await.unwrap();
    assert_eq!(reader.receive().await.unwrap().unwrap().value().unwrap().unwrap(), "kept");

    let why = instance.boot("ap-0", NOW).await.unwrap_err().to_string();
    assert!(why.contains("the instance is at format level"), "{why}");
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_that_was_cut_off_during_the_upgrade_stops_when_it_is_back() {
    let mut instance = ready_to_upgrade().await;
    instance.boot("us-1", NOW).await.unwrap();
    instance.nodes["us-1"].1.set_reach(Reach::CutOff);
    sleep(A_WHILE).await;
    instance.admin("us").upgrade().await.unwrap();

    instance.nodes["us-1"].1.set_reach(Reach::Connected);
    let why = within(instance.nodes["us-1"].0.failed()).await.to_string();
    assert!(why.contains(super::advises("the region is at format level")), "{why}");
    sleep(A_WHILE).await;
    assert_eq!(instance.admin("us").cluster_status().await.unwrap().brokers.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retired_region_does_not_count_and_shows_as_a_problem_if_it_is_reinstated_as_it_was() {
    let mut instance = ready_to_upgrade().await;
    instance.replace("eu-0", NOW).await;
    let admin = instance.admin("us");
    admin.retire_region("eu").await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!(admin.upgrade().await.unwrap().active, NEXT.0);

    admin.reinstate_region("eu").await.unwrap();
    sleep(A_WHILE).await;
    for region in ["us", "eu"] {
        let problems = instance.admin(region).health().await.unwrap().problems;
        assert!(problems.iter().any(|problem| problem.kind == "format-level-unread"), "{problems:?}");
    }
    instance.replace("eu-0", NEXT).await;
    reaches(&instance, "eu", NEXT).await;
    sleep(A_WHILE).await;
    assert_eq!(admin.health().await.unwrap().problems, []);
}

#[tokio::test(start_paused = true)]
async fn the_copy_that_the_first_release_needs_is_written_only_while_its_level_is_active() {
    for (level, has_copy) in [(Level::FIRST, true), (NOW, false)] {
        let instance = Instance::start(&["us"], level).await;
        sleep(A_WHILE).await;
        let mut policies = Policies::default();
        policies.replicas = Some(1);
        instance.admin("us").create_topic("t", None, policies).await.unwrap();

        let global = Metadata::new(instance.global.client(1));
        let copies = global.list_keys("config/stamped/topics/", None, 1).await.unwrap().items;
        assert_eq!(!copies.is_empty(), has_copy, "at level {level}");
    }
}
