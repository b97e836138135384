//! Groups that nobody uses expire. Their retention is short here, since every simulated second costs a little.

use std::time::Duration;

use geminga_broker::Identity;
use geminga_client::admin::{Limit, Policies};
use geminga_integration::eventually;
use geminga_protocol::admin::Commit;
use tokio::time::sleep;

use super::coordinators::join;
use super::instance::{Instance, TOPIC, numbered};

const RETENTION: Duration = Duration::from_secs(40);
/// A group may have been used up to a minute after the use that was noted, and a review takes a moment.
const EXPIRY: Duration = RETENTION.saturating_add(Duration::from_secs(60 + 15));

fn kept_for(time: Limit) -> Policies {
    let mut policies = Policies::default();
    policies.group_retention_ms = Some(time);
    policies
}

impl Instance {
    async fn with_short_group_retention(regions: &[&str]) -> Self {
        let instance = Self::start(regions).await;
        let policies = kept_for(Limit::Max(RETENTION.as_millis() as u64));
        instance.admin("us").update_namespace("public/default", policies).await.unwrap();
        instance.send("us", &numbered("m", 3)).await;
        instance
    }

    async fn commit_from_outside(&self, group: &str, topic: &str) {
        let commit = (topic.parse().unwrap(), 0, Commit { offset: 1, metadata: String::new() });
        let committed = self.group("us-0", group).commit(&Identity::default(), -1, vec![commit]).await;
        assert_eq!(committed, Ok(vec![Ok(())]));
    }

    /// It asks only the catalog, and so loads no coordinator.
    async fn groups_with_commits(&self, region: &str) -> Vec<String> {
        let catalog = self.node(&format!("{region}-0")).broker().unwrap().catalog();
        let groups = catalog.groups(&"public/default".parse().unwrap()).await.unwrap();
        groups.iter().map(ToString::to_string).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_expires_unasked_once_it_has_had_no_member_and_no_commit_for_its_time() {
    let instance = Instance::with_short_group_retention(&["us"]).await;
    instance.admin("us").create_topic("kept", None, kept_for(Limit::Unlimited)).await.unwrap();
    for group in ["committing", "idle", "joined", "on-a-topic-that-keeps-it"] {
        instance.commit_from_outside(group, TOPIC).await;
    }
    instance.commit_from_outside("on-a-topic-that-keeps-it", "kept").await;
    let member = join(&instance.group("us-0", "joined")).await.unwrap();
    sleep(RETENTION + Duration::from_secs(30)).await;
    assert_eq!(instance.groups_with_commits("us").await.len(), 4);
    instance.commit_from_outside("committing", TOPIC).await;
    sleep(RETENTION + Duration::from_secs(5)).await;
    assert_eq!(
        instance.groups_with_commits("us").await,
        ["committing", "joined", "on-a-topic-that-keeps-it"]
    );

    instance.group("us-0", "joined").leave(&member).await.unwrap();
    sleep(RETENTION).await;
    assert!(instance.groups_with_commits("us").await.contains(&"joined".into()));
    sleep(EXPIRY - RETENTION).await;
    assert_eq!(instance.groups_with_commits("us").await, ["on-a-topic-that-keeps-it"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_does_not_expire_while_it_runs_in_another_region_or_that_cannot_be_asked() {
    let instance = Instance::with_short_group_retention(&["us", "eu"]).await;
    instance.commit_from_outside("moved", TOPIC).await;
    instance.level("us", "eu").await;
    let member = join(&instance.group("eu-0", "moved")).await.unwrap();
    sleep(EXPIRY).await;
    assert_eq!(instance.groups_with_commits("us").await, ["moved"]);

    instance.cut("us", "eu");
    instance.group("eu-0", "moved").leave(&member).await.unwrap();
    sleep(EXPIRY).await;
    for region in ["us", "eu"] {
        assert_eq!(instance.groups_with_commits(region).await, ["moved"]);
    }
    instance.heal("us", "eu");
    sleep(RETENTION).await;
    for region in ["us", "eu"] {
        eventually("it had expired", async || {
            instance.groups_with_commits(region).await.is_empty().then_some(())
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_of_which_only_the_commits_are_known_ages_in_each_region_from_when_it_is_first_seen_there() {
    let instance = Instance::with_short_group_retention(&["us", "eu"]).await;
    // That is all that release 0.1.0 stored.
    let catalog = instance.node("us-0").broker().unwrap().catalog();
    let topic = catalog.topic(&TOPIC.parse().unwrap()).await.unwrap();
    catalog.ensure_group(&topic, &"old".parse().unwrap()).await.unwrap();
    sleep(RETENTION).await;
    assert_eq!(instance.admin("us").list_groups("public/default").await.unwrap().len(), 1);
    // It may have run in eu until us first asks.
    sleep(EXPIRY + RETENTION).await;
    assert_eq!(instance.groups_with_commits("us").await, ["old"]);
    sleep(EXPIRY - RETENTION).await;
    assert_eq!(instance.groups_with_commits("us").await, [""; 0]);
}
