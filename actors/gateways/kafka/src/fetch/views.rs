//! Which of a connection's readers are in the view of a topic that is compacted beside its log.
//!
//! A view has no tombstones, so it is right only for a reader that began at its start, and only up to where it
//! then ended. A fetch does not say how its reader began. Any that does not continue one which did gets the log,
//! and below that the tombstones that are kept, and so misses no deletion.

use std::collections::BTreeMap;

use geminga_broker::{PartitionHandle, Scope, View};
use geminga_protocol::{Offset, TopicId};
use parking_lot::Mutex;

const READERS_MAX: usize = 10_000;

/// By partition, the offset that its reader will ask for next, and its view.
#[derive(Default)]
pub(crate) struct Views(Mutex<BTreeMap<(TopicId, u32), (Offset, View)>>);

impl Views {
    /// What a fetch reads, if the partition has a view. A reader that `starts_again` has keys from before, which may have been deleted.
    pub fn resume(&self, partition: &PartitionHandle, from: Offset, starts_again: bool) -> Option<Scope> {
        if !partition.has_view() {
            return None;
        }
        Some(Scope::Table(match self.0.lock().remove(&key(partition)) {
            _ if from == partition.readable().start && !starts_again => View::FRESH,
            Some((next, view)) if next == from => view,
            _ => View::WHOLE,
        }))
    }

    /// Notes where a fetch ended.
    pub fn pause(&self, partition: &PartitionHandle, next: Offset, scope: Scope) {
        if let Scope::Table(view) = scope
            && next < view.end
        {
            let mut readers = self.0.lock();
            if readers.len() == READERS_MAX {
                readers.pop_first();
            }
            readers.insert(key(partition), (next, view));
        }
    }
}

fn key(partition: &PartitionHandle) -> (TopicId, u32) {
    (partition.topic().id, partition.index())
}
