//! With the global store away, and afterwards.

use geminga_catalog::Scope;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_outage_stops_only_changes_even_across_a_restart() {
    let (global, us, eu) = instance().await;
    us.catalog.create_topic(&orders(), Some(2), Policies::default()).await.unwrap();
    until(async || eu.topics().await.len() == 1 && eu.peers_of("us").len() == 1).await;
    let restarted = Node::idle("eu", &eu.local, &global, 3);
    restarted.uplink.set_reach(Reach::CutOff);
    drop(eu);
    let eu = restarted.running();

    let start = Instant::now();
    let topic = eu.catalog.topic_or_create(&orders()).await.unwrap();
    assert_eq!(topic, us.catalog.topic(&orders()).await.unwrap());
    eu.catalog.ensure_subscription(&topic, &name("audit"), Default::default(), true).await.unwrap();
    assert!(start.elapsed().is_zero());
    until(async || eu.peers_of("us") == ["us-1:7653"]).await;

    let refusal = eu.catalog.delete_topic(&orders()).await.unwrap_err();
    assert!(
        refusal.code() == ErrorCode::UNAVAILABLE && refusal.to_string().contains("global store"),
        "{refusal}"
    );
    sleep(Duration::from_secs(60)).await;
    assert_eq!(us.peers_of("eu"), ["eu-2:7653"], "a region that is cut off stays known");
}

#[tokio::test(start_paused = true)]
async fn a_topic_first_used_in_an_outage_is_adopted() {
    let (_, us, eu) = instance().await;
    eu.cut_off().await;
    let start = Instant::now();
    let provisional = eu.catalog.topic_or_create(&orders()).await.unwrap();
    assert!(provisional.incarnation.is_none() && start.elapsed().is_zero());

    eu.reconnect();
    let adopted = Topic { incarnation: Some(provisional.id), ..provisional };
    until(async || us.topics().await == [adopted.clone()] && eu.topics().await == [adopted.clone()]).await;
    let chores = eu.catalog.chores(None).await.unwrap();
    assert!(
        chores.iter().any(|chore| chore.kind == ChoreKind::Review(Scope::Topic(orders()))),
        "idle partitions ship"
    );
}

#[tokio::test(start_paused = true)]
async fn two_provisional_topics_of_one_name_merge_and_keep_their_data() {
    let (_, us, eu) = instance().await;
    us.cut_off().await;
    let four = policies(|set| set.auto_create_partitions = Some(4));
    eu.catalog.update_namespace(&NamespaceName::public_default(), &four.into()).await.unwrap();
    eu.cut_off().await;
    let small = us.catalog.topic_or_create(&orders()).await.unwrap();
    let large = eu.catalog.topic_or_create(&orders()).await.unwrap();
    assert_eq!((small.partitions, large.partitions), (1, 4));

    us.reconnect();
    until(async || us.topics().await[0].incarnation.is_some()).await;
    eu.reconnect();
    for (node, before) in [(&eu, &large), (&us, &small)] {
        let merged =
            |topic: &Topic| (topic.id, topic.incarnation, topic.partitions) == (before.id, Some(small.id), 4);
        until(async || merged(&node.topics().await[0])).await;
        assert_eq!(node.trashed().await, []);
    }

    us.catalog.delete_topic(&orders()).await.unwrap();
    until(async || eu.trashed().await == [large.id]).await;
}

#[tokio::test(start_paused = true)]
async fn no_tombstone_erases_a_provisional_topic() {
    let (_, us, eu) = instance().await;
    eu.cut_off().await;
    let provisional = eu.catalog.topic_or_create(&orders()).await.unwrap();
    us.catalog.topic_or_create(&orders()).await.unwrap();
    us.catalog.delete_topic(&orders()).await.unwrap();
    us.catalog.delete_namespace(&NamespaceName::public_default()).await.unwrap();
    us.catalog.delete_tenant(&name("public")).await.unwrap();

    eu.reconnect();
    until(async || eu.topics().await[0].incarnation.is_some()).await;
    let (here, there) = (eu.topics().await.remove(0), us.catalog.topic(&orders()).await.unwrap());
    assert_eq!((here.id, here.incarnation), (provisional.id, there.incarnation));
    assert_eq!(eu.trashed().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_was_away_catches_up_on_deletions_and_new_incarnations() {
    let (_, us, eu) = instance().await;
    let (gone, remade) = (name("public/old/gone"), orders());
    us.catalog.create_namespace(&name("public/old"), Policies::default()).await.unwrap();
    let mut old_ids = Vec::new();
    for topic in [&gone, &remade] {
        us.catalog.create_topic(topic, Some(8), Policies::default()).await.unwrap();
        old_ids.push(eu.catalog.topic(topic).await.unwrap().id);
    }
    old_ids.sort();
    eu.cut_off().await;
    us.catalog.delete_topic(&gone).await.unwrap();
    us.catalog.delete_namespace(&name("public/old")).await.unwrap();
    us.catalog.delete_topic(&remade).await.unwrap();
    let new = us.catalog.topic_or_create(&remade).await.unwrap();

    eu.reconnect();
    until(async || eu.trashed().await == old_ids).await;
    eu.global.sync().await.unwrap();
    assert_eq!(eu.topics().await, [new]);
    for node in [&us, &eu] {
        assert_eq!(
            node.catalog.list_namespaces(&name("public"), None).await.unwrap(),
            [NamespaceName::public_default()]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_global_store_is_refilled_and_erases_nothing() {
    let (_, us, eu) = instance().await;
    us.catalog.create_topic(&orders(), Some(3), policies(|set| set.replicas = Some(5))).await.unwrap();
    let before = us.topics().await;
    let local = us.local.clone();
    drop((us, eu));

    let empty = MemoryStore::new();
    let us = Node::start("us", &local, &empty, 3).await;
    let ap = Node::start("ap", &MemoryStore::new(), &empty, 4).await;
    assert_eq!([us.topics().await, ap.topics().await], [before.clone(), before]);
    assert_eq!(us.trashed().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_stood_alone_brings_its_topics_along() {
    let (global, us, _) = instance().await;
    let (local, env) = (MemoryStore::new(), Env::simulated(9, Arc::new(Tcp)));
    let alone = Catalog::new(Metadata::new(local.clone()), env, name("ap"), EffectivePolicies::default());
    let id = alone.topic_or_create(&orders()).await.unwrap().id;
    Node::start("ap", &local, &global, 3).await;
    assert_eq!(us.catalog.topic(&orders()).await.unwrap().incarnation, Some(id));
}
