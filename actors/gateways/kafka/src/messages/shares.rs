//! Share groups: their members, what those fetch and acknowledge, and where the groups stand.

use super::OPERATIONS_UNTOLD;
use super::groups::{AssignmentById, NamedAssignment, PartitionsById};
use crate::errors::Code;
use crate::wire::message::messages;
use crate::wire::{Records, Uuid};

messages! {
    /// What is null has not changed since the member's last.
    ShareGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        rack_id: Option<String>,
        subscribed_topic_names: Option<Vec<String>>,
    }
    ShareGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<AssignmentById>,
    }

    ShareGroupDescribeRequest { group_ids: Vec<String>, include_authorized_operations: bool }
    ShareGroupDescribeResponse { throttle_time_ms: i32, groups: Vec<DescribedShareGroup> }
    DescribedShareGroup {
        error_code: Code,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<DescribedShareMember>,
        authorized_operations: i32 = OPERATIONS_UNTOLD,
    }
    DescribedShareMember {
        member_id: String,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        assignment: NamedAssignment,
    }

    /// Its topics are added to the session, and those that are forgotten leave it.
    ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgedTopic>,
        forgotten_topics_data: Vec<PartitionsById>,
    }
    AcknowledgedTopic { topic_id: Uuid, partitions: Vec<AcknowledgedPartition> }
    AcknowledgedPartition { partition_index: i32, acknowledgement_batches: Vec<AcknowledgementBatch> }
    /// It has one type for all its offsets, or one for each.
    AcknowledgementBatch { first_offset: i64, last_offset: i64, acknowledge_types: Vec<i8> }

    ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<SharedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }
    SharedTopic { topic_id: Uuid, partitions: Vec<SharedPartition> }
    SharedPartition {
        partition_index: i32,
        error_code: Code,
        error_message: Option<String>,
        acknowledge_error_code: Code,
        acknowledge_error_message: Option<String>,
        current_leader: Leader,
        records: Records,
        acquired_records: Vec<AcquiredRecords>,
    }
    AcquiredRecords { first_offset: i64, last_offset: i64, delivery_count: i16 }
    /// None is named, so a client asks for metadata.
    Leader { leader_id: i32 = -1, leader_epoch: i32 = -1 }
    NodeEndpoint { node_id: i32, host: String, port: i32, rack: Option<String> }

    ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgedTopic>,
    }
    ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<TopicReceipt>,
        node_endpoints: Vec<NodeEndpoint>,
    }
    TopicReceipt { topic_id: Uuid, partitions: Vec<PartitionReceipt> }
    PartitionReceipt { partition_index: i32, error_code: Code, error_message: Option<String>, current_leader: Leader }

    DescribeShareGroupOffsetsRequest { groups: Vec<WantedShareGroup> }
    /// Null asks for all its topics.
    WantedShareGroup { group_id: String, topics: Option<Vec<WantedStarts>> }
    WantedStarts { topic_name: String, partitions: Vec<i32> }

    DescribeShareGroupOffsetsResponse { throttle_time_ms: i32, groups: Vec<GroupStarts> }
    GroupStarts { group_id: String, topics: Vec<TopicStarts>, error_code: Code, error_message: Option<String> }
    TopicStarts { topic_name: String, topic_id: Uuid, partitions: Vec<PartitionStart> }
    PartitionStart {
        partition_index: i32,
        start_offset: i64,
        leader_epoch: i32,
        lag: i64 [1..] = -1,
        error_code: Code,
        error_message: Option<String>,
    }

    AlterShareGroupOffsetsRequest { group_id: String, topics: Vec<TopicToMove> }
    TopicToMove { topic_name: String, partitions: Vec<PartitionToMove> }
    PartitionToMove { partition_index: i32, start_offset: i64 }

    AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        responses: Vec<MovedTopic>,
    }
    MovedTopic { topic_name: String, topic_id: Uuid, partitions: Vec<MovedPartition> }
    MovedPartition { partition_index: i32, error_code: Code, error_message: Option<String> }

    DeleteShareGroupOffsetsRequest { group_id: String, topics: Vec<TopicToLeave> }
    TopicToLeave { topic_name: String }

    DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        responses: Vec<LeftTopic>,
    }
    LeftTopic { topic_name: String, topic_id: Uuid, error_code: Code, error_message: Option<String> }
}
