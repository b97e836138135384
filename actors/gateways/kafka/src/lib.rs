//! The gateway for Apache Kafka's clients: connections in, broker calls out, and no messaging rules of its own.
//!
//! A connection reads requests and answers them in order. Each API has a file that reads its request, calls
//! the broker or the catalog, and writes its reply.
#![allow(dead_code)]

mod api;
mod connection;
mod errors;
mod groups;
mod metadata;
mod session;
mod wire;

use std::sync::Arc;

use futures::FutureExt;
use geminga_broker::Broker;
use geminga_protocol::rpc::Listener;
use geminga_runtime::server::{Acceptor, ServeConnection};
use geminga_runtime::{Actor, Cx, Env};

use crate::session::Session;

/// Serves `listener` from a supervised child of the calling actor. Its clients are sent to the addresses
/// that brokers advertise under `name`.
pub fn start<A: Actor>(
    broker: Broker,
    env: Env,
    name: &'static str,
    listener: Arc<dyn Listener>,
    cx: &mut Cx<A>,
) {
    let serve: ServeConnection = Arc::new(move |socket| {
        connection::serve(Session::new(broker.clone(), env.clone(), name, ""), socket).boxed()
    });
    cx.supervise(name, move |cx| Acceptor::start(listener.clone(), serve.clone(), cx));
}
