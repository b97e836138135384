//! Putting back what an older store lacks.

use super::*;
use crate::{Config, Definition, Reinstated, Relation, Topic};

/// Has a catalog take in that `topic` was live later than its store knows.
async fn reinstate(store: &MemoryStore, topic: &Topic, others_have_data: bool) -> Reinstated {
    let catalog = broker(store, 2);
    let mut rebuild = catalog.rebuild(&Metadata::new(store.clone())).await.unwrap();
    rebuild.reinstate(topic, |_| others_have_data).await.unwrap()
}

#[tokio::test]
async fn a_topic_that_has_since_been_restored_in_another_tenant_is_not_left_under_its_old_name() {
    for is_in_trash in [false, true] {
        let store = MemoryStore::new();
        let catalog = broker(&store, 1);
        let old = catalog.topic_or_create(&orders()).await.unwrap();
        if is_in_trash {
            catalog.delete_topic(&orders()).await.unwrap();
        }
        let moved = Topic { name: name("acme/shop/orders"), partitions: 3, ..old };
        assert_eq!(reinstate(&store, &moved, true).await, Reinstated::Recreated);
        assert_eq!(reinstate(&store, &moved, true).await, Reinstated::Known);

        assert_eq!(catalog.topic_fresh(&moved.name).await.unwrap(), moved);
        refused(catalog.topic_fresh(&orders()).await, ErrorCode::NOT_FOUND, "does not exist");
        assert_eq!(catalog.trash().reports().await.unwrap(), []);
    }
}

#[tokio::test]
async fn of_two_topics_with_one_name_the_listed_one_keeps_it_if_it_has_data_and_the_other_never_expires() {
    for has_data in [true, false] {
        let store = MemoryStore::new();
        let listed = broker(&store, 1).topic_or_create(&orders()).await.unwrap();
        let found = broker(&MemoryStore::new(), 3).topic_or_create(&orders()).await.unwrap();
        reinstate(&store, &found, has_data).await;
        reinstate(&store, &found, has_data).await;

        let catalog = broker(&store, 4);
        let (live, trashed) = if has_data { (listed, found) } else { (found, listed) };
        assert_eq!(catalog.topic(&orders()).await.unwrap().id, live.id);
        let trash = catalog.trash().reports().await.unwrap();
        let trash: Vec<_> = trash.into_iter().map(|entry| (entry.id, entry.expires)).collect();
        assert_eq!(trash, [(trashed.id.to_string(), None)]);
    }
}

#[tokio::test]
async fn what_is_made_up_for_a_topic_of_an_instance_gives_way_to_the_instances_own() {
    let (store, mut topic) = (MemoryStore::new(), catalog().topic_or_create(&orders()).await.unwrap());
    topic.incarnation = Some(topic.id);
    topic.policies.retention_ms = Limit::Unlimited;
    reinstate(&store, &topic, false).await;

    let mut theirs =
        Definition { policies: policies(|it| it.ttl_ms = Some(Limit::Max(5))), ..Definition::default() };
    theirs.follow(&Definition::default(), 7);
    for scope in Scope::Topic(orders()).lineage() {
        let ours = Config::local(&Metadata::new(store.clone())).get(&scope).await.unwrap().unwrap();
        assert_eq!(Relation::of(&ours.value, &theirs), Relation::Older, "{scope}");
    }
    assert_eq!(broker(&store, 4).topic(&orders()).await.unwrap(), topic);
}
