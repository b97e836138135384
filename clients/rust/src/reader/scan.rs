//! Reading fixed ranges of offsets in whole batches, for export. It hands out wire types, so it is not for applications.
//!
//! A [`Scan`] keeps no position and reads nothing ahead, so its user decides how much is in memory. It stays in the
//! region that it was opened in.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use geminga_protocol::messaging::Delivery;
use geminga_protocol::messaging::Fetch;
use serde::{Deserialize, Serialize};

use super::partition::{Found, Plan};
use super::span::Span;
use crate::chunks::Caps;
use crate::cluster::{Cluster, Topic};
use crate::position::{is_whole_from, locate};
use crate::{Bytes, Error, ErrorCode, Offset, Origin, Position, Result, SchemaInfo, SchemaVersion};
use crate::{Timestamp, TopicId, TopicName};

/// One life of a topic, open for reading. Clones share it.
#[derive(Clone)]
pub struct Scan {
    topic: Arc<Topic>,
    id: TopicId,
}

/// Some offsets of one partition. It can be stored, or sent to another process that is to read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Slice {
    /// The partition.
    pub partition: u32,
    /// The partition's own origin, which these offsets belong to.
    pub origin: Origin,
    /// The offsets.
    pub offsets: Range<Offset>,
    /// Where the compacted view ends, if that is to be read.
    pub view_end: Option<Offset>,
    /// Whether its end is only where the partition ended, so that its reader goes on with a [`Scan::sequel`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open_ended: bool,
}

/// What one fetch brought.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page {
    /// The offsets that it speaks for, from where the slice starts.
    pub slice: Slice,
    /// Those of them that retention has removed.
    pub expired: Range<Offset>,
    /// The batches, in order. Of a chunked message only the last chunk is here, for [`Scan::join`].
    pub deliveries: Vec<Delivery>,
    /// The size of all that was fetched.
    pub bytes: usize,
    /// Whether compaction can take messages out of what is read.
    pub is_compacted: bool,
}

impl Scan {
    pub(crate) async fn open(cluster: &Arc<Cluster>, topic: &str) -> Result<Self> {
        let topic = Arc::new(Topic::open_for_reading(cluster, topic.parse()?).await?.pinned());
        Ok(Self { id: topic.id(), topic })
    }

    /// The topic's name.
    pub fn topic(&self) -> &TopicName {
        &self.topic.name
    }

