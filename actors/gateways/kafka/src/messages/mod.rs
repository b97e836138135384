//! The table of the protocol: the APIs that are served, and in a file for each family, their messages.
//!
//! Keys, and the names of messages' fields, are Kafka's own. [`crate::wire::message`] explains the notation. To serve
//! another API, add its messages, a line here and an arm in [`crate::dispatch`]. The tests cover it from then on.

pub(crate) mod acls;
pub mod cluster;
pub mod configs;
pub mod connecting;
pub mod groups;
pub(crate) mod partitions;
pub mod records;
pub(crate) mod shares;
pub(crate) mod topics;
pub(crate) mod transactions;

use std::ops::RangeInclusive;

use crate::wire::Layout;
use crate::wire::message::given_or;

macro_rules! apis {
    ($(
        $name:ident = $key:literal, $versions:expr $(, flexible $flexible:literal)?
            => $family:ident::{$request:ident, $response:ident};
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names)]
        pub enum Api {
            $($name = $key,)*
        }

        impl Api {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }

            fn first_flexible_version(self) -> i16 {
                match self {
                    $(Self::$name => given_or!($($flexible)?; i16::MAX),)*
                }
            }

            /// Its request's and its response's.
            #[cfg(feature = "testing")]
            pub(crate) fn codecs(self) -> [crate::testing::Codec; 2] {
                use crate::testing::Codec;
                match self {
                    $(Self::$name => [Codec::of::<$family::$request>(), Codec::of::<$family::$response>()],)*
                }
            }
        }
    };
}

