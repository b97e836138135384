//! Nacks, time-outs, dead letters and delays.

use geminga_client::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use geminga_client::Timestamp;
use geminga_runtime::WallClock;
use tokio::time::Instant;

use super::*;

const STEP: Duration = Duration::from_millis(100);

rule! {
    async fn a_nacked_message_backs_off_and_ends_in_the_dead_letter_topic(rig) {
        let producer = rig.producer().await;
        producer.message("7").key("k").header("h", "v").send().await.unwrap();
        let open = |rig: &Rig| rig.consumer(Shared).nack_backoff(STEP, 10 * STEP).dead_letter("dead", 2).open();
        let mut consumer = open(rig).await.unwrap();
        let mut delivery = next(&mut consumer).await;
        for count in 1..=2 {
            let nacked = Instant::now();
            delivery.nack();
            delivery = next(&mut consumer).await;
            assert_eq!(delivery.redeliveries(), count);
            assert!(nacked.elapsed() + Duration::from_millis(1) >= count * STEP);
        }
        consumer.close().await.unwrap();
        rig.fault().await;

        let mut consumer = open(rig).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.redeliveries(), 2);
        delivery.nack();
        let mut dead = rig.client.consumer::<String>("dead", "s").start(Position::Earliest).open().await.unwrap();
        let letter = next(&mut dead).await;
        assert_eq!((number(&letter), letter.key(), letter.header("h")), (7, Some(&b"k"[..]), Some(&b"v"[..])));
        eventually("it was acked", async || (rig.subscription().await.backlog == 0).then_some(())).await;
    }

    async fn an_unacked_message_times_out_and_comes_again(rig) {
        let mut consumer = rig.consumer(Shared).ack_timeout(STEP).open().await.unwrap();
        rig.fault().await;
        rig.attached(1).await;
        let published = Instant::now();
        rig.batch(0..1).await;
        let twice = take(&mut consumer, 2).await;
        assert_eq!(twice.iter().map(|delivery| (number(delivery), delivery.redeliveries())).collect::<Vec<_>>(), [(0, 0), (0, 1)]);
        assert!(published.elapsed() + Duration::from_millis(1) >= STEP);
    }

    async fn the_topic_limits_what_a_shared_consumer_holds(rig) {
        rig.create(1, |policies| policies.unacked_messages = Some(Limit::Max(4))).await;
        rig.batch(0..10).await;
        rig.fault().await;
        let mut consumer = rig.consumer(Shared).open().await.unwrap();
        let held = take(&mut consumer, 4).await;
        assert_eq!(rig.partition().await.subscriptions[0].consumers[0].unacked, 4);
        held[2].ack();
        assert_eq!(number(&next(&mut consumer).await), 4);
    }

    async fn a_delayed_message_is_never_early_and_holds_up_no_other(rig) {
        let producer = rig.producer().await;
        let due = WallClock::System.now() + 15 * STEP;
        producer.message("2").deliver_after(Duration::from_secs(86_400)).send().await.unwrap();
        producer.message("1").deliver_at(due).send().await.unwrap();
        producer.message("0").deliver_at(Timestamp(1)).send().await.unwrap();
        producer.close().await.unwrap();
        rig.fault().await;
        let consume = async |kind| {
            let builder = rig.client.consumer::<String>("t", &format!("{kind:?}")).kind(kind).start(Position::Earliest);
            let mut consumer = builder.open().await.unwrap();
            let mut numbers = Vec::new();
            for _ in 0..2 {
                let delivery = next(&mut consumer).await;
                assert!(number(&delivery) == 0 || WallClock::System.now() >= due);
                // A cumulative ack must not take the message that is due tomorrow with it.
                delivery.ack_cumulative().unwrap_or_else(|_| delivery.ack());
                numbers.push(number(&delivery));
            }
            consumer.close().await.unwrap();
            numbers.sort();
            let report = rig.admin.describe_subscription("t", &format!("{kind:?}")).await.unwrap();
            assert_eq!((numbers, report.backlog, report.delayed), (vec![0, 1], 1, 1));
        };
        futures::future::join_all([Exclusive, Failover, Shared, KeyShared].map(consume)).await;
    }
}
