use std::ops::RangeInclusive;

use geminga_client::admin::StorageNodeState;
use geminga_client::{Bytes, Client, ErrorCode, SendError};
use geminga_integration::cluster::{Cluster, publish};
use geminga_integration::eventually;

use super::{assert_holds, one_broker};

/// Publishes to `bulk` until it is refused, and returns how many messages may be stored.
async fn fill(client: &Client) -> RangeInclusive<u64> {
    let producer = client.producer::<Bytes>("bulk").open().await.unwrap();
    let mut unknown = 0;
    for sent in 0..1000 {
        match async { producer.send(&[7; 128 << 10]).await?.await }.await {
            Ok(_) => {}
            Err(SendError::Refused(why)) if why.code() == ErrorCode::STORAGE_FULL => {
                return sent - unknown..=sent;
            }
            // Some nodes may have taken the write that met a full disk.
            Err(SendError::Unknown(why)) if why.code() == ErrorCode::STORAGE_FULL => unknown += 1,
            Err(other) => panic!("{other:?}"),
        }
    }
    panic!("the disk never filled");
}

async fn assert_full_and_usable(cluster: &Cluster, client: &Client, backlog: u64) {
    cluster.run("produce t", "refused\n").fails(1, &["out of space"]);
    let is_full = |state| state == StorageNodeState::Full;
    cluster
        .status_when("nodes were full", |status| status.storage_nodes.iter().any(|node| is_full(node.state)))
        .await;
    assert_holds(client, "t", 0..100).await;
    assert_eq!(
        cluster.run("consume t --subscription s --from earliest --count 10", "").ok().lines().count(),
        10
    );
    assert_eq!(client.admin().describe_subscription("t", "s").await.unwrap().backlog, backlog);
}

#[tokio::test(flavor = "multi_thread")]
async fn full_disks_refuse_publishes_and_nothing_else_until_data_is_deleted() {
    let mut cluster = one_broker(3, "--storage-limit 16MiB").await;
    let client = cluster.create_topic("t", 1).await;
    publish(&client, "t", 0..100).await;
    let stored = fill(&client).await;
    assert!(*stored.start() > 64, "{stored:?}");
    assert_full_and_usable(&cluster, &client, 90).await;

    cluster.storage.iter_mut().chain(&mut cluster.brokers).for_each(|node| node.restart());
    assert_full_and_usable(&cluster, &client, 80).await;
    let end = client.admin().describe_partition("bulk", 0).await.unwrap().end_offset;
    assert!(stored.contains(&end), "{end} is not in {stored:?}");

    cluster.run("topic delete bulk", "").ok();
    let resumed = async || (cluster.run("produce other", "hello\n").code == Some(0)).then_some(());
    eventually("publishing resumed", resumed).await;
    cluster.brokers[0]
        .process()
        .wait_for_stderr("is nearly full, so public/default/bulk is erased from the trash");
    publish(&client, "t", 100..200).await;
    assert_holds(&client, "t", 0..200).await;
}
