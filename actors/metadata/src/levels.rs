//! A store's active format [`Level`].
//!
//! Each level that has become active is a key, `levels/active/<level>`, and the highest counts. So one condition
//! fences a node: if it reads up to level 2, each of its transactions requires `levels/active/3` to be absent.
//! Whether it starts late, was cut off during the upgrade, or slips in just before it, it can then write nothing.

use geminga_runtime::{Level, watch};

use crate::{Condition, Contents, Metadata, Outcome, Result, View};

const ACTIVE: &str = "levels/active/";

/// The active level of a region's store, or of the global one. Clones share what was last read.
#[derive(Clone)]
pub struct ActiveLevel {
    metadata: Metadata,
    markers: View<()>,
}

impl ActiveLevel {
    /// It is [`Level::FIRST`] until it is read.
    pub fn new(metadata: Metadata) -> Self {
        Self { markers: View::new(metadata.clone(), ACTIVE), metadata }
    }

    /// The same keys, on which every transaction conflicts once a level above `readable` is active.
    pub fn fence(metadata: &Metadata, readable: Level) -> Metadata {
        metadata.requiring(metadata.condition(&key(readable.0.saturating_add(1)), None))
    }

    /// The level as it was last read.
    pub fn current(&self) -> Level {
        let markers = self.markers.current();
        markers.keys().filter_map(|level| level.parse().ok().map(Level)).max().unwrap_or(Level::FIRST)
    }

    /// Reads it now.
    pub async fn refresh(&self) -> Result<Level> {
        self.markers.refresh().await?;
        Ok(self.current())
    }

    /// Follows the store for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        self.markers.run()
    }

    /// Tells when [`Self::current`] may have changed.
    pub fn watch(&self) -> watch::Receiver<Contents<()>> {
        self.markers.watch()
    }

    /// Raises it to `level` if `conditions` hold. Returns whether it is at least that afterwards.
    pub async fn raise(&self, level: Level, conditions: Vec<Condition>) -> Result<bool> {
        let before = self.refresh().await?;
        if before >= level {
            return Ok(true);
        }
        let txn = self.metadata.txn().when_absent(&key(before.0 + 1)).when_all(conditions);
        let txn = (before.0 + 1..=level.0).fold(txn, |txn, level| txn.put(&key(level), &()));
        if txn.commit().await? != Outcome::Conflict {
            tracing::info!("raised the format level of {:?} from {before} to {level}", self.metadata);
        }
        Ok(self.refresh().await? >= level)
    }
}

fn key(level: u32) -> String {
    format!("{ACTIVE}{level}")
}
