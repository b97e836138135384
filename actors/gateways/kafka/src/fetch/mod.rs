//! Fetch: wait until the partitions have enough, and then read them in the order of the request.

mod fill;
mod views;

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_broker::{PartitionHandle, Scope};
use geminga_entry::kafka::Placed;
use geminga_protocol::Offset;
use geminga_runtime::Credit;
use geminga_security::Action;
use tokio::time::timeout;

use self::fill::REPLY_BYTES_MAX;
pub(crate) use self::fill::{Filler, Fit};
pub(crate) use self::views::Views;
use crate::api::Request;
use crate::epochs;
use crate::errors::{Code, Refusal};
use crate::messages::records::{
    FetchRequest, FetchResponse, FetchedPartition, FetchedTopic, PartitionToFetch,
};
use crate::session::Session;
use crate::wire::{Records, Topics, map_partitions};

/// Less than a partition's idle time-out, so that a waiting reader keeps it loaded.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(30);
/// The wait of a fetch for which there is no room among those that wait.
const CROWDED_WAIT_MAX: Duration = Duration::from_millis(50);
/// About what waiting costs in memory for each partition.
const WAIT_BYTES: usize = 512;
const STORAGE_ERROR_VERSION_MIN: i16 = 6;
/// The isolation level of a reader that also gets the messages of open and aborted transactions.
pub(crate) const READ_UNCOMMITTED: i8 = 0;

/// One partition of a request.
struct Source {
    partition: PartitionHandle,
    from: Offset,
    bytes_max: usize,
    /// Whether its reader has come from another log, and so is not empty though it is at the start.
    starts_again: bool,
    /// What it reads, unless the partition has a view. A view has only what is committed.
    scope: Scope,
}

impl Source {
    fn end(&self) -> Offset {
        self.partition.readable_as(self.scope).end
    }
}

/// The credit is for the batches in the response.
///
/// A reader of committed messages is sent no others, so the response lists no aborted transactions for it to drop.
pub(crate) async fn handle(session: &Session, request: Request<FetchRequest>) -> (FetchResponse, Credit) {
    let Request { version, body, mut credit, .. } = request;
    let FetchRequest { max_wait_ms, min_bytes, max_bytes, isolation_level, session_epoch, topics, .. } = body;
    if session_epoch > 0 {
        return (
            FetchResponse { error_code: Code::FetchSessionIdNotFound, ..Default::default() },
            Credit::default(),
        );
    }
    let topics = topics.into_iter().map(|topic| (topic.topic, topic.partitions));
    let asked = map_partitions(topics, |asked| (asked.partition, asked)).collect();
    let topics = session
        .each_partition(Action::Consume, asked, |partition, asked| {
            source(session, partition, asked, isolation_level)
        })
        .await;
    let sources: Option<Vec<_>> = topics
        .iter()
        .flat_map(|(_, partitions)| partitions)
        .map(|(_, source)| source.as_ref().ok())
        .collect();
    // A client hears of an error at once.
    if let Some(sources) = sources.filter(|sources| !sources.is_empty()) {
        let wait = Duration::from_millis(max_wait_ms.max(0) as u64).min(WAIT_MAX);
        // More than a reply holds is not worth waiting for.
        let bytes_min = (min_bytes.max(0) as u64).min(REPLY_BYTES_MAX as u64);
        wait_for_bytes(session, &sources, bytes_min, wait, &mut credit).await;
    }

    let mut filler = Filler::new(session, version, max_bytes.max(0) as usize);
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
    let responses = map_partitions(filled, |(index, outcome)| fetched(session, index, outcome));
    let responses = responses.map(|(topic, partitions)| FetchedTopic { topic, partitions }).collect();
    (FetchResponse { responses, ..Default::default() }, filler.finish().await)
}

async fn source(
    session: &Session,
    partition: PartitionHandle,
    asked: PartitionToFetch,
    isolation_level: i8,
) -> Result<Source, Refusal> {
    epochs::check_leader(session, &partition, asked.current_leader_epoch)?;
    let from = u64::try_from(asked.fetch_offset).map_err(|_| out_of_range())?;
    let starts_again = session.strays.starts_again(&partition, from);
    if from > partition.high_watermark() {
        // That answer makes a client start again, so it must not come from an owner that has been replaced.
        Box::pin(partition.confirm_owner()).await?;
    }
    let readable = partition.readable();
    let from = if starts_again { readable.start } else { from };
    if !(readable.start..=partition.high_watermark()).contains(&from) {
        return Err(out_of_range());
    }
    let scope = if isolation_level == READ_UNCOMMITTED && !partition.has_view() {
        Scope::Uncommitted
    } else {
        Scope::Log
    };
    Ok(Source { partition, from, bytes_max: asked.partition_max_bytes.max(0) as usize, starts_again, scope })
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
        let end = source.end();
        let bytes = source.partition.bytes_from(source.from);
        // A reader that has more to get from one partition than it takes at once is behind, and a wait keeps it there.
        let bytes = if bytes > source.bytes_max as u64 { bytes_min } else { bytes };
        (end, if source.from < end { bytes.max(1) } else { 0 })
    };
    let mut seen: Vec<_> = sources.iter().map(|source| look(source)).collect();
    let mut bytes: u64 = seen.iter().map(|(_, bytes)| bytes).sum();
    if bytes >= bytes_min || wait.is_zero() {
        return;
    }
    let wait = park(session, sources.len(), wait, credit);
    let growth = |at: usize, end| {
        sources[at].partition.reaches(end, sources[at].scope).map(move |grew| grew.then_some(at))
    };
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

/// How long a request may wait on so many partitions. It gives up its own credit, which acks and heartbeats need.
pub(crate) fn park(session: &Session, partitions: usize, wait: Duration, credit: &mut Credit) -> Duration {
    match session.waits.take(WAIT_BYTES * (1 + partitions)).now_or_never() {
        Some(parked) => {
            *credit = parked;
            wait
        }
        None => wait.min(CROWDED_WAIT_MAX),
    }
}

fn fetched(
    session: &Session,
    partition_index: i32,
    outcome: Result<(Vec<Placed>, PartitionHandle), Refusal>,
) -> FetchedPartition {
    let (mut batches, partition) = match outcome {
        Ok(read) => read,
        Err(refusal) => {
            return FetchedPartition { partition_index, error_code: refusal.code, ..Default::default() };
        }
    };
    let epoch = epochs::of_log(session, &partition);
    for batch in &mut batches {
        batch.set_leader_epoch(epoch);
    }
    let readable = partition.readable();
    FetchedPartition {
        partition_index,
        high_watermark: partition.high_watermark() as i64,
        last_stable_offset: readable.end as i64,
        log_start_offset: readable.start as i64,
        records: Records(batches),
        ..Default::default()
    }
}
