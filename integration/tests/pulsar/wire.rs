//! What the Python client does not show: frames as other clients send them, and frames that none should.

use bytes::Bytes;
use geminga_client::Position;
use geminga_entry::pulsar::metadata::{KeyValue, MessageMetadata};
use geminga_entry::pulsar::{Body, Parts};
use geminga_gateway_pulsar::commands::*;
use geminga_gateway_pulsar::frame::encode;
use geminga_integration::{Server, TestRegion, within};
use tokio::io::AsyncWriteExt;

use super::frames::{FAILOVER, SHARED, Wire, body};

#[tokio::test]
async fn a_bad_frame_costs_only_its_connection() {
    let region = TestRegion::start().await;
    let mut good = Wire::to(&region).await;
    let not_a_client_s = encode(&Command::Connected(Connected::default()), 0);
    let bad: [&[u8]; 5] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1],
        &[0, 0, 0, 4, 0, 0, 0, 9],
        &[0, 0, 0, 6, 0, 0, 0, 2, 8, 99],
        &not_a_client_s,
    ];
    for frame in bad {
        let mut wire = Wire::to(&region).await;
        wire.1.write_all(frame).await.unwrap();
        assert!(wire.next().await.is_none(), "{frame:?}");
    }
    good.store(1).await;
}

#[tokio::test]
async fn sends_are_answered_in_order_and_a_bad_one_fails_alone() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    let (good, send) =
        (body(MessageMetadata::default()), |sequence_id| Publish { sequence_id, ..Default::default() });
    wire.publish(Publish { highest_sequence_id: Some(9), ..send(0) }, &good).await;
    wire.publish(send(1), &good[..good.len() - 1]).await;
    wire.publish(Publish { txn_most: Some(1), ..send(2) }, &good).await;
    wire.publish(send(3), &good[6..]).await;

    assert_eq!(expect!(wire, SendReceipt).highest_sequence_id, Some(9));
    assert_eq!(expect!(wire, SendError).error, 9);
    assert!(expect!(wire, SendError).message.contains("transaction"));
    let last = expect!(wire, SendReceipt);
    assert_eq!((last.sequence_id, last.message_id.unwrap().entry), (3, 1));
}

#[tokio::test]
async fn a_body_reaches_its_consumer_byte_for_byte() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    let properties = vec![KeyValue { key: "k".into(), value: Bytes::from_static(b"\xff") }];
    let sent = body(MessageMetadata { properties, compression: Some(77), ..Default::default() });
    wire.publish(Publish::default(), &sent).await;
    expect!(wire, SendReceipt);
    wire.subscribe(Subscribe::default()).await;
    wire.flow(1).await;
    assert_eq!(wire.next().await.unwrap().body, sent);
}

#[tokio::test]
async fn failover_consumers_are_told_whether_they_are_active() {
    let region = TestRegion::start().await;
    let (mut first, mut second) = (Wire::to(&region).await, Wire::to(&region).await);
    for (wire, name, active) in [(&mut first, "a", true), (&mut second, "b", false)] {
        wire.subscribe(Subscribe { kind: FAILOVER, name: Some(name.into()), ..Default::default() }).await;
        assert_eq!(expect!(wire, ActiveChange).active, Some(active));
    }
    drop(first);
    assert_eq!(expect!(second, ActiveChange).active, Some(true));
}

#[tokio::test]
async fn a_redelivery_carries_the_new_epoch_and_keeps_the_permits() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.store(2).await;
    wire.subscribe(Subscribe { epoch: Some(0), ..Default::default() }).await;
    wire.flow(3).await;
    for entry in 0..2 {
        let message = expect!(wire, Message);
        assert_eq!((message.message_id.entry, message.epoch), (entry, Some(0)));
    }
    wire.send(Command::Redeliver(Redeliver { epoch: Some(1), ..Default::default() })).await;
    let message = expect!(wire, Message);
    assert_eq!((message.message_id.entry, message.epoch, message.redelivery_count), (0, Some(1), Some(0)));
    let stats = wire.stats().await;
    assert_eq!(
        (stats.permits, stats.unacked, stats.backlog, stats.kind()),
        (Some(0), Some(1), Some(2), "Exclusive")
    );
}

#[tokio::test]
async fn an_ack_is_confirmed_also_for_an_id_from_an_earlier_connection() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    let batch = MessageMetadata { num_messages_in_batch: Some(3), ..Default::default() };
    wire.publish(Publish::default(), &Parts::new(&batch, vec![0; 12].into()).joined()).await;
    let id = expect!(wire, SendReceipt).message_id.unwrap();
    wire.subscribe(Subscribe { kind: SHARED, ..Default::default() }).await;
    for (cumulative, ack_set, is_refused, backlog) in
        [(true, vec![], true, 3), (false, vec![0b101], false, 2), (false, vec![], false, 0)]
    {
        let message_ids = vec![MessageId { ack_set, ..id.clone() }];
        wire.send(Command::Ack(Ack { cumulative, message_ids, request_id: Some(7), ..Default::default() }))
            .await;
        let answer = expect!(wire, AckResponse);
        assert_eq!((answer.request_id, answer.error.is_some()), (Some(7), is_refused));
        assert_eq!(wire.stats().await.backlog, Some(backlog));
    }
}

