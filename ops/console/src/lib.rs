//! The web console: static pages, and the reports that they ask for and draw. It changes nothing.
//!
//! Reports are gathered with the node's own rights, so [`Console::report`] is where the caller's are checked.

mod actors;
mod assets;
mod messages;
mod regions;
mod topics;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use geminga_admin::all_pages;
use geminga_broker::Broker;
use geminga_client::Client;
use geminga_geo::Geo;
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicName};
use geminga_runtime::ActorTree;
use geminga_security::{Action, Guard, Principal, Resource};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use crate::assets::pages;

const REPORTS: &str = "/console/api/";
/// This bounds the memory that browsing takes, and the load that open pages put on the region.
const REPORTS_AT_ONCE: usize = 4;
/// Less than a page waits.
const REPORT_TIME_MAX: Duration = Duration::from_secs(15);

/// What a broker's reports are made from.
pub struct Backend {
    /// The node's broker.
    pub broker: Broker,
    /// Its replication, in a region that is part of an instance.
    pub geo: Option<Geo>,
    /// A client of the region.
    pub client: Client,
}

/// The reports. They can be mounted before there is a broker, and until then only the actors are reported.
pub struct Console {
    tree: ActorTree,
    guard: Guard,
    backend: OnceLock<Backend>,
    turns: Semaphore,
}

impl Console {
    /// That of the node with this tree.
    pub fn new(tree: ActorTree, guard: Guard) -> Arc<Self> {
        Arc::new(Self { tree, guard, backend: OnceLock::new(), turns: Semaphore::new(REPORTS_AT_ONCE) })
    }

    /// Starts reporting on the region. Only the first call counts.
    pub fn attach(&self, backend: Backend) {
        self.backend.get_or_init(|| backend);
    }

    /// Everything under `/console/api/`. A request must carry its [`Principal`].
    pub fn routes(self: Arc<Self>) -> Router {
        let serve = |Extension(who), uri: Uri| async move { (assets::HEADERS, self.answer(who, uri).await) };
        Router::new().route(&format!("{REPORTS}{{report}}"), get(serve))
    }

    async fn answer(&self, who: Principal, uri: Uri) -> Response {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            self.report(&who, uri.path().trim_start_matches(REPORTS), &Query(query)).await
        };
        let late =
            |_| Err(Error::unavailable(format!("the region gave no answer within {REPORT_TIME_MAX:?}")));
        match timeout(REPORT_TIME_MAX, in_turn).await.unwrap_or_else(late) {
            Ok(report) => ([(CONTENT_TYPE, "application/json")], report.to_string()).into_response(),
            Err(error) => geminga_admin::refuse(error),
        }
    }

    async fn report(&self, who: &Principal, name: &str, query: &Query) -> Result<Value> {
        let monitor = || self.may(who, Action::Monitor, Resource::Region);
        match name {
            "actors" => {
                self.guard.check(who, Action::Monitor, Resource::Region).await?;
                Ok(json!(actors::outline(&self.tree)))
            }
            "regions" => monitor().await?.regions().await,
            "nodes" => {
                let mut status = json!(monitor().await?.broker.cluster_status().await?);
                // A ledger's id is too large for one of JavaScript's numbers.
                for short in status["under_replicated"].as_array_mut().into_iter().flatten() {
                    short["ledger"] = short["ledger"].to_string().into();
                }
                Ok(status)
            }
            "namespaces" => {
                self.may(who, Action::Describe, Resource::Region).await?;
                let mut namespaces = Vec::new();
                for tenant in &all_pages(|after| self.guard.tenants(who, after)).await? {
                    namespaces.extend(all_pages(|after| self.guard.namespaces(who, tenant, after)).await?);
                }
                Ok(json!(namespaces))
            }
            "topics" => {
                let namespace: NamespaceName = query.required("namespace")?;
                let backend = self.may(who, Action::Describe, (&namespace).into()).await?;
                backend.topics(&namespace, query.optional("after")?).await
            }
            "topic" => {
                let topic: TopicName = query.required("name")?;
                self.may(who, Action::Describe, (&topic).into()).await?.topic(&topic).await
            }
            "messages" => {
                let topic: TopicName = query.required("topic")?;
                let backend = self.may(who, Action::Consume, (&topic).into()).await?;
                backend.messages(&topic, query.required("partition")?, query.optional("from")?).await
            }
            _ => Err(Error::new(ErrorCode::NOT_FOUND, format!("the console has no report {name:?}"))),
        }
    }

    async fn may(&self, who: &Principal, action: Action, resource: Resource) -> Result<&Backend> {
        let absent = || Error::unavailable("this node runs no broker, or not yet: open a broker's console");
        let backend = self.backend.get().ok_or_else(absent)?;
        self.guard.check(who, action, resource).await.map(|()| backend)
    }
}

struct Query(BTreeMap<String, String>);

impl Query {
    fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: &String| text.parse().map_err(|error| Error::invalid(format!("wrong {name}: {error}")));
        self.0.get(name).map(parse).transpose()
    }

    fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("the address lacks a {name}")))
    }
}
