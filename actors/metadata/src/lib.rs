//! The metadata store: one small trait, and what every user of it shares.
//!
//! Code holds a [`Metadata`] handle. It reads typed [`Record`]s, writes them in a [`Txn`], announces itself
//! through a [`Session`] and follows small sets of keys in a [`View`].

mod commit;
mod conflicts;
mod embedded;
mod error;
mod etcd;
mod gate;
mod handle;
mod keyspace;
mod levels;
mod memory;
mod pages;
mod record;
mod session;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod txn;
mod unknown;
mod view;

pub use conflicts::{contended, retry_conflicts, retry_conflicts_among};
pub use embedded::EmbeddedStore;
pub use error::{Error, OpenError, Result};
pub use etcd::{EtcdStore, EtcdTls};
pub use gate::{Gate, Lineage, Refusal, Remembered, StoreId, StoreRecovery};
pub use handle::Metadata;
pub use levels::ActiveLevel;
pub use memory::{Faults, MemoryStore, Reach, Snapshot};
pub use pages::{Page, Pages};
pub use record::{Record, Versioned};
pub use session::{Session, SessionStatus};
pub use store::{
    Change, Changes, Condition, Expect, LeaseId, MetadataStore, Op, Outcome, RawPage, Revision, Transaction,
};
pub use txn::Txn;
pub use view::{Contents, View};
