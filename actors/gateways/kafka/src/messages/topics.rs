//! Making, growing and deleting topics.

use super::configs::ConfigToSet;
use crate::errors::Code;
use crate::wire::Uuid;
use crate::wire::message::messages;

messages! {
    CreateTopicsRequest { topics: Vec<TopicToCreate>, timeout_ms: i32, validate_only: bool [1..] }
    TopicToCreate {
        name: String,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<ReplicasOfPartition>,
        configs: Vec<ConfigToSet>,
    }
    ReplicasOfPartition { partition_index: i32, broker_ids: Vec<i32> }

    CreateTopicsResponse { throttle_time_ms: i32 [2..], topics: Vec<CreatedTopic> }
    CreatedTopic {
        name: String,
        topic_id: Uuid [7..],
        error_code: Code,
        error_message: Option<String> [1..],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatedConfig>> [5..],
    }
    CreatedConfig { name: String, value: Option<String>, read_only: bool, config_source: i8, is_sensitive: bool }

    CreatePartitionsRequest { topics: Vec<TopicToGrow>, timeout_ms: i32, validate_only: bool }
    TopicToGrow { name: String, count: i32, assignments: Option<Vec<Replicas>> }
    Replicas { broker_ids: Vec<i32> }

    CreatePartitionsResponse { throttle_time_ms: i32, results: Vec<GrownTopic> }
    GrownTopic { name: String, error_code: Code, error_message: Option<String> }

    DeleteTopicsRequest { topics: Vec<TopicToDelete> [6..], topic_names: Vec<String> [0..=5], timeout_ms: i32 }
    /// It has a name or an id.
    TopicToDelete { name: Option<String>, topic_id: Uuid }

    DeleteTopicsResponse { throttle_time_ms: i32 [1..], responses: Vec<DeletedTopic> }
    DeletedTopic {
        name: Option<String> [0.., null 6..],
        topic_id: Uuid [6..],
        error_code: Code,
        error_message: Option<String> [5..],
    }
}
