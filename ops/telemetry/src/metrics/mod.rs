//! One reading of a node's metrics, which Prometheus and OTLP both get under the same names.

mod otlp;
mod prometheus;

use geminga_runtime::{Latencies, Latency};

pub(crate) use self::otlp::export;

type Labels = Vec<(&'static str, String)>;

/// A node's metrics at one moment.
#[derive(Clone, Debug)]
pub struct Metrics {
    region: String,
    families: Vec<Family>,
}

/// The series of one name.
#[derive(Clone, Debug)]
pub struct Family {
    name: String,
    help: &'static str,
    kind: Kind,
    series: Vec<(Labels, f64)>,
}

#[derive(Clone, Debug)]
enum Kind {
    Counter,
    Gauge,
    Histogram(Box<Latencies>),
}

impl Metrics {
    /// None yet. Every series will have the label `region`, and every name will start with `geminga_`.
    pub fn new(region: &str) -> Self {
        Self { region: region.into(), families: Vec::new() }
    }

    /// Starts a count that only rises while the node runs.
    pub fn counter(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, Kind::Counter)
    }

    /// Starts a figure of the present.
    pub fn gauge(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, Kind::Gauge)
    }

    /// Adds a histogram, in seconds.
    pub fn histogram(&mut self, name: &str, help: &'static str, latencies: Latencies) {
        self.family(name, help, Kind::Histogram(Box::new(latencies)));
    }

    fn family(&mut self, name: &str, help: &'static str, kind: Kind) -> &mut Family {
        self.families.push_mut(Family { name: format!("geminga_{name}"), help, kind, series: Vec::new() })
    }
}

impl Family {
    /// Adds a series whose value is whole.
    pub fn add<const N: usize>(&mut self, labels: [(&'static str, &str); N], value: impl Into<u64>) {
        self.add_real(labels, value.into() as f64);
    }

    /// Adds any series.
    pub fn add_real<const N: usize>(&mut self, labels: [(&'static str, &str); N], value: f64) {
        self.series.push((labels.map(|(name, value)| (name, value.into())).into(), value));
    }
}

fn bounds_seconds() -> impl Iterator<Item = f64> {
    Latency::BOUNDS_US.into_iter().map(|bound| bound as f64 / 1e6)
}
