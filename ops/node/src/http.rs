//! The HTTP routes: `/health` while the process runs, `/ready` while the node serves, `/metrics`, and the admin API.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::routing::get;
use geminga_admin::AdminApi;
use geminga_broker::Broker;
use tokio::sync::watch;

use crate::monitor::Monitor;
use crate::node::Phase;
use crate::web::monitors_only;

/// Those that need no credentials.
pub fn open(phase: watch::Receiver<Phase>) -> Router {
    let ready = move || {
        std::future::ready(match *phase.borrow() {
            Phase::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
            Phase::Serving => (StatusCode::OK, "ready\n"),
            Phase::Refused(_) | Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        })
    };
    Router::new().route("/health", get(async || "ok\n")).route("/ready", get(ready))
}

/// The others. Each checks the rights of the request's principal.
pub fn guarded(broker: Arc<OnceLock<Broker>>, monitor: Monitor, admin: &AdminApi) -> Router {
    let lookup = geminga_gateway_pulsar::http::routes(broker);
    let metrics = move || monitor.scrape();
    let routes = Router::new().route("/metrics", get(metrics).route_layer(from_fn(monitors_only)));
    routes.merge(lookup).merge(admin.routes())
}
