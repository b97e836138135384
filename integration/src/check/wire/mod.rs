//! Just enough of Kafka's and Pulsar's clients to run a workload. Unlike the real ones, they take their sockets,
//! their time and their randomness from the caller, so a simulation can replay them.
//!
//! A reply that is malformed makes them panic, which fails the run.

pub mod kafka;
pub mod pulsar;
pub mod records;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use geminga_node::{Endpoint, Ports};
use geminga_protocol::rpc::{Network, Socket};
use geminga_runtime::{Clock, Rng};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

/// How long a client waits for a connection, or for an answer that the broker has no reason to hold back.
const CALL_TIME_MAX: Duration = Duration::from_secs(6);

/// How a region's gateways are reached.
#[derive(Clone, Debug)]
pub struct Gateways {
    /// The network as the client's machine sees it.
    pub network: Arc<dyn Network>,
    /// The brokers' hosts, which listen on the usual ports.
    pub hosts: Vec<String>,
    /// Stamps records.
    pub clock: Clock,
    /// Chooses the broker that is asked first.
    pub rng: Rng,
}

impl Gateways {
    fn any(&self, endpoint: Endpoint) -> String {
        let host = &self.hosts[self.rng.below(self.hosts.len() as u64) as usize];
        format!("{host}:{}", Ports::default()[endpoint].expect("each endpoint has a usual port"))
    }

    async fn connect(&self, address: &str) -> Result<Box<dyn Socket>> {
        Ok(timeout(CALL_TIME_MAX, self.network.connect(address)).await??)
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A Kafka broker answered with this error code.
    Code(i16),
    /// Anything else.
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "Kafka's error {code}"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<Elapsed> for Failure {
    fn from(_: Elapsed) -> Self {
        Self::Other("no answer".into())
    }
}
