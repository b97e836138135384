//! Writing and reading records, and finding places among them.

use bytes::Bytes;

use crate::errors::Code;
use crate::wire::Records;
use crate::wire::message::messages;

messages! {
    ProduceRequest {
        transactional_id: Option<String> [3..],
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicToWrite>,
    }
    TopicToWrite { name: String, partition_data: Vec<PartitionToWrite> }
    PartitionToWrite { index: i32, records: Option<Bytes> }

    ProduceResponse { responses: Vec<WrittenTopic>, throttle_time_ms: i32 [1..] }
    WrittenTopic { name: String, partition_responses: Vec<WrittenPartition> }
    WrittenPartition {
        index: i32,
        error_code: Code,
        base_offset: i64,
        /// With -1, the producer's own timestamps stand.
        log_append_time_ms: i64 [2..] = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }
    RecordError { batch_index: i32, batch_index_error_message: Option<String> }

    InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }
    InitProducerIdResponse { throttle_time_ms: i32, error_code: Code, producer_id: i64 = -1, producer_epoch: i16 }

    FetchRequest {
        replica_id: i32 = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<TopicToFetch>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }
    TopicToFetch { topic: String, partitions: Vec<PartitionToFetch> }
    PartitionToFetch {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
    }
    ForgottenTopic { topic: String, partitions: Vec<i32> }

    FetchResponse {
        throttle_time_ms: i32,
        error_code: Code [7..],
        /// 0 declines a session, so a client names all its partitions each time.
        session_id: i32 [7..],
        responses: Vec<FetchedTopic>,
    }
    FetchedTopic { topic: String, partitions: Vec<FetchedPartition> }
    FetchedPartition {
        partition_index: i32,
        error_code: Code,
        high_watermark: i64 = -1,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>> = Some(Vec::new()),
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    }
    AbortedTransaction { producer_id: i64, first_offset: i64 }

    ListOffsetsRequest { replica_id: i32, isolation_level: i8 [2..], topics: Vec<TopicToSearch>, timeout_ms: i32 [10..] }
    TopicToSearch { name: String, partitions: Vec<PartitionToSearch> }
    PartitionToSearch { partition_index: i32, current_leader_epoch: i32 [4..] = -1, timestamp: i64 }

    ListOffsetsResponse { throttle_time_ms: i32 [2..], topics: Vec<SearchedTopic> }
    SearchedTopic { name: String, partitions: Vec<SearchedPartition> }
    SearchedPartition {
        partition_index: i32,
        error_code: Code,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }

    OffsetForLeaderEpochRequest { replica_id: i32 [3..] = -2, topics: Vec<EpochsOfTopic> }
    EpochsOfTopic { topic: String, partitions: Vec<PartitionEpoch> }
    PartitionEpoch { partition: i32, current_leader_epoch: i32, leader_epoch: i32 }

    OffsetForLeaderEpochResponse { throttle_time_ms: i32, topics: Vec<EpochEndsOfTopic> }
    EpochEndsOfTopic { topic: String, partitions: Vec<EpochEnd> }
    EpochEnd { error_code: Code, partition: i32, leader_epoch: i32 = -1, end_offset: i64 = -1 }

    DeleteRecordsRequest { topics: Vec<TopicToTrim>, timeout_ms: i32 }
    TopicToTrim { name: String, partitions: Vec<PartitionToTrim> }
    PartitionToTrim { partition_index: i32, offset: i64 }

    DeleteRecordsResponse { throttle_time_ms: i32, topics: Vec<TrimmedTopic> }
    TrimmedTopic { name: String, partitions: Vec<TrimmedPartition> }
    TrimmedPartition { partition_index: i32, low_watermark: i64, error_code: Code }
}
