//! What exporting either signal needs: who it is from, and a record of failures that does not flood the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use geminga_runtime::trace::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use tokio::time::Instant;

use crate::collector::{Collector, Failure};
use crate::settings::Destination;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(600);

/// Who exports are from.
#[derive(Clone)]
pub(crate) struct Source {
    pub resource: Option<Resource>,
    pub scope: Option<InstrumentationScope>,
    pub started_ns: u64,
}

impl Source {
    pub fn new(identity: &[(&str, &str)], configured: &BTreeMap<String, String>) -> Self {
        let mut all = BTreeMap::from([("service.name", "geminga"), ("service.version", VERSION)]);
        all.extend(identity.iter().copied());
        all.extend(configured.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let attributes = all.into_iter().map(|(key, value)| text(key, value)).collect();
        let scope =
            InstrumentationScope { name: "geminga".into(), version: VERSION.into(), ..Default::default() };
        Self {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope: Some(scope),
            started_ns: now_ns(),
        }
    }
}

#[allow(clippy::disallowed_methods)] // No simulation exports, and its clock has only milliseconds.
pub(crate) fn now_ns() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub(crate) fn text(key: &str, value: impl Into<String>) -> KeyValue {
    attribute(key, Value::Text(value.into()))
}

pub(crate) fn attribute(key: &str, value: Value) -> KeyValue {
    let value = match value {
        Value::Number(number) => any_value::Value::IntValue(number as i64),
        Value::Text(text) => any_value::Value::StringValue(text),
    };
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

/// How one signal's exports go.
#[derive(Default)]
pub(crate) struct Health {
    failures: AtomicU64,
    failing: AtomicBool,
}

impl Health {
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }
}

pub(crate) struct Exporter {
    collector: Collector,
    health: Arc<Health>,
    complained: Option<Instant>,
}

impl Exporter {
    pub fn new(destination: Destination, health: Arc<Health>) -> Self {
        Self { collector: Collector::new(destination), health, complained: None }
    }

    pub async fn send(&mut self, request: Bytes) -> Result<(), Failure> {
        let outcome = self.collector.send(request).await;
        self.health.failing.store(outcome.is_err(), Relaxed);
        if let Err(Failure { why, .. }) = &outcome {
            self.health.failures.fetch_add(1, Relaxed);
            if self.complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
                self.complained = Some(Instant::now());
                let to = &self.collector.destination.url;
                tracing::warn!("cannot export to {to}: {why}: check the collector and the OTEL_* variables");
            }
        }
        outcome
    }
}
