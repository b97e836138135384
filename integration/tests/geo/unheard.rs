//! What one region has not heard of: a subscription made elsewhere, or a message that was not meant for it.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_integration::eventually;
use tokio::time::sleep;

use super::instance::{Instance, TOPIC, numbered, sorted};

async fn send_to(instance: &Instance, regions: &[&str], value: &str) {
    let producer = instance.client("us").producer::<String>(TOPIC).open().await.unwrap();
    let value = value.to_owned();
    producer.message(&value).regions(regions.iter().copied()).send().await.unwrap().await.unwrap();
}

async fn queue(regions: &[&str]) -> Instance {
    let instance = Instance::start(regions).await;
    let mut queue = Policies::default();
    queue.retention_ms = Some(Limit::Max(0));
    instance.admin("us").create_topic(TOPIC, None, queue).await.unwrap();
    instance
}

#[tokio::test(start_paused = true)]
async fn a_queue_keeps_its_messages_for_a_subscription_that_it_has_not_heard_of_yet() {
    let mut instance = queue(&["us", "eu", "ap"]).await;
    let (us, eu, ap) = (numbered("us", 10), numbered("eu", 10), numbered("ap", 10));
    for other in ["eu", "ap"] {
        instance.admin("us").pause_link(other).await.unwrap();
    }
    instance.ack("us", 0, |_| true).await;
    futures::join!(instance.send("us", &us), instance.send("eu", &eu), instance.send("ap", &ap));
    sleep(Duration::from_secs(60)).await;
    for other in ["eu", "ap"] {
        instance.admin("us").resume_link(other).await.unwrap();
    }
    instance.level("us", "eu").await;
    instance.crash("us-0").await;
    assert_eq!(instance.unacked("eu").await, sorted(us.iter().chain(&eu).chain(&ap)));
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_nobody_subscribes_to_keeps_nothing_even_while_its_links_are_paused() {
    let instance = queue(&["us", "eu"]).await;
    instance.send("eu", &numbered("first", 1)).await;
    instance.level("eu", "us").await;
    instance.admin("eu").pause_link("us").await.unwrap();
    instance.send("us", &numbered("m", 10)).await;
    instance.level("us", "eu").await;
    for region in ["us", "eu"] {
        let is_empty = async || instance.read(region).await.is_empty().then_some(());
        eventually(&format!("{region} kept nothing"), is_empty).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_for_one_region_that_a_survivor_passes_over_is_a_gap_in_both() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    instance.send("us", &numbered("first", 1)).await;
    instance.level("us", "ap").await;
    instance.cut("us", "ap");
    send_to(&instance, &["us"], "for nobody else").await;
    instance.send("us", &numbered("second", 1)).await;
    send_to(&instance, &["ap"], "for ap").await;
    instance.send("us", &numbered("third", 1)).await;
    instance.level("us", "eu").await;
    instance.crash("us-0").await;
    instance.admin("eu").retire_region("us").await.unwrap();
    instance.unloaded().await;
    instance.heal("us", "ap");
    instance.boot("us-0").await;
    instance.admin("eu").reinstate_region("us").await.unwrap();
    instance.unloaded().await;

    assert_eq!(instance.read("ap").await, ["first0", "second0", "third0"]);
    for region in ["eu", "ap"] {
        let status = instance.admin(region).geo_status(None).await.unwrap();
        let [gap] = &status.gaps[..] else { panic!("{status:?}") };
        assert!(gap.region.as_str() == "ap" && gap.messages == 1 && gap.first.ends_with("/0/3"), "{gap:?}");
    }
}
