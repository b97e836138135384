//! What a leader is asked about its partitions. Each answer is for the place of the same index.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_gateway_kafka::Code;
use geminga_gateway_kafka::messages::records::{
    EpochsOfTopic, FetchRequest, FetchedPartition, ListOffsetsRequest, OffsetForLeaderEpochRequest,
    PartitionEpoch, PartitionToFetch, PartitionToSearch, TopicToFetch, TopicToSearch,
};
use geminga_protocol::{Error, Offset, Result};
use geminga_runtime::{Credit, MemoryPool};

use super::{Kafka, check};

const FETCH_BYTES: i32 = 4 << 20;
const PARTITION_BYTES: i32 = 2 << 20;
const CONSUMER: i32 = -1;
/// It is told where the log ends, where a consumer is told the high watermark.
const DEBUGGER: i32 = -2;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// A partition under one leader. A broker that knows another epoch refuses the request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub topic: String,
    pub index: u32,
    pub leader_epoch: i32,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {} of {}", self.index, self.topic)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    Start,
    /// The first offset of an open transaction, or else the end.
    Stable,
    /// It covers what the leader has confirmed at `acks=1`, and its followers lack.
    End,
}

pub(crate) struct Fetched {
    /// `None` for one that the reply leaves out, as it does under a quota.
    pub partitions: Vec<Option<FetchedPartition>>,
    /// Whether it has no batch at all, so that no limit on its size has held one back.
    pub is_empty: bool,
    pub credit: Credit,
}

/// Reads what is committed from an offset of each partition on. The first ones get the most.
pub(crate) async fn fetch(
    kafka: &Kafka,
    leader: &str,
    from: &[(Place, Offset)],
    wait: Duration,
    memory: &MemoryPool,
) -> Result<Fetched> {
    let topics = by_topic(from.iter().map(|(place, offset)| {
        let partition = PartitionToFetch {
            partition: place.index as i32,
            current_leader_epoch: place.leader_epoch,
            fetch_offset: *offset as i64,
            partition_max_bytes: PARTITION_BYTES,
            ..Default::default()
        };
        (place, partition)
    }));
    let request = FetchRequest {
        max_wait_ms: wait.as_millis() as i32,
        min_bytes: 1,
        max_bytes: FETCH_BYTES,
        isolation_level: READ_COMMITTED,
        topics: topics.map(|(topic, partitions)| TopicToFetch { topic, partitions }).collect(),
        ..Default::default()
    };
    let (reply, credit) = kafka.call_under(leader, &request, Some(memory)).await?;
    check(reply.error_code, "a fetch")?;
    let is_empty = reply.throttle_time_ms == 0
        && reply.responses.iter().flat_map(|topic| &topic.partitions).all(|it| it.records.0.is_empty());
    let topics = reply.responses.into_iter().map(|topic| (topic.topic, topic.partitions));
    let partitions = in_order(from.iter().map(|(place, _)| place), topics, |it| it.partition_index);
    Ok(Fetched { partitions, is_empty, credit })
}

pub(crate) async fn offsets(
    kafka: &Kafka,
    leader: &str,
    places: &[Place],
    bound: Bound,
) -> Result<Vec<Result<Offset>>> {
    let (timestamp, isolation_level, replica_id) = match bound {
        Bound::Start => (EARLIEST, READ_UNCOMMITTED, CONSUMER),
        Bound::Stable => (LATEST, READ_COMMITTED, CONSUMER),
        Bound::End => (LATEST, READ_UNCOMMITTED, DEBUGGER),
    };
    let topics = by_topic(places.iter().map(|place| {
        let partition_index = place.index as i32;
        (place, PartitionToSearch { partition_index, current_leader_epoch: place.leader_epoch, timestamp })
    }));
    let topics = topics.map(|(name, partitions)| TopicToSearch { name, partitions }).collect();
    let request = ListOffsetsRequest { replica_id, isolation_level, topics, ..Default::default() };
    let topics = kafka.call(leader, &request).await?.topics.into_iter().map(|it| (it.name, it.partitions));
    let found = in_order(places.iter(), topics, |it| it.partition_index);
    let offset = |(place, found): (&Place, Option<(Code, i64)>)| {
        Offset::try_from(answer(place, found)?)
            .map_err(|_| Error::unavailable(format!("{place} has no offsets yet")))
    };
    Ok(places
        .iter()
        .zip(found.into_iter().map(|it| it.map(|it| (it.error_code, it.offset))))
        .map(offset)
        .collect())
}

/// Where each partition's messages up to a leader's epoch end. It is 0 if the log has not got that far.
pub(crate) async fn epoch_ends(
    kafka: &Kafka,
    leader: &str,
    epochs: &[(Place, i32)],
) -> Result<Vec<Result<Offset>>> {
    let topics = by_topic(epochs.iter().map(|(place, epoch)| {
        let partition = place.index as i32;
        (place, PartitionEpoch { partition, current_leader_epoch: place.leader_epoch, leader_epoch: *epoch })
    }));
    let topics = topics.map(|(topic, partitions)| EpochsOfTopic { topic, partitions }).collect();
    let reply = kafka.call(leader, &OffsetForLeaderEpochRequest { replica_id: CONSUMER, topics }).await?;
    let topics = reply.topics.into_iter().map(|it| (it.topic, it.partitions));
    let found = in_order(epochs.iter().map(|(place, _)| place), topics, |it| it.partition);
    let ends = epochs.iter().zip(found).map(|((place, _), found)| {
        Ok(answer(place, found.map(|it| (it.error_code, it.end_offset)))?.try_into().unwrap_or(0))
    });
    Ok(ends.collect())
}

fn answer(place: &Place, found: Option<(Code, i64)>) -> Result<i64> {
    let (code, offset) =
        found.ok_or_else(|| Error::unavailable(format!("Kafka's reply leaves out {place}")))?;
    check(code, place).map(|()| offset)
}

/// It keeps the order, so a topic may come twice.
fn by_topic<'a, T>(items: impl Iterator<Item = (&'a Place, T)>) -> std::vec::IntoIter<(String, Vec<T>)> {
    let mut topics = Vec::<(String, Vec<T>)>::new();
    for (place, item) in items {
        match topics.last_mut().filter(|(topic, _)| *topic == place.topic) {
            Some((_, partitions)) => partitions.push(item),
            None => topics.push((place.topic.clone(), vec![item])),
        }
    }
    topics.into_iter()
}

fn in_order<'a, T>(
    places: impl Iterator<Item = &'a Place>,
    topics: impl Iterator<Item = (String, Vec<T>)>,
    index_of: fn(&T) -> i32,
) -> Vec<Option<T>> {
    let mut found = BTreeMap::<String, BTreeMap<i32, T>>::new();
    for (topic, partitions) in topics {
        found.entry(topic).or_default().extend(partitions.into_iter().map(|it| (index_of(&it), it)));
    }
    places.map(|place| found.get_mut(&place.topic)?.remove(&(place.index as i32))).collect()
}
