//! What a consumer group stores.

use serde::{Deserialize, Serialize};

/// A group's place in one partition, as its consumer gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset to read. It need not be one that the partition has.
    pub offset: i64,
    /// The consumer's own note.
    pub metadata: String,
}
