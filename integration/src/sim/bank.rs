//! Transfers in transactions, on one node or a cluster, written and read by every protocol, and processed exactly once.

use std::time::Duration;

use geminga_client::admin::Policies;
use geminga_client::{Result, SubscriptionType};

use super::faults::Fault;
use super::storm::Storm;
use super::world::World;
use super::{Sabotage, aftermath, clocks, layout};
use crate::check::{Auditor, Bank, Clerking, History, KafkaTelling, Loose, Scheme, Site, Telling};

const TOPIC: &str = "accounts";
const AUDITORS: [Auditor; 4] =
    [Auditor::KafkaReader, Auditor::NativeReader, Auditor::NativeConsumer, Auditor::PulsarConsumer];

/// All that is chosen about the load.
#[derive(Debug)]
pub struct Plan {
    partitions: u32,
    policies: Policies,
    kafka_tellers: Vec<(Telling, KafkaTelling)>,
    native_tellers: Vec<Telling>,
    pulsar_teller: Telling,
    clerking: Clerking,
    /// How many of the partitions also get messages that are in no transaction.
    depositors: u32,
    seed: u64,
}

pub fn play(world: &mut World, sabotage: Option<Sabotage>) -> (Vec<History>, usize) {
    let alone = world.one_in(2);
    let region =
        world.add_region(if alone { layout::alone(world, "us") } else { layout::cluster(world, "us") });
    world.open_gateways();
    let mut storm = match sabotage.map(|sabotage| sabotage.apply(world)) {
        Some(faults) => Storm::of(world, faults),
        None if alone => Storm::of_some(world, Fault::ALONE),
        None => Storm::of_some(world, &[Fault::ALONE, Fault::CLUSTERED].concat()),
    };
    let sites = [world.site(region), world.site(region), world.site(region)];
    aftermath::ready(world, region, &sites[0]);

    let plan = Plan::choose(world, sabotage);
    let bank = match world.complete(plan.open(&sites)) {
        Ok(bank) => bank,
        Err(error) => {
            world.complaints.push(format!("with no fault, {TOPIC} was not set up: {error}"));
            return (Vec::new(), 0);
        }
    };
    world.run_for(Duration::from_millis(world.rng.below(1000)));
    storm.rage(world, Duration::from_secs(world.pick(&[8, 15, 25])));
    storm.calm(world);
    let history = world.complete(bank.finish(&sites[0]));
    aftermath::fully_replicated(world, &sites[0]);
    (vec![history], storm.struck)
}

impl Plan {
    pub fn choose(world: &World, sabotage: Option<Sabotage>) -> Self {
        let mut policies = Policies::default();
        clocks::add_timed_policies(world, &mut policies);
        let schemes = [Scheme::Classic, Scheme::Renewing].into_iter().cycle().take(world.pick(&[2, 3, 4]));
        Self {
            partitions: world.pick(&[2, 3, 4]),
            policies,
            kafka_tellers: schemes.map(|scheme| (telling(world), kafka_telling(world, scheme))).collect(),
            native_tellers: (0..world.pick(&[1, 2])).map(|_| telling(world)).collect(),
            pulsar_teller: telling(world),
            clerking: clerking(world, sabotage),
            depositors: world.pick(&[0, 1, 2]),
            seed: world.rng.u64(),
        }
    }

    /// Creates the topic, and starts the clients, dealt out over the sites.
    pub async fn open(self, sites: &[Site]) -> Result<Bank> {
        tracing::info!(target: "sim", "{self:?}");
        sites[0].client().admin().create_topic(TOPIC, Some(self.partitions), self.policies).await?;
        let mut bank = Bank::new(TOPIC, self.partitions, self.seed);
        bank.add_clerks(&sites[1..], self.clerking).await?;
        let mut sites = sites.iter().cycle();
        for (auditor, site) in AUDITORS.into_iter().zip(&mut sites) {
            bank.add_auditor(site, auditor).await?;
        }
        for ((telling, kafka), site) in self.kafka_tellers.into_iter().zip(&mut sites) {
            bank.add_kafka_teller(site, telling, kafka);
        }
        for (telling, site) in self.native_tellers.into_iter().zip(&mut sites) {
            bank.add_native_teller(site, telling);
        }
        bank.add_pulsar_teller(sites.next().expect("they go round"), self.pulsar_teller);
        for (partition, site) in (0..self.depositors).zip(sites) {
            bank.add_depositor(site, partition, Duration::from_millis(400));
        }
        Ok(bank)
    }
}

fn telling(world: &World) -> Telling {
    // Shorter and longer than most faults.
    let timeout = Duration::from_secs(world.pick(&[2, 4, 20]));
    Telling {
        timeout,
        pause: Duration::from_millis(world.pick(&[10, 100, 400])),
        abort_one_in: world.pick(&[3, 8]),
        stall_one_in: if timeout.as_secs() < 10 { world.pick(&[0, 20]) } else { 0 },
    }
}

fn kafka_telling(world: &World, scheme: Scheme) -> KafkaTelling {
    KafkaTelling { scheme, replace_one_in: world.pick(&[0, 6, 20]), delay_end_one_in: world.pick(&[0, 5]) }
}

fn clerking(world: &World, sabotage: Option<Sabotage>) -> Clerking {
    Clerking {
        kind: world.pick(&[
            SubscriptionType::Shared,
            SubscriptionType::Failover,
            SubscriptionType::KeyShared,
        ]),
        telling: telling(world),
        contend_one_in: world.pick(&[0, 4, 10]),
        loose: match sabotage {
            Some(Sabotage::LooseAcks) => Some(Loose::Acks),
            Some(Sabotage::LooseReceipts) => Some(Loose::Receipts),
            _ => None,
        },
    }
}
