//! The log's types as they are stored and sent, apart from the working ones.

mod checkpoint;
pub mod tagged;

pub use self::checkpoint::Checkpoint;
