//! The rules of delivery, for all four types of subscription and for share groups.
//!
//! An offset that is not done is in exactly one place: unread (from `read_next` on), due to be read again
//! (`replay`), waiting for a time (`sleeping`, `scheduled`, or the log's delays), parked behind its key, following the
//! first chunk of its message, or held by a consumer. Only `held` is cleaned when an offset becomes done;
//! the other places drop it when it comes up. One that an open transaction has acked may be nowhere.
//!
//! Every `now` here is the steady time, which no wall clock can step.

mod chunks;
mod consumers;
mod deliver;
mod delivery;
mod due;
mod keys;
mod settle;
mod sharing;
#[cfg(test)]
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use geminga_log::Delays;
use geminga_log::{OffsetSet, SharedOffsets};
use geminga_protocol::admin::ConsumerInfo;
use geminga_protocol::messaging::{ConsumerOptions, SubscriptionType};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, ErrorCode, Offset, Region, Result, Timestamp};
use geminga_runtime::Time;

use self::chunks::Chunks;
pub use self::consumers::ConsumerId;
use self::consumers::{Consumer, Consumers, is_shared};
pub use self::delivery::{Conventions, Dispatched};
pub(crate) use self::due::held_until;
use self::keys::KeyOrder;
use self::sharing::Sharing;
pub use self::sharing::{Acquire, ShareRules, Verdict};
use self::transactions::Acking;
use crate::attachment::replaced_by;
use crate::rate::RateLimit;
use crate::state::{Cursor, CursorChange};

/// The most consumers on one subscription in one partition.
const CONSUMERS_MAX: usize = 4096;

/// The pause in which a Failover consumer that has just lost its place can still ack what it was sent.
#[derive(Clone, Copy, Default)]
enum Takeover {
    #[default]
    Over,
    Begins(Duration),
    Ends(Timestamp),
}

impl Takeover {
    fn advance(&mut self, now: Timestamp) {
        if let Self::Begins(wait) = *self {
            *self = Self::Ends(now + wait);
        }
    }

    fn pauses_until(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Ends(end) if end > now => Some(end),
            _ => None,
        }
    }
}

/// One subscription in one partition.
#[derive(Default)]
pub struct Dispatcher {
    partition: u32,
    /// Whether it is one reader's own, which no dispatch rate binds.
    is_reader: bool,
    /// What makes it a share group's.
    sharing: Option<Sharing>,
    /// The only key slots that its reader wants, unless there are none.
    wanted_slots: Vec<RangeInclusive<u16>>,
    cursor: Cursor,
    /// What has happened to the cursor since [`Dispatcher::take_changes`].
    changes: Vec<CursorChange>,
    consumers: Consumers,
    read_next: Offset,
    /// Where the last entry that was offered lay in its page.
    offered_index: usize,
    /// The append time of the newest entry read.
    read_time: Timestamp,
    replay: OffsetSet,
    /// What was nacked for later, and what its producer delayed, by steady time.
    sleeping: Delays,
    scheduled: Delays,
    /// How the steady time relates to the time of day, which is what entries are stamped with.
    time: Time,
    home: Option<Region>,
    keys: KeyOrder,
    chunks: Chunks,
    /// The chunks and delayed messages that were read and are not done.
    out_of_order: OffsetSet,
    acking: BTreeMap<TransactionId, Acking>,
    rate: RateLimit,
    takeover: Takeover,
    unacked_max: Option<u64>,
    chunk_expiry: Duration,
    dropped_chunks: u64,
}

impl Dispatcher {
    pub fn new(partition: u32, cursor: Cursor, policies: &EffectivePolicies) -> Self {
        let mut dispatcher = Self { partition, cursor, ..Self::default() };
        dispatcher.set_policies(policies);
        dispatcher
    }

    /// For a subscription that one reader has to itself, and that is never recorded.
    pub fn for_reader(partition: u32, start: Offset, policies: &EffectivePolicies) -> Self {
        let mut dispatcher =
            Self { partition, is_reader: true, cursor: Cursor::at(start), ..Self::default() };
        dispatcher.set_policies(policies);
        dispatcher
    }

    pub fn is_reader(&self) -> bool {
        self.is_reader
    }

    /// Skips the messages of all other key slots from now on, or none if no slot is given.
    pub fn want_only(&mut self, slots: Vec<RangeInclusive<u16>>) {
        self.wanted_slots = slots;
    }

