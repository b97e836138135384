//! The chunked messages that a subscription has read some of and not finished.
//!
//! Dispatch schedules only a message's first chunk. The others follow it to the consumer that holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_entry::Envelope;
use geminga_log::OffsetSet;
use geminga_protocol::messaging::Chunk;
use geminga_protocol::{Offset, Origin, Timestamp};
use geminga_runtime::Time;

use super::ConsumerId;

/// How long past its expiry a message from another region is waited for, if that region shows no progress.
const LINK_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Chunked {
    /// The chunks read so far.
    pub offsets: OffsetSet,
    pub holder: Option<ConsumerId>,
    pub complete: bool,
    began: Timestamp,
    origin: Origin,
    /// The publish time of its chunks, and the latest among its region's entries from the first chunk on.
    published: Timestamp,
    origin_reached: Timestamp,
}

impl Chunked {
    /// The rest of a message from another region may be waiting there, so time has to pass there too.
    fn has_expired(&self, home: &Origin, age: Duration, expiry: Duration) -> bool {
        let Some(overdue) = age.checked_sub(expiry) else { return false };
        let is_not_on_its_way = self.origin.region == home.region
            || self.origin_reached.since(self.published) > expiry
            || overdue > LINK_WAIT;
        !self.complete && !overdue.is_zero() && is_not_on_its_way
    }
}

#[derive(Default)]
pub(super) struct Chunks {
    messages: BTreeMap<u64, Chunked>,
    by_offset: BTreeMap<Offset, u64>,
}

impl Chunks {
    /// Notes a chunk and returns its message, or `None` if the chunks before it are gone.
    pub fn note(&mut self, chunk: Chunk, envelope: &Envelope) -> Option<&mut Chunked> {
        let offset = envelope.offset;
        if !self.by_offset.contains_key(&offset) {
            let seen = self.messages.get(&chunk.message).map_or(0, |message| message.offsets.len());
            if seen != u64::from(chunk.index) {
                return None;
            }
            let new = || Chunked {
                offsets: OffsetSet::default(),
                holder: None,
                complete: false,
                began: envelope.append_time,
                origin: envelope.origin.clone(),
                published: envelope.max_time,
                origin_reached: envelope.max_time,
            };
            let message = self.messages.entry(chunk.message).or_insert_with(new);
            message.offsets.insert(offset);
            message.complete = chunk.is_last();
            message.published = message.published.max(envelope.max_time);
            self.by_offset.insert(offset, chunk.message);
        }
        self.messages.get_mut(&chunk.message)
    }

    /// Notes how far an entry shows its region to have got.
    pub fn note_progress(&mut self, envelope: &Envelope) {
        for message in self.messages.values_mut().filter(|message| !message.complete) {
            if message.origin.region == envelope.origin.region
                && message.offsets.first() < Some(envelope.offset)
            {
                message.origin_reached = message.origin_reached.max(envelope.max_time);
            }
        }
    }

    /// Whether a consumer holds the start of a message whose last chunk has not been read.
    pub fn is_incomplete_at(&self, id: ConsumerId) -> bool {
        self.messages.values().any(|message| !message.complete && message.holder == Some(id))
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn any_incomplete(&self) -> bool {
        self.messages.values().any(|message| !message.complete)
    }

    fn touched(&self, offsets: &OffsetSet) -> BTreeSet<u64> {
        if self.by_offset.is_empty() {
            return BTreeSet::new();
        }
        offsets.ranges().flat_map(|range| self.by_offset.range(range)).map(|(_, message)| *message).collect()
    }

    /// Widens `offsets` to whole messages.
    pub fn widen(&self, offsets: &mut OffsetSet) {
        for id in self.touched(offsets) {
            *offsets |= &self.messages[&id].offsets;
        }
    }

    /// Widens `offsets` to whole messages, and forgets those messages.
    pub fn finish(&mut self, offsets: &mut OffsetSet) {
        for id in self.touched(offsets) {
            if let Some(message) = self.messages.remove(&id) {
                message.offsets.iter().for_each(|offset| _ = self.by_offset.remove(&offset));
                *offsets |= &message.offsets;
            }
        }
    }

    /// Widens `offsets` to whole messages and takes those from their holders. Returns their later chunks.
    pub fn take_back(&mut self, offsets: &mut OffsetSet) -> OffsetSet {
        let mut later = OffsetSet::default();
        for id in self.touched(offsets) {
            if let Some(message) = self.messages.get_mut(&id) {
                message.holder = None;
                *offsets |= &message.offsets;
                message.offsets.iter().skip(1).for_each(|offset| later.insert(offset));
            }
        }
        later
    }

    /// The chunks of the messages whose last chunk is not among `offsets`.
    pub fn not_ended_within(&self, offsets: &OffsetSet) -> OffsetSet {
        self.offsets_of(|message| {
            !message.complete || !message.offsets.last().is_some_and(|last| offsets.contains(last))
        })
    }

    /// The chunks of the messages that have been incomplete for too long. `home` is the partition's own origin.
    pub fn expired(&mut self, home: &Origin, time: &Time, reached: Timestamp, expiry: Duration) -> OffsetSet {
        for message in self.messages.values_mut().filter(|message| time.is_ahead(message.began)) {
            message.began = time.now();
        }
        self.offsets_of(|message| message.has_expired(home, time.between(message.began, reached), expiry))
    }

    fn offsets_of(&self, wanted: impl Fn(&Chunked) -> bool) -> OffsetSet {
        self.messages
            .values()
            .filter(|message| wanted(message))
            .flat_map(|message| message.offsets.ranges())
            .collect()
    }
}
