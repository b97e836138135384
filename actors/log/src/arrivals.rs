//! Other regions' committed transactions, of which a partition has something and its region may not have all.
//!
//! A transaction crosses a partition at a time. Its partitions form a ring, in which each one's marker says where the
//! next one's portion ends. Say it wrote to A, B and C, and its region is lost when only A and B have shipped. A finds that
//! B has its portion, and forgets the transaction. B finds that C lacks its own, and so goes on naming it. Whatever part
//! has arrived, some partition that has its portion comes before one that lacks it, or else lacks its marker.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use geminga_entry::{Crossing, Envelope};
use geminga_protocol::transaction::{Portion, TransactionId};
use geminga_protocol::{Region, Timestamp, TopicName};
use geminga_runtime::Time;

/// How many are kept that have their marker. As many again may be waiting for theirs.
const ARRIVALS_MAX: usize = 256;
const MEMORY: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub transaction: TransactionId,
    /// Where it was committed.
    pub region: Region,
    /// When that region stored its first entry of this partition.
    pub written: Timestamp,
    /// The portions that come next in its ring. It is `None` until its marker has arrived.
    pub next: Option<Vec<Portion>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrivals(pub(crate) VecDeque<Arrival>);

impl Arrivals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order in which they began to arrive.
    pub fn to_vec(&self) -> Vec<Arrival> {
        self.0.iter().cloned().collect()
    }

    /// Takes in an entry that came from another region.
    pub(crate) fn add(&mut self, envelope: &Envelope) {
        let (transaction, next) = match envelope.crossing.as_deref() {
            None => return,
            Some(Crossing::Messages(id)) => (*id, None),
            Some(Crossing::Marker(id, next)) => (*id, Some(next.clone())),
        };
        let known = self.0.iter().rposition(|arrival| arrival.transaction == transaction);
        let place = known.unwrap_or_else(|| {
            let (region, written) = (envelope.origin.region.clone(), envelope.write_time());
            self.0.push_back(Arrival { transaction, region, written, next: None });
            self.0.len() - 1
        });
        match next {
            Some(next) if next.is_empty() => drop(self.0.remove(place)),
            Some(next) => {
                self.0[place].next = Some(next);
                if self.0.len() > ARRIVALS_MAX {
                    self.make_room_for(place);
                }
            }
            None => drop(self.0.drain(..self.0.len().saturating_sub(2 * ARRIVALS_MAX))),
        }
    }

    /// A partition that lacks its portion of one transaction lacks that of the later ones too. So the one to forget is
    /// the oldest that points to the same partitions, if there is one.
    fn make_room_for(&mut self, place: usize) {
        fn partitions(arrival: &Arrival) -> impl Iterator<Item = (&TopicName, u32, &Region)> {
            arrival
                .next
                .iter()
                .flatten()
                .map(|portion| (&portion.topic, portion.partition, &portion.origin.region))
        }
        let alike = self.0.range(..place).position(|older| partitions(older).eq(partitions(&self.0[place])));
        self.0.remove(alike.unwrap_or(0));
    }

    pub fn forget(&mut self, transactions: &BTreeSet<TransactionId>) {
        self.0.retain(|arrival| !transactions.contains(&arrival.transaction));
    }

    pub fn forget_old(&mut self, time: &Time) {
        self.0.retain(|arrival| time.age(arrival.written) < MEMORY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{batch, origin};

    #[test]
    fn a_busy_partition_does_not_crowd_out_the_only_word_of_a_stuck_one() {
        let (mut arrivals, mut envelope) = (Arrivals::default(), batch(0, &[0]).envelope);
        for number in 0..3 * ARRIVALS_MAX as u64 {
            let next = Portion {
                topic: "t".parse().unwrap(),
                partition: (number > 0).into(),
                origin: origin("us"),
                end: 1,
            };
            let id = TransactionId(number);
            for crossing in [Crossing::Messages(id), Crossing::Marker(id, vec![next])] {
                envelope.crossing = Some(crossing.into());
                arrivals.add(&envelope);
            }
        }
        assert_eq!((arrivals.0.len(), arrivals.0[0].transaction), (ARRIVALS_MAX, TransactionId(0)));
    }
}
