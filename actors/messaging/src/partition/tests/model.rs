//! One core against a model of what its clients have been told, through crashes and work that ends in any order.

use std::collections::BTreeSet;

use geminga_log::fixtures::seeded;
use geminga_protocol::messaging::Receipt;
use geminga_protocol::policy::{EffectivePolicies, Limit};
use geminga_protocol::{ErrorCode, Offset};
use proptest::prelude::*;

use super::region::{Region, SUBSCRIPTION};
use crate::partition::{Answer, ClientUse, Closing, Event, Holder, Request, Token, Upkeep};

#[derive(Clone, Debug)]
enum Step {
    /// Sends `count` messages, starting `back` before the next new one.
    Publish {
        back: u64,
        count: usize,
    },
    Ack(usize),
    Finish(usize),
    RefuseLedger,
    Upkeep,
    Crash {
        keeps_uncommitted: bool,
    },
    HandOver,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (prop_oneof![3 => Just(0), 1 => 1..4u64], 1..4usize).prop_map(|(back, count)| Step::Publish { back, count }),
        10 => (0..3usize).prop_map(Step::Ack),
        24 => (0..8usize).prop_map(Step::Finish),
        1 => Just(Step::RefuseLedger),
        4 => Just(Step::Upkeep),
        1 => any::<bool>().prop_map(|keeps_uncommitted| Step::Crash { keeps_uncommitted }),
        1 => Just(Step::HandOver),
    ]
}

/// A queue with ledgers of a few entries, so that they roll over and are deleted all the time.
fn queue() -> EffectivePolicies {
    let mut policies = EffectivePolicies::default();
    policies.retention_ms = Limit::Max(0);
    policies.ledger_bytes = 400;
    policies
}

/// The producer numbers its messages from 0, so each must be stored at the offset of its sequence.
struct Model {
    region: Region,
    next_sequence: u64,
    /// Each publish that has no answer yet, with the sequence after its last.
    publishing: Vec<(Token, u64)>,
    confirmed_to: u64,
    acking: Vec<(Token, Offset)>,
    attempted_acks: BTreeSet<Offset>,
    confirmed_acks: BTreeSet<Offset>,
}

impl Model {
    fn new() -> Self {
        Self {
            region: Region::new("us", &[], queue()),
            next_sequence: 0,
            publishing: Vec::new(),
            confirmed_to: 0,
            acking: Vec::new(),
            attempted_acks: BTreeSet::new(),
            confirmed_acks: BTreeSet::new(),
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Publish { back, count } => {
                if !self.region.has_producer() {
                    self.next_sequence = self.region.attach_producer().map_or(0, |last| last + 1);
                }
                let first = self.next_sequence.saturating_sub(back);
                self.publishing.push((self.region.publish(first, count), first + count as u64));
                self.next_sequence = self.next_sequence.max(first + count as u64);
            }
            Step::Ack(nth) => {
                if let Some(offset) = self.region.unacked().iter().nth(nth) {
                    self.attempted_acks.insert(offset);
                    self.acking.push((self.region.ack(offset), offset));
                }
            }
            Step::Finish(choice) => _ = self.region.finish_one(choice),
            Step::RefuseLedger => self.region.refuse_a_ledger(),
            Step::Upkeep => self.region.upkeep(Upkeep::default()),
            Step::Crash { keeps_uncommitted } => self.region.crash(keeps_uncommitted),
            Step::HandOver => {
                self.region.tell(Event::HandOver);
                assert_eq!(self.region.parting().unwrap().closing, Closing::HandOver);
                self.region.crash(false);
            }
        }
        self.read_answers();
        self.check();
    }

    fn read_answers(&mut self) {
        for (token, end) in self.publishing.clone() {
            match self.region.take_answer(token) {
                Some(Ok(Answer::Published(published))) if published.receipt != Receipt::Accepted => {
                    self.confirmed_to = self.confirmed_to.max(end);
                }
                // The producer attaches again, and is told where to go on.
                Some(Err(_)) => self.region.close_producer(),
                None => {}
                Some(other) => panic!("a producer was told {other:?}"),
            }
        }
        for (token, offset) in self.acking.clone() {
            if let Some(Ok(_)) = self.region.take_answer(token) {
                self.confirmed_acks.insert(offset);
            }
        }
    }

