//! Which tombstones the consumers of a subscription get, when they read the table.
//!
//! One that begins at the start needs none from before that moment. But it cannot say so when it attaches again, and it
//! may not have acked anything, so the partition remembers the moment. Any other gets every tombstone. So does one that
//! crosses regions, whose consumer may have been given a value elsewhere and failed over before it acked anything.

use geminga_log::compaction::ReaderKey;
use geminga_log::{Snapshot, View};
use geminga_messaging::partition::Event;
use geminga_messaging::state::{Cursor, SubscriptionId};
use geminga_protocol::{Offset, Result, SubscriptionName};
use geminga_runtime::Address;

use crate::partition::PartitionMsg;

enum Whose {
    /// It keeps the tombstones that it has not finished, so it misses none.
    Subscription(SubscriptionId),
    Reader {
        key: ReaderKey,
        had_to: Offset,
    },
}

pub(crate) struct TableReading {
    whose: Whose,
    partition: Address<PartitionMsg>,
    pub view: View,
    /// How far tombstones had expired when it last began.
    expired_to: Offset,
}

impl TableReading {
    pub fn of_subscription(id: SubscriptionId, partition: Address<PartitionMsg>) -> Self {
        Self { whose: Whose::Subscription(id), partition, view: View::RESUMED, expired_to: 0 }
    }

    pub fn of_reader(name: &SubscriptionName, had_to: Offset, partition: Address<PartitionMsg>) -> Self {
        let whose = Whose::Reader { key: ReaderKey::of_reader(name.as_str()), had_to };
        Self { whose, partition, view: View::RESUMED, expired_to: 0 }
    }

    /// Fixes the view as the first consumer attaches. It fails if that would miss a tombstone.
    pub fn begin(&mut self, cursor: &Cursor, crosses_regions: bool, log: &Snapshot) -> Result<()> {
        if crosses_regions {
            self.view = View::RESUMED.fixed(log);
            return Ok(());
        }
        let key = match self.whose {
            Whose::Subscription(id) => ReaderKey::of_subscription(id.0, cursor.seeks()),
            Whose::Reader { key, .. } => key,
        };
        let known = log.compacted.tombstones_for(key);
        let has_had_nothing = match self.whose {
            Whose::Subscription(_) => known.is_none() && cursor.done_end() <= log.earliest(),
            Whose::Reader { had_to, .. } => had_to == 0,
        };
        let resumed = View { tombstones_from: known.unwrap_or(0), ..View::RESUMED };
        self.view = if has_had_nothing { View::FRESH } else { resumed }.fixed(log);
        if known.is_none() {
            self.partition.send(PartitionMsg::Event(Event::ReaderBegan(key, self.view.tombstones_from)));
        }
        self.expired_to = log.compacted.expired_to;
        match self.whose {
            Whose::Reader { had_to, .. } => self.view.check(had_to, log),
            Whose::Subscription(_) => Ok(()),
        }
    }

    /// Whether a reader that goes on at an offset has been overtaken by the expiry of a tombstone.
    pub fn is_overtaken(&self, from: Offset, log: &Snapshot) -> bool {
        matches!(self.whose, Whose::Reader { .. })
            && log.compacted.expired_to > self.expired_to
            && self.view.check(from, log).is_err()
    }
}
