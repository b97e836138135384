//! The bytes of an entry, which is all that the code that reads entries and the code that keeps them share.

use std::fmt;

use bytes::Bytes;

/// An entry, in two parts that are stored and returned as they are. A storage node opens neither.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct EntryData {
    /// The envelope.
    pub head: Bytes,
    /// The producer's batch.
    pub body: Bytes,
}

impl EntryData {
    /// The bytes in both parts.
    pub fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }

    /// Whether both parts are empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for EntryData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EntryData({} + {} bytes)", self.head.len(), self.body.len())
    }
}
