//! A node's problems: telling the region of them, watching the stores for more, and counting them in the metrics.

use geminga_broker::Broker;
use geminga_runtime::{Problems, Severity};
use geminga_telemetry::Metrics;

use crate::listen::Listeners;
use crate::{Endpoint, NodeConfig, Resources};

/// Runs for as long as it is polled.
pub fn tend(
    config: &NodeConfig,
    resources: &Resources,
    listeners: &Listeners,
) -> impl Future<Output = ()> + Send + use<> {
    let storage_address = listeners.get(Endpoint::Storage).map(|port| &*port.advertised);
    let name = listeners.broker_name().or(storage_address).unwrap_or_default().to_owned();
    // Only brokers use the global store.
    let global = resources.global.clone().filter(|_| config.role.has_broker());
    Broker::tend_problems(name, resources.env.problems.clone(), resources.metadata.clone(), global)
}

/// Adds how many problems the node has of each kind.
pub fn measure(problems: &Problems, metrics: &mut Metrics) {
    let family = metrics.gauge("problems", "The node's present problems, which `cluster health` explains");
    // So that a node with no problem shows as 0, and not as a missing figure.
    family.add([("kind", "none"), ("severity", "warning")], 0_u64);
    for (kind, count) in problems.counts() {
        let severity = if kind.severity == Severity::Warning { "warning" } else { "critical" };
        family.add([("kind", kind.name), ("severity", severity)], count as u64);
    }
}
