use geminga_integration::Signal;
use geminga_integration::check::Site;
use geminga_integration::cluster::{Cluster, Layout, advance, judge, mixed_load};

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_loses_and_repeats_nothing() {
    let mut cluster = Cluster::start(Layout { etcd: 3, storage: 3, ..Layout::default() }).await;
    let site = Site::new("us", cluster.client().await);
    let load = mixed_load(&site, "orders").await;
    for member in 0..3 {
        cluster.etcd.restart(member).await;
        advance(&load, "after a member of etcd restarted").await;
    }
    for node in cluster.storage.iter_mut().chain(&mut cluster.brokers) {
        let ended = node.stop(Signal::TERM);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        advance(&load, "with a node stopped").await;
        node.restart();
        advance(&load, "after a node came back").await;
    }
    judge(load, &[site]).await;
    cluster.status_when("every copy was made good", |status| status.under_replicated_ledgers == 0).await;
}
