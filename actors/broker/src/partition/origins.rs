//! Forgets the origins that no region keeps a message of, so that restarts do not pile them up.

use std::collections::BTreeMap;

use crate::Progress;
use crate::api::Contacts;
use crate::log::{Log, origins};
use crate::state::{Change, ClaimChange, State};

/// A region that is retired or off the topic may return with the messages of any origin, so none is forgotten for its
/// sake until there are this many.
const KEPT_FOR_ABSENT_MAX: usize = 4096;

/// Takes the origins that may be forgotten out of the log's marks, and returns the changes that take them out of the
/// claims. The next checkpoint makes the first durable. Until then they come back at a load, which does no harm.
pub(super) fn forget(
    log: &Log,
    state: &State,
    contacts: &Contacts,
    followers: &BTreeMap<String, Progress>,
) -> Vec<Change> {
    let index = log.index.read();
    if !state.absent.is_empty() && index.marks.origins.len() < KEPT_FOR_ABSENT_MAX {
        return Vec::new();
    }
    let mut forgotten = origins::forgettable(&index, &log.origin);
    contacts.retain_agreed(&mut forgotten, followers.keys());
    // A follower that is behind the start of the log is owed a gap, which is told by the marks.
    if forgotten.is_empty() || followers.values().any(|progress| progress.offset < index.marks.start) {
        return Vec::new();
    }
    drop(index);
    log.index.write().marks.origins.retain(|origin, _| !forgotten.contains(origin));
    let change = ClaimChange::OriginsForgotten(forgotten);
    state.claims.keys().map(|name| Change::Claims(name.clone(), Some(change.clone()))).collect()
}
