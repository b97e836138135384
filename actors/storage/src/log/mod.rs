//! The log that all ledgers share. It outlives the actors that drive it, so their restarts lose nothing.
//!
//! Locks are taken in this order: `chores`, `tail`, `spare`, `queue`, `table`, and those within `files`.

mod cache;
mod checkpoint;
mod commit;
mod erase;
mod files;
mod lookup;
mod priority;
mod queue;
mod read;
mod reclaim;
mod recover;
mod scan;
mod scrub;
mod segments;
mod sizes;
mod space;
pub(crate) mod table;
mod witness;

use std::sync::Arc;

use geminga_runtime::clock::Reading;
use geminga_runtime::{Latency, watch};
use parking_lot::Mutex;
pub(crate) use queue::{Chore, Class};
pub(crate) use reclaim::Reclaim;
pub(crate) use scrub::Scrub;
use tokio::sync::Notify;

use crate::disk::{Disk, Lane, offload};
use crate::format::{Salt, SegmentId};
use crate::{Config, Health, LEDGERS_MAX, NodeId, Status};

pub(crate) struct Log {
    pub(crate) node: NodeId,
    pub(crate) config: Config,
    pub(crate) table: Mutex<table::Table>,
    pub(crate) health: watch::Sender<Health>,
    pub(crate) wake: Wake,
    pub(crate) syncs: Latency,
    pub(crate) priority: priority::Priority,
    files: files::Files,
    sizes: sizes::Sizes,
    queue: Mutex<queue::Queue>,
    pages: Mutex<cache::Cache<(SegmentId, u32), lookup::Cached>>,
    /// Held by whoever writes groups.
    tail: tokio::sync::Mutex<commit::Tail>,
    /// The next segment, made ahead of need. Held while one is made.
    spare: tokio::sync::Mutex<Option<segments::Segment>>,
    /// Held by whoever writes indexes and checkpoints.
    chores: tokio::sync::Mutex<Chores>,
    /// Held while an index is rebuilt, so that many readers cause one scan.
    rebuilding: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Chores {
    /// The segments that the last checkpoint does without, and whose logs have yet to be freed.
    dead: Vec<SegmentId>,
}

/// What tells each part of the node that it has work.
#[derive(Default)]
pub(crate) struct Wake {
    commit: Notify,
    pub(crate) writer: Notify,
    pub(crate) reclaimer: Notify,
    pub(crate) scrubber: Notify,
    /// A group has been written, and one that has marks.
    pub(crate) written: Notify,
    pub(crate) marked: Notify,
}

impl Log {
    pub(crate) fn disk(&self) -> &dyn Disk {
        self.files.disk()
    }

    /// Runs a job where it may block on the disk.
    pub(crate) fn job<
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        M: FnOnce(Arc<Self>) -> F,
    >(
        self: &Arc<Self>,
        make: M,
    ) -> impl Future<Output = T> + use<T, F, M> {
        offload(self.disk(), Lane::Pool, make(self.clone()))
    }

    fn salt(&self, segment: SegmentId) -> Salt {
        Salt { node: self.node, segment }
    }

    pub(crate) fn status(&self, clock: Reading) -> Status {
        let bytes_free = self.assess(&mut self.queue.lock()).saturating_sub(self.sizes.reserve);
        let table = self.table.lock();
        Status {
            health: *self.health.borrow(),
            bytes_used: self.files.used_bytes(),
            bytes_live: table.segments.values().map(|segment| u64::from(segment.live)).sum(),
            bytes_free,
            ledgers: table.ledgers.len() as u64,
            damaged: table.damaged.keys().take(LEDGERS_MAX).copied().collect(),
            witnessed: None,
            clock,
        }
    }
}
