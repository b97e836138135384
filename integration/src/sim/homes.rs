//! The course of a run with a namespace that has a home.
//!
//! Every region has the same log, so all clients count as one site, which is never lost. Thus whatever any of them was told,
//! in any region, binds all regions for the rest of the run.

use std::time::Duration;

use futures::executor::block_on;
use geminga_catalog::{Config, Home};
use geminga_client::admin::{HomeSettings, Limit, Policies};
use geminga_client::{Client, Result};
use geminga_metadata::Metadata;

use super::faults::{self, Cure, Fault};
use super::rollback::RegionSnapshot;
use super::storm::Storm;
use super::topics::{Plan, Theme};
use super::world::World;
use super::{Sabotage, Scenario, aftermath, bank, layout};
use crate::check::{Bank, History, Site, Workload};

const NAMES: [&str; 3] = ["us", "eu", "ap"];
const NAMESPACE: &str = "public/default";
const TOPIC: &str = "orders";
const SITE: &str = "the instance";
const PATIENCE: Duration = Duration::from_secs(60);
const NATIVE_THEMES: [Theme; 4] = [Theme::Chunks, Theme::Queue, Theme::Compaction, Theme::Exclusive];

/// What happens to the instance, beside the storm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ordeal {
    /// The home's processes are killed, so it refuses connections.
    Death,
    /// It stays alive and its clients reach it, but it reaches no other region nor the global store.
    Isolation,
    /// Its clients' packets are dropped too.
    Disappearance,
    /// An operator moves the home.
    Switch,
    /// A region loses its disks and its store, and starts again empty.
    Rebuild,
    /// A region is put back to a snapshot, and nobody is told.
    Rollback,
}

enum Load {
    Messages(Workload),
    Transfers(Bank),
}

struct Run<'a> {
    world: &'a mut World,
    storm: Storm,
    load: Load,
    /// For each region, a client that has only its addresses.
    locals: Vec<Site>,
    sabotage: Option<Sabotage>,
}

/// Returns the topic's history, and how many faults struck.
pub fn play(world: &mut World, scenario: Scenario, sabotage: Option<Sabotage>) -> (Vec<History>, usize) {
    use Ordeal::*;
    let mut run = match Run::start(world, scenario, sabotage) {
        Ok(run) => run,
        Err(error) => {
            world.complaints.push(format!("with no fault, the namespace was not set up: {error}"));
            return Default::default();
        }
    };
    for _ in 0..run.world.pick(&[2, 3]) {
        run.rage(&[1, 3, 6]);
        let ordeals = [Death, Death, Isolation, Isolation, Disappearance, Switch, Switch, Rebuild, Rollback];
        let ordeal = if sabotage.is_some() { Isolation } else { run.world.pick(&ordeals) };
        tracing::info!(target: "sim", "{ordeal:?}, with {:?}", record(run.world));
        run.storm.struck += 1;
        match ordeal {
            Death | Isolation | Disappearance => run.lose_the_home(ordeal),
            Switch => run.switch(),
            Rebuild => run.rebuild(),
            Rollback => run.roll_back(),
        }
    }
    run.finish()
}

impl<'a> Run<'a> {
    fn start(world: &'a mut World, scenario: Scenario, sabotage: Option<Sabotage>) -> Result<Self> {
        let count = world.pick(&[2, 3, 3]);
        let faults = layout::instance(world, &NAMES[..count]);
        let faults = sabotage.map_or(faults, |sabotage| sabotage.apply(world));
        let storm = Storm::of_some(world, &faults);
        world.open_gateways();
        let locals = Vec::from_iter((0..count).map(|region| world.site_of(SITE, &[region])));
        for (region, site) in locals.iter().enumerate() {
            aftermath::ready(world, region, site);
        }
        let from = |first: usize| Vec::from_iter((0..count).map(|at| (first + at) % count));
        let everywhere = Vec::from_iter((0..3).map(|first| world.site_of(SITE, &from(first))));
        give_a_home(world, locals[0].client(), count)?;

        let load = match scenario {
            Scenario::Branches => {
                let plan = bank::Plan::choose(world, sabotage);
                Load::Transfers(world.complete(plan.open(&everywhere))?)
            }
            _ => Load::Messages(start_messages(world, &everywhere, &locals)?),
        };
        Ok(Self { world, storm, load, locals, sabotage })
    }

    fn rage(&mut self, seconds: &[u64]) {
        self.storm.rage(self.world, Duration::from_secs(self.world.pick(seconds)));
    }

