//! Wall clocks that are wrong. Clients keep the true time, and so the checker judges by it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_metadata::Metadata;

use super::faults::{Cure, Fault, all};
use super::process::DAWN;
use super::world::World;
use crate::check::Site;

const CLOCK_KEY: &str = "clock";
const HOUR_MS: i64 = 3_600_000;
const YEAR_MS: i64 = 365 * 24 * HOUR_MS;
/// The last is a machine with no clock of its own, which boots in 1970.
const ERRORS_MS: [i64; 6] = [HOUR_MS, YEAR_MS, YEAR_MS, -HOUR_MS, -YEAR_MS, -(DAWN.0 as i64)];
/// Longer than any run and shorter than any error, so that a message is lost only if a wrong clock is believed.
const AGE_MAX_MS: u64 = 45 * 60_000;

/// Gives a topic the policies that go by time, with limits that a right clock never reaches.
pub fn add_timed_policies(world: &World, policies: &mut Policies) {
    policies.retention_ms.get_or_insert(Limit::Max(AGE_MAX_MS));
    if world.one_in(2) {
        policies.ttl_ms = Some(Limit::Max(AGE_MAX_MS));
    }
    if world.one_in(2) {
        policies.publish_messages_per_s = Some(Limit::Max(5_000));
        policies.dispatch_messages_per_s = Some(Limit::Max(5_000));
    }
}

/// Sets a machine's wall clock wrong, unless its region has yet to store a time: a node that has never run, and
/// has nobody to ask, can only believe its clock.
pub fn jump(world: &mut World, victim: usize) -> Cure {
    let metadata = metadata_of(world, victim);
    match world.complete(metadata.list_keys(CLOCK_KEY, None, 1)) {
        Ok(page) if !page.items.is_empty() => set_wrong(world, victim),
        _ => all(Vec::new()),
    }
}

/// Only one clock in the world is wrong at a time. Sometimes it stays so for good.
fn set_wrong(world: &mut World, victim: usize) -> Cure {
    let wall_error_ms = world.machines[victim].wall_error_ms.clone();
    if is_any_wrong(world) {
        return all(Vec::new());
    }
    let error_ms = world.pick(&ERRORS_MS);
    let for_good = world.one_in(6);
    tracing::info!(target: "sim", for_good, "the wall clock is wrong by {error_ms} ms");
    wall_error_ms.store(error_ms, Ordering::Relaxed);
    Box::new(move |_| {
        if !for_good {
            wall_error_ms.store(0, Ordering::Relaxed);
        }
    })
}

fn is_any_wrong(world: &World) -> bool {
    world.machines.iter().any(|machine| machine.wall_error_ms.load(Ordering::Relaxed) != 0)
}

/// Restarts a machine at once, with its wall clock wrong.
pub fn boot_wrong(world: &mut World, victim: usize) -> Cure {
    let start_again = Fault::Kill.strike(world, victim);
    let cure = jump(world, victim);
    start_again(world);
    cure
}

/// As [`boot_wrong`], and the region has forgotten the time that it last stored.
pub fn boot_wrong_unchecked(world: &mut World, victim: usize) -> Cure {
    let start_again = Fault::Kill.strike(world, victim);
    let metadata = metadata_of(world, victim);
    let forgotten = world.complete(metadata.txn().delete(CLOCK_KEY).commit());
    world.complaints.extend(forgotten.err().map(|error| format!("the sabotage failed: {error}")));
    start_again(world);
    set_wrong(world, victim)
}

fn metadata_of(world: &World, victim: usize) -> Metadata {
    let store = &world.regions[world.machines[victim].region].store;
    store.through(&store.memory)
}

/// Whatever the clocks did, a short retention time and TTL must then take all of a topic's messages.
pub fn ages_out(world: &mut World, site: &Site, topic: &str) {
    let admin = site.client().admin();
    let mut policies = Policies::default();
    policies.retention_ms = Some(Limit::Max(1000));
    policies.ttl_ms = Some(Limit::Max(1000));
    // What a clock stamped when it was ahead waits for as long as another that is still wrong keeps the node in doubt.
    let patience = Duration::from_secs(if is_any_wrong(world) { 60 + 600 } else { 60 });
    world.demand("old messages are erased", patience, |world| {
        let report = world.complete(async {
            admin.update_topic(topic, None, policies.clone()).await?;
            admin.describe_topic(topic).await
        });
        let partitions = report.map_err(|error| error.to_string())?.partitions;
        match partitions.iter().find(|partition| partition.start_offset < partition.end_offset) {
            Some(partition) => Err(format!("{partition:?}")),
            None => Ok(()),
        }
    });
}
