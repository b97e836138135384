//! What a partition may forget, and when it next has to think about that.

use std::time::Duration;

use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Time;

use crate::log::{Index, Segment};

/// Retention shortens a ledger's life, but not below this, since each roll-over writes metadata.
const LEDGER_AGE_MIN: Duration = Duration::from_secs(60);
const LEDGER_BYTES_MIN: u64 = 1 << 20;
/// An open ledger that holds nothing of use is rolled over once it has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);
/// Each is a write to the metadata store.
const RESTAMPS_AT_ONCE: usize = 16;

/// Where the log should start. Subscriptions and followers need everything from `needed_from` on.
pub(super) fn start(index: &Index, policies: &EffectivePolicies, needed_from: Offset, time: &Time) -> Offset {
    unwanted_to(index, policies, time).min(needed_from).max(index.marks.start)
}

/// The offset below which retention wants nothing.
pub(super) fn unwanted_to(index: &Index, policies: &EffectivePolicies, time: &Time) -> Offset {
    let cutoff = match policies.retention_ms.get() {
        // A queue keeps nothing, whatever any clock says.
        Some(0) => Some(Timestamp(u64::MAX)),
        kept_ms => kept_ms.and_then(|kept_ms| time.cutoff(Duration::from_millis(kept_ms))),
    };
    let mut bytes = index.bytes_from(0);
    let mut unwanted_to = 0;
    for segment in &index.segments {
        bytes -= segment.bytes;
        let too_old = cutoff.is_some_and(|cutoff| segment.last_append <= cutoff);
        if !too_old && policies.retention_bytes.get().is_none_or(|kept| bytes < kept) {
            break;
        }
        unwanted_to = segment.end;
    }
    unwanted_to
}

/// Gives the present time to sealed segments that a clock stamped when it was ahead, since they would otherwise
/// be kept until that time came. They were stored no later than now, so this shortens nothing.
///
/// It returns their new summaries, which count as unsealed until the metadata store has them.
pub(super) fn restamp(index: &mut Index, time: &Time) -> Vec<Segment> {
    let ahead =
        index.segments.iter_mut().filter(|segment| segment.sealed && time.is_ahead(segment.last_append));
    let mut restamped = Vec::new();
    for segment in ahead.take(RESTAMPS_AT_ONCE) {
        segment.first_append = segment.first_append.min(time.now());
        segment.last_append = time.now();
        segment.sealed = false;
        restamped.push(segment.clone());
    }
    restamped
}

/// The size at which a ledger rolls over. Data goes a ledger at a time, so small retention needs small ones.
pub(super) fn ledger_bytes(policies: &EffectivePolicies) -> u64 {
    let for_retention =
        policies.retention_bytes.get().map_or(u64::MAX, |kept| (kept / 4).max(LEDGER_BYTES_MIN));
    policies.ledger_bytes.min(for_retention)
}

/// Whether the open ledger should roll over for its age, to let its space go, or to leave a wrong time behind.
pub(super) fn is_spent(open: &Segment, start: Offset, policies: &EffectivePolicies, time: &Time) -> bool {
    let now = time.now();
    let for_retention =
        policies.retention_ms.get().map_or(Duration::MAX, Duration::from_millis).max(LEDGER_AGE_MIN);
    let age_max = Duration::from_millis(policies.ledger_age_ms).min(for_retention);
    let useless = open.end <= start && now.since(open.last_append) >= QUIET;
    open.entries > 0
        && (useless || now.since(open.first_append) >= age_max || time.is_ahead(open.last_append))
}

/// When an idle partition must be loaded to remove something. `floor` is its subscriptions' lowest.
pub(super) fn wake_time(
    index: &Index,
    policies: &EffectivePolicies,
    floor: Offset,
    time: &Time,
) -> Option<Timestamp> {
    let oldest = index.segments.front().filter(|oldest| oldest.entries > 0)?;
    let mut kept_ms = policies.retention_ms.get()?;
    if oldest.end > floor {
        // Only an ack, which loads the partition, or the TTL frees what is unacked.
        kept_ms = kept_ms.max(policies.ttl_ms.get()?);
    }
    Some(time.when_aged(oldest.last_append, Duration::from_millis(kept_ms)))
}
