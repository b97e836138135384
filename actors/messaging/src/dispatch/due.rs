//! When a delayed message is due.

use std::time::Duration;

use geminga_entry::Envelope;
use geminga_protocol::{Region, Timestamp};
use geminga_runtime::Time;

/// A producer gives up on a send long before this, so a message that is later was not merely slow to arrive.
const TRANSIT_MAX: Duration = Duration::from_secs(600);

/// The steady time at which an entry is due, if it is delayed. `home` is this region.
///
/// A producer whose clock is a year behind and that asks for 5 minutes names a time long past. So does a right
/// producer on a node that was first started a year ahead. Such a message waits its 5 minutes from when it was
/// stored. One from another region may really have been that long on its way, and goes by its time alone.
pub(super) fn steady_due(envelope: &Envelope, home: Option<&Region>, time: &Time) -> Option<Timestamp> {
    let due = envelope.delivery_time()?;
    let stored = envelope.append_time;
    let by_clock = time.steady_when_due(due, envelope.min_time, stored);
    if let Some(delay) =
        home.and_then(|home| delay_from_storing(envelope, home)).filter(|_| stored <= time.now())
    {
        return Some(by_clock.max(time.steady() + delay.saturating_sub(time.between(stored, time.now()))));
    }
    Some(by_clock)
}

/// The same as a time of day, by the clock that stored it.
pub fn held_until(envelope: &Envelope, home: &Region) -> Option<Timestamp> {
    delay_from_storing(envelope, home).map(|delay| envelope.append_time + delay).or(envelope.delivery_time())
}

/// The delay of a message that came long overdue from a producer here. One with no publish time tells of no delay.
fn delay_from_storing(envelope: &Envelope, home: &Region) -> Option<Duration> {
    let (due, published) = (envelope.delivery_time()?, envelope.min_time);
    let delay = due.since(published);
    let came_overdue = envelope.append_time.since(due) > delay.max(TRANSIT_MAX);
    (came_overdue && published.0 > 0 && envelope.origin.region == *home).then_some(delay)
}

#[cfg(test)]
mod tests {
    use super::*;
    use geminga_log::Index;
    use geminga_log::fixtures::batch;

    #[test]
    fn a_stored_time_after_the_year_9999_holds_nothing_back() {
        let (now, mut envelope) = (Timestamp(1_800_000_000_000), batch(0, &[1]).envelope);
        let (home, time) = (envelope.origin.region.clone(), Time::at(now));
        for due in [Envelope::DELIVER_AT_MAX.0 + 1, now.0 * 1000, u64::MAX].map(Timestamp) {
            (envelope.append_time, envelope.deliver_at) = (now, Some(due));
            assert_eq!(
                (steady_due(&envelope, Some(&home), &time), held_until(&envelope, &home)),
                (None, None)
            );
            let mut index = Index::default();
            index.add_outside_chain(&envelope, &home);
            assert!(index.open_delays(&time).contains(0) && !index.log().delayed.contains(0));
        }
    }
}