#[tokio::test]
async fn a_partition_that_is_unloaded_closes_its_producers_and_consumers() {
    let region = TestRegion::start().await;
    let (mut producer, mut consumer) = (Wire::to(&region).await, Wire::to(&region).await);
    producer.open_producer().await;
    consumer.subscribe(Subscribe::default()).await;
    region.node().broker().unwrap().serving()[0].unload().await;
    assert_eq!(expect!(producer, CloseProducer).request_id, u64::MAX);
    assert_eq!(expect!(consumer, CloseConsumer).request_id, u64::MAX);
}

#[tokio::test]
async fn a_native_consumer_s_credit_outlasts_bodies_that_shrink_when_converted() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    let padded = body(MessageMetadata { producer_name: vec![b'p'; 1 << 20].into(), ..Default::default() });
    let client = region.client().await;
    let consumer = client.consumer::<Bytes>("t", "s").start(Position::Earliest).prefetch_bytes(64 << 10);
    let mut consumer = consumer.open().await.unwrap();
    for _ in 0..3 {
        wire.publish(Publish::default(), &padded).await;
        assert_eq!(within(consumer.receive()).await.unwrap().value().unwrap().unwrap(), "value");
    }
}

#[tokio::test]
async fn a_copy_names_the_region_that_it_came_from() {
    let server = Server::start("dev --regions us,eu");
    let (mut us, mut eu) =
        (Wire::connect(&server.pulsar_address(0)).await, Wire::connect(&server.pulsar_address(1)).await);
    us.store(1).await;
    eu.subscribe(Subscribe::default()).await;
    eu.flow(1).await;
    assert_eq!(Body::receive(eu.next().await.unwrap().body).unwrap().metadata.replicated_from(), "us");
}

#[tokio::test]
async fn a_lookup_gives_the_advertised_address_and_makes_no_topic() {
    let server = Server::start("serve --region us --pulsar-advertise pulsar.example:16650");
    let mut wire = Wire::connect(&server.pulsar_address(0)).await;
    wire.send(Command::Lookup(Lookup { topic: "t".into(), ..Default::default() })).await;
    assert_eq!(expect!(wire, LookupResponse).url(), "pulsar://pulsar.example:16650");
    let request = Subscribe {
        topic: "t".into(),
        subscription: "s".into(),
        create_topic: Some(false),
        ..Default::default()
    };
    wire.send(Command::Subscribe(request)).await;
    assert_eq!(expect!(wire, Error).error, 11);
}

#[tokio::test]
async fn a_reader_starts_back_in_time_and_takes_only_its_key_slots() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    for (key, publish_time) in [("mine", 0), ("other", u64::MAX), ("mine", u64::MAX)] {
        let metadata =
            MessageMetadata { partition_key: Some(key.into()), publish_time, ..Default::default() };
        wire.publish(Publish::default(), &body(metadata)).await;
        expect!(wire, SendReceipt);
    }
    let slot = geminga_protocol::keys::slot_for(Some(b"mine")).into();
    let key_shared = Some(KeySharedMeta { mode: 1, ranges: vec![IntRange { start: slot, end: slot }] });
    wire.subscribe(Subscribe {
        durable: Some(false),
        rollback_s: Some(60),
        key_shared,
        ..Default::default()
    })
    .await;
    wire.flow(10).await;
    assert_eq!(expect!(wire, Message).message_id.entry, 2);
}

#[tokio::test]
async fn chunks_that_are_sent_again_without_deduplication_make_one_message() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.open_producer().await;
    let chunk = MessageMetadata {
        uuid: Some("u".into()),
        num_chunks_from_msg: Some(2),
        total_chunk_msg_size: Some(10),
        ..Default::default()
    };
    let chunks = [0, 0, 1, 1].map(|index| MessageMetadata { chunk_id: Some(index), ..chunk.clone() });
    for metadata in chunks.into_iter().chain([MessageMetadata::default()]) {
        wire.publish(Publish::default(), &body(metadata)).await;
        expect!(wire, SendReceipt);
    }
    let client = region.client().await;
    let mut consumer = client.consumer::<Bytes>("t", "s").start(Position::Earliest).open().await.unwrap();
    for value in ["valuevalue", "value"] {
        assert_eq!(within(consumer.receive()).await.unwrap().value().unwrap().unwrap(), value);
    }
}

/// Unloads the one partition, and waits until it serves again.
async fn reload(region: &TestRegion) {
    region.node().broker().unwrap().serving()[0].unload().await;
    region.client().await.admin().describe_partition("t", 0).await.unwrap();
}

fn reader() -> Subscribe {
    Subscribe { durable: Some(false), ..Default::default() }
}

