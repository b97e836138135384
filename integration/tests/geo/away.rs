//! A region that stays away: what is kept for it, and what publishes that wait for it are told.

use std::time::Duration;

use geminga_client::admin::{Limit, Policies, UnshippedAction};
use geminga_client::{Acks, ErrorCode, Position, SendError, Sent};
use geminga_integration::{eventually, within};
use tokio::time::{sleep, timeout};

use super::instance::{Instance, TOPIC, held_in};
use crate::operating::advises;

/// A queue that keeps about ten of [`kilobytes`] for eu, which has a subscription and is then cut off.
async fn cut_off(action: UnshippedAction) -> Instance {
    let (instance, mut policies) = (Instance::start(&["us", "eu"]).await, Policies::default());
    (policies.retention_ms, policies.unshipped_bytes) = (Some(Limit::Max(0)), Some(Limit::Max(11_000)));
    policies.unshipped_action = Some(action);
    instance.admin("us").create_topic(TOPIC, None, policies).await.unwrap();
    instance.admin("eu").create_subscription(TOPIC, "s", Position::Earliest, false).await.unwrap();
    instance.send("us", &kilobytes(0..5)).await;
    instance.unloaded().await;
    instance.cut("us", "eu");
    instance
}

fn kilobytes(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{number:01000}")).collect()
}

async fn send_one(instance: &Instance, acks: Acks, value: &str) -> Result<Sent, SendError> {
    let producer = instance.client("us").producer::<String>(TOPIC).acks(acks).open().await.unwrap();
    producer.send(value).await?.await
}

#[tokio::test(start_paused = true)]
async fn hold_keeps_everything_and_then_refuses_producers_until_the_region_is_back() {
    let mut instance = cut_off(UnshippedAction::Hold).await;
    instance.send("us", &kilobytes(5..35)).await;
    instance.restart("us-0").await;
    let refusing = async || instance.link("us", "eu").await.topics.pop().filter(|row| row.refuses_producers);
    assert_eq!(eventually("the quota was full", refusing).await.lag.messages, 30);
    let Err(SendError::Refused(error)) = send_one(&instance, Acks::All, "refused").await else { panic!() };
    assert!(
        error.code() == ErrorCode::QUOTA_EXCEEDED && error.to_string().contains("for region eu"),
        "{error}"
    );

    instance.heal("us", "eu");
    instance.unloaded().await;
    instance.send("us", &kilobytes(35..36)).await;
    instance.expect("eu", &[&kilobytes(0..36)]).await;
}

#[tokio::test(start_paused = true)]
async fn drop_goes_on_and_records_exactly_what_the_region_missed() {
    let mut instance = cut_off(UnshippedAction::Drop).await;
    instance.send("us", &kilobytes(5..35)).await;
    let pending = async || instance.admin("us").geo_status(None).await.unwrap().gaps.pop();
    assert_eq!(eventually("a gap showed", pending).await.recorded, None);
    instance.restart("us-0").await;
    instance.heal("us", "eu");
    instance.unloaded().await;

    let status = instance.admin("us").geo_status(None).await.unwrap();
    let [gap] = &status.gaps[..] else { panic!("{status:?}") };
    let next = 5 + gap.messages as u32;
    assert!((24..=26).contains(&next) && gap.recorded.is_some(), "{gap:?}");
    assert!(gap.first.ends_with("/0/5") && gap.last.ends_with(&format!("/0/{}", next - 1)), "{gap:?}");
    assert_eq!(status.links[0].lag.gap_messages, gap.messages);
    instance.expect("eu", &[&kilobytes(0..5), &kilobytes(next..35)]).await;

    let theirs = instance.admin("eu").geo_status(None).await.unwrap();
    let [same] = &theirs.gaps[..] else { panic!("{theirs:?}") };
    assert_eq!((&same.first, &same.last, theirs.missing_messages), (&gap.first, &gap.last, gap.messages));
    for host in ["us-0", "eu-0"] {
        let problems = instance.node(host).problems().list();
        assert!(
            problems.iter().any(|problem| problem.kind.name == advises("replication-gaps")),
            "{host}: {problems:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_that_was_dropped_is_never_confirmed_as_being_in_two_regions() {
    let instance = cut_off(UnshippedAction::Drop).await;
    let (sent, ()) = futures::join!(send_one(&instance, Acks::Regions(2), "dropped"), async {
        sleep(Duration::from_secs(1)).await;
        instance.send("us", &kilobytes(5..35)).await;
        sleep(Duration::from_secs(3)).await;
        instance.heal("us", "eu");
    });
    assert!(matches!(sent, Err(SendError::Unknown(_))), "{sent:?}");
    assert!(!instance.read("eu").await.contains(&"dropped".into()));
}

#[tokio::test(start_paused = true)]
async fn a_send_to_n_regions_is_confirmed_only_once_they_have_it_even_as_a_duplicate() {
    let mut instance = Instance::start(&["us", "eu", "ap"]).await;
    instance.cut("us", "ap");
    within(send_one(&instance, Acks::Regions(2), "two")).await.unwrap();
    let producer =
        instance.client("us").producer::<String>(TOPIC).acks(Acks::Regions(3)).open().await.unwrap();
    let mut three = producer.send("three").await.unwrap();
    timeout(Duration::from_secs(3), &mut three).await.unwrap_err();
    instance.restart("us-0").await;
    timeout(Duration::from_secs(8), &mut three).await.unwrap_err();
    instance.heal("us", "ap");
    assert_eq!(three.await, Ok(Sent::Duplicate));
    instance.wipe("us").await;
    for region in ["eu", "ap"] {
        assert_eq!(instance.read(region).await, ["two", "three"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_to_more_regions_than_it_goes_to_is_refused() {
    let (instance, mut one_way) = (Instance::start(&["us", "eu"]).await, Policies::default());
    assert!(matches!(send_one(&instance, Acks::Regions(3), "m").await, Err(SendError::Refused(_))));
    one_way.source_regions = held_in(&["eu"]).regions;
    instance.admin("us").update_topic(TOPIC, None, one_way).await.unwrap();
    assert!(matches!(send_one(&instance, Acks::Regions(2), "m").await, Err(SendError::Refused(_))));
    assert_eq!(instance.read("us").await, [""; 0]);
}
