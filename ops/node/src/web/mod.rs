//! Serving HTTP: the limits on a request, and what it passes before it reaches a guarded route.

mod origin;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use futures::FutureExt;
use geminga_admin::refuse;
use geminga_protocol::limits::HANDSHAKE_BYTES_MAX;
use geminga_protocol::rpc::Socket;
use geminga_runtime::Cx;
use geminga_runtime::server::{Acceptor, Arrival, HANDSHAKE_TIME_MAX, Port, ServeConnection, fault};
use geminga_security::{Action, Guard, Principal, Resource, from_authorization};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_io_timeout::TimeoutWriter;

pub use self::origin::Hosts;
use crate::root::Top;

/// How long a peer that reads nothing may keep a response in memory.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);

/// Serves `open` to anyone, and `guarded` to those who are authenticated and not sent by another site's page.
///
/// A guarded route finds the [`Principal`], the [`Guard`] and the [`Arrival`] among its request's extensions.
pub fn serve(ports: Vec<Port>, open: Router, guarded: Router, guard: Guard, hosts: Hosts, cx: &mut Cx<Top>) {
    let guarded = guarded.route_layer(from_fn_with_state((guard.clone(), Arc::new(hosts)), authenticate));
    let routes = open.merge(guarded);
    let serve: ServeConnection =
        Arc::new(move |socket, arrival| connection(routes.clone(), guard.is_on(), socket, arrival).boxed());
    Acceptor::supervise(ports, serve, cx);
}

async fn connection(
    routes: Router,
    authenticates: bool,
    socket: Box<dyn Socket>,
    arrival: Arrival,
) -> io::Result<()> {
    arrival.excuse_silence();
    let routes = TowerToHyperService::new(routes);
    let answer = move |mut request: hyper::Request<_>| {
        let arrival = arrival.clone();
        if !authenticates {
            arrival.admit();
        }
        request.extensions_mut().insert(arrival.clone());
        routes.call(request).map(move |response| {
            response.map(|mut response| {
                // Otherwise the acceptor would close it later, perhaps in the middle of a request.
                if !arrival.is_admitted() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        })
    };
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(STALL_TIME_MAX));
    // Each request has credentials of its own, so each one's head has the limits of a handshake.
    let served = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIME_MAX)
        .max_buf_size(HANDSHAKE_BYTES_MAX)
        .serve_connection(TokioIo::new(Box::pin(socket)), service_fn(answer));
    served.await.map_err(|error| {
        if error.is_parse() { fault("an HTTP request", error) } else { io::Error::other(error) }
    })
}

async fn authenticate(
    State((guard, hosts)): State<(Guard, Arc<Hosts>)>,
    Extension(arrival): Extension<Arrival>,
    mut request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    // A browser answers the Basic challenge with a dialog, which a script's request must not open.
    let is_script = headers.get("sec-fetch-mode").is_some_and(|mode| mode != "navigate")
        || headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"Bearer"));
    let credentials = (hosts.check(request.uri(), headers, arrival.is_tls(), guard.is_on())).and_then(|()| {
        from_authorization(headers.get(AUTHORIZATION).filter(|_| guard.is_on()).map(HeaderValue::as_bytes))
    });
    let mut response = match async { guard.authenticate(credentials?, &arrival).await }.await {
        Ok(principal) => {
            request.extensions_mut().insert(principal);
            request.extensions_mut().insert(guard);
            next.run(request).await
        }
        Err(error) if geminga_registry::serves(request.uri().path()) => geminga_registry::refuse(error),
        Err(error) => refuse(error),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = if is_script { "Bearer realm=\"Geminga\"" } else { "Basic realm=\"Geminga\"" };
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    response
}

/// A layer for guarded routes that show the whole region.
pub async fn monitors_only(
    Extension(guard): Extension<Guard>,
    Extension(principal): Extension<Principal>,
    request: Request,
    next: Next,
) -> Response {
    match guard.check(&principal, Action::Monitor, Resource::Region).await {
        Ok(()) => next.run(request).await,
        Err(error) => refuse(error),
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_does_not_read_its_response_is_closed() {
        let ((mut near, far), start) = (duplex(1024), Instant::now());
        near.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        let routes = Router::new().route("/", get(async || "x".repeat(1 << 20)));
        let served = connection(routes, false, Box::new(far), Arrival::detached("http", None));
        assert!(timeout(2 * STALL_TIME_MAX, served).await.unwrap().is_err());
        assert_eq!(start.elapsed(), STALL_TIME_MAX);
    }
}
