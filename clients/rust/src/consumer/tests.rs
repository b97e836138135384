//! Tests of ack coalescing and of credit.

use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;
use proptest::collection::vec;
use proptest::prelude::*;

use super::acks::AckBook;
use super::credit::Load;
use crate::Offset;

fn acked(offsets: impl IntoIterator<Item = Offset>) -> AckBook {
    let mut book = AckBook::default();
    offsets.into_iter().for_each(|offset| _ = book.ack(offset, false, false));
    book
}

#[test]
fn acks_coalesce_into_ranges_and_wait_for_the_round_before() {
    let mut book = acked([3, 1, 2, 2, 7, 0]);
    assert_eq!(book.start_round(), [Ack::Individual(vec![0..4, 7..8])]);
    book.ack(9, true, false);
    book.ack(8, true, false);
    assert_eq!((book.start_round(), book.rounds_done(), book.rounds_begun()), (vec![], 0, 2));
    book.finish_round();
    assert_eq!(book.start_round(), [Ack::Cumulative(9)]);
    book.finish_round();
    assert!(book.is_settled() && book.rounds_done() == 2);
}

#[test]
fn a_round_of_many_holes_is_split_into_calls_within_the_limit() {
    let sizes = |ack: &Ack| if let Ack::Individual(ranges) = ack { ranges.len() } else { 0 };
    let mut book = acked((0..=ACK_RANGES_MAX as u64).map(|offset| 2 * offset));
    assert_eq!(book.start_round().iter().map(sizes).collect::<Vec<_>>(), [ACK_RANGES_MAX, 1]);
}

#[test]
fn after_a_reconnection_acks_go_again_and_their_messages_stay_hidden() {
    let mut book = acked([1, 5]);
    let round = book.start_round();
    book.ack(2, false, false);
    book.nack(3, None);
    book.rewind();
    assert_eq!((book.resend(), book.next_nack()), (round, None));
    book.finish_round();
    // The application still held this one when the connection broke.
    book.ack(4, false, true);
    assert_eq!((0..7).filter(|offset| book.is_shadowed(*offset, false)).collect::<Vec<_>>(), [1, 2, 4, 5]);
}

#[test]
fn a_cumulative_ack_does_not_hide_a_delayed_message_below_it() {
    let mut book = acked([2]);
    book.ack(5, true, false);
    book.rewind();
    assert_eq!(
        [(3, false), (3, true), (2, true)].map(|(at, late)| book.is_shadowed(at, late)),
        [true, false, true]
    );
}

#[test]
fn a_seek_voids_acks_and_ends_the_wait_for_them() {
    let mut book = acked([1]);
    book.start_round();
    book.ack(2, true, true);
    let awaited = book.rounds_begun();
    book.void();
    assert!(book.is_settled() && book.resend().is_empty() && !book.is_shadowed(1, false));
    assert_eq!(book.rounds_done(), awaited);
}

#[test]
fn nacks_coalesce_by_delay() {
    let mut book = AckBook::default();
    [(1, None), (2, None), (9, None), (3, Some(5)), (7, Some(5))]
        .into_iter()
        .for_each(|(offset, delay)| book.nack(offset, delay));
    let calls: Vec<_> = std::iter::from_fn(|| book.next_nack()).collect();
    assert_eq!(calls, [(vec![1..3, 9..10], None), (vec![3..4, 7..8], Some(5))]);
}

#[test]
fn each_of_many_partitions_gets_credit_for_one_batch() {
    let share = Load { messages: 1, bytes: 1 << 20 }.share(1000);
    assert!(!share.top_up(Load::default(), Load::default()).unwrap().is_spent());
}

proptest! {
    #![proptest_config(crate::tests::seeded())]

    #[test]
    fn prefetch_passes_its_share_by_one_batch_at_most_and_never_stalls(
        share in (1..50i64, 1..5000i64),
        steps in vec(proptest::option::of((1..20i64, 1..2000i64)), 0..200),
    ) {
        let share = Load { messages: share.0, bytes: share.1 };
        let (mut balance, mut held, mut inbox) = (Load::default(), Load::default(), Vec::new());
        for step in steps {
            balance += share.top_up(balance, held).unwrap_or_default();
            prop_assert_eq!(share.top_up(balance, held), None);
            prop_assert!(!inbox.is_empty() || !balance.is_spent());
            match step {
                Some((messages, bytes)) if !balance.is_spent() => {
                    prop_assert!(held.is_below(share));
                    balance -= Load { messages, bytes };
                    held += Load { messages, bytes };
                    inbox.push(Load { messages, bytes });
                }
                _ => held -= inbox.pop().unwrap_or_default(),
            }
        }
    }
}
