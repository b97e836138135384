use std::time::Duration;

use geminga_entry::{Entry, KafkaSequence};
use geminga_log::Index;
use geminga_log::fixtures::{batch, origin, seeded};
use geminga_protocol::messaging::Receipt;
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{ErrorCode, Timestamp};
use proptest::prelude::*;

use super::region::Region;
use crate::partition::sequencer::Sequencer;
use crate::partition::{Answer, Event, Published};

const NOW: Timestamp = Timestamp(1_000_000);
const LAST_SEQUENCE: u32 = i32::MAX as u32;

fn numbered(producer: u64, epoch: u16, sequence: u32, count: usize) -> Entry {
    let mut entry = batch(0, &vec![1; count]);
    (entry.envelope.deduplicated, entry.envelope.kafka_sequence) =
        (false, Some(KafkaSequence { producer, epoch, sequence }));
    entry
}

/// A partition that commits each batch at once, and is loaded again before the next.
#[derive(Default)]
struct Committing(Index);

impl Committing {
    /// Whether it was stored.
    fn send(&mut self, epoch: u16, sequence: u32, count: usize) -> Result<bool, ErrorCode> {
        let placed = Sequencer::new(&self.0, origin("us").region).publish(
            numbered(7, epoch, sequence, count),
            false,
            &self.0,
            NOW,
        );
        let placed = placed.map_err(|error| error.code())?;
        Ok(placed.inspect(|entry| self.0.add_outside_chain(&entry.envelope, &origin("us").region)).is_some())
    }

    fn replicate(&mut self, sequence: u32) {
        let mut entry = numbered(7, 0, sequence, 1);
        (entry.envelope.origin, entry.envelope.origin_sequence) = (origin("eu"), self.0.log().end());
        let placed = Sequencer::new(&self.0, origin("us").region).replicate(entry, 0, NOW).unwrap();
        self.0.add_outside_chain(
            &placed.expect("a replicated entry is stored whatever its sequence").envelope,
            &origin("us").region,
        );
    }
}

#[test]
fn the_last_five_batches_may_be_repeated_and_nothing_may_be_skipped() {
    let mut partition = Committing::default();
    assert!((0..6).all(|batch| partition.send(0, 100 + 2 * batch, 2) == Ok(true)));
    assert!((1..6).all(|batch| partition.send(0, 100 + 2 * batch, 2) == Ok(false)));
    for (sequence, count) in [(100, 2), (110, 1), (111, 2), (113, 1)] {
        assert_eq!(partition.send(0, sequence, count), Err(ErrorCode::OUT_OF_SEQUENCE));
    }
    let third = KafkaSequence { producer: 7, epoch: 0, sequence: 104 };
    assert_eq!((partition.0.producers.kafka[&7].offset_of(third, 2), partition.0.log().end()), (Some(4), 12));
}

#[test]
fn a_repeat_is_told_its_original_s_offset_even_while_the_partition_closes() {
    let mut region = Region::new("us", &[], EffectivePolicies::default());
    region.attach_producer();
    region.publish_entry(numbered(7, 0, 0, 2));
    region.publish_entry(numbered(7, 0, 2, 2));
    region.finish_all();
    region.publish_entry(numbered(7, 0, 4, 2));
    // The first repeats a batch that is committed, and the second one that is on its way.
    let repeats = [2, 4].map(|sequence| (sequence, region.publish_entry(numbered(7, 0, sequence, 2))));
    region.tell(Event::HandOver);
    region.finish_all();
    for (sequence, token) in repeats {
        let Some(Ok(Answer::Published(published))) = region.take_answer(token) else { panic!("no receipt") };
        assert_eq!(
            published,
            Published { receipt: Receipt::Duplicate, original_offset: Some(sequence.into()) }
        );
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_ends_the_old_one() {
    let mut partition = Committing::default();
    assert_eq!(partition.send(1, 0, 1), Ok(true));
    assert_eq!(partition.send(2, 1, 1), Err(ErrorCode::OUT_OF_SEQUENCE));
    assert_eq!(partition.send(2, 0, 1), Ok(true));
    assert_eq!([partition.send(1, 0, 1), partition.send(1, 1, 1)], [Err(ErrorCode::OLD_EPOCH); 2]);
}

#[test]
fn a_producer_may_come_back_from_another_region() {
    let mut partition = Committing::default();
    assert_eq!(partition.send(0, 10, 1), Ok(true));
    partition.replicate(3);
    assert_eq!(
        [partition.send(0, 10, 1), partition.send(0, 20, 1)],
        [Ok(false), Err(ErrorCode::OUT_OF_SEQUENCE)]
    );
    partition.replicate(15);
    assert_eq!(partition.send(0, 20, 1), Ok(true));
}

#[test]
fn silent_producers_are_forgotten_and_so_are_the_oldest_of_too_many() {
    let (mut index, mut entry) = (Index::default(), numbered(0, 0, 0, 1));
    for producer in 0..20_100 {
        entry.envelope.kafka_sequence = Some(KafkaSequence { producer, epoch: 0, sequence: 0 });
        entry.envelope.append_time = Timestamp(producer);
        index.add(&entry, &origin("us").region);
    }
    let mut kept = |now| {
        index.checkpoint(0, &geminga_runtime::Time::at(now)).producers.kafka.into_keys().collect::<Vec<_>>()
    };
    assert_eq!(kept(NOW), Vec::from_iter(100..20_100));
    assert_eq!(kept(Timestamp(20_097) + Duration::from_secs(86_400)), [20_098, 20_099]);
}

proptest! {
    #![proptest_config(seeded(256))]

    /// A producer goes back up to five batches, across the wrap of its sequences, while commits lag and the
    /// broker restarts.
    #[test]
    fn retries_are_stored_once_and_in_order(steps in prop::collection::vec((0..5u8, 0..6usize), 1..80)) {
        let sequence = |batch: usize| (LAST_SEQUENCE - 10 + 3 * batch as u32) & LAST_SEQUENCE;
        let (mut index, mut pending, mut stored) = (Index::default(), Vec::<Entry>::new(), Vec::new());
        let (mut sequencer, mut next) = (Sequencer::new(&index, origin("us").region), 0usize);
        for (step, back) in steps {
            match step {
                0 => for entry in pending.drain(..back.min(pending.len())) {
                    index.add_outside_chain(&entry.envelope, &origin("us").region);
                    sequencer.committed(&entry.envelope, &index);
                    stored.extend(entry.envelope.kafka_sequence.map(|batch| batch.sequence));
                },
                1 => (sequencer, pending, next) = (Sequencer::new(&index, origin("us").region), Vec::new(), stored.len()),
                _ => {
                    let batch = next.saturating_sub(if step == 2 { back } else { 0 });
                    let placed = sequencer.publish(numbered(7, 0, sequence(batch), 3), false, &index, NOW).unwrap();
                    prop_assert_eq!(placed.is_some(), batch == next);
                    next += usize::from(placed.is_some());
                    pending.extend(placed);
                }
            }
        }
        prop_assert_eq!(&stored, &(0..stored.len()).map(sequence).collect::<Vec<_>>());
    }
}
