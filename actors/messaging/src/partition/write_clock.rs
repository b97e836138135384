//! The hybrid clock that orders a partition's writes the same way in every region.
//!
//! A write goes by its time and then by its origin. Its time is the time of day, unless that would put it before an
//! entry that the partition has. So whoever has read a value and then overwrites it wins, however wrong the clocks are.

use std::time::Duration;

use geminga_entry::Envelope;
use geminga_log::Snapshot;
use geminga_protocol::{Origin, Timestamp};
use geminga_runtime::Time;

const TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct WriteClock {
    /// No entry is later than this time and origin. A load does not know the origin, and takes the next tick instead.
    latest: Timestamp,
    origin: Option<Origin>,
    /// The steady time at which `latest` was reached.
    reached: Timestamp,
}

impl WriteClock {
    pub fn new(log: &Snapshot, time: &Time) -> Self {
        Self { latest: log.latest_write + TICK, origin: None, reached: time.steady() }
    }

    /// Whether no entry of the partition is later than this one.
    pub fn is_latest(&self, envelope: &Envelope) -> bool {
        (envelope.write_time(), Some(&envelope.origin)) >= (self.latest, self.origin.as_ref())
    }

    /// Gives an entry that is published here its write time.
    pub fn stamp(&mut self, envelope: &mut Envelope, time: &Time) {
        if !self.is_latest(envelope) {
            let mut earliest = self.latest;
            if self.origin.as_ref() > Some(&envelope.origin) {
                earliest = earliest + TICK;
            }
            // After a stamp from a clock that was far ahead, the time runs on from there. If it stood still until the
            // time of day got there, the later of two regions' writes could lose.
            if time.is_ahead(earliest) {
                earliest = earliest.max(self.latest + time.steady().since(self.reached));
            }
            envelope.origin_time = Some(earliest);
        }
        self.note(envelope, time);
    }

    pub fn note(&mut self, envelope: &Envelope, time: &Time) {
        if !self.is_latest(envelope) {
            return;
        }
        if envelope.write_time() > self.latest {
            self.latest = envelope.write_time();
            self.reached = time.steady();
        }
        if self.origin.as_ref() != Some(&envelope.origin) {
            self.origin = Some(envelope.origin.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_log::fixtures::{batch, origin};

    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    /// The time that eu gives a write at each of some times of day, after it has stored one of us.
    fn stamps(stored: u64, times: [u64; 2]) -> [u64; 2] {
        let start = Time::at(Timestamp(times[0]));
        let (mut clock, mut foreign) =
            (WriteClock::new(&Snapshot::default(), &start), batch(0, &[0]).envelope);
        foreign.origin_time = Some(Timestamp(stored));
        clock.note(&foreign, &start);
        times.map(|now| {
            let mut own =
                Envelope { origin: origin("eu"), append_time: Timestamp(now), ..batch(0, &[0]).envelope };
            clock.stamp(&mut own, &Time::at(Timestamp(now)));
            own.write_time().0
        })
    }

    #[test]
    fn a_write_comes_after_all_that_its_partition_has_seen() {
        assert_eq!(stamps(90, [100, 105]), [100, 105]);
        assert_eq!(stamps(103, [100, 105]), [104, 105]);
        assert_eq!(stamps(HOUR_MS, [100, 105]), [HOUR_MS + 1, HOUR_MS + 6]);
    }
}
