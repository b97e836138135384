//! What a broker and a storage node ask of each other's side to notice that a store or a directory is old.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use geminga_metadata::{Gate, Metadata, StoreId};
use geminga_storage::{LedgerId, NodeId, Witness};
use tokio::time::{sleep, timeout};

use crate::LedgerError;
use crate::ledgers::Shared;
use crate::record::Record;
use crate::records::{RECORDS, id_of};

/// A node that is slower than this is passed over, and is left to notice for itself.
const STATUS_WAIT: Duration = Duration::from_millis(500);
const ASK_EVERY: Duration = Duration::from_secs(1);

/// The ledgers whose records say that a node may have been sent part of them.
pub async fn assigned_to(metadata: &Metadata, node: NodeId) -> geminga_metadata::Result<Vec<LedgerId>> {
    let mut assigned = Vec::new();
    let mut pages = metadata.pages::<Record>(RECORDS, Metadata::PAGE_MAX);
    while let Some(page) = pages.try_next().await? {
        let held = page.items.iter().filter(|(_, record)| record.value.holders.contains(&node));
        assigned.extend(held.filter_map(|(key, _)| id_of(key)));
    }
    Ok(assigned)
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
        let asked = shared.directory.ids().into_iter().map(|node| ask(shared, gate, node, None));
        join_all(asked).await.into_iter().try_for_each(|answer| answer.map(drop))
    };
    shared.vouched.get_or_try_init(ask_all).await.copied()
}

/// Goes on asking for as long as it is polled, in case this broker has been given a copy of the store while the
/// storage nodes write to another.
pub(crate) async fn keep_asking(shared: &Shared) {
    let Some(gate) = shared.records.metadata.gate() else { return };
    let mut confirmed = BTreeMap::new();
    loop {
        sleep(ASK_EVERY).await;
        let nodes = shared.directory.ids();
        let asked = nodes.iter().map(|node| ask(shared, gate, *node, confirmed.get(node).copied()));
        let answers = join_all(asked).await;
        // A refusal is the gate's to report.
        confirmed = nodes.into_iter().zip(answers).filter_map(|(node, it)| Some((node, it.ok()??))).collect();
    }
}

/// Returns a node's latest witness, if it has said. One that is `confirmed` already costs no read of the store.
async fn ask(
    shared: &Shared,
    gate: &Gate,
    node: NodeId,
    confirmed: Option<(StoreId, u64)>,
) -> Result<Option<(StoreId, u64)>, LedgerError> {
    let Ok(Ok(status)) = timeout(STATUS_WAIT, shared.directory.send(node, |to| to.status())).await else {
        return Ok(None);
    };
    let Some((store, count)) = status.witnessed.filter(|latest| Some(*latest) != confirmed) else {
        return Ok(status.witnessed);
    };
    // The store is read second, so it cannot rightly be behind.
    let (metadata, key) = (&shared.records.metadata, Witness::key_of(node));
    let stored = metadata.get::<Witness>(&key).await?;
    let is_current = match gate.remembered().map(|known| known.lineage) {
        Some(lineage) if lineage.id == store => stored.as_ref().is_some_and(|it| it.value.count >= count),
        Some(lineage) => lineage.former.contains(&store),
        None => false,
    };
    if is_current {
        return Ok(status.witnessed);
    }
    let evidence = format!("storage node {node} has written since");
    gate.mark_older(&evidence, metadata.condition(&key, stored.map(|stored| stored.revision))).await?;
    Err(LedgerError::Unavailable(geminga_metadata::Refusal::Older(evidence).to_string()))
}
