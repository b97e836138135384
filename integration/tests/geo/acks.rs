//! Acks cross as ids, so a consumer that moves gets exactly what was not acked.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_client::{Position, SubscriptionType};
use geminga_integration::{eventually, within};
use tokio::time::{Instant, sleep};

use super::instance::{IDLE_TIMEOUT, Instance, TOPIC, held_in, numbered, rest, sorted};

fn is_acked(value: &str) -> bool {
    !value.ends_with(['0', '3', '4'])
}

fn not_acked<'a>(values: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    sorted(values.into_iter().filter(|value| !is_acked(value)))
}

#[tokio::test(start_paused = true)]
async fn acks_of_parts_of_batches_cross_for_every_type_though_the_regions_order_messages_differently() {
    use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
    for kind in [Exclusive, Failover, Shared, KeyShared] {
        let mut instance = Instance::start(&["us", "eu"]).await;
        instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(40));
        instance.admin("us").create_topic(TOPIC, Some(2), Policies::default()).await.unwrap();
        let (us, eu) = (numbered("us", 100), numbered("eu", 100));
        let send = async |region, values: &[String]| {
            let producer = instance.client(region).producer::<String>(TOPIC).open().await.unwrap();
            for batch in values.chunks(10) {
                for value in batch {
                    drop(producer.message(value).key(value).send().await.unwrap());
                }
                producer.flush().await.unwrap();
                sleep(Duration::from_millis(30)).await;
            }
        };
        futures::join!(send("us", &us), send("eu", &eu));
        let open = |region| instance.client(region).consumer::<String>(TOPIC, "s").kind(kind);
        let mut consumer = open("us").start(Position::Earliest).open().await.unwrap();
        for _ in 0..200 {
            let message = within(consumer.receive()).await.unwrap();
            is_acked(&message.value().unwrap().unwrap()).then(|| message.ack());
        }
        consumer.close().await.unwrap();
        instance.level("us", "eu").await;
        assert_ne!(instance.read("us").await, instance.read("eu").await);

        let moved = open("eu");
        instance.crash("us-0").await;
        instance.restart("eu-0").await;
        assert_eq!(rest(&mut moved.open().await.unwrap()).await, not_acked(us.iter().chain(&eu)), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_ack_of_a_stream_shows_within_the_delay_and_100_ms_even_after_an_idle_spell() {
    const DELAY: Duration = Duration::from_millis(150);
    let instance = Instance::start(&["us", "eu"]).await;
    instance.wan.both_ways("us", "eu", |way| way.delay = DELAY);
    instance.send("us", &numbered("m", 40)).await;
    let (mut consumer, eu) = (instance.consumer("us").await, instance.admin("eu"));
    instance.level("us", "eu").await;
    sleep(3 * IDLE_TIMEOUT).await;
    assert!(instance.node("eu-0").broker().unwrap().serving().is_empty());

    let mut checks = tokio::task::JoinSet::new();
    for left in (0..40).rev() {
        within(consumer.receive()).await.unwrap().ack();
        let (eu, due) = (eu.clone(), Instant::now() + DELAY + Duration::from_millis(100));
        checks.spawn(async move {
            tokio::time::sleep_until(due).await;
            assert!(eu.describe_subscription(TOPIC, "s").await.unwrap().backlog <= left);
        });
        sleep(Duration::from_millis(23)).await;
    }
    checks.join_all().await;
}

#[tokio::test(start_paused = true)]
async fn acks_keep_crossing_between_two_regions_while_the_third_is_dead() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    instance.crash("ap-0").await;
    let values = numbered("m", 30);
    instance.send("us", &values).await;
    instance.ack("us", 30, is_acked).await;
    instance.level("us", "eu").await;
    assert_eq!(instance.unacked("eu").await, not_acked(&values));
    assert!(instance.link("us", "ap").await.lag.ack_lag_ms > 0);
}

#[tokio::test(start_paused = true)]
async fn an_ack_that_reached_one_region_reaches_all_though_its_own_is_lost() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    let values = numbered("m", 30);
    instance.cut("us", "ap");
    instance.send("eu", &values).await;
    instance.ack("us", 30, is_acked).await;
    instance.level("us", "eu").await;
    instance.wipe("us").await;
    instance.level("eu", "ap").await;
    assert_eq!(instance.unacked("ap").await, not_acked(&values));
}

