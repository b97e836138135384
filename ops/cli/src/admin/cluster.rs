//! `geminga cluster`.

use anyhow::Result;
use geminga_client::admin::{ClusterStatus, ReplicaInfo, StorageNodeState};

use super::give_up::{GiveUp, list_losses};
use super::{Context, spelling};
use crate::terminal::{fields, joined, report, table};

#[derive(Debug, clap::Subcommand)]
pub enum ClusterCommand {
    /// Show the brokers, the storage nodes and what is under-replicated
    Status,
    /// Check that the region can store, by a synced write, and list its problems. Exits 1 for any but a warning
    Health,
    /// Rebuild a metadata store that has come back empty or older, from what the storage nodes hold
    Recover(super::recover::Recover),
    /// Start using the formats of a new release, once every node and region runs it. There is no going back after it
    Upgrade,
    /// Move every ledger off a storage node. It can be turned off once `cluster status` shows it as left
    Decommission {
        /// The node's id or address, from `cluster status`
        node: String,
    },
    /// Give up storage nodes that are lost for good, so that the partitions which wait for them go on
    GiveUp(GiveUp),
    /// List what was lost with storage nodes that were given up
    Losses,
    /// Put a storage node that was decommissioned or given up back in service
    Recommission {
        /// The node's id, from `cluster status`
        node: String,
    },
}

impl ClusterCommand {
    pub async fn run(self, cx: Context) -> Result<()> {
        let admin = cx.admin().await?;
        match self {
            Self::Status => {
                let status = admin.cluster_status().await?;
                report(cx.json, &status, || describe(&status))
            }
            Self::Health => super::health::run(&admin, cx.json).await,
            Self::Recover(recover) => recover.run(&admin, cx.json).await,
            Self::Upgrade => {
                let change = admin.upgrade().await?;
                report(cx.json, &change, || match change.before == change.active {
                    true => format!("format level {} is active already\n", change.active),
                    false => format!("raised the format level from {} to {}\n", change.before, change.active),
                })
            }
            Self::Decommission { node } => {
                admin.decommission(&node).await?;
                cx.done("started decommissioning", "node", &node)
            }
            Self::GiveUp(command) => command.run(&admin, cx.json).await,
            Self::Losses => list_losses(&admin, cx.json).await,
            Self::Recommission { node } => {
                admin.recommission(&node).await?;
                cx.done("recommissioned", "node", &node)
            }
        }
    }
}

/// A ledger's id, its count of copies, and the nodes that are in and out of sync.
pub fn copies(ledger: &ReplicaInfo) -> [String; 4] {
    let warning = if ledger.under_replicated { ", under-replicated" } else { "" };
    let losses = if ledger.has_losses { ", has lost entries" } else { "" };
    let wanted = ledger.wanted_replicas.map(|wanted| format!(" ({wanted} asked for)")).unwrap_or_default();
    let count = format!(
        "{} of {}{wanted}, quorum {}{warning}{losses}",
        ledger.copies, ledger.replicas, ledger.ack_quorum
    );
    [ledger.ledger.to_string(), count, joined(&ledger.in_sync), joined(&ledger.out_of_sync)]
}

/// The active level, and while an upgrade is under way, what remains of it.
fn format_level(status: &ClusterStatus) -> String {
    let brokers =
        status.brokers.iter().map(|broker| (format!("broker {}", broker.address), broker.format_level));
    let storage_nodes = status
        .storage_nodes
        .iter()
        .filter(|node| !matches!(node.state, StorageNodeState::Left | StorageNodeState::GivenUp));
    let storage_nodes =
        storage_nodes.map(|node| (format!("storage node {}", node.address), node.format_level));
    let regions = status.region_format_levels.iter().filter(|(region, _)| **region != status.region);
    let regions = regions.map(|(region, level)| (format!("region {region}"), *level));
    let readers: Vec<_> = brokers.chain(storage_nodes).chain(regions).collect();

    let active = status.format_level;
    let newest = readers.iter().map(|(_, level)| *level).fold(active, u32::max);
    let behind: Vec<_> =
        readers.into_iter().filter(|(_, level)| *level < newest).map(|(name, _)| name).collect();
    if !behind.is_empty() {
        format!("{active}; level {newest} is not read yet by {}", joined(&behind))
    } else if newest > active {
        format!("{active}; `geminga cluster upgrade` raises it to {newest}")
    } else {
        active.to_string()
    }
}

fn describe(status: &ClusterStatus) -> String {
    let brokers = status.brokers.iter().map(|broker| [broker.address.clone(), broker.partitions.to_string()]);
    let nodes = status.storage_nodes.iter().map(|node| {
        let zone = node.zone.clone().unwrap_or_default();
        [node.id.clone(), node.address.clone(), zone, spelling(&node.state), node.ledgers.to_string()]
    });
    let short = status.under_replicated.iter().map(|ledger| {
        let [id, count, in_sync, out_of_sync] = copies(ledger);
        [id, ledger.label.clone(), count, in_sync, out_of_sync]
    });
    let reduced = match status.reduced_ledgers {
        0 => String::new(),
        count => format!("; {count} have fewer replicas than asked for, since the region is too small"),
    };
    [
        fields([
            ("Region", status.region.to_string()),
            ("All regions", joined(&status.regions)),
            ("Version", status.version.clone()),
            ("Format level", format_level(status)),
            (
                "Under-replicated",
                format!("{} of {} ledgers{reduced}", status.under_replicated_ledgers, status.ledgers),
            ),
        ]),
        table(["BROKER", "LOADED PARTITIONS"], brokers),
        table(["STORAGE NODE", "ADDRESS", "ZONE", "STATE", "LEDGERS"], nodes),
        table(["LEDGER", "OF", "COPIES", "IN SYNC", "OUT OF SYNC"], short),
    ]
    .concat()
}
