//! The backlogs of idle partitions. Those cannot change, so a partition leaves a record as it unloads, and each broker
//! keeps a copy of all the records.

mod format;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_metadata::{Change, Metadata};
use geminga_protocol::Result;
use geminga_runtime::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

pub use self::format::{Backlog, Backlogs};
use crate::records::{BACKLOGS, PartitionKey};

/// Watches are hints, so the records are also read whole this often.
const RECONCILE_EVERY: Duration = Duration::from_secs(600);
/// An idle partition's record names this many subscriptions, and sums the others.
const NAMED_MAX: usize = 1000;

impl Backlogs {
    /// What is recorded of an idle partition, if anything.
    pub fn for_record(mut self) -> Option<Self> {
        let rows = &mut self.subscriptions;
        rows.retain(|row| row.messages > 0);
        rows.sort_by_key(|row| std::cmp::Reverse(row.messages));
        let others = rows.drain(NAMED_MAX.min(rows.len())..).reduce(|sum, row| Backlog {
            messages: sum.messages + row.messages,
            oldest: sum.oldest.into_iter().chain(row.oldest).min(),
            ..sum
        });
        rows.extend(others.map(|others| Backlog { subscription: None, ..others }));
        (!rows.is_empty()).then_some(self)
    }
}

#[derive(Default)]
pub struct IdleBacklogs {
    idle: Mutex<BTreeMap<PartitionKey, Arc<Backlogs>>>,
}

impl IdleBacklogs {
    pub fn set_idle(&self, key: PartitionKey, backlogs: Option<Backlogs>) {
        match backlogs {
            Some(backlogs) => drop(self.idle.lock().insert(key, Arc::new(backlogs))),
            None => drop(self.idle.lock().remove(&key)),
        }
    }

    pub fn was_left_by(&self, key: PartitionKey, broker: &str) -> bool {
        self.idle.lock().get(&key).is_some_and(|backlogs| backlogs.broker == broker)
    }

    /// The records that pass a test.
    pub fn select(&self, is_wanted: impl Fn(&PartitionKey, &Backlogs) -> bool) -> Vec<Arc<Backlogs>> {
        let idle = self.idle.lock();
        idle.iter().filter(|(key, backlogs)| is_wanted(key, backlogs)).map(|(_, it)| it.clone()).collect()
    }

    /// Follows the records for as long as it is polled.
    pub async fn follow(&self, metadata: &Metadata) {
        let (mut hints, mut due) = (metadata.watch(BACKLOGS), Instant::now() + RECONCILE_EVERY);
        loop {
            if let Ok(Some(Change::Key(key))) = timeout_at(due, hints.next()).await
                && self.read_one(metadata, &key).await.is_ok()
            {
                continue;
            }
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
            while let Err(error) = self.read_all(metadata).await {
                tracing::debug!("cannot read idle partitions' backlogs: {error}");
                backoff.wait().await;
            }
            due = Instant::now() + RECONCILE_EVERY;
        }
    }

    async fn read_one(&self, metadata: &Metadata, key: &str) -> Result<()> {
        let stored = metadata.get(&format!("{BACKLOGS}{key}")).await?;
        if let Some(key) = PartitionKey::parse(key) {
            self.set_idle(key, stored.map(|stored| stored.value));
        }
        Ok(())
    }

    async fn read_all(&self, metadata: &Metadata) -> Result<()> {
        let all = metadata.list_all::<Backlogs>(BACKLOGS).await?.into_iter();
        let all = all.filter_map(|(key, stored)| Some((PartitionKey::parse(&key)?, Arc::new(stored.value))));
        *self.idle.lock() = all.collect();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::Timestamp;

    use super::*;

    #[test]
    fn an_idle_partition_records_a_bounded_number_of_backlogs_and_their_whole_sum() {
        let record = |count: u64| {
            let row = |messages| Backlog {
                subscription: format!("s{messages}").parse().ok(),
                messages,
                oldest: Some(Timestamp(messages)),
            };
            let subscriptions = (0..=count).map(row).collect();
            Backlogs { topic: "t".parse().unwrap(), broker: "b".into(), subscriptions }.for_record()
        };
        assert_eq!(record(0), None);
        let rows = record(NAMED_MAX as u64 + 3).unwrap().subscriptions;
        assert_eq!(
            rows[NAMED_MAX..],
            [Backlog { subscription: None, messages: 6, oldest: Some(Timestamp(1)) }]
        );
    }
}
