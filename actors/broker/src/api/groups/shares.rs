//! Which kind of group a name is, and where a share group stands in its partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_catalog::{GroupConfigs, SubscriptionKind, Topic};
use geminga_cluster::ShareStanding;
use geminga_coordinator::{Answer, GroupError};
use geminga_protocol::{Error, ErrorCode, Offset, Result, SubscriptionName, TopicName};
use tokio::time::timeout;

use super::Group;
use crate::api::deadline::{Deadline, for_each};

/// How long a member that joins waits for the catalog to say which kind its group is.
const KIND_WAIT: Duration = Duration::from_secs(1);

/// Whether a group is a share group by its topics, if it has any.
pub(super) fn is_share_group(registered: &[(Topic, SubscriptionKind)]) -> Option<bool> {
    registered.first().map(|(_, kind)| *kind == SubscriptionKind::ShareGroup)
}

impl Group<'_> {
    /// Its name in its namespace.
    pub fn name(&self) -> &SubscriptionName {
        &self.id.name
    }

    /// Its configs, from the cache. Any broker answers.
    pub async fn configs(&self) -> Result<GroupConfigs> {
        self.broker.catalog().group_configs(&self.id.namespace, &self.id.name).await
    }

    pub(super) async fn registered(&self) -> Result<Vec<(Topic, SubscriptionKind)>> {
        self.broker.catalog().registered_group(&self.id.namespace, &self.id.name).await
    }

    /// The topics that have it as this kind. It fails if it has topics, and is of the other in all. Any broker answers.
    pub async fn topics_as(&self, wanted: SubscriptionKind) -> Answer<Vec<Topic>> {
        let registered = self.registered().await?;
        if !registered.is_empty() && registered.iter().all(|(_, kind)| *kind != wanted) {
            return Err(GroupError::OtherKind);
        }
        Ok(registered.into_iter().filter(|(_, kind)| *kind == wanted).map(|(topic, _)| topic).collect())
    }

    /// Whether a new member of a kind would be in the way of the group's own. Members join while the catalog is away too,
    /// and one of the wrong kind is then refused by the partitions.
    pub(super) async fn is_other_kind_than(&self, wanted: SubscriptionKind) -> bool {
        self.broker.is_in_touch()
            && matches!(timeout(KIND_WAIT, self.topics_as(wanted)).await, Ok(Err(GroupError::OtherKind)))
    }

    /// Where a share group stands in each of some partitions, if it has read their topic. Any broker answers.
    pub async fn share_standings(
        &self,
        partitions: Vec<(TopicName, u32)>,
    ) -> Vec<Result<Option<ShareStanding>>> {
        let deadline = &Deadline::new();
        let find = |(topic, index): (TopicName, u32)| async move {
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic, index).await?;
                owner.share_standing(&partition, &self.id.name).await
            };
            deadline.repeat(attempt).await
        };
        for_each(partitions, find).await
    }

    /// Moves a share group that has no members, in every region, and says for each partition whether it has.
    pub async fn move_shares(&self, starts: Vec<(TopicName, u32, Offset)>) -> Answer<Vec<Result<()>>> {
        self.topics_as(SubscriptionKind::ShareGroup).await?;
        self.ask(|group, turn| group.admit_outsider(turn)).await?;
        let deadline = &Deadline::new();
        let seek = |(topic, index, to): (TopicName, u32, Offset)| async move {
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic, index).await?;
                owner.move_share_group(&partition, &self.id.name, to).await
            };
            deadline.repeat(attempt).await
        };
        Ok(for_each(starts, seek).await)
    }

    /// Takes a share group that has no members off some topics, in every region, and says for each whether it has.
    pub async fn delete_shares(&self, names: &[TopicName]) -> Answer<Vec<Result<Topic>>> {
        let registered = self.topics_as(SubscriptionKind::ShareGroup).await?;
        let is_present = self.ask(|group, _| Ok(group.summary().is_present)).await?;
        if !is_present && registered.is_empty() {
            return Err(GroupError::NotFound);
        }
        // It is never finished, since the group stays.
        let _deletion = self.local_coordinator().await?.begin_deletion(&self.id.name, |_| Ok(())).await??;
        let mut registered: BTreeMap<_, _> = registered.into_iter().map(|it| (it.name.clone(), it)).collect();
        let mut outcomes = Vec::new();
        for name in names {
            let unread = || format!("share group {} has not read topic {name}", self.id.name);
            outcomes.push(match registered.remove(name) {
                Some(topic) => self.delete_commits(std::slice::from_ref(&topic)).await.map(|()| topic),
                None => Err(Error::new(ErrorCode::NOT_FOUND, unread())),
            });
        }
        Ok(outcomes)
    }
}
