//! `geminga geo` and `geminga region`.

use anyhow::Result;
use geminga_client::admin::{
    Failover, FailoverCause, GeoStatus, HomeStatus, Lag, Limit, LinkState, LinkStatus,
};
use geminga_client::{NamespaceName, Region, TopicName};

use super::{Context, spelling};
use crate::terminal::{fields, note, printable, report, table};
use crate::values::{limit, plural, show_millis, show_size, show_time, size};

#[derive(Debug, clap::Subcommand)]
pub enum GeoCommand {
    /// Show what the other regions lack of this one's messages and acks, and why
    Status {
        /// Only this topic
        topic: Option<TopicName>,
        /// First wait, for up to --timeout, until that region has all of this one's messages and acks
        #[arg(long, value_name = "REGION")]
        wait_for: Option<Region>,
    },
    /// Make another region a namespace's home. If the present one answers, nothing is lost
    #[command(after_help = "Example:\n  geminga geo switch public/default --to eu")]
    Switch {
        namespace: NamespaceName,
        /// The new home
        #[arg(long, value_name = "REGION")]
        to: Region,
        /// Go on even if the home does not answer and that region is not in sync. What it lacks is set aside
        #[arg(long)]
        accept_loss: bool,
    },
    /// Stop sending messages and acks from this region to another. They are kept meanwhile
    Pause { region: Region },
    /// Send to a paused region again
    Resume { region: Region },
    /// Limit the bytes a second that this region ships to another. Topics share them evenly
    #[command(after_help = "Examples:\n  geminga geo limit eu 20MiB\n  geminga geo limit eu unlimited")]
    Limit {
        region: Region,
        /// Bytes a second, or `unlimited`
        #[arg(value_name = "SIZE", value_parser = limit(size))]
        rate: Limit,
    },
    /// Stop replicating a topic with a region. Its copy stays: `topic delete` deletes a topic everywhere
    RemoveRegion { topic: TopicName, region: Region },
}

impl GeoCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::Status { topic, wait_for } => {
                let topic = topic.as_ref().map(TopicName::as_str);
                let status = match wait_for {
                    Some(region) => admin.wait_for_region(region.as_str(), topic).await?,
                    None => admin.geo_status(topic).await?,
                };
                report(cx.json, &status, || describe(&status))
            }
            Self::Switch { namespace, to, accept_loss } => {
                admin.switch_home(namespace.as_str(), to.as_str(), accept_loss).await?;
                let home = admin.describe_namespace(namespace.as_str()).await?.home;
                let forced =
                    home.and_then(|home| home.last_failover).filter(|it| it.cause == FailoverCause::Forced);
                if let Some(Failover { from, .. }) = forced.filter(|_| accept_loss && !cx.json) {
                    note(format!(
                        "{to} may lack messages that {from} had confirmed. When {from} is back it sets those aside, and \
                         `geminga geo status` there lists them"
                    ));
                }
                cx.done("switched", "namespace", namespace.as_str())
            }
            Self::Pause { region } => {
                admin.pause_link(region.as_str()).await?;
                cx.done("paused", "link", region.as_str())
            }
            Self::Resume { region } => {
                admin.resume_link(region.as_str()).await?;
                cx.done("resumed", "link", region.as_str())
            }
            Self::Limit { region, rate } => {
                admin.limit_link(region.as_str(), rate.get()).await?;
                cx.done("updated", "link", region.as_str())
            }
            Self::RemoveRegion { topic, region } => {
                admin.remove_region(topic.as_str(), region.as_str()).await?;
                cx.done("updated", "topic", topic.as_str())
            }
        }
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum RegionCommand {
    /// List the regions of the instance
    List,
    /// Declare another region lost: nothing is kept for it, and the rest share what they have of its messages
    Retire { region: Region },
    /// Take a retired region back. It gets what it lacks, as far as that is still kept
    Reinstate { region: Region },
}

impl RegionCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::List => {
                let regions = admin.list_regions().await?;
                let rows = regions
                    .iter()
                    .map(|it| [format!("{}{}", it.name, if it.retired { " (retired)" } else { "" })]);
                report(cx.json, &regions, || table([""], rows))
            }
            Self::Retire { region } => {
                admin.retire_region(region.as_str()).await?;
                cx.done("retired", "region", region.as_str())
            }
            Self::Reinstate { region } => {
                admin.reinstate_region(region.as_str()).await?;
                cx.done("reinstated", "region", region.as_str())
            }
        }
    }
}

