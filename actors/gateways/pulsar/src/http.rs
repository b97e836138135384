//! Lookup over HTTP, for clients that are given an `http://` URL. The rest of what they ask is the admin API's.

use std::sync::{Arc, OnceLock};

use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use geminga_broker::Broker;
use geminga_protocol::{Error, ErrorCode, Remedy};
use geminga_security::Principal;
use serde_json::json;

use crate::caller::Caller;
use crate::topics::{Name, Urls};

/// `/lookup/v2`, which is unavailable until there is a broker. A request must have a [`Principal`] as an extension.
pub fn routes(broker: Arc<OnceLock<Broker>>) -> Router {
    Router::new()
        .route("/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", get(lookup))
        .with_state(broker)
}

async fn lookup(
    State(broker): State<Arc<OnceLock<Broker>>>,
    Extension(principal): Extension<Principal>,
    Path([domain, tenant, namespace, topic]): Path<[String; 4]>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let asked =
        uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("listenerName="));
    let listener = asked.or_else(|| headers.get("X-Pulsar-ListenerName")?.to_str().ok());
    let name = format!("{domain}://{tenant}/{namespace}/{topic}");
    let broker = broker.get().ok_or_else(|| Error::unavailable("this node is starting, or has no broker"));
    let caller = broker.map(|broker| Caller::new(broker.clone(), principal));
    let (status, body) = match async { Name::parse(&name)?.urls(&caller?, listener).await }.await {
        Ok(Urls { plain, tls }) => {
            // The C++ client needs both keys.
            let (url, tls) = (plain.unwrap_or_default(), tls.unwrap_or_default());
            (StatusCode::OK, json!({ "brokerUrl": url, "brokerUrlTls": tls, "nativeUrl": url }))
        }
        Err(error) => {
            let status = match error.code() {
                ErrorCode::NOT_FOUND => StatusCode::NOT_FOUND,
                ErrorCode::UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
                ErrorCode::FORBIDDEN => StatusCode::FORBIDDEN,
                _ if error.remedy() == Remedy::Retry => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::PRECONDITION_FAILED,
            };
            (status, json!({ "reason": error.to_string() }))
        }
    };
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
