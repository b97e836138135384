//! The native side of messages that cross protocols. `crossing.py` has Kafka's and Pulsar's.

use bytes::Bytes;
use geminga_client::{Client, Timestamp};
use geminga_integration::{Process, Server, passes, within};

use super::{on_one_node, python, server};
use crate::messaging::chunks::Chunker;

const HEADERS: [(&str, Option<&[u8]>); 4] =
    [("h", Some(b"1")), ("raw", Some(b"\xff")), ("h", Some(b"2")), ("none", None)];

#[tokio::test]
async fn each_of_three_protocols_reads_what_each_wrote() {
    let server = server();
    let mut test = Process::spawn(&mut python("crossing.Crossing.test_nine_pairs", &server));
    test.wait_for_stdout("please publish");
    let client = Client::connect(&server.url()).await.unwrap();
    let producer = client.producer::<Bytes>("nine").open().await.unwrap();
    let full = producer.message(b"native").key("k").event_time(Timestamp(77)).header("h", "1");
    full.header("raw", [0xff]).header("h", "2").null_header("none").send().await.unwrap();
    producer.message(b"").key("").send().await.unwrap();
    producer.null_message().send().await.unwrap();
    producer.close().await.unwrap();

    let (mut reader, mut messages) = (client.reader::<Bytes>("nine").open().await.unwrap(), Vec::new());
    while let Some(message) = within(reader.receive()).await.unwrap() {
        messages.push(message);
    }
    let values = ["kafka".repeat(50), "pulsar".into(), "native".into()];
    assert_eq!(messages.len(), 9);
    for ([full, empty, null], value) in messages.as_chunks().0.iter().zip(values) {
        assert_eq!((full.key(), full.bytes().unwrap()), (Some(&b"k"[..]), Some(value.as_bytes())));
        assert_eq!((empty.bytes().unwrap(), null.key(), null.bytes().unwrap()), (Some(&b""[..]), None, None));
        assert_eq!((full.event_time(), empty.event_time()), (Some(Timestamp(77)), None));
        match value.as_str() {
            "pulsar" => assert!(full.headers().eq([("h", Some("é".as_bytes()))])),
            _ => assert!(full.headers().eq(HEADERS) && empty.key() == Some(b"")),
        }
    }
    let times: Vec<_> = messages.iter().map(|message| message.publish_time().0.to_string()).collect();
    assert_eq!(times[..3], ["1234", "5", "6"]);
    test.write(format!("done\n{}\n", times.join(" ")));
    passes(test);
}

#[test]
fn a_chunked_message_of_any_protocol_arrives_whole() {
    on_one_node("crossing.Crossing.test_chunks");
}

#[test]
fn a_chunked_message_is_as_large_as_its_reader_allows() {
    let server = Server::start("serve --region us --memory-budget 1GiB");
    passes(Process::spawn(&mut python("crossing.Crossing.test_a_huge_chunked_message", &server)));
}

#[test]
fn what_fits_an_entry_only_compressed_crosses() {
    on_one_node("crossing.Crossing.test_large_when_decompressed");
}

#[tokio::test]
async fn chunks_that_are_interleaved_or_never_finished_stall_no_reader() {
    let (server, mut chunkers) = (server(), Vec::new());
    for number in 1..=21 {
        chunkers.push(Chunker::open(&server.url(), number).await);
    }
    for (chunker, index) in (0..20).map(|chunker| (chunker, 0)).chain([(1, 1), (0, 1), (20, 0)]) {
        chunkers[chunker].send(index).await;
    }
    passes(Process::spawn(&mut python("crossing.Crossing.test_interleaved_chunks", &server)));
}

#[test]
fn what_is_encrypted_is_reported_and_what_is_delayed_comes_at_once() {
    on_one_node("crossing.Crossing.test_encrypted_and_delayed");
}
