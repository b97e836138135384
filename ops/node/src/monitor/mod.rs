//! A node's metrics and spans. The files beside this one each read the metrics of one part.

mod broker;
mod homes;
mod process;
mod region;
mod slow;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use geminga_broker::Broker;
use geminga_protocol::Region;
use geminga_runtime::{ActorTree, Budget, Clock, Problems};
use geminga_storage::LocalNode;
use geminga_telemetry::{Metrics, Telemetry};
use tokio::time::Instant;

use self::region::Surveys;
use crate::{NodeConfig, Resources};

/// How long a reading waits for the metadata store and for other nodes.
const WAIT: Duration = Duration::from_secs(2);
/// The most series of one name that are told apart by topic or subscription.
const SERIES_MAX: usize = geminga_broker::Traffic::TOPICS_MAX;
/// In place of the topic and subscription, for the sum of those beyond that. No topic can have this name.
const OTHER: &str = "(other)";

/// A metric's name, its help, and how it is read.
type Figure<T, V> = (&'static str, &'static str, fn(&T) -> V);

/// Clones are the same one.
#[derive(Clone)]
pub struct Monitor(Arc<Parts>);

struct Parts {
    region: Region,
    clock: Clock,
    telemetry: Telemetry,
    tree: ActorTree,
    budget: Budget,
    problems: Problems,
    surveys: Surveys,
    roles: OnceLock<(Option<LocalNode>, Option<Broker>)>,
    closing: AtomicBool,
}

impl Monitor {
    /// Starts the exporters, and gives `resources` their tracer. The first of its addresses names the node.
    pub fn start(
        config: &NodeConfig,
        resources: &mut Resources,
        addresses: &[(&str, String)],
        budget: &Budget,
        tree: &ActorTree,
    ) -> Self {
        let address = addresses.first().map_or("", |(_, address)| address);
        let identity = [("geminga.region", config.region.as_str()), ("service.instance.id", address)];
        let telemetry = Telemetry::start(config.telemetry.clone(), &identity);
        resources.env.tracer = telemetry.tracer();
        let parts = Arc::new(Parts {
            region: config.region.clone(),
            clock: resources.env.clock.clone(),
            telemetry,
            tree: tree.clone(),
            budget: budget.clone(),
            problems: resources.env.problems.clone(),
            surveys: Surveys::new(resources),
            roles: OnceLock::new(),
            closing: false.into(),
        });
        let weak = Arc::downgrade(&parts);
        parts.telemetry.export_metrics(move || {
            let parts = weak.upgrade();
            async { Some(parts?.read().await) }
        });
        Self(parts)
    }

    /// Adds the node's roles, once they have started.
    pub fn attach(&self, storage: Option<LocalNode>, broker: Option<Broker>) {
        self.0.roles.get_or_init(|| (storage, broker));
    }

    /// The answer to `GET /metrics`.
    pub async fn scrape(self) -> Response {
        ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], self.0.read().await.to_string()).into_response()
    }

    /// Exports what is left.
    pub async fn close(&self) {
        self.0.closing.store(true, Ordering::Relaxed);
        self.0.telemetry.close().await;
    }
}

impl Parts {
    async fn read(&self) -> Metrics {
        let (storage, broker) = self.roles.get().cloned().unwrap_or_default();
        let (mut metrics, until) = (Metrics::new(self.region.as_str()), Instant::now() + WAIT);
        if !self.closing.load(Ordering::Relaxed) {
            let backlogs = futures::future::OptionFuture::from(broker.as_ref().map(Broker::backlogs));
            let ((), backlogs) =
                futures::join!(self.surveys.report(broker.as_ref(), until, &mut metrics), backlogs);
            if let Some(backlogs) = backlogs {
                broker::backlogs(&backlogs, self.clock.now(), &mut metrics);
            }
        }
        if let Some(broker) = &broker {
            broker::traffic(broker, &mut metrics);
            broker::transactions(broker.oldest_transaction().await, self.clock.now(), &mut metrics);
        }
        if let Some(storage) = &storage {
            process::storage(storage, &mut metrics).await;
        }
        crate::problems::measure(&self.problems, &mut metrics);
        process::actors(&self.tree, &mut metrics);
        process::memory(&self.budget, broker.as_ref().map_or(0, Broker::group_bytes), &mut metrics);
        self.telemetry.report(&mut metrics);
        metrics
    }
}

/// Keeps the [`SERIES_MAX`] largest rows, and takes the others out.
fn take_overflow<T, K: Ord>(rows: &mut Vec<T>, size: impl Fn(&T) -> K) -> Vec<T> {
    if rows.len() <= SERIES_MAX {
        return Vec::new();
    }
    // Stable, so that equal rows keep their series from one reading to the next.
    rows.sort_by_key(|row| std::cmp::Reverse(size(row)));
    rows.split_off(SERIES_MAX)
}
