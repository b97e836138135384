//! Exactly-once processors. A clerk takes messages of the bank's topic from a subscription that all clerks share. In one
//! transaction, a **filing**, it acks them and sends a receipt for each to a second topic.

use std::sync::Arc;
use std::time::Duration;

use geminga_client::{Bytes, Delivery, ErrorCode, Producer, Result, SubscriptionType, Transaction};
use tokio::time::{Instant, sleep, timeout_at};

use super::Telling;
use crate::check::BankEvent;
use crate::check::wire::kafka::Leader;
use crate::check::workload::{PAUSE, Shared, Site, payload};

pub const SUBSCRIPTION: &str = "clerks";
pub const RECEIPT_PARTITIONS: u32 = 2;
/// A receipt's value has the label of its input, and this header the number of its filing.
const FILING_HEADER: &str = "filing";
const INPUTS_MAX: usize = 200;
/// How long one opening lasts, on average.
const LIFE: Duration = Duration::from_secs(8);

/// How the clerks behave.
#[derive(Clone, Debug)]
pub struct Clerking {
    /// The type of their subscription.
    pub kind: SubscriptionType,
    /// How their transactions go.
    pub telling: Telling,
    /// How often a clerk nacks an input and files it all the same, so that two filings contend for it. Off at 0.
    pub contend_one_in: u64,
    /// What they leave out of their transactions, to show that the checker notices.
    pub loose: Option<Loose>,
}

/// A half of a filing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loose {
    /// The acks of its inputs.
    Acks,
    /// Its receipts.
    Receipts,
}

pub fn receipts_topic(shared: &Shared) -> String {
    format!("{}-receipts", shared.topic)
}

/// To the checker, all clerks together are the auditor `client`.
pub async fn run(shared: Arc<Shared>, site: Site, client: u32, how: Clerking) {
    loop {
        if let Err(why) = live(&shared, &site, client, &how).await {
            tracing::debug!(target: "history", "a clerk starts over: {why}");
        }
        sleep(PAUSE).await;
    }
}

async fn live(shared: &Shared, site: &Site, client: u32, how: &Clerking) -> Result<()> {
    let producer = site.client.producer::<Bytes>(&receipts_topic(shared)).open().await?;
    let mut consumer =
        site.client.consumer::<Bytes>(&shared.topic, SUBSCRIPTION).kind(how.kind).open().await?;
    let end = Instant::now() + shared.around(LIFE);
    while Instant::now() < end
        && let Ok(first) = timeout_at(end, consumer.receive()).await
    {
        let waiting = std::iter::from_fn(|| consumer.try_receive());
        let inputs: Vec<_> = [first?].into_iter().chain(waiting).take(INPUTS_MAX).collect();
        for input in &inputs {
            shared.record(BankEvent::Read { client, seen: payload::sighting(input) });
        }
        let transaction = site.client.transaction().timeout(how.telling.timeout).begin().await?;
        // The consumer goes on, since its inputs must come again exactly if the filing has not committed.
        if let Err(why) = file(shared, how, &producer, transaction, &inputs).await {
            tracing::debug!(target: "history", "a filing failed: {why}");
        }
        sleep(shared.around(how.telling.pause)).await;
    }
    consumer.close().await
}

async fn file(
    shared: &Shared,
    how: &Clerking,
    producer: &Producer<Bytes>,
    transaction: Transaction,
    inputs: &[Delivery],
) -> Result<()> {
    let filing = shared.new_id();
    if shared.one_in(how.contend_one_in) {
        inputs[0].nack_after(Duration::ZERO);
    }
    for input in inputs {
        match how.loose {
            Some(Loose::Acks) => input.ack(),
            _ => transaction.ack(input),
        }
    }
    for label in inputs.iter().filter_map(|input| payload::sighting(input).label) {
        let value = payload::encode(label, 0);
        let mut receipt = producer.message(&value).header(FILING_HEADER, filing.to_le_bytes());
        if how.loose != Some(Loose::Receipts) {
            receipt = receipt.transaction(&transaction);
        }
        receipt.send().await.map_err(|error| error.reason().clone())?;
    }
    how.telling.perhaps_stall(shared).await;
    if shared.one_in(how.telling.abort_one_in) {
        return if shared.one_in(2) { transaction.abort().await } else { Ok(()) };
    }
    shared.record(BankEvent::Filing { filing });
    let answer = transaction.commit().await;
    match answer.as_ref().map_err(|error| error.code()) {
        Ok(()) => shared.record(BankEvent::Filed { filing }),
        Err(ErrorCode::OUTCOME_UNKNOWN) => {}
        Err(code) => shared.record(BankEvent::NotFiled { filing, conflict: code == ErrorCode::CONFLICT }),
    }
    answer
}

pub async fn backlog(shared: &Shared, site: &Site) -> Result<u64> {
    Ok(site.client.admin().describe_subscription(&shared.topic, SUBSCRIPTION).await?.backlog)
}

/// Reads every receipt, once no filing is open.
pub async fn read_receipts(shared: &Shared, site: &Site) -> Option<()> {
    let topic = receipts_topic(shared);
    for partition in 0..RECEIPT_PARTITIONS {
        let mut leader = Leader::of(site.gateways(), &topic, partition);
        let is_stable = async || match leader.fetch_committed(0).await.map_err(|why| why.to_string())? {
            fetched if fetched.stable == fetched.end => Ok(()),
            fetched => Err(format!("partition {partition} of {topic} is stable up to {}", fetched.stable)),
        };
        shared.insist("every filing ends", is_stable).await?;
    }
    let read = async || -> Result<Vec<BankEvent>> {
        let mut reader = site.client.reader::<Bytes>(&topic).open().await?;
        let mut receipts = Vec::new();
        while let Some(message) = reader.receive().await? {
            let filing = message.header(FILING_HEADER).and_then(|bytes| bytes.try_into().ok());
            let input = payload::sighting(&message).label;
            receipts.push(BankEvent::Receipt { filing: filing.map(u32::from_le_bytes), input });
        }
        Ok(receipts)
    };
    for receipt in shared.insist("a reader gets to the end of the receipts", read).await? {
        shared.record(receipt);
    }
    Some(())
}
