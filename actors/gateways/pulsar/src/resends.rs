//! Tells the sends that a producer repeats in a transaction after it has reconnected.
//!
//! Without the policy `--deduplication` its sequence ids mean nothing, and a repeat would be committed beside its original.
//! But a repeat has the very bytes of that, publish time and sequence id included, and so can be looked for in the log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::Duration;

use geminga_broker::{PartitionHandle, Read, Scope};
use geminga_entry::Entry;
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Offset, Result};
use geminga_runtime::MemoryPool;

const READ_BYTES: usize = 1 << 20;
/// Only a transaction's latest sends can be unconfirmed.
const SENDS_MAX: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Resends {
    /// The transactions that were open when the producer attached and that it has not sent in since, and where each lies.
    unread: BTreeMap<TransactionId, Range<Offset>>,
    /// The hashes of what it had stored in the others.
    stored: BTreeSet<u64>,
}

impl Resends {
    /// For a producer that has just attached, and whose earlier writes are thus all in the log.
    pub fn new(partition: &PartitionHandle) -> Self {
        let end = partition.high_watermark();
        let open = partition.open_transactions().into_iter();
        let unread = open.filter_map(|(id, open)| Some((id, open.offsets.first()?..end)));
        Self { unread: unread.collect(), stored: BTreeSet::new() }
    }

    pub async fn is_repeat(
        &mut self,
        entry: &Entry,
        partition: &PartitionHandle,
        reads: &MemoryPool,
    ) -> Result<bool> {
        let Some(id) = entry.envelope.written_in().filter(|_| !entry.envelope.deduplicated) else {
            return Ok(false);
        };
        if let Some(mut rest) = self.unread.remove(&id) {
            let mut latest = VecDeque::new();
            while !rest.is_empty() {
                let read = Read { from: rest.start, bytes_max: READ_BYTES, scope: Scope::Uncommitted };
                let page = partition.read(read, Duration::ZERO, reads).await?;
                let is_own = |stored: &Entry| {
                    stored.envelope.written_in() == Some(id)
                        && stored.envelope.producer == entry.envelope.producer
                };
                latest.extend(page.entries.iter().filter(|stored| is_own(stored)).map(|stored| hash(stored)));
                latest.drain(..latest.len().saturating_sub(SENDS_MAX));
                rest.start = page.span.end.max(rest.start + 1);
            }
            self.stored.extend(latest);
        }
        Ok(!self.stored.is_empty() && self.stored.remove(&hash(entry)))
    }
}

fn hash(entry: &Entry) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((entry.envelope.written_in(), &entry.body))
}
