//! Marking a storage node as leaving. Writers and repair do the rest.

use geminga_storage::NodeId;

use crate::LedgerError;
use crate::directory::{GIVEN_UP, LEAVING};
use crate::ledgers::Shared;
use crate::record::Record;
use crate::roster::Seen;

pub(crate) async fn decommission(shared: &Shared, name: &str, leaving: bool) -> Result<(), LedgerError> {
    shared.directory.survey().await?;
    let node = shared.directory.roster(|roster| {
        // An address means the node that has it now, and not an earlier life.
        let node = roster.named(name).max_by_key(|node| {
            (
                matches!(node.standing.seen, Seen::Answering(_)),
                node.standing.seen != Seen::Replaced,
                node.standing.life,
            )
        });
        node.map(|node| node.record.id)
    });
    let node = node.ok_or_else(|| LedgerError::no_such_node(name))?;
    let (txn, key) = (shared.records.metadata.txn(), format!("{LEAVING}{node}"));
    let txn = if leaving {
        require_room(shared, node).await?;
        txn.put(&key, &())
    } else {
        txn.delete(&key).delete(&format!("{GIVEN_UP}{node}"))
    };
    // It has no conditions, so it cannot conflict.
    let _ = txn.commit().await?;
    shared.directory.list().await
}

/// Without this the node could never leave, and its topics could open no more ledgers.
async fn require_room(shared: &Shared, node: NodeId) -> Result<(), LedgerError> {
    let mut replicas = 0;
    let note = |_, record: &Record| {
        if record.nodes().contains(&node) {
            replicas = replicas.max(record.replicas());
        }
    };
    shared.records.scan(note).await?;
    let staying =
        shared.directory.roster(|roster| roster.registered(|id, standing| id != node && !standing.lost));
    if staying < replicas {
        return Err(LedgerError::Invalid(format!(
            "storage node {node} holds ledgers with {replicas} replicas, and only {staying} nodes would stay: \
             start another storage node first"
        )));
    }
    Ok(())
}