#[tokio::test]
async fn readers_of_one_name_each_get_everything_and_are_neither_listed_nor_limited() {
    let server = Server::start("serve --region us");
    server.run("topic create t --backlog-size 1KiB --dispatch-rate 1", "").ok();
    let address = server.pulsar_address(0);
    let mut readers = [Wire::connect(&address).await, Wire::connect(&address).await];
    for wire in &mut readers {
        wire.subscribe(reader()).await;
    }
    Wire::connect(&address).await.store(100).await;
    for wire in &mut readers {
        wire.flow(100).await;
        within(async {
            for entry in 0..100 {
                assert_eq!(expect!(wire, Message).message_id.entry, entry);
            }
        })
        .await;
    }
    let client = geminga_client::Client::connect(&server.url()).await.unwrap();
    assert!(client.admin().describe_partition("t", 0).await.unwrap().subscriptions.is_empty());
}

#[tokio::test]
async fn a_reader_goes_back_to_what_it_has_not_acked_and_finds_its_seek_on_another_connection() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.store(4).await;
    wire.subscribe(reader()).await;
    wire.flow(4).await;
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(expect!(wire, Message).message_id);
    }
    wire.send(Command::Ack(Ack { message_ids: vec![ids[0].clone(), ids[2].clone()], ..Default::default() }))
        .await;
    wire.send(Command::Redeliver(Redeliver::default())).await;
    wire.flow(2).await;
    for entry in [1, 3] {
        assert_eq!(expect!(wire, Message).message_id.entry, entry);
    }

    wire.send(Command::Seek(Seek { message_id: Some(ids[2].clone()), ..Default::default() })).await;
    expect!(wire, CloseConsumer);
    expect!(wire, Success);
    // The seek is for the reader that comes back, and not for later ones of its name.
    for entry in [2, 0] {
        let mut wire = Wire::to(&region).await;
        wire.subscribe(reader()).await;
        wire.flow(1).await;
        assert_eq!(expect!(wire, Message).message_id.entry, entry);
    }
}

#[tokio::test]
async fn a_reader_is_closed_with_its_partition_and_goes_on_from_the_id_that_it_names() {
    let region = TestRegion::start().await;
    Wire::to(&region).await.store(3).await;
    let mut wire = Wire::to(&region).await;
    wire.subscribe(reader()).await;
    wire.flow(2).await;
    expect!(wire, Message);
    let last = expect!(wire, Message).message_id;
    reload(&region).await;
    expect!(wire, CloseConsumer);
    wire.subscribe(Subscribe { start: Some(last), ..reader() }).await;
    wire.flow(2).await;
    for entry in [1, 2] {
        assert_eq!(expect!(wire, Message).message_id.entry, entry);
    }
}

#[tokio::test]
async fn a_reader_gets_no_deleted_message_of_a_batch_that_is_kept() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.subscribe(reader()).await;
    wire.open_producer().await;
    let batch = MessageMetadata { num_messages_in_batch: Some(3), ..Default::default() };
    let payload = [0, 0, 0, 2, 0x18, 1, b'x'].repeat(3);
    wire.publish(Publish::default(), &Parts::new(&batch, payload.into()).joined()).await;
    expect!(wire, SendReceipt);
    region.node().broker().unwrap().serving()[0].delete_to(2).await.unwrap();
    wire.flow(3).await;
    assert_eq!(expect!(wire, Message).message_id.entry, 2);
}

#[tokio::test]
async fn a_reload_of_its_partition_neither_moves_a_reader_at_the_end_nor_undoes_its_seek() {
    let region = TestRegion::start().await;
    let latest = || Subscribe {
        start: Some(MessageId { ledger: i64::MAX, entry: i64::MAX, ..Default::default() }),
        ..reader()
    };
    Wire::to(&region).await.store(2).await;
    let mut wire = Wire::to(&region).await;
    wire.subscribe(latest()).await;
    reload(&region).await;
    expect!(wire, CloseConsumer);
    Wire::to(&region).await.store(1).await;
    wire.subscribe(latest()).await;
    wire.flow(1).await;
    assert_eq!(expect!(wire, Message).message_id.entry, 2);

    wire.send(Command::Seek(Seek { publish_time: Some(0), ..Default::default() })).await;
    expect!(wire, CloseConsumer);
    expect!(wire, Success);
    reload(&region).await;
    wire.subscribe(latest()).await;
    wire.flow(1).await;
    assert_eq!(expect!(wire, Message).message_id.entry, 0);
}

#[tokio::test]
async fn a_reader_of_a_topic_that_stores_nothing_gets_every_chunk_however_late_it_asks() {
    let region = TestRegion::start().await;
    let topic = "non-persistent://public/default/t";
    let mut wire = Wire::to(&region).await;
    wire.send(Command::Subscribe(Subscribe { topic: topic.into(), subscription: "s".into(), ..reader() }))
        .await;
    expect!(wire, Success);
    let client = region.client().await;
    let producer = client.producer::<bytes::Bytes>(topic).open().await.unwrap();
    producer.send(&vec![7; 6 << 20]).await.unwrap().await.unwrap();
    // The first chunk goes out alone, and the second is read only after that.
    for entry in 0..2 {
        wire.flow(1).await;
        assert_eq!(expect!(wire, Message).message_id.entry as u64 % (1 << 40), entry);
    }
}
