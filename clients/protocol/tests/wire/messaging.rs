//! The messaging service, signing in, and errors. Fields of one type have unlike values, so that a swap shows.

use geminga_protocol::access::Credentials;
use geminga_protocol::messaging::*;
use geminga_protocol::registry::{Format, SchemaIds, Sources};
use geminga_protocol::rpc::Payload;
use geminga_protocol::schema::SchemaKind;
use geminga_protocol::trace::TraceContext;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, ErrorCode, MessageId, Timestamp, TopicId};

use super::{assert_pinned, name, origin, partition, schema, schema_info, topic, unpinned};

const CALLS: &str = include_str!("golden/messaging-calls.txt");
const REPLIES: &str = include_str!("golden/messaging-replies.txt");

const CHUNK: Chunk = Chunk { message: 21, index: 22, count: 23, total_bytes: 24 };
const INSTANCE: Instance = Instance { id: 31, attempt: 32 };

fn sources(format: Format) -> Sources {
    Sources { format, text: "t".into(), referenced: vec![("n".into(), "r".into())] }
}

fn publish(acks: Acks) -> Publish {
    Publish {
        turn: 1,
        acks,
        deliver_at: Some(Timestamp(2)),
        chunk: Some(CHUNK),
        regions: Some(vec![name("eu")]),
        schema: Some(3),
        traces: [TraceContext::new([4; 16], [5; 8], true)].into_iter().collect(),
        batch: Payload("batch".into()),
    }
}

fn subscribe(kind: SubscriptionType) -> Subscribe {
    let consumer = ConsumerOptions {
        name: name("c"),
        instance: INSTANCE,
        kind,
        priority: 1,
        key_slots: vec![2..=300],
        ack_timeout_ms: Some(4),
        nack_backoff: NackBackoff { first_ms: 5, max_ms: 6 },
        redeliveries_max: Some(7),
        unacked_max: Some(8),
        compacted: false,
    };
    let start = Position::Latest;
    Subscribe { partition: partition(), subscription: name("s"), start, replicated: true, consumer }
}

fn delivery() -> Delivery {
    Delivery {
        offset: 1,
        origin: origin(),
        sequence: 2,
        producer: name("p"),
        wanted: vec![3..4],
        redeliveries: 5,
        exhausted: true,
        deliver_at: Some(Timestamp(6)),
        chunk: Some(CHUNK),
        schema: Some(7),
        batch: Payload("batch".into()),
    }
}

#[tokio::test]
async fn calls_keep_their_bytes() {
    use MessagingRequest as Call;
    let handle = Handle(9);
    let id = TopicId(300);
    let all_acks = [Acks::None, Acks::Leader, Acks::All, Acks::Regions(2)];
    let fetch = Fetch {
        partition: partition(),
        from: 1,
        bytes_max: 3,
        wait_ms: 4,
        compacted: Some(5),
        origin: Some(origin()),
    };
    let mut calls = vec![
        Call::Lookup { topic: topic(), create: true },
        Call::Lookup { topic: name("non-persistent://a/b/c"), create: false },
        Call::LookupForReading { topic: topic() },
        Call::HomeBrokers { namespace: name("a/b") },
        Call::Publish { handle, requests: all_acks.map(publish).into() },
        Call::CloseProducer { handle, forget: true },
        Call::Flow { handle, messages: 1, bytes: 2 },
        Call::Receive { handle },
        Call::Ack { handle, ack: Ack::Individual(vec![1..2]) },
        Call::Ack { handle, ack: Ack::Cumulative(3) },
        Call::Nack { handle, offsets: vec![1..2], delay_ms: Some(3) },
        Call::CloseConsumer { handle },
        Call::Fetch { request: fetch },
        Call::ConsumerSchema { topic: topic(), id, schema: schema(SchemaKind::Json) },
        Call::WriterSchema { topic: topic(), id, version: 1 },
        Call::Bookmark { partition: partition(), offset: 1 },
        Call::Resume { partition: partition(), bookmark: [(origin(), 1)].into() },
        Call::IsWholeFrom { partition: partition(), offset: 1 },
        Call::BeginTransaction { timeout_ms: 1 },
        Call::PublishIn { transaction: TransactionId(9), handle, requests: vec![publish(Acks::All)] },
        Call::AckIn { transaction: TransactionId(9), handle, ack: Ack::Cumulative(1) },
        Call::EndTransaction { transaction: TransactionId(9), outcome: Outcome::Commit },
        Call::EndTransaction { transaction: TransactionId(9), outcome: Outcome::Abort },
        Call::AwaitCopies {
            request: AwaitCopies {
                partition: partition(),
                acks: Acks::Regions(2),
                regions: Some(vec![name("eu")]),
                offsets: Some(3..4),
            },
        },
        Call::RegistryIds { topic: topic() },
        Call::RegistrySchema { topic: topic(), id: 1 },
    ];
    // The name in each call says which variant is meant, so that two cannot change places unseen.
    for (access, producer) in [
        (AccessMode::Shared, "shared"),
        (AccessMode::Exclusive, "exclusive"),
        (AccessMode::WaitForExclusive, "wait"),
        (AccessMode::ExclusiveWithFencing, "fencing"),
    ] {
        let (partition, name) = (partition(), name(producer));
        let request = OpenProducer { partition, name, instance: INSTANCE, access, epoch: Some(1) };
        calls.push(Call::OpenProducer { handle, request });
    }
    for (kind, handle) in [
        (SubscriptionType::Exclusive, Handle(0)),
        (SubscriptionType::Failover, Handle(1)),
        (SubscriptionType::Shared, Handle(2)),
        (SubscriptionType::KeyShared, Handle(3)),
        (SubscriptionType::Group, Handle(4)),
    ] {
        calls.push(Call::Subscribe { handle, request: subscribe(kind) });
    }
    for position in [
        Position::Earliest,
        Position::Offset(1),
        Position::Time(Timestamp(2)),
        Position::Id(MessageId { origin: origin(), partition: 3, sequence: 4 }),
        Position::Until(Timestamp(5)),
    ] {
        calls.push(Call::Locate { partition: partition(), position });
    }
    for kind in SchemaKind::ALL {
        let topic = name(&format!("a/b/{kind}"));
        calls.push(Call::ProducerSchema { topic, id, schema: schema(*kind) });
    }
    assert_pinned(calls, CALLS).await;
}

