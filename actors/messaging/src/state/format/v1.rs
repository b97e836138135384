//! Reads version 1, which Geminga 0.1.0 wrote: a list of changes in postcard.
//!
//! postcard goes by position, so the types here never change. The names, times, origins and commits in them are
//! those of the clients' wire, which never change either. What a working type has gained since takes its default.

#![allow(clippy::needless_update, reason = "a working type can gain a field with no change here")]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use geminga_ledger::LedgerId;
use geminga_log::OffsetSet;
use geminga_log::{self as log, Frontier};
use geminga_protocol::admin::Commit;
use geminga_protocol::{ClientName, Origin, Region, Result, SubscriptionName, Timestamp};
use serde::Deserialize;

use super::tagged::malformed;
use crate::state::{self, SubscriptionId};

pub(super) fn decode(record: &[u8]) -> Result<Vec<state::Change>> {
    let changes: Vec<Change> = postcard::from_bytes(record).map_err(malformed)?;
    Ok(changes.into_iter().map(Into::into).collect())
}

#[derive(Deserialize)]
enum Change {
    Snapshot(Box<State>),
    Checkpoint(Box<LogState>, Vec<Segment>),
    Subscribed(u64, Subscription),
    Unsubscribed(u64),
    Cursor(u64, CursorChange),
    Remote(String, Option<Progress>),
    Epoch(Epoch),
    ProducerRetired(ClientName),
    Start(u64),
    Acks(SubscriptionName, Option<AckChange>),
    Group(u64, GroupChange),
}

#[derive(Deserialize)]
enum CursorChange {
    Acked(Offsets),
    Skipped(Offsets),
    Redelivered(Offsets),
    Sought(u64),
    AckedElsewhere(Offsets),
    Stamped(u64),
}

#[derive(Deserialize)]
enum AckChange {
    Began(Generation, Option<u64>),
    Started(Frontier),
    Received(Ids),
    Translated(Offsets, Ids),
    Applied(Frontier),
    Pruned(Frontier),
    Renewed(u64),
    Committed(Offsets),
    Passed(Frontier),
}

#[derive(Deserialize)]
enum GroupChange {
    Committed(Commit, u64),
    Reset,
    AckedElsewhere(Offsets, u64),
}

#[derive(Deserialize)]
struct State {
    subscriptions: BTreeMap<u64, Subscription>,
    remotes: BTreeMap<String, Progress>,
    epoch: Epoch,
    replicated_acks: BTreeMap<SubscriptionName, ReplicatedAcks>,
    absent: BTreeSet<String>,
}

/// With the fields of its cursor in place, which postcard lays out alike.
#[derive(Deserialize)]
struct Subscription {
    name: SubscriptionName,
    replicated: bool,
    floor: u64,
    above: Offsets,
    redeliveries: BTreeMap<u32, Offsets>,
    seeks: u64,
    group: Option<Group>,
}

#[derive(Deserialize)]
struct Group {
    commit: Option<Commit>,
    covered_to: u64,
    is_overtaken: bool,
}

#[derive(Deserialize)]
struct Progress {
    offset: u64,
    note: Vec<u8>,
    lost_below: u64,
    acks_since: Option<Timestamp>,
    incarnation: Option<u64>,
    over_quota: bool,
}

#[derive(Deserialize)]
struct Epoch(u64, Grant);

#[derive(Deserialize)]
enum Grant {
    Shared,
    Held,
    Left,
}

#[derive(Deserialize)]
struct Generation {
    deletions: u64,
    alive: bool,
    seek: Option<(u64, Region)>,
    deleted: Timestamp,
    group: bool,
}

#[derive(Deserialize)]
struct ReplicatedAcks {
    generation: Generation,
    start: Option<Frontier>,
    start_offset: u64,
    acked: Ids,
    untranslated: Offsets,
    seek_due: bool,
    skipping: Frontier,
    waiting: Ids,
    overruled: bool,
}

#[derive(Deserialize)]
struct LogState {
    start: u64,
    deleted_to: u64,
    end: u64,
    last_append: Timestamp,
    origins: Frontier,
    producers: BTreeMap<ClientName, ProducerState>,
    kafka_producers: BTreeMap<u64, KafkaProducerState>,
    delay_pages: BTreeMap<Timestamp, Offsets>,
    delayed: Offsets,
    out_of_order: Offsets,
    chunk_spans: BTreeMap<u64, (u64, u64)>,
}

