//! Arrow Flight: topics as flights, and partitions as their endpoints.
//!
//! This file serves connections and lets calls in. Reads go through the node's own client, so a stream survives its
//! partition's move, and any broker takes any ticket.

mod caller;
mod outlet;
mod service;
mod stream;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::FutureExt;
use geminga_broker::Broker;
use geminga_client::Client;
use geminga_protocol::rpc::Socket;
use geminga_protocol::{Error, ErrorCode, Remedy};
use geminga_runtime::server::{Acceptor, Arrival, Port, ServeConnection, fault};
use geminga_runtime::{Actor, Cx};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::{Notify, Semaphore};
use tonic::codegen::Service as _;
use tonic::{Code, Status};

use self::caller::Caller;
use self::outlet::Frames;
use self::service::Service;
use crate::feed::Meter;

/// The most calls in progress on a broker. More are refused.
const CALLS_MAX: usize = 256;
/// The most on one connection. Its client holds further ones back.
const STREAMS_MAX: u32 = 128;
/// Room for a ticket with the largest schema.
const REQUEST_BYTES_MAX: usize = 2 << 20;
/// How much of its requests a connection may send ahead.
const WINDOW_BYTES: u32 = 64 << 10;
const HEADERS_BYTES_MAX: u32 = 32 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// What all connections share.
struct Shared {
    broker: Broker,
    /// It has every right, so the caller's are checked first.
    client: Client,
    meter: Arc<Meter>,
    calls: Arc<Semaphore>,
}

/// Serves each port from a supervised child of the calling actor. `client` is the node's own.
pub fn start<A: Actor>(broker: Broker, client: Client, ports: Vec<Port>, cx: &mut Cx<A>) {
    let meter = Arc::new(Meter::new(&broker.budget().exports));
    let shared = Arc::new(Shared { broker, client, meter, calls: Arc::new(Semaphore::new(CALLS_MAX)) });
    let serve: ServeConnection =
        Arc::new(move |socket, arrival| serve(shared.clone(), socket, arrival).boxed());
    Acceptor::supervise(ports, serve, cx);
}

async fn serve(shared: Arc<Shared>, socket: Box<dyn Socket>, arrival: Arrival) -> io::Result<()> {
    if !shared.broker.guard().is_on() {
        arrival.admit();
    }
    let stalled = Arc::new(Notify::new());
    let service = Service { shared: shared.clone(), arrival: arrival.clone(), stalled: stalled.clone() };
    let service = FlightServiceServer::new(service).max_decoding_message_size(REQUEST_BYTES_MAX);
    // A call is let in by its headers, before its body is read.
    let call = move |mut request: hyper::Request<Incoming>| {
        let (shared, arrival, mut service) = (shared.clone(), arrival.clone(), service.clone());
        async move {
            match Caller::admit(&shared, request.headers(), &arrival).await {
                Ok(caller) => {
                    request.extensions_mut().insert(Arc::new(caller));
                    service.call(request).await.map(Frames::swap_in)
                }
                Err(refusal) => Ok::<_, Infallible>(refusal.into_http()),
            }
        }
    };
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .max_concurrent_streams(STREAMS_MAX)
        .max_header_list_size(HEADERS_BYTES_MAX)
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .serve_connection(TokioIo::new(socket), service_fn(call));
    tokio::select! {
        biased;
        ended = connection => ended.map_err(blame),
        () = stalled.notified() => Err(io::Error::new(io::ErrorKind::TimedOut, "the peer is not reading")),
    }
}

/// Whatever is not the socket's failure is the peer's, which does not keep to HTTP/2.
fn blame(error: hyper::Error) -> io::Error {
    match std::error::Error::source(&error).filter(|cause| !cause.is::<io::Error>()) {
        Some(cause) => fault("HTTP/2", cause),
        None => io::Error::other(error),
    }
}

fn status(error: Error) -> Status {
    let code = match error.code() {
        ErrorCode::NOT_FOUND => Code::NotFound,
        ErrorCode::UNAUTHENTICATED => Code::Unauthenticated,
        ErrorCode::FORBIDDEN => Code::PermissionDenied,
        ErrorCode::BUSY => Code::Aborted,
        ErrorCode::DAMAGED => Code::DataLoss,
        _ if error.remedy() == Remedy::Retry => Code::Unavailable,
        _ if error.remedy() == Remedy::FixRequest => Code::InvalidArgument,
        _ => Code::FailedPrecondition,
    };
    // It travels as a header, and may quote what it was given.
    Status::new(code, format!("{:.1000}", error.to_string()))
}
