//! One partition's batches from their first try to their end: what to send, resend and report.

use std::collections::VecDeque;
use std::time::Duration;

use geminga_protocol::messaging::{Publish, Receipt};
use tokio::time::Instant;

use crate::{Error, ErrorCode, InDoubt, Remedy, Result, SendError};

/// The most batches in flight to one partition.
const WINDOW_MAX: usize = 256;

/// `T` is what the caller gets back when a batch ends.
#[derive(Debug)]
pub(super) struct Outbox<T> {
    batches: VecDeque<Pending<T>>,
    /// How many of `batches` were sent on this attachment.
    sent: usize,
    /// How many of those were answered after the first error. They are sent again whatever the answer.
    answered: usize,
    turn: u64,
    /// Starts again from 1 after an error, so that a throttled producer does not resend all it holds.
    window: usize,
    /// Why the attachment can take no more.
    broken: Option<Error>,
    /// When a batch was last confirmed, or the first one came.
    progress: Instant,
    timeout: Duration,
}

#[derive(Debug)]
struct Pending<T> {
    request: Publish,
    ticket: T,
    /// Whether a try that is over may have stored it.
    in_doubt: bool,
}

impl<T> Outbox<T> {
    pub fn new(timeout: Duration, now: Instant) -> Self {
        let batches = VecDeque::new();
        Self {
            batches,
            sent: 0,
            answered: 0,
            turn: 0,
            window: WINDOW_MAX,
            broken: None,
            progress: now,
            timeout,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn has_room(&self) -> bool {
        self.batches.len() < self.window
    }

    pub fn push(&mut self, request: Publish, ticket: T, now: Instant) {
        if self.batches.is_empty() {
            self.progress = now;
        }
        self.batches.push_back(Pending { request, ticket, in_doubt: false });
    }

    /// The next batch to put on the wire. Its answer goes to [`Self::answer`], in this order.
    pub fn transmit(&mut self) -> Option<(Publish, &T)> {
        let next =
            self.batches.get(self.sent).filter(|_| self.broken.is_none() && self.sent < self.window)?;
        let request = Publish { turn: self.turn, ..next.request.clone() };
        self.sent += 1;
        self.turn += 1;
        Some((request, &next.ticket))
    }

    /// Takes the answer to the oldest unanswered batch, and returns the batch if that confirms it.
    pub fn answer(&mut self, answer: Result<Receipt>, now: Instant) -> Option<(T, Receipt)> {
        match answer {
            Ok(receipt) if self.broken.is_none() => {
                self.sent -= 1;
                self.window = WINDOW_MAX.min(self.window + 1);
                self.progress = now;
                return self.batches.pop_front().map(|batch| (batch.ticket, receipt));
            }
            Ok(_) => self.batches[self.answered].in_doubt = true,
            Err(error) => {
                self.batches[self.answered].in_doubt |= error.code() == ErrorCode::OUTCOME_UNKNOWN;
                self.window = 1;
                self.broken.get_or_insert(error);
            }
        }
        self.answered += 1;
        None
    }

    /// Notes that the attachment is gone, though no batch has said so.
    pub fn detach(&mut self, why: Error) {
        self.broken.get_or_insert(why);
    }

    /// Gives up on the answers still to come, which must be dropped, and on the attachment.
    pub fn abandon(&mut self, why: Error) {
        self.batches.range_mut(self.answered..self.sent).for_each(|batch| batch.in_doubt = true);
        self.answered = self.sent;
        self.detach(why);
    }

    /// Why the batches cannot go on to a partition that knows nothing of the earlier ones, if they cannot.
    pub fn obstacle(&self, in_doubt: InDoubt) -> Option<Error> {
        if self.batches.front()?.request.chunk.is_some_and(|chunk| chunk.index > 0) {
            return Some(Error::unavailable("the client changed region in the middle of a chunked message"));
        }
        (in_doubt == InDoubt::Report && self.batches.iter().any(|batch| batch.in_doubt))
            .then(|| Error::unavailable("the client changed region with sends unanswered"))
    }

    /// Why a new attachment is needed, once every answer on the old one is in.
    pub fn stalled(&self) -> Option<&Error> {
        self.broken.as_ref().filter(|_| self.answered == self.sent)
    }

    /// The batch that the attachment has stalled at, if it was refused with this code.
    pub fn refused_with(&self, code: ErrorCode) -> Option<&T> {
        self.stalled()
            .filter(|error| error.code() == code)
            .and(self.batches.front())
            .map(|batch| &batch.ticket)
    }

    /// Gives up on the first few batches once it has stalled, and has the others go on with the next attachment.
    pub fn withdraw(&mut self, is_unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        (self.sent, self.answered) = (0, 0);
        self.broken = self.broken.take().map(|error| Error::new(ErrorCode::DETACHED, error.to_string()));
        std::iter::from_fn(|| self.batches.pop_front_if(|batch| is_unwanted(&batch.ticket)))
            .map(|batch| batch.ticket)
            .collect()
    }

    /// Starts over on a new attachment.
    pub fn attached(&mut self) {
        (self.sent, self.answered, self.turn, self.broken) = (0, 0, 0, None);
    }

    /// When the batches time out, unless one is confirmed first.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.is_empty()).then(|| self.progress + self.timeout)
    }

    /// Why the batches must be given up, if they must.
    pub fn verdict(&self, now: Instant) -> Option<Error> {
        let deadline = self.deadline()?;
        if let Some(error) = self.stalled().filter(|error| error.remedy() != Remedy::Retry) {
            return Some(error.clone());
        }
        (deadline <= now).then(|| match &self.broken {
            Some(error) => Error::unavailable(format!("timed out: {error}")),
            None => Error::unavailable("timed out: the broker did not answer"),
        })
    }

    /// Gives up on every batch, so that none is stored after one that was not. Answers still to come
    /// must be dropped.
    pub fn fail(&mut self, error: &Error) -> Vec<(T, SendError)> {
        let unanswered = self.answered..self.sent;
        (self.sent, self.answered) = (0, 0);
        self.broken = Some(Error::new(ErrorCode::DETACHED, error.to_string()));
        let end = |(at, batch): (usize, Pending<T>)| match batch.in_doubt || unanswered.contains(&at) {
            true => (batch.ticket, SendError::Unknown(error.clone())),
            false => (batch.ticket, SendError::Refused(error.clone())),
        };
        self.batches.drain(..).enumerate().map(end).collect()
    }
}
