//! The frames for one producer or consumer, and what is said for it while it is not attached.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_protocol::Error;
use tokio::sync::mpsc;

use crate::brake::{Brake, Braking};
use crate::commands::{AckResponse, Command, StatsResponse};
use crate::errors::{self, Refusal};
use crate::frame::Frame;
use crate::outbox::Outbox;

/// Each holds credit as well.
const FRAMES_MAX: usize = 256;

/// The connection's end of an [`Inbox`].
pub(crate) struct Inlet {
    frames: mpsc::Sender<(Frame, Option<Braking>)>,
    is_paced: Arc<AtomicBool>,
}

impl Inlet {
    pub fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }

    /// Gives the frame back if the inbox is closed.
    pub async fn deliver(&self, frame: Frame, brake: &Brake) -> Option<Frame> {
        let braking = self.is_paced.load(Ordering::Relaxed).then(|| brake.apply());
        self.frames.send((frame, braking)).await.err().map(|closed| closed.0.0)
    }
}

pub(crate) struct Inbox {
    frames: mpsc::Receiver<(Frame, Option<Braking>)>,
    is_paced: Arc<AtomicBool>,
    outbox: Outbox,
}

impl Inbox {
    pub fn new(outbox: Outbox) -> (Inlet, Self) {
        let (sender, frames) = mpsc::channel(FRAMES_MAX);
        let is_paced = Arc::<AtomicBool>::default();
        (Inlet { frames: sender, is_paced: is_paced.clone() }, Self { frames, is_paced, outbox })
    }

    /// While it is paced, each frame comes with the brake on. So none is read behind a send that causes a pause.
    pub fn set_paced(&self, is_paced: bool) {
        self.is_paced.store(is_paced, Ordering::Relaxed);
    }

    /// `None` once the connection has ended, or the client has given the id to another attachment.
    pub async fn next(&mut self) -> Option<(Frame, Option<Braking>)> {
        self.frames.recv().await
    }

    /// Waits for an attachment, unless the client closes it first. A refusal is answered to `request_id`.
    pub async fn attach<T>(
        &mut self,
        request_id: u64,
        attaching: impl Future<Output = Result<T, Refusal>>,
    ) -> Option<T> {
        let attached = {
            let mut attaching = std::pin::pin!(attaching);
            loop {
                let Frame { command, .. } = tokio::select! {
                    biased;
                    frame = self.frames.recv() => frame?.0,
                    attached = &mut attaching => break attached.map_err(|refusal| refusal.answer(request_id)),
                };
                if let Command::CloseProducer(close) | Command::CloseConsumer(close) = command {
                    break Err(Command::success(close.request_id));
                }
                answer_unattached(&self.outbox, command).await;
            }
        };
        match attached {
            Ok(attached) => Some(attached),
            Err(answer) => self.leave([answer]).await,
        }
    }

    /// Frees the id, and only then says the last words, on which the client may use it again.
    pub async fn leave<T>(&mut self, last_words: impl IntoIterator<Item = Command>) -> Option<T> {
        self.frames.close();
        for command in last_words {
            self.outbox.send(command).await;
        }
        while let Some((frame, _)) = self.frames.recv().await {
            answer_unattached(&self.outbox, frame.command).await;
        }
        None
    }
}

/// Answers a command for a producer or consumer that is not attached. Sends, flow and plain acks are dropped.
pub(crate) async fn answer_unattached(outbox: &Outbox, command: Command) {
    let refusal =
        Refusal::new(errors::METADATA, &Error::unavailable("the consumer is not attached: try again"));
    let (error, message) = (Some(refusal.code), Some(refusal.message.clone()));
    let answer = match command {
        Command::CloseProducer(close) | Command::CloseConsumer(close) => Command::success(close.request_id),
        Command::Unsubscribe(request) => refusal.answer(request.request_id),
        Command::Seek(request) => refusal.answer(request.request_id),
        Command::LastId(request) => refusal.answer(request.request_id),
        Command::Stats(request) => Command::StatsResponse(StatsResponse {
            request_id: request.request_id,
            error,
            message,
            ..Default::default()
        }),
        Command::Ack(ack) if ack.request_id.is_some() => Command::AckResponse(AckResponse {
            consumer_id: ack.consumer_id,
            request_id: ack.request_id,
            txn_least: ack.txn_least,
            txn_most: ack.txn_most,
            error,
            message,
        }),
        _ => return,
    };
    outbox.send(answer).await;
}
