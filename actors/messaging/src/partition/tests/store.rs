//! The ledgers of a partition under test, which outlive its core.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_ledger::{EntryData, LedgerId};
use geminga_log::Segment;
use geminga_protocol::Region;

use crate::partition::Role;
use crate::state::{Durable, Replay};

struct Ledger {
    role: Role,
    entries: Vec<EntryData>,
    committed: usize,
}

/// Ids rise, so the ledgers are in the order of their chain.
#[derive(Default)]
pub struct Store {
    ledgers: BTreeMap<LedgerId, Ledger>,
    made: u64,
}

impl Store {
    pub fn create(&mut self, role: Role) -> LedgerId {
        self.made += 1;
        self.ledgers.insert(LedgerId(self.made), Ledger { role, entries: Vec::new(), committed: 0 });
        LedgerId(self.made)
    }

    pub fn append(&mut self, id: LedgerId, entries: Vec<EntryData>) {
        self.ledgers.get_mut(&id).unwrap().entries.extend(entries);
    }

    /// Commits one more entry, and returns how many the ledger has committed.
    pub fn commit_one(&mut self, id: LedgerId) -> u64 {
        let ledger = self.ledgers.get_mut(&id).unwrap();
        ledger.committed += 1;
        ledger.committed as u64
    }

    pub fn delete(&mut self, ids: &[LedgerId]) {
        for id in ids {
            assert!(self.ledgers.remove(id).is_some(), "{id:?} is deleted twice");
        }
    }

    /// Ends each ledger, as a takeover does. An entry that was on its way may or may not have got there.
    pub fn recover(&mut self, keeps_uncommitted: bool) {
        for ledger in self.ledgers.values_mut() {
            if !keeps_uncommitted {
                ledger.entries.truncate(ledger.committed);
            }
            ledger.committed = ledger.entries.len();
        }
    }

    pub fn ids(&self, role: Role) -> Vec<LedgerId> {
        self.ledgers.iter().filter(|(_, ledger)| ledger.role == role).map(|(id, _)| *id).collect()
    }

    fn committed(&self, id: LedgerId) -> &[EntryData] {
        &self.ledgers[&id].entries[..self.ledgers[&id].committed]
    }

    /// What a load would find, and the entries of the log.
    pub fn load(&self, region: &Region) -> (Durable, Vec<Arc<Entry>>) {
        let replay = |id: LedgerId| {
            let mut replay = Replay::default();
            for entry in self.committed(id) {
                replay.push(entry).unwrap();
            }
            replay.finish()
        };
        let mut durable = self.ids(Role::State).into_iter().rev().find_map(replay).unwrap_or_default();
        durable.index.edit().segments = Default::default();

        let mut all = Vec::new();
        for id in self.ids(Role::Data) {
            let decode = |data: &EntryData| Arc::new(Entry::decode(data.clone()).unwrap());
            let entries: Vec<_> = self.committed(id).iter().map(decode).collect();
            let Some(first) = entries.first() else { continue };
            let mut segment = Segment::empty(id, first.envelope.offset);
            for entry in &entries {
                segment.add(entry);
                if entry.envelope.offset >= durable.index.log().end() {
                    durable.index.add_outside_chain(&entry.envelope, region);
                }
            }
            durable.index.edit().segments.push_back(segment);
            all.extend(entries);
        }
        (durable, all)
    }
}
