//! The kinds of group, and their configs.

use geminga_protocol::messaging::Position;
use geminga_protocol::{SubscriptionName, Timestamp};

use super::*;
use crate::{GROUP_CONFIGS, GroupConfigs, Settings, SubscriptionKind};

async fn set(catalog: &Catalog, group: &str, config: &str, value: Option<&str>) -> Result<()> {
    catalog
        .edit_group_configs(&public(), &name(group), &[(config.into(), value.map(Into::into))], false)
        .await
}

#[tokio::test(start_paused = true)]
async fn a_name_is_one_kind_of_group_in_all_of_its_namespace() {
    let (catalog, jobs) = (catalog(), name::<SubscriptionName>("jobs"));
    let first = catalog.topic_or_create(&orders()).await.unwrap();
    let second = catalog.topic_or_create(&name("refunds")).await.unwrap();
    set(&catalog, "jobs", "share.auto.offset.reset", Some("earliest")).await.unwrap();
    let made = catalog.ensure_share_group(&first, &jobs).await.unwrap();
    assert_eq!(
        (made.kind(), made.start, made.replicated),
        (SubscriptionKind::ShareGroup, Position::Earliest, true)
    );

    for topic in [&first, &second] {
        refused(catalog.ensure_group(topic, &jobs).await, ErrorCode::BUSY, "is a share group of topic");
    }
    let subscribed = catalog.ensure_subscription(&first, &jobs, Position::Latest, true).await;
    refused(subscribed, ErrorCode::BUSY, "is a share group of topic");
    catalog.delete_subscription(&orders(), &jobs).await.unwrap();
    catalog.ensure_group(&second, &jobs).await.unwrap();
    refused(catalog.ensure_share_group(&first, &jobs).await, ErrorCode::BUSY, "is a consumer group of topic");
}

#[tokio::test(start_paused = true)]
async fn a_config_is_checked_and_an_unset_one_leaves_nothing_behind() {
    let catalog = catalog();
    for config in GROUP_CONFIGS {
        set(&catalog, "g", config.name, Some(config.default)).await.unwrap();
        refused(set(&catalog, "g", config.name, Some("-1")).await, ErrorCode::INVALID, "must be");
        set(&catalog, "g", config.name, None).await.unwrap();
    }
    refused(set(&catalog, "g", "share.auto.reset", Some("latest")).await, ErrorCode::INVALID, "is unknown");
    refused(set(&catalog, "g", "share.session.timeout.ms", Some("3000")).await, ErrorCode::INVALID, "below");
    let stored = catalog.0.local.get(&Scope::Namespace(public())).await.unwrap().unwrap();
    assert_eq!(stored.value.group_configs.len(), 0);

    for wrong in ["by_duration:-PT1H", "by_duration:1h", "by_duration:P1M", "by_duration"] {
        refused(
            set(&catalog, "g", "share.auto.offset.reset", Some(wrong)).await,
            ErrorCode::INVALID,
            "must be",
        );
    }
    set(&catalog, "g", "share.auto.offset.reset", Some("by_duration:P1DT0.5S")).await.unwrap();
    let configs = catalog.group_configs(&public(), &name("g")).await.unwrap();
    assert_eq!(configs.share_start(Timestamp(86_401_000)), Position::Time(Timestamp(500)));
    assert_eq!(catalog.group_configs(&public(), &name("h")).await.unwrap(), GroupConfigs::default());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_has_room_for_so_many_configs_and_they_are_among_its_settings() {
    let catalog = catalog();
    let group = |number: u32| format!("{number:0250}");
    let mut outcomes = Vec::new();
    for number in 0..500 {
        outcomes.push(set(&catalog, &group(number), "share.auto.offset.reset", Some("earliest")).await);
    }
    assert!(outcomes[..400].iter().all(Result::is_ok));
    refused(outcomes.pop().unwrap(), ErrorCode::INVALID, "which is the limit");
    set(&catalog, &group(0), "share.auto.offset.reset", None).await.unwrap();

    let stored = catalog.0.local.get(&Scope::Namespace(public())).await.unwrap().unwrap().value;
    let mut rebuilt = crate::Definition::default();
    stored.settings().store_in(&mut rebuilt);
    assert_eq!(rebuilt.group_configs, stored.group_configs);
    assert!(!Settings::is_of_first_version(&format!("{}{}", Settings::GROUP, group(1))));
}
