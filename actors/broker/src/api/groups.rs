//! A consumer group, from outside its actor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use geminga_cluster::{GroupCommit, MemberStart, Peer};
use geminga_coordinator::group::{
    Answer, GATHER, GroupError, GroupId, GroupInfo, Identity, Join, Joined, Membership, Phase, Request,
};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, SubscriptionName, TopicName};
use geminga_runtime::Reply;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use super::commits::{CALLS_AT_ONCE, PATIENCE, until};
use super::{Broker, Shared, elsewhere};
use crate::actor::BrokerMsg;
use crate::group::GroupMsg;

/// The longest metadata in a commit.
const METADATA_BYTES_MAX: usize = 4096;
/// An actor that has just become idle drops what it is sent, and the next try finds that it has gone.
const TRIES: usize = 3;

/// One group of a namespace, whether or not it has members or commits.
pub struct Group<'a> {
    broker: &'a Broker,
    id: GroupId,
}

impl Broker {
    /// A consumer group.
    pub fn group(&self, namespace: &NamespaceName, name: SubscriptionName) -> Group<'_> {
        Group { broker: self, id: GroupId { namespace: namespace.clone(), name } }
    }

    /// The namespace's groups that this broker coordinates, each with its phase and its members' protocol type.
    pub async fn groups(
        &self,
        namespace: &NamespaceName,
    ) -> Result<BTreeMap<SubscriptionName, (Phase, String)>> {
        let mut names = self.catalog().groups(namespace).await?;
        names.extend(
            self.shared
                .groups
                .lock()
                .keys()
                .filter(|id| id.namespace == *namespace)
                .map(|id| id.name.clone()),
        );
        let mut groups = BTreeMap::new();
        for name in names {
            let group = self.group(namespace, name);
            if group.coordinator()? == self.address() {
                let info = self.shared.describe(&group.id).await.unwrap_or_default();
                groups.insert(group.id.name, (info.phase, info.protocol_type));
            }
        }
        Ok(groups)
    }
}

