//! The task that keeps one partition attached and carries its batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_protocol::Backoff;
use geminga_protocol::messaging::{
    Handle, Instance, MessagingClient, OpenProducer, PUBLISHES_MAX, ProducerOpened, Publish, Receipt,
};
use geminga_protocol::rpc::{self, Payload, context};
use geminga_protocol::transaction::TransactionId;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Shared;
use super::batcher::{Batcher, Load, Ticket, Unsent};
use super::hold::Hold;
use super::outbox::Outbox;
use super::queue::Lane;
use crate::cluster::{HANDOVER, Link, Patience, RETRIES, RegionSession, Repeat, answer};
use crate::tasks::{after, detach, sleep_until, until};
use crate::{AccessMode, Acks, Error, ErrorCode, Origin, Result};

/// How often an idle exclusive producer checks its connection.
const CHECK: Duration = Duration::from_millis(100);
/// Only a publish learns that its partition has moved, so an idle exclusive producer attaches anew this often.
const RENEW: Duration = Duration::from_secs(2);
/// Batches that are ready together share a call until they come to this much.
const CALL_BYTES: usize = 64 << 10;

/// A handle at a broker, which is closed when this is dropped.
pub(super) struct Attachment {
    link: Link<MessagingClient>,
    handle: Handle,
    stay: RegionSession,
    open: bool,
}

impl Attachment {
    async fn close(mut self, forget: bool) {
        self.open = false;
        // If this fails, the handle has gone with its connection or its partition.
        let _ = self.link.close_producer(context(), self.handle, forget).await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.open && !self.link.is_closed() {
            let (link, handle) = (self.link.clone(), self.handle);
            detach(async move { drop(link.close_producer(context(), handle, false).await) });
        }
    }
}

/// What tells one producer's tries at attaching apart.
pub(super) struct Identity {
    pub id: u64,
    pub attempts: AtomicU64,
}

/// `epoch` comes with the region that granted it.
pub(super) async fn attach(
    shared: &Shared,
    partition: u32,
    epoch: Option<(usize, u64)>,
    patience: Patience,
) -> Result<(Attachment, ProducerOpened)> {
    let call = |link: Link<MessagingClient>, partition, stay: RegionSession| async move {
        let attempt = shared.identity.attempts.fetch_add(1, Ordering::Relaxed);
        let instance = Instance { id: shared.identity.id, attempt };
        let request = OpenProducer {
            partition,
            name: shared.name.clone(),
            instance,
            access: shared.options.access,
            epoch: epoch.filter(|(region, _)| *region == stay.region).map(|(_, epoch)| epoch),
        };
        let attachment = Attachment { link, handle: shared.topic.cluster.new_handle(), stay, open: true };
        let opened = answer(attachment.link.open_producer(context(), attachment.handle, request).await)?;
        Ok((attachment, opened))
    };
    shared.topic.attach(partition, patience, Repeat::Safe, call).await
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    partition: u32,
    wake: Arc<Notify>,
    /// Kept until the next is made, even when broken: closing it would give exclusive access away.
    attachment: Attachment,
    epoch: Option<u64>,
    /// The origin of the partition that the attachment is to. Another one has its own deduplication.
    origin: Origin,
    /// The highest sequence that no batch still to be sent has.
    spent_sequence: Option<u64>,
    outbox: Outbox<Ticket>,
    /// For each call, when it began, and an answer for each of its batches.
    answers: FuturesOrdered<BoxFuture<'static, (Instant, Vec<Result<Receipt>>)>>,
    hold: Hold,
    backoff: Backoff,
    /// When the broker last showed that the attachment stands.
    heard: Instant,
}

impl Sender {
    /// Adds the next partition to the producer, and starts its task.
    pub fn start(shared: &Arc<Shared>, (attachment, opened): (Attachment, ProducerOpened)) {
        let mut queue = shared.queue.lock();
        let partition = queue.lanes.len() as u32;
        let batcher = Batcher::new(partition, shared.options.batching, opened.last_sequence);
        let lane = Lane::new(batcher, opened.last_sequence, opened.epoch);
        let sender = Self {
            shared: shared.clone(),
            partition,
            wake: lane.wake.clone(),
            attachment,
            epoch: opened.epoch,
            origin: opened.origin,
            spent_sequence: opened.last_sequence,
            outbox: Outbox::new(shared.options.send_timeout, Instant::now()),
            answers: FuturesOrdered::new(),
            hold: Hold::default(),
            backoff: RETRIES,
            heard: Instant::now(),
        };
        queue.lanes.push(lane);
        tokio::spawn(sender.run());
    }

