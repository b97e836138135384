//! The rules that the model leaves open.

use geminga_protocol::keys::slot_for;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::messaging::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};

use super::*;

fn chunk(message: u64, index: u32) -> impl FnOnce(&mut Envelope) {
    move |envelope| envelope.chunk = Some(Chunk { message, index, count: 2, total_bytes: 10 })
}

#[test]
fn shared_takes_turns_and_a_lower_priority_gets_only_the_overflow() {
    let mut rig = Rig::new();
    rig.attach(ConsumerOptions { priority: 1, ..options(0, Shared) }, 10);
    rig.attach(options(1, Shared), 2);
    rig.attach(options(2, Shared), 3);
    (0..7).for_each(|_| rig.publish(&[0]));
    assert_eq!([0, 1, 2].map(|id| rig.offsets(id)), [vec![5, 6], vec![0, 2], vec![1, 3, 4]]);
}

#[test]
fn failover_spreads_partitions_over_consumers() {
    let active = |partition| {
        let mut dispatcher = Dispatcher::new(partition, Cursor::at(0), &EffectivePolicies::default());
        [2, 0, 1].into_iter().for_each(|id| {
            dispatcher.attach(ConsumerId(id), options(id, Failover), Conventions::default()).unwrap()
        });
        (0..3).find(|id| dispatcher.is_active(ConsumerId(*id)))
    };
    assert_eq!([0, 1, 2, 3].map(active), [0, 1, 2, 0].map(Some));
}

#[test]
fn the_unacked_limit_cuts_a_batch() {
    let mut rig = Rig::new();
    rig.attach(ConsumerOptions { unacked_max: Some(2), ..options(0, Shared) }, 10);
    rig.publish(&[0; 4]);
    assert_eq!(rig.offsets(0), [0, 1]);
    rig.ack(0, 1);
    assert_eq!(rig.offsets(0), [2]);
}

#[test]
fn nacks_back_off_and_are_counted_across_a_restart_until_exhausted() {
    let mut rig = Rig::new();
    let consumer = || ConsumerOptions { redeliveries_max: Some(2), ..options(0, Shared) };
    rig.attach(consumer(), 10);
    rig.publish(&[0]);
    assert_eq!(rig.offsets(0), [0]);
    for (count, wait_ms) in [(1, 100), (2, 200), (3, 300)] {
        rig.nack(0, 0);
        rig.wait(wait_ms - 1);
        assert_eq!(rig.offsets(0), NOTHING);
        rig.wait(1);
        let again = rig.deliveries(0).remove(0);
        assert_eq!((again.redeliveries, again.exhausted), (count, count > 2));
    }
    rig.restart();
    rig.attach(consumer(), 10);
    assert_eq!(rig.deliveries(0)[0].redeliveries, 3);
}

#[test]
fn a_time_out_and_a_vanished_consumer_count_and_a_clean_close_does_not() {
    let mut rig = Rig::new();
    rig.publish(&[0]);
    rig.attach(ConsumerOptions { ack_timeout_ms: Some(1600), ..options(0, Shared) }, 10);
    assert_eq!(rig.offsets(0), [0]);
    rig.wait(1599);
    assert_eq!(rig.offsets(0), NOTHING);
    rig.wait(101);
    assert_eq!(rig.deliveries(0)[0].redeliveries, 1);
    for (id, cleanly, count) in [(0, true, 1), (1, false, 2)] {
        rig.dispatcher.detach(ConsumerId(id), cleanly);
        rig.attach(options(id + 1, Shared), 10);
        assert_eq!(rig.deliveries(id + 1)[0].redeliveries, count);
    }
}

#[test]
fn a_stuck_key_blocks_no_other_and_its_holder_is_named() {
    let mut rig = Rig::new();
    let keys: Vec<u8> = (0..100).collect();
    rig.attach(options(0, KeyShared), 1000);
    rig.publish(&keys);
    assert_eq!(rig.offsets(0).len(), 100);
    rig.attach(options(1, KeyShared), 1000);
    rig.publish(&keys);
    let stayed = rig.offsets(0);
    let moved: Vec<_> = (100..200).filter(|offset| !stayed.contains(offset)).collect();
    assert!((25..75).contains(&moved.len()), "{}", moved.len());
    assert_eq!(rig.offsets(1), NOTHING);

    (0..100).filter(|offset| *offset != moved[0] - 100).for_each(|offset| rig.ack(0, offset));
    assert_eq!(rig.offsets(1), moved[1..]);
    assert_eq!(rig.dispatcher.describe_consumers()[0].blocking_key_slots, 1);
}

