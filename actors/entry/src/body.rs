//! The few things that need an entry's body opened, for every format.

use bytes::Bytes;
use geminga_protocol::batch::{self, Batch, BatchBuilder, BatchHeader, Draft};
use geminga_protocol::limits::{CONVERTED_BYTES_MAX, ENTRY_BYTES_MAX, OPENED_BYTES_MAX};
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp, keys};

use crate::kafka::{self, Codec};
use crate::offload::offload;
use crate::{Entry, Format, pulsar};

/// What compaction needs of one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageKey {
    /// The message's offset.
    pub offset: Offset,
    /// Its key, which shares the entry's memory.
    pub key: Option<Bytes>,
    /// Whether it deletes the key.
    pub tombstone: bool,
}

impl Entry {
    /// The body as a native batch, or a stand-in that tells its reader why there is none.
    ///
    /// It is at most half as large again as [`Entry::memory_bytes`], so a reply that was sized by that fits a frame.
    pub fn native_body(&self) -> Bytes {
        // Only a topic that takes larger batches than native producers make gives its readers such.
        let largest = if self.body.len() > ENTRY_BYTES_MAX { CONVERTED_BYTES_MAX } else { ENTRY_BYTES_MAX };
        let bytes_max = (self.memory_bytes() * 3 / 2).min(largest);
        let body = match self.converted() {
            None => return self.body.clone(),
            Some(builder) => builder.and_then(|builder| {
                offload(builder.bytes(), || builder.finish_within(bytes_max))
                    .ok_or_else(|| too_large("it is compressed better than a native batch can be"))
            }),
        };
        body.unwrap_or_else(|why| batch::unreadable(&why))
    }

    /// Its messages in the native form, through which one other format becomes the third.
    pub(crate) fn open_as_native(&self) -> Result<Batch> {
        self.converted().map_or_else(|| Batch::open(&self.body), |builder| Ok(builder?.into_batch()))
    }

    /// `None` if it is native already.
    fn converted(&self) -> Option<Result<BatchBuilder>> {
        match self.envelope.format {
            Format::Native => None,
            Format::Pulsar => Some(self.offload(|| self.pulsar()?.to_native(&self.envelope))),
            Format::Kafka => Some(self.offload(|| self.kafka()?.to_native(&self.envelope))),
        }
    }

    pub(crate) fn pulsar(&self) -> Result<pulsar::Body> {
        pulsar::Body::parse(self.body.clone())
    }

    fn kafka(&self) -> Result<kafka::Body> {
        kafka::Body::parse(self.body.clone())
    }

    /// Does work that opens the body, away from other tasks if that is large.
    pub(crate) fn offload<T>(&self, work: impl FnOnce() -> T) -> T {
        let stored = self.body.len();
        let opened = match self.envelope.format {
            Format::Native => BatchHeader::parse(&self.body).map(|header| header.records_bytes as usize),
            // Reading its metadata would be much of the work on a small one.
            Format::Pulsar if stored < 4 << 10 => Ok(stored),
            Format::Pulsar => self.pulsar().map(|body| body.metadata.uncompressed_size() as usize),
            Format::Kafka => {
                self.kafka().map(|body| if body.codec == Codec::None { 0 } else { kafka::GROWTH * stored })
            }
        };
        offload(opened.unwrap_or(0).max(stored), work)
    }

    /// The Key_Shared slot of each message. The body is opened only if their keys may differ.
    pub fn key_slots(&self) -> Result<Vec<u16>> {
        if let Some(slot) = self.envelope.key_slot {
            return Ok(vec![slot; self.envelope.count as usize]);
        }
        self.offload(|| match self.envelope.format {
            Format::Native => {
                self.each_native(|_, record| keys::slot_for(record.ordering_key.or(record.key)))
            }
            Format::Pulsar => self.pulsar()?.slots(),
            Format::Kafka => {
                self.each_kafka(|_, record| keys::slot_for(record.ordering_key().or(record.key)))
            }
        })
    }

