//! Acks across reconnections and seeks, prefetch, dead letters, chunks, and several topics.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_client::{Bytes, ChunkOverflow, ErrorCode, Json, Routing, SubscriptionType};
use geminga_integration::{TestRegion, eventually};
use geminga_protocol::batch::{BatchBuilder, Compression, Draft};
use geminga_protocol::messaging::{
    AccessMode, Acks, Chunk, Handle, Instance, MessagingClient, OpenProducer, PartitionRef, Publish,
};
use geminga_protocol::rpc::{self, Payload, ServiceId, Tcp, context};
use parking_lot::Mutex;

use super::wire::Wire;
use super::*;

const SOON: Duration = Duration::from_millis(10);

#[tokio::test]
async fn acks_from_other_tasks_are_durable_once_the_consumer_is_closed() {
    let mut region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "t", 0..6).await;
    let mut consumer = from_earliest(&client, "t").open().await.unwrap();
    let messages = take(&mut consumer, 6).await;
    let acking = tokio::spawn(async move {
        messages[1].ack_cumulative().unwrap();
        messages[4].ack();
    });
    acking.await.unwrap();
    consumer.close().await.unwrap();
    region.restart_abruptly().await;
    assert_eq!(numbers(&take(&mut from_earliest(&client, "t").open().await.unwrap(), 3).await), [2, 3, 5]);
}

#[tokio::test]
async fn acks_outlive_a_broken_connection_and_their_messages_do_not_return() {
    let region = TestRegion::start().await;
    let (wire, builder) = Wire::to(&region);
    let client = builder.connect().await.unwrap();
    publish(&client, "t", 0..6).await;
    let mut consumer = from_earliest(&client, "t").open().await.unwrap();
    let before = take(&mut consumer, 4).await;
    wire.requests.lose();
    before[0].ack();
    wire.mend();
    // The flush needs the new attachment, so the old prefetch is outdated by its end.
    consumer.flush().await.unwrap();
    assert_eq!(numbers(&take(&mut consumer, 1).await), [1]);
    before[2].ack();
    assert_eq!(numbers(&take(&mut consumer, 3).await), [3, 4, 5]);
    consumer.close().await.unwrap();
    assert_eq!(backlog(&client, "t").await, 4);
}

#[tokio::test]
async fn a_seek_drops_the_prefetch_and_earlier_acks_do_not_undo_it() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "t", 0..6).await;
    let mut consumer = from_earliest(&client, "t").open().await.unwrap();
    let before = take(&mut consumer, 4).await;
    before[2].ack_cumulative().unwrap();
    for position in [Position::Offset(1), Position::Id(before[1].id())] {
        consumer.seek(position).await.unwrap();
        before[3].ack_cumulative().unwrap();
        let after = take(&mut consumer, 3).await;
        assert_eq!((numbers(&after), after[0].redeliveries()), (vec![1, 2, 3], 0));
    }
    consumer.close().await.unwrap();
    assert_eq!(backlog(&client, "t").await, 5);
}

#[tokio::test]
async fn acks_made_while_cut_off_do_not_undo_anothers_seek() {
    let region = TestRegion::start().await;
    let ((wire, builder), direct) = (Wire::to(&region), region.client().await);
    publish(&direct, "t", 0..3).await;
    let mut consumer = from_earliest(&builder.connect().await.unwrap(), "t").open().await.unwrap();
    let before = take(&mut consumer, 3).await;
    wire.cut();
    before[2].ack_cumulative().unwrap();
    direct.admin().reset_subscription("t", "s", Position::Earliest).await.unwrap();
    wire.mend();
    assert_eq!(numbers(&take(&mut consumer, 3).await), [0, 1, 2]);
    consumer.close().await.unwrap();
    assert_eq!(backlog(&direct, "t").await, 3);
}

#[tokio::test]
async fn prefetch_is_bounded_by_count_and_by_bytes_across_partitions() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    create(&client, "t", 4).await;
    let producer = client.producer::<Bytes>("t").batch_messages(1).open().await.unwrap();
    for _ in 0..200 {
        producer.send(&[0; 1000]).await.unwrap();
    }
    producer.close().await.unwrap();
    for (name, messages, bytes) in [("count", 8, 1 << 20), ("bytes", 1000, 8000), ("one", 1, 1 << 20)] {
        let consumer = client.consumer::<Bytes>("t", name).start(Position::Earliest);
        let mut consumer = consumer.prefetch_messages(messages).prefetch_bytes(bytes).open().await.unwrap();
        for taken in (10..=200).step_by(10) {
            take(&mut consumer, 10).await;
            let partitions = client.admin().describe_subscription("t", name).await.unwrap().partitions;
            let sent: u64 = partitions.iter().map(|partition| partition.info.consumers[0].unacked).sum();
            assert!(sent <= taken + u64::from(messages).min(8) + 4, "{name}: {sent} sent and {taken} taken");
        }
    }
}

