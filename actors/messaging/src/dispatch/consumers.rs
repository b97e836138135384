//! The consumers attached to one subscription: their credit, what they hold, and whose turn it is.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use geminga_log::OffsetSet;
use geminga_log::{Page, READ_BYTES_MAX};
use geminga_protocol::messaging::{ConsumerOptions, SubscriptionType};
use geminga_protocol::{Offset, Timestamp};

use crate::{Conventions, Dispatched};

/// Dispatch to a consumer pauses while its outbox keeps this much memory alive, which is more than any one page.
const OUTBOX_BYTES_MAX: usize = READ_BYTES_MAX + (1 << 20);
/// What one range of a delivery costs, in memory and in a frame.
const RANGE_BYTES: usize = 24;

/// One attachment of a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(pub u64);

pub(super) struct Consumer {
    pub options: ConsumerOptions,
    pub conventions: Conventions,
    pub message_credit: i64,
    pub byte_credit: i64,
    /// Dispatched and not acked.
    pub held: OffsetSet,
    /// The chunks that it still has to get of messages whose first chunk it holds.
    pub owed_chunks: OffsetSet,
    /// The highest offset that it has been sent.
    highest: Offset,
    /// The delayed and chunked messages in `held` that were sent after higher offsets, and the highest then.
    late: BTreeMap<Offset, Offset>,
    /// What is in `held`, by when its ack time-out passes.
    deadlines: VecDeque<(Timestamp, OffsetSet)>,
    /// Until each time, the offsets above that one are taken to be waiting their turn. Both rise.
    reprieves: VecDeque<(Timestamp, Offset)>,
    /// Deliveries that the gateway has not taken, each with the memory that it added.
    outbox: VecDeque<(Dispatched, usize)>,
    outbox_bytes: usize,
}

impl Consumer {
    pub fn new(options: ConsumerOptions, conventions: Conventions) -> Self {
        let (held, owed_chunks, highest, late, deadlines, reprieves, outbox) = Default::default();
        Self {
            options,
            conventions,
            message_credit: 0,
            byte_credit: 0,
            held,
            owed_chunks,
            highest,
            late,
            deadlines,
            reprieves,
            outbox,
            outbox_bytes: 0,
        }
    }

    pub fn has_credit(&self) -> bool {
        self.message_credit > 0 && self.byte_credit > 0 && self.outbox_bytes < OUTBOX_BYTES_MAX
    }

    /// How many more messages it may hold. `policy` binds only the types that share a subscription.
    pub fn room(&self, policy: Option<u64>) -> u64 {
        let policy = policy.filter(|_| is_shared(self.options.kind));
        let limit = [policy, self.options.unacked_max].into_iter().flatten().min();
        match limit {
            _ if !self.has_credit() => 0,
            Some(limit) => limit.max(1).saturating_sub(self.held.len()),
            None => u64::MAX,
        }
    }

    pub fn push(&mut self, delivery: Dispatched, page: &Page, now: Timestamp) {
        let offsets: &OffsetSet = &delivery.wanted.iter().cloned().collect();
        self.message_credit -= offsets.len() as i64;
        self.byte_credit -= delivery.entry.body.len() as i64;
        self.held |= offsets;
        let envelope = &delivery.entry.envelope;
        if envelope.offset < self.highest && (envelope.chunk.is_some() || envelope.deliver_at.is_some()) {
            self.late.insert(envelope.offset, self.highest);
        }
        self.highest = self.highest.max(offsets.last().unwrap_or(0));
        self.start_timeout(offsets, now);
        // A body is a slice of its page, and keeps all of that alive.
        let same_page = self.outbox.back().is_some_and(|(last, _)| Arc::ptr_eq(&last.credit, &page.credit));
        let bytes = delivery.wanted.len() * RANGE_BYTES + if same_page { 0 } else { page.bytes };
        self.outbox_bytes += bytes;
        self.outbox.push_back((delivery, bytes));
    }

    fn start_timeout(&mut self, offsets: &OffsetSet, now: Timestamp) {
        if let Some(deadline) = self.deadline_from(now) {
            match self.deadlines.back_mut().filter(|(last, _)| *last >= deadline) {
                Some((_, last)) => *last |= offsets,
                None => self.deadlines.push_back((deadline, offsets.clone())),
            }
        }
    }

    fn end_timeout(&mut self, offsets: &OffsetSet) {
        self.deadlines.retain_mut(|(_, due)| {
            *due -= offsets;
            !due.is_empty()
        });
    }

    /// Starts the time-outs of some messages that it holds again.
    pub fn renew(&mut self, offsets: &OffsetSet, now: Timestamp) {
        self.end_timeout(offsets);
        self.start_timeout(offsets, now);
    }

    fn deadline_from(&self, now: Timestamp) -> Option<Timestamp> {
        let timeout_ms = self.options.ack_timeout_ms?;
        // Rounding up keeps the lists short, and never shortens a time-out.
        let step = (timeout_ms / 16).max(1);
        Some(Timestamp(now.0.saturating_add(timeout_ms).div_ceil(step).saturating_mul(step)))
    }

    /// Notes that it has dealt with messages. Later ones may have been queued behind those, so their
    /// time-outs start again.
    pub fn worked_on(&mut self, offsets: &OffsetSet, now: Timestamp) {
        let Some(until) = self.deadline_from(now) else { return };
        let Some(lowest) = (offsets & &self.held).first() else { return };
        while self.reprieves.pop_front_if(|(ended, _)| *ended <= now).is_some() {}
        while self.reprieves.pop_back_if(|(_, above)| *above >= lowest).is_some() {}
        if self.reprieves.back().is_none_or(|(last, _)| *last < until) {
            self.reprieves.push_back((until, lowest));
        }
    }

