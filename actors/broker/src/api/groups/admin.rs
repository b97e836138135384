//! Listing, describing and deleting groups.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use geminga_catalog::{INTERNAL_PARTITIONS, SubscriptionKind, Topic};
use geminga_cluster::internal_partition;
use geminga_coordinator::assignment::OVERLAPPING_ASSIGNOR;
use geminga_coordinator::classic::{CONSUMER, Phase, assigned_partitions};
use geminga_coordinator::{Answer, Description, GroupError, Identity, Summary};
use geminga_protocol::admin::{GroupDetails, GroupMember, GroupSummary};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, SubscriptionName};
use tokio::time::Instant;

use super::Group;
use super::shares::is_share_group;
use crate::Broker;
use crate::api::commits::PATIENCE;

/// How many groups a page of the region's list has.
const PAGE_MAX: usize = 5000;

impl Broker {
    /// The namespace's groups that this broker coordinates.
    pub async fn groups(&self, namespace: &NamespaceName) -> Result<BTreeMap<SubscriptionName, Summary>> {
        // Tools list every namespace's groups, which must not give each a set of ledgers.
        let catalog = self.catalog();
        if !catalog.has_internal_topic(namespace).await? && catalog.groups(namespace).await?.is_empty() {
            return Ok(BTreeMap::new());
        }
        let deadline = Instant::now() + PATIENCE;
        let list = |index| async move {
            match self.group_coordinator(namespace, index, deadline).await {
                Ok(coordinator) => Ok(Some(coordinator.list().await?)),
                Err(GroupError::Unavailable(error)) => Err(error),
                Err(_) => Ok(None),
            }
        };
        let known = try_join_all((0..INTERNAL_PARTITIONS).map(list)).await?;
        let mut committed = self.catalog().group_kinds(namespace).await?;
        committed.retain(|name, _| known[internal_partition(name.as_str()) as usize].is_some());
        let known = known.into_iter().flatten().flatten();
        let mut groups: BTreeMap<_, _> =
            known.filter(|(name, summary)| summary.is_present || committed.contains_key(name)).collect();
        for (name, kind) in committed {
            let summary =
                groups.remove(&name).unwrap_or_else(|| geminga_coordinator::Group::default().summary());
            groups.insert(name, summary.registered_as(Some(kind == SubscriptionKind::ShareGroup)));
        }
        Ok(groups)
    }

    /// One page of the namespace's groups, from all brokers. An empty one is the end.
    pub async fn list_groups(
        &self,
        namespace: &NamespaceName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<GroupSummary>> {
        let brokers = self.brokers();
        let list = |broker| async move { self.peer(broker)?.list_groups(namespace, after).await };
        let pages = try_join_all(brokers.iter().map(String::as_str).map(list)).await?;
        if brokers.is_empty() || brokers != self.brokers() {
            return Err(Error::unavailable("groups are moving between brokers"));
        }
        let groups: BTreeMap<_, _> = pages.into_iter().flatten().map(|it| (it.name.clone(), it)).collect();
        Ok(groups.into_values().take(PAGE_MAX).collect())
    }

    pub(in crate::api) async fn list_groups_here(
        &self,
        namespace: &NamespaceName,
        after: Option<&SubscriptionName>,
    ) -> Result<Vec<GroupSummary>> {
        let groups = self.groups(namespace).await?.into_iter().filter(|(name, _)| Some(name) > after);
        let report = |(name, summary): (_, Summary)| GroupSummary {
            name,
            protocol: summary.protocol.name().into(),
            state: summary.state.into(),
            members: summary.members as u64,
        };
        Ok(groups.take(PAGE_MAX).map(report).collect())
    }
}

impl Group<'_> {
    /// Describes a group that has commits, or members now or until lately.
    pub async fn describe(&self) -> Answer<Description> {
        let (summary, description) = self.ask(|group, _| Ok((group.summary(), group.describe()))).await?;
        if summary.members > 0 {
            return Ok(description);
        }
        let registered = self.registered().await?;
        if !summary.is_present && registered.is_empty() {
            return Err(GroupError::NotFound);
        }
        Ok(description.of_empty(summary.registered_as(is_share_group(&registered))))
    }

    /// The same as a report. Any broker answers.
    pub async fn details(&self) -> Result<GroupDetails> {
        self.coordinating_peer()?.describe_group(&self.id.namespace, &self.id.name).await
    }

