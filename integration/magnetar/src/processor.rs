//! A consume-transform-produce loop, from one partition of `in` to the next of `out`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use magnetar::proto::IncomingMessage;
use magnetar::proto::pb::command_subscribe::SubType;
use magnetar::runtime_tokio::{Consumer, Producer};
use magnetar::{OutgoingMessage, PulsarClient, Transaction};
use tokio::sync::mpsc::Sender;

use crate::{BACKOFF, PARTITIONS, connect, subscribe, topic};

const SUBSCRIPTION: &str = "processors";
const INPUTS_MAX: usize = 10;
const ABORT_EVERY: u32 = 4;
/// For this long, a transaction that a failure leaves open keeps its inputs from the next.
const TIMEOUT: Duration = Duration::from_secs(10);

struct Processor {
    client: PulsarClient,
    consumer: Consumer,
    producer: Producer,
}

/// Tells `busy` once it has both committed and aborted.
pub async fn run(url: String, partition: u32, busy: Sender<()>) {
    let mut busy = Some(busy);
    loop {
        // magnetar does not follow a partition whose broker has died, so every failure takes a new client.
        match Processor::open(&url, partition).await {
            Ok(processor) => {
                let why = tokio::select! {
                    Err(why) = processor.work(&mut busy) => why,
                    () = processor.disconnection() => anyhow!("its consumer has no connection"),
                };
                eprintln!("processor {partition} starts over: {why}");
                processor.client.close().await;
            }
            Err(why) => eprintln!("processor {partition} did not open: {why}"),
        }
        tokio::time::sleep(BACKOFF).await;
    }
}

impl Processor {
    async fn open(url: &str, partition: u32) -> Result<Self> {
        let client = connect(url).await?;
        let output = topic(&format!("out-partition-{}", (partition + 1) % PARTITIONS));
        let producer = client.producer(output).create().await?;
        let input = topic(&format!("in-partition-{partition}"));
        let consumer = subscribe(&client, &input, SUBSCRIPTION, SubType::Shared).await?;
        Ok(Self { client, consumer, producer })
    }

    /// In magnetar, an ack on a connection that has already closed waits for ever.
    async fn disconnection(&self) {
        while self.consumer.is_connected() {
            tokio::time::sleep(BACKOFF).await;
        }
    }

    async fn work(&self, busy: &mut Option<Sender<()>>) -> Result<()> {
        for round in 1.. {
            let mut inputs = vec![self.consumer.receive().await?];
            inputs.extend(self.consumer.receive_batch(INPUTS_MAX - 1, Duration::ZERO).await?);
            let transaction = self.client.new_transaction(TIMEOUT).await?;
            let commits = round % ABORT_EVERY != 0;
            if let Err(why) = self.transform(transaction, &inputs, commits).await {
                drop(self.client.abort_transaction(transaction).await);
                return Err(why);
            }
            if commits {
                self.client.commit_transaction(transaction).await?;
            } else {
                self.client.abort_transaction(transaction).await?;
                if let Some(busy) = busy.take() {
                    busy.send(()).await?;
                }
            }
        }
        Ok(())
    }

    /// An output says whether it is meant to be committed, so that one which is not cannot pass for another.
    async fn transform(
        &self,
        transaction: Transaction,
        inputs: &[IncomingMessage],
        commits: bool,
    ) -> Result<()> {
        let Self { client, consumer, producer } = self;
        client.register_subscription_to_transaction(transaction, consumer.topic(), SUBSCRIPTION).await?;
        client.register_partition_to_transaction(transaction, producer.topic()).await?;
        let verb = if commits { "processed" } else { "aborted" };
        // Each request goes out as it is made.
        let mut answers = Vec::new();
        for input in inputs {
            let output = format!("{verb} {}", str::from_utf8(&input.payload)?);
            let sent = producer.send(OutgoingMessage::with_payload(output).txn(transaction.id()).into());
            answers.push((sent, consumer.ack_with_txn(input.message_id, transaction.id())));
        }
        for (sent, acked) in answers {
            sent.await?;
            acked.await?;
        }
        Ok(())
    }
}
