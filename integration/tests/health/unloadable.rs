//! What the reports say of partitions that cannot be loaded.

use super::nodes::{Nodes, policies};

#[tokio::test(start_paused = true)]
async fn every_report_names_partitions_that_cannot_be_loaded_until_they_can() {
    let mut nodes = Nodes::of("us-s0 us-s1 us-s2 us-b0 eu-s0 eu-s1 eu-s2 eu-b0").await;
    let set = policies(|set| {
        set.regions = Some(vec!["eu".parse().unwrap(), "us".parse().unwrap()]);
        set.replicas = Some(1);
    });
    nodes.admin("us-b0").create_topic("t", Some(6), set).await.unwrap();
    nodes.send("us-b0", "t", 0..60).await;
    nodes.admin("us-b0").describe_topic("t").await.unwrap();
    nodes.crash("us-s0 us-b0").await;
    nodes.boot("us-b0 us-b1").await;

    let health = nodes.await_problems("us-b0", &["ledgers-unreadable", "partition-unloadable"]).await;
    assert!(health.cannot_store.is_none() && !health.is_healthy());
    let admin = nodes.admin("us-b0");
    let topic = admin.describe_topic_partly("t").await.unwrap();
    assert!(!topic.partitions.is_empty() && topic.partitions.len() + topic.unavailable.len() == 6);
    assert!(
        topic.unavailable.iter().all(|partition| partition.reason.contains("storage nodes")),
        "{topic:?}"
    );

    // Whichever broker is asked, it names those of both.
    let unavailable =
        topic.unavailable.iter().map(|partition| format!("public/default/t/{}", partition.index));
    let problems = admin.health().await.unwrap().problems.into_iter();
    let mut named: Vec<_> = problems.map(|problem| problem.subject).filter(|it| !it.is_empty()).collect();
    named.sort();
    assert_eq!(named, Vec::from_iter(unavailable));
    let geo = admin.geo_status(None).await.unwrap();
    assert!(!geo.is_level());
    assert_eq!(geo.problems.len(), topic.unavailable.len());
    assert!(geo.problems.iter().all(|problem| problem.message.contains("cannot be loaded")), "{geo:?}");

    nodes.boot("us-s0").await;
    assert!(nodes.await_problems("us-b1", &[]).await.is_healthy());
    assert_eq!(nodes.read("us-b0", "t").await.len(), 60);
}
