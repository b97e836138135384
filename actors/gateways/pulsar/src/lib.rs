//! The gateway for Apache Pulsar's clients: connections in, broker calls out, and no messaging rules of its own.
//!
//! A connection reads frames and hands each to a task of the producer or consumer that it names. All of them
//! write through one [`outbox`].

mod brake;
mod caller;
pub mod commands;
mod connection;
mod consumer;
mod errors;
pub mod frame;
#[cfg(test)]
mod fuzz;
mod holders;
pub mod http;
mod inbox;
mod outbox;
mod producer;
mod renewal;
mod resends;
mod schemas;
mod topics;
mod transactions;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use geminga_broker::Broker;
use geminga_protocol::messaging::Instance;
use geminga_runtime::server::{Acceptor, Port, ServeConnection};
use geminga_runtime::{Actor, Cx, Env};

/// Serves each port from a supervised child of the calling actor.
pub fn start<A: Actor>(broker: Broker, env: Env, ports: Vec<Port>, cx: &mut Cx<A>) {
    let gateway = Arc::new(Gateway {
        broker,
        env,
        attempts: 0.into(),
        returns: Default::default(),
        holders: Default::default(),
    });
    let serve: ServeConnection =
        Arc::new(move |socket, arrival| connection::serve(gateway.clone(), socket, arrival).boxed());
    Acceptor::supervise(ports, serve, cx);
}

/// What all connections share.
struct Gateway {
    broker: Broker,
    env: Env,
    attempts: AtomicU64,
    returns: consumer::Returns,
    holders: Arc<holders::Holders>,
}

impl Gateway {
    /// A new attachment of whatever `identity` stands for, which replaces any earlier one.
    fn instance(&self, identity: impl Hash) -> Instance {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Instance { id: hasher.finish(), attempt: self.next_attempt() }
    }

    fn next_attempt(&self) -> u64 {
        self.attempts.fetch_add(1, Ordering::Relaxed)
    }

    /// A name for a producer or consumer that has none, which no region gives twice.
    fn new_name(&self) -> String {
        format!("{}-{:016x}", self.broker.catalog().region(), self.env.rng.u64())
    }
}