#[test]
fn fixed_slots_may_not_overlap_and_keys_outside_them_wait() {
    let mut rig = Rig::new();
    let only = |id, key| ConsumerOptions {
        key_slots: vec![slot_for(Some(&[key]))..=slot_for(Some(&[key]))],
        ..options(id, KeyShared)
    };
    rig.attach(only(0, 1), 10);
    assert_eq!(
        rig.dispatcher.attach(ConsumerId(1), only(1, 1), Conventions::default()).unwrap_err().code(),
        ErrorCode::BUSY
    );
    assert_eq!(
        rig.dispatcher
            .attach(ConsumerId(1), options(1, KeyShared), Conventions::default())
            .unwrap_err()
            .code(),
        ErrorCode::BUSY
    );
    rig.publish(&[2, 1, 2]);
    assert_eq!(rig.offsets(0), [1]);
    rig.attach(only(1, 2), 10);
    assert_eq!(rig.offsets(1), [0, 2]);
}

#[test]
fn messages_due_tomorrow_are_not_even_read() {
    let mut rig = Rig::new();
    let now = rig.now.0;
    (0..1000).for_each(|n| {
        rig.publish_with(&[0], |envelope| envelope.deliver_at = Some(Timestamp(now + 86_400_000 + n)))
    });
    rig.publish_with(&[0], |envelope| envelope.deliver_at = Some(Timestamp(now + 50)));
    rig.attach(options(0, Shared), 10);
    assert_eq!(rig.offsets(0), NOTHING);
    rig.wait(50);
    assert_eq!((rig.offsets(0), rig.reads), (vec![1000], 1));
    assert_eq!(rig.dispatcher.delayed(&rig.index.log().delayed), 1000);
}

#[test]
fn broken_chunked_messages_are_dropped_and_counted() {
    let mut rig = Rig::new();
    rig.publish_with(&[0], chunk(1, 1));
    rig.publish_with(&[0], chunk(2, 0));
    rig.publish(&[0]);
    rig.attach(options(0, Exclusive), 10);
    assert_eq!(rig.offsets(0), [1, 2]);
    rig.ack(0, 2);
    rig.wait(3_600_001);
    rig.pump();
    assert_eq!((rig.durable.floor(), rig.dispatcher.dropped_chunks()), (3, 2));
}

#[test]
fn another_regions_chunked_message_expires_once_that_region_has_moved_on_or_after_a_week() {
    const HOUR: u64 = 3_600_000;
    let publish = |rig: &mut Rig, region, hours: u64, first_of: Option<u64>| {
        rig.publish_with(&[0], |envelope| {
            (envelope.origin, envelope.max_time) = (origin(region), Timestamp(hours * HOUR));
            first_of.into_iter().for_each(|message| chunk(message, 0)(envelope));
        });
    };
    let dropped_after = |rig: &mut Rig, hours: u64| {
        rig.pump();
        rig.wait(hours * HOUR);
        rig.dispatcher.dropped_chunks()
    };
    let mut rig = Rig::new();
    rig.attach(options(0, Exclusive), 10);
    publish(&mut rig, "eu", 1, Some(1));
    publish(&mut rig, "ap", 1, Some(2));
    publish(&mut rig, "eu", 2, None);
    publish(&mut rig, "us", 9, None);
    assert_eq!(dropped_after(&mut rig, 24), 0);
    publish(&mut rig, "eu", 3, None);
    assert_eq!(dropped_after(&mut rig, 0), 1);
    assert_eq!(dropped_after(&mut rig, 6 * 24), 1);
    assert_eq!(dropped_after(&mut rig, 2), 2);
}

#[test]
fn an_old_chunked_message_in_a_backlog_does_not_expire() {
    let mut rig = Rig::new();
    rig.publish_with(&[0], chunk(1, 0));
    rig.publish_with(&[0], chunk(1, 1));
    rig.attach(options(0, Exclusive), 1);
    assert_eq!(rig.offsets(0), [0]);
    rig.wait(36_000_000);
    rig.dispatcher.flow(ConsumerId(0), 1, 0);
    assert_eq!(rig.offsets(0), [1]);
}

#[test]
fn an_old_chunked_message_does_not_expire_when_it_is_read_a_second_time() {
    let mut rig = Rig::new();
    rig.publish_with(&[0], chunk(1, 0));
    rig.publish_with(&[0], chunk(1, 1));
    rig.wait(36_000_000);
    rig.publish(&[0]);
    rig.attach(options(0, Exclusive), 10);
    assert_eq!(rig.offsets(0), [0, 1, 2]);
    rig.dispatcher.seek(0, 0);
    rig.attach(options(1, Exclusive), 1);
    assert_eq!(rig.offsets(1), [0]);
    rig.wait(1000);
    rig.dispatcher.flow(ConsumerId(1), 2, 0);
    assert_eq!(rig.offsets(1), [1, 2]);
}

