//! A group's commits, which the owners of its partitions keep.

use std::collections::{BTreeMap, BTreeSet};

use geminga_catalog::SubscriptionKind;
use geminga_cluster::{GroupCommit, GroupPosition, MemberStart};
use geminga_coordinator::classic::CONSUMER;
use geminga_coordinator::{Answer, GroupError, Identity, Protocol, Turn};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, ErrorCode, Result, TopicName};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::{Group, elsewhere};
use crate::api::commits::{PATIENCE, until};
use crate::api::deadline::{Deadline, for_each};

/// The longest metadata in a commit.
const METADATA_BYTES_MAX: usize = 4096;

impl Group<'_> {
    /// Stores commits, and says for each whether it is durable. `generation` is a member's epoch in the consumer
    /// protocol. With a negative one and no members, it takes them from anyone. One whose offset is of another log
    /// fails with `OLD_EPOCH`.
    pub async fn commit(
        &self,
        who: &Identity,
        generation: i32,
        commits: Vec<(TopicName, u32, impl Into<GroupPosition>)>,
    ) -> Answer<Vec<Result<()>>> {
        let who = who.clone();
        let commits: Vec<(TopicName, u32, GroupPosition)> =
            commits.into_iter().map(|(topic, index, commit)| (topic, index, commit.into())).collect();
        self.store(commits, None, move |group, turn| group.admit_commit(&who, generation, turn)).await
    }

    /// Like [`Self::commit`], for commits that wait for a transaction, which has their partitions.
    pub async fn stage(
        &self,
        who: &Identity,
        generation: i32,
        commits: Vec<(TopicName, u32, GroupPosition)>,
        transaction: TransactionId,
    ) -> Answer<Vec<Result<()>>> {
        let who = who.clone();
        let admit = move |group: &mut geminga_coordinator::Group, turn: &Turn| {
            group.admit_in_transaction(&who, generation, turn)
        };
        let stored = self.store(commits, Some(transaction), admit.clone()).await?;
        // Had the member been replaced meanwhile, its successor could have started without seeing these.
        self.ask(admit).await?;
        Ok(stored)
    }

    /// Stores commits that the coordinator will `admit`, which says whether they come from outside the group.
    async fn store(
        &self,
        commits: Vec<(TopicName, u32, GroupPosition)>,
        transaction: Option<TransactionId>,
        admit: impl FnOnce(&mut geminga_coordinator::Group, &Turn) -> Answer<bool> + Clone + Send + Sync + 'static,
    ) -> Answer<Vec<Result<()>>> {
        let from_outside = self.ask(admit.clone()).await?;
        let deadline = &Deadline::of_commit();
        let store = |(topic, index, commit): (TopicName, u32, GroupPosition)| async move {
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
                    transaction,
                };
                owner.commit(commit).await
            };
            deadline.repeat(attempt).await
        };
        // A long commit keeps a classic member's session, whose heartbeats wait behind it, and ends if the member is replaced.
        let refusal = async {
            loop {
                sleep(PATIENCE).await;
                match self.ask(admit.clone()).await {
                    // The coordinator of an empty group may have been unloaded, and wait its turn behind these partitions.
                    Ok(_) | Err(GroupError::Unavailable(_)) => {}
                    Err(refusal) => return refusal,
                }
            }
        };
        tokio::select! {
            biased;
            stored = for_each(commits, store) => Ok(stored),
            refusal = refusal => Err(refusal),
        }
    }

    /// Where the group goes on in each of some partitions, if it has committed there. Any broker answers.
    pub async fn positions(&self, partitions: Vec<(TopicName, u32)>) -> Vec<Result<Option<GroupPosition>>> {
        let deadline = &Deadline::new();
        let find = |(topic, index): (TopicName, u32)| async move {
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic, index).await?;
                owner.position(&partition, &self.id.name, self.must_be_decided).await
            };
            deadline.repeat(attempt).await
        };
        for_each(partitions, find).await
    }

    /// Like [`Self::positions`], for partitions that its members are about to read. This region switches the group over
    /// there, unless it is still running in another.
    pub async fn start(&self, partitions: Vec<(TopicName, u32)>) -> Vec<Result<Option<GroupPosition>>> {
        let deadline = &Deadline::new();
        let topics: BTreeSet<_> = partitions.iter().map(|(topic, _)| topic.clone()).collect();
        let asked = OnceCell::new();
        let ask = || elsewhere::runs_elsewhere(self.broker, &self.id, &topics, deadline.at());
        let (asked, ask) = (&asked, &ask);
        let start = |(topic, index): (TopicName, u32)| async move {
            let attempt = |runs_elsewhere| {
                let topic = &topic;
                move || async move {
                    let (owner, partition) = self.broker.owning_peer(topic, index).await?;
                    owner.start(&partition, &self.id.name, runs_elsewhere, self.must_be_decided).await
                }
            };
            let known = asked.get().and_then(|runs: &Result<bool>| runs.clone().ok());
            let mut started = deadline.repeat(attempt(known)).await?;
            if started == MemberStart::Undecided {
                let runs_elsewhere = asked.get_or_init(ask).await.clone()?;
                started = deadline.repeat(attempt(Some(runs_elsewhere))).await?;
            }
            match started {
                MemberStart::At(position) => Ok(position),
                MemberStart::Undecided => Err(Error::unavailable("the partition's owner has not decided")),
            }
        };
        for_each(partitions, start).await
    }

    /// The topics in which a client's fetch of commits is a member's [start](Self::start). In others it is a look, such
    /// as a lag monitor takes. The consumer protocol also names the `member` and its epoch. Any broker answers.
    pub async fn started_by(
        &self,
        client_id: &str,
        member: Option<(String, i32)>,
    ) -> Answer<BTreeSet<String>> {
        if let Some((member, epoch)) = member {
            // A fetch changes nothing that a member relies on, so one that has gone to the wrong broker is not sent back.
            match self.ask(move |group, _| group.admit_fetch(&member, epoch)).await {
                Ok(()) | Err(GroupError::NotCoordinator) => {}
                Err(GroupError::Unavailable(error)) => return Err(error.into()),
                Err(refusal) => return Err(refusal),
            }
        }
        let attempt = || async {
            self.coordinating_peer()?.subscribed(&self.id.namespace, &self.id.name, client_id).await
        };
        Ok(until(Instant::now() + PATIENCE, attempt).await?)
    }

    /// Its consumers' protocol and generation, if it has any and this broker is their coordinator.
    pub async fn generation(&self) -> Option<(Protocol, i32)> {
        self.ask(|group, _| Ok(group.generation())).await.ok().flatten()
    }

    pub(in crate::api) async fn subscribed_here(&self, client_id: &str) -> Result<BTreeSet<String>> {
        let client_id = client_id.to_owned();
        self.ask(move |group, _| Ok(group.subscribed(Some(&client_id)))).await.map_err(|it| self.error(it))
    }

    /// Deletes its commits in some partitions of topics that no member reads, and says for each whether it has.
    pub async fn delete_offsets(&self, partitions: Vec<(TopicName, u32)>) -> Answer<Vec<Answer<()>>> {
        let (summary, subscribed) =
            self.ask(|group, _| Ok((group.summary(), group.subscribed(None)))).await?;
        let registered = self.topics_as(SubscriptionKind::ConsumerGroup).await?;
        if summary.members > 0 && summary.protocol_type != CONSUMER {
            return Err(GroupError::NotEmpty);
        }
        if !summary.is_present && registered.is_empty() {
            return Err(GroupError::NotFound);
        }
        let mut by_topic = BTreeMap::<_, BTreeSet<_>>::new();
        for (topic, index) in &partitions {
            by_topic.entry(topic).or_default().insert(*index);
        }
        let mut outcomes = BTreeMap::new();
        for (name, indexes) in by_topic {
            let delete = async {
                let topic = self.broker.catalog().topic_fresh(name).await?;
                if subscribed.contains(name.local_name()) {
                    return Err(GroupError::Subscribed);
                }
                if registered.iter().any(|registered| registered.id == topic.id) {
                    self.delete_in(&topic, &indexes).await?;
                }
                Ok(topic.partitions)
            };
            outcomes.insert(name, delete.await);
        }
        let outcome = |(name, index): &(TopicName, u32)| match outcomes[name].clone()? {
            count if *index < count => Ok(()),
            _ => {
                Err(Error::new(ErrorCode::NOT_FOUND, format!("topic {name} has no partition {index}")).into())
            }
        };
        Ok(partitions.iter().map(outcome).collect())
    }

    /// With its last commit in a topic, the group goes from that topic altogether.
    async fn delete_in(&self, topic: &geminga_catalog::Topic, indexes: &BTreeSet<u32>) -> Result<()> {
        let others = (0..topic.partitions).filter(|index| !indexes.contains(index));
        let positions = self.positions(others.map(|index| (topic.name.clone(), index)).collect()).await;
        if positions.into_iter().collect::<Result<Vec<_>>>()?.iter().all(Option::is_none) {
            return self.broker.delete_commits(topic, &self.id.name).await;
        }
        let deadline = &Deadline::new();
        let forget = |index| async move {
            let attempt = || async {
                let (owner, partition) = self.broker.owning_peer(&topic.name, index).await?;
                owner.forget(&partition, &self.id.name).await
            };
            deadline.repeat(attempt).await
        };
        let existing = Vec::from_iter(indexes.range(..topic.partitions).copied());
        for_each(existing, forget).await.into_iter().collect()
    }
}