    async fn run(mut self) {
        let exclusive = self.shared.options.access != AccessMode::Shared;
        loop {
            let now = Instant::now();
            if let Some(Ticket { transaction: Some(tag), .. }) = self.outbox.refused_with(ErrorCode::NOT_OPEN)
            {
                tag.note_over();
                for ticket in self.outbox.withdraw(Ticket::is_void) {
                    self.void(ticket);
                }
            }
            if let Some(error) = self.outbox.verdict(now) {
                self.fail(&error);
            }
            self.hold.until.take_if(|until| *until <= now || self.answers.is_empty());
            let Some(due) = self.collect(now) else { break };
            let (cluster, stay) = (self.shared.topic.cluster.clone(), self.attachment.stay);
            let present = cluster.stay();
            let handover_end = (present != stay).then(|| present.since + HANDOVER);
            if handover_end.is_some_and(|end| self.answers.is_empty() || now >= end) {
                self.answers = FuturesOrdered::new();
                self.outbox.abandon(Error::unavailable("the client changed region"));
            }
            let closed = self.attachment.link.is_closed();
            let stale = exclusive && self.outbox.is_empty() && now >= self.heard + RENEW;
            // Answers that came before the connection closed still count.
            if (closed && self.answers.is_empty()) || stale {
                self.outbox.detach(Error::unavailable("the connection to the broker broke"));
            }
            if self.outbox.stalled().is_some() && (exclusive || !self.outbox.is_empty()) {
                self.reattach().await;
                continue;
            }
            if !closed && handover_end.is_none() {
                self.transmit(now);
            }
            let check = exclusive.then(|| now + CHECK);
            let timer =
                [due, self.hold.until, self.outbox.deadline(), check, handover_end.filter(|end| *end > now)];
            let timer = timer.into_iter().flatten().min();
            tokio::select! {
                biased;
                Some((began, answers)) = self.answers.next() => self.answered(began, answers),
                () = self.wake.notified(), if self.hold.until.is_none() => {}
                () = cluster.left(stay), if handover_end.is_none() => {}
                () = sleep_until(timer) => {}
            }
        }
        let Self { shared, partition, attachment, .. } = self;
        attachment.close(shared.options.name.is_none()).await;
        shared.queue.lock().lanes[partition as usize].running = false;
        shared.progress.notify_waiters();
    }

    /// Moves the batches that are ready into the outbox. Returns when the next is due, or `None` if the
    /// task's work is over.
    fn collect(&mut self, now: Instant) -> Option<Option<Instant>> {
        loop {
            let mut queue = self.shared.queue.lock();
            let (closing, ended) = (queue.closing, queue.ended.clone());
            // Batches in flight are heard out first, since their answers are better than "unknown".
            if let Some(error) = ended {
                drop(queue);
                if !self.answers.is_empty() {
                    return Some(None);
                }
                self.fail(&error);
                return None;
            }
            let load = Load { partition: self.outbox.len(), producer: queue.batches };
            let batcher = &mut queue.lanes[self.partition as usize].batcher;
            if closing && self.outbox.is_empty() && batcher.is_empty() {
                return None;
            }
            if !self.outbox.has_room() || self.hold.until.is_some() {
                return Some(None);
            }
            let Some(unsent) = batcher.pop(load, now) else { return Some(batcher.due(load)) };
            drop(queue);
            let Unsent { builder, deliver_at, chunk, regions, traces, ticket } = unsent;
            // Batches end in order, which is what a flush goes by.
            if ticket.is_void() && self.outbox.is_empty() {
                self.void(ticket);
                continue;
            }
            let acks = match self.shared.options.acks {
                Acks::None | Acks::Leader if ticket.transaction.is_some() => Acks::All,
                // A chunk is not kept once it is answered, and the later ones are useless without it.
                Acks::None | Acks::Leader if chunk.is_some_and(|chunk| !chunk.is_last()) => Acks::All,
                acks => acks,
            };
            let batch = Payload(builder.finish(self.shared.options.compression));
            let schema = self.shared.schema;
            self.outbox.push(
                Publish { turn: 0, acks, deliver_at, chunk, regions, schema, traces, batch },
                ticket,
                now,
            );
        }
    }

    fn transmit(&mut self, now: Instant) {
        let (mut requests, mut bytes, calls) = (Vec::new(), 0, self.answers.len());
        // The batches of one call are all in the same transaction, or in none.
        let mut transaction = None;
        while let Some((request, ticket)) = self.outbox.transmit() {
            if let (Acks::None, Some(slot)) = (request.acks, &ticket.slot) {
                slot.fill(Ok(Receipt::Accepted));
            }
            bytes += request.batch.0.len();
            let earlier = std::mem::replace(&mut transaction, ticket.transaction_id());
            if !requests.is_empty()
                && (bytes > CALL_BYTES || requests.len() == PUBLISHES_MAX || earlier != transaction)
            {
                self.call(std::mem::take(&mut requests), earlier, now);
                bytes = request.batch.0.len();
            }
            requests.push(request);
        }
        if !requests.is_empty() {
            let is_small =
                self.answers.len() == calls && bytes < CALL_BYTES && requests.len() < PUBLISHES_MAX;
            self.hold.until = None;
            if is_small && self.shared.options.batching.messages == 1 {
                self.hold.begin(now);
            }
            self.call(requests, transaction, now);
        }
    }

