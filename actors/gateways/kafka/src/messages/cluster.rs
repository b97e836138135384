//! The brokers, and where partitions are.

use super::OPERATIONS_UNTOLD;
use crate::errors::Code;
use crate::wire::Uuid;
use crate::wire::message::messages;

messages! {
    MetadataRequest {
        /// Null asks for all of them. In version 0, so does an empty list.
        topics: Option<Vec<TopicToFind>> [0.., null 1..],
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }
    TopicToFind { topic_id: Uuid [10..], name: Option<String> [0.., null 10..] }

    MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<BrokerMetadata>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<TopicMetadata>,
        cluster_authorized_operations: i32 [8..=10] = OPERATIONS_UNTOLD,
        error_code: Code [13..],
    }
    BrokerMetadata { node_id: i32, host: String, port: i32, rack: Option<String> [1..] }
    TopicMetadata {
        error_code: Code,
        name: Option<String> [0.., null 12..],
        topic_id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionMetadata>,
        topic_authorized_operations: i32 [8..] = OPERATIONS_UNTOLD,
    }
    PartitionMetadata {
        error_code: Code,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }

    DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }
    DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribedBroker>,
        cluster_authorized_operations: i32 = OPERATIONS_UNTOLD,
    }
    DescribedBroker { broker_id: i32, host: String, port: i32, rack: Option<String>, is_fenced: bool [2..] }
}
