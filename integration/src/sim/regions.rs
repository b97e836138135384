//! The course of a run with several regions, whose consumers move from one to the next during the faults.
//!
//! They move when the old region's status says that its acks have crossed, so the run judges that too.

use std::time::Duration;

use geminga_client::Acks;
use geminga_client::admin::{GeoStatus, LinkState, Policies};

use super::faults::{cut_off, isolate};
use super::rollback::RegionSnapshot;
use super::storm::Storm;
use super::topics::{Plan, Theme};
use super::world::World;
use super::{Sabotage, Scenario, aftermath, layout};
use crate::check::{Event, History, Site, Workload};

const NAMES: [&str; 3] = ["us", "eu", "ap"];
const THEMES: [Theme; 6] = [
    Theme::Plain,
    Theme::Subscriptions,
    Theme::Subscriptions,
    Theme::Chunks,
    Theme::Deduplication,
    Theme::Compaction,
];
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a move looks at the status before the faults are healed to let it happen.
const LOOKS_MAX: usize = 10;

/// What befalls one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Spared,
    /// It loses its disks and its store, and starts again empty.
    Rebuilt,
    /// It is put back to a snapshot that was taken while it ran, and nobody is told.
    RolledBack,
    /// It is lost for good, and an operator says so.
    Retired,
}

struct Run<'a> {
    world: &'a mut World,
    storm: Storm,
    plan: Plan,
    load: Workload,
    /// Each region that is in service, with its client.
    sites: Vec<(usize, Site)>,
    /// The region that the consumers are in.
    home: usize,
}

/// Returns the topic's history, and how many faults struck.
pub fn play(world: &mut World, scenario: Scenario, sabotage: Option<Sabotage>) -> (Vec<History>, usize) {
    let (count, fate) =
        (world.pick(&[2, 3, 3]), world.pick(&[Fate::Spared, Fate::Rebuilt, Fate::RolledBack, Fate::Retired]));
    let Some(mut run) = Run::start(world, scenario, sabotage, count, fate) else { return Default::default() };
    let fated_leg = run.world.rng.below(2);
    for leg in 0..2 {
        let span = Duration::from_secs(run.world.pick(&[2, 6, 10]));
        let is_fated = leg == fated_leg && fate != Fate::Spared;
        run.storm.rage(run.world, span / 2);
        let region = run.world.pick(&run.sites).0;
        let snapshot =
            (is_fated && fate == Fate::RolledBack).then(|| RegionSnapshot::take(run.world, region));
        run.storm.rage(run.world, span / 2);
        if is_fated {
            run.lose_a_region(region, fate, snapshot);
        }
        run.move_consumers(is_fated);
    }
    run.finish()
}

impl<'a> Run<'a> {
    fn start(
        world: &'a mut World,
        scenario: Scenario,
        sabotage: Option<Sabotage>,
        count: usize,
        fate: Fate,
    ) -> Option<Self> {
        let faults = layout::instance(world, &NAMES[..count]);
        let faults = sabotage.map_or(faults, |sabotage| sabotage.apply(world));
        let storm = Storm::of_some(world, &faults);
        let has_gateways = scenario != Scenario::Regions;
        if has_gateways {
            world.open_gateways();
        }
        let sites: Vec<_> = (0..count).map(|region| (region, world.site(region))).collect();
        sites.iter().for_each(|(region, site)| aftermath::ready(world, *region, site));

        // A queue keeps no history to make up for a lost region with, so offsets would never match again.
        let themes = if has_gateways { Theme::GATEWAYS } else { &THEMES };
        let theme = if scenario == Scenario::Tables {
            Theme::Table
        } else if fate == Fate::Spared && world.one_in(2) {
            Theme::Queue
        } else {
            world.pick(themes)
        };
        let mut plan = Plan::choose(world, "orders", theme);
        if has_gateways {
            plan.use_gateways(world);
        }
        if sabotage == Some(Sabotage::NoOverruling) {
            plan.policies = Policies::default();
        }
        plan.policies.regions = NAMES[..count].iter().map(|name| name.parse().ok()).collect();
        if (count > 2 || fate != Fate::Retired) && world.one_in(2) {
            plan.producers[0].acks = Acks::Regions(2);
        }
        let (seed, home) = (world.rng.u64(), world.pick(&sites));
        let complain = |error| format!("with no fault, the topic was not set up: {error}");
        let load = world
            .complete(plan.create(&home.1, seed))
            .map_err(|it| world.complaints.push(complain(it)))
            .ok()?;
        let mut run = Self { world, storm, plan, load, sites, home: home.0 };
        run.demand_crossed();
        run.sites.clone().iter().for_each(|(region, site)| run.load_region(*region, site));
        run.start_consumers(&home.1);
        Some(run)
    }

    /// The first region's producer always has its sends confirmed, so that every run has some to check.
    fn load_region(&mut self, region: usize, site: &Site) {
        let producing =
            self.world.pick(if region == 0 { &self.plan.producers[..1] } else { &self.plan.producers });
        self.world.complete(async {
            self.load.produce(site, producing);
            self.plan.produce_by_kafka(&mut self.load, site);
            self.load.read(site);
        });
    }

