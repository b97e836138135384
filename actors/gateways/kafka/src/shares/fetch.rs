//! ShareFetch: apply the acknowledgements, and then acquire messages from the session's partitions in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_broker::{Acquire, Dispatched, ShareMember, ShareRules, Verdict};
use geminga_entry::Entry;
use geminga_protocol::{Offset, Result};
use geminga_runtime::Credit;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::acknowledge::{self, Named};
use super::sessions::{CLOSE, OPEN, Turn};
use super::share_session::ShareSession;
use super::{Place, by_topic};
use crate::api::Request;
use crate::epochs;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::fetch::{Filler, Fit, WAIT_MAX, park};
use crate::messages::shares::{
    AcquiredRecords, ShareFetchRequest, ShareFetchResponse, SharedPartition, SharedTopic,
};
use crate::session::Session;

/// The modes of acquiring: whole batches, or no more records than were asked for.
const BY_BATCH: i8 = 0;
const BY_RECORD: i8 = 1;
/// The most records in one reply. Their acknowledgements, at two items each, then fit one request.
const RECORDS_MAX: u32 = 50_000;
/// The wait of a fetch that has an error to tell. Clients ask again at once, so it is not zero.
const ERROR_WAIT_MAX: Duration = Duration::from_millis(100);
/// After this long, a fetch leaves the partitions that it has not asked to the next.
const FILLING_TIME: Duration = Duration::from_secs(2);
/// Its batches are as in this version of Fetch.
const FETCH_VERSION: i16 = 12;

/// The credit is for the batches in the response.
pub(crate) async fn fetch(
    session: &Session,
    request: Request<ShareFetchRequest>,
) -> (ShareFetchResponse, Credit) {
    let Request { body: mut request, mut credit, .. } = request;
    let mut named = acknowledge::named(std::mem::take(&mut request.topics));
    let added = BTreeSet::from_iter(named.keys().copied());
    named.retain(|_, batches| !batches.is_empty());
    let mut turn = match enter(session, &request, &added, &named).await {
        Ok(turn) => turn,
        Err(Refusal { code, message }) => {
            let refused =
                ShareFetchResponse { error_code: code, error_message: Some(message), ..Default::default() };
            return (refused, Credit::default());
        }
    };

    let mut reply = Reply::new(session, &request, (&turn.configs).into());
    for (place, outcome) in acknowledge::apply(&mut turn, named, request.is_renew_ack).await {
        let partition = reply.partition(place);
        partition.acknowledge_error_code = code_of(&outcome);
        partition.acknowledge_error_message = message_of(&outcome);
    }
    if request.share_session_epoch == CLOSE {
        turn.share.close().await;
    } else if !request.is_renew_ack && request.max_records > 0 && request.max_bytes > 0 {
        for (place, refusal) in turn.share.attach(session).await {
            reply.refuse(place, refusal);
        }
        reply.fill(&mut turn.share).await;
        if !reply.has_records() && request.max_wait_ms > 0 {
            let wait_max = if reply.has_error { ERROR_WAIT_MAX } else { WAIT_MAX };
            let wait = Duration::from_millis(request.max_wait_ms as u64).min(wait_max);
            let wait = park(session, turn.share.in_turn().len(), wait, &mut credit);
            reply.wait(&mut turn.share, Instant::now() + wait).await;
        }
    }
    reply.finish().await
}

/// Finds the request's session, and brings its partitions up to date.
async fn enter(
    session: &Session,
    request: &ShareFetchRequest,
    added: &BTreeSet<Place>,
    acknowledged: &Named,
) -> Result<Turn, Refusal> {
    let epoch = request.share_session_epoch;
    if epoch == OPEN && !acknowledged.is_empty() {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "a fetch that opens a share session acknowledges nothing",
        ));
    }
    if ![BY_BATCH, BY_RECORD].contains(&request.share_acquire_mode) {
        return Err(Refusal::new(Code::InvalidRequest, "the mode of acquiring is 0 or 1"));
    }
    let mut turn =
        session.shares.enter(session, request.group_id.clone(), request.member_id.clone(), epoch).await?;
    let forgotten = request.forgotten_topics_data.iter();
    let forgotten = forgotten.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)));
    if epoch != CLOSE
        && let Err(refusal) = turn.share.update(session, added, &forgotten.collect(), epoch == OPEN)
    {
        session.shares.abandon(turn);
        return Err(refusal);
    }
    Ok(turn)
}

/// What a member has acquired of one entry.
struct Acquired {
    entry: Arc<Entry>,
    runs: Vec<(Range<Offset>, u32)>,
}

impl Acquired {
    /// This lets go of the deliveries' credit, so that nothing is held while the reply waits for its own.
    fn of(deliveries: Vec<Dispatched>) -> Vec<Self> {
        let mut by_entry = BTreeMap::new();
        for Dispatched { entry, wanted, redeliveries, .. } in deliveries {
            let acquired = by_entry.entry(entry.envelope.offset).or_insert(Self { entry, runs: Vec::new() });
            acquired.runs.extend(wanted.into_iter().map(|run| (run, redeliveries + 1)));
        }
        by_entry.into_values().collect()
    }

    fn offsets(&self) -> impl Iterator<Item = Range<Offset>> {
        self.runs.iter().map(|(run, _)| run.clone())
    }
}

struct Reply<'a> {
    session: &'a Session,
    filler: Filler<'a>,
    rules: ShareRules,
    /// How many records were asked for, and how many the batch that passes those may bring it to.
    records_wanted: u32,
    records_max: u32,
    records: u32,
    has_error: bool,
    partitions: BTreeMap<Place, SharedPartition>,
}