    pub fn set_policies(&mut self, policies: &EffectivePolicies) {
        if !self.is_reader {
            self.rate.set(policies.dispatch_messages_per_s, policies.dispatch_bytes_per_s);
        }
        self.unacked_max = policies.unacked_messages.get();
        self.chunk_expiry = Duration::from_millis(policies.chunk_expiry_ms);
    }

    /// Says which region it is in.
    pub fn set_home(&mut self, region: Region) {
        self.home = Some(region);
    }

    /// Takes in a new belief about the time of day, under which each delayed message is judged again.
    pub fn set_time(&mut self, time: Time) {
        self.time = time;
        self.replay |= &self.scheduled.open(Timestamp(u64::MAX));
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub fn kind(&self) -> Option<SubscriptionType> {
        self.consumers.kind()
    }

    /// Whether its consumers read the compacted view.
    pub fn compacted(&self) -> bool {
        self.consumers.all.values().any(|consumer| consumer.options.compacted)
    }

    pub fn is_attached(&self, id: ConsumerId) -> bool {
        self.consumers.all.contains_key(&id)
    }

    pub fn is_active(&self, id: ConsumerId) -> bool {
        self.consumers.is_active(id)
    }

    pub fn has_read(&self, offset: Offset) -> bool {
        offset < self.read_next
    }

    pub fn dropped_chunks(&self) -> u64 {
        self.dropped_chunks
    }

    /// The changes to make durable, in order.
    pub fn take_changes(&mut self) -> Vec<CursorChange> {
        std::mem::take(&mut self.changes)
    }

    /// Attaches a consumer, in place of its own earlier attachment if there is one.
    pub fn attach(
        &mut self,
        id: ConsumerId,
        options: ConsumerOptions,
        conventions: Conventions,
    ) -> Result<()> {
        if self.is_share_group() != (options.kind == SubscriptionType::Group) {
            return Err(Error::new(ErrorCode::BUSY, "a share group and a subscription cannot have one name"));
        }
        let attached = self.consumers.all.iter().map(|(id, consumer)| (*id, consumer.options.instance));
        let earlier = replaced_by(options.instance, attached, "consumer")?;
        let others = self
            .consumers
            .all
            .iter()
            .filter(|(id, _)| Some(**id) != earlier)
            .map(|(_, other)| &other.options);
        admit(&options, conventions, &others.collect::<Vec<_>>())?;

        if let Some(earlier) = earlier {
            self.detach(earlier, false);
        }
        self.consumers.all.insert(id, Consumer::new(options, conventions));
        self.regroup();
        Ok(())
    }

    /// Detaches a consumer. Unless it left `cleanly`, what it had been sent may count as redelivered.
    pub fn detach(&mut self, id: ConsumerId, cleanly: bool) {
        let counts_losses = self.consumers.all.get(&id).is_some_and(|it| !it.conventions.counts_only_nacks);
        self.take_back_all(id, counts_losses && !cleanly);
        self.consumers.all.remove(&id);
        if self.consumers.all.is_empty() && self.keys.is_in_use() {
            // The next consumers may be of a type that does not look at parked messages.
            self.rewind();
        }
        self.regroup();
    }

    fn regroup(&mut self) {
        let was_active = self.consumers.active;
        self.consumers.elect(self.partition);
        if self.consumers.active != was_active {
            let former = was_active.and_then(|id| self.consumers.all.get(&id));
            self.takeover = match former.filter(|former| !former.held.is_empty()) {
                Some(former) => Takeover::Begins(former.conventions.takeover_wait),
                None => Takeover::Over,
            };
            // The next one resumes at the first unacked message, even if that was nacked for later.
            was_active.inspect(|former| self.take_back_all(*former, false));
            self.rewind();
        }
        let keyed =
            self.consumers.all.iter().filter(|_| self.consumers.kind() == Some(SubscriptionType::KeyShared));
        self.keys.assign(keyed.map(|(id, consumer)| (*id, &consumer.options)));
    }

    /// Forgets all but the cursor, as a restart does. No consumer may hold anything.
    fn rewind(&mut self) {
        (self.read_next, self.read_time, self.replay, self.sleeping, self.keys, self.chunks) =
            Default::default();
        self.scheduled = Delays::default();
    }

    /// Moves the cursor, and detaches every consumer so that it drops what it prefetched.
    pub fn seek(&mut self, offset: Offset, stamp: u64) {
        self.consumers = Consumers::default();
        self.rewind();
        self.acking.clear();
        self.record(CursorChange::Sought(offset));
        self.record(CursorChange::Stamped(stamp));
    }

    pub fn flow(&mut self, id: ConsumerId, messages: u32, bytes: u32) {
        if let Some(consumer) = self.consumers.all.get_mut(&id) {
            consumer.message_credit = consumer.message_credit.saturating_add(messages.into());
            consumer.byte_credit = consumer.byte_credit.saturating_add(bytes.into());
        }
    }

    pub fn refund(&mut self, id: ConsumerId, bytes: i64) {
        if let Some(consumer) = self.consumers.all.get_mut(&id) {
            consumer.byte_credit = consumer.byte_credit.saturating_add(bytes);
        }
    }

    pub fn has_deliveries(&self, id: ConsumerId) -> bool {
        self.consumers.all.get(&id).is_some_and(Consumer::has_deliveries)
    }

    /// Takes a consumer's deliveries until they pass `bytes_max`.
    pub fn take_deliveries(&mut self, id: ConsumerId, bytes_max: usize) -> Vec<Dispatched> {
        self.consumers.all.get_mut(&id).map(|consumer| consumer.take(bytes_max)).unwrap_or_default()
    }

    /// When [`Dispatcher::tick`] next has something to do, chunk expiry apart.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let ack_deadlines = self.consumers.all.values().map(Consumer::next_deadline);
        let others = [
            self.sleeping.next_opening(),
            self.scheduled.next_opening(),
            self.keys.next_resume(),
            self.rate.closed_until(now),
            self.takeover.pauses_until(now),
        ];
        ack_deadlines.chain(others).flatten().min()
    }

