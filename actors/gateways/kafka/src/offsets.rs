//! ListOffsets and DeleteRecords: where a partition starts and ends, and where a time falls in it.

use geminga_broker::PartitionHandle;
use geminga_entry::kafka::timestamp;
use geminga_protocol::Timestamp;
use geminga_security::Action;

use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::session::Session;
use crate::wire::{Parsed, Writer};

/// In place of a time or an offset.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(crate) async fn list(session: &Session, request: Request) -> Parsed<Writer> {
    let Request { version, mut body, credit: _credit, .. } = request;
    let _replica = body.i32()?;
    let _isolation = if version >= 2 { body.i8()? } else { 0 };
    let asked = body.topics(|body| {
        let index = body.i32()?;
        let _leader_epoch = if version >= 4 { body.i32()? } else { -1 };
        Ok((index, body.i64()?))
    })?;
    // Where a partition starts and ends is one of its figures, and its messages' times are not.
    let by_time = asked.iter().flat_map(|(_, partitions)| partitions).any(|(_, time)| *time >= 0);
    let action = if by_time { Action::Consume } else { Action::Describe };
    let mut out = Writer::default();
    if version >= 2 {
        out.throttle();
    }
    out.topics(session.each_partition(action, asked, find).await, |out, (index, found)| {
        out.i32(index).code(code_of(&found));
        let (time, offset) = found.unwrap_or((-1, -1));
        out.i64(time).i64(offset);
        if version >= 4 {
            // No leader epoch.
            out.i32(-1);
        }
    });
    Ok(out)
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

pub(crate) async fn delete(session: &Session, mut request: Request) -> Parsed<Writer> {
    let asked = request.body.topics(|body| Ok((body.i32()?, body.i64()?)))?;
    let mut out = Writer::default();
    out.throttle().topics(
        session.each_partition(Action::Admin, asked, delete_to).await,
        |out, (index, start)| {
            out.i32(index).i64(*start.as_ref().unwrap_or(&-1)).code(code_of(&start));
        },
    );
    Ok(out)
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
