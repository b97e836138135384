//! A request, read within bounds and decoded.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use geminga_catalog::registry::{Subject, Version, WHOLE_REGISTRY};
use geminga_protocol::NamespaceName;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::reply::{Answer, Code, Refusal, no_subject};

/// The longest name of a subject or a reference.
pub(crate) const NAME_BYTES_MAX: usize = 512;

pub(crate) struct Request {
    pub namespace: NamespaceName,
    /// Whether the client has said that it passes over fields that it does not know.
    pub takes_new_fields: bool,
    method: Method,
    /// Within the namespace's registry.
    path: Vec<String>,
    /// By names in lower case with no `_`, since clients differ in that.
    query: BTreeMap<String, String>,
    body: Bytes,
}

impl Request {
    /// All but its body.
    pub fn new(head: &Parts) -> Answer<Self> {
        let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(Code::Malformed.because(format!("{part} in the URL is not UTF-8"))),
        };
        let parts = head.uri.path().split('/').filter(|part| !part.is_empty());
        let mut path = parts.map(decode).collect::<Answer<Vec<_>>>()?;
        let mut namespace = NamespaceName::public_default();
        if path.first().is_some_and(|root| root == "registry") {
            let within = path.split_off(path.len().min(3));
            namespace = path[1..].join("/").parse().map_err(|error| Code::NoRoute.because(error))?;
            path = within;
        }
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query =
            query.map(|(name, value)| (name.replace('_', "").to_lowercase(), value.into_owned())).collect();
        let takes_new_fields = head.headers.contains_key("confluent-accept-unknown-properties");
        Ok(Self { namespace, takes_new_fields, method: head.method.clone(), path, query, body: Bytes::new() })
    }

    /// A GET's is not waited for.
    pub async fn with_body(self, body: Body) -> Answer<Self> {
        if self.method == Method::GET {
            return Ok(self);
        }
        match geminga_admin::read_body(body).await {
            Ok(body) => Ok(Self { body, ..self }),
            Err((StatusCode::REQUEST_TIMEOUT, reason)) => Err(Code::TooSlow.because(reason)),
            Err((_, reason)) => Err(Code::TooMuch.because(reason)),
        }
    }

    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    pub fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Python writes `True`.
    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Whether `deleted` and `deletedOnly` ask for something that is deleted, or is not.
    pub fn wants(&self, is_deleted: bool) -> bool {
        if self.flag("deletedonly") { is_deleted } else { !is_deleted || self.flag("deleted") }
    }

    /// What `offset` and `limit` leave of a list. A negative limit is `usual`.
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>, usual: usize) -> Answer<Vec<T>> {
        let count = |name| match self.parameter(name).map(str::parse::<i64>) {
            None => Ok(None),
            Some(Ok(count)) => Ok(usize::try_from(count).ok()),
            Some(Err(_)) => Err(Code::Malformed.because(format!("{name} must be a number"))),
        };
        Ok(items
            .into_iter()
            .skip(count("offset")?.unwrap_or(0))
            .take(count("limit")?.unwrap_or(usual))
            .collect())
    }

    /// The body, whatever its content type says.
    pub fn json<T: DeserializeOwned>(&self) -> Answer<T> {
        let unreadable =
            |error: serde_json::Error| format!("cannot read the body: {:.500}", error.to_string());
        serde_json::from_slice(&self.body).map_err(|error| Code::Malformed.because(unreadable(error)))
    }

    /// The answer for a route that Geminga does not have.
    pub fn lacking(&self) -> Refusal {
        let route = format!("{} /{}", self.method, self.path.join("/"));
        Code::NoRoute
            .because(format!("Geminga has no route {route}: docs/schema-registry.md lists its routes"))
    }
}

/// A subject's name. Confluent's default context, `:.:`, may come before it.
pub(crate) fn subject_name(given: &str) -> Answer<&str> {
    let name = given.strip_prefix(":.:").unwrap_or(given);
    if !(1..=NAME_BYTES_MAX).contains(&name.len())
        || name.contains(char::is_control)
        || name == WHOLE_REGISTRY
    {
        return Err(Code::InvalidSubject.because(format!(
            "a subject's name has 1 to {NAME_BYTES_MAX} bytes and no control character, and is not {WHOLE_REGISTRY}"
        )));
    }
    Ok(name)
}

/// Which version a request names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Which {
    Latest,
    Number(u32),
}

impl Which {
    pub fn parse(text: &str) -> Answer<Self> {
        match text.parse::<i32>() {
            Ok(number @ 1..) => Ok(Self::Number(number.unsigned_abs())),
            Ok(-1) => Ok(Self::Latest),
            _ if text.eq_ignore_ascii_case("latest") => Ok(Self::Latest),
            _ => Err(Code::InvalidVersion
                .because(format!("{text:.60} is not a version: give 1 to 2^31-1, or latest"))),
        }
    }

    pub fn among(self, subject: &Subject, with_deleted: bool) -> Option<&Version> {
        let mut versions = subject.versions().iter().filter(|version| with_deleted || !version.deleted);
        match self {
            Self::Latest => versions.next_back(),
            Self::Number(number) => versions.find(|version| version.number == number),
        }
    }

    /// Like [`Which::among`], with the error that says whether the subject or only the version is missing.
    pub fn of<'a>(self, name: &str, subject: &'a Subject, with_deleted: bool) -> Answer<&'a Version> {
        self.among(subject, with_deleted).ok_or_else(|| {
            match (self, Self::Latest.among(subject, with_deleted)) {
                (Self::Number(number), Some(_)) => {
                    Code::NoVersion.because(format!("Version {number} not found."))
                }
                _ => no_subject(name),
            }
        })
    }
}
