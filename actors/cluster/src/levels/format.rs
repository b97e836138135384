//! What brokers and regions publish of their levels. A storage node has its level in its own record.

use geminga_metadata::Record;
use geminga_protocol::Region;
use geminga_runtime::Level;
use serde::{Deserialize, Serialize};

/// The highest level that a broker reads. It is in the region's store, under the broker's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BrokerLevel {
    pub reads: Level,
}

impl BrokerLevel {
    /// The broker's address follows it.
    pub const PREFIX: &str = "levels/brokers/";
}

impl Record for BrokerLevel {
    const KIND: &'static str = "broker's level";
}

/// It is in the global store and has no lease, so a region that is away counts with what it last said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RegionLevels {
    /// The highest level that all its nodes read.
    pub reads: Level,
    /// The level below which it has no reason to go.
    pub floor: Level,
}

/// What the key of a region's levels starts with, in the global store. A region that runs 0.1.0 has none.
pub const REGION_LEVELS: &str = "levels/regions/";

impl RegionLevels {
    pub const PREFIX: &str = REGION_LEVELS;

    pub fn key_of(region: &Region) -> String {
        format!("{}{region}", Self::PREFIX)
    }
}

impl Record for RegionLevels {
    const KIND: &'static str = "region's levels";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_keep_their_text() {
        geminga_metadata::testing::pinned::<BrokerLevel>(r#"1 {"reads":3}"#);
        geminga_metadata::testing::pinned::<RegionLevels>(r#"1 {"reads":3,"floor":2}"#);
    }
}