    /// It goes by what a load would find at this moment, so it covers a crash after every step.
    fn check(&self) {
        let stored = self.region.stored();
        let (log, cursor) = (stored.index.log(), &stored.state.subscriptions[&SUBSCRIPTION].cursor);
        assert!(log.end() >= self.confirmed_to, "a confirmed message is lost");
        assert!(self.region.core().log().end() <= log.end(), "a message is readable and not committed");
        for (offset, entry) in &self.region.seen {
            assert_eq!(entry.envelope.first_sequence, *offset, "a message is repeated or out of order");
        }
        for offset in 0..log.end() {
            let is_kept = offset >= log.start().max(log.chain_start());
            assert!(cursor.is_done(offset) || is_kept, "offset {offset} is unacked and gone");
            assert!(
                cursor.is_done(offset) || !self.confirmed_acks.contains(&offset),
                "the ack of {offset} is lost"
            );
            assert!(
                !cursor.is_done(offset) || self.attempted_acks.contains(&offset),
                "nobody acked {offset}"
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn what_is_confirmed_is_kept_once_and_all_else_is_cleared_away(steps in prop::collection::vec(step(), 1..150)) {
        let mut model = Model::new();
        for step in steps {
            model.take(step);
        }
        model.region.finish_all();
        prop_assert_eq!(model.region.waiting(), []);
        // The running core and a replay of its state ledger have come to the same.
        let stored = model.region.stored();
        prop_assert_eq!(stored.state.subscriptions.get(&SUBSCRIPTION), model.region.core().subscription(SUBSCRIPTION));
        prop_assert_eq!(stored.index.log().watermarks, model.region.core().log().watermarks);

        while !model.region.unacked().is_empty() {
            model.take(Step::Ack(0));
        }
        for _ in 0..6 {
            model.region.finish_all();
            model.take(Step::Upkeep);
        }
        let log = model.region.core().log();
        prop_assert_eq!((log.start(), log.bytes_from(0)), (log.end(), 0));
    }
}

fn unused() -> Upkeep {
    Upkeep { clients: ClientUse::Past, ..Upkeep::default() }
}

#[test]
fn a_partition_unloads_only_once_nothing_holds_it() {
    let mut region = Region::new("us", &[], EffectivePolicies::default());
    region.attach_producer();
    region.publish(0, 3);
    region.close_producer();
    assert_eq!(region.core().holds().keeping_loaded(), [Holder::Writes]);
    region.upkeep(unused());
    assert!(region.parting().is_none());

    let held = [
        Upkeep::default(),
        Upkeep { has_waiting_reader: true, ..unused() },
        Upkeep { subscriptions_in_use: [SUBSCRIPTION].into(), ..unused() },
        Upkeep { is_coordinating: true, ..unused() },
        Upkeep { is_cut_off: true, ..unused() },
    ];
    for upkeep in held {
        region.upkeep(upkeep);
        assert!(region.parting().is_none());
    }

    region.upkeep(unused());
    let parting = region.parting().unwrap();
    assert!(matches!(parting.closing, Closing::Idle { .. }));
    assert_eq!((parting.standings[0].backlog, parting.next_sequence), (3, Some(3)));
    let late = region.request(Request::Probe);
    assert_eq!(region.take_answer(late).unwrap().unwrap_err().code(), ErrorCode::NOT_OWNER);
}

#[test]
fn a_message_that_a_remote_region_lacks_outlives_its_ack_and_its_retention() {
    let mut region = Region::new("us", &["eu"], queue());
    region.attach_producer();
    for sequence in 0..8 {
        region.publish(sequence, 1);
        region.finish_all();
        region.ack(sequence);
    }
    region.close_producer();
    let ledgers = region.data_ledgers();
    for _ in 0..6 {
        region.upkeep(unused());
        assert!(region.parting().is_none());
    }
    assert!(region.core().holds().keeping_loaded().contains(&Holder::Unshipped));
    assert_eq!(region.core().log().range(), 0..8);
    assert!(ledgers > 1 && region.data_ledgers() >= ledgers);
}

#[test]
fn a_description_that_a_hand_over_overtakes_is_refused_and_not_given_without_its_subscriptions() {
    let mut region = Region::new("us", &[], EffectivePolicies::default());
    region.request(Request::Probe);
    region.request(Request::Probe);
    let described = region.request(Request::Describe);
    // The refresh ends, and the first probe's record is still on its way.
    region.finish_one(1);
    region.tell(Event::HandOver);
    region.finish_all();
    assert_eq!(region.take_answer(described).unwrap().unwrap_err().code(), ErrorCode::NOT_OWNER);
}
