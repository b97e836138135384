//! A namespace's transactions, from outside their coordinators, and what a partition's owner does for them.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use geminga_catalog::INTERNAL_PARTITIONS;
use geminga_cluster::internal_partition;
use geminga_coordinator::transactions::{
    Adding, Call, Caller, ProducerInfo, Reply, TopicIds, coordinated_in, is_unnamed, spans_a_home,
};
use geminga_log::OpenTransaction;
use geminga_messaging::partition::{Request, Rewind};
use geminga_protocol::transaction::{End, Outcome, Partitions, TransactionId, TransactionInfo};
use geminga_protocol::{ClientName, Error, ErrorCode, NamespaceName, Result, SubscriptionName};
use tokio::time::{Instant, timeout};

use super::commits::{CALLS_AT_ONCE, PATIENCE, until};
use super::{Broker, PartitionHandle};
use crate::partition::Asker;

/// A check of a partition's open transactions ends before the next begins.
const CHECK_TIME: Duration = Duration::from_secs(8);

/// From [`Broker::transactions`]. Any broker answers its calls, unless they say otherwise.
pub struct Transactions<'a> {
    broker: &'a Broker,
    /// Whose internal topic has the coordinators.
    namespace: NamespaceName,
}

impl Broker {
    /// The transactions of a namespace. Those of its transactional ids cannot reach into another.
    pub fn transactions(&self, namespace: &NamespaceName) -> Transactions<'_> {
        Transactions { broker: self, namespace: namespace.clone() }
    }

    /// The coordinators that may have a transaction with a partition in a namespace. The region's has one that began before the
    /// namespace was given a home.
    fn coordinating(&self, id: TransactionId, namespace: &NamespaceName) -> Vec<Transactions<'_>> {
        match (is_unnamed(id), self.home_of(namespace)) {
            (false, _) => vec![self.transactions(namespace)],
            (true, None) => vec![self.unnamed()],
            (true, Some(_)) => vec![self.transactions(namespace), self.unnamed()],
        }
    }

    /// How a transaction ends, unless it is open. A coordinator that does not have it says that it is aborted.
    async fn outcome(&self, id: TransactionId, namespace: &NamespaceName) -> Result<Option<Outcome>> {
        for coordinators in self.coordinating(id, namespace) {
            match coordinators.call(coordinated_in(id), Call::Outcome(id)).await? {
                Reply::Outcome(Some(Outcome::Abort)) => {}
                Reply::Outcome(outcome) => return Ok(outcome),
                other => return Err(unexpected(&other)),
            }
        }
        Ok(Some(Outcome::Abort))
    }

    /// The coordinators of the transactions that have no transactional id.
    pub(super) fn unnamed(&self) -> Transactions<'_> {
        self.transactions(&NamespaceName::of_region())
    }
}

fn index_of(caller: &Caller) -> u32 {
    match caller {
        Caller::Producer(name, _) => internal_partition(name.as_str()),
        Caller::Client(id, _) | Caller::Operator(id, _) => coordinated_in(*id),
    }
}

pub(super) fn unexpected(reply: &Reply) -> Error {
    Error::unavailable(format!("the coordinator's reply {reply:?} answers another call"))
}

