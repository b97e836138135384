//! One attachment's traffic: credit and acks out, deliveries in.

use std::pin::pin;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::{FuturesOrdered, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use geminga_protocol::messaging::{Ack, Delivery, Received};
use geminga_protocol::rpc::context;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::attachment::Attachment;
use super::credit::Load;
use super::inbox::Held;
use super::source::Receipt;
use super::transaction::Staging;
use super::{ChunkOverflow, Shared};
use crate::chunks::Step;
use crate::cluster::HANDOVER;
use crate::landmark::Landmark;
use crate::message::Arrival;
use crate::tasks::sleep_until;
use crate::{Error, ErrorCode, Remedy, Result, SubscriptionType};

/// With two waiting, the broker has one to answer while the other's answer is on its way.
const RECEIVES: usize = 2;
/// A partition that sends nothing this long after getting credit is taken to be idle, and gives up its turn.
const TURN: Duration = Duration::from_millis(10);
/// The most flow and nack calls under way. More nacks gather meanwhile.
const CALLS_MAX: usize = 64;

type Call<T> = BoxFuture<'static, Result<T>>;

/// Why a session ended, other than by an error.
pub(super) enum End {
    Closing,
    Sought,
    /// The client has changed region.
    Moved,
}

pub(super) struct Session<'a> {
    shared: &'a Shared,
    attachment: &'a Attachment,
    receipt: Receipt,
    /// The credit that the broker has, or will have once the calls under way arrive.
    balance: Load,
    receives: FuturesOrdered<Call<Received>>,
    acks: FuturesUnordered<Call<()>>,
    calls: FuturesUnordered<Call<()>>,
    waiting_for_turn: Option<BoxFuture<'a, Option<SemaphorePermit<'a>>>>,
    turn: Option<(Option<SemaphorePermit<'a>>, Instant)>,
    active: bool,
    /// Once the client has changed region, until when acks still go to this one.
    handover_end: Option<Instant>,
    /// Whether the broker has answered anything, so that the attachment is known to have worked.
    pub worked: bool,
    /// The furthest message that was sent over this attachment or an earlier one.
    pub landmark: Option<Landmark>,
}

impl<'a> Session<'a> {
    pub fn new(shared: &'a Shared, attachment: &'a Attachment, receipt: Receipt) -> Self {
        Self {
            shared,
            attachment,
            receipt,
            balance: Load::default(),
            receives: FuturesOrdered::new(),
            acks: FuturesUnordered::new(),
            calls: FuturesUnordered::new(),
            waiting_for_turn: None,
            turn: None,
            active: false,
            handover_end: None,
            worked: false,
            landmark: None,
        }
    }

    pub async fn run(&mut self) -> Result<End> {
        let source = self.receipt.source.clone();
        let unanswered = source.state.lock().acks.resend();
        self.send_acks(unanswered);
        let mut left = pin!(self.shared.cluster.left(self.attachment.stay));
        loop {
            if let Some(end) = self.send() {
                return Ok(end);
            }
            let expiry = self.shared.chunks.lock().expiry(&self.receipt);
            let timer = expiry.into_iter().chain(self.turn.as_ref().map(|(_, end)| *end));
            let timer = timer.chain(self.handover_end).min();
            tokio::select! {
                biased;
                () = &mut left, if self.handover_end.is_none() => {
                    self.handover_end = Some(self.shared.cluster.stay().since + HANDOVER);
                    self.drop_prefetched();
                }
                Some(acked) = self.acks.next() => {
                    acked?;
                    self.worked = true;
                    let mut state = source.state.lock();
                    if self.acks.is_empty() && self.receipt.is_current() {
                        state.acks.finish_round();
                        let done = state.acks.rounds_done();
                        state.history.iter_mut().for_each(|history| history.confirm(done));
                        source.progress.notify_waiters();
                    }
                }
                Some(done) = self.calls.next() => done?,
                Some(received) = self.receives.next() => self.receive(received?),
                Some(permit) = OptionFuture::from(self.waiting_for_turn.as_mut()) => {
                    self.waiting_for_turn = None;
                    self.turn = Some((permit, Instant::now() + TURN));
                }
                () = source.wake.notified() => {}
                () = sleep_until(timer) => self.tick(Instant::now()),
            }
        }
    }

    /// Starts whatever calls are called for.
    fn send(&mut self) -> Option<End> {
        let source = self.receipt.source.clone();
        let mut state = source.state.lock();
        if !self.receipt.is_current() {
            return Some(End::Sought);
        }
        if self.handover_end.is_some_and(|end| Instant::now() >= end) {
            return Some(End::Moved);
        }
        let acks = state.acks.start_round();
        let room = CALLS_MAX.saturating_sub(self.calls.len());
        let nacks: Vec<_> = std::iter::from_fn(|| state.acks.next_nack()).take(room).collect();
        let (held, closing, settled) = (state.held, state.closing, state.acks.is_settled());
        let awaiting_confirmation = std::mem::take(&mut state.awaiting_confirmation);
        let (stagings, valid_from) = (std::mem::take(&mut state.stagings), state.sought.max(state.moved));
        drop(state);

        self.send_acks(acks);
        for staging in stagings {
            self.stage(staging, valid_from);
        }
        if !awaiting_confirmation.is_empty() {
            self.calls.push(self.attachment.start(|link, handle| async move {
                let answer = link.flow(context(), handle, 0, 0).await;
                if matches!(answer, Ok(Ok(()))) {
                    awaiting_confirmation.into_iter().for_each(|doubter| _ = doubter.send(()));
                }
                answer
            }));
        }
        for (ranges, delay_ms) in nacks {
            self.calls.push(
                self.attachment.start(|link, handle| async move {
                    link.nack(context(), handle, ranges, delay_ms).await
                }),
            );
        }
        if closing {
            return (settled && self.calls.is_empty()).then_some(End::Closing);
        }
        if self.handover_end.is_some() {
            return None;
        }
        // What the broker may send always has a call to go out in, so it never waits in the broker's memory.
        while self.receives.len() < RECEIVES {
            self.receives.push_back(
                self.attachment.start(|link, handle| async move { link.receive(context(), handle).await }),
            );
        }
        self.grant(held);
        None
    }

    fn send_acks(&mut self, acks: Vec<Ack>) {
        for ack in acks {
            self.acks.push(
                self.attachment.start(|link, handle| async move { link.ack(context(), handle, ack).await }),
            );
        }
    }

    /// The offsets of a generation before `valid_from` are void.
    fn stage(&mut self, Staging { transaction, generation, ack, reply }: Staging, valid_from: u64) {
        if generation < valid_from {
            let message =
                "the subscription was sought, or the client changed region, since the message was delivered";
            return drop(reply.send(Err(Error::new(ErrorCode::CONFLICT, message))));
        }
        let staged = self
            .attachment
            .start(|link, handle| async move { link.ack_in(context(), transaction, handle, ack).await });
        let tell = |staged: Result<()>| match staged {
            Err(error) if error.remedy() == Remedy::Retry => Err(error),
            // A refusal concerns the transaction, and not the attachment.
            staged => {
                drop(reply.send(staged));
                Ok(())
            }
        };
        self.calls.push(staged.map(tell).boxed());
    }

    fn grant(&mut self, held: Load) {
        let prefetch = &self.shared.prefetch;
        let Some(credit) = prefetch.share(self.shared.partitions()).top_up(self.balance, held) else {
            return;
        };
        if self.balance.is_spent() && self.turn.is_none() {
            self.waiting_for_turn.get_or_insert_with(|| prefetch.turn().boxed());
            return;
        }
        self.balance += credit;
        let (messages, bytes) = (credit.messages as u32, credit.bytes as u32);
        self.calls.push(
            self.attachment
                .start(|link, handle| async move { link.flow(context(), handle, messages, bytes).await }),
        );
    }

    fn receive(&mut self, Received { deliveries, active }: Received) {
        (self.worked, self.turn) = (true, None);
        if self.handover_end.is_some() {
            return;
        }
        for delivery in deliveries {
            self.balance -= Load::of(&delivery);
            self.accept(delivery);
        }
        if self.set_active(active) && !active {
            // The consumer that is active now gets what this one has prefetched.
            self.drop_prefetched();
        }
    }

    fn drop_prefetched(&mut self) {
        self.shared.chunks.lock().forget(&self.receipt);
        let source = self.receipt.source.clone();
        let mut state = source.state.lock();
        if self.receipt.is_current() {
            self.receipt.generation = source.rewind(&mut state);
        }
        drop(state);
        self.shared.drop_outdated();
    }

    /// Returns whether that is a change for a Failover consumer.
    fn set_active(&mut self, active: bool) -> bool {
        let changed = self.receipt.source.kind == SubscriptionType::Failover
            && std::mem::replace(&mut self.active, active) != active;
        if changed {
            self.shared.announce(&self.receipt.source, active);
        }
        changed
    }

    fn accept(&mut self, delivery: Delivery) {
        let mut load = Load::of(&delivery);
        let mut joined = None;
        if let Some(chunk) = delivery.chunk {
            let mut chunks = self.shared.chunks.lock();
            let step =
                chunks.push(self.receipt.clone(), chunk, delivery.offset, &delivery.batch.0, Instant::now());
            while let Some((receipt, offset)) = chunks.overflow() {
                let mut stats = self.shared.stats.lock();
                match self.shared.options.chunk_overflow {
                    ChunkOverflow::Drop => {
                        receipt.ack_chunk(offset);
                        stats.chunked_dropped += 1;
                    }
                    ChunkOverflow::Redeliver => {
                        receipt.nack(offset, None);
                        stats.chunked_deferred += 1;
                    }
                }
            }
            let Step::Whole(whole) = step else { return };
            load.bytes += whole.value.as_ref().map_or(0, |value| value.len() as i64);
            joined = Some(whole);
        }
        Landmark::advance(&mut self.landmark, &delivery);
        let source = &self.receipt.source;
        let takes_cumulative =
            matches!(source.kind, SubscriptionType::Exclusive | SubscriptionType::Failover);
        if takes_cumulative
            && delivery.chunk.is_none()
            && delivery.deliver_at.is_none()
            && let Some(history) = &mut source.state.lock().history
        {
            history.delivered(self.receipt.generation, &delivery);
        }
        let inbox = if delivery.exhausted { &self.shared.exhausted } else { &self.shared.inbox };
        let (topic, partition, receipt) = (source.topic.name.clone(), source.partition, self.receipt.clone());
        let held = Held::new(receipt.clone(), self.shared.prefetch.clone(), load);
        let source = Some(source.topic.clone());
        inbox.push(Arrival { topic, partition, delivery, joined, receipt: Some(receipt), source }, held);
    }

    fn tick(&mut self, now: Instant) {
        self.turn.take_if(|(_, end)| *end <= now);
        let mut chunks = self.shared.chunks.lock();
        while let Some((receipt, offset)) = chunks.expire(now) {
            receipt.nack(offset, None);
            self.shared.stats.lock().chunked_expired += 1;
        }
    }

    /// Lets go of what only this attachment could have used.
    pub fn finish(mut self) {
        self.shared.chunks.lock().forget(&self.receipt);
        self.set_active(false);
    }
}
