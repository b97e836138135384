//! A broker that cannot reach the metadata store.

use std::time::Duration;

use geminga_client::TopicName;
use geminga_integration::eventually;
use geminga_metadata::Reach;

use super::nodes::{Nodes, policies};

/// The kind of problem for which a host's `/ready` answers 503.
fn not_ready(nodes: &Nodes, host: &str) -> Option<&'static str> {
    nodes.node(host).problems().not_ready().map(|problem| problem.kind.name)
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_alone_is_cut_off_directs_clients_as_its_peers_do_and_is_not_ready() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0 us-b1").await;
    let topics: Vec<TopicName> = (0..16).map(|number| format!("t{number}").parse().unwrap()).collect();
    let owners = async |nodes: &Nodes, host: &str| {
        let mut owners = Vec::new();
        for topic in &topics {
            let route = nodes.node(host).broker().unwrap().lookup(topic, false).await.unwrap();
            owners.push(route.brokers[route.owners[0] as usize].clone());
        }
        owners
    };
    for topic in &topics {
        nodes.admin("us-b0").create_topic(topic.as_str(), None, policies(|_| {})).await.unwrap();
    }
    // It keeps what it has looked up once.
    tokio::time::sleep(Duration::from_secs(1)).await;
    owners(&nodes, "us-b0").await;

    nodes.reach_store("us-b0", Reach::CutOff);
    nodes.boot("us-b2").await;
    tokio::time::sleep(Duration::from_secs(8)).await;
    let truth = owners(&nodes, "us-b1").await;
    assert!(truth.contains(&"us-b2:7650".to_owned()) && !truth.contains(&"us-b0:7650".to_owned()));
    assert_eq!(owners(&nodes, "us-b0").await, truth);
    assert_eq!([not_ready(&nodes, "us-b0"), not_ready(&nodes, "us-b1")], [Some("broker-cut-off"), None]);

    nodes.reach_store("us-b0", Reach::Connected);
    eventually("it was ready again", async || not_ready(&nodes, "us-b0").is_none().then_some(())).await;
    assert!(owners(&nodes, "us-b0").await.contains(&"us-b0:7650".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn brokers_stay_ready_through_an_outage_of_the_store_only_while_a_peer_vouches_for_it() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0 us-b1").await;
    nodes.send("us-b0", "t", 0..1).await;
    for host in ["us-b0", "us-b1"] {
        nodes.reach_store(host, Reach::CutOff);
    }
    let health = nodes.await_problems("us-b0", &["metadata-down", "problems-unknown"]).await;
    assert!(health.cannot_store.is_some());
    assert_eq!([not_ready(&nodes, "us-b0"), not_ready(&nodes, "us-b1")], [None, None]);

    nodes.crash("us-b1").await;
    eventually("it was not ready", async || not_ready(&nodes, "us-b0")).await;
}
