//! `geminga subscription`.

use anyhow::{Result, bail};
use geminga_client::admin::{Admin, PartitionBacklog, SubscriptionReport};
use geminga_client::{Position, SubscriptionName, SubscriptionType, TopicName};

use super::Context;
use crate::receive::SUBSCRIPTION_TYPES;
use crate::terminal::{report, table};
use crate::values::{position, show_choice, show_millis, show_time};

#[derive(Debug, clap::Subcommand)]
pub enum SubscriptionCommand {
    /// Create a subscription, which holds its messages though it has no consumer
    Create {
        topic: TopicName,
        name: SubscriptionName,
        /// Where it starts: earliest, latest, an offset, a message id or a time
        #[arg(long, value_name = "POSITION", default_value = "latest", value_parser = position)]
        from: Position,
        /// Keep its acks from crossing to other regions
        #[arg(long)]
        local: bool,
    },
    /// List a topic's subscriptions and consumer groups, with each one's backlog and its age
    List { topic: TopicName },
    /// Show a subscription's place and consumers in each partition
    Describe { topic: TopicName, name: SubscriptionName },
    /// Move a subscription: what is before the position counts as acked, and the rest as not
    #[command(after_help = "Example:\n  geminga subscription reset orders audit --to '1h ago'")]
    Reset {
        topic: TopicName,
        name: SubscriptionName,
        /// earliest, latest, an offset, a message id or a time
        #[arg(long, value_name = "POSITION", value_parser = position)]
        to: Position,
    },
    /// Count the oldest unacked messages as acked
    Skip {
        topic: TopicName,
        name: SubscriptionName,
        /// How many, in each partition
        #[arg(long, short = 'n', value_name = "N")]
        count: u64,
    },
    /// Delete a subscription and end its consumers
    Delete { topic: TopicName, name: SubscriptionName },
}

impl SubscriptionCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::Create { topic, name, from, local } => {
                admin.create_subscription(topic.as_str(), name.as_str(), from, !local).await?;
                cx.done("created", "subscription", name.as_str())
            }
            Self::List { topic } => {
                let subscriptions = admin.describe_topic(topic.as_str()).await?.subscriptions;
                report(cx.json, &subscriptions, || subscription_table(&subscriptions))
            }
            Self::Describe { topic, name } => {
                let subscription = admin.describe_subscription(topic.as_str(), name.as_str()).await?;
                report(cx.json, &subscription, || describe(&subscription))
            }
            Self::Reset { topic, name, to } => {
                reset(&admin, &topic, &name, to).await?;
                cx.done("reset", "subscription", name.as_str())
            }
            Self::Skip { topic, name, count } => {
                admin.skip_messages(topic.as_str(), name.as_str(), count).await?;
                cx.done("advanced", "subscription", name.as_str())
            }
            Self::Delete { topic, name } => {
                admin.delete_subscription(topic.as_str(), name.as_str()).await?;
                cx.done("deleted", "subscription", name.as_str())
            }
        }
    }
}

pub fn subscription_table(subscriptions: &[SubscriptionReport]) -> String {
    let rows = subscriptions.iter().map(|row| {
        let is_split = row.partitions.iter().any(|partition| partition.info.split);
        // Only a group's coordinator knows its members.
        let (kind, consumers) = match row.kind {
            Some(SubscriptionType::Group) if is_split => ("group (split)".into(), String::new()),
            Some(SubscriptionType::Group) => ("group".into(), String::new()),
            kind => (
                kind.map(|kind| show_choice(SUBSCRIPTION_TYPES, &kind)).unwrap_or_default(),
                row.consumers.to_string(),
            ),
        };
        let age = row.backlog_age_ms.map(|age| show_millis(age - age % 1000)).unwrap_or_default();
        [row.name.to_string(), kind, consumers, row.backlog.to_string(), age, row.delayed.to_string()]
    });
    table(["SUBSCRIPTION", "TYPE", "CONSUMERS", "BACKLOG", "AGE", "DELAYED"], rows)
}

/// An offset that no partition has reached is a slip, such as a time in milliseconds, and would skip the whole backlog.
pub(super) async fn reset(
    admin: &Admin,
    topic: &TopicName,
    name: &SubscriptionName,
    to: Position,
) -> Result<()> {
    if let Position::Offset(offset) = to {
        let partitions = admin.describe_topic(topic.as_str()).await?.partitions;
        let end = partitions.iter().map(|partition| partition.end_offset).max().unwrap_or(0);
        if offset > end {
            bail!(
                "offset {offset} is past the end of {topic}, which is {end}: give `latest`, or a time such as '1h ago'"
            );
        }
    }
    Ok(admin.reset_subscription(topic.as_str(), name.as_str(), to).await?)
}

fn describe(subscription: &SubscriptionReport) -> String {
    let places = subscription.partitions.iter().map(|PartitionBacklog { partition, info, .. }| {
        let oldest = info.oldest_unacked.map(show_time).unwrap_or_default();
        let [floor, backlog, dropped] =
            [info.floor, info.backlog, info.dropped_chunks].map(|count| count.to_string());
        [partition.to_string(), floor, backlog, oldest, dropped]
    });
    let consumers =
        subscription.partitions.iter().flat_map(|PartitionBacklog { partition, info, .. }| {
            info.consumers.iter().map(move |consumer| {
                let state = if consumer.active { "active" } else { "standing by" };
                let [unacked, blocking] =
                    [consumer.unacked, consumer.blocking_key_slots].map(|count| count.to_string());
                [
                    consumer.name.to_string(),
                    partition.to_string(),
                    state.into(),
                    unacked,
                    consumer.credit.to_string(),
                    blocking,
                ]
            })
        });
    subscription_table(std::slice::from_ref(subscription))
        + &table(["PARTITION", "FIRST UNACKED", "BACKLOG", "OLDEST", "DROPPED CHUNKS"], places)
        + &table(["CONSUMER", "PARTITION", "STATE", "UNACKED", "CREDIT", "BLOCKED KEY SLOTS"], consumers)
}
