//! The calls that go to the owner of each partition.

use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::admin::{AdminClient, CursorMove};
use geminga_protocol::rpc::context;
use tokio::time::timeout;

use super::catalog::call;
use super::reports::summarize;
use super::{Admin, PartitionInfo, SubscriptionReport, TopicReport, UnavailablePartition};
use crate::cluster::{Link, Patience, Repeat, Topic, answer};
use crate::position::Resolved;
use crate::{Error, ErrorCode, Position, Result, SubscriptionName};

/// How long a partition may keep failing before a description goes without it. A move after a crash takes less.
const FAILING_TIME_MAX: Duration = Duration::from_secs(5);

/// What is in a topic's partitions. These calls load partitions that are idle.
impl Admin {
    /// Describes a topic: its configuration, each partition, and each subscription over all partitions.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicReport> {
        let config = self.topic_config(topic).await?;
        let partitions = describe_all(&*self.open(topic).await?).await?;
        let subscriptions = summarize(&partitions, self.cluster.now());
        Ok(TopicReport { config, partitions, subscriptions, unavailable: Vec::new() })
    }

    /// Like [`Self::describe_topic`], but a partition that keeps failing does not fail the call. It is listed in
    /// [`TopicReport::unavailable`], and left out of the rest.
    pub async fn describe_topic_partly(&self, topic: &str) -> Result<TopicReport> {
        let config = self.topic_config(topic).await?;
        let topic = &*self.open(topic).await?;
        let attempt = |index| async move {
            let described = describe_within(topic, index, Patience::WhileFailing(FAILING_TIME_MAX));
            let silent = |_| Err(Error::unavailable("its broker does not answer"));
            Ok((index, timeout(topic.cluster.settings.timeout, described).await.unwrap_or_else(silent)))
        };
        let (mut partitions, mut unavailable) = (Vec::new(), Vec::new());
        for (index, described) in Topic::fan_out(0..topic.partitions(), attempt).await? {
            match described {
                Ok(partition) => partitions.push(partition),
                Err(error) => unavailable.push(UnavailablePartition { index, reason: error.to_string() }),
            }
        }
        let subscriptions = summarize(&partitions, self.cluster.now());
        Ok(TopicReport { config, partitions, subscriptions, unavailable })
    }

    /// Describes one partition's ledgers, producers and subscriptions.
    pub async fn describe_partition(&self, topic: &str, partition: u32) -> Result<PartitionInfo> {
        describe(&*self.open(topic).await?, partition).await
    }

    /// Describes a subscription, with its backlog over all partitions.
    pub async fn describe_subscription(&self, topic: &str, subscription: &str) -> Result<SubscriptionReport> {
        let name: SubscriptionName = subscription.parse()?;
        let topic = self.open(topic).await?;
        let reports = summarize(&describe_all(&topic).await?, self.cluster.now());
        reports.into_iter().find(|report| report.name == name).ok_or_else(|| {
            Error::new(ErrorCode::NOT_FOUND, format!("topic {} has no subscription {name:?}", topic.name))
        })
    }

    /// Creates a subscription, which keeps its messages from now on though it has no consumer. With
    /// `replicated`, its acks cross to the topic's other regions.
    pub async fn create_subscription(
        &self,
        topic: &str,
        subscription: &str,
        start: Position,
        replicated: bool,
    ) -> Result<()> {
        let name: SubscriptionName = subscription.parse()?;
        let opened = self.open(topic).await?;
        let (topic, start) = (&opened.name, Resolved::new(&opened, &start).await?.for_topic());
        self.at_home(
            &topic.namespace(),
            Some(Repeat::Unsafe),
            call!(create_subscription(topic, name, start, replicated)),
        )
        .await?;
        // This makes each owner fix the start now.
        describe_all(&opened).await.map(drop)
    }

    /// Moves a subscription: what is before `position` counts as acked, and the rest as unacked. An offset
    /// applies to each partition.
    pub async fn reset_subscription(
        &self,
        topic: &str,
        subscription: &str,
        position: Position,
    ) -> Result<()> {
        let name = subscription.parse()?;
        let topic = self.open(topic).await?.pinned();
        seek(&topic, &name, &Resolved::new(&topic, &position).await?).await
    }

    /// Counts up to `count` of a subscription's oldest unacked messages as acked, in each partition.
    pub async fn skip_messages(&self, topic: &str, subscription: &str, count: u64) -> Result<()> {
        let name = subscription.parse()?;
        move_cursors(&*self.open(topic).await?, &name, Repeat::Unsafe, |_| CursorMove::Skip(count)).await
    }

    /// Compacts every partition up to its present end, and waits for however long that takes.
    pub async fn compact_topic(&self, topic: &str) -> Result<()> {
        let topic = self.open(topic).await?;
        Topic::fan_out(0..topic.partitions(), |index| compact(&topic, index)).await.map(drop)
    }

    /// Like [`Self::compact_topic`], for one partition.
    pub async fn compact_partition(&self, topic: &str, partition: u32) -> Result<()> {
        compact(&*self.open(topic).await?, partition).await
    }

    /// Moves a subscription in one partition.
    pub async fn move_cursor(
        &self,
        topic: &str,
        partition: u32,
        subscription: &str,
        change: CursorMove,
    ) -> Result<()> {
        let name = subscription.parse()?;
        let repeat = if matches!(change, CursorMove::Skip(_)) { Repeat::Unsafe } else { Repeat::Safe };
        move_cursor(&*self.open(topic).await?, partition, &name, repeat, &change).await
    }

    /// Closes a partition as for a move. Its producers and consumers attach again, and lose nothing.
    pub async fn unload_partition(&self, topic: &str, partition: u32) -> Result<()> {
        let call = |link: Link<AdminClient>, partition| async move {
            answer(link.unload(context(), partition).await)
        };
        self.open(topic).await?.at_owner(partition, self.cluster.patience(), Repeat::Safe, call).await
    }

    async fn open(&self, topic: &str) -> Result<Arc<Topic>> {
        Topic::open(&self.cluster, topic.parse()?, false).await
    }
}

