//! The gateway for Geminga's own protocol: connections in, broker calls out, and no rules of its own.

mod admin;
mod caller;
mod messaging;
mod trash;
mod views;

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use geminga_broker::{Broker, MirrorControl};
use geminga_protocol::Error;
use geminga_protocol::admin::Admin;
use geminga_protocol::messaging::Messaging;
use geminga_protocol::rpc::{self, ServiceId, Socket, handshake};
use geminga_runtime::server::{Acceptor, Admission, Arrival, Port, ServeConnection, during, serve_calls};
use geminga_runtime::{Actor, Cx};
use tarpc::server::Serve;

use crate::caller::Caller;

/// Serves each port from a supervised child of the calling actor.
pub fn start<A: Actor>(broker: Broker, mirrors: Arc<dyn MirrorControl>, ports: Vec<Port>, cx: &mut Cx<A>) {
    let serve: ServeConnection =
        Arc::new(move |socket, arrival| serve(broker.clone(), mirrors.clone(), socket, arrival).boxed());
    Acceptor::supervise(ports, serve, cx);
}

async fn serve(
    broker: Broker,
    mirrors: Arc<dyn MirrorControl>,
    mut socket: Box<dyn Socket>,
    arrival: Arrival,
) -> io::Result<()> {
    let (budget, guard) = (broker.budget(), broker.guard());
    let agreed =
        handshake::answer(&mut socket, &[ServiceId::MESSAGING, ServiceId::ADMIN, ServiceId::BROKER]).await;
    let agreed = agreed.map_err(|error| during("the handshake", error))?;
    if agreed.service == ServiceId::BROKER {
        return broker.serve_peer(socket, &arrival).await;
    }
    let principal = handshake::admit(&mut socket, |shown| guard.authenticate(shown, &arrival)).await;
    let principal = principal.map_err(|error| during("signing in", error))?;
    let caller = &Caller::new(broker.clone(), principal, arrival.listener());
    let admission = Admission {
        payloads: budget.publish.clone(),
        control: budget.control.clone(),
        replies: budget.reads.clone(),
    };
    let context = rpc::context();
    if agreed.service == ServiceId::ADMIN {
        // Each call is checked, and none leaves anything attached.
        let answer = |request, _| admin::Call { caller, mirrors: &*mirrors }.serve().serve(context, request);
        return until(guard.expired(&caller.principal), serve_calls(socket, &admission, answer)).await;
    }
    let session = &messaging::Session::new(caller, budget.reads.part(2));
    let answer = |request, credit| session.call(&request, credit).serve().serve(context, request);
    until(guard.lapsed(&caller.principal), serve_calls(socket, &admission, answer)).await
}

async fn until(
    lapsed: impl Future<Output = Error>,
    served: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    tokio::select! {
        biased;
        why = lapsed => Err(io::Error::other(why)),
        ended = served => ended,
    }
}