impl Transactions<'_> {
    /// The broker that keeps a transactional id.
    pub fn coordinator(&self, name: &ClientName) -> Result<String> {
        self.broker.shared.services.cluster.coordinator(&self.namespace, internal_partition(name.as_str()))
    }

    /// Makes a call of a Kafka producer. It fails with `NOT_OWNER` on any broker but its coordinator, since a call that
    /// was passed on could be delayed, and then end the producer's next transaction.
    pub async fn call_as(&self, name: &ClientName, call: Call) -> Result<Reply> {
        self.call_here(internal_partition(name.as_str()), call).await
    }

    pub(super) async fn call_here(&self, index: u32, call: Call) -> Result<Reply> {
        let call =
            async { self.broker.coordinators(&self.namespace, index).await?.transactions().call(call).await };
        timeout(PATIENCE, call).await.unwrap_or_else(|_| Err(Error::unavailable("the coordinator is busy")))
    }

    /// Makes one try at a call that another region has passed on.
    pub async fn call_in_region(&self, index: u32, call: Call) -> Result<Reply> {
        self.broker.homes().check_serves(&self.namespace)?;
        if index >= INTERNAL_PARTITIONS {
            return Err(Error::invalid(format!("there is no coordinator {index}")));
        }
        let coordinator = self.broker.shared.services.cluster.coordinator(&self.namespace, index)?;
        self.broker.peer(&coordinator)?.coordinate(&self.namespace, index, call).await
    }

    pub(super) async fn call(&self, index: u32, call: Call) -> Result<Reply> {
        let attempt = || async {
            match self.broker.homes().elsewhere(&self.namespace) {
                Some(home) => {
                    self.broker.remotes().coordinate(&home, &self.namespace, index, call.clone()).await
                }
                None => self.call_in_region(index, call.clone()).await,
            }
        };
        until(Instant::now() + PATIENCE, attempt).await
    }

    pub(super) async fn begin(&self, timeout_ms: u64, role: String) -> Result<TransactionId> {
        // One that is coordinated here saves its client's calls a hop.
        let first = self.broker.shared.services.env.rng.below(INTERNAL_PARTITIONS.into()) as u32;
        let mut indexes = (first..INTERNAL_PARTITIONS).chain(0..first);
        let index = indexes.find(|index| self.broker.coordinates(&self.namespace, *index)).unwrap_or(first);
        match self.call(index, Call::Begin { timeout_ms, role }).await? {
            Reply::Open(id) => Ok(id),
            other => Err(unexpected(&other)),
        }
    }

    /// Names the caller's open transaction, once it is durable that it has these partitions. Nothing may be written
    /// to a partition in a transaction before that.
    pub async fn join(
        &self,
        caller: Caller,
        partitions: Partitions,
        adding: Adding,
    ) -> Result<TransactionId> {
        match self.call(index_of(&caller), self.joining(caller, partitions, adding).await?).await? {
            Reply::Open(id) => Ok(id),
            Reply::HandedOver { to, .. } => Err(spans_a_home(&to)),
            other => Err(unexpected(&other)),
        }
    }

    /// The call that [`Self::join`] makes.
    pub async fn joining(&self, caller: Caller, partitions: Partitions, adding: Adding) -> Result<Call> {
        let mut topic_ids = TopicIds::new();
        for name in partitions.keys() {
            if !self.namespace.is_of_region() && name.namespace() != self.namespace {
                let message = format!(
                    "a transaction of {} cannot reach {name}, which is in another namespace",
                    self.namespace
                );
                return Err(Error::invalid(message));
            }
            match self.broker.catalog().topic(name).await {
                Ok(topic) => drop(topic_ids.insert(name.clone(), self.broker.homes().id_of(&topic))),
                // The write that follows is refused, and says why.
                Err(error) if error.code() == ErrorCode::NOT_FOUND => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Call::Join { caller, partitions, topic_ids, adding })
    }

    /// Decides a transaction, and waits a short while for its partitions to have that. It may be repeated.
    pub(super) async fn end(&self, caller: Caller, outcome: Outcome) -> Result<Reply> {
        self.call(index_of(&caller), Call::End { caller, outcome, renews: false }).await
    }

    /// Aborts any transaction that has a partition in the namespace, and fences its producer if that is Kafka's.
    pub async fn abort(&self, id: TransactionId) -> Result<()> {
        let operator = Caller::Operator(id, self.namespace.clone());
        let mut ended = Ok(());
        for coordinators in self.broker.coordinating(id, &self.namespace) {
            ended = coordinators.end(operator.clone(), Outcome::Abort).await.map(drop);
            if !ended.as_ref().is_err_and(|error| error.code() == ErrorCode::NOT_FOUND) {
                break;
            }
        }
        ended
    }

    /// A page of the transactions that have not ended, and have a transactional id or a partition in the namespace. They
    /// are in order by coordinator and then by id. An empty page is the end.
    pub async fn list(&self, after: Option<TransactionId>) -> Result<Vec<TransactionInfo>> {
        // With a home, its own coordinators have those without a transactional id too.
        if self.broker.home_of(&self.namespace).is_some() {
            return self.list_for(&self.namespace, after).await;
        }
        let unnamed_after = after.filter(|id| is_unnamed(*id));
        if unnamed_after.is_none() {
            let page = self.list_for(&self.namespace, after).await?;
            if !page.is_empty() {
                return Ok(page);
            }
        }
        self.broker.unnamed().list_for(&self.namespace, unnamed_after).await
    }

    async fn list_for(
        &self,
        namespace: &NamespaceName,
        mut after: Option<TransactionId>,
    ) -> Result<Vec<TransactionInfo>> {
        // Tools list every namespace, which must not give each a set of ledgers.
        if !self.broker.catalog().has_internal_topic(&self.namespace).await? {
            return Ok(Vec::new());
        }
        for index in after.map_or(0, coordinated_in)..INTERNAL_PARTITIONS {
            match self.call(index, Call::List { namespace: namespace.clone(), after: after.take() }).await? {
                Reply::Listed(page) if page.is_empty() => {}
                Reply::Listed(page) => return Ok(page),
                other => return Err(unexpected(&other)),
            }
        }
        Ok(Vec::new())
    }

    /// A transactional id, if it is known. It fails with `NOT_OWNER` on any broker but its coordinator.
    pub async fn producer(&self, name: &ClientName) -> Result<Option<ProducerInfo>> {
        Ok(self.producers_in(internal_partition(name.as_str()), Some(name.clone())).await?.pop())
    }

    /// The transactional ids that this broker coordinates.
    pub async fn producers_here(&self) -> Result<Vec<ProducerInfo>> {
        let own = (0..INTERNAL_PARTITIONS).filter(|index| self.broker.coordinates(&self.namespace, *index));
        Ok(try_join_all(own.map(|index| self.producers_in(index, None))).await?.concat())
    }

    async fn producers_in(&self, index: u32, only: Option<ClientName>) -> Result<Vec<ProducerInfo>> {
        if !self.broker.catalog().has_internal_topic(&self.namespace).await? {
            return Ok(Vec::new());
        }
        self.broker.coordinators(&self.namespace, index).await?.transactions().producers(only).await
    }
}

