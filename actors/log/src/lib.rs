//! A partition's log: what its committed entries amount to, and the one way to read them.
//!
//! The partition's one writer folds entries into an [`Index`], and hands each new [`Snapshot`] of that to the
//! [`LogReader`]. Only the reader and the [`Translator`] wait for anything. The other types are plain values.

#![expect(
    missing_docs,
    reason = "it is internal to the broker, so an item whose name says all has no comment"
)]

mod ahead;
mod arrivals;
mod cache;
mod chain;
pub mod compaction;
mod delays;
#[cfg(any(test, feature = "testing"))]
pub mod fixtures;
pub mod format;
pub mod ids;
mod index;
mod kafka_producer;
mod offsets;
pub mod origins;
mod producers;
mod reader;
mod restricted;
mod scope;
mod search;
mod segment;
mod shared_offsets;
mod snapshot;
mod spans;
mod transactions;
mod translate;
mod version;

use geminga_protocol::{Error, ErrorCode};

pub use self::ahead::ReadAhead;
pub use self::arrivals::{Arrival, Arrivals};
pub use self::cache::{Cache, Tail};
pub use self::chain::{Chain, DataLedger, arrange};
pub use self::compaction::Compacted;
pub use self::delays::Delays;
pub use self::ids::{Frontier, IdSet};
pub use self::index::{Checkpoint, DELETED_RUNS_MAX, Index};
pub use self::kafka_producer::{KafkaProducerState, StoredBatch};
pub use self::offsets::OffsetSet;
pub use self::origins::LogId;
pub use self::producers::{ProducerState, ProducerStates};
pub use self::reader::{LedgerSource, LogReader, Page, READ_BYTES_MAX, Read};
pub use self::restricted::Restricted;
pub use self::scope::{Scope, View};
pub use self::segment::{Segment, SegmentKind};
pub use self::shared_offsets::SharedOffsets;
pub use self::snapshot::{Snapshot, Watermarks};
pub use self::spans::ChunkSpans;
pub use self::transactions::{OpenTransaction, Transactions};
pub use self::translate::Translator;
pub use self::version::CopyVersion;

/// What a caller is told when the partition that it was talking to is no longer loaded here.
pub fn moved() -> Error {
    Error::new(ErrorCode::NOT_OWNER, "the partition has moved or is loading again: look it up")
}