// The minimums are low because librdkafka before 2.11 turns features on only if it finds certain old versions listed,
// and sarama before 1.46 sends the versions of whichever Kafka it was told to expect.
// Produce 13 and Fetch 13 name topics by id alone, and AddPartitionsToTxn 4 is for Kafka's own brokers.
apis! {
    Produce = 0, 0..=12, flexible 9 => records::{ProduceRequest, ProduceResponse};
    Fetch = 1, 4..=12, flexible 12 => records::{FetchRequest, FetchResponse};
    ListOffsets = 2, 1..=10, flexible 6 => records::{ListOffsetsRequest, ListOffsetsResponse};
    Metadata = 3, 0..=13, flexible 9 => cluster::{MetadataRequest, MetadataResponse};
    OffsetCommit = 8, 1..=9, flexible 8 => groups::{OffsetCommitRequest, OffsetCommitResponse};
    OffsetFetch = 9, 1..=9, flexible 6 => groups::{OffsetFetchRequest, OffsetFetchResponse};
    FindCoordinator = 10, 0..=6, flexible 3 => groups::{FindCoordinatorRequest, FindCoordinatorResponse};
    JoinGroup = 11, 0..=9, flexible 6 => groups::{JoinGroupRequest, JoinGroupResponse};
    Heartbeat = 12, 0..=4, flexible 4 => groups::{HeartbeatRequest, HeartbeatResponse};
    LeaveGroup = 13, 0..=5, flexible 4 => groups::{LeaveGroupRequest, LeaveGroupResponse};
    SyncGroup = 14, 0..=5, flexible 4 => groups::{SyncGroupRequest, SyncGroupResponse};
    DescribeGroups = 15, 0..=5, flexible 5 => groups::{DescribeGroupsRequest, DescribeGroupsResponse};
    ListGroups = 16, 0..=5, flexible 3 => groups::{ListGroupsRequest, ListGroupsResponse};
    SaslHandshake = 17, 0..=1 => connecting::{SaslHandshakeRequest, SaslHandshakeResponse};
    ApiVersions = 18, 0..=4, flexible 3 => connecting::{ApiVersionsRequest, ApiVersionsResponse};
    CreateTopics = 19, 0..=7, flexible 5 => topics::{CreateTopicsRequest, CreateTopicsResponse};
    DeleteTopics = 20, 0..=6, flexible 4 => topics::{DeleteTopicsRequest, DeleteTopicsResponse};
    DeleteRecords = 21, 0..=2, flexible 2 => records::{DeleteRecordsRequest, DeleteRecordsResponse};
    InitProducerId = 22, 0..=5, flexible 2 => records::{InitProducerIdRequest, InitProducerIdResponse};
    OffsetForLeaderEpoch = 23, 2..=4, flexible 4 => records::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
    AddPartitionsToTxn = 24, 0..=3, flexible 3 => transactions::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
    AddOffsetsToTxn = 25, 0..=4, flexible 3 => transactions::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
    EndTxn = 26, 0..=5, flexible 3 => transactions::{EndTxnRequest, EndTxnResponse};
    WriteTxnMarkers = 27, 0..=1, flexible 1 => transactions::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
    TxnOffsetCommit = 28, 0..=5, flexible 3 => transactions::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
    DescribeAcls = 29, 0..=3, flexible 2 => acls::{DescribeAclsRequest, DescribeAclsResponse};
    CreateAcls = 30, 0..=3, flexible 2 => acls::{CreateAclsRequest, CreateAclsResponse};
    DeleteAcls = 31, 0..=3, flexible 2 => acls::{DeleteAclsRequest, DeleteAclsResponse};
    DescribeConfigs = 32, 0..=4, flexible 4 => configs::{DescribeConfigsRequest, DescribeConfigsResponse};
    AlterConfigs = 33, 0..=2, flexible 2 => configs::{AlterConfigsRequest, AlterConfigsResponse};
    DescribeLogDirs = 35, 0..=4, flexible 2 => partitions::{DescribeLogDirsRequest, DescribeLogDirsResponse};
    SaslAuthenticate = 36, 0..=2, flexible 2 => connecting::{SaslAuthenticateRequest, SaslAuthenticateResponse};
    CreatePartitions = 37, 0..=3, flexible 2 => topics::{CreatePartitionsRequest, CreatePartitionsResponse};
    DeleteGroups = 42, 0..=2, flexible 2 => groups::{DeleteGroupsRequest, DeleteGroupsResponse};
    ElectLeaders = 43, 0..=2, flexible 2 => partitions::{ElectLeadersRequest, ElectLeadersResponse};
    IncrementalAlterConfigs = 44, 0..=1, flexible 1 => configs::{IncrementalAlterConfigsRequest, AlterConfigsResponse};
    AlterPartitionReassignments = 45, 0..=1, flexible 0
        => partitions::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
    ListPartitionReassignments = 46, 0..=0, flexible 0
        => partitions::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
    OffsetDelete = 47, 0..=0 => groups::{OffsetDeleteRequest, OffsetDeleteResponse};
    DescribeCluster = 60, 0..=2, flexible 0 => cluster::{DescribeClusterRequest, DescribeClusterResponse};
    DescribeProducers = 61, 0..=0, flexible 0 => partitions::{DescribeProducersRequest, DescribeProducersResponse};
    DescribeTransactions = 65, 0..=0, flexible 0
        => transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse};
    ListTransactions = 66, 0..=1, flexible 0 => transactions::{ListTransactionsRequest, ListTransactionsResponse};
    ConsumerGroupHeartbeat = 68, 0..=1, flexible 0 => groups::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
    ConsumerGroupDescribe = 69, 0..=1, flexible 0 => groups::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
    ShareGroupHeartbeat = 76, 1..=1, flexible 0 => shares::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
    ShareGroupDescribe = 77, 1..=1, flexible 0 => shares::{ShareGroupDescribeRequest, ShareGroupDescribeResponse};
    ShareFetch = 78, 1..=2, flexible 0 => shares::{ShareFetchRequest, ShareFetchResponse};
    ShareAcknowledge = 79, 1..=2, flexible 0 => shares::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
    DescribeShareGroupOffsets = 90, 0..=1, flexible 0
        => shares::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse};
    AlterShareGroupOffsets = 91, 0..=0, flexible 0 => shares::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
    DeleteShareGroupOffsets = 92, 0..=0, flexible 0
        => shares::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};
}

impl Api {
    pub fn with_key(key: i16) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| *api as i16 == key)
    }

    pub fn layout(self, version: i16) -> Layout {
        Layout { version, is_flexible: version >= self.first_flexible_version() }
    }
}

/// In place of a set of permitted operations: they are not told.
pub(crate) const OPERATIONS_UNTOLD: i32 = i32::MIN;
