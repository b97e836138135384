//! The nodes of a region, with limits small enough that a short run rolls over, reclaims and repairs.

use std::time::Duration;

use geminga_node::{Endpoint, NodeConfig, Role};
use geminga_runtime::Budget;

use super::faults::Fault;
use super::world::World;

/// One node that does everything, and keeps one copy.
pub fn alone(world: &World, region: &str) -> Vec<NodeConfig> {
    vec![NodeConfig { bind: format!("{region}-node"), ..base(world, region).alone() }]
}

/// Two or three brokers and four storage nodes, for three copies of which two commit.
pub fn cluster(world: &World, region: &str) -> Vec<NodeConfig> {
    let (base, brokers, both) = (base(world, region), world.pick(&[2, 3]), world.pick(&[0, 0, 1, 2]));
    let roles = [
        (Role::Broker, "broker", brokers - both),
        (Role::Both, "both", both),
        (Role::Storage, "storage", 4 - both),
    ];
    let mut nodes = Vec::new();
    for (role, name, count) in roles {
        nodes.extend((0..count).map(|at| NodeConfig {
            role,
            bind: format!("{region}-{name}{at}"),
            ..base.clone()
        }));
    }
    nodes
}

/// Adds the regions of an instance with its global store, of which one may be a cluster. It returns all the faults that suit.
pub fn instance(world: &mut World, names: &[&str]) -> Vec<Fault> {
    world.start_global_store();
    let (clustered, mut faults) = (world.rng.below(2 * names.len() as u64) as usize, Fault::ALONE.to_vec());
    for (at, name) in names.iter().enumerate() {
        world.add_region(if at == clustered { cluster(world, name) } else { alone(world, name) });
    }
    faults.extend(Fault::CLUSTERED.iter().filter(|_| clustered < names.len()));
    faults.extend([Fault::BETWEEN_REGIONS; 3].concat());
    faults
}

fn base(world: &World, region: &str) -> NodeConfig {
    let mut config = NodeConfig::clustered(region.parse().expect("the name is valid"));
    config.ports = config
        .ports
        .only(|endpoint| matches!(endpoint, Endpoint::Native | Endpoint::Storage | Endpoint::Peer));
    config.memory_bytes = Budget::BYTES_MIN;
    config.idle_timeout = Duration::from_secs(world.pick(&[2, 60]));
    config.shutdown_time_max = Duration::from_secs(8);
    config.defaults.auto_create = false;
    config.defaults.ledger_bytes = world.pick(&[4 << 10, 32 << 10, 1 << 20]);
    config.defaults.ledger_age_ms = world.pick(&[3_000, 3_600_000]);
    config.defaults.chunk_expiry_ms = 30_000;
    config.storage.segment_bytes_max = world.pick(&[64 << 10, 256 << 10, 1 << 20]);
    config.storage.scrub_interval = Duration::from_secs(20);
    config.ledgers.repair_delay = Duration::from_secs(world.pick(&[2, 30]));
    config
}
