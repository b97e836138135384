//! What only the etcd store promises, against real processes.

mod refusals;

use futures::future::join_all;
use tokio::time::Instant;

use super::*;
use crate::testing::Etcd;
use crate::{EtcdStore, Session, View};

#[tokio::test]
async fn a_restart_loses_no_record_lease_or_watch() {
    let mut etcd = Etcd::start(1).await;
    let metadata = etcd.metadata().await;
    let session = Session::with_ttl(metadata.clone(), Duration::from_secs(30));
    tokio::spawn(session.run());
    let lease = soon(session.synced()).await;
    put(&metadata, "a", 1).await;
    let mut changes = metadata.watch("w/");
    assert_eq!(next(&mut changes).await, Change::Missed);

    etcd.kill(0);
    assert!(metadata.get::<Number>("a").await.unwrap_err().is_transient());
    let fresh_client = etcd.metadata().await;
    assert!(fresh_client.txn().put("a", &Number(2)).commit().await.unwrap_err().had_no_effect());
    assert!(metadata.txn().put("a", &Number(2)).commit().await.unwrap_err().had_no_effect());

    etcd.restart(0).await;
    assert_eq!(read(&metadata, "a").await, Some(1), "the first call after the outage works");
    metadata.keep_alive(lease).await.unwrap();
    assert_eq!(next(&mut changes).await, Change::Missed);
    put(&metadata, "w/a", 1).await;
    assert_eq!(next(&mut changes).await, key("a"));
}

#[tokio::test]
async fn three_members_serve_through_the_loss_of_each() {
    let mut etcd = Etcd::start(3).await;
    let metadata = etcd.metadata().await;
    let view = View::<Number>::new(metadata.clone(), "counter");
    tokio::spawn(view.run());
    let mut total = 0;
    for (member, freeze) in [(0, true), (1, false), (2, false)] {
        total += 60;
        let writers = join_all((0..3).map(|_| commits::increment(&metadata, 20)));
        let fault = async {
            let begun =
                |counter: &crate::Contents<Number>| counter.get("").is_some_and(|n| n.value.0 > total - 60);
            view.watch().wait_for(begun).await.unwrap();
            if freeze {
                etcd.pause(member)
            } else {
                etcd.kill(member)
            }
            Instant::now()
        };
        let (_, since) = soon(async { tokio::join!(writers, fault) }).await;
        println!(
            "member {member}, frozen {freeze}: the writers finished {:?} after the fault",
            since.elapsed()
        );
        soon(view.watch().wait_for(|counter| counter[""].value.0 >= total)).await.unwrap();
        assert_eq!(read(&metadata, "counter").await, Some(total));
        if freeze {
            etcd.resume(member)
        } else {
            etcd.launch(member)
        }
        etcd.serving(member).await;
    }
}

#[tokio::test]
async fn a_watch_behind_a_compaction_ends_and_one_ahead_goes_on() {
    let etcd = Etcd::start(1).await;
    let (store, metadata) = (etcd.store().await, etcd.metadata().await);
    let old = put(&metadata, "w/a", 1).await;
    let new = put(&metadata, "w/a", 2).await;
    let mut ahead = metadata.watch("w/");
    assert_eq!(next(&mut ahead).await, Change::Missed);
    etcd_client::Client::connect(etcd.urls(), None).await.unwrap().compact(new.0 as i64, None).await.unwrap();

    // The handle answers the end of a stream with a new watch and `Missed`.
    assert_eq!(soon(store.watch_from("w/", old).await.unwrap().next()).await, None);
    put(&metadata, "w/b", 1).await;
    assert_eq!(next(&mut ahead).await, key("b"));
}

#[tokio::test]
async fn malformed_endpoints_are_refused() {
    for url in ["", "127.0.0.1", "https://127.0.0.1:1", "http://:1", "http://a b:1", "127.0.0.1:port"] {
        let message = EtcdStore::new([url]).await.err().unwrap().to_string();
        assert!(message.contains("http://HOST:PORT"), "{message}");
    }
    assert!(EtcdStore::new(Vec::<String>::new()).await.is_err());
}
