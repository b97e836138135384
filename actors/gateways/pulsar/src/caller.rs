//! The client at the other end: who it is, and the check of its rights that each request starts with.

use geminga_broker::Broker;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_security::{Action, Credentials, Principal, Resource};

#[derive(Clone)]
pub(crate) struct Caller {
    broker: Broker,
    pub principal: Principal,
}

impl Caller {
    pub fn new(broker: Broker, principal: Principal) -> Self {
        Self { broker, principal }
    }

    pub async fn may(&self, action: Action, resource: impl Into<Resource>) -> Result<&Broker> {
        self.broker.guard().check(&self.principal, action, resource).await.map(|()| &self.broker)
    }
}

/// As in Pulsar, a method that is not known counts as none. `tls` leaves it to the certificate.
pub(crate) fn credentials(method: &str, data: &[u8]) -> Result<Credentials> {
    let text = String::from_utf8_lossy(data);
    match method {
        "token" => Ok(Credentials::token(&*text)),
        "basic" => text
            .split_once(':')
            .map(|(user, password)| Credentials::password(user, password))
            .ok_or_else(|| Error::new(ErrorCode::UNAUTHENTICATED, "basic credentials are USER:PASSWORD")),
        _ => Ok(Credentials::None),
    }
}