pub(crate) async fn seek(topic: &Topic, name: &SubscriptionName, position: &Resolved) -> Result<()> {
    move_cursors(topic, name, Repeat::Safe, |index| CursorMove::Seek(position.in_partition(index))).await
}

async fn move_cursors(
    topic: &Topic,
    name: &SubscriptionName,
    repeat: Repeat,
    change: impl Fn(u32) -> CursorMove,
) -> Result<()> {
    let change = &change;
    let move_one = |index| async move { move_cursor(topic, index, name, repeat, &change(index)).await };
    Topic::fan_out(0..topic.partitions(), move_one).await.map(drop)
}

async fn move_cursor(
    topic: &Topic,
    index: u32,
    name: &SubscriptionName,
    repeat: Repeat,
    change: &CursorMove,
) -> Result<()> {
    let call = |link: Link<AdminClient>, partition| async move {
        answer(link.move_cursor(context(), partition, name.clone(), change.clone()).await)
    };
    topic.at_owner(index, topic.cluster.patience(), repeat, call).await
}

async fn compact(topic: &Topic, index: u32) -> Result<()> {
    let call =
        |link: Link<AdminClient>, partition| async move { answer(link.compact(context(), partition).await) };
    topic.at_owner(index, Patience::WhileFailing(topic.cluster.settings.timeout), Repeat::Safe, call).await
}

async fn describe_all(topic: &Topic) -> Result<Vec<PartitionInfo>> {
    Topic::fan_out(0..topic.partitions(), |index| describe(topic, index)).await
}

async fn describe(topic: &Topic, index: u32) -> Result<PartitionInfo> {
    describe_within(topic, index, topic.cluster.patience()).await
}

async fn describe_within(topic: &Topic, index: u32, patience: Patience) -> Result<PartitionInfo> {
    let call = |link: Link<AdminClient>, partition| async move {
        answer(link.describe_partition(context(), partition).await)
    };
    Ok(topic.at_owner(index, patience, Repeat::Safe, call).await?.0)
}
