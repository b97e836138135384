//! Confluent's Schema Registry API: its routes, JSON, error codes and rules, over each namespace's registry in the catalog.

mod backend;
mod compatibility;
mod deletion;
mod listing;
mod proposal;
mod registration;
mod reply;
mod request;
mod settings;

use std::sync::{Arc, OnceLock};

use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use geminga_catalog::Catalog;
use geminga_protocol::Error;
use geminga_security::{Action, Guard, Principal};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::backend::Backend;
use crate::reply::{Answer, Refusal, ok};
use crate::request::Request;

/// The first parts of the paths that are served. All but the last are for `public/default`.
const ROOTS: [&str; 8] =
    ["subjects", "schemas", "compatibility", "config", "mode", "contexts", "associations", "registry"];

/// Of each of reads, checks and changes. With the bounds on a body and on an answer, this bounds the routes' memory.
const REQUESTS_AT_ONCE: usize = 16;

/// The routes. They can be mounted before there is a broker, and answer 503 until one is attached.
#[derive(Clone, Default)]
pub struct RegistryApi(Arc<OnceLock<Api>>);

struct Api {
    backend: Backend,
    guard: Guard,
    /// Deserializers wait for these, so they share no turns with what has a body or may take long.
    reads: Semaphore,
    checks: Semaphore,
    changes: Semaphore,
}

impl RegistryApi {
    /// Starts answering. Only the first call counts.
    pub fn attach(&self, catalog: Catalog, guard: Guard) {
        let [reads, checks, changes] = [REQUESTS_AT_ONCE; 3].map(Semaphore::new);
        self.0.get_or_init(|| Api { backend: Backend::new(catalog), guard, reads, checks, changes });
    }

    /// A request must have a [`Principal`] as an extension.
    pub fn routes(&self) -> Router {
        let this = self.clone();
        let serve = any(move |Extension(principal), request: axum::extract::Request| async move {
            this.answer(principal, request).await.into_response()
        });
        let paths = ROOTS.iter().flat_map(|root| ["", "/", "/{*path}"].map(|rest| format!("/{root}{rest}")));
        paths.fold(Router::new(), |routes, path| routes.route(&path, serve.clone()))
    }

    async fn answer(&self, principal: Principal, request: axum::extract::Request) -> Answer {
        let no_broker = || Error::unavailable("this node runs no broker, or not yet: ask one that does");
        let api = self.0.get().ok_or_else(no_broker)?;
        let (head, body) = request.into_parts();
        let request = Request::new(&head)?;
        // First, so that a caller with no right cannot hold a turn by sending its body slowly.
        let action = action_of(&request);
        api.guard.check(&principal, action, &request.namespace).await?;
        let turns = match (request.method(), action) {
            ("GET", _) => &api.reads,
            (_, Action::Describe) => &api.checks,
            _ => &api.changes,
        };
        let _turn = turns.acquire().await;
        let request = request.with_body(body).await?;
        // Stored values are read by their ids, so a producer may not choose one.
        if action == Action::Produce && request.json::<proposal::Given>()?.id().is_some() {
            api.guard.check(&principal, Action::Admin, &request.namespace).await?;
        }
        route(&api.backend, &request).await
    }
}

/// Whether a path is one of the registry's.
pub fn serves(path: &str) -> bool {
    path.split('/').nth(1).is_some_and(|root| ROOTS.contains(&root))
}

/// An error as the routes give it: a status, and `{"error_code": ..., "message": ...}`.
pub fn refuse(error: Error) -> Response {
    Refusal::from(error).into_response()
}

fn action_of(request: &Request) -> Action {
    match (request.method(), &request.path()[..]) {
        ("GET", _) | ("POST", ["subjects", _] | ["compatibility", ..]) => Action::Describe,
        ("POST", ["subjects", _, "versions"]) => Action::Produce,
        _ => Action::Admin,
    }
}

async fn route(backend: &Backend, request: &Request) -> Answer {
    match (request.method(), &request.path()[..]) {
        ("GET", []) => backend.registry(request).await.and_then(|_| ok(json!({}))),
        ("GET", ["contexts"]) => ok(["."]),
        ("GET", ["subjects"]) => listing::subjects(backend, request).await,
        ("GET", ["subjects", name, "versions"]) => listing::versions(backend, request, name).await,
        ("GET", ["subjects", name, "versions", number, rest @ ..]) => {
            listing::version(backend, request, (name, number), rest).await
        }
        ("GET", ["schemas"]) => listing::schemas(backend, request).await,
        ("GET", ["schemas", "types"]) => ok(["JSON", "PROTOBUF", "AVRO"]),
        ("GET", ["schemas", "ids", id, rest @ ..]) => listing::by_id(backend, request, id, rest).await,
        ("GET", ["schemas", "guids", guid]) => listing::by_guid(backend, request, guid).await,
        ("POST", ["subjects", name]) => registration::look_up(backend, request, name).await,
        ("POST", ["subjects", name, "versions"]) => registration::register(backend, request, name).await,
        ("POST", ["compatibility", "subjects", name, "versions", number @ ..]) if number.len() < 2 => {
            compatibility::test(backend, request, name, number.first().copied()).await
        }
        ("DELETE", ["subjects", name]) => deletion::subject(backend, request, name).await,
        ("DELETE", ["subjects", name, "versions", number]) => {
            deletion::version(backend, request, name, number).await
        }
        (_, ["config", name @ ..]) if name.len() < 2 => {
            settings::config(backend, request, name.first().copied()).await
        }
        (_, ["mode", name @ ..]) if name.len() < 2 => {
            settings::mode(backend, request, name.first().copied()).await
        }
        _ => Err(request.lacking()),
    }
}
