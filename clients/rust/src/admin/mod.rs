//! Managing tenants, namespaces, topics, subscriptions and the cluster.
//!
//! ```no_run
//! use geminga_client::admin::{Limit, Policies};
//!
//! # async fn run(client: geminga_client::Client) -> geminga_client::Result<()> {
//! let admin = client.admin();
//! let mut policies = Policies::default();
//! policies.retention_bytes = Some(Limit::Max(10 << 30));
//! admin.create_topic("orders", Some(8), policies).await?;
//!
//! for subscription in admin.describe_topic("orders").await?.subscriptions {
//!     println!("{} is {} behind", subscription.name, subscription.backlog);
//! }
//! # Ok(()) }
//! ```

mod catalog;
mod catch_up;
mod geo;
mod groups;
mod health;
mod levels;
mod losses;
mod mirrors;
mod partitions;
mod recovery;
mod reports;
mod rights;
mod schemas;
mod transactions;
mod trash;

use std::sync::Arc;

pub use geminga_protocol::access::{Grants, Right};
use geminga_protocol::admin::AdminClient;
pub use geminga_protocol::admin::TrashedTopic;
pub use geminga_protocol::admin::{
    BrokerInfo, ClusterStatus, ConsumerInfo, CursorMove, LedgerInfo, NamespaceInfo, PartitionInfo,
    ProducerInfo, ReplicaInfo, StorageNodeInfo, StorageNodeState, SubscriptionInfo, TenantInfo, TopicInfo,
};
pub use geminga_protocol::admin::{CutOver, MirrorState, MirrorStatus, SaslMechanism};
pub use geminga_protocol::admin::{
    Failover, FailoverCause, HomeSettings, HomeStatus, SetAside, SetAsidePart,
};
pub use geminga_protocol::admin::{
    GapInfo, GeoStatus, Lag, LinkState, LinkStatus, PartlyShipped, RegionStatus, TopicLag,
};
pub use geminga_protocol::admin::{GroupDetails, GroupMember, GroupSummary};
pub use geminga_protocol::admin::{HealthReport, LevelChange, ProblemInfo, ProblemSeverity};
pub use geminga_protocol::admin::{LossInfo, LossReport, LostOffsets};
pub use geminga_protocol::admin::{MirrorProblem, MirrorRegistry, MirrorSasl, MirrorSource, MirrorTls};
pub use geminga_protocol::admin::{RecoveredTopic, RecoveryOutcome, RecoveryReport};
use geminga_protocol::messaging::MessagingClient;
pub use geminga_protocol::policy::UnshippedAction;
pub use geminga_protocol::policy::{BacklogAction, EffectivePolicies, Limit, Policies, PolicyChange};
use geminga_protocol::rpc::context;
pub use geminga_protocol::schema::Compatibility;
pub use geminga_protocol::transaction::{Outcome, Stage, TransactionId, TransactionInfo};
use tarpc::client::RpcError;

pub use groups::{GroupPosition, GroupReport};
pub(crate) use partitions::seek;
pub use reports::{PartitionBacklog, SubscriptionReport, TopicReport, UnavailablePartition};

use crate::cluster::{Cluster, Link, Repeat, answer, retry};
use crate::{Error, ErrorCode, NamespaceName, Result};

/// Administration, from [`Client::admin`](crate::Client::admin).
///
/// A call keeps trying for as long as the client's time-out. One that cannot safely be repeated, such as
/// creating, deleting or skipping, fails with `OUTCOME_UNKNOWN` if its answer is lost.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Arc<Cluster>,
}

/// A call of the admin service, as tarpc makes it.
trait Call<T>: Future<Output = Result<Result<T>, RpcError>> {}

impl<T, F: Future<Output = Result<Result<T>, RpcError>>> Call<T> for F {}

impl Admin {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster }
    }

    /// Makes a call that changes nothing, at whichever broker answers first.
    async fn read<T, F: Call<T>>(&self, call: impl Fn(Link<AdminClient>) -> F) -> Result<T> {
        let call = &call;
        let attempt = |_| self.cluster.ask_any(move |link| async move { answer(call(link).await) });
        Ok(retry(self.cluster.patience(), Repeat::Safe, attempt).await?.1)
    }

    /// Makes a call at one broker that has just shown itself to be alive.
    async fn write<T, F: Call<T>>(&self, repeat: Repeat, call: impl Fn(Link<AdminClient>) -> F) -> Result<T> {
        // It reads the metadata store, and finds next to nothing that the broker would have to filter.
        let probe = |link: Link<AdminClient>| async move {
            answer(link.list_tenants(context(), "zzzzzzzz".parse().ok()).await).map(|_| link)
        };
        let call = &call;
        let attempt = |_| async move { answer(call(self.cluster.ask_any(probe).await?.1).await) };
        retry(self.cluster.patience(), repeat, attempt).await
    }

    /// Makes a call that only a namespace's home answers, wherever that is. With `None` it changes nothing.
    async fn at_home<T, F: Call<T>>(
        &self,
        namespace: &NamespaceName,
        repeat: Option<Repeat>,
        call: impl Fn(Link<AdminClient>) -> F,
    ) -> Result<T> {
        let here = match repeat {
            Some(repeat) => self.write(repeat, &call).await,
            None => self.read(&call).await,
        };
        if !here.as_ref().is_err_and(|error| error.code() == ErrorCode::NOT_HOME) {
            return here;
        }
        let ask = |link: Link<MessagingClient>| async move {
            answer(link.home_brokers(context(), namespace.clone()).await)
        };
        let call = &call;
        let attempt = |_| async move {
            let (_, brokers) = self.cluster.ask_any(ask).await?;
            let broker = brokers.get(self.cluster.random() as usize % brokers.len().max(1));
            let broker = broker.ok_or_else(|| {
                Error::unavailable(format!("the home of {namespace} has not been heard from"))
            })?;
            answer(call(self.cluster.link(&broker.as_str().into()).await?).await).map_err(|error| match error
                .code()
            {
                ErrorCode::NOT_HOME => Error::unavailable(format!("the home of {namespace} is changing")),
                _ => error,
            })
        };
        retry(self.cluster.patience(), repeat.unwrap_or(Repeat::Safe), attempt).await
    }

    /// Reads every page of a list.
    async fn list<T: Clone, F: Call<Vec<T>>>(
        &self,
        page: impl Fn(Link<AdminClient>, Option<T>) -> F,
    ) -> Result<Vec<T>> {
        let mut all: Vec<T> = Vec::new();
        loop {
            let next = self.read(|link| page(link, all.last().cloned())).await?;
            if next.is_empty() {
                return Ok(all);
            }
            all.extend(next);
        }
    }
}
