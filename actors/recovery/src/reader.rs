//! Reading the ledgers that a recovery has found.

use geminga_entry::Entry;
use geminga_ledger::{EntryId, Found, Salvage};
use geminga_log::Segment;
use geminga_messaging::state::{Durable, Replay};
use geminga_protocol::{Offset, Result};

/// One entry of a data ledger.
pub(crate) async fn entry(salvage: &Salvage, found: &Found, id: EntryId) -> Result<Entry> {
    Entry::decode(salvage.read(found, id).await?.swap_remove(0))
}

/// What a ledger's entries amount to, from the first, which is at `start`, up to the first that `ends` it.
pub(crate) async fn summary(
    salvage: &Salvage,
    found: &Found,
    start: Offset,
    ends: impl Fn(&Segment, Offset) -> bool,
) -> Result<Segment> {
    let mut segment = Segment::empty(found.id, start);
    while segment.entries < found.entries {
        for data in salvage.read(found, segment.entries).await? {
            let entry = Entry::decode(data)?;
            if ends(&segment, entry.envelope.offset) {
                return Ok(segment);
            }
            segment.add(&entry);
        }
    }
    Ok(segment)
}

/// What a state ledger holds, if it has a whole snapshot.
pub(crate) async fn state(salvage: &Salvage, found: &Found) -> Result<Option<Durable>> {
    let mut replay = Replay::default();
    let mut next = 0;
    while next < found.entries {
        for data in salvage.read(found, next).await? {
            next += 1;
            replay.push(&data)?;
        }
    }
    Ok(replay.finish())
}
