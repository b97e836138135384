//! Telling storage nodes of deleted ledgers.
//!
//! A deletion record is cleared once each holder has been told, or has a note waiting for its return. So a
//! node that is down costs the others nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use geminga_metadata::Metadata;
use geminga_runtime::Backoff;
use geminga_storage::{LedgerId, NodeId};
use tokio::time::timeout;

use crate::LedgerError;
use crate::format::Note;
use crate::ledgers::Shared;
use crate::records::{GAINED_HOLDERS, Holders, Removal, id_of, key};

/// Each takes two operations of a transaction, and leaves room for notes.
const BATCH: usize = 32;
const RECONCILE_EVERY: Duration = Duration::from_secs(60);

/// Runs for as long as it is polled.
pub(crate) async fn announce(shared: &Shared) {
    join_all(Removal::ALL.map(|removal| announce_kind(shared, removal))).await;
}

async fn announce_kind(shared: &Shared, removal: Removal) {
    let mut hints = shared.records.metadata.watch(removal.records()).ready_chunks(1024);
    let mut seen = 0;
    let (mut backoff, mut notes_due) = (Backoff::new(Duration::from_millis(100), RECONCILE_EVERY), true);
    loop {
        let round = async {
            notes_due |= tell_holders(shared, removal).await?;
            if notes_due {
                notes_due = !deliver_notes(shared, removal).await?;
            }
            Ok::<_, LedgerError>(!notes_due)
        };
        let wait = if round.await == Ok(true) {
            backoff.reset();
            RECONCILE_EVERY
        } else {
            backoff.step()
        };
        let nodes_changed = async {
            tokio::select! {
                biased;
                () = shared.directory.changed(&mut seen) => true,
                _ = hints.next() => false,
            }
        };
        notes_due |= timeout(wait, nodes_changed).await.unwrap_or(true);
    }
}

/// The deleted ledgers that some node has yet to hear of.
pub(crate) async fn undelivered(metadata: &Metadata) -> Result<BTreeSet<LedgerId>, LedgerError> {
    let mut ledgers = BTreeSet::new();
    for removal in Removal::ALL {
        // In this order, one that moves from a record to a note meanwhile is not missed.
        let records = metadata.list_all::<Holders>(removal.records()).await?;
        let notes = metadata.list_all::<Note>(removal.notes()).await?;
        ledgers.extend(records.iter().filter_map(|(key, _)| id_of(key)));
        ledgers.extend(notes.into_iter().flat_map(|(_, note)| note.value.0));
    }
    Ok(ledgers)
}

/// Clears every deletion record, and says whether that left a note.
async fn tell_holders(shared: &Shared, removal: Removal) -> Result<bool, LedgerError> {
    let (metadata, mut noted) = (&shared.records.metadata, false);
    loop {
        let page = metadata.list::<Holders>(removal.records(), None, BATCH).await?;
        let deleted = page.items.into_iter().filter_map(|(key, it)| Some((id_of(&key)?, it.value.0)));
        let deleted = try_join_all(deleted.map(|(id, mut holders)| async move {
            let gained = metadata.get::<Holders>(&key(GAINED_HOLDERS, id)).await?;
            holders.extend(gained.into_iter().flat_map(|gained| gained.value.0));
            Ok::<_, LedgerError>((id, holders))
        }));
        let (mut by_node, mut txn) = (BTreeMap::<NodeId, Vec<LedgerId>>::new(), metadata.txn());
        for (id, holders) in deleted.await? {
            holders.into_iter().for_each(|node| by_node.entry(node).or_default().push(id));
            txn = txn
                .when_exists(&key(removal.records(), id))
                .delete(&key(removal.records(), id))
                .delete(&key(GAINED_HOLDERS, id));
        }
        if by_node.is_empty() {
            return Ok(noted);
        }
        shared.directory.learn(&by_node.keys().copied().collect::<BTreeSet<_>>()).await?;
        let told =
            join_all(by_node.iter().map(|(node, ledgers)| tell(shared, *node, removal, ledgers.clone())))
                .await;
        for ((node, ledgers), _) in by_node.into_iter().zip(told).filter(|(_, told)| !told) {
            txn = txn.put(&key(&format!("{}{node}/", removal.notes()), ledgers[0]), &Note(ledgers));
            noted = true;
        }
        // After a conflict, another broker has done the same.
        let _ = txn.commit().await?;
    }
}

/// Says whether every node that answers now has no notes left. Those for a node that was given up, or
/// decommissioned and turned off, are dropped.
async fn deliver_notes(shared: &Shared, removal: Removal) -> Result<bool, LedgerError> {
    let (metadata, mut delivered) = (&shared.records.metadata, true);
    for node in shared.directory.ids() {
        let prefix = format!("{}{node}/", removal.notes());
        let standing = shared.directory.standing(node);
        let is_dismissed = standing.given_up || (standing.leaving && standing.lost);
        while is_dismissed || can_hear(shared, node) {
            let notes = metadata.list::<Note>(&prefix, None, BATCH).await?.items;
            if notes.is_empty() {
                break;
            }
            let ledgers = notes.iter().flat_map(|(_, note)| note.value.0.clone()).collect();
            if !is_dismissed && !tell(shared, node, removal, ledgers).await {
                delivered = false;
                break;
            }
            let clear =
                notes.iter().fold(metadata.txn(), |txn, (key, _)| txn.delete(&format!("{prefix}{key}")));
            let _ = clear.commit().await?;
        }
    }
    Ok(delivered)
}

fn can_hear(shared: &Shared, node: NodeId) -> bool {
    let standing = shared.directory.standing(node);
    // If a node that was given up returns, it may have the only copy of a ledger that was deleted as empty.
    standing.takes(crate::LedgerClass::State) && !standing.given_up
}

async fn tell(shared: &Shared, node: NodeId, removal: Removal, ledgers: Vec<LedgerId>) -> bool {
    if !can_hear(shared, node) {
        return false;
    }
    let told = shared.directory.call(node, |to| match removal {
        Removal::Delete => to.delete(ledgers),
        Removal::Erase => to.erase(ledgers),
    });
    told.await.is_ok()
}
