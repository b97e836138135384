//! What one broker asks of another about a consumer group, whose coordinator need not own its partitions.

use serde::{Deserialize, Serialize};

use crate::messaging::PartitionRef;
use crate::{NamespaceName, SubscriptionName};

/// A group's place in one partition, as its consumer gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset to read. It need not be one that the partition has.
    pub offset: i64,
    /// The consumer's own note.
    pub metadata: String,
}

/// A call that only a broker of the same region may make. Variants are only ever appended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupCall {
    /// Has a partition's owner store a commit. The answer comes once that is durable.
    Commit {
        /// Where.
        partition: PartitionRef,
        /// Whose.
        group: SubscriptionName,
        /// What.
        commit: Commit,
        /// Whether it came from outside an empty group, and not from a member.
        from_outside: bool,
        /// The broker that admitted it.
        coordinator: String,
    },
    /// Asks a partition's owner where a group goes on. Only this call's answer holds a value.
    Position(PartitionRef, SubscriptionName),
    /// Has a partition's owner take in that a group was deleted.
    Refresh(PartitionRef),
    /// Has a group's coordinator fail with `BUSY` if the group has members.
    CheckEmpty(NamespaceName, SubscriptionName),
}
