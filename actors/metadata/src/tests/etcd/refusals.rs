//! An etcd that answers and refuses, and what etcd itself counts as a failure.

use std::io::{Read, Write};

use etcd_client::{Client, Permission};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::*;
use crate::testing::Etcd;
use crate::{Error, Record};

#[derive(Serialize, Deserialize)]
struct Filler(String);

impl Record for Filler {
    const KIND: &'static str = "filler";
}

async fn rehearse(metadata: &Metadata) -> crate::Result<()> {
    metadata.txn().put("probe", &()).rehearse().await
}

#[tokio::test]
async fn a_full_etcd_is_named_at_once_and_each_write_gets_its_true_outcome() {
    let etcd = Etcd::start_with(1, &["--quota-backend-bytes", "1000000"]).await;
    let metadata = etcd.metadata().await;
    rehearse(&metadata).await.unwrap();
    assert_eq!(metadata.list_keys("", None, 10).await.unwrap().items, [], "the check writes nothing");

    // etcd applies a write that finds the quota used up as it is applied, and still answers it with the error.
    let write = async |key: String| {
        let outcome = metadata.txn().put(&key, &Filler("x".repeat(20_000))).commit().await;
        assert_eq!(metadata.get::<Filler>(&key).await.unwrap().is_some(), outcome.is_ok(), "{outcome:?}");
        outcome.is_ok()
    };
    let fill = async {
        for round in 0.. {
            let writes = (0..16).map(|writer| write(format!("{round}/{writer}")));
            if futures::future::join_all(writes).await.contains(&false) {
                break;
            }
        }
    };
    soon(fill).await;

    let began = Instant::now();
    let written = metadata.txn().put("late", &Number(1)).commit().await.map(drop);
    for refused in [written, rehearse(&metadata).await] {
        assert!(matches!(&refused, Err(Error::Refused(why)) if why.contains("alarm disarm")), "{refused:?}");
    }
    assert!(began.elapsed() < Duration::from_secs(3));
}

#[tokio::test]
async fn writes_go_on_once_the_alarm_is_disarmed() {
    let etcd = Etcd::start(1).await;
    let metadata = etcd.metadata().await;
    put(&metadata, "a", 1).await;
    etcd.set_full(true).await;
    let txn = metadata.txn().put("a", &Number(2));
    assert!(matches!(txn.commit().await, Err(Error::Refused(_))));

    etcd.set_full(false).await;
    rehearse(&metadata).await.unwrap();
    txn.commit().await.unwrap().committed().unwrap();
    assert_eq!(read(&metadata, "a").await, Some(2));
}

#[tokio::test]
async fn a_denied_write_is_named_at_once() {
    let etcd = Etcd::start(1).await;
    let (metadata, mut client) = (etcd.metadata().await, Client::connect(etcd.urls(), None).await.unwrap());
    put(&metadata, "a", 1).await;
    client.user_add("root", "password of this test's etcd", None).await.unwrap();
    client.role_add("root").await.unwrap();
    client.role_grant_permission("root", Permission::read_write("").with_all_keys()).await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();

    let written = metadata.txn().put("a", &Number(2)).commit().await.map(drop);
    for refused in [written, rehearse(&metadata).await] {
        assert!(matches!(&refused, Err(Error::Refused(why)) if why.contains("geminga/")), "{refused:?}");
    }
}

#[tokio::test]
async fn a_role_on_one_prefix_covers_every_key_that_is_written() {
    let whole = Metadata::in_memory();
    put(&whole.scoped("geminga/regions/us"), "a", 1).await;
    let keys = whole.list_keys("", None, 10).await.unwrap().items;
    assert_eq!(keys.len(), 2, "the record and its receipt");
    assert!(keys.iter().all(|(key, _)| key.starts_with("geminga/")), "{keys:?}");
}

/// One of etcd's counts of the calls that renew leases.
fn renewal_calls(etcd: &Etcd, metric: &str, label: &str) -> u64 {
    let mut socket = std::net::TcpStream::connect(etcd.urls()[0].trim_start_matches("http://")).unwrap();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    let is_wanted =
        |line: &&str| line.starts_with(metric) && line.contains("LeaseKeepAlive") && line.contains(label);
    text.lines().find(is_wanted).unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_share_one_stream_that_etcd_counts_as_a_success() {
    let etcd = Etcd::start(1).await;
    let metadata = etcd.metadata().await;
    let lease = metadata.grant(Duration::from_secs(60)).await.unwrap();
    for _ in 0..20 {
        metadata.keep_alive(lease).await.unwrap();
    }
    metadata.revoke(lease).await.unwrap();
    assert_eq!(renewal_calls(&etcd, "grpc_server_started_total", ""), 1);
    let ended_well = async {
        while renewal_calls(&etcd, "grpc_server_handled_total", "\"OK\"") == 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    soon(ended_well).await;
    assert_eq!(renewal_calls(&etcd, "grpc_server_handled_total", "\"Unavailable\""), 0);
}
