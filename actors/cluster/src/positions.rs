//! The order of a partition's ledgers.
//!
//! Ledger ids are random, and a ledger is made before its offsets are known. So each gets the next *position* in its
//! partition, which is part of its link's key. Each recovery of the metadata store moves new positions 2^32 on, past
//! any that the store may have lost. The links of the first release have no position: they come first, by id.

use std::collections::BTreeMap;

use geminga_ledger::LedgerId;

/// The position of a link that has none in its key.
pub const UNPOSITIONED: u64 = 0;

/// How many recoveries the store had been through when a position was given out.
pub fn recoveries_at(position: u64) -> u32 {
    (position >> 32) as u32
}

/// The positions of one partition's ledgers, as its owner knows them.
#[derive(Default)]
pub struct Positions {
    of: BTreeMap<LedgerId, u64>,
    last: u64,
}

impl Positions {
    /// Gives out a position, in a store that has been through this many recoveries.
    pub fn next(&mut self, recoveries: u32) -> u64 {
        self.last = self.last.max(u64::from(recoveries) << 32) + 1;
        self.last
    }

    pub fn insert(&mut self, ledger: LedgerId, position: u64) {
        self.of.insert(ledger, position);
        self.last = self.last.max(position);
    }

    pub fn remove(&mut self, ledger: LedgerId) {
        self.of.remove(&ledger);
    }

    pub fn of(&self, ledger: LedgerId) -> u64 {
        self.of.get(&ledger).copied().unwrap_or(UNPOSITIONED)
    }
}