    fn start_consumers(&mut self, home: &Site) {
        self.world.complete(async {
            self.plan.consume(&mut self.load, &mut std::iter::repeat(home));
            self.sites.iter().for_each(|(_, site)| self.plan.join_resident_group(&mut self.load, site));
        });
    }

    fn lose_a_region(&mut self, region: usize, fate: Fate, snapshot: Option<RegionSnapshot>) {
        let (_, site) = self.sites.extract_if(.., |(of, _)| *of == region).next().expect("it is in service");
        tracing::info!(target: "sim", "{} is lost, to be {fate:?}", NAMES[region]);
        self.storm.struck += 1;
        let power_on = self.world.wipe(region);
        self.world.complete(self.load.lose(&site));
        if fate != Fate::Retired {
            // Cut off, a region that was rolled back takes messages before anyone can tell it.
            let mut cut = None;
            if let Some(snapshot) = snapshot {
                snapshot.restore(self.world);
                cut = self.world.one_in(2).then(|| isolate(self.world, region));
            }
            power_on(self.world);
            let site = self.world.site(region);
            self.load_region(region, &site);
            self.sites.push((region, site));
            self.storm.rage(self.world, Duration::from_secs(4));
            if let Some(mend) = cut {
                self.storm.rage(self.world, Duration::from_secs(6));
                mend(self.world);
            }
        } else {
            self.storm.calm(self.world);
            let admin = self.sites[0].1.client().admin();
            self.world.demand("the region is retired", PATIENCE, |world| {
                world.complete(admin.retire_region(NAMES[region])).map_err(|error| error.to_string())
            });
        }
    }

    fn move_consumers(&mut self, after_a_loss: bool) {
        // Acks cross quickly, so without this few moves would have any to wait for.
        let mut cut = (!after_a_loss && self.world.one_in(2)).then(|| cut_off(self.world, self.home));
        self.storm.rage(self.world, Duration::from_secs(1));
        self.world.complete(self.load.stop_consumers());
        let home = self.sites.iter().find(|(region, _)| *region == self.home && !after_a_loss);
        let crossed_amid_faults = home.is_some_and(|(_, home)| {
            (0..LOOKS_MAX).any(|_| {
                let status = self.world.complete(home.client().admin().geo_status(None));
                let crossed = status.as_ref().is_ok_and(have_acks_crossed);
                if !crossed {
                    cut.take().into_iter().for_each(|mend| mend(self.world));
                    self.storm.rage(self.world, Duration::from_millis(300));
                }
                crossed
            })
        });
        if !crossed_amid_faults {
            self.storm.calm(self.world);
            self.demand_crossed();
        }
        self.load.record(Event::AcksCrossed);
        let others: Vec<_> = self.sites.iter().filter(|(region, _)| *region != self.home).cloned().collect();
        let (home, site) = self.world.pick(if others.is_empty() { &self.sites } else { &others });
        tracing::info!(target: "sim", "the consumers move to {}", NAMES[home]);
        self.home = home;
        self.start_consumers(&site);
        self.storm.rage(self.world, Duration::from_secs(1));
        cut.into_iter().for_each(|mend| mend(self.world));
    }

    /// Until a link is up, its region may not know that the other has started again empty.
    fn demand_crossed(&mut self) {
        let is_up = |status: &GeoStatus| status.links.iter().all(|link| link.state != LinkState::Down);
        demand_of_each(self.world, &self.sites, "the acks cross", |status| {
            is_up(status) && have_acks_crossed(status)
        });
    }

    fn finish(mut self) -> (Vec<History>, usize) {
        self.storm.rage(self.world, Duration::from_secs(2));
        self.storm.calm(self.world);
        self.sites.sort_by_key(|(region, _)| *region != self.home);
        let sites: Vec<_> = self.sites.iter().map(|(_, site)| site.clone()).collect();
        let history = self.world.complete(self.load.finish(&sites));
        // Nothing is removed before it has shipped, so a gap is a false one.
        let is_clear = |status: &GeoStatus| status.is_level() && status.gaps.is_empty();
        demand_of_each(self.world, &self.sites, "the status shows no lag and no gap", is_clear);
        (vec![history], self.storm.struck)
    }
}

fn have_acks_crossed(status: &GeoStatus) -> bool {
    status.unknown.is_empty() && status.links.iter().all(|link| link.lag.ack_lag_ms == 0)
}

fn demand_of_each(
    world: &mut World,
    sites: &[(usize, Site)],
    what: &str,
    wanted: impl Fn(&GeoStatus) -> bool,
) {
    for (_, site) in sites {
        world.demand(what, PATIENCE, |world| {
            let status =
                world.complete(site.client().admin().geo_status(None)).map_err(|it| it.to_string())?;
            if wanted(&status) { Ok(()) } else { Err(format!("{status:?}")) }
        });
    }
}
