//! The writes in a log, and which write of a key is the latest in every region.

use std::collections::{BTreeMap, HashMap};

use geminga_entry::{Entry, Envelope};
use geminga_protocol::{Offset, Origin, Timestamp};
use ring::digest::{SHA256, digest};

use crate::OffsetSet;

/// Half of a key's SHA-256, so that each key takes the same small room. No two are known that share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key([u64; 2]);

impl Key {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = digest(&SHA256, bytes);
        let (words, _) = hash.as_ref().as_chunks();
        Self([u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])])
    }

    pub fn short(self) -> u64 {
        self.0[0]
    }
}

/// A message that has a key.
pub(super) struct Write {
    pub key: Key,
    /// For a chunked message, that of its last chunk.
    pub offset: Offset,
    pub earlier_chunks: OffsetSet,
    pub is_tombstone: bool,
    /// A chunk that belongs to no message, such as a repeat of one's end, supersedes nothing.
    pub is_whole: bool,
}

/// The keys and offsets of an entry's messages, and whether each is a tombstone. A batch that cannot be opened has
/// none, and so is kept.
pub(super) fn keys_of(entry: &Entry) -> impl Iterator<Item = (Key, Offset, bool)> {
    let messages = entry.keys().unwrap_or_default().into_iter();
    messages.filter_map(|message| Some((Key::of(&message.key?), message.offset, message.tombstone)))
}

/// Turns a log's entries into writes. It joins chunks as a subscription does.
#[derive(Debug, Default)]
pub(super) struct Writes {
    /// For each message that lacks its last chunk, the index that is due and the offsets so far.
    incomplete: BTreeMap<u64, (u32, OffsetSet)>,
}

impl Writes {
    pub fn of(&mut self, entry: &Entry) -> Vec<Write> {
        let (mut earlier_chunks, mut is_whole) = (OffsetSet::default(), true);
        if let Some(chunk) = entry.envelope.chunk {
            is_whole = chunk.index == 0 || self.incomplete.contains_key(&chunk.message);
            if is_whole {
                let (due, offsets) = self.incomplete.entry(chunk.message).or_default();
                if chunk.index != *due || !chunk.is_last() {
                    *due += u32::from(chunk.index == *due);
                    offsets.insert(entry.envelope.offset);
                    return Vec::new();
                }
                earlier_chunks = std::mem::take(offsets);
                self.incomplete.remove(&chunk.message);
            }
        }
        let write = |(key, offset, is_tombstone)| Write {
            key,
            offset,
            earlier_chunks: earlier_chunks.clone(),
            is_tombstone,
            is_whole,
        };
        keys_of(entry).map(write).collect()
    }
}

/// Where a write stands among those of its key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub offset: Offset,
    time: Timestamp,
    /// An index into [`LatestByKey::origins`].
    origin: u32,
    has_origin_time: bool,
}

/// The latest write of each key.
#[derive(Debug, Default)]
pub(super) struct LatestByKey {
    /// Nothing depends on its order.
    pub places: HashMap<Key, Place>,
    origins: Vec<Origin>,
}

impl LatestByKey {
    /// What the table takes for each of its slots. It has a power of two of those, and fills seven in eight.
    const SLOT_BYTES: usize = size_of::<(Key, Place)>() + 1;

    pub fn bytes_for(keys: usize) -> usize {
        (keys * 8).div_ceil(7).next_power_of_two() * Self::SLOT_BYTES
    }

    pub fn keys_within(bytes: usize) -> usize {
        (1 << (bytes / Self::SLOT_BYTES).max(8).ilog2()) / 8 * 7
    }

    /// The place of an entry's first message.
    pub fn place(&mut self, envelope: &Envelope) -> Place {
        let origin = self.origins.iter().rposition(|known| *known == envelope.origin).unwrap_or_else(|| {
            self.origins.push(envelope.origin.clone());
            self.origins.len() - 1
        });
        Place {
            offset: envelope.offset,
            time: envelope.write_time(),
            origin: origin as u32,
            has_origin_time: envelope.origin_time.is_some(),
        }
    }

    /// Writes go by their times and then their origins. Those of one origin are in that order in every log, and so are
    /// those that were published here. What version 0.1 stored has no order but the log's.
    pub fn is_later(&self, one: Place, other: Place) -> bool {
        if one.origin == other.origin || !(one.has_origin_time || other.has_origin_time) {
            return one.offset > other.offset;
        }
        let order = |place: Place| (place.time, &self.origins[place.origin as usize]);
        order(one) > order(other)
    }

    /// Whether it has a later write of a key.
    pub fn has_later(&self, key: Key, place: Place) -> bool {
        self.places.get(&key).is_some_and(|latest| self.is_later(*latest, place))
    }

    /// Takes in a write, unless it has a later one.
    pub fn offer(&mut self, key: Key, place: Place) {
        if !self.has_later(key, place) {
            self.places.insert(key, place);
        }
    }
}

impl Place {
    /// That of another message of the same entry.
    pub fn at(self, offset: Offset) -> Self {
        Self { offset, ..self }
    }
}
