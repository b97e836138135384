//! The calling side of a connection.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::{Either, ready};
use futures::stream::{BoxStream, try_unfold};
use futures::{Sink, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarpc::client::{Channel, Config};
use tarpc::{ClientMessage, Response};
use tokio::io::WriteHalf;
use tokio::task::{JoinHandle, unconstrained};

use super::frame::{FrameReader, FrameWriter};
use super::method::{UnknownMethod, number_of};
use super::{Network, ServiceId, Socket, handshake};
use crate::access::Credentials;
use crate::limits::{REQUEST_HEAD_BYTES_MAX, RESPONSE_HEAD_BYTES_MAX};

/// A server sends a heartbeat every second, so one that is silent for this long is frozen or cut off.
const SILENCE_MAX: Duration = Duration::from_secs(4);
const QUEUED_BYTES_MAX: usize = 1 << 20;
const CALLS_MAX: usize = 1 << 16;

/// An open connection and its tarpc client `C`. Dropping it closes the socket and fails its calls.
#[derive(Debug)]
pub struct Connection<C> {
    client: C,
    version: u16,
    dispatch: JoinHandle<()>,
}

impl<C> Connection<C> {
    /// The version that the handshake agreed on.
    pub fn version(&self) -> u16 {
        self.version
    }

    /// Whether the connection has broken. It never recovers: make a new one.
    pub fn is_closed(&self) -> bool {
        self.dispatch.is_finished()
    }
}

impl<C> std::ops::Deref for Connection<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl<C> Drop for Connection<C> {
    fn drop(&mut self) {
        self.dispatch.abort();
    }
}

/// Like [`connect_as`], with no credentials.
pub async fn connect<C, Request, Reply>(
    network: &dyn Network,
    address: &str,
    service: ServiceId,
) -> io::Result<Connection<C>>
where
    C: From<Channel<Request, Reply>>,
    Request: Serialize + Send + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    connect_as(network, address, service, &Credentials::None).await
}

/// Connects to a service. An error of kind `Unsupported` means that the peer is not that service, and
/// [`handshake::refusal`] tells whether it turned the client away.
pub async fn connect_as<C, Request, Reply>(
    network: &dyn Network,
    address: &str,
    service: ServiceId,
    credentials: &Credentials,
) -> io::Result<Connection<C>>
where
    C: From<Channel<Request, Reply>>,
    Request: Serialize + Send + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    let opening = async {
        let mut socket = network.connect(address).await?;
        let version = handshake::offer(&mut socket, service).await?;
        if service.needs_sign_in() {
            handshake::sign_in(&mut socket, credentials).await?;
        }
        io::Result::Ok((socket, version))
    };
    let (socket, version) = tokio::time::timeout(handshake::TIMEOUT, opening).await??;
    let (read_half, write_half) = tokio::io::split(socket);
    let reader = FrameReader::new(read_half, RESPONSE_HEAD_BYTES_MAX, SILENCE_MAX);
    let replies = try_unfold(reader, |mut reader| async move {
        let Some(prefix) = reader.prefix().await? else { return Ok(None) };
        let (request_id, reply) = reader.body(prefix).await?;
        Ok(Some((Response { request_id, message: Ok(reply) }, reader)))
    });
    let writer = FrameWriter::new(write_half, REQUEST_HEAD_BYTES_MAX);

    let mut config = Config::default();
    config.max_in_flight_requests = CALLS_MAX;
    config.pending_request_buffer = CALLS_MAX;
    let transport = Transport {
        replies: replies.boxed(),
        writer,
        sent: false,
        methods: service.methods_in(version),
        refused: VecDeque::new(),
    };
    let new = tarpc::client::new(config, transport);
    // Every pending call is told why the connection ended, so the dispatcher's own result adds nothing.
    let dispatch = tokio::spawn(async move { drop(new.dispatch.await) });
    Ok(Connection { client: new.client.into(), version, dispatch })
}

/// The context for a call: one with no deadline to speak of.
///
/// tarpc's deadlines follow the real clock and do not run while a call is queued. A call ends when its
/// connection does; wrap it in `tokio::time::timeout` to bound it further.
#[allow(clippy::disallowed_methods)] // tarpc takes only the real clock.
pub fn context() -> tarpc::context::Context {
    let mut context = tarpc::context::current();
    context.deadline = std::time::Instant::now() + Duration::from_secs(365 * 86_400);
    context
}

/// Puts a call in its connection's queue now, so that calls reach the server in the order of `start`s.
///
/// Left to the executor, pipelined calls are first polled in any order. `call` must reach the tarpc call
/// without waiting on anything else.
pub fn start<F: Future>(call: F) -> impl Future<Output = F::Output> {
    let mut call = Box::pin(unconstrained(call));
    match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Either::Left(ready(output)),
        Poll::Pending => Either::Right(call),
    }
}

struct Transport<Reply> {
    replies: BoxStream<'static, io::Result<Response<Reply>>>,
    writer: FrameWriter<WriteHalf<Box<dyn Socket>>>,
    /// Whether a call has gone out since replies were last looked for.
    sent: bool,
    /// How many methods the server has, if a call of any other would make it close the connection.
    methods: Option<u32>,
    /// The calls of those others, which are answered here. tarpc bounds them, as calls in flight.
    refused: VecDeque<(u64, UnknownMethod)>,
}

impl<Reply: DeserializeOwned> Stream for Transport<Reply> {
    type Item = io::Result<Response<Reply>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // After a call, tarpc's queue of deadlines wakes this task or not, depending on the real clock.
        // Waking it every time lets a simulation replay.
        if std::mem::take(&mut self.sent) {
            cx.waker().wake_by_ref();
        }
        if let Some((request_id, refusal)) = self.refused.pop_front() {
            let response = refusal.into_reply().map(|reply| Response { request_id, message: Ok(reply) });
            return Poll::Ready(Some(response.map_err(io::Error::other)));
        }
        self.replies.poll_next_unpin(cx)
    }
}

impl<Request: Serialize, Reply> Sink<ClientMessage<Request>> for Transport<Reply> {
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.writer.queued_bytes() < QUEUED_BYTES_MAX {
            return Poll::Ready(Ok(()));
        }
        self.writer.poll_flush(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, message: ClientMessage<Request>) -> io::Result<()> {
        self.sent = true;
        // A server finishes what it starts, and the reply to a dropped call is discarded.
        let ClientMessage::Request(request) = message else { return Ok(()) };
        if let Some(methods) = self.methods {
            let method = number_of(&request.message).map_err(io::Error::other)?;
            if method >= methods {
                self.refused.push_back((request.id, UnknownMethod::new(method)));
                return Ok(());
            }
        }
        self.writer.push(request.id, &request.message)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_flush(cx)
    }
}
