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
use geminga_protocol::{Region, Timestamp};
use geminga_runtime::Time;

/// Only the latest are kept. A partition that lacks its portion of an older one lacks that of later ones too.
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
        match (known, next) {
            (known, Some(next)) if next.is_empty() => drop(known.and_then(|place| self.0.remove(place))),
            (Some(place), next) => self.0[place].next = next,
            (None, next) => {
                if self.0.len() == ARRIVALS_MAX {
                    self.0.pop_front();
                }
                let (region, written) = (envelope.origin.region.clone(), envelope.write_time());
                self.0.push_back(Arrival { transaction, region, written, next });
            }
        }
    }

    pub fn forget(&mut self, transactions: &BTreeSet<TransactionId>) {
        self.0.retain(|arrival| !transactions.contains(&arrival.transaction));
    }

    pub fn forget_old(&mut self, time: &Time) {
        self.0.retain(|arrival| time.age(arrival.written) < MEMORY);
    }
}
