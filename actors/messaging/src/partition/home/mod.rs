//! A partition of a namespace that has a home. The home writes, and each standby keeps the same log and the same state.
//!
//! The home stores an entry or a record first, and then sends it. It counts as committed only once the standbys that are
//! **awaited** have it too. So no other part knows of standbys: to them the ledgers are just slower. And since a standby
//! is sent only what the home has stored, a home that loads again never lacks what a standby has.

mod comparison;
mod following;
mod standbys;

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_entry::{Entry, Envelope};
use geminga_ledger::EntryData;
use geminga_protocol::{Offset, Region, SubscriptionName};

pub use self::comparison::{Comparison, Offer};
pub(super) use self::following::Following;
pub(super) use self::standbys::Standbys;
use crate::state::SubscriptionId;

/// What a region does for a partition during one load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// The namespace has no home, so the log is the region's own.
    Own,
    Home,
    Standby,
}

impl Duty {
    /// The region whose producers an index remembers, as it takes in an entry. With a home, that is whichever wrote.
    pub fn region_of_producers<'a>(self, here: &'a Region, envelope: &'a Envelope) -> &'a Region {
        if self == Self::Own { here } else { &envelope.origin.region }
    }
}

/// Whom a home waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    pub regions: BTreeSet<Region>,
    /// Whether they are too few, so that nothing may be confirmed.
    pub are_too_few: bool,
}

/// What a standby has stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub end: Offset,
    /// It is 0 until it has been sent the state.
    pub step: u64,
}

/// What the home has stored, and is to send.
#[derive(Debug)]
pub enum Outgoing {
    Entries(Vec<Arc<Entry>>),
    Record(Arc<Record>),
    /// Every awaited standby has the log below this offset.
    Confirmed(Offset),
}

/// A step of the state, or all of the state as of a step.
#[derive(Debug)]
pub struct Record {
    pub head: Head,
    /// Its changes, as a state ledger has them.
    pub parts: Vec<EntryData>,
    /// The cursors that it adds, and those that it removes.
    pub subscribed: Vec<(SubscriptionId, SubscriptionName)>,
    pub unsubscribed: Vec<SubscriptionId>,
}

/// The home's log as of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub step: u64,
    /// The record speaks of no offset past this.
    pub end: Offset,
    pub start: Offset,
    pub deleted_to: Offset,
    pub keeps_from: Option<Offset>,
    /// How far someone has asked for a compaction. Each region runs its own.
    pub compact_to: Offset,
}

/// One call's worth, for a standby.
#[derive(Debug)]
pub struct Shipment {
    /// From the last [`Meeting`].
    pub session: u64,
    /// As in [`Outgoing::Confirmed`].
    pub confirmed_to: Offset,
    pub cargo: Cargo,
}

#[derive(Debug)]
pub enum Cargo {
    /// All that there is at these offsets.
    Entries(std::ops::Range<Offset>, Vec<Entry>),
    /// The next of [`Record::parts`].
    Part(Head, EntryData),
}

/// A standby's answer to an [`Offer`].
#[derive(Debug)]
pub struct Meeting {
    /// It ends every earlier one.
    pub session: u64,
    pub end: Offset,
    pub comparison: Comparison,
    /// The cursors that it has.
    pub subscriptions: Vec<(SubscriptionId, SubscriptionName)>,
}
