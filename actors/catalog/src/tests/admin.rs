//! Tenants, namespaces, topics and policies.

use futures::future::join_all;
use geminga_metadata::{Faults, Outcome};
use geminga_protocol::policy::PolicyChange;

use super::*;
use crate::{Definition, rules};

#[tokio::test(start_paused = true)]
async fn the_built_ins_are_made_at_the_first_start_only() {
    let store = MemoryStore::new();
    let first = broker(&store, 1);
    assert_eq!(first.list_namespaces(&name("public"), None).await.unwrap(), [public()]);
    first.delete_namespace(&public()).await.unwrap();
    refused(
        broker(&store, 2).topic_or_create(&orders()).await,
        ErrorCode::NOT_FOUND,
        "namespace public/default",
    );
}

#[tokio::test(start_paused = true)]
async fn errors_name_the_level_that_is_in_the_way() {
    let (catalog, none) = (catalog(), Policies::default);
    let (tenant, namespace, topic) = (name("acme"), name("acme/prod"), name("acme/prod/orders"));
    refused(catalog.create_topic(&topic, None, none()).await, ErrorCode::NOT_FOUND, "tenant acme");
    catalog.create_tenant(&tenant, None, none()).await.unwrap();
    refused(catalog.list_topics(&namespace, None).await, ErrorCode::NOT_FOUND, "namespace acme/prod");
    catalog.create_namespace(&namespace, none()).await.unwrap();
    refused(catalog.update_topic(&topic, None, &none().into()).await, ErrorCode::NOT_FOUND, "topic acme");
    catalog.create_topic(&topic, None, none()).await.unwrap();
    refused(catalog.create_topic(&topic, None, none()).await, ErrorCode::ALREADY_EXISTS, "topic acme");

    refused(catalog.delete_tenant(&tenant).await, ErrorCode::BUSY, "still has namespaces");
    refused(catalog.delete_namespace(&namespace).await, ErrorCode::BUSY, "still has topics");
    catalog.delete_topic(&topic).await.unwrap();
    refused(catalog.delete_topic(&topic).await, ErrorCode::NOT_FOUND, "topic acme");
    catalog.delete_namespace(&namespace).await.unwrap();
    catalog.delete_tenant(&tenant).await.unwrap();
    assert_eq!(catalog.list_tenants(None).await.unwrap(), [name("public")]);
}

