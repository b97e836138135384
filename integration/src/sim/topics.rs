//! The topics of a run, each with the clients that a seed chose for it.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_client::{AccessMode, Acks, Compression, Result, SubscriptionType};

use super::world::World;
use crate::check::{Compacting, Consuming, Event, Producing, Site, Workload};

/// What a topic is there to exercise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// Producers, readers and individual acks.
    Plain,
    /// Every type of subscription, with keys, nacks, delays and cumulative acks.
    Subscriptions,
    /// Messages that go in chunks, among small ones.
    Chunks,
    /// Producers that take the topic from each other.
    Exclusive,
    /// Named producers that restart and send again.
    Deduplication,
    /// No retention beyond what is unacked.
    Queue,
    /// Compaction by threshold, and on demand at the end.
    Compaction,
    /// Overwrites and tombstones of a few keys at a time, in a topic that is compacted in place or beside its log.
    Table,
}

impl Theme {
    /// What Kafka's and Pulsar's clients take part in.
    pub const GATEWAYS: &[Self] =
        &[Self::Plain, Self::Subscriptions, Self::Subscriptions, Self::Deduplication];

    pub const FEATURES: &[Self] = &[
        Self::Subscriptions,
        Self::Subscriptions,
        Self::Subscriptions,
        Self::Chunks,
        Self::Exclusive,
        Self::Exclusive,
        Self::Deduplication,
        Self::Deduplication,
        Self::Queue,
        Self::Queue,
        Self::Compaction,
        Self::Compaction,
    ];
}

/// Longer than any run.
const TOMBSTONE_TIME_LONG_MS: u64 = 45 * 60_000;
const TABLE_RETENTION_SHORT: Limit = Limit::Max(1_000);

const KINDS: &[SubscriptionType] = &[
    SubscriptionType::Exclusive,
    SubscriptionType::Failover,
    SubscriptionType::Shared,
    SubscriptionType::KeyShared,
];

/// All that is chosen about one topic.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub policies: Policies,
    pub producers: Vec<Producing>,
    pub subscriptions: Vec<(SubscriptionType, Vec<Consuming>)>,
    gateway_clients: GatewayClients,
    table: Option<Compacting>,
    theme: Theme,
    partitions: u32,
}

/// The clients of a topic that speak Kafka's and Pulsar's protocols.
#[derive(Debug, Default)]
struct GatewayClients {
    /// It runs once for each partition.
    kafka_producer: Option<Producing>,
    /// The members of a group that runs where the consumers do.
    members: Vec<Consuming>,
    /// The member that each region has of a group that runs in all at once.
    resident_member: Option<Consuming>,
    /// The consumers that are Pulsar's, by their subscription's place and their own.
    pulsar_consumers: Vec<(usize, usize)>,
}

impl Plan {
    pub fn choose(world: &World, name: &str, theme: Theme) -> Self {
        let mut plan = Self {
            name: name.into(),
            policies: Policies::default(),
            producers: (0..2).map(|_| producer(world, theme)).collect(),
            subscriptions: (0..world.pick(&[1, 2])).map(|_| subscription(world, theme)).collect(),
            gateway_clients: GatewayClients::default(),
            table: None,
            theme,
            partitions: world.pick(&[1, 2, 3]),
        };
        match theme {
            Theme::Exclusive => {
                plan.partitions = 1;
                let other =
                    [AccessMode::Exclusive, AccessMode::WaitForExclusive, AccessMode::ExclusiveWithFencing];
                plan.producers[0].access = AccessMode::ExclusiveWithFencing;
                plan.producers[1].access = world.pick(&other);
            }
            Theme::Queue => plan.policies.retention_ms = Some(Limit::Max(0)),
            Theme::Compaction => plan.policies.compaction_bytes = Some(Limit::Max(8 << 10)),
            Theme::Table => plan.choose_compaction(world),
            Theme::Plain if world.one_in(8) => {
                plan.producers[1].acks = world.pick(&[Acks::None, Acks::Leader])
            }
            _ => {}
        }
        super::clocks::add_timed_policies(world, &mut plan.policies);
        plan
    }

