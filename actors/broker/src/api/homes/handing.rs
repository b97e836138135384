//! A transaction with no transactional id, in a namespace that has a home.
//!
//! It names no namespace as it begins, so the region that its client is connected to coordinates it at first. That may be a
//! standby. With its first partition it is handed to the namespace's coordinator, whose decision fails over with the data.

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use geminga_coordinator::transactions::{Adding, Call, Caller, Reply, coordinated_in, spans_a_home};
use geminga_protocol::transaction::{Outcome, Partitions, TransactionId};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Remedy, Result};

use crate::Broker;
use crate::api::transactions::unexpected;

fn is_unknown<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.code() == ErrorCode::NOT_FOUND)
}

/// Has a namespace's coordinator add some of its partitions to a transaction, which it first takes over if need be.
pub(in crate::api) async fn join(
    broker: &Broker,
    namespace: &NamespaceName,
    id: TransactionId,
    role: &str,
    partitions: Partitions,
) -> Result<TransactionId> {
    let coordinators = broker.transactions(namespace);
    let join = || coordinators.join(Caller::Client(id, role.into()), partitions.clone(), Adding::Partitions);
    let joined = join().await;
    if !is_unknown(&joined) {
        return joined;
    }
    let timeout_ms = match hand_over(broker, id, role, namespace).await? {
        Reply::HandedOver { to, .. } if to != *namespace => return Err(spans_a_home(&to)),
        Reply::HandedOver { left_ms: 0, .. } => {
            return Err(Error::new(ErrorCode::NOT_OPEN, "the transaction has timed out"));
        }
        Reply::HandedOver { left_ms, .. } => left_ms,
        other => return Err(unexpected(&other)),
    };
    coordinators.call(coordinated_in(id), Call::Adopt { id, role: role.into(), timeout_ms }).await?;
    join().await
}

/// Asks the region in which it began. If that is lost, so is the transaction, which has written nothing.
async fn hand_over(broker: &Broker, id: TransactionId, role: &str, to: &NamespaceName) -> Result<Reply> {
    let (index, call) = (coordinated_in(id), &Call::HandOver { id, role: role.into(), to: to.clone() });
    let here = broker.unnamed().call(index, call.clone()).await;
    let others =
        Vec::from_iter(broker.catalog().regions().into_iter().filter(|it| it != broker.catalog().region()));
    if !is_unknown(&here) || others.is_empty() {
        return here;
    }
    let of_region = &NamespaceName::of_region();
    let ask = |region| {
        let answer = broker.remotes().coordinate(region, of_region, index, call.clone());
        answer.map(|answer| match &answer {
            Err(error) if error.code() == ErrorCode::NOT_FOUND || error.remedy() == Remedy::Retry => Err(()),
            _ => Ok(answer),
        })
    };
    select_ok(others.iter().map(ask)).await.map_or(here, |(answer, _)| answer)
}

/// Ends a transaction that this region does not know, as after its client has come from a lost one. It is `None` if no
/// namespace that has a home knows it either.
pub(in crate::api) async fn end_in_any_home(
    broker: &Broker,
    caller: Caller,
    outcome: Outcome,
) -> Option<Result<()>> {
    let caller = &caller;
    let end = |(namespace, _)| async move {
        broker.transactions(&namespace).end(caller.clone(), outcome).await.map(drop)
    };
    let answers = join_all(broker.homes().all().into_iter().map(end)).await;
    let is_in_doubt = |answer: &Result<()>| answer.as_ref().is_err_and(|it| it.remedy() == Remedy::Retry);
    answers.into_iter().filter(|answer| !is_unknown(answer)).min_by_key(is_in_doubt)
}
