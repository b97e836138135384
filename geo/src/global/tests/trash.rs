//! Restoring and purging, in every region.

use geminga_broker::REGION_LEVELS;
use geminga_catalog::{Config, Deletion, Fate, Hearing, Incarnation, Trashed, TrashedSize};
use geminga_protocol::Timestamp;
use geminga_protocol::schema::{Schema, SchemaKind};

use super::*;

/// An instance whose regions both have `orders`, with a schema. Returns its id.
async fn with_orders() -> (MemoryStore, Node, Node, TopicId) {
    let (global, us, eu) = instance().await;
    us.catalog.create_topic(&orders(), Some(2), policies(|set| set.ttl_ms = Some(HOUR))).await.unwrap();
    us.catalog.upload_schema(&orders(), &SchemaKind::String.into()).await.unwrap();
    eu.global.sync().await.unwrap();
    let id = eu.catalog.topic(&orders()).await.unwrap().id;
    (global, us, eu, id)
}

#[tokio::test(start_paused = true)]
async fn a_region_that_was_away_gives_its_data_to_the_topic_whatever_it_is_called_by_now() {
    let (global, us, eu, id) = with_orders().await;
    eu.cut_off().await;
    for (from, to) in [("orders", "b"), ("b", "a")] {
        us.catalog.delete_topic(&name(from)).await.unwrap();
        us.catalog.trash().restore(&all_named(from), Some(&name(to))).await.unwrap();
    }
    us.catalog.topic_or_create(&orders()).await.unwrap();
    let topics = us.topics().await;
    assert_eq!((topics[0].id, topics[0].policies.ttl_ms), (id, HOUR));

    eu.reconnect();
    until(async || eu.topics().await == topics).await;
    let ap = Node::start("ap", &MemoryStore::new(), &global, 3).await;
    for node in [&us, &eu, &ap] {
        assert_eq!(
            node.catalog.schema(&name("a"), None).await.unwrap().schema,
            Schema::from(SchemaKind::String)
        );
        assert_eq!((node.trashed().await, node.buried().await), (vec![], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_reaches_a_region_that_was_away_even_through_a_lost_global_store() {
    let (global, us, eu, id) = with_orders().await;
    eu.cut_off().await;
    us.catalog.delete_topic(&orders()).await.unwrap();
    us.catalog.trash().restore(&all_named("orders"), Some(&name("b"))).await.unwrap();
    us.catalog.delete_topic(&name("b")).await.unwrap();
    us.catalog.trash().purge(&all_named("b")).await.unwrap();
    assert_eq!(us.buried().await, [id]);
    global.restore(&MemoryStore::new().snapshot());
    us.global.sync().await.unwrap();

    // It has heard late, so it erases the topic once its broker has found nothing newer in it.
    eu.reconnect();
    let bin = eu.catalog.trash().bin();
    until(async || match bin.of_name(&name("b")).await.unwrap().pop() {
        Some(entry) => bin.is_purged(&entry.value).await.unwrap(),
        None => false,
    })
    .await;
    assert_eq!((eu.trashed().await, eu.topics().await), (vec![id], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_not_deleted_while_a_region_has_no_trash() {
    let (global, us, _eu, _) = with_orders().await;
    let publish_level = async |region: &str| {
        let txn = Metadata::new(global.clone()).txn().put(&format!("{REGION_LEVELS}{region}"), &());
        txn.commit().await.unwrap().committed().unwrap();
    };
    publish_level("us").await;
    let refusal = us.catalog.delete_topic(&orders()).await.unwrap_err().to_string();
    assert!(refusal.contains("region eu runs Geminga 0.1.0"), "{refusal}");
    publish_level("eu").await;
    us.catalog.delete_topic(&orders()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_purge_reaches_a_region_that_still_has_what_this_one_has_erased() {
    let (_, us, eu, id) = with_orders().await;
    us.catalog.delete_topic(&orders()).await.unwrap();
    let bin = us.catalog.trash().bin();
    bin.erase(&bin.of_name(&orders()).await.unwrap()[0], "a disk is full").await.unwrap();
    until(async || eu.trashed().await == [id]).await;
    // Nothing here says any more whose it was, so the namespace's present admin may not.
    let as_its_admin = Selection { orphans: false, ..all_named("orders") };
    assert_eq!(us.catalog.trash().purge(&as_its_admin).await.unwrap_err().code(), ErrorCode::NOT_FOUND);
    us.catalog.trash().purge(&all_named("orders")).await.unwrap();
    until(async || eu.buried().await == [id]).await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_with_no_id_spares_an_earlier_topic_of_the_name_that_only_another_region_has() {
    let (_, us, eu, first) = with_orders().await;
    us.catalog.delete_topic(&orders()).await.unwrap();
    let bin = us.catalog.trash().bin();
    bin.erase(&bin.of_name(&orders()).await.unwrap()[0], "a disk is full").await.unwrap();
    us.catalog.topic_or_create(&orders()).await.unwrap();
    us.catalog.delete_topic(&orders()).await.unwrap();
    us.catalog.trash().purge(&all_named("orders")).await.unwrap();
    eu.global.sync().await.unwrap();
    assert_eq!(eu.trashed().await, [first]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_a_clock_stamped_in_the_future_says_nothing_of_what_came_before_it() {
    let (_, _, eu, id) = with_orders().await;
    let (of, now) = (Incarnation { topic: orders(), id }, Timestamp(1000));
    let purged =
        Deletion { fate: Fate::Purged, trash_ms: None, at: Some(Timestamp(9000)), region: Some(name("us")) };
    let config = Config::local(&Metadata::new(eu.local.clone()));
    assert!(config.deletions().apply(&of, &purged, Hearing { at: now, late: true }).await.unwrap());
    let entry = config.bin().of_name(&orders()).await.unwrap().pop().unwrap().value;
    let size = Some(TrashedSize { ledgers: 1, bytes: 1, last_append: Some(now) });
    assert!(Trashed { size, ..entry }.outlasts_a_purge());
}

#[tokio::test(start_paused = true)]
async fn an_older_global_store_does_not_delete_a_restored_topic_again() {
    let (global, us, eu, id) = with_orders().await;
    let live = global.snapshot();
    us.catalog.delete_topic(&orders()).await.unwrap();
    let deleted = global.snapshot();
    eu.catalog.trash().restore(&all_named("orders"), None).await.unwrap();
    for backup in [deleted, live] {
        global.restore(&backup);
        for node in [&us, &eu, &us] {
            node.global.sync().await.unwrap();
        }
        assert_eq!(us.topics().await, eu.topics().await);
        assert_eq!((us.topics().await[0].id, us.trashed().await), (id, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_brings_a_deleted_namespace_and_tenant_back_everywhere_with_their_rights() {
    let (_, us, eu, id) = with_orders().await;
    grant(&us.catalog, "billing").await;
    us.set(|set| set.retention_ms = Some(Limit::Unlimited)).await;
    let before = us.in_force("orders").await;
    us.catalog.delete_topic(&orders()).await.unwrap();
    us.catalog.delete_namespace(&NamespaceName::public_default()).await.unwrap();
    us.catalog.delete_tenant(&name("public")).await.unwrap();
    until(async || eu.catalog.list_tenants(None).await.unwrap().is_empty()).await;

    eu.catalog.trash().restore(&all_named("orders"), None).await.unwrap();
    for node in [&us, &eu] {
        node.global.sync().await.unwrap();
        let topic = node.topics().await.remove(0);
        assert_eq!((topic.id, &topic.policies), (id, &before));
        assert_eq!(node.roles().await, ["billing"]);
    }
}
