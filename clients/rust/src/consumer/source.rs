//! One partition of a consumer, as the application's tasks and the partition's own task share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::ack_history::{AckHistory, Acked};
use super::acks::AckBook;
use super::credit::Load;
use super::transaction::Staging;
use crate::cluster::Topic;
use crate::tasks::{after, until};
use crate::{Error, ErrorCode, Message, Offset, Result, SubscriptionName, SubscriptionType};

pub(super) struct Source {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub subscription: SubscriptionName,
    pub kind: SubscriptionType,
    pub state: Mutex<State>,
    /// Rises, under the lock, whenever what was delivered so far is to be delivered again.
    generation: AtomicU64,
    /// A copy of [`AckBook::shadow_end`], so that handing a message out takes no lock.
    shadow_end: AtomicU64,
    /// Whether the history may have acks that the broker lacks.
    has_moved: AtomicBool,
    /// Wakes the partition's task.
    pub wake: Notify,
    /// Notified when acks become durable, and when the task ends.
    pub progress: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub acks: AckBook,
    /// Each has a transaction waiting for it.
    pub stagings: Vec<Staging>,
    /// What is prefetched and not yet handed out.
    pub held: Load,
    /// The generation that the last seek began. Acks of earlier ones are void.
    pub sought: u64,
    /// The generation that began in the present region. The offsets of earlier ones mean nothing here.
    pub moved: u64,
    /// Kept only by a client that has another region to move to.
    pub history: Option<AckHistory>,
    /// Whether a move has cost acks their way to the broker since the application was last told.
    pub stranded: bool,
    /// When its present attachment began, unless it has none.
    pub attached: Option<Instant>,
    /// Those who want the broker to confirm that attachment. They are dropped with it.
    pub awaiting_confirmation: Vec<oneshot::Sender<()>>,
    /// Set during a seek, when the task must stay detached.
    pub paused: bool,
    pub closing: bool,
    /// Why the task has ended.
    pub ended: Option<Error>,
}

impl Source {
    pub fn new(
        topic: Arc<Topic>,
        partition: u32,
        subscription: SubscriptionName,
        kind: SubscriptionType,
    ) -> Self {
        let state =
            State { history: topic.cluster.has_standby().then(AckHistory::default), ..State::default() }
                .into();
        let (generation, shadow_end, has_moved, wake, progress) = Default::default();
        Self {
            topic,
            partition,
            subscription,
            kind,
            state,
            generation,
            shadow_end,
            has_moved,
            wake,
            progress,
        }
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Outdates what was delivered so far, and returns the new generation.
    pub fn rewind(&self, state: &mut State) -> u64 {
        state.acks.rewind();
        self.shadow_end.store(state.acks.shadow_end(), Ordering::Release);
        self.generation.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// Outdates what was delivered so far, and its acks too.
    pub fn void(&self, state: &mut State) -> u64 {
        state.acks.void();
        state.history.iter_mut().for_each(AckHistory::forget);
        state.sought = self.rewind(state);
        self.progress.notify_waiters();
        state.sought
    }

    /// Drops every offset, for a partition that numbers its messages differently. The history stays.
    pub fn relocate(&self, state: &mut State) -> u64 {
        state.stranded |= !state.acks.is_settled();
        state.history.iter_mut().for_each(AckHistory::strand);
        self.has_moved.store(state.history.is_some(), Ordering::Release);
        state.acks.void();
        state.moved = self.rewind(state);
        self.progress.notify_waiters();
        state.moved
    }

    /// Fails, once, if a move has left acks that no region is known to have.
    pub fn report_stranded(&self) -> Result<()> {
        let mut state = self.state.lock();
        let lost =
            std::mem::take(&mut state.stranded) && state.history.as_mut().is_none_or(AckHistory::take_owed);
        if lost { self.stranded() } else { Ok(()) }
    }

    fn stranded(&self) -> Result<()> {
        let (partition, topic) = (self.partition, &self.topic.name);
        let message = format!(
            "the client changed region before acks to partition {partition} of {topic} were durable, so another consumer may get their messages"
        );
        // A topic that stores nothing never delivers again what an earlier owner did.
        if topic.is_persistent() { Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, message)) } else { Ok(()) }
    }

