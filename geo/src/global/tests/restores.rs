//! A store comes back empty, older or twice.

use geminga_protocol::policy::PolicyChange;

use super::*;

/// What an instance has before its backup.
async fn before_the_backup(us: &Node, eu: &Node) {
    for topic in ["gone", "again", "kept"] {
        us.catalog.topic_or_create(&name(topic)).await.unwrap();
    }
    us.catalog.create_namespace(&name("public/old"), Policies::default()).await.unwrap();
    us.catalog.delete_topic(&name("again")).await.unwrap();
    us.set(|set| set.retention_ms = Some(HOUR)).await;
    grant(&us.catalog, "fired").await;
    eu.global.sync().await.unwrap();
}

/// Changes that none of what follows may undo. Returns the topics afterwards.
async fn after_the_backup(us: &Node) -> Vec<Topic> {
    us.catalog.delete_topic(&name("gone")).await.unwrap();
    us.catalog.delete_namespace(&name("public/old")).await.unwrap();
    us.catalog.topic_or_create(&name("again")).await.unwrap();
    us.set(|set| (set.retention_ms, set.ttl_ms) = (Some(Limit::Unlimited), Some(HOUR))).await;
    revoke(&us.catalog, "fired").await;
    grant(&us.catalog, "hired").await;
    us.topics().await
}

async fn comes_to_have(node: &Node, topics: &[Topic]) {
    let namespaces = async || node.catalog.list_namespaces(&name("public"), None).await.unwrap();
    until(async || node.topics().await == topics && namespaces().await.len() == 1).await;
    assert_eq!(node.roles().await, ["hired"]);
    assert_eq!(node.buried().await, []);
}

#[tokio::test(start_paused = true)]
async fn an_older_or_empty_global_store_is_mended_under_running_nodes() {
    for is_empty in [false, true] {
        let (global, us, eu) = instance().await;
        before_the_backup(&us, &eu).await;
        let backup = if is_empty { MemoryStore::new().snapshot() } else { global.snapshot() };
        let topics = after_the_backup(&us).await;
        comes_to_have(&eu, &topics).await;

        global.restore(&backup);
        sleep(Duration::from_secs(5)).await;
        let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
        for node in [&us, &eu, &ap] {
            comes_to_have(node, &topics).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_region_mends_the_store_even_if_an_older_one_and_a_new_one_get_there_first() {
    for is_empty in [false, true] {
        let (global, us, eu) = instance().await;
        before_the_backup(&us, &eu).await;
        let backup = if is_empty { MemoryStore::new().snapshot() } else { global.snapshot() };
        let eu = { eu }.local;
        let topics = after_the_backup(&us).await;
        let us = { us }.local;

        global.restore(&backup);
        let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
        let eu = Node::start("eu", &eu, &global, 4).await;
        let us = Node::start("us", &us, &global, 5).await;
        for node in [&us, &eu, &ap] {
            comes_to_have(node, &topics).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_region_that_is_restored_undoes_nothing_and_brings_nothing_back() {
    let (global, us, eu) = instance().await;
    before_the_backup(&us, &eu).await;
    let backup = eu.local.snapshot();
    let topics = after_the_backup(&us).await;
    // More edits than an ancestry lists.
    for count in (1..=20).rev() {
        us.set(|set| set.auto_create_partitions = Some(count)).await;
    }
    comes_to_have(&eu, &topics).await;

    let local = { eu }.local;
    local.restore(&backup);
    let eu = Node::start("eu", &local, &global, 3).await;
    comes_to_have(&eu, &topics).await;
    us.global.sync().await.unwrap();
    comes_to_have(&us, &topics).await;
}

#[tokio::test(start_paused = true)]
async fn changes_to_two_copies_of_the_global_store_are_all_kept() {
    let (global, us, eu) = instance().await;
    before_the_backup(&us, &eu).await;
    us.set(|set| set.retention_bytes = Some(Limit::Max(1000))).await;
    let copy = MemoryStore::new();
    copy.restore(&global.snapshot());
    let eu = Node::start("eu", &{ eu }.local, &copy, 3).await;

    us.set(|set| (set.retention_ms, set.ttl_ms) = (Some(Limit::Max(1)), Some(HOUR))).await;
    revoke(&us.catalog, "fired").await;
    us.catalog.delete_topic(&name("gone")).await.unwrap();
    let mut change = PolicyChange::from(policies(|set| set.retention_ms = Some(Limit::Max(2))));
    change.unset.push("retention_bytes".into());
    eu.catalog.update_namespace(&NamespaceName::public_default(), &change).await.unwrap();
    grant(&eu.catalog, "hired").await;
    eu.catalog.topic_or_create(&name("made")).await.unwrap();

    let eu = Node::start("eu", &{ eu }.local, &global, 4).await;
    us.global.sync().await.unwrap();
    for node in [&us, &eu] {
        let names: Vec<_> = node.topics().await.into_iter().map(|topic| topic.name).collect();
        assert_eq!(names, [name("kept"), name("made")]);
        let kept = node.in_force("kept").await;
        assert_eq!(
            (kept.retention_ms, kept.ttl_ms, kept.retention_bytes),
            (Limit::Max(2), HOUR, Limit::Unlimited)
        );
        assert_eq!(node.roles().await, ["hired"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_global_store_undoes_no_retirement_and_no_reinstatement() {
    let (global, us, eu) = instance().await;
    let is_retired = |node: &Node| node.global.regions().borrow().get(&name("eu")).map(|eu| eu.retired);
    drop(eu);
    for retired in [true, false] {
        let backup = global.snapshot();
        us.global.retire(&name("eu"), retired).await.unwrap();
        for backup in [backup, MemoryStore::new().snapshot()] {
            global.restore(&backup);
            us.global.sync().await.unwrap();
            let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
            assert_eq!([is_retired(&us), is_retired(&ap)], [Some(retired); 2]);
        }
    }
}
