//! Walks the selected messages of some stored batches, with no allocation per message.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use geminga_client::Bytes;
use geminga_client::scan::Delivery;
use geminga_protocol::batch::{Batch, Record};
use geminga_protocol::registry::SchemaId;
use geminga_protocol::{Error, MessageId, Offset, Result};

use crate::data::{Choice, Decoder, Prefixed};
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
    /// Set if values are parsed.
    pub(super) prefixed: Option<Arc<Prefixed>>,
    /// The schema that the next row names, if the walk has paused for that.
    pub(super) awaited: Option<SchemaId>,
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
    decoder: &'a Decoder,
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
        self.decoder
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
    /// Visits the rows that are left, until the visitor pauses or fails, or a row needs [`Parcel::fetch_schema`].
    pub fn walk<E>(&mut self, mut visit: impl FnMut(&Row<'_>) -> Result<Walk, E>) -> Result<Walk, E> {
        while let Some(entry) = self.entries.front_mut() {
            let batch = entry.batch.take().unwrap_or_else(|| Batch::open(&entry.delivery.batch.0));
            // A message that names a version of its topic's schema is read by that.
            let prefixed = self.prefixed.as_deref().filter(|_| entry.delivery.schema.is_none());
            if let Some((offset, awaited)) = walk_entry(entry, &batch, &self.plan, prefixed, &mut visit)? {
                (entry.next, entry.batch, self.awaited) = (offset, Some(batch), awaited);
                return Ok(Walk::Pause);
            }
            self.entries.pop_front();
        }
        Ok(Walk::On)
    }

    /// Gets the schema that the walk has paused for. False if it paused for its visitor.
    pub async fn fetch_schema(&mut self) -> Result<bool> {
        let (Some(prefixed), Some(id)) = (self.prefixed.clone(), self.awaited.take()) else {
            return Ok(false);
        };
        prefixed.fetch(id).await.map(|()| true)
    }

    /// Where the expired offsets are.
    pub fn describe_expired(&self) -> String {
        let Range { start, end } = self.expired;
        format!("partition {}, offsets {start} to {}", self.partition, end.saturating_sub(1))
    }
}

/// Returns the offset at which it paused, and the schema if that is what it paused for.
fn walk_entry<E>(
    entry: &Entry,
    batch: &Result<Batch>,
    plan: &Plan,
    prefixed: Option<&Prefixed>,
    visit: &mut impl FnMut(&Row<'_>) -> Result<Walk, E>,
) -> Result<Option<(Offset, Option<SchemaId>)>, E> {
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
        let value = record.as_ref().and_then(|record| record.value);
        let choice = prefixed.zip(value).map(|(prefixed, value)| prefixed.choose(value, &entry.decoder));
        let decoder = match &choice {
            None | Some(Choice::Usual) => &entry.decoder,
            Some(Choice::Own(decoder)) => decoder,
            Some(Choice::Unknown(id)) => return Ok(Some((offset, Some(*id)))),
        };
        if visit(&Row { entry, offset, record, unreadable, decoder })? == Walk::Pause {
            return Ok(Some((offset, None)));
        }
    }
    Ok(None)
}
