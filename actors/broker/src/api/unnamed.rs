//! Transactions that have no transactional id: those of Pulsar's clients and of ours. They may span namespaces
//! that have no home.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use geminga_coordinator::transactions::{Adding, Caller, Reply, spans_a_home};
use geminga_protocol::transaction::{Outcome, Partitions, TransactionId};
use geminga_protocol::{Error, ErrorCode, Result, TopicName};
use geminga_security::Principal;
use tokio::time::Instant;

use super::homes::handing;
use super::{Broker, PartitionHandle};

/// For how long a producer or consumer goes by the coordinator's word. Its partition remembers for far longer which
/// transactions have ended, and so refuses what comes late.
const MEMBERSHIP_TIME: Duration = Duration::from_secs(10);
/// How many transactions one may take turns at without asking again.
const MEMBERSHIPS_MAX: usize = 16;

fn caller(id: TransactionId, principal: &Principal) -> Caller {
    Caller::Client(id, principal.role().into())
}

/// To a client, `NOT_FOUND` would be about its topic.
fn unknown_as_not_open(error: Error) -> Error {
    match error.code() {
        ErrorCode::NOT_FOUND => Error::new(ErrorCode::NOT_OPEN, error.to_string()),
        _ => error,
    }
}

impl Broker {
    /// Begins a transaction, which only the principal's role can go on with.
    pub async fn begin_transaction(&self, timeout_ms: u64, principal: &Principal) -> Result<TransactionId> {
        self.unnamed().begin(timeout_ms, principal.role().into()).await
    }

    /// Makes it durable that an open transaction has some partitions. It fails with `NOT_OPEN` for any other.
    pub async fn join_transaction(
        &self,
        id: TransactionId,
        partitions: Partitions,
        principal: &Principal,
    ) -> Result<()> {
        if let Some(topic) = partitions.keys().find(|topic| !topic.is_persistent()) {
            return Err(Error::invalid(format!(
                "{topic} stores nothing, so it takes no part in transactions"
            )));
        }
        let namespaces = BTreeSet::from_iter(partitions.keys().map(TopicName::namespace));
        let caller = caller(id, principal);
        let joined = match namespaces.iter().find(|namespace| self.home_of(namespace).is_some()) {
            None => self.unnamed().join(caller, partitions, Adding::Partitions).await,
            Some(with_home) if namespaces.len() > 1 => Err(spans_a_home(with_home)),
            Some(namespace) => {
                Box::pin(handing::join(self, namespace, id, principal.role(), partitions)).await
            }
        };
        joined.map(drop).map_err(unknown_as_not_open)
    }

    /// Decides a transaction, and waits a short while for its partitions to have that. It may be repeated. It fails with
    /// `NOT_OPEN` if the transaction has ended the other way, and with `NOT_FOUND` if it is not known.
    pub async fn end_transaction(
        &self,
        id: TransactionId,
        outcome: Outcome,
        principal: &Principal,
    ) -> Result<()> {
        let caller = caller(id, principal);
        match self.unnamed().end(caller.clone(), outcome).await {
            Ok(Reply::HandedOver { to, .. }) => self.transactions(&to).end(caller, outcome).await.map(drop),
            Err(unknown) if unknown.code() == ErrorCode::NOT_FOUND => {
                Box::pin(handing::end_in_any_home(self, caller, outcome)).await.unwrap_or(Err(unknown))
            }
            ended => ended.map(drop),
        }
    }
}

/// The transactions that the partition of one producer or consumer is known to be in.
#[derive(Default)]
pub struct Membership(VecDeque<(TransactionId, Instant)>);

impl Membership {
    /// It has to succeed before anything is sent or acked in the transaction.
    pub async fn join(
        &mut self,
        id: TransactionId,
        partition: &PartitionHandle,
        principal: &Principal,
    ) -> Result<()> {
        let now = Instant::now();
        self.0.retain(|(_, asked)| now < *asked + MEMBERSHIP_TIME);
        if self.0.iter().any(|(joined, _)| *joined == id) {
            return Ok(());
        }
        let broker = partition.0.shared.broker().ok_or_else(crate::moved)?;
        let own = [(partition.topic().name.clone(), [partition.index()].into())];
        broker.join_transaction(id, own.into(), principal).await?;
        if self.0.len() == MEMBERSHIPS_MAX {
            self.0.pop_front();
        }
        self.0.push_back((id, now));
        Ok(())
    }
}
