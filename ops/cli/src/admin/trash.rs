//! `geminga trash`.

use anyhow::Result;
use geminga_client::TopicName;
use geminga_client::admin::TrashedTopic;

use super::Context;
use crate::terminal::{note, report, table};
use crate::values::{show_size, show_time};

#[derive(Debug, clap::Subcommand)]
pub enum TrashCommand {
    /// List the deleted topics that this region still has
    List,
    /// Bring a deleted topic back in every region, with its messages, subscriptions, acks, schemas and policies
    #[command(after_help = "Examples:
  geminga trash restore orders
  geminga trash restore orders --as old-orders     # when the name is in use again")]
    Restore {
        topic: TopicName,
        /// Give it this name
        #[arg(long = "as", value_name = "NEW")]
        new_name: Option<TopicName>,
        /// Which one, as `trash list` shows it [default: the one that was deleted last]
        #[arg(long)]
        id: Option<String>,
    },
    /// Erase a deleted topic now and for good, in every region
    ///
    /// A region that was cut off, and confirmed messages after the deletion, keeps it until it is purged there too.
    Purge {
        topic: TopicName,
        /// Which one, as `trash list` shows it, if the trash has several of that name
        #[arg(long)]
        id: Option<String>,
    },
}

impl TrashCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::List => {
                let topics = admin.list_trash().await?;
                report(cx.json, &topics, || describe(&topics))
            }
            Self::Restore { topic, new_name, id } => {
                let new_name = new_name.as_ref().map(TopicName::as_str);
                admin.restore_topic(topic.as_str(), id.as_deref(), new_name).await?;
                let others = admin
                    .list_trash()
                    .await
                    .into_iter()
                    .flatten()
                    .filter(|other| other.topic == topic)
                    .count();
                if others > 0 {
                    note(format!(
                        "the trash has {others} more named {topic}: see `geminga trash list`, and --id"
                    ));
                }
                cx.done("restored", "topic", new_name.unwrap_or(topic.as_str()))
            }
            Self::Purge { topic, id } => {
                admin.purge_topic(topic.as_str(), id.as_deref()).await?;
                cx.done("purged", "topic", topic.as_str())
            }
        }
    }
}

fn describe(topics: &[TrashedTopic]) -> String {
    let rows = topics.iter().map(|trashed| {
        [
            trashed.topic.to_string(),
            trashed.id.clone(),
            trashed.bytes.map(show_size).unwrap_or_default(),
            show_time(trashed.deleted),
            trashed.deleted_in.as_ref().map(ToString::to_string).unwrap_or_default(),
            trashed.expires.map_or("it is purged".into(), show_time),
            if trashed.heard_late { "may hold messages that were confirmed after its deletion" } else { "" }
                .into(),
        ]
    });
    table(["TOPIC", "ID", "SIZE", "DELETED", "IN", "KEPT UNTIL", "NOTE"], rows)
}

/// The lines of `geo status` on topics that were deleted while the region was out of touch.
pub(super) fn heard_late(topics: &[TrashedTopic]) -> String {
    let line = |TrashedTopic { topic, id, .. }: &TrashedTopic| {
        format!(
            "In the trash: {topic} was deleted while this region was out of touch. To get back what was confirmed \
             here meanwhile, run `geminga trash restore {topic} --id {id} --as NEW`\n"
        )
    };
    topics.iter().map(line).collect()
}
