//! Those who write by Kafka's protocol: tellers, whose transactions end in every way that one can, and depositors, who use
//! none.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::transfer::{self, CREDIT, DEBIT, Telling, Transfer};
use crate::check::wire::Result;
use crate::check::wire::kafka::{DelayedEnd, GroupPosition, Leader, TransactionalProducer, new_producer_id};
use crate::check::wire::records::{self, Record};
use crate::check::workload::{PAUSE, Shared, Site, Worker};
use crate::check::{BankEvent, Label, Scheme};

/// What only a Kafka teller does. A field that ends in `_one_in` is off at 0.
#[derive(Clone, Debug)]
pub struct KafkaTelling {
    /// Which requests it makes.
    pub scheme: Scheme,
    /// How often a successor takes its transactional id between the debit and the credit. It then carries on as a zombie.
    pub replace_one_in: u64,
    /// How often a copy of its EndTxn arrives in the middle of its next transfer.
    pub delay_end_one_in: u64,
}

/// A producer that has been replaced, and the transfer whose credit it has yet to write.
struct Zombie {
    producer: TransactionalProducer,
    transfer: Transfer,
}

/// One transactional id, over all the producers that have it.
struct Teller<'a> {
    shared: &'a Shared,
    worker: &'a Worker,
    how: &'a Telling,
    kafka: &'a KafkaTelling,
    number: u32,
    partitions: u32,
    /// Each transfer moves it to the transfer's own number.
    group: GroupPosition,
    zombie: Option<Zombie>,
    delayed_end: Option<DelayedEnd>,
}

pub async fn run(
    shared: Arc<Shared>,
    worker: Arc<Worker>,
    number: u32,
    partitions: u32,
    how: Telling,
    kafka: KafkaTelling,
) {
    let mut teller = Teller {
        shared: &shared,
        worker: &worker,
        how: &how,
        kafka: &kafka,
        number,
        partitions,
        group: group(&shared, &worker.site, number, partitions),
        zombie: None,
        delayed_end: None,
    };
    while let Some(lived) = worker.unless_stopped(teller.live()).await {
        if let Err(why) = lived {
            tracing::debug!(target: "history", "teller {number} starts over: {why}");
            worker.fail(why);
            sleep(PAUSE).await;
        }
    }
}

pub fn group(shared: &Shared, site: &Site, teller: u32, partitions: u32) -> GroupPosition {
    GroupPosition::of(site.gateways(), &format!("group-{teller}"), &shared.topic, teller % partitions)
}

impl Teller<'_> {
    /// Runs one producer until it fails or is replaced.
    async fn live(&mut self) -> Result<()> {
        let Self { shared, worker, how, kafka, .. } = *self;
        let name = format!("teller-{}", self.number);
        let gateways = worker.site.gateways();
        let mut producer =
            TransactionalProducer::init(gateways, &shared.topic, &name, kafka.scheme, how.timeout).await?;
        self.delayed_end = None;
        self.note_position().await?;
        loop {
            let transfer = Transfer::begin(shared, self.number, self.partitions);
            producer.add_partition(transfer.partitions[DEBIT]).await?;
            write(shared, &mut producer, transfer, DEBIT).await?;
            producer.add_partition(transfer.partitions[CREDIT]).await?;
            self.let_stragglers_in(&mut producer).await;
            if shared.one_in(kafka.replace_one_in) {
                self.zombie = Some(Zombie { producer, transfer });
                return Ok(());
            }
            how.perhaps_stall(shared).await;
            write(shared, &mut producer, transfer, CREDIT).await?;
            producer.stage(&mut self.group, transfer.number.into()).await?;
            self.end(&mut producer, transfer).await?;
            if shared.one_in(kafka.delay_end_one_in) {
                self.delayed_end = producer.delay_last_end();
            }
            if shared.one_in(4) {
                self.note_position().await?;
            }
            sleep(shared.around(how.pause)).await;
        }
    }

    /// Neither a zombie nor a delayed EndTxn may touch the transaction that is now half written.
    async fn let_stragglers_in(&mut self, current: &mut TransactionalProducer) {
        if let Some(delayed) = self.delayed_end.take() {
            current.deliver(delayed).await;
        }
        if let Some(Zombie { mut producer, transfer }) = self.zombie.take() {
            drop(write(self.shared, &mut producer, transfer, CREDIT).await);
            // It has no right to commit, so the history has no `Committing`.
            if producer.commit().await.is_ok() {
                self.shared.record(BankEvent::Committed { transfer: transfer.number });
            }
        }
    }

    async fn end(&mut self, producer: &mut TransactionalProducer, transfer: Transfer) -> Result<()> {
        if self.shared.one_in(self.how.abort_one_in) {
            producer.abort().await?;
            self.shared.record(BankEvent::Aborted { transfer: transfer.number });
            return Ok(());
        }
        self.shared.record(BankEvent::Committing { transfer: transfer.number });
        producer.commit().await?;
        transfer.note_committed(self.shared, self.worker);
        Ok(())
    }

    async fn note_position(&mut self) -> Result<()> {
        let offset = self.group.fetch().await?;
        self.shared.record(BankEvent::Position { teller: self.number, offset });
        Ok(())
    }
}

async fn write(
    shared: &Shared,
    producer: &mut TransactionalProducer,
    transfer: Transfer,
    leg: usize,
) -> Result<()> {
    let label = transfer.label(leg);
    if let Some(offset) = producer.write(transfer.partitions[leg], record(shared, label)).await? {
        shared.record(BankEvent::Placed { label, offset });
    }
    Ok(())
}

/// To the checker, a deposit is a transfer of one message that is committed as it is sent.
pub async fn deposit(shared: Arc<Shared>, worker: Arc<Worker>, partition: u32, pause: Duration) {
    let gateways = worker.site.gateways();
    let work = async {
        let id = loop {
            if let Some(id) = worker.open(new_producer_id(gateways)).await {
                break id;
            }
            sleep(PAUSE).await;
        };
        let mut leader = Leader::of(gateways, &shared.topic, partition);
        for sequence in 0..i32::MAX {
            let transfer = shared.new_id();
            shared.record(BankEvent::Begun { transfer, teller: None, partitions: vec![partition] });
            shared.record(BankEvent::Committing { transfer });
            let record = record(&shared, Label { producer: transfer, number: 0 });
            let batches = [records::encode(id, sequence, gateways.clock.now(), &[record]).into()];
            while let Err(why) = leader.produce(&batches).await.and_then(|mut outcomes| outcomes.remove(0)) {
                worker.fail(why);
                sleep(PAUSE).await;
            }
            shared.record(BankEvent::Committed { transfer });
            worker.confirmed.fetch_add(1, Ordering::Relaxed);
            sleep(shared.around(pause)).await;
        }
    };
    worker.unless_stopped(work).await;
}

fn record(shared: &Shared, label: Label) -> Record {
    Record { value: Some(transfer::value(shared, label)), ..Record::default() }
}
