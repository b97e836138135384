//! Consumer groups: their coordinators, members and commits.

use bytes::Bytes;

use super::OPERATIONS_UNTOLD;
use crate::errors::Code;
use crate::wire::Uuid;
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
    WantedGroup {
        group_id: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        topics: Option<Vec<WantedPositions>>,
    }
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

    ListGroupsRequest { states_filter: Vec<String> [4..], types_filter: Vec<String> [5..] }
    ListGroupsResponse { throttle_time_ms: i32 [1..], error_code: Code, groups: Vec<ListedGroup> }
    ListedGroup { group_id: String, protocol_type: String, group_state: String [4..], group_type: String [5..] }

    DeleteGroupsRequest { groups_names: Vec<String> }
    DeleteGroupsResponse { throttle_time_ms: i32, results: Vec<DeletedGroup> }
    DeletedGroup { group_id: String, error_code: Code }

    OffsetDeleteRequest { group_id: String, topics: Vec<TopicToForget> }
    TopicToForget { name: String, partitions: Vec<PartitionToForget> }
    PartitionToForget { partition_index: i32 }
    OffsetDeleteResponse { error_code: Code, throttle_time_ms: i32, topics: Vec<CommittedTopic> }

    /// What is null or -1 has not changed since the member's last.
    ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<String>>,
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        topic_partitions: Option<Vec<PartitionsById>>,
    }
    PartitionsById { topic_id: Uuid, partitions: Vec<i32> }

    ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<AssignmentById>,
    }
    AssignmentById { topic_partitions: Vec<PartitionsById> }

    ConsumerGroupDescribeRequest { group_ids: Vec<String>, include_authorized_operations: bool }
    ConsumerGroupDescribeResponse { throttle_time_ms: i32, groups: Vec<DescribedConsumerGroup> }
    DescribedConsumerGroup {
        error_code: Code,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<DescribedConsumer>,
        authorized_operations: i32 = OPERATIONS_UNTOLD,
    }
    DescribedConsumer {
        member_id: String,
        instance_id: Option<String>,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        assignment: NamedAssignment,
        target_assignment: NamedAssignment,
        member_type: i8 [1..] = -1,
    }
    NamedAssignment { topic_partitions: Vec<NamedPartitions> }
    NamedPartitions { topic_id: Uuid, topic_name: String, partitions: Vec<i32> }
}

/// No version.
const NEVER: std::ops::Range<i16> = 0..0;
