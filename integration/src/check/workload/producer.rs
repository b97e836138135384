//! A producer of numbered messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_client::limits::ENTRY_BYTES_MAX;
use geminga_client::{AccessMode, Acks, Bytes, Compression, Confirmation, ErrorCode};
use geminga_client::{Producer, Routing, SendError, Sent};
use tokio::time::sleep;

use super::{Shared, Worker, payload};
use crate::check::{Event, Label, Outcome};

/// The most sends that one producer leaves unanswered.
const PENDING_MAX: usize = 64;
/// How often one key gives way to a new one, if keys drift.
const KEY_DRIFT: Duration = Duration::from_millis(500);
/// How often such a producer goes back to any earlier key.
const OLD_KEY_ONE_IN: u64 = 16;
/// Times of day are whole milliseconds, and so are tokio's timers.
const CLOCK_GRAIN: Duration = Duration::from_millis(2);

/// How a producer behaves. A field that ends in `_one_in` is off at 0.
#[derive(Clone, Debug)]
pub struct Producing {
    /// The mean pause between bursts.
    pub pause: Duration,
    /// The most messages in a burst.
    pub burst_max: u64,
    /// The largest value, apart from chunked ones.
    pub bytes_max: u64,
    /// How many keys it uses. With 0, messages have none.
    pub keys: u32,
    /// Whether those are the same for all producers at one time, and give way to others. Otherwise the last writes of a
    /// run would cover up whatever went wrong with the earlier ones.
    pub keys_drift: bool,
    /// How often a message is a tombstone.
    pub tombstone_one_in: u64,
    /// After how long with no answer a send fails.
    pub send_timeout: Duration,
    /// When a send is confirmed. Below `All`, every outcome counts as unknown.
    pub acks: Acks,
    /// How batches are compressed.
    pub compression: Compression,
    /// Who else may publish.
    pub access: AccessMode,
    /// Whether it has a name and numbers its messages, and after each restart sends some of them again.
    pub deduplicated: bool,
    /// How often a burst is followed by a restart.
    pub restart_one_in: u64,
    /// How often a message is delayed, by up to 4 s.
    pub delayed_one_in: u64,
    /// The number of one message that is large enough to go in chunks.
    pub chunked: Option<u64>,
}

impl Default for Producing {
    fn default() -> Self {
        Self {
            pause: Duration::from_millis(20),
            burst_max: 8,
            bytes_max: 400,
            keys: 0,
            keys_drift: false,
            tombstone_one_in: 0,
            send_timeout: Duration::from_secs(10),
            acks: Acks::All,
            compression: Compression::None,
            access: AccessMode::Shared,
            deduplicated: false,
            restart_one_in: 0,
            delayed_one_in: 0,
            chunked: None,
        }
    }
}

impl Producing {
    pub(super) fn key_of(&self, label: Label, shared: &Shared) -> Option<u32> {
        if self.keys_drift {
            let first = shared.start.elapsed().div_duration_f64(KEY_DRIFT) as u64;
            let from = if shared.one_in(OLD_KEY_ONE_IN) { 0 } else { first };
            return Some((from + shared.rng.below(first - from + u64::from(self.keys))) as u32);
        }
        // A repeat must have its original's key, to reach the same partition.
        (self.keys > 0).then(|| (label.number * label.number / 3 % u64::from(self.keys)) as u32)
    }

    /// Whether a healthy system is bound to confirm its sends.
    pub(super) fn is_steady(&self) -> bool {
        matches!(self.acks, Acks::All | Acks::Regions(_))
            && matches!(self.access, AccessMode::Shared | AccessMode::ExclusiveWithFencing)
    }
}

struct Source {
    shared: Arc<Shared>,
    worker: Arc<Worker>,
    how: Producing,
    next: Label,
    /// The lowest number that this life failed to have confirmed.
    failed: Option<u64>,
    pending: VecDeque<(Label, Confirmation)>,
    ended: bool,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, how: Producing) {
    let next = Label { producer: shared.new_id(), number: 0 };
    let mut source =
        Source { shared, worker, how, next, failed: None, pending: VecDeque::new(), ended: false };
    while !source.worker.is_stopped() {
        if let Some(producer) = source.open().await {
            source.live(producer).await;
            source.restart().await;
        }
    }
}

impl Source {
    async fn open(&self) -> Option<Producer> {
        let how = &self.how;
        let mut builder = self.worker.site.client.producer::<Bytes>(&self.shared.topic);
        builder = builder.acks(how.acks).access(how.access).compression(how.compression);
        if how.deduplicated {
            builder =
                builder.name(&format!("source-{}", self.next.producer)).routing(Routing::single_partition());
        }
        self.worker.open(builder.send_timeout(how.send_timeout).open()).await
    }

