//! What the typed client itself promises, against a real region.

mod admin;
mod connecting;
mod consuming;
mod examples;
mod producing;
mod reading;
mod transactions;
mod wire;

use geminga_client::admin::Policies;
use geminga_client::{Client, Consumer, ConsumerBuilder, Delivery, Message, Position, Reader};
use geminga_integration::within;

async fn create(client: &Client, topic: &str, partitions: u32) {
    client.admin().create_topic(topic, Some(partitions), Policies::default()).await.unwrap();
}

/// Publishes each number as text, keyless, in as few batches as possible.
async fn publish(client: &Client, topic: &str, numbers: std::ops::Range<u32>) {
    let producer = client.producer::<String>(topic).linger(std::time::Duration::MAX).open().await.unwrap();
    for number in numbers {
        producer.send(&number.to_string()).await.unwrap();
    }
    within(producer.close()).await.unwrap();
}

fn number(message: &Message<String>) -> u32 {
    message.value().unwrap().unwrap().parse().unwrap()
}

async fn read_to_end<T>(reader: &mut Reader<T>) -> Vec<Message<T>> {
    let mut messages = Vec::new();
    while let Some(message) = within(reader.receive()).await.unwrap() {
        messages.push(message);
    }
    messages
}

/// The numbers that a topic holds.
async fn stored(client: &Client, topic: &str) -> Vec<u32> {
    read_to_end(&mut client.reader(topic).open().await.unwrap()).await.iter().map(number).collect()
}

fn from_earliest(client: &Client, topic: &str) -> ConsumerBuilder<String> {
    client.consumer(topic, "s").start(Position::Earliest)
}

async fn take<T>(consumer: &mut Consumer<T>, count: usize) -> Vec<Delivery<T>> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.push(within(consumer.receive()).await.unwrap());
    }
    messages
}

fn numbers(messages: &[Delivery<String>]) -> Vec<u32> {
    messages.iter().map(|message| number(message)).collect()
}

async fn backlog(client: &Client, topic: &str) -> u64 {
    client.admin().describe_subscription(topic, "s").await.unwrap().backlog
}
