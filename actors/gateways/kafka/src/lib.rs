//! The gateway for Apache Kafka's clients: connections in, broker calls out, and no messaging rules of its own.
//!
//! A connection reads requests and answers them in order. Their types come from the table in `messages`, and each
//! API's handler takes a request, calls the broker or the catalog, and returns a response.
//!
//! A mirror calls an outside Kafka with the same `messages` and `wire`.

mod acls;
mod api;
mod configs;
mod connection;
mod dispatch;
mod epochs;
mod errors;
mod fetch;
mod groups;
#[doc(hidden)]
pub mod messages;
mod metadata;
mod offsets;
mod partitions;
mod produce;
mod requests;
mod session;
mod shares;
mod sign_in;
#[cfg(feature = "testing")]
pub mod testing;
mod topic_ids;
mod topics;
mod transactions;
#[doc(hidden)]
pub mod wire;

use std::sync::Arc;

use futures::FutureExt;
use geminga_broker::Broker;
use geminga_runtime::server::{Acceptor, Port, ServeConnection};
use geminga_runtime::{Actor, Cx, Env, MemoryPool};

pub use self::configs::policies_for;
pub use self::errors::Code;

/// Serves each port from a supervised child of the calling actor. A client is sent to the addresses that
/// brokers advertise under its port's name.
pub fn start<A: Actor>(broker: Broker, env: Env, ports: Vec<Port>, cx: &mut Cx<A>) {
    let waits = MemoryPool::new(broker.budget().control.size());
    let repacked = MemoryPool::new(broker.budget().publish.size() / 4);
    let gateway = Gateway {
        waits,
        repacked,
        namesakes: Arc::default(),
        connections: Arc::default(),
        shares: Arc::new(shares::ShareSessions::new(2 * broker.budget().control.size())),
        oversized_turn: MemoryPool::new(1),
        broker,
        env,
    };
    let serve: ServeConnection =
        Arc::new(move |socket, arrival| connection::serve(gateway.clone(), socket, arrival).boxed());
    Acceptor::supervise(ports, serve, cx);
}

/// What all connections share.
#[derive(Clone)]
struct Gateway {
    broker: Broker,
    env: Env,
    /// For the fetches that wait.
    waits: MemoryPool,
    /// For the batches that have been compressed anew, until they are committed.
    repacked: MemoryPool,
    namesakes: Arc<epochs::Namesakes>,
    connections: Arc<transactions::Connections>,
    shares: Arc<shares::ShareSessions>,
    /// Held by the one frame in memory that is larger than its connection's share.
    oversized_turn: MemoryPool,
}
