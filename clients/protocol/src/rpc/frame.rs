//! Frames: two big-endian `u32` lengths, a postcard head, and the [`Payload`](super::Payload)s it names.
//!
//! The head is a call's number and then its request or response. A frame with both lengths zero is a
//! heartbeat, which each side sends every second.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::method::{UnknownMethod, methods};
use super::wrappers::with_payloads;
use crate::limits::FRAME_PAYLOAD_BYTES_MAX;

const PREFIX_BYTES: usize = 8;
const HEARTBEAT: Duration = Duration::from_secs(1);
const READ_AHEAD_BYTES: usize = 16 << 10;
/// A smaller payload is cheaper to copy than to give a slice of its own in a vectored write.
const COPY_BYTES_MAX: usize = 2 << 10;

/// The lengths at the front of a frame, which are within the limits.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    /// The size of the structured part.
    pub head_bytes: usize,
    /// The size of the payloads.
    pub payload_bytes: usize,
}

/// Reads frames in two steps, so that a server can take credit for one before it allocates.
pub struct FrameReader<R> {
    source: R,
    ahead: BytesMut,
    head_bytes_max: usize,
    silence_max: Duration,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// Reading fails on a head over `head_bytes_max`, or when nothing arrives for `silence_max`.
    pub fn new(source: R, head_bytes_max: usize, silence_max: Duration) -> Self {
        Self { source, ahead: BytesMut::new(), head_bytes_max, silence_max }
    }

    /// Reads the next frame's lengths, or `None` if the peer closed the connection between frames.
    pub async fn prefix(&mut self) -> io::Result<Option<Prefix>> {
        loop {
            while self.ahead.len() < PREFIX_BYTES {
                self.ahead.reserve(READ_AHEAD_BYTES);
                if timeout(self.silence_max, self.source.read_buf(&mut self.ahead)).await?? == 0 {
                    return if self.ahead.is_empty() { Ok(None) } else { Err(cut_short()) };
                }
            }
            let (head_bytes, payload_bytes) = (self.ahead.get_u32() as usize, self.ahead.get_u32() as usize);
            check_sizes(head_bytes, self.head_bytes_max, payload_bytes)?;
            if head_bytes + payload_bytes > 0 {
                return Ok(Some(Prefix { head_bytes, payload_bytes }));
            }
        }
    }

    /// Reads the rest of the frame. Its payloads share one allocation that holds nothing but this frame.
    pub async fn body<T: DeserializeOwned>(&mut self, prefix: Prefix) -> io::Result<(u64, T)> {
        decode(self.rest(prefix).await?, prefix)
    }

    /// Like [`Self::body`], for a call of a service whose requests are `T`. A newer caller may know more methods.
    pub async fn request<T: DeserializeOwned>(
        &mut self,
        prefix: Prefix,
    ) -> io::Result<(u64, Result<T, UnknownMethod>)> {
        let frame = self.rest(prefix).await?;
        let error = match decode(frame.clone(), prefix) {
            Ok((call, request)) => return Ok((call, Ok(request))),
            Err(error) => error,
        };
        match postcard::from_bytes::<(u64, u32)>(&frame[..prefix.head_bytes]) {
            Ok((call, method)) => match methods::<T>().get(method as usize) {
                Some(name) if name.starts_with("Retired") => Ok((call, Err(UnknownMethod::retired(method)))),
                Some(name) => Err(invalid(format!("in {name}, {error}"))),
                None => Ok((call, Err(UnknownMethod::new(method)))),
            },
            Err(_) => Err(error),
        }
    }

    async fn rest(&mut self, prefix: Prefix) -> io::Result<Bytes> {
        let size = prefix.head_bytes + prefix.payload_bytes;
        let mut frame = Vec::with_capacity(size);
        frame.put((&mut self.ahead).take(size));
        while frame.len() < size {
            let missing = size - frame.len();
            let mut room = (&mut frame).limit(missing);
            if timeout(self.silence_max, self.source.read_buf(&mut room)).await?? == 0 {
                return Err(cut_short());
            }
        }
        Ok(frame.into())
    }
}

