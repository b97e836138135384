//! What Java's and Go's clients assume of their broker, on the wire. Each test names the code that assumes it.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use geminga_client::{Client, Timestamp};
use geminga_entry::pulsar::metadata::MessageMetadata;
use geminga_entry::pulsar::{Body, MESSAGE_BYTES_MAX, Parts};
use geminga_gateway_pulsar::commands::*;
use geminga_integration::Server;
use geminga_integration::cluster::{Cluster, Layout};
use geminga_runtime::Rng;
use tokio::time::timeout;

use super::frames::{Wire, body};
use super::server;

async fn connect(server: &Server) -> Wire {
    Wire::connect(&server.pulsar_address(0)).await
}

/// The next message's command, metadata and payload.
async fn next_message(wire: &mut Wire) -> (Message, MessageMetadata, Bytes) {
    let frame = wire.next().await.expect("the connection is open");
    let Command::Message(message) = frame.command else { panic!("{:?} came", frame.command) };
    let metadata_bytes = u32::from_be_bytes(frame.body[6..10].try_into().unwrap()) as usize;
    let payload = frame.body.slice(10 + metadata_bytes..);
    (message, Body::receive(frame.body).unwrap().metadata, payload)
}

/// Go: `MessageReader.ReadMessage` in `pulsar/internal/commands.go` fails on an empty payload, and
/// `partitionConsumer.MessageReceived` in `pulsar/consumer_partition.go` then acks the message as corrupt.
#[tokio::test]
async fn an_empty_or_null_value_goes_as_a_batch_of_one() {
    let server = server();
    let client = Client::connect(&server.url()).await.unwrap();
    let producer = client.producer::<Bytes>("t").open().await.unwrap();
    producer.message(b"").send().await.unwrap();
    producer.null_message().send().await.unwrap();
    producer.close().await.unwrap();
    let mut wire = connect(&server).await;
    wire.open_producer().await;
    wire.publish(Publish::default(), &Parts::new(&MessageMetadata::default(), Bytes::new()).joined()).await;
    expect!(wire, SendReceipt);
    wire.subscribe(Subscribe::default()).await;
    wire.flow(3).await;
    for _ in 0..3 {
        let (_, metadata, payload) = next_message(&mut wire).await;
        assert_eq!((metadata.num_messages_in_batch, payload.is_empty()), (Some(1), false));
    }
    wire.send(Command::LastId(LastId::default())).await;
    let last = expect!(wire, LastIdResponse).last;
    assert_eq!((last.entry, last.batch_index), (2, Some(0)));
}

/// Java: `ConsumerImpl.uncompressPayloadIfNeeded` acks and drops a payload over the size that the broker announced.
#[tokio::test]
async fn no_payload_is_over_the_announced_size() {
    let (server, rng) = (server(), Rng::seeded(1));
    let value: Vec<u8> = (0..MESSAGE_BYTES_MAX / 8 + 1).flat_map(|_| rng.u64().to_le_bytes()).collect();
    server.run("produce t --format raw", &value).ok();
    let mut wire = connect(&server).await;
    wire.subscribe(Subscribe::default()).await;
    wire.flow(1).await;
    let mut received = Vec::new();
    while received.len() < value.len() {
        let (message, metadata, payload) = next_message(&mut wire).await;
        assert!(payload.len() <= MESSAGE_BYTES_MAX, "{} bytes", payload.len());
        assert_eq!((message.message_id.entry, metadata.num_chunks_from_msg), (0, Some(2)));
        received.extend(payload);
    }
    assert!(received == value);

    // What the chunks cost is not taken from the permits that follow a redelivery.
    wire.send(Command::Redeliver(Redeliver::default())).await;
    wire.flow(1).await;
    for chunk_id in 0..2 {
        assert_eq!(next_message(&mut wire).await.1.chunk_id, Some(chunk_id));
    }

    wire.open_producer().await;
    wire.publish(Publish::default(), &Parts::new(&MessageMetadata::default(), value.into()).joined()).await;
    assert!(expect!(wire, SendError).message.contains("use chunking"));
}

