//! Answers, and errors as Pulsar gives them: a status and `{"reason": ...}`.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use geminga_protocol::{Error, ErrorCode, Remedy};
use serde::Serialize;
use serde_json::json;

pub(crate) type Answer<T = Response> = Result<T, Refusal>;

pub(crate) struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    /// Pulsar's status for a value that is well formed and cannot be taken.
    pub fn precondition(reason: impl ToString) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, reason)
    }

    /// Pulsar's status for a call that does not apply to this kind of topic.
    pub fn not_allowed(reason: impl ToString) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, reason)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            ErrorCode::INVALID | ErrorCode::NOT_HOME => StatusCode::PRECONDITION_FAILED,
            ErrorCode::NOT_FOUND => StatusCode::NOT_FOUND,
            ErrorCode::ALREADY_EXISTS | ErrorCode::BUSY | ErrorCode::INCOMPATIBLE_SCHEMA => {
                StatusCode::CONFLICT
            }
            ErrorCode::UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
            ErrorCode::FORBIDDEN => StatusCode::FORBIDDEN,
            ErrorCode::TOO_LARGE => StatusCode::PAYLOAD_TOO_LARGE,
            // Not 503, which invites a client to send it again.
            ErrorCode::OUTCOME_UNKNOWN => StatusCode::INTERNAL_SERVER_ERROR,
            _ if error.remedy() == Remedy::Retry => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        with_status(self.status, json!({"reason": self.reason}))
    }
}

pub(crate) fn with_status(status: StatusCode, body: impl Serialize) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json!(body).to_string()).into_response()
}

pub(crate) fn ok(body: impl Serialize) -> Answer {
    Ok(with_status(StatusCode::OK, body))
}

/// The answer to a change.
pub(crate) fn done(change: Result<(), impl Into<Refusal>>) -> Answer {
    change.map_err(Into::into).and_then(|()| no_content())
}

pub(crate) fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}