    /// The topic's life.
    pub fn topic_id(&self) -> TopicId {
        self.id
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> u32 {
        self.topic.partitions()
    }

    /// All that a partition holds now: its log, or with `compacted` its compacted view and the log after that.
    pub async fn extent(&self, partition: u32, compacted: bool) -> Result<Slice> {
        let first = self.plan(compacted).fetch(&Span::new(partition, 0, Offset::MAX), 0, 1, 0).await?;
        let wanted = first.deliveries.first().and_then(|delivery| delivery.wanted.first());
        let offsets = wanted.map_or(first.next, |wanted| wanted.start).min(first.end)..first.end;
        // An empty partition answers with what was asked.
        let view_end = first.view_end.map(|end| if end == Fetch::VIEW_FRESH { 0 } else { end });
        Ok(Slice { partition, origin: first.origin, offsets, view_end, is_open_ended: false })
    }

    /// The first offset in a partition's log whose publish time is `time` or later. Earlier times may follow it.
    pub async fn published_from(&self, partition: u32, time: Timestamp) -> Result<Offset> {
        locate(&self.topic, partition, Position::Time(time)).await
    }

    /// An offset from which on no message of a partition was published before `time`. Later times may precede it.
    pub async fn published_until(&self, partition: u32, time: Timestamp) -> Result<Offset> {
        locate(&self.topic, partition, Position::Until(time)).await
    }

    /// Reads the front of a slice that is not empty: about `bytes_max`, and at least one batch.
    pub async fn page(&self, slice: &Slice, bytes_max: u32) -> Result<Page> {
        let Range { start, end } = slice.offsets;
        let view_end = slice.view_end.unwrap_or(0);
        let mut span = span(slice);
        let needs_same_view = start < view_end && !slice.is_open_ended;
        if needs_same_view {
            // Only so does the answer tell of a newer view, which lacks what messages past the slice replaced.
            span.view_end = Fetch::VIEW_FRESH;
        }
        let fetched = self.plan(slice.view_end.is_some()).fetch(&span, start, bytes_max, 0).await;
        let mut fetched = fetched.map_err(|error| self.explain(slice, error))?;
        let fault = |code, what: String| {
            Err(Error::new(code, format!("partition {} of {} {what}", slice.partition, self.topic())))
        };
        if needs_same_view && fetched.view_end != slice.view_end {
            return fault(ErrorCode::BUSY, "was compacted while it was read: start again".into());
        }
        if fetched.next <= start {
            return fault(ErrorCode::INVALID, format!("has no offset {start}: it ends at {}", fetched.end));
        }
        let bytes = fetched.deliveries.iter().map(|delivery| delivery.batch.0.len()).sum();
        fetched.deliveries.retain_mut(|delivery| span.narrow(delivery));
        let next = fetched.next.min(end);
        let first = fetched.deliveries.first().map_or(next, |delivery| delivery.wanted[0].start);
        // In a log that is compacted in place, only what lies before its start has expired.
        let log_start = fetched.view_end.filter(|_| slice.view_end.is_none());
        let mut expired_to = log_start.map_or(first, |log_start| log_start.clamp(start, first));
        let gap = start.max(view_end);
        // Markers and aborted messages leave gaps too.
        if log_start.is_none() && gap < first && self.is_whole_from(slice, gap).await? {
            expired_to = start;
        }
        fetched.deliveries.retain(|delivery| delivery.chunk.is_none_or(|chunk| chunk.is_last()));
        Ok(Page {
            slice: Slice { offsets: start..next, ..slice.clone() },
            expired: start.max(view_end).min(expired_to)..expired_to,
            deliveries: fetched.deliveries,
            bytes,
            is_compacted: slice.view_end.is_some() || log_start.is_some(),
        })
    }

    /// What must be read after a slice, if a compaction has got past its end. That may have taken a key's value out of
    /// the slice before it was read, for a later one.
    pub async fn sequel(&self, slice: &Slice) -> Result<Option<Slice>> {
        let (fresh, end) = (Span { view_end: Fetch::VIEW_FRESH, ..span(slice) }, slice.offsets.end);
        let fetched = self.plan(true).fetch(&fresh, end, 1, 0).await;
        let compacted_to = fetched.map_err(|error| self.explain(slice, error))?.view_end;
        let later = compacted_to.filter(|later| *later > end && *later != Fetch::VIEW_FRESH);
        Ok(later.map(|later| Slice { offsets: end..later, ..slice.clone() }))
    }

    /// The value of the message that a page's last chunk ends, wherever its other chunks are, or why it has none
    /// within `bytes_max`. `None` if the chunk is no message of its own, as when it was stored twice.
    pub async fn join(
        &self,
        slice: &Slice,
        last: &Delivery,
        bytes_max: u64,
    ) -> Result<Option<Result<Bytes>>> {
        let Some(chunk) = last.chunk else { return Ok(None) };
        let mut plan = self.plan(slice.view_end.is_some());
        plan.caps.value_bytes = bytes_max;
        let found = plan.look_back(&span(slice), chunk, last.offset).await;
        Ok(match found.map_err(|error| self.explain(slice, error))? {
            Found::Whole(joined) => Some(joined.value),
            Found::Repeat => None,
            Found::Expired => Some(Err(Error::new(ErrorCode::NOT_FOUND, "its first chunks have expired"))),
        })
    }

    /// The schema that a [`Delivery`] names.
    pub async fn schema(&self, version: SchemaVersion) -> Result<Arc<SchemaInfo>> {
        self.topic.writer_schema(version).await
    }

    async fn is_whole_from(&self, slice: &Slice, offset: Offset) -> Result<bool> {
        let whole = is_whole_from(&self.topic, slice.partition, offset).await;
        whole.map_err(|error| self.explain(slice, error))
    }

    fn plan(&self, compacted: bool) -> Plan {
        Plan { topic: self.topic.clone(), partitions: None, follow: false, compacted, caps: Caps::default() }
    }

    fn explain(&self, slice: &Slice, error: Error) -> Error {
        if error.code() != ErrorCode::DETACHED {
            return error;
        }
        let (partition, topic, origin) = (slice.partition, self.topic(), &slice.origin);
        Error::invalid(format!(
            "partition {partition} of {topic} does not have the offsets of {origin}: start again"
        ))
    }
}

fn span(slice: &Slice) -> Span {
    let whole = Span::new(slice.partition, slice.offsets.start, slice.offsets.end);
    Span { origin: Some(slice.origin.clone()), view_end: slice.view_end.unwrap_or(0), ..whole }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("topic", self.topic()).finish_non_exhaustive()
    }
}