/// Java: `ConsumerImpl.seekAsync` masks the messages of a batch that come before the one sought, and
/// `receiveIndividualMessagesFromBatch` then looks for that one by the batch's id.
#[tokio::test]
async fn a_seek_into_a_batch_skips_what_it_masks() {
    let server = server();
    let mut wire = connect(&server).await;
    wire.open_producer().await;
    let mut payload = Vec::new();
    for _ in 0..5 {
        payload.put_u32(2);
        payload.put_slice(&[0x18, 1, b'x']);
    }
    let batch = MessageMetadata { num_messages_in_batch: Some(5), ..Default::default() };
    wire.publish(Publish::default(), &Parts::new(&batch, payload.into()).joined()).await;
    let id = expect!(wire, SendReceipt).message_id.unwrap();
    for durable in [Some(true), Some(false)] {
        wire.subscribe(Subscribe { durable, ..Default::default() }).await;
        let message_id = Some(MessageId { ack_set: vec![0b11100], ..id.clone() });
        wire.send(Command::Seek(Seek { message_id, ..Default::default() })).await;
        expect!(wire, CloseConsumer);
        expect!(wire, Success);
        wire.subscribe(Subscribe { durable, ..Default::default() }).await;
        assert_eq!(wire.stats().await.backlog, Some(3));
        wire.flow(10).await;
        let message = expect!(wire, Message);
        assert_eq!((message.message_id, message.ack_set), (id.clone(), vec![0b11100]));
        wire.send(Command::CloseConsumer(Close::default())).await;
        expect!(wire, Success);
    }
}

/// Java: `ProducerImpl.connectionOpened`, like Go's `partitionProducer.reconnectToBroker`, attaches again under the
/// name that it had when the topic had no partitions.
#[tokio::test]
async fn a_producer_from_before_a_topic_grew_attaches_again() {
    let server = server();
    server.run("topic create t", "").ok();
    server.run("topic update t --partitions 4", "").ok();
    connect(&server).await.store(1).await;
}

/// C++: `ClientImpl::handleSubscribe` decides once whether a topic has partitions.
#[tokio::test]
async fn a_consumer_that_cannot_follow_a_topic_s_growth_is_closed_and_told_why() {
    let server = server();
    let mut wires = Vec::new();
    for durable in [Some(true), Some(false)] {
        let mut wire = connect(&server).await;
        wire.subscribe(Subscribe { durable, ..Default::default() }).await;
        wires.push(wire);
    }
    server.run("topic update t --partitions 1", "").ok();
    server.run("topic update t --partitions 4", "").ok();
    for mut wire in wires {
        expect!(wire, CloseConsumer);
        let again = Subscribe { topic: "t".into(), subscription: "s".into(), ..Default::default() };
        wire.send(Command::Subscribe(again)).await;
        assert!(expect!(wire, Error).message.contains("4 partitions"));
    }
}

#[tokio::test]
async fn missing_and_absurd_times_are_carried_and_hold_nothing_up() {
    let server = server();
    let mut wire = connect(&server).await;
    wire.open_producer().await;
    // The first has no publish time, and a delivery time in seconds.
    for (publish_time, due) in [(0, 1_000_000_000), (u64::MAX, i64::MAX), (1 << 62, -1)] {
        let (event_time, deliver_at_time) = (Some(publish_time), Some(due));
        let metadata = MessageMetadata { publish_time, event_time, deliver_at_time, ..Default::default() };
        wire.publish(Publish::default(), &body(metadata)).await;
        expect!(wire, SendReceipt);
    }
    let printed =
        server.run("consume t -s native --from earliest --count 3 --format json --timeout 20s", "").ok();
    assert_eq!(printed.lines().count(), 3);

    wire.subscribe(Subscribe::default()).await;
    wire.send(Command::Seek(Seek { publish_time: Some(-1_i64 as u64), ..Default::default() })).await;
    expect!(wire, CloseConsumer);
    expect!(wire, Success);
    wire.subscribe(Subscribe::default()).await;
    assert_eq!(wire.stats().await.backlog, Some(3));
}

