//! Ledgers: append-only runs of entries, each with one writer and a copy on several storage nodes.
//!
//! A broker holds one [`Ledgers`] and supervises one [`Repairer`]. Each ledger in use is a [`Ledger`] actor.
//! The rules are in `quorum`, `recovery`, `placement`, `roster` and `record`, which do no I/O.

mod actor;
mod census;
mod deletion;
mod directory;
mod error;
mod format;
mod give_up;
mod health;
mod ids;
mod ledgers;
#[cfg(test)]
mod model;
mod placement;
mod quorum;
mod read;
mod record;
mod records;
mod recovery;
mod repair;
mod report;
mod room;
mod roster;
mod salvage;
mod takeover;
mod vouch;
mod writer;

pub use actor::{Ledger, LedgerEvent, LedgerHandle, LedgerMsg};
pub use error::LedgerError;
pub use geminga_storage::{EntryData, EntryId, LedgerId};
pub use give_up::{Hole, Locate};
pub use ledgers::{Connector, LedgerConfig, Ledgers, OpenLedger, Placement};
pub use record::{LedgerClass, LedgerSpec};
pub use repair::{Repairer, RepairerMsg};
pub use report::StorageStatus;
pub use room::{Shortage, estimate_bytes, last_entry, shortages};
pub use salvage::{Found, Salvage};
pub use vouch::assigned_to;
