//! Acks in transactions.

use std::collections::BTreeSet;

use geminga_log::fixtures::seeded;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::messaging::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use geminga_protocol::transaction::Outcome::{Abort, Commit};
use proptest::prelude::*;

use super::*;

const A: TransactionId = TransactionId(1);
const B: TransactionId = TransactionId(2);
const CONFLICT: Result<(), ErrorCode> = Err(ErrorCode::CONFLICT);

fn one(offset: Offset) -> Ack {
    Ack::Individual(vec![offset..offset + 1])
}

impl Rig {
    /// Consumer 0 holds a message for each key.
    fn holding(kind: SubscriptionType, keys: &[u8]) -> Self {
        let mut rig = Self::new();
        rig.attach(options(0, kind), 100);
        rig.publish(keys);
        assert_eq!(rig.offsets(0).len(), keys.len());
        rig
    }

    fn stage(&mut self, id: u64, transaction: TransactionId, ack: Ack) -> Result<(), ErrorCode> {
        let staged = self.dispatcher.stage_ack(ConsumerId(id), transaction, ack, self.index.log(), self.now);
        staged.map_err(|error| error.code())
    }
}

#[test]
fn only_one_transaction_can_ack_a_message_and_a_refused_ack_stages_nothing() {
    let mut rig = Rig::holding(Shared, &[0; 4]);
    rig.ack(0, 0);
    rig.ack(0, 3);
    assert_eq!([1, 1].map(|offset| rig.stage(0, A, one(offset))), [Ok(()); 2]);
    for taken in [one(0), one(3), Ack::Individual(vec![1..3])] {
        assert_eq!(rig.stage(0, B, taken), CONFLICT);
    }
    assert_eq!(rig.stage(0, A, one(2)), Ok(()));
    rig.dispatcher.end_transaction(A, Commit);
    assert_eq!((rig.stage(0, B, one(2)), rig.dispatcher.cursor().floor()), (CONFLICT, 4));
}

#[test]
fn a_second_ack_conflicts_where_clients_never_send_one_again() {
    let mut rig = Rig::new();
    let conventions = Conventions { sends_transactions_acks_once: true, ..Conventions::default() };
    rig.attach_with(options(0, Exclusive), conventions, 9);
    rig.publish(&[0; 3]);
    let acks = [one(0), one(0), Ack::Cumulative(2), Ack::Cumulative(1)];
    assert_eq!(acks.map(|ack| rig.stage(0, A, ack)), [Ok(()), CONFLICT, Ok(()), CONFLICT]);
}

#[test]
fn after_a_restart_shared_passes_an_undecided_message_and_the_other_types_keep_their_order() {
    // Offsets 1 and 3 have the same key.
    for (kind, meanwhile, afterwards) in [
        (Shared, vec![0, 2, 3], vec![1]),
        (Exclusive, vec![0], vec![1, 2, 3]),
        (Failover, vec![0], vec![1, 2, 3]),
        (KeyShared, vec![0, 2], vec![1, 3]),
    ] {
        for outcome in [Abort, Commit] {
            let mut rig = Rig::holding(kind, &[0, 1, 2, 1]);
            rig.stage(0, A, one(1)).unwrap();
            rig.restart();
            rig.attach(options(1, kind), 100);
            assert_eq!(rig.offsets(1), meanwhile, "{kind:?}");
            rig.dispatcher.end_transaction(A, outcome);
            assert_eq!(rig.offsets(1), afterwards[usize::from(outcome == Commit)..], "{kind:?}");
        }
    }
}

#[test]
fn an_abort_sends_individual_acks_again_and_leaves_cumulative_ones_to_their_consumer() {
    let mut rig = Rig::holding(Exclusive, &[0; 3]);
    rig.stage(0, A, Ack::Cumulative(1)).unwrap();
    rig.stage(0, B, one(2)).unwrap();
    rig.dispatcher.end_transaction(A, Abort);
    rig.dispatcher.end_transaction(B, Abort);
    let again = rig.deliveries(0).into_iter().map(|delivery| (delivery.wanted, delivery.redeliveries));
    assert_eq!(Vec::from_iter(again), [(vec![2..3], 1)]);
}

