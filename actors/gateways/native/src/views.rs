//! A reader's view of a table, as the number that its client passes back with each fetch.

use geminga_broker::{Scope, View};
use geminga_protocol::Offset;
use geminga_protocol::messaging::Fetch;

/// It is set in the number of a view that has every tombstone. No offset has it.
const WITH_TOMBSTONES: Offset = 1 << 63;

pub(crate) fn scope(number: Option<Offset>) -> Scope {
    let Some(number) = number else { return Scope::Log };
    Scope::Table(match number {
        Fetch::VIEW_FRESH => View::FRESH,
        Fetch::VIEW_RESUMED => View::RESUMED,
        WITH_TOMBSTONES.. => View { end: number - WITH_TOMBSTONES, tombstones_from: 0 },
        end => View { end, tombstones_from: end },
    })
}

pub(crate) fn number(scope: Scope) -> Option<Offset> {
    match scope {
        Scope::Table(View::RESUMED) => Some(Fetch::VIEW_RESUMED),
        Scope::Table(View { end, tombstones_from }) if tombstones_from < end => Some(end + WITH_TOMBSTONES),
        Scope::Table(View { end, .. }) => Some(end),
        Scope::Log | Scope::Uncommitted | Scope::Decided | Scope::Stored | Scope::Ledgers | Scope::Copy => {
            None
        }
    }
}
