//! How a send ends, and the handle that waits for it.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use geminga_protocol::messaging::Receipt;
use parking_lot::Mutex;

use crate::{Error, ErrorCode, MessageId, Offset};

/// A send that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sent {
    /// The message is stored.
    #[non_exhaustive]
    Stored {
        /// Its identity, which has its partition.
        id: MessageId,
        /// Its place in that partition, in this region.
        offset: Offset,
    },
    /// The message is stored, once, and was before: by a try whose answer was lost, or by an earlier
    /// producer of this name. Its id is not known.
    Duplicate,
    /// The message is on its way, and a crash may lose it: the ack level is below `All`, or the topic is
    /// non-persistent.
    Accepted,
}

/// A send that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The message is not stored and never will be, so sending it again cannot duplicate it.
    #[error("not stored: {0}")]
    Refused(Error),
    /// The message may be stored, at most once, or may not be.
    #[error("may or may not be stored: {0}")]
    Unknown(Error),
}

impl SendError {
    /// What went wrong.
    pub fn reason(&self) -> &Error {
        match self {
            Self::Refused(error) | Self::Unknown(error) => error,
        }
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        let code = match &error {
            SendError::Refused(reason) => reason.code(),
            SendError::Unknown(_) => ErrorCode::OUTCOME_UNKNOWN,
        };
        Self::new(code, error.to_string())
    }
}

/// Whether the application has heard of a failure. Until it has, the partition takes no more messages.
pub(super) type Told = Arc<AtomicBool>;

/// Where the outcome of one batch goes.
#[derive(Debug)]
pub(super) struct Slot {
    partition: u32,
    outcome: OnceLock<Result<Receipt, (SendError, Told)>>,
    waiting: Mutex<Vec<Waker>>,
}

impl Slot {
    pub fn new(partition: u32) -> Arc<Self> {
        Arc::new(Self { partition, outcome: OnceLock::new(), waiting: Mutex::default() })
    }

    /// Sets the outcome, unless it has one.
    pub fn fill(&self, outcome: Result<Receipt, (SendError, Told)>) {
        self.outcome.get_or_init(|| outcome);
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}

/// The outcome of one send, as a future. Dropping it does not stop the send, and
/// [`Producer::flush`](crate::Producer::flush) still reports a failure.
#[derive(Debug)]
pub struct Confirmation {
    slot: Arc<Slot>,
    index: u32,
    /// Its place among the slot's wakers, once it has been polled.
    waker: Option<u32>,
    /// Whether a failure that it gives counts as told to the application.
    tells: bool,
}

impl Confirmation {
    #[inline]
    pub(super) fn new(slot: Arc<Slot>, index: u32) -> Self {
        Self { slot, index, waker: None, tells: true }
    }

    /// Another way to the same outcome, for tracing or counting. Seeing a failure through it does not count as
    /// being told, so the partition stays halted until the application itself has heard.
    #[must_use]
    pub fn observer(&self) -> Self {
        Self { tells: false, ..Self::new(self.slot.clone(), self.index) }
    }

    /// Another way to the outcome of a batch that this message has begun.
    #[inline]
    pub(super) fn of_new_batch(&self) -> Option<Self> {
        (self.index == 0).then(|| Self::new(self.slot.clone(), 0))
    }

    /// The partition that the message goes to.
    pub fn partition(&self) -> u32 {
        self.slot.partition
    }

    /// The outcome, if the send has ended.
    pub fn outcome(&self) -> Option<Result<Sent, SendError>> {
        Some(match self.slot.outcome.get()? {
            Ok(Receipt::Stored { duplicates, offset, origin, sequence }) if self.index >= *duplicates => {
                let step = u64::from(self.index - duplicates);
                let id = MessageId {
                    origin: origin.clone(),
                    partition: self.slot.partition,
                    sequence: sequence + step,
                };
                Ok(Sent::Stored { id, offset: offset + step })
            }
            Ok(Receipt::Stored { .. } | Receipt::Duplicate) => Ok(Sent::Duplicate),
            Ok(Receipt::Accepted) => Ok(Sent::Accepted),
            Err((error, told)) => {
                told.fetch_or(self.tells, Ordering::Relaxed);
                Err(error.clone())
            }
        })
    }
}

impl Future for Confirmation {
    type Output = Result<Sent, SendError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        let mut waiting = this.slot.waiting.lock();
        if let Some(waker) = this.waker.and_then(|at| waiting.get_mut(at as usize)) {
            waker.clone_from(cx.waker());
        } else {
            this.waker = Some(waiting.len() as u32);
            waiting.push(cx.waker().clone());
        }
        drop(waiting);
        // The slot may have been filled just before the waker went in.
        this.outcome().map_or(Poll::Pending, Poll::Ready)
    }
}
