//! What tells whether two regions' copies of a partition are the same, in a namespace that has a home.

use geminga_protocol::Offset;
use serde::{Deserialize, Serialize};

/// Two copies that have the same version have the same messages and the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyVersion {
    /// A random number for the load of the home's partition that wrote the last step.
    pub writer: u64,
    /// How many records of the state the homes have written.
    pub step: u64,
    /// Where the log ends.
    pub end: Offset,
}
