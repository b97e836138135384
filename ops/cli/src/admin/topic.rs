//! `geminga topic`.

use anyhow::{Result, ensure};
use geminga_client::admin::{
    PartitionInfo, SubscriptionReport, TopicInfo, TopicReport, UnavailablePartition,
};
use geminga_client::limits::PARTITIONS_MAX;
use geminga_client::{NamespaceName, TopicName};
use serde::Serialize;

use super::Context;
use super::cluster::copies;
use super::policy::{ChangeFlags, PolicyFlags, policy_table};
use super::subscription::subscription_table;
use super::tenant::namespaces;
use crate::produce::ACCESS_MODES;
use crate::terminal::{fields, progress, report, table};
use crate::values::{show_choice, show_size};

#[derive(Debug, clap::Subcommand)]
pub enum TopicCommand {
    /// Create a topic, named tenant/namespace/name or just name
    #[command(after_help = "Examples:
  geminga topic create orders --partitions 8 --retention-time 30d --retention-size 10GiB
  geminga topic create jobs --retention-time 0          # a queue
  geminga topic create non-persistent://ticks           # stores nothing")]
    Create {
        topic: TopicName,
        /// How many partitions [default: 1]
        #[arg(long, value_name = "N", value_parser = partitions())]
        partitions: Option<u32>,
        #[command(flatten)]
        policies: PolicyFlags,
    },
    /// List the topics of a namespace, or of all
    List { namespace: Option<NamespaceName> },
    /// Show a topic's owners, ledgers, replicas, producers, subscriptions and policies
    Describe { topic: TopicName },
    /// Add partitions or change policies
    #[command(
        after_help = "Example:\n  geminga topic update orders --partitions 16 --ttl 1d --unset retention-size"
    )]
    Update {
        topic: TopicName,
        /// Grow to this many partitions
        #[arg(long, value_name = "N", value_parser = partitions())]
        partitions: Option<u32>,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Compact it now, so that --compacted readers get only the latest value of each key
    Compact { topic: TopicName },
    /// Delete a topic in every region. `trash restore` can bring it back for its --trash-time, 24h by default
    Delete { topic: TopicName },
}

/// The configuration is at the top, where `tenant describe` and `namespace describe` have theirs.
#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    config: &'a TopicInfo,
    partition_details: &'a [PartitionInfo],
    subscriptions: &'a [SubscriptionReport],
    unavailable_partitions: &'a [UnavailablePartition],
}

impl TopicCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        match self {
            Self::Create { topic, partitions, policies } => {
                cx.admin().await?.create_topic(topic.as_str(), partitions, policies.policies()).await?;
                cx.done("created", "topic", topic.as_str())
            }
            Self::List { namespace } => {
                let (admin, mut topics) = (cx.admin().await?, Vec::new());
                let namespaces = match namespace {
                    Some(namespace) => vec![namespace],
                    None => namespaces(&admin, None).await?,
                };
                for namespace in namespaces {
                    topics.extend(admin.list_topics(namespace.as_str()).await?);
                }
                cx.names(&topics)
            }
            Self::Describe { topic } => {
                let topic = cx.admin().await?.describe_topic_partly(topic.as_str()).await?;
                let TopicReport { config, partitions, subscriptions, unavailable, .. } = &topic;
                let description = Description {
                    config,
                    partition_details: partitions,
                    subscriptions,
                    unavailable_partitions: unavailable,
                };
                report(cx.json, &description, || describe(&topic))?;
                let (missing, all) = (unavailable.len(), config.partitions);
                ensure!(
                    missing == 0,
                    "{missing} of {all} partitions are unavailable, and the figures leave them out"
                );
                Ok(())
            }
            Self::Update { topic, partitions, change } => {
                let change = change.change(partitions.is_some())?;
                cx.admin().await?.update_topic(topic.as_str(), partitions, change).await?;
                cx.done("updated", "topic", topic.as_str())
            }
            Self::Compact { topic } => {
                let spinner = progress(None, "compacting, {elapsed}");
                cx.admin().await?.compact_topic(topic.as_str()).await?;
                spinner.finish_and_clear();
                cx.done("compacted", "topic", topic.as_str())
            }
            Self::Delete { topic } => {
                cx.admin().await?.delete_topic(topic.as_str()).await?;
                cx.done("deleted", "topic", topic.as_str())
            }
        }
    }
}

fn partitions() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(PARTITIONS_MAX))
}

fn describe(TopicReport { config, partitions, subscriptions, unavailable, .. }: &TopicReport) -> String {
    let optional = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    let (mut ledgers, mut producers, mut short) = (Vec::new(), Vec::new(), 0);
    for partition in partitions {
        let data = partition.ledgers.iter().map(|ledger| {
            let offsets = format!("{}..{}", ledger.start_offset, ledger.end_offset);
            (if ledger.open { "open" } else { "sealed" }, offsets, show_size(ledger.bytes), &ledger.copies)
        });
        let state =
            partition.state_ledger.iter().map(|ledger| ("state", String::new(), String::new(), ledger));
        for (kind, offsets, size, ledger) in data.chain(state) {
            let [id, count, in_sync, out_of_sync] = copies(ledger);
            ledgers.push([
                partition.index.to_string(),
                id,
                kind.into(),
                offsets,
                size,
                count,
                in_sync,
                out_of_sync,
            ]);
            short += u64::from(ledger.under_replicated);
        }
        producers.extend(partition.producers.iter().map(|producer| {
            let access = show_choice(ACCESS_MODES, &producer.access)
                + if producer.waiting { " (waiting)" } else { "" };
            [producer.name.to_string(), partition.index.to_string(), access, optional(producer.last_sequence)]
        }));
    }
    let owners = partitions.iter().map(|partition| {
        let offsets = format!("{}..{}", partition.start_offset, partition.end_offset);
        let (size, compacted) = (show_size(partition.bytes), optional(partition.compacted_to));
        [partition.index.to_string(), partition.owner.clone(), offsets, size, compacted]
    });
    [
        fields([
            ("Topic", config.name.to_string()),
            ("Partitions", config.partitions.to_string()),
            ("Size", show_size(partitions.iter().map(|partition| partition.bytes).sum())),
            ("Under-replicated", format!("{short} of {} ledgers", ledgers.len())),
        ]),
        table(["PARTITION", "OWNER", "OFFSETS", "SIZE", "COMPACTED TO"], owners),
        table(
            ["UNAVAILABLE PARTITION", "WHY"],
            unavailable.iter().map(|partition| [partition.index.to_string(), partition.reason.clone()]),
        ),
        table(
            ["PARTITION", "LEDGER", "KIND", "OFFSETS", "SIZE", "COPIES", "IN SYNC", "OUT OF SYNC"],
            ledgers,
        ),
        table(["PRODUCER", "PARTITION", "ACCESS", "LAST SEQUENCE"], producers),
        subscription_table(subscriptions),
        policy_table(&config.policies, Some(&config.effective)),
    ]
    .concat()
}
