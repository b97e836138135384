//! The HTTP routes: `/health` while the process runs, `/ready` while the node serves, `/metrics`, and the two APIs.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::routing::get;
use geminga_admin::AdminApi;
use geminga_broker::Broker;
use geminga_registry::RegistryApi;
use geminga_runtime::Problems;
use tokio::sync::watch;

use crate::monitor::Monitor;
use crate::node::Phase;
use crate::web::monitors_only;

/// Those that need no credentials.
pub fn open(phase: watch::Receiver<Phase>, problems: Problems) -> Router {
    let ready = move || {
        // Anyone may ask, so a problem is named by its kind alone.
        let (status, word) = match (&*phase.borrow(), problems.not_ready()) {
            (_, Some(problem)) => (StatusCode::SERVICE_UNAVAILABLE, problem.kind.name),
            (Phase::Starting, None) => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
            (Phase::Serving, None) => (StatusCode::OK, "ready"),
            (Phase::Refused(_) | Phase::Stopping, None) => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        };
        std::future::ready((status, format!("{word}\n")))
    };
    Router::new().route("/health", get(async || "ok\n")).route("/ready", get(ready))
}

/// The others. Each checks the rights of the request's principal.
pub fn guarded(
    broker: Arc<OnceLock<Broker>>,
    monitor: Monitor,
    admin: &AdminApi,
    registry: &RegistryApi,
) -> Router {
    let lookup = geminga_gateway_pulsar::http::routes(broker);
    let metrics = move || monitor.scrape();
    let routes = Router::new().route("/metrics", get(metrics).route_layer(from_fn(monitors_only)));
    routes.merge(lookup).merge(admin.routes()).merge(registry.routes())
}
