//! How far an export is, and what it came to.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use geminga_protocol::Offset;
use serde::Serialize;

/// How far an export is in its present pass.
#[derive(Debug, Default)]
pub struct Progress {
    /// Whether this is the pass that infers types.
    pub inferring: AtomicBool,
    /// The offsets that it has read.
    pub done: AtomicU64,
    /// The offsets that it is to read.
    pub total: AtomicU64,
}

impl Progress {
    pub(crate) fn begin(&self, inferring: bool, total: u64) {
        self.inferring.store(inferring, Relaxed);
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }
}

/// What an export wrote.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// One per message.
    pub rows: u64,
    /// The size of the output.
    pub bytes: u64,
    /// The files that it made.
    pub files: Vec<PathBuf>,
    /// The offsets that it read.
    pub partitions: Vec<Range>,
    /// Rows whose value does not fit `data`.
    pub misfits: Count,
    /// Rows whose message cannot be read.
    pub unreadable: Count,
    /// Publish and event times that are null, since readers could not take them.
    pub times_out_of_range: Count,
    /// Offsets that retention removed before they were read.
    pub expired: Count,
    /// The fields of `data` that hold JSON text, since no one type fits them.
    pub json_fields: Vec<String>,
}

/// The offsets of one partition.
#[derive(Clone, Debug, Serialize)]
pub struct Range {
    /// The partition.
    pub partition: u32,
    /// The first.
    pub start_offset: Offset,
    /// The one after the last.
    pub end_offset: Offset,
}

/// How often something happened.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Count {
    /// That number.
    pub count: u64,
    /// Where it first did, and why.
    pub first: Option<String>,
}

impl Count {
    pub(crate) fn add(&mut self, count: u64, describe: impl FnOnce() -> String) {
        self.count += count;
        if count > 0 {
            self.first.get_or_insert_with(describe);
        }
    }
}
