//! Finds the messages from another region that a later write of their key has overtaken.
//!
//! Say us writes `k = 1` at 10:00 while the link is down, and eu writes `k = 2` at 10:05. When the link returns, us
//! stores `2` after `1`, and a reader there ends with `2`. In eu, `1` arrives last, so it is stored as overruled, and a
//! reader there ends with `2` as well. Only entries that were written since 10:00 can overrule it.
//!
//! If us wrote `2` in a transaction that is still open, neither answer is safe, and `1` has to wait.

use std::collections::BTreeSet;

use geminga_entry::{Entry, Envelope};
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Credit;

use super::keys::{Key, LatestByKey, Writes, keys_of};

/// The latest write of each key, among those that were written since some time.
#[derive(Debug)]
pub struct Rivals {
    since: Timestamp,
    /// The offset of the next entry that it needs.
    pub next: Offset,
    latest: LatestByKey,
    /// The same among the writes of transactions that were not stable when they were read.
    undecided: LatestByKey,
    writes: Writes,
    /// The only keys that it keeps, once it has been refused the memory for all.
    only: Option<BTreeSet<Key>>,
    credit: Vec<Credit>,
    credit_bytes: usize,
}

impl Rivals {
    /// Nothing that was written since that time lies before `next`.
    pub fn new(since: Timestamp, next: Offset) -> Self {
        Self {
            since,
            next,
            latest: LatestByKey::default(),
            undecided: LatestByKey::default(),
            writes: Writes::default(),
            only: None,
            credit: Vec::new(),
            credit_bytes: 0,
        }
    }

    /// Whether it can judge any entry that was written at or after a time.
    pub fn covers(&self, time: Timestamp) -> bool {
        self.only.is_none() && self.since <= time
    }

    /// Takes in the log's next entry.
    pub fn note(&mut self, entry: &Entry) {
        let envelope = &entry.envelope;
        self.next = envelope.end();
        if envelope.write_time() < self.since && envelope.chunk.is_none() {
            return;
        }
        let latest = if envelope.written_in().is_some() { &mut self.undecided } else { &mut self.latest };
        let place = latest.place(envelope);
        for write in self.writes.of(entry) {
            if write.is_whole && self.only.as_ref().is_none_or(|only| only.contains(&write.key)) {
                latest.offer(write.key, place.at(write.offset));
            }
        }
    }

    /// Asks `take` for the memory that it has come to use. If that is refused, it is of use for `arrivals` alone.
    pub fn pay(&mut self, arrivals: &[Entry], take: impl FnOnce(usize) -> Option<Credit>) {
        let lacking = LatestByKey::bytes_for(self.latest.places.len() + self.undecided.places.len())
            .saturating_sub(self.credit_bytes);
        if lacking == 0 || self.only.is_some() {
            return;
        }
        if let Some(credit) = take(lacking) {
            self.credit.push(credit);
            self.credit_bytes += lacking;
            return;
        }
        let only: BTreeSet<_> = arrivals.iter().flat_map(keys_of).map(|(key, ..)| key).collect();
        for latest in [&mut self.latest, &mut self.undecided] {
            latest.places.retain(|key, _| only.contains(key));
            latest.places.shrink_to_fit();
        }
        self.only = Some(only);
        self.credit.clear();
    }

    /// Whether only a transaction's outcome can tell if some message of an entry is overruled.
    pub fn is_in_doubt(&mut self, arrival: &Entry) -> bool {
        if self.undecided.places.is_empty() {
            return false;
        }
        let [among_decided, among_undecided] = [&mut self.latest, &mut self.undecided]
            .map(|latest| latest.place(&arrival.envelope).at(Offset::MAX));
        keys_of(arrival).any(|(key, ..)| {
            self.undecided.has_later(key, among_undecided) && !self.latest.has_later(key, among_decided)
        })
    }

    /// The indexes of the messages that are overruled, in an entry that is to follow all that it has taken in.
    pub fn overruled(&mut self, arrival: &Entry) -> Vec<u32> {
        let Envelope { offset: first, chunk, .. } = arrival.envelope;
        // A message is written when its last chunk is.
        if chunk.is_some_and(|chunk| !chunk.is_last()) {
            return arrival.envelope.overruled.clone();
        }
        let place = self.latest.place(&arrival.envelope).at(Offset::MAX);
        let beaten = keys_of(arrival).filter(|(key, ..)| self.latest.has_later(*key, place));
        let indexes = beaten.map(|(_, offset, _)| (offset - first) as u32);
        let all: BTreeSet<_> = indexes.chain(arrival.envelope.overruled.iter().copied()).collect();
        all.into_iter().collect()
    }
}
