//! The last message that a partition has copied, by which it tells whether the source still has the same log.
//!
//! Leaders' epochs are not enough. A lone broker of Kafka that loses its unsynced writes can come back under the same
//! epoch, and give the same offsets to other messages.

use geminga_broker::{PartitionHandle, Scope};
use geminga_entry::Entry;
use geminga_entry::kafka::Body;
use geminga_protocol::{Offset, Result};
use ring::digest::{Context, SHA256};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Anchor {
    pub offset: Offset,
    /// Of its time, key and value. Compaction on either side may have rewritten the batch around it.
    digest: Vec<u8>,
}

impl Anchor {
    /// `None` if the partition has no message that can be opened.
    pub async fn last_of(partition: &PartitionHandle) -> Result<Option<Self>> {
        let Some(entry) = partition.last_entry(Scope::Log).await? else { return Ok(None) };
        Ok(entry.envelope.offsets_from(0).last().and_then(|held| Self::within(&entry, held.end - 1)))
    }

    /// Whether the source's entries from its offset on have the same message there. `None` if they have none there.
    pub fn is_among(&self, entries: &[Entry]) -> Option<bool> {
        Some(Self::within(entries.first()?, self.offset)? == *self)
    }

    fn within(entry: &Entry, offset: Offset) -> Option<Self> {
        let index = offset.checked_sub(entry.envelope.offset)?;
        let opened = Body::parse(entry.body.clone()).and_then(|body| body.open()).ok()?;
        let record = opened.records().find(|record| u64::from(record.index) == index)?;
        let mut digest = Context::new(&SHA256);
        digest.update(&record.time.to_be_bytes());
        for field in [record.key, record.value] {
            digest.update(&field.map_or(-1, |field| field.len() as i64).to_be_bytes());
            digest.update(field.unwrap_or_default());
        }
        Some(Self { offset, digest: digest.finish().as_ref().into() })
    }
}
