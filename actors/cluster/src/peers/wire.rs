//! The tarpc service. Its arguments and answers are tagged or JSON, so a field can be added.

use std::collections::BTreeMap;

use geminga_coordinator::transactions::{Call, Reply};
use geminga_protocol::admin::{GroupDetails, GroupSummary};
use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::{Json, Tagged};
use geminga_protocol::transaction::{End, Portion, TransactionId};
use geminga_protocol::{Error, Origin, Result, TopicId};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{BrokerList, GroupCommit, GroupPosition, MemberStart};

/// [`super::Peer`]. Methods are only ever appended.
#[tarpc::service]
pub(super) trait BrokerService {
    async fn commit(call: Tagged<CommitCall>) -> Result<Tagged<Empty>>;
    async fn position(call: Tagged<PositionCall>) -> Result<Tagged<PositionReply>>;
    async fn refresh(call: Tagged<PositionCall>) -> Result<Tagged<Empty>>;
    async fn check_empty(call: Tagged<GroupCall>) -> Result<Tagged<Empty>>;
    async fn list_brokers(call: Tagged<Empty>) -> Result<Tagged<BrokersReply>>;
    async fn start(call: Tagged<StartCall>) -> Result<Tagged<StartReply>>;
    async fn activity(call: Tagged<GroupCall>) -> Result<Tagged<ActivityReply>>;
    async fn forget(call: Tagged<PositionCall>) -> Result<Tagged<Empty>>;
    async fn list_groups(call: Tagged<ListCall>) -> Result<Json<Vec<GroupSummary>>>;
    async fn describe_group(call: Tagged<GroupCall>) -> Result<Json<GroupDetails>>;
    async fn delete_group(call: Tagged<GroupCall>) -> Result<Tagged<Empty>>;
    async fn subscribed(call: Tagged<ClientCall>) -> Result<Tagged<TopicsReply>>;
    async fn share_standing(call: Tagged<PositionCall>) -> Result<Tagged<StandingReply>>;
    async fn move_share_group(call: Tagged<MoveCall>) -> Result<Tagged<Empty>>;
    async fn coordinate(call: Json<CoordinatorCall>) -> Result<Json<Reply>>;
    async fn end_transaction(call: Json<PartitionCall<End>>) -> Result<Tagged<Empty>>;
    async fn portion(call: Json<PartitionCall<TransactionId>>) -> Result<Json<Option<Portion>>>;
    async fn reached(call: Json<PartitionCall<Origin>>) -> Result<Json<u64>>;
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct CoordinatorCall {
    /// It may be the region's.
    pub namespace: String,
    pub index: u32,
    pub call: Call,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PartitionCall<T> {
    pub partition: PartitionRef,
    pub about: T,
}

#[derive(Message)]
pub(super) struct Empty {}

/// A [`PartitionRef`].
#[derive(Message)]
pub(super) struct Partition {
    #[prost(string, tag = "1")]
    topic: String,
    #[prost(fixed64, tag = "2")]
    topic_id: u64,
    #[prost(uint32, tag = "3")]
    index: u32,
}

impl From<&PartitionRef> for Partition {
    fn from(PartitionRef { topic, topic_id, index }: &PartitionRef) -> Self {
        Self { topic: topic.to_string(), topic_id: topic_id.0, index: *index }
    }
}

impl TryFrom<Partition> for PartitionRef {
    type Error = Error;

    fn try_from(Partition { topic, topic_id, index }: Partition) -> Result<Self> {
        Ok(Self { topic: topic.parse()?, topic_id: TopicId(topic_id), index })
    }
}

/// A [`GroupPosition`].
#[derive(Message)]
pub(super) struct Commit {
    #[prost(sint64, tag = "1")]
    offset: i64,
    #[prost(string, tag = "2")]
    metadata: String,
    #[prost(sint64, optional, tag = "3")]
    log: Option<i64>,
}

impl From<GroupPosition> for Commit {
    fn from(GroupPosition { offset, metadata, log }: GroupPosition) -> Self {
        Self { offset, metadata, log }
    }
}

impl From<Commit> for GroupPosition {
    fn from(Commit { offset, metadata, log }: Commit) -> Self {
        Self { offset, metadata, log }
    }
}

/// A [`GroupCommit`].
#[derive(Message)]
pub(super) struct CommitCall {
    #[prost(message, required, tag = "1")]
    partition: Partition,
    #[prost(string, tag = "2")]
    group: String,
    #[prost(message, required, tag = "3")]
    commit: Commit,
    #[prost(bool, tag = "4")]
    is_from_outside: bool,
    #[prost(string, tag = "5")]
    coordinator: String,
    #[prost(fixed64, optional, tag = "6")]
    transaction: Option<u64>,
}

impl From<GroupCommit> for CommitCall {
    fn from(
        GroupCommit { partition, group, commit, is_from_outside, coordinator, transaction }: GroupCommit,
    ) -> Self {
        Self {
            partition: Partition::from(&partition),
            group: group.to_string(),
            commit: commit.into(),
            is_from_outside,
            coordinator,
            transaction: transaction.map(|id| id.0),
        }
    }
}

impl TryFrom<CommitCall> for GroupCommit {
    type Error = Error;

    fn try_from(
        CommitCall { partition, group, commit, is_from_outside, coordinator, transaction }: CommitCall,
    ) -> Result<Self> {
        Ok(Self {
            partition: partition.try_into()?,
            group: group.parse()?,
            commit: commit.into(),
            is_from_outside,
            coordinator,
            transaction: transaction.map(TransactionId),
        })
    }
}

/// Names a group's place in one partition.
#[derive(Message)]
pub(super) struct PositionCall {
    #[prost(message, required, tag = "1")]
    pub partition: Partition,
    #[prost(string, tag = "2")]
    pub group: String,
    #[prost(bool, tag = "3")]
    pub must_be_decided: bool,
}

#[derive(Message)]
pub(super) struct PositionReply {
    #[prost(message, optional, tag = "1")]
    pub commit: Option<Commit>,
}

/// A [`super::ShareStanding`], if `start` is there.
#[derive(Message)]
pub(super) struct StandingReply {
    #[prost(uint64, optional, tag = "1")]
    pub start: Option<u64>,
    #[prost(uint64, tag = "2")]
    pub lag: u64,
}

#[derive(Message)]
pub(super) struct MoveCall {
    #[prost(message, required, tag = "1")]
    pub partition: Partition,
    #[prost(string, tag = "2")]
    pub group: String,
    #[prost(uint64, tag = "3")]
    pub to: u64,
}

#[derive(Message)]
pub(super) struct ListCall {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, optional, tag = "2")]
    pub after: Option<String>,
}

