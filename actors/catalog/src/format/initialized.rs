//! The record that a region's store has had its first start.

use geminga_metadata::Record;
use geminga_runtime::Level;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Present once the built-in tenant and namespace were made, so that they stay deleted if they are deleted.
///
/// Geminga 0.1.0 knows no levels, but its brokers read this before they serve anything, and stop at a version that
/// they do not know. So version 2 is what keeps them off a region whose data they would misread.
#[derive(Serialize, Deserialize)]
pub(crate) struct Initialized {
    /// The level of the build that made the region. `None` while the stored record is still of version 1.
    pub first_level: Option<Level>,
}

impl Initialized {
    pub const KEY: &str = "initialized";
}

impl Record for Initialized {
    const KIND: &'static str = "first start";
    const VERSION: u32 = 2;

    fn upgrade(version: u32, _: Value) -> Option<Value> {
        (version == 1).then(|| json!({ "first_level": null }))
    }
}
