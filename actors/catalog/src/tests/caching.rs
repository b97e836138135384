//! The cache and the change feed.

use geminga_metadata::Reach;
use geminga_protocol::messaging::Position;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout};

use super::*;
use crate::CatalogChange;
use crate::cache::Cache;
use crate::feed::RECONCILE_EVERY;

/// A catalog that is following the store, and its feed.
async fn follower(store: &MemoryStore) -> (Catalog, Receiver<CatalogChange>) {
    let catalog = broker(store, 2);
    catalog.ready().await.unwrap();
    let mut feed = catalog.changes();
    tokio::spawn(catalog.run());
    hear(&mut feed, CatalogChange::Anything).await;
    (catalog, feed)
}

async fn hear(feed: &mut Receiver<CatalogChange>, change: CatalogChange) {
    timeout(RECONCILE_EVERY / 2, async { while feed.recv().await.unwrap() != change {} }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn another_brokers_change_is_cached_before_it_is_announced() {
    let store = MemoryStore::new();
    let writer = broker(&store, 1);
    let id = writer.topic_or_create(&orders()).await.unwrap().id;
    let (reader, mut feed) = follower(&store).await;
    let seen = async || {
        reader.topic_by_id(id).await.unwrap().map(|topic| (topic.partitions, topic.policies.replicas))
    };
    assert_eq!(seen().await, Some((1, 3)));

    writer.update_topic(&orders(), Some(2), &Default::default()).await.unwrap();
    hear(&mut feed, CatalogChange::Topic(id)).await;
    assert_eq!(seen().await, Some((2, 3)));
    writer.update_namespace(&public(), &policies(|set| set.replicas = Some(5)).into()).await.unwrap();
    hear(&mut feed, CatalogChange::PoliciesAbove).await;
    assert_eq!(seen().await, Some((2, 5)));
    writer.create_subscription(&orders(), &name("a/udit"), Position::Latest, false).await.unwrap();
    hear(&mut feed, CatalogChange::Subscription(id, name("a/udit"))).await;
    writer.delete_topic(&orders()).await.unwrap();
    writer.trash().purge(&all_named(orders())).await.unwrap();
    hear(&mut feed, CatalogChange::Topic(id)).await;
    hear(&mut feed, CatalogChange::Chores).await;
    assert_eq!(seen().await, None);
}

#[tokio::test(start_paused = true)]
async fn cached_topics_are_served_at_once_through_an_outage_and_catch_up_after_it() {
    let store = MemoryStore::new();
    let link = store.client(1);
    let (reader, mut feed) = follower(&link).await;
    let topic = reader.topic_or_create(&orders()).await.unwrap();
    link.set_reach(Reach::CutOff);
    broker(&store, 1).update_topic(&orders(), Some(2), &Default::default()).await.unwrap();
    tokio::time::sleep(3 * RECONCILE_EVERY).await;
    refused(reader.topic_fresh(&orders()).await, ErrorCode::UNAVAILABLE, "metadata store");

    let start = Instant::now();
    assert_eq!(reader.topic_or_create(&orders()).await.as_ref(), Ok(&topic));
    assert_eq!(reader.topic_by_id(topic.id).await, Ok(Some(topic)));
    assert!(start.elapsed().is_zero());

    link.set_reach(Reach::Connected);
    hear(&mut feed, CatalogChange::Anything).await;
    assert_eq!(reader.topic(&orders()).await.unwrap().partitions, 2);
}

#[tokio::test(start_paused = true)]
async fn an_idle_catalog_announces_nothing() {
    let (_catalog, mut feed) = follower(&MemoryStore::new()).await;
    assert!(timeout(10 * RECONCILE_EVERY, feed.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let catalog = catalog();
    let cache = Cache::new(catalog.0.local.clone(), 32);
    let busy = catalog.topic_or_create(&orders()).await.unwrap();
    let first = catalog.topic_or_create(&name("t0")).await.unwrap();
    cache.get(&Scope::Topic(orders())).await.unwrap();
    for number in 0..100 {
        let topic = catalog.topic_or_create(&name(&format!("t{number}"))).await.unwrap();
        assert!(cache.get(&Scope::Topic(topic.name)).await.unwrap().is_some());
        assert!(cache.get(&Scope::Topic(name(&format!("missing{number}")))).await.unwrap().is_none());
        assert!(cache.scopes().len() <= 32 && cache.name_of(busy.id).is_some());
        cache.get(&Scope::Topic(orders())).await.unwrap();
    }
    assert_eq!(cache.name_of(first.id), None);
}