impl PartitionHandle {
    /// The transactions that have messages here, and no marker.
    pub fn open_transactions(&self) -> Vec<(TransactionId, OpenTransaction)> {
        self.0.log.snapshot().transactions.open().iter().map(|(id, open)| (*id, open.clone())).collect()
    }

    /// Whether a transaction is one of those.
    pub fn is_open(&self, id: TransactionId) -> bool {
        self.0.log.snapshot().transactions.open().contains_key(&id)
    }

    pub(super) async fn check_decided(&self, group: &SubscriptionName) -> Result<()> {
        self.request(Request::CheckDecided(group.clone()), Asker::done).await
    }

    /// Takes in what a transaction's coordinator has decided, and waits until that is durable.
    pub(super) async fn end_transaction(&self, end: End) -> Result<()> {
        while let Some(Rewind { group, from, commit, is_by_member }) =
            self.request(Request::EndTransaction(end.clone()), Asker::Ended).await?
        {
            self.reset(group, commit, Some(from), is_by_member).await?;
        }
        Ok(())
    }

    /// Ends those of some transactions that their coordinators do not have open.
    pub async fn check_transactions(&self, ids: Vec<TransactionId>) {
        let Some(broker) = &self.0.shared.broker() else { return };
        let namespace = &self.topic().name.namespace();
        let check = |id| async move {
            let Ok(Some(outcome)) = broker.outcome(id, namespace).await else { return };
            if let Err(error) = self.end_transaction(End::new(id, outcome)).await {
                tracing::debug!("transaction {id} will be checked again: {error}");
            }
        };
        drop(timeout(CHECK_TIME, stream::iter(ids).for_each_concurrent(CALLS_AT_ONCE, check)).await);
    }
}
