//! A dispatcher over a log in memory.

mod model;
mod rules;
mod sharing;
mod transactions;

use std::sync::Arc;

use geminga_entry::{Entry, Envelope};
use geminga_log::fixtures::{batch, origin};
use geminga_log::{Index, Page};
use geminga_protocol::messaging::{Ack, Instance, NackBackoff};
use geminga_runtime::Credit;

use super::*;

const NOTHING: [Offset; 0] = [];

struct Rig {
    dispatcher: Dispatcher,
    /// The cursor as the partition has it.
    durable: Cursor,
    entries: Vec<Arc<Entry>>,
    index: Index,
    now: Timestamp,
    /// How many entries have been read from the log.
    reads: u64,
}

fn options(id: u64, kind: SubscriptionType) -> ConsumerOptions {
    ConsumerOptions {
        name: format!("c{id}").parse().unwrap(),
        instance: Instance { id, attempt: 0 },
        kind,
        priority: 0,
        key_slots: Vec::new(),
        ack_timeout_ms: None,
        nack_backoff: NackBackoff { first_ms: 100, max_ms: 300 },
        redeliveries_max: None,
        unacked_max: None,
        compacted: false,
    }
}

impl Rig {
    fn new() -> Self {
        let dispatcher = Dispatcher::new(0, Cursor::at(0), &EffectivePolicies::default());
        let (durable, entries, index) = Default::default();
        Self { dispatcher, durable, entries, index, now: Timestamp(1_000_000), reads: 0 }
    }

    fn publish(&mut self, keys: &[u8]) {
        self.publish_with(keys, |_| {});
    }

    fn publish_with(&mut self, keys: &[u8], change: impl FnOnce(&mut Envelope)) {
        let mut entry = batch(self.index.log().end(), keys);
        (entry.envelope.offset, entry.envelope.append_time) = (self.index.log().end(), self.now);
        change(&mut entry.envelope);
        self.index.add_outside_chain(&entry.envelope, &origin("us").region);
        self.entries.push(Arc::new(entry));
    }

    fn attach(&mut self, options: ConsumerOptions, credit: u32) {
        self.attach_with(options, Conventions::default(), credit);
    }

    fn attach_with(&mut self, options: ConsumerOptions, conventions: Conventions, credit: u32) {
        let id = ConsumerId(options.instance.id);
        self.dispatcher.attach(id, options, conventions).unwrap();
        self.dispatcher.flow(id, credit, u32::MAX);
    }

    fn pump(&mut self) {
        let delayed = &self.index.log().delayed;
        for offers in 0.. {
            let Some(at) = self.dispatcher.wanted(self.index.log().end(), delayed, self.now) else { break };
            assert!(offers < 100_000, "dispatch is stuck at offset {at}");
            let entry = &self.entries[self.entries.partition_point(|entry| entry.envelope.end() <= at)];
            let page = Page::new(at..entry.envelope.end(), vec![entry.clone()], Credit::default());
            self.dispatcher.offer(&page, at, delayed, self.now);
            self.reads += 1;
        }
        self.dispatcher.take_changes().iter().for_each(|change| self.durable.apply(change));
    }

    fn deliveries(&mut self, id: u64) -> Vec<Dispatched> {
        self.pump();
        self.dispatcher.take_deliveries(ConsumerId(id), usize::MAX)
    }

    fn offsets(&mut self, id: u64) -> Vec<Offset> {
        self.deliveries(id).into_iter().flat_map(|delivery| delivery.wanted).flatten().collect()
    }

    fn ack(&mut self, id: u64, offset: Offset) {
        self.dispatcher
            .ack(ConsumerId(id), Ack::Individual(vec![offset..offset + 1]), self.index.log(), self.now)
            .unwrap();
    }

    fn nack(&mut self, id: u64, offset: Offset) {
        self.dispatcher
            .nack(ConsumerId(id), vec![offset..offset + 1], None, self.index.log().end(), self.now)
            .unwrap();
    }

    fn wait(&mut self, ms: u64) {
        self.now.0 += ms;
        self.dispatcher.wake(&self.index.open_delays(&Time::at(self.now)));
        self.dispatcher.tick(self.index.log().end(), &origin("us"), self.now);
    }

    fn restart(&mut self) {
        self.pump();
        self.dispatcher = Dispatcher::new(0, self.durable.clone(), &EffectivePolicies::default());
    }
}
