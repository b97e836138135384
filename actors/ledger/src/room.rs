//! How much room ledgers take, and how much storage nodes lack.

use futures::future::join_all;
use geminga_storage::{EntryData, Health, LedgerId, NodeId, Status};

use crate::read::Source;
use crate::{LedgerError, Ledgers};

/// A node is nearly full with less than one part in this many of its room left.
const NEARLY_FULL_PARTS: u64 = 10;
const SAMPLES: u64 = 8;
const SAMPLE_BYTES: usize = 128 << 10;

/// A storage node that is nearly full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// Its id, as reports give it.
    pub node: String,
    /// How much would have to go for it not to be.
    pub bytes: u64,
    /// The size of its log on disk, which falls for as long as it reclaims space.
    pub bytes_used: u64,
}

/// Asks every storage node that is answering, and returns those that are nearly full.
pub async fn shortages(ledgers: &Ledgers) -> Vec<Shortage> {
    let directory = &ledgers.0.directory;
    let ask = |id: NodeId| async move {
        let status = directory.call(id, |node| node.status()).await.ok()?;
        Some(Shortage { node: id.to_string(), bytes: bytes_lacking(&status), bytes_used: status.bytes_used })
    };
    let answering = directory.ids().into_iter().filter(|id| directory.standing(*id).serves_reads());
    let answers = join_all(answering.map(ask)).await;
    answers.into_iter().flatten().filter(|shortage| shortage.bytes > 0).collect()
}

/// How much a node must lose to be no longer nearly full. Space that it has yet to reclaim counts as room, for up
/// to half of what it should have left.
fn bytes_lacking(status: &Status) -> u64 {
    let all = status.bytes_used.saturating_add(status.bytes_free);
    let wanted = all / NEARLY_FULL_PARTS;
    let lacking =
        status.bytes_live.saturating_sub(all - wanted).max((wanted / 2).saturating_sub(status.bytes_free));
    // A node that refuses writes needs room whatever its figures say, and one that has failed can make none.
    match status.health {
        Health::Up => lacking,
        Health::Full => lacking.max(1),
        Health::Failed => 0,
    }
}

/// The size of a closed ledger's bodies, from a few runs of its entries. It is exact for a small ledger.
pub async fn estimate_bytes(ledgers: &Ledgers, id: LedgerId, entries: u64) -> Result<u64, LedgerError> {
    let source = Source::new(ledgers.clone(), id, None);
    let (mut total, stride) = (0, entries.div_ceil(SAMPLES).max(1));
    for first in (0..entries).step_by(stride as usize) {
        let end = entries.min(first + stride);
        let run = source.read(first, end, SAMPLE_BYTES).await?;
        let bytes: u64 = run.iter().map(|entry| entry.body.len() as u64).sum();
        total += bytes * (end - first) / (run.len() as u64).max(1);
    }
    Ok(total)
}

/// The last entry of a closed ledger that has this many, if it has any.
pub async fn last_entry(
    ledgers: &Ledgers,
    id: LedgerId,
    entries: u64,
) -> Result<Option<EntryData>, LedgerError> {
    let Some(last) = entries.checked_sub(1) else { return Ok(None) };
    Ok(Source::new(ledgers.clone(), id, None).read(last, entries, 1).await?.pop())
}
