use geminga_client::admin::{ClusterStatus, StorageNodeState};
use geminga_integration::check::Site;
use geminga_integration::cluster::{advance, gentle, judge, mixed_load};
use geminga_integration::containers::{ContainerRegion, Testbed};
use geminga_integration::eventually;

async fn await_status(site: &Site, what: &str, holds: impl Fn(&ClusterStatus) -> bool) {
    let admin = site.client().admin();
    eventually(what, async || admin.cluster_status().await.ok().filter(&holds)).await;
}

fn nodes_down(status: &ClusterStatus) -> usize {
    status.storage_nodes.iter().filter(|node| node.state == StorageNodeState::Down).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn cutting_off_a_broker_or_a_storage_node_loses_and_repeats_nothing() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some(mut bed) = Testbed::new() else { return };
    let region = ContainerRegion::split(&mut bed, "us", 2, 3, "");
    bed.start(&region.hosts());
    let ContainerRegion { etcd, brokers, storage } = region;
    // Some clients start from the broker that will be cut from etcd, so two brokers vie for its partitions.
    let [cut_off, site] = [0, 1].map(|broker| Site::new("us", bed.client(&brokers[broker..=broker])));
    let mut load = mixed_load(&site, "orders").await;
    load.produce(&cut_off, gentle());
    load.read(&cut_off);
    advance(&load, "at the start").await;

    bed.cut(&[brokers[0]], &[etcd]);
    await_status(&site, "one broker had taken every partition over", |status| {
        status.brokers.len() == 1 && status.brokers[0].partitions == 4
    })
    .await;
    advance(&load, "with a broker cut from etcd").await;

    bed.cut(&[storage[0]], &[etcd, brokers[0], brokers[1]]);
    await_status(&site, "the storage node was down", |status| nodes_down(status) == 1).await;
    advance(&load, "with a storage node cut off as well").await;

    bed.heal();
    await_status(&site, "both were back", |status| status.brokers.len() == 2 && nodes_down(status) == 0)
        .await;
    advance(&load, "after healing").await;

    // Its lease lives on, so only the brokers can tell that it is gone.
    bed.cut_one_way(&brokers, &[storage[1]]);
    await_status(&site, "the storage node was down", |status| nodes_down(status) == 1).await;
    advance(&load, "with a storage node that takes no calls").await;

    bed.heal();
    judge(load, &[site.clone(), cut_off]).await;
    await_status(&site, "every copy was made", |status| status.under_replicated_ledgers == 0).await;
}
