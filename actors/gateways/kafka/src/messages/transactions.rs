//! Transactions, and what tools ask about them.

use super::groups::{CommittedPartition, CommittedTopic};
use crate::errors::Code;
use crate::wire::message::messages;

messages! {
    AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: String,
        v3_and_below_producer_id: i64,
        v3_and_below_producer_epoch: i16,
        v3_and_below_topics: Vec<TopicToAdd>,
    }
    TopicToAdd { name: String, partitions: Vec<i32> }
    AddPartitionsToTxnResponse { throttle_time_ms: i32, results_by_topic_v3_and_below: Vec<AddedTopic> }
    AddedTopic { name: String, results_by_partition: Vec<AddedPartition> }
    AddedPartition { partition_index: i32, partition_error_code: Code }

    AddOffsetsToTxnRequest { transactional_id: String, producer_id: i64, producer_epoch: i16, group_id: String }
    AddOffsetsToTxnResponse { throttle_time_ms: i32, error_code: Code }

    EndTxnRequest { transactional_id: String, producer_id: i64, producer_epoch: i16, committed: bool }
    EndTxnResponse { throttle_time_ms: i32, error_code: Code, producer_id: i64 [5..] = -1, producer_epoch: i16 [5..] = -1 }

    TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation_id_or_member_epoch: i32 [3..] = -1,
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        topics: Vec<TopicToStage>,
    }
    TopicToStage { name: String, partitions: Vec<PartitionToStage> }
    PartitionToStage {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [2..] = -1,
        committed_metadata: Option<String>,
    }
    TxnOffsetCommitResponse { throttle_time_ms: i32, topics: Vec<CommittedTopic> }

    WriteTxnMarkersRequest { markers: Vec<MarkerToWrite> }
    MarkerToWrite {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<TopicToMark>,
        coordinator_epoch: i32,
    }
    TopicToMark { name: String, partition_indexes: Vec<i32> }
    WriteTxnMarkersResponse { markers: Vec<WrittenMarker> }
    WrittenMarker { producer_id: i64, topics: Vec<MarkedTopic> }
    MarkedTopic { name: String, partitions: Vec<CommittedPartition> }

    DescribeTransactionsRequest { transactional_ids: Vec<String> }
    DescribeTransactionsResponse { throttle_time_ms: i32, transaction_states: Vec<DescribedTransaction> }
    DescribedTransaction {
        error_code: Code,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicInTransaction>,
    }
    TopicInTransaction { topic: String, partitions: Vec<i32> }

    ListTransactionsRequest { state_filters: Vec<String>, producer_id_filters: Vec<i64>, duration_filter: i64 [1..] = -1 }
    ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<ListedTransaction>,
    }
    ListedTransaction { transactional_id: String, producer_id: i64, transaction_state: String }
}
