//! Which messages survive a compaction.

use std::collections::{BTreeMap, BTreeSet};

use geminga_entry::Entry;
use geminga_protocol::{Offset, Result};

/// What a key costs apart from its bytes.
const KEY_OVERHEAD_BYTES: usize = 96;

/// A message's offset, and the id of its chunks if it has any.
type Winner = (Offset, Option<u64>);

/// The latest message of each key in a stretch of the log.
#[derive(Default)]
pub struct LatestByKey {
    /// For each key, its last message, unless that is a tombstone.
    keys: BTreeMap<Box<[u8]>, Option<Winner>>,
    bytes: usize,
    /// The chunked messages that are whole. The chunks of any other may yet be completed, and stay.
    whole: BTreeSet<u64>,
}

impl LatestByKey {
    /// About how much memory its keys take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes in an entry. One that is in the view already can supersede nothing.
    pub fn note(&mut self, entry: &Entry, in_view: bool) {
        let chunk = entry.envelope.chunk;
        self.whole.extend(chunk.filter(|chunk| chunk.is_last()).map(|chunk| chunk.message));
        if in_view || chunk.is_some_and(|chunk| !chunk.is_last()) {
            return;
        }
        for message in entry.keys().unwrap_or_default() {
            let Some(key) = message.key else { continue };
            let latest = (!message.tombstone).then_some((message.offset, chunk.map(|chunk| chunk.message)));
            if self.keys.insert(key[..].into(), latest).is_none() {
                self.bytes += key.len() + KEY_OVERHEAD_BYTES;
            }
        }
    }

    /// What is left of an entry. Messages with no key stay, and so does a batch that cannot be opened.
    pub fn survivors(&self, entry: &Entry) -> Result<Option<Entry>> {
        let chunked = entry.envelope.chunk.map(|chunk| chunk.message);
        let (Ok(messages), true) = (entry.keys(), chunked.is_none_or(|id| self.whole.contains(&id))) else {
            return Ok(Some(entry.clone()));
        };
        let survives = |message: &&geminga_entry::MessageKey| {
            let is_this = |(offset, id): Winner| offset == message.offset || (id.is_some() && id == chunked);
            message
                .key
                .as_ref()
                .and_then(|key| self.keys.get(&key[..]))
                .is_none_or(|latest| latest.is_some_and(is_this))
        };
        entry.keeping(&messages.iter().filter(survives).map(|message| message.offset).collect::<Vec<_>>())
    }
}