    /// How many messages wait for a time, given those in the log's delays.
    pub fn delayed(&self, in_log: &SharedOffsets) -> u64 {
        let mut delayed = self.sleeping.waiting() & &self.out_of_order;
        delayed |= self.scheduled.waiting();
        delayed |= &in_log.to_set();
        self.cursor.remove_done(&mut delayed);
        delayed.len()
    }

    pub fn describe_consumers(&self) -> Vec<ConsumerInfo> {
        let describe = |(id, consumer): (&ConsumerId, &Consumer)| ConsumerInfo {
            name: consumer.options.name.clone(),
            active: self.is_active(*id),
            unacked: consumer.held.len(),
            credit: consumer.message_credit,
            blocking_key_slots: self.keys.blocked_by(*id),
        };
        self.consumers.all.iter().map(describe).collect()
    }

    fn record(&mut self, change: CursorChange) {
        self.cursor.apply(&change);
        self.changes.push(change);
    }
}

/// What a consumer is told once it has lost its attachment.
pub fn detached() -> Error {
    Error::new(ErrorCode::DETACHED, "the consumer is no longer attached")
}

fn admit(new: &ConsumerOptions, conventions: Conventions, others: &[&ConsumerOptions]) -> Result<()> {
    if new.compacted && is_shared(new.kind) {
        return Err(Error::invalid("only an Exclusive or Failover consumer can read the compacted view"));
    }
    if !new.key_slots.is_empty() && new.kind != SubscriptionType::KeyShared {
        return Err(Error::invalid("only a Key_Shared consumer can name key slots"));
    }
    let refusal = match others.first() {
        Some(other) if other.kind != new.kind => {
            format!("its consumers are {:?}, not {:?}", other.kind, new.kind)
        }
        Some(other) if new.kind == SubscriptionType::Exclusive => {
            format!("consumer {} has it exclusively: close that one, or use another type", other.name)
        }
        Some(other) if other.compacted != new.compacted => {
            "its consumers must agree on reading compacted".into()
        }
        _ if others.len() >= CONSUMERS_MAX => format!("it has {CONSUMERS_MAX} consumers, which is the limit"),
        _ => {
            let conflict = if conventions.tells_slot_conflicts_apart {
                ErrorCode::ALREADY_EXISTS
            } else {
                ErrorCode::BUSY
            };
            return KeyOrder::admit(new, others.iter().copied(), conflict);
        }
    };
    Err(Error::new(ErrorCode::BUSY, format!("the subscription is in use: {refusal}")))
}
