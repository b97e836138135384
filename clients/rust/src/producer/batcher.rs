//! Gathers one partition's messages into batches, and splits a large one into chunks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::batch::{BatchBuilder, Draft, HEADER_BYTES};
use geminga_protocol::limits::{CHUNKS_MAX, ENTRY_BYTES_MAX, MESSAGE_BYTES_MAX};
use geminga_protocol::messaging::Chunk;
use geminga_protocol::trace::{Parents, TraceContext};
use geminga_protocol::transaction::TransactionId;
use tokio::time::Instant;

use super::outcome::{Confirmation, Slot};
use super::transaction::Tag;
use crate::{Error, ErrorCode, Region, Result, Timestamp};

/// What a batch costs in memory apart from its buffer.
const BATCH_OVERHEAD_BYTES: usize = 512;
/// The longest that load holds a batch back.
pub(super) const HOLD_MAX: Duration = Duration::from_millis(50);

/// How many batches have not ended yet. With no linger, more of them make the next wait longer, so that
/// batches grow with the load and their number per second does not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// Those in flight to one partition.
    pub partition: usize,
    /// Those of the whole producer, in flight or not.
    pub producer: usize,
}

impl Load {
    fn hold(self) -> Duration {
        Duration::from_millis(self.partition.div_ceil(4).max(self.producer / 32) as u64).min(HOLD_MAX)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Batching {
    pub bytes: usize,
    pub messages: u32,
    pub linger: Duration,
}

/// The outside world, which a batcher asks only now and then because asking is slow.
pub(super) trait Ambient {
    fn time(&self) -> Timestamp;
    fn random(&self) -> u64;
}

/// A message, and how it is to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Parcel<'a> {
    /// Its sequence and publish time are filled in by the batcher.
    pub draft: Draft<'a>,
    pub sequence: Option<u64>,
    pub deliver_at: Option<Timestamp>,
    pub regions: Option<&'a [Region]>,
    pub trace: Option<TraceContext>,
    pub transaction: Option<&'a Arc<Tag>>,
}

/// What is owed when a batch ends.
#[derive(Debug)]
pub(super) struct Ticket {
    /// `None` for a chunk that is not the last: alone, it stores no message.
    pub slot: Option<Arc<Slot>>,
    pub messages: u32,
    pub last_sequence: u64,
    pub memory_bytes: usize,
    pub transaction: Option<Arc<Tag>>,
}

impl Ticket {
    pub fn transaction_id(&self) -> Option<TransactionId> {
        self.transaction.as_ref().map(|tag| tag.id)
    }

    /// Whether it is in a transaction that can no longer commit.
    pub fn is_void(&self) -> bool {
        self.transaction.as_ref().is_some_and(|tag| tag.is_over())
    }
}

/// A batch that has not been sent.
#[derive(Debug)]
pub(super) struct Unsent {
    pub builder: BatchBuilder,
    pub deliver_at: Option<Timestamp>,
    pub chunk: Option<Chunk>,
    pub regions: Option<Vec<Region>>,
    pub traces: Parents,
    pub ticket: Ticket,
}

#[derive(Debug)]
struct Open {
    builder: BatchBuilder,
    regions: Option<Vec<Region>>,
    traces: Parents,
    transaction: Option<Arc<Tag>>,
    slot: Arc<Slot>,
    capacity: usize,
    last_sequence: u64,
    time: Timestamp,
    since: Instant,
}

/// What adding a message did.
pub(super) struct Pushed {
    pub confirmation: Confirmation,
    /// The memory that it took.
    pub memory_bytes: usize,
    /// Whether a batch was opened or sealed, which the sender must hear of.
    pub news: bool,
}

#[derive(Debug)]
pub(super) struct Batcher {
    partition: u32,
    batching: Batching,
    open: Option<Open>,
    sealed: VecDeque<Unsent>,
    next_sequence: u64,
    /// Whether the application has given a sequence, so that a repeat of one is meant to be dropped.
    given_sequences: bool,
    /// The size of the last batch, which is the best guess for the next.
    capacity_hint: usize,
    /// How many batches were ever begun.
    pub begun: u64,
}

impl Batcher {
    pub fn new(partition: u32, batching: Batching, last_sequence: Option<u64>) -> Self {
        let next_sequence = last_sequence.map_or(0, |last| last.saturating_add(1));
        Self {
            partition,
            batching,
            open: None,
            sealed: VecDeque::new(),
            next_sequence,
            given_sequences: false,
            capacity_hint: 0,
            begun: 0,
        }
    }