#[test]
fn a_message_does_not_time_out_while_its_consumer_works_on_earlier_ones() {
    let mut rig = Rig::new();
    rig.publish(&[0; 10]);
    rig.attach(ConsumerOptions { ack_timeout_ms: Some(1600), ..options(0, Shared) }, 100);
    assert_eq!(rig.offsets(0).len(), 10);
    for offset in 0..5 {
        rig.wait(1000);
        assert_eq!(rig.offsets(0), NOTHING);
        rig.ack(0, offset);
    }
    // It passes over one, which the acks of later ones do not excuse.
    rig.wait(1000);
    rig.ack(0, 6);
    rig.wait(700);
    assert_eq!(rig.offsets(0), [5]);
    rig.wait(1000);
    assert_eq!(rig.offsets(0), [7, 8, 9]);
}

#[test]
fn an_ack_beyond_the_end_is_refused_whole() {
    let mut rig = Rig::new();
    rig.publish(&[0]);
    rig.attach(options(0, Exclusive), 1);
    for ack in [Ack::Individual(vec![0..1, 1..u64::MAX]), Ack::Cumulative(u64::MAX)] {
        assert_eq!(
            rig.dispatcher.ack(ConsumerId(0), ack, rig.index.log(), rig.now).unwrap_err().code(),
            ErrorCode::INVALID
        );
    }
    assert_eq!(rig.offsets(0), [0]);
}

#[test]
fn an_ack_resent_after_a_restart_still_covers_every_chunk() {
    let mut rig = Rig::new();
    rig.publish_with(&[0], chunk(1, 0));
    rig.publish_with(&[0], chunk(1, 1));
    rig.attach(options(0, Shared), 10);
    rig.ack(0, 1);
    rig.pump();
    assert_eq!((rig.durable.floor(), rig.dispatcher.dropped_chunks()), (2, 0));
}

#[test]
fn a_cumulative_ack_covers_a_delayed_message_only_if_that_was_sent_first() {
    let mut rig = Rig::new();
    let due = Timestamp(rig.now.0 + 50);
    rig.publish_with(&[0], |envelope| envelope.deliver_at = Some(due));
    rig.publish(&[0]);
    rig.attach(options(0, Exclusive), 10);
    assert_eq!(rig.offsets(0), [1]);
    rig.wait(50);
    rig.publish(&[0]);
    assert_eq!(rig.offsets(0), [0, 2]);
    for (last, floor) in [(1, 0), (2, 3)] {
        rig.dispatcher.ack(ConsumerId(0), Ack::Cumulative(last), rig.index.log(), rig.now).unwrap();
        assert_eq!(rig.dispatcher.cursor().floor(), floor);
    }
}

#[test]
fn a_consumer_that_ignores_delays_can_ack_past_one_that_it_had_before_it_reconnected() {
    let (mut rig, conventions) =
        (Rig::new(), Conventions { delays_only_when_shared: true, ..Default::default() });
    rig.publish_with(&[0], |envelope| envelope.deliver_at = Some(Timestamp(5_000_000)));
    rig.publish(&[0]);
    rig.attach_with(options(0, Exclusive), conventions, 10);
    assert_eq!(rig.offsets(0), [0, 1]);
    rig.restart();
    rig.attach_with(options(0, Exclusive), conventions, 0);
    rig.dispatcher.ack(ConsumerId(0), Ack::Cumulative(1), rig.index.log(), rig.now).unwrap();
    assert_eq!(rig.dispatcher.cursor().floor(), 2);
}

#[test]
fn a_takeover_waits_for_the_acks_of_the_consumer_that_was_active() {
    let conventions = Conventions { takeover_wait: Duration::from_secs(1), ..Default::default() };
    let mut rig = Rig::new();
    rig.publish(&[0, 0]);
    rig.attach_with(options(1, Failover), conventions, 10);
    assert_eq!(rig.offsets(1), [0, 1]);
    rig.attach_with(options(0, Failover), conventions, 10);
    assert_eq!(rig.offsets(0), NOTHING);
    assert_eq!(rig.dispatcher.next_deadline(rig.now), Some(rig.now + conventions.takeover_wait));
    rig.ack(1, 0);
    rig.wait(1000);
    assert_eq!(rig.offsets(0), [1]);
}

#[test]
fn a_reader_gets_only_its_key_slots_and_a_later_chunk_goes_the_way_of_its_first() {
    let mut rig = Rig::new();
    rig.dispatcher = Dispatcher::for_reader(0, 0, &EffectivePolicies::default());
    let slot = slot_for(Some(&[1]));
    rig.dispatcher.want_only(vec![slot..=slot]);
    rig.publish(&[1, 2, 1]);
    for (message, keys) in [(1, [1, 2]), (2, [2, 1])] {
        rig.publish_with(&keys[..1], chunk(message, 0));
        rig.publish_with(&keys[1..], chunk(message, 1));
    }
    rig.publish(&[1]);
    rig.attach(options(0, Exclusive), 10);
    assert_eq!(rig.offsets(0), [0, 2, 3, 4, 7]);
}
