//! Keeping a global store that comes back older from undoing the retirement or the reinstatement of a region.
//!
//! Each such change is counted, in the global store and in every region's copy, and the higher count holds. The
//! count has a key of its own, since version 0.1 would drop it from the region's record.

use geminga_metadata::{Metadata, Record, Txn, Versioned};
use geminga_protocol::Result;
use serde::{Deserialize, Serialize};

const RETIREMENTS: &str = "retirements/";

/// How often a region has been retired or reinstated.
#[derive(Serialize, Deserialize)]
struct Changes(u64);

impl Record for Changes {
    const KIND: &'static str = "count of retirements";
}

/// One store's count for one region, as it was read.
pub(super) struct Count {
    key: String,
    stored: Option<Versioned<Changes>>,
}

impl Count {
    pub async fn read(store: &Metadata, region: &str) -> Result<Self> {
        let key = format!("{RETIREMENTS}{region}");
        Ok(Self { stored: store.get(&key).await?, key })
    }

    pub fn get(&self) -> u64 {
        self.stored.as_ref().map_or(0, |stored| stored.value.0)
    }

    /// Makes a transaction depend on the count, and set it.
    pub fn set(&self, count: u64, txn: Txn) -> Txn {
        let txn = txn.when_at(&self.key, self.stored.as_ref().map(|stored| stored.revision));
        if count == self.get() { txn } else { txn.put(&self.key, &Changes(count)) }
    }
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn records_keep_their_text() {
        pinned::<Changes>("1 2");
    }
}