    pub fn has_open_batch(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_none() && self.sealed.is_empty()
    }

    #[inline]
    pub fn push(&mut self, parcel: &Parcel<'_>, ambient: &impl Ambient) -> Result<Pushed> {
        let sequence = parcel.sequence.unwrap_or(self.next_sequence);
        let after =
            sequence.checked_add(1).ok_or_else(|| Error::invalid("a sequence must be below 2^64 - 1"))?;
        let mut draft = Draft { sequence, ..parcel.draft };
        let size = draft.bytes_max();
        let pushed = if parcel.deliver_at.is_some() || HEADER_BYTES + size > ENTRY_BYTES_MAX {
            draft.publish_time = ambient.time();
            self.push_alone(&draft, parcel, ambient)?
        } else {
            self.push_batched(&mut draft, size, parcel, ambient)
        };
        self.next_sequence = self.next_sequence.max(after);
        self.given_sequences |= parcel.sequence.is_some();
        Ok(pushed)
    }

    #[inline]
    fn push_batched(
        &mut self,
        draft: &mut Draft<'_>,
        size: usize,
        Parcel { regions, trace, transaction, .. }: &Parcel<'_>,
        ambient: &impl Ambient,
    ) -> Pushed {
        let Batching { bytes: bytes_max, messages: messages_max, .. } = self.batching;
        let fits = |open: &Open| {
            open.builder.bytes() + size <= bytes_max
                && draft.sequence > open.last_sequence
                && open.regions.as_deref() == *regions
                && open.transaction.as_ref().map(Arc::as_ptr) == transaction.map(Arc::as_ptr)
        };
        let mut news = !self.open.as_ref().is_some_and(fits);
        let mut memory_bytes = 0;
        if news {
            self.seal();
        }
        let open = self.open.get_or_insert_with(|| {
            let capacity = self.capacity_hint.max(HEADER_BYTES + size);
            memory_bytes = BATCH_OVERHEAD_BYTES + capacity;
            self.begun += 1;
            Open {
                builder: BatchBuilder::with_capacity(capacity),
                regions: regions.map(<[Region]>::to_vec),
                traces: Parents::default(),
                transaction: transaction.cloned(),
                slot: Slot::new(self.partition),
                capacity,
                last_sequence: 0,
                time: Timestamp(0),
                since: Instant::now(),
            }
        });
        let index = open.builder.count();
        // Reading the clock costs as much as the rest of a send, so a busy batch reads it only now and then.
        if index < 8 || index.is_multiple_of(32) {
            open.time = ambient.time();
        }
        draft.publish_time = open.time;
        open.builder.push(draft);
        if let Some(context) = trace {
            open.traces.add(*context);
        }
        open.last_sequence = draft.sequence;
        if open.builder.bytes() > open.capacity {
            let grown = open.builder.bytes().max(2 * open.capacity);
            memory_bytes += grown - std::mem::replace(&mut open.capacity, grown);
        }
        let confirmation = Confirmation::new(open.slot.clone(), index);
        if index + 1 >= messages_max || open.builder.bytes() + size > bytes_max {
            self.seal();
            news = true;
        }
        Pushed { confirmation, memory_bytes, news }
    }

