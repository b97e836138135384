//! All that a partition's state ledger stands for, and the one place where a change is applied to it.

use geminga_ledger::EntryData;
use geminga_log::Index;
use geminga_protocol::Result;

use super::format::Decoder;
use super::{Change, State};

#[derive(Debug, Default)]
pub struct Durable {
    pub state: State,
    pub index: Index,
}

impl Durable {
    /// A running partition and a load both go through here, so they cannot come to differ.
    pub fn apply(&mut self, change: &Change) {
        self.state.apply(change);
        match change {
            Change::Checkpoint(checkpoint) => self.index = Index::from((**checkpoint).clone()),
            Change::ProducerRetired(name) => {
                self.index.producers.named.remove(name);
            }
            Change::Start(start) => self.index.edit().watermarks.start = *start,
            Change::ReaderBegan(reader, offset) => self.index.edit_compacted().note_reader(*reader, *offset),
            _ => {}
        }
    }
}

/// Reads a state ledger, an entry at a time.
#[derive(Default)]
pub struct Replay {
    decoder: Decoder,
    found: Option<Durable>,
}

impl Replay {
    pub fn push(&mut self, entry: &EntryData) -> Result<()> {
        for change in self.decoder.push(entry)? {
            self.found.get_or_insert_default().apply(&change);
        }
        Ok(())
    }

    /// What the ledger holds, if it has a whole snapshot. The index is that of its last checkpoint, so the chain has
    /// only the segments that were unsealed then.
    pub fn finish(self) -> Option<Durable> {
        self.found
    }
}
