use std::time::Duration;

use geminga_entry::Entry;
use geminga_ledger::LedgerId;
use geminga_log::fixtures::{batch, origin, seeded};
use geminga_log::{Delays, Index, Segment, Snapshot};
use geminga_protocol::messaging::{AccessMode, Chunk, Instance, OpenProducer, PartitionRef};
use geminga_protocol::policy::{EffectivePolicies, Limit};
use geminga_protocol::{ErrorCode, Timestamp, TopicId};
use geminga_runtime::Time;
use proptest::prelude::*;

use crate::partition::access::{Access, ProducerId};
use crate::partition::retention_rules;
use crate::partition::sequencer::Sequencer;
use crate::rate::RateLimit;
use crate::state::{Epoch, Grant};

const NOW: Timestamp = Timestamp(1_000_000);

proptest! {
    #![proptest_config(seeded(256))]

    /// A producer resends from anywhere, in batches of any size, while commits lag and the broker restarts.
    #[test]
    fn resends_are_stored_once_and_in_order(steps in prop::collection::vec((0..4u8, 0..6u64, 1..5usize), 1..60)) {
        let (mut index, mut pending, mut stored) = (Index::default(), Vec::<Entry>::new(), Vec::new());
        let (mut sequencer, mut next) = (Sequencer::new(&index, origin("us").region), 0u64);
        for (step, back, count) in steps {
            match step {
                0 => for entry in pending.drain(..count.min(pending.len())) {
                    prop_assert_eq!((entry.envelope.offset, entry.envelope.origin_sequence), (index.log().end(), index.log().end()));
                    index.add_outside_chain(&entry.envelope, &origin("us").region);
                    sequencer.committed(&entry.envelope, &index);
                    stored.extend(entry.envelope.first_sequence..=entry.envelope.last_sequence);
                },
                1 => (sequencer, pending, next) = (Sequencer::new(&index, origin("us").region), Vec::new(), index.log().end()),
                _ => {
                    let first = next.saturating_sub(back);
                    let placed = sequencer.publish(batch(first, &[1; 4][..count]), false, &index, NOW).unwrap();
                    let new = (first + count as u64).saturating_sub(next);
                    prop_assert_eq!(placed.as_ref().map_or(0, |entry| entry.envelope.count.into()), new);
                    next += new;
                    pending.extend(placed);
                }
            }
        }
        prop_assert_eq!(stored, (0..index.log().end()).collect::<Vec<_>>());
    }

    #[test]
    fn a_delay_page_is_never_late_and_soon_exact(wait_ms in 1..u64::MAX / 2) {
        let (due, mut now, mut looks) = (Timestamp(NOW.0 + wait_ms), NOW, 0);
        while now < due {
            let opens = Delays::page_for(due, now);
            prop_assert!(now < opens && opens <= due);
            (now, looks) = (opens, looks + 1);
        }
        prop_assert!(looks <= 8);
    }
}

#[test]
fn only_the_last_chunk_completes_a_sequence() {
    let committed = Index::default();
    let mut sequencer = Sequencer::new(&committed, origin("us").region);
    let mut send = |message, index| {
        let mut entry = batch(5, &[1]);
        entry.envelope.chunk = Some(Chunk { message, index, count: 2, total_bytes: 10 });
        sequencer
            .publish(entry, false, &committed, NOW)
            .map(|placed| placed.is_some())
            .map_err(|error| error.code())
    };
    assert_eq!(send(1, 1), Err(ErrorCode::INVALID));
    assert_eq!([send(1, 0), send(1, 0)], [Ok(true), Ok(false)]);
    // The producer restarted, and sends the same sequence as a new message.
    assert_eq!([send(2, 0), send(2, 1), send(3, 0)], [Ok(true), Ok(true), Ok(false)]);
}

#[test]
fn a_replicated_entry_must_follow_its_mark_or_a_declared_gap() {
    let mut sequencer = Sequencer::new(&Index::default(), origin("us").region);
    let mut send = |follows, sequence| {
        let mut entry = batch(0, &[1, 2]);
        (entry.envelope.origin, entry.envelope.origin_sequence) = (origin("eu"), sequence);
        sequencer.replicate(entry, follows, NOW).map(|placed| placed.map(|entry| entry.envelope.offset)).ok()
    };
    assert_eq!([send(0, 0), send(0, 0)], [Some(Some(0)), Some(None)]);
    assert_eq!(send(4, 4), None);
    assert_eq!(send(2, 10), Some(Some(2)));
}

struct Producers(Access, u64);

impl Producers {
    fn new(epoch: Epoch) -> Self {
        Self(Access::new(epoch, NOW), 0)
    }

    /// The new attachment, and its answer unless it waits.
    fn open(
        &mut self,
        instance: u64,
        access: AccessMode,
        epoch: Option<u64>,
    ) -> (ProducerId, Option<Result<(), ErrorCode>>) {
        self.1 += 1;
        let (id, name) = (ProducerId(self.1), format!("p{instance}").parse().unwrap());
        let partition = PartitionRef { topic: "t".parse().unwrap(), topic_id: TopicId(1), index: 0 };
        self.0.open(
            id,
            OpenProducer {
                partition,
                name,
                instance: Instance { id: instance, attempt: self.1 },
                access,
                epoch,
            },
        );
        (id, self.answer(id))
    }

    fn answer(&mut self, id: ProducerId) -> Option<Result<(), ErrorCode>> {
        let answer = self.0.take_answers().into_iter().find(|(to, _)| *to == id);
        answer.map(|(_, answer)| answer.map_err(|error| error.code()))
    }
}

