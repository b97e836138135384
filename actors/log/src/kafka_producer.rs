//! Kafka's rule for an idempotent producer: its batches come in order, and it may repeat any of its last five.

use std::collections::VecDeque;

use geminga_entry::{Envelope, KafkaSequence};
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp};

/// As many as a producer may have in flight.
const BATCHES_MAX: usize = 5;

/// A producer's latest batches. One that has no state may start at any sequence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaProducerState {
    pub epoch: u16,
    /// Oldest first.
    pub batches: VecDeque<StoredBatch>,
    pub seen: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    pub sequence: u32,
    pub count: u32,
    pub offset: Offset,
}

impl KafkaProducerState {
    /// Whether a batch of `count` messages is the next one, as against a repeat.
    pub fn admits(&self, batch: KafkaSequence, count: u32) -> Result<bool> {
        let KafkaSequence { producer, epoch, sequence } = batch;
        if epoch < self.epoch {
            let message =
                format!("producer {producer} is in epoch {}, and sent a batch of {epoch}", self.epoch);
            return Err(Error::new(ErrorCode::OLD_EPOCH, message));
        }
        if self.offset_of(batch, count).is_some() {
            return Ok(false);
        }
        let due = self
            .last(batch)
            .filter(|_| epoch == self.epoch)
            .map_or(0, |(last, count)| last.after(count).sequence);
        if sequence != due {
            let message = format!("producer {producer} sent sequence {sequence} where {due} was due");
            return Err(Error::new(ErrorCode::OUT_OF_SEQUENCE, message));
        }
        Ok(true)
    }

    /// Where a batch was stored, if it is one of these.
    pub fn offset_of(&self, batch: KafkaSequence, count: u32) -> Option<Offset> {
        let is_same = |stored: &&StoredBatch| {
            (self.epoch, stored.sequence, stored.count) == (batch.epoch, batch.sequence, count)
        };
        self.batches.iter().find(is_same).map(|stored| stored.offset)
    }

    /// Takes in a batch that has its place.
    pub fn add(&mut self, batch: KafkaSequence, envelope: &Envelope) {
        if std::mem::replace(&mut self.epoch, batch.epoch) != batch.epoch {
            self.batches.clear();
        }
        if self.batches.len() == BATCHES_MAX {
            self.batches.pop_front();
        }
        self.batches.push_back(StoredBatch {
            sequence: batch.sequence,
            count: envelope.count,
            offset: envelope.offset,
        });
        self.seen = envelope.append_time;
    }

    /// Whether the producer sent this batch after all of these.
    pub fn is_behind(&self, batch: KafkaSequence) -> bool {
        batch.epoch > self.epoch || self.last(batch).is_some_and(|(last, _)| batch.follows(last))
    }

    /// Whether the last batch is the one at this offset.
    pub fn ends_at(&self, offset: Offset) -> bool {
        self.batches.back().is_some_and(|last| last.offset == offset)
    }

    /// The last batch and its count. The producer is that of `like`.
    fn last(&self, like: KafkaSequence) -> Option<(KafkaSequence, u32)> {
        let last = self.batches.back()?;
        Some((KafkaSequence { epoch: self.epoch, sequence: last.sequence, ..like }, last.count))
    }
}
