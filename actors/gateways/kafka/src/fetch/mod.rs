//! Fetch: wait until the partitions have enough, and then read them in the order of the request.

mod fill;
mod views;

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_broker::PartitionHandle;
use geminga_entry::kafka::Placed;
use geminga_protocol::Offset;
use geminga_runtime::Credit;
use geminga_security::Action;
use tokio::time::timeout;

use self::fill::Filler;
pub(crate) use self::views::Views;
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::session::Session;
use crate::wire::{Parsed, Reader, Topics, Writer};

/// Less than a partition's idle time-out, so that a waiting reader keeps it loaded.
const WAIT_MAX: Duration = Duration::from_secs(30);
/// The wait of a fetch for which there is no room among those that wait.
const CROWDED_WAIT_MAX: Duration = Duration::from_millis(50);
/// About what waiting costs in memory for each partition.
const WAIT_BYTES: usize = 512;
const STORAGE_ERROR_VERSION_MIN: i16 = 6;

/// One partition of a request.
struct Source {
    partition: PartitionHandle,
    from: Offset,
    bytes_max: usize,
}

pub(crate) async fn handle(session: &Session, request: Request) -> Parsed<Writer> {
    let Request { version, mut body, mut credit, .. } = request;
    let (_replica, wait_ms, bytes_min, bytes_max) = (body.i32()?, body.i32()?, body.i32()?, body.i32()?);
    // With no transactions, both levels read the same.
    let _isolation = body.i8()?;
    let (_session, session_epoch) = if version >= 7 { (body.i32()?, body.i32()?) } else { (0, 0) };
    let asked = body.topics(|body| read_partition(body, version))?;

    let mut out = Writer::default();
    out.throttle();
    if version >= 7 {
        // Session 0 declines a session, so a client names all its partitions each time.
        out.code(if session_epoch > 0 { Code::FetchSessionIdNotFound } else { Code::None }).i32(0);
        if session_epoch > 0 {
            out.i32(0);
            return Ok(out);
        }
    }
    let topics = session.each_partition(Action::Consume, asked, source).await;
    let sources: Option<Vec<_>> = topics
        .iter()
        .flat_map(|(_, partitions)| partitions)
        .map(|(_, source)| source.as_ref().ok())
        .collect();
    // A client hears of an error at once.
    if let Some(sources) = sources.filter(|sources| !sources.is_empty()) {
        let wait = Duration::from_millis(wait_ms.max(0) as u64).min(WAIT_MAX);
        wait_for_bytes(session, &sources, bytes_min.max(0) as u64, wait, &mut credit).await;
    }

    let mut filler = Filler::new(session, version, bytes_max.max(0) as usize);
    let mut filled: Topics<_> = Vec::with_capacity(topics.len());
    for (name, partitions) in topics {
        let mut outcomes = Vec::with_capacity(partitions.len());
        for (index, source) in partitions {
            let outcome = async {
                let source = source?;
                Ok((filler.read(&source).await?, source.partition))
            };
            outcomes.push((index, outcome.await.map_err(|refusal| for_reader(refusal, version))));
        }
        filled.push((name, outcomes));
    }
    out.topics(filled, |out, (index, outcome)| write_partition(out, version, index, outcome));
    out.hold(filler.finish().await);
    Ok(out)
}

/// A partition's number, offset and byte limit.
fn read_partition(body: &mut Reader, version: i16) -> Parsed<(i32, (i64, i32))> {
    let index = body.i32()?;
    let _leader_epoch = if version >= 9 { body.i32()? } else { -1 };
    let offset = body.i64()?;
    let _log_start = if version >= 5 { body.i64()? } else { -1 };
    Ok((index, (offset, body.i32()?)))
}

async fn source(partition: PartitionHandle, (offset, bytes_max): (i64, i32)) -> Result<Source, Refusal> {
    let from = u64::try_from(offset).map_err(|_| out_of_range())?;
    if from > partition.readable().end {
        // That answer makes a client start again, so it must not come from an owner that has been replaced.
        Box::pin(partition.confirm_owner()).await?;
    }
    let readable = partition.readable();
    match (readable.start..=readable.end).contains(&from) {
        true => Ok(Source { partition, from, bytes_max: bytes_max.max(0) as usize }),
        false => Err(out_of_range()),
    }
}

fn out_of_range() -> Refusal {
    Refusal::new(Code::OffsetOutOfRange, "the partition does not have that offset")
}

/// Java's consumer fails on a code that it does not expect of a fetch of that version.
fn for_reader(refusal: Refusal, version: i16) -> Refusal {
    let code = match refusal.code {
        Code::KafkaStorageError if version < STORAGE_ERROR_VERSION_MIN => Code::NotLeaderOrFollower,
        Code::RequestTimedOut | Code::NotEnoughReplicas => Code::NotLeaderOrFollower,
        Code::InvalidRequest | Code::PolicyViolation | Code::MessageTooLarge => Code::UnknownServerError,
        code => code,
    };
    Refusal { code, ..refusal }
}

/// Waits until there are `bytes_min` to read, or a partition moves. A commit wakes only its own partition's wait.
async fn wait_for_bytes(
    session: &Session,
    sources: &[&Source],
    bytes_min: u64,
    wait: Duration,
    credit: &mut Credit,
) {
    // The end is read first, so that what is committed in between is not missed.
    let look = |source: &Source| {
        let end = source.partition.range().end;
        let bytes = source.partition.bytes_from(source.from).min(source.bytes_max as u64);
        (end, if source.from < end { bytes.max(1) } else { 0 })
    };
    let mut seen: Vec<_> = sources.iter().map(|source| look(source)).collect();
    let mut bytes: u64 = seen.iter().map(|(_, bytes)| bytes).sum();
    if bytes >= bytes_min || wait.is_zero() {
        return;
    }
    // The request's own credit is what acks and heartbeats need.
    let wait = match session.waits.take(WAIT_BYTES * (1 + sources.len())).now_or_never() {
        Some(parked) => {
            *credit = parked;
            wait
        }
        None => wait.min(CROWDED_WAIT_MAX),
    };
    let growth = |at: usize, end| sources[at].partition.reaches(end).map(move |grew| grew.then_some(at));
    let mut growing: FuturesUnordered<_> =
        seen.iter().enumerate().map(|(at, (end, _))| growth(at, *end)).collect();
    let enough = async {
        while let Some(Some(at)) = growing.next().await {
            let (_, before) = std::mem::replace(&mut seen[at], look(sources[at]));
            bytes = bytes - before + seen[at].1;
            if bytes >= bytes_min {
                return;
            }
            growing.push(growth(at, seen[at].0));
        }
    };
    drop(timeout(wait, enough).await);
}

fn write_partition(
    out: &mut Writer,
    version: i16,
    index: i32,
    outcome: Result<(Vec<Placed>, PartitionHandle), Refusal>,
) {
    out.i32(index).code(code_of(&outcome));
    let (batches, start, end) = outcome.map_or((Vec::new(), -1, -1), |(batches, partition)| {
        let readable = partition.readable();
        (batches, readable.start as i64, readable.end as i64)
    });
    // The high watermark, and the last stable offset.
    out.i64(end).i64(end);
    if version >= 5 {
        out.i64(start);
    }
    // No aborted transactions.
    out.i32(0);
    if version >= 11 {
        // No other replica to read from.
        out.i32(-1);
    }
    out.i32(batches.iter().map(Placed::bytes).sum::<usize>() as i32);
    for batch in batches {
        out.raw(&batch.front).share(batch.rest);
    }
}
