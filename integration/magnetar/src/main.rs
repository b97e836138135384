//! Transactions by the Pulsar client `magnetar`. `integration/tests/pulsar/magnetar.rs` makes the topics, kills a broker when
//! this program asks, and judges what the topics hold in the end.
//!
//! The argument is the URL of a broker that stays up, since magnetar sends a transaction's commands on its first connection.

mod acks;
mod processor;

use std::time::Duration;

use anyhow::{Context, Result};
use magnetar::proto::pb::command_subscribe::{InitialPosition, SubType};
use magnetar::runtime_tokio::Consumer;
use magnetar::{OutgoingMessage, PulsarClient, Transaction};
use tokio::sync::mpsc;

const PARTITIONS: u32 = 4;
/// The time-out of a transaction that must not time out.
const LONG: Duration = Duration::from_secs(600);
/// How long a client waits after a failure.
const BACKOFF: Duration = Duration::from_millis(200);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("the argument is a broker's URL")?;
    let client = connect(&url).await?;
    acks::conflict(&client).await?;
    acks::cumulative(&client).await?;

    let committed = send_to_each_partition(&client, "committed").await?;
    let aborted = send_to_each_partition(&client, "aborted").await?;
    let (busy, mut are_busy) = mpsc::channel(1);
    for partition in 0..PARTITIONS {
        tokio::spawn(processor::run(url.clone(), partition, busy.clone()));
    }
    for _ in 0..PARTITIONS {
        are_busy.recv().await;
    }
    println!("please kill a broker");
    next_line().await?;
    until_answered(async || Ok(client.commit_transaction(committed).await?)).await;
    until_answered(async || Ok(client.abort_transaction(aborted).await?)).await;

    // The processors go on until the input is closed.
    next_line().await
}

async fn send_to_each_partition(client: &PulsarClient, text: &str) -> Result<Transaction> {
    let transaction = client.new_transaction(LONG).await?;
    for partition in 0..PARTITIONS {
        send(client, transaction, &topic(&format!("spanning-partition-{partition}")), text).await?;
    }
    Ok(transaction)
}

/// A coordinator may be on its way to another broker, and magnetar leaves it to its caller to ask again.
async fn until_answered<T>(call: impl AsyncFn() -> Result<T>) {
    while let Err(why) = call().await {
        eprintln!("an end is repeated: {why}");
        tokio::time::sleep(BACKOFF).await;
    }
}

async fn next_line() -> Result<()> {
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(())
}

fn topic(name: &str) -> String {
    format!("persistent://public/default/{name}")
}

async fn connect(url: &str) -> Result<PulsarClient> {
    Ok(PulsarClient::builder().service_url(url).build().await?)
}

async fn subscribe(client: &PulsarClient, topic: &str, name: &str, kind: SubType) -> Result<Consumer> {
    let builder = client.consumer(topic).subscription(name).subscription_type(kind);
    Ok(builder.initial_position(InitialPosition::Earliest).subscribe().await?)
}

/// Sends one message, with a producer of its own.
async fn send(client: &PulsarClient, transaction: Transaction, topic: &str, text: &str) -> Result<()> {
    let producer = client.producer(topic).create().await?;
    client.register_partition_to_transaction(transaction, topic).await?;
    producer.send(OutgoingMessage::with_payload(text.to_owned()).txn(transaction.id()).into()).await?;
    Ok(producer.close().await?)
}
