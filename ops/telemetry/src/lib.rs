//! Traces and metrics, over OTLP and for Prometheus.
//!
//! One process may run several nodes, so nothing here is global: each has a [`Telemetry`] of its own. It is built
//! on OTLP's generated types and not on the OpenTelemetry SDK, which ignores a bad setting in silence and reads
//! gauges only through callbacks that cannot wait.

mod collector;
mod exporter;
mod metrics;
mod settings;
mod trace;

use std::sync::Arc;
use std::time::Duration;

use geminga_runtime::trace::Tracer;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::exporter::{Exporter, Health, Source};
pub use self::metrics::{Family, Metrics};
pub use self::settings::{BadSetting, Settings};
use self::trace::Queue;

/// How long closing waits for the collector to take what is left.
const FLUSH_WAIT: Duration = Duration::from_secs(2);
/// The same, if it did not take the last export.
const FLUSH_WAIT_FAILING: Duration = Duration::from_millis(200);

/// The exporters of one node or command. Dropping it ends them where they stand.
pub struct Telemetry {
    settings: Settings,
    source: Source,
    spans: Option<Arc<Queue>>,
    traces: Arc<Health>,
    metrics: Arc<Health>,
    closing: watch::Sender<bool>,
    tasks: Mutex<JoinSet<()>>,
}

impl Telemetry {
    /// Starts exporting spans, if the settings ask for that. `identity` are the resource's default attributes.
    pub fn start(settings: Settings, identity: &[(&str, &str)]) -> Self {
        let (source, closing) = (Source::new(identity, &settings.attributes), watch::Sender::new(false));
        let (traces, mut tasks) = (Arc::<Health>::default(), JoinSet::new());
        let spans = settings.traces.clone().map(|(destination, batching)| {
            let (queue, exporter) =
                (Arc::new(Queue::new(batching)), Exporter::new(destination, traces.clone()));
            tasks.spawn(trace::export(queue.clone(), exporter, source.clone(), closing.subscribe()));
            queue
        });
        Self { settings, source, spans, traces, metrics: Arc::default(), closing, tasks: tasks.into() }
    }

    /// What starts its spans.
    pub fn tracer(&self) -> Tracer {
        self.spans.clone().map(|queue| Tracer::new(queue)).unwrap_or_default()
    }

    /// Starts exporting what `gather` gives, if the settings ask for that.
    pub fn export_metrics<F>(&self, gather: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Option<Metrics>> + Send + 'static,
    {
        if let Some((destination, every)) = self.settings.metrics.clone() {
            let exporter = Exporter::new(destination, self.metrics.clone());
            let (source, closing) = (self.source.clone(), self.closing.subscribe());
            self.tasks.lock().spawn(metrics::export(gather, every, exporter, source, closing));
        }
    }

    /// Adds how exporting itself goes.
    pub fn report(&self, metrics: &mut Metrics) {
        let failures = metrics.counter("otlp_failures_total", "Exports that the collector did not take");
        failures.add([("signal", "traces")], self.traces.failures());
        failures.add([("signal", "metrics")], self.metrics.failures());
        let dropped = self.spans.as_ref().map_or(0, |queue| queue.dropped());
        metrics.counter("otlp_dropped_spans_total", "Spans that were recorded and lost").add([], dropped);
    }

    /// Exports what is left, for 2 s at most.
    pub async fn close(&self) {
        self.closing.send_replace(true);
        let is_failing = self.traces.is_failing() || self.metrics.is_failing();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        let wait = if is_failing { FLUSH_WAIT_FAILING } else { FLUSH_WAIT };
        if tokio::time::timeout(wait, tasks.join_all()).await.is_err() && !is_failing {
            tracing::warn!("the OTLP collector did not take the last export within {wait:?}");
        }
    }
}