#[derive(Deserialize)]
struct ProducerState {
    sequence: Option<u64>,
    chunks: Option<(u64, u32)>,
    seen: Timestamp,
}

#[derive(Deserialize)]
struct KafkaProducerState {
    epoch: u16,
    batches: Vec<(u32, u32, u64)>,
    seen: Timestamp,
}

#[derive(Deserialize)]
struct Segment {
    ledger: u64,
    start: u64,
    end: u64,
    entries: u64,
    bytes: u64,
    first_append: Timestamp,
    last_append: Timestamp,
    min_time: Timestamp,
    max_time: Timestamp,
    lateness_ms: u64,
    origins: Vec<(Origin, Range<u64>)>,
}

#[derive(Deserialize)]
struct Ids(BTreeMap<Origin, Offsets>);

/// Bytes in the portable 64-bit Roaring format.
struct Offsets(OffsetSet);

impl<'de> Deserialize<'de> for Offsets {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        OffsetSet::from_roaring(<&[u8]>::deserialize(deserializer)?)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

fn each<K: Ord, Old, New: From<Old>>(map: BTreeMap<K, Old>) -> BTreeMap<K, New> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}

impl From<Offsets> for OffsetSet {
    fn from(old: Offsets) -> Self {
        old.0
    }
}

impl From<Ids> for geminga_log::IdSet {
    fn from(old: Ids) -> Self {
        old.0.into_iter().map(|(origin, held)| (origin, held.0)).collect()
    }
}

impl From<Change> for state::Change {
    fn from(old: Change) -> Self {
        match old {
            Change::Snapshot(state) => Self::Snapshot(Box::new((*state).into())),
            Change::Checkpoint(marks, unsealed) => Self::Checkpoint(Box::new(log::Checkpoint {
                unsealed: unsealed.into_iter().map(Into::into).collect(),
                ..(*marks).into()
            })),
            Change::Subscribed(id, subscription) => Self::Subscribed(SubscriptionId(id), subscription.into()),
            Change::Unsubscribed(id) => Self::Unsubscribed(SubscriptionId(id)),
            Change::Cursor(id, change) => Self::Cursor(SubscriptionId(id), change.into()),
            Change::Remote(name, progress) => Self::Remote(name, progress.map(Into::into)),
            Change::Epoch(epoch) => Self::Epoch(epoch.into()),
            Change::ProducerRetired(name) => Self::ProducerRetired(name),
            Change::Start(offset) => Self::Start(offset),
            Change::Acks(name, change) => Self::Acks(name, change.map(Into::into)),
            Change::Group(id, change) => Self::Group(SubscriptionId(id), change.into()),
        }
    }
}

impl From<CursorChange> for state::CursorChange {
    fn from(old: CursorChange) -> Self {
        match old {
            CursorChange::Acked(offsets) => Self::Acked(offsets.0),
            CursorChange::Skipped(offsets) => Self::Skipped(offsets.0),
            CursorChange::Redelivered(offsets) => Self::Redelivered(offsets.0),
            CursorChange::Sought(offset) => Self::Sought(offset),
            CursorChange::AckedElsewhere(offsets) => Self::AckedElsewhere(offsets.0),
            CursorChange::Stamped(stamp) => Self::Stamped(stamp),
        }
    }
}

impl From<AckChange> for state::AckChange {
    fn from(old: AckChange) -> Self {
        match old {
            AckChange::Began(generation, here) => Self::Began(generation.into(), here),
            AckChange::Started(start) => Self::Started(start),
            AckChange::Received(ids) => Self::Received(ids.into()),
            AckChange::Translated(offsets, ids) => Self::Translated(offsets.0, ids.into()),
            AckChange::Applied(marks) => Self::Applied(marks),
            AckChange::Pruned(kept) => Self::Pruned(kept),
            AckChange::Renewed(deletions) => Self::Renewed(deletions),
            AckChange::Committed(offsets) => Self::Committed(offsets.0),
            AckChange::Passed(passed) => Self::Passed(passed),
        }
    }
}

