//! The acks that one remote region has yet to confirm.

use std::collections::BTreeMap;

use geminga_log::ids::IdSet;
use geminga_protocol::{SubscriptionName, Timestamp};

/// For each subscription, the acks to send, or `None` for all that is known of it.
pub(super) type Unsent = BTreeMap<SubscriptionName, Option<IdSet>>;

/// It is not durable. After a load, a remote region that lacked anything gets everything.
#[derive(Default)]
pub(super) struct Outbox {
    /// The incarnation of the remote region that has all the rest.
    pub incarnation: Option<u64>,
    /// The number of the newest feed.
    pub feed: u64,
    unsent: Unsent,
    unsent_since: Option<Timestamp>,
    /// Whether it has yet to be sent which messages are deleted.
    pub lacks_deletions: bool,
    /// What was taken and is not confirmed: of which subscriptions, and unsent since when.
    flights: BTreeMap<u64, (Vec<SubscriptionName>, Timestamp)>,
    taken: u64,
}

impl Outbox {
    pub fn add(&mut self, name: &SubscriptionName, acked: Option<&IdSet>, since: Timestamp) {
        self.note_unsent(since);
        match (self.unsent.entry(name.clone()).or_insert_with(|| Some(IdSet::default())), acked) {
            (Some(unsent), Some(acked)) => *unsent |= acked,
            (unsent, _) => *unsent = None,
        }
    }

    pub fn add_deletions(&mut self, since: Timestamp) {
        self.note_unsent(since);
        self.lacks_deletions = true;
    }

    fn note_unsent(&mut self, since: Timestamp) {
        self.unsent_since = Some(self.unsent_since.map_or(since, |earlier| earlier.min(since)));
    }

    /// What is unsent, with the number that confirms it, and whether the deletions go with it.
    pub fn take(&mut self) -> Option<(u64, Unsent, bool)> {
        let since = self.unsent_since.take()?;
        self.taken += 1;
        self.flights.insert(self.taken, (self.unsent.keys().cloned().collect(), since));
        Some((self.taken, std::mem::take(&mut self.unsent), std::mem::take(&mut self.lacks_deletions)))
    }

    pub fn confirm(&mut self, number: u64) {
        self.flights.remove(&number);
    }

    /// Counts what is in flight as lost.
    pub fn recall(&mut self) {
        for (names, since) in std::mem::take(&mut self.flights).into_values() {
            names.iter().for_each(|name| self.add(name, None, since));
            self.add_deletions(since);
        }
    }

    /// Since when the remote region has lacked something.
    pub fn since(&self) -> Option<Timestamp> {
        self.flights.values().map(|(_, since)| *since).chain(self.unsent_since).min()
    }
}
