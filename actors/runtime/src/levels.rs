//! Format levels, by which nodes of two releases can run side by side.
//!
//! A release that stores or sends something that the one before cannot read has a higher level, and holds that back
//! until the level is active. An operator makes it so once every node reads it, and until then can go back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

/// A set of formats, which includes those of every lower level. `docs/formats.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    /// That of Geminga 0.1.0, which knew no levels. So it is the level of whatever names none.
    pub const FIRST: Self = Self(1);
    /// The highest that this build reads.
    pub const NEWEST: Self = Self(2);
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// What one node reads, and what it may write. Clones share it.
#[derive(Clone, Debug)]
pub struct Levels {
    readable: Level,
    active: Arc<AtomicU32>,
}

impl Default for Levels {
    fn default() -> Self {
        Self::reading(Level::NEWEST)
    }
}

impl Levels {
    /// Those of a node that reads up to this level, and has yet to learn which is active.
    pub fn reading(readable: Level) -> Self {
        Self { readable, active: Arc::new(Level::FIRST.0.into()) }
    }

    /// The highest level that the node reads, which it publishes.
    pub fn readable(&self) -> Level {
        self.readable
    }

    /// The level that a writer keeps to: it uses a format only while `active() >= the format's level`.
    ///
    /// It never falls. It may lag behind the region's for a moment, which only holds a new format back.
    pub fn active(&self) -> Level {
        Level(self.active.load(Ordering::Relaxed))
    }

    /// Takes in the region's active level.
    pub fn learn(&self, active: Level) {
        self.active.fetch_max(active.min(self.readable).0, Ordering::Relaxed);
    }
}