    async fn live(&mut self, producer: Producer) {
        if self.how.access != AccessMode::Shared {
            self.shared.record(Event::Exclusive { producer: self.next.producer });
        }
        while !self.ended && !self.worker.is_stopped() {
            for _ in 0..=self.shared.rng.below(self.how.burst_max) {
                self.settle(PENDING_MAX - 1).await;
                if !self.ended {
                    self.send(&producer).await;
                }
            }
            sleep(self.shared.around(self.how.pause)).await;
            self.ended |= self.shared.one_in(self.how.restart_one_in);
        }
        // Each send has its own outcome, so this one adds nothing.
        drop(producer.close().await);
        self.settle(0).await;
    }

    async fn restart(&mut self) {
        let failed = self.failed.take();
        if self.how.deduplicated {
            self.next.number = failed.unwrap_or(self.next.number).saturating_sub(self.shared.rng.below(10));
        } else {
            // A send of unknown outcome may yet be stored after those of a new producer.
            self.next.producer = self.shared.new_id();
        }
        self.ended = false;
        if self.how.access != AccessMode::Shared {
            sleep(self.shared.around(20 * self.how.pause)).await;
        }
    }

    async fn send(&mut self, producer: &Producer) {
        let (label, how, shared) = (self.next, &self.how, &self.shared);
        self.next.number += 1;
        let (key, tombstone) = (how.key_of(label, shared), shared.one_in(how.tombstone_one_in));
        let delay = shared.one_in(how.delayed_one_in).then(|| shared.around(Duration::from_secs(2)));
        let delay = delay.filter(|_| !how.deduplicated);
        let extra = if how.chunked == Some(label.number) { ENTRY_BYTES_MAX + 1 } else { 0 };
        let value = payload::encode(label, shared.rng.below(how.bytes_max) as usize + extra);
        let due = delay.map(|delay| (shared.start.elapsed() + delay).saturating_sub(CLOCK_GRAIN));
        shared.record(Event::Sending { label, key, due, tombstone });
        if extra > 0 {
            shared.chunked.lock().insert(label);
        }

        let key = key.map(|key| key.to_string());
        let mut message = if tombstone {
            producer.null_message().header(payload::TOMBSTONE_HEADER, &value)
        } else {
            producer.message(&value)
        };
        if let Some(key) = &key {
            message = message.key(key);
        }
        if let Some(delay) = delay {
            message = message.deliver_after(delay);
        }
        if how.deduplicated {
            message = message.sequence(label.number);
        }
        match message.send().await {
            Ok(confirmation) => self.pending.push_back((label, confirmation)),
            Err(error) => self.note(label, Err(error)),
        }
    }

    /// Records the outcomes that are in, and waits until no more than `pending_max` are out.
    async fn settle(&mut self, pending_max: usize) {
        while let Some((label, confirmation)) = self.pending.pop_front() {
            if self.pending.len() < pending_max && confirmation.outcome().is_none() {
                return self.pending.push_front((label, confirmation));
            }
            let outcome = confirmation.await;
            self.note(label, outcome);
        }
    }

    fn note(&mut self, label: Label, outcome: Result<Sent, SendError>) {
        if let Err(error) = &outcome {
            self.worker.fail(error);
            self.failed = Some(self.failed.map_or(label.number, |failed| failed.min(label.number)));
            // A later sequence would make this one pass for a duplicate.
            self.ended |= self.how.deduplicated;
            self.ended |= matches!(error.reason().code(), ErrorCode::FENCED | ErrorCode::NOT_FOUND);
        }
        let outcome = match outcome {
            Ok(Sent::Stored { id, offset, .. }) => Outcome::Stored(id, offset),
            Ok(Sent::Duplicate) => Outcome::Duplicate,
            Ok(_) => Outcome::Unknown("accepted".into()),
            Err(SendError::Refused(why)) => Outcome::Refused(why.to_string()),
            Err(SendError::Unknown(why)) => Outcome::Unknown(why.to_string()),
        };
        if matches!(outcome, Outcome::Stored(..) | Outcome::Duplicate) {
            self.worker.confirmed.fetch_add(1, Ordering::Relaxed);
        }
        let (site, spread) = (self.worker.site.name.clone(), matches!(self.how.acks, Acks::Regions(2..)));
        self.shared.record(Event::Sent { label, site, outcome, spread });
    }
}