#[tokio::test]
async fn a_prefetch_of_one_still_reaches_every_partition_of_many() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    create(&client, "t", 40).await;
    let mut consumer = from_earliest(&client, "t").prefetch_messages(1).open().await.unwrap();
    let producer = client.producer::<String>("t").routing(Routing::partition(39)).open().await.unwrap();
    for number in 0..3 {
        producer.send(&number.to_string()).await.unwrap();
        assert_eq!(numbers(&take(&mut consumer, 1).await), [number]);
    }
}

#[tokio::test]
async fn a_value_that_does_not_decode_ends_in_the_dead_letter_topic() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    let consumer = client.consumer::<Json<u8>>("t", "s").kind(SubscriptionType::Shared);
    let mut consumer = consumer.nack_backoff(SOON, SOON).dead_letter("dead", 2).open().await.unwrap();
    let producer = client.producer::<String>("t").open().await.unwrap();
    producer.message("junk").key("k").header("h", "v").send().await.unwrap();
    let mut id = String::new();
    for redeliveries in 0..=2 {
        let message = take(&mut consumer, 1).await.remove(0);
        assert!(message.value().is_err() && message.ack_cumulative().is_err());
        assert_eq!(message.redeliveries(), redeliveries);
        id = message.id().to_string();
        message.nack();
    }
    let letter = take(&mut from_earliest(&client, "dead").open().await.unwrap(), 1).await.remove(0);
    assert_eq!((letter.value().unwrap().as_deref(), letter.key()), (Some("junk"), Some(&b"k"[..])));
    let headers =
        ["h", "geminga-topic", "geminga-subscription", "geminga-id"].map(|name| letter.header(name).unwrap());
    assert_eq!(headers, ["v", "public/default/t", "s", &id].map(str::as_bytes));
    eventually("the original is acked", async || (backlog(&client, "t").await == 0).then_some(())).await;
    assert_eq!(consumer.stats().dead_lettered, 1);
}

#[tokio::test]
async fn an_unacked_message_returns_after_the_ack_time_out() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "t", 0..1).await;
    let consumer = from_earliest(&client, "t").kind(SubscriptionType::Shared).nack_backoff(SOON, SOON);
    let mut consumer = consumer.ack_timeout(SOON).open().await.unwrap();
    assert_eq!(take(&mut consumer, 2).await.iter().map(Delivery::redeliveries).collect::<Vec<_>>(), [0, 1]);
}

#[tokio::test]
async fn failover_consumers_hear_when_they_become_active_and_stop_being_so() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "t", 0..3).await;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let open = |name| from_earliest(&client, "t").kind(SubscriptionType::Failover).name(name);
    let log = heard.clone();
    let mut standby =
        open("b").on_activity(move |activity| log.lock().push(activity.active)).open().await.unwrap();
    take(&mut standby, 1).await[0].ack_durably().await.unwrap();

    let mut first = open("a").open().await.unwrap();
    take(&mut first, 1).await[0].ack();
    eventually("it stands by", async || (*heard.lock() == [true, false]).then_some(())).await;
    assert!(standby.try_receive().is_none(), "what it had prefetched is the other's now");
    first.close().await.unwrap();
    assert_eq!(numbers(&take(&mut standby, 1).await), [2]);
    assert_eq!(*heard.lock(), [true, false, true]);
}