#[derive(Message)]
pub(super) struct GroupCall {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub group: String,
}

/// Names the members of a group that have one client id.
#[derive(Message)]
pub(super) struct ClientCall {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub group: String,
    #[prost(string, tag = "3")]
    pub client_id: String,
}

#[derive(Message)]
pub(super) struct TopicsReply {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Message)]
pub(super) struct StartCall {
    #[prost(message, required, tag = "1")]
    pub partition: Partition,
    #[prost(string, tag = "2")]
    pub group: String,
    #[prost(bool, optional, tag = "3")]
    pub runs_elsewhere: Option<bool>,
    #[prost(bool, tag = "4")]
    pub must_be_decided: bool,
}

/// A [`MemberStart`].
#[derive(Message)]
pub(super) struct StartReply {
    #[prost(message, optional, tag = "1")]
    commit: Option<Commit>,
    #[prost(bool, tag = "2")]
    is_undecided: bool,
}

impl From<MemberStart> for StartReply {
    fn from(start: MemberStart) -> Self {
        match start {
            MemberStart::At(commit) => Self { commit: commit.map(Into::into), is_undecided: false },
            MemberStart::Undecided => Self { commit: None, is_undecided: true },
        }
    }
}

impl From<StartReply> for MemberStart {
    fn from(StartReply { commit, is_undecided }: StartReply) -> Self {
        if is_undecided { Self::Undecided } else { Self::At(commit.map(Into::into)) }
    }
}

/// A [`super::GroupActivity`].
#[derive(Message)]
pub(super) struct ActivityReply {
    #[prost(uint64, optional, tag = "1")]
    pub silent_ms: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub idle_ms: Option<u64>,
}

/// A [`BrokerList`].
#[derive(Message)]
pub(super) struct BrokersReply {
    #[prost(bool, tag = "1")]
    in_touch: bool,
    #[prost(message, repeated, tag = "2")]
    brokers: Vec<ListedBroker>,
}

#[derive(Message)]
struct ListedBroker {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    listeners: BTreeMap<String, String>,
}

impl From<BrokerList> for BrokersReply {
    fn from(BrokerList { in_touch, brokers }: BrokerList) -> Self {
        let brokers = brokers.into_iter().map(|(name, listeners)| ListedBroker { name, listeners });
        Self { in_touch, brokers: brokers.collect() }
    }
}

