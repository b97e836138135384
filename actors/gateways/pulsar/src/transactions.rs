//! The commands for a transaction's coordinator.
//!
//! Clients are told of one coordinator, and that it is the broker which they asked. That passes each command on to the real
//! one, so no client has to follow a coordinator that moves. An id's upper half is thus always 0.

use std::time::Duration;

use geminga_protocol::transaction::{Outcome, Partitions, TransactionId};
use geminga_protocol::{Backoff, Error, ErrorCode, Remedy, Result};
use geminga_security::{Action, Resource};
use tokio::time::Instant;

use crate::caller::Caller;
use crate::commands::{
    AddPartitions, AddSubscriptions, Command, ConnectCoordinator, ConnectCoordinatorResponse, EndTxn, NewTxn,
    TxnResponse,
};
use crate::errors::{self, Refusal};
use crate::topics::Name;

/// Pulsar's.
const DEFAULT_TIMEOUT_MS: u64 = 60_000;
/// How long a command waits for a coordinator that is moving. Clients wait 30 s, and Go's does not ask again.
const PATIENCE: Duration = Duration::from_secs(20);

async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let (deadline, mut backoff) = (Instant::now() + PATIENCE, Backoff::default());
    loop {
        match attempt().await {
            Err(error) if error.remedy() == Remedy::Retry && Instant::now() < deadline => {
                backoff.wait().await
            }
            result => return result,
        }
    }
}

/// The transaction that a command names. An absent half is 0, and with neither it names none.
pub(crate) fn named(most: Option<u64>, least: Option<u64>) -> Result<Option<TransactionId>> {
    match (most, least) {
        (None, None) => Ok(None),
        (None | Some(0), least) => Ok(Some(TransactionId(least.unwrap_or(0)))),
        (Some(most), _) => Err(Error::invalid(format!("there is no transaction coordinator {most}"))),
    }
}

fn required(most: Option<u64>, least: Option<u64>) -> Result<TransactionId> {
    named(most, least)?.ok_or_else(|| Error::invalid("the command names no transaction"))
}

pub(crate) fn connect(request: &ConnectCoordinator) -> Command {
    let (error, message) = errors::fields(&named(Some(request.coordinator), None));
    Command::ConnectCoordinatorResponse(ConnectCoordinatorResponse {
        request_id: request.request_id,
        error,
        message,
    })
}

pub(crate) async fn begin(caller: Caller, request: NewTxn) -> Command {
    let begin = async {
        if request.scalable() {
            return Err(Error::invalid(
                "there are no scalable topics, nor their transactions: use the classic API",
            ));
        }
        let timeout_ms = request.timeout_ms.filter(|ms| *ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
        let broker = caller.may(Action::Describe, Resource::Region).await?;
        patiently(|| broker.begin_transaction(timeout_ms, &caller.principal)).await
    };
    let begun = begin.await;
    let least = begun.as_ref().map_or(0, |id| id.0);
    Command::NewTxnResponse(response(request.request_id, Some(0), Some(least), begun.map(drop)))
}

pub(crate) async fn add_partitions(caller: Caller, request: AddPartitions) -> Command {
    let AddPartitions { request_id, txn_least, txn_most, topics } = request;
    let added = async { add(&caller, required(txn_most, txn_least)?, topics, Action::Produce).await }.await;
    Command::AddPartitionsResponse(response(request_id, txn_most, txn_least, added))
}

pub(crate) async fn add_subscriptions(caller: Caller, request: AddSubscriptions) -> Command {
    let AddSubscriptions { request_id, txn_least, txn_most, subscriptions } = request;
    let topics = subscriptions.into_iter().map(|subscription| subscription.topic).collect();
    let added = async { add(&caller, required(txn_most, txn_least)?, topics, Action::Consume).await }.await;
    Command::AddSubscriptionsResponse(response(request_id, txn_most, txn_least, added))
}

/// A send or an ack adds its own partition, so one that does not exist yet is left to that.
async fn add(caller: &Caller, id: TransactionId, topics: Vec<String>, action: Action) -> Result<()> {
    let mut partitions = Partitions::new();
    for text in topics {
        let name = Name::parse(&text)?;
        match name.resolve(caller.may(action, &name.topic).await?, false).await {
            Ok((topic, place)) if place.index < topic.partitions => {
                partitions.entry(topic.name).or_default().insert(place.index);
            }
            Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
            _ => {}
        }
    }
    let broker = caller.may(Action::Describe, Resource::Region).await?;
    patiently(|| broker.join_transaction(id, partitions.clone(), &caller.principal)).await
}

pub(crate) async fn end(caller: Caller, request: EndTxn) -> Command {
    let EndTxn { request_id, txn_least, txn_most, action } = request;
    let end = async {
        let outcome = match action.unwrap_or(0) {
            0 => Outcome::Commit,
            1 => Outcome::Abort,
            other => return Err(Error::invalid(format!("transaction action {other} is unknown"))),
        };
        let broker = caller.may(Action::Describe, Resource::Region).await?;
        let id = required(txn_most, txn_least)?;
        patiently(|| broker.end_transaction(id, outcome, &caller.principal)).await
    };
    Command::EndTxnResponse(response(request_id, txn_most, txn_least, end.await))
}

fn response(
    request_id: u64,
    txn_most: Option<u64>,
    txn_least: Option<u64>,
    result: Result<()>,
) -> TxnResponse {
    let (error, message) = result.err().map(refusal).map(|refusal| (refusal.code, refusal.message)).unzip();
    TxnResponse { request_id, txn_least, txn_most, error, message }
}

fn refusal(error: Error) -> Refusal {
    match error.code() {
        ErrorCode::NOT_OPEN => Refusal::new(errors::INVALID_TXN_STATUS, &error),
        ErrorCode::NOT_FOUND => Refusal::new(errors::TRANSACTION_NOT_FOUND, &error),
        ErrorCode::QUOTA_EXCEEDED => Refusal::new(errors::NOT_ALLOWED, &error),
        _ if error.remedy() == Remedy::Retry => Refusal::new(errors::COORDINATOR_NOT_FOUND, &error),
        _ => error.into(),
    }
}
