//! Pulsar's `/admin/v2` routes: its JSON and status codes outside, the catalog and the typed admin client inside.
//!
//! The catalog answers what any broker knows. The client takes the rest to each partition's owner.

mod access;
mod compaction;
mod fields;
mod namespaces;
mod policies;
mod reply;
mod request;
mod schemas;
mod stats;
mod subscriptions;
mod target;
mod tenants;
mod topics;

use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use geminga_catalog::Catalog;
use geminga_client::admin::Admin;
use geminga_security::{Guard, Principal};
use tokio::sync::Semaphore;

use crate::compaction::Compactions;
use crate::reply::{Answer, Refusal};
use crate::request::Request;
pub use crate::request::read_body;

/// With the bound on a body, this bounds the routes' memory. Further requests wait with their bodies unread.
const REQUESTS_AT_ONCE: usize = 32;

/// What the routes are served from.
pub struct Backend {
    /// The region's catalog.
    pub catalog: Catalog,
    /// What checks each request.
    pub guard: Guard,
    /// A client of this region that may do everything.
    pub admin: Admin,
    /// The node's listeners by name, with the addresses that others are told.
    pub addresses: Vec<(&'static str, String)>,
}

/// The routes. They can be mounted before there is a broker, and answer 503 until one is attached.
#[derive(Clone, Default)]
pub struct AdminApi(Arc<OnceLock<Api>>);

struct Api {
    catalog: Catalog,
    guard: Guard,
    admin: Admin,
    addresses: Vec<(&'static str, String)>,
    compactions: Compactions,
    turns: Semaphore,
}

impl AdminApi {
    /// Starts answering. Only the first call counts.
    pub fn attach(&self, Backend { catalog, guard, admin, addresses }: Backend) {
        let (compactions, turns) = (Compactions::default(), Semaphore::new(REQUESTS_AT_ONCE));
        self.0.get_or_init(|| Api { catalog, guard, admin, addresses, compactions, turns });
    }

    /// Everything under `/admin/`. A request must have a [`Principal`] as an extension.
    pub fn routes(&self) -> Router {
        let this = self.clone();
        let serve = move |Extension(principal), request: axum::extract::Request| async move {
            this.answer(principal, request).await.into_response()
        };
        Router::new().route("/admin/{*path}", any(serve))
    }

    async fn answer(&self, principal: Principal, request: axum::extract::Request) -> Answer {
        let api = self.0.get().ok_or_else(|| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "this node runs no broker, or not yet: ask one that does",
            )
        })?;
        let (head, body) = request.into_parts();
        let request = Request::new(principal, head)?;
        let segments = request.path.clone();
        let path: Vec<_> = segments.iter().map(String::as_str).collect();
        let ["admin", "v2", path @ ..] = &path[..] else { return Err(request.lacking()) };
        // First, so that a caller with no right cannot hold a turn by sending its body slowly.
        let (action, resource) = access::need(&request, path)?;
        api.guard.check(&request.principal, action, resource).await?;
        let _turn = api.turns.acquire().await;
        let request = &request.with_body(body).await?;
        match *path {
            ["clusters", ref rest @ ..] => api.clusters(request, rest),
            ["tenants", ref rest @ ..] => api.tenants(request, rest).await,
            ["namespaces", ref rest @ ..] => api.namespaces(request, rest).await,
            ["schemas", ref rest @ ..] => api.schemas(request, rest).await,
            [domain @ ("persistent" | "non-persistent"), ref rest @ ..] => {
                api.topics(request, domain, rest).await
            }
            _ => Err(request.lacking()),
        }
    }
}

/// An error as the routes give it: a status, and `{"reason": ...}`.
pub fn refuse(error: geminga_protocol::Error) -> Response {
    Refusal::from(error).into_response()
}

/// Every page of one of the catalog's lists.
pub async fn all_pages<T: Clone, F>(page: impl Fn(Option<T>) -> F) -> geminga_protocol::Result<Vec<T>>
where
    F: Future<Output = geminga_protocol::Result<Vec<T>>>,
{
    let mut all = Vec::new();
    loop {
        let next = page(all.last().cloned()).await?;
        if next.is_empty() {
            return Ok(all);
        }
        all.extend(next);
    }
}
