//! A teller that uses Pulsar's protocol. After any failure it leaves its transaction to time out, as one that crashed would.

use std::sync::Arc;

use geminga_entry::pulsar::Parts;
use geminga_entry::pulsar::metadata::MessageMetadata;
use geminga_gateway_pulsar::commands::{AddPartitions, Command, EndTxn, NewTxn, Publish, TxnResponse};
use tokio::time::sleep;

use super::transfer::{self, CREDIT, DEBIT, Telling, Transfer};
use crate::check::BankEvent;
use crate::check::wire::pulsar::{Connection, unexpected};
use crate::check::wire::{Failure, Result};
use crate::check::workload::{PAUSE, Shared, Worker};

const COMMIT: i32 = 0;
const ABORT: i32 = 1;
/// The answer to a commit of a transaction that is aborted.
const INVALID_TXN_STATUS: i32 = 21;

/// One set of connections.
struct Teller<'a> {
    shared: &'a Shared,
    worker: &'a Worker,
    how: &'a Telling,
    coordinator: Connection,
    /// One for each partition.
    producers: Vec<Connection>,
    sequence_id: u64,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, number: u32, partitions: u32, how: Telling) {
    while let Some(lived) = worker.unless_stopped(live(&shared, &worker, &how, number, partitions)).await {
        if let Err(why) = lived {
            tracing::debug!(target: "history", "teller {number} starts over: {why}");
            worker.fail(why);
            sleep(PAUSE).await;
        }
    }
}

async fn live(shared: &Shared, worker: &Worker, how: &Telling, number: u32, partitions: u32) -> Result<()> {
    let gateways = worker.site.gateways();
    let mut producers = Vec::new();
    for partition in 0..partitions {
        producers.push(Connection::produce(gateways, topic(shared, partition)).await?);
    }
    let coordinator = Connection::to_any(gateways).await?;
    let mut teller = Teller { shared, worker, how, coordinator, producers, sequence_id: 0 };
    loop {
        let request = NewTxn { timeout_ms: Some(how.timeout.as_millis() as u64), ..NewTxn::default() };
        let id = accepted(teller.ask(Command::NewTxn(request)).await?)?.txn_least;
        let transfer = Transfer::begin(shared, number, partitions);
        teller.write(id, transfer, DEBIT).await?;
        how.perhaps_stall(shared).await;
        teller.write(id, transfer, CREDIT).await?;
        teller.end(id, transfer).await?;
        sleep(shared.around(how.pause)).await;
    }
}

impl Teller<'_> {
    async fn write(&mut self, txn_least: Option<u64>, transfer: Transfer, leg: usize) -> Result<()> {
        let (shared, partition, label) = (self.shared, transfer.partitions[leg], transfer.label(leg));
        let topics = vec![topic(shared, partition)];
        let request = AddPartitions { txn_least, topics, ..AddPartitions::default() };
        accepted(self.ask(Command::AddPartitions(request)).await?)?;

        self.sequence_id += 1;
        let sequence_id = self.sequence_id;
        let metadata = MessageMetadata { sequence_id, ..MessageMetadata::default() };
        let body = Parts::new(&metadata, transfer::value(shared, label).into()).joined();
        let request = Publish { txn_least, sequence_id, ..Publish::default() };
        let id = self.producers[partition as usize].publish(request, &body).await?;
        shared.record(BankEvent::Placed { label, offset: id.entry as u64 });
        Ok(())
    }

    async fn end(&mut self, txn_least: Option<u64>, transfer: Transfer) -> Result<()> {
        let shared = self.shared;
        let end = |action| Command::EndTxn(EndTxn { txn_least, action: Some(action), ..EndTxn::default() });
        if shared.one_in(self.how.abort_one_in) {
            accepted(self.ask(end(ABORT)).await?)?;
            shared.record(BankEvent::Aborted { transfer: transfer.number });
            return Ok(());
        }
        shared.record(BankEvent::Committing { transfer: transfer.number });
        let answer = self.ask(end(COMMIT)).await?;
        if answer.error == Some(INVALID_TXN_STATUS) {
            shared.record(BankEvent::Refused { transfer: transfer.number });
        }
        accepted(answer)?;
        transfer.note_committed(shared, self.worker);
        Ok(())
    }

    async fn ask(&mut self, command: Command) -> Result<TxnResponse> {
        match self.coordinator.call(command).await? {
            Command::NewTxnResponse(answer)
            | Command::AddPartitionsResponse(answer)
            | Command::EndTxnResponse(answer) => Ok(answer),
            other => Err(unexpected(&other)),
        }
    }
}

fn accepted(answer: TxnResponse) -> Result<TxnResponse> {
    match answer.error {
        None => Ok(answer),
        Some(_) => Err(Failure::Other(format!("the coordinator said {answer:?}"))),
    }
}

fn topic(shared: &Shared, partition: u32) -> String {
    format!("persistent://public/default/{}-partition-{partition}", shared.topic)
}
