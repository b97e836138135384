//! Transactions on the wire, as Java's and Go's clients use them.

use geminga_client::admin::Policies;
use geminga_entry::pulsar::Parts;
use geminga_entry::pulsar::metadata::MessageMetadata;
use geminga_gateway_pulsar::commands::*;
use geminga_integration::TestRegion;

use super::frames::{SHARED, Wire, body};

const COMMIT: i32 = 0;
const ABORT: i32 = 1;
const INVALID_TXN_STATUS: Option<i32> = Some(21);
const NOT_ALLOWED: i32 = 22;
const CONFLICT: Option<i32> = Some(23);
const NOT_FOUND: Option<i32> = Some(24);

impl Wire {
    async fn begin(&mut self) -> Option<u64> {
        self.send(Command::NewTxn(NewTxn::default())).await;
        let begun = expect!(self, NewTxnResponse);
        assert_eq!((begun.error, begun.txn_most), (None, Some(0)));
        begun.txn_least
    }

    async fn end(&mut self, txn_least: Option<u64>, action: i32) -> Option<i32> {
        self.send(Command::EndTxn(EndTxn { txn_least, action: Some(action), ..Default::default() })).await;
        expect!(self, EndTxnResponse).error
    }

    async fn publish_in(&mut self, txn_least: Option<u64>, sequence_id: u64) {
        let send = Publish { txn_least, sequence_id, ..Default::default() };
        self.publish(send, &body(MessageMetadata { sequence_id, ..Default::default() })).await;
    }

    async fn ack_in(&mut self, txn_least: Option<u64>, id: &MessageId) -> Option<i32> {
        let ack = Ack { txn_least, message_ids: vec![id.clone()], request_id: Some(1), ..Default::default() };
        self.send(Command::Ack(ack)).await;
        let answer = expect!(self, AckResponse);
        assert_eq!(answer.txn_least, txn_least);
        answer.error
    }

    async fn open_named_producer(&mut self) {
        let (topic, name) = ("t".into(), Some("p".into()));
        self.send(Command::Producer(Producer { topic, name, ..Default::default() })).await;
        expect!(self, ProducerSuccess);
    }
}

#[tokio::test]
async fn a_client_finds_one_coordinator_at_the_broker_that_it_asks() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    let topic = "persistent://pulsar/system/transaction_coordinator_assign";
    wire.send(Command::Partitions(Partitions { topic: topic.into(), ..Default::default() })).await;
    assert_eq!(expect!(wire, PartitionsResponse).partitions, Some(1));
    wire.send(Command::Lookup(Lookup { topic: format!("{topic}-partition-0"), ..Default::default() })).await;
    assert_eq!(
        expect!(wire, LookupResponse).url(),
        format!("pulsar://{}", region.node().address("pulsar").unwrap())
    );
    for (coordinator, error) in [(0, None), (1, Some(NOT_ALLOWED))] {
        wire.send(Command::ConnectCoordinator(ConnectCoordinator { request_id: 1, coordinator })).await;
        assert_eq!(expect!(wire, ConnectCoordinatorResponse).error, error);
    }
    for refused in [
        NewTxn { timeout_ms: Some(u64::MAX), ..Default::default() },
        NewTxn { scalable: Some(true), ..Default::default() },
    ] {
        wire.send(Command::NewTxn(refused)).await;
        assert_eq!(expect!(wire, NewTxnResponse).error, Some(NOT_ALLOWED));
    }
}

#[tokio::test]
async fn an_end_may_be_repeated_on_any_connection_and_nothing_comes_after_it() {
    let region = TestRegion::start().await;
    let (mut wire, mut other) = (Wire::to(&region).await, Wire::to(&region).await);
    wire.open_producer().await;
    let (aborted, committed) = (wire.begin().await, wire.begin().await);
    for id in [aborted, committed] {
        wire.publish_in(id, 0).await;
        expect!(wire, SendReceipt);
    }
    assert_eq!([wire.end(aborted, ABORT).await, wire.end(committed, COMMIT).await], [None; 2]);
    assert_eq!([other.end(aborted, ABORT).await, other.end(committed, COMMIT).await], [None; 2]);
    assert_eq!(
        [other.end(aborted, COMMIT).await, other.end(Some(16), COMMIT).await],
        [INVALID_TXN_STATUS, NOT_FOUND]
    );

    let topics = vec!["t".into()];
    other
        .send(Command::AddPartitions(AddPartitions { txn_least: committed, topics, ..Default::default() }))
        .await;
    assert_eq!(expect!(other, AddPartitionsResponse).error, INVALID_TXN_STATUS);
    other.open_producer().await;
    other.publish_in(committed, 0).await;
    assert_eq!(expect!(other, SendError).error, NOT_ALLOWED);

    other.subscribe(Subscribe::default()).await;
    other.flow(9).await;
    assert_eq!(expect!(other, Message).message_id.entry, 1);
    other.send(Command::LastId(LastId::default())).await;
    assert_eq!(expect!(other, LastIdResponse).last.entry, 1);
}

