//! With the global store up.

use geminga_metadata::Faults;

use super::*;

#[tokio::test(start_paused = true)]
async fn regions_learn_each_others_live_brokers() {
    let (global, us, eu) = instance().await;
    let second = Node::start("us", &us.local, &global, 3).await;
    let third = Node::start("us", &us.local, &global, 4).await;
    until(async || eu.peers_of("us") == ["us-1:7653", "us-3:7653", "us-4:7653"]).await;
    assert_eq!(eu.catalog.regions(), [name("eu"), name("us")]);

    second.global.close().await.unwrap();
    drop(third);
    until(async || eu.peers_of("us") == ["us-1:7653"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_is_read_back_at_once_and_reaches_the_other_region() {
    let (_, us, eu) = instance().await;
    us.catalog.create_topic(&orders(), Some(2), Policies::default()).await.unwrap();
    let id = eu.catalog.topic(&orders()).await.unwrap().id;
    let both = policies(|set| set.regions = Some(vec![name("us"), name("eu")]));
    us.catalog.update_namespace(&NamespaceName::public_default(), &both.into()).await.unwrap();
    us.catalog.update_topic(&orders(), Some(5), &Default::default()).await.unwrap();

    let topic = us.catalog.topic(&orders()).await.unwrap();
    assert_eq!((topic.partitions, topic.policies.regions.len(), topic.incarnation), (5, 2, Some(id)));
    until(async || eu.catalog.topic_by_id(id).await.unwrap().as_ref() == Some(&topic)).await;

    us.catalog.delete_topic(&orders()).await.unwrap();
    assert_eq!(us.catalog.topic(&orders()).await.unwrap_err().code(), ErrorCode::NOT_FOUND);
    until(async || eu.trashed().await == [id]).await;
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_usable_in_a_region_that_has_mirrored_nothing() {
    let (global, us, _) = instance().await;
    let topic = name("acme/prod/orders");
    us.catalog.create_tenant(&name("acme"), None, Policies::default()).await.unwrap();
    us.catalog.create_namespace(&name("acme/prod"), Policies::default()).await.unwrap();
    us.catalog.create_topic(&topic, Some(3), Policies::default()).await.unwrap();
    let ap = Node::idle("ap", &MemoryStore::new(), &global, 3);
    assert_eq!(ap.catalog.topic_or_create(&topic).await, us.catalog.topic(&topic).await);
}

#[tokio::test(start_paused = true)]
async fn first_use_in_two_regions_at_once_gives_one_id() {
    let (_, us, eu) = instance().await;
    for node in [&us, &eu] {
        node.uplink.set_faults(Faults { delay_max: Duration::from_millis(75), ..Faults::default() });
    }
    for number in 0..20 {
        let topic = name(&format!("t{number}"));
        let (here, there) =
            futures::join!(us.catalog.topic_or_create(&topic), eu.catalog.topic_or_create(&topic));
        assert_eq!(here.unwrap(), there.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_region_gets_every_page_and_resets_nothing() {
    let global = MemoryStore::new();
    let us = Node::idle("us", &MemoryStore::new(), &global, 1);
    let (namespace, change) = (NamespaceName::public_default(), policies(|set| set.replicas = Some(5)));
    us.catalog.update_namespace(&namespace, &change.into()).await.unwrap();
    for number in 0..=Metadata::PAGE_MAX {
        us.catalog.create_topic(&name(&format!("t{number:04}")), None, Policies::default()).await.unwrap();
    }
    let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
    let first = ap.catalog.list_topics(&namespace, None).await.unwrap();
    assert_eq!(ap.catalog.list_topics(&namespace, first.last()).await.unwrap(), [name("t0500")]);
    assert_eq!(ap.catalog.describe_namespace(&namespace).await.unwrap().effective.replicas, 5);
}

#[tokio::test(start_paused = true)]
async fn a_new_region_does_not_bring_deleted_built_ins_back() {
    let (global, us, _) = instance().await;
    us.catalog.delete_namespace(&NamespaceName::public_default()).await.unwrap();
    us.catalog.delete_tenant(&name("public")).await.unwrap();
    let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
    assert_eq!(ap.catalog.list_tenants(None).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn regions_and_the_instance_can_share_one_store() {
    let store = Metadata::in_memory();
    let [us, eu] = [("us", 1), ("eu", 2)].map(|(region, seed)| {
        Global::new(
            store.scoped(region),
            store.scoped("global"),
            Env::simulated(seed, Arc::new(Tcp)),
            name(region),
        )
    });
    futures::try_join!(us.sync(), eu.sync()).unwrap();
    let [us, eu] = [us, eu].map(|global| global.catalog(EffectivePolicies::default()));
    let both = policies(|set| set.regions = Some(vec![name("eu"), name("us")]));
    us.create_topic(&orders(), None, both).await.unwrap();
    us.create_subscription(&orders(), &name("audit"), Default::default(), false).await.unwrap();
    assert_eq!(eu.topic(&orders()).await, us.topic(&orders()).await);
    assert_eq!(eu.list_subscriptions(&orders(), None).await.unwrap(), []);
}
