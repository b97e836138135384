//! A request, read within bounds and decoded.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use geminga_security::Principal;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::reply::{Answer, Refusal};

/// Room for the largest schema, quoted.
const BODY_BYTES_MAX: usize = 2 << 20;
const BODY_TIME_MAX: Duration = Duration::from_secs(10);

/// The query parameters that some route reads.
const READ: &[&str] =
    &["applied", "checkAllowAutoCreation", "force", "messageTTL", "mode", "perPartition", "replicated"];
/// Those that steer Pulsar's redirects or trade precision for time, or that ask for what is always so here.
const MOOT: &[&str] = &[
    "authoritative",
    "deleteSchema",
    "excludeConsumers",
    "excludePublishers",
    "getEarliestTimeInBacklog",
    "getPreciseBacklog",
    "includeSystemTopic",
    "isGlobal",
    "subscriptionBacklogSize",
];

pub(crate) struct Request {
    pub principal: Principal,
    method: Method,
    pub path: Vec<String>,
    query: BTreeMap<String, String>,
    body: Bytes,
}

impl Request {
    /// All but its body.
    pub fn new(principal: Principal, head: Parts) -> Answer<Self> {
        let path = head.uri.path().trim_matches('/').split('/').map(decode).collect::<Answer<_>>()?;
        let mut query = BTreeMap::new();
        for pair in head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (name, value) = (decode(name)?, decode(value)?);
            let is_default =
                matches!((&*name, &*value), (_, "" | "false") | ("backlogQuotaType", "destination_storage"));
            if !is_default && !READ.contains(&&*name) && !MOOT.contains(&&*name) {
                return Err(Refusal::precondition(format!(
                    "Geminga cannot honour the parameter {name}={value}: leave it out"
                )));
            }
            query.insert(name, value);
        }
        Ok(Self { principal, method: head.method, path, query, body: Bytes::new() })
    }

    /// A GET's is not waited for: no route reads it, and some are open to a role with no right at all.
    pub async fn with_body(self, body: Body) -> Answer<Self> {
        if self.method == Method::GET {
            return Ok(self);
        }
        let body = read_body(body).await.map_err(|(status, reason)| Refusal::new(status, reason))?;
        Ok(Self { body, ..self })
    }

    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    pub fn parameter<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Answer<Option<T>> {
        self.query.get(name).map(|text| parse(name, text)).transpose()
    }

    /// A parameter that is false unless it is given.
    pub fn flag(&self, name: &str) -> Answer<bool> {
        Ok(self.parameter(name)?.unwrap_or(false))
    }

    /// The body, whatever its content type says. An empty one is null.
    pub fn json(&self) -> Answer<Value> {
        if self.body.trim_ascii().is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&self.body)
            .map_err(|error| malformed(format!("the body is not JSON: {error}")))
    }

    /// The answer for a route that Geminga does not have.
    pub fn lacking(&self) -> Refusal {
        let reason = format!(
            "Geminga has no route {} /{}: docs/admin-api.md lists its routes",
            self.method,
            self.path.join("/")
        );
        Refusal::new(StatusCode::NOT_IMPLEMENTED, reason)
    }
}

/// A request's body, or the status and the reason if it is too slow or too large.
pub async fn read_body(body: Body) -> Result<Bytes, (StatusCode, String)> {
    let read = tokio::time::timeout(BODY_TIME_MAX, to_bytes(body, BODY_BYTES_MAX)).await;
    read.map_err(|_| (StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIME_MAX:?}")))?.map_err(
        |error| {
            let reason = format!("cannot read the body, which is at most {BODY_BYTES_MAX} bytes: {error}");
            (StatusCode::PAYLOAD_TOO_LARGE, reason)
        },
    )
}

/// A number or a flag in the URL.
pub(crate) fn parse<T: FromStr<Err: std::fmt::Display>>(what: &str, text: &str) -> Answer<T> {
    text.parse().map_err(|error| malformed(format!("{what} cannot be {text:?}: {error}")))
}

pub(crate) fn malformed(reason: String) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, reason)
}

/// Pulsar's Java client writes a space as `+`, in the path too.
fn decode(text: &str) -> Answer<String> {
    let spaced = text.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8();
    decoded.map(Into::into).map_err(|_| malformed(format!("{text} in the URL is not UTF-8")))
}