#[tokio::test]
async fn a_staged_ack_conflicts_outlasts_a_crash_and_comes_back_with_an_abort() {
    let mut region = TestRegion::start().await;
    let shared = || Subscribe { kind: SHARED, ..Default::default() };
    let mut wire = Wire::to(&region).await;
    wire.store(3).await;
    wire.subscribe(shared()).await;
    wire.flow(9).await;
    let ids =
        [expect!(wire, Message), expect!(wire, Message), expect!(wire, Message)].map(|it| it.message_id);
    let (aborted, committed) = (wire.begin().await, wire.begin().await);
    assert_eq!([wire.ack_in(aborted, &ids[0]).await, wire.ack_in(committed, &ids[1]).await], [None; 2]);
    assert_eq!([wire.ack_in(committed, &ids[0]).await, wire.ack_in(committed, &ids[1]).await], [CONFLICT; 2]);
    assert_eq!(wire.ack_in(committed, &MessageId { entry: 99, ..ids[0].clone() }).await, Some(NOT_ALLOWED));

    region.restart_abruptly().await;
    let (mut wire, mut coordinator) = (Wire::to(&region).await, Wire::to(&region).await);
    wire.subscribe(shared()).await;
    wire.flow(9).await;
    assert_eq!(expect!(wire, Message).message_id.entry, 2);
    assert_eq!([coordinator.end(committed, COMMIT).await, coordinator.end(aborted, ABORT).await], [None; 2]);
    assert_eq!(expect!(wire, Message).message_id.entry, 0);
    assert_eq!(wire.ack_in(coordinator.begin().await, &ids[1]).await, CONFLICT);
}

#[tokio::test]
async fn a_send_that_is_repeated_after_a_reconnection_is_never_committed_twice() {
    for deduplicates in [true, false] {
        let mut region = TestRegion::start().await;
        let mut policies = Policies::default();
        policies.deduplication = Some(deduplicates);
        region.client().await.admin().create_topic("t", None, policies).await.unwrap();
        let mut wire = Wire::to(&region).await;
        wire.open_named_producer().await;
        let id = wire.begin().await;
        wire.publish_in(id, 0).await;
        expect!(wire, SendReceipt);

        region.restart_abruptly().await;
        let mut wire = Wire::to(&region).await;
        wire.open_named_producer().await;
        wire.publish_in(id, 0).await;
        wire.publish_in(id, 1).await;
        for entry in [-1, 1] {
            assert_eq!(expect!(wire, SendReceipt).message_id.unwrap().entry, entry);
        }
        assert_eq!(wire.end(id, COMMIT).await, None);
    }
}

/// Java: `ConsumerImpl.doTransactionAcknowledgeForResponse` clears only the message's own bit.
#[tokio::test]
async fn an_abort_within_a_batch_neither_loses_nor_repeats_the_rest() {
    for aborted_index in [0, 1] {
        let region = TestRegion::start().await;
        let (mut wire, mut coordinator) = (Wire::to(&region).await, Wire::to(&region).await);
        wire.open_producer().await;
        let batch = MessageMetadata { num_messages_in_batch: Some(4), ..Default::default() };
        wire.publish(
            Publish::default(),
            &Parts::new(&batch, b"\0\0\0\x02\x18\x01x".repeat(4).into()).joined(),
        )
        .await;
        expect!(wire, SendReceipt);
        wire.subscribe(Subscribe { kind: SHARED, ..Default::default() }).await;
        wire.flow(9).await;
        let batch = expect!(wire, Message).message_id;
        let within = |index: u32| MessageId { ack_set: vec![0b1111 ^ (1 << index)], ..batch.clone() };

        let aborted = coordinator.begin().await;
        assert_eq!(
            [wire.ack_in(aborted, &within(aborted_index)).await, coordinator.end(aborted, ABORT).await],
            [None; 2]
        );
        let again = expect!(wire, Message).message_id;
        let committed = coordinator.begin().await;
        for id in [if aborted_index == 0 { within(0) } else { again }, within(2)] {
            assert_eq!(wire.ack_in(committed, &id).await, None);
        }
        assert_eq!(coordinator.end(committed, COMMIT).await, None);

        let next = coordinator.begin().await;
        for index in 0..4 {
            let is_committed = [aborted_index, 2].contains(&index);
            assert_eq!(wire.ack_in(next, &within(index)).await, CONFLICT.filter(|_| is_committed), "{index}");
        }
    }
}

#[tokio::test]
async fn a_transaction_that_only_acks_has_an_age() {
    let region = TestRegion::start().await;
    let mut wire = Wire::to(&region).await;
    wire.store(1).await;
    wire.subscribe(Subscribe::default()).await;
    wire.flow(1).await;
    let (message, broker) = (expect!(wire, Message).message_id, region.node().broker().unwrap());
    let id = wire.begin().await;
    assert_eq!((broker.oldest_transaction().await, wire.ack_in(id, &message).await), (None, None));
    assert!(broker.oldest_transaction().await.is_some());
}
