//! What this broker does for the region's brokers, itself included.

use std::collections::BTreeSet;
use std::io;

use async_trait::async_trait;
use geminga_cluster::{BrokerList, GroupActivity, GroupCommit, GroupPosition, MemberStart, Peer};
use geminga_cluster::{ShareStanding, serve_peer};
use geminga_coordinator::transactions::{Call, Reply};
use geminga_protocol::admin::{Commit, GroupDetails, GroupSummary};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{Socket, handshake};
use geminga_protocol::transaction::{End, Portion, TransactionId};
use geminga_protocol::{
    Error, ErrorCode, NamespaceName, Offset, Origin, Result, SubscriptionName, TopicName,
};
use geminga_runtime::server::{Admission, Arrival, during};

use super::{Broker, PartitionHandle};

impl Broker {
    /// Serves a connection whose handshake has agreed on the service between brokers, if a node signs in on it.
    pub async fn serve_peer(&self, mut socket: Box<dyn Socket>, arrival: &Arrival) -> io::Result<()> {
        let guard = self.guard();
        let node = handshake::admit(&mut socket, |shown| guard.authenticate_node(shown, arrival)).await;
        let node = node.map_err(|error| during("signing in", error))?;
        let budget = self.budget();
        let admission = Admission {
            payloads: budget.publish.clone(),
            control: budget.control.clone(),
            replies: budget.reads.clone(),
        };
        let local = LocalPeer(self);
        tokio::select! {
            biased;
            why = guard.expired(&node) => Err(io::Error::other(why)),
            ended = serve_peer(socket, &admission, &local) => ended,
        }
    }

    /// The broker that should own a partition now, which may be this one, and what to call the partition there.
    pub(crate) async fn owning_peer(
        &self,
        topic: &TopicName,
        index: u32,
    ) -> Result<(Box<dyn Peer + '_>, PartitionRef)> {
        let mut topic = self.catalog().topic(topic).await?;
        if index >= topic.partitions {
            topic = self.catalog().topic_fresh(&topic.name).await?;
        }
        self.check_is_home(&topic.name.namespace())?;
        let owner = self.shared.services.cluster.owner(&topic, index)?;
        let partition = PartitionRef { topic_id: self.homes().id_of(&topic), topic: topic.name, index };
        Ok((self.peer(&owner)?, partition))
    }

    /// Fails for good in a standby, whose brokers cannot do the home's work and do not call the home's.
    pub(super) fn check_is_home(&self, namespace: &NamespaceName) -> Result<()> {
        self.homes()
            .elsewhere(namespace)
            .map_or(Ok(()), |home| Err(geminga_catalog::not_home(namespace, &home)))
    }

    /// A broker of the region, which may be this one.
    pub(super) fn peer(&self, address: &str) -> Result<Box<dyn Peer + '_>> {
        if address == self.address() {
            return Ok(Box::new(LocalPeer(self)));
        }
        Ok(Box::new(self.shared.services.peer(address)?))
    }
}

struct LocalPeer<'a>(&'a Broker);

impl LocalPeer<'_> {
    /// A group's request is for many partitions, and is repeated until all have loaded.
    async fn partition(&self, wanted: &PartitionRef) -> Result<PartitionHandle> {
        let partition = self.0.partition(wanted).await?;
        partition.reserve();
        Ok(partition)
    }

    /// The check comes before the position is read, so that the position has whatever was decided in between.
    async fn partition_for(
        &self,
        wanted: &PartitionRef,
        group: &SubscriptionName,
        must_be_decided: bool,
    ) -> Result<PartitionHandle> {
        let partition = self.partition(wanted).await?;
        if must_be_decided {
            partition.check_decided(group).await?;
        }
        Ok(partition)
    }
}

#[async_trait]
impl Peer for LocalPeer<'_> {
    async fn commit(&self, commit: GroupCommit) -> Result<()> {
        let GroupCommit { partition, group, commit, is_from_outside, coordinator, transaction } = commit;
        // A coordinator that is cut off from the store goes on with members that the group has replaced.
        if self.0.group(&partition.topic.namespace(), group.clone()).coordinator()? != coordinator {
            let message = format!("{coordinator} does not coordinate group {group}");
            return Err(Error::new(ErrorCode::FENCED, message));
        }
        let GroupPosition { offset, metadata, log } = commit;
        let partition = self.partition(&partition).await?;
        if let Some(log) = log {
            partition.check_commit_of(log, offset)?;
        }
        partition.commit(&group, Commit { offset, metadata }, is_from_outside, transaction).await
    }

    async fn position(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        must_be_decided: bool,
    ) -> Result<Option<GroupPosition>> {
        let partition = self.partition_for(partition, group, must_be_decided).await?;
        Ok(partition.position(group).await?.map(|commit| partition.in_log(commit)))
    }

    async fn refresh(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()> {
        self.0.partition(partition).await?.refresh(group).await
    }

    async fn check_empty(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()> {
        self.0.group(namespace, group.clone()).check_empty_here().await
    }

    async fn list_brokers(&self) -> Result<BrokerList> {
        Ok(self.0.shared.services.cluster.list_for_peer())
    }

    async fn start(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        runs_elsewhere: Option<bool>,
        must_be_decided: bool,
    ) -> Result<MemberStart> {
        self.partition_for(partition, group, must_be_decided).await?.start_member(group, runs_elsewhere).await
    }

    async fn activity(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<GroupActivity> {
        self.0.group(namespace, group.clone()).activity_here().await
    }

    async fn forget(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<()> {
        self.partition(partition).await?.forget_commit(group).await
    }

    async fn list_groups(
        &self,
        namespace: &NamespaceName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<GroupSummary>> {
        self.0.list_groups_here(namespace, after).await
    }

    async fn describe_group(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
    ) -> Result<GroupDetails> {
        self.0.group(namespace, group.clone()).details_here().await
    }

    async fn delete_group(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()> {
        self.0.group(namespace, group.clone()).delete_here().await
    }

    async fn subscribed(
        &self,
        namespace: &NamespaceName,
        group: &SubscriptionName,
        client_id: &str,
    ) -> Result<BTreeSet<String>> {
        self.0.group(namespace, group.clone()).subscribed_here(client_id).await
    }

    async fn share_standing(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
    ) -> Result<Option<ShareStanding>> {
        self.partition(partition).await?.share_standing(group).await
    }

    async fn move_share_group(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        to: Offset,
    ) -> Result<()> {
        self.partition(partition).await?.move_share_group(group, to).await
    }

    async fn coordinate(&self, namespace: &NamespaceName, index: u32, call: Call) -> Result<Reply> {
        self.0.transactions(namespace).call_here(index, call).await
    }

    async fn end_transaction(&self, partition: &PartitionRef, end: End) -> Result<()> {
        self.0.partition(partition).await?.end_transaction(end).await
    }

    async fn portion(&self, partition: &PartitionRef, id: TransactionId) -> Result<Option<Portion>> {
        self.0.partition(partition).await?.portion(id).await
    }

    async fn reached(&self, partition: &PartitionRef, origin: &Origin) -> Result<u64> {
        Ok(self.0.partition(partition).await?.reached(origin))
    }
}
