//! A partition's [`State`](state::State) and its parts, as they are stored.

use std::collections::BTreeMap;

use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{Error, Result, Timestamp, admin};

use super::shared_log::{Repair, SharedLog};
use super::tagged::{Frontier, Generation, IdSet, Offsets, name};
use super::unknown;
use crate::state::{self, Grant, SubscriptionId};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct State {
    #[prost(message, repeated, tag = "1")]
    subscriptions: Vec<Subscription>,
    #[prost(message, repeated, tag = "2")]
    remotes: Vec<Remote>,
    #[prost(message, required, tag = "3")]
    epoch: Epoch,
    #[prost(message, repeated, tag = "4")]
    replicated_acks: Vec<ReplicatedAcks>,
    #[prost(string, repeated, tag = "5")]
    absent: Vec<String>,
    #[prost(btree_map = "string, bytes", tag = "6")]
    values: BTreeMap<String, Vec<u8>>,
    #[prost(message, repeated, tag = "7")]
    staged: Vec<StagedCommit>,
    #[prost(message, optional, tag = "8")]
    shared: Option<SharedLog>,
    #[prost(message, optional, tag = "9")]
    repair: Option<Repair>,
}

impl From<&state::State> for State {
    fn from(
        state::State {
            subscriptions,
            remotes,
            epoch,
            replicated_acks,
            absent,
            values,
            staged,
            shared,
            repair,
        }: &state::State,
    ) -> Self {
        Self {
            subscriptions: subscriptions.iter().map(|(id, state)| Subscription::new(*id, state)).collect(),
            remotes: remotes.iter().map(|(name, progress)| Remote::new(name, Some(progress))).collect(),
            epoch: epoch.into(),
            replicated_acks: replicated_acks
                .iter()
                .map(|(name, acks)| ReplicatedAcks::new(name.as_str(), acks))
                .collect(),
            absent: absent.iter().cloned().collect(),
            values: values.iter().map(|(key, value)| (key.clone(), value.to_vec())).collect(),
            staged: staged.iter().map(Into::into).collect(),
            shared: shared.as_deref().map(Into::into),
            repair: repair.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<State> for state::State {
    type Error = Error;

    fn try_from(
        State { subscriptions, remotes, epoch, replicated_acks, absent, values, staged, shared, repair }: State,
    ) -> Result<Self> {
        let subscriptions =
            subscriptions.into_iter().map(|state| Ok((SubscriptionId(state.id), state.try_into()?)));
        let remotes = remotes.into_iter().filter_map(|remote| Some((remote.name, remote.progress?.into())));
        let replicated_acks = replicated_acks
            .into_iter()
            .map(|acks| Ok((name(&acks.subscription)?, Box::new(acks.try_into()?))));
        Ok(Self {
            subscriptions: subscriptions.collect::<Result<_>>()?,
            remotes: remotes.collect(),
            epoch: epoch.try_into()?,
            replicated_acks: replicated_acks.collect::<Result<_>>()?,
            absent: absent.into_iter().collect(),
            values: values.into_iter().map(|(key, value)| (key, value.into())).collect(),
            staged: state::Staged(staged.into_iter().map(Into::into).collect()),
            shared: shared.map(|shared| shared.try_into().map(Box::new)).transpose()?,
            repair: repair.map(Into::into),
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct StagedCommit {
    #[prost(fixed64, tag = "1")]
    transaction: u64,
    #[prost(uint64, tag = "2")]
    group: u64,
    #[prost(message, required, tag = "3")]
    commit: Commit,
    #[prost(bool, tag = "4")]
    is_from_outside: bool,
}

impl From<&state::StagedCommit> for StagedCommit {
    fn from(
        state::StagedCommit { transaction, group, commit, is_from_outside }: &state::StagedCommit,
    ) -> Self {
        Self {
            transaction: transaction.0,
            group: group.0,
            commit: commit.into(),
            is_from_outside: *is_from_outside,
        }
    }
}

impl From<StagedCommit> for state::StagedCommit {
    fn from(StagedCommit { transaction, group, commit, is_from_outside }: StagedCommit) -> Self {
        Self {
            transaction: TransactionId(transaction),
            group: SubscriptionId(group),
            commit: commit.into(),
            is_from_outside,
        }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Subscription {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(bool, tag = "3")]
    replicated: bool,
    #[prost(message, required, tag = "4")]
    cursor: Cursor,
    #[prost(message, optional, tag = "5")]
    group: Option<Group>,
    #[prost(bool, tag = "6")]
    is_share_group: bool,
}

impl Subscription {
    pub fn new(id: SubscriptionId, subscription: &state::SubscriptionState) -> Self {
        let state::SubscriptionState { name, replicated, cursor, group, is_share_group } = subscription;
        Self {
            id: id.0,
            name: name.to_string(),
            replicated: *replicated,
            cursor: cursor.into(),
            group: group.as_ref().map(Group::from),
            is_share_group: *is_share_group,
        }
    }
}

impl TryFrom<Subscription> for state::SubscriptionState {
    type Error = Error;

    fn try_from(subscription: Subscription) -> Result<Self> {
        Ok(Self {
            name: name(&subscription.name)?,
            replicated: subscription.replicated,
            cursor: subscription.cursor.try_into()?,
            group: subscription.group.map(Into::into),
            is_share_group: subscription.is_share_group,
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Cursor {
    #[prost(uint64, tag = "1")]
    floor: u64,
    #[prost(message, required, tag = "2")]
    above: Offsets,
    #[prost(message, repeated, tag = "3")]
    redeliveries: Vec<Redeliveries>,
    #[prost(uint64, tag = "4")]
    seeks: u64,
    /// If it is absent, it is the floor.
    #[prost(uint64, optional, tag = "5")]
    acked_from: Option<u64>,
    #[prost(message, repeated, tag = "6")]
    undecided: Vec<StagedAcks>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct StagedAcks {
    #[prost(fixed64, tag = "1")]
    pub transaction: u64,
    #[prost(message, required, tag = "2")]
    pub offsets: Offsets,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Redeliveries {
    #[prost(uint32, tag = "1")]
    count: u32,
    #[prost(message, required, tag = "2")]
    offsets: Offsets,
}

impl From<&state::Cursor> for Cursor {
    fn from(
        state::Cursor { floor, above, redeliveries, seeks, acked_from, undecided }: &state::Cursor,
    ) -> Self {
        let levels =
            redeliveries.iter().map(|(&count, offsets)| Redeliveries { count, offsets: offsets.into() });
        let acked_from = (acked_from != floor).then_some(*acked_from);
        let staged = undecided.by_transaction().iter();
        let staged = staged.map(|(id, offsets)| StagedAcks { transaction: id.0, offsets: offsets.into() });
        Self {
            floor: *floor,
            above: above.into(),
            redeliveries: levels.collect(),
            seeks: *seeks,
            acked_from,
            undecided: staged.collect(),
        }
    }
}

impl TryFrom<Cursor> for state::Cursor {
    type Error = Error;

    fn try_from(
        Cursor { floor, above, redeliveries, seeks, acked_from, undecided: staged }: Cursor,
    ) -> Result<Self> {
        let mut undecided = state::UndecidedAcks::default();
        for StagedAcks { transaction, offsets } in staged {
            undecided.add(TransactionId(transaction), &offsets.try_into()?);
        }
        let levels = redeliveries.into_iter().map(|level| Ok((level.count, level.offsets.try_into()?)));
        let redeliveries = levels.collect::<Result<_>>()?;
        Ok(Self {
            floor,
            above: above.try_into()?,
            redeliveries,
            seeks,
            acked_from: acked_from.unwrap_or(floor),
            undecided,
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Group {
    #[prost(message, optional, tag = "1")]
    commit: Option<Commit>,
    #[prost(uint64, tag = "2")]
    covered_to: u64,
    #[prost(bool, tag = "3")]
    is_overtaken: bool,
    #[prost(message, optional, tag = "4")]
    reached: Option<Reached>,
}

impl From<&state::GroupState> for Group {
    fn from(state::GroupState { commit, covered_to, is_overtaken, reached }: &state::GroupState) -> Self {
        Self {
            commit: commit.as_ref().map(Commit::from),
            covered_to: *covered_to,
            is_overtaken: *is_overtaken,
            reached: reached.map(Reached::from),
        }
    }
}

impl From<Group> for state::GroupState {
    fn from(Group { commit, covered_to, is_overtaken, reached }: Group) -> Self {
        Self { commit: commit.map(Into::into), covered_to, is_overtaken, reached: reached.map(Into::into) }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Reached {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, optional, tag = "2")]
    at: Option<u64>,
}

impl From<state::Reached> for Reached {
    fn from(state::Reached { offset, at }: state::Reached) -> Self {
        Self { offset, at: at.map(|time| time.0) }
    }
}

impl From<Reached> for state::Reached {
    fn from(Reached { offset, at }: Reached) -> Self {
        Self { offset, at: at.map(Timestamp) }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Commit {
    #[prost(sint64, tag = "1")]
    offset: i64,
    #[prost(string, tag = "2")]
    metadata: String,
}

impl From<&admin::Commit> for Commit {
    fn from(admin::Commit { offset, metadata }: &admin::Commit) -> Self {
        Self { offset: *offset, metadata: metadata.clone() }
    }
}

impl From<Commit> for admin::Commit {
    fn from(Commit { offset, metadata }: Commit) -> Self {
        Self { offset, metadata }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Remote {
    #[prost(string, tag = "1")]
    pub name: String,
    /// It is absent in the change that lets a remote region go.
    #[prost(message, optional, tag = "2")]
    pub progress: Option<Progress>,
}

impl Remote {
    pub fn new(name: &str, progress: Option<&crate::state::Progress>) -> Self {
        Self { name: name.into(), progress: progress.map(Progress::from) }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Progress {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(bytes = "vec", tag = "2")]
    note: Vec<u8>,
    #[prost(uint64, tag = "3")]
    lost_below: u64,
    #[prost(uint64, optional, tag = "4")]
    acks_since: Option<u64>,
    #[prost(fixed64, optional, tag = "5")]
    incarnation: Option<u64>,
    #[prost(bool, tag = "6")]
    over_quota: bool,
}

impl From<&crate::state::Progress> for Progress {
    fn from(progress: &crate::state::Progress) -> Self {
        Self {
            offset: progress.offset,
            note: progress.note.clone(),
            lost_below: progress.lost_below,
            acks_since: progress.acks_since.map(|time| time.0),
            incarnation: progress.incarnation,
            over_quota: progress.over_quota,
        }
    }
}

impl From<Progress> for crate::state::Progress {
    fn from(progress: Progress) -> Self {
        Self {
            offset: progress.offset,
            note: progress.note,
            lost_below: progress.lost_below,
            acks_since: progress.acks_since.map(Timestamp),
            incarnation: progress.incarnation,
            over_quota: progress.over_quota,
        }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Epoch {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(uint32, tag = "2")]
    grant: u32,
}

impl From<&state::Epoch> for Epoch {
    fn from(state::Epoch { number, grant }: &state::Epoch) -> Self {
        let grant = match grant {
            Grant::Shared => 0,
            Grant::Held => 1,
            Grant::Left => 2,
        };
        Self { number: *number, grant }
    }
}

impl TryFrom<Epoch> for state::Epoch {
    type Error = Error;

    fn try_from(Epoch { number, grant }: Epoch) -> Result<Self> {
        let grant = match grant {
            0 => Grant::Shared,
            1 => Grant::Held,
            2 => Grant::Left,
            other => return Err(unknown(format_args!("a grant to producers of kind {other}"))),
        };
        Ok(Self { number, grant })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct ReplicatedAcks {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(message, required, tag = "2")]
    generation: Generation,
    #[prost(message, optional, tag = "3")]
    start: Option<Frontier>,
    #[prost(uint64, tag = "4")]
    start_offset: u64,
    #[prost(message, required, tag = "5")]
    acked: IdSet,
    #[prost(message, required, tag = "6")]
    untranslated: Offsets,
    #[prost(bool, tag = "7")]
    seek_due: bool,
    #[prost(message, required, tag = "8")]
    skipping: Frontier,
    #[prost(message, required, tag = "9")]
    waiting: IdSet,
    #[prost(bool, tag = "10")]
    overruled: bool,
}

impl ReplicatedAcks {
    fn new(subscription: &str, acks: &state::ReplicatedAcks) -> Self {
        Self {
            subscription: subscription.into(),
            generation: (&acks.generation).into(),
            start: acks.start.as_ref().map(Frontier::from),
            start_offset: acks.start_offset,
            acked: (&acks.acked).into(),
            untranslated: (&acks.untranslated).into(),
            seek_due: acks.seek_due,
            skipping: (&acks.skipping).into(),
            waiting: (&acks.waiting).into(),
            overruled: acks.overruled,
        }
    }
}

impl TryFrom<ReplicatedAcks> for state::ReplicatedAcks {
    type Error = Error;

    fn try_from(acks: ReplicatedAcks) -> Result<Self> {
        Ok(Self {
            generation: acks.generation.try_into()?,
            start: acks.start.map(TryInto::try_into).transpose()?,
            start_offset: acks.start_offset,
            acked: acks.acked.try_into()?,
            untranslated: acks.untranslated.try_into()?,
            seek_due: acks.seek_due,
            skipping: acks.skipping.try_into()?,
            waiting: acks.waiting.try_into()?,
            overruled: acks.overruled,
        })
    }
}
