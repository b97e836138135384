//! All that a partition's state ledger stands for, and the one place where a change is applied to it.

use geminga_ledger::EntryData;
use geminga_log::Index;
use geminga_protocol::{Offset, Result};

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
            Change::Start(start) => self.move_start(*start),
            Change::ReaderBegan(reader, offset) => self.index.edit_compacted().note_reader(*reader, *offset),
            _ => {}
        }
    }

    /// Drops the untranslated acks of what is gone. A group also reads a table's keys from before the start, so a
    /// region that is added needs its commits of those.
    fn move_start(&mut self, start: Offset) {
        self.index.edit().watermarks.start = start;
        // A load has only part of the chain at this point, so it cannot go by `earliest`.
        let log = self.index.log();
        let keys_from = log.compacted.keeps_from.map_or(start, |from| from.max(log.deleted_to()).min(start));
        for known in self.state.replicated_acks.values_mut() {
            let gone_to = if known.generation.is_of_consumer_group() { keys_from } else { start };
            known.untranslated.remove_range(0..gone_to);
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