#[tokio::test]
async fn a_pattern_takes_whole_names_and_follows_topics_that_come_and_go() {
    let region = TestRegion::start().await;
    let client = Client::builder(&region.url()).discovery_interval(SOON).connect().await.unwrap();
    for (number, topic) in (0..).zip(["my-log-1", "log-1x", "log-1", "extra"]) {
        publish(&client, topic, number..number + 1).await;
    }
    let consumer = client.pattern_consumer("public/default", r"log-\d", "s").topic("extra");
    let mut consumer = consumer.start(Position::Earliest).open().await.unwrap();
    let mut found = numbers(&take(&mut consumer, 2).await);
    found.sort();
    assert_eq!(found, [2, 3]);

    client.admin().delete_topic("log-1").await.unwrap();
    for (number, topic) in [(4, "log-2"), (5, "log-1")] {
        publish(&client, topic, number..number + 1).await;
        let message = take(&mut consumer, 1).await;
        assert_eq!((numbers(&message), message[0].topic().local_name()), (vec![number], topic));
    }
    assert!(client.admin().list_subscriptions("log-1x").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_deleted_subscription_ends_the_stream_with_one_error() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    create(&client, "t", 2).await;
    let consumer = from_earliest(&client, "t").open().await.unwrap();
    assert_eq!(from_earliest(&client, "t").open().await.unwrap_err().code(), ErrorCode::BUSY);
    client.admin().delete_subscription("t", "s").await.unwrap();
    let items: Vec<_> = within(consumer.map(|item| item.unwrap_err().code()).collect()).await;
    assert_eq!(items, [ErrorCode::NOT_FOUND]);
    assert!(client.admin().list_subscriptions("t").await.unwrap().is_empty());
}

/// Publishes chunks of messages of two one-byte chunks, given as (message, index). Each message has a
/// producer of its own, and its value is its number twice.
pub(super) async fn publish_chunks(region: &TestRegion, chunks: &[(u8, u32)]) {
    let link =
        rpc::connect::<MessagingClient, _, _>(&Tcp, &region.url(), ServiceId::MESSAGING).await.unwrap();
    let topic: geminga_client::TopicName = "t".parse().unwrap();
    let topic_id = link.lookup(context(), topic.clone(), true).await.unwrap().unwrap().topic_id;
    for (handle, &(message, index)) in (0..).map(Handle).zip(chunks) {
        let open = OpenProducer {
            partition: PartitionRef { topic: topic.clone(), topic_id, index: 0 },
            name: message.to_string().parse().unwrap(),
            instance: Instance { id: message.into(), attempt: 0 },
            access: AccessMode::Shared,
            epoch: None,
        };
        link.open_producer(context(), handle, open).await.unwrap().unwrap();
        let mut batch = BatchBuilder::with_capacity(0);
        batch.push(&Draft { value: Some(&[b'0' + message]), ..Draft::default() });
        let chunk = Some(Chunk { message: message.into(), index, count: 2, total_bytes: 2 });
        let batch = Payload(batch.finish(Compression::None));
        let request = Publish {
            turn: 0,
            acks: Acks::All,
            deliver_at: None,
            chunk,
            regions: None,
            schema: None,
            traces: Default::default(),
            batch,
        };
        link.publish(context(), handle, vec![request]).await.unwrap().unwrap().remove(0).unwrap();
        link.close_producer(context(), handle, false).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn at_the_cap_the_oldest_chunked_message_comes_later_or_is_dropped() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish_chunks(&region, &[(1, 0), (2, 0), (1, 1), (2, 1)]).await;
    for (overflow, expected, counts) in
        [(ChunkOverflow::Redeliver, &[22, 11][..], (1, 0)), (ChunkOverflow::Drop, &[22], (0, 1))]
    {
        let consumer = from_earliest(&client, "t").kind(SubscriptionType::Shared).nack_backoff(SOON, SOON);
        let mut consumer = consumer.pending_chunked(1, u64::MAX, overflow).open().await.unwrap();
        let messages = take(&mut consumer, expected.len()).await;
        messages.iter().for_each(Delivery::ack);
        assert_eq!(numbers(&messages), expected);
        assert_eq!((consumer.stats().chunked_deferred, consumer.stats().chunked_dropped), counts);
        eventually("nothing is left", async || (backlog(&client, "t").await == 0).then_some(())).await;
        consumer.close().await.unwrap();
        client.admin().reset_subscription("t", "s", Position::Earliest).await.unwrap();
    }
}

#[tokio::test]
async fn a_chunked_message_that_stalls_is_nacked_and_arrives_once_it_is_whole() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish_chunks(&region, &[(1, 0)]).await;
    let consumer = from_earliest(&client, "t").nack_backoff(SOON, SOON).chunk_expiry(5 * SOON);
    let mut consumer = consumer.open().await.unwrap();
    eventually("it expires", async || (consumer.stats().chunked_expired > 0).then_some(())).await;
    publish_chunks(&region, &[(1, 1)]).await;
    assert_eq!(numbers(&take(&mut consumer, 1).await), [11]);
}
