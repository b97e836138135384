//! A teller that uses the typed client. One producer serves its transactions in turn, however they end.

use std::sync::Arc;

use geminga_client::{Bytes, ErrorCode, Producer, Result, Sent, Transaction};
use tokio::time::{sleep, timeout};

use super::transfer::{self, CREDIT, DEBIT, Telling, Transfer};
use crate::check::BankEvent;
use crate::check::workload::{PAUSE, Shared, Worker};

/// So many that the consumers of a Key_Shared subscription each get some.
const KEYS: u32 = 8;
/// How often it stops waiting for a commit, which drops the transaction at any step of that.
const IMPATIENT_ONE_IN: u64 = 8;

struct Teller<'a> {
    shared: &'a Shared,
    worker: &'a Worker,
    how: &'a Telling,
    number: u32,
    partitions: u32,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, number: u32, partitions: u32, how: Telling) {
    let teller = Teller { shared: &shared, worker: &worker, how: &how, number, partitions };
    while let Some(lived) = worker.unless_stopped(teller.live()).await {
        if let Err(why) = lived {
            tracing::debug!(target: "history", "teller {number} starts over: {why}");
            worker.fail(why);
            sleep(PAUSE).await;
        }
    }
}

impl Teller<'_> {
    /// Runs one producer until something fails for another reason than a transaction's time-out.
    async fn live(&self) -> Result<()> {
        let producer = self.worker.site.client.producer::<Bytes>(&self.shared.topic).open().await?;
        loop {
            match self.transfer(&producer).await {
                Err(why) if why.code() == ErrorCode::NOT_OPEN => self.worker.fail(why),
                ended => ended?,
            }
            sleep(self.shared.around(self.how.pause)).await;
        }
    }

    async fn transfer(&self, producer: &Producer<Bytes>) -> Result<()> {
        let Self { shared, worker, how, .. } = *self;
        let transaction = worker.site.client.transaction().timeout(how.timeout).begin().await?;
        let transfer = Transfer::begin(shared, self.number, self.partitions);
        self.write(producer, &transaction, transfer, DEBIT).await?;
        how.perhaps_stall(shared).await;
        self.write(producer, &transaction, transfer, CREDIT).await?;
        if !shared.one_in(how.abort_one_in) {
            return self.commit(transaction, transfer).await;
        }
        if shared.one_in(2) {
            drop(transaction);
        } else {
            transaction.abort().await?;
            shared.record(BankEvent::Aborted { transfer: transfer.number });
        }
        Ok(())
    }

    /// Half of the time it does not wait, so the end of the transaction finds the message on its way.
    async fn write(
        &self,
        producer: &Producer<Bytes>,
        transaction: &Transaction,
        transfer: Transfer,
        leg: usize,
    ) -> Result<()> {
        let label = transfer.label(leg);
        let value = transfer::value(self.shared, label);
        let key = (transfer.number % KEYS).to_string();
        let message = producer.message(&value).key(&key).partition(transfer.partitions[leg]);
        let confirmation = message.transaction(transaction).send().await.map_err(|it| it.reason().clone())?;
        if self.shared.one_in(2)
            && let Sent::Stored { offset, .. } = confirmation.await.map_err(|it| it.reason().clone())?
        {
            self.shared.record(BankEvent::Placed { label, offset });
        }
        Ok(())
    }

    async fn commit(&self, transaction: Transaction, transfer: Transfer) -> Result<()> {
        let shared = self.shared;
        shared.record(BankEvent::Committing { transfer: transfer.number });
        let answer = if shared.one_in(IMPATIENT_ONE_IN) {
            let Ok(answer) = timeout(shared.around(PAUSE), transaction.commit()).await else { return Ok(()) };
            answer
        } else {
            transaction.commit().await
        };
        match &answer {
            Ok(()) => transfer.note_committed(shared, self.worker),
            Err(error) if error.code() == ErrorCode::OUTCOME_UNKNOWN => {}
            Err(_) => shared.record(BankEvent::Refused { transfer: transfer.number }),
        }
        answer
    }
}