impl Group<'_> {
    /// The broker that keeps its members. Calls about those fail on any other.
    pub fn coordinator(&self) -> Result<String> {
        self.broker.shared.services.cluster.coordinator(&self.id.namespace, &self.id.name)
    }

    /// Joins or rejoins, and waits until the generation is formed.
    pub async fn join(&self, join: Join) -> Answer<Joined> {
        let gathered = Instant::now() + GATHER;
        for _ in 0..TRIES {
            self.broker.shared.check_coordinates(&self.id)?;
            let message = |reply| BrokerMsg::Join(self.id.clone(), Box::new(join.clone()), reply);
            if let Some(answer) = self.broker.actor.address().ask(message).await {
                // A client that has just started may not know its topics yet. One that led without them would
                // begin a rebalance on learning of them.
                if join.who.member.is_empty() && answer.as_ref().is_ok_and(|view| view.leader == view.member)
                {
                    sleep_until(gathered).await;
                }
                return answer;
            }
        }
        Err(GroupError::NotCoordinator)
    }

    /// Waits for a member's share of the generation's work. The leader brings everyone's.
    pub async fn sync(
        &self,
        who: &Identity,
        generation: i32,
        mut shares: Vec<(String, Bytes)>,
    ) -> Answer<Bytes> {
        // A second try finds the member unknown, so the shares need not be kept while it waits.
        self.broker
            .shared
            .ask(&self.id, |reply| Request::Sync(who.clone(), generation, std::mem::take(&mut shares), reply))
            .await
    }

    /// Keeps a member's session, and says whether it has to rejoin.
    pub async fn heartbeat(&self, who: &Identity, generation: i32) -> Answer<()> {
        self.broker.shared.ask(&self.id, |reply| Request::Heartbeat(who.clone(), generation, reply)).await
    }

    /// Takes a member out.
    pub async fn leave(&self, who: &Identity) -> Answer<()> {
        self.broker.shared.ask(&self.id, |reply| Request::Leave(who.clone(), reply)).await
    }

    /// Stores commits, and says for each whether it is durable. With a negative generation and no members, it
    /// takes them from anyone.
    pub async fn commit(
        &self,
        who: &Identity,
        generation: i32,
        commits: Vec<(TopicName, u32, Commit)>,
    ) -> Answer<Vec<Result<()>>> {
        let admit = |reply| Request::Commit(who.clone(), generation, reply);
        let (from_outside, deadline) =
            (self.broker.shared.ask(&self.id, admit).await?, Instant::now() + PATIENCE);
        let store = |(topic, index, commit): (TopicName, u32, Commit)| async move {
            if commit.metadata.len() > METADATA_BYTES_MAX {
                let message = format!("a commit's metadata is over {METADATA_BYTES_MAX} bytes");
                return Err(Error::new(ErrorCode::TOO_LARGE, message));
            }
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic, index).await?;
                let commit = GroupCommit {
                    partition,
                    group: self.id.name.clone(),
                    commit: commit.clone(),
                    is_from_outside: from_outside,
                    coordinator: self.broker.address().into(),
                };
                owner.commit(commit).await
            };
            until(deadline, attempt).await
        };
        Ok(stream::iter(commits).map(store).buffered(CALLS_AT_ONCE).collect().await)
    }

    /// Where the group goes on in each of some partitions, if it has committed there. Any broker answers.
    pub async fn positions(&self, partitions: Vec<(TopicName, u32)>) -> Vec<Result<Option<Commit>>> {
        let deadline = Instant::now() + PATIENCE;
        let find = |(topic, index): (TopicName, u32)| async move {
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic, index).await?;
                owner.position(&partition, &self.id.name).await
            };
            until(deadline, attempt).await
        };
        stream::iter(partitions).map(find).buffered(CALLS_AT_ONCE).collect().await
    }

    /// Like [`Self::positions`], for partitions that its members are about to read. This region switches the group over
    /// there, unless it is still running in another.
    pub async fn start(&self, partitions: Vec<(TopicName, u32)>) -> Vec<Result<Option<Commit>>> {
        let deadline = Instant::now() + PATIENCE;
        let topics: BTreeSet<_> = partitions.iter().map(|(topic, _)| topic.clone()).collect();
        let asked = OnceCell::new();
        let ask = || elsewhere::runs_elsewhere(self.broker, &self.id, &topics, deadline);
        let (asked, ask) = (&asked, &ask);
        let start = |(topic, index): (TopicName, u32)| async move {
            let attempt = |runs_elsewhere| {
                let topic = &topic;
                move || async move {
                    let (owner, partition) = self.broker.owning_peer(topic, index).await?;
                    owner.start(&partition, &self.id.name, runs_elsewhere).await
                }
            };
            let known = asked.get().and_then(|runs: &Result<bool>| runs.clone().ok());
            let mut started = until(deadline, attempt(known)).await?;
            if started == MemberStart::Undecided {
                let runs_elsewhere = asked.get_or_init(ask).await.clone()?;
                started = until(deadline, attempt(Some(runs_elsewhere))).await?;
            }
            match started {
                MemberStart::At(position) => Ok(position),
                MemberStart::Undecided => Err(Error::unavailable("the partition's owner has not decided")),
            }
        };
        stream::iter(partitions).map(start).buffered(CALLS_AT_ONCE).collect().await
    }

    /// Its members, of which any broker but its coordinator knows none.
    pub async fn members(&self) -> GroupInfo {
        self.broker.shared.describe(&self.id).await.unwrap_or_default()
    }

    /// For how long none of its members has been heard from, if there are any. Any broker answers.
    pub async fn silence(&self) -> Result<Option<Duration>> {
        let coordinator = self.coordinator()?;
        if coordinator == self.broker.address() {
            return self.broker.shared.silence_here(&self.id).await;
        }
        self.broker.shared.services.peer(&coordinator)?.silence(&self.id.namespace, &self.id.name).await
    }

    /// The topics in which it has started or committed.
    pub async fn topics(&self) -> Result<Vec<geminga_catalog::Topic>> {
        self.broker.catalog().group_topics(&self.id.namespace, &self.id.name).await
    }

    /// Describes a group that has members or commits.
    pub async fn describe(&self) -> Answer<GroupInfo> {
        let info = self.broker.shared.describe(&self.id).await?;
        if info.phase == Phase::Empty && self.topics().await?.is_empty() {
            return Err(GroupError::NotFound);
        }
        Ok(info)
    }

    /// Deletes an empty group's commits, in every region.
    pub async fn delete(&self) -> Answer<()> {
        if self.describe().await?.phase != Phase::Empty {
            return Err(GroupError::NotEmpty);
        }
        for topic in self.topics().await? {
            match self.broker.delete_commits(&topic, &self.id.name).await {
                Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Shared {
    pub(crate) fn check_coordinates(&self, id: &GroupId) -> Answer<()> {
        match self.services.cluster.coordinator(&id.namespace, &id.name) {
            Ok(broker) if broker == self.services.cluster.me.address => Ok(()),
            _ => Err(GroupError::NotCoordinator),
        }
    }

    /// Asks a group's actor. A group that has none answers as an empty one does.
    async fn ask<T>(&self, id: &GroupId, mut request: impl FnMut(Reply<Answer<T>>) -> Request) -> Answer<T> {
        for _ in 0..TRIES {
            self.check_coordinates(id)?;
            let (reply, answer) = tokio::sync::oneshot::channel();
            match self.groups.lock().get(id) {
                Some(actor) => actor.send(GroupMsg::Request(request(reply))),
                None => Membership::default().handle(request(reply), 0, self.services.env.clock.steady()),
            }
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
        Err(GroupError::NotCoordinator)
    }

    async fn describe(&self, id: &GroupId) -> Answer<GroupInfo> {
        self.ask(id, Request::Describe).await
    }

    /// Fails unless a group has no members, wherever its coordinator is.
    pub(super) async fn check_empty(&self, id: &GroupId) -> Result<()> {
        let coordinator = self.services.cluster.coordinator(&id.namespace, &id.name)?;
        if coordinator == self.services.cluster.me.address {
            return self.check_empty_here(id).await;
        }
        let checked = self.services.peer(&coordinator)?.check_empty(&id.namespace, &id.name).await;
        // A lost answer leaves nothing in doubt, since nothing has been changed yet.
        checked.map_err(|error| match error.code() {
            ErrorCode::OUTCOME_UNKNOWN => Error::unavailable(error.to_string()),
            _ => error,
        })
    }

    pub(super) async fn check_empty_here(&self, id: &GroupId) -> Result<()> {
        match self.describe(id).await.map_err(|_| coordinator_moved(id))?.members.len() {
            0 => Ok(()),
            _ => Err(Error::new(
                ErrorCode::BUSY,
                format!("group {} has members: stop its consumers first", id.name),
            )),
        }
    }

    pub(super) async fn silence_here(&self, id: &GroupId) -> Result<Option<Duration>> {
        self.ask(id, Request::Silence).await.map_err(|_| coordinator_moved(id))
    }
}

fn coordinator_moved(id: &GroupId) -> Error {
    Error::unavailable(format!("the coordinator of group {} has moved", id.name))
}
