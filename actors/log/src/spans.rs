//! Where the chunked messages lie that have other entries between their chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_protocol::Offset;
use geminga_protocol::messaging::Chunk;

/// The most that are remembered. Beyond it the oldest go, and a seek into one of those misses it.
const SPANS_MAX: usize = 100_000;

/// The offsets of a message's first chunk and of its latest.
type Span = (Offset, Offset);

/// The span of each message, by its id. A whole one in a single run needs none.
///
/// Ids are random, and the last byte of one picks a shard. Copies share the shards, so a change copies only one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChunkSpans {
    /// None is empty.
    shards: BTreeMap<u8, Arc<BTreeMap<u64, Span>>>,
}

impl ChunkSpans {
    pub fn iter(&self) -> impl Iterator<Item = (u64, Span)> {
        self.shards.values().flat_map(|shard| shard.iter().map(|(message, span)| (*message, *span)))
    }

    fn shard_mut(&mut self, message: u64) -> &mut BTreeMap<u64, Span> {
        Arc::make_mut(self.shards.entry(message as u8).or_default())
    }

    pub fn add(&mut self, chunk: Chunk, offset: Offset) {
        let shard = self.shard_mut(chunk.message);
        let (first, latest) = shard.entry(chunk.message).or_insert((offset, offset));
        *latest = offset;
        if chunk.is_last() && offset - *first <= chunk.index.into() {
            shard.remove(&chunk.message);
            self.shards.retain(|_, shard| !shard.is_empty());
        }
    }

    /// The first chunk of the earliest message that has chunks both before `offset` and from it on.
    pub fn first_across(&self, offset: Offset) -> Option<Offset> {
        let across = self.iter().filter(|(_, (first, latest))| *first < offset && offset <= *latest);
        across.map(|(_, (first, _))| first).min()
    }

    /// Forgets those that begin below `start`, and the oldest of too many.
    pub fn trim(&mut self, mut start: Offset) {
        let mut firsts: Vec<_> = self.iter().map(|(_, (first, _))| first).collect();
        if let Some(excess) = firsts.len().checked_sub(SPANS_MAX) {
            start = start.max(*firsts.select_nth_unstable(excess).1);
        }
        *self = self.iter().filter(|(_, (first, _))| *first >= start).collect();
    }
}

impl FromIterator<(u64, Span)> for ChunkSpans {
    fn from_iter<I: IntoIterator<Item = (u64, Span)>>(all: I) -> Self {
        let mut spans = Self::default();
        for (message, span) in all {
            spans.shard_mut(message).insert(message, span);
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_between_chunks_leads_back_to_the_earliest_message_around_it() {
        let mut spans = ChunkSpans::default();
        for (message, index, offset) in [(1, 0, 0), (2, 0, 1), (1, 1, 3), (2, 1, 5), (3, 0, 7), (3, 1, 8)] {
            spans.add(Chunk { message, index, count: 2, total_bytes: 10 }, offset);
        }
        let firsts = [0, 1, 3, 4, 5, 6].map(|offset| spans.first_across(offset));
        assert_eq!(firsts, [None, Some(0), Some(0), Some(1), Some(1), None]);
        assert_eq!(spans.iter().count(), 2);
        spans.trim(1);
        assert_eq!(spans.first_across(2), Some(1));
    }
}
