//! What a partition remembers of its region's producers, so that it stores a resent batch only once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_entry::Envelope;
use geminga_protocol::{ClientName, Region, Timestamp};
use geminga_runtime::Time;

use crate::KafkaProducerState;

/// A producer name's sequences are deduplicated for this long after its last message.
const NAME_MEMORY: Duration = Duration::from_secs(7 * 86_400);
/// The most producer names remembered. Beyond it, the longest silent are forgotten.
const NAMES_MAX: usize = 100_000;
/// The same two for Kafka's producer ids, which last only as long as a process.
const KAFKA_MEMORY: Duration = Duration::from_secs(86_400);
const KAFKA_MAX: usize = 20_000;

/// How far a producer name has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProducerState {
    /// The sequence of its last whole message.
    pub sequence: Option<u64>,
    /// The chunked message that it is in the middle of, and how many chunks of it are stored.
    pub chunks: Option<(u64, u32)>,
    pub seen: Timestamp,
}

impl ProducerState {
    /// The state once `envelope` is stored.
    pub fn after(self, envelope: &Envelope) -> Self {
        let seen = envelope.append_time;
        match envelope.chunk.filter(|chunk| !chunk.is_last()) {
            Some(chunk) => Self { chunks: Some((chunk.message, chunk.index + 1)), seen, ..self },
            None if !envelope.deduplicated => Self { chunks: None, seen, ..self },
            None => Self { sequence: Some(envelope.last_sequence), chunks: None, seen },
        }
    }
}

/// The state of every producer that is remembered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProducerStates {
    /// Native and Pulsar producers, which are known by name.
    pub named: BTreeMap<ClientName, ProducerState>,
    /// Idempotent Kafka producers, which are known by id.
    pub kafka: BTreeMap<u64, KafkaProducerState>,
}

impl ProducerStates {
    /// Takes in an entry that has been committed in `region`.
    ///
    /// A message that comes back after a restore leaves its producer's state alone. The producer may have been told
    /// the restored sequence, and used the ones after it for other messages.
    pub(crate) fn add(&mut self, envelope: &Envelope, region: &Region) {
        if envelope.is_from_a_producer(region) && !envelope.is_marker() {
            let state = self.named.entry(envelope.producer.clone()).or_default();
            *state = state.after(envelope);
            if let Some(batch) = envelope.kafka_sequence {
                self.kafka.entry(batch.producer).or_default().add(batch, envelope);
            }
        } else if let Some(batch) = envelope.kafka_sequence
            && self.kafka.get(&batch.producer).is_some_and(|state| state.is_behind(batch))
        {
            // The producer has gone on in another region, so it will be at some other sequence if it comes back.
            self.kafka.remove(&batch.producer);
        }
    }

    /// It keeps the Kafka producers that are `in_transactions`.
    pub(crate) fn forget_silent(&mut self, in_transactions: &BTreeSet<u64>, time: &Time) {
        forget_silent(&mut self.named, |state| time.age(state.seen), NAME_MEMORY, NAMES_MAX);
        let kept = Vec::from_iter(in_transactions.iter().filter_map(|id| self.kafka.remove_entry(id)));
        forget_silent(&mut self.kafka, |state| time.age(state.seen), KAFKA_MEMORY, KAFKA_MAX);
        self.kafka.extend(kept);
    }
}

/// Forgets the producers that have been silent for `memory`, and the longest silent beyond `count_max`.
fn forget_silent<K: Ord, V>(
    producers: &mut BTreeMap<K, V>,
    silence: impl Fn(&V) -> Duration,
    memory: Duration,
    count_max: usize,
) {
    producers.retain(|_, producer| silence(producer) < memory);
    if producers.len() > count_max {
        let mut silences: Vec<_> = producers.values().map(&silence).collect();
        let longest_kept = *silences.select_nth_unstable(count_max - 1).1;
        producers.retain(|_, producer| silence(producer) <= longest_kept);
    }
}
