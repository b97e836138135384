//! The `pulsar` crate, which shares no code with the official clients, against the real program.

use std::collections::BTreeSet;
use std::ops::Range;

use futures::TryStreamExt;
use futures::future::try_join_all;
use geminga_integration::{Server, eventually, within};
use pulsar::consumer::{InitialPosition, Message};
use pulsar::{ConsumerBuilder, ConsumerOptions, ProducerOptions, Pulsar, SubType, TokioExecutor};

type Consumer = pulsar::Consumer<String, TokioExecutor>;

struct Rig {
    server: Server,
    client: Pulsar<TokioExecutor>,
}

impl Rig {
    /// Publishes numbers, each with one of 16 keys, in batches of a size that divides their count.
    async fn publish(&self, topic: &str, numbers: Range<u32>, batch_size: Option<u32>) {
        let options = ProducerOptions { batch_size, block_queue_if_full: true, ..Default::default() };
        let builder = self.client.producer().with_topic(topic).with_options(options);
        let (mut producer, mut receipts) = (builder.build().await.unwrap(), Vec::new());
        for number in numbers {
            let message = producer.create_message().with_content(number.to_string());
            receipts.push(message.with_key((number % 16).to_string()).send_non_blocking().await.unwrap());
        }
        within(try_join_all(receipts)).await.unwrap();
        producer.close().await.unwrap();
    }

    fn builder(&self, topic: &str) -> ConsumerBuilder<TokioExecutor> {
        let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
        self.client.consumer().with_topic(topic).with_subscription("s").with_options(options)
    }

    async fn subscribe(&self, topic: &str, kind: SubType, name: &str) -> Consumer {
        let builder = self.builder(topic).with_subscription_type(kind).with_consumer_name(name);
        within(builder.build()).await.unwrap()
    }

    async fn backlog_becomes(&self, topic: &str, backlog: u64) {
        let is_there = async || {
            let described = self.server.run(&format!("topic describe {topic} --json"), "").json();
            let partitions = described["partition_details"].as_array()?;
            let each = partitions.iter().map(|partition| partition["subscriptions"][0]["backlog"].as_u64());
            (each.sum::<Option<u64>>()? == backlog).then_some(())
        };
        eventually(&format!("the backlog of {topic} was {backlog}"), is_there).await;
    }
}

fn number(message: &Message<String>) -> u32 {
    message.deserialize().unwrap().parse().unwrap()
}

async fn next(consumer: &mut Consumer) -> Message<String> {
    within(consumer.try_next()).await.unwrap().expect("the consumer is open")
}

/// Receives and acks.
async fn finish(consumer: &mut Consumer, count: usize) -> Vec<u32> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let message = next(consumer).await;
        consumer.ack(&message).await.unwrap();
        numbers.push(number(&message));
    }
    numbers
}

/// Likewise, and says what each of two got.
async fn finish_between(mut consumers: [Consumer; 2], count: usize) -> ([Vec<u32>; 2], [Consumer; 2]) {
    let mut numbers = [Vec::new(), Vec::new()];
    for _ in 0..count {
        let [first, second] = &mut consumers;
        let (index, message) = tokio::select! {
            message = next(first) => (0, message),
            message = next(second) => (1, message),
        };
        consumers[index].ack(&message).await.unwrap();
        numbers[index].push(number(&message));
    }
    (numbers, consumers)
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort();
    numbers
}

async fn exclusive_gets_singles_and_batches_in_order(rig: &Rig) {
    rig.publish("ordered", 0..10, None).await;
    rig.publish("ordered", 10..40, Some(10)).await;
    let mut consumer = rig.subscribe("ordered", SubType::Exclusive, "a").await;
    assert_eq!(finish(&mut consumer, 40).await, Vec::from_iter(0..40));
    rig.backlog_becomes("ordered", 0).await;
}

