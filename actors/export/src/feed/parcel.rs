//! Walks the selected messages of some stored batches, with no allocation per message.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use geminga_client::Bytes;
use geminga_client::scan::Delivery;
use geminga_protocol::batch::{Batch, Record};
use geminga_protocol::{Error, MessageId, Offset, Result};

use crate::data::Decoder;
use crate::plan::Plan;

/// A run of one partition's offsets.
pub(crate) struct Parcel {
    pub(super) plan: Arc<Plan>,
    pub partition: u32,
    pub offsets: Range<Offset>,
    /// Those of them that retention has removed.
    pub expired: Range<Offset>,
    /// The offset and id of a message in the last of its batches, selected or not.
    pub landmark: Option<(Offset, MessageId)>,
    pub(super) entries: VecDeque<Entry>,
}

/// The offset and id of the first message that a batch delivers.
pub(crate) fn first_of(partition: u32, delivery: &Delivery) -> Option<(Offset, MessageId)> {
    let offset = delivery.wanted.first()?.start;
    let sequence = delivery.sequence + (offset - delivery.offset);
    Some((offset, MessageId { origin: delivery.origin.clone(), partition, sequence }))
}

/// What the messages of one stored batch share.
pub(crate) struct Entry {
    pub partition: u32,
    pub delivery: Delivery,
    /// Each message's id, up to its sequence.
    pub id_prefix: String,
    joined: Option<Result<Bytes>>,
    decoder: Arc<Decoder>,
    /// Opened only when its turn comes, since it may grow a thousandfold.
    batch: Option<Result<Batch>>,
    /// The offsets below this have been walked.
    next: Offset,
}

impl Entry {
    pub(super) fn new(
        partition: u32,
        delivery: Delivery,
        joined: Option<Result<Bytes>>,
        decoder: Arc<Decoder>,
    ) -> Self {
        let id_prefix = format!("{}/{partition}/", delivery.origin);
        Self { partition, delivery, id_prefix, joined, decoder, batch: None, next: 0 }
    }
}

/// One message.
pub(crate) struct Row<'a> {
    pub entry: &'a Entry,
    pub offset: Offset,
    /// Its fields, if its batch opens.
    pub record: Option<Record<'a>>,
    /// Why it has no record, or no value.
    pub unreadable: Option<&'a Error>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.record.as_ref()?.value
    }

    /// Its number within its origin.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.entry.delivery.sequence.wrapping_add(self.offset.wrapping_sub(self.entry.delivery.offset))
    }

    pub fn decoder(&self) -> &'a Decoder {
        &self.entry.decoder
    }

    pub fn place(&self) -> String {
        format!("partition {}, offset {}", self.entry.partition, self.offset)
    }
}

/// What a visitor did with a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Walk {
    On,
    /// It did not take the row, and the next walk starts with it.
    Pause,
}

impl Parcel {
    /// Visits the rows that are left, until the visitor pauses or fails.
    pub fn walk<E>(&mut self, mut visit: impl FnMut(&Row<'_>) -> Result<Walk, E>) -> Result<Walk, E> {
        while let Some(entry) = self.entries.front_mut() {
            let batch = entry.batch.take().unwrap_or_else(|| Batch::open(&entry.delivery.batch.0));
            if let Some(offset) = walk_entry(entry, &batch, &self.plan, &mut visit)? {
                (entry.next, entry.batch) = (offset, Some(batch));
                return Ok(Walk::Pause);
            }
            self.entries.pop_front();
        }
        Ok(Walk::On)
    }

    /// Where the expired offsets are.
    pub fn describe_expired(&self) -> String {
        let Range { start, end } = self.expired;
        format!("partition {}, offsets {start} to {}", self.partition, end.saturating_sub(1))
    }
}

/// Returns the offset at which the visitor paused.
fn walk_entry<E>(
    entry: &Entry,
    batch: &Result<Batch>,
    plan: &Plan,
    visit: &mut impl FnMut(&Row<'_>) -> Result<Walk, E>,
) -> Result<Option<Offset>, E> {
    let (mut records, mut at) = (batch.as_ref().ok().map(Batch::records), entry.delivery.offset);
    for offset in entry.delivery.wanted.iter().flat_map(|range| range.start.max(entry.next)..range.end) {
        let mut record = records.as_mut().and_then(|records| records.nth(offset.saturating_sub(at) as usize));
        at = offset + 1;
        let too_short;
        let unreadable = match (&mut record, &entry.joined, batch) {
            (Some(record), ..) if !plan.filter.admits(record.publish_time) => continue,
            (Some(_), None, _) => None,
            (Some(record), Some(joined), _) => {
                record.value = joined.as_deref().ok();
                joined.as_ref().err()
            }
            (None, _, Err(error)) => Some(error),
            (None, _, Ok(_)) => {
                too_short = Error::invalid("its batch is too short to hold it");
                Some(&too_short)
            }
        };
        if visit(&Row { entry, offset, record, unreadable })? == Walk::Pause {
            return Ok(Some(offset));
        }
    }
    Ok(None)
}
