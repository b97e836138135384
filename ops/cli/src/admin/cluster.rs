//! `geminga cluster`.

use anyhow::Result;
use geminga_client::admin::{ClusterStatus, ReplicaInfo};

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
