//! What a broker and a storage node ask of each other's side to notice that a store or a directory is old.

use std::time::Duration;

use futures::future::join_all;
use geminga_metadata::{Gate, Metadata};
use geminga_storage::{LedgerId, NodeId, Witness};
use tokio::time::timeout;

use crate::LedgerError;
use crate::ledgers::Shared;
use crate::record::Record;
use crate::records::{RECORDS, id_of};

/// A node that is slower than this is passed over, and is left to notice for itself.
const STATUS_WAIT: Duration = Duration::from_millis(500);

/// The ledgers whose records say that a node may have been sent part of them.
pub async fn assigned_to(metadata: &Metadata, node: NodeId) -> geminga_metadata::Result<Vec<LedgerId>> {
    let mut assigned = Vec::new();
    let mut after = None;
    loop {
        let page = metadata.list::<Record>(RECORDS, after.as_deref(), Metadata::PAGE_MAX).await?;
        let held = page.items.iter().filter(|(_, record)| record.value.holders.contains(&node));
        assigned.extend(held.filter_map(|(key, _)| id_of(key)));
        after = page.next;
        if after.is_none() {
            return Ok(assigned);
        }
    }
}

/// Fails if a storage node has seen a later state of the metadata store. It asks once in the broker's life.
///
/// A broker that has just started remembers nothing, and storage nodes that are running may take a second to
/// notice an older store, or be cut off from it. Meanwhile the broker would continue a chain that has a later
/// ledger than the store knows of, and give its offsets out again.
pub(crate) async fn require_current_store(shared: &Shared) -> Result<(), LedgerError> {
    let Some(gate) = shared.records.metadata.gate() else { return Ok(()) };
    let ask_all = async || {
        shared.directory.list().await?;
        let asked = shared.directory.ids().into_iter().map(|node| ask(shared, gate, node));
        join_all(asked).await.into_iter().collect::<Result<(), _>>()
    };
    shared.vouched.get_or_try_init(ask_all).await.copied()
}

async fn ask(shared: &Shared, gate: &Gate, node: NodeId) -> Result<(), LedgerError> {
    let Ok(Ok(status)) = timeout(STATUS_WAIT, shared.directory.send(node, |to| to.status())).await else {
        return Ok(());
    };
    let Some((store, count)) = status.witnessed else { return Ok(()) };
    // The store is read second, so it cannot rightly be behind.
    let (metadata, key) = (&shared.records.metadata, Witness::key_of(node));
    let stored = metadata.get::<Witness>(&key).await?;
    let is_current = match gate.remembered().map(|known| known.lineage) {
        Some(lineage) if lineage.id == store => stored.as_ref().is_some_and(|it| it.value.count >= count),
        Some(lineage) => lineage.former.contains(&store),
        None => false,
    };
    if is_current {
        return Ok(());
    }
    let evidence = format!("storage node {node} has written since");
    gate.mark_older(&evidence, metadata.condition(&key, stored.map(|stored| stored.revision))).await?;
    Err(LedgerError::Unavailable(geminga_metadata::Refusal::Older(evidence).to_string()))
}
