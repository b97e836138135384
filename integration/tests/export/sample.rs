//! The topic `sample`: every kind of key, value and header, over several days, with publish times out of order.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use geminga_client::admin::Policies;
use geminga_client::{Bytes, Client, Compression, Sent, Timestamp};
use geminga_integration::Server;
use serde_json::json;
use tempfile::NamedTempFile;

/// 2026-03-01T00:00:00Z.
const START_MS: u64 = 1_772_323_200_000;
const STEP_MS: u64 = 600_000;

/// Publishes it, and returns a file with the row that each message should become, as JSON.
pub async fn publish(server: &Server) -> NamedTempFile {
    let now = Arc::new(AtomicU64::new(0));
    let clock = now.clone();
    let client =
        Client::builder(&server.url()).clock(move || Timestamp(clock.load(SeqCst))).connect().await.unwrap();
    client.admin().create_topic("sample", Some(3), Policies::default()).await.unwrap();
    let mut rows = Vec::new();
    for (round, compression) in (0..).zip([Compression::None, Compression::Lz4, Compression::Zstd]) {
        let name = format!("producer-{round}");
        let builder = client.producer::<Bytes>("sample").name(&name).compression(compression);
        let producer = builder.batch_messages(7).linger(Duration::from_secs(3600)).open().await.unwrap();
        let mut sent = Vec::new();
        for number in 200 * round..200 * (round + 1_u64) {
            // Every eleventh comes from a clock that is far behind.
            now.store(START_MS + STEP_MS * if number % 11 == 10 { number / 3 } else { number }, SeqCst);
            let value =
                [None, Some(vec![]), Some(vec![0xff, 0, number as u8])].into_iter().nth(number as usize % 10);
            let value = value.unwrap_or_else(|| Some(format!("value {number}").into()));
            let key = [None, Some(vec![]), Some(vec![0x80, number as u8]), Some(b"key".into())]
                [number as usize % 4]
                .clone();
            let event_time = (number % 5 == 0).then_some(number * 1001);
            let headers = [("b", Some(&b"1"[..])), ("é", None), ("b", Some(b"\xff")), ("", Some(b""))];
            let headers = headers[..number as usize % 5].to_vec();

            let mut message =
                value.as_ref().map_or_else(|| producer.null_message(), |value| producer.message(value));
            message = key.iter().fold(message.partition(number as u32 % 3), |message, key| message.key(key));
            message = event_time.iter().fold(message, |message, time| message.event_time(Timestamp(*time)));
            for (name, value) in &headers {
                message = match value {
                    Some(value) => message.header(name, value),
                    None => message.null_header(name),
                };
            }
            let row = json!({
                "origin": "us", "producer": name, "publish_time": now.load(SeqCst), "event_time": event_time,
                "key": key, "headers": headers, "value": value,
            });
            sent.push((message.send().await.unwrap(), row));
        }
        producer.close().await.unwrap();
        for (confirmation, mut row) in sent {
            let Ok(Sent::Stored { id, offset, .. }) = confirmation.await else {
                panic!("{row} was not stored")
            };
            (row["partition"], row["offset"], row["id"]) =
                (json!(id.partition), json!(offset), json!(id.to_string()));
            rows.push(row);
        }
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(rows).to_string()).unwrap();
    file
}
