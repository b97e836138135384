//! The course of a run: start, load, faults, healing, and then the demands.

use std::fmt;
use std::time::Duration;

use futures::future::join_all;

use super::faults::Fault;
use super::storm::Storm;
use super::topics::{Plan, Theme};
use super::world::World;
use super::{Sabotage, aftermath, bank, clocks, homes, layout, mistakes, regions, restores};
use crate::check::{History, Site, Workload};

/// What is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// A region of one node.
    Single,
    /// A region of two or three brokers and four storage nodes.
    Cluster,
    /// Either, with two topics that use the rest of the message model, and are deleted during faults.
    Features,
    /// Two or three regions, of which one may be lost, and consumers that move between them.
    Regions,
    /// One to three regions, whose topic is deleted and restored, and whose global store is restored or cloned.
    Mistakes,
    /// One node or a cluster, whose store or storage directory comes back older, empty or twice.
    Stores,
    /// One node or a cluster, with Kafka's producers and groups and Pulsar's consumers beside the native clients.
    Gateways,
    /// The regions of `regions`, with the clients of `gateways`.
    Failovers,
    /// The regions of `regions`, which all overwrite and delete the keys of one compacted topic.
    Tables,
    /// One node or a cluster, with transfers in every protocol's transactions, and exactly-once processors of them.
    Bank,
    /// Two or three regions and a namespace whose home is lost, cut off, rebuilt and moved, with the clients of `gateways`.
    Homes,
    /// The regions of `homes`, with the clients of `bank`.
    Branches,
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Scenario {
    /// Returns each topic's history, and how many faults struck.
    pub(super) fn play(self, world: &mut World, sabotage: Option<Sabotage>) -> (Vec<History>, usize) {
        if matches!(self, Self::Regions | Self::Failovers | Self::Tables) {
            return regions::play(world, self, sabotage);
        }
        if matches!(self, Self::Homes | Self::Branches) {
            return homes::play(world, self, sabotage);
        }
        if self == Self::Mistakes {
            return mistakes::play(world, sabotage);
        }
        if self == Self::Bank {
            return bank::play(world, sabotage);
        }
        let alone = match self {
            Self::Features | Self::Gateways => world.one_in(2),
            Self::Stores => sabotage.is_none() && world.one_in(4),
            _ => self == Self::Single,
        };
        let region =
            world.add_region(if alone { layout::alone(world, "us") } else { layout::cluster(world, "us") });
        if self == Self::Gateways {
            world.open_gateways();
        }
        let mut storm = match sabotage.map(|sabotage| sabotage.apply(world)) {
            Some(faults) => Storm::of(world, faults),
            None if self == Self::Stores => Storm::of_some(world, restores::FAULTS),
            None if alone => Storm::of_some(world, Fault::ALONE),
            None => Storm::of_some(world, &[Fault::ALONE, Fault::CLUSTERED].concat()),
        };
        let sites = [world.site(region), world.site(region), world.site(region)];
        aftermath::ready(world, region, &sites[0]);

        let themes = match self {
            Self::Features => vec![world.pick(Theme::FEATURES), world.pick(Theme::FEATURES)],
            Self::Stores => vec![Theme::Plain, world.pick(Theme::FEATURES)],
            Self::Gateways => vec![if world.one_in(8) { Theme::Queue } else { world.pick(Theme::GATEWAYS) }],
            _ => vec![if world.one_in(4) { Theme::Queue } else { Theme::Plain }],
        };
        let mut plans: Vec<_> = (themes.into_iter().zip(["orders", "prices"]))
            .map(|(theme, name)| Plan::choose(world, name, theme))
            .collect();
        if self == Self::Gateways {
            plans[0].use_gateways(world);
        }
        let loads: Vec<_> = plans.iter().filter_map(|plan| open(world, plan, &sites)).collect();

        world.run_for(Duration::from_millis(world.rng.below(1000)));
        match self {
            Self::Stores => restores::inflict(world, &mut storm, &sites[0], sabotage),
            _ => storm.rage(world, Duration::from_secs(world.pick(&[8, 15, 25]))),
        }
        storm.calm(world);
        let histories = world.complete(join_all(loads.into_iter().map(|load| load.finish(&sites[..1]))));
        aftermath::fully_replicated(world, &sites[0]);
        if matches!(self, Self::Single | Self::Cluster) {
            clocks::ages_out(world, &sites[0], &plans[0].name);
        }

        if matches!(self, Self::Features | Self::Stores) {
            for plan in &plans {
                aftermath::delete(world, &sites[0], &plan.name);
            }
            storm.rage(world, Duration::from_secs(1));
            storm.calm(world);
            aftermath::nothing_left(world);
        }
        (histories, storm.struck)
    }
}

fn open(world: &mut World, plan: &Plan, sites: &[Site]) -> Option<Workload> {
    let seed = world.rng.u64();
    let opened = world.complete(async {
        let mut load = plan.create(&sites[0], seed).await?;
        plan.start(&mut load, sites);
        Ok::<_, geminga_client::Error>(load)
    });
    opened
        .map_err(|error| {
            world.complaints.push(format!("with no fault, {} was not set up: {error}", plan.name))
        })
        .ok()
}
