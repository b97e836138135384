//! The frames that wait to be written to one connection, in order.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use geminga_entry::pulsar::Parts;
use geminga_runtime::{Credit, MemoryPool};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::commands::{Command, Empty};
use crate::frame;

const FRAMES_MAX: usize = 1024;
/// Converted messages can be larger than the entries that the node's budget counts.
const BYTES_MAX: usize = 4 << 20;
/// Pings go even while back-pressure keeps the client's own from being read, so that it does not give up.
const PING_INTERVAL: Duration = Duration::from_secs(15);

struct Queued {
    front: Vec<u8>,
    body: Parts,
    _credit: (Credit, Option<Arc<Credit>>),
}

/// Once the connection has ended, whatever is sent here is dropped.
#[derive(Clone)]
pub(crate) struct Outbox {
    frames: mpsc::Sender<Queued>,
    room: MemoryPool,
}

impl Outbox {
    /// An outbox, and the work of writing it out. A peer that stops reading gets the patience of `reads`.
    pub fn new(
        sink: impl AsyncWrite + Unpin,
        reads: MemoryPool,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (frames, queued) = mpsc::channel(FRAMES_MAX);
        (Self { frames, room: MemoryPool::new(BYTES_MAX) }, write(sink, queued, reads))
    }

    pub async fn send(&self, command: Command) {
        self.send_with(command, Parts::default(), None).await;
    }

    /// `credit` is held until the body has been written.
    pub async fn send_with(&self, command: Command, body: Parts, credit: Option<Arc<Credit>>) {
        let body_bytes = body.head.len() + body.payload.len();
        let front = frame::encode(&command, body_bytes);
        let room = self.room.take(front.len() + body_bytes).await;
        drop(self.frames.send(Queued { front, body, _credit: (room, credit) }).await);
    }
}

async fn write(
    sink: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<Queued>,
    reads: MemoryPool,
) -> io::Result<()> {
    let mut sink = BufWriter::with_capacity(32 << 10, sink);
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut frames = Vec::new();
    loop {
        let ping = tokio::select! {
            biased;
            _ = pings.tick() => frame::encode(&Command::Ping(Empty {}), 0),
            taken = queued.recv_many(&mut frames, FRAMES_MAX) => match taken {
                0 => return Ok(()),
                _ => Vec::new(),
            },
        };
        reads.limit_write_time(sink.write_all(&ping)).await?;
        for frame in frames.drain(..) {
            let mut parts = [&frame.front[..], &frame.body.head, &frame.body.payload].map(IoSlice::new);
            reads.write_all_in_time(&mut sink, &mut parts).await?;
        }
        reads.limit_write_time(sink.flush()).await?;
    }
}
