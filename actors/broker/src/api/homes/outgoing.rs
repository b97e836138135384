//! What a home partition's actor shares with the tasks that send to its standbys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_messaging::partition::home::{Outgoing, Record, Stored};
use geminga_protocol::{Offset, Region};

/// A standby for which more than this waits in records is sent all of the state again.
const RECORD_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Outbound {
    /// The entries that are stored and not committed. Their writers' credit covers them.
    pub(super) entries: VecDeque<Arc<Entry>>,
    /// All that is stored.
    pub(super) stored: Stored,
    pub(super) confirmed_to: Offset,
    pub(super) standbys: BTreeMap<Region, Recipient>,
}

/// A standby that is being sent to.
#[derive(Default)]
pub(super) struct Recipient {
    pub has: Stored,
    /// The records that it is yet to be sent, from when it has asked for any.
    pub records: Option<VecDeque<Arc<Record>>>,
    pub record_bytes: usize,
}

pub(super) fn bytes_of(record: &Record) -> usize {
    record.parts.iter().map(|part| part.len()).sum()
}

impl Outbound {
    pub fn new(stored: Stored, confirmed_to: Offset) -> Self {
        Self { stored, confirmed_to, ..Self::default() }
    }

    pub fn add(&mut self, outgoing: Outgoing) {
        match outgoing {
            Outgoing::Entries(entries) => {
                self.stored.end = entries.last().map_or(self.stored.end, |last| last.envelope.end());
                self.entries.extend(entries);
            }
            Outgoing::Record(record) => {
                self.stored.step = record.head.step;
                for standby in self.standbys.values_mut() {
                    standby.records.take_if(|_| standby.record_bytes > RECORD_BYTES_MAX);
                    if let Some(records) = &mut standby.records {
                        standby.record_bytes += bytes_of(&record);
                        records.push_back(record.clone());
                    }
                }
            }
            Outgoing::Confirmed(offset) => self.confirmed_to = offset,
        }
    }

    /// Lets go of the entries that the log has now.
    pub fn note_committed(&mut self, end: Offset) {
        while self.entries.pop_front_if(|entry| entry.envelope.offset < end).is_some() {}
    }

    /// What each standby has.
    pub fn reports(&self) -> BTreeMap<Region, Stored> {
        self.standbys.iter().map(|(region, standby)| (region.clone(), standby.has)).collect()
    }
}
