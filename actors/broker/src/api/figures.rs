//! What tools ask of partitions: how large they are, who writes to them, and which message has the latest time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, stream};
use geminga_catalog::Topic;
use geminga_cluster::records::{OWNERS, Ownership};
use geminga_log::{KafkaProducerState, Read, Scope};
use geminga_messaging::partition::Request;
use geminga_protocol::{Offset, Result, Timestamp};

use super::{Broker, PartitionHandle};
use crate::partition::Asker;

const SCAN_BYTES: usize = 1 << 20;
const LOADS_AT_ONCE: usize = 16;

impl Broker {
    /// The size of one copy of each partition of a topic that this broker should own.
    ///
    /// An idle one stays unloaded if it recorded its size. One that will not load is left out, as Kafka does an offline replica.
    pub async fn sizes_of_own_partitions(&self, topic: &Topic) -> Result<Vec<(u32, u64)>> {
        let route = self.shared.services.cluster.route_here(topic, |_| true)?;
        let own = (0..).zip(route.owners).filter(|(_, owner)| Some(*owner) == route.answered_by);
        let own: Vec<_> = own.map(|(index, _)| (index, self.serving_partition(topic.id, index))).collect();
        let mut recorded = BTreeMap::new();
        if own.iter().any(|(_, serving)| serving.is_none()) {
            let prefix = format!("{OWNERS}{}/", topic.id);
            let records = self.shared.services.metadata.list_all::<Ownership>(&prefix).await?;
            recorded.extend(records.into_iter().map(|(index, stored)| (index, stored.value.bytes)));
        }
        let recorded = &recorded;
        let sizes = stream::iter(own).map(|(index, serving)| async move {
            let bytes = match (serving, recorded.get(&index.to_string())) {
                (Some(partition), _) => partition.bytes_from(0),
                (None, Some(Some(bytes))) => *bytes,
                // It was not given up in good order.
                (None, Some(None)) => self.partition_of(topic, index).await.ok()?.bytes_from(0),
                // It has never been loaded.
                (None, None) => 0,
            };
            Some((index, bytes))
        });
        let sizes: Vec<_> = sizes.buffered(LOADS_AT_ONCE).collect().await;
        Ok(sizes.into_iter().flatten().collect())
    }
}

impl PartitionHandle {
    /// The idempotent Kafka producers that it remembers, by id.
    pub async fn kafka_producers(&self) -> Result<BTreeMap<u64, KafkaProducerState>> {
        self.request(Request::KafkaProducers, Asker::KafkaProducers).await
    }

    /// The offset and publish time of the first readable message that has the latest publish time before `end`.
    pub async fn latest_published(&self, end: Offset) -> Result<Option<(Offset, Timestamp)>> {
        let (start, log) = (self.readable().start, self.0.log.snapshot());
        let segments = log
            .segments
            .iter()
            .map(|segment| (segment.max_time, segment.start.max(start)..segment.end.min(end)));
        let mut segments: Vec<_> = segments.filter(|(_, offsets)| !offsets.is_empty()).collect();
        segments.sort_by_key(|(max_time, _)| Reverse(*max_time));
        let Some((bound, _)) = segments.first() else { return Ok(None) };
        if let Some(found) = self.first_published(*bound, end).await? {
            return Ok(Some(found));
        }
        // That message is deleted or superseded, so the summaries are only bounds.
        let mut latest = None;
        for (bound, offsets) in segments {
            if Some(bound) > latest {
                latest = self.latest_time_in(offsets, latest).await?;
            }
        }
        match latest {
            Some(time) => self.first_published(time, end).await,
            None => Ok(None),
        }
    }

    /// The later of `latest` and the publish times at these offsets.
    async fn latest_time_in(
        &self,
        offsets: Range<Offset>,
        mut latest: Option<Timestamp>,
    ) -> Result<Option<Timestamp>> {
        let mut read =
            Read { from: offsets.start, bytes_max: SCAN_BYTES, scope: Scope::resumed(self.has_view()) };
        while read.from < offsets.end {
            if read.from >= self.range().end {
                read.scope = Scope::Uncommitted;
            }
            let (entries, next) = self.0.log.read_entries(read).await?;
            for entry in entries.iter().filter(|entry| entry.envelope.offset < offsets.end) {
                if Some(entry.envelope.max_time) > latest
                    && entry.envelope.chunk.is_none_or(|chunk| chunk.is_last())
                {
                    latest = latest.max(entry.latest_publish_time(offsets.start));
                }
            }
            read.from = next;
        }
        Ok(latest)
    }
}
