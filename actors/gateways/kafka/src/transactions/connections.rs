//! Keeps a request that has lain in an old connection out of its producer's next transaction.
//!
//! In the classic scheme nothing numbers the transactions of one epoch. Say a producer's EndTxn is delayed, so it connects
//! again, commits, and begins the next. The first EndTxn would now commit half of that, and a delayed batch would join
//! it. A client has one connection at a time for each purpose, so one that is older than the newest is given up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// Beyond this many producers, those of the oldest connections are forgotten.
const PRODUCERS_MAX: usize = 50_000;

/// What a connection is used for, with its producer's id. Clients have a connection for each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Coordinating(u64),
    Producing(u64),
}

/// For all connections: the newest that each producer has used.
#[derive(Default)]
pub(crate) struct Connections {
    count: AtomicU64,
    newest: Mutex<Newest>,
}

#[derive(Default)]
struct Newest {
    by_producer: BTreeMap<Purpose, u64>,
    by_connection: BTreeSet<(u64, Purpose)>,
}

/// One connection's place among them.
pub(crate) struct Seniority {
    all: Arc<Connections>,
    number: u64,
}

impl Seniority {
    pub fn new(all: Arc<Connections>) -> Self {
        Self { number: all.count.fetch_add(1, Ordering::Relaxed), all }
    }

    /// Notes that a producer's call has succeeded.
    pub fn note(&self, producer: Purpose) {
        let Newest { by_producer, by_connection } = &mut *self.all.newest.lock();
        let newest = by_producer.entry(producer).or_default();
        by_connection.remove(&(*newest, producer));
        *newest = self.number.max(*newest);
        by_connection.insert((*newest, producer));
        if by_connection.len() > PRODUCERS_MAX
            && let Some((_, oldest)) = by_connection.pop_first()
        {
            by_producer.remove(&oldest);
        }
    }

    pub fn is_given_up_by(&self, producer: Purpose) -> bool {
        self.all.newest.lock().by_producer.get(&producer).is_some_and(|newest| *newest > self.number)
    }
}
