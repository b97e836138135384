//! Noticing that two regions use two copies of the global store.
//!
//! A copy is like its original in every key, so each broker makes them differ: whenever it connects to the store, it
//! overwrites the store's *mark* with a random number. Two regions that read different marks at one time use two
//! stores. Neither is the right one, so both refuse changes until an operator has given them the same.

use std::collections::BTreeMap;

use futures::StreamExt;
use geminga_metadata::{Change, Metadata, Record};
use geminga_protocol::{Error, ErrorCode, Region, Result};
use geminga_runtime::{Backoff, Env, ProblemKind, Severity};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const MARK: &str = "mark";
const GLOBAL_STORE_TWICE: ProblemKind =
    ProblemKind { name: "global-store-twice", severity: Severity::Critical };

#[derive(Serialize, Deserialize)]
struct Mark(u64);

impl Record for Mark {
    const KIND: &'static str = "mark of the global store";
}

pub(crate) struct Twins {
    global: Metadata,
    env: Env,
    region: Region,
    /// What is said of each region that uses another copy.
    apart: Mutex<BTreeMap<Region, String>>,
}

impl Twins {
    pub(super) fn new(global: Metadata, env: Env, region: Region) -> Self {
        Self { global, env, region, apart: Mutex::default() }
    }

    /// Marks the store at each connection, for as long as it is polled.
    pub(super) async fn run(&self) {
        let mut hints = self.global.watch(MARK);
        while let Some(hint) = hints.next().await {
            let mut backoff = Backoff::default();
            while hint == Change::Missed && self.write_mark().await.is_err() {
                backoff.wait().await;
            }
        }
    }

    async fn write_mark(&self) -> Result<()> {
        Ok(self.global.txn().put(MARK, &Mark(self.env.rng.u64())).commit().await.map(drop)?)
    }

    /// The mark as it is now. A store that has none reads as 0.
    pub async fn mark(&self) -> Result<u64> {
        Ok(self.global.get::<Mark>(MARK).await?.map_or(0, |stored| stored.value.0))
    }

    /// Notes whether another region is known to use another copy.
    pub fn set_apart(&self, other: &Region, is_apart: bool) {
        if is_apart {
            let message = format!(
                "regions {} and {other} use different copies of the global store, so configuration cannot be \
                 changed: give every region the same --global-etcd. Either copy will do",
                self.region
            );
            self.env.problems.raise(GLOBAL_STORE_TWICE, other.as_str(), message.clone());
            self.apart.lock().insert(other.clone(), message);
        } else {
            self.env.problems.clear(GLOBAL_STORE_TWICE, other.as_str());
            self.apart.lock().remove(other);
        }
    }

    pub(crate) fn check_changeable(&self) -> Result<()> {
        match self.apart.lock().values().next() {
            Some(message) => Err(Error::new(ErrorCode::METADATA_REFUSED, message.clone())),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mark_keeps_its_text() {
        geminga_metadata::testing::pinned::<super::Mark>("1 7");
    }
}