    fn call(&mut self, requests: Vec<Publish>, transaction: Option<TransactionId>, now: Instant) {
        let (link, handle, count) = (self.attachment.link.clone(), self.attachment.handle, requests.len());
        let call = async move {
            let answers = match transaction {
                Some(id) => link.publish_in(context(), id, handle, requests).await,
                None => link.publish(context(), handle, requests).await,
            };
            match answer(answers) {
                Ok(answers) if answers.len() == count => answers,
                Ok(_) => vec![Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, "the broker miscounted")); count],
                Err(error) => vec![Err(error); count],
            }
        };
        self.answers.push_back(rpc::start(call).map(move |answers| (now, answers)).boxed());
    }

    fn answered(&mut self, began: Instant, answers: Vec<Result<Receipt>>) {
        let now = Instant::now();
        self.hold.answered(now - began);
        for answer in answers {
            if let Some((ticket, receipt)) = self.outbox.answer(answer, now) {
                self.heard = now;
                self.spend(&ticket);
                self.backoff.reset();
                self.shared.queue.lock().confirm(self.partition, ticket, receipt);
            }
        }
        self.shared.progress.notify_waiters();
    }

    async fn reattach(&mut self) {
        let idle = self.outbox.is_empty();
        let deadline = self.outbox.deadline().unwrap_or_else(|| after(self.shared.options.send_timeout));
        let epoch = self.epoch.map(|epoch| (self.attachment.stay.region, epoch));
        let attaching = async {
            self.backoff.wait().await;
            attach(&self.shared, self.partition, epoch, Patience::Until(deadline)).await
        };
        let unwanted = until(&self.wake, || {
            let queue = self.shared.queue.lock();
            let done = queue.closing && idle && queue.lanes[self.partition as usize].batcher.is_empty();
            (done || queue.ended.is_some()).then_some(())
        });
        let attached = tokio::select! {
            biased;
            attached = attaching => attached,
            () = unwanted => return,
        };
        match attached {
            Ok((attachment, opened)) => {
                (self.attachment, self.epoch, self.heard) = (attachment, opened.epoch, Instant::now());
                self.shared.queue.lock().lanes[self.partition as usize].epoch = opened.epoch;
                // A topic that stores nothing has a new origin each time that it is loaded.
                let origin = std::mem::replace(&mut self.origin, opened.origin);
                if origin != self.origin && self.shared.topic.name.is_persistent() {
                    self.arrive(opened.last_sequence);
                }
                self.outbox.attached();
                self.hold = Hold::default();
                if idle {
                    self.backoff.reset();
                }
            }
            Err(error) if idle && !ends_producer(&error) => tracing::debug!("cannot attach again: {error}"),
            Err(error) => self.fail(&error),
        }
    }

    /// Fails what is queued if it cannot go on in another region, or in one that was rebuilt.
    fn arrive(&mut self, last_sequence: Option<u64>) {
        let mut obstacle = self.outbox.obstacle(self.shared.topic.cluster.settings.in_doubt);
        // They would be dropped as duplicates of what an earlier producer of this name stored here.
        if let Some(last) = last_sequence.filter(|_| last_sequence > self.spent_sequence)
            && self.shared.queue.lock().lanes[self.partition as usize].batcher.skip_past(last)
        {
            self.spent_sequence = last_sequence;
            let message = "the client changed region, and the producer's name is further on in the new one";
            obstacle.get_or_insert_with(|| Error::unavailable(message));
        }
        obstacle.inspect(|error| self.fail(error));
    }

    fn spend(&mut self, ticket: &Ticket) {
        if ticket.slot.is_some() {
            self.spent_sequence = self.spent_sequence.max(Some(ticket.last_sequence));
        }
    }

    fn void(&mut self, ticket: Ticket) {
        self.spend(&ticket);
        self.shared.queue.lock().void(self.partition, ticket);
        self.shared.progress.notify_waiters();
    }

    fn fail(&mut self, error: &Error) {
        self.answers = FuturesOrdered::new();
        let failed = self.outbox.fail(error);
        failed.iter().for_each(|(ticket, _)| self.spend(ticket));
        let mut queue = self.shared.queue.lock();
        if ends_producer(error) {
            queue.end(error.clone());
        }
        queue.fail(self.partition, failed, error);
        drop(queue);
        self.shared.progress.notify_waiters();
    }
}

fn ends_producer(error: &Error) -> bool {
    [ErrorCode::FENCED, ErrorCode::NOT_FOUND].contains(&error.code())
}
