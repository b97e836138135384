//! Where the chunked messages lie that have other entries between their chunks.

use std::collections::BTreeMap;

use geminga_protocol::Offset;
use geminga_protocol::messaging::Chunk;

/// The most that are remembered. Beyond it the oldest go, and a seek into one of those misses it.
const SPANS_MAX: usize = 100_000;

/// By message, the offsets of its first chunk and its latest. A whole one in a single run needs none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChunkSpans(pub BTreeMap<u64, (Offset, Offset)>);

impl ChunkSpans {
    pub fn add(&mut self, chunk: Chunk, offset: Offset) {
        let (first, latest) = self.0.entry(chunk.message).or_insert((offset, offset));
        *latest = offset;
        if chunk.is_last() && offset - *first <= chunk.index.into() {
            self.0.remove(&chunk.message);
        }
    }

    /// The first chunk of the earliest message that has chunks both before `offset` and from it on.
    pub fn first_across(&self, offset: Offset) -> Option<Offset> {
        self.0
            .values()
            .filter(|(first, latest)| *first < offset && offset <= *latest)
            .map(|span| span.0)
            .min()
    }

    /// Forgets those that begin below `start`, and the oldest of too many.
    pub fn trim(&mut self, mut start: Offset) {
        if let Some(excess) = self.0.len().checked_sub(SPANS_MAX) {
            let mut firsts: Vec<_> = self.0.values().map(|span| span.0).collect();
            start = start.max(*firsts.select_nth_unstable(excess).1);
        }
        self.0.retain(|_, (first, _)| *first >= start);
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
        assert_eq!(spans.0.len(), 2);
        spans.trim(1);
        assert_eq!(spans.first_across(2), Some(1));
    }
}
