//! A record of changes, as it is stored.
//!
//! Each kind of change is a case of a `oneof`. prost reads a case that it does not know as none, and since no
//! writer leaves one empty, that is how a change from a later version is told and refused.

use geminga_log::compaction::ReaderKey;
use geminga_log::format::{Checkpoint, Reader};
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, Result};

use super::snapshot::{Commit, Epoch, Reached, Remote, StagedAcks, StagedCommit, State, Subscription};
use super::tagged::{Frontier, Generation, IdSet, Offsets, Origin, name};
use super::{shared_log, unknown};
use crate::state::{self, AckChange, CursorChange, GroupChange, SubscriptionId};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Record {
    #[prost(message, repeated, tag = "1")]
    pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Change {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17")]
    kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    Snapshot(Box<State>),
    #[prost(message, tag = "2")]
    Checkpoint(Box<Checkpoint>),
    #[prost(message, tag = "3")]
    Subscribed(Subscription),
    #[prost(uint64, tag = "4")]
    Unsubscribed(u64),
    #[prost(message, tag = "5")]
    Cursor(OfCursor),
    #[prost(message, tag = "6")]
    Remote(Remote),
    #[prost(message, tag = "7")]
    Epoch(Epoch),
    #[prost(string, tag = "8")]
    ProducerRetired(String),
    #[prost(uint64, tag = "9")]
    Start(u64),
    #[prost(message, tag = "10")]
    Acks(OfClaims),
    #[prost(message, tag = "11")]
    Group(OfGroup),
    #[prost(message, tag = "12")]
    ReaderBegan(Reader),
    #[prost(message, tag = "13")]
    Value(KeyedValue),
    #[prost(message, tag = "14")]
    Staged(StagedCommit),
    #[prost(message, tag = "15")]
    Unstaged(Unstaging),
    #[prost(message, tag = "16")]
    Step(shared_log::Step),
    #[prost(message, tag = "17")]
    Repair(shared_log::Repair),
}

#[derive(Clone, PartialEq, prost::Message)]
struct Unstaging {
    #[prost(fixed64, tag = "1")]
    transaction: u64,
    #[prost(uint64, tag = "2")]
    group: u64,
    #[prost(bool, tag = "3")]
    is_committed: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct KeyedValue {
    #[prost(string, tag = "1")]
    key: String,
    /// It is absent in the change that deletes the key.
    #[prost(bytes = "vec", optional, tag = "2")]
    value: Option<Vec<u8>>,
}

impl From<&state::Change> for Change {
    fn from(change: &state::Change) -> Self {
        use state::Change::*;
        let kind = match change {
            Snapshot(state) => Kind::Snapshot(Box::new(state.as_ref().into())),
            Checkpoint(checkpoint) => Kind::Checkpoint(Box::new(checkpoint.as_ref().into())),
            Subscribed(id, subscription) => Kind::Subscribed(Subscription::new(*id, subscription)),
            Unsubscribed(id) => Kind::Unsubscribed(id.0),
            Cursor(id, change) => Kind::Cursor(OfCursor { subscription: id.0, step: Some(change.into()) }),
            Remote(name, progress) => Kind::Remote(self::Remote::new(name, progress.as_ref())),
            Epoch(epoch) => Kind::Epoch(epoch.into()),
            ProducerRetired(name) => Kind::ProducerRetired(name.to_string()),
            Start(offset) => Kind::Start(*offset),
            Acks(name, change) => {
                let step = change.as_ref().map_or(AckStep::Forgotten(()), AckStep::from);
                Kind::Acks(OfClaims { subscription: name.to_string(), step: Some(step) })
            }
            Group(id, change) => Kind::Group(OfGroup { subscription: id.0, step: Some(change.into()) }),
            ReaderBegan(reader, offset) => {
                Kind::ReaderBegan(Reader { key: reader.0, tombstones_from: *offset })
            }
            Staged(commit) => Kind::Staged(commit.into()),
            &Step(number, confirmed_to) => Kind::Step(shared_log::Step { number, confirmed_to }),
            Repair(repair) => Kind::Repair(repair.into()),
            Unstaged(transaction, group, outcome) => Kind::Unstaged(Unstaging {
                transaction: transaction.0,
                group: group.0,
                is_committed: *outcome == Outcome::Commit,
            }),
            Value(key, value) => {
                Kind::Value(KeyedValue { key: key.clone(), value: value.as_deref().map(Vec::from) })
            }
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<Change> for state::Change {
    type Error = Error;

    fn try_from(change: Change) -> Result<Self> {
        Ok(match change.kind.ok_or_else(|| unknown("a kind of change"))? {
            Kind::Snapshot(state) => Self::Snapshot(Box::new((*state).try_into()?)),
            Kind::Checkpoint(checkpoint) => Self::Checkpoint(Box::new((*checkpoint).try_into()?)),
            Kind::Subscribed(state) => Self::Subscribed(SubscriptionId(state.id), state.try_into()?),
            Kind::Unsubscribed(id) => Self::Unsubscribed(SubscriptionId(id)),
            Kind::Cursor(OfCursor { subscription, step }) => {
                let step = step.ok_or_else(|| unknown("a kind of change to a cursor"))?;
                Self::Cursor(SubscriptionId(subscription), step.try_into()?)
            }
            Kind::Remote(remote) => Self::Remote(remote.name, remote.progress.map(Into::into)),
            Kind::Epoch(epoch) => Self::Epoch(epoch.try_into()?),
            Kind::ProducerRetired(producer) => Self::ProducerRetired(name(&producer)?),
            Kind::Start(offset) => Self::Start(offset),
            Kind::ReaderBegan(reader) => Self::ReaderBegan(ReaderKey(reader.key), reader.tombstones_from),
            Kind::Value(KeyedValue { key, value }) => Self::Value(key, value.map(Into::into)),
            Kind::Staged(commit) => Self::Staged(commit.into()),
            Kind::Step(step) => Self::Step(step.number, step.confirmed_to),
            Kind::Repair(repair) => Self::Repair(repair.into()),
            Kind::Unstaged(Unstaging { transaction, group, is_committed }) => {
                let outcome = if is_committed { Outcome::Commit } else { Outcome::Abort };
                Self::Unstaged(TransactionId(transaction), SubscriptionId(group), outcome)
            }
            Kind::Acks(OfClaims { subscription, step }) => {
                let step = step.ok_or_else(|| unknown("a kind of change to replicated acks"))?;
                Self::Acks(name(&subscription)?, step.into_change()?)
            }
            Kind::Group(OfGroup { subscription, step }) => {
                let step = step.ok_or_else(|| unknown("a kind of change to a group"))?;
                Self::Group(SubscriptionId(subscription), step.try_into()?)
            }
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct OfCursor {
    #[prost(uint64, tag = "1")]
    subscription: u64,
    #[prost(oneof = "CursorStep", tags = "2, 3, 4, 5, 6, 7, 8, 9")]
    step: Option<CursorStep>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum CursorStep {
    #[prost(message, tag = "2")]
    Acked(Offsets),
    #[prost(message, tag = "3")]
    Skipped(Offsets),
    #[prost(message, tag = "4")]
    Redelivered(Offsets),
    #[prost(uint64, tag = "5")]
    Sought(u64),
    #[prost(message, tag = "6")]
    AckedElsewhere(Offsets),
    #[prost(uint64, tag = "7")]
    Stamped(u64),
    #[prost(message, tag = "8")]
    Staged(StagedAcks),
    #[prost(fixed64, tag = "9")]
    Unstaged(u64),
}

impl From<&CursorChange> for CursorStep {
    fn from(change: &CursorChange) -> Self {
        match change {
            CursorChange::Acked(offsets) => Self::Acked(offsets.into()),
            CursorChange::Skipped(offsets) => Self::Skipped(offsets.into()),
            CursorChange::Redelivered(offsets) => Self::Redelivered(offsets.into()),
            CursorChange::Sought(offset) => Self::Sought(*offset),
            CursorChange::AckedElsewhere(offsets) => Self::AckedElsewhere(offsets.into()),
            CursorChange::Stamped(stamp) => Self::Stamped(*stamp),
            CursorChange::Staged(transaction, offsets) => {
                Self::Staged(StagedAcks { transaction: transaction.0, offsets: offsets.into() })
            }
            CursorChange::Unstaged(transaction) => Self::Unstaged(transaction.0),
        }
    }
}

impl TryFrom<CursorStep> for CursorChange {
    type Error = Error;

    fn try_from(step: CursorStep) -> Result<Self> {
        Ok(match step {
            CursorStep::Acked(offsets) => Self::Acked(offsets.try_into()?),
            CursorStep::Skipped(offsets) => Self::Skipped(offsets.try_into()?),
            CursorStep::Redelivered(offsets) => Self::Redelivered(offsets.try_into()?),
            CursorStep::Sought(offset) => Self::Sought(offset),
            CursorStep::AckedElsewhere(offsets) => Self::AckedElsewhere(offsets.try_into()?),
            CursorStep::Stamped(stamp) => Self::Stamped(stamp),
            CursorStep::Staged(StagedAcks { transaction, offsets }) => {
                Self::Staged(TransactionId(transaction), offsets.try_into()?)
            }
            CursorStep::Unstaged(transaction) => Self::Unstaged(TransactionId(transaction)),
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct OfClaims {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(oneof = "AckStep", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    step: Option<AckStep>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum AckStep {
    #[prost(message, tag = "2")]
    Forgotten(()),
    #[prost(message, tag = "3")]
    Began(Began),
    #[prost(message, tag = "4")]
    Started(Frontier),
    #[prost(message, tag = "5")]
    Received(IdSet),
    #[prost(message, tag = "6")]
    Translated(Translated),
    #[prost(message, tag = "7")]
    Applied(Frontier),
    #[prost(message, tag = "8")]
    Pruned(Frontier),
    #[prost(uint64, tag = "9")]
    Renewed(u64),
    #[prost(message, tag = "10")]
    Committed(Offsets),
    #[prost(message, tag = "11")]
    Passed(Frontier),
    #[prost(message, tag = "12")]
    OriginsForgotten(Origins),
    #[prost(message, tag = "13")]
    Continued(Generation),
}

#[derive(Clone, PartialEq, prost::Message)]
struct Origins {
    #[prost(message, repeated, tag = "1")]
    origins: Vec<Origin>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Began {
    #[prost(message, required, tag = "1")]
    generation: Generation,
    #[prost(uint64, optional, tag = "2")]
    here_at: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Translated {
    #[prost(message, required, tag = "1")]
    offsets: Offsets,
    #[prost(message, required, tag = "2")]
    ids: IdSet,
}

impl From<&AckChange> for AckStep {
    fn from(change: &AckChange) -> Self {
        match change {
            AckChange::Began(generation, here_at) => {
                Self::Began(Began { generation: generation.into(), here_at: *here_at })
            }
            AckChange::Started(start) => Self::Started(start.into()),
            AckChange::Received(ids) => Self::Received(ids.into()),
            AckChange::Translated(offsets, ids) => {
                Self::Translated(Translated { offsets: offsets.into(), ids: ids.into() })
            }
            AckChange::Applied(marks) => Self::Applied(marks.into()),
            AckChange::Pruned(kept) => Self::Pruned(kept.into()),
            AckChange::Renewed(deletions) => Self::Renewed(*deletions),
            AckChange::Committed(offsets) => Self::Committed(offsets.into()),
            AckChange::Passed(passed) => Self::Passed(passed.into()),
            AckChange::Continued(generation) => Self::Continued(generation.into()),
            AckChange::OriginsForgotten(origins) => {
                Self::OriginsForgotten(Origins { origins: origins.iter().map(Into::into).collect() })
            }
        }
    }
}

impl AckStep {
    /// The change, or `None` if the acks are forgotten.
    fn into_change(self) -> Result<Option<AckChange>> {
        Ok(Some(match self {
            Self::Forgotten(()) => return Ok(None),
            Self::Began(began) => AckChange::Began(began.generation.try_into()?, began.here_at),
            Self::Started(start) => AckChange::Started(start.try_into()?),
            Self::Received(ids) => AckChange::Received(ids.try_into()?),
            Self::Translated(Translated { offsets, ids }) => {
                AckChange::Translated(offsets.try_into()?, ids.try_into()?)
            }
            Self::Applied(marks) => AckChange::Applied(marks.try_into()?),
            Self::Pruned(kept) => AckChange::Pruned(kept.try_into()?),
            Self::Renewed(deletions) => AckChange::Renewed(deletions),
            Self::Committed(offsets) => AckChange::Committed(offsets.try_into()?),
            Self::Passed(passed) => AckChange::Passed(passed.try_into()?),
            Self::Continued(generation) => AckChange::Continued(generation.try_into()?),
            Self::OriginsForgotten(Origins { origins }) => AckChange::OriginsForgotten(
                origins.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
            ),
        }))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct OfGroup {
    #[prost(uint64, tag = "1")]
    subscription: u64,
    #[prost(oneof = "GroupStep", tags = "2, 3, 4, 5")]
    step: Option<GroupStep>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum GroupStep {
    #[prost(message, tag = "2")]
    Committed(GroupCommitted),
    #[prost(message, tag = "3")]
    Reset(()),
    #[prost(message, tag = "4")]
    AckedElsewhere(GroupClaimed),
    #[prost(message, tag = "5")]
    Reached(Reached),
}

#[derive(Clone, PartialEq, prost::Message)]
struct GroupCommitted {
    #[prost(message, required, tag = "1")]
    commit: Commit,
    #[prost(uint64, tag = "2")]
    offset: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct GroupClaimed {
    #[prost(message, required, tag = "1")]
    done: Offsets,
    #[prost(uint64, tag = "2")]
    earliest: u64,
}

impl From<&GroupChange> for GroupStep {
    fn from(change: &GroupChange) -> Self {
        match change {
            GroupChange::Committed(commit, offset) => {
                Self::Committed(GroupCommitted { commit: commit.into(), offset: *offset })
            }
            GroupChange::Reset => Self::Reset(()),
            GroupChange::Reached(reached) => Self::Reached((*reached).into()),
            GroupChange::AckedElsewhere(done, earliest) => {
                Self::AckedElsewhere(GroupClaimed { done: done.into(), earliest: *earliest })
            }
        }
    }
}

impl TryFrom<GroupStep> for GroupChange {
    type Error = Error;

    fn try_from(step: GroupStep) -> Result<Self> {
        Ok(match step {
            GroupStep::Committed(GroupCommitted { commit, offset }) => Self::Committed(commit.into(), offset),
            GroupStep::Reset(()) => Self::Reset,
            GroupStep::Reached(reached) => Self::Reached(reached.into()),
            GroupStep::AckedElsewhere(GroupClaimed { done, earliest }) => {
                Self::AckedElsewhere(done.try_into()?, earliest)
            }
        })
    }
}