impl<'a> Reply<'a> {
    fn new(session: &'a Session, request: &ShareFetchRequest, rules: ShareRules) -> Self {
        let records_wanted = (request.max_records.max(0) as u32).min(RECORDS_MAX);
        Self {
            session,
            filler: Filler::new(session, FETCH_VERSION, request.max_bytes.max(0) as usize),
            rules,
            records_wanted,
            records_max: if request.share_acquire_mode == BY_RECORD { records_wanted } else { RECORDS_MAX },
            records: 0,
            has_error: false,
            partitions: BTreeMap::new(),
        }
    }

    fn has_records(&self) -> bool {
        self.records > 0
    }

    fn partition(&mut self, place: Place) -> &mut SharedPartition {
        self.partitions
            .entry(place)
            .or_insert_with(|| SharedPartition { partition_index: place.1, ..Default::default() })
    }

    fn refuse(&mut self, place: Place, Refusal { code, message }: Refusal) {
        self.has_error = true;
        let partition = self.partition(place);
        (partition.error_code, partition.error_message) = (code, Some(message));
    }

    /// Gives each partition a turn until the reply is full. The next fetch goes on where this one stops.
    async fn fill(&mut self, share: &mut ShareSession) {
        let deadline = Instant::now() + FILLING_TIME;
        for place in share.in_turn() {
            if self.records >= self.records_wanted
                || self.filler.room() == 0
                || Instant::now() >= deadline
                || !self.take_turn(share, place).await
            {
                return;
            }
        }
    }

    /// Waits until some partition has had records for it.
    async fn wait(&mut self, share: &mut ShareSession, deadline: Instant) {
        let watch =
            |share: &ShareSession, place: Place| Some(share.member(place)?.watch().map(move |()| place));
        let mut watches: FuturesUnordered<_> =
            share.in_turn().into_iter().filter_map(|it| watch(share, it)).collect();
        if watches.is_empty() {
            return sleep_until(deadline).await;
        }
        while let Ok(Some(place)) = timeout_at(deadline, watches.next()).await {
            self.take_turn(share, place).await;
            if self.has_records() || self.has_error || Instant::now() >= deadline {
                return;
            }
            watches.extend(watch(share, place));
        }
    }

    /// Acquires from one partition. It is false if the reply should go as it is, and the next begin with this partition:
    /// that has to be read first, or has a message that must go alone.
    async fn take_turn(&mut self, share: &mut ShareSession, place: Place) -> bool {
        let Some(member) = share.member(place) else { return true };
        let (had, is_patient) = (self.records, !self.has_records());
        let acquire = Acquire {
            rules: self.rules,
            messages: self.records_wanted - had,
            messages_max: self.records_max - had,
            bytes: self.filler.room() as u32,
        };
        let added = match member.acquire(acquire, is_patient).await {
            Ok(None) if !is_patient => return false,
            Ok(deliveries) => {
                let deliveries = deliveries.unwrap_or_default();
                if let [only] = &deliveries[..]
                    && self.rules.is_last_delivery(only.redeliveries)
                {
                    if had > 0 {
                        member.give_back(only.wanted.clone());
                        return false;
                    }
                    self.records_wanted = 1;
                }
                self.add(member, place, Acquired::of(deliveries)).await
            }
            Err(error) => Err(error),
        };
        if self.records > had {
            share.note_locked(place, self.rules.lock_time);
        } else if let Err(error) = added {
            // Clients drop the records of a partition that has an error, so with any it waits for the next fetch.
            self.refuse(place, share.fail(place, error));
        }
        // A partition whose first batch did not fit is the first to be asked next time.
        if self.records > had || self.filler.room() > 0 {
            share.note_served(place);
        }
        true
    }

    /// Adds what fits, and gives the rest back.
    async fn add(&mut self, member: &ShareMember, place: Place, all: Vec<Acquired>) -> Result<()> {
        let partition = member.partition();
        for (rank, acquired) in all.iter().enumerate() {
            let mut batch = match self.filler.fit(partition, &acquired.entry).await {
                Ok(Fit::Batch(batch)) => batch,
                Ok(Fit::Nothing) => {
                    // If this is not stored, the next to acquire the offsets finds the same.
                    drop(member.judge(acquired.offsets().map(|run| (run, Verdict::Done)).collect()));
                    continue;
                }
                unfit => {
                    member.give_back(all[rank..].iter().flat_map(Acquired::offsets).collect());
                    return unfit.map(drop);
                }
            };
            batch.set_leader_epoch(epochs::of_log(self.session, partition));
            let count: u64 = acquired.offsets().map(|run| run.end - run.start).sum();
            partition.delivered(&acquired.entry, count);
            self.records += count as u32;
            let shared = self.partition(place);
            shared.records.0.push(batch);
            for (run, deliveries) in &acquired.runs {
                let (first_offset, last_offset) = (run.start as i64, run.end as i64 - 1);
                let delivery_count = i16::try_from(*deliveries).unwrap_or(i16::MAX);
                match shared.acquired_records.last_mut() {
                    Some(last)
                        if (last.last_offset + 1, last.delivery_count) == (first_offset, delivery_count) =>
                    {
                        last.last_offset = last_offset;
                    }
                    _ => shared.acquired_records.push(AcquiredRecords {
                        first_offset,
                        last_offset,
                        delivery_count,
                    }),
                }
            }
        }
        Ok(())
    }

    async fn finish(self) -> (ShareFetchResponse, Credit) {
        let topics = by_topic(self.partitions.into_iter().map(|((topic, _), partition)| (topic, partition)));
        let response = ShareFetchResponse {
            acquisition_lock_timeout_ms: self.rules.lock_time.as_millis() as i32,
            responses: topics
                .into_iter()
                .map(|(topic_id, partitions)| SharedTopic { topic_id, partitions })
                .collect(),
            ..Default::default()
        };
        (response, self.filler.finish().await)
    }
}
