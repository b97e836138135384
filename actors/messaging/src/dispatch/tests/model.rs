//! Each type of subscription under random events, against what its consumers have seen.

use std::collections::{BTreeMap, BTreeSet};

use geminga_log::fixtures::seeded;
use geminga_protocol::messaging::Chunk;
use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Publish(Vec<u8>),
    PublishDelayed(u8, u64),
    /// The next chunk from one of two producers, each of which has a key of its own.
    PublishChunk(usize),
    Join(u64, Option<u64>),
    Leave(u64, bool),
    Flow(u64, u32),
    Ack(u64, usize),
    AckThrough(u64, usize),
    Nack(u64, usize),
    Wait(u64),
    Restart,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        6 => prop::collection::vec(0..5u8, 1..5).prop_map(Event::Publish),
        2 => (0..5u8, 1..5000u64).prop_map(|(key, ms)| Event::PublishDelayed(key, ms)),
        4 => (0..2usize).prop_map(Event::PublishChunk),
        4 => (0..3u64, prop::option::of(1..5u64)).prop_map(|(id, unacked)| Event::Join(id, unacked)),
        2 => (0..3u64, any::<bool>()).prop_map(|(id, cleanly)| Event::Leave(id, cleanly)),
        8 => (0..3u64, 1..6u32).prop_map(|(id, credit)| Event::Flow(id, credit)),
        10 => (0..3u64, any::<usize>()).prop_map(|(id, pick)| Event::Ack(id, pick)),
        1 => (0..3u64, any::<usize>()).prop_map(|(id, pick)| Event::AckThrough(id, pick)),
        2 => (0..3u64, any::<usize>()).prop_map(|(id, pick)| Event::Nack(id, pick)),
        2 => (1..1000u64).prop_map(Event::Wait),
        1 => Just(Event::Restart),
    ]
}

#[derive(Clone, Debug)]
struct Message {
    key: u8,
    due: Option<Timestamp>,
    chunk: Option<Chunk>,
}

struct Model {
    rig: Rig,
    kind: SubscriptionType,
    messages: Vec<Message>,
    /// Each chunking producer's message and next chunk.
    chunking: [(u64, u32); 2],
    acked: BTreeSet<Offset>,
    held: BTreeMap<u64, BTreeSet<Offset>>,
    not_before: BTreeMap<Offset, Timestamp>,
    /// The active consumer of an Exclusive or Failover subscription.
    alone: Option<u64>,
    /// When each offset was last delivered.
    turns: BTreeMap<Offset, u64>,
}

impl Model {
    fn publish(&mut self, keys: &[u8], due: Option<Timestamp>, chunk: Option<Chunk>) {
        self.rig.publish_with(keys, |envelope| (envelope.deliver_at, envelope.chunk) = (due, chunk));
        self.messages.extend(keys.iter().map(|key| Message { key: *key, due, chunk }));
    }

    fn publish_chunk(&mut self, producer: usize) {
        let (message, index) = self.chunking[producer];
        self.chunking[producer] = if index == 2 { (message + 2, 0) } else { (message, index + 1) };
        self.publish(&[10 + producer as u8], None, Some(Chunk { message, index, count: 3, total_bytes: 15 }));
    }

    /// Every offset of the message at `offset`.
    fn parts(&self, offset: Offset) -> Vec<Offset> {
        let id = |offset: Offset| self.messages[offset as usize].chunk.map(|chunk| chunk.message);
        (0..self.messages.len() as u64)
            .filter(|other| *other == offset || (id(offset).is_some() && id(*other) == id(offset)))
            .collect()
    }

    /// The messages that a consumer's application can see: a chunked one only once it is whole.
    fn whole(&self, id: u64) -> Vec<Offset> {
        let is_whole =
            |offset: &Offset| self.messages[*offset as usize].chunk.is_none_or(|chunk| chunk.is_last());
        self.held.get(&id).into_iter().flatten().copied().filter(is_whole).collect()
    }