#[tokio::test(start_paused = true)]
async fn the_nearest_policy_applies_until_it_is_unset() {
    let catalog = catalog();
    let ttl = |ms| policies(|set| set.ttl_ms = Some(Limit::Max(ms)));
    let in_force = async || catalog.topic(&orders()).await.unwrap().policies.ttl_ms;
    catalog.create_topic(&orders(), None, ttl(3)).await.unwrap();
    catalog.update_tenant(&name("public"), None, &ttl(1).into()).await.unwrap();
    catalog.update_namespace(&public(), &ttl(2).into()).await.unwrap();
    assert_eq!(in_force().await, Limit::Max(3));

    let mut unset = PolicyChange::default();
    unset.unset.push("ttl_ms".into());
    catalog.update_topic(&orders(), None, &unset).await.unwrap();
    assert_eq!(in_force().await, Limit::Max(2));
    catalog.update_namespace(&public(), &unset).await.unwrap();
    assert_eq!(in_force().await, Limit::Max(1));
    assert_eq!(catalog.describe_topic(&orders()).await.unwrap().policies, Policies::default());
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_refused_and_change_nothing() {
    let catalog = catalog();
    catalog.create_topic(&orders(), Some(4), Policies::default()).await.unwrap();
    let before = catalog.describe_topic(&orders()).await.unwrap();
    let cases = [
        (Some(3), Policies::default(), "can only grow"),
        (Some(0), Policies::default(), "1 to 10000 partitions"),
        (Some(10_001), Policies::default(), "1 to 10000 partitions"),
        (None, policies(|set| set.auto_create_partitions = Some(0)), "1 to 10000 partitions"),
        (None, policies(|set| set.replicas = Some(0)), "replicas must be at least 1"),
        (None, policies(|set| set.publish_bytes_per_s = Some(Limit::Max(0))), "publish_bytes_per_s must"),
        (None, policies(|set| set.ack_quorum = Some(4)), "ack_quorum 4 is above replicas 3"),
        (None, policies(|set| set.regions = Some(vec![name("us"), name("mars")])), "no region mars"),
        (None, policies(|set| set.source_regions = Some(vec![name("usa")])), "no region usa"),
    ];
    for (partitions, set, words) in cases {
        refused(catalog.update_topic(&orders(), partitions, &set.into()).await, ErrorCode::INVALID, words);
    }
    let nowhere = catalog.create_tenant(&name("acme"), Some(Vec::new()), Policies::default()).await;
    refused(nowhere, ErrorCode::INVALID, "at least one region");
    assert_eq!(catalog.describe_topic(&orders()).await.unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_quorum_is_capped_by_the_replicas() {
    let catalog = catalog();
    catalog.create_topic(&orders(), None, policies(|set| set.replicas = Some(1))).await.unwrap();
    assert_eq!(catalog.topic(&orders()).await.unwrap().policies.ack_quorum, 1);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_keeps_to_its_allowed_regions() {
    let defaults = EffectivePolicies::default();
    let tenant = Definition { allowed_regions: Some(vec![name("eu")]), ..Definition::default() };
    let both = Definition {
        policies: policies(|set| set.regions = Some(vec![name("eu"), name("us")])),
        ..Definition::default()
    };
    let check =
        |old| rules::check(&Scope::Namespace(public()), &defaults, std::slice::from_ref(&tenant), old, &both);
    refused(check(None), ErrorCode::INVALID, "not allowed in region us");
    check(Some(&both)).unwrap();
    assert_eq!(rules::effective(&defaults, [&tenant, &both]).regions, [name("eu")]);

    let catalog = catalog();
    catalog.ready().await.unwrap();
    let (local, scope) = (&catalog.0.local, Scope::Tenant(name("public")));
    let stored = local.get(&scope).await.unwrap();
    assert_ne!(local.put(&scope, stored.as_ref(), &tenant).commit().await.unwrap(), Outcome::Conflict);
    refused(catalog.topic_or_create(&orders()).await, ErrorCode::INVALID, "connect to one of eu");
    assert_eq!(catalog.list_topics(&public(), None).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn first_use_follows_the_policy_and_makes_one_topic() {
    let store = MemoryStore::new();
    let brokers: Vec<_> = (0..8).map(|seed| broker(&store, seed)).collect();
    let set = async |change: Policies| brokers[0].update_namespace(&public(), &change.into()).await.unwrap();
    set(policies(|set| set.auto_create_partitions = Some(3))).await;
    let topics =
        join_all(brokers.iter().map(async |broker| broker.topic_or_create(&orders()).await.unwrap())).await;
    assert!(topics.iter().all(|topic| *topic == topics[0] && topic.partitions == 3 && topic.partitioned));

    set(policies(|set| set.auto_create = Some(false))).await;
    refused(brokers[1].topic_or_create(&name("other")).await, ErrorCode::NOT_FOUND, "auto_create");
}

#[tokio::test(start_paused = true)]
async fn no_topic_outlives_its_namespace_through_races_and_lost_replies() {
    let mut created = 0;
    for seed in 0..100 {
        let store = MemoryStore::new();
        let [maker, deleter] = [2 * seed, 2 * seed + 1].map(|seed| {
            let (link, delay_max) = (store.client(seed), Duration::from_millis(20));
            link.set_faults(Faults { delay_max, late_percent: 20, late_max: delay_max, ..Faults::default() });
            broker(&link, seed)
        });
        let (topic, namespace) = (orders(), public());
        let (made, deleted) = futures::join!(
            maker.create_topic(&topic, None, Policies::default()),
            deleter.delete_namespace(&namespace)
        );
        assert_ne!(made.is_ok(), deleted.is_ok(), "seed {seed}: {made:?} {deleted:?}");
        created += usize::from(made.is_ok());
    }
    assert!((1..100).contains(&created), "both sides win at times");
}

#[tokio::test(start_paused = true)]
async fn listings_and_walks_are_paged_ordered_and_complete() {
    let catalog = catalog();
    catalog.create_namespace(&name("public/default2"), Policies::default()).await.unwrap();
    catalog.topic_or_create(&name("public/default2/t")).await.unwrap();
    let mut names: Vec<TopicName> = (0..600).map(|number| name(&format!("t{number}"))).collect();
    names.push(name("non-persistent://t1"));
    names.sort();
    for name in &names {
        catalog.create_topic(name, None, Policies::default()).await.unwrap();
    }
    let mut listed = catalog.list_topics(&public(), None).await.unwrap();
    assert_eq!(listed.len(), Metadata::PAGE_MAX);
    listed.extend(catalog.list_topics(&public(), listed.last()).await.unwrap());
    assert_eq!(listed, names);
    for after in [names.last().unwrap(), &name("zoo/default/a")] {
        assert_eq!(catalog.list_topics(&public(), Some(after)).await.unwrap(), []);
    }

    for (scope, count) in [(Scope::Tenant(name("public")), 602), (Scope::Namespace(public()), 601)] {
        let first = catalog.topic_ids(&scope, None).await.unwrap();
        let second = catalog.topic_ids(&scope, first.next.as_ref()).await.unwrap();
        let ids: std::collections::BTreeSet<_> = first.ids.iter().chain(&second.ids).collect();
        assert_eq!((ids.len(), second.next.as_ref()), (count, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_review_that_is_queued_again_is_not_finished_by_the_old_listing() {
    let catalog = catalog();
    let change = async |replicas| {
        catalog
            .update_namespace(&public(), &policies(|set| set.replicas = Some(replicas)).into())
            .await
            .unwrap();
    };
    change(4).await;
    let old = catalog.chores(None).await.unwrap().remove(0);
    change(5).await;
    catalog.finish_chore(&old).await.unwrap();
    assert_eq!(chores(&catalog).await, [ChoreKind::Review(Scope::Namespace(public()))]);
    catalog.finish_chore(&catalog.chores(None).await.unwrap()[0]).await.unwrap();
    change(5).await;
    assert_eq!(chores(&catalog).await, []);
}
