//! The storage node: one shared log for every ledger.
//!
//! [`Storage::open`] recovers a data directory and [`Storage::start`] runs it. Ledgers call it through
//! [`StorageNode`], as a [`LocalNode`] or a [`RemoteNode`]. `docs/storage.md` has the formats and the rules.

mod actors;
mod api;
mod config;
pub mod disk;
mod format;
mod local;
mod log;
mod ranges;
mod registrar;
mod registry;
mod remote;
mod service;
mod standing;
mod start;
mod trace;
mod wire;
mod witness;

pub use api::{
    APPEND_BYTES_MAX, Answer, Append, AppendClass, EntryData, EntryId, Health, LEDGERS_MAX, LedgerId, NodeId,
    READ_BYTES_MAX, RUN_ENTRIES_MAX, Read, ReadOutcome, Status, StorageError, StorageNode,
};
pub use config::{Config, OpenError};
pub use disk::SimDisk;
pub use local::LocalNode;
pub use registrar::{Assigned, RunningTwice};
pub use registry::{NodeLiveness, NodeRecord};
pub use remote::RemoteNode;
pub use start::{Listen, Options, Storage};
pub use witness::Witness;
