//! A Pulsar consumer of one partition, which behaves as [`super::consumer`] does. It asks for a receipt of each ack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use geminga_client::{Offset, SubscriptionType};
use geminga_gateway_pulsar::commands::{Ack, Close, Command, Flow, Message, Redeliver, Subscribe};
use tokio::time::{Instant, sleep};

use super::{Consuming, PAUSE, Shared, Worker, payload};
use crate::check::wire::Result;
use crate::check::wire::pulsar::{self, Connection, unexpected};
use crate::check::{Event, Label, Sighting};

const EARLIEST: i32 = 1;

/// What a consumer attaches to.
pub struct Place {
    pub subscription: String,
    pub kind: SubscriptionType,
    pub partition: u32,
}

/// One attachment, on a connection of its own.
struct Session<'a> {
    shared: &'a Shared,
    place: &'a Place,
    how: &'a Consuming,
    client: u32,
    connection: Connection,
    /// It rises when the consumer asks for everything again. What was sent under a lower one is dropped.
    epoch: u64,
    /// The permits that are used and not given back.
    used: u32,
    /// What a cumulative ack would cover.
    unacked: BTreeMap<Offset, Label>,
    requests: u64,
    /// The acks that have had no receipt.
    unanswered: BTreeSet<u64>,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, place: Place, how: Consuming) {
    while let Some(lived) = worker.unless_stopped(live(&shared, &worker, &place, &how)).await {
        lived.unwrap_or_else(|why| worker.fail(why));
        sleep(PAUSE + shared.around(how.absence)).await;
    }
}

async fn live(shared: &Shared, worker: &Worker, place: &Place, how: &Consuming) -> Result<()> {
    let (client, site, subscription) =
        (shared.new_id(), worker.site.name.clone(), place.subscription.clone());
    shared.record(Event::ConsumerOpening { client, site, subscription, last: false });
    let request = Subscribe {
        topic: format!("persistent://public/default/{}-partition-{}", shared.topic, place.partition),
        subscription: place.subscription.clone(),
        kind: match place.kind {
            SubscriptionType::Shared => 1,
            SubscriptionType::Failover => 2,
            SubscriptionType::KeyShared => 3,
            _ => 0,
        },
        name: Some(format!("consumer-{client}")),
        initial_position: Some(EARLIEST),
        replicate_state: Some(true),
        epoch: Some(0),
        ..Subscribe::default()
    };
    let mut connection = Connection::subscribe(worker.site.gateways(), request).await?;
    connection.send(Command::Flow(Flow { consumer_id: 0, permits: how.prefetch })).await?;
    let (epoch, used, unacked, requests, unanswered) = Default::default();
    let mut session =
        Session { shared, place, how, client, connection, epoch, used, unacked, requests, unanswered };
    let end = Instant::now() + shared.around(how.life);
    while let Some(frame) = session.connection.next(end).await? {
        match frame.command {
            Command::Message(message) => session.receive(message, frame.body).await?,
            other => session.hear(other)?,
        }
    }
    session.close().await
}

impl Session<'_> {
    async fn receive(&mut self, message: Message, body: Bytes) -> Result<()> {
        self.used += 1;
        if 2 * self.used >= self.how.prefetch {
            let permits = std::mem::take(&mut self.used);
            self.connection.send(Command::Flow(Flow { consumer_id: 0, permits })).await?;
        }
        if message.epoch() < self.epoch {
            return Ok(());
        }
        let (shared, client, id) = (self.shared, self.client, message.message_id);
        let (label, offset) =
            (pulsar::value(body).and_then(|value| payload::decode(&value)), id.entry as u64);
        let seen = Sighting { label, id: None, partition: id.partition() as u32, offset };
        shared.record(Event::Delivered { client, seen, at: shared.start.elapsed() });
        self.unacked.extend(label.map(|label| (offset, label)));

        if shared.one_in(self.how.nack_one_in) {
            let request = match self.place.kind {
                SubscriptionType::Shared | SubscriptionType::KeyShared => {
                    Redeliver { message_ids: vec![id], ..Redeliver::default() }
                }
                _ => {
                    self.epoch += 1;
                    Redeliver { epoch: Some(self.epoch), ..Redeliver::default() }
                }
            };
            self.connection.send(Command::Redeliver(request)).await?;
        } else if !shared.one_in(self.how.ignore_one_in) {
            let cumulative = self.how.cumulative;
            let from = if cumulative { 0 } else { offset };
            for (_, label) in self.unacked.extract_if(from..=offset, |_, _| true) {
                shared.record(Event::Acking { client, label });
            }
            self.requests += 1;
            self.unanswered.insert(self.requests);
            let ack =
                Ack { cumulative, message_ids: vec![id], request_id: Some(self.requests), ..Ack::default() };
            self.connection.send(Command::Ack(ack)).await?;
        }
        Ok(())
    }

    fn hear(&mut self, command: Command) -> Result<()> {
        match command {
            Command::AckResponse(receipt) if receipt.error.is_none() => {
                if self.unanswered.remove(&receipt.request_id()) && self.unanswered.is_empty() {
                    self.shared.record(Event::AcksConfirmed { client: self.client });
                }
                Ok(())
            }
            Command::ActiveChange(_) => Ok(()),
            other => Err(unexpected(&other)),
        }
    }

    /// The receipts that are owed come before the answer.
    async fn close(mut self) -> Result<()> {
        self.connection.send(Command::CloseConsumer(Close { id: 0, request_id: self.requests + 1 })).await?;
        let deadline = Instant::now() + 20 * PAUSE;
        while let Some(frame) = self.connection.next(deadline).await? {
            match frame.command {
                Command::Success(_) => break,
                Command::Message(_) => {}
                other => self.hear(other)?,
            }
        }
        Ok(())
    }
}