impl From<GroupChange> for state::GroupChange {
    fn from(old: GroupChange) -> Self {
        match old {
            GroupChange::Committed(commit, offset) => Self::Committed(commit, offset),
            GroupChange::Reset => Self::Reset,
            GroupChange::AckedElsewhere(done, earliest) => Self::AckedElsewhere(done.0, earliest),
        }
    }
}

impl From<State> for state::State {
    fn from(old: State) -> Self {
        let subscriptions =
            old.subscriptions.into_iter().map(|(id, state)| (SubscriptionId(id), state.into()));
        Self {
            subscriptions: subscriptions.collect(),
            remotes: each(old.remotes),
            epoch: old.epoch.into(),
            replicated_acks: old
                .replicated_acks
                .into_iter()
                .map(|(name, acks)| (name, Box::new(acks.into())))
                .collect(),
            absent: old.absent,
            ..Self::default()
        }
    }
}

impl From<Subscription> for state::SubscriptionState {
    fn from(
        Subscription { name, replicated, floor, above, redeliveries, seeks, group }: Subscription,
    ) -> Self {
        let redeliveries = each(redeliveries);
        let cursor = state::Cursor { above: above.0, redeliveries, seeks, ..state::Cursor::at(floor) };
        let group = group.map(|Group { commit, covered_to, is_overtaken }| state::GroupState {
            commit,
            covered_to,
            is_overtaken,
            ..Default::default()
        });
        Self { name, replicated, cursor, group, is_share_group: false }
    }
}

impl From<Progress> for crate::state::Progress {
    fn from(Progress { offset, note, lost_below, acks_since, incarnation, over_quota }: Progress) -> Self {
        Self { offset, note, lost_below, acks_since, incarnation, over_quota, ..Self::default() }
    }
}

impl From<Epoch> for state::Epoch {
    fn from(Epoch(number, grant): Epoch) -> Self {
        let grant = match grant {
            Grant::Shared => state::Grant::Shared,
            Grant::Held => state::Grant::Held,
            Grant::Left => state::Grant::Left,
        };
        Self { number, grant, ..Self::default() }
    }
}

impl From<Generation> for crate::state::Generation {
    fn from(Generation { deletions, alive, seek, deleted, group }: Generation) -> Self {
        let kind = geminga_catalog::SubscriptionKind::of(group, false);
        Self { deletions, alive, seek, deleted, kind, ..Self::default() }
    }
}

impl From<ReplicatedAcks> for state::ReplicatedAcks {
    fn from(old: ReplicatedAcks) -> Self {
        Self {
            generation: old.generation.into(),
            start: old.start,
            start_offset: old.start_offset,
            acked: old.acked.into(),
            untranslated: old.untranslated.0,
            seek_due: old.seek_due,
            skipping: old.skipping,
            waiting: old.waiting.into(),
            overruled: old.overruled,
            ..Self::default()
        }
    }
}

impl From<LogState> for log::Checkpoint {
    fn from(old: LogState) -> Self {
        Self {
            watermarks: log::Watermarks { start: old.start, deleted_to: old.deleted_to, committed: old.end },
            last_append: old.last_append,
            origins: old.origins,
            producers: log::ProducerStates { named: each(old.producers), kafka: each(old.kafka_producers) },
            delays: log::Delays { pages: each(old.delay_pages), all: old.delayed.0 },
            out_of_order: old.out_of_order.0,
            chunk_spans: old.chunk_spans.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl From<ProducerState> for log::ProducerState {
    fn from(ProducerState { sequence, chunks, seen }: ProducerState) -> Self {
        Self { sequence, chunks, seen, ..Self::default() }
    }
}

impl From<KafkaProducerState> for log::KafkaProducerState {
    fn from(KafkaProducerState { epoch, batches, seen }: KafkaProducerState) -> Self {
        let batch = |(sequence, count, offset)| log::StoredBatch { sequence, count, offset };
        Self { epoch, batches: batches.into_iter().map(batch).collect(), seen, ..Self::default() }
    }
}

impl From<Segment> for log::Segment {
    fn from(old: Segment) -> Self {
        Self {
            end: old.end,
            entries: old.entries,
            bytes: old.bytes,
            first_append: old.first_append,
            last_append: old.last_append,
            min_time: old.min_time,
            max_time: old.max_time,
            lateness_ms: old.lateness_ms,
            origins: old.origins,
            ..Self::empty(LedgerId(old.ledger), old.start)
        }
    }
}
