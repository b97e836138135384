//! Answers, and errors as Confluent's registry gives them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use geminga_protocol::{Error, ErrorCode, Remedy};
use serde::Serialize;
use serde_json::json;

pub(crate) type Answer<T = Response> = Result<T, Refusal>;

/// The first three digits of each are the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Code {
    Malformed = 400,
    Unauthenticated = 401,
    NoRoute = 404,
    TooSlow = 408,
    Incompatible = 409,
    TooMuch = 413,
    Forbidden = 40301,
    NoSubject = 40401,
    NoVersion = 40402,
    NoSchema = 40403,
    SubjectSoftDeleted = 40404,
    SubjectNotSoftDeleted = 40405,
    VersionSoftDeleted = 40406,
    VersionNotSoftDeleted = 40407,
    NoSubjectConfig = 40408,
    NoSubjectMode = 40409,
    InvalidSchema = 42201,
    InvalidVersion = 42202,
    InvalidConfig = 42203,
    InvalidMode = 42204,
    NotPermitted = 42205,
    Referenced = 42206,
    InvalidSubject = 42208,
    SchemaTooLarge = 42209,
    StoreFailed = 50001,
    Unavailable = 50301,
}

impl Code {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { code: self, message: message.to_string() }
    }
}

pub(crate) struct Refusal {
    code: Code,
    message: String,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            ErrorCode::INVALID => Code::InvalidSchema,
            ErrorCode::TOO_LARGE => Code::SchemaTooLarge,
            ErrorCode::NOT_FOUND => Code::NoRoute,
            ErrorCode::UNAUTHENTICATED => Code::Unauthenticated,
            ErrorCode::FORBIDDEN => Code::Forbidden,
            ErrorCode::OUTCOME_UNKNOWN => Code::StoreFailed,
            _ if error.remedy() == Remedy::Retry => Code::Unavailable,
            _ => Code::StoreFailed,
        };
        code.because(error)
    }
}

impl From<geminga_metadata::Error> for Refusal {
    fn from(error: geminga_metadata::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = self.code as u16;
        let status = StatusCode::from_u16(if code > 999 { code / 100 } else { code });
        let body = json!({"error_code": code, "message": self.message}).to_string();
        (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), as_it_is(body)).into_response()
    }
}

pub(crate) fn no_subject(name: &str) -> Refusal {
    Code::NoSubject.because(format!("Subject '{name}' not found."))
}

pub(crate) fn ok(body: impl Serialize) -> Answer {
    Ok(as_it_is(json!(body).to_string()))
}

/// No browser takes it for a page, whatever a schema says.
pub(crate) fn as_it_is(body: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/vnd.schemaregistry.v1+json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body).into_response()
}
