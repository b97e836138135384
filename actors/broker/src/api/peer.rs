//! What this broker does for the region's brokers, itself included.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use geminga_cluster::{BrokerList, GroupCommit, MemberStart, Peer, serve_peer};
use geminga_coordinator::group::GroupId;
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{Socket, handshake};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, SubscriptionName, TopicName};
use geminga_runtime::server::{Admission, Arrival, during};

use super::Broker;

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
    pub(super) async fn owning_peer(
        &self,
        topic: &TopicName,
        index: u32,
    ) -> Result<(Box<dyn Peer + '_>, PartitionRef)> {
        let mut topic = self.catalog().topic(topic).await?;
        if index >= topic.partitions {
            topic = self.catalog().topic_fresh(&topic.name).await?;
        }
        let owner = self.shared.services.cluster.owner(&topic, index)?;
        let partition = PartitionRef { topic: topic.name, topic_id: topic.id, index };
        if owner == self.address() {
            return Ok((Box::new(LocalPeer(self)), partition));
        }
        Ok((Box::new(self.shared.services.peer(&owner)?), partition))
    }
}

struct LocalPeer<'a>(&'a Broker);

#[async_trait]
impl Peer for LocalPeer<'_> {
    async fn commit(&self, commit: GroupCommit) -> Result<()> {
        let GroupCommit { partition, group, commit, is_from_outside, coordinator } = commit;
        // A coordinator that is cut off from the store goes on with members that the group has replaced.
        if self.0.shared.services.cluster.coordinator(&partition.topic.namespace(), &group)? != coordinator {
            let message = format!("{coordinator} does not coordinate group {group}");
            return Err(Error::new(ErrorCode::FENCED, message));
        }
        self.0.partition(&partition).await?.commit(&group, commit, is_from_outside).await
    }

    async fn position(&self, partition: &PartitionRef, group: &SubscriptionName) -> Result<Option<Commit>> {
        self.0.partition(partition).await?.position(group).await
    }

    async fn refresh(&self, partition: &PartitionRef) -> Result<()> {
        self.0.partition(partition).await?.refresh().await
    }

    async fn check_empty(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<()> {
        self.0.shared.check_empty_here(&GroupId { namespace: namespace.clone(), name: group.clone() }).await
    }

    async fn list_brokers(&self) -> Result<BrokerList> {
        Ok(self.0.shared.services.cluster.list_for_peer())
    }

    async fn start(
        &self,
        partition: &PartitionRef,
        group: &SubscriptionName,
        runs_elsewhere: Option<bool>,
    ) -> Result<MemberStart> {
        self.0.partition(partition).await?.start_member(group, runs_elsewhere).await
    }

    async fn silence(&self, namespace: &NamespaceName, group: &SubscriptionName) -> Result<Option<Duration>> {
        self.0.shared.silence_here(&GroupId { namespace: namespace.clone(), name: group.clone() }).await
    }
}
