//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords: where a partition starts and ends, and where a time or an
//! epoch falls in it.

use geminga_broker::PartitionHandle;
use geminga_entry::kafka::timestamp;
use geminga_protocol::Timestamp;
use geminga_security::Action;

use crate::api::Request;
use crate::epochs::{self, NO_EPOCH};
use crate::errors::{Code, Refusal, code_of};
use crate::fetch::READ_UNCOMMITTED;
use crate::messages::records::{
    DeleteRecordsRequest, DeleteRecordsResponse, EpochEnd, EpochEndsOfTopic, ListOffsetsRequest,
    ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, PartitionEpoch,
    PartitionToSearch, SearchedPartition, SearchedTopic, TrimmedPartition, TrimmedTopic,
};
use crate::session::Session;
use crate::wire::{Topics, map_partitions};

/// In place of a time or an offset.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIME: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub(crate) async fn list(session: &Session, request: Request<ListOffsetsRequest>) -> ListOffsetsResponse {
    let topics = request.body.topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let asked: Topics<_> = map_partitions(topics, |asked| (asked.partition_index, asked)).collect();
    // Where a partition starts and ends is one of its figures, and its messages' times are not.
    let mut times = asked.iter().flat_map(|(_, partitions)| partitions).map(|(_, asked)| asked.timestamp);
    let action =
        if times.any(|time| time >= 0 || time == LARGEST_TIME) { Action::Consume } else { Action::Describe };
    let reads_committed = request.body.isolation_level != READ_UNCOMMITTED;
    let find = |partition, asked| find(session, request.version, reads_committed, partition, asked);
    let searched =
        map_partitions(session.each_partition(action, asked, find).await, |(partition_index, found)| {
            SearchedPartition { partition_index, error_code: code_of(&found), ..found.unwrap_or_default() }
        });
    let topics = searched.map(|(name, partitions)| SearchedTopic { name, partitions }).collect();
    ListOffsetsResponse { topics, ..Default::default() }
}

async fn find(
    session: &Session,
    version: i16,
    reads_committed: bool,
    partition: PartitionHandle,
    asked: PartitionToSearch,
) -> Result<SearchedPartition, Refusal> {
    epochs::check_leader(session, &partition, asked.current_leader_epoch)?;
    let timed = |(offset, time)| (offset, timestamp(time));
    let end = if reads_committed { partition.readable().end } else { partition.high_watermark() };
    let found = match (asked.timestamp, version) {
        (LATEST, _) => Some((end, -1)),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Some((partition.readable().start, -1)),
        (LARGEST_TIME, 7..) => partition.latest_published(end).await?.map(timed),
        (LATEST_TIERED, 9..) => None,
        (time @ 0.., _) => partition.first_published(Timestamp(time as u64), end).await?.map(timed),
        (time, _) => {
            return Err(Refusal::new(
                Code::UnsupportedVersion,
                format!("the time {time} needs a later version"),
            ));
        }
    };
    let leader_epoch = epochs::of_log(session, &partition);
    let searched = |(offset, timestamp)| SearchedPartition {
        offset: offset as i64,
        timestamp,
        leader_epoch,
        ..Default::default()
    };
    Ok(found.map(searched).unwrap_or_default())
}

pub(crate) async fn end_of_epoch(
    session: &Session,
    request: Request<OffsetForLeaderEpochRequest>,
) -> OffsetForLeaderEpochResponse {
    let topics = request.body.topics.into_iter().map(|topic| (topic.topic, topic.partitions));
    let asked = map_partitions(topics, |asked| (asked.partition, asked)).collect();
    let find = |partition: PartitionHandle, asked: PartitionEpoch| async move {
        epochs::check_leader(session, &partition, asked.current_leader_epoch)?;
        if asked.leader_epoch == NO_EPOCH {
            return Ok(EpochEnd::default());
        }
        let end_offset = epochs::end_of(session, &partition, asked.leader_epoch).await? as i64;
        // A client that is sent back takes this for the epoch of its new position.
        Ok(EpochEnd { leader_epoch: epochs::of_log(session, &partition), end_offset, ..Default::default() })
    };
    let ends =
        map_partitions(session.each_partition(Action::Describe, asked, find).await, |(partition, end)| {
            EpochEnd { partition, error_code: code_of(&end), ..end.unwrap_or_default() }
        });
    let topics = ends.map(|(topic, partitions)| EpochEndsOfTopic { topic, partitions }).collect();
    OffsetForLeaderEpochResponse { topics, ..Default::default() }
}

pub(crate) async fn delete(
    session: &Session,
    request: Request<DeleteRecordsRequest>,
) -> DeleteRecordsResponse {
    let topics = request.body.topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let asked = map_partitions(topics, |it| (it.partition_index, it.offset)).collect();
    let starts = session.each_partition(Action::Admin, asked, delete_to).await;
    let trimmed = map_partitions(starts, |(partition_index, start)| TrimmedPartition {
        partition_index,
        error_code: code_of(&start),
        low_watermark: start.unwrap_or(-1),
    });
    let topics = trimmed.map(|(name, partitions)| TrimmedTopic { name, partitions }).collect();
    DeleteRecordsResponse { topics, ..Default::default() }
}

/// Returns the partition's new start.
async fn delete_to(partition: PartitionHandle, offset: i64) -> Result<i64, Refusal> {
    partition.topic().check_not_mirrored()?;
    let end = partition.high_watermark();
    let offset =
        if offset == LATEST { Some(end) } else { u64::try_from(offset).ok().filter(|it| *it <= end) };
    let offset = offset.ok_or_else(|| Refusal::new(Code::OffsetOutOfRange, format!("it ends at {end}")))?;
    partition.delete_to(offset).await?;
    Ok(partition.readable().start as i64)
}