    /// Takes deliveries until they pass `bytes_max`.
    pub fn take(&mut self, bytes_max: usize) -> Vec<Dispatched> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < bytes_max
            && let Some((delivery, added)) = self.outbox.pop_front()
        {
            self.outbox_bytes -= added;
            bytes += delivery.entry.memory_bytes() + delivery.wanted.len() * RANGE_BYTES;
            taken.push(delivery);
        }
        taken
    }

    pub fn has_deliveries(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// What it holds, less what may have been sent after the message at `last`.
    pub fn held_ahead_of(&self, last: Offset) -> OffsetSet {
        let mut held = self.held.clone();
        self.late
            .range(..last)
            .filter(|(_, highest)| last <= **highest)
            .for_each(|(late, _)| _ = held.remove(*late));
        held
    }

    /// Lets go of offsets, and returns those of them that it held.
    pub fn release(&mut self, offsets: &OffsetSet) -> OffsetSet {
        let released = offsets & &self.held;
        self.held -= &released;
        self.owed_chunks -= offsets;
        if !self.late.is_empty() {
            released.ranges().for_each(|range| self.late.extract_if(range, |_, _| true).for_each(drop));
        }
        self.end_timeout(&released);
        released
    }

    /// Empties the outbox and refunds its credit. Returns the offsets that the consumer thus never saw.
    pub fn recall(&mut self) -> OffsetSet {
        let mut recalled = OffsetSet::default();
        for delivery in self.take(usize::MAX) {
            let offsets: OffsetSet = delivery.wanted.into_iter().collect();
            self.message_credit += offsets.len() as i64;
            self.byte_credit += delivery.entry.body.len() as i64;
            recalled |= &offsets;
        }
        recalled
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    /// Takes the offsets whose ack time-out has passed.
    pub fn overdue(&mut self, now: Timestamp) -> OffsetSet {
        let mut overdue = OffsetSet::default();
        while let Some((_, due)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now) {
            overdue |= &due;
        }
        if let Some(&(until, above)) = self.reprieves.iter().find(|(until, _)| *until > now) {
            let mut queued = overdue.clone();
            queued.remove_range(0..above);
            overdue -= &queued;
            if !queued.is_empty() {
                let at = self.deadlines.partition_point(|(deadline, _)| *deadline < until);
                self.deadlines.insert(at, (until, queued));
            }
        }
        overdue
    }

    /// How long a nacked message waits after `redeliveries` earlier ones.
    pub fn backoff(&self, redeliveries: u32) -> Duration {
        let backoff = self.options.nack_backoff;
        let wait_ms = backoff.first_ms.saturating_mul(2u64.saturating_pow(redeliveries));
        Duration::from_millis(wait_ms.min(backoff.max_ms.max(backoff.first_ms)))
    }
}

pub(super) fn is_shared(kind: SubscriptionType) -> bool {
    matches!(kind, SubscriptionType::Shared | SubscriptionType::KeyShared | SubscriptionType::Group)
}

#[derive(Default)]
pub(super) struct Consumers {
    pub all: BTreeMap<ConsumerId, Consumer>,
    /// The one that gets everything, on an Exclusive or Failover subscription.
    pub active: Option<ConsumerId>,
    last_served: Option<ConsumerId>,
}

impl Consumers {
    pub fn kind(&self) -> Option<SubscriptionType> {
        self.all.values().next().map(|consumer| consumer.options.kind)
    }

    pub fn is_active(&self, id: ConsumerId) -> bool {
        self.active.is_none_or(|active| active == id)
    }

    /// Whether the one that gets everything takes delayed messages at once.
    pub fn ignore_delays(&self) -> bool {
        self.active.and_then(|id| self.all.get(&id)).is_some_and(|it| it.conventions.delays_only_when_shared)
    }

    /// Chooses the active consumer. Every partition sorts the same names, so they spread evenly.
    pub fn elect(&mut self, partition: u32) {
        let alone = self.all.iter().filter(|(_, consumer)| !is_shared(consumer.options.kind));
        let mut ranked: Vec<_> = alone
            .map(|(id, Consumer { options, .. })| (options.priority, &options.name, options.instance.id, *id))
            .collect();
        ranked.sort();
        let best = ranked.iter().take_while(|(priority, ..)| *priority == ranked[0].0).count();
        self.active = ranked.get(partition as usize % best.max(1)).map(|(.., id)| *id);
    }

    /// Whose turn it is: the next with room after the last served, among those of the best priority.
    pub fn next_with_room(&self, unacked_max: Option<u64>) -> Option<ConsumerId> {
        let later = self.all.range((self.last_served.map_or(Unbounded, Excluded), Unbounded));
        let turns = later.chain(self.all.iter().take_while(|(id, _)| Some(**id) <= self.last_served));
        let ready = turns.filter(|(id, consumer)| self.is_active(**id) && consumer.room(unacked_max) > 0);
        ready.min_by_key(|(_, consumer)| consumer.options.priority).map(|(id, _)| *id)
    }

    pub fn served(&mut self, id: ConsumerId) {
        self.last_served = Some(id);
    }
}
