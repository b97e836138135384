//! The calling side: another broker, behind a connection that is remade when it breaks.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use geminga_coordinator::transactions::{Call, Reply};
use geminga_protocol::access::Credentials;
use geminga_protocol::admin::{GroupDetails, GroupSummary};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{self, Json, Network, Opening, Pool, ServiceId, Tagged, answer, context};
use geminga_protocol::transaction::{End, Portion, TransactionId};
use geminga_protocol::{NamespaceName, Offset, Origin, Result, SubscriptionName};

use super::wire::{self, BrokerServiceClient};
use super::{BrokerList, GroupActivity, GroupCommit, GroupPosition, MemberStart, Peer, ShareStanding};

/// The way to the region's other brokers.
pub struct Peers {
    /// The name of the listener on which they are called.
    pub(crate) listener: &'static str,
    network: Arc<dyn Network>,
    credentials: Credentials,
    connections: Pool<BrokerServiceClient>,
}

impl Peers {
    /// The `network` must suit the `listener`, and with the `credentials` it must show that the caller is a node.
    pub fn new(listener: &'static str, network: Arc<dyn Network>, credentials: Credentials) -> Self {
        Self { listener, network, credentials, connections: Pool::default() }
    }

    /// The broker that listens at a `host:port`. Nothing connects until it is called.
    pub fn at(&self, address: String) -> RemotePeer<'_> {
        RemotePeer { peers: self, address }
    }
}

/// A [`Peer`] that is reached over the network. A call whose connection breaks fails with `OUTCOME_UNKNOWN`.
pub struct RemotePeer<'a> {
    peers: &'a Peers,
    address: String,
}

impl RemotePeer<'_> {
    fn connection(&self) -> Opening<BrokerServiceClient> {
        self.peers.connections.get(&self.address, |address| {
            let network = self.peers.network.clone();
            let credentials = self.peers.credentials.clone();
            async move { rpc::connect_as(&*network, &address, ServiceId::BROKER, &credentials).await }
        })
    }
}

#[async_trait]
impl Peer for RemotePeer<'_> {
    async fn commit(&self, commit: GroupCommit) -> Result<()> {
        let call = Tagged(commit.into());
        answer(self.connection().await?.commit(context(), call).await).map(drop)
    }

    async fn position(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        must_be_decided: bool,
    ) -> Result<Option<GroupPosition>> {
        let call = Tagged(wire::PositionCall { must_be_decided, ..position_call(partition, group).0 });
        let Tagged(reply) = answer(self.connection().await?.position(context(), call).await)?;
        Ok(reply.commit.map(Into::into))
    }

    async fn refresh(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()> {
        let call = position_call(partition, group);
        answer(self.connection().await?.refresh(context(), call).await).map(drop)
    }

    async fn check_empty(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()> {
        let call = group_call(namespace, group);
        answer(self.connection().await?.check_empty(context(), call).await).map(drop)
    }

    async fn list_brokers(&self) -> Result<BrokerList> {
        let call = Tagged(wire::Empty {});
        let Tagged(reply) = answer(self.connection().await?.list_brokers(context(), call).await)?;
        Ok(reply.into())
    }

    async fn start(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        runs_elsewhere: Option<bool>,
        must_be_decided: bool,
    ) -> Result<MemberStart> {
        let call = wire::StartCall {
            partition: partition.into(),
            group: group.to_string(),
            runs_elsewhere,
            must_be_decided,
        };
        let Tagged(reply) = answer(self.connection().await?.start(context(), Tagged(call)).await)?;
        Ok(reply.into())
    }

    async fn activity(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<GroupActivity> {
        let call = group_call(namespace, group);
        let Tagged(reply) = answer(self.connection().await?.activity(context(), call).await)?;
        Ok(GroupActivity::from_millis(reply.silent_ms, reply.idle_ms))
    }

    async fn forget(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()> {
        let call = position_call(partition, group);
        answer(self.connection().await?.forget(context(), call).await).map(drop)
    }

    async fn list_groups(
        &self,
        namespace: &NamespaceName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<GroupSummary>> {
        let call = wire::ListCall { namespace: namespace.to_string(), after: after.map(ToString::to_string) };
        Ok(answer(self.connection().await?.list_groups(context(), Tagged(call)).await)?.0)
    }

    async fn describe_group(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
    ) -> Result<GroupDetails> {
        let call = group_call(namespace, group);
        Ok(answer(self.connection().await?.describe_group(context(), call).await)?.0)
    }

    async fn delete_group(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()> {
        let call = group_call(namespace, group);
        answer(self.connection().await?.delete_group(context(), call).await).map(drop)
    }

    async fn subscribed(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
        client_id: &str,
    ) -> Result<BTreeSet<String>> {
        let (namespace, group) = (namespace.to_string(), group.to_string());
        let call = Tagged(wire::ClientCall { namespace, group, client_id: client_id.into() });
        let Tagged(reply) = answer(self.connection().await?.subscribed(context(), call).await)?;
        Ok(reply.names.into_iter().collect())
    }

    async fn share_standing(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
    ) -> Result<Option<ShareStanding>> {
        let call = position_call(partition, group);
        let Tagged(reply) = answer(self.connection().await?.share_standing(context(), call).await)?;
        Ok(reply.start.map(|start| ShareStanding { start, lag: reply.lag }))
    }

    async fn move_share_group(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        to: Offset,
    ) -> Result<()> {
        let call = Tagged(wire::MoveCall { partition: partition.into(), group: group.to_string(), to });
        answer(self.connection().await?.move_share_group(context(), call).await).map(drop)
    }

    async fn coordinate(&self, namespace: &NamespaceName, index: u32, call: Call) -> Result<Reply> {
        let call = Json(wire::CoordinatorCall { namespace: namespace.to_string(), index, call });
        Ok(answer(self.connection().await?.coordinate(context(), call).await)?.0)
    }

    async fn end_transaction(&self, partition: &PartitionRef, end: End) -> Result<()> {
        let call = Json(wire::PartitionCall { partition: partition.clone(), about: end });
        answer(self.connection().await?.end_transaction(context(), call).await).map(drop)
    }

    async fn portion(&self, partition: &PartitionRef, id: TransactionId) -> Result<Option<Portion>> {
        let call = Json(wire::PartitionCall { partition: partition.clone(), about: id });
        Ok(answer(self.connection().await?.portion(context(), call).await)?.0)
    }

    async fn reached(&self, partition: &PartitionRef, origin: &Origin) -> Result<u64> {
        let call = Json(wire::PartitionCall { partition: partition.clone(), about: origin.clone() });
        Ok(answer(self.connection().await?.reached(context(), call).await)?.0)
    }
}

fn position_call(partition: &PartitionRef, group: &SubscriptionName) -> Tagged<wire::PositionCall> {
    Tagged(wire::PositionCall {
        partition: partition.into(),
        group: group.to_string(),
        must_be_decided: false,
    })
}

fn group_call(namespace: &NamespaceName, group: &SubscriptionName) -> Tagged<wire::GroupCall> {
    Tagged(wire::GroupCall { namespace: namespace.to_string(), group: group.to_string() })
}
