//! Who makes a call. Every call says so anew, and a ticket proves nothing.

use geminga_protocol::{Result, TopicName};
use geminga_runtime::server::Arrival;
use geminga_security::{Action, Guard, Principal, from_authorization};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{CALLS_MAX, Shared, status};

/// Flight's handshake trades a password for a bearer token. That token must hold at every broker, none of which need
/// be able to sign one, so it is the same credentials behind this mark.
const WRAPPED: &str = "Bearer basic.";
const BASIC: &str = "Basic ";
/// What the handshake gives a caller that has a certificate, or is anonymous.
const NOTHING: &str = "Bearer none";

pub(super) struct Caller {
    pub guard: Guard,
    pub principal: Principal,
    /// The header that a handshake answers with.
    pub bearer: String,
    _call: OwnedSemaphorePermit,
}

impl Caller {
    pub async fn admit(shared: &Shared, headers: &HeaderMap, arrival: &Arrival) -> Result<Self, Status> {
        let guard = shared.broker.guard().clone();
        let header = headers.get(AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let bearer = header.as_deref().map_or_else(|| NOTHING.into(), |header| swap(header, BASIC, WRAPPED));
        let header = header
            .filter(|header| guard.is_on() && header != NOTHING)
            .map(|header| swap(&header, WRAPPED, BASIC));
        let credentials = from_authorization(header.as_deref().map(str::as_bytes)).map_err(status)?;
        let principal = guard.authenticate(credentials, arrival).await.map_err(status)?;
        let busy = |_| {
            Status::unavailable(format!("this broker has {CALLS_MAX} calls in progress: try again later"))
        };
        Ok(Self { guard, principal, bearer, _call: shared.calls.clone().try_acquire_owned().map_err(busy)? })
    }

    pub async fn may_read(&self, topic: &TopicName) -> Result<()> {
        self.guard.check(&self.principal, Action::Consume, topic).await
    }
}

fn swap(header: &str, from: &str, to: &str) -> String {
    match header.split_at_checked(from.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(from) => format!("{to}{rest}"),
        _ => header.into(),
    }
}