#[tokio::test]
async fn a_native_delivery_time_in_microseconds_is_refused() {
    let server = server();
    let producer = Client::connect(&server.url()).await.unwrap().producer::<Bytes>("t").open().await.unwrap();
    let sent = producer.message(b"x").deliver_at(Timestamp(1_800_000_000_000_000)).send().await.unwrap();
    assert!(sent.await.unwrap_err().to_string().contains("year 9999"));
}

/// Java's `ClientCnx.checkServerError`, and Go's `connection.checkServerError` in `pulsar/internal/connection.go`,
/// close the connection on `ServiceNotReady`. The `pulsar` crate's `ServiceDiscovery` retries on it.
#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_during_an_outage_of_the_store_fails_with_a_code_that_keeps_the_connection() {
    const METADATA_ERROR: Option<i32> = Some(1);
    const SERVICE_NOT_READY: Option<i32> = Some(6);
    let mut cluster = Cluster::start(Layout { brokers: 1, storage: 1, ..Layout::default() }).await;
    cluster.etcd.kill(0);
    let address = cluster.brokers[0].pulsar_address(0);
    let codes = async |client_version| {
        let mut wire = Wire::connect_as(&address, client_version).await;
        wire.send(Command::Lookup(Lookup { topic: "t".into(), ..Default::default() })).await;
        let lookup = expect!(wire, LookupResponse).error;
        wire.send(Command::Partitions(Partitions { topic: "t".into(), ..Default::default() })).await;
        [lookup, expect!(wire, PartitionsResponse).error]
    };
    let clients = ["Pulsar-Java-v4.0.0", "Pulsar Go v0.16.0", "Pulsar-CPP-v4.2.0", "pulsar-rs-v6.9.1"];
    let expected = [METADATA_ERROR, METADATA_ERROR, SERVICE_NOT_READY, SERVICE_NOT_READY];
    assert_eq!(futures::future::join_all(clients.map(codes)).await, expected.map(|code| [code; 2]));
}

/// Go: `partitionConsumer.reconnectToBroker` gives up on `ConsumerBusy`, and `partitionProducer.reconnectToBroker`
/// on `ProducerFenced`.
#[tokio::test]
async fn a_place_is_taken_from_a_connection_that_answers_no_ping_and_from_no_other() {
    let server = server();
    let producer = Producer { topic: "t".into(), access_mode: Some(1), ..Default::default() };
    let mut old = connect(&server).await;
    old.subscribe(Subscribe::default()).await;
    old.send(Command::Producer(producer.clone())).await;
    let topic_epoch = expect!(old, ProducerSuccess).topic_epoch;

    let mut new = connect(&server).await;
    let subscribe = Subscribe { topic: "t".into(), subscription: "s".into(), ..Default::default() };
    new.send(Command::Subscribe(subscribe.clone())).await;
    old.answer_a_ping().await;
    assert_eq!(expect!(new, Error).error, 5);

    new.send(Command::Subscribe(subscribe)).await;
    let mut other = connect(&server).await;
    other.send(Command::Producer(Producer { topic_epoch, ..producer })).await;
    expect!(new, Success);
    assert_eq!(expect!(other, ProducerSuccess).topic_epoch, topic_epoch);
    assert!(old.next().await.is_none());
}

/// The same code. What the node reads of a slowed connection may have been sent long ago, and shows nothing.
#[tokio::test]
async fn a_place_that_a_slowed_connection_holds_is_refused_only_for_now() {
    const SERVICE_NOT_READY: i32 = 6;
    // One pause that outlasts the wait for a ping's answer, and many short ones.
    for (messages, sends) in [(15, 2), (1, 8)] {
        let server = server();
        server.run("topic create t --publish-rate 1", "").ok();
        let mut old = connect(&server).await;
        old.subscribe(Subscribe::default()).await;
        old.open_producer().await;
        let batch = MessageMetadata { num_messages_in_batch: Some(messages), ..Default::default() };
        for _ in 0..sends {
            old.publish(Publish::default(), &Parts::new(&batch, vec![0; 64].into()).joined()).await;
        }
        expect!(old, SendReceipt);

        let mut new = connect(&server).await;
        let subscribe = Subscribe { topic: "t".into(), subscription: "s".into(), ..Default::default() };
        new.send(Command::Subscribe(subscribe.clone())).await;
        assert_eq!(expect!(new, Error).error, SERVICE_NOT_READY);
        for _ in 1..sends {
            expect!(old, SendReceipt);
        }

        // All that it had sent is read, so its silence counts.
        new.send(Command::Subscribe(subscribe)).await;
        expect!(new, Success);
        assert!(old.next().await.is_none());
    }
}

