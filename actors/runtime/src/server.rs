//! The serving side of the RPC transport: the call loop.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::stream::{FuturesUnordered, try_unfold};
use futures::{FutureExt, StreamExt};
use geminga_protocol::limits::{REQUEST_HEAD_BYTES_MAX, RESPONSE_HEAD_BYTES_MAX};
use geminga_protocol::rpc::frame::{FrameReader, FrameWriter};
use geminga_protocol::rpc::{self, Socket};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

pub use crate::accept::*;
pub use crate::faults::{during, fault};
use crate::{Credit, MemoryPool};

/// The most calls in progress on one connection. Reading waits beyond it.
const CALLS_MAX: usize = 1 << 16;
/// A client sends a heartbeat every second, so one that is silent for this long is frozen or cut off.
const SILENCE_MAX: Duration = Duration::from_secs(10);
/// How long a peer may hold credit by sending one frame slowly.
const FRAME_TIME_MAX: Duration = Duration::from_secs(30);
/// With this much unwritten, calls wait, so that replies cannot pile up behind a slow reader.
const UNWRITTEN_BYTES_MAX: usize = 4 << 20;
/// What a call costs in memory apart from its frame.
const CALL_BYTES: usize = 1 << 10;
/// What a byte of a head that lists payloads stands for: each takes a few there, and hundreds once it is an entry.
const LISTED_BYTES: usize = 64;

/// What a connection's requests take credit from.
#[derive(Clone, Debug)]
pub struct Admission {
    /// For requests that carry payloads.
    pub payloads: MemoryPool,
    /// For the others.
    pub control: MemoryPool,
    /// What replies hold credit from, whose [patience](MemoryPool::patience) a peer that stops reading gets.
    pub replies: MemoryPool,
}

/// Serves calls until the peer closes the connection or breaks the protocol.
///
/// `handle` gets each request with the credit taken for it, which it holds for as long as the request's
/// data is in memory. Its future is first polled before the next request is read, so whatever it does
/// before its first wait happens in the order of the wire. An error from it closes the connection.
///
/// A method past the end of the service is refused as `UNSUPPORTED`, so each must return the protocol's `Result`.
pub async fn serve_calls<Request, Response, Answer, E>(
    socket: Box<dyn Socket>,
    admission: &Admission,
    mut handle: impl FnMut(Request, Credit) -> Answer,
) -> io::Result<()>
where
    Request: DeserializeOwned,
    Response: Serialize,
    Answer: Future<Output = Result<Response, E>>,
    E: std::error::Error + Send + Sync + 'static,
{
    let (read_half, write_half) = tokio::io::split(socket);
    let (payloads, control) = (&admission.payloads.part(2), &admission.control.part(2));
    let reader = FrameReader::new(read_half, REQUEST_HEAD_BYTES_MAX, SILENCE_MAX);
    let mut requests = pin!(try_unfold(reader, |mut reader| async move {
        let Some(prefix) = reader.prefix().await? else { return io::Result::Ok(None) };
        let (share, weight) = if prefix.payload_bytes > 0 { (payloads, LISTED_BYTES) } else { (control, 1) };
        let credit = share.take(CALL_BYTES + weight * prefix.head_bytes + prefix.payload_bytes).await;
        let (call, request) = timeout(FRAME_TIME_MAX, reader.request(prefix)).await??;
        Ok(Some(((call, request, credit), reader)))
    }));
    let mut writer = FrameWriter::new(write_half, RESPONSE_HEAD_BYTES_MAX);
    let mut calls = FuturesUnordered::new();
    let mut last_progress = Instant::now();

    poll_fn(|cx| {
        loop {
            while writer.queued_bytes() < UNWRITTEN_BYTES_MAX {
                if let Poll::Ready(Some((call, answer))) = calls.poll_next_unpin(cx) {
                    writer.push(call, &Result::map_err(answer, io::Error::other)?)?;
                } else if calls.len() < CALLS_MAX
                    && let Poll::Ready(next) = requests.poll_next_unpin(cx)
                {
                    let next = next.transpose().map_err(|error| during("reading a call", error))?;
                    let Some((call, request, credit)) = next else { return Poll::Ready(Ok(())) };
                    match request {
                        Ok(request) => {
                            calls.push(rpc::start(handle(request, credit)).map(move |answer| (call, answer)));
                        }
                        Err(unknown) => writer.push(call, &unknown)?,
                    }
                } else {
                    break;
                }
            }
            // The writer's heartbeat wakes this task every second, which is what notices a stall.
            let unwritten = writer.queued_bytes();
            if writer.poll_flush(cx)?.is_ready() || writer.queued_bytes() < unwritten {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > admission.replies.patience() {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the peer is not reading")));
            }
            if unwritten < UNWRITTEN_BYTES_MAX || writer.queued_bytes() >= UNWRITTEN_BYTES_MAX {
                return Poll::Pending;
            }
        }
    })
    .await
}

#[cfg(test)]
mod tests;