    fn choose_compaction(&mut self, world: &World) {
        self.partitions = self.partitions.min(2);
        let (in_place, keeps_tombstones) = (!world.one_in(3), world.one_in(2));
        self.table = Some(Compacting { partitions: self.partitions, in_place, keeps_tombstones });
        let policies = &mut self.policies;
        policies.compaction_dirty_percent = Some(world.pick(&[1, 20, 50]));
        policies.tombstone_retention_ms =
            Some(if keeps_tombstones { TOMBSTONE_TIME_LONG_MS } else { world.pick(&[0, 2_000]) });
        if in_place {
            policies.compaction_in_place = Some(true);
            policies.compaction_lag_min_ms = Some(world.pick(&[0, 0, 1_000]));
            policies.compaction_lag_max_ms = Some(world.pick(&[Limit::Unlimited, Limit::Max(4_000)]));
        } else {
            policies.compaction_bytes = Some(Limit::Max(8 << 10));
        }
        // It must take no key, and a region that is rebuilt must get them all.
        if world.one_in(2) {
            policies.retention_ms = Some(TABLE_RETENTION_SHORT);
        }
    }

    /// Whether the log may lose a message that a later one supersedes.
    fn is_superseding(&self) -> bool {
        self.table
            .is_some_and(|table| table.in_place || self.policies.retention_ms == Some(TABLE_RETENTION_SHORT))
    }

    /// Adds Kafka's producers and groups, and makes most consumers Pulsar's.
    pub fn use_gateways(&mut self, world: &World) {
        let member =
            || Consuming { ignore_one_in: world.pick(&[0, 3]), ..consumer(world, Theme::Plain, false) };
        // A group keeps no message, so a queue would take some from under it. It passes over what a view lacks.
        let has_groups = self.theme != Theme::Queue && self.table.is_none_or(|table| table.in_place);
        // The Pulsar consumer here does not open the batch that a tombstone comes in.
        let places = self.subscriptions.iter().enumerate().filter(|_| self.table.is_none());
        let places =
            places.flat_map(|(at, (_, consumers))| (0..consumers.len()).map(move |index| (at, index)));
        // There is a producer for each partition in each region, and a run's time goes by its messages.
        let pause =
            Duration::from_millis(world.pick(&[100, 300])) * self.partitions * world.regions.len() as u32;
        self.gateway_clients = GatewayClients {
            kafka_producer: Some(Producing { pause, ..producer(world, self.theme) }),
            members: (0..world.pick(&[1, 2, 3])).filter(|_| has_groups).map(|_| member()).collect(),
            resident_member: (has_groups && world.regions.len() > 1).then(member),
            pulsar_consumers: places.filter(|place| *place == (0, 0) || !world.one_in(3)).collect(),
        };
    }

    /// Creates the topic and its subscriptions.
    pub async fn create(&self, site: &Site, seed: u64) -> Result<Workload> {
        tracing::info!(target: "sim", "{self:?}");
        site.client().admin().create_topic(&self.name, Some(self.partitions), self.policies.clone()).await?;
        let mut load = Workload::new(&self.name, seed);
        match self.theme {
            Theme::Queue => load.record(Event::Queue),
            Theme::Compaction => load.compact_at_the_end(),
            // With a smallest lag, even that would leave some of what is superseded.
            Theme::Table if self.policies.compaction_lag_min_ms.unwrap_or(0) == 0 => {
                load.compact_at_the_end()
            }
            _ => {}
        }
        if let Some(table) = self.table {
            load.keep_table(table);
        }
        if self.is_superseding() {
            load.record(Event::Superseding);
        }
        for (at, (kind, _)) in self.subscriptions.iter().enumerate() {
            load.subscribe(site, &format!("subscription-{at}"), *kind).await?;
        }
        Ok(load)
    }

    /// Starts the clients, dealt out over the sites.
    pub fn start(&self, load: &mut Workload, sites: &[Site]) {
        let mut sites = sites.iter().cycle();
        for (producing, site) in self.producers.iter().zip(&mut sites) {
            load.produce(site, producing.clone());
        }
        if self.gateway_clients.kafka_producer.is_some() {
            sites.by_ref().take(1).for_each(|site| self.produce_by_kafka(load, site));
        }
        self.consume(load, &mut sites);
        sites.take(1).for_each(|site| load.read(site));
    }

