//! Loading a partition whose ledgers have lost entries, after an operator gave up the storage nodes that had them.
//!
//! What is left is kept, at the offsets that it had. The rest becomes a hole, which readers pass over as they do over
//! what was compacted away. Three things must not follow from a loss:
//!
//! - **An old ack hides a new message.** Say the log had 0..100, a subscription acked 0..90, and entries from 60 on
//!   are lost. New messages then start at 90, not at 60.
//! - **A subscription skips what is left.** One whose cursor was lost with the state ledger starts at the oldest
//!   message, wherever it was first made to start.
//! - **An origin's sequence keeps out what another region could send back.** If those 40 messages were the last of
//!   their origin, its next sequence goes back to 60.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_catalog::{Registration, Topic};
use geminga_log::{Frontier, Segment, ids};
use geminga_messaging::partition::{NewSubscription, Reading};
use geminga_messaging::state::{Durable, SubscriptionId};
use geminga_protocol::SubscriptionName;

/// The losses that one load has met.
#[derive(Default)]
pub(super) struct Salvage {
    /// Whether the state is older than it should be, or empty.
    pub state_is_lost: bool,
    data_is_lost: bool,
    /// For each origin that was in a ledger with losses, its first sequence there.
    doubted_from: Frontier,
}

impl Salvage {
    /// Whether anything was lost. Offsets may then be missing before the entry that is replayed next, and those after
    /// the last that is left may be given out again.
    pub fn is_needed(&self) -> bool {
        self.state_is_lost || self.data_is_lost
    }

    /// Notes a data ledger with losses, and what was known of it before.
    pub fn note_data_loss(&mut self, known: Option<&Segment>) {
        self.data_is_lost = true;
        for (origin, held) in known.iter().flat_map(|segment| &segment.origins) {
            self.doubted_from.entry(origin.clone()).or_insert(held.start);
        }
    }

    /// Makes the index say what is left, and moves the end past every offset that the state speaks of.
    pub fn finish(&self, Durable { state, index }: &mut Durable) {
        let log = index.edit();
        let acked = state.subscriptions.values().map(|subscription| subscription.cursor.done_end());
        let shipped = state.remotes.values().map(|progress| progress.offset);
        log.watermarks.committed = acked.chain(shipped).fold(log.end().max(log.start()), u64::max);

        let origins = Arc::make_mut(&mut log.origins);
        origins.extend(self.doubted_from.clone());
        for (origin, held) in log.segments.iter().flat_map(|segment| &segment.origins) {
            ids::raise(origins, origin, held.end);
        }
        // A message that comes back has a new offset, so its ack must wait for it again.
        for known in state.replicated_acks.values_mut() {
            let mut awaited = known.acked.clone();
            awaited.remove_below(origins);
            known.waiting |= &awaited;
        }
        if self.state_is_lost {
            // Retention may have moved the start since.
            log.watermarks.start = log.start().max(log.chain_start());
        }
    }
}

/// The reading that starts, at the oldest message, each subscription that a state with losses lacks.
pub(super) fn forgotten(
    topic: &Topic,
    partition: u32,
    registered: BTreeMap<SubscriptionName, Registration>,
    durable: &Durable,
) -> Reading {
    let mut reading = Reading::of(topic.clone(), Vec::new());
    for (name, registration) in registered {
        let has_cursor = durable.state.subscriptions.contains_key(&SubscriptionId(registration.id));
        if registration.covers(partition) && !has_cursor {
            reading.new.push(NewSubscription { name, registration, start: durable.index.log().earliest() });
        }
    }
    reading
}

#[cfg(test)]
mod tests {
    use geminga_messaging::state::Change;

    use super::*;

    #[test]
    fn new_messages_are_not_hidden_below_a_start_that_retention_had_moved_into_what_is_lost() {
        let mut durable = Durable::default();
        durable.apply(&Change::Start(90));
        let mut salvage = Salvage::default();
        salvage.note_data_loss(None);
        salvage.finish(&mut durable);
        assert_eq!(durable.index.log().range(), 90..90);
    }
}
