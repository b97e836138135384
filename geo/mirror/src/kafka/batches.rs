//! Turns what a fetch gave for one partition into entries at the same offsets.
//!
//! A batch is stored as it came. Markers, aborted batches and those that compaction has emptied become gaps. Say Kafka
//! has a batch at 0..3, an aborted one at 3..5 and its marker at 5: that makes one entry, and an end of 6.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use bytes::{Buf, Bytes};
use geminga_entry::Entry;
use geminga_entry::kafka::{Body, HEADER_BYTES};
use geminga_gateway_kafka::messages::records::FetchedPartition;
use geminga_protocol::limits::KAFKA_BATCH_BYTES_MAX;
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result, Timestamp};

/// What comes before the part that a batch's size counts.
const PREFIX_BYTES: usize = 12;
const MAGIC_AT: usize = 16;
const CHECKED_FROM: usize = 21;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// The whole batches of one reply.
#[derive(Debug)]
pub(crate) struct Run {
    pub entries: Vec<Entry>,
    /// The offset after the last batch, with or without messages. It is `None` if there is no batch.
    pub end: Option<Offset>,
    /// The highest leader's epoch among them, or -1.
    pub epoch: i32,
    /// Why the batch after them cannot be copied.
    pub refusal: Option<Error>,
}

struct Header {
    offsets: Range<Offset>,
    epoch: i32,
    attributes: i16,
    producer: i64,
    count: u32,
}

/// Reads the batches that reach past `from`, and are decided.
pub(crate) fn read(fetched: &FetchedPartition, from: Offset, origin: &Origin, now: Timestamp) -> Run {
    let mut run = Run { entries: Vec::new(), end: None, epoch: -1, refusal: None };
    let Some(whole) = fetched.records.0.first() else { return run };
    let mut rest = Buf::chain(&whole.front[..], &whole.rest[..]);
    let mut aborted = Aborted::of(fetched);
    let stable = Offset::try_from(fetched.last_stable_offset).unwrap_or(0);
    while let Some(batch) = take_batch(&mut rest) {
        let mut take = || {
            let header = header_of(&batch)?;
            if header.offsets.start < run.end.unwrap_or(0) {
                return Err(damaged("is out of order"));
            }
            // Kafka notes the stable offset before it reads, so a reply may go past it.
            if header.offsets.end > stable {
                return Ok(ControlFlow::Break(()));
            }
            let has_messages = !aborted.takes(&header) && header.count > 0;
            if header.offsets.end > from {
                if has_messages {
                    run.entries.push(entry_of(batch.clone(), &header, origin, now)?);
                }
                run.end = Some(header.offsets.end);
                run.epoch = run.epoch.max(header.epoch);
            }
            Ok(ControlFlow::Continue(()))
        };
        match take() {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => break,
            Err(error) => {
                let message = format!("the batch after offset {} {error}", run.end.unwrap_or(from));
                run.refusal = Some(Error::new(error.code(), message));
                break;
            }
        }
    }
    run
}

/// The next batch, in memory of its own. Kafka cuts the last one off at the size that was asked for.
fn take_batch(rest: &mut impl Buf) -> Option<Bytes> {
    let (offset, size) = (rest.try_get_u64().ok()?, rest.try_get_u32().ok()?);
    if rest.remaining() < size as usize {
        return None;
    }
    let mut batch = vec![0; PREFIX_BYTES + size as usize];
    batch[..8].copy_from_slice(&offset.to_be_bytes());
    batch[8..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
    rest.copy_to_slice(&mut batch[PREFIX_BYTES..]);
    Some(batch.into())
}

fn header_of(batch: &[u8]) -> Result<Header> {
    if batch.get(MAGIC_AT).is_some_and(|magic| *magic != 2) {
        return Err(Error::invalid("is in a format from before Kafka 0.11"));
    }
    let mut fields = batch.get(..HEADER_BYTES).ok_or_else(|| damaged("is cut short"))?;
    let (start, _size, epoch, _magic) =
        (fields.get_i64(), fields.get_u32(), fields.get_i32(), fields.get_u8());
    if fields.get_u32() != crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]) {
        return Err(damaged("does not match its checksum"));
    }
    let (attributes, last_delta, _times) = (fields.get_i16(), fields.get_i32(), fields.get_u128());
    let (producer, _epoch, _sequence, count) =
        (fields.get_i64(), fields.get_i16(), fields.get_i32(), fields.get_u32());
    let (Ok(start), Ok(last_delta)) = (Offset::try_from(start), Offset::try_from(last_delta)) else {
        return Err(damaged("has negative offsets"));
    };
    Ok(Header { offsets: start..start + last_delta + 1, epoch, attributes, producer, count })
}

fn entry_of(batch: Bytes, header: &Header, origin: &Origin, now: Timestamp) -> Result<Entry> {
    if batch.len() > KAFKA_BATCH_BYTES_MAX {
        let message = format!("has {} bytes, and the limit is {KAFKA_BATCH_BYTES_MAX}", batch.len());
        return Err(Error::new(ErrorCode::TOO_LARGE, message));
    }
    let unreadable = |error: Error| Error::new(error.code(), format!("cannot be stored: {error}"));
    let body = Body::parse(batch).map_err(unreadable)?;
    let mut kept = None::<Vec<Range<u32>>>;
    if u64::from(header.count) < header.offsets.end - header.offsets.start {
        let runs = kept.insert(Vec::new());
        for record in body.open().map_err(unreadable)?.records() {
            match runs.last_mut().filter(|run| run.end == record.index) {
                Some(run) => run.end += 1,
                None => runs.push(record.index..record.index + 1),
            }
        }
    }
    let mut entry = body.into_entry("kafka-mirror".parse().expect("it is a valid name"), origin.clone());
    entry.envelope.offset = header.offsets.start;
    entry.envelope.kept = kept;
    entry.envelope.kafka_sequence = None;
    // Retention goes by this. By a producer's own timestamp, it could erase what Kafka still has.
    entry.envelope.append_time = now;
    Ok(entry)
}

fn damaged(why: &str) -> Error {
    Error::new(ErrorCode::DAMAGED, why)
}

/// Follows which producers are in a transaction that aborts.
struct Aborted {
    /// The first offset and the producer of each that has yet to begin, the next one last.
    coming: Vec<(i64, i64)>,
    producers: BTreeSet<i64>,
}

impl Aborted {
    fn of(fetched: &FetchedPartition) -> Self {
        let listed = fetched.aborted_transactions.iter().flatten();
        let mut coming = Vec::from_iter(listed.map(|it| (it.first_offset, it.producer_id)));
        coming.sort_by(|left, right| right.cmp(left));
        Self { coming, producers: BTreeSet::new() }
    }

    /// Whether the next batch is a marker or aborted.
    fn takes(&mut self, batch: &Header) -> bool {
        while let Some((_, producer)) = self.coming.pop_if(|(first, _)| *first < batch.offsets.end as i64) {
            self.producers.insert(producer);
        }
        if batch.attributes & CONTROL != 0 {
            self.producers.remove(&batch.producer);
            return true;
        }
        batch.attributes & TRANSACTIONAL != 0 && self.producers.contains(&batch.producer)
    }
}
