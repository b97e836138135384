//! The durable, fenced, keyed store that a coordinator runs on: its share of an internal partition's state.
//!
//! A write is one record of the state ledger, so it applies whole or not at all, and in the order of the calls. It fails once
//! another broker has taken the partition. Each new state ledger starts with a snapshot, which is all the compaction there is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use geminga_catalog::Topic;
use geminga_messaging::partition::Request;
use geminga_protocol::{Error, Result, Timestamp};
use parking_lot::Mutex;

use crate::PartitionHandle;
use crate::api::Shared;
use crate::partition::Asker;
use crate::users::{Use, Users};

/// After a coordinator's prefix, the key that names the log under which its values were written.
const LOG_KEY: &str = "\tlog";

/// After this long a coordinator starts again, which drops the requests that their callers have given up.
const READ_WAIT: Duration = Duration::from_secs(30);

/// Bounds a coordinator's first read.
pub(super) async fn in_time<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let read = tokio::time::timeout(READ_WAIT, read).await;
    read.unwrap_or_else(|_| Err(Error::unavailable("its storage does not answer")))
}

/// What a partition's coordinators need of it, for it to read in its upkeep.
#[derive(Default)]
pub(crate) struct Tenancy {
    users: Users,
    /// By each one's prefix.
    wakes: Mutex<BTreeMap<&'static str, Timestamp>>,
}

impl Tenancy {
    /// Whether the partition has to stay loaded, and otherwise when it has to be loaded again.
    pub fn needs(&self) -> (bool, Option<Timestamp>) {
        // A coordinator sets its time before it lets go.
        let is_held = self.users.any();
        (is_held, self.wakes.lock().values().min().copied())
    }
}

/// It is good for one load of its partition.
#[derive(Clone)]
pub(crate) struct Store {
    partition: PartitionHandle,
    /// What the coordinator's keys begin with.
    prefix: &'static str,
}

impl Store {
    pub(super) fn new(partition: PartitionHandle, prefix: &'static str) -> Self {
        Self { partition, prefix }
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.partition.0.shared
    }

    /// The internal topic, with its namespace's policies.
    pub fn topic(&self) -> Arc<Topic> {
        self.partition.topic()
    }

    pub fn index(&self) -> u32 {
        self.partition.index()
    }

    /// All its keys and values, as of every earlier write.
    pub fn read(&self) -> impl Future<Output = Result<Vec<(String, Bytes)>>> + use<> {
        self.partition.request(Request::Values(self.prefix.into()), Asker::Values)
    }

    /// Like [`Self::read`], for what holds only while the region's offsets keep their meaning. It is all deleted once the
    /// partition has a new log, as every partition has after its region was recovered or found to be restored.
    pub async fn read_of_this_log(&self) -> Result<Vec<(String, Bytes)>> {
        let mark = (format!("{}{LOG_KEY}", self.prefix), Bytes::from(self.partition.log_id().0.to_string()));
        let mut values = self.read().await?;
        if let Some(place) = values.iter().position(|found| *found == mark) {
            values.remove(place);
            return Ok(values);
        }
        let deletions = values.into_iter().map(|(key, _)| (key, None));
        self.write(deletions.chain([(mark.0, Some(mark.1))]).collect()).await.map(|()| Vec::new())
    }

    /// Queues a write of some keys, which `None` deletes, and waits until it is durable. After an error it may have applied,
    /// so the coordinator has to start again by reading.
    pub fn write(&self, changes: Vec<(String, Option<Bytes>)>) -> impl Future<Output = Result<()>> + use<> {
        assert!(
            changes.iter().all(|(key, _)| key.starts_with(self.prefix)),
            "a key is another coordinator's"
        );
        self.partition.request(Request::ChangeValues(changes), Asker::done)
    }

    /// Fails if another broker has taken the partition.
    pub async fn confirm(&self) -> Result<()> {
        self.partition.confirm_owner().await
    }

    /// Keeps the partition loaded until this is dropped. If its broker dies meanwhile, another loads it unasked.
    pub fn hold(&self) -> Use {
        self.partition.0.tenancy.users.enter()
    }

    /// Has the partition loaded again at a time of day, should it be unloaded before.
    pub fn wake_at(&self, time: Option<Timestamp>) {
        let mut wakes = self.partition.0.tenancy.wakes.lock();
        match time {
            Some(time) => wakes.insert(self.prefix, time),
            None => wakes.remove(self.prefix),
        };
    }
}

/// One coordinator's part of what all the broker's hold in memory. It is given back when this is dropped.
pub(crate) struct Tally {
    shared: Arc<Shared>,
    bytes: usize,
    is_of_transactions: bool,
}

impl Tally {
    pub fn new(store: &Store) -> Self {
        Self { shared: store.shared().clone(), bytes: 0, is_of_transactions: false }
    }

    pub fn of_transactions(store: &Store) -> Self {
        Self { shared: store.shared().clone(), bytes: 0, is_of_transactions: true }
    }

    /// What is left for all of them.
    pub fn free(&self) -> usize {
        self.shared.budget.group_bytes.saturating_sub(self.shared.group_bytes.load(Ordering::Relaxed))
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let of_transactions = self.is_of_transactions.then_some(&self.shared.transaction_bytes);
        for total in of_transactions.into_iter().chain([&self.shared.group_bytes]) {
            total.fetch_add(bytes, Ordering::Relaxed);
            total.fetch_sub(before, Ordering::Relaxed);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.set(0);
    }
}