    fn pick(&self, id: u64, pick: usize) -> Option<Offset> {
        let whole = self.whole(id);
        whole.get(pick % whole.len().max(1)).copied()
    }

    fn settle(&mut self, id: u64, offset: Offset, acked: bool) {
        for part in self.parts(offset) {
            self.held.get_mut(&id).unwrap().remove(&part);
            self.acked.extend(acked.then_some(part));
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Publish(keys) => self.publish(&keys, None, None),
            Event::PublishDelayed(key, ms) => {
                self.publish(&[key], Some(Timestamp(self.rig.now.0 + ms)), None)
            }
            Event::PublishChunk(producer) => self.publish_chunk(producer),
            Event::Join(id, unacked_max) if !self.held.contains_key(&id) => {
                let joined = self.rig.dispatcher.attach(
                    ConsumerId(id),
                    ConsumerOptions { unacked_max, ..options(id, self.kind) },
                    Conventions::default(),
                );
                assert_eq!(
                    joined.is_err(),
                    self.kind == SubscriptionType::Exclusive && !self.held.is_empty()
                );
                self.held.extend(joined.is_ok().then_some((id, BTreeSet::new())));
            }
            Event::Join(..) => {}
            Event::Leave(id, cleanly) => {
                self.rig.dispatcher.detach(ConsumerId(id), cleanly);
                self.held.remove(&id);
                if self.held.is_empty() && self.kind == SubscriptionType::KeyShared {
                    self.not_before.clear();
                }
            }
            Event::Flow(id, credit) => self.rig.dispatcher.flow(ConsumerId(id), credit, 1 << 20),
            Event::Ack(id, pick) => {
                if let Some(offset) = self.pick(id, pick) {
                    self.rig.ack(id, offset);
                    self.settle(id, offset, true);
                }
            }
            Event::AckThrough(id, pick) => {
                let Some(last) = self.pick(id, pick) else { return };
                let acked = self.rig.dispatcher.ack(
                    ConsumerId(id),
                    Ack::Cumulative(last),
                    self.rig.index.log(),
                    self.rig.now,
                );
                assert_eq!(acked.is_err(), is_shared(self.kind));
                if acked.is_ok() {
                    let plain = |offset: &Offset| {
                        matches!(self.messages[*offset as usize], Message { due: None, chunk: None, .. })
                    };
                    // Of the others it may cover only those that the consumer got first.
                    let cursor = self.rig.dispatcher.cursor();
                    let ahead =
                        |offset: &Offset| self.turns[offset] < self.turns[&last] && cursor.is_done(*offset);
                    let others = self.whole(id).into_iter().filter(ahead);
                    let covered: Vec<_> = (0..=last).filter(plain).chain(others).chain([last]).collect();
                    covered.into_iter().for_each(|offset| self.settle(id, offset, true));
                }
            }
            Event::Nack(id, pick) => {
                if let Some(offset) = self.pick(id, pick) {
                    self.rig.nack(id, offset);
                    self.settle(id, offset, false);
                    self.not_before.insert(offset, Timestamp(self.rig.now.0 + 100));
                }
            }
            Event::Wait(ms) => self.rig.wait(ms),
            Event::Restart => {
                self.rig.restart();
                (self.held, self.not_before) = Default::default();
            }
        }
    }

    /// Takes every consumer's deliveries, checks them, and says how many there were.
    fn observe(&mut self) -> usize {
        let ids: Vec<_> = self.held.keys().copied().collect();
        let active = |id: &&u64| self.rig.dispatcher.is_active(ConsumerId(**id));
        assert_eq!(
            ids.iter().filter(active).count(),
            if is_shared(self.kind) { ids.len() } else { ids.len().min(1) }
        );
        let alone = ids.iter().find(active).copied().filter(|_| !is_shared(self.kind));
        if std::mem::replace(&mut self.alone, alone) != alone {
            self.not_before.clear();
        }
        let mut count = 0;
        for id in &ids {
            if !self.rig.dispatcher.is_active(ConsumerId(*id)) {
                self.held.insert(*id, BTreeSet::new());
                assert_eq!(self.rig.offsets(*id), NOTHING);
            }
        }
        for id in ids {
            for offset in self.rig.offsets(id) {
                self.check(id, offset);
                self.held.get_mut(&id).unwrap().insert(offset);
                self.turns.insert(offset, self.turns.values().max().map_or(0, |last| last + 1));
                count += 1;
            }
        }
        let done: BTreeSet<_> =
            (0..self.rig.index.log().end()).filter(|offset| self.rig.durable.is_done(*offset)).collect();
        assert_eq!(done, self.acked, "exactly what was acked is done");
        count
    }

