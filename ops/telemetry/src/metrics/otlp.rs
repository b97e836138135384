//! Pushes the metrics over OTLP. They are cumulative, so an export that fails is not repeated.

use std::time::Duration;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{self as otlp, number_data_point};
use prost::Message;
use tokio::sync::watch;

use super::{Family, Kind, Labels, Metrics, bounds_seconds};
use crate::exporter::{Exporter, Source, now_ns, text};

const CUMULATIVE: i32 = otlp::AggregationTemporality::Cumulative as i32;

pub(crate) async fn export<F: Future<Output = Option<Metrics>>>(
    gather: impl Fn() -> F,
    every: Duration,
    mut exporter: Exporter,
    source: Source,
    mut closing: watch::Receiver<bool>,
) {
    let mut is_last = false;
    while !is_last {
        is_last = tokio::time::timeout(every, closing.changed()).await.is_ok();
        let Some(metrics) = gather().await else { return };
        drop(exporter.send(request(metrics, &source)).await);
    }
}

fn request(Metrics { region, families }: Metrics, source: &Source) -> Bytes {
    let (start_time_unix_nano, time_unix_nano) = (source.started_ns, now_ns());
    let attributes = |labels: Labels| {
        let labels = labels.into_iter().map(|(name, value)| text(name, value));
        [text("region", &region)].into_iter().chain(labels).collect()
    };
    let point = |(labels, value): (Labels, f64)| otlp::NumberDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano,
        time_unix_nano,
        value: Some(number_data_point::Value::AsDouble(value)),
        ..Default::default()
    };
    let metric = |Family { name, help, kind, series }| {
        let data_points: Vec<_> = series.into_iter().map(point).collect();
        let data = match kind {
            Kind::Counter | Kind::Gauge if data_points.is_empty() => return None,
            Kind::Counter => {
                Data::Sum(otlp::Sum { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true })
            }
            Kind::Gauge => Data::Gauge(otlp::Gauge { data_points }),
            Kind::Histogram(latencies) => {
                let point = otlp::HistogramDataPoint {
                    attributes: attributes(Vec::new()),
                    start_time_unix_nano,
                    time_unix_nano,
                    count: latencies.counts.iter().sum(),
                    sum: Some(latencies.sum.as_secs_f64()),
                    bucket_counts: latencies.counts.into(),
                    explicit_bounds: bounds_seconds().collect(),
                    ..Default::default()
                };
                Data::Histogram(otlp::Histogram {
                    data_points: vec![point],
                    aggregation_temporality: CUMULATIVE,
                })
            }
        };
        // Its unit is in its name. Stating one would have a collector rename it for Prometheus.
        Some(otlp::Metric { name, description: help.into(), data: Some(data), ..Default::default() })
    };
    let metrics = families.into_iter().filter_map(metric).collect();
    let scope_metrics =
        vec![otlp::ScopeMetrics { scope: source.scope.clone(), metrics, ..Default::default() }];
    let all =
        otlp::ResourceMetrics { resource: source.resource.clone(), scope_metrics, ..Default::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![all] }.encode_to_vec().into()
}
