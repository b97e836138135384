//! A client of an outside Kafka, which only reads. Nothing here trusts its replies.

pub(crate) mod batches;
mod connection;
pub(crate) mod groups;
pub(crate) mod layout;
pub(crate) mod partitions;
mod sasl;
mod scram;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use geminga_gateway_kafka::Code;
use geminga_protocol::admin::MirrorSasl;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::{Credit, MemoryPool};
use parking_lot::Mutex;
use tokio::time::timeout;

use self::connection::{Call, Connection};
use crate::dialer::Dialer;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(8);
const CALL_TIME_MAX: Duration = Duration::from_secs(30);
/// How many connections to one broker are kept for the next call, and to how many brokers.
const IDLE_MAX: usize = 8;
const BROKERS_MAX: usize = 1000;

/// One cluster.
pub(crate) struct Kafka {
    dialer: Dialer,
    sasl: Option<MirrorSasl>,
    bootstrap: Vec<String>,
    /// The brokers that it last named.
    known: Mutex<Vec<String>>,
    idle: Mutex<BTreeMap<String, Vec<Connection>>>,
}

impl Kafka {
    pub fn new(bootstrap: Vec<String>, dialer: Dialer, sasl: Option<MirrorSasl>) -> Self {
        Self { dialer, sasl, bootstrap, known: Mutex::default(), idle: Mutex::default() }
    }

    /// The brokers to ask what any of them knows. Those that have answered lately come first.
    fn contacts(&self) -> Vec<String> {
        let mut contacts = self.bootstrap.clone();
        contacts.extend(self.known.lock().iter().filter(|known| !self.bootstrap.contains(known)).cloned());
        let idle = self.idle.lock();
        contacts.sort_by_key(|address| !idle.contains_key(address));
        contacts
    }

    fn note_brokers(&self, brokers: Vec<String>) {
        self.idle.lock().retain(|address, _| brokers.contains(address) || self.bootstrap.contains(address));
        *self.known.lock() = brokers;
    }

    async fn call_any<C: Call>(&self, request: &C) -> Result<C::Reply> {
        let mut first_failure = None;
        for address in self.contacts() {
            match self.call(&address, request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => drop(first_failure.get_or_insert(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| Error::invalid("no broker of Kafka is named")))
    }

    async fn call<C: Call>(&self, address: &str, request: &C) -> Result<C::Reply> {
        Ok(self.call_under(address, request, None).await?.0)
    }

    /// The reply is read under credit from `memory`, if that is given.
    async fn call_under<C: Call>(
        &self,
        address: &str,
        request: &C,
        memory: Option<&MemoryPool>,
    ) -> Result<(C::Reply, Credit)> {
        let mut kept = self.idle.lock().get_mut(address).and_then(Vec::pop);
        loop {
            let is_new = kept.is_none();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect(address).await.map_err(|error| self.failed(address, &error))?,
            };
            match timeout(CALL_TIME_MAX, connection.call(request, memory)).await {
                Ok(Ok(reply)) => {
                    self.keep(address, connection);
                    return Ok(reply);
                }
                // Kafka closes a connection that is idle, or whose session is over.
                Ok(Err(_)) if !is_new => {}
                Ok(Err(error)) => return Err(self.failed(address, &error)),
                Err(_) => return Err(self.failed(address, &silent(CALL_TIME_MAX))),
            }
        }
    }

    async fn connect(&self, address: &str) -> Result<Connection> {
        let open = async {
            let socket =
                self.dialer.connect(address).await.map_err(|error| Error::unavailable(error.to_string()))?;
            let mut connection = Connection::open(socket).await?;
            if let Some(sasl) = &self.sasl {
                sasl::sign_in(&mut connection, sasl).await?;
            }
            Ok(connection)
        };
        timeout(CONNECT_TIME_MAX, open).await.map_err(|_| silent(CONNECT_TIME_MAX))?
    }

    fn keep(&self, address: &str, connection: Connection) {
        let mut idle = self.idle.lock();
        let kept = idle.entry(address.into()).or_default();
        if kept.len() < IDLE_MAX {
            kept.push(connection);
        }
    }

    fn failed(&self, address: &str, error: &Error) -> Error {
        self.idle.lock().remove(address);
        Error::new(error.code(), format!("Kafka at {address}: {error}"))
    }
}

fn silent(time: Duration) -> Error {
    Error::unavailable(format!("it does not answer within {time:?}"))
}

/// A reply's code as an outcome. `what` was asked for.
pub(crate) fn check(code: Code, what: impl Display) -> Result<()> {
    match code {
        Code::None => Ok(()),
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed => {
            Err(Error::invalid(format!("Kafka denies {what}: give the mirror's user that right")))
        }
        code => Err(Error::unavailable(format!("Kafka answers {code:?} for {what}"))),
    }
}

fn malformed(why: impl Display) -> Error {
    Error::new(ErrorCode::DAMAGED, format!("its reply cannot be read: {why}"))
}
