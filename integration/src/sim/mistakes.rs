//! The course of a run in which the operator is the worst fault: see [`super::operator`].

use std::time::Duration;

use super::operator::Operator;
use super::topics::{Plan, Theme};
use super::world::World;
use super::{Sabotage, aftermath, layout};
use crate::check::History;

const NAMES: [&str; 3] = ["us", "eu", "ap"];
const THEMES: [Theme; 5] =
    [Theme::Plain, Theme::Subscriptions, Theme::Chunks, Theme::Deduplication, Theme::Compaction];
const TOPIC: &str = "orders";
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns the topic's history, and how many faults struck.
pub fn play(world: &mut World, sabotage: Option<Sabotage>) -> (Vec<History>, usize) {
    let count = world.pick(&[1, 2, 2, 3]);
    if count > 1 {
        world.start_global_store();
    }
    let clustered = world.rng.below(3 * count as u64) as usize;
    for (at, name) in NAMES[..count].iter().enumerate() {
        world.add_region(if at == clustered {
            layout::cluster(world, name)
        } else {
            layout::alone(world, name)
        });
    }
    if let Some(sabotage) = sabotage {
        sabotage.apply(world);
    }
    let sites: Vec<_> = (0..count).map(|region| world.site(region)).collect();
    for (region, site) in sites.iter().enumerate() {
        aftermath::ready(world, region, site);
    }

    let mut plan = Plan::choose(world, TOPIC, world.pick(&THEMES));
    let mut operator = Operator::new(sabotage);
    if count > 1 {
        operator.keep_misleading_backup(world, &sites, TOPIC);
        plan.policies.regions = NAMES[..count].iter().map(|name| name.parse().ok()).collect();
        // It goes by its namespace, where the backup says that nothing is retained.
        plan.policies.retention_ms = None;
    }
    let seed = world.rng.u64();
    let mut load = match world.complete(plan.create(&sites[0], seed)) {
        Ok(load) => load,
        Err(error) => {
            world.complaints.push(format!("with no fault, the topic was not set up: {error}"));
            return Default::default();
        }
    };
    // Until a region has the subscriptions, it keeps nothing for them.
    for site in &sites {
        world.demand("every region has the subscriptions", PATIENCE, |world| {
            let report = world.complete(site.client().admin().describe_topic(TOPIC));
            let found = report.map_err(|error| error.to_string())?.subscriptions.len();
            if found == plan.subscriptions.len() { Ok(()) } else { Err(format!("one has {found}")) }
        });
    }
    for (site, producing) in sites.iter().zip(plan.producers.iter().cycle()) {
        world.complete(async {
            load.produce(site, producing.clone());
            load.read(site);
        });
    }
    world.complete(async { plan.consume(&mut load, &mut std::iter::repeat(&sites[0])) });

    let faults = operator.blunder(world, &sites, TOPIC);
    let history = world.complete(load.finish(&sites));
    if count > 1 {
        operator.demand_nothing_undone(world, &sites);
    }
    (vec![history], faults)
}