fn describe(status: &GeoStatus) -> String {
    let links = status.links.iter().map(|link| {
        let limit = link.bytes_per_s.map(|rate| format!("{}/s", show_size(rate))).unwrap_or_default();
        let [messages, bytes, oldest, acks] = lag(&link.lag);
        let stuck = link.stuck.clone().unwrap_or_default();
        [link.region.to_string(), spelling(&link.state), messages, bytes, oldest, acks, limit, stuck]
    });
    let topics = status.links.iter().flat_map(|link| link.topics.iter().map(move |row| (link, row)));
    let behind =
        topics.filter(|(_, row)| !row.lag.is_level() || row.stuck.is_some() || row.refuses_producers);
    let topics = behind.map(|(link, row)| {
        let [messages, bytes, oldest, acks] = lag(&row.lag);
        let notes =
            row.refuses_producers.then_some("producers are refused").into_iter().chain(row.stuck.as_deref());
        let notes = notes.collect::<Vec<_>>().join(": ");
        [row.topic.to_string(), link.region.to_string(), messages, bytes, oldest, acks, notes]
    });
    let gaps = status.gaps.iter().map(|gap| {
        let (count, recorded) = (gap.messages.to_string(), gap.recorded.map_or("not yet".into(), show_time));
        [gap.topic.to_string(), gap.region.to_string(), count, gap.first.clone(), gap.last.clone(), recorded]
    });
    let partly_shipped = status.partly_shipped.iter().map(|partial| {
        let (id, region) = (partial.transaction.to_string(), partial.region.to_string());
        [id, region, show_time(partial.written), partial.topic.to_string(), partial.partition.to_string()]
    });
    let global = match status.global_store_reachable {
        Some(true) => "reachable",
        Some(false) => "unreachable: configuration cannot change",
        None => "none: this region stands alone",
    };
    [
        fields([
            ("Region", status.region.to_string()),
            ("Global store", global.into()),
            ("At risk", at_risk(status)),
        ]),
        match status.missing_messages {
            0 => String::new(),
            missing => {
                format!("This region has gaps: it will not get {missing} message(s) of other regions.\n")
            }
        },
        super::home::describe(status),
        table(["LINK TO", "STATE", "MESSAGES", "SIZE", "OLDEST", "ACK LAG", "LIMIT", "STUCK"], links),
        table(["TOPIC", "TO", "MESSAGES", "SIZE", "OLDEST", "ACK LAG", "STUCK"], topics),
        table(["GAP IN", "FOR", "MESSAGES", "FIRST", "LAST", "RECORDED"], gaps),
        table(
            ["PARTLY SHIPPED TRANSACTION", "FROM", "WRITTEN", "MAY LACK SOME IN", "PARTITION"],
            partly_shipped,
        ),
        super::trash::heard_late(&status.trashed),
        super::give_up::loss_table(&status.losses),
        status.problems.iter().map(|problem| format!("Problem: {}\n", printable(&problem.message))).collect(),
        status.unknown.iter().map(|what| format!("Not counted: {}\n", printable(what))).collect(),
    ]
    .concat()
}

fn lag(lag: &Lag) -> [String; 4] {
    let age = |ms: u64| {
        if ms == 0 { String::new() } else { show_millis(if ms < 10_000 { ms } else { ms - ms % 1000 }) }
    };
    [lag.messages.to_string(), show_size(lag.bytes), age(lag.oldest_ms), age(lag.ack_lag_ms)]
}

/// What losing this region would cost, by the region that took over.
fn at_risk(status: &GeoStatus) -> String {
    let lacks = |link: &LinkStatus| {
        let (messages, acks) = (plural(link.lag.messages, "message"), link.lag.ack_lag_ms > 0);
        format!("{} lacks {messages}{}", link.region, if acks { " and some acks" } else { "" })
    };
    let live: Vec<_> = status.links.iter().filter(|link| link.state != LinkState::Retired).collect();
    let mut risks: Vec<_> = live.iter().filter(|link| !link.lag.is_level()).map(|link| lacks(link)).collect();
    let is_exposed = |home: &&HomeStatus| home.home == status.region && home.in_sync.len() == 1;
    risks.extend(
        status
            .homes
            .iter()
            .filter(is_exposed)
            .map(|home| format!("no standby of {} is in sync", home.namespace)),
    );
    risks.extend((!status.unknown.is_empty()).then(|| "whatever is not counted, below".into()));
    match (risks.is_empty(), live.is_empty()) {
        (_, true) => "everything: there is no other region to copy to".into(),
        (true, _) => "nothing that is replicated".into(),
        (false, _) => risks.join("; "),
    }
}
