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
use geminga_runtime::server::{Acceptor, Port, ServeConnection};
use geminga_runtime::{Actor, Cx, Env};

use crate::session::Session;

/// Serves each port from a supervised child of the calling actor. A client is sent to the addresses that
/// brokers advertise under its port's name.
pub fn start<A: Actor>(broker: Broker, env: Env, ports: Vec<Port>, cx: &mut Cx<A>) {
    let serve: ServeConnection = Arc::new(move |socket, arrival| {
        if broker.guard().is_on() {
            return std::future::ready(Err(std::io::Error::other("this port cannot authenticate"))).boxed();
        }
        arrival.admit();
        connection::serve(
            Session::new(broker.clone(), env.clone(), arrival.listener(), arrival.peer()),
            socket,
        )
        .boxed()
    });
    Acceptor::supervise(ports, serve, cx);
}
