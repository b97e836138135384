//! The metrics of namespaces that have a home.

use geminga_protocol::admin::{HomeStatus, SetAside};
use geminga_telemetry::Metrics;

pub(super) fn report(homes: &[HomeStatus], metrics: &mut Metrics) {
    let in_regions = || homes.iter().flat_map(|home| home.regions.iter().map(move |region| (home, region)));
    let family = metrics.gauge("home_is_home", "Whether the region is the namespace's home");
    for (home, region) in in_regions() {
        family.add([("namespace", home.namespace.as_str()), ("of", region.as_str())], home.home == *region);
    }
    let family = metrics.gauge("home_in_sync", "Whether the region has all that the namespace has confirmed");
    for (home, region) in in_regions() {
        family.add(
            [("namespace", home.namespace.as_str()), ("of", region.as_str())],
            home.in_sync.contains(region),
        );
    }
    let family = metrics.gauge("home_term", "The namespace's term, which rises when its home changes");
    for home in homes {
        family.add([("namespace", home.namespace.as_str())], home.term);
    }
    let family = metrics.gauge(
        "home_unprotected",
        "Whether losing the home would lose messages, or no standby could take over",
    );
    for home in homes {
        family.add([("namespace", home.namespace.as_str())], home.unprotected.is_some());
    }
    let family =
        metrics.gauge("home_last_failover_timestamp_seconds", "When the namespace's home last changed");
    for (home, last) in homes.iter().filter_map(|home| Some((home, home.last_failover.as_ref()?))) {
        family.add_real([("namespace", home.namespace.as_str())], last.at.0 as f64 / 1e3);
    }
}

pub(super) fn report_set_aside(set_aside: &[SetAside], metrics: &mut Metrics) {
    let messages: u64 = set_aside.iter().flat_map(|aside| &aside.partitions).map(|part| part.messages).sum();
    metrics
        .gauge("home_set_aside_messages", "Messages in the region's trash that a new home had not")
        .add([], messages);
}
