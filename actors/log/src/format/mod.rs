//! The log's types as they are stored and sent, apart from the working ones.

mod checkpoint;
mod compacted;
pub mod tagged;
mod transactions;

pub use self::checkpoint::Checkpoint;
pub use self::compacted::Reader;