#[test]
fn no_cumulative_ack_takes_what_another_transaction_has() {
    let mut rig = Rig::holding(Failover, &[0; 3]);
    rig.attach(options(1, Failover), 9);
    assert_eq!(rig.stage(1, B, Ack::Cumulative(0)), CONFLICT);
    rig.stage(0, A, one(1)).unwrap();
    assert_eq!(rig.stage(0, B, Ack::Cumulative(2)), CONFLICT);
    rig.dispatcher.ack(ConsumerId(0), Ack::Cumulative(2), rig.index.log(), rig.now).unwrap();
    rig.dispatcher.end_transaction(A, Abort);
    assert_eq!(rig.offsets(0), [1]);
}

#[test]
fn an_ack_of_one_chunk_stages_its_whole_message() {
    let mut rig = Rig::new();
    let conventions = Conventions { sends_transactions_acks_once: true, ..Conventions::default() };
    rig.attach_with(options(0, Shared), conventions, 9);
    for index in 0..2 {
        rig.publish_with(&[0], |envelope| {
            envelope.chunk = Some(Chunk { message: 7, index, count: 2, total_bytes: 9 })
        });
    }
    assert_eq!(rig.offsets(0), [0, 1]);
    assert_eq!([0, 1, 1].map(|chunk| rig.stage(0, B, one(chunk))), [Ok(()), Ok(()), CONFLICT]);
    rig.dispatcher.end_transaction(B, Abort);
    assert_eq!(rig.offsets(0), [0, 1]);
    rig.stage(0, A, one(1)).unwrap();
    rig.restart();
    rig.attach(options(1, Shared), 9);
    assert_eq!(rig.offsets(1), NOTHING);
    rig.dispatcher.end_transaction(A, Abort);
    assert_eq!(rig.offsets(1), [0, 1]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn each_message_is_committed_once_and_is_not_sent_while_its_ack_is_undecided(
        kind in prop::sample::select(vec![Shared, Failover, KeyShared]),
        steps in prop::collection::vec((0..9u8, 0..2u64, any::<prop::sample::Index>()), 1..80),
    ) {
        let mut rig = Rig::new();
        (0..2).for_each(|id| rig.attach(options(id, kind), 10_000));
        // Consumer N works in transaction N, and remembers all that it was ever sent.
        let (mut seen, mut staged, mut committed) = ([vec![], vec![]], [BTreeSet::new(), BTreeSet::new()], Vec::new());
        for (step, id, choice) in steps {
            let (own, transaction) = (id as usize, TransactionId(id));
            let chosen = (!seen[own].is_empty()).then(|| *choice.get(&seen[own]));
            match (step, chosen) {
                (2..=3, Some(offset)) if rig.stage(id, transaction, one(offset)).is_ok() => _ = staged[own].insert(offset),
                (4, Some(offset)) => rig.nack(id, offset),
                (5 | 6, _) => {
                    rig.dispatcher.end_transaction(transaction, if step == 5 { Commit } else { Abort });
                    committed.extend(std::mem::take(&mut staged[own]).into_iter().filter(|_| step == 5));
                }
                (7, _) => {
                    rig.dispatcher.detach(ConsumerId(id), false);
                    rig.attach(options(id, kind), 10_000);
                }
                (8, _) => {
                    rig.restart();
                    (0..2).for_each(|id| rig.attach(options(id, kind), 10_000));
                }
                _ => rig.publish(&[step, id as u8]),
            }
            rig.wait(100);
            for id in 0..2 {
                for offset in rig.offsets(id) {
                    prop_assert!(!staged.iter().any(|acks| acks.contains(&offset)) && !committed.contains(&offset));
                    seen[id as usize].push(offset);
                }
            }
        }
        // Whatever is not committed is held by a consumer in the end.
        (0..2).for_each(|id| rig.dispatcher.end_transaction(TransactionId(id), Abort));
        rig.wait(1000);
        rig.pump();
        committed.extend(rig.dispatcher.consumers.all.values().flat_map(|consumer| consumer.held.iter()));
        committed.sort_unstable();
        prop_assert_eq!(committed, Vec::from_iter(0..rig.index.log().end()));
    }
}