#[test]
fn a_waiter_takes_over_and_the_old_holder_is_fenced_on_return() {
    let mut producers = Producers::new(Epoch::default());
    let (first, granted) = producers.open(1, AccessMode::Exclusive, None);
    let epoch = producers.0.epoch().number;
    assert_eq!(granted, Some(Ok(())));
    assert_eq!(producers.open(2, AccessMode::Shared, None).1, Some(Err(ErrorCode::BUSY)));
    assert_eq!(producers.open(2, AccessMode::Exclusive, None).1, Some(Err(ErrorCode::BUSY)));
    let (waiter, answer) = producers.open(3, AccessMode::WaitForExclusive, None);
    assert_eq!(answer, None);

    producers.0.close(first);
    assert_eq!(producers.answer(waiter), Some(Ok(())));
    producers.0.close(waiter);
    assert_eq!(producers.open(1, AccessMode::Exclusive, Some(epoch)).1, Some(Err(ErrorCode::FENCED)));
}

#[test]
fn a_shared_producer_in_between_also_fences() {
    let mut producers = Producers::new(Epoch { number: 4, grant: Grant::Left });
    let (shared, _) = producers.open(2, AccessMode::Shared, None);
    producers.0.close(shared);
    assert_eq!(producers.open(1, AccessMode::Exclusive, Some(4)).1, Some(Err(ErrorCode::FENCED)));
}

#[test]
fn fencing_stops_attached_producers_at_once() {
    let mut producers = Producers::new(Epoch::default());
    let (shared, _) = producers.open(1, AccessMode::Shared, None);
    assert_eq!(producers.open(2, AccessMode::ExclusiveWithFencing, None).1, Some(Ok(())));
    assert_eq!(producers.0.take_turn(shared, 0).unwrap_err().code(), ErrorCode::FENCED);
}

#[test]
fn after_a_move_the_holder_gets_back_in_ahead_of_a_waiter_but_not_for_ever() {
    let held = Epoch { number: 4, grant: Grant::Held };
    let mut producers = Producers::new(held);
    assert_eq!(producers.open(2, AccessMode::WaitForExclusive, None).1, None);
    assert_eq!(producers.open(1, AccessMode::Exclusive, Some(4)).1, Some(Ok(())));

    let mut producers = Producers::new(held);
    let (waiter, _) = producers.open(2, AccessMode::WaitForExclusive, None);
    producers.0.tick(NOW + Duration::from_secs(5));
    assert_eq!((producers.answer(waiter), producers.0.epoch().number), (Some(Ok(())), 5));
}

#[test]
fn nothing_is_stored_behind_a_batch_that_overtook_or_was_refused() {
    let mut producers = Producers::new(Epoch::default());
    let (id, _) = producers.open(1, AccessMode::Shared, None);
    assert_eq!([0, 2, 1].map(|turn| producers.0.take_turn(id, turn).is_ok()), [true, false, false]);
    let (again, _) = producers.open(1, AccessMode::Shared, None);
    producers.0.halt(again);
    assert!(producers.0.take_turn(again, 0).is_err());
}

/// Three segments of 10 messages and 100 bytes, last written at 1, 2 and 3 s.
fn three_segments() -> Snapshot {
    let segment = |n: u64| Segment {
        end: n * 10 + 10,
        entries: 1,
        bytes: 100,
        last_append: Timestamp(n * 1000 + 1000),
        ..Segment::empty(LedgerId(n), n * 10)
    };
    Snapshot { segments: (0..3).map(segment).collect(), ..Snapshot::default() }
}

#[test]
fn retention_removes_what_is_old_or_over_and_nothing_that_is_needed() {
    let start = |retention_ms, retention_bytes, needed_from| {
        let mut policies = EffectivePolicies::default();
        (policies.retention_ms, policies.retention_bytes) = (retention_ms, retention_bytes);
        retention_rules::start(&three_segments(), &policies, needed_from, &Time::at(Timestamp(3000)))
    };
    assert_eq!(start(Limit::Unlimited, Limit::Unlimited, 30), 0);
    assert_eq!(start(Limit::Max(1000), Limit::Unlimited, 30), 20);
    assert_eq!(start(Limit::Unlimited, Limit::Max(150), 30), 10);
    assert_eq!(start(Limit::Max(1000), Limit::Max(0), 7), 7);
    assert_eq!(start(Limit::Max(0), Limit::Unlimited, 28), 28);
}

#[test]
fn an_idle_partition_wakes_only_for_what_it_could_remove() {
    let mut policies = EffectivePolicies::default();
    policies.retention_ms = Limit::Max(500);
    assert_eq!(
        retention_rules::wake_time(&three_segments(), &policies, 30, &Time::at(Timestamp(1000))),
        Some(Timestamp(1500))
    );
    assert_eq!(retention_rules::wake_time(&three_segments(), &policies, 5, &Time::at(Timestamp(1000))), None);
    policies.ttl_ms = Limit::Max(9000);
    assert_eq!(
        retention_rules::wake_time(&three_segments(), &policies, 5, &Time::at(Timestamp(1000))),
        Some(Timestamp(10_000))
    );
}

#[test]
fn backlog_bytes_and_offsets_agree() {
    assert_eq!((three_segments().bytes_from(15), three_segments().offset_leaving(150)), (150, 15));
}

#[test]
fn a_rate_limit_lets_a_second_of_burst_through_and_then_the_rate() {
    let mut rate = RateLimit::default();
    rate.set(Limit::Max(100), Limit::Max(1000));
    rate.charge(100, 10, NOW);
    assert_eq!(rate.closed_until(NOW), None);
    rate.charge(1, 500, NOW);
    assert_eq!(rate.closed_until(NOW), Some(NOW + Duration::from_millis(500)));
}
