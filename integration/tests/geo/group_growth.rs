//! What a group costs on a large topic, and beside many others. Work is counted, and not time.

use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_broker::assignment::Assignment;
use geminga_broker::consumer::Heartbeat;
use geminga_broker::{GroupError, Identity};
use geminga_client::admin::Policies;
use geminga_cluster::records::{OWNERS, Ownership};
use geminga_metadata::{Faults, Metadata};
use geminga_protocol::TopicName;
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::Position;
use tokio::time::{Instant, sleep};

use super::instance::{Instance, TOPIC, numbered};

const PARTITIONS: u32 = 400;
/// How long a request waits for any one partition.
const PATIENCE: Duration = Duration::from_secs(4);

/// A broker that is crowded with 40 partitions, and a topic whose partitions take longer than [`PATIENCE`] to load.
async fn slow_to_load() -> (Instance, Vec<(TopicName, u32)>) {
    let mut instance = Instance::start(&["us"]).await;
    instance.memory_bytes = 4 << 20;
    instance.restart("us-0").await;
    instance.admin("us").create_topic(TOPIC, Some(PARTITIONS), Policies::default()).await.unwrap();
    instance.group("us-0", "g").await_coordinator().await.unwrap();
    instance.store("us-0").set_faults(Faults { delay_max: Duration::from_millis(60), ..Faults::default() });
    (instance, (0..PARTITIONS).map(|index| (TOPIC.parse().unwrap(), index)).collect())
}

/// Each partition with its number for an offset.
fn commits(partitions: &[(TopicName, u32)]) -> Vec<(TopicName, u32, Commit)> {
    let commit = |index: u32| Commit { offset: index.into(), metadata: String::new() };
    partitions.iter().map(|(topic, index)| (topic.clone(), *index, commit(*index))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_group_starts_by_one_request_on_more_partitions_than_a_broker_keeps_idle_and_loads_each_once() {
    let (instance, partitions) = slow_to_load().await;
    let (group, began) = (instance.group("us-0", "g"), Instant::now());
    assert_eq!(group.start(partitions.clone()).await, vec![Ok(None); partitions.len()]);
    assert!(began.elapsed() > PATIENCE, "the partitions loaded too quickly for any to be unloaded meanwhile");
    instance.store("us-0").set_faults(Faults::default());
    let committed = group.commit(&Identity::default(), -1, commits(&partitions)).await;
    assert_eq!(committed, Ok(vec![Ok(()); partitions.len()]));

    let topic = instance.admin("us").topic_config(TOPIC).await.unwrap();
    let store = Metadata::new(instance.store("us-0").clone());
    let owners = store.list_all::<Ownership>(&format!("{OWNERS}{}/", topic.id)).await.unwrap();
    assert_eq!(owners.iter().map(|(_, owner)| owner.value.loads + 1).sum::<u64>(), u64::from(PARTITIONS));
}

#[tokio::test(start_paused = true)]
async fn one_commit_reaches_all_partitions_however_long_they_load_and_a_restarted_broker_has_them() {
    let (mut instance, partitions) = slow_to_load().await;
    let began = Instant::now();
    let committed = instance.group("us-0", "g").commit(&Identity::default(), -1, commits(&partitions)).await;
    assert_eq!(committed, Ok(vec![Ok(()); partitions.len()]));
    assert!(began.elapsed() > PATIENCE, "the partitions loaded too quickly");

    instance.store("us-0").set_faults(Faults::default());
    instance.restart("us-0").await;
    let started = instance.group("us-0", "g").start(partitions).await;
    let offsets: Vec<_> = started.into_iter().map(|position| position.unwrap().unwrap().offset).collect();
    assert_eq!(offsets, Vec::from_iter(0..i64::from(PARTITIONS)));
}

#[tokio::test(start_paused = true)]
async fn a_long_commit_ends_once_its_group_no_longer_admits_it() {
    let (instance, partitions) = slow_to_load().await;
    let group = instance.group("us-0", "g");
    let join = async {
        sleep(PATIENCE / 2).await;
        group.consumer_heartbeat(joining()).await.unwrap();
    };
    let outsider = Identity::default();
    let (committed, ()) = tokio::join!(group.commit(&outsider, -1, commits(&partitions)), join);
    assert_eq!(committed, Err(GroupError::UnknownMember));
}

fn joining() -> Heartbeat {
    Heartbeat {
        client_id: "an-application-with-a-long-name".into(),
        rebalance_timeout: Some(Duration::from_secs(300)),
        names: Some([TOPIC.into()].into()),
        owned: Some(Assignment::default()),
        ..Heartbeat::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_group_or_subscription_reads_no_more_of_the_store_for_there_being_many() {
    const ROUNDS: usize = 4;
    const EACH: usize = 100;
    let instance = Instance::start(&["us", "eu"]).await;
    instance.send("us", &numbered("m", 3)).await;
    let keys_read = || instance.store("us-0").keys_read() + instance.store("eu-0").keys_read();
    let mut costs = Vec::new();
    for round in 0..ROUNDS {
        let before = keys_read();
        for name in numbered(&format!("g{round}-"), EACH) {
            let commit = (TOPIC.parse().unwrap(), 0, Commit { offset: 1, metadata: String::new() });
            let committed =
                instance.group("us-0", &name).commit(&Identity::default(), -1, vec![commit]).await;
            assert_eq!(committed, Ok(vec![Ok(())]));
        }
        let partition = instance.partition("us").await;
        for name in numbered(&format!("s{round}-"), EACH / 4) {
            partition.ensure_subscription(&name.parse().unwrap(), Position::Latest).await.unwrap();
        }
        instance.level("us", "eu").await;
        costs.push(keys_read() - before);
    }
    // The first round also loads the coordinators.
    assert!(costs[ROUNDS - 1] <= costs[1] + costs[1] / 10, "{costs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_broker_has_room_for_5000_running_groups_under_the_default_budget() {
    let mut instance = Instance::start(&["us"]).await;
    // The rest is set aside for the program.
    instance.memory_bytes -= 128 << 20;
    instance.restart("us-0").await;
    instance.send("us", &numbered("m", 1)).await;
    let instance = &instance;
    let join = |name: String| async move {
        instance.group("us-0", &name).consumer_heartbeat(joining()).await.unwrap();
    };
    stream::iter(numbered("g", 5000)).for_each_concurrent(250, join).await;
    let listed = instance.admin("us").list_groups("public/default").await.unwrap();
    assert_eq!(listed.iter().map(|group| group.members).sum::<u64>(), 5000);
}
