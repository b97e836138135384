//! Every subscription's backlog, with no partition loaded for it and no call on the metadata store.
//!
//! A loaded partition is asked. An idle one's backlog cannot change, so it leaves a record as it unloads, and each
//! broker keeps a copy of those. The broker that wrote a record reports it, or the first broker if that one is gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_cluster::records::PartitionKey;
use geminga_cluster::{Backlog, Backlogs};
use geminga_messaging::state::Standing;
use tokio::time::{Instant, timeout_at};

use crate::partition::PartitionMsg;
use crate::{Broker, PartitionHandle};

/// How long finding ages waits for storage. After that, an age is that of the message's ledger.
const READ_WAIT: Duration = Duration::from_millis(500);
const PARTITIONS_AT_ONCE: usize = 32;
impl PartitionHandle {
    /// Adds the ages, reading an entry only for an offset that was not asked about the last time.
    pub(crate) async fn backlogs(&self, standings: Vec<Standing>, asked: Instant) -> Backlogs {
        let (log, known, until) = (&self.0.log, self.0.stored_at.lock().clone(), asked + READ_WAIT);
        let (mut found, mut subscriptions) = (BTreeMap::new(), Vec::new());
        for Standing { name, floor, backlog: messages } in standings {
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
                oldest = oldest.or_else(|| log.snapshot().segment_at(floor).map(|it| it.first_append));
            }
            subscriptions.push(Backlog { subscription: Some(name), messages, oldest });
        }
        *self.0.stored_at.lock() = found;
        let broker = self.0.shared.services.cluster.me.address.clone();
        Backlogs { topic: self.topic().name.clone(), broker, subscriptions }
    }
}

impl Broker {
    /// This broker's share of the region's backlogs, a partition at a time. It keeps nothing loaded.
    pub async fn backlogs(&self) -> Vec<Arc<Backlogs>> {
        let (cluster, asked) = (&self.shared.services.cluster, Instant::now());
        let ask = move |(key, partition): (PartitionKey, PartitionHandle)| async move {
            let standings = partition.0.address.ask(PartitionMsg::Standings).await?;
            Some((key, Arc::new(partition.backlogs(standings, asked).await)))
        };
        let mut loaded = self.shared.loaded.lock().clone();
        loaded.retain(|_, partition| !partition.topic().name.is_internal());
        let answers: Vec<_> = stream::iter(loaded).map(ask).buffered(PARTITIONS_AT_ONCE).collect().await;
        let loaded: BTreeMap<_, _> = answers.into_iter().flatten().collect();

        let (brokers, is_first) = (cluster.brokers(), cluster.is_first());
        let is_own = |of: &String| *of == cluster.me.address || (is_first && !brokers.contains(of));
        let idle = &self.shared.services.idle_backlogs;
        let mut all = idle.select(|key, backlogs| is_own(&backlogs.broker) && !loaded.contains_key(key));
        all.extend(loaded.into_values());
        all
    }
}