fn decode<T: DeserializeOwned>(mut frame: Bytes, prefix: Prefix) -> io::Result<(u64, T)> {
    let payloads = VecDeque::from([frame.split_off(prefix.head_bytes)]);
    match with_payloads(payloads, || postcard::take_from_bytes(&frame)) {
        (Ok((message, [])), rest) if rest.iter().all(Bytes::is_empty) => Ok(message),
        (Ok(_), _) => Err(invalid("a frame has bytes left over".into())),
        (Err(error), _) => Err(invalid(format!("a frame is malformed: {error}"))),
    }
}

/// Queues frames, and writes them in as few calls as it can.
pub struct FrameWriter<W> {
    sink: W,
    pieces: VecDeque<Bytes>,
    /// Heads and small payloads that follow the last of `pieces`.
    open: BytesMut,
    head: Vec<u8>,
    queued_bytes: usize,
    head_bytes_max: usize,
    heartbeat: Interval,
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    /// `head_bytes_max` is what the peer accepts.
    pub fn new(sink: W, head_bytes_max: usize) -> Self {
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (pieces, open, head) = Default::default();
        Self { sink, pieces, open, head, queued_bytes: 0, head_bytes_max, heartbeat }
    }

    /// The bytes that are not written yet. The caller bounds them.
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Queues a frame, or nothing if it is over the limits.
    pub fn push(&mut self, call: u64, message: &impl Serialize) -> io::Result<()> {
        self.head.clear();
        let (written, payloads) =
            with_payloads(VecDeque::new(), || postcard::to_io(&(call, message), &mut self.head).map(drop));
        written.map_err(|error| invalid(format!("a frame cannot be encoded: {error}")))?;
        let payload_bytes = payloads.iter().map(Bytes::len).sum();
        check_sizes(self.head.len(), self.head_bytes_max, payload_bytes)?;

        self.open.put_u32(self.head.len() as u32);
        self.open.put_u32(payload_bytes as u32);
        self.open.put_slice(&self.head);
        for payload in payloads {
            if payload.len() <= COPY_BYTES_MAX {
                self.open.put_slice(&payload);
            } else {
                self.close_piece();
                self.pieces.push_back(payload);
            }
        }
        self.queued_bytes += PREFIX_BYTES + self.head.len() + payload_bytes;
        Ok(())
    }

    /// Writes what is queued, and a heartbeat when one is due. It also arranges a wake-up for the next.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.heartbeat.poll_tick(cx).is_ready() {
            if self.queued_bytes == 0 {
                self.open.put_bytes(0, PREFIX_BYTES);
                self.queued_bytes = PREFIX_BYTES;
            }
        }
        self.close_piece();
        while !self.pieces.is_empty() {
            let slices: Vec<_> = self.pieces.iter().take(64).map(|piece| IoSlice::new(piece)).collect();
            let mut written = ready!(Pin::new(&mut self.sink).poll_write_vectored(cx, &slices))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.queued_bytes -= written;
            while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.pieces.front_mut() {
                piece.advance(written);
            }
        }
        Pin::new(&mut self.sink).poll_flush(cx)
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back(self.open.split().freeze());
        }
    }
}

fn check_sizes(head_bytes: usize, head_bytes_max: usize, payload_bytes: usize) -> io::Result<()> {
    if head_bytes > head_bytes_max || payload_bytes > FRAME_PAYLOAD_BYTES_MAX {
        let limits = format!("{head_bytes_max} and {FRAME_PAYLOAD_BYTES_MAX}");
        return Err(invalid(format!("a frame of {head_bytes} and {payload_bytes} bytes is over {limits}")));
    }
    Ok(())
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed within a frame")
}
