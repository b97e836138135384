//! The typed client's transactions across regions, and over long spans of time.

use std::time::Duration;

use geminga_client::admin::{PartlyShipped, Policies};
use geminga_client::{Acks, Client, ErrorCode, Transaction};
use geminga_integration::{eventually, within};
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, numbered};

/// Begins a transaction, and stores one message in each topic.
async fn write(client: &Client, topics: &[&str], acks: Acks) -> Transaction {
    let transaction = client.transaction().timeout(Duration::from_secs(3600)).begin().await.unwrap();
    for topic in topics {
        let producer = client.producer::<String>(topic).acks(acks).open().await.unwrap();
        within(producer.message("value").transaction(&transaction).send().await.unwrap()).await.unwrap();
    }
    transaction
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_for_the_regions_that_its_producer_asks_for() {
    let instance = Instance::start(&["us", "eu"]).await;
    instance.wan.both_ways("us", "eu", |way| way.delay = Duration::from_millis(200));
    let client = instance.client("us");
    instance.send("us", &numbered("plain", 1)).await;
    instance.level("us", "eu").await;
    within(write(&client, &[TOPIC], Acks::Regions(2)).await.commit()).await.unwrap();
    assert_eq!(instance.read("eu").await.len(), 2);

    instance.cut("us", "eu");
    let error = within(write(&client, &[TOPIC], Acks::Regions(2)).await.commit()).await.unwrap_err();
    assert!(
        error.code() == ErrorCode::OUTCOME_UNKNOWN && error.to_string().contains("committed here"),
        "{error}"
    );
    assert_eq!(instance.read("us").await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn acks_cross_only_with_a_commit() {
    let instance = Instance::start(&["us", "eu"]).await;
    let (client, values) = (instance.client("us"), numbered("m", 2));
    let mut consumer = instance.consumer("us").await;
    instance.send("us", &values).await;
    let [aborted, committed] =
        [write(&client, &["out"], Acks::All).await, write(&client, &[], Acks::All).await];
    aborted.ack(&within(consumer.receive()).await.unwrap());
    committed.ack(&within(consumer.receive()).await.unwrap());
    client.admin().abort_transaction("public/default", aborted.id()).await.unwrap();
    assert_eq!(aborted.commit().await.unwrap_err().code(), ErrorCode::NOT_OPEN);
    committed.commit().await.unwrap();
    instance.level("us", "eu").await;
    assert_eq!(instance.unacked("eu").await, values[..1]);
}

#[tokio::test(start_paused = true)]
async fn the_status_names_a_transaction_of_which_a_lost_region_has_shipped_only_a_part() {
    let mut instance = Instance::start(&["us", "eu"]).await;
    instance.boot("eu-1").await;
    let client = instance.client("us");
    write(&client, &["a", "b", "c"], Acks::All).await.commit().await.unwrap();
    // An older transaction keeps one portion from being shipped.
    let older = write(&client, &["b"], Acks::All).await;
    let torn = write(&client, &["a", "b", "c"], Acks::All).await;
    let id = torn.id();
    torn.commit().await.unwrap();
    sleep(Duration::from_secs(5)).await;

    let partly_shipped = async |instance: &Instance| {
        let named = instance.admin("eu").geo_status(None).await.unwrap().partly_shipped;
        let brief = |partial: PartlyShipped| {
            (partial.transaction, partial.region.to_string(), partial.topic.to_string())
        };
        Vec::from_iter(named.into_iter().map(brief))
    };
    assert_eq!(partly_shipped(&instance).await, []);
    instance.cut("us", "eu");
    let expected = [(id, "us".to_owned(), "public/default/b".to_owned())];
    for host in ["eu-0", "eu-1"] {
        sleep(Duration::from_secs(120)).await;
        assert_eq!(partly_shipped(&instance).await, expected);
        instance.restart(host).await;
    }

    instance.heal("us", "eu");
    older.abort().await.unwrap();
    instance.level("us", "eu").await;
    assert_eq!(instance.messages("eu", "b").await.len(), 2);
    instance.cut("us", "eu");
    sleep(Duration::from_secs(120)).await;
    assert_eq!(partly_shipped(&instance).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_comes_back_from_the_trash_gets_the_commit_though_another_had_its_name() {
    let instance = Instance::start(&["us"]).await;
    let (client, admin) = (instance.client("us"), instance.admin("us"));
    let transaction = write(&client, &[TOPIC], Acks::All).await;
    admin.delete_topic(TOPIC).await.unwrap();
    admin.create_topic(TOPIC, None, Policies::default()).await.unwrap();
    transaction.commit().await.unwrap();
    // That is longer than an outcome is otherwise remembered for.
    sleep(Duration::from_secs(700)).await;
    admin.restore_topic(TOPIC, None, Some("back")).await.unwrap();
    eventually("it was shown", async || instance.messages("us", "back").await.pop()).await;
}
