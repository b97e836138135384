//! What a log's entries say of transactions: which are open, and which messages were aborted.
//!
//! A transaction's messages get their offsets as they come, and a **marker** ends it later. Readers stop at the **stable
//! offset**, which is the first of the oldest open transaction. Say A writes offset 0, a plain producer 1, and B 2. When B's
//! marker takes 3, readers still get nothing. When A aborts at 4, they get 1 and 2.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use geminga_entry::{Crossing, Entry, Envelope, Transactional};
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Offset, Timestamp};

use crate::{OffsetSet, Scope, SharedOffsets};

/// Entries with no message are remembered this many offsets back. In a longer backlog the older ones count as messages.
const EMPTY_MEMORY: u64 = 1 << 18;

#[derive(Clone, Debug, PartialEq)]
pub struct OpenTransaction {
    /// Those of its messages. There is at least one.
    pub offsets: SharedOffsets,
    /// When the first was stored.
    pub began: Timestamp,
    pub kafka_producer: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transactions {
    open: BTreeMap<TransactionId, OpenTransaction>,
    first_open: Option<Offset>,
    /// The offsets of the aborted messages that are still in a ledger.
    aborted: SharedOffsets,
    /// The offsets of the latest entries that came with no message: markers, and what another region has left out.
    empty: SharedOffsets,
}

impl Transactions {
    pub(crate) fn new(
        open: BTreeMap<TransactionId, OpenTransaction>,
        aborted: SharedOffsets,
        empty: SharedOffsets,
    ) -> Self {
        Self { first_open: first_of(&open), open, aborted, empty }
    }

    pub fn open(&self) -> &BTreeMap<TransactionId, OpenTransaction> {
        &self.open
    }

    pub fn aborted(&self) -> &SharedOffsets {
        &self.aborted
    }

    pub(crate) fn empty(&self) -> &SharedOffsets {
        &self.empty
    }

    /// Those of some offsets at which a consumer gets no message.
    pub fn hidden_in(&self, offsets: Range<Offset>) -> OffsetSet {
        let mut hidden = self.aborted.within(offsets.clone());
        hidden |= &self.empty.within(offsets);
        hidden
    }

    /// The first offset of the oldest open transaction.
    pub fn first_open(&self) -> Option<Offset> {
        self.first_open
    }

    /// Takes in the log's next entry. A marker of a transaction that is not open changes nothing.
    pub(crate) fn add(&mut self, envelope: &Envelope) {
        if envelope.is_emptied() {
            let oldest = envelope.end().saturating_sub(EMPTY_MEMORY);
            self.empty.insert(&(envelope.offset.max(oldest)..envelope.end()).into());
            self.empty.remove_below(oldest);
        }
        let Some(part) = envelope.transaction else { return };
        match part {
            Transactional::Messages(id) => {
                let open = self.open.entry(id).or_insert_with(|| OpenTransaction {
                    offsets: SharedOffsets::default(),
                    began: envelope.append_time,
                    kafka_producer: envelope.kafka_sequence.map(|batch| batch.producer),
                });
                open.offsets.insert(&(envelope.offset..envelope.end()).into());
                self.first_open.get_or_insert(envelope.offset);
            }
            Transactional::Marker(id, outcome) => {
                let Some(ended) = self.open.remove(&id) else { return };
                if outcome == Outcome::Abort {
                    self.aborted.insert(&ended.offsets.to_set());
                }
                if ended.offsets.first() == self.first_open {
                    self.first_open = first_of(&self.open);
                }
            }
        }
    }

    /// Takes every open transaction for committed.
    pub fn forget_open(&mut self) {
        self.open.clear();
        self.first_open = None;
    }

    /// Takes in that these messages have left the ledgers.
    pub fn forget_aborted(&mut self, removed: &OffsetSet) {
        self.aborted.remove(removed);
    }

    /// Forgets the entries from an offset on. A transaction keeps an outcome that one of them gave it.
    pub(crate) fn cut(&mut self, end: Offset) {
        let below = |offsets: &SharedOffsets| SharedOffsets::from(&offsets.within(0..end));
        self.open.retain(|_, open| {
            open.offsets = below(&open.offsets);
            open.offsets.first().is_some()
        });
        *self = Self::new(std::mem::take(&mut self.open), below(&self.aborted), below(&self.empty));
    }

    pub(crate) fn trim(&mut self, chain_start: Offset) {
        self.aborted.remove_below(chain_start);
        self.empty.remove_below(chain_start);
    }

    /// Makes entries what a scope has of them.
    ///
    /// Consumers get no entry that lacks messages. Those who need every id get an aborted entry with none, and a committed
    /// one as if it had never been in a transaction. Only other regions are told that it was, by a [`Crossing`].
    pub(crate) fn screen(&self, entries: &mut Vec<Arc<Entry>>, scope: Scope) {
        let is_aborted =
            |envelope: &Envelope| envelope.transaction.is_some() && self.aborted.contains(envelope.offset);
        match scope {
            Scope::Log | Scope::Table(_) => {
                entries.retain(|entry| !entry.envelope.is_emptied() && !is_aborted(&entry.envelope));
            }
            Scope::Uncommitted => entries.retain(|entry| !entry.envelope.is_emptied()),
            Scope::Decided | Scope::Stored | Scope::Ledgers | Scope::Copy => {
                // A standby may have been sent a transaction's first messages while it was open.
                let stays = |envelope: &Envelope| {
                    envelope.transaction.is_none() || (scope == Scope::Copy && envelope.is_marker())
                };
                for entry in entries.iter_mut().filter(|entry| !stays(&entry.envelope)) {
                    if is_aborted(&entry.envelope) {
                        *entry = Arc::new(entry.emptied());
                    } else if self.first_open.is_some_and(|first| first <= entry.envelope.offset) {
                        continue;
                    } else if scope == Scope::Decided {
                        mark_crossing(&mut Arc::make_mut(entry).envelope);
                    }
                    Arc::make_mut(entry).envelope.transaction = None;
                }
            }
        }
        if scope == Scope::Ledgers {
            // Compaction may drop the marker that they would announce.
            for entry in entries.iter_mut().filter(|entry| entry.envelope.crossing.is_some()) {
                Arc::make_mut(entry).envelope.crossing = None;
            }
        }
    }
}

fn mark_crossing(envelope: &mut Envelope) {
    let crossing = match envelope.transaction {
        Some(Transactional::Messages(id)) => Crossing::Messages(id),
        Some(Transactional::Marker(id, Outcome::Commit)) => Crossing::Marker(id, Vec::new()),
        _ => return,
    };
    envelope.crossing.get_or_insert_with(|| crossing.into());
}

fn first_of(open: &BTreeMap<TransactionId, OpenTransaction>) -> Option<Offset> {
    open.values().filter_map(|open| open.offsets.first()).min()
}