async fn failover_goes_on_after_a_cumulative_ack(rig: &Rig) {
    let mut active = rig.subscribe("failover", SubType::Failover, "a").await;
    let mut standby = rig.subscribe("failover", SubType::Failover, "b").await;
    rig.publish("failover", 0..10, None).await;
    for _ in 0..3 {
        next(&mut active).await;
    }
    let fourth = next(&mut active).await;
    active.cumulative_ack(&fourth).await.unwrap();
    rig.backlog_becomes("failover", 6).await;
    active.close().await.unwrap();
    assert_eq!(finish(&mut standby, 6).await, Vec::from_iter(4..10));
}

async fn shared_divides_the_messages_and_repeats_a_nacked_one(rig: &Rig) {
    let subscribe = |name| rig.subscribe("shared", SubType::Shared, name);
    let consumers = [subscribe("a").await, subscribe("b").await];
    rig.publish("shared", 0..40, None).await;
    let (numbers, [mut kept, mut closed]) = finish_between(consumers, 40).await;
    assert!(numbers.iter().all(|share| !share.is_empty()), "{numbers:?}");
    assert_eq!(sorted(numbers.concat()), Vec::from_iter(0..40));
    rig.backlog_becomes("shared", 0).await;
    closed.close().await.unwrap();

    rig.publish("shared", 40..41, None).await;
    let refused = next(&mut kept).await;
    kept.nack(&refused).await.unwrap();
    assert_eq!(finish(&mut kept, 1).await, [40]);
    rig.backlog_becomes("shared", 0).await;
}

async fn key_shared_keeps_each_key_of_a_batch_with_one_consumer(rig: &Rig) {
    let subscribe = |name| rig.subscribe("keyed", SubType::KeyShared, name);
    let consumers = [subscribe("a").await, subscribe("b").await];
    rig.publish("keyed", 0..64, Some(32)).await;
    let (numbers, _consumers) = finish_between(consumers, 64).await;
    assert_eq!(sorted(numbers.concat()), Vec::from_iter(0..64));
    let [one, other] = numbers.each_ref().map(|share| BTreeSet::from_iter(share.iter().map(|it| it % 16)));
    assert!(!one.is_empty() && !other.is_empty() && one.is_disjoint(&other), "{numbers:?}");
    for key in 0..16 {
        assert!(numbers.concat().iter().filter(|number| *number % 16 == key).is_sorted());
    }
    rig.backlog_becomes("keyed", 0).await;
}

async fn a_reader_gets_what_was_written_natively_and_leaves_no_subscription(rig: &Rig) {
    rig.publish("read", 0..4, Some(2)).await;
    rig.server.run("produce read", "4\n5\n").ok();
    let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest).durable(false);
    let mut reader = rig.builder("read").with_options(options).into_reader::<String>().await.unwrap();
    for expected in 0..6 {
        assert_eq!(number(&within(reader.try_next()).await.unwrap().unwrap()), expected);
    }
    assert_eq!(reader.get_last_message_id().await.unwrap().entry_id, 5);
    let described = rig.server.run("topic describe read --json", "").json();
    assert_eq!(described["partition_details"][0]["subscriptions"].as_array().map(Vec::len), Some(0));
}

async fn partitions_are_produced_to_and_consumed(rig: &Rig) {
    rig.server.run("topic create parts --partitions 3", "").ok();
    let mut consumer = rig.subscribe("parts", SubType::Exclusive, "a").await;
    assert_eq!(consumer.topics().len(), 3);
    rig.publish("parts", 0..48, None).await;
    assert_eq!(sorted(finish(&mut consumer, 48).await), Vec::from_iter(0..48));
    rig.backlog_becomes("parts", 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pulsar_crate_produces_consumes_and_reads() {
    let server = Server::start("serve --region us");
    let url = format!("pulsar://{}", server.pulsar_address(0));
    let rig = &Rig { client: Pulsar::builder(url, TokioExecutor).build().await.unwrap(), server };
    exclusive_gets_singles_and_batches_in_order(rig).await;
    failover_goes_on_after_a_cumulative_ack(rig).await;
    shared_divides_the_messages_and_repeats_a_nacked_one(rig).await;
    key_shared_keeps_each_key_of_a_batch_with_one_consumer(rig).await;
    a_reader_gets_what_was_written_natively_and_leaves_no_subscription(rig).await;
    partitions_are_produced_to_and_consumed(rig).await;
}
