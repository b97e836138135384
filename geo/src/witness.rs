//! The latest load that this region has seen in each other one, by which that region learns of a restore.
//!
//! Comparing two copies of a partition shows what one has lost, but idle partitions are not compared. A partition
//! that was idle at a backup has been loaded before it took anything more, so the latest load speaks for them all.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_broker::LoadStamp;
use geminga_metadata::{Metadata, Outcome, Record, Revision, View};
use geminga_protocol::{Error, Region, Result};
use geminga_runtime::watch;
use serde::{Deserialize, Serialize};

const WITNESSED: &str = "witnessed/";
/// The least time between two writes. A partition stays loaded for longer, so after a crash in between it is
/// loaded again and compared by itself.
const WRITE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Witnessed {
    incarnation: u64,
    start: u64,
    revision: Revision,
}

impl Record for Witnessed {
    const KIND: &'static str = "witnessed load";
}

pub(crate) struct Witness {
    metadata: Metadata,
    stored: View<Witnessed>,
    /// What this broker has seen and not stored yet.
    unstored: watch::Sender<BTreeMap<Region, LoadStamp>>,
}

impl Witness {
    pub fn new(metadata: Metadata) -> Self {
        Self { stored: View::new(metadata.clone(), WITNESSED), metadata, unstored: watch::Sender::default() }
    }

    /// Notes a load in another region.
    pub fn saw(&self, region: &Region, load: LoadStamp) {
        if self.known(region).is_none_or(|known| supersedes(load, known)) {
            self.unstored.send_modify(|unstored| _ = unstored.insert(region.clone(), load));
        }
    }

    /// The latest load that was seen there. Only the first call may need the store.
    pub async fn latest(&self, region: &Region) -> Result<Option<LoadStamp>> {
        if !self.stored.is_loaded() {
            self.stored.refresh().await?;
        }
        Ok(self.known(region))
    }

    /// Stores what is seen, for as long as it is polled.
    pub async fn run(&self) {
        let store = async {
            let mut unstored = self.unstored.subscribe();
            loop {
                // The sender is in `self`, so the wait cannot fail.
                drop(unstored.wait_for(|unstored| !unstored.is_empty()).await);
                let loads = unstored.borrow().clone();
                for (region, load) in loads {
                    if let Err(error) = self.store(&region, load).await {
                        tracing::debug!("cannot note the latest load in {region} yet: {error}");
                    }
                }
                tokio::time::sleep(WRITE_EVERY).await;
            }
        };
        futures::join!(self.stored.run(), store);
    }

    fn known(&self, region: &Region) -> Option<LoadStamp> {
        self.unstored.borrow().get(region).copied().or_else(|| {
            let Witnessed { incarnation, start, revision } =
                self.stored.current().get(region.as_str())?.value;
            Some(LoadStamp { incarnation, start, revision })
        })
    }

    async fn store(&self, region: &Region, load: LoadStamp) -> Result<()> {
        let key = format!("{WITNESSED}{region}");
        let stored = self.stored.current().get(region.as_str()).cloned();
        let is_news = stored.as_ref().is_none_or(|stored| {
            let Witnessed { incarnation, start, revision } = stored.value;
            supersedes(load, LoadStamp { incarnation, start, revision })
        });
        if is_news {
            let LoadStamp { incarnation, start, revision } = load;
            let txn = self.metadata.txn().when_at(&key, stored.map(|stored| stored.revision));
            let outcome = txn.put(&key, &Witnessed { incarnation, start, revision }).commit().await?;
            self.stored.refresh().await?;
            if outcome == Outcome::Conflict {
                return Err(Error::unavailable("another broker has just noted one"));
            }
        }
        self.unstored.send_modify(|unstored| unstored.retain(|of, seen| (of, *seen) != (region, load)));
        Ok(())
    }
}

/// Revisions are in order only within one incarnation.
fn supersedes(load: LoadStamp, known: LoadStamp) -> bool {
    load.incarnation != known.incarnation || load.revision > known.revision
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn a_witnessed_load_keeps_its_text() {
        pinned::<Witnessed>(r#"1 {"incarnation":1,"start":2,"revision":3}"#);
    }
}