#[tokio::test(start_paused = true)]
async fn acks_that_outrun_their_messages_wait_for_them_and_skip_nothing_else() {
    for restarts in [false, true] {
        let mut instance = Instance::start(&["us", "eu", "ap"]).await;
        let (far, near) = (numbered("ap", 30), numbered("eu", 5));
        instance.cut("ap", "eu");
        instance.send("ap", &far).await;
        instance.ack("us", 30, is_acked).await;
        instance.level("us", "eu").await;
        instance.send("eu", &near).await;
        assert_eq!(instance.admin("eu").describe_subscription(TOPIC, "s").await.unwrap().backlog, 5);
        if restarts {
            instance.restart("eu-0").await;
        }
        let mut consumer = instance.consumer("eu").await;
        assert_eq!(rest(&mut consumer).await, near);
        instance.heal("ap", "eu");
        instance.level("ap", "eu").await;
        assert_eq!(rest(&mut consumer).await, not_acked(&far));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_subscription_writes_and_sends_nothing_and_its_partition_unloads() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("m", 30)).await;
    instance.ack("us", 30, |_| true).await;
    instance.level("us", "eu").await;
    let consumers = (instance.consumer("us").await, instance.consumer("eu").await);
    sleep(Duration::from_secs(40)).await;

    let sent = || instance.wan.way("us", "eu", |way| way.bytes);
    let written = || ["us", "eu"].map(|region| instance.disk(region).syncs());
    let before = (sent(), written());
    sleep(Duration::from_secs(100)).await;
    assert_eq!(
        ((sent() - before.0) / 100, written()),
        (4 * 8 + 2 * 4 + 7, before.1),
        "only heartbeats and the time cross"
    );
    assert_eq!(instance.admin("eu").describe_subscription(TOPIC, "s").await.unwrap().backlog, 0);
    drop(consumers);
    instance.unloaded().await;
}

#[tokio::test(start_paused = true)]
async fn acks_made_during_a_cut_cross_though_their_messages_are_gone_and_the_broker_has_restarted() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    let (mut queue, values) = (Policies::default(), numbered("m", 30));
    queue.retention_ms = Some(Limit::Max(0));
    instance.admin("us").create_topic(TOPIC, None, queue).await.unwrap();
    instance.ack("us", 0, |_| true).await;
    instance.level("us", "eu").await;
    instance.send("us", &values).await;
    instance.level("us", "eu").await;

    // Within the quota, the messages would stay until eu could be asked for its subscriptions.
    let mut no_quota = Policies::default();
    no_quota.unshipped_bytes = Some(Limit::Max(1));
    instance.admin("us").update_topic(TOPIC, None, no_quota).await.unwrap();
    instance.cut("us", "eu");
    instance.ack("us", 30, |_| true).await;
    let is_empty = async || instance.admin("us").describe_partition(TOPIC, 0).await.unwrap().bytes == 0;
    eventually("the queue was empty", async || is_empty().await.then_some(())).await;
    sleep(3 * IDLE_TIMEOUT).await;
    instance.restart("us-0").await;
    sleep(3 * IDLE_TIMEOUT).await;
    assert_eq!(instance.unacked("eu").await.len(), 30);
    instance.heal("us", "eu");
    instance.unloaded().await;
    assert_eq!(instance.unacked("eu").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_region_added_later_gets_earlier_acks_and_not_what_was_before_the_start_or_expired() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (admin, mut policies, values) = (instance.admin("us"), held_in(&["us"]), numbered("m", 30));
    policies.ttl_ms = Some(Limit::Max(60_000));
    admin.create_topic(TOPIC, None, policies).await.unwrap();
    instance.send("us", &numbered("before", 5)).await;
    admin.create_subscription(TOPIC, "s", Position::Latest, true).await.unwrap();
    instance.send("us", &numbered("expired", 5)).await;
    sleep(Duration::from_secs(61)).await;
    let backlog = async || admin.describe_subscription(TOPIC, "s").await.unwrap().backlog;
    eventually("the first messages expired", async || (backlog().await == 0).then_some(())).await;
    instance.send("us", &values).await;
    instance.ack("us", 30, is_acked).await;
    instance.unloaded().await;

    admin.update_topic(TOPIC, None, held_in(&["us", "eu"])).await.unwrap();
    instance.level("us", "eu").await;
    assert_eq!(instance.read("eu").await.len(), 40);
    assert_eq!(instance.unacked("eu").await, not_acked(&values));
}

