//! The record of what was written off. It outlives the ledgers, so that a loss can be looked up later.

use std::time::Duration;

use futures::StreamExt;
use geminga_protocol::Timestamp;
use geminga_protocol::admin::{LossInfo, LossReport, LostOffsets};
use geminga_runtime::{ProblemKind, Severity};
use geminga_storage::LedgerId;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::LedgerError;
use crate::ledgers::Shared;
use crate::records::{key, retry_while_unavailable};

const LOSSES: &str = "ledgers/losses/";
const LISTED_MAX: usize = 1000;

const ENTRIES_LOST: ProblemKind = ProblemKind { name: "entries-lost", severity: Severity::Warning };
/// How long a loss is a problem. Nothing can mend one, so it must not keep an alert firing for ever.
const WARN_FOR: Duration = Duration::from_secs(24 * 3600);
const LOOK_EVERY: Duration = Duration::from_secs(600);
/// Losses come in bursts, and each takes effect just after it is recorded.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// A [`LossInfo`] as it is stored, under its ledger's id.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Loss {
    label: String,
    offsets: Vec<(u64, Option<u64>)>,
    entries_lost: u64,
    entries_kept: u64,
    end_lost: bool,
    nodes: Vec<String>,
    accepted: Timestamp,
}

impl geminga_metadata::Record for Loss {
    const KIND: &'static str = "ledger's loss";
}

pub(super) async fn record(shared: &Shared, loss: LossInfo) -> Result<(), LedgerError> {
    let LossInfo { ledger, label, offsets, entries_lost, entries_kept, end_lost, nodes, .. } = loss;
    let end = if end_lost { ", and whatever followed them" } else { "" };
    tracing::error!("ledger {ledger} of {label} keeps {entries_kept} entries, and loses {entries_lost}{end}");
    let offsets = offsets.iter().map(|lost| (lost.start, lost.end)).collect();
    let accepted = shared.env.clock.now();
    let loss = Loss { label, offsets, entries_lost, entries_kept, end_lost, nodes, accepted };
    // It has no conditions, so it cannot conflict.
    let _ = shared.records.metadata.txn().put(&key(LOSSES, LedgerId(ledger)), &loss).commit().await?;
    Ok(())
}

/// Every loss that was accepted.
pub(crate) async fn list(shared: &Shared) -> Result<Vec<LossInfo>, LedgerError> {
    let stored = shared.records.metadata.list_all::<Loss>(LOSSES).await?;
    let describe = |ledger, loss: Loss| LossInfo {
        ledger,
        label: loss.label,
        offsets: loss.offsets.into_iter().map(|(start, end)| LostOffsets { start, end }).collect(),
        entries_lost: loss.entries_lost,
        entries_kept: loss.entries_kept,
        end_lost: loss.end_lost,
        nodes: loss.nodes,
        accepted: Some(loss.accepted),
    };
    Ok(stored.into_iter().filter_map(|(key, loss)| Some(describe(key.parse().ok()?, loss.value))).collect())
}

/// Counts losses, and lists as many as an answer has room for.
pub(crate) fn report(mut losses: Vec<LossInfo>) -> LossReport {
    let start = |loss: &LossInfo| loss.offsets.first().map(|lost| lost.start);
    losses.sort_by(|one, other| (&one.label, start(one)).cmp(&(&other.label, start(other))));
    let ledgers = losses.len() as u64;
    losses.truncate(LISTED_MAX);
    LossReport { silent: Vec::new(), answering: Vec::new(), ledgers, losses }
}

/// Keeps a problem raised while there is a recent loss, for as long as it is polled.
pub(crate) async fn warn(shared: &Shared) {
    let mut hints = shared.records.metadata.watch(LOSSES).ready_chunks(1024);
    loop {
        if let Ok(losses) = retry_while_unavailable(|| list(shared)).await {
            let time = shared.env.clock.time();
            let is_recent = |loss: &&LossInfo| loss.accepted.is_some_and(|at| time.age(at) < WARN_FOR);
            let recent: Vec<_> = losses.iter().filter(is_recent).collect();
            if let Some(example) = recent.first() {
                let message = format!(
                    "{} ledger(s), such as {}, lost entries in the last day, with storage nodes that were given \
                     up: `geminga cluster losses` lists them",
                    recent.len(),
                    example.label
                );
                shared.env.problems.raise(ENTRIES_LOST, "", message);
                // They may have been counted as unreadable.
                shared.census_wanted.notify_one();
            } else {
                shared.env.problems.clear(ENTRIES_LOST, "");
            }
        }
        drop(timeout(LOOK_EVERY, hints.next()).await);
        sleep(SETTLE_TIME).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_keeps_its_stored_form() {
        let loss = Loss {
            label: "t/0 data".into(),
            offsets: vec![(4, Some(6)), (9, None)],
            entries_lost: 2,
            entries_kept: 3,
            end_lost: true,
            nodes: vec!["a".into()],
            accepted: Timestamp(9),
        };
        let stored = r#"{"label":"t/0 data","offsets":[[4,6],[9,null]],"entries_lost":2,"entries_kept":3,"end_lost":true,"nodes":["a"],"accepted":9}"#;
        assert_eq!(serde_json::to_string(&loss).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Loss>(stored).unwrap(), loss);
    }
}
