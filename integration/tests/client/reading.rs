//! Readers and tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use geminga_client::{ErrorCode, Json, Timestamp};
use geminga_integration::TestRegion;

use super::consuming::publish_chunks;
use super::*;

async fn rest(reader: &mut Reader<String>) -> Vec<u32> {
    let mut found: Vec<_> = read_to_end(reader).await.iter().map(number).collect();
    found.sort();
    found
}

#[tokio::test]
async fn a_reader_stops_where_the_topic_ended_when_it_was_opened() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    assert_eq!(client.reader::<String>("t").open().await.unwrap_err().code(), ErrorCode::NOT_FOUND);
    publish(&client, "t", 0..4).await;
    let mut reader = client.reader("t").open().await.unwrap();
    publish(&client, "t", 4..8).await;
    assert_eq!(rest(&mut reader).await, [0, 1, 2, 3]);
    reader.seek(Position::Offset(2)).await.unwrap();
    assert_eq!(rest(&mut reader).await, [2, 3]);
}

#[tokio::test]
async fn a_reader_that_follows_goes_on_across_a_crash() {
    let mut region = TestRegion::start().await;
    let client = region.client().await;
    publish(&client, "t", 0..1).await;
    let mut reader = client.reader("t").start(Position::Latest).follow(true).open().await.unwrap();
    for expected in 1..3 {
        publish(&client, "t", expected..expected + 1).await;
        assert_eq!(number(&within(reader.receive()).await.unwrap().unwrap()), expected);
        region.restart_abruptly().await;
    }
}

#[tokio::test]
async fn an_id_stands_for_its_publish_time_in_the_other_partitions() {
    let region = TestRegion::start().await;
    let base = Timestamp::from(std::fs::metadata(region.directory()).unwrap().modified().unwrap()).0;
    let time = Arc::new(AtomicU64::new(base));
    let clock = time.clone();
    let client = Client::builder(&region.url()).clock(move || Timestamp(clock.load(Ordering::SeqCst)));
    let client = client.connect().await.unwrap();
    create(&client, "t", 2).await;
    let producer = client.producer::<String>("t").open().await.unwrap();
    for number in 0..8 {
        // Each time is shared by two messages in each partition.
        time.store(base + number / 4, Ordering::SeqCst);
        producer.message(&number.to_string()).partition(number as u32 % 2).send().await.unwrap();
    }
    producer.close().await.unwrap();

    let mut odd = client.reader::<String>("t").partitions([1]).open().await.unwrap();
    let odd = read_to_end(&mut odd).await;
    assert_eq!(odd.iter().map(number).collect::<Vec<_>>(), [1, 3, 5, 7]);
    let mut reader = client.reader("t").start(Position::Id(odd[3].id())).open().await.unwrap();
    assert_eq!(rest(&mut reader).await, [4, 6, 7]);
    reader.seek(Position::Time(Timestamp(base + 1))).await.unwrap();
    assert_eq!(rest(&mut reader).await, [4, 5, 6, 7]);
}

#[tokio::test]
async fn a_reader_joins_interleaved_chunks_wherever_it_starts() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    publish_chunks(&region, &[(1, 0), (2, 0), (3, 0), (2, 1), (1, 1)]).await;
    let messages = read_to_end(&mut client.reader("t").open().await.unwrap()).await;
    assert_eq!(messages.iter().map(number).collect::<Vec<_>>(), [22, 11]);
    let mut reader = client.reader("t").start(Position::Offset(messages[1].offset())).open().await.unwrap();
    assert_eq!(rest(&mut reader).await, [11]);
}

#[tokio::test]
async fn a_table_has_the_latest_value_of_each_key_and_follows() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    create(&client, "t", 2).await;
    let producer = client.producer::<Json<u8>>("t").open().await.unwrap();
    for (key, value) in [("a", 1), ("b", 2), ("a", 3), ("c", 4)] {
        producer.message(&value).key(key).send().await.unwrap();
    }
    producer.flush().await.unwrap();
    client.admin().compact_topic("t").await.unwrap();
    let compacted =
        read_to_end(&mut client.reader::<Json<u8>>("t").compacted(true).open().await.unwrap()).await;
    assert_eq!(compacted.len(), 3);
    producer.null_message().key("b").send().await.unwrap().await.unwrap();

    let table = client.table::<Json<u8>>("t").await.unwrap();
    assert_eq!(table.entries().unwrap(), [("a".into(), 3), ("c".into(), 4)]);
    producer.message(&5).key("b").send().await.unwrap();
    assert_eq!(within(table.wait_until(|table| table.get("b").unwrap())).await, Ok(5));

    client.admin().delete_topic("t").await.unwrap();
    let ended = within(table.wait_until(|_| None::<()>)).await;
    assert_eq!(ended.unwrap_err().code(), ErrorCode::NOT_FOUND);
}

#[tokio::test]
async fn reads_in_order_from_the_disk_are_read_ahead_until_the_partition_ends() {
    let mut region = TestRegion::start().await;
    let producer = region.client().await.producer::<bytes::Bytes>("t").open().await.unwrap();
    for number in 0..40 {
        producer.send(&vec![number; 400_000]).await.unwrap();
    }
    within(producer.close()).await.unwrap();
    region.restart_cleanly().await;
    region.client().await.admin().describe_partition("t", 0).await.unwrap();
    let broker = region.node().broker().unwrap();
    let (partition, budget) = (broker.serving().remove(0), broker.budget());

    let (mut from, mut ahead) = (0, Vec::new());
    while from < 30 {
        let read = geminga_broker::Read { from, bytes_max: 1 << 20, scope: geminga_broker::Scope::Log };
        for entry in partition.read(read, std::time::Duration::ZERO, &budget.reads).await.unwrap().entries {
            assert_eq!((entry.envelope.offset, entry.body.last()), (from, Some(&(from as u8))));
            from += 1;
        }
        ahead.push(budget.read_ahead.used() > 0);
    }
    // One read does not show an order.
    assert_eq!((ahead[0], ahead[1], ahead.last()), (false, true, Some(&true)));
    partition.unload().await;
    geminga_integration::eventually("its credit is back", async || {
        (budget.read_ahead.used() == 0).then_some(())
    })
    .await;
}
