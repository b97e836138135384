//! How a standby's copy stands to its home's.
//!
//! No id is given out twice, and one region writes at a time. So two logs that have the same id have the same messages up
//! to it, and a standby finds where it parts from the home by the home's frontier alone. Say us wrote 100 messages under
//! origin `a`, eu had 90 when it took over, and has since written under `b`. eu's frontier has `a` at 90, so the last 10
//! that us has are its own.

use std::ops::Range;

use geminga_log::origins::is_of_gaps;
use geminga_log::{Frontier, Segment, Snapshot, ids};
use geminga_protocol::Offset;

use crate::state::{Cut, State};

/// What a home says of its copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    /// The id of the namespace's home record.
    pub home: u64,
    pub term: u64,
    /// The last term that may have begun without something that had been confirmed.
    pub lossy_term: u64,
    /// These three cover all that it has stored, confirmed or not.
    pub step: u64,
    pub origins: Frontier,
    pub end: Offset,
    /// Its oldest offset, and that of the entry which has it.
    pub earliest: Offset,
    pub first_entry: Offset,
    /// See [`Snapshot::rewritten_to`].
    pub rewritten_to: Offset,
    /// These two are as in [`geminga_log::Compacted`].
    pub expired_to: Offset,
    pub cleaned_to: Offset,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    /// What it has to give up before it can follow.
    pub cut: Option<Cut>,
    /// If that is everything, why.
    pub why_restart: Option<&'static str>,
    /// The offsets at which it has other messages than the home, or more.
    pub own: Range<Offset>,
    /// Whether some of those may have been confirmed.
    pub may_be_confirmed: bool,
    /// Whether it has more of the home's own term than the home. That home has lost data, or its broker has been replaced.
    pub is_ahead: bool,
    /// Whether it needs the home's checkpoint, since the entries that it is sent will not add up to that.
    pub needs_index: bool,
}

pub(super) fn compare(offer: &Offer, log: &Snapshot, state: &State) -> Comparison {
    let shared = state.shared.as_ref().filter(|shared| shared.home == offer.home);
    let repair = state.repair.as_ref();
    let has_homes_offsets = shared.is_some() || repair.is_some_and(|repair| repair.home == offer.home);

    let own_in = |segment: &Segment| -> u64 {
        let past_home = |(origin, held): &(_, Range<u64>)| {
            held.end.saturating_sub(held.start.max(ids::at(&offer.origins, origin)))
        };
        segment.origins.iter().filter(|(origin, _)| !is_of_gaps(origin)).map(past_home).sum()
    };
    let written = log.segments.iter().rev().filter(|segment| segment.entries > 0);
    let forked = Vec::from_iter(written.take_while(|segment| own_in(segment) > 0));
    let end = forked.last().map_or(log.end(), |oldest| oldest.start);
    // Where several regions wrote, its own messages may lie anywhere.
    let first_own = match has_homes_offsets {
        true => log.end().saturating_sub(forked.iter().copied().map(own_in).sum()).max(end),
        false => log.segments.iter().find(|segment| own_in(segment) > 0).map_or(log.end(), |it| it.start),
    };
    let has_forked = first_own < log.end();

    let is_of_this_term = shared.is_some_and(|shared| shared.term == offer.term);
    let is_state_ahead = repair.is_none() && shared.is_some_and(|shared| shared.step > offer.step);
    let is_ahead = is_of_this_term && (has_forked || is_state_ahead);
    let was_cleanly_deposed = shared.is_some_and(|shared| {
        (offer.lossy_term..offer.term).contains(&shared.term) && first_own >= shared.confirmed_to
    });
    let may_be_confirmed = has_forked && !was_cleanly_deposed;

    let has_entries = log.chain_start() < log.end();
    let tombstones_from = repair.map_or(0, |repair| repair.tombstones_from);
    let reasons_to_restart = [
        (!(offer.first_entry..=offer.end).contains(&end), "it ends outside the home's log"),
        (log.chain_start() > offer.earliest, "it lacks the home's oldest messages"),
        (repair.is_some_and(|repair| repair.has_losses), "it has lost entries with a storage node"),
        (has_entries && !has_homes_offsets && !is_aligned(offer, log), "its offsets are not the home's"),
        // A marker that it is to drop may have given an earlier message an outcome that the home has not.
        (may_be_confirmed, "it has confirmed messages that the home has not"),
        (end < log.compacted.to, "what it is to drop has superseded earlier messages"),
        (
            end < offer.rewritten_to && log.transactions.first_open().is_some(),
            "the end of a transaction may have been compacted away",
        ),
        (
            has_entries && end.max(tombstones_from) < offer.expired_to,
            "a tombstone that it needs may have expired",
        ),
    ];
    let why_restart = reasons_to_restart.into_iter().find_map(|(holds, why)| holds.then_some(why));
    let cut = if why_restart.is_some() {
        Some(Cut::Restart(offer.first_entry))
    } else if has_forked || is_ahead || log.earliest() > offer.earliest {
        Some(Cut::Back { end, earliest: offer.earliest })
    } else {
        None
    };
    let needs_index = shared.is_none() || repair.is_some() || end < offer.rewritten_to;
    Comparison { cut, why_restart, own: first_own..log.end(), may_be_confirmed, is_ahead, needs_index }
}

/// Whether a copy that was made before the namespace had a home has each message at the home's offset.
fn is_aligned(offer: &Offer, log: &Snapshot) -> bool {
    let unaccounted =
        |end: Offset, origins: &Frontier| origins.values().fold(end, |end, count| end.wrapping_sub(*count));
    unaccounted(offer.end, &offer.origins) == unaccounted(log.end(), &log.origins)
}