    /// Ends the storm, and waits until the loss of any one region can be borne.
    fn await_protection(&mut self) {
        self.storm.calm(self.world);
        self.world.demand("as many regions are in sync as should be", PATIENCE, |world| {
            let home = record(world);
            let is_settled = home.in_sync.len() == usize::from(home.sync_regions) && home.moving_to.is_none();
            if is_settled { Ok(()) } else { Err(format!("{home:?}")) }
        });
    }

    fn demand_progress(&mut self) {
        match &self.load {
            Load::Messages(load) => self.world.complete(load.progress()),
            Load::Transfers(bank) => self.world.complete(bank.progress()),
        };
    }

    /// Waits until the storm has no more effects on the record, which can lag behind the faults.
    fn settle(&mut self) {
        self.await_protection();
        self.demand_progress();
        self.await_protection();
    }

    /// Amid the storm, only safety is demanded. Otherwise the clients have to go on while the home is away.
    fn lose_the_home(&mut self, how: Ordeal) {
        let is_amid_storm = self.sabotage.is_none() && self.world.one_in(2);
        if !is_amid_storm {
            self.settle();
        }
        let before = record(self.world);
        let region = index_of(&before);
        let cure = match how {
            Ordeal::Death => Fault::RegionDown.strike(self.world, machine_of(self.world, region)),
            _ => isolate(self.world, region, how == Ordeal::Disappearance),
        };
        if is_amid_storm {
            self.rage(&[3, 8, 14]);
        } else {
            self.world.demand("a standby takes over", PATIENCE, |world| {
                let home = record(world);
                if home.term > before.term { Ok(()) } else { Err(format!("{home:?}")) }
            });
            if self.sabotage == Some(Sabotage::NoTermCheck) {
                let_go_on_alone(self.world, before);
                self.rage(&[10]);
            } else if usize::from(before.min_sync_regions) < self.locals.len() && self.can_clients_leave(how)
            {
                self.demand_progress();
            }
        }
        cure(self.world);
    }

    /// The Pulsar client here sends no pings, and so stays with a broker that has gone silent.
    fn can_clients_leave(&self, how: Ordeal) -> bool {
        how != Ordeal::Disappearance || matches!(self.load, Load::Messages(_))
    }

    /// Amid the storm it may fail, or happen later.
    fn switch(&mut self) {
        let is_amid_storm = self.world.one_in(2);
        if !is_amid_storm {
            self.settle();
        }
        let to = self.world.pick(&NAMES[..self.locals.len()]);
        let admin = self.world.pick(&self.locals).client().admin();
        let switch = async move { admin.switch_home(NAMESPACE, to, false).await };
        if is_amid_storm {
            self.world.spawn(async { drop(switch.await) });
            self.rage(&[1, 4]);
        } else if let Err(error) = self.world.complete(switch) {
            self.world.complaints.push(format!("with no fault, the switch to {to} failed: {error}"));
        }
    }

    /// A home that is alone in sync has the only copy of something, so it keeps its disks.
    fn rebuild(&mut self) {
        let region = self.any_region();
        let revive = Fault::RegionDown.strike(self.world, machine_of(self.world, region));
        // What it had asked of the global store is done by now.
        self.world.run_for(Duration::from_millis(200));
        let home = record(self.world);
        let is_spare = home.in_sync.keys().any(|other| other.as_str() != NAMES[region]);
        let power_on = is_spare.then(|| self.world.wipe(region));
        self.rage(&[0, 2, 8]);
        faults::all(power_on.into_iter().chain([revive]).collect())(self.world);
        self.rage(&[1, 4]);
        // The record may say that it is in sync until then, and the next ordeal goes by the record.
        self.settle();
    }

    /// Only another region can tell that it has gone back in time, so none is lost until one has had the time to.
    fn roll_back(&mut self) {
        let region = self.any_region();
        let snapshot = RegionSnapshot::take(self.world, region);
        self.rage(&[1, 4, 10]);
        self.settle();
        let power_on = self.world.wipe(region);
        snapshot.restore(self.world);
        self.world.run_for(Duration::from_secs(self.world.pick(&[0, 8])));
        power_on(self.world);
        self.world.run_for(Duration::from_secs(5));
        self.settle();
    }

    /// The home, more often than not.
    fn any_region(&mut self) -> usize {
        let other = self.world.rng.below(self.locals.len() as u64) as usize;
        self.world.pick(&[index_of(&record(self.world)), other])
    }