    /// Whether the application has acked a message that was delivered again, after a reconnection or by
    /// another region. That region is then sent the ack, under its own offset.
    #[inline]
    pub fn is_shadowed<T>(&self, message: &Message<T>) -> bool {
        let is_on_trail =
            |history: &AckHistory| history.is_acked(message.origin(), message.origin_sequence());
        if self.has_moved.load(Ordering::Acquire)
            && self.state.lock().history.as_ref().is_some_and(is_on_trail)
        {
            super::Delivery(message.clone()).ack();
            return true;
        }
        message.offset() < self.shadow_end.load(Ordering::Acquire)
            && self.state.lock().acks.is_shadowed(message.offset(), message.is_out_of_order())
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.wake.notify_one();
    }

    /// When the present attachment began, once the broker has answered on it. A connection that has broken
    /// may not have been noticed yet, such as just after the process was frozen.
    pub async fn confirm_attached(&self) -> Option<Instant> {
        let ((doubter, confirmed), mut since) = (oneshot::channel(), None);
        self.change(|state| {
            since = state.attached;
            state.awaiting_confirmation.extend(since.map(|_| doubter));
        });
        confirmed.await.ok().and(since)
    }

    /// Waits until the acks made before this call are durable.
    pub fn flush(&self) -> impl Future<Output = Result<()>> {
        let rounds = self.state.lock().acks.rounds_begun();
        let deadline = after(self.topic.cluster.settings.timeout);
        let durable = until(&self.progress, move || {
            let state = self.state.lock();
            if state.acks.rounds_done() >= rounds { Some(Ok(())) } else { state.ended.clone().map(Err) }
        });
        async move {
            timeout_at(deadline, durable).await.unwrap_or_else(|_| {
                let (partition, topic) = (self.partition, &self.topic.name);
                let message = format!("timed out: acks to partition {partition} of {topic} are not durable yet, so their messages may come again");
                Err(Error::unavailable(message))
            })
        }
    }
}

/// Where the acks of one delivery go.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub(super) source: Arc<Source>,
    pub(super) generation: u64,
}

impl Receipt {
    /// Whether the delivery is still this consumer's to handle.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.generation == self.source.generation()
    }

    /// Acks a chunk that is not a message's last.
    #[inline]
    pub(super) fn ack_chunk(&self, offset: Offset) {
        let mut state = self.source.state.lock();
        if self.generation >= state.sought.max(state.moved) {
            self.ack_offset(&mut state, offset, false);
        }
    }

    #[inline]
    pub(super) fn ack<T>(&self, message: &Message<T>, cumulative: bool) {
        let state = &mut *self.source.state.lock();
        if self.generation < state.sought {
            return;
        }
        let is_here = self.generation >= state.moved;
        if is_here {
            self.ack_offset(state, message.offset(), cumulative);
        }
        state.stranded |= !is_here;
        if let Some(history) = &mut state.history {
            let through = cumulative.then_some((self.generation, message.offset()));
            let acked = Acked { origin: message.origin(), sequence: message.origin_sequence(), through };
            history.ack(acked, is_here.then(|| state.acks.rounds_begun()));
        }
    }

    /// Waits until the acks so far are durable, and fails if this delivery's went nowhere.
    pub(super) async fn flush(&self) -> Result<()> {
        self.source.flush().await?;
        let is_here = self.generation >= self.source.state.lock().moved;
        if is_here { Ok(()) } else { self.source.stranded() }
    }

    #[inline]
    fn ack_offset(&self, state: &mut State, offset: Offset, cumulative: bool) {
        let outdated = !self.is_current();
        if state.acks.ack(offset, cumulative, outdated) {
            self.source.wake.notify_one();
        }
        if outdated || cumulative {
            self.source.shadow_end.store(state.acks.shadow_end(), Ordering::Release);
        }
    }

    pub(super) fn nack(&self, offset: Offset, delay: Option<Duration>) {
        self.source.change(|state| {
            if self.is_current() {
                state.acks.nack(offset, delay.map(super::millis));
            }
        });
    }
}

/// Receipts are equal when one attachment to one partition gave them.
impl PartialEq for Receipt {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.generation == other.generation
    }
}
