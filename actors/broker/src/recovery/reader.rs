//! Reading the ledgers that a recovery has found.

use geminga_entry::Entry;
use geminga_ledger::{EntryId, Found, Salvage};
use geminga_protocol::{Offset, Result};

use crate::log::{Checkpoint, Segment};
use crate::state::format::Decoder;
use crate::state::{Change, State};

/// One entry of a data ledger.
pub(super) async fn entry(salvage: &Salvage, found: &Found, id: EntryId) -> Result<Entry> {
    Entry::decode(salvage.read(found, id).await?.swap_remove(0))
}

/// What a ledger's entries amount to, from the first, which is at `start`, up to the first that `ends` it.
pub(super) async fn summary(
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
pub(super) async fn state(salvage: &Salvage, found: &Found) -> Result<Option<(State, Checkpoint)>> {
    let (mut decoder, mut next) = (Decoder::default(), 0);
    let mut held = None::<(State, Checkpoint)>;
    while next < found.entries {
        for data in salvage.read(found, next).await? {
            next += 1;
            for change in decoder.push(&data)? {
                let (state, checkpoint) = held.get_or_insert_default();
                state.apply(&change);
                if let Change::Checkpoint(newer) = change {
                    *checkpoint = *newer;
                }
            }
        }
    }
    Ok(held)
}
