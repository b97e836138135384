//! Ledgers that storage nodes hold and the metadata store does not list.
//!
//! That the store does not list a ledger is no reason to erase it: the store may have been restored. So one is
//! deleted only if some storage node has recorded its deletion, as when another node's directory is an old copy
//! that missed it. The others are kept, and reported.

use std::collections::{BTreeMap, BTreeSet};

use geminga_runtime::{ProblemKind, Severity};
use geminga_storage::{LedgerId, NodeId};

use crate::deletion::undelivered;
use crate::ledgers::Shared;
use crate::read::is_deleted_on;
use crate::{LedgerError, records};

pub(super) const UNLISTED: ProblemKind =
    ProblemKind { name: "ledgers-unlisted", severity: Severity::Warning };
const NAMED_MAX: usize = 5;

/// Looks into what each node held before a scan of the records, less what that scan found.
pub(super) async fn review(
    shared: &Shared,
    holdings: &BTreeMap<NodeId, BTreeSet<LedgerId>>,
    listed: &BTreeSet<LedgerId>,
) -> Result<(), LedgerError> {
    let held = holdings.values().flatten().filter(|id| **id != LedgerId::PROBE);
    let mut unlisted: BTreeSet<_> = held.filter(|id| !listed.contains(id)).copied().collect();
    if !unlisted.is_empty() {
        // A deletion goes from the record to these notes, and from them to the nodes, which are asked last.
        let undelivered = undelivered(&shared.records.metadata).await?;
        unlisted.retain(|id| !undelivered.contains(id));
    }
    let nodes: Vec<_> = holdings.keys().copied().collect();
    let mut kept = Vec::new();
    for id in unlisted {
        if is_deleted_on(&shared.directory, &nodes, id).await? {
            let holders = holdings.iter().filter(|(_, ledgers)| ledgers.contains(&id)).map(|(node, _)| *node);
            // Nothing says any more whether it was to be erased, so it is.
            let txn = records::note_deletion(
                shared.records.metadata.txn(),
                id,
                records::Removal::Erase,
                holders.collect(),
            );
            // It has no conditions, so it cannot conflict.
            let _ = txn.commit().await?;
        } else {
            kept.push(id.to_string());
        }
    }
    if kept.is_empty() {
        shared.env.problems.clear(UNLISTED, "");
        return Ok(());
    }
    let message = format!(
        "storage nodes hold {} ledgers that belong to no topic that the metadata store knows of, such as {}. \
         They are kept. `geminga cluster recover --force` puts back those that fit",
        kept.len(),
        kept[..kept.len().min(NAMED_MAX)].join(", ")
    );
    shared.env.problems.raise(UNLISTED, "", message);
    Ok(())
}
