//! The origins that a partition writes under, and when it may forget them.
//!
//! A region that is restored from a backup cannot tell which ids it gave out after the backup. So a partition
//! goes on in an origin only if the process that wrote it last has run ever since, and otherwise begins a new one.
//! No id is then given out twice, whatever happens to the disks.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{Origin, Region};
use geminga_runtime::Rng;
use serde::{Deserialize, Serialize};

use crate::Snapshot;
use crate::ids::Frontier;

/// An origin's epoch has this many random bits, below a count that puts a region's origins in order.
const RANDOM_BITS: u32 = 40;
const GAP_BITS: u64 = u32::MAX as u64;
/// Of each region's origins that have no message left, the newest so many are remembered all the same. A region that
/// is restored from a recent backup still has their messages, and would otherwise send them again.
const REMEMBERED: usize = 16;

/// One region's copy of a partition. An offset means the same message only for as long as this stays the same.
///
/// It has the form of an origin, which is how the clients' wire spells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogId(pub Origin);

impl LogId {
    pub fn new(region: &Region, rng: &Rng) -> Self {
        Self(Origin { region: region.clone(), epoch: rng.u64() })
    }
}

/// An origin of `region` that has never been used, and that sorts after those in `marks`.
pub fn new_origin(region: &Region, marks: &Frontier, rng: &Rng) -> Origin {
    let newest = marks.keys().rfind(|origin| origin.region == *region);
    let count = newest.map_or(0, |origin| (origin.epoch >> RANDOM_BITS) + 1);
    let mut origin =
        Origin { region: region.clone(), epoch: count << RANDOM_BITS | rng.below(1 << RANDOM_BITS) };
    origin.epoch -= u64::from(is_of_gaps(&origin));
    origin
}

/// What a standby that was loaded under `own` numbers the offsets by at which its home has no message.
pub fn of_gaps(own: &Origin) -> Origin {
    Origin { epoch: own.epoch | GAP_BITS, ..own.clone() }
}

/// Whether it is such a one, under which nothing was ever published.
pub fn is_of_gaps(origin: &Origin) -> bool {
    origin.epoch & GAP_BITS == GAP_BITS
}

/// The origins whose marks this region no longer needs. Another region may, while it keeps their messages.
pub fn forgettable(snapshot: &Snapshot, live: &Origin) -> BTreeSet<Origin> {
    if snapshot.origins.len() <= REMEMBERED {
        return BTreeSet::new();
    }
    let spans = snapshot.segments.iter().flat_map(|segment| &segment.origins);
    let in_use: BTreeSet<_> = spans.map(|(origin, _)| origin).chain([live]).collect();
    let mut newer = BTreeMap::<&Region, usize>::new();
    let mut forgettable = BTreeSet::new();
    for origin in snapshot.origins.keys().rev().filter(|origin| !in_use.contains(origin)) {
        let newer = newer.entry(&origin.region).or_default();
        if *newer >= REMEMBERED {
            forgettable.insert(origin.clone());
        }
        *newer += 1;
    }
    forgettable
}
