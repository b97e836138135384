//! Errors in Pulsar's codes, chosen for what its clients do about each.

use geminga_protocol::{Error, ErrorCode, Remedy};

use crate::commands::{Command, Failure};

pub(crate) const METADATA: i32 = 1;
const PERSISTENCE: i32 = 2;
pub(crate) const AUTHENTICATION: i32 = 3;
const AUTHORIZATION: i32 = 4;
pub(crate) const CONSUMER_BUSY: i32 = 5;
/// The only code that every client retries.
const NOT_READY: i32 = 6;
/// Clients keep their pending sends on this one, and fail them on the code after it.
const QUOTA_EXCEEDED: i32 = 7;
pub(crate) const CHECKSUM: i32 = 9;
const TOPIC_NOT_FOUND: i32 = 11;
pub(crate) const PRODUCER_BUSY: i32 = 16;
const INCOMPATIBLE_SCHEMA: i32 = 18;
pub(crate) const CONSUMER_ASSIGN: i32 = 19;
/// The only code on which Java's client asks a transaction's coordinator again.
pub(crate) const COORDINATOR_NOT_FOUND: i32 = 20;
pub(crate) const INVALID_TXN_STATUS: i32 = 21;
/// The code that every client takes as final.
pub(crate) const NOT_ALLOWED: i32 = 22;
const TRANSACTION_CONFLICT: i32 = 23;
pub(crate) const TRANSACTION_NOT_FOUND: i32 = 24;
pub(crate) const PRODUCER_FENCED: i32 = 25;

/// An error as a Pulsar client is told it.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub code: i32,
    pub message: String,
}

impl Refusal {
    pub fn new(code: i32, error: &Error) -> Self {
        Self { code, message: error.to_string() }
    }

    /// What is in the way has a code for each kind of request.
    pub fn busy_as(code: i32, error: Error) -> Self {
        if error.code() == ErrorCode::BUSY { Self::new(code, &error) } else { error.into() }
    }

    pub fn answer(self, request_id: u64) -> Command {
        Command::Error(Failure { request_id, error: self.code, message: self.message })
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        // A connection whose credentials have expired is about to close, and the next may have newer ones.
        if error.remedy() == Remedy::Retry || error.code() == ErrorCode::UNAUTHENTICATED {
            // Without these words the C++ client drops the whole connection.
            return Self { code: NOT_READY, message: format!("Failed to acquire ownership: {error}") };
        }
        let code = match error.code() {
            ErrorCode::NOT_FOUND => TOPIC_NOT_FOUND,
            ErrorCode::FORBIDDEN => AUTHORIZATION,
            ErrorCode::FENCED => PRODUCER_FENCED,
            ErrorCode::QUOTA_EXCEEDED => QUOTA_EXCEEDED,
            ErrorCode::STORAGE_FULL
            | ErrorCode::TOO_FEW_NODES
            | ErrorCode::METADATA_REFUSED
            | ErrorCode::DAMAGED => PERSISTENCE,
            ErrorCode::INCOMPATIBLE_SCHEMA => INCOMPATIBLE_SCHEMA,
            ErrorCode::CONFLICT => TRANSACTION_CONFLICT,
            _ => NOT_ALLOWED,
        };
        Self::new(code, &error)
    }
}

/// The `error` and `message` fields of a response, which are both set or neither.
pub(crate) fn fields<T>(result: &geminga_protocol::Result<T>) -> (Option<i32>, Option<String>) {
    let refusal = result.as_ref().err().map(|error| Refusal::from(error.clone()));
    refusal.map(|refusal| (refusal.code, refusal.message)).unzip()
}

/// How one client is told that a lookup failed.
#[derive(Clone, Copy)]
pub(crate) struct LookupErrors {
    try_again: i32,
}

impl LookupErrors {
    /// On `ServiceNotReady` in a lookup, Java's and Go's clients close the connection under all its producers and
    /// consumers. The Rust one retries nothing else, and nor do older releases of the C++ one.
    pub fn of(client_version: &str) -> Self {
        let needs_not_ready = ["Pulsar-CPP", "pulsar-rs"].iter().any(|name| client_version.starts_with(name));
        Self { try_again: if needs_not_ready { NOT_READY } else { METADATA } }
    }

    /// Like [`fields`].
    pub fn fields<T>(self, result: &geminga_protocol::Result<T>) -> (Option<i32>, Option<String>) {
        let (code, message) = fields(result);
        (code.map(|code| if code == NOT_READY { self.try_again } else { code }), message)
    }
}
