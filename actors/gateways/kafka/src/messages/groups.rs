//! Consumer groups: their coordinators, members and commits.

use bytes::Bytes;

use super::OPERATIONS_UNTOLD;
use crate::errors::Code;
use crate::wire::message::messages;

messages! {
    FindCoordinatorRequest { key: String [0..=3], key_type: i8 [1..], coordinator_keys: Vec<String> [4..] }
    FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code [0..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [0..=3],
        host: String [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }
    Coordinator {
        key: String,
        node_id: i32,
        host: String,
        port: i32,
        error_code: Code,
        error_message: Option<String>,
    }

    JoinGroupRequest {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        group_instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<OfferedProtocol>,
        reason: Option<String> [8..],
    }
    /// Its bytes are not meant to be null, but some clients send that for none.
    OfferedProtocol { name: String, metadata: Option<Bytes> [0.., null NEVER] }

    JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error_code: Code,
        generation_id: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol_name: Option<String> [0.., null 7..],
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<JoinedMember>,
    }
    JoinedMember { member_id: String, group_instance_id: Option<String> [5..], metadata: Bytes }

    SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }
    /// Likewise.
    MemberAssignment { member_id: String, assignment: Option<Bytes> [0.., null NEVER] }

    SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }

    HeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }
    HeartbeatResponse { throttle_time_ms: i32 [1..], error_code: Code }

    LeaveGroupRequest { group_id: String, member_id: String [0..=2], members: Vec<LeavingMember> [3..] }
    LeavingMember { member_id: String, group_instance_id: Option<String>, reason: Option<String> [5..] }

    LeaveGroupResponse { throttle_time_ms: i32 [1..], error_code: Code, members: Vec<LeftMember> [3..] }
    LeftMember { member_id: String, group_instance_id: Option<String>, error_code: Code }

    OffsetCommitRequest {
        group_id: String,
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [7..],
        retention_time_ms: i64 [2..=4] = -1,
        topics: Vec<TopicToCommit>,
    }
    TopicToCommit { name: String, partitions: Vec<PartitionToCommit> }
    PartitionToCommit {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        commit_timestamp: i64 [1..=1] = -1,
        committed_metadata: Option<String>,
    }

    OffsetCommitResponse { throttle_time_ms: i32 [3..], topics: Vec<CommittedTopic> }
    CommittedTopic { name: String, partitions: Vec<CommittedPartition> }
    CommittedPartition { partition_index: i32, error_code: Code }

    OffsetFetchRequest {
        group_id: String [0..=7],
        /// Null asks for all of them.
        topics: Option<Vec<WantedPositions>> [0..=7, null 2..],
        groups: Vec<WantedGroup> [8..],
        require_stable: bool [7..],
    }
    WantedGroup { group_id: String, topics: Option<Vec<WantedPositions>> }
    WantedPositions { name: String, partition_indexes: Vec<i32> }

    OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicPositions> [0..=7],
        error_code: Code [2..=7],
        groups: Vec<GroupPositions> [8..],
    }
    GroupPositions { group_id: String, topics: Vec<TopicPositions>, error_code: Code }
    TopicPositions { name: String, partitions: Vec<PartitionPosition> }
    PartitionPosition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<String>,
        error_code: Code,
    }

    DescribeGroupsRequest { groups: Vec<String>, include_authorized_operations: bool [3..] }
    DescribeGroupsResponse { throttle_time_ms: i32 [1..], groups: Vec<DescribedGroup> }
    DescribedGroup {
        error_code: Code,
        group_id: String,
        group_state: String,
        protocol_type: String,
        protocol_data: String,
        members: Vec<DescribedMember>,
        authorized_operations: i32 [3..] = OPERATIONS_UNTOLD,
    }
    DescribedMember {
        member_id: String,
        group_instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        member_metadata: Bytes,
        member_assignment: Bytes,
    }

    ListGroupsRequest { states_filter: Vec<String> [4..] }
    ListGroupsResponse { throttle_time_ms: i32 [1..], error_code: Code, groups: Vec<ListedGroup> }
    ListedGroup { group_id: String, protocol_type: String, group_state: String [4..] }

    DeleteGroupsRequest { groups_names: Vec<String> }
    DeleteGroupsResponse { throttle_time_ms: i32, results: Vec<DeletedGroup> }
    DeletedGroup { group_id: String, error_code: Code }

    /// How every version of a consumer's metadata in JoinGroup begins.
    ConsumerSubscription { version: i16, topics: Vec<String> }
}

/// No version.
const NEVER: std::ops::Range<i16> = 0..0;
