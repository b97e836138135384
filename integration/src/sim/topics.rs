//! The topics of a run, each with the clients that a seed chose for it.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_client::{AccessMode, Acks, Compression, Result, SubscriptionType};

use super::world::World;
use crate::check::{Consuming, Event, Producing, Site, Workload};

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
}

impl Theme {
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
    theme: Theme,
    partitions: u32,
}

impl Plan {
    pub fn choose(world: &World, name: &str, theme: Theme) -> Self {
        let mut plan = Self {
            name: name.into(),
            policies: Policies::default(),
            producers: (0..2).map(|_| producer(world, theme)).collect(),
            subscriptions: (0..world.pick(&[1, 2])).map(|_| subscription(world, theme)).collect(),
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
            Theme::Plain if world.one_in(8) => {
                plan.producers[1].acks = world.pick(&[Acks::None, Acks::Leader])
            }
            _ => {}
        }
        super::clocks::add_timed_policies(world, &mut plan.policies);
        plan
    }

    /// Creates the topic and its subscriptions.
    pub async fn create(&self, site: &Site, seed: u64) -> Result<Workload> {
        tracing::info!(target: "sim", "{self:?}");
        site.client().admin().create_topic(&self.name, Some(self.partitions), self.policies.clone()).await?;
        let mut load = Workload::new(&self.name, seed);
        match self.theme {
            Theme::Queue => load.record(Event::Queue),
            Theme::Compaction => load.compact_at_the_end(),
            _ => {}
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
        self.consume(load, &mut sites);
        sites.take(1).for_each(|site| load.read(site));
    }

    /// Starts the consumers, each at the next site.
    pub fn consume<'a>(&self, load: &mut Workload, sites: &mut impl Iterator<Item = &'a Site>) {
        for (at, (_, consumers)) in self.subscriptions.iter().enumerate() {
            for (consuming, site) in consumers.iter().zip(&mut *sites) {
                load.consume(site, &format!("subscription-{at}"), consuming.clone());
            }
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
    let consumer = |_| Consuming {
        life: Duration::from_secs(world.pick(&[1, 3, 10])),
        absence: Duration::from_millis(world.pick(&[50, 1000])),
        ignore_one_in: world.pick(&[0, 10]),
        nack_one_in: if plain { 0 } else { world.pick(&[0, 15]) },
        cumulative: ordered && theme != Theme::Subscriptions && world.one_in(3),
        prefetch: world.pick(&[3, 200]),
    };
    let count = if kind == SubscriptionType::Exclusive { 1 } else { world.pick(&[2, 3]) };
    (kind, (0..count).map(consumer).collect())
}
