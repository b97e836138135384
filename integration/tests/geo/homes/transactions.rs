//! The typed client's transactions in a namespace that has a home.

use geminga_client::admin::{HomeSettings, Policies};
use geminga_client::{Client, Transaction};
use geminga_integration::{eventually, within};

use super::{await_home, everywhere, start};
use crate::geo::instance::{TOPIC, numbered};

const REGIONS: [&str; 3] = ["us", "eu", "ap"];

async fn write(client: &Client, transaction: &Transaction, topic: &str) -> Result<(), String> {
    let producer = client.producer::<String>(topic).open().await.unwrap();
    let sent = within(producer.message("value").transaction(transaction).send().await.unwrap()).await;
    sent.map(drop).map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn one_that_is_open_at_a_failover_ends_in_the_new_home_wherever_it_began() {
    for (began_in, commits) in [("us", true), ("ap", true), ("us", false)] {
        let mut instance = start(&REGIONS, HomeSettings::default()).await;
        let inputs = numbered("in", 2);
        instance.send("us", &inputs).await;
        let client = everywhere(&instance, &[began_in, "eu"]);
        let mut consumer = client
            .consumer::<String>(TOPIC, "s")
            .start(geminga_client::Position::Earliest)
            .open()
            .await
            .unwrap();
        let transaction = client.transaction().begin().await.unwrap();
        transaction.ack(&within(consumer.receive()).await.unwrap());
        for topic in ["a", "b"] {
            write(&client, &transaction, topic).await.unwrap();
        }

        instance.crash("us-0").await;
        await_home(&instance, "eu", "eu", &["eu", "ap"]).await;
        assert!(instance.messages("eu", "a").await.is_empty());
        if commits {
            within(transaction.commit()).await.unwrap()
        } else {
            within(transaction.abort()).await.unwrap()
        }
        drop(consumer);
        for (region, topic) in [("eu", "a"), ("ap", "b")] {
            let has_ended =
                async || (instance.messages(region, topic).await.len() == usize::from(commits)).then_some(());
            eventually("its outcome was shown", has_ended).await;
        }
        assert_eq!(instance.unacked("eu").await, inputs[usize::from(commits)..]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_cannot_reach_into_another_namespace_too() {
    let instance = start(&REGIONS, HomeSettings::default()).await;
    instance.admin("us").create_namespace("public/other", Policies::default()).await.unwrap();
    let client = instance.client("us");
    for [first, second] in [[TOPIC, "public/other/t"], ["public/other/t", TOPIC]] {
        let transaction = client.transaction().begin().await.unwrap();
        write(&client, &transaction, first).await.unwrap();
        let refusal = write(&client, &transaction, second).await.unwrap_err();
        assert!(refusal.contains("can reach into no other namespace"), "{refusal}");
    }
}