/// Go: `partitionProducer.reconnectToBroker` backs off after each close while the sends' time-outs run.
#[tokio::test]
async fn a_producer_over_the_publish_rate_is_slowed_and_stays_attached() {
    let server = server();
    server.run("topic create t --publish-rate 20", "").ok();
    let mut wire = connect(&server).await;
    wire.open_producer().await;
    let started = tokio::time::Instant::now();
    for sequence_id in 0..50 {
        wire.publish(Publish { sequence_id, ..Default::default() }, &body(MessageMetadata::default())).await;
    }
    for sequence_id in 0..50 {
        assert_eq!(expect!(wire, SendReceipt).sequence_id, sequence_id);
    }
    assert!(started.elapsed() > Duration::from_secs(1), "a burst is only a second's worth");
}

#[tokio::test]
async fn producers_over_a_publish_rate_leave_the_node_s_memory_to_others() {
    let server = server();
    server.run("topic create t --publish-rate 1", "").ok();
    let batch = MessageMetadata { num_messages_in_batch: Some(1000), ..Default::default() };
    let large = Parts::new(&batch, vec![0; 4 << 20].into()).joined();
    let mut slowed = [connect(&server).await, connect(&server).await];
    for wire in &mut slowed {
        wire.open_producer().await;
        wire.publish(Publish::default(), &large).await;
        expect!(wire, SendReceipt);
        let flood = async {
            for _ in 0..30 {
                wire.publish(Publish::default(), &large).await;
            }
        };
        assert!(timeout(Duration::from_secs(1), flood).await.is_err(), "the node read it all");
    }
    let mut other = connect(&server).await;
    other.send(Command::Producer(Producer { topic: "free".into(), ..Default::default() })).await;
    expect!(other, ProducerSuccess);
    let largest = Parts::new(&MessageMetadata::default(), vec![0; MESSAGE_BYTES_MAX].into()).joined();
    geminga_integration::within(other.publish(Publish::default(), &largest)).await;
    expect!(other, SendReceipt);
}

/// C++: `ProducerImpl::handleCreateProducer` in `lib/ProducerImpl.cc`, like Go's `reconnectToBroker`, fails every
/// pending send on `ProducerBlockedQuotaExceededException`, and keeps them on any other code that it retries.
#[tokio::test]
async fn a_full_disk_is_no_quota() {
    const PERSISTENCE_ERROR: i32 = 2;
    const SERVICE_NOT_READY: i32 = 6;
    let server = Server::start("serve --region us --storage-limit 16MiB");
    let mut wire = connect(&server).await;
    let large = Parts::new(&MessageMetadata::default(), vec![7; 256 << 10].into()).joined();
    let mut is_attached = false;
    for _ in 0..200 {
        if !is_attached {
            wire.send(Command::Producer(Producer { topic: "t".into(), ..Default::default() })).await;
            if let Command::Error(refusal) = wire.next().await.unwrap().command {
                // The write that finds the disk full has the partition loaded again, and clients wait that out.
                if refusal.error == SERVICE_NOT_READY {
                    continue;
                }
                assert!(
                    refusal.error == PERSISTENCE_ERROR && refusal.message.contains("space"),
                    "{refusal:?}"
                );
                return;
            }
        }
        wire.publish(Publish::default(), &large).await;
        is_attached = matches!(wire.next().await.unwrap().command, Command::SendReceipt(_));
    }
    panic!("the disk never filled");
}
