//! A region that has run alone joins an instance.

use geminga_protocol::policy::{BacklogAction, PolicyChange, UnshippedAction};

use super::*;

/// Region `us` on its own, and its store.
fn alone() -> (Catalog, MemoryStore) {
    let (local, env) = (MemoryStore::new(), Env::simulated(9, Arc::new(Tcp)));
    (Catalog::new(Metadata::new(local.clone()), env, name("us"), EffectivePolicies::default()), local)
}

async fn new_instance() -> (MemoryStore, Node) {
    let global = MemoryStore::new();
    let eu = Node::start("eu", &MemoryStore::new(), &global, 2).await;
    (global, eu)
}

/// Every policy by which something is erased, skipped or copied less, set to do just that.
fn harsh(set: &mut Policies) {
    let little = Some(Limit::Max(1000));
    (set.retention_ms, set.retention_bytes, set.ttl_ms, set.trash_ms) = (little, little, little, little);
    (set.backlog_bytes, set.backlog_action) = (little, Some(BacklogAction::DropOldest));
    (set.unshipped_bytes, set.unshipped_action) = (little, Some(UnshippedAction::Drop));
    (set.replicas, set.ack_quorum, set.chunk_expiry_ms) = (Some(1), Some(1), Some(1000));
    set.compacted_expires = Some(true);
}

#[tokio::test(start_paused = true)]
async fn an_empty_instance_takes_the_settings_and_rights_of_a_region_that_joins() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    let forever = policies(|set| set.retention_ms = Some(Limit::Unlimited));
    us.update_namespace(&NamespaceName::public_default(), &forever.into()).await.unwrap();
    us.update_tenant(&name("public"), None, &policies(|set| set.ttl_ms = Some(HOUR)).into()).await.unwrap();
    grant(&us, "billing").await;
    let before = us.topic_or_create(&orders()).await.unwrap().policies;

    let us = Node::start("us", &local, &global, 1).await;
    eu.global.sync().await.unwrap();
    for node in [&us, &eu] {
        assert_eq!(node.in_force("orders").await, before);
        assert_eq!(node.roles().await, ["billing"]);
    }
    assert_eq!(us.catalog.describe_topic(&orders()).await.unwrap().policies, Policies::default());
}