    /// Starts the Kafka producers, if there are any.
    pub fn produce_by_kafka(&self, load: &mut Workload, site: &Site) {
        if let Some(producing) = &self.gateway_clients.kafka_producer {
            (0..self.partitions).for_each(|index| load.produce_by_kafka(site, index, producing.clone()));
        }
    }

    /// Starts the consumers and the members of their group, each at the next site.
    pub fn consume<'a>(&self, load: &mut Workload, sites: &mut impl Iterator<Item = &'a Site>) {
        for (at, (_, consumers)) in self.subscriptions.iter().enumerate() {
            let name = format!("subscription-{at}");
            for ((index, consuming), site) in consumers.iter().enumerate().zip(&mut *sites) {
                if self.gateway_clients.pulsar_consumers.contains(&(at, index)) {
                    for partition in 0..self.partitions {
                        load.consume_by_pulsar(site, &name, partition, consuming.clone());
                    }
                } else {
                    load.consume(site, &name, consuming.clone());
                }
            }
        }
        for (consuming, site) in self.gateway_clients.members.iter().zip(sites) {
            load.join_group(site, "moving-group", consuming.clone());
        }
    }

    /// Starts a region's member of the group that runs in all, if there is one.
    pub fn join_resident_group(&self, load: &mut Workload, site: &Site) {
        if let Some(consuming) = &self.gateway_clients.resident_member {
            load.join_group(site, "resident-group", consuming.clone());
        }
    }
}

fn producer(world: &World, theme: Theme) -> Producing {
    let usual = Producing {
        pause: Duration::from_millis(world.pick(&[60, 200, 600])),
        burst_max: world.pick(&[2, 6]),
        keys: world.pick(&[0, 7]),
        send_timeout: Duration::from_secs(world.pick(&[2, 10, 60])),
        compression: world.pick(&[Compression::None, Compression::None, Compression::Lz4]),
        restart_one_in: world.pick(&[0, 50]),
        ..Producing::default()
    };
    match theme {
        Theme::Plain | Theme::Queue => usual,
        Theme::Subscriptions => Producing { keys: 11, delayed_one_in: world.pick(&[0, 10]), ..usual },
        Theme::Chunks => {
            Producing { chunked: Some(world.rng.below(60)), compression: Compression::None, ..usual }
        }
        Theme::Exclusive => Producing { restart_one_in: 20, ..usual },
        Theme::Deduplication => Producing { deduplicated: true, restart_one_in: 10, ..usual },
        Theme::Compaction => Producing { keys: 13, ..usual },
        Theme::Table => {
            Producing { keys: 6, keys_drift: true, tombstone_one_in: world.pick(&[3, 8]), ..usual }
        }
    }
}

fn subscription(world: &World, theme: Theme) -> (SubscriptionType, Vec<Consuming>) {
    let plain = theme == Theme::Plain;
    let kind = if plain {
        world.pick(&[SubscriptionType::Exclusive, SubscriptionType::Shared])
    } else {
        world.pick(KINDS)
    };
    let ordered = matches!(kind, SubscriptionType::Exclusive | SubscriptionType::Failover);
    let count = if kind == SubscriptionType::Exclusive { 1 } else { world.pick(&[2, 3]) };
    (kind, (0..count).map(|_| consumer(world, theme, ordered)).collect())
}

fn consumer(world: &World, theme: Theme, ordered: bool) -> Consuming {
    Consuming {
        life: Duration::from_secs(world.pick(&[1, 3, 10])),
        absence: Duration::from_millis(world.pick(&[50, 1000])),
        ignore_one_in: world.pick(&[0, 10]),
        nack_one_in: if theme == Theme::Plain { 0 } else { world.pick(&[0, 15]) },
        cumulative: ordered && theme != Theme::Subscriptions && world.one_in(3),
        prefetch: world.pick(&[3, 200]),
    }
}