    fn finish(mut self) -> (Vec<History>, usize) {
        self.rage(&[2]);
        self.await_protection();
        self.locals.rotate_left(index_of(&record(self.world)));
        if matches!(self.load, Load::Messages(_)) {
            self.world.demand("no group is split, since all run in the home", PATIENCE, |world| {
                let topic = world.complete(self.locals[0].client().admin().describe_topic(TOPIC));
                let partitions = topic.map_err(|it| it.to_string())?.partitions;
                let split = partitions.into_iter().flat_map(|it| it.subscriptions).find(|it| it.split);
                split.map_or(Ok(()), |group| Err(format!("{group:?}")))
            });
        }
        let history = match self.load {
            Load::Messages(load) => self.world.complete(load.finish(&self.locals)),
            Load::Transfers(bank) => self.world.complete(bank.finish(&self.locals[0])),
        };
        (vec![history], self.storm.struck)
    }
}

fn give_a_home(world: &mut World, client: &Client, count: usize) -> Result<()> {
    let mut policies = Policies::default();
    policies.regions = NAMES[..count].iter().map(|name| name.parse().ok()).collect();
    let settings = HomeSettings {
        home: world.pick(&NAMES[..count]).parse().ok(),
        sync_regions: Some(world.pick(&[2, 2, count as u8])),
        min_sync_regions: Some(world.pick(&[1, 1, 1, 2])),
        failover_after_ms: Some(Limit::Max(world.pick(&[1_000, 2_000, 5_000]))),
    };
    tracing::info!(target: "sim", "{settings:?}");
    world.complete(async {
        client.admin().update_namespace(NAMESPACE, policies).await?;
        client.admin().set_home(NAMESPACE, settings).await.map(drop)
    })
}

fn start_messages(world: &mut World, everywhere: &[Site], locals: &[Site]) -> Result<Workload> {
    let has_gateways = !world.one_in(4);
    let theme = match has_gateways {
        true if world.one_in(5) => Theme::Table,
        true => world.pick(Theme::GATEWAYS),
        false => world.pick(&NATIVE_THEMES),
    };
    let mut plan = Plan::choose(world, TOPIC, theme);
    if has_gateways {
        plan.use_gateways(world);
    }
    let seed = world.rng.u64();
    world.complete(async {
        let mut load = plan.create(&everywhere[0], seed).await?;
        plan.start(&mut load, everywhere);
        for site in locals {
            load.read(site);
        }
        Ok(load)
    })
}

/// The namespace's record, as the global store has it.
fn record(world: &World) -> Home {
    let store = world.global.as_ref().expect("an instance has one");
    let _inside = store.process.handle().enter();
    let read = block_on(
        Config::global(&Metadata::new(store.memory.clone())).home(&NAMESPACE.parse().expect("it is valid")),
    );
    read.expect("no fault touches it").expect("the namespace was given a home").value
}

fn index_of(home: &Home) -> usize {
    NAMES.iter().position(|name| *name == home.region.as_str()).expect("it is one of the regions")
}

fn machine_of(world: &World, region: usize) -> usize {
    world.machines.iter().position(|machine| machine.region == region).expect("a region has a machine")
}

fn isolate(world: &mut World, region: usize, from_clients: bool) -> Cure {
    let hosts = world.machines.iter().filter(|machine| machine.region == region).map(|machine| machine.host);
    let clients = world.client_hosts.iter().filter(|_| from_clients);
    let ways =
        hosts.flat_map(|host| clients.clone().flat_map(move |client| [(host, *client), (*client, host)]));
    let cures = [faults::cut(world, ways.collect()), faults::isolate(world, region)];
    let from_global_store = Fault::GlobalCut.strike(world, machine_of(world, region));
    faults::all(cures.into_iter().chain([from_global_store]).collect())
}

/// Gives a deposed home the answer that the check of the term denies it: that it has dropped its silent standbys.
fn let_go_on_alone(world: &mut World, mut home: Home) {
    let (region, here) = (index_of(&home), home.region.clone());
    home.in_sync.retain(|region, _| *region == here);
    home.min_sync_regions = 1;
    home.version += 1;
    let config = Config::local(&Metadata::new(world.regions[region].store.memory.clone()));
    let namespace = NAMESPACE.parse().expect("it is valid");
    world.complete(config.keep_home(&namespace, &home)).expect("no fault touches it");
}
