//! What a partition may forget, and when it next has to think about that.

use std::time::Duration;

use geminga_log::{Segment, Snapshot};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Time;
use geminga_runtime::clock::WAKE_AGAIN;

/// Retention shortens a ledger's life, but not below this, since each roll-over writes metadata.
const LEDGER_AGE_MIN: Duration = Duration::from_secs(60);
const LEDGER_BYTES_MIN: u64 = 1 << 20;
/// An open ledger that holds nothing of use is rolled over once it has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);

/// Where the log should start. Subscriptions and remote regions need everything from `needed_from` on.
pub(super) fn start(
    log: &Snapshot,
    policies: &EffectivePolicies,
    needed_from: Offset,
    time: &Time,
) -> Offset {
    unwanted_to(log, policies, time).min(needed_from).max(log.start())
}

/// The offset below which retention wants nothing.
pub(super) fn unwanted_to(log: &Snapshot, policies: &EffectivePolicies, time: &Time) -> Offset {
    if is_exempt(policies) {
        return 0;
    }
    let cutoff = match policies.retention_ms.get() {
        // A queue keeps nothing, whatever any clock says.
        Some(0) => Some(Timestamp(u64::MAX)),
        kept_ms => kept_ms.and_then(|kept_ms| time.cutoff(Duration::from_millis(kept_ms))),
    };
    let mut bytes = log.bytes_from(0);
    let mut unwanted_to = 0;
    for segment in log.segments.iter() {
        bytes -= segment.bytes;
        let too_old = cutoff.is_some_and(|cutoff| segment.last_append <= cutoff);
        if !too_old && policies.retention_bytes.get().is_none_or(|kept| bytes < kept) {
            break;
        }
        unwanted_to = segment.end;
    }
    unwanted_to
}

/// Whether only compaction removes messages. A mirror keeps them for as long as its source does.
fn is_exempt(policies: &EffectivePolicies) -> bool {
    (policies.compaction_in_place && !policies.compacted_expires) || !policies.mirror_of.is_empty()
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
    log: &Snapshot,
    policies: &EffectivePolicies,
    floor: Offset,
    time: &Time,
) -> Option<Timestamp> {
    let oldest = log.segment_at(log.start()).filter(|oldest| oldest.entries > 0 && !is_exempt(policies))?;
    let mut kept_ms = policies.retention_ms.get()?;
    if oldest.end > floor {
        // Only an ack, which loads the partition, or the TTL frees what is unacked.
        kept_ms = kept_ms.max(policies.ttl_ms.get()?);
    }
    Some(wake_at(oldest.last_append, Duration::from_millis(kept_ms), time))
}

/// When to load an idle partition that has work to do once a stamp has an age.
pub(super) fn wake_at(stamp: Timestamp, age: Duration, time: &Time) -> Timestamp {
    let wake = time.when_aged(stamp, age);
    // What is due and still here cannot be done yet. And a time that was worked out from a clock in doubt may be far
    // too late. In both cases the partition takes another look after a while.
    let again = time.earliest() + WAKE_AGAIN;
    if wake <= time.now() {
        again
    } else if time.is_in_doubt() {
        wake.min(again)
    } else {
        wake
    }
}

#[cfg(test)]
mod tests {
    use geminga_ledger::LedgerId;
    use geminga_log::Index;
    use geminga_protocol::policy::Limit;

    use super::*;

    /// Kafka's segments are larger and roll over later, so the same policy would erase here what is still there.
    #[test]
    fn a_mirror_applies_no_retention_of_its_own() {
        let mut index = Index::default();
        index.edit().segments.push_back(Segment { end: 5, entries: 1, ..Segment::empty(LedgerId(1), 0) });
        let mut policies = EffectivePolicies::default();
        policies.retention_ms = Limit::Max(0);
        let time = Time::at(Timestamp(1));
        assert_eq!(unwanted_to(index.log(), &policies, &time), 5);
        policies.mirror_of = "kafka:9092".into();
        assert_eq!(unwanted_to(index.log(), &policies, &time), 0);
    }
}