#[tokio::test(start_paused = true)]
async fn a_region_acks_neither_its_start_nor_what_it_lacks_where_the_subscription_exists() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.admin("eu").create_topic(TOPIC, None, Policies::default()).await.unwrap();
    let (early, late) = (numbered("early", 5), numbered("late", 5));
    instance.admin("eu").pause_link("us").await.unwrap();
    instance.ack("eu", 0, |_| true).await;
    instance.send("us", &early).await;
    instance.admin("us").create_subscription(TOPIC, "s", Position::Latest, true).await.unwrap();
    instance.admin("eu").resume_link("us").await.unwrap();

    let producer = instance.client("eu").producer::<String>(TOPIC).open().await.unwrap();
    producer.message("local").regions(["eu"]).send().await.unwrap().await.unwrap();
    instance.send("eu", &late).await;
    let mut consumer = instance.consumer("us").await;
    for value in &late {
        let message = within(consumer.receive()).await.unwrap();
        assert_eq!(message.value().unwrap().as_ref(), Some(value));
        message.ack_cumulative().unwrap();
    }
    consumer.close().await.unwrap();
    instance.level("us", "eu").await;
    assert_eq!(instance.unacked("eu").await, sorted(early.iter().chain([&"local".into()])));
}

#[tokio::test(start_paused = true)]
async fn a_local_subscription_neither_sends_acks_nor_takes_them() {
    let instance = Instance::start(&["us", "eu"]).await;
    let values = numbered("m", 10);
    instance.send("us", &values).await;
    instance.admin("eu").create_subscription(TOPIC, "s", Position::Earliest, false).await.unwrap();
    instance.ack("eu", 10, |value| value == "m0").await;
    instance.ack("us", 10, |value| value == "m9").await;
    instance.unloaded().await;
    assert_eq!(instance.unacked("us").await, values[..9]);
    assert_eq!(instance.unacked("eu").await, values[1..]);
}

#[tokio::test(start_paused = true)]
async fn acks_of_chunked_and_delayed_messages_and_an_operators_skip_cross() {
    let instance = Instance::start(&["us", "eu"]).await;
    let producer = instance.client("eu").producer::<String>(TOPIC).open().await.unwrap();
    producer.send("poison").await.unwrap();
    producer.message("later").deliver_after(Duration::from_secs(2)).send().await.unwrap();
    producer.send(&"y".repeat(6 << 20)).await.unwrap();
    producer.send("kept").await.unwrap();
    producer.close().await.unwrap();
    instance.ack("us", 4, |value| !["poison", "kept"].contains(&value)).await;
    instance.admin("us").skip_messages(TOPIC, "s", 1).await.unwrap();
    instance.level("us", "eu").await;
    assert_eq!(instance.admin("eu").describe_subscription(TOPIC, "s").await.unwrap().backlog, 1);
    assert_eq!(instance.unacked("eu").await, ["kept"]);
}
