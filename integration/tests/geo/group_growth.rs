//! What a group costs on a large topic, and beside many others. Work is counted, and not time.

use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_broker::Identity;
use geminga_broker::assignment::Assignment;
use geminga_broker::consumer::Heartbeat;
use geminga_client::admin::Policies;
use geminga_cluster::records::{OWNERS, Ownership};
use geminga_integration::eventually;
use geminga_metadata::{Faults, Metadata};
use geminga_protocol::admin::Commit;
use geminga_protocol::messaging::Position;

use super::instance::{Instance, TOPIC, numbered};

#[tokio::test(start_paused = true)]
async fn a_group_that_starts_on_more_partitions_than_a_broker_keeps_idle_loads_each_once() {
    const PARTITIONS: u32 = 300;
    let mut instance = Instance::start(&["us"]).await;
    // That makes it crowded with 40 partitions.
    instance.memory_bytes = 4 << 20;
    instance.restart("us-0").await;
    instance.admin("us").create_topic(TOPIC, Some(PARTITIONS), Policies::default()).await.unwrap();
    let topic = instance.admin("us").topic_config(TOPIC).await.unwrap();
    instance.store("us-0").set_faults(Faults { delay_max: Duration::from_millis(200), ..Faults::default() });

    let (group, mut tries) = (instance.group("us-0", "g"), 0);
    let start = async || {
        tries += 1;
        let started = group.start((0..PARTITIONS).map(|index| (topic.name.clone(), index)).collect()).await;
        started.iter().all(Result::is_ok).then_some(())
    };
    eventually("the group had started", start).await;
    assert!(tries > 1, "the partitions loaded too quickly for any to be unloaded meanwhile");
    let store = Metadata::new(instance.store("us-0").clone());
    let owners = store.list_all::<Ownership>(&format!("{OWNERS}{}/", topic.id)).await.unwrap();
    assert_eq!(owners.iter().map(|(_, owner)| owner.value.loads + 1).sum::<u64>(), u64::from(PARTITIONS));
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
        let heartbeat = Heartbeat {
            client_id: "an-application-with-a-long-name".into(),
            rebalance_timeout: Some(Duration::from_secs(300)),
            names: Some([TOPIC.into()].into()),
            owned: Some(Assignment::default()),
            ..Heartbeat::default()
        };
        instance.group("us-0", &name).consumer_heartbeat(heartbeat).await.unwrap();
    };
    stream::iter(numbered("g", 5000)).for_each_concurrent(250, join).await;
    let listed = instance.admin("us").list_groups("public/default").await.unwrap();
    assert_eq!(listed.iter().map(|group| group.members).sum::<u64>(), 5000);
}
