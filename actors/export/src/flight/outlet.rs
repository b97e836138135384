//! The body of a DoGet's response.
//!
//! tonic would copy each message into a buffer of its own, and never say when that has been written. Here a message
//! is framed once, and its sender waits until the connection has let go of it, so credit covers it to the end.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use arrow_flight::FlightData;
use geminga_client::Bytes;
use geminga_protocol::Result;
use hyper::HeaderMap;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Status;

use super::{Caller, status};
use crate::feed::{Meter, failed};

/// How long a client may take over one piece while others wait for memory.
const STALL_MAX: Duration = Duration::from_secs(10);
const PIECE_BYTES: usize = 2 << 20;

/// A message as gRPC frames it: not compressed, and behind its length.
pub(super) fn frame(data: &FlightData) -> Bytes {
    let length = data.encoded_len();
    let mut framed = Vec::with_capacity(5 + length);
    framed.push(0);
    framed.extend((length as u32).to_be_bytes());
    data.encode(&mut framed).expect("a vector grows");
    framed.into()
}

/// The sending end.
pub(super) struct Outlet {
    pieces: mpsc::Sender<Bytes>,
    meter: Arc<Meter>,
    /// Closes the connection, which alone frees what it has been handed.
    stalled: Arc<Notify>,
}

/// Tells its sender when it is dropped.
struct Piece {
    bytes: Bytes,
    _written: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Outlet {
    /// Returns once the connection has written it all.
    pub async fn send(&self, mut framed: Bytes) {
        while !framed.is_empty() {
            let (_written, mut written) = oneshot::channel();
            let bytes = framed.split_to(framed.len().min(PIECE_BYTES));
            drop(self.pieces.send(Bytes::from_owner(Piece { bytes, _written })).await);
            while timeout(STALL_MAX, &mut written).await.is_err() {
                if self.meter.is_short() {
                    self.stalled.notify_one();
                }
            }
        }
    }
}

/// The receiving end. The task that sends ends with it, and its outcome is the call's status.
pub(super) struct Frames {
    pieces: mpsc::Receiver<Bytes>,
    task: JoinSet<Result<()>>,
    _caller: Arc<Caller>,
}

impl Frames {
    /// The sender has a task of its own, so that it notices a client that has stopped reading.
    pub fn start<F: Future<Output = Result<()>> + Send + 'static>(
        caller: Arc<Caller>,
        meter: Arc<Meter>,
        stalled: Arc<Notify>,
        send: impl FnOnce(Outlet) -> F,
    ) -> Self {
        let ((sender, pieces), mut task) = (mpsc::channel(1), JoinSet::new());
        let (sending, checked) = (send(Outlet { pieces: sender, meter, stalled }), caller.clone());
        task.spawn(async move {
            tokio::select! {
                biased;
                lapsed = checked.guard.lapsed(&checked.principal) => Err(lapsed),
                sent = sending => sent,
            }
        });
        Self { pieces, task, _caller: caller }
    }

    /// Has it take the place of a response's own body, by [`Frames::swap_in`].
    pub fn attach<T>(self, response: &mut tonic::Response<T>) {
        response.extensions_mut().insert(Arc::new(Mutex::new(Some(self))));
    }

    pub fn swap_in(mut response: hyper::Response<tonic::body::Body>) -> hyper::Response<tonic::body::Body> {
        let attached = response.extensions_mut().remove::<Arc<Mutex<Option<Self>>>>();
        match attached.and_then(|attached| attached.lock().take()) {
            Some(frames) => response.map(|_| tonic::body::Body::new(frames)),
            None => response,
        }
    }
}

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(piece) = ready!(self.pieces.poll_recv(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        Poll::Ready(ready!(self.task.poll_join_next(cx)).map(|ended| {
            let mut trailers = HeaderMap::new();
            let outcome = ended.map_err(failed).flatten().map_or_else(status, |()| Status::ok(""));
            // The code is added first, and only the message could fail.
            drop(outcome.add_header(&mut trailers));
            Ok(Frame::trailers(trailers))
        }))
    }
}
