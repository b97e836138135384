//! Those who read. A reader now and then starts over as a new client, and a consumer is one client throughout.

use std::sync::Arc;
use std::time::Duration;

use geminga_client::{Bytes, Offset, Position, SubscriptionType};
use geminga_gateway_pulsar::commands::{Ack, Command, Flow, Subscribe};
use tokio::time::{Instant, sleep, timeout_at};

use crate::check::wire::kafka::Leader;
use crate::check::wire::{self, pulsar};
use crate::check::workload::{PAUSE, Shared, Site, payload};
use crate::check::{Auditor, BankEvent, Sighting};

/// How long one opening lasts, on average.
const LIFE: Duration = Duration::from_secs(8);
const PULSAR_SHARED: i32 = 1;
const PULSAR_PERMITS: u32 = 50;

pub fn subscription(client: u32) -> String {
    format!("audit-{client}")
}

pub async fn follow_by_kafka(shared: Arc<Shared>, site: Site, partition: u32) {
    let mut leader = Leader::of(site.gateways(), &shared.topic, partition);
    loop {
        let client = announce(&shared, Auditor::KafkaReader);
        let end = Instant::now() + shared.around(LIFE);
        let mut next = 0;
        while Instant::now() < end {
            if fetch(&shared, client, &mut leader, partition, &mut next).await.is_err() {
                sleep(PAUSE).await;
            }
        }
    }
}

pub async fn read_all_by_kafka(shared: &Shared, site: &Site, partitions: u32) -> wire::Result<()> {
    let client = announce(shared, Auditor::KafkaReader);
    for partition in 0..partitions {
        let mut leader = Leader::of(site.gateways(), &shared.topic, partition);
        let mut next = 0;
        while !fetch(shared, client, &mut leader, partition, &mut next).await? {}
    }
    shared.record(BankEvent::CaughtUp { client });
    Ok(())
}

/// Returns whether the reader has got to the stable offset.
async fn fetch(
    shared: &Shared,
    client: u32,
    leader: &mut Leader,
    partition: u32,
    next: &mut Offset,
) -> wire::Result<bool> {
    let fetched = leader.fetch_committed(*next).await?;
    for (offset, record) in &fetched.records {
        shared.record(BankEvent::Read { client, seen: payload::record_sighting(partition, *offset, record) });
    }
    *next = fetched.next;
    Ok(fetched.next >= fetched.stable)
}

pub async fn follow(shared: Arc<Shared>, site: Site) {
    loop {
        if let Ok(mut reader) = site.client.reader::<Bytes>(&shared.topic).follow(true).open().await {
            let client = announce(&shared, Auditor::NativeReader);
            let end = Instant::now() + shared.around(LIFE);
            while let Ok(Ok(Some(message))) = timeout_at(end, reader.receive()).await {
                shared.record(BankEvent::Read { client, seen: payload::sighting(&message) });
            }
        }
        sleep(PAUSE).await;
    }
}

/// Returns the client that it read as.
pub async fn read_all(shared: &Shared, site: &Site) -> geminga_client::Result<u32> {
    let mut reader = site.client.reader::<Bytes>(&shared.topic).open().await?;
    let client = announce(shared, Auditor::NativeReader);
    while let Some(message) = reader.receive().await? {
        shared.record(BankEvent::Read { client, seen: payload::sighting(&message) });
    }
    shared.record(BankEvent::CaughtUp { client });
    Ok(client)
}

pub async fn consume(shared: Arc<Shared>, site: Site, client: u32) {
    loop {
        let builder = site.client.consumer::<Bytes>(&shared.topic, &subscription(client));
        if let Ok(mut consumer) =
            builder.kind(SubscriptionType::Shared).start(Position::Earliest).open().await
        {
            let end = Instant::now() + shared.around(LIFE);
            while let Ok(Ok(delivery)) = timeout_at(end, consumer.receive()).await {
                shared.record(BankEvent::Read { client, seen: payload::sighting(&delivery) });
                delivery.ack();
            }
            drop(consumer.close().await);
        }
        sleep(PAUSE).await;
    }
}

pub async fn consume_by_pulsar(shared: Arc<Shared>, site: Site, client: u32, partition: u32) {
    loop {
        drop(attach_by_pulsar(&shared, &site, client, partition).await);
        sleep(PAUSE).await;
    }
}

async fn attach_by_pulsar(shared: &Shared, site: &Site, client: u32, partition: u32) -> wire::Result<()> {
    let request = Subscribe {
        topic: format!("persistent://public/default/{}-partition-{partition}", shared.topic),
        subscription: subscription(client),
        kind: PULSAR_SHARED,
        ..Subscribe::default()
    };
    let mut connection = pulsar::Connection::subscribe(site.gateways(), request).await?;
    connection.send(Command::Flow(Flow { consumer_id: 0, permits: PULSAR_PERMITS })).await?;
    let end = Instant::now() + shared.around(LIFE);
    while let Some(frame) = connection.next(end).await? {
        let id = match frame.command {
            Command::Message(message) => message.message_id,
            other => return Err(pulsar::unexpected(&other)),
        };
        let label = pulsar::value(frame.body).and_then(|value| payload::decode(&value));
        let seen = Sighting { label, id: None, partition, offset: id.entry as u64 };
        shared.record(BankEvent::Read { client, seen });
        connection.send(Command::Ack(Ack { message_ids: vec![id], ..Ack::default() })).await?;
        connection.send(Command::Flow(Flow { consumer_id: 0, permits: 1 })).await?;
    }
    Ok(())
}

fn announce(shared: &Shared, auditor: Auditor) -> u32 {
    let client = shared.new_id();
    shared.record(BankEvent::Opening { client, auditor });
    client
}