    fn check(&self, id: u64, offset: Offset) {
        let message = &self.messages[offset as usize];
        assert!(!self.acked.contains(&offset), "{offset} came after its ack");
        assert!(!self.held.values().any(|held| held.contains(&offset)), "{offset} is out twice");
        assert!(
            message.due.max(self.not_before.get(&offset).copied()) <= Some(self.rig.now),
            "{offset} came early"
        );
        let mine = &self.held[&id];
        assert!(
            self.parts(offset).iter().all(|part| *part >= offset || mine.contains(part)),
            "{offset} lacks a chunk"
        );

        let same_key = |other: &Offset| self.messages[*other as usize].key == message.key;
        let keyed = self.kind == SubscriptionType::KeyShared;
        let others = self.held.iter().filter(|(other, _)| keyed && **other != id).flat_map(|(_, held)| held);
        assert_eq!(others.copied().find(same_key), None, "the key of {offset} is at two consumers");
        if self.kind != SubscriptionType::Shared && message.due.is_none() && message.chunk.is_none() {
            let in_order = |earlier: &Offset| match &self.messages[*earlier as usize] {
                Message { due: None, chunk: None, .. } if keyed => same_key(earlier),
                Message { due: None, chunk: None, .. } => !self.not_before.contains_key(earlier),
                _ => false,
            };
            let overtaken = (0..offset)
                .filter(in_order)
                .find(|earlier| !self.acked.contains(earlier) && !mine.contains(earlier));
            assert_eq!(overtaken, None, "{offset} came out of order");
        }
    }

    /// With whole messages, time, credit and acks, everything gets done.
    fn drain(&mut self) {
        for producer in 0..2 {
            while self.chunking[producer].1 != 0 {
                self.publish_chunk(producer);
            }
        }
        self.apply(Event::Join(0, Some(2)));
        self.rig.wait(10_000);
        loop {
            let mut progress = 0;
            for id in 0..3 {
                self.apply(Event::Flow(id, 3));
                progress += self.observe() + self.whole(id).len();
                self.whole(id).iter().for_each(|_| self.apply(Event::Ack(id, 0)));
            }
            if progress == 0
                && self.rig.dispatcher.describe_consumers().iter().all(|consumer| consumer.credit > 0)
            {
                break;
            }
        }
        assert_eq!(self.rig.durable.floor(), self.rig.index.log().end(), "dispatch stalled");
    }
}

fn run(kind: SubscriptionType, events: Vec<Event>) {
    let (messages, acked, held, not_before, alone, turns) = Default::default();
    let mut model = Model {
        rig: Rig::new(),
        kind,
        messages,
        chunking: [(0, 0), (1, 0)],
        acked,
        held,
        not_before,
        alone,
        turns,
    };
    for event in events {
        model.apply(event);
        model.observe();
    }
    model.drain();
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn exclusive_agrees_with_the_model(events in prop::collection::vec(event(), 1..120)) {
        run(SubscriptionType::Exclusive, events);
    }

    #[test]
    fn failover_agrees_with_the_model(events in prop::collection::vec(event(), 1..120)) {
        run(SubscriptionType::Failover, events);
    }

    #[test]
    fn shared_agrees_with_the_model(events in prop::collection::vec(event(), 1..120)) {
        run(SubscriptionType::Shared, events);
    }

    #[test]
    fn key_shared_agrees_with_the_model(events in prop::collection::vec(event(), 1..120)) {
        run(SubscriptionType::KeyShared, events);
    }
}
