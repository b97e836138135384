//! A consumer group, from outside its coordinator.

mod admin;
mod elsewhere;
mod expiry;
mod members;
mod offsets;
mod shares;

use geminga_cluster::{Peer, internal_partition};
use geminga_coordinator::{Answer, GroupError, GroupId, Turn};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, SubscriptionName};
use tokio::time::Instant;

pub(crate) use self::elsewhere::Outages;
use super::Broker;
use super::commits::{PATIENCE, until};
use crate::coordinator::GroupCoordinator;

/// One group of a namespace, whether or not it has members or commits.
///
/// Its calls are for its coordinator, and fail on any other broker, unless they say that any answers.
pub struct Group<'a> {
    broker: &'a Broker,
    id: GroupId,
    must_be_decided: bool,
}

impl Broker {
    /// A consumer group.
    pub fn group(&self, namespace: &NamespaceName, name: SubscriptionName) -> Group<'_> {
        Group { broker: self, id: GroupId { namespace: namespace.clone(), name }, must_be_decided: false }
    }

    /// Waits for the coordinator of an internal partition's groups, for as long as that should be this broker.
    async fn group_coordinator(
        &self,
        namespace: &NamespaceName,
        index: u32,
        deadline: Instant,
    ) -> Answer<GroupCoordinator> {
        let attempt = || async {
            if !self.coordinates(namespace, index) {
                return Ok(None);
            }
            Ok(Some(self.coordinators(namespace, index).await?.groups()))
        };
        until(deadline, attempt).await.map_err(GroupError::Unavailable)?.ok_or(GroupError::NotCoordinator)
    }
}

impl Group<'_> {
    /// With `true`, a position fails with `UNDECIDED` while an open transaction may yet move it.
    #[must_use]
    pub fn only_decided(self, must_be_decided: bool) -> Self {
        Self { must_be_decided, ..self }
    }

    /// The broker that keeps its members. Any broker answers.
    pub fn coordinator(&self) -> Result<String> {
        self.broker.shared.services.cluster.coordinator(&self.id.namespace, self.internal_partition())
    }

    /// The topics in which it has started or committed. Any broker answers.
    pub async fn topics(&self) -> Result<Vec<geminga_catalog::Topic>> {
        self.broker.catalog().group_topics(&self.id.namespace, &self.id.name).await
    }

    fn internal_partition(&self) -> u32 {
        internal_partition(self.id.name.as_str())
    }

    fn coordinating_peer(&self) -> Result<Box<dyn Peer + '_>> {
        self.broker.check_is_home(&self.id.namespace)?;
        self.broker.peer(&self.coordinator()?)
    }

    async fn local_coordinator(&self) -> Answer<GroupCoordinator> {
        let deadline = Instant::now() + PATIENCE;
        self.broker.group_coordinator(&self.id.namespace, self.internal_partition(), deadline).await
    }

    /// Has it answer at once, and waits until what that has changed is durable.
    ///
    /// A coordinator that starts again on this broker is asked again. librdkafka gives a commit up the second time that it
    /// is sent elsewhere.
    async fn ask<T: Send + 'static>(
        &self,
        visit: impl FnOnce(&mut geminga_coordinator::Group, &Turn) -> Answer<T> + Clone + Send + Sync + 'static,
    ) -> Answer<T> {
        let (GroupId { namespace, name }, index) = (&self.id, self.internal_partition());
        let attempt = || async {
            if !self.broker.coordinates(namespace, index) {
                return Ok(Err(GroupError::NotCoordinator));
            }
            let coordinator = self.broker.coordinators(namespace, index).await?.groups();
            coordinator.ask(name, visit.clone()).await
        };
        until(Instant::now() + PATIENCE, attempt).await.map_err(GroupError::Unavailable)?
    }

    /// A refusal as callers other than Kafka's clients get it.
    fn error(&self, refusal: GroupError) -> Error {
        let GroupId { namespace, name } = &self.id;
        match refusal {
            GroupError::Failed(error) | GroupError::Unavailable(error) => error,
            GroupError::NotEmpty => {
                Error::new(ErrorCode::BUSY, format!("group {name} has members: stop its consumers first"))
            }
            GroupError::NotFound => Error::new(
                ErrorCode::NOT_FOUND,
                format!("namespace {namespace} has no group {name}: check the name"),
            ),
            _ => Error::unavailable(format!("the coordinator of group {name} has moved")),
        }
    }
}