    /// Gives a message a batch of its own, or one per chunk.
    #[cold]
    fn push_alone(
        &mut self,
        draft: &Draft<'_>,
        parcel: &Parcel<'_>,
        ambient: &impl Ambient,
    ) -> Result<Pushed> {
        let drafts = split(draft)?;
        self.seal();
        let slot = Slot::new(self.partition);
        let (count, total_bytes) = (drafts.len() as u32, draft.value.map_or(0, <[u8]>::len) as u64);
        let message = (count > 1).then(|| ambient.random());
        let mut memory_bytes = 0;
        for (index, draft) in (0..).zip(&drafts) {
            let capacity = HEADER_BYTES + draft.bytes_max();
            let mut builder = BatchBuilder::with_capacity(capacity);
            builder.push(draft);
            let is_last = index + 1 == count;
            let ticket = Ticket {
                slot: is_last.then(|| slot.clone()),
                messages: is_last.into(),
                last_sequence: draft.sequence,
                memory_bytes: BATCH_OVERHEAD_BYTES + capacity,
                transaction: parcel.transaction.cloned(),
            };
            memory_bytes += ticket.memory_bytes;
            self.begun += 1;
            self.sealed.push_back(Unsent {
                builder,
                deliver_at: parcel.deliver_at,
                chunk: message.map(|message| Chunk { message, index, count, total_bytes }),
                regions: parcel.regions.map(<[Region]>::to_vec),
                traces: parcel.trace.into_iter().collect(),
                ticket,
            });
        }
        Ok(Pushed { confirmation: Confirmation::new(slot, 0), memory_bytes, news: true })
    }

    /// Closes the open batch, so that it goes without lingering. Returns whether there was one.
    pub fn seal(&mut self) -> bool {
        let Some(Open { builder, regions, traces, transaction, slot, capacity, last_sequence, .. }) =
            self.open.take()
        else {
            return false;
        };
        self.capacity_hint = (builder.bytes() + builder.bytes() / 4).min(self.batching.bytes);
        let memory_bytes = BATCH_OVERHEAD_BYTES + capacity;
        let ticket =
            Ticket { slot: Some(slot), messages: builder.count(), last_sequence, memory_bytes, transaction };
        self.sealed.push_back(Unsent { builder, deliver_at: None, chunk: None, regions, traces, ticket });
        true
    }

    /// Numbers later messages above `last`. Returns false if the numbers are the application's.
    pub fn skip_past(&mut self, last: u64) -> bool {
        if !self.given_sequences {
            self.next_sequence = self.next_sequence.max(last.saturating_add(1));
        }
        !self.given_sequences
    }

    /// When the open batch is to go.
    pub fn due(&self, load: Load) -> Option<Instant> {
        let linger = self.batching.linger;
        Some(self.open.as_ref()?.since + if linger.is_zero() { load.hold() } else { linger })
    }

    /// The next batch that is ready to go.
    pub fn pop(&mut self, load: Load, now: Instant) -> Option<Unsent> {
        if self.sealed.is_empty() && self.due(load)? <= now {
            self.seal();
        }
        self.sealed.pop_front()
    }

    /// Gives up on every batch.
    pub fn drain(&mut self) -> impl Iterator<Item = Ticket> {
        self.seal();
        self.sealed.drain(..).map(|unsent| unsent.ticket)
    }
}

/// The message itself if it fits an entry, and otherwise its chunks.
fn split<'a>(draft: &Draft<'a>) -> Result<Vec<Draft<'a>>> {
    if HEADER_BYTES + draft.bytes_max() <= ENTRY_BYTES_MAX {
        return Ok(vec![*draft]);
    }
    let too_large = |message: String| Err(Error::new(ErrorCode::TOO_LARGE, message));
    let value = draft.value.unwrap_or_default();
    if value.len() as u64 > MESSAGE_BYTES_MAX {
        return too_large(format!(
            "a value of {} bytes is over the limit of {MESSAGE_BYTES_MAX}: split it",
            value.len()
        ));
    }
    let others = Draft { value: Some(&[]), ..*draft }.bytes_max();
    let room = (ENTRY_BYTES_MAX - HEADER_BYTES).saturating_sub(others);
    if (room as u64) < MESSAGE_BYTES_MAX / u64::from(CHUNKS_MAX) {
        return too_large(format!(
            "keys and headers of {others} bytes leave no room in an entry of {ENTRY_BYTES_MAX}: move them into the value"
        ));
    }
    let mut drafts: Vec<_> =
        value.chunks(room).map(|piece| Draft { value: Some(piece), headers: &[], ..*draft }).collect();
    if let Some(last) = drafts.last_mut() {
        last.headers = draft.headers;
    }
    Ok(drafts)
}
