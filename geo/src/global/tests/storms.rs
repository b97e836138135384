//! Seeded races: several brokers in each region use and delete topics through faults, and then all heals.

use std::collections::BTreeSet;

use futures::future::join_all;
use geminga_metadata::Faults;
use geminga_runtime::Rng;

use super::*;

const SEEDS: u64 = 12;

/// Uses `kept-*` and `churn-*` topics and deletes and restores only the latter. Returns the kept ones as it saw them.
async fn work(node: &Node, rng: &Rng) -> Vec<Topic> {
    let (delay_max, late_max) = (Duration::from_millis(40), Duration::from_millis(500));
    let faults = Faults { delay_max, lost_reply_percent: 2, late_percent: 10, late_max, ..Faults::default() };
    node.local.set_faults(faults);
    let mut kept = Vec::new();
    for _ in 0..25 {
        let reach =
            [Reach::Connected, Reach::Connected, Reach::Refused, Reach::CutOff][rng.below(4) as usize];
        node.uplink.set_faults(Faults { reach, ..faults });
        let churn = name(&format!("churn-{}", rng.below(2)));
        match rng.below(5) {
            0 => kept.extend(node.catalog.topic_or_create(&name(&format!("kept-{}", rng.below(6)))).await),
            1 => drop(node.catalog.topic_or_create(&churn).await),
            2 => drop(node.catalog.delete_topic(&churn).await),
            3 => drop(node.catalog.trash().restore(&all_named(churn.as_str()), None).await),
            _ => {
                let change =
                    policies(|set| set.auto_create_partitions = Some(1 + rng.below(8) as u32)).into();
                drop(node.catalog.update_namespace(&NamespaceName::public_default(), &change).await);
            }
        }
    }
    node.local.set_faults(Faults::default());
    node.uplink.set_faults(Faults::default());
    kept
}

#[tokio::test(start_paused = true)]
async fn regions_converge_and_lose_no_topic_that_nobody_deleted() {
    let mut merges = 0;
    for seed in 0..SEEDS {
        let (global, rng) = (MemoryStore::new(), Rng::seeded(seed));
        let mut nodes = Vec::new();
        for region in ["us", "eu", "ap"] {
            let local = MemoryStore::new();
            for _ in 0..2 {
                nodes.push(Node::idle(region, &local, &global, rng.u64()).running());
            }
        }
        let seen = join_all(nodes.iter().map(|node| work(node, &rng))).await;

        let shared_part = |topic: Topic| (topic.name, topic.incarnation, topic.partitions, topic.policies);
        until(async || {
            let all = join_all(
                nodes.iter().map(async |node| node.topics().await.into_iter().map(shared_part).collect()),
            )
            .await;
            all.iter()
                .all(|topics: &Vec<_>| *topics == all[0] && topics.iter().all(|topic| topic.1.is_some()))
        })
        .await;
        for (node, seen) in nodes.iter().zip(seen) {
            for before in seen {
                let now = node.catalog.topic_by_id_fresh(before.id).await.unwrap();
                assert!(
                    now.is_some_and(|now| now.partitions >= before.partitions),
                    "seed {seed}: {before:?}"
                );
            }
            let (topics, buried) = (node.topics().await, BTreeSet::from_iter(node.trashed().await));
            assert!(
                topics.iter().all(|topic| !buried.contains(&topic.id)),
                "seed {seed}: a deleted id is alive"
            );
            merges += topics.iter().filter(|topic| topic.incarnation != Some(topic.id)).count();
        }
    }
    assert!(merges > 0, "no seed merged provisional topics");
}
