//! ListOffsets and DeleteRecords: where a partition starts and ends, and where a time falls in it.

use geminga_broker::PartitionHandle;
use geminga_entry::kafka::timestamp;
use geminga_protocol::Timestamp;
use geminga_security::Action;

use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::messages::records::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse, SearchedPartition,
    SearchedTopic, TrimmedPartition, TrimmedTopic,
};
use crate::session::Session;
use crate::wire::{Topics, map_partitions};

/// In place of a time or an offset.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(crate) async fn list(session: &Session, request: Request<ListOffsetsRequest>) -> ListOffsetsResponse {
    let topics = request.body.topics.into_iter().map(|topic| (topic.name, topic.partitions));
    let asked: Topics<_> = map_partitions(topics, |it| (it.partition_index, it.timestamp)).collect();
    // Where a partition starts and ends is one of its figures, and its messages' times are not.
    let by_time = asked.iter().flat_map(|(_, partitions)| partitions).any(|(_, time)| *time >= 0);
    let action = if by_time { Action::Consume } else { Action::Describe };
    let searched =
        map_partitions(session.each_partition(action, asked, find).await, |(partition_index, found)| {
            let error_code = code_of(&found);
            let (timestamp, offset) = found.unwrap_or((-1, -1));
            SearchedPartition { partition_index, error_code, timestamp, offset, leader_epoch: -1 }
        });
    let topics = searched.map(|(name, partitions)| SearchedTopic { name, partitions }).collect();
    ListOffsetsResponse { topics, ..Default::default() }
}

/// A message's timestamp and offset, each -1 if there is none.
async fn find(partition: PartitionHandle, time: i64) -> Result<(i64, i64), Refusal> {
    match time {
        LATEST => Ok((-1, partition.readable().end as i64)),
        EARLIEST => Ok((-1, partition.readable().start as i64)),
        0.. => {
            let found = partition.first_published(Timestamp(time as u64)).await?;
            Ok(found.map_or((-1, -1), |(offset, time)| (timestamp(time), offset as i64)))
        }
        _ => Err(Refusal::new(Code::UnsupportedVersion, format!("the time {time} needs a later version"))),
    }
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
    let end = partition.readable().end;
    let offset =
        if offset == LATEST { Some(end) } else { u64::try_from(offset).ok().filter(|it| *it <= end) };
    let offset = offset.ok_or_else(|| Refusal::new(Code::OffsetOutOfRange, format!("it ends at {end}")))?;
    partition.delete_to(offset).await?;
    Ok(partition.readable().start as i64)
}