#[tokio::test(start_paused = true)]
async fn a_setting_beats_a_default_but_costs_no_topic_anything_whichever_side_has_it() {
    for (is_on_tenant, is_the_joiners) in [(true, true), (true, false), (false, true), (false, false)] {
        let ((us, local), (global, eu)) = (alone(), new_instance().await);
        let (strict, lenient) = if is_the_joiners { (&us, &eu.catalog) } else { (&eu.catalog, &us) };
        let change = PolicyChange::from(policies(harsh));
        if is_on_tenant {
            strict.update_tenant(&name("public"), None, &change).await.unwrap();
        } else {
            strict.update_namespace(&NamespaceName::public_default(), &change).await.unwrap();
        }
        let brief = strict.topic_or_create(&name("brief")).await.unwrap().policies;
        let kept = lenient.topic_or_create(&name("kept")).await.unwrap();

        // Not even for a moment, as a partition would see it.
        let watcher = eu.catalog.clone();
        let watch = async {
            loop {
                let seen = watcher.topic_by_id(kept.id).await.unwrap().filter(|_| is_the_joiners);
                assert!(seen.is_none_or(|seen| seen.policies == kept.policies));
                watcher.describe_namespace(&NamespaceName::public_default()).await.unwrap();
            }
        };
        let join = async {
            let us = Node::start("us", &local, &global, 1).await;
            eu.global.sync().await.unwrap();
            us.global.sync().await.unwrap();
            us
        };
        let us = tokio::select! { biased; us = join => us, () = watch => unreachable!() };
        for node in [&us, &eu] {
            assert_eq!(node.in_force("kept").await, kept.policies);
            assert_eq!(node.in_force("brief").await, brief);
            assert_eq!(node.catalog.topic_or_create(&name("new")).await.unwrap().policies, brief);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_settings_the_one_that_keeps_more_holds_until_an_operator_changes_it() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    let long = policies(|set| (set.retention_ms, set.replicas) = (Some(Limit::Unlimited), Some(1)));
    us.update_namespace(&NamespaceName::public_default(), &long.into()).await.unwrap();
    us.topic_or_create(&orders()).await.unwrap();
    eu.set(|set| (set.retention_ms, set.replicas) = (Some(HOUR), Some(5))).await;

    let us = Node::start("us", &local, &global, 1).await;
    let merged = us.in_force("orders").await;
    assert_eq!((merged.retention_ms, merged.replicas), (Limit::Unlimited, 5));
    eu.set(|set| set.retention_ms = Some(HOUR)).await;
    until(async || us.in_force("orders").await.retention_ms == HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn two_topics_of_one_name_become_one_that_keeps_what_either_did() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    let compacted = policies(|set| set.compaction_bytes = Some(Limit::Max(1000)));
    us.create_topic(&orders(), None, compacted).await.unwrap();
    let before = us.topic(&orders()).await.unwrap();
    eu.catalog.create_topic(&orders(), None, policies(harsh)).await.unwrap();

    let us = Node::start("us", &local, &global, 1).await;
    eu.global.sync().await.unwrap();
    assert_eq!(us.catalog.topic(&orders()).await.unwrap().id, before.id);
    assert_eq!(
        [us.in_force("orders").await, eu.in_force("orders").await],
        [(); 2].map(|()| before.policies.clone())
    );
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_the_joiner_has_merged_by_its_own_policies_keeps_no_less_in_a_region_that_was_away() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    let kept = eu.catalog.topic_or_create(&orders()).await.unwrap().policies.retention_ms;
    let brief = policies(|set| set.retention_ms = Some(HOUR));
    us.update_namespace(&NamespaceName::public_default(), &brief.into()).await.unwrap();
    us.create_topic(&orders(), None, policies(|set| set.retention_ms = Some(Limit::Max(7_200_000))))
        .await
        .unwrap();

    eu.cut_off().await;
    let us = Node::start("us", &local, &global, 1).await;
    eu.reconnect();
    until(async || eu.global.sync().await.is_ok()).await;
    assert_eq!(eu.in_force("orders").await.retention_ms, kept);
    until(async || us.in_force("orders").await.retention_ms == kept).await;
}

#[tokio::test(start_paused = true)]
async fn the_instances_roles_get_no_rights_over_what_a_joining_region_has_in_its_trash() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    us.topic_or_create(&name("secret")).await.unwrap();
    us.delete_topic(&name("secret")).await.unwrap();
    grant(&eu.catalog, "theirs").await;
    assert_eq!(Node::start("us", &local, &global, 1).await.roles().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_rights_differ_is_joined_only_once_an_operator_has_made_them_the_same() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    us.topic_or_create(&name("secret")).await.unwrap();
    grant(&eu.catalog, "theirs").await;
    eu.catalog.topic_or_create(&orders()).await.unwrap();

    let us = Node::start("us", &local, &global, 1).await;
    let problems = &us.global.0.env.problems;
    grant(&us.catalog, "ours").await;
    sleep(Duration::from_secs(60)).await;
    assert_eq!([us.roles().await, eu.roles().await], [["ours"], ["theirs"]]);
    assert_eq!((us.topics().await.len(), eu.topics().await.len()), (1, 1));
    assert!(problems.list()[0].message.starts_with("namespace public/default has other rights"));

    grant(&us.catalog, "theirs").await;
    grant(&eu.catalog, "ours").await;
    until(async || eu.topics().await.len() == 2).await;
    us.catalog.topic(&orders()).await.unwrap();
    assert!(problems.list().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_region_with_no_topics_takes_the_instances_rights_and_adds_none() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    grant(&us, "ours").await;
    grant(&eu.catalog, "theirs").await;
    assert_eq!(Node::start("us", &local, &global, 1).await.roles().await, ["theirs"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_region_makes_no_exception_to_a_change_that_another_has_missed() {
    let (global, us, eu) = instance().await;
    eu.catalog.topic_or_create(&orders()).await.unwrap();
    eu.cut_off().await;
    us.set(|set| set.retention_ms = Some(HOUR)).await;
    Node::start("ap", &MemoryStore::new(), &global, 3).await;
    eu.reconnect();
    until(async || eu.in_force("orders").await.retention_ms == HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn what_a_region_deleted_while_alone_deletes_nothing_in_the_instance() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    us.topic_or_create(&orders()).await.unwrap();
    us.delete_topic(&orders()).await.unwrap();
    us.delete_namespace(&NamespaceName::public_default()).await.unwrap();
    let live = eu.catalog.topic_or_create(&orders()).await.unwrap();

    let us = Node::start("us", &local, &global, 1).await;
    assert_eq!(us.topics().await, [live]);
    assert_eq!(us.trashed().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_of_kafkas_configs_is_merged_by_itself() {
    let ((us, local), (global, eu)) = (alone(), new_instance().await);
    for (catalog, config) in [(&us, "max.message.bytes"), (&eu.catalog, "flush.ms")] {
        let set = policies(|set| set.kafka_configs = Some([(config.to_owned(), "7".to_owned())].into()));
        catalog.update_namespace(&NamespaceName::public_default(), &set.into()).await.unwrap();
    }
    us.topic_or_create(&orders()).await.unwrap();

    let us = Node::start("us", &local, &global, 1).await;
    eu.global.sync().await.unwrap();
    for node in [&us, &eu] {
        assert!(node.in_force("orders").await.kafka_configs.keys().eq(["flush.ms", "max.message.bytes"]));
    }
}
