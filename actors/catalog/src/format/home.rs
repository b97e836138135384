//! The record of a namespace's home.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::Record;
use geminga_protocol::Region;
use geminga_protocol::admin::Failover;
use geminga_protocol::policy::Limit;
use serde::{Deserialize, Serialize};

/// It is changed only in the global store, by compare-and-swap. Each region keeps the latest that it has heard of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// Random, and new when a namespace is given a home.
    pub id: u64,
    /// The [`Ancestry::incarnation`](super::Ancestry::incarnation) of the namespace.
    pub incarnation: u64,
    /// Whether that namespace has been deleted.
    #[serde(default)]
    pub is_over: bool,
    /// It rises with every change, and `edit` is random.
    pub version: u64,
    /// It tells apart two that copies of the global store have given one version.
    pub edit: u64,

    /// The region that writes.
    pub region: Region,
    /// It rises whenever that changes, or has lost data.
    pub term: u64,
    /// The last term that may have begun without something that had been confirmed, or 0.
    pub lossy_term: u64,
    /// The regions that have all that was ever confirmed, each with the holdings that it had then. Those are a number
    /// that changes whenever a region may have lost data.
    pub in_sync: BTreeMap<Region, u64>,
    /// The regions that the home waits for already, and has yet to find level.
    pub joining: BTreeSet<Region>,
    /// Where a planned switch is going.
    pub moving_to: Option<Region>,
    /// Whether the home has stopped serving for that.
    pub is_draining: bool,
    /// The last change of home.
    pub last_failover: Option<Failover>,

    /// The namespace's regions that are in service, in order.
    pub regions: Vec<Region>,
    /// How many should be in sync.
    pub sync_regions: u8,
    /// With fewer than this, nothing is confirmed.
    pub min_sync_regions: u8,
    /// How long the home may be silent before a standby takes over.
    pub failover_after_ms: Limit,

    /// The first home. Kafka's clients go on knowing the namespace by that region's cluster id and epochs.
    pub first_region: Region,
    /// An era after every one that that region had had.
    pub first_era: u32,
}

impl Record for Home {
    const KIND: &'static str = "home";
}
