//! Replies that real Kafka does not give, or not on demand.

use bytes::{BufMut, Bytes};
use geminga_entry::kafka::{BatchWriter, Codec};
use geminga_gateway_kafka::messages::cluster::MetadataRequest;
use geminga_gateway_kafka::messages::records::{AbortedTransaction, FetchedPartition};
use geminga_gateway_kafka::wire::Records;
use geminga_protocol::{ErrorCode, Offset, Origin, Timestamp};
use proptest::prelude::*;
use tokio::io::AsyncWriteExt;

use super::batches::{self, Run};
use super::connection::Connection;

const PLAIN: i16 = 0;
const TRANSACTIONAL: i16 = 1 << 4;
const MARKER: i16 = 3 << 4;

/// A batch that takes `span` offsets, with a record at each of `indexes`.
fn batch(offset: Offset, span: u32, indexes: &[u32], attributes: i16, producer: i64) -> Vec<u8> {
    let mut writer = BatchWriter::new(span);
    for index in indexes {
        writer.push(*index, 5, Some(b"key"), Some(b"value"));
    }
    let mut batch = writer.finish(Codec::None).unwrap().to_vec();
    (&mut batch[..]).put_u64(offset);
    (&mut batch[12..]).put_i32(offset as i32);
    (&mut batch[21..]).put_i16(attributes);
    (&mut batch[43..]).put_i64(producer);
    batch[51..57].fill(0);
    sealed(batch)
}

fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    let sum = crc_fast::crc32_iscsi(&batch[21..]);
    (&mut batch[17..]).put_u32(sum);
    batch
}

fn read(bytes: Vec<u8>, from: Offset, aborted: &[(i64, i64)]) -> Run {
    let aborted =
        aborted.iter().map(|&(producer_id, first_offset)| AbortedTransaction { producer_id, first_offset });
    let fetched = FetchedPartition {
        last_stable_offset: 100,
        aborted_transactions: Some(aborted.collect()),
        records: Records::whole(Bytes::from(bytes)).unwrap_or_default(),
        ..Default::default()
    };
    batches::read(&fetched, from, &Origin { region: "us".parse().unwrap(), epoch: 1 }, Timestamp(9))
}

fn offsets(run: &Run) -> Vec<Offset> {
    run.entries.iter().flat_map(|entry| entry.envelope.offsets_from(0)).flatten().collect()
}

#[test]
fn only_the_aborted_transaction_of_a_producer_is_left_out() {
    let log = [
        batch(0, 1, &[0], TRANSACTIONAL, 7),
        batch(1, 1, &[0], MARKER, 7),
        batch(2, 2, &[0, 1], TRANSACTIONAL, 7),
        batch(4, 1, &[0], TRANSACTIONAL, 8),
        batch(5, 1, &[0], PLAIN, -1),
        batch(6, 1, &[0], MARKER, 7),
        batch(7, 1, &[0], TRANSACTIONAL, 7),
        batch(8, 1, &[0], MARKER, 7),
    ];
    let run = read(log.concat(), 0, &[(7, 2)]);
    assert_eq!((offsets(&run), run.end, run.epoch), (vec![0, 4, 5, 7], Some(9), 8));
    assert_eq!(run.entries[0].body, log[0]);
    assert_eq!(offsets(&read(log[3..].concat(), 4, &[(7, 2), (8, 4)])), [5, 7]);
}

#[test]
fn compaction_leaves_gaps_within_batches_and_between_them() {
    let log = [batch(3, 6, &[0, 1, 4], PLAIN, -1), batch(20, 5, &[], PLAIN, 7)];
    let run = read(log.concat(), 0, &[]);
    assert_eq!((offsets(&run), run.end), (vec![3, 4, 7], Some(25)));
}

#[test]
fn a_batch_that_is_cut_off_or_undecided_waits_and_a_bad_one_stops_the_run_before_it() {
    let (first, second) = (batch(0, 1, &[0], PLAIN, -1), batch(1, 1, &[0], PLAIN, -1));
    let run = read([&first, &second[..40]].concat(), 0, &[]);
    assert_eq!((run.end, run.refusal), (Some(1), None));
    let undecided = read([first.clone(), batch(100, 1, &[0], PLAIN, -1)].concat(), 0, &[]);
    assert_eq!((undecided.end, undecided.refusal), (Some(1), None));

    let changed = |at: usize| {
        let mut batch = second.clone();
        batch[at] ^= 3;
        batch
    };
    for (bad, why) in [(changed(65), "checksum"), (changed(16), "0.11"), (first.clone(), "order")] {
        let run = read([&first[..], &bad, &second].concat(), 0, &[]);
        assert_eq!((offsets(&run), run.end), (vec![0], Some(1)));
        assert!(run.refusal.as_ref().unwrap().to_string().contains(why), "{run:?}");
    }
}

proptest! {
    #[test]
    fn whatever_a_batch_says_its_entries_stay_below_the_stable_offset(
        changes in prop::collection::vec((0..90usize, any::<u8>()), 1..6),
    ) {
        let mut bytes = batch(3, 6, &[0, 1, 4], TRANSACTIONAL, 7);
        for (at, byte) in changes {
            bytes[at] = byte;
        }
        let run = read(sealed(bytes), 0, &[]);
        prop_assert!(run.end <= Some(100));
        prop_assert!(offsets(&run).iter().all(|offset| Some(*offset) < run.end));
    }
}

/// A connection whose peer sends these frames, whatever it is asked.
async fn answered_with(frames: &[&[u8]]) -> geminga_protocol::Result<Connection> {
    let (ours, mut theirs) = tokio::io::duplex(1 << 16);
    theirs.write_all(&frames.concat()).await.unwrap();
    theirs.shutdown().await.unwrap();
    tokio::spawn(async move { tokio::io::copy(&mut theirs, &mut tokio::io::sink()).await });
    Connection::open(Box::new(ours)).await
}

#[tokio::test]
async fn a_reply_that_is_huge_short_or_for_another_request_is_an_error() {
    let replies: [(&[u8], &str); 4] = [
        (b"HTTP/1.1 400 Bad Request", "check the port and TLS"),
        (b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff", "too many items"),
        (b"\0\0\0\x0a\0\0\0\x09\0\0\0\0\0\0", "another request"),
        (b"\0\0\0\x0a\0\0", "closed the connection"),
    ];
    for (reply, why) in replies {
        let error = answered_with(&[reply]).await.err().unwrap();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn a_kafka_without_topic_ids_is_refused_by_name() {
    let metadata_up_to_9 = b"\0\0\0\x10\0\0\0\x01\0\0\0\0\0\x01\0\x03\0\0\0\x09";
    let mut connection = answered_with(&[metadata_up_to_9]).await.unwrap();
    let error = connection.call(&MetadataRequest::default(), None).await.unwrap_err();
    assert!(error.code() == ErrorCode::UNSUPPORTED && error.to_string().contains("2.8"), "{error}");
}
