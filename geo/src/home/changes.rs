//! What each kind of change makes of a home record.

use geminga_catalog::Home;
use geminga_protocol::admin::{Failover, FailoverCause};
use geminga_protocol::{Region, Timestamp};

/// The home no longer waits for a standby.
pub(super) fn without(home: &Home, standby: &Region) -> Home {
    let mut home = home.clone();
    if *standby != home.region {
        home.in_sync.remove(standby);
        home.joining.remove(standby);
    }
    home
}

/// A region begins the next term, with these holdings.
///
/// It alone is known to be in sync: another standby may have an entry that it lacks, which was never confirmed. Those that
/// were in sync are awaited from the start, unless they are likely to be gone.
pub(super) fn promoted(home: &Home, to: &Region, holdings: u64, cause: FailoverCause, at: Timestamp) -> Home {
    let term = home.term + 1;
    let has_it_all = home.in_sync.get(to) == Some(&holdings);
    let stays = |region: &&Region| {
        has_it_all && *region != to && (**region != home.region || cause == FailoverCause::Planned)
    };
    let mut regions = home.regions.clone();
    if !regions.contains(to) {
        regions.push(to.clone());
    }
    Home {
        region: to.clone(),
        term,
        lossy_term: if has_it_all { home.lossy_term } else { term },
        in_sync: [(to.clone(), holdings)].into(),
        joining: home.in_sync.keys().filter(stays).cloned().collect(),
        moving_to: None,
        is_draining: false,
        last_failover: Some(Failover { from: home.region.clone(), at, cause }),
        regions,
        ..home.clone()
    }
}