impl From<BrokersReply> for BrokerList {
    fn from(BrokersReply { in_touch, brokers }: BrokersReply) -> Self {
        let brokers = brokers.into_iter().map(|broker| (broker.name, broker.listeners));
        Self { in_touch, brokers: brokers.collect() }
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::ErrorCode;

    use super::*;

    const PARTITION: &str = "0a12 0a05612f622f63 110200000000000000 1803";

    /// Checks a message's bytes, and reads them back.
    #[track_caller]
    fn pin<M: Message + Default>(message: M, golden: &str) -> M {
        let bytes = message.encode_to_vec();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, golden.replace(' ', ""));
        M::decode(&bytes[..]).unwrap()
    }

    fn partition() -> PartitionRef {
        PartitionRef { topic: "a/b/c".parse().unwrap(), topic_id: TopicId(2), index: 3 }
    }

    #[test]
    fn methods_keep_their_order() {
        let golden = [
            "Commit",
            "Position",
            "Refresh",
            "CheckEmpty",
            "ListBrokers",
            "Start",
            "Activity",
            "Forget",
            "ListGroups",
            "DescribeGroup",
            "DeleteGroup",
            "Subscribed",
            "ShareStanding",
            "MoveShareGroup",
            "Coordinate",
            "EndTransaction",
            "Portion",
            "Reached",
        ];
        assert_eq!(geminga_protocol::rpc::methods::<BrokerServiceRequest>(), golden);
    }

    #[test]
    fn calls_keep_their_bytes() {
        let commit = GroupCommit {
            partition: partition(),
            group: "g".parse().unwrap(),
            commit: GroupPosition { offset: -2, metadata: "m".into(), log: None },
            is_from_outside: true,
            coordinator: "b:1".into(),
            transaction: Some(TransactionId(9)),
        };
        let golden = format!("{PARTITION} 120167 1a05 0803 12016d 2001 2a03623a31 310900000000000000");
        let arrived = pin(CommitCall::from(commit.clone()), &golden);
        assert_eq!(GroupCommit::try_from(arrived).unwrap(), commit);

        let position = PositionCall {
            partition: Partition::from(&partition()),
            group: "g".into(),
            must_be_decided: true,
        };
        pin(position, &format!("{PARTITION} 120167 1801"));
        pin(ListCall { namespace: "a/b".into(), after: Some("g".into()) }, "0a03612f62 120167");
        let start = StartCall {
            partition: Partition::from(&partition()),
            group: "g".into(),
            runs_elsewhere: Some(false),
            must_be_decided: true,
        };
        pin(start, &format!("{PARTITION} 120167 1800 2001"));
        let moving = MoveCall { partition: Partition::from(&partition()), group: "g".into(), to: 4 };
        pin(moving, &format!("{PARTITION} 120167 1804"));
        let client = ClientCall { namespace: "a/b".into(), group: "g".into(), client_id: "c".into() };
        pin(client, "0a03612f62 120167 1a0163");
        pin(GroupCall { namespace: "a/b".into(), group: "g".into() }, "0a03612f62 120167");
    }

    #[test]
    fn replies_keep_their_bytes() {
        pin(Empty {}, "");
        assert!(pin(PositionReply { commit: None }, "").commit.is_none());
        assert!(pin(PositionReply { commit: Some(Commit::default()) }, "0a00").commit.is_some());
        let starts = [
            (MemberStart::At(None), ""),
            (MemberStart::At(Some(GroupPosition::default())), "0a00"),
            (MemberStart::At(Some(GroupPosition { log: Some(2), ..Default::default() })), "0a02 1804"),
            (MemberStart::Undecided, "1001"),
        ];
        for (start, golden) in starts {
            assert_eq!(MemberStart::from(pin(StartReply::from(start.clone()), golden)), start);
        }
        pin(StandingReply { start: Some(0), lag: 2 }, "0800 1002");
        pin(TopicsReply { names: vec!["t".into()] }, "0a0174");
        pin(ActivityReply { silent_ms: Some(0), idle_ms: Some(1) }, "0800 1001");

        let listeners = [("k".to_owned(), "b:2".to_owned())].into();
        let list = BrokerList { in_touch: true, brokers: [("b:1".to_owned(), listeners)].into() };
        let arrived = pin(BrokersReply::from(list.clone()), "0801 120f 0a03623a31 1208 0a016b 1203623a32");
        assert_eq!(BrokerList::from(arrived), list);
    }

    #[test]
    fn a_call_that_names_no_partition_is_invalid() {
        let refusal = GroupCommit::try_from(CommitCall::default()).unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::INVALID);
    }
}
