//! A share group at a partition's owner: its members, and where it stands.

use std::ops::Range;

use geminga_catalog::{Registration, SubscriptionKind, name_taken};
use geminga_cluster::ShareStanding;
use geminga_messaging::{Acquire, Conventions, Dispatched, Verdict};
use geminga_protocol::admin::CursorMove;
use geminga_protocol::messaging::{ConsumerOptions, Instance, NackBackoff, Position, SubscriptionType};
use geminga_protocol::{ClientName, Error, Offset, Result, SubscriptionName};

use super::{Consumer, PartitionHandle};
use crate::partition::{Attachable, PartitionMsg};
use crate::pulls::Pull;
use crate::subscription::SubscriptionMsg;

/// A member of a share group, attached to one partition. Dropping it releases what it holds, which is no delivery.
pub struct ShareMember(Consumer);

impl ShareMember {
    /// The load of the partition that it is attached to.
    pub fn partition(&self) -> &PartitionHandle {
        self.0.partition()
    }

    /// Locks the messages that are available, in the order of their offsets. It is `None` if the next are still being read,
    /// which a patient caller waits a while for. One that holds credit for reads must not: the read may need that.
    pub async fn acquire(&self, acquire: Acquire, is_patient: bool) -> Result<Option<Vec<Dispatched>>> {
        self.0.ask(|id, reply| SubscriptionMsg::Pull(Pull { id, acquire, is_patient, reply })).await
    }

    /// Waits until it is worth calling [`Self::acquire`], if only to learn of an error.
    pub fn watch(&self) -> impl Future<Output = ()> + use<> {
        let woken = self.0.ask(SubscriptionMsg::Watch);
        async { drop(woken.await) }
    }

    /// Unlocks messages that its client was never sent, which is no delivery.
    pub fn give_back(&self, offsets: Vec<Range<Offset>>) {
        if !offsets.is_empty() {
            self.0.tell(|id| SubscriptionMsg::GiveBack(id, offsets));
        }
    }

    /// Applies verdicts on messages that it holds, or with `FENCED` none of them, and waits until that is durable.
    pub fn judge(&self, verdicts: Vec<(Range<Offset>, Verdict)>) -> impl Future<Output = Result<()>> + use<> {
        self.0.ask(move |id, reply| SubscriptionMsg::Judge(id, verdicts, reply))
    }

    /// Detaches, and waits until what it held is free for other members.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }
}

impl PartitionHandle {
    /// Attaches a member of a share group. A group that is new to the topic starts where its configs say.
    pub async fn join_share_group(
        &self,
        group: &SubscriptionName,
        member: ClientName,
    ) -> Result<ShareMember> {
        let shared = &self.0.shared;
        // While the metadata store is away, the groups that the partition has go on.
        let mut registered = None;
        if shared.services.cluster.is_in_touch() {
            registered = Some(shared.services.catalog.ensure_share_group(&self.topic(), group).await?);
        }
        let found = self.find_share_group(group, registered).await?;
        // An owner that has been replaced, and has not noticed, would deliver what was acked at the next.
        self.confirm_owner().await?;
        let options = ConsumerOptions {
            name: member,
            instance: Instance { id: shared.next_id(), attempt: 0 },
            kind: SubscriptionType::Group,
            priority: 0,
            key_slots: Vec::new(),
            ack_timeout_ms: None,
            nack_backoff: NackBackoff { first_ms: 0, max_ms: 0 },
            redeliveries_max: None,
            unacked_max: None,
            compacted: false,
        };
        // As in Kafka. A member that is killed again and again would otherwise have its messages archived.
        let conventions = Conventions { counts_only_nacks: true, ..Conventions::default() };
        Consumer::attach(self.clone(), found, options, conventions).await.map(ShareMember)
    }

    async fn find_share_group(
        &self,
        group: &SubscriptionName,
        registered: Option<Registration>,
    ) -> Result<Attachable> {
        let found =
            self.ask(|reply| PartitionMsg::Subscription(group.clone(), registered.map(Box::new), reply));
        found
            .await?
            .ok_or_else(|| Error::unavailable(format!("share group {group} cannot be registered yet")))
    }

    pub(super) async fn share_standing(&self, group: &SubscriptionName) -> Result<Option<ShareStanding>> {
        let topic = self.topic();
        let Some(registration) = self.0.shared.services.catalog.registration(topic.id, group).await? else {
            return Ok(None);
        };
        if registration.kind() != SubscriptionKind::ShareGroup {
            return Err(name_taken(&topic.name, group, registration.kind(), SubscriptionKind::ShareGroup));
        }
        let found = self.find_share_group(group, Some(registration)).await?;
        let info = found.address.ask(SubscriptionMsg::Describe).await.ok_or_else(crate::moved)?;
        Ok(Some(ShareStanding { start: info.floor, lag: info.backlog }))
    }

    /// Its coordinator has found that it has no members.
    pub(super) async fn move_share_group(&self, group: &SubscriptionName, to: Offset) -> Result<()> {
        let registration = self.0.shared.services.catalog.ensure_share_group(&self.topic(), group).await?;
        self.move_subscription(group, Some(registration), CursorMove::Seek(Position::Offset(to))).await
    }
}
