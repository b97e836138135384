//! Sends and acks that take effect together or not at all.
//!
//! Sends go out as they are made, and their producers keep them in order with all others. Acks wait here until the commit,
//! so a client that dies with a transaction open has kept no message from its subscription.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::future::join;
use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::rpc::context;
use geminga_protocol::transaction::{Outcome, TransactionId};
use parking_lot::Mutex;

use crate::cluster::{Cluster, Link, RegionSession, Repeat, answer, retry};
use crate::consumer::TransactionAcks;
use crate::producer::TransactionSends;
use crate::tasks::{FOREVER, detach};
use crate::{Delivery, Error, ErrorCode, Result};

/// The settings of a [`Transaction`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `begin`"]
pub struct TransactionBuilder {
    cluster: Arc<Cluster>,
    timeout: Duration,
}

impl TransactionBuilder {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, timeout: Duration::from_secs(60) }
    }

    /// After how long it is aborted if it is still open, which is also how long a client that dies can hold readers back.
    /// 1 minute by default, and at most 1 hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(FOREVER);
        self
    }

    /// Begins it in the region in use.
    pub async fn begin(self) -> Result<Transaction> {
        let (cluster, timeout_ms) = (&self.cluster, self.timeout.as_millis() as u64);
        let call = |link: Link<MessagingClient>| async move {
            answer(link.begin_transaction(context(), timeout_ms).await)
        };
        let attempt = |_| async move {
            let stay = cluster.stay();
            Ok((stay, cluster.ask_during(stay, call).await?.1))
        };
        // One whose answer is lost has no partition, and times out unnoticed.
        let (stay, id) = retry(cluster.patience(), Repeat::Safe, attempt).await?;
        let coordinator = Coordinator { cluster: self.cluster, stay, id };
        Ok(Transaction {
            coordinator,
            sends: TransactionSends::new(id),
            acks: Mutex::default(),
            is_over: false,
        })
    }
}

/// Sends to any topics and acks on any subscriptions, which take effect at [`commit`](Self::commit) or never.
/// Dropping it aborts it.
///
/// ```no_run
/// # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
/// let mut orders = client.consumer::<String>("orders", "billing").open().await?;
/// let invoices = client.producer::<String>("invoices").open().await?;
///
/// let order = orders.receive().await?;
/// let transaction = client.transaction().begin().await?;
/// transaction.ack(&order);
/// invoices.message("due: 20").transaction(&transaction).send().await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
///
/// While it is open, the readers of a partition that it has sent to stop at its first message there.
#[must_use = "a transaction is aborted when it is dropped"]
pub struct Transaction {
    coordinator: Coordinator,
    pub(crate) sends: TransactionSends,
    acks: Mutex<TransactionAcks>,
    /// Whether the coordinator is known to have an outcome.
    is_over: bool,
}

impl Transaction {
    /// Its id, as `geminga transaction list` shows it.
    pub fn id(&self) -> TransactionId {
        self.coordinator.id
    }

    /// False once a broker has refused a send because the transaction has timed out, or an operator has aborted it.
    pub fn is_open(&self) -> bool {
        !self.sends.is_over()
    }

    /// Acks a message if the transaction commits, and nacks it if not. Its consumer has to stay open until then.
    ///
    /// A message may be delivered twice, and only one ack of it can commit. So the commit fails with `CONFLICT` if it is
    /// acked already, in another transaction, or twice in this one.
    pub fn ack<T>(&self, message: &Delivery<T>) {
        self.acks.lock().add(message);
    }

    /// Waits for the sends, stores the acks, and commits. If a producer is at [`Acks::Regions`](crate::Acks::Regions), it
    /// then waits until so many regions have that producer's messages.
    ///
    /// After `OUTCOME_UNKNOWN` it may have committed. After any other error it has not, and never will. Either way a
    /// consumer can go on, since its messages come again exactly if it has not.
    pub async fn commit(mut self) -> Result<()> {
        let (sent, acked) = join(self.sends.flush(), self.acks.get_mut().stage(self.coordinator.id)).await;
        let copies = acked.and(sent).map_err(not_committed)?;
        self.coordinator.end(Outcome::Commit).await?;
        self.is_over = true;
        // The offsets that it waits for are that region's.
        let Coordinator { cluster, stay, .. } = &self.coordinator;
        cluster.during(*stay, copies.wait()).await.map_err(|error| {
            let message =
                format!("the transaction is committed here, but not known to be in enough regions: {error}");
            Error::new(ErrorCode::OUTCOME_UNKNOWN, message)
        })
    }

    /// Aborts it, and waits until that is durable. If this fails, its time-out aborts it.
    pub async fn abort(mut self) -> Result<()> {
        self.sends.give_up();
        self.coordinator.end(Outcome::Abort).await?;
        self.is_over = true;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.sends.give_up();
        self.acks.get_mut().nack_unstaged();
        if !self.is_over {
            let coordinator = self.coordinator.clone();
            detach(async move { drop(coordinator.end(Outcome::Abort).await) });
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&format_args!("{}", self.id())).finish()
    }
}

/// That a send or an ack may have been stored leaves no doubt about a transaction that is then aborted.
fn not_committed(why: Error) -> Error {
    let code = if why.code() == ErrorCode::OUTCOME_UNKNOWN { ErrorCode::UNAVAILABLE } else { why.code() };
    Error::new(code, format!("not committed: {why}"))
}

/// The way to a transaction's coordinator, through any broker of the region in which it began.
#[derive(Clone)]
struct Coordinator {
    cluster: Arc<Cluster>,
    stay: RegionSession,
    id: TransactionId,
}

impl Coordinator {
    async fn end(&self, outcome: Outcome) -> Result<()> {
        let (Self { cluster, stay, id }, calls) = (self, &AtomicU32::new(0));
        let call = |link: Link<MessagingClient>| async move {
            calls.fetch_add(1, Ordering::Relaxed);
            answer(link.end_transaction(context(), *id, outcome).await)
        };
        let tries = retry(cluster.patience(), Repeat::Safe, |_| cluster.ask_during(*stay, call));
        let Err(error) = cluster.during(*stay, tries).await else { return Ok(()) };
        match (outcome, error.code(), calls.load(Ordering::Relaxed)) {
            // One that is forgotten can never commit.
            (Outcome::Abort, ErrorCode::NOT_FOUND, _) => Ok(()),
            (Outcome::Abort, ..) => Err(error),
            (_, ErrorCode::NOT_FOUND, 1) => {
                Err(not_committed(Error::new(ErrorCode::NOT_OPEN, error.to_string())))
            }
            (_, ErrorCode::NOT_OPEN, _) | (.., 0) => Err(not_committed(error)),
            _ => Err(Error::new(
                ErrorCode::OUTCOME_UNKNOWN,
                format!("the transaction may or may not be committed: {error}"),
            )),
        }
    }
}
