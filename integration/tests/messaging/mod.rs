//! The rules of `docs/messaging.md` through the client: each once as it is, and once across a broker's death.

/// Makes two tests of `async fn name(rig: &mut Rig)`, which differ in what [`Rig::fault`] does.
macro_rules! rule {
    ($(async fn $name:ident($rig:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn check($rig: &mut Rig) $body

            #[tokio::test]
            async fn undisturbed() {
                check(&mut Rig::start(false).await).await;
            }

            #[tokio::test]
            async fn across_a_kill() {
                check(&mut Rig::start(true).await).await;
            }
        }
    )*};
}

pub mod chunks;
mod producers;
mod redelivery;
mod subscriptions;
mod topics;

use std::ops::Range;
use std::time::Duration;

use geminga_client::admin::{Admin, Limit, PartitionInfo, Policies, SubscriptionReport};
use geminga_client::{
    Client, Consumer, ConsumerBuilder, Delivery, ErrorCode, Position, Producer, SendError, Sent,
    SubscriptionType,
};
use geminga_integration::{TestRegion, eventually, within};

/// A region whose tests use the topic `t` and the subscription `s`.
struct Rig {
    region: TestRegion,
    client: Client,
    admin: Admin,
    kills: bool,
}

impl Rig {
    async fn start(kills: bool) -> Self {
        let region = TestRegion::start_with(|config| config.storage.segment_bytes_max = 4 << 20).await;
        let builder = Client::builder(&region.url()).discovery_interval(Duration::from_millis(100));
        let client = builder.connect().await.unwrap();
        Self { admin: client.admin(), client, region, kills }
    }

    /// In the second test of a rule, ends the node where it stands and starts it again.
    async fn fault(&mut self) {
        if self.kills {
            self.region.restart_abruptly().await;
        }
    }

    async fn create(&self, partitions: u32, set: impl FnOnce(&mut Policies)) {
        self.admin.create_topic("t", Some(partitions), policies(set)).await.unwrap();
    }

    async fn producer(&self) -> Producer<String> {
        self.client.producer("t").open().await.unwrap()
    }

    /// Publishes the numbers as one batch.
    async fn batch(&self, numbers: Range<u64>) {
        let builder = self.client.producer::<String>("t").linger(Duration::from_secs(3600));
        let producer = builder.open().await.unwrap();
        for number in numbers {
            producer.send(&number.to_string()).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    /// Publishes the numbers one to a batch.
    async fn singly(&self, numbers: Range<u64>) {
        let producer = self.client.producer::<String>("t").batch_messages(1).open().await.unwrap();
        for number in numbers {
            producer.send(&number.to_string()).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    fn consumer(&self, kind: SubscriptionType) -> ConsumerBuilder<String> {
        self.client.consumer("t", "s").kind(kind).start(Position::Earliest)
    }

    /// Everything that a reader finds.
    async fn read(&self) -> Vec<String> {
        let mut reader = self.client.reader::<String>("t").open().await.unwrap();
        let mut values = Vec::new();
        while let Some(message) = within(reader.receive()).await.unwrap() {
            values.push(message.value().unwrap().unwrap());
        }
        values
    }

    async fn subscription(&self) -> SubscriptionReport {
        self.admin.describe_subscription("t", "s").await.unwrap()
    }

    async fn partition(&self) -> PartitionInfo {
        self.admin.describe_partition("t", 0).await.unwrap()
    }

    /// Waits until this many consumers are attached to every partition.
    async fn attached(&self, consumers: usize) {
        eventually("the consumers attached", async || {
            let partitions = self.admin.describe_topic("t").await.unwrap().partitions;
            partitions
                .iter()
                .all(|partition| partition.subscriptions[0].consumers.len() == consumers)
                .then_some(())
        })
        .await;
    }
}

fn policies(set: impl FnOnce(&mut Policies)) -> Policies {
    let mut policies = Policies::default();
    set(&mut policies);
    policies
}

fn number(delivery: &Delivery<String>) -> u64 {
    delivery.value().unwrap().unwrap().trim().parse().unwrap()
}

async fn next(consumer: &mut Consumer<String>) -> Delivery<String> {
    within(consumer.receive()).await.unwrap()
}

async fn take(consumer: &mut Consumer<String>, count: usize) -> Vec<Delivery<String>> {
    let mut taken = Vec::new();
    for _ in 0..count {
        taken.push(next(consumer).await);
    }
    taken
}

/// Receives and acks this many messages.
async fn finish(consumer: &mut Consumer<String>, count: usize) -> Vec<u64> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        delivery.ack();
        numbers.push(number(&delivery));
    }
    consumer.flush().await.unwrap();
    numbers
}

async fn send(producer: &Producer<String>, value: &str) -> Result<Sent, SendError> {
    within(async { producer.send(value).await?.await }).await
}

fn refusal(sent: Result<Sent, SendError>) -> ErrorCode {
    match sent {
        Err(SendError::Refused(error)) => error.code(),
        other => panic!("it should have been refused: {other:?}"),
    }
}

fn code<T>(result: geminga_client::Result<T>) -> Option<ErrorCode> {
    result.err().map(|error| error.code())
}
