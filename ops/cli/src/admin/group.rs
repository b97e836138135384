//! `geminga group`.

use anyhow::{Result, bail};
use geminga_client::admin::{Admin, GroupMember, GroupReport};
use geminga_client::{NamespaceName, Position, SubscriptionName, TopicName};

use super::Context;
use crate::terminal::{fields, joined, report, table};
use crate::values::position;

#[derive(Debug, clap::Subcommand)]
pub enum GroupCommand {
    /// List a namespace's Kafka consumer groups and share groups, with each one's state
    List {
        #[arg(default_value = "public/default")]
        namespace: NamespaceName,
    },
    /// Show a group's members, what each holds, and its lag in each partition
    Describe(Named),
    /// Move a group that has no members, in every region
    #[command(after_help = "Examples:
  geminga group reset billing --to '1h ago'
  geminga group reset billing --topic orders --to earliest")]
    Reset {
        #[command(flatten)]
        group: Named,
        /// earliest, latest, an offset, a message id or a time
        #[arg(long, value_name = "POSITION", value_parser = position)]
        to: Position,
        /// Only in this topic of its namespace. It can be repeated [default: all in which it has committed]
        #[arg(long = "topic", value_name = "TOPIC")]
        topics: Vec<String>,
    },
    /// Delete the commits of a group that has no members, in every region
    Delete(Named),
}

#[derive(Debug, clap::Args)]
pub struct Named {
    /// Its group.id
    name: SubscriptionName,
    /// The namespace that it is in
    #[arg(long, default_value = "public/default")]
    namespace: NamespaceName,
}

impl GroupCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::List { namespace } => {
                let groups = admin.list_groups(namespace.as_str()).await?;
                let rows = groups.iter().map(|it| {
                    [it.name.to_string(), it.protocol.clone(), it.state.clone(), it.members.to_string()]
                });
                report(cx.json, &groups, || table(["GROUP", "PROTOCOL", "STATE", "MEMBERS"], rows))
            }
            Self::Describe(Named { name, namespace }) => {
                let group = admin.describe_group(namespace.as_str(), name.as_str()).await?;
                report(cx.json, &group, || describe(&group))
            }
            Self::Reset { group, to, topics } => {
                reset(&admin, &group, &to, &topics).await?;
                cx.done("reset", "group", group.name.as_str())
            }
            Self::Delete(Named { name, namespace }) => {
                admin.delete_group(namespace.as_str(), name.as_str()).await?;
                cx.done("deleted", "group", name.as_str())
            }
        }
    }
}

/// Every topic is checked before any is moved.
async fn reset(
    admin: &Admin,
    Named { name, namespace }: &Named,
    to: &Position,
    chosen: &[String],
) -> Result<()> {
    let details = admin.group_details(namespace.as_str(), name.as_str()).await?;
    if !details.members.is_empty() {
        bail!("group {name} has members: stop its consumers first");
    }
    let is_named = |topic: &TopicName, text: &String| topic.local_name() == text || topic.as_str() == text;
    if let Some(text) = chosen.iter().find(|text| !details.topics.iter().any(|topic| is_named(topic, text))) {
        bail!("group {name} has no commits in {text:?}: `geminga group describe` shows its topics");
    }
    let mut topics = details.topics;
    topics.retain(|topic| chosen.is_empty() || chosen.iter().any(|text| is_named(topic, text)));
    match topics.len() {
        0 => bail!("group {name} has no commits to move"),
        2.. if matches!(to, Position::Offset(_) | Position::Id(_)) => {
            bail!("an offset or a message id is of one topic: choose it with --topic")
        }
        _ => {}
    }
    for topic in topics {
        super::subscription::reset(admin, &topic, name, to.clone()).await?;
    }
    Ok(())
}

fn describe(GroupReport { details, lag, partitions, .. }: &GroupReport) -> String {
    let is_split = partitions.iter().any(|partition| partition.split);
    let summary = fields([
        ("Group", details.name.to_string()),
        ("Protocol", details.protocol.clone()),
        ("State", if is_split { format!("{} (split)", details.state) } else { details.state.clone() }),
        ("Assignor", details.assignor.clone().unwrap_or_default()),
        ("Coordinator", details.coordinator.clone()),
        ("Lag", lag.to_string()),
    ]);
    let members = details.members.iter().map(|member| {
        let instance = member.instance.clone().unwrap_or_default();
        [member.id.clone(), instance, member.client_id.clone(), member.host.clone(), assignment(member)]
    });
    let shown = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
    let places = partitions.iter().map(|it| {
        let [offset, end, lag] = [it.offset, Some(it.end_offset), it.lag].map(shown);
        let member = it.member.clone().unwrap_or_default();
        [it.topic.local_name().into(), it.partition.to_string(), offset, end, lag, member]
    });
    summary
        + &table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "ASSIGNMENT"], members)
        + &table(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "MEMBER"], places)
}

/// `orders:0,1 refunds:2`.
fn assignment(member: &GroupMember) -> String {
    let topics = member
        .assignment
        .iter()
        .map(|(topic, indexes)| format!("{}:{}", topic.local_name(), joined(indexes)));
    topics.collect::<Vec<_>>().join(" ")
}
