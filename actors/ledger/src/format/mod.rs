//! What is stored of a ledger: its records in the metadata store, and its preface on the storage nodes.

mod preface;
mod records;

pub(crate) use self::preface::Preface;
pub(crate) use self::records::{Fragment, Holders, Note, Record, State};
pub use self::records::{LedgerClass, LedgerSpec};
