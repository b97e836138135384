//! Fills a Fetch's reply with batches, within its byte limits and under credit.

use std::ops::Range;
use std::time::Duration;

use geminga_broker::{PartitionHandle, Read, Scope};
use geminga_entry::Entry;
use geminga_entry::kafka::{Joiner, Placed, marker_at_end_of, marker_before};
use geminga_protocol::limits::ENTRY_BYTES_MAX;
use geminga_protocol::{Error, ErrorCode, Offset, Result};
use geminga_runtime::{Credit, MemoryPool};

use super::{Source, out_of_range};
use crate::errors::{Code, Refusal};
use crate::session::Session;

/// The most in one reply, unless its first batch is larger.
pub(super) const REPLY_BYTES_MAX: usize = 4 << 20;
/// The largest chunked message for a reader that does not ask for more. By default librdkafka drops its
/// connection over a reply of 100 MB, and would ask again for ever.
const JOINED_BYTES_MAX: usize = 95 << 20;
const ZSTD_VERSION_MIN: i16 = 10;
/// The versions that kafka-go's `Reader` sends. It delivers a transaction's marker as a message.
const MARKER_BLIND_VERSIONS: [i16; 2] = [5, 10];
const MARKERS_MAX: usize = 256;

/// What [`Filler::fit`] makes of an entry.
pub(crate) enum Fit {
    Batch(Placed),
    /// It ends a message whose earlier chunks are gone.
    Nothing,
    /// The reply is full.
    NoRoom,
}

pub(crate) struct Filler<'a> {
    session: &'a Session,
    version: i16,
    /// How much more the reply may take.
    room: usize,
    /// The largest chunked message that the reader is known to take.
    joined_bytes_max: usize,
    /// How much it has. The first batch goes in whatever its size, so that a reader is never stuck.
    bytes: usize,
    /// One credit covers every read: to wait for more while holding some could wait for ever.
    credit: (Credit, usize),
    unmetered: MemoryPool,
}

impl<'a> Filler<'a> {
    pub fn new(session: &'a Session, version: i16, bytes_max: usize) -> Self {
        let (room, unmetered) = (bytes_max.min(REPLY_BYTES_MAX), MemoryPool::new(usize::MAX));
        // Its key and headers take an entry at most.
        let joined_bytes_max = bytes_max.saturating_sub(ENTRY_BYTES_MAX).max(JOINED_BYTES_MAX);
        Self { session, version, room, joined_bytes_max, bytes: 0, credit: Default::default(), unmetered }
    }

    /// The credit for all that was read.
    pub async fn finish(mut self) -> Credit {
        self.cover(self.bytes).await;
        self.credit.0.shrink_to(self.bytes);
        self.credit.0
    }

    async fn cover(&mut self, bytes: usize) {
        if bytes > self.credit.1 {
            self.credit = Default::default();
            self.credit = (self.session.reads.take(bytes).await, bytes);
        }
    }

    /// The batches of one partition, from the one that holds its offset.
    pub(super) async fn read(&mut self, source: &Source) -> Result<Vec<Placed>, Refusal> {
        let Source { partition, from, bytes_max, starts_again, scope } = source;
        let (from, mut room) = (*from, self.room.min(*bytes_max));
        if from >= source.end() || (room == 0 && self.bytes > 0) {
            return Ok(Vec::new());
        }
        if self.bytes == 0 {
            self.cover(self.room).await;
        }
        let read = Read {
            from,
            bytes_max: room,
            scope: self.session.views.resume(partition, from, *starts_again).unwrap_or(*scope),
        };
        let page = partition.read(read, Duration::ZERO, &self.unmetered).await;
        let page = page.map_err(|error| refusal(partition, error))?;
        if page.starts_too_early() {
            return Err(out_of_range());
        }

        let (mut batches, mut next) = (Vec::new(), page.span.end);
        for entry in &page.entries {
            let envelope = &entry.envelope;
            let messages = page.offsets_of(entry).iter().map(|range| range.end - range.start).sum();
            if messages == 0 {
                continue;
            }
            let batch = match envelope.chunk.map(|_| Joiner::new(entry)) {
                None => Some(entry.kafka_batch()),
                Some(None) => continue,
                Some(Some(joiner)) if self.bytes > 0 && joiner.value_bytes() > room as u64 => None,
                Some(Some(joiner)) => {
                    let whole = Box::pin(self.join(partition, entry, joiner, page.scope)).await;
                    let Some(whole) = whole.map_err(|error| refusal(partition, error))? else { continue };
                    Some(whole)
                }
            };
            let is_readable = |batch: &Placed| self.version >= ZSTD_VERSION_MIN || !batch.is_zstd();
            if batches.is_empty() && !batch.as_ref().is_none_or(is_readable) {
                return Err(Refusal::new(Code::UnsupportedCompressionType, "zstd needs version 10 of Fetch"));
            }
            let Some(batch) = batch.filter(|it| is_readable(it) && (self.bytes == 0 || it.bytes() <= room))
            else {
                next = envelope.offset.max(from);
                // Later partitions would be read only to find the same.
                self.room = if room == self.room { 0 } else { self.room };
                break;
            };
            (room, self.room) = (room.saturating_sub(batch.bytes()), self.room.saturating_sub(batch.bytes()));
            self.bytes += batch.bytes();
            partition.delivered(entry, messages);
            batches.push((batch, envelope.end()));
        }

        let next = batches.last().map_or(next, |(_, end)| *end);
        self.session.views.pause(partition, next, page.scope);
        if batches.is_empty() && next > from {
            return Ok(self.pass_gap(from..next, room));
        }
        Ok(batches.into_iter().map(|(batch, _)| batch).collect())
    }

