//! Which of a connection's readers are in a compacted view.
//!
//! A view has no tombstones, so it is right only for a reader that began at its start, and only up to where it
//! then ended. A fetch does not say how its reader began. Any that does not continue one which did gets the log,
//! as long as that is kept, and so misses no deletion.

use std::collections::BTreeMap;

use geminga_broker::PartitionHandle;
use geminga_protocol::{Offset, TopicId};
use parking_lot::Mutex;

const READERS_MAX: usize = 10_000;

/// By partition, the offset that its reader will ask for next, and the end of its view.
#[derive(Default)]
pub(crate) struct Views(Mutex<BTreeMap<(TopicId, u32), (Offset, Offset)>>);

impl Views {
    /// The [`geminga_broker::Read::compacted`] of a fetch.
    pub fn resume(&self, partition: &PartitionHandle, from: Offset) -> Option<Offset> {
        partition.is_compacted().then(|| match self.0.lock().remove(&key(partition)) {
            _ if from == partition.readable().start => Offset::MAX,
            Some((next, view_end)) if next == from => view_end,
            _ => 0,
        })
    }

    /// Notes where a fetch ended.
    pub fn pause(&self, partition: &PartitionHandle, next: Offset, view_end: Option<Offset>) {
        if let Some(view_end) = view_end.filter(|view_end| next < *view_end) {
            let mut readers = self.0.lock();
            if readers.len() == READERS_MAX {
                readers.pop_first();
            }
            readers.insert(key(partition), (next, view_end));
        }
    }
}

fn key(partition: &PartitionHandle) -> (TopicId, u32) {
    (partition.topic().id, partition.index())
}
