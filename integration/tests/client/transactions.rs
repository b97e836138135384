//! Transactions.

use std::time::Duration;

use geminga_client::admin::Policies;
use geminga_client::{Client, ErrorCode, Position, Producer, SubscriptionType, Transaction};
use geminga_integration::{TestRegion, eventually, within};

use super::{backlog, create, from_earliest, numbers, publish, stored, take};

async fn begin(client: &Client) -> Transaction {
    within(client.transaction().begin()).await.unwrap()
}

async fn producer(client: &Client, topic: &str) -> Producer<String> {
    client.producer(topic).open().await.unwrap()
}

/// Waits until it is stored.
async fn send(producer: &Producer<String>, number: u32, transaction: &Transaction) {
    let confirmation = producer.message(&number.to_string()).transaction(transaction).send().await.unwrap();
    within(confirmation).await.unwrap();
}

async fn commit(transaction: Transaction) -> Result<(), ErrorCode> {
    within(transaction.commit()).await.map_err(|error| error.code())
}

/// A commit is answered before its partitions have it if they are slow.
async fn all_have_ended(client: &Client, namespace: &str) {
    let have_ended =
        async || client.admin().list_transactions(namespace).await.unwrap().is_empty().then_some(());
    eventually("every transaction had ended", have_ended).await;
}

#[tokio::test]
async fn sends_to_several_namespaces_and_acks_take_effect_at_the_commit_across_a_crash() {
    let mut region = TestRegion::start().await;
    let client = region.client().await;
    client.admin().create_namespace("public/other", Policies::default()).await.unwrap();
    create(&client, "out", 2).await;
    publish(&client, "in", 0..3).await;
    let mut consumer = from_earliest(&client, "in").open().await.unwrap();
    let (near, far) = (producer(&client, "out").await, producer(&client, "public/other/out").await);

    let transaction = begin(&client).await;
    for (number, message) in (0..).zip(take(&mut consumer, 3).await) {
        transaction.ack(&message);
        send(&near, number, &transaction).await;
    }
    send(&far, 7, &transaction).await;
    let [listed] = &client.admin().list_transactions("public/other").await.unwrap()[..] else { panic!() };
    assert_eq!(Vec::from_iter(listed.partitions.keys().map(ToString::to_string)), ["public/other/out"]);

    region.restart_abruptly().await;
    assert_eq!((stored(&client, "out").await, backlog(&client, "in").await), (vec![], 3));
    commit(transaction).await.unwrap();
    all_have_ended(&client, "public/default").await;
    assert_eq!((stored(&client, "out").await.len(), backlog(&client, "in").await), (3, 0));
    assert_eq!(stored(&client, "public/other/out").await, [7]);
}

#[tokio::test]
async fn one_that_is_dropped_aborts_and_its_producer_and_consumer_go_on() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "in", 0..1).await;
    let mut consumer = from_earliest(&client, "in").open().await.unwrap();
    let producer = client.producer::<String>("out").linger(Duration::MAX).open().await.unwrap();

    let (dropped, kept) = (begin(&client).await, begin(&client).await);
    dropped.ack(&take(&mut consumer, 1).await[0]);
    // They take turns at one producer, whose last batch is still lingering at the end.
    for number in 0..9 {
        let text = number.to_string();
        let message = match number % 3 {
            0 => producer.message(&text),
            1 => producer.message(&text).transaction(&kept),
            _ => producer.message(&text).transaction(&dropped),
        };
        message.send().await.unwrap();
    }
    drop(dropped);
    commit(kept).await.unwrap();
    producer.send("9").await.unwrap();
    within(producer.close()).await.unwrap();

    all_have_ended(&client, "public/default").await;
    assert_eq!(stored(&client, "out").await, [0, 1, 3, 4, 6, 7, 9]);
    assert_eq!(take(&mut consumer, 1).await[0].redeliveries(), 1);
}

#[tokio::test]
async fn of_two_that_were_given_one_message_only_one_commits() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "in", 0..2).await;
    let mut consumer = from_earliest(&client, "in").kind(SubscriptionType::Shared).open().await.unwrap();
    let producer = producer(&client, "out").await;
    let first = take(&mut consumer, 2).await;
    first[0].nack_after(Duration::ZERO);
    let again = take(&mut consumer, 1).await;

    let (winner, loser) = (begin(&client).await, begin(&client).await);
    winner.ack(&again[0]);
    send(&producer, 10, &winner).await;
    first.iter().for_each(|message| loser.ack(message));
    send(&producer, 20, &loser).await;
    assert_eq!([commit(winner).await, commit(loser).await], [Ok(()), Err(ErrorCode::CONFLICT)]);

    let returned = take(&mut consumer, 1).await;
    assert_eq!(numbers(&returned), [1]);
    let twice = begin(&client).await;
    twice.ack(&first[1]);
    twice.ack(&returned[0]);
    assert_eq!(commit(twice).await, Err(ErrorCode::CONFLICT));
    all_have_ended(&client, "public/default").await;
    assert_eq!(stored(&client, "out").await, [10]);
}

#[tokio::test]
async fn an_ack_from_before_a_seek_cannot_commit() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "in", 0..1).await;
    let mut consumer = from_earliest(&client, "in").open().await.unwrap();
    let transaction = begin(&client).await;
    transaction.ack(&take(&mut consumer, 1).await[0]);
    consumer.seek(Position::Earliest).await.unwrap();
    assert_eq!((commit(transaction).await, backlog(&client, "in").await), (Err(ErrorCode::CONFLICT), 1));
}

#[tokio::test]
async fn one_that_has_timed_out_or_that_an_operator_has_aborted_takes_nothing_more() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    let producer = producer(&client, "out").await;
    let too_long = client.transaction().timeout(Duration::MAX).begin().await;
    assert_eq!(too_long.unwrap_err().code(), ErrorCode::INVALID);

    let aborted = begin(&client).await;
    send(&producer, 0, &aborted).await;
    client.admin().create_namespace("public/other", Policies::default()).await.unwrap();
    let elsewhere = client.admin().abort_transaction("public/other", aborted.id()).await;
    assert_eq!(elsewhere.unwrap_err().code(), ErrorCode::NOT_FOUND);
    client.admin().abort_transaction("public/default", aborted.id()).await.unwrap();
    let late = client.transaction().timeout(Duration::from_millis(1)).begin().await.unwrap();
    let is_refused = async || producer.message("1").transaction(&late).send().await.unwrap().await.err();
    assert_eq!(eventually("a send was refused", is_refused).await.reason().code(), ErrorCode::NOT_OPEN);

    assert!(!late.is_open());
    assert_eq!([commit(aborted).await, commit(late).await], [Err(ErrorCode::NOT_OPEN); 2]);
    producer.send("2").await.unwrap();
    within(producer.close()).await.unwrap();
    all_have_ended(&client, "public/default").await;
    assert_eq!(stored(&client, "out").await, [2]);
}

#[tokio::test]
async fn a_send_that_fails_keeps_the_others_from_committing() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    let (good, fleeting) = (producer(&client, "out").await, producer(&client, "non-persistent://out").await);
    let transaction = begin(&client).await;
    send(&good, 0, &transaction).await;
    fleeting.message("1").transaction(&transaction).send().await.unwrap();
    assert_eq!(commit(transaction).await, Err(ErrorCode::INVALID));
    all_have_ended(&client, "public/default").await;
    assert_eq!(stored(&client, "out").await, [0; 0]);
}
