//! What admin tools ask about partitions.

use crate::errors::Code;
use crate::wire::message::messages;

messages! {
    /// Two spellings of some partitions of a topic.
    TopicPartitions { topic: String, partitions: Vec<i32> }
    TopicIndexes { name: String, partition_indexes: Vec<i32> }

    /// Null asks for all of them.
    DescribeLogDirsRequest { topics: Option<Vec<TopicPartitions>> }
    DescribeLogDirsResponse { throttle_time_ms: i32, error_code: Code [3..], results: Vec<LogDir> }
    LogDir {
        error_code: Code,
        log_dir: String,
        topics: Vec<TopicSizes>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }
    TopicSizes { name: String, partitions: Vec<PartitionSize> }
    PartitionSize { partition_index: i32, partition_size: i64, offset_lag: i64, is_future_key: bool }

    DescribeProducersRequest { topics: Vec<TopicIndexes> }
    DescribeProducersResponse { throttle_time_ms: i32, topics: Vec<ProducersOfTopic> }
    ProducersOfTopic { name: String, partitions: Vec<ProducersOfPartition> }
    ProducersOfPartition {
        partition_index: i32,
        error_code: Code,
        error_message: Option<String>,
        active_producers: Vec<ActiveProducer>,
    }
    ActiveProducer {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32,
        last_timestamp: i64,
        coordinator_epoch: i32,
        current_txn_start_offset: i64,
    }

    ListPartitionReassignmentsRequest { timeout_ms: i32, topics: Option<Vec<TopicIndexes>> }
    ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        topics: Vec<MovingTopic>,
    }
    MovingTopic { name: String, partitions: Vec<MovingPartition> }
    MovingPartition { partition_index: i32, replicas: Vec<i32>, adding_replicas: Vec<i32>, removing_replicas: Vec<i32> }

    AlterPartitionReassignmentsRequest {
        timeout_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<TopicToReassign>,
    }
    TopicToReassign { name: String, partitions: Vec<PartitionToReassign> }
    /// Null cancels a move.
    PartitionToReassign { partition_index: i32, replicas: Option<Vec<i32>> }

    AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: Code,
        error_message: Option<String>,
        responses: Vec<ReassignedTopic>,
    }
    ReassignedTopic { name: String, partitions: Vec<ReassignedPartition> }
    ReassignedPartition { partition_index: i32, error_code: Code, error_message: Option<String> }

    ElectLeadersRequest { election_type: i8 [1..], topic_partitions: Option<Vec<TopicPartitions>>, timeout_ms: i32 }
    ElectLeadersResponse { throttle_time_ms: i32, error_code: Code [1..], replica_election_results: Vec<ElectedTopic> }
    ElectedTopic { topic: String, partition_result: Vec<ElectedPartition> }
    ElectedPartition { partition_id: i32, error_code: Code, error_message: Option<String> }
}
