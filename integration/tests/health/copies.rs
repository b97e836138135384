//! How many copies a region keeps, when it has fewer storage nodes than a topic has replicas.

use geminga_client::ErrorCode;
use geminga_client::admin::{Admin, ReplicaInfo};
use geminga_integration::eventually;

use super::nodes::{Nodes, policies};

async fn ledgers(admin: &Admin) -> Vec<ReplicaInfo> {
    let partition = admin.describe_partition("t", 0).await.unwrap();
    partition.ledgers.into_iter().map(|ledger| ledger.copies).collect()
}

fn counts(ledger: &ReplicaInfo) -> (u8, u8, Option<u8>) {
    (ledger.replicas, ledger.ack_quorum, ledger.wanted_replicas)
}

#[tokio::test(start_paused = true)]
async fn a_small_standby_keeps_the_copies_that_it_can_shows_it_and_makes_the_rest_when_it_grows() {
    let mut nodes = Nodes::new();
    nodes.default_replicas.insert("eu", 1);
    nodes.boot("us-s0 us-s1 us-s2 us-b0 eu-s0 eu-b0").await;
    let (us, eu) = (nodes.admin("us-b0"), nodes.admin("eu-b0"));
    let set = policies(|set| {
        set.regions = Some(vec!["eu".parse().unwrap(), "us".parse().unwrap()]);
        set.replicas = Some(3);
    });
    us.create_topic("t", None, set).await.unwrap();
    nodes.send("us-b0", "t", 0..20).await;
    eventually("eu had all", async || us.geo_status(None).await.unwrap().is_level().then_some(())).await;
    assert_eq!(nodes.read("eu-b0", "t").await, Vec::from_iter(0..20));

    assert_eq!(counts(&ledgers(&us).await[0]), (3, 2, None));
    assert_eq!(counts(&ledgers(&eu).await[0]), (1, 1, Some(3)));
    assert!(eu.cluster_status().await.unwrap().reduced_ledgers > 0);
    assert!(nodes.await_problems("eu-b0", &["fewer-copies"]).await.is_healthy());
    nodes.await_problems("us-b0", &[]).await;

    nodes.boot("eu-s1 eu-s2").await;
    nodes.await_problems("eu-b0", &[]).await;
    let all_made = async || {
        let ledgers = ledgers(&eu).await;
        ledgers.iter().all(|ledger| ledger.copies == 3).then_some(ledgers)
    };
    let ledgers = eventually("eu had three copies", all_made).await;
    assert_eq!(counts(ledgers.last().unwrap()), (3, 2, None));
    nodes.crash("eu-s0 eu-b0").await;
    nodes.boot("eu-b0").await;
    assert_eq!(nodes.read("eu-b0", "t").await, Vec::from_iter(0..20));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_down_or_have_not_started_do_not_make_a_region_small() {
    let mut nodes = Nodes::of("us-s0 us-b0").await;
    let (client, admin) = (nodes.client("us-b0"), nodes.admin("us-b0"));
    let publish = async |topic: &str| {
        let producer = client.producer::<String>(topic).open().await?;
        producer.send("0").await?.await?;
        Ok::<_, geminga_client::Error>(())
    };
    let refusal = publish("t").await.unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::TOO_FEW_NODES);
    // Policies hold in every region, so advice to change one would weaken the others.
    let advice = refusal.to_string();
    assert!(advice.contains("--default-replicas 1") && !advice.contains("update"), "{advice}");
    let health = nodes.await_problems("us-b0", &["partition-unwritable"]).await;
    assert!(health.cannot_store.unwrap().contains("start more storage nodes"));

    nodes.boot("us-s1 us-s2 us-s3 us-s4").await;
    assert!(nodes.await_problems("us-b0", &[]).await.is_healthy());
    nodes.crash("us-s2 us-s3 us-s4").await;
    admin.create_topic("wide", None, policies(|set| set.replicas = Some(5))).await.unwrap();
    assert!(publish("wide").await.is_err(), "2 of 5 copies confirm nothing");
}
