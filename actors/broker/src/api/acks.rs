//! The acks that a partition has for a remote region, in parcels.

use geminga_log::{Frontier, IdSet, ids};
use geminga_messaging::partition::{Event, Feed, Request, TakenAcks};
use geminga_messaging::state::AckUpdate;
use geminga_protocol::Result;

use super::PartitionHandle;
use crate::partition::Asker;

/// About the most that one parcel holds.
const PARCEL_BYTES: usize = 256 << 10;
/// What an update and each origin of its start take in a parcel, at most.
const FIXED_BYTES: usize = 512;

/// What a remote region lacked at one moment.
#[derive(Debug)]
pub struct AckBatch {
    /// What to [confirm](AckFeed::confirm) once it has every parcel.
    pub number: u64,
    /// Each is small enough for one request.
    pub parcels: Vec<Vec<AckUpdate>>,
    /// What it has to [merge](PartitionHandle::merge_deleted) as well.
    pub deleted: Option<IdSet>,
}

/// The acks for one remote region. A newer feed ends it, whatever its holder still does.
pub struct AckFeed {
    partition: PartitionHandle,
    feed: Feed,
}

impl AckFeed {
    pub(super) fn new(partition: PartitionHandle, feed: Feed) -> Self {
        let feed = Self { partition, feed };
        feed.restart();
        feed
    }

    /// Says that whatever is not confirmed is lost. Call it after any failure.
    pub fn restart(&self) {
        self.partition.tell(Event::FeedRestarted(self.feed.clone()));
    }

    /// Waits until there are acks that the remote region has not been given.
    pub async fn next(&self) -> Result<AckBatch> {
        let TakenAcks { number, updates, deleted } =
            self.partition.request(Request::TakeAcks(self.feed.clone()), Asker::Acks).await?;
        let mut translator = self.partition.translator();
        let mut parcels = Parcels::default();
        for (mut update, start_offset) in updates {
            if let Some(start) = &mut update.start {
                for (origin, sequence) in translator.frontier_at(start_offset).await? {
                    ids::raise(start, &origin, sequence);
                }
            }
            update.acked.shrink();
            for acked in std::mem::take(&mut update.acked).split(PARCEL_BYTES) {
                parcels.add(AckUpdate { acked, ..update.clone() });
            }
        }
        Ok(AckBatch { number, parcels: parcels.all, deleted })
    }

    /// Says that the remote region has stored a batch.
    pub fn confirm(&self, number: u64) {
        self.partition.tell(Event::AcksConfirmed(self.feed.clone(), number));
    }
}

#[derive(Default)]
struct Parcels {
    all: Vec<Vec<AckUpdate>>,
    /// What still fits into the last.
    room: usize,
}

impl Parcels {
    fn add(&mut self, update: AckUpdate) {
        let bytes = update.acked.bytes() + FIXED_BYTES * (1 + update.start.as_ref().map_or(0, Frontier::len));
        match self.all.last_mut() {
            Some(last) if bytes <= self.room => last.push(update),
            _ => {
                self.all.push(vec![update]);
                self.room = PARCEL_BYTES;
            }
        }
        self.room = self.room.saturating_sub(bytes);
    }
}