    pub(in crate::api) async fn details_here(&self) -> Result<GroupDetails> {
        let described = self.ask(|group, _| Ok((group.summary(), group.describe()))).await;
        let (summary, description) = described.map_err(|refusal| self.error(refusal))?;
        let registered = self.registered().await?;
        let summary = summary.registered_as(is_share_group(&registered));
        let mut topics: Vec<_> = registered.into_iter().map(|(topic, _)| topic.name).collect();
        if !summary.is_present && topics.is_empty() {
            return Err(self.error(GroupError::NotFound));
        }
        topics.sort();
        let (assignor, members) = members_of(description, &self.id.namespace);
        Ok(GroupDetails {
            name: self.id.name.clone(),
            protocol: summary.protocol.name().into(),
            state: summary.state.into(),
            assignor: Some(assignor).filter(|name| !name.is_empty() && summary.members > 0),
            coordinator: self.broker.address().into(),
            topics,
            members,
        })
    }

    /// Deletes an empty group's commits, in every region.
    pub async fn delete(&self) -> Answer<()> {
        let coordinator = self.local_coordinator().await?;
        let is_present = self.ask(|group, _| Ok(group.summary().is_present)).await?;
        let deletion = coordinator.begin_deletion(&self.id.name, |_| Ok(())).await??;
        let topics = self.topics().await?;
        if !is_present && topics.is_empty() {
            return Err(GroupError::NotFound);
        }
        self.delete_commits(&topics).await?;
        Ok(deletion.finish().await?)
    }

    pub(super) async fn delete_commits(&self, topics: &[Topic]) -> Result<()> {
        for topic in topics {
            match self.broker.delete_commits(topic, &self.id.name).await {
                Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Like [`Self::delete`]. Any broker answers.
    pub async fn delete_anywhere(&self) -> Result<()> {
        self.coordinating_peer()?.delete_group(&self.id.namespace, &self.id.name).await
    }

    pub(in crate::api) async fn delete_here(&self) -> Result<()> {
        self.delete().await.map_err(|refusal| self.error(refusal))
    }

    /// Fails unless it has no members, for one who is about to change its commits. Any broker answers.
    pub(in crate::api) async fn check_empty(&self) -> Result<()> {
        let checked = self.coordinating_peer()?.check_empty(&self.id.namespace, &self.id.name).await;
        // A lost answer leaves nothing in doubt, since no commit has been changed yet.
        checked.map_err(|error| match error.code() {
            ErrorCode::OUTCOME_UNKNOWN => Error::unavailable(error.to_string()),
            _ => error,
        })
    }

    pub(in crate::api) async fn check_empty_here(&self) -> Result<()> {
        self.ask(|group, turn| group.admit_outsider(turn)).await.map_err(|refusal| self.error(refusal))
    }
}

/// The name of a group's assignor, and its members.
fn members_of(description: Description, namespace: &NamespaceName) -> (String, Vec<GroupMember>) {
    let report = |who: Identity, client_id, host: String, assigned: BTreeMap<String, Vec<u32>>| {
        let named = |(name, indexes)| Some((format!("{namespace}/{name}").parse().ok()?, indexes));
        let assignment = assigned.into_iter().filter_map(named).collect();
        let host = host.trim_start_matches('/').into();
        GroupMember { id: who.member, instance: who.instance, client_id, host, assignment }
    };
    let is_share_group = matches!(description, Description::Share(_));
    match description {
        Description::Classic(group) => {
            let has_shares = group.phase == Phase::Stable && group.protocol_type == CONSUMER;
            let members = group.members.into_iter().map(|member| {
                let assigned = assigned_partitions(&member.share).filter(|_| has_shares);
                report(member.who, member.client_id, member.host, assigned.unwrap_or_default())
            });
            (group.protocol, members.collect())
        }
        Description::Consumer(group) | Description::Share(group) => {
            let members = group.members.into_iter().map(|member| {
                let assigned = member.assigned.topics().filter_map(|(uuid, indexes)| {
                    Some((group.topics.get(&uuid)?.clone(), indexes.iter().copied().collect()))
                });
                let assigned = assigned.collect();
                report(member.who, member.client_id, member.host, assigned)
            });
            let assignor = if is_share_group { OVERLAPPING_ASSIGNOR } else { group.assignor.name() };
            (assignor.into(), members.collect())
        }
    }
}