    fn each_native<T>(&self, of: impl Fn(&Batch, batch::Record<'_>) -> T) -> Result<Vec<T>> {
        let batch = Batch::open(&self.body)?;
        Ok(batch.records().map(|record| of(&batch, record)).collect())
    }

    fn each_kafka<T>(&self, of: impl Fn(&kafka::Opened, kafka::Record<'_>) -> T) -> Result<Vec<T>> {
        let opened = self.kafka()?.open()?;
        Ok(opened
            .by_index(self.envelope.count)
            .map(|record| of(&opened, record.unwrap_or_default()))
            .collect())
    }

    /// What is given for each offset of the entry, less that of the messages which compaction has removed.
    fn held<T>(&self, all: Vec<T>) -> impl Iterator<Item = (Offset, T)> {
        let held = (0..).zip(all).filter(|(index, _)| self.envelope.holds(*index));
        held.map(|(index, item)| (self.envelope.offset + u64::from(index), item))
    }

    /// The offset and the publish time of the first message from `from` on that was published at or after `time`.
    pub fn first_published(&self, time: Timestamp, from: Offset) -> Result<Option<(Offset, Timestamp)>> {
        if self.envelope.max_time < time || self.envelope.is_emptied() {
            return Ok(None);
        }
        Ok(self.held(self.publish_times()?).find(|(offset, published)| *offset >= from && *published >= time))
    }

    /// The latest publish time among its messages from `from` on. If it does not open, its envelope is believed.
    pub fn latest_publish_time(&self, from: Offset) -> Option<Timestamp> {
        let envelope = &self.envelope;
        if envelope.is_emptied() {
            return None;
        }
        if envelope.offset >= from && envelope.kept.is_none() {
            return Some(envelope.max_time);
        }
        let Ok(times) = self.publish_times() else { return Some(envelope.max_time) };
        self.held(times).filter(|(offset, _)| *offset >= from).map(|(_, published)| published).max()
    }

    fn publish_times(&self) -> Result<Vec<Timestamp>> {
        self.offload(|| match self.envelope.format {
            Format::Native => self.each_native(|_, record| record.publish_time),
            Format::Pulsar => Ok(vec![self.envelope.max_time; self.envelope.count as usize]),
            Format::Kafka => self.each_kafka(|_, record| record.publish_time()),
        })
    }

    /// The keys of the messages that the entry holds.
    pub fn keys(&self) -> Result<Vec<MessageKey>> {
        if self.envelope.is_emptied() {
            return Ok(Vec::new());
        }
        let all = self.offload(|| match self.envelope.format {
            Format::Native => self.each_native(|batch, record| {
                (record.key.map(|key| batch.share(key)), record.value.is_none())
            }),
            Format::Pulsar => self.pulsar()?.keys(),
            Format::Kafka => self
                .each_kafka(|batch, record| (record.key.map(|key| batch.share(key)), record.value.is_none())),
        })?;
        Ok(self.held(all).map(|(offset, (key, tombstone))| MessageKey { offset, key, tombstone }).collect())
    }

    /// The entry without its messages up to and including a producer sequence, unless none is left.
    pub fn after_sequence(&self, sequence: u64) -> Result<Option<Self>> {
        let batch = match self.envelope.format {
            Format::Native => Batch::open(&self.body)?,
            Format::Pulsar => return self.pulsar()?.after_sequence(self, sequence),
            // Kafka's producers repeat only whole batches.
            Format::Kafka => return Ok(Some(self.clone())),
        };
        let Some(body) = batch.filter(|record| record.sequence > sequence) else { return Ok(None) };
        let header = BatchHeader::parse(&body)?;
        let mut envelope = self.envelope.clone();
        envelope.count = header.count;
        envelope.first_sequence = header.first_sequence;
        (envelope.min_time, envelope.max_time) = (header.min_time(), header.max_time);
        envelope.key_slot = header.key_slot;
        Ok(Some(Self { envelope, body }))
    }

    /// The entry with only the messages at `offsets`, which ascend, unless there are none.
    ///
    /// It keeps its offset and count: each other message is masked, and shrinks to a few bytes at most.
    pub fn keeping(&self, offsets: &[Offset]) -> Result<Option<Self>> {
        if offsets.is_empty() || offsets.len() == self.envelope.count as usize {
            return Ok((!offsets.is_empty()).then(|| self.clone()));
        }
        let keep = |index: u64| offsets.binary_search(&(self.envelope.offset + index)).is_ok();
        let body = self.offload(|| match self.envelope.format {
            Format::Native => Ok(masked(&Batch::open(&self.body)?, keep)),
            Format::Pulsar => self.pulsar()?.keeping(keep),
            Format::Kafka => self.kafka()?.keeping(keep),
        })?;
        // A producer may compress far better than we do. The mask alone then hides the rest.
        let body = if body.len() > ENTRY_BYTES_MAX.max(self.body.len()) { self.body.clone() } else { body };
        let index = |offset: &Offset| (offset - self.envelope.offset) as u32;
        let runs = offsets.chunk_by(|left, right| left + 1 == *right);
        let mut envelope = self.envelope.clone();
        envelope.kept = Some(runs.map(|run| index(&run[0])..index(&run[0]) + run.len() as u32).collect());
        Ok(Some(Self { envelope, body }))
    }

    /// The entry with [none of its messages](crate::Envelope::is_emptied).
    #[must_use]
    pub fn emptied(&self) -> Self {
        let mut envelope = self.envelope.clone();
        envelope.kept = Some(Vec::new());
        envelope.chunk = None;
        envelope.deliver_at = None;
        Self { envelope, body: Bytes::new() }
    }
}

/// Why a reader of another protocol cannot have an entry.
pub(crate) fn too_large(why: &str) -> Error {
    Error::new(ErrorCode::TOO_LARGE, format!("{why}: read it with the protocol that wrote it"))
}

/// Refuses to open a body to this size, if that is over the limit.
pub(crate) fn check_opened(bytes: usize) -> Result<()> {
    match bytes {
        ..=OPENED_BYTES_MAX => Ok(()),
        _ => Err(too_large(&format!("it is over {OPENED_BYTES_MAX} bytes uncompressed"))),
    }
}

fn masked(batch: &Batch, keep: impl Fn(u64) -> bool) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(0);
    for (index, record) in (0..).zip(batch.records()) {
        if keep(index) {
            builder.push_record(batch, record);
        } else {
            builder.push(&Draft {
                sequence: record.sequence,
                publish_time: record.publish_time,
                ..Draft::default()
            });
        }
    }
    builder.finish(batch.header().compression)
}