#[tokio::test]
async fn replies_keep_their_bytes() {
    use MessagingResponse as Reply;
    let brokers = vec!["b:1".into()];
    let route = Route { topic_id: TopicId(300), brokers, owners: vec![1, 2], answered_by: Some(3) };
    let receipts = vec![
        Ok(Receipt::Stored { duplicates: 1, offset: 2, origin: origin(), sequence: 3 }),
        Ok(Receipt::Duplicate),
        Ok(Receipt::Accepted),
        Err(Error::invalid("why")),
    ];
    let fetched =
        Fetched { deliveries: vec![delivery()], next: 1, end: 2, origin: origin(), view_end: Some(3) };
    let mut replies = vec![
        Reply::Lookup(Ok(route.clone())),
        Reply::LookupForReading(Ok(route)),
        Reply::HomeBrokers(Ok(vec!["b:1".into()])),
        Reply::OpenProducer(Ok(ProducerOpened { last_sequence: Some(1), epoch: Some(2), origin: origin() })),
        Reply::Publish(Ok(receipts)),
        Reply::CloseProducer(Ok(())),
        Reply::Subscribe(Ok(Subscribed { seeks: 1, origin: origin() })),
        Reply::Flow(Ok(())),
        Reply::Receive(Ok(Received { deliveries: vec![delivery()], active: true })),
        Reply::Ack(Ok(())),
        Reply::Nack(Ok(())),
        Reply::CloseConsumer(Ok(())),
        Reply::Fetch(Ok(fetched)),
        Reply::Locate(Ok(1)),
        Reply::IsWholeFrom(Ok(true)),
        Reply::BeginTransaction(Ok(TransactionId(9))),
        Reply::PublishIn(Ok(vec![Ok(Receipt::Duplicate)])),
        Reply::AckIn(Ok(())),
        Reply::EndTransaction(Ok(())),
        Reply::AwaitCopies(Ok(())),
        Reply::ProducerSchema(Ok(1)),
        Reply::ConsumerSchema(Ok(())),
        Reply::WriterSchema(Ok(schema_info())),
        Reply::RegistryIds(Ok(SchemaIds { all: vec![1, 2], of_topic: vec![2] })),
        Reply::RegistrySchema(Ok(sources(Format::Avro))),
        Reply::RegistrySchema(Ok(sources(Format::Json))),
        Reply::RegistrySchema(Ok(sources(Format::Protobuf))),
        Reply::Bookmark(Ok(([(origin(), 1)].into(), origin()))),
        Reply::Resume(Ok(Resumed { offset: 1, end: 2, origin: origin() })),
    ];
    // Each code with its name as the message. One that is not yet given out has no name.
    let codes = (1..100_u16).map(|number| super::value::<ErrorCode>(number.into()));
    let named = codes.map(|code| Error::new(code, format!("{code:?}")));
    let errors = named.filter(|error| !error.to_string().starts_with("ErrorCode"));
    replies.extend(errors.map(|error| Reply::Ack(Err(error))));
    assert_pinned(replies, REPLIES).await;
}

#[test]
fn every_method_is_pinned() {
    assert_eq!(unpinned::<MessagingRequest>(CALLS), [""; 0]);
    assert_eq!(unpinned::<MessagingResponse>(REPLIES), [""; 0]);
}

#[test]
fn credentials_keep_their_bytes() {
    let bytes = |credentials: Credentials| postcard::to_stdvec(&credentials).unwrap();
    assert_eq!(bytes(Credentials::None), b"\0");
    assert_eq!(bytes(Credentials::token("t")), b"\x01\x01t");
    assert_eq!(bytes(Credentials::password("u", "p")), b"\x02\x01u\x01p");
}
