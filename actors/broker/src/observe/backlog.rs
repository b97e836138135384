//! Every subscription's backlog, with no partition loaded for it and no call on the metadata store.
//!
//! A loaded partition is asked. An idle one's backlog cannot change, so it leaves a record as it unloads, and each
//! broker keeps a copy of those. The broker that wrote a record reports it, or the first broker if that one is gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_metadata::{Change, Metadata};
use geminga_protocol::{Offset, Result, SubscriptionName};
use geminga_runtime::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

pub use super::format::{Backlog, Backlogs};
use crate::cluster::records::{BACKLOGS, PartitionKey};
use crate::partition::PartitionMsg;
use crate::{Broker, PartitionHandle};

/// How long finding ages waits for storage. After that, an age is that of the message's ledger.
const READ_WAIT: Duration = Duration::from_millis(500);
const PARTITIONS_AT_ONCE: usize = 32;
/// Watches are hints, so the records are also read whole this often.
const RECONCILE_EVERY: Duration = Duration::from_secs(600);
/// An idle partition's record names this many subscriptions, and sums the others.
const NAMED_MAX: usize = 1000;

/// A subscription's name, its first unacked offset, and how many are unacked.
pub(crate) type Standing = (SubscriptionName, Offset, u64);

impl Backlogs {
    /// What is recorded of an idle partition, if anything.
    pub(crate) fn for_record(mut self) -> Option<Self> {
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
pub(crate) struct Register {
    /// Each partition is here from when it serves until its actor ends, which is after it has left its record.
    pub loaded: Mutex<BTreeMap<PartitionKey, PartitionHandle>>,
    idle: Mutex<BTreeMap<PartitionKey, Arc<Backlogs>>>,
}

impl Register {
    pub fn set_idle(&self, key: PartitionKey, backlogs: Option<Backlogs>) {
        match backlogs {
            Some(backlogs) => drop(self.idle.lock().insert(key, Arc::new(backlogs))),
            None => drop(self.idle.lock().remove(&key)),
        }
    }

    pub fn was_left_by(&self, key: PartitionKey, broker: &str) -> bool {
        self.idle.lock().get(&key).is_some_and(|backlogs| backlogs.broker == broker)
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

impl PartitionHandle {
    /// Adds the ages, reading an entry only for an offset that was not asked about the last time.
    pub(crate) async fn backlogs(&self, standings: Vec<Standing>, asked: Instant) -> Backlogs {
        let (log, known, until) = (&self.0.log, self.0.stored_at.lock().clone(), asked + READ_WAIT);
        let (mut found, mut subscriptions) = (BTreeMap::new(), Vec::new());
        for (name, floor, messages) in standings {
            let mut oldest = None;
            if messages > 0 {
                oldest = known.get(&floor).or(found.get(&floor)).copied();
                if oldest.is_none()
                    && Instant::now() < until
                    && let Ok(Ok(entry)) = timeout_at(until, log.entry_at(floor)).await
                {
                    oldest = entry.map(|entry| entry.envelope.append_time);
                }
                found.extend(oldest.map(|time| (floor, time)));
                oldest = oldest.or_else(|| log.index.read().segment_at(floor).map(|it| it.first_append));
            }
            subscriptions.push(Backlog { subscription: Some(name), messages, oldest });
        }
        *self.0.stored_at.lock() = found;
        let broker = self.0.shared.cluster.me.address.clone();
        Backlogs { topic: self.topic().name.clone(), broker, subscriptions }
    }
}

impl Broker {
    /// This broker's share of the region's backlogs, a partition at a time. It keeps nothing loaded.
    pub async fn backlogs(&self) -> Vec<Arc<Backlogs>> {
        let (register, cluster, asked) = (&self.shared.backlogs, &self.shared.cluster, Instant::now());
        let ask = move |(key, partition): (PartitionKey, PartitionHandle)| async move {
            let standings = partition.0.address.ask(PartitionMsg::Standings).await?;
            Some((key, Arc::new(partition.backlogs(standings, asked).await)))
        };
        let loaded = register.loaded.lock().clone();
        let answers: Vec<_> = stream::iter(loaded).map(ask).buffered(PARTITIONS_AT_ONCE).collect().await;
        let loaded: BTreeMap<_, _> = answers.into_iter().flatten().collect();

        let (brokers, is_first) = (cluster.brokers(), cluster.is_first());
        let is_own = |of: &String| *of == cluster.me.address || (is_first && !brokers.contains(of));
        let idle = register.idle.lock();
        let idle =
            idle.iter().filter(|(key, backlogs)| is_own(&backlogs.broker) && !loaded.contains_key(key));
        idle.chain(&loaded).map(|(_, backlogs)| backlogs.clone()).collect()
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