    /// How many more bytes the reply may take.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Takes an entry that a subscription has dispatched. It is a whole batch, or the last chunk of a message.
    pub async fn fit(&mut self, partition: &PartitionHandle, entry: &Entry) -> Result<Fit> {
        let batch = match Joiner::new(entry) {
            None => Some(entry.kafka_batch()),
            Some(joiner) if self.bytes > 0 && joiner.value_bytes() > self.room as u64 => None,
            Some(joiner) => match Box::pin(self.join(partition, entry, joiner, Scope::Log)).await? {
                None => return Ok(Fit::Nothing),
                whole => whole,
            },
        };
        let Some(batch) = batch.filter(|batch| self.bytes == 0 || batch.bytes() <= self.room) else {
            self.room = 0;
            return Ok(Fit::NoRoom);
        };
        (self.room, self.bytes) = (self.room.saturating_sub(batch.bytes()), self.bytes + batch.bytes());
        Ok(Fit::Batch(batch))
    }

    /// What takes the reader past offsets that have no message for it.
    fn pass_gap(&self, gap: Range<Offset>, room: usize) -> Vec<Placed> {
        if !MARKER_BLIND_VERSIONS.contains(&self.version) {
            return vec![marker_at_end_of(gap)];
        }
        // sarama sends version 10 too, and goes on by one offset for each batch that has nothing for it.
        let (offsets, marker) = ((gap.end - gap.start) as usize, marker_before(gap));
        let count = (room / marker.bytes()).clamp(1, MARKERS_MAX).min(offsets);
        vec![marker; count]
    }

    /// The message that ends with `last`, whose earlier chunks may lie before the offset that was asked for.
    async fn join(
        &mut self,
        partition: &PartitionHandle,
        last: &Entry,
        mut joiner: Joiner<'_>,
        scope: Scope,
    ) -> Result<Option<Placed>> {
        let bytes = joiner.value_bytes();
        let (bytes_max, setting) = Ord::min(
            (self.joined_bytes_max, "the consumer's fetch.max.bytes"),
            (self.session.broker.budget().reads.size() * 3 / 2, "the broker's --memory-budget"),
        );
        if bytes > bytes_max as u64 {
            let why =
                format!("it has {bytes} bytes, and this reader gets {bytes_max} at most: raise {setting}");
            return Ok(Some(last.kafka_stand_in(&Error::new(ErrorCode::TOO_LARGE, why))));
        }
        self.cover(bytes as usize).await;
        let take = |chunk: &Entry| {
            joiner.push(chunk);
            joiner.lacks_only_last()
        };
        partition.read_chunks_before(&last.envelope, scope, take).await?;
        Ok(joiner.finish())
    }
}

fn refusal(partition: &PartitionHandle, error: Error) -> Refusal {
    if error.code() != ErrorCode::DAMAGED {
        return error.into();
    }
    // The reply has no room for the reason, and any other code would be retried in silence.
    tracing::warn!("cannot read partition {} of {}: {error}", partition.index(), partition.topic().name);
    Refusal::new(Code::CorruptMessage, error.to_string())
}
