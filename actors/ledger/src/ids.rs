//! Gives out ledger ids that no restore can have given out again.

use geminga_runtime::Rng;
use geminga_storage::LedgerId;
use parking_lot::Mutex;

/// Counts up from a random place among 2^62.
///
/// Two processes meet only if one starts within the other's run: with 10,000 starts and 10 million ledgers in a
/// region's life, that is one chance in 20 million. Ids that were each random would be as safe, but storage
/// nodes keep every deleted id, and neighbours cost them two bytes each.
pub(crate) struct Ids(Mutex<u64>);

impl Ids {
    pub fn new(rng: &Rng) -> Self {
        let ids = LedgerId::RANDOM;
        // No process lives to use 2^48.
        Self(Mutex::new(ids.start + rng.below(ids.end - ids.start - (1 << 48))))
    }

    pub fn next(&self) -> LedgerId {
        let mut last = self.0.lock();
        *last += 1;
        LedgerId(*last)
    }
}
