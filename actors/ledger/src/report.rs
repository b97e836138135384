//! Where copies are, for operators.

use std::collections::BTreeMap;

use geminga_protocol::admin::{ReplicaInfo, StorageNodeInfo};
use geminga_storage::{LedgerId, NodeId};

use crate::LedgerError;
use crate::ledgers::Shared;
use crate::record::Record;
use crate::roster::Roster;

const LISTED_MAX: usize = 100;

/// A region's storage, as in [`geminga_protocol::admin::ClusterStatus`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageStatus {
    /// Every storage node that is registered, live or not.
    pub storage_nodes: Vec<StorageNodeInfo>,
    /// How many ledgers there are.
    pub ledgers: u64,
    /// How many of them have fewer good copies than they should.
    pub under_replicated_ledgers: u64,
    /// The first 100 of those.
    pub under_replicated: Vec<ReplicaInfo>,
    /// How many have fewer replicas than were asked for, since the region is too small.
    pub reduced_ledgers: u64,
}

pub(crate) async fn describe(shared: &Shared, id: LedgerId) -> Result<ReplicaInfo, LedgerError> {
    let record = shared.records.load(id).await?;
    shared.directory.learn(&record.nodes()).await?;
    Ok(shared.directory.roster(|roster| replicas(roster, id, &record)))
}

pub(crate) async fn status(shared: &Shared) -> Result<StorageStatus, LedgerError> {
    shared.directory.survey().await?;
    let (mut status, mut counts) = (StorageStatus::default(), BTreeMap::<NodeId, u64>::new());
    let count = |id, record: &Record| {
        status.ledgers += 1;
        status.reduced_ledgers += u64::from(record.wanted_replicas.is_some());
        record.nodes().into_iter().for_each(|node| *counts.entry(node).or_default() += 1);
        let copies = shared.directory.roster(|roster| replicas(roster, id, record));
        status.under_replicated_ledgers += u64::from(copies.under_replicated);
        if copies.under_replicated && status.under_replicated.len() < LISTED_MAX {
            status.under_replicated.push(copies);
        }
    };
    shared.records.scan(count).await?;
    shared.directory.roster(|roster| {
        status.storage_nodes.extend(roster.nodes.iter().map(|(id, node)| {
            let ledgers = counts.get(id).copied().unwrap_or(0);
            StorageNodeInfo {
                id: id.to_string(),
                address: node.record.address.clone().unwrap_or_else(|| "in-process".into()),
                zone: Some(node.record.zone.clone()).filter(|zone| !zone.is_empty()),
                state: node.standing.state(ledgers),
                ledgers,
                format_level: node.record.level.0,
            }
        }));
    });
    status.storage_nodes.sort_by(|a, b| a.address.cmp(&b.address));
    Ok(status)
}

fn replicas(roster: &Roster, id: LedgerId, record: &Record) -> ReplicaInfo {
    let is_good = |node: &NodeId| {
        roster.standing(*node).serves_reads()
            && !record.doubted.contains(node)
            && !roster.is_damaged(*node, id)
    };
    let (in_sync, out_of_sync): (Vec<_>, Vec<_>) = record.nodes().into_iter().partition(is_good);
    let good = record.kept_on().map(|nodes| nodes.iter().filter(|node| is_good(node)).count() as u8);
    let copies = good.min().unwrap_or(record.spec.replicas);
    ReplicaInfo {
        ledger: id.0,
        label: record.spec.label.clone(),
        replicas: record.spec.replicas,
        wanted_replicas: record.wanted_replicas,
        copies,
        ack_quorum: record.spec.ack_quorum,
        in_sync: in_sync.iter().map(NodeId::to_string).collect(),
        out_of_sync: out_of_sync.iter().map(NodeId::to_string).collect(),
        under_replicated: copies < record.spec.replicas,
        has_losses: !record.lost.is_empty(),
    }
}
